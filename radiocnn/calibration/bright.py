"""The counts above the top bin, from the map's peaks, joined to the fitted curve."""

import math
from dataclasses import replace

import numpy as np

from bayes.curve import CountCurve
from bayes.peaks import draw_corrections
from radiocnn.preparation.peaks import FLUX_EDGES_UJY, HEIGHT_EDGES_UJY
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.sizes import PEAKS
from radiocnn.simulation.survey import Survey
from radiocnn.sky.bins import EdgeBins
from radiocnn.sky.counts import Counts

_DEX = 0.2
_STEP_SD = 0.35  # of ln n from one edge to the next: far wider than the errors of a bin with ten sources
_FEWEST_SOURCES = 2  # that the fitted curve expects in a bin
_N_SIZE_DRAWS = 32


def with_bright(
    counts: Counts, survey: Survey, nuisances: Nuisances, masked_ujy: float, rng: np.random.Generator
) -> Counts:
    """Above the detection threshold, each draw of the curve is multiplied by a random walk fitted to the peaks.

    So each draw's own faint sources are scattered up among the peaks, and the peaks do not act on the ten bins.
    Sources above ``masked_ujy`` were masked. Without peaks or a curve on fixed knots, ``counts`` comes back as it is.
    """
    detected, curves, prior = counts.diagnostics.get("detected"), counts.curves, counts.prior_curves
    if detected is None or curves is None or prior is None or curves.ln_s.ndim > 1:
        return counts
    typical = replace(curves, ln_n=np.median(curves.ln_n, axis=0))
    edges = _edges(counts, typical, masked_ujy)
    completeness = detected["response"].sum(axis=0)
    half_complete_ujy = FLUX_EDGES_UJY[np.argmax(completeness > completeness.max() / 2)]
    nodes = edges[edges > half_complete_ujy / 10 ** (_DEX / 2)]  # below the first, the fitted curve stands
    heights = (HEIGHT_EDGES_UJY[1:] < edges[-1] * 1.001) & detected["response"].any(axis=1)
    if len(nodes) < 3 or not heights.any():
        return counts

    def modes(ln_s: np.ndarray) -> np.ndarray:
        return _STEP_SD * np.clip((ln_s[:, None] - np.log(nodes[:-1])) / np.diff(np.log(nodes)), 0, 1)

    first = int(detected["response"].any(axis=0).argmax())
    cells = FLUX_EDGES_UJY[first : np.searchsorted(FLUX_EDGES_UJY, 10 * edges[-1])]
    flux_ujy = np.sqrt(cells[1:] * cells[:-1])
    shown = _peak_counts(survey, nuisances, counts.bins.s_hi_ujy, flux_ujy, rng)
    usual, in_cells = shown.mean(axis=0), typical.integrate(cells)
    # What the sizes leave unknown is carried as a factor on the sources at each flux.
    factors = (shown @ in_cells + 1e-30) / (usual @ in_cells + 1e-30)
    numbers = curves.integrate(cells)
    numbers *= factors[rng.integers(len(factors), size=len(numbers))]
    response = detected["response"][heights, first : first + len(flux_ujy)] @ usual
    z = draw_corrections(detected["numbers"][heights], response, numbers, modes(np.log(flux_ujy)), rng)

    def corrected(draws: CountCurve, z: np.ndarray) -> CountCurve:
        ln_s = np.union1d(draws.ln_s, np.log(nodes))
        ln_s = ln_s[np.r_[True, np.diff(ln_s) > 1e-6]]
        return CountCurve(ln_s, draws.extended(ln_s).ln_n + z @ modes(ln_s).T)

    prior = corrected(prior, rng.standard_normal((len(prior.ln_n), z.shape[1])))
    return replace(counts, curves=corrected(curves, z), prior_curves=prior, bright_bins=EdgeBins.of(edges[:-1]))


def _edges(counts: Counts, typical: CountCurve, masked_ujy: float) -> np.ndarray:
    """From the top bin up. They end one bin past the last to report, since some of its sources scatter up."""
    top_ujy = min(masked_ujy, math.exp(typical.ln_s[-1])) / 10**_DEX  # a source's peak may be this much under its flux
    edges = counts.bins.s_hi_ujy * 10 ** np.arange(0, max(math.log10(top_ujy / counts.bins.s_hi_ujy), 2 * _DEX), _DEX)
    enough = typical.integrate(edges) * counts.meta["area_deg2"] > _FEWEST_SOURCES
    return edges[: int(np.cumprod(enough).sum()) + 2]


def _peak_counts(
    survey: Survey, nuisances: Nuisances, top_ujy: float, flux_ujy: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For draws of the sizes, (n_draws, n_flux, n_flux): the points of each flux that one source looks like."""
    z = rng.standard_normal((_N_SIZE_DRAWS // 2, len(nuisances.names)))
    ln_s, found = np.log(flux_ujy), []
    ratios, n_peaks = np.r_[PEAKS, 0.5], np.r_[np.ones_like(PEAKS), 2]  # the last kind is a double
    for values in map(nuisances.values, np.vstack([z, -z])):
        smeared = 1 / (1 + (values["source_size_arcsec"][0] / survey.beam.fwhm_arcsec) ** 2)
        apart = (ln_s[:, None, None] - ln_s[:, None] - np.log(ratios * smeared)) / (ln_s[1] - ln_s[0])
        shares = nuisances.kinds(values, survey, top_ujy, flux_ujy) * n_peaks
        found.append(np.vecdot(np.maximum(1 - np.abs(apart), 0), shares))
    return np.array(found)
