"""Fitting the head to the features of simulated maps."""

import math
from itertools import combinations_with_replacement, product

import numpy as np
from scipy import linalg, optimize

from radiocnn.emulation.emulator import Emulator, polynomial_basis, relative
from radiocnn.network.settings import PooledSettings

_ORDER = 4
_CLASS_VARIABLES = 4
_OUTLIER = 1.6  # maps that scatter more than this, per feature, lose weight
_MAPS_PER_CLASS, _MAPS_PER_TERM = 40, 5


def fit_emulator(
    inputs: np.ndarray,
    n_sums: int,
    n_bands: int,
    n_valid: np.ndarray,
    features: np.ndarray,
    ln_powers: np.ndarray,
    pulls: np.ndarray,
    settings: PooledSettings,
) -> Emulator:
    """From each map's ``inputs``, ``features`` and ``ln_powers``, and its tiles' ``n_valid`` and ``pulls``.

    Those are (maps, tiles) and (maps, tiles, n). Inputs past the first ``n_sums`` may enter products on their own,
    and the last ``n_bands`` are powers.
    """
    from sklearn.cluster import KMeans

    area = n_valid.sum(axis=1, dtype=float)
    n_free = np.maximum((n_valid > 0.05).sum(axis=1) - 1, 1)

    def tile_covariance(maps: np.ndarray) -> np.ndarray:
        parts = (
            pulls[chunk].reshape(-1, pulls.shape[2]).astype(float)
            for chunk in np.array_split(maps, 1 + len(maps) // 500)
        )
        covariance = sum(part.T @ part for part in parts) / n_free[maps].sum()
        return covariance + np.diag(settings.feature_floor * covariance.diagonal() + 1e-14)

    whitening = linalg.inv(linalg.cholesky(tile_covariance(np.arange(len(area)))))
    targets = (features - features.mean(axis=0)) @ whitening
    brightness = _brightness(inputs, ln_powers)
    inputs = relative(inputs, n_sums, n_bands, brightness)
    variables, n_linear, strengths = _variables(inputs, n_sums, targets)
    latent = (inputs - inputs.mean(axis=0)) @ variables

    class_scale = np.sqrt(strengths[:_CLASS_VARIABLES])
    n_classes = int(np.clip(len(area) // _MAPS_PER_CLASS, 1, settings.covariance_classes))
    classes = KMeans(n_classes, n_init=2, random_state=0).fit(latent[:, : len(class_scale)] * class_scale)
    covariances = []
    for members in (np.flatnonzero(classes.labels_ == i) for i in range(n_classes)):
        doubt = 2 * len(whitening) / (2 * len(whitening) + n_free[members].sum())  # few tiles: lean on all classes'
        covariances.append(
            (1 - doubt) * whitening.T @ tile_covariance(members) @ whitening + doubt * np.eye(len(whitening))
        )
    weights = np.sqrt(area / np.array([np.trace(c) / len(c) for c in covariances])[classes.labels_])[:, None]

    # Twice: what a first fit leaves shows the scatter that neighbouring tiles share, and the maps that scatter most.
    candidates = _candidate_terms(n_linear, latent.shape[1])
    basis = polynomial_basis(latent, n_linear, candidates)
    stretch = np.eye(len(whitening))
    for threshold in (4 * settings.term_threshold, settings.term_threshold):
        scaled = np.linalg.solve(stretch, (targets * weights).T).T
        chosen = _select(basis * weights, scaled, 1 + n_linear, threshold)
        orthonormal, triangle = np.linalg.qr(basis[:, chosen] * weights)
        if threshold > settings.term_threshold:
            left = (scaled - orthonormal @ (orthonormal.T @ scaled)) * math.sqrt(
                len(area) / max(len(area) - len(chosen), 1)
            )
            damping = np.sqrt(np.maximum((left**2).mean(axis=1, keepdims=True) / _OUTLIER, 1))
            weights, stretch = weights / damping, _excess_scatter(left / damping)
    amplitudes, modes = _denoise(orthonormal.T @ scaled)
    leverage = linalg.inv(triangle)
    return Emulator(
        n_sums,
        brightness,
        inputs.mean(axis=0),
        variables,
        n_linear,
        candidates[chosen[1 + n_linear :] - 1 - n_linear],
        leverage @ amplitudes,
        modes @ stretch,
        features.mean(axis=0),
        whitening,
        leverage.astype(np.float32),
        float(np.quantile((orthonormal**2).sum(axis=1) / weights[:, 0] ** 2, 0.99)),
        classes.cluster_centers_,
        class_scale,
        (stretch @ np.array(covariances) @ stretch).astype(np.float32),
        n_bands,
        float(area.mean()),
    )


def _brightness(inputs: np.ndarray, ln_powers: np.ndarray) -> np.ndarray:
    """Weights (n_inputs, 3) with which one plus the inputs follows the variance and two large-scale powers.

    Powers add up, but the features are their logs, and no polynomial follows a log toward zero.
    """
    positive = np.column_stack([np.ones(len(inputs)), inputs * (inputs.min(axis=0) >= 0)])
    columns = []
    for power in np.exp(ln_powers):
        design = positive / power[:, None]
        scale = np.maximum(design.mean(axis=0), 1e-30)
        weights = optimize.nnls(design / scale, np.ones(len(inputs)), maxiter=2000)[0] / scale
        columns.append(weights[1:] / max(weights[0], 0.05 * float(np.median(power))))
    return np.column_stack(columns)


def _excess_scatter(residuals: np.ndarray) -> np.ndarray:
    """The symmetric root of the residuals' covariance, kept only where it is above one by more than chance."""
    values, vectors = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    chance = (1 + math.sqrt(residuals.shape[1] / len(residuals))) ** 2
    return (vectors * np.sqrt(np.where(values > chance, values, 1))) @ vectors.T


def _variables(inputs: np.ndarray, n_sums: int, targets: np.ndarray) -> tuple[np.ndarray, int, np.ndarray]:
    """Uncorrelated combinations of the inputs, strongest first, then the lone inputs; and the strengths."""
    scale = np.where(inputs.std(axis=0) > 0, inputs.std(axis=0), np.inf)
    standard = (inputs - inputs.mean(axis=0)) / scale
    _, sizes, axes = np.linalg.svd(standard / math.sqrt(len(inputs)), full_matrices=False)
    kept = sizes > 4e-3 * sizes[0]
    decorrelate = axes[kept].T / sizes[kept]
    turn, strengths, _ = np.linalg.svd(np.linalg.lstsq(standard @ decorrelate, targets)[0])
    return np.hstack([decorrelate @ turn, np.eye(len(scale))[:, n_sums:]]) / scale[:, None], int(kept.sum()), strengths


def _candidate_terms(n_linear: int, n_variables: int) -> np.ndarray:
    def leading(n: int) -> range:
        return range(min(n, n_linear))

    lone = range(n_linear, n_variables)
    terms: list[tuple[int, ...]] = list(combinations_with_replacement([*leading(12), *lone], 2))
    terms += [*combinations_with_replacement(leading(22), 2), *product(leading(8), range(n_linear))]
    terms += combinations_with_replacement(leading(7), 3)
    strongest = [*leading(3), n_linear, n_linear + 1]
    terms += [(*pair, i) for pair, i in product(combinations_with_replacement(strongest, 2), lone)]
    terms += [(*pair, i) for pair, i in product(combinations_with_replacement(leading(3), 2), leading(30))]
    terms += combinations_with_replacement(leading(4), 4)
    terms = sorted({tuple(sorted(term)) for term in terms})
    return np.array([term + (-1,) * (_ORDER - len(term)) for term in terms], np.int16)


def _select(basis: np.ndarray, targets: np.ndarray, n_fixed: int, threshold: float) -> np.ndarray:
    """Forward selection: take the term that explains most, while it explains more than noise would."""
    gram, overlap = basis.T @ basis, basis.T @ targets
    left, n_features = gram.diagonal().copy(), targets.shape[1]
    factor = np.zeros((len(gram), 0))
    chosen: list[int] = []
    while len(chosen) < max(n_fixed, len(basis) // _MAPS_PER_TERM):
        gains = np.where(left > 1e-7 * gram.diagonal(), (overlap**2).sum(axis=1) / np.maximum(left, 1e-30), 0)
        best = len(chosen) if len(chosen) < n_fixed else int(gains.argmax())
        if len(chosen) >= n_fixed and gains[best] < n_features + threshold * math.sqrt(2 * n_features):
            break
        column = (gram[:, best] - factor @ factor[best]) / math.sqrt(left[best])
        overlap -= np.outer(column, overlap[best] / math.sqrt(left[best]))
        left -= column**2
        factor = np.column_stack([factor, column])
        chosen.append(best)
    return np.array(chosen)


def _denoise(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shrink a matrix with unit noise to a low rank (Gavish and Donoho 2017).

    Without this, noise in the fit looks like information about the faintest bins and makes intervals too narrow.
    """
    left, sizes, modes = np.linalg.svd(coefficients, full_matrices=False)
    n, aspect = max(coefficients.shape), min(coefficients.shape) / max(coefficients.shape)
    y = sizes / math.sqrt(n)
    rank = max(int((y > 1.05 * (1 + math.sqrt(aspect))).sum()), 1)
    shrunk = np.sqrt(np.maximum((y**2 - aspect - 1) ** 2 - 4 * aspect, 0) * n) / y
    return left[:, :rank] * shrunk[:rank], modes[:rank]
