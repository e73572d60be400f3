"""Fitting the head to the features of simulated maps."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import linalg, optimize

from radiocnn.emulation.committee import Committee
from radiocnn.emulation.emulator import Emulator, relative
from radiocnn.network.head import train_members
from radiocnn.network.settings import PooledSettings

_N_MEMBERS = 4
_CLASS_VARIABLES, _MAPS_PER_CLASS = 4, 40
_OUTLIER = 1.6  # maps that scatter more than this, per feature, lose weight
_UNIT_VARIABLE, _LONE_SCALE = 4, 0.5  # the networks see a variable times the root of its strength over that one's
_LEAST_SIGNAL = 0.3  # the share of a mode's predictions that new maps must bear out


def fit_emulator(
    maps: Mapping[str, np.ndarray],
    n_sums: int,
    n_bands: int,
    ln_powers: np.ndarray,
    settings: PooledSettings,
    seed: int,
) -> Emulator:
    """From each map's ``inputs``, ``features`` and flag ``explored``, and its tiles' ``n_valid`` and ``pulls``.

    The last two are (maps, tiles) and (maps, tiles, n). The first ``n_sums`` inputs are sums of counts, and the last
    ``n_bands`` are powers.
    """
    from sklearn.cluster import KMeans

    inputs, features, n_valid, pulls = (maps[name] for name in ("inputs", "features", "n_valid", "pulls"))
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
    variables, strengths = _variables(inputs, n_sums, targets)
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

    head, predicted, unseen = _committee(latent, strengths, maps["explored"], targets, weights, settings, seed)
    gains, modes = _borne_out(predicted, unseen, targets, weights)
    stretch = _excess_scatter(_damped((targets - predicted) * weights) * (targets - predicted) * weights)
    return Emulator(
        n_sums,
        brightness,
        inputs.mean(axis=0),
        variables,
        head,
        head.mean_outputs @ modes.T * gains,
        modes,
        features.mean(axis=0),
        whitening,
        classes.cluster_centers_,
        class_scale,
        (stretch @ np.array(covariances) @ stretch).astype(np.float32),
        n_bands,
    )


def _committee(
    latent: np.ndarray,
    strengths: np.ndarray,
    explored: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    settings: PooledSettings,
    seed: int,
) -> tuple[Committee, np.ndarray, np.ndarray]:
    """The committee, its mean for each map, and the answer of the member that did not see that map.

    The networks learn what a linear fit leaves. They are told which maps were ``explored``, so that what they miss of
    those does not shift their answer for the prior's skies. That is one more variable, which is zero from then on.
    """
    n_linear, rows = len(strengths), np.arange(len(latent))
    linear = np.column_stack([np.ones(len(latent)), latent[:, :n_linear], explored])
    seen = rows[:, None] % _N_MEMBERS != np.arange(_N_MEMBERS)
    scale = np.full(latent.shape[1] + 1, _LONE_SCALE)
    scale[:n_linear] = np.sqrt(strengths / strengths[: _UNIT_VARIABLE + 1].min())
    variables, bends = np.column_stack([latent, explored]), targets - linear @ _solved(linear, targets, weights)
    unit = float(weights.mean())  # the targets times this have a noise of about one
    first, first_bias, second, second_bias, last = train_members(
        variables * scale, bends * unit, seen * (weights / unit) ** 2, settings.head_width, settings.head_epochs, seed
    )
    outputs = np.pad(last / unit, [(0, 0), (1 + n_linear, 0), (0, 0)])
    first *= scale[:, None]
    head = Committee(n_linear, first, first_bias, second, second_bias, outputs, np.empty(0))
    members = head.members(variables)
    weights = weights * _damped((bends - members.mean(axis=0)) * weights)
    for own, predicted, used in zip(outputs, members, seen.T, strict=True):
        slopes = _solved(linear, targets - predicted, weights * used[:, None])
        own[: 1 + n_linear] = slopes[:-1]
        predicted += linear @ slopes
    offsets = members - members.mean(axis=0)
    offsets = (offsets / np.sqrt((offsets**2).mean(axis=(0, 2)))[:, None]).reshape(-1, targets.shape[1])
    shape = (offsets.T @ offsets / len(offsets)).astype(np.float32)
    head = replace(head, first=head.first[:, :-1], outputs=outputs, error_shape=shape)
    return head, members.mean(axis=0), members[rows % _N_MEMBERS, rows]


def _solved(basis: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(basis * weights, targets * weights)[0]


def _damped(residuals: np.ndarray) -> np.ndarray:
    return np.maximum((residuals**2).mean(axis=1, keepdims=True) / _OUTLIER, 1) ** -0.5


def _borne_out(
    predicted: np.ndarray, unseen: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The principal modes of the predictions that maps bear out which a member has not seen, and by what share.

    In the others, noise in the fit would look like information about the faintest bins and make intervals too narrow.
    """
    weights = weights * _damped((targets - unseen) * weights)
    modes = np.linalg.svd(predicted * weights, full_matrices=False)[2]
    guessed, found = (values * weights @ modes.T for values in (unseen, targets))
    gains = np.minimum((guessed * found).sum(axis=0) / (guessed**2).sum(axis=0), 1)
    kept = gains >= min(_LEAST_SIGNAL, gains[0])
    return gains[kept], modes[kept]


def _brightness(inputs: np.ndarray, ln_powers: np.ndarray) -> np.ndarray:
    """Weights (n_inputs, 3) with which one plus the inputs follows the variance and two large-scale powers.

    Powers add up, but the features are their logs, and no smooth fit follows a log toward zero.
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
    values /= min(values.mean(), 1)  # a fit takes up some of the noise
    chance = (1 + math.sqrt(residuals.shape[1] / len(residuals))) ** 2
    return (vectors * np.sqrt(np.where(values > chance, values, 1))) @ vectors.T


def _variables(inputs: np.ndarray, n_sums: int, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Uncorrelated combinations of the inputs, strongest first, then the lone inputs; and the strengths."""
    scale = np.where(inputs.std(axis=0) > 0, inputs.std(axis=0), np.inf)
    standard = (inputs - inputs.mean(axis=0)) / scale
    _, sizes, axes = np.linalg.svd(standard / math.sqrt(len(inputs)), full_matrices=False)
    kept = sizes > 4e-3 * sizes[0]
    decorrelate = axes[kept].T / sizes[kept]
    turn, strengths, _ = np.linalg.svd(np.linalg.lstsq(standard @ decorrelate, targets)[0])
    strengths = np.pad(strengths, (0, len(turn) - len(strengths)))
    return np.hstack([decorrelate @ turn, np.eye(len(scale))[:, n_sums:]]) / scale[:, None], strengths
