"""What P(D), stacking and combining share once their likelihood stands: the best fit, sampling and the result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from bayes.importance import importance_sample
from bayes.least_squares import BestFit, best_fit, finite_differences
from bayes.likelihood import CurveFit, CurveLikelihood
from bayes.models import PowerLaw
from bayes.nested import Posterior, sample
from bayes.prior import CountModel, CountPrior, draw_curves
from bayes.sensitivity import step_response
from bayes.stacking import Stack
from bayes.total import TAILS_ONSET_Z, PofD
from radiocnn.histogram.diagnosis import diagnosis
from radiocnn.histogram.settings import FitSettings
from radiocnn.runtime.progress import advance
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.counts import Counts

Problem = PofD | Stack
Sampled = Problem | CurveFit
P = TypeVar("P", bound=Sampled)
REFUSAL_P = 1e-5
_N_STARTS = 24
_LIVE_POINTS, _POWER_LAW_LIVE_POINTS = 300, 900  # free breaks and ends make several thin modes
_EFFECTIVE_DRAWS_PER_LIVE_POINT = 8


def fit_best(problem: Sampled, extra_starts: Sequence[np.ndarray] = ()) -> BestFit:
    starts = (
        np.random.default_rng(0).standard_normal((_N_STARTS, len(problem.names)))
        * np.linspace(0, 1, _N_STARTS)[:, None]
    )
    for i, name in enumerate(problem.names):  # the rare skies lie where the prior is flat, so no slope leads there
        if name.endswith("cut"):
            starts[1:7, i] = np.linspace(-3.3, -2.2, 6)
        if name.endswith("emptiness"):
            starts[7:9, i] = -2.1, -2.6
        if name.endswith("noise_tails"):
            starts[9:13, i] = TAILS_ONSET_Z + np.array([0.2, 0.4, 0.7, 1.0])
    return best_fit(problem.residuals, finite_differences(problem.residuals), np.vstack([starts, *extra_starts]))


def require_described(problem: Problem, best: BestFit, what: str, mend: str | None = None) -> None:
    """Without a ``mend``, the refusal names what the histogram shows."""
    if best.p_value < REFUSAL_P:
        if mend is None:
            seen = diagnosis(problem.histograms, [p[0] for p in problem.probabilities(best.z[None])])
            mend = f"{seen} (radiocnn inspect MAP --out DIR shows more)"
        raise Refusal(f"The model does not describe {what} (misfit {best.misfit:.0f} for {best.n_data} bins): {mend}.")


def with_model(problem: P, model: CountModel) -> P:
    return problem if model is problem.model else replace(problem, model=model)


def without_covariance(problem: Problem) -> Any:
    return problem.with_histograms([replace(histogram, covariance=None) for histogram in problem.histograms])


def run_sampler(problem: Sampled, settings: FitSettings, rng: np.random.Generator, step: str) -> Posterior:
    """``auto`` tries importance sampling where the posterior is usually near a Gaussian, and else takes dynesty."""
    n_live = settings.live_points or (_POWER_LAW_LIVE_POINTS if isinstance(problem.model, PowerLaw) else _LIVE_POINTS)

    def report(done: float) -> None:
        advance(step, int(99 * done), 100)

    smooth = isinstance(problem.model, CountPrior) and settings.likelihood == "covariance"
    posterior = None
    if settings.sampler == "auto" and smooth and not isinstance(problem, Stack):
        posterior = importance_sample(problem, rng, _EFFECTIVE_DRAWS_PER_LIVE_POINT * n_live, report=report)
    if posterior is None:
        posterior = sample(
            problem, rng, "dynesty" if settings.sampler == "auto" else settings.sampler, n_live, report=report
        )
    advance(step, 100, 100)
    return posterior


def sampled_counts(
    problem: Sampled, posterior: Posterior, best: BestFit, bins: FluxBins, settings: FitSettings, meta: dict[str, Any]
) -> Counts:
    model, n_counts = problem.model, len(problem.model.names)
    prior = replace(model, cut_above_ujy=None) if getattr(model, "cut_above_ujy", None) else model  # type: ignore[type-var]
    curves, prior_curves = model.curves(posterior.z[:, :n_counts]), draw_curves(prior, 2000, np.random.default_rng(0))
    meta = meta | {
        "model": settings.model_name,
        "sampler": posterior.sampler,
        "ln_evidence": posterior.ln_evidence,
        "ln_evidence_error": posterior.ln_evidence_error,
        "misfit": best.misfit,
        "misfit_bins": best.n_data,
        "misfit_p": best.p_value,
    }
    parameters = dict(zip(problem.names, problem.parameters(posterior.z).T, strict=True))
    response = step_response(lambda other: with_model(problem, other).residuals, model, best.z, bins.edges_ujy)
    draws, prior_draws = curves.integrate(bins.edges_ujy), prior_curves.integrate(bins.edges_ujy)
    return Counts.from_draws(draws, prior_draws, bins, meta, parameters, response).with_curves(curves, prior_curves)


def counts_of(
    problem: Problem, posterior: Posterior, best: BestFit, bins: FluxBins, settings: FitSettings, meta: dict[str, Any]
) -> Counts:
    """``problem`` has the real covariance, whichever likelihood was sampled."""
    counts = sampled_counts(problem, posterior, best, bins, settings, meta | {"likelihood": settings.likelihood})
    fits = {
        f"zone {i + 1}": {
            "edges_ujy": histogram.edges_ujy,
            "observed": histogram.fractions,
            "model": p[0],
            "error": 2 * np.sqrt(histogram.fractions * histogram.root_covariance().diagonal()),
        }
        for i, (histogram, p) in enumerate(zip(problem.histograms, problem.probabilities(best.z[None]), strict=True))
    }
    draws = posterior.z if settings.likelihood == "covariance" else None  # else they are of another likelihood
    return replace(counts, likelihood=_curve_likelihood(problem, best, draws)).showing(histograms=fits)


def _curve_likelihood(problem: Problem, best: BestFit, draws: np.ndarray | None) -> CurveLikelihood | None:
    """A stack has none, since its histogram is far from linear in counts that are known only to factors of ten."""
    if not (isinstance(problem, PofD) and isinstance(problem.model, CountPrior)):
        return None
    noise_ujy = float(np.median([zone.noise_ujy for zone in problem.zones]))
    likelihood = CurveLikelihood.linearised(
        lambda other: with_model(problem, other).residuals, problem.model, best.z, noise_ujy, problem.shared
    )
    return likelihood if draws is None else likelihood.centred(problem.model, draws)
