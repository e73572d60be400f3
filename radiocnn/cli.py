"""The command line. Each command calls the function of its name, whose parameters are its options."""

import atexit
import gc
import inspect as introspection
import json
import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

import radiocnn
from radiocnn.runtime.allocator import keep_freed_memory
from radiocnn.runtime.parallel import ALL_CORES
from radiocnn.runtime.progress import progress
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.signatures import Parameter, read_signature
from radiocnn.runtime.termination import unwind_on_termination
from radiocnn.workflows.options import SHARED

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_PLAIN: dict[str, Any] = {"pretty_exceptions_enable": False, "add_completion": False, "rich_markup_mode": None}
app = typer.Typer(help="Radio source counts below the detection threshold.", no_args_is_help=True, **_PLAIN)
models_app = typer.Typer(**_PLAIN)
app.add_typer(models_app, name="models")

Maps = Annotated[list[Path] | None, typer.Argument(metavar="MAP...", help="Restored FITS images of one survey.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help="A data set (.h5), a recipe (.toml) or a preset.")]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="name, name@alias, name/3, or a model folder.")]
Settings = Annotated[list[str] | None, typer.Option("--set", help="A hyperparameter, such as --set epochs=10.")]


def command(
    function: str = "",
    *,
    on: typer.Typer = app,
    name: str = "",
    needs: tuple[str, ...] = (),
    without: tuple[str, ...] = (),
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register the command for ``radiocnn.<function>``, which by default has the handler's name.

    The handler's ``**options`` are those of the function's parameters that the user gave, of all that are neither the
    handler's own nor in ``without``. Those in ``needs`` are required.
    """

    def decorate(handler: Callable[..., None]) -> Callable[..., None]:
        target = function or handler.__name__
        summary, theirs = read_signature(radiocnn._HOMES[target], target, SHARED)
        own = {key: one for key, one in introspection.signature(handler).parameters.items() if key != "options"}
        options = [_option(key, one, key in needs) for key, one in theirs.items() if key not in (*own, *without)]

        def run(**arguments: Any) -> None:
            _import_for_good(target)
            given = {key: value for key, value in arguments.items() if key in own or value is not None}
            handler(**({"workers": ALL_CORES} if "workers" in theirs else {}) | given)

        run.__signature__ = introspection.Signature([*own.values(), *options])  # type: ignore[attr-defined]
        run.__annotations__ = {one.name: one.annotation for one in (*own.values(), *options)}
        run.__doc__ = summary

        on.command(name or handler.__name__)(run)
        return handler

    return decorate


def _import_for_good(function: str) -> None:
    """What the libraries make on import is never garbage, so the collector need not search it."""
    gc.disable()
    try:
        getattr(radiocnn, function)
    finally:
        gc.freeze()
        gc.enable()


def _option(name: str, parameter: Parameter, required: bool) -> introspection.Parameter:
    """Unless the user gives it, its value is None, and the function's default stands."""
    words, flag = set(re.findall(r"\w+", parameter.annotation)) - {"None"}, name.replace("_", "-")
    is_file = words & {"Path", "MapLike", "Maps", "TableLike"} and not words & {"Model", "Recipe"}
    kind: Any = {("bool",): bool, ("int",): int, ("float",): float}.get(
        tuple(words - {"Sequence", "tuple"}), Path if is_file else str
    )
    if "tuple" in words:
        kind = tuple[(kind,) * (parameter.annotation.count(",") + 1)]  # type: ignore[misc]
    elif words & {"Sequence", "Maps"}:
        kind = list[kind]
    repeats = get_origin(kind) is list
    shown = kind is not bool and not repeats and parameter.default not in (None, "")
    text = parameter.description + " May be repeated." * repeats + f" [default: {parameter.default}]" * shown
    option = typer.Option(
        f"--{flag}/--no-{flag}" if parameter.default is True else f"--{flag}", help=text, show_default=False
    )
    return introspection.Parameter(
        name,
        introspection.Parameter.KEYWORD_ONLY,
        default=introspection.Parameter.empty if required else None,
        annotation=Annotated[kind | None, option],
    )


@command(needs=("out",))
def demo(**options: Any) -> None:
    _show(_call(radiocnn.demo, **options), options)


@command()
def inspect(
    map: Annotated[Path, typer.Argument(metavar="MAP", help="A restored FITS image.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    **options: Any,
) -> None:
    found = radiocnn.inspect(map, **options)
    rows = (
        f"{key:15} {'not stated' if value is None else f'{value:.6g}' if isinstance(value, float) else value}"
        for key, value in found.items()
    )
    print(json.dumps(found) if as_json else "\n".join(rows))
    if not as_json:
        _point_to_report(options)


@command(needs=("out",))
def measure(map: Maps = None, **options: Any) -> None:
    _show(_call(radiocnn.measure, map or [], **options), options)


@command()
def simulate(recipe: Annotated[str, typer.Argument(help="A TOML file or a preset's name.")], **options: Any) -> None:
    _call(radiocnn.simulate, recipe, **options)
    print("Wrote", " and ".join(str(options[key]) for key in ("out", "fits") if key in options))


@command()
def train(
    data: Data,
    parent: Annotated[str | None, typer.Option("--from", help="A model to fine-tune.")] = None,
    settings: Settings = None,
    **options: Any,
) -> None:
    print("Registered", _call(radiocnn.train, data, parent=parent, settings=_parsed(settings), **options).label)


@command()
def tune(data: Data, settings: Settings = None, **options: Any) -> None:
    model = _call(radiocnn.tune, data, settings=_parsed(settings), **options)
    print("Registered", model.label, "with", model.settings)


@command()
def calibrate(model: ModelName, **options: Any) -> None:
    assessment = _call(radiocnn.calibrate, model, **options)
    table = assessment.table.copy()
    table.round(3)
    print("\n".join(table.pformat()), f"\nModel: {assessment.model.label}")


@command(needs=("model", "out"))
def infer(maps: Maps = None, **options: Any) -> None:
    _show(_call(radiocnn.infer, maps or [], **options), options)


@command(needs=("out",))
def pofd(map: Maps = None, **options: Any) -> None:
    _show(_call(radiocnn.pofd, map or [], **options), options)


@command(needs=("out",), without=("map", "catalogue"))
def stack(
    files: Annotated[list[Path], typer.Argument(metavar="MAP... CATALOGUE", help="Images, then a table of positions.")],
    **options: Any,
) -> None:
    _show(_call(radiocnn.stack, files[:-1], files[-1], **options), options)


@command(needs=("out",))
def control(map: Annotated[Path, typer.Argument(metavar="MAP", help="A restored FITS image.")], **options: Any) -> None:
    _call(radiocnn.control, map, **options)
    print("Image the sky as", options["out"] / "README.md", "says.")


@command(needs=("out",))
def compare(
    results: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Results, and tables of counts.")],
    **options: Any,
) -> None:
    table = radiocnn.compare(results, **options)["result", "s_lo", "s_hi", "n", "n_lo68", "n_hi68", "constraint"]
    table.round(2)
    print("\n".join(table.pformat()))
    _point_to_report(options)


@command(needs=("out",))
def combine(results: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Results.")], **options: Any) -> None:
    _show(_call(radiocnn.combine, results, **options), options)


@command(needs=("area",))
def forecast(survey: Annotated[str, typer.Argument(help="A model, a preset or a recipe.")], **options: Any) -> None:
    counts = _call(radiocnn.forecast, survey, **options)
    _show(counts, options)
    print("sigma of ln n:", " ".join(f"{sigma:.2g}" for sigma in counts.ln_sigma))


@models_app.callback(invoke_without_command=True)
def models(context: typer.Context) -> None:
    """List, promote, export and import models."""
    if context.invoked_subcommand is None:
        list_models()


@command("models", on=models_app, name="list")
def list_models(name: Annotated[str | None, typer.Argument()] = None) -> None:
    print("\n".join(radiocnn.models(name).pformat(align="<")))


@command("promote_model", on=models_app)
def promote(model: ModelName, alias: Annotated[str | None, typer.Argument(help="The alias to move.")] = None) -> None:
    print(model, "is now", radiocnn.promote_model(model) if alias is None else radiocnn.promote_model(model, alias))


@command("export_model", on=models_app, needs=("out",))
def export(model: ModelName, **options: Any) -> None:
    radiocnn.export_model(model, **options)
    print("Wrote", options["out"])


@command(on=models_app, name="import", needs=("name",))
def import_model(folder: Path, **options: Any) -> None:
    print("Registered", radiocnn.import_model(folder, **options).label)


def _parsed(settings: list[str] | None) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(settings or []))
    except tomllib.TOMLDecodeError as error:
        raise Refusal("--set needs a name and a number, once each, such as --set epochs=10.") from error


def _show(counts: Any, options: dict[str, Any]) -> None:
    for reason in counts.meta.get("refused", {}).values():
        print("Left out:", reason, file=sys.stderr)
    print(counts)
    if counts.meta["method"].startswith("network"):
        print("Model:", counts.meta["model"])
    _point_to_report(options)


def _point_to_report(options: dict[str, Any]) -> None:
    if "out" in options:
        print("Report:", options["out"] / "report.html")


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
    keep_freed_memory()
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
