"""The tables of a stack's slices and galaxies. ``fits`` are the distributions of the first groups, in their order."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from bayes.deconvolution import flux_posteriors
from bayes.populations import median_of
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.catalogue import Catalogue
from radiocnn.sky.stacked import bin_columns
from radiocnn.stacking.distributions import Distribution
from radiocnn.stacking.measured import Measured
from radiocnn.stacking.slices import Slices

_LEVELS = {"": 0.5, "_lo68": 0.16, "_hi68": 0.84, "_lo95": 0.025, "_hi95": 0.975}


def slices_table(slices: Slices, measured: Measured, fits: list[Distribution]) -> Table:
    """A slice with no galaxy on the map has NaN for its fluxes."""
    names = ["mean_flux", "mean_flux_std", "mean_flux_sample_std", "median_flux_std"]
    names += [f"median_flux{end}" for end in _LEVELS]
    flux_ujy, others = np.full((len(names), len(slices)), np.nan), np.full((2, len(slices)), np.nan)
    n_sources = np.zeros(len(slices), int)
    for group, label in enumerate(measured.labels_below(len(slices))):
        medians = median_of(fits[group].shares, fits[group].ln_edges)
        flux_ujy[:, label] = *measured.mean(group), medians.std(), *np.quantile(medians, [*_LEVELS.values()])
        others[:, label] = measured.means.gains[group], fits[group].misfit_p
        n_sources[label] = measured.sizes[group]
    columns = slices.columns | {"n_sources": n_sources} | dict(zip(names, flux_ujy * u.uJy, strict=True))
    return Table(columns | {"peak_fraction": others[0], "misfit_p": others[1]})


def counts_table(slices: Slices, measured: Measured, fits: list[Distribution], bins: FluxBins) -> Table:
    edges, rows = bins.edges_ujy, {}
    for label, fit in zip(measured.labels_below(len(slices)), fits, strict=False):
        counts = bin_columns("n", fit.numbers(edges) / measured.area_deg2, fit.response(edges), u.deg**-2)
        rows[label] = {"s_lo": edges[:-1] * u.uJy, "s_hi": edges[1:] * u.uJy} | counts
    return binned_table(slices, rows)


def binned_table(slices: Slices, rows: dict[int, dict[str, Any]]) -> Table:
    """Each slice's columns of bins, one after another, beside its number and edges."""
    labels = np.concatenate([np.full(len(columns["response"]), label) for label, columns in rows.items()])
    own = {name: np.concatenate([columns[name] for columns in rows.values()]) for name in rows[labels[0]]}
    return Table({name: values[labels] for name, values in slices.columns.items()} | own)


def sources_table(
    catalogue: Catalogue, n_slices: int, measured: Measured, fits: list[Distribution], per_ujy: np.ndarray | None
) -> Table:
    """A row for each row that was read. ``per_ujy`` is each measured galaxy's luminosity over its flux."""
    found = np.full((2 + len(_LEVELS), len(measured.rows)), np.nan, np.float32)
    for group, fit in enumerate(fits):
        members, shares = np.flatnonzero(measured.groups == group), fit.shares.mean(axis=0)
        for zone in np.unique(measured.zones[members]).tolist():
            own, errors = members[measured.zones[members] == zone], measured.errors(group, zone)
            found[:, own] = flux_posteriors(measured.flux_ujy[own], errors, shares, fit.ln_edges, [*_LEVELS.values()])
    # The scale's error is in proportion to the flux, which for a faint galaxy is far less than its measured value.
    scale_sd = measured.scale_sd_ujy * np.minimum(found[2] / np.maximum(np.abs(measured.flux_ujy), 1e-9), 1)
    widening = np.hypot(1, scale_sd / found[1])
    found[1], found[3:] = found[1] * widening, np.maximum(found[2] + (found[3:] - found[2]) * widening, 0)
    kept = np.ones(len(catalogue.ra_deg), bool) if catalogue.kept is None else catalogue.kept
    listed = measured.rows < len(catalogue.ra_deg)
    rows, labels = np.flatnonzero(kept)[measured.rows[listed]], measured.labels[measured.groups]

    def by_row(values: np.ndarray, blank: float = np.nan, kind: type = np.float32) -> np.ndarray:
        column: np.ndarray = np.full(len(kept), blank, kind)
        column[rows] = values[listed]
        return column

    table = Table(np.full((len(kept), 2), np.nan), names=("ra", "dec"), units=(u.deg, u.deg))
    table["ra"][kept], table["dec"][kept] = catalogue.ra_deg, catalogue.dec_deg
    table["slice"] = by_row(np.where(labels < n_slices, labels, -1), -1, np.int16)
    ends = dict(zip(_LEVELS, found[2:], strict=True))
    for end, values in (ends | {"_mean": found[0], "_std": found[1], "_measured": measured.flux_ujy}).items():
        table[f"flux{end}"] = by_row(values) * u.uJy
    table["host_chance"] = by_row(measured.host_chances)
    if per_ujy is not None:
        for end, values in ends.items():
            table[f"luminosity{end}"] = by_row(values * per_ujy) * (u.W / u.Hz)
    return table
