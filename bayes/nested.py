"""Nested sampling, with dynesty or MultiNest."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from bayes.least_squares import resampled

Sampler = Literal["dynesty", "multinest"]
_EDGE = 1e-12
_STEPS_PER_DIMENSION = 3
_STOP_LN_Z = 0.1


class Problem(Protocol):
    """A likelihood over independent standard normal variables."""

    @property
    def names(self) -> tuple[str, ...]: ...

    def log_likelihood(self, z: np.ndarray) -> np.ndarray:
        """(n_points, n_parameters) to (n_points,)."""


class SamplerMissing(Exception):
    """The sampler's library is not installed."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """Equally weighted draws of ``z``, the most likely point, and the evidence."""

    z: np.ndarray
    best_z: np.ndarray
    ln_evidence: float
    ln_evidence_error: float
    n_calls: int
    sampler: str


def sample(
    problem: Problem,
    rng: np.random.Generator,
    sampler: Sampler = "dynesty",
    n_live: int = 300,
    n_draws: int = 4000,
    report: Callable[[float], None] | None = None,
) -> Posterior:
    """``report`` is told, now and then, the fraction of the run that is thought to be done."""
    if sampler == "multinest":
        z, ln_l, ln_weights, ln_z, error, n_calls = _multinest(problem, rng, n_live)
    else:
        z, ln_l, ln_weights, ln_z, error, n_calls = _dynesty(problem, rng, n_live, report)
    draws = z[resampled(ln_weights, n_draws, rng)]
    return Posterior(draws, z[ln_l.argmax()], float(ln_z), float(error), int(n_calls), sampler)


def _normal(unit: np.ndarray) -> np.ndarray:
    return ndtri(np.clip(unit, _EDGE, 1 - _EDGE))


@np.errstate(all="ignore")  # the prior's far corners may overflow, and are then never taken
def safe_log_likelihood(problem: Problem, z: np.ndarray) -> np.ndarray:
    return np.fmax(problem.log_likelihood(z), -1e100)


class _InProcess:
    """dynesty fills a queue of points only when it has a pool."""

    @staticmethod
    def map(function: Callable[..., Any], items: Iterable[Any]) -> Iterable[Any]:
        return map(function, items)


