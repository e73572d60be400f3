"""The mean of several small networks, whose disagreement is its error."""

from dataclasses import dataclass
from functools import cached_property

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

    @cached_property
    def _joined_first(self) -> np.ndarray:
        return np.concatenate(self.first, axis=1)

    def basis(self, variables: np.ndarray) -> np.ndarray:
        """One, the linear variables, and each member's hidden values in turn."""
        start, width = 1 + self.n_linear, self.second.shape[1]
        basis = np.ones((len(variables), start + self.second_bias.size))
        basis[:, 1:start] = variables[:, : self.n_linear]
        hidden = np.hsplit(_silu(variables @ self._joined_first + self.first_bias.ravel()), len(self.second))
        for i, (values, kernel, bias) in enumerate(zip(hidden, self.second, self.second_bias, strict=True)):
            np.add(values, _silu(values @ kernel + bias), out=basis[:, start + i * width :][:, :width])
        return basis

    def member_bases(self, variables: np.ndarray) -> np.ndarray:
        """(n_members, n_points, n): the part of the basis that each member's ``outputs`` multiply."""
        linear, hidden = np.split(self.basis(variables), [1 + self.n_linear], axis=1)
        return np.array([np.hstack([linear, own]) for own in np.hsplit(hidden, len(self.second))])

    def members(self, variables: np.ndarray) -> np.ndarray:
        """(n_members, n_points, n_features)."""
        return self.member_bases(variables) @ self.outputs

    @property
    def mean_outputs(self) -> np.ndarray:
        """Takes the basis to the members' mean."""
        linear, hidden = np.split(self.outputs.astype(float), [1 + self.n_linear], axis=1)
        return np.vstack([linear.sum(axis=0), *hidden]) / len(self.outputs)

    def error(self, variables: np.ndarray, tile_covariance: np.ndarray) -> np.ndarray:
        """The covariance of the mean's error at one point, by the jackknife: K - 1 times the variance of K members."""
        return (len(self.outputs) - 1) * self.members(variables).var(axis=0).mean() * self.error_shape


def _silu(values: np.ndarray) -> np.ndarray:
    """In place, and through tanh, which cannot overflow."""
    values *= 0.5
    values *= 1 + np.tanh(values)
    return values
