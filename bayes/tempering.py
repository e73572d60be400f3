"""Sequential Monte Carlo: particles go from the prior to the posterior as the likelihood's power rises to one."""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from bayes.least_squares import resampled
from bayes.nested import Posterior, Problem, safe_log_likelihood, walk

_KEPT = 0.5  # the effective share of the particles after each rise
_RISES = np.exp(np.arange(-300, 0, 0.01))
_N_STEPS = 15
_STEPS_PER_CHECK = 2


def temper(
    problem: Problem,
    rng: np.random.Generator,
    n_particles: int = 1000,
    n_draws: int = 2000,
    report: Callable[[float], None] | None = None,
    memory: float | None = None,
) -> Posterior:
    """Draws and the evidence, in a few hundred batched calls. The evidence's error takes the walks to mix fully.

    ``report`` is told, now and then, the fraction of the run that is thought to be done. With a ``memory``, each walk
    ends as soon as nothing is more correlated than that with its value at the walk's start.
    """
    z = rng.standard_normal((n_particles, len(problem.names)))
    ln_l = safe_log_likelihood(problem, z)
    power, ln_evidence, variance, scale, n_calls = 0.0, 0.0, 0.0, 0.5, n_particles
    n_steps = _N_STEPS if memory is None else _STEPS_PER_CHECK

    def move() -> None:
        """Each half takes its proposals from the other: its own would fit it too well, and shrink it."""
        nonlocal scale, n_calls
        halves = np.s_[: n_particles // 2], np.s_[n_particles // 2 :]
        start = _standardised(z, ln_l)
        for _ in range(0, _N_STEPS, n_steps):
            for own, other in (halves, halves[::-1]):
                scale = walk(problem, z[own], ln_l[own], z[other], -np.inf, scale, n_steps, rng, power)
            n_calls += n_particles * n_steps
            if memory is None or (start * _standardised(z, ln_l)).mean(axis=0).max() < memory:
                break

    while power < 1:
        rise = _next_rise(ln_l, 1 - power)
        power = 1.0 if rise == 1 - power else power + rise
        ln_evidence += float(logsumexp(rise * ln_l)) - math.log(n_particles)
        variance += (1 / effective_share(rise * ln_l) - 1) / n_particles
        kept = np.sort(resampled(rise * ln_l, n_particles, rng))  # so that copies of a particle share a half
        z[:], ln_l[:] = z[kept], ln_l[kept]
        move()
        if report:
            report(power**0.25)
    draws = []
    for _ in range(math.ceil(n_draws / n_particles)):
        move()
        draws.append(z.copy())
    error = math.sqrt(variance)
    return Posterior(np.vstack(draws)[:n_draws], z[ln_l.argmax()], ln_evidence, error, n_calls, "tempering")


def _standardised(z: np.ndarray, ln_l: np.ndarray) -> np.ndarray:
    """The parameters and ln L, each with a mean of zero and a variance of one, or of zero if it is constant."""
    columns = np.column_stack([z, ln_l])
    return (columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), 1e-12)


def effective_share(ln_weights: np.ndarray) -> float:
    """The number of independent draws that weighted ones are worth, over their own number."""
    weights = np.exp(ln_weights - ln_weights.max())
    return float(weights.mean() ** 2 / (weights**2).mean())


def _next_rise(ln_l: np.ndarray, most: float) -> float:
    if effective_share(most * ln_l) >= _KEPT:
        return most
    return float(_RISES[bisect_left(_RISES, True, key=lambda rise: effective_share(rise * ln_l) < _KEPT) - 1])
