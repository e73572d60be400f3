"""``radiocnn measure``: the main job in one step."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from radiocnn.data.recipe import Recipe
from radiocnn.data.store import recipe_digest
from radiocnn.data.tiles import TILE
from radiocnn.histogram.screening import screened
from radiocnn.histogram.settings import FitSettings
from radiocnn.histogram.setup import Setup
from radiocnn.preparation.field import require_undistorted
from radiocnn.preparation.fields import Fields, Folders, Maps, open_fields
from radiocnn.preparation.matching import match_survey
from radiocnn.registry.runs import recording
from radiocnn.runtime.parallel import cluster
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.work import work_folder
from radiocnn.simulation.priors import central_counts, count_prior
from radiocnn.simulation.simulator import Simulator
from radiocnn.sky.beam import Beam
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.counts import Counts
from radiocnn.sky.counttable import TableLike, read_count_table
from radiocnn.sky.units import Amount
from radiocnn.workflows.checking import with_checks
from radiocnn.workflows.delivery import Delivery, survey_job
from radiocnn.workflows.keeping import register, require_names
from radiocnn.workflows.model_runs import FEWEST_MAPS, assess_and_register, log_data, name_from
from radiocnn.workflows.options import documented

if TYPE_CHECKING:
    from radiocnn.model.model import Model
    from radiocnn.network.training import History

_MAPS_PER_TILE = 24  # training maps for each tile of the user's map, within the limits below
_CONTROLLED_MAPS_PER_TILE = 60  # a control removes the errors beside which the head's own would be small
_TRAINING_MAPS, _QUICK_MAPS, _PAPER_MAPS = (2000, 6000), 1000, 500
_CALIBRATION_MAPS, _QUICK_CALIBRATION_MAPS = 60, 40
_QUICK_EPOCHS = {"pooled": 0, "paper": 8}
_LARGEST_TEST_SIDE, _QUICK_TEST_SIDE = 12, 8  # in tiles
_UNEVEN_NOISE = 0.08  # the error of a noise level that has to be estimated from the map


@documented
def measure(
    map: Maps = (),
    *,
    out: str | Path | None = None,
    field_list: TableLike | None = None,
    psf: Maps | None = None,
    noise_map: Maps | None = None,
    residual: Maps | None = None,
    control: Folders | None = None,
    rms_map: Maps | None = None,
    weight_map: Maps | None = None,
    mask: Maps | None = None,
    primary_beam: Maps | None = None,
    frequency_map: Maps | None = None,
    frequency: Amount | None = None,
    unit: str | None = None,
    beam: Beam | Amount | None = None,
    name: str | None = None,
    alias: str | None = None,
    network: str = "pooled",
    quick: bool = False,
    training_maps: int | None = None,
    flux_range: tuple[Amount, Amount] | None = None,
    prior_table: TableLike | None = None,
    widen: float = FitSettings.widen,
    bin_edges: Amount | None = None,
    source_map: bool = False,
    to_frequency: Amount | None = None,
    spectral_index: float = Delivery.spectral_index,
    flux_scale_error: float = Delivery.flux_scale_error,
    seed: int = Delivery.seed,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Counts:
    """Count the sources of a map: simulate its survey, train, calibrate, register, infer and report.

    Several maps, or a ``field_list``, get one model and one result.

    Parameters
    ----------
    quick : bool
        Fewer simulations, for somewhat wider intervals.
    training_maps : int
        How many maps to simulate. Without it the number follows the survey's area.

    Returns
    -------
    Counts
        The posterior counts.

    Examples
    --------
    >>> counts = radiocnn.measure("restored.fits", residual="residual.fits", psf="psf.fits", name="deep")
    """
    jobs, delivery = survey_job(locals())
    if source_map and network == "paper":
        raise Refusal("The paper's network predicts no map of sources; leave out --source-map or --network.")
    bins = FluxBins.parse(flux_range) if flux_range is not None else None
    fields = open_fields(jobs, field_list is not None, control)
    name = name or name_from(str(field_list if isinstance(field_list, str | Path) else fields.first.name), "-model")
    require_names(name, alias)
    recipe = matched_recipe(fields, bins, FitSettings(prior_table=prior_table, widen=widen), delivery.seed, quick)
    if training_maps or network == "paper":
        recipe = recipe.resized(train=training_maps or _PAPER_MAPS // (4 if quick else 1))
    from radiocnn.model.evaluation import calibrated
    from radiocnn.model.prediction import observe, predict
    from radiocnn.model.source_maps import write_source_maps
    from radiocnn.model.training import settings_of
    from radiocnn.model.union import count_fields
    from radiocnn.report.calibration_report import write_calibration_report
    from radiocnn.report.results import write_result

    settings_of(network, None)
    with (
        cluster(workers, scheduler, recipe.bytes_per_map),
        work_folder("measure", recipe_digest(recipe), network, quick) as work,
        recording(f"measure {name}", memo=work / "run") as run,
    ):
        log_data(run, recipe, network=network, quick=quick, seed=delivery.seed)
        model, history = train_for(recipe, network, quick, delivery.seed, work)
        run.log_curves(history)
        model = calibrated(model, recipe, work).named(name)
        with count_fields(model, fields, jobs, delivery.seed) as counts:  # exactly as infer would
            counts = with_checks(counts, fields, lambda one: predict(model, observe(model, one.field), delivery.rng))
            assessment = None if quick else assess_and_register(model, recipe, run, work, name, alias)
            model = assessment.model if assessment else register(model, run, name, alias, provisional=True)

            def extras(folder: Path) -> None:
                if assessment:
                    write_calibration_report(assessment, folder, "calibration.html")
                if source_map:
                    write_source_maps(model, fields, folder)

            counts = delivery.deliver(counts.noting(model=model.label), extras)
        with tempfile.TemporaryDirectory() as folder:
            write_result(counts, Path(folder))
            run.log_folder(Path(folder), "result")
    return counts


def matched_recipe(fields: Fields, bins: FluxBins | None, settings: FitSettings, seed: int, quick: bool) -> Recipe:
    """Simulations of the fields' own survey, once a P(D) fit of a sample has shown that they are worth making.

    Larger surveys have smaller errors, so their models get more maps.
    """
    fields.attempt(lambda i: require_undistorted(fields.used[i]))
    match = match_survey(fields)
    setup = Setup.of(fields, bins, settings, match)
    survey, bins, nuisances = screened(setup, settings)
    table = read_count_table(settings.prior_table, survey.frequency_hz) if settings.prior_table else None
    centre = central_counts(survey.frequency_hz, bins, table=table, noise_ujy=survey.noise_ujy)
    prior = count_prior(centre, bins, settings.widen, noise_ujy=survey.noise_ujy)
    lo, hi = match.level_range
    if lo < hi:
        nuisances = replace(nuisances, noise=max(nuisances.noise, _UNEVEN_NOISE))
    simulator = Simulator(survey, prior, bins, nuisances, 4 * TILE, seed, (lo, hi))
    n_tiles = match.n_pixels / TILE**2
    n_wanted = n_tiles * (_CONTROLLED_MAPS_PER_TILE if fields.controls else _MAPS_PER_TILE)
    n_train = _QUICK_MAPS if quick else int(np.clip(round(n_wanted, -2), *_TRAINING_MAPS))
    side = int(np.clip(math.ceil(math.sqrt(n_tiles)), 2, _QUICK_TEST_SIDE if quick else _LARGEST_TEST_SIDE))
    n_maps = (n_train, FEWEST_MAPS, _QUICK_CALIBRATION_MAPS if quick else _CALIBRATION_MAPS, FEWEST_MAPS)
    return Recipe(Path(fields.name).name, simulator, n_maps, test_pixels=side * TILE)


def train_for(recipe: Recipe, network: str, quick: bool, seed: int, work: Path) -> "tuple[Model, History]":
    """A ``quick`` pooled model keeps the shipped weights of the dense network as they are."""
    from radiocnn.model.training import settings_of, suited, train_model

    settings = settings_of(network, {"epochs": _QUICK_EPOCHS[network]} if quick else None)
    return train_model(suited(recipe, network), settings, seed, work)
