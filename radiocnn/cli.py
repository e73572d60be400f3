"""The command line: argument parsing and progress bars. Each command calls the function of its name."""

import atexit
import gc
import inspect as introspection
import json
import os
import sys
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

import radiocnn
from radiocnn.runtime.parallel import ALL_CORES
from radiocnn.runtime.progress import progress
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.termination import unwind_on_termination

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_PLAIN: dict[str, Any] = {"pretty_exceptions_enable": False, "add_completion": False, "rich_markup_mode": None}
app = typer.Typer(help="Radio source counts below the detection threshold.", no_args_is_help=True, **_PLAIN)
models_app = typer.Typer(**_PLAIN)
app.add_typer(models_app, name="models")

# Options that several commands share, as name: (type, help). Unless they are given, the function's default stands.
Options = dict[str, tuple[Any, str]]
HEADER: Options = {
    "frequency": (str, "The map's frequency, such as 944MHz, if its header lacks it."),
    "unit": (str, "The map's unit, such as Jy/beam, if its header lacks it."),
    "beam": (str, "The beam, as 15arcsec or 12arcsec,10arcsec,80deg, if the header lacks it."),
}
_EACH = "Repeat it for several maps."
FIELD: Options = {
    "field_list": (Path, "In place of MAP: a table with the column map, and any of residual, psf and so on."),
    "residual": (list[Path], f"CLEAN's residual image. {_EACH}"),
    "rms_map": (list[Path], f"The local noise level. {_EACH}"),
    "weight_map": (list[Path], f"The local weight, one over the noise squared. {_EACH}"),
    "mask": (list[Path], "What to leave out: a FITS image's non-zero pixels, DS9 or CASA regions, or a MOC."),
    "primary_beam": (list[Path], "The primary beam, of all the maps or of each, if they are not corrected for it."),
    "frequency_map": (list[Path], f"The effective frequency at each pixel. {_EACH}"),
}
MATCH: Options = {
    "psf": (list[Path], "The dirty beam, of all the maps or of each."),
    "noise_map": (list[Path], f"A source-free image: Stokes V, or half the difference of two halves. {_EACH}"),
    "flux_range": (tuple[str, str], "The span of the ten bins, such as 1uJy 100uJy. [default: scaled to the noise]"),
    "prior_table": (Path, "A table of counts to centre the prior on. [default: T-RECS-like]"),
    "widen": (float, "A factor on the prior's width."),
}
OVERWRITE: Options = {"overwrite": (bool, "Replace an earlier result at --out.")}
SEED: Options = {"seed": (int, "The same seed gives the same numbers. [default: 0, or the recipe's]")}
RESULT: Options = {
    "to_frequency": (str, "Report the counts at this frequency."),
    "spectral_index": (float, "For changes of frequency. [default: -0.7]"),
    "flux_scale_error": (float, "The fractional error of the flux scale. [default: 0.05]"),
    **SEED,
    **OVERWRITE,
}
CLUSTER: Options = {
    "workers": (int, "Worker processes on this machine. [default: one for each core, if memory allows]"),
    "scheduler": (str, "The address of a running dask.distributed scheduler."),
}
NAMING: Options = {
    "name": (str, "The name to register the model under."),
    "alias": (str, "An alias for the new version."),
}
NETWORK: Options = {"network": (str, "pooled or paper. [default: pooled]")}
FIT: Options = {
    "model": (str, "free, nodes, polynomial, or a power law with 0 to 3 breaks: A, B, C or D. [default: free]"),
    "priors": (str, "scaled, or the stacking paper's table-2. [default: scaled]"),
    "likelihood": (str, "covariance, or the paper's overconfident poisson. [default: covariance]"),
    "sampler": (str, "dynesty or multinest. [default: dynesty]"),
    "live_points": (int, "The nested sampler's live points."),
    "noise": (str, "The noise level, such as 16uJy, if it is known."),
}

