"""``radiocnn simulate``, and simulated maps as a user would get them."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bayes.curve import CountCurve
from radiocnn.data.recipe import Recipe, RecipeLike, load_recipe
from radiocnn.data.recipe_files import files_of
from radiocnn.data.store import DataSet, require_room, write_data_set
from radiocnn.runtime.limits import require_disk, require_memory
from radiocnn.runtime.output import require_free, whole
from radiocnn.runtime.parallel import cluster, parallel_map
from radiocnn.runtime.progress import tracked
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.simulator import SPLITS
from radiocnn.simulation.skies import SourceList
from radiocnn.simulation.survey import whole_psf
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.catalogue import Catalogue
from radiocnn.sky.counttable import truth_table
from radiocnn.sky.mapfile import write_map
from radiocnn.sky.radiomap import RadioMap
from radiocnn.workflows.delivery import require_seed
from radiocnn.workflows.options import documented

_BYTES_PER_GALAXY = 200


@dataclass(frozen=True, eq=False)
class MockField:
    """One simulated map and its companions. Counts are per deg2: ``expected`` of the curve, ``realised`` on the map."""

    restored: RadioMap
    residual: RadioMap
    psf: RadioMap | None
    noise_map: RadioMap
    rms_map: RadioMap | None
    bins: FluxBins
    expected: np.ndarray
    realised: np.ndarray
    catalogue: Catalogue | None = None
    catalogue_flux_ujy: np.ndarray | None = None

    def write(self, folder: str | Path) -> None:
        """FITS files and ``truth.ecsv``, into an existing folder."""
        folder = Path(folder)
        for name in ("restored", "residual", "noise_map", "rms_map", "psf"):
            if (image := getattr(self, name)) is not None:
                write_map(image, folder / f"{name}.fits", "" if name == "psf" else "Jy/beam")
        truth_table(self.bins, self.realised, self.expected).write(folder / "truth.ecsv")
        if self.catalogue is not None and self.catalogue_flux_ujy is not None:
            self.catalogue.write(folder / "catalogue.fits", self.catalogue_flux_ujy)


def mock_field(recipe: RecipeLike, k: int = 0, split: str = "test", population: CountCurve | None = None) -> MockField:
    """Simulate one map, with its companions and its truth.

    Parameters
    ----------
    recipe : str, path, dict or Recipe
        A preset's name, a TOML file, or a mapping with a file's keys.
    k : int
        The map's number within the split.
    split : str
        train, validation, calibration or test.
    population : CountCurve
        Sources to add to the sky and list in the catalogue. Without it, the catalogue lists the recipe's galaxies,
        which are added too, or else its fraction of the sky's own sources.

    Returns
    -------
    MockField
        The maps, the catalogue, and the true sources per deg2 in each bin.

    Examples
    --------
    >>> counts = radiocnn.pofd(radiocnn.mock_field("vla-virmos").restored)
    """
    recipe = load_recipe(recipe)
    simulator = recipe.simulator_of(split)
    survey, rng, galaxies = simulator.survey, simulator.generator(split, k).spawn(3)[2], None
    added: Any = population
    if population is None and recipe.galaxies:
        n_bytes = _BYTES_PER_GALAXY * recipe.galaxies.per_deg2 * simulator.area_deg2
        require_memory(n_bytes, f"The galaxies of {recipe.name}", "lower sky.galaxies.per_deg2 or maps.pixels")
        galaxies = recipe.galaxies.draw(survey, simulator.area_deg2, rng)
        added = galaxies.place
    share = recipe.population if added is None else None
    if share and not isinstance(simulator.sky, SourceList):
        # The simulator takes the faintest sources as noise. Those that the catalogue lists must lie where it says.
        curve = simulator.sky.draw(simulator.generator(split, k))
        if simulator.faintest_ujy * 0.999 > np.exp(curve.ln_s[0]):
            added = curve.between(0, simulator.faintest_ujy).times(share)
    made = simulator.simulate(split, k, added)

    def as_map(pixels: np.ndarray, name: str) -> RadioMap:
        image = RadioMap.from_array(pixels, survey.pixel_arcsec, survey.beam, survey.frequency_hz, f"{name}.fits")
        image.wcs.wcs.crval = _field_centre(k, simulator.pixels * survey.pixel_arcsec / 3600)
        return replace(image, zeros_are_blank=False)

    restored = as_map(made.images.restored, "restored")
    members = made.population
    if share:
        listed = rng.random(len(made.sources.x)) < share
        listed[len(listed) - (len(members.x) if members else 0) :] = True
        members = made.sources[listed]
    edges = simulator.bins.edges_ujy
    catalogue = Catalogue.from_pixels(members.x, members.y, restored.wcs, "catalogue.fits") if members else None
    if catalogue and galaxies:
        columns = {"z": galaxies.redshift, "log_mass": galaxies.log_mass, "flux": galaxies.flux_ujy}
        catalogue = replace(catalogue, columns=columns)
    return MockField(
        restored,
        as_map(made.images.residual, "residual"),
        as_map(whole_psf(survey, simulator.pixels), "psf") if survey.knows_psf else None,
        as_map(simulator.noise_map(split, k, made), "noise_map"),
        as_map(made.level * survey.noise_ujy, "rms_map") if isinstance(made.level, np.ndarray) else None,
        simulator.bins,
        made.truth.curve.integrate(edges),
        np.histogram(made.sources.flux_ujy, edges)[0] / simulator.area_deg2,
        catalogue,
        members.flux_ujy if members else None,
    )


def _field_centre(k: int, side_deg: float) -> tuple[float, float]:
    """RA and Dec on a grid from the CNN paper's field, so that maps do not overlap while the sky has room."""
    spacing_deg = min(1.6 * side_deg, 100)
    row, column = divmod(k, int(200 / spacing_deg))  # a parallel at Dec -55 is 206 degrees long
    return (315 + column * spacing_deg * 360 / 200) % 360, -55 + row * spacing_deg % 110


