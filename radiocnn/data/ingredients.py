"""From a recipe's sections to a survey, a sky and nuisances."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.coordinates import SkyCoord

from bayes.curve import CountCurve
from bayes.prior import SMOOTH
from radiocnn.data.schema import ArraySection, MapSection, RecipeFile, SkySection, SurveySection
from radiocnn.preparation.field import MapOptions, open_field
from radiocnn.preparation.matching import Match, match_survey
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.interferometer import Observation
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.priors import central_counts, count_prior
from radiocnn.simulation.simulator import Simulator
from radiocnn.simulation.skies import Family, Sky, SourceList
from radiocnn.simulation.survey import Clean, Survey
from radiocnn.sky.beam import Beam
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.columns import with_flux_units
from radiocnn.sky.counttable import FLUX_NAMES, PRESETS, read_count_table
from radiocnn.sky.positions import POSITION_NAMES, has_positions, positions
from radiocnn.sky.tables import read_columns

_MAX_ANTENNAS = 256
_MIN_CLEAN_SIGMA = 2


def build_simulator(recipe: RecipeFile, name: str) -> Simulator:
    section, levels = recipe.survey, tuple(sorted(recipe.survey.noise_levels))
    if section.map is None:
        survey = _survey(section, name)
        usual = Nuisances.real_sky(survey.frequency_hz, survey.knows_psf, survey.knows_psf)
    else:
        match = _match(section.map, section.frequency_mhz)
        survey, usual = replace(match.survey, clean=_clean(section) or match.survey.clean), match.nuisances
        if section.map.primary_beam and "noise_levels" not in section.model_fields_set:
            levels = match.level_range
    bins = FluxBins(*recipe.sky.bins_ujy) if recipe.sky.bins_ujy else FluxBins.for_noise(survey.noise_ujy)
    nuisances = usual if recipe.nuisances.preset == "real" else Nuisances()
    nuisances = replace(nuisances, **recipe.nuisances.model_dump(exclude={"preset"}, exclude_none=True))
    nuisances = nuisances if survey.clean else nuisances.without("clean_depth")
    sky = _sky(recipe.sky, survey, bins, recipe.maps.pixels, name)
    return Simulator(
        survey, sky, bins, nuisances, recipe.maps.pixels, recipe.seed, levels, recipe.survey.noise_contrast
    )


def _table_path(name: str) -> Path:
    shipped = PRESETS / f"{name}.csv"
    return shipped if shipped.exists() else Path(name)


def _clean(section: SurveySection) -> Clean | None:
    if (given := section.clean) is None:
        return None
    return Clean(given.threshold_ujy, tuple(sorted({0.0, *given.scales_px})), given.gain, given.minor_fraction)


def _match(section: MapSection, frequency_mhz: float | None) -> Match:
    frequency = f"{frequency_mhz} MHz" if frequency_mhz else None
    options = MapOptions(frequency=frequency, **section.model_dump(exclude={"image"}))
    return match_survey(open_field(section.image, options))


def _survey(section: SurveySection, name: str) -> Survey:
    clean = _clean(section)
    if section.frequency_mhz is None or section.pixel_arcsec is None or section.noise_ujy is None:
        raise Refusal(f"{name} needs survey.frequency_mhz, survey.pixel_arcsec and survey.noise_ujy.")
    if clean and clean.threshold_ujy < _MIN_CLEAN_SIGMA * section.noise_ujy:
        raise Refusal(f"{name} would CLEAN the noise; raise survey.clean.threshold_ujy to twice survey.noise_ujy.")
    frequency_hz, beam = section.frequency_mhz * 1e6, _beam(section.beam_arcsec)
    if section.array is not None:
        survey = _observation(section.array, frequency_hz).survey(section.pixel_arcsec, section.noise_ujy, clean)
        survey = survey.convolved_to(beam) if beam else survey
    elif beam:
        survey = Survey.gaussian(
            frequency_hz, section.pixel_arcsec, beam, section.noise_ujy, section.noise_colour, clean
        )
    else:
        raise Refusal(f"{name} needs survey.beam_arcsec, [survey.array] or [survey.map].")
    return replace(survey, true_zero_level=section.true_zero_level)


def _beam(size: float | tuple[float, float, float] | None) -> Beam | None:
    if isinstance(size, tuple):
        return Beam(max(size[:2]), min(size[:2]), size[2])
    return Beam(size, size) if size else None


def _observation(section: ArraySection, frequency_hz: float) -> Observation:
    names = ("east_m", "north_m", "up_m")
    table = read_columns(_table_path(section.antennas), "table of antennas", names)
    titles = [title for column in names if (title := table.find([column]))]
    if len(titles) < 3 or not 3 <= len(table.frame) <= _MAX_ANTENNAS:
        raise Refusal(f"{table.name} needs the columns east_m, north_m and up_m, for 3 to {_MAX_ANTENNAS} antennas.")
    for title in titles:
        table.require(title, np.isfinite(table.numbers(title)), "is not a position")
    settings = section.model_dump(exclude={"antennas", "bandwidth_mhz"})
    offsets_m = np.column_stack([table.in_unit(title, "m") for title in titles])
    return Observation(offsets_m, frequency_hz=frequency_hz, bandwidth_hz=section.bandwidth_mhz * 1e6, **settings)


def _sky(section: SkySection, survey: Survey, bins: FluxBins, pixels: int, name: str) -> Sky:
    if section.sources is not None:
        return _source_list(section.sources, survey, pixels)
    table = read_count_table(_table_path(section.table), survey.frequency_hz) if section.table else None
    if section.limits_ujy and section.limits_ujy[0] >= section.limits_ujy[1]:
        raise Refusal(f"In {name}, sky.limits_ujy must rise.")
    if table is not None and section.counts in ("fixed", "family"):  # a table is then taken as it stands
        centre = table.between(*section.limits_ujy) if section.limits_ujy else table
    else:
        centre = central_counts(survey.frequency_hz, bins, section.limits_ujy, table)
    if section.counts == "fixed":
        return Family(centre)
    if section.counts == "family":
        return Family(centre, section.alpha, section.s0_ujy)
    return count_prior(centre, bins, section.widen, SMOOTH if section.counts == "free" else None)


def _source_list(path: str, survey: Survey, pixels: int) -> SourceList:
    """Positions, if there are any, are centred on the map, and sources that fall outside it are dropped."""
    table = read_columns(path, "source list", [*with_flux_units(FLUX_NAMES), *POSITION_NAMES])
    flux_ujy = table.flux_ujy(FLUX_NAMES)
    if flux_ujy is None or not len(flux_ujy):
        raise Refusal(f"{path} needs rows with a flux column, such as flux_uJy.")
    x = y = None
    if has_positions(table):
        sky = SkyCoord(*positions(table), unit="deg")
        centre = SkyCoord(*np.mean(sky.cartesian.xyz.value, axis=1), representation_type="cartesian").spherical
        east, north = SkyCoord(centre.lon, centre.lat).spherical_offsets_to(sky)
        x, y = (pixels // 2 + offset.arcsec / survey.pixel_arcsec for offset in (-east, north))
        inside = (np.minimum(x, y) >= -0.5) & (np.maximum(x, y) < pixels - 0.5)
        x, y, flux_ujy = x[inside], y[inside], flux_ujy[inside]
        if not inside.any():
            raise Refusal(f"No source of {path} falls on the map; raise maps.pixels.")
    numbers, edges = np.histogram(np.log(flux_ujy), 30)
    ln_n = np.log(np.maximum(numbers, 1e-3) / np.diff(edges) / (pixels**2 * survey.pixel_deg2))
    return SourceList(CountCurve((edges[1:] + edges[:-1]) / 2, ln_n), flux_ujy.astype(np.float32), x, y)
