"""A map's likelihood for any count curve, apart from the prior that it was fitted under.

What is kept of a map is nearly linear in the numbers of sources, so one matrix holds it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from bayes.curve import CountCurve, knots
from bayes.least_squares import finite_differences
from bayes.prior import CountModel, CountPrior
from bayes.sensitivity import UnderModel

_LEAST_SLOPE = 1e-3  # in sigma for a unit change of ln n; directions with less are dropped
_RIDGE = 0.1  # keeps the draws' own scatter out of directions that the data hardly constrain
_LN_FLOOR = -7.0  # about the prior's centre; slopes at still fewer sources would be lost to rounding


@dataclass(frozen=True, eq=False)
class CurveLikelihood:
    """The residuals r = ``offsets`` + ``slopes`` (x / x0 - 1) are standard normal, with all nuisances marginalised.

    x is the number of sources in the cell round each knot of ``about``, and x0 that of ``about`` itself. The columns of
    ``systematics`` make up the part of r's covariance that would not average away over like maps. ``noise_ujy`` is the
    map's depth.
    """

    about: CountCurve
    offsets: np.ndarray
    slopes: np.ndarray
    systematics: np.ndarray
    noise_ujy: float

    @classmethod
    def linearised(
        cls, under: UnderModel, prior: CountPrior, z: np.ndarray, noise_ujy: float, shared: np.ndarray | None = None
    ) -> "CurveLikelihood":
        """About the best fit ``z``. ``shared`` is the part of the residuals' unit covariance that is systematic."""
        n_counts = len(prior.names)
        best, nuisance_z = prior.curves(z[None, :n_counts])[0], z[n_counts:]
        about = CountCurve(best.ln_s, np.maximum(best.ln_n, prior.centre.ln_n + _LN_FLOOR))
        n_knots = len(about.ln_s)
        residuals, point = under(CountPrior(about, np.eye(n_knots))), np.r_[np.zeros(n_knots), nuisance_z][None]
        slopes, nuisances = np.split(finite_differences(residuals)(point)[0], [n_knots], axis=1)
        values, vectors = np.linalg.eigh(np.zeros((len(slopes),) * 2) if shared is None else shared)
        systematics = np.hstack([nuisances, vectors * np.sqrt(values.clip(0))])
        found = cls(about, residuals(point)[0] - nuisances @ nuisance_z, slopes, systematics, noise_ujy)
        return found._with_more(nuisances).reduced()

    @classmethod
    def product(cls, parts: Sequence["CurveLikelihood"]) -> "CurveLikelihood":
        """Of independent maps of one sky, with the rows of them all."""
        ln_s = knots(*np.exp([min(one.about.ln_s[0] for one in parts), max(one.about.ln_s[-1] for one in parts)]))
        about = CountCurve(ln_s, np.median([one.about.extended(ln_s).ln_n for one in parts], axis=0))
        moved = [one._on(about) for one in parts]
        return cls(
            about,
            np.concatenate([one.offsets for one in moved]),
            np.vstack([one.slopes for one in moved]),
            linalg.block_diag(*(one.systematics for one in moved)),
            min(one.noise_ujy for one in parts),
        )

    @property
    def edges_ujy(self) -> np.ndarray:
        ln_s = self.about.ln_s
        return np.exp(np.r_[ln_s[0], (ln_s[1:] + ln_s[:-1]) / 2, ln_s[-1]])

    def residuals(self, curves: CountCurve) -> np.ndarray:
        """(..., n_data). Sources outside the knots of ``about`` do not count."""
        return self.offsets + (self._ratios(curves) - 1) @ self.slopes.T

    def centred(self, prior: CountPrior, z: np.ndarray) -> "CurveLikelihood":
        """With offsets that make it agree with draws ``z`` of the exact posterior, under the ``prior`` on its knots.

        Nuisances that are skewed, or that multiply the counts, set the posterior's centre apart from its peak. The
        gradient of ln(posterior) averages to zero over any posterior's own draws, and the offsets move until it does.
        """
        n_modes = prior.modes.shape[1]
        ratios = self._ratios(prior.curves(z[:, : len(prior.names)]))
        residuals = self.offsets + (ratios - 1) @ self.slopes.T
        gradient = z[:, :n_modes].mean(axis=0) + (residuals @ self.slopes * ratios).mean(axis=0) @ prior.modes
        slopes = self.slopes * ratios.mean(axis=0) @ prior.modes
        shift = slopes @ np.linalg.solve(slopes.T @ slopes + _RIDGE * np.eye(n_modes), gradient)
        return replace(self, offsets=self.offsets - shift)

    def log_likelihood(self, curves: CountCurve) -> np.ndarray:
        """Up to a constant."""
        return -0.5 * (self.residuals(curves) ** 2).sum(axis=-1)

    def scaled(self, factor: float) -> "CurveLikelihood":
        """With every flux multiplied by ``factor``."""
        return replace(self, about=self.about.scaled(factor), noise_ujy=self.noise_ujy * factor)

    def widened(self, factor: float) -> "CurveLikelihood":
        return replace(self, offsets=self.offsets / factor, slopes=self.slopes / factor)

    def sharing(self, fraction: float) -> "CurveLikelihood":
        """As a ``fraction`` of several maps whose systematic errors may go together.

        Their variance is divided by the fraction. That holds whatever their correlation, and is exact for like maps
        with the same errors (split covariance intersection; Julier and Uhlmann 2001).
        """
        factor = np.sqrt(1 / fraction)
        return replace(self, systematics=self.systematics * factor)._with_more(
            self.systematics * np.sqrt(factor**2 - 1)
        )

    def with_flux_scale_error(self, error: float) -> "CurveLikelihood":
        moves = (self.slopes @ np.gradient(self.about.ln_n, self.about.ln_s))[:, None] * error
        return replace(self, systematics=np.hstack([self.systematics, moves]))._with_more(moves)

    def reduced(self) -> "CurveLikelihood":
        """Only the combinations of the residuals that some counts can move."""
        vectors, values, _ = np.linalg.svd(self.slopes, full_matrices=False)
        kept = self._times(vectors[:, (values > _LEAST_SLOPE) | (values == values[0])].T)
        return replace(kept, systematics=np.linalg.qr(kept.systematics.T).R.T)

    def _ratios(self, curves: CountCurve) -> np.ndarray:
        """x / x0."""
        return curves.integrate(self.edges_ujy) / self.about.integrate(self.edges_ujy)

    def _with_more(self, errors: np.ndarray) -> "CurveLikelihood":
        """Standard normal again, once the columns of ``errors`` are added to the covariance."""
        return self._times(np.linalg.inv(np.linalg.cholesky(np.eye(len(errors)) + errors @ errors.T)))

    def _times(self, matrix: np.ndarray) -> "CurveLikelihood":
        return replace(
            self, offsets=matrix @ self.offsets, slopes=matrix @ self.slopes, systematics=matrix @ self.systematics
        )

    def _on(self, about: CountCurve) -> "CurveLikelihood":
        """On the cells of another curve, within each of which the counts are taken to have that curve's shape."""
        ours, theirs = self.edges_ujy, replace(self, about=about).edges_ujy
        overlaps = np.array([about.integrate(theirs.clip(*ours[j : j + 2])) for j in range(len(ours) - 1)])
        slopes = self.slopes @ (overlaps / self.about.integrate(ours)[:, None])
        return replace(self, about=about, offsets=self.residuals(about), slopes=slopes)


@dataclass(frozen=True, eq=False)
class CurveFit:
    """A count model under such a likelihood, for the samplers."""

    model: CountModel
    likelihood: CurveLikelihood

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.names

    def parameters(self, z: np.ndarray) -> np.ndarray:
        return self.model.parameters(z)

    def residuals(self, z: np.ndarray) -> np.ndarray:
        return self.likelihood.residuals(self.model.curves(z))

    def log_likelihood(self, z: np.ndarray) -> np.ndarray:
        return self.likelihood.log_likelihood(self.model.curves(z))