@documented
def simulate(
    recipe: RecipeLike,
    *,
    out: str | Path | None = None,
    fits: str | Path | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> DataSet | None:
    """Simulate a labelled data set.

    Parameters
    ----------
    recipe : path, str, dict or Recipe
        A TOML file or a preset's name.
    out : path
        The HDF5 file.
    fits : path
        A folder for each map's FITS files.
    seed : int
        Replaces the recipe's seed.

    Returns
    -------
    DataSet or None
        The data set, if there is an ``out``.

    Examples
    --------
    >>> data = radiocnn.simulate("survey.toml", out="survey.h5")
    """
    if out is None and fits is None:
        raise Refusal("There is nowhere to write the maps; give --out FILE.h5, --fits DIR or both.")
    require_seed(seed)
    if out is not None and fits is not None:
        _require_apart(out, fits)
    loaded = load_recipe(recipe).resized(seed=seed)
    require_free(out, overwrite, "file", files_of(loaded))
    require_free(fits, overwrite, "set of maps", files_of(loaded))
    if not any(loaded.n_maps):
        raise Refusal(f"{loaded.name} asks for no maps; set maps.train.")
    if fits is not None:
        n_bytes = sum(16 * loaded.count(split) * loaded.simulator_of(split).pixels ** 2 for split in SPLITS)
        require_disk(n_bytes, Path(fits), f"Simulating {loaded.name}", "ask for fewer or smaller maps")
    if out is not None:
        require_room(loaded, out)
    with cluster(workers, scheduler, loaded.bytes_per_map), ExitStack() as stack:
        if fits is not None:
            items = [(split, k) for split in SPLITS for k in range(loaded.count(split))]
            draft = stack.enter_context(whole(fits, overwrite))
            fields = tracked(parallel_map(partial(_mock_item, loaded), items), "Writing FITS maps", len(items))
            for (split, k), field in zip(items, fields, strict=True):
                (draft / f"{split}-{k}").mkdir(parents=True)
                field.write(draft / f"{split}-{k}")
        return write_data_set(loaded, out, overwrite) if out is not None else None


def _require_apart(out: str | Path, fits: str | Path) -> None:
    file, folder = Path(out).resolve(), Path(fits).resolve()
    if file.is_relative_to(folder) or folder.is_relative_to(file):
        raise Refusal(f"--out {out} and --fits {fits} overlap, and each is written whole; put them side by side.")


def _mock_item(recipe: Recipe, item: tuple[str, int]) -> MockField:
    return mock_field(recipe, item[1], item[0])
