"""The result of every counting method, and its files."""

import html
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from bayes.curve import SPECTRAL_INDEX, CountCurve, knots
from bayes.formula import curve_of
from bayes.hdi import narrowest
from bayes.likelihood import CurveLikelihood
from radiocnn.runtime.refusal import Refusal, reading
from radiocnn.sky import countsfile
from radiocnn.sky.bins import N_BINS, EdgeBins, FluxBins
from radiocnn.sky.units import Amount, value_in

FORMAT_VERSION = 2
MOSTLY_PRIOR = 2 / 3  # not one half, since a smooth prior lends each bin some of its neighbours' constraint
_LEAST_RESPONSE = 0.3  # the smooth prior blurs a step at a bin's upper edge, so even a sharp bin gives only about 0.6
_UPPER_LIMIT_FRACTION = 0.1
_W_1DEG = 1e-3  # the clustering behind the cosmic variance, with slope -0.8
_MEAN_PAIR_FACTOR = 2.36  # the mean of (separation / side)^-0.8 over a square
_FEW_DRAWS = 200
_PER_BIN = ("truth", "fisher_ln_sigma")  # in the metadata
_PER_DEG2 = u.deg**-2
_EUCLIDEAN = u.Jy**1.5 / u.sr


@dataclass(frozen=True, eq=False, repr=False)
class Counts:
    """The result of a counting function: posterior draws, and everything that follows from them.

    Attributes
    ----------
    bins : FluxBins
        With ``edges_ujy`` and ``centres_ujy``.
    draws : ndarray, (n_draws, n_bins)
        Sources per deg2 in each bin.
    prior_ln_mean, prior_ln_variance : ndarray, (n_bins,)
        Of ln n under the prior.
    meta : dict
        At least ``method``, ``frequency_hz`` and ``area_deg2``.
    parameters : dict of ndarray
        Draws of the model's parameters and of nuisances, at the observed frequency.
    diagnostics : dict
        Named groups of arrays that the report draws. They are not stored.
    response : ndarray, (n_bins,)
        How each bin's ln n follows a rise of the true one at and below its flux; NaN if that is unknown.
    curves, prior_curves : CountCurve or None
        Draws of the whole count curve, from the posterior and from the prior.
    likelihood : CurveLikelihood or None
        The map's likelihood for any curve.
    bright_bins : FluxBins or None
        The bins of ``bright``.

    Examples
    --------
    >>> counts = radiocnn.Counts.read("result")
    >>> counts.rebinned("10,30,100uJy").plot()
    """

    bins: FluxBins
    draws: np.ndarray
    prior_ln_mean: np.ndarray
    prior_ln_variance: np.ndarray
    meta: dict[str, Any]
    parameters: dict[str, np.ndarray] = field(default_factory=dict)
    diagnostics: dict[str, dict[str, Any]] = field(default_factory=dict)
    response: np.ndarray = field(default_factory=lambda: np.full(N_BINS, np.nan))
    curves: CountCurve | None = None
    prior_curves: CountCurve | None = None
    likelihood: CurveLikelihood | None = None
    bright_bins: FluxBins | None = None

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
        """From draws of the sources per deg2 in each bin, (n_draws, n_bins), and the same from the prior."""
        prior = _ln(prior_draws).mean(axis=0), _ln(prior_draws).var(axis=0)
        response = np.full(draws.shape[1], np.nan) if response is None else response
        return cls(bins, draws, *prior, meta, parameters or {}, response=response)

    def with_curves(
        self, curves: CountCurve, prior_curves: CountCurve, likelihood: CurveLikelihood | None = None
    ) -> "Counts":
        """With the curves behind the draws. If a calibration has stretched the draws, these are stretched to match."""
        stretch = (self.ln_sigma + 1e-9) / (_ln(curves.integrate(self.bins.edges_ujy)).std(axis=0) + 1e-9)
        if not np.allclose(stretch, 1):
            median = np.median(curves.ln_n, axis=0)
            at_knots = np.interp(curves.ln_s, np.log(self.bins.centres_ujy), stretch)
            curves = replace(curves, ln_n=median + (curves.ln_n - median) * at_knots)
            likelihood = likelihood and likelihood.widened(float(stretch.mean()))
        return replace(self, curves=curves, prior_curves=prior_curves, likelihood=likelihood)

    @property
    def n(self) -> np.ndarray:
        """The posterior median of the sources per deg2 in each bin."""
        return np.median(self.draws, axis=0)

    @property
    def ln_sigma(self) -> np.ndarray:
        """The standard deviation of ln n in each bin."""
        return _ln(self.draws).std(axis=0)

    @property
    def covariance(self) -> np.ndarray:
        """Of n between the bins, per deg4."""
        return np.atleast_2d(np.cov(self.draws, rowvar=False))

    @property
    def sky_temperature_mk(self) -> np.ndarray:
        """Draws of the brightness temperature that the sources in the bins add to the sky."""
        return self.sky_brightness().to_value(u.mK)

    def integrated(self, s_lo: Amount | None = None, s_hi: Amount | None = None) -> u.Quantity:
        """Draws of the number of sources between two fluxes.

        Parameters
        ----------
        s_lo, s_hi : str or Quantity
            Such as "10uJy". Without them, the ends of the bins.

        Returns
        -------
        Quantity, (n_draws,)
            Per deg2.
        """
        return self._integral(s_lo, s_hi, 0) * _PER_DEG2

    def sky_brightness(self, s_lo: Amount | None = None, s_hi: Amount | None = None, unit: Any = "mK") -> u.Quantity:
        """Draws of what the sources between two fluxes add to the sky.

        Parameters
        ----------
        s_lo, s_hi : str or Quantity
            Such as "10uJy". Without them, the ends of the bins.
        unit : str or Unit
            Of a Rayleigh-Jeans temperature, or of an intensity such as Jy/sr.

        Returns
        -------
        Quantity, (n_draws,)
        """
        intensity = self._integral(s_lo, s_hi, 1) * u.uJy * _PER_DEG2
        return intensity.to(unit, u.brightness_temperature(self.meta["frequency_hz"] * u.Hz))

    def _integral(self, s_lo: Amount | None, s_hi: Amount | None, power: int) -> np.ndarray:
        if self.curves is None and s_lo is None and s_hi is None:
            return self.draws @ self.bins.centres_ujy**power
        lo, hi = (
            end if given is None else value_in(given, "uJy", name)
            for given, end, name in zip((s_lo, s_hi), self.bins.range_ujy, ("s_lo", "s_hi"), strict=True)
        )
        if lo >= hi:
            raise Refusal(f"s_lo, {lo:.4g} uJy, must lie below s_hi, {hi:.4g} uJy.")
        return self._curves_over(lo, hi)[0].integrate(np.array([lo, hi]), power)[:, 0]

    def rebinned(self, edges: Amount | Sequence[Amount] | FluxBins) -> "Counts":
        """The same result in other bins, from its draws of the count curve.

        Parameters
        ----------
        edges : Quantity, str or list
            The bins' edges, such as ``[10, 30, 100] * u.uJy`` or "10,30,100uJy".

        Returns
        -------
        Counts
        """
        bins = edges if isinstance(edges, FluxBins) else EdgeBins.parse(edges)
        curves, prior = self._curves_over(*bins.range_ujy)
        response = np.interp(np.log(bins.edges_ujy[1:]), np.log(self.bins.edges_ujy[1:]), self.response)
        if self.bright_bins:  # the top bin's response says nothing of those
            response[bins.centres_ujy > self.bins.s_hi_ujy] = np.nan
        prior_ln_n = _ln(prior.integrate(bins.edges_ujy))
        above = [edge for edge in getattr(self.bright_bins, "edges_ujy", ()) if edge > bins.s_hi_ujy * (1 - 1e-6)]
        return replace(
            self,
            bins=bins,
            draws=curves.integrate(bins.edges_ujy),
            prior_ln_mean=prior_ln_n.mean(axis=0),
            prior_ln_variance=prior_ln_n.var(axis=0),
            meta={name: value for name, value in self.meta.items() if name not in _PER_BIN},
            response=response,
            curves=curves,
            prior_curves=prior,
            bright_bins=EdgeBins.of(above) if len(above) > 1 else None,
        )

    def _curves_over(self, lo_ujy: float, hi_ujy: float) -> tuple[CountCurve, CountCurve]:
        """The posterior's and the prior's. A result that has only bins gets a power law within each."""
        if self.curves is None or self.prior_curves is None:
            z = np.random.default_rng(0).standard_normal((1000, 1))
            prior_draws = np.exp(self.prior_ln_mean + z * np.sqrt(self.prior_ln_variance))
            curves, prior = (_within_bins(draws, self.bins) for draws in (self.draws, prior_draws))
        else:
            curves, prior = self.curves, self.prior_curves
        first, last = np.exp([prior.ln_s.min(), prior.ln_s.max()])
        first, last = min(first, self.bins.s_lo_ujy), max(last, self.bins.s_hi_ujy)
        if lo_ujy < first * 0.999 or hi_ujy > last * 1.001:
            raise Refusal(
                f"This result covers {first:.4g} to {last:.4g} uJy, and not {lo_ujy:.4g} to {hi_ujy:.4g} uJy; keep "
                "--bin-edges and other ranges within that."
            )
        return curves, prior

    @cached_property
    def bright(self) -> "Counts | None":
        """The counts of the detected sources above the top bin, or None if the method or the map gives none."""
        return self.rebinned(self.bright_bins) if self.bright_bins else None

    def log_likelihood(self, dnds: Callable[[np.ndarray], np.ndarray]) -> float:
        """The map's likelihood for a model of the counts, without this result's prior.

        Parameters
        ----------
        dnds : callable
            Takes an array of fluxes in Jy to dN/dS per Jy per steradian, at this result's frequency.

        Returns
        -------
        float
            ln L up to a constant, with every nuisance marginalised.

        Examples
        --------
        >>> counts.log_likelihood(lambda flux_jy: 4 * flux_jy**-2.5)
        """
        likelihood = self.require_likelihood("This result")
        return float(likelihood.log_likelihood(curve_of(dnds, knots(*likelihood.edges_ujy[[0, -1]]))))

    def require_likelihood(self, name: str) -> CurveLikelihood:
        if self.likelihood is None:
            raise Refusal(
                f"{name} holds no likelihood; count its maps again with the pooled network, or with pofd and the "
                "default --model."
            )
        return self.likelihood

    @property
    def parameter_table(self) -> Table:
        """The median and the highest-density intervals of each parameter, bar a free-form curve's modes."""
        hidden = ("mode_", "cut", "emptiness") if self.meta.get("model") == "free" else ()
        rows = [
            (name, np.median(draws), *narrowest(draws, 0.68), *narrowest(draws, 0.95))
            for name, draws in self.parameters.items()
            if not name.startswith((*hidden, "total_mode_", "total_cut", "total_emptiness"))
        ]
        names = ("parameter", "median", "lo68", "hi68", "lo95", "hi95")
        return Table(rows=rows or None, names=names, dtype=[str, *[float] * 5], meta={"format_version": FORMAT_VERSION})

    @cached_property
    def table(self) -> Table:
        """The table of ``counts.ecsv``, with units."""
        n, edges = self.n, self.bins.edges_ujy
        (lo68, hi68), (lo95, hi95) = narrowest(self.draws, 0.68), narrowest(self.draws, 0.95)
        lo95, hi95 = np.minimum(lo95, lo68), np.maximum(hi95, hi68)  # chance can unnest them where the density is flat
        constraint = np.clip(1 - self.ln_sigma**2 / np.maximum(self.prior_ln_variance, 1e-12), 0, 1)
        slope = np.abs(self._slopes)
        cosmic = math.sqrt(_MEAN_PAIR_FACTOR * _W_1DEG * self.meta["area_deg2"] ** -0.4)
        flux_scale = 0.0 if self.meta.get("flux_scales_marginalised") else self.meta.get("flux_scale_error", 0.0)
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
        table["n_flux_scale_std"] = n * slope * flux_scale * _PER_DEG2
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
            "sky_temperature_hdi68_mk": narrowest(temperature, 0.68).tolist(),
        }
        return table

    @property
    def _slopes(self) -> np.ndarray:
        """Of ln n against ln S: how each bin's number changes when every flux does."""
        if self.curves is None:
            return _bin_slopes(self.n, self.bins)
        some = replace(self.curves, ln_n=self.curves.ln_n[:_FEW_DRAWS])
        some = replace(some, ln_s=some.ln_s[:_FEW_DRAWS]) if some.ln_s.ndim > 1 else some
        lower, higher = (
            np.median(some.integrate(self.bins.edges_ujy * np.exp(step)), axis=0) for step in (-0.05, 0.05)
        )
        return (_ln(higher) - _ln(lower)) / 0.1

    def noting(self, **meta: Any) -> "Counts":
        return replace(self, meta=self.meta | meta)

    def showing(self, **diagnostics: dict[str, Any]) -> "Counts":
        return replace(self, diagnostics=self.diagnostics | diagnostics)

    def at_frequency(self, frequency: Amount | float, spectral_index: float | None = None) -> "Counts":
        """The same sources at another frequency: the bins move and the counts in them stay.

        Parameters
        ----------
        frequency : str, Quantity or float
            Such as "1.4GHz". A bare number is in Hz.
        spectral_index : float
            The index alpha of S ~ frequency^alpha. Without it, the one that the result was made with.

        Returns
        -------
        Counts
        """
        frequency_hz = frequency if isinstance(frequency, int | float) else value_in(frequency, "Hz", "The frequency")
        index = self.meta.get("spectral_index", SPECTRAL_INDEX) if spectral_index is None else spectral_index
        scale = (frequency_hz / self.meta["frequency_hz"]) ** index
        names = ("bins", "bright_bins", "curves", "prior_curves", "likelihood")
        moved = replace(
            self, **{name: part.scaled(scale) for name in names if (part := getattr(self, name)) is not None}
        )
        observed_hz = self.meta.get("observed_frequency_hz", self.meta["frequency_hz"])
        return moved.noting(frequency_hz=frequency_hz, observed_frequency_hz=observed_hz, spectral_index=index)

    def plot(
        self, ax: Any = None, *, label: str | None = None, color: Any = None, references: Sequence[str] = ()
    ) -> Any:
        """Draw the Euclidean-normalised counts, with each bin's width and 68% interval.

        Parameters
        ----------
        ax : matplotlib.axes.Axes
            Without it, a new figure is made.
        label : str
            For the legend. Without it, the method.
        color : color
            Without it, the next of the axes' cycle.
        references : list of str
            Published counts to show too, at this result's frequency: de-zotti, hopkins, skads or trecs.

        Returns
        -------
        matplotlib.axes.Axes
            With fluxes in uJy and counts in Jy^1.5 per steradian.
        """
        from radiocnn.sky.plotting import plot_counts

        return plot_counts(self, ax, label, color, references)

    def latex(self) -> str:
        """The table of ``counts.tex``: the bins, their counts, and the three kinds of error."""
        from radiocnn.sky.latex import counts_latex

        return counts_latex(self)

    def write(self, folder: str | Path) -> None:
        """Write ``counts.ecsv``, ``covariance.ecsv``, ``posterior.nc`` and any ``bright.ecsv``.

        Parameters
        ----------
        folder : path
            It must exist, and hold none of those.
        """
        folder = Path(folder)
        self.table.write(folder / "counts.ecsv", format="ascii.ecsv")
        if self.bright:
            self.bright.table.write(folder / "bright.ecsv", format="ascii.ecsv")
        names = [f"bin_{i + 1}" for i in range(len(self.covariance))]
        covariance = Table(self.covariance, names=names, units=[_PER_DEG2**2] * len(names))
        covariance.meta["format_version"] = FORMAT_VERSION
        covariance.write(folder / "covariance.ecsv", format="ascii.ecsv")
        posterior = countsfile.draw_axes(len(self.draws)) | {
            "flux_ujy": (("flux_ujy",), self.bins.centres_ujy),
            "n": (("chain", "draw", "flux_ujy"), self.draws[None]),
        }
        groups = {"posterior": posterior | {name: (("chain", "draw"), v[None]) for name, v in self.parameters.items()}}
        if self.curves is not None and self.prior_curves is not None:
            groups["curves"], groups["prior"] = map(countsfile.curve_variables, (self.curves, self.prior_curves))
        if self.likelihood is not None:
            groups["curve_likelihood"] = countsfile.likelihood_variables(self.likelihood)
        attributes = {
            "format_version": FORMAT_VERSION,
            "flux_range_ujy": np.array(self.bins.range_ujy),
            "prior_ln_mean": self.prior_ln_mean,
            "prior_ln_variance": self.prior_ln_variance,
            "response": self.response,
            "meta": json.dumps(self.meta),
        }
        for name, bins in (("edges_ujy", self.bins), ("bright_edges_ujy", self.bright_bins)):
            attributes |= {name: bins.edges_ujy} if isinstance(bins, EdgeBins) else {}
        countsfile.write_groups(folder / "posterior.nc", groups, attributes)

    @classmethod
    def read(cls, folder: str | Path) -> "Counts":
        """Open a stored result.

        Parameters
        ----------
        folder : path
            The ``out`` of a counting command.

        Returns
        -------
        Counts
        """
        path = Path(folder) / "posterior.nc"
        with reading(path, "radiocnn result"):
            groups, stated = countsfile.read_groups(path)
            if stated["format_version"] > FORMAT_VERSION:
                raise Refusal(f"{path} was written by a newer radiocnn; upgrade to read it.")
            draws = {name: values[0] for name, values in groups["posterior"].items()}
            edges, bright = (EdgeBins.of(stated[n]) if n in stated else None for n in ("edges_ujy", "bright_edges_ujy"))
            curves, prior = (countsfile.stored_curves(groups[n]) if n in groups else None for n in ("curves", "prior"))
            likelihood = groups.get("curve_likelihood")
            return cls(
                edges or FluxBins(*stated["flux_range_ujy"].tolist()),
                draws.pop("n"),
                np.atleast_1d(stated["prior_ln_mean"]),
                np.atleast_1d(stated["prior_ln_variance"]),
                json.loads(stated["meta"]),
                draws,
                response=np.atleast_1d(stated.get("response", np.full(N_BINS, np.nan))),  # format 1 has none
                curves=curves,
                prior_curves=prior,
                likelihood=countsfile.stored_likelihood(likelihood) if likelihood else None,
                bright_bins=bright,
            )

    def __repr__(self) -> str:
        return (
            f"<Counts by {self.meta['method']}: {len(self.n)} bins from {self.bins.s_lo_ujy:.4g} to "
            f"{self.bins.s_hi_ujy:.4g} uJy, {self.meta['area_deg2']:.3g} deg2 "
            f"at {self.meta['frequency_hz'] / 1e6:.5g} MHz>"
        )

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self)[1:-1])}</p><pre>{html.escape(str(self))}</pre>"

    def __str__(self) -> str:
        lines = [f"{'flux (uJy)':>19} {'n (/deg2)':>10} {'68% interval':>20} {'95% interval':>20} {'constraint':>10}"]
        lines[0] += f" {'response':>8}"
        truth = self.meta.get("truth")
        lines[0] += f" {'truth':>10}" * bool(truth)
        for i, row in enumerate(self.table):
            s_lo, s_hi = (
                np.format_float_positional(row[end], 4, fractional=False, trim="-") for end in ("s_lo", "s_hi")
            )
            n, lo68, hi68, lo95, hi95 = (
                f"{row[name]:.{0 if row['n_hi95'] > 100 else 2}f}"
                for name in ("n", "n_lo68", "n_hi68", "n_lo95", "n_hi95")
            )
            n = f"< {hi95}" if row["upper_limit"] else n
            lines.append(
                f"{s_lo:>8} - {s_hi:>8} {n:>10} {lo68:>9} -{hi68:>9} {lo95:>9} -{hi95:>9} "
                + f"{row['constraint']:10.2f} {row['response']:8.2f}".replace("nan", "   ")
                + (f" {truth[i]:10.0f}" if truth else "")
                + f"  {flags_of(row)}".rstrip()
            )
        if self.bright:
            lines += ["above the top bin:", *str(self.bright).split("\n")[1:]]
        return "\n".join(lines)


def _bin_slopes(n: np.ndarray, bins: FluxBins) -> np.ndarray:
    return np.gradient(_ln(n), np.log(bins.centres_ujy))


def _within_bins(draws: np.ndarray, bins: FluxBins) -> CountCurve:
    """Curves that keep each bin's number, and have the slope of the median's neighbouring bins within it."""
    ln_edges = np.log(bins.edges_ujy)
    rise = _bin_slopes(np.median(draws, axis=0), bins) * np.diff(ln_edges)
    shape = CountCurve(ln_edges.repeat(2)[1:-1], np.column_stack([-rise / 2, rise / 2]).ravel())
    return replace(shape, ln_n=shape.ln_n + np.log((draws + 1e-30) / shape.integrate(bins.edges_ujy)).repeat(2, axis=1))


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
