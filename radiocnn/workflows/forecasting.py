"""``radiocnn forecast``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from radiocnn.data.recipe import Recipe, load_recipe, preset_names
from radiocnn.data.store import recipe_digest
from radiocnn.runtime.parallel import cluster
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.work import work_folder
from radiocnn.sky.counts import Counts
from radiocnn.sky.units import Amount, value_in
from radiocnn.workflows.delivery import Delivery
from radiocnn.workflows.keeping import load_model, shipped_names
from radiocnn.workflows.measuring import train_for
from radiocnn.workflows.options import documented

if TYPE_CHECKING:
    from radiocnn.model.model import Model

_TRAINING_MAPS = 2000


@documented
def forecast(
    survey: "Model | Recipe | str | Path",
    area: Amount | float,
    *,
    out: str | Path | None = None,
    training_maps: int = _TRAINING_MAPS,
    bin_edges: Amount | None = None,
    to_frequency: Amount | None = None,
    spectral_index: float = Delivery.spectral_index,
    flux_scale_error: float = Delivery.flux_scale_error,
    seed: int = Delivery.seed,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Counts:
    """Give the errors that a planned observation would reach.

    Parameters
    ----------
    survey : str, path, Model or Recipe
        A pooled model, or a preset or recipe, for which a small one is first trained.
    area : str, Quantity or float
        The area, such as 25deg2. A bare number is in deg2.
    training_maps : int
        How many maps to simulate for a recipe.

    Returns
    -------
    Counts
        The posterior for the prior's central sky. ``meta["fisher_ln_sigma"]`` is the Fisher error of each ln n.

    Examples
    --------
    >>> radiocnn.forecast("emu-paper", "100deg2").ln_sigma
    """
    arguments = dict(locals())
    try:
        area_deg2 = float(area)
    except (TypeError, ValueError):
        area_deg2 = value_in(area, "deg2", "--area")
    if not 1e-4 <= area_deg2 <= 41253:
        raise Refusal(f"--area must lie between 0.0001 deg2 and the whole sky, not {area}.")
    is_recipe = (
        isinstance(survey, Recipe | dict)
        or str(survey).endswith(".toml")
        or survey in set(preset_names()) - set(shipped_names())
    )
    recipe = load_recipe(survey) if is_recipe else None  # type: ignore[arg-type]
    shaping = {"survey": recipe} if recipe else {"training_maps": None}
    delivery = Delivery.of(arguments | shaping | {"area": None, "area_deg2": area_deg2})
    if recipe:
        small = replace(recipe.resized(pixels=512, train=training_maps), test_pixels=None)
        with cluster(workers, scheduler, small.bytes_per_map), work_folder("forecast", recipe_digest(small)) as work:
            model = train_for(small, "pooled", True, delivery.seed, work)[0].named(
                f"trained for {Path(recipe.name).name}"
            )
    else:
        model = load_model(survey)  # type: ignore[arg-type]
    from radiocnn.model.prediction import expected_counts

    return delivery.deliver(expected_counts(model, area_deg2, delivery.rng))
