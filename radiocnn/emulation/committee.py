"""The mean of several small networks, whose disagreement is its error."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Committee:
    """Each member was fitted without one share of the maps. Arrays have the members along their first axis.

    A member's whitened features are [1, the first ``n_linear`` variables, its hidden values] times its ``outputs``.
    ``error_shape`` is the usual covariance of the members about their mean, with a mean diagonal of one.
    """

    n_linear: int
    first: np.ndarray
    first_bias: np.ndarray
    second: np.ndarray
    second_bias: np.ndarray
    outputs: np.ndarray
    error_shape: np.ndarray

    def basis(self, variables: np.ndarray) -> np.ndarray:
        """One, the linear variables, and each member's hidden values in turn."""
        _, inner, _, outer = self._layers(variables)
        return np.hstack([np.ones((len(variables), 1)), variables[:, : self.n_linear], *(inner + outer)])

    def _layers(self, variables: np.ndarray) -> tuple[np.ndarray, ...]:
        """The slope and the value of each layer's activations, (n_members, n_points, width)."""
        slope, inner = _silu(variables @ self.first + self.first_bias[:, None])
        return slope, inner, *_silu(inner @ self.second + self.second_bias[:, None])

    def changes(self, variables: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
        """For groups of nearby points: the basis times ``amplitudes``, less that of the last in the group.

        That is to first order, which single precision serves.
        """
        moves, amplitudes = (variables[:, :-1] - variables[:, -1:]).astype(np.float32), amplitudes.astype(np.float32)
        shape, moves = (*moves.shape[:2], -1), moves.reshape(-1, moves.shape[2])
        inner_slopes, _, outer_slopes, _ = (one.astype(np.float32) for one in self._layers(variables[:, -1]))
        changes = moves[:, : self.n_linear] @ amplitudes[1 : 1 + self.n_linear]
        for i, own in enumerate(np.split(amplitudes[1 + self.n_linear :], len(self.first))):
            inner = ((moves @ self.first[i]).reshape(shape) * inner_slopes[i, :, None]).reshape(len(moves), -1)
            inner += ((inner @ self.second[i]).reshape(shape) * outer_slopes[i, :, None]).reshape(inner.shape)
            changes += inner @ own
        return changes.reshape(shape).astype(float)

    def members(self, variables: np.ndarray) -> np.ndarray:
        """(n_members, n_points, n_features)."""
        linear, hidden = np.split(self.basis(variables), [1 + self.n_linear], axis=1)
        return np.array([np.hstack([linear, own]) for own in np.hsplit(hidden, len(self.first))]) @ self.outputs

    @property
    def mean_outputs(self) -> np.ndarray:
        """Takes the basis to the members' mean."""
        linear, hidden = np.split(self.outputs.astype(float), [1 + self.n_linear], axis=1)
        return np.vstack([linear.sum(axis=0), *hidden]) / len(self.outputs)

    def error(self, variables: np.ndarray, tile_covariance: np.ndarray) -> np.ndarray:
        """The covariance of the mean's error at one point, by the jackknife: K - 1 times the variance of K members."""
        return (len(self.outputs) - 1) * self.members(variables).var(axis=0).mean() * self.error_shape


def _silu(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its slope and its value."""
    gate = 0.5 + 0.5 * np.tanh(0.5 * values)
    return gate * (1 + values * (1 - gate)), values * gate
