"""Independent results of one sky as one: their likelihoods multiplied, under a single prior."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayes.least_squares import BestFit
from bayes.likelihood import CurveFit, CurveLikelihood
from radiocnn.histogram.fitting import REFUSAL_P, fit_best, run_sampler, sampled_counts
from radiocnn.histogram.settings import FitSettings
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.priors import central_counts
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.counts import Counts
from radiocnn.sky.counttable import read_count_table

_LIKE_FREQUENCY, _LIKE_DEPTH = 1.1, 2.0  # ratios within which two results may come from one survey


def count_together(
    results: Sequence[Counts], bins: FluxBins, settings: FitSettings, independent: bool, rng: np.random.Generator
) -> Counts:
    """``results`` are at one frequency, and each has a likelihood."""
    frequency_hz = results[0].meta["frequency_hz"]
    parts, scales_differ = _shares(results, independent)
    product = CurveLikelihood.product(parts)
    table = read_count_table(settings.prior_table, frequency_hz) if settings.prior_table else None
    limits_ujy = product.edges_ujy[0], product.edges_ujy[-1]
    if bins.s_lo_ujy < 0.999 * limits_ujy[0] or bins.s_hi_ujy > 1.001 * limits_ujy[1]:
        raise Refusal(
            f"These results cover {limits_ujy[0]:.4g} to {limits_ujy[1]:.4g} uJy; keep --flux-range within that."
        )
    model = settings.total_model(central_counts(frequency_hz, bins, limits_ujy, table), bins, product.noise_ujy)
    problem = CurveFit(model, product.reduced())
    z = fit_best(problem).z
    residuals = product.residuals(model.curves(z[None]))[0]  # all the rows, since they show any disagreement
    best = BestFit(z, float(residuals @ residuals + z @ z), residuals)
    if best.p_value < REFUSAL_P:
        mend = "check their frequencies and --spectral-index" if settings.model == "free" else "try --model free"
        raise Refusal(
            f"No counts of this model fit these results together (misfit {best.misfit:.0f} for {best.n_data}): {mend}."
        )
    meta = {
        "method": "combination" if len(results) > 1 else f"refit of {results[0].meta['method']}",
        "frequency_hz": frequency_hz,
        "area_deg2": sum(one.meta["area_deg2"] for one in results),
        "flux_scales_marginalised": scales_differ,
    }
    counts = sampled_counts(problem, run_sampler(problem, settings, rng, "Sampling"), best, bins, settings, meta)
    return replace(counts, likelihood=problem.likelihood)


def _shares(results: Sequence[Counts], independent: bool) -> tuple[list[CurveLikelihood], bool]:
    """Each result's likelihood, with its share of the errors that it has in common with like results.

    If they come from several surveys, each one's flux scale becomes such an error too, and the second value is true.
    """
    parts = [one.require_likelihood("A result") for one in results]
    ln_frequency = np.log([one.meta["observed_frequency_hz"] for one in results])
    ln_noise, areas = np.log([part.noise_ujy for part in parts]), np.array([one.meta["area_deg2"] for one in results])
    alike = np.abs(ln_frequency[:, None] - ln_frequency) < math.log(_LIKE_FREQUENCY)
    alike &= np.abs(ln_noise[:, None] - ln_noise) < math.log(_LIKE_DEPTH)
    if scales_differ := not alike.all():
        errors = [one.meta.get("flux_scale_error", 0.0) for one in results]
        parts = [part.with_flux_scale_error(error) for part, error in zip(parts, errors, strict=True)]
    if not independent:
        parts = [part.sharing(fraction) for part, fraction in zip(parts, areas / (alike @ areas), strict=True)]
    return parts, scales_differ
