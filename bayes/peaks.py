"""Counts of detected sources from a histogram of peaks, whose numbers are Poisson."""

import numpy as np

_NEWTON_STEPS, _METROPOLIS_STEPS = 6, 8


def draw_corrections(
    observed: np.ndarray, response: np.ndarray, numbers: np.ndarray, modes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each row x of ``numbers`` (n_draws, n_cells), one posterior draw of standard normal z.

    The ``observed`` peaks have the mean ``response`` @ (x exp(``modes`` @ z)). Each draw starts from the Gaussian about
    its own most probable z, and Metropolis steps then correct that for the skew of small numbers.
    """
    n_draws, n_modes = len(numbers), modes.shape[1]
    both = (response.T[:, :, None] * modes[:, None, :]).reshape(len(modes), -1)

    def sources(z: np.ndarray) -> np.ndarray:
        return numbers * np.exp(z @ modes.T)

    def ln_posterior(z: np.ndarray) -> np.ndarray:
        expected = sources(z) @ response.T + 1e-30
        return np.log(expected) @ observed - expected.sum(axis=1) - 0.5 * np.vecdot(z, z)

    best = np.zeros((n_draws, n_modes))
    for _ in range(_NEWTON_STEPS):
        x = sources(best)
        expected = x @ response.T + 1e-30
        slopes = (x @ both).reshape(n_draws, -1, n_modes) / expected[..., None]  # of ln(expected)
        weighted = slopes.swapaxes(1, 2) * np.maximum(expected, observed / 2)[:, None]  # no long step up from far below
        precision = weighted @ slopes + np.eye(n_modes)
        gradient = np.vecmat(observed - expected, slopes) - best
        best += np.linalg.solve(precision, gradient[..., None])[..., 0]
    root = np.linalg.cholesky(np.linalg.inv(precision))
    white = rng.standard_normal(best.shape)
    ln_ratio = ln_posterior(best + np.matvec(root, white)) + 0.5 * np.vecdot(white, white)
    for _ in range(_METROPOLIS_STEPS):
        trial = 0.6 * white + 0.8 * rng.standard_normal(best.shape)
        trial_ratio = ln_posterior(best + np.matvec(root, trial)) + 0.5 * np.vecdot(trial, trial)
        taken = np.log(rng.random(n_draws)) < trial_ratio - ln_ratio
        white[taken], ln_ratio[taken] = trial[taken], trial_ratio[taken]
    return best + np.matvec(root, white)
