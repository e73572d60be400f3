"""Each slice's luminosity function, mean luminosity and star-formation rate."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import astropy.units as u
import numpy as np
from astropy.table import Table

from bayes.curve import SPECTRAL_INDEX
from bayes.populations import STEP, DoublePowerLaw, FreeForm, Saunders, Shape
from bayes.prior import LN10
from radiocnn.histogram.settings import require_choice
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.catalogue import Catalogue
from radiocnn.sky.columns import name_key
from radiocnn.sky.distances import SFR_PER_LUMINOSITY, cosmology_of, luminosity_per_ujy, volume_mpc3
from radiocnn.sky.stacked import bin_columns
from radiocnn.stacking.distributions import Distances, Distribution, fit_distribution
from radiocnn.stacking.measured import Measured
from radiocnn.stacking.slices import Slices
from radiocnn.stacking.tables import binned_table

LuminosityModel = Literal["free", "double-power-law", "saunders"]
BIN_DEX = 0.4
_FAINTEST_RMS = 1 / 30  # where a slice's bins start, at its middle distance
_HIGHEST_REDSHIFT = 30
_DENSITY, _POWER, _RATE = u.Mpc**-3 / u.dex, u.W / u.Hz, u.solMass / u.yr


@dataclass(frozen=True)
class LuminositySettings:
    """``redshift``, ``weights`` and ``max_volume`` name columns."""

    redshift: str | None = None
    weights: str | None = None
    max_volume: str | None = None
    luminosity_model: LuminosityModel = "free"
    cosmology: Any = "Planck18"
    sfr_per_luminosity: float = SFR_PER_LUMINOSITY
    spectral_index: float = SPECTRAL_INDEX
    widen: float = 1.0

    def __post_init__(self) -> None:
        require_choice(self.luminosity_model, LuminosityModel, "luminosity-model")
        if self.redshift is None and (self.columns or self.luminosity_model != "free"):
            raise Refusal("--weights, --max-volume and --luminosity-model shape a luminosity function; add --redshift.")
        if not 0 < self.sfr_per_luminosity < 1e-15:
            raise Refusal("--sfr-per-luminosity is in solar masses a year per W/Hz, such as 6.35e-22.")
        if self.redshift is not None:
            cosmology_of(self.cosmology)

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.redshift, self.weights, self.max_volume) if name is not None]

    def of_rows(self, catalogue: Catalogue) -> tuple[np.ndarray, np.ndarray]:
        """Each row's redshift, NaN if it has none; and its weight, over its maximum volume if those are given."""
        assert self.redshift is not None
        redshift = catalogue.columns[self.redshift].astype(float)
        redshift[~((redshift > 0) & (redshift < _HIGHEST_REDSHIFT))] = np.nan  # catalogues write -99, 0 or 99 for none
        if np.isnan(redshift).all():
            raise Refusal(f"{catalogue.name} has no redshift in {self.redshift}; change --redshift.")
        weights = np.isfinite(redshift).astype(float)
        for name, power in ((self.weights, 1), (self.max_volume, -1)):
            if name is not None:
                values = np.where(np.isnan(redshift), 1.0, catalogue.columns[name])
                if n_bad := int((~np.isfinite(values) | (values < 0) | (values == 0) & (power < 0)).sum()):
                    raise Refusal(
                        f"{catalogue.name} has {n_bad:,} rows with a redshift whose {name} is missing or not positive; "
                        f"mend them, or leave them out with --where '{name} > 0'."
                    )
                weights *= values**power
        return redshift, weights


@dataclass(frozen=True, eq=False)
class Luminosities:
    """``per_slice`` has columns for the table of slices, and ``per_ujy`` each galaxy's luminosity over its flux."""

    per_slice: dict[str, Any]
    function: Table
    models: Table
    per_ujy: np.ndarray