def _dynesty(
    problem: Problem, rng: np.random.Generator, n_live: int, report: Callable[[float], None] | None
) -> tuple[Any, ...]:
    import dynesty
    from dynesty.internal_samplers import InternalSampler, SamplerReturn

    n_parameters = len(problem.names)
    n_steps = 10 + _STEPS_PER_DIMENSION * n_parameters

    class Walkers(InternalSampler):
        """Random walks for a whole queue at once, so that each step is one batched likelihood call."""

        scale: float
        update_bound_interval_ratio = 10**9  # the walks take their shape from the live points, not from a bound

        def prepare_sampler(
            self, loglstar: float, points: Sequence[np.ndarray], nested_sampler: Any, **_: Any
        ) -> list[Any]:
            z = _normal(np.array(points))
            ln_l = safe_log_likelihood(problem, z)
            self.scale = walk(problem, z, ln_l, nested_sampler.live_v, loglstar, self.scale, n_steps, rng)
            return [
                SamplerReturn(u, v, value, n_steps, [], None, None)
                for u, v, value in zip(ndtr(z), z, ln_l, strict=True)
            ]

        @staticmethod
        def sample(finished: Any) -> Any:
            return finished

    start = rng.standard_normal((n_live, n_parameters))
    run = dynesty.NestedSampler(
        lambda z: float(safe_log_likelihood(problem, z[None])[0]),
        _normal,
        n_parameters,
        nlive=n_live,
        bound="none",
        sample=Walkers(),
        pool=_InProcess(),
        queue_size=n_live // 3,
        rstate=rng,
        live_points=[ndtr(start), start, safe_log_likelihood(problem, start)],
        first_update={"min_ncall": 0, "min_eff": 101},
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of plateaus, which the prior's far corners are
        for iteration, state in enumerate(run.sample(dlogz=_STOP_LN_Z, save_bounds=False)):
            if report and iteration % n_live == 0:
                report(iteration / (iteration + 3 * n_live * np.log1p(min(state.delta_logz, 1e9) / _STOP_LN_Z) + 1))
        for _ in run.add_live_points():
            pass
    result = run.results
    return result.samples, result.logl, result.logwt, result.logz[-1], result.logzerr[-1], run.ncall


def walk(
    problem: Problem,
    z: np.ndarray,
    ln_l: np.ndarray,
    live: np.ndarray,
    floor: float,
    scale: float,
    n_steps: int,
    rng: np.random.Generator,
    power: float = 0.0,
) -> float:
    """Metropolis steps under the prior times the likelihood to a ``power``, above a likelihood ``floor``.

    Each proposal moves toward a fresh draw from the live points' Gaussian (a preconditioned Crank-Nicolson step), so
    directions that the data do not constrain cost nothing. ``z`` and its ``ln_l`` change in place. Returns the next
    ``scale`` of the steps.
    """
    mean = live.mean(axis=0)
    factor = np.linalg.cholesky(np.atleast_2d(np.cov(live, rowvar=False)) + 1e-14 * np.eye(z.shape[1]))
    white = (z - mean) @ np.linalg.inv(factor).T
    ln_ratio = 0.5 * (np.vecdot(white, white) - np.vecdot(z, z))  # prior over proposal
    kicks, thresholds = rng.standard_normal((n_steps, *z.shape)), np.log(rng.random((n_steps, len(z))))
    sizes = np.minimum(scale * np.exp(0.7 * rng.standard_normal((n_steps, len(z), 1))), 1)
    n_accepted = 0
    for kick, threshold, size in zip(kicks, thresholds, sizes, strict=True):
        new_white = np.sqrt(1 - size**2) * white + size * kick
        new_z = mean + new_white @ factor.T
        new_ratio = 0.5 * (np.vecdot(new_white, new_white) - np.vecdot(new_z, new_z))
        margin = new_ratio - ln_ratio - threshold
        tried = np.flatnonzero((margin > 0) | (power > 0))
        if len(tried):
            new_ln_l = safe_log_likelihood(problem, new_z[tried])
            accepted = (new_ln_l > floor) & (margin[tried] + power * (new_ln_l - ln_l[tried]) > 0)
            moved = tried[accepted]
            ln_l[moved] = new_ln_l[accepted]
            z[moved], white[moved], ln_ratio[moved] = new_z[moved], new_white[moved], new_ratio[moved]
            n_accepted += len(moved)
    return min(scale * np.exp(2 * (n_accepted / thresholds.size - 0.3)), 2.0)


def require_multinest() -> Any:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            import pymultinest
    except (SystemExit, ImportError) as error:  # it exits when libmultinest is missing
        raise SamplerMissing(
            "--sampler multinest needs libmultinest: run 'micromamba create -p DIR -c conda-forge multinest' and add "
            "DIR/lib to LD_LIBRARY_PATH."
        ) from error
    return pymultinest


def _multinest(problem: Problem, rng: np.random.Generator, n_live: int) -> tuple[Any, ...]:
    pymultinest = require_multinest()
    n_parameters, n_calls = len(problem.names), 0
    latest: list[Any] = []
    raised: list[BaseException] = []

    def log_likelihood(point: Any, *_: Any) -> float:
        """It also turns the point into ``z``. No exception can cross MultiNest, but a flat likelihood stops it."""
        nonlocal n_calls
        n_calls += 1
        try:
            if not raised:
                z = np.ctypeslib.as_array(point, (n_parameters,))
                z[:] = _normal(z)
                return max(float(safe_log_likelihood(problem, z[None])[0]), -1e80)
        except BaseException as error:
            raised.append(error)
        return 1e30

    def keep(*state: Any) -> None:
        """MultiNest's table has a row for each point: its parameters, ln L and weight."""
        latest[:] = np.array(state[4]), state[7]  # the table, and ln Z

    pymultinest.run(
        log_likelihood,
        None,
        n_parameters,
        dump_callback=keep,
        write_output=False,  # it cuts its files' paths at 100 characters
        outputfiles_basename="",
        n_live_points=n_live,
        seed=int(rng.integers(1, 30000)),
        evidence_tolerance=_STOP_LN_Z,
        sampling_efficiency=0.3,
        importance_nested_sampling=False,
        multimodal=False,
        resume=False,
        verbose=False,
        use_MPI=False,
    )
    if raised:
        raise raised[0]
    table, ln_z = latest
    ln_l, weights = table[:, -2], table[:, -1]
    error = np.sqrt(max(weights @ (ln_l - ln_z), 0) / n_live)  # the root of the information over the live points
    return table[:, :-2], ln_l, np.log(np.maximum(weights, 1e-300)), ln_z, error, n_calls
