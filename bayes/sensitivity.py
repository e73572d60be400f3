"""How a fit answers a change in the true counts that its own model need not be able to follow."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from bayes.curve import CountCurve
from bayes.least_squares import Residuals, finite_differences
from bayes.prior import LN10, CountModel, CountPrior

UnderModel = Callable[[CountModel], Residuals]
"""The same function of the parameters, with the leading ones, those of the counts, taken by another model."""

_KNOTS_PER_DEX = 20
_STEP_DEX = 0.15  # the sd of a step's edge. An emulator has seen no sharper feature in the counts


def slopes_to_changes(
    under: UnderModel, model: CountModel, z: np.ndarray, changes: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """(n_data, n_changes) at ``z``. ``changes`` takes ln(S/uJy) to what each adds to ln n, (n_knots, n_changes)."""
    n_counts = len(model.names)
    curve = model.curves(z[None, :n_counts])[0]
    ln_s = np.linspace(curve.ln_s[0], curve.ln_s[-1], 2 + int(np.ptp(curve.ln_s) / LN10 * _KNOTS_PER_DEX))
    ln_s = np.union1d(ln_s, curve.ln_s) if np.ptp(np.diff(curve.ln_s)) > 1e-6 else curve.ln_s
    changed = CountPrior(CountCurve(ln_s, np.interp(ln_s, curve.ln_s, curve.ln_n)), changes(ln_s))
    function, n_changes = under(changed), changed.modes.shape[1]
    rest = z[n_counts:]
    return finite_differences(lambda x: function(np.hstack([x, np.tile(rest, (len(x), 1))])))(np.zeros((1, n_changes)))[
        0
    ]


def step_response(under: UnderModel, model: CountModel, z: np.ndarray, edges_ujy: np.ndarray) -> np.ndarray:
    """For each bin, the rise of its estimate of ln n when the true ln n rises by one at and below its flux.

    With whitened residuals r and a standard normal prior, a change d of the data moves the best fit ``z`` by
    (J'J + 1)^-1 J' d, where J = dr/dz. A bin that only the prior's smoothness carries gives nearly zero.
    """

    def steps(ln_s: np.ndarray) -> np.ndarray:
        return ndtr((np.log(edges_ujy[1:]) - ln_s[:, None]) / (_STEP_DEX * LN10))

    def ln_n(points: np.ndarray) -> np.ndarray:
        return np.log(model.curves(points[:, : len(model.names)]).integrate(edges_ujy) + 1e-30)

    slopes = finite_differences(under(model))(z[None])[0]
    moves = np.linalg.solve(slopes.T @ slopes + np.eye(len(z)), slopes.T @ slopes_to_changes(under, model, z, steps))
    return (finite_differences(ln_n)(z[None])[0] * moves.T).sum(axis=1)