def fit_luminosities(
    measured: Measured,
    catalogue: Catalogue,
    slices: Slices,
    settings: LuminositySettings,
    frequency_hz: float,
    rng: np.random.Generator,
) -> Luminosities:
    """A parametric model is fitted beside the other two, so that their evidences compare."""
    cosmology = cosmology_of(settings.cosmology)
    rows = measured.rows.clip(max=len(catalogue.ra_deg))  # the rows past the catalogue's are those that it excluded
    redshift, weights = (
        np.r_[one, fill][rows] for one, fill in zip(settings.of_rows(catalogue), (np.nan, 0), strict=True)
    )
    per_ujy, known = np.full(len(rows), np.nan), np.isfinite(redshift)
    if not weights[measured.labels[measured.groups] < len(slices)].any():
        raise Refusal(f"No galaxy of {catalogue.name} in a slice and on the map has a redshift; check --redshift.")
    per_ujy[known] = luminosity_per_ujy(redshift[known], frequency_hz, settings.spectral_index, cosmology)
    shapes: dict[str, Shape] = {"free": FreeForm(settings.widen)}
    if settings.luminosity_model != "free":
        shapes |= {"double-power-law": DoublePowerLaw(), "saunders": Saunders()}
    summary, bins, models = np.full((len(slices), 6), np.nan), {}, []
    for group, label in enumerate(measured.labels_below(len(slices))):
        members = measured.groups == group
        own, used = weights[members], members & (weights > 0)
        if not used.any():
            continue
        volume = volume_mpc3(*_span(slices.bounds[label], settings, redshift), measured.area_deg2, cosmology)
        if not (settings.max_volume or volume > 0):
            raise Refusal(f"{catalogue.name} has one redshift, and so no volume; give --max-volume, or --slice it.")
        mean = measured.mean(group, np.nan_to_num(per_ujy) * weights / own.mean())
        summary[label] = used.sum(), np.average(redshift[used], weights=weights[used]), volume, *mean
        reference = float(np.median(per_ujy[used]))
        ratios = reference / per_ujy[members], (1 + redshift[members]) / (1 + np.median(redshift[used]))
        distances = Distances(own, *np.nan_to_num(np.log(ratios)))
        divisor = 1 if settings.max_volume else volume
        rms, brightest = measured.rms_ujy * reference, (measured.flux_ujy * per_ujy)[used].max()
        for name, shape in shapes.items():
            fit = fit_distribution(measured, group, shape, rng, distances)
            models.append({"slice": label, "model": name} | _model_row(fit, reference, divisor))
            if name == settings.luminosity_model:
                bins[label] = _function(fit, reference, divisor, _FAINTEST_RMS * rms, max(rms, brightest))

    n_used, mean_redshift, volumes, mean, sd, sample_sd = summary.T
    per_slice = {
        "n_redshifts": np.nan_to_num(n_used).astype(int),
        "mean_redshift": mean_redshift,
        "volume": volumes * u.Mpc**3,
    }
    for name, unit in (("luminosity", _POWER), ("sfr", settings.sfr_per_luminosity * _RATE)):
        per_slice |= {
            f"mean_{name}{end}": one * unit for end, one in (("", mean), ("_std", sd), ("_sample_std", sample_sd))
        }
    names = dict.fromkeys(name for row in models for name in row)
    table = Table({name: [row.get(name, np.nan) for row in models] for name in names})
    return Luminosities(per_slice, binned_table(slices, bins), table, per_ujy)


def _span(
    bounds: dict[str, tuple[float, float]], settings: LuminositySettings, redshift: np.ndarray
) -> tuple[float, float]:
    """The slice's edges in redshift. Where it has none, or no finite one, the catalogue's own range stands."""
    sliced = (edges for name, edges in bounds.items() if name_key(name) == name_key(settings.redshift or ""))
    lo, hi = next(sliced, (-math.inf, math.inf))
    return max(lo, 0) if math.isfinite(lo) else np.nanmin(redshift), hi if math.isfinite(hi) else np.nanmax(redshift)


def _function(fit: Distribution, reference: float, volume: float, lo: float, hi: float) -> dict[str, Any]:
    """In bins whose edges are multiples of their width, so that all slices share them."""
    log_l = (BIN_DEX * np.arange(math.log10(lo) // BIN_DEX, math.log10(hi) // BIN_DEX + 2)).round(6)
    edges_ujy = 10**log_l / reference
    draws, response = fit.numbers(edges_ujy) / volume / BIN_DEX, fit.response(edges_ujy)
    return {"log_l_lo": log_l[:-1], "log_l_hi": log_l[1:]} | bin_columns("phi", draws, response, _DENSITY)


def _model_row(fit: Distribution, reference: float, volume: float) -> dict[str, float]:
    population, posterior = fit.problem.population, fit.posterior
    row = {"ln_evidence": posterior.ln_evidence, "ln_evidence_error": posterior.ln_evidence_error}
    row["misfit_p"] = fit.misfit_p
    row |= {"evolution": float(np.median(fit.evolutions)), "evolution_std": float(fit.evolutions.std())}
    if isinstance(population.shape, FreeForm):
        return row
    scale_ujy, *others = population.parameters(posterior.z[:, : len(population.names)]).T
    per_dex = population.shape.density(posterior.z[:, 1 : len(population.names)]).sum(axis=1) * STEP / LN10
    draws = {"log_l_star": np.log10(scale_ujy * reference), "log_phi_star": np.log10(fit.totals / volume / per_dex)}
    for name, values in (draws | dict(zip(population.shape.names, others, strict=True))).items():
        row |= {name: float(np.median(values)), f"{name}_std": float(values.std())}
    return row
