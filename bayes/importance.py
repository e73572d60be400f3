"""Importance sampling from a Student's t that is fitted to tempered particles. It knows when it has failed."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from bayes.least_squares import resampled
from bayes.nested import Posterior, Problem, safe_log_likelihood
from bayes.tempering import effective_share, temper

_FREEDOM = 12  # of the t
_FEWEST_PARTICLES, _MEMORY = 600, 0.6  # the particles only shape the t, so their walks can be short
_BATCH = 1000
_LEAST_SHARE = 0.02  # of the proposals that count; with fewer, the posterior is far from a t
_MOST_LOST = 1.0  # in ln Z, beside the tempering's: more means that the t misses a mode


def importance_sample(
    problem: Problem,
    rng: np.random.Generator,
    n_effective: int = 2400,
    n_draws: int = 4000,
    report: Callable[[float], None] | None = None,
) -> Posterior | None:
    """Draws that are worth ``n_effective`` independent ones, and the evidence; or None if the t does not serve.

    The particles alone would not do: chance can leave too many in the thin end of a curved valley, where they stick.
    """
    n_particles = max(_FEWEST_PARTICLES, n_effective // 4)
    rough = temper(problem, rng, n_particles, n_particles, report, _MEMORY)
    mean, factor = rough.z.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(rough.z, rowvar=False)))
    shape = (_FREEDOM + len(mean)) / 2
    ln_volume = np.log(factor.diagonal()).sum() + math.lgamma(_FREEDOM / 2) - math.lgamma(shape)
    ln_volume += len(mean) / 2 * math.log(_FREEDOM / 2)
    points, ln_l, ln_weights = [], np.empty(0), np.empty(0)
    while len(ln_weights) < n_effective / _LEAST_SHARE:
        white = rng.standard_normal((_BATCH, len(mean))) / np.sqrt(rng.chisquare(_FREEDOM, (_BATCH, 1)) / _FREEDOM)
        points.append(z := mean + white @ factor.T)
        prior_over_t = ln_volume + shape * np.log1p(np.vecdot(white, white) / _FREEDOM) - 0.5 * np.vecdot(z, z)
        ln_l = np.r_[ln_l, safe_log_likelihood(problem, z)]
        ln_weights = np.r_[ln_weights, ln_l[-_BATCH:] + prior_over_t]
        if (share := effective_share(ln_weights)) * len(ln_weights) >= n_effective:
            break
    else:
        return None
    ln_evidence, z = float(logsumexp(ln_weights)) - math.log(len(ln_weights)), np.vstack(points)
    if ln_evidence < rough.ln_evidence - _MOST_LOST:
        return None
    error = math.sqrt((1 / share - 1) / len(z))
    draws = z[resampled(ln_weights, n_draws, rng)]
    return Posterior(draws, z[ln_l.argmax()], ln_evidence, error, rough.n_calls + len(z), "importance")