Maps = Annotated[list[Path] | None, typer.Argument(metavar="MAP...", help="Restored FITS images of one survey.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help="A data set (.h5), a recipe (.toml) or a preset.")]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="name, name@alias, name/3, or a model folder.")]
Out = Annotated[Path, typer.Option(help="The folder for the results.")]
MaybeOut = Annotated[Path | None, typer.Option(help="A folder for the results.")]
Settings = Annotated[list[str] | None, typer.Option("--set", help="A hyperparameter, such as --set epochs=10.")]


def command(*groups: Options, on: typer.Typer = app, name: str | None = None) -> Callable[[Callable[..., None]], Any]:
    """Register a command whose ``**options`` are those of ``groups`` that the user gave."""
    shared = {key: value for group in groups for key, value in group.items()}

    def decorate(function: Callable[..., None]) -> Any:
        def run(**arguments: Any) -> None:
            given = {
                key: value
                for key, value in arguments.items()
                if key not in shared or (value is not None and value is not False)
            }
            if "workers" in shared:
                given.setdefault("workers", ALL_CORES)
            function(**given)

        signature = introspection.signature(function)
        parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "options"]
        for key, (kind, text) in shared.items():
            option = typer.Option("--" + key.replace("_", "-"), help=text, show_default=False)
            annotation: Any = Annotated[bool if kind is bool else kind | None, option]
            default = False if kind is bool else None
            parameters.append(
                introspection.Parameter(
                    key, introspection.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
                )
            )
        run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return on.command(name or function.__name__, help=function.__doc__)(run)

    return decorate


@command(RESULT)
def demo(out: Out, **options: Any) -> None:
    """Simulate an EMU-like field and count its sources with the shipped model."""
    _show(_call(radiocnn.demo, out, **options), out)


@command(HEADER, {"mask": FIELD["mask"]}, OVERWRITE)
def inspect(
    map: Annotated[Path, typer.Argument(metavar="MAP", help="A restored FITS image.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    out: Annotated[Path | None, typer.Option(help="A folder for a page that shows the map's statistics.")] = None,
    **options: Any,
) -> None:
    """Show what is read from a map."""
    found = radiocnn.inspect(map, out=out, **options)
    rows = (
        f"{key:15} {'not stated' if value is None else f'{value:.6g}' if isinstance(value, float) else value}"
        for key, value in found.items()
    )
    print(json.dumps(found) if as_json else "\n".join(rows))
    if out is not None and not as_json:
        print("Report:", out / "report.html")


@command(
    FIELD,
    MATCH,
    HEADER,
    NAMING,
    NETWORK,
    {
        "quick": (bool, "Fewer simulations, for somewhat wider intervals."),
        "training_maps": (int, "How many to simulate."),
    },
    RESULT,
    CLUSTER,
)
def measure(out: Out, maps: Maps = None, **options: Any) -> None:
    """Count the sources of a map: simulate its survey, train, calibrate, register, infer and report."""
    _show(_call(radiocnn.measure, maps or [], out=out, **options), out)


@command(
    {"out": (Path, "The HDF5 file."), "fits": (Path, "A folder for each map's FITS files.")}, SEED, OVERWRITE, CLUSTER
)
def simulate(recipe: Annotated[str, typer.Argument(help="A TOML file or a preset's name.")], **options: Any) -> None:
    """Simulate a labelled data set."""
    _call(radiocnn.simulate, recipe, **options)
    print("Wrote", " and ".join(str(options[key]) for key in ("out", "fits") if key in options))


@command(NETWORK, NAMING, SEED, OVERWRITE, CLUSTER)
def train(
    data: Data,
    parent: Annotated[str | None, typer.Option("--from", help="A model to fine-tune.")] = None,
    settings: Settings = None,
    out: MaybeOut = None,
    **options: Any,
) -> None:
    """Train a network, calibrate it and register it."""
    print(
        "Registered", _call(radiocnn.train, data, parent=parent, settings=_parsed(settings), out=out, **options).label
    )


@command(
    NETWORK,
    {
        "algorithm": (str, "bayesian or hyperband. [default: bayesian]"),
        "space": (Path, "A TOML file of the settings to search."),
        "trials": (int, "The most trials. [default: 20]"),
        "budget": (str, "No trial starts after this long, such as 30min. [default: 2h]"),
    },
    NAMING,
    SEED,
    OVERWRITE,
    CLUSTER,
)
def tune(data: Data, settings: Settings = None, out: MaybeOut = None, **options: Any) -> None:
    """Search for hyperparameters, then calibrate and register the winner."""
    model = _call(radiocnn.tune, data, settings=_parsed(settings), out=out, **options)
    print("Registered", model.label, "with", model.settings)


@command(
    {
        "data": (str, "Other maps to use than the model's recipe's."),
        "maps": (int, "How many maps."),
        "report_only": (bool, "Test the present calibration; register nothing."),
    },
    NAMING,
    SEED,
    OVERWRITE,
    CLUSTER,
)
def calibrate(model: ModelName, out: MaybeOut = None, **options: Any) -> None:
    """Calibrate a model's error bars, register it again, and write its calibration report."""
    assessment = _call(radiocnn.calibrate, model, out=out, **options)
    table = assessment.table.copy()
    table.round(3)
    print("\n".join(table.pformat()), f"\nModel: {assessment.model.label}")


@command(
    FIELD,
    HEADER,
    RESULT,
    CLUSTER,
)
def infer(
    model: Annotated[str, typer.Option(help="name, name@alias, name/3, or a model folder.")],
    out: Out,
    maps: Maps = None,
    **options: Any,
) -> None:
    """Count the sources of one map or many with a trained model."""
    _show(_call(radiocnn.infer, maps or [], model, out=out, **options), out)


@command(FIELD, MATCH, HEADER, FIT, RESULT)
def pofd(out: Out, maps: Maps = None, **options: Any) -> None:
    """Count the sources of a map by Bayesian P(D)."""
    _show(_call(radiocnn.pofd, maps or [], out=out, **options), out)


@command(
    {
        "footprint": (Path, "The area that the catalogue covers, in any form that --mask takes."),
        "where": (str, "A selection of rows, such as '0.5 < z < 1 and K < 24'."),
        "columns": (tuple[str, str], "The names of the RA and Dec columns."),
        "position_error": (str, "The scatter of the positions along each axis. [default: 0.3arcsec]"),
        "method": (str, "exact, or the paper's ordinary, low-density or high-density. [default: exact]"),
        "joint": (bool, "Sample the total counts and the population's together."),
        "total_model": (str, "The model of all the sources; --model is the population's. [default: free]"),
    },
    FIELD,
    MATCH,
    HEADER,
    FIT,
    RESULT,
)
def stack(
    files: Annotated[list[Path], typer.Argument(metavar="MAP... CATALOGUE", help="Images, then a table of positions.")],
    out: Out,
    **options: Any,
) -> None:
    """Count a catalogue's population by Bayesian stacking."""
    _show(_call(radiocnn.stack, files[:-1], files[-1], out=out, **options), out)


@command(OVERWRITE)
def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Results.")], out: Out, **options: Any
) -> None:
    """Put several results on one plot and in one table."""
    table = radiocnn.compare(folders, out=out, **options)[
        "result", "s_lo", "s_hi", "n", "n_lo68", "n_hi68", "constraint"
    ]
    table.round(2)
    print("\n".join(table.pformat()), f"\nReport: {out / 'report.html'}")


@command({"training_maps": (int, "How many to simulate for a recipe. [default: 2000]")}, RESULT, CLUSTER)
def forecast(
    survey: Annotated[str, typer.Argument(help="A model, a preset or a recipe.")],
    area: Annotated[str, typer.Option(help="Such as 25deg2.")],
    out: MaybeOut = None,
    **options: Any,
) -> None:
    """Give the errors that a planned observation would reach."""
    counts = _call(radiocnn.forecast, survey, area, out=out, **options)
    _show(counts, out)
    print("sigma of ln n:", " ".join(f"{sigma:.2g}" for sigma in counts.ln_sigma))


@models_app.callback(invoke_without_command=True)
def models(context: typer.Context) -> None:
    """List, promote, export and import models."""
    if context.invoked_subcommand is None:
        list_models(name=None)


@command(on=models_app, name="list")
def list_models(name: Annotated[str | None, typer.Argument()] = None) -> None:
    """List the shipped and registered models."""
    print("\n".join(radiocnn.models(name).pformat(align="<")))


@command(on=models_app)
def promote(model: ModelName, alias: Annotated[str, typer.Argument()] = "champion") -> None:
    """Point an alias at a version."""
    print(model, "is now", radiocnn.promote_model(model, alias))


@command(OVERWRITE, on=models_app)
def export(model: ModelName, out: Out, **options: Any) -> None:
    """Write a model as a folder."""
    radiocnn.export_model(model, out, **options)
    print("Wrote", out)


@command({"alias": NAMING["alias"]}, on=models_app, name="import")
def import_model(folder: Path, name: Annotated[str, typer.Option(help=NAMING["name"][1])], **options: Any) -> None:
    """Register a model folder."""
    print("Registered", radiocnn.import_model(folder, name, **options).label)


def _parsed(settings: list[str] | None) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(settings or []))
    except tomllib.TOMLDecodeError as error:
        raise Refusal("--set needs a name and a number, once each, such as --set epochs=10.") from error


def _show(counts: Any, out: Path | None) -> None:
    for reason in counts.meta.get("refused", {}).values():
        print("Left out:", reason, file=sys.stderr)
    print(counts)
    if counts.meta["method"].startswith("network"):
        print("Model:", counts.meta["model"])
    if out is not None:
        print("Report:", out / "report.html")


def _call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with _progress_bars():
        return function(*arguments, **options)


@contextmanager
def _progress_bars() -> Iterator[None]:
    """Bars on a terminal. In a log, a line for each tenth of a step that has more than a minute left."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bars = Progress(
        *columns, console=console, transient=True, speed_estimate_period=600, disable=not console.is_terminal
    )
    tasks: dict[str, Any] = {}

    def report(step: str, done: int, total: int) -> None:
        if step not in tasks:
            tasks[step] = bars.add_task(step, total=total)
        bars.update(tasks[step], completed=done, total=total, visible=done < total)
        left = bars.tasks[tasks[step]].time_remaining or 0
        if not console.is_terminal and left > 60 and done % max(total // 10, 1) == 0:
            print(f"{step}: {done} of {total}, {left / 60:.0f} min left", file=sys.stderr, flush=True)

    with bars, progress(report):
        yield


def main() -> None:
    unwind_on_termination()
    # The libraries make a million lasting objects, and searching those for garbage would add seconds to every command.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        app()
    except Refusal as refusal:
        print(refusal, file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(
            f"{error.filename or 'A file'} cannot be used "
            f"({os.strerror(error.errno) if error.errno else error}); mend that and run the same command again.",
            file=sys.stderr,
        )
        sys.exit(2)
