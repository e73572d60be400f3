"""The result of every counting method, and its files."""

import io
import json
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from bayes.hdi import hdi
from radiocnn.runtime.refusal import Refusal, reading
from radiocnn.sky.bins import N_BINS, FluxBins

FORMAT_VERSION = 2
MOSTLY_PRIOR = 2 / 3  # not one half, since a smooth prior lends each bin some of its neighbours' constraint
_LEAST_RESPONSE = 0.3  # the smooth prior blurs a step at a bin's upper edge, so even a sharp bin gives only about 0.6
_UPPER_LIMIT_FRACTION = 0.1
_W_1DEG = 1e-3  # the clustering behind the cosmic variance, with slope -0.8
_MEAN_PAIR_FACTOR = 2.36  # the mean of (separation / side)^-0.8 over a square
_PER_DEG2 = u.deg**-2
_EUCLIDEAN = u.Jy**1.5 / u.sr


@dataclass(frozen=True, eq=False)
class Counts:
    """Posterior draws of the sources per deg2 in each bin, (n_draws, 10), and everything that follows from them.

    ``meta`` holds at least ``method``, ``frequency_hz`` and ``area_deg2``. ``parameters`` holds further draws.
    ``diagnostics`` holds named groups of arrays that the report draws; they are not stored.
    ``response`` is how each bin's ln n follows a rise of the true one at and below its flux; NaN if that is unknown.
    """

    bins: FluxBins
    draws: np.ndarray
    prior_ln_mean: np.ndarray
    prior_ln_variance: np.ndarray
    meta: dict[str, Any]
    parameters: dict[str, np.ndarray] = field(default_factory=dict)
    diagnostics: dict[str, dict[str, Any]] = field(default_factory=dict)
    response: np.ndarray = field(default_factory=lambda: np.full(N_BINS, np.nan))

    @classmethod
    def from_draws(
        cls,
        draws: np.ndarray,
        prior_draws: np.ndarray,
        bins: FluxBins,
        meta: dict[str, Any],
        parameters: dict[str, np.ndarray] | None = None,
        response: np.ndarray | None = None,
    ) -> "Counts":
        counts = cls(bins, draws, _ln(prior_draws).mean(axis=0), _ln(prior_draws).var(axis=0), meta, parameters or {})
        return counts if response is None else replace(counts, response=response)

    @property
    def n(self) -> np.ndarray:
        """The posterior median."""
        return np.median(self.draws, axis=0)

    @property
    def ln_sigma(self) -> np.ndarray:
        return _ln(self.draws).std(axis=0)

    @property
    def covariance(self) -> np.ndarray:
        return np.cov(self.draws, rowvar=False)

    @property
    def sky_temperature_mk(self) -> np.ndarray:
        """Draws of the brightness temperature that the sources in the ten bins add to the sky."""
        intensity = self.draws @ self.bins.centres_ujy * u.uJy / u.deg**2
        return intensity.to_value(u.mK, u.brightness_temperature(self.meta["frequency_hz"] * u.Hz))

    @cached_property
    def table(self) -> Table:
        n, edges = self.n, self.bins.edges_ujy
        (lo68, hi68), (lo95, hi95) = hdi(self.draws, 0.68), hdi(self.draws, 0.95)
        lo95, hi95 = np.minimum(lo95, lo68), np.maximum(hi95, hi68)  # chance can unnest them where the density is flat
        constraint = np.clip(1 - self.ln_sigma**2 / np.maximum(self.prior_ln_variance, 1e-12), 0, 1)
        slope = np.abs(np.gradient(_ln(n), np.log(self.bins.centres_ujy)))
        cosmic = math.sqrt(_MEAN_PAIR_FACTOR * _W_1DEG * self.meta["area_deg2"] ** -0.4)
        densities = {
            "n": n,
            "n_std": self.draws.std(axis=0),
            "n_lo68": lo68,
            "n_hi68": hi68,
            "n_lo95": lo95,
            "n_hi95": hi95,
        }
        table = Table({"s_lo": edges[:-1] * u.uJy, "s_hi": edges[1:] * u.uJy})
        for name, values in densities.items():
            table[name] = values * _PER_DEG2
        for name, values in densities.items():
            if name != "n_std":
                table["s25_dnds" + name[1:]] = values * self.bins.euclidean_factor * _EUCLIDEAN
        table["n_cosmic_std"] = n * cosmic * _PER_DEG2
        table["n_flux_scale_std"] = n * slope * self.meta.get("flux_scale_error", 0.0) * _PER_DEG2
        table["constraint"] = constraint
        table["response"] = self.response
        excluded = _ln(hi95) < self.prior_ln_mean - 2 * np.sqrt(self.prior_ln_variance)  # a wide but telling limit
        table["mostly_prior"] = ((constraint < MOSTLY_PRIOR) | _unfollowed(self.response)) & ~excluded
        table["upper_limit"] = lo95 <= _UPPER_LIMIT_FRACTION * np.maximum(n, self.draws.mean(axis=0))
        temperature = self.sky_temperature_mk
        table.meta = {
            "format_version": FORMAT_VERSION,
            **json.loads(json.dumps(self.meta)),
            "sky_temperature_mk": float(np.median(temperature)),
            "sky_temperature_hdi68_mk": hdi(temperature, 0.68).tolist(),
        }
        return table

    def noting(self, **meta: Any) -> "Counts":
        return replace(self, meta=self.meta | meta)

    def showing(self, **diagnostics: dict[str, Any]) -> "Counts":
        return replace(self, diagnostics=self.diagnostics | diagnostics)

    def at_frequency(self, frequency_hz: float, spectral_index: float) -> "Counts":
        """The same sources at another frequency: the bins move and the counts in them stay."""
        scale = (frequency_hz / self.meta["frequency_hz"]) ** spectral_index
        moved = replace(self, bins=FluxBins(self.bins.s_lo_ujy * scale, self.bins.s_hi_ujy * scale))
        if detected := self.diagnostics.get("detected"):
            moved = moved.showing(detected=detected | {"edges_ujy": detected["edges_ujy"] * scale})
        observed_hz = self.meta.get("observed_frequency_hz", self.meta["frequency_hz"])
        return moved.noting(frequency_hz=frequency_hz, observed_frequency_hz=observed_hz, spectral_index=spectral_index)

    def write(self, folder: str | Path) -> None:
        """Write ``counts.ecsv``, ``covariance.ecsv`` and ``posterior.nc`` into an existing folder."""
        import xarray

        folder = Path(folder)
        self.table.write(folder / "counts.ecsv")
        names = [f"bin_{i + 1}" for i in range(len(self.covariance))]
        covariance = Table(self.covariance, names=names, units=[_PER_DEG2**2] * len(names))
        covariance.meta["format_version"] = FORMAT_VERSION
        covariance.write(folder / "covariance.ecsv")
        variables: dict[str, Any] = {"n": (("chain", "draw", "flux_ujy"), self.draws[None])}
        variables |= {name: (("chain", "draw"), values[None]) for name, values in self.parameters.items()}
        coordinates = {"chain": [0], "draw": np.arange(len(self.draws)), "flux_ujy": self.bins.centres_ujy}
        attributes = {
            "format_version": FORMAT_VERSION,
            "flux_range_ujy": self.bins.range_ujy,
            "prior_ln_mean": self.prior_ln_mean,
            "prior_ln_variance": self.prior_ln_variance,
            "response": self.response,
            "meta": json.dumps(self.meta),
        }
        buffer = io.BytesIO()  # HDF5 crashes the process if the disk fills under it
        xarray.Dataset(variables, coordinates, attributes).to_netcdf(buffer, group="posterior", engine="h5netcdf")
        (folder / "posterior.nc").write_bytes(buffer.getvalue())

    @classmethod
    def read(cls, folder: str | Path) -> "Counts":
        import xarray

        path = Path(folder) / "posterior.nc"
        with reading(path, "radiocnn result"):
            posterior = xarray.load_dataset(path, group="posterior", engine="h5netcdf")
            attributes = posterior.attrs
            if attributes["format_version"] > FORMAT_VERSION:
                raise Refusal(f"{path} was written by a newer radiocnn; upgrade to read it.")
            draws = {str(name): values.to_numpy()[0] for name, values in posterior.items()}
            bins = FluxBins(*attributes["flux_range_ujy"].tolist())
            prior = attributes["prior_ln_mean"], attributes["prior_ln_variance"]
            counts = cls(bins, draws.pop("n"), *prior, json.loads(attributes["meta"]), draws)
            return replace(counts, response=attributes.get("response", counts.response))  # format 1 has none

    def __str__(self) -> str:
        lines = [f"{'flux (uJy)':>19} {'n (/deg2)':>10} {'68% interval':>20} {'95% interval':>20} {'constraint':>10}"]
        lines[0] += f" {'response':>8}"
        truth = self.meta.get("truth")
        lines[0] += f" {'truth':>10}" * bool(truth)
        for i, row in enumerate(self.table):
            lines.append(
                f"{row['s_lo']:8.3g} - {row['s_hi']:8.4g} {row['n']:10.0f} {row['n_lo68']:9.0f} -{row['n_hi68']:9.0f} "
                f"{row['n_lo95']:9.0f} -{row['n_hi95']:9.0f} {row['constraint']:10.2f} {row['response']:8.2f}"
                + (f" {truth[i]:10.0f}" if truth else "")
                + f"  {flags_of(row)}".rstrip()
            )
        return "\n".join(lines)


def _unfollowed(response: np.ndarray) -> np.ndarray:
    """Below a gap in the response, a bin follows only the total flux or variance of the faint sky, not its own."""
    weak = response < _LEAST_RESPONSE
    under_a_strong_bin = np.maximum.accumulate(~weak[::-1])[::-1]
    return weak | np.maximum.accumulate((weak & under_a_strong_bin)[::-1])[::-1]


def flags_of(row: Any) -> str:
    """The flags of one row of a counts table, in words."""
    return ", ".join(name.replace("_", " ") for name in ("upper_limit", "mostly_prior") if row[name])


def _ln(n: np.ndarray) -> np.ndarray:
    """An empty bin counts as one source in 1,000 deg2."""
    return np.log(np.maximum(n, 1e-3))
