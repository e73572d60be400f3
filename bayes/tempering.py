"""Sequential Monte Carlo: particles go from the prior to the posterior as the likelihood's power rises to one."""

import math

import numpy as np
from scipy import optimize
from scipy.special import logsumexp

from bayes.least_squares import resampled
from bayes.nested import Posterior, Problem, safe_log_likelihood, walk

_KEPT = 0.5  # the effective share of the particles after each rise
_N_STEPS = 15


def temper(problem: Problem, rng: np.random.Generator, n_particles: int = 1000, n_draws: int = 2000) -> Posterior:
    """Draws and the evidence, in a few hundred batched calls. The evidence's error takes the walks to mix fully."""
    z = rng.standard_normal((n_particles, len(problem.names)))
    ln_l = safe_log_likelihood(problem, z)
    power, ln_evidence, variance, scale, n_rounds = 0.0, 0.0, 0.0, 0.5, 0

    def move() -> None:
        """Each half takes its proposals from the other: its own would fit it too well, and shrink it."""
        nonlocal scale, n_rounds
        halves = np.s_[: n_particles // 2], np.s_[n_particles // 2 :]
        for own, other in (halves, halves[::-1]):
            z[own], ln_l[own], scale = walk(problem, z[own], z[other], -np.inf, scale, _N_STEPS, rng, power)
        n_rounds += 1

    while power < 1:
        rise = _next_rise(ln_l, 1 - power)
        power = 1.0 if rise == 1 - power else power + rise
        ln_evidence += float(logsumexp(rise * ln_l)) - math.log(n_particles)
        variance += (1 / _effective_share(rise * ln_l) - 1) / n_particles
        z[:] = z[np.sort(resampled(rise * ln_l, n_particles, rng))]  # so that copies of a particle share a half
        move()
    draws = []
    for _ in range(math.ceil(n_draws / n_particles)):
        move()
        draws.append(z.copy())
    n_calls = n_particles * (1 + n_rounds * (_N_STEPS + 1))
    return Posterior(np.vstack(draws)[:n_draws], z[ln_l.argmax()], ln_evidence, math.sqrt(variance), n_calls)


def _effective_share(ln_weights: np.ndarray) -> float:
    weights = np.exp(ln_weights - ln_weights.max())
    return float(weights.mean() ** 2 / (weights**2).mean())


def _next_rise(ln_l: np.ndarray, most: float) -> float:
    if _effective_share(most * ln_l) >= _KEPT:
        return most
    return math.exp(optimize.brentq(lambda x: _effective_share(math.exp(x) * ln_l) - _KEPT, -300, 0, xtol=0.01))
