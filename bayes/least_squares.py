"""Posteriors with a Gaussian likelihood, by damped Gauss-Newton: the best fit, and randomised fits as draws."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

Residuals = Callable[[np.ndarray], np.ndarray]
"""(n_points, n_parameters) to whitened residuals (n_points, n_data)."""
Jacobian = Callable[[np.ndarray], np.ndarray]
"""(n_points, n_parameters) to (n_points, n_data, n_parameters)."""

_STEP = 1e-4
_LENGTHS = np.array([1.0, 0.5, 0.2, 0.05])


@dataclass(frozen=True, eq=False)
class BestFit:
    """``misfit`` is chi-squared plus the prior's |z|^2. If model and prior hold, it is chi-squared with ``n_data``."""

    z: np.ndarray
    misfit: float
    residuals: np.ndarray

    @property
    def n_data(self) -> int:
        return len(self.residuals)

    @property
    def p_value(self) -> float:
        return float(special.chdtrc(self.n_data, self.misfit))


def finite_differences(residuals: Residuals) -> Jacobian:
    return from_changes(lambda groups: changes_of(residuals, groups))


def changes_of(function: Residuals, groups: np.ndarray) -> np.ndarray:
    """For (n_groups, n_points, n): the function at each point, less that at the last of its group."""
    values = function(groups.reshape(-1, groups.shape[2])).reshape(*groups.shape[:2], -1)
    return values[:, :-1] - values[:, -1:]


def from_changes(changes: Callable[[np.ndarray], np.ndarray]) -> Jacobian:
    """``changes`` takes groups of nearby points, and gives each one's residuals less those of the last in its group."""
    return lambda z: (changes(z[:, None] + _STEP * np.eye(z.shape[1] + 1, z.shape[1])) / _STEP).swapaxes(1, 2)


@np.errstate(all="ignore")  # a trial step may overflow, and is then not taken
def minimise(
    residuals: Residuals,
    jacobian: Jacobian,
    start: np.ndarray,
    prior_means: np.ndarray,
    offsets: np.ndarray | float,
    n_iterations: int,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise |residuals(z) + offsets|^2 + |z - prior_means|^2 for each row; return the points and their costs.

    ``start`` has a row for each, or one for all. Precise data confine z to a thin curved valley. Each step therefore
    has a second-order correction that bends it along the valley (geodesic acceleration), and is shortened until the
    cost falls.
    """
    z = np.broadcast_to(start, prior_means.shape).copy()
    values = residuals(start) + offsets
    offsets = np.broadcast_to(offsets, values.shape)
    cost = (values**2).sum(axis=1) + ((z - prior_means) ** 2).sum(axis=1)
    active = np.arange(len(z))
    for iteration in range(n_iterations):
        slopes = jacobian(z[active] if iteration else start)
        transposed = slopes.swapaxes(1, 2)
        inverse = np.linalg.inv(transposed @ slopes + np.eye(z.shape[1]))
        gradient = np.matvec(transposed, values[active]) + (z - prior_means)[active]
        step = -np.matvec(inverse, gradient)
        going = -(step * gradient).sum(axis=1) > tolerance
        step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / 2, 1)
        curvature = residuals(z[active] + 0.5 * step) + offsets[active] - values[active] - 0.5 * np.matvec(slopes, step)
        bend = -4 * np.matvec(inverse, np.matvec(transposed, curvature))
        waiting = np.ones(len(active), bool)
        for length in _LENGTHS:
            rows = active[waiting]
            trial = z[rows] + length * step[waiting] + length**2 * bend[waiting]
            trial_values = residuals(trial) + offsets[rows]
            trial_cost = (trial_values**2).sum(axis=1) + ((trial - prior_means[rows]) ** 2).sum(axis=1)
            better = trial_cost < cost[rows]
            z[rows[better]], values[rows[better]], cost[rows[better]] = (
                trial[better],
                trial_values[better],
                trial_cost[better],
            )
            waiting[np.flatnonzero(waiting)[better]] = False
            if not waiting.any():
                break
        active = active[going & ~waiting]
        if not len(active):
            break
    return z, cost


def best_fit(residuals: Residuals, jacobian: Jacobian, starts: np.ndarray) -> BestFit:
    """The most probable point that any of several ``starts`` leads to."""
    z, cost = minimise(residuals, jacobian, starts, np.zeros_like(starts), 0.0, 60, 1e-3)
    best = int(np.nanargmin(cost))
    return BestFit(z[best], float(cost[best]), residuals(z[best][None])[0])


def randomised_draws(
    residuals: Residuals, jacobian: Jacobian, best: BestFit, n_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Refit with fresh noise in the data and a fresh prior mean for each draw (Oliver, He and Reynolds 1996).

    The draws are exact for a linear model and independent of each other. For a curved one they are approximate, and
    too wide until they are ``reweighted``.
    """
    kicks = rng.standard_normal(((n_draws + 1) // 2, len(best.z) + best.n_data))
    kicks = np.vstack([kicks, -kicks])[:n_draws]  # in pairs, which pins the centre
    prior_means, offsets = kicks[:, : len(best.z)], kicks[:, len(best.z) :]
    return minimise(residuals, jacobian, best.z[None], prior_means, offsets, 12, 0.1)[0]


def reweighted(residuals: Residuals, jacobian: Jacobian, draws: np.ndarray) -> np.ndarray:
    """ln of the importance weights that take randomised fits to the posterior (Ba, de Wiljes, Oliver and Reich 2022).

    To Gauss-Newton order, each is the evidence of the model that is linear about that draw.
    """
    slopes = jacobian(draws)
    at_prior_mean, transposed = residuals(draws) - np.matvec(slopes, draws), slopes.swapaxes(1, 2)
    precision, pull = transposed @ slopes + np.eye(draws.shape[1]), np.matvec(transposed, at_prior_mean)
    misfit = np.vecdot(at_prior_mean, at_prior_mean) - np.vecdot(
        pull, np.linalg.solve(precision, pull[..., None])[..., 0]
    )
    return -0.5 * (misfit + np.linalg.slogdet(precision)[1])


def resampled(ln_weights: np.ndarray, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """The rows of equally weighted draws, in random order."""
    cumulative = np.cumsum(np.exp(ln_weights - special.logsumexp(ln_weights)))
    chosen = np.searchsorted(cumulative, (np.arange(n_draws) + rng.random()) / n_draws)
    return rng.permutation(chosen.clip(max=len(ln_weights) - 1))


def truncated(ln_weights: np.ndarray) -> np.ndarray:
    """No weight over the root of their number times their mean, which keeps the variance finite (Ionides 2008)."""
    return np.minimum(ln_weights, special.logsumexp(ln_weights) - 0.5 * np.log(len(ln_weights)))
