"""The training loop that both networks share: seeded, resumable, and keeping the best epoch."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from radiocnn.network.quiet import keras
from radiocnn.runtime.output import replace_bytes
from radiocnn.runtime.progress import advance
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.work import pack, unpack

History = dict[str, list[float]]
Batches = Iterable[tuple[np.ndarray | list[np.ndarray], np.ndarray]]


def muon(rate: float, n_steps: int, warm_up: float, **options: object) -> keras.Optimizer:
    """Its rate climbs from a tenth over the share ``warm_up`` of the steps, then falls as a cosine."""
    schedule = keras.optimizers.schedules.CosineDecay(
        0.1 * rate, n_steps, warmup_target=rate, warmup_steps=round(warm_up * n_steps)
    )
    return keras.optimizers.Muon(schedule, momentum=0.9, **options)


def fit(
    model: keras.Model,
    batches: Callable[[np.random.Generator], Batches],
    validation: Callable[[], Batches],
    epochs: int,
    patience: int,
    seed: int,
    checkpoint: Path,
    step: str,
) -> History:
    """Train a compiled model, stop after ``patience`` epochs without gain, and leave it at its best epoch.

    Each epoch has its own generator and ends in a ``checkpoint`` of the weights, the optimiser and the dropout
    state, so a resumed run equals an unbroken one.
    """
    model.optimizer.build(model.trainable_variables)
    state = [*model.variables, *model.optimizer.variables]
    history: History = {"loss": [], "val_loss": []}
    best = model.get_weights()
    if checkpoint.exists():
        saved = unpack(checkpoint)
        for i, variable in enumerate(state):
            variable.assign(saved[f"state_{i}"])
        best = [saved[f"best_{i}"] for i in range(len(best))]
        history = {name: saved[name].tolist() for name in history}
    losses = history["val_loss"]
    while len(losses) < epochs and not (losses and len(losses) - 1 - np.argmin(losses) >= patience):
        advance(step, len(losses), epochs)
        rng = np.random.default_rng([seed, len(losses)])
        history["loss"].append(_mean_loss(model.train_on_batch, batches(rng)))
        losses.append(_mean_loss(model.test_on_batch, validation()))
        if not np.isfinite(losses[-1]):
            raise Refusal("Training diverged; lower the learning_rate setting.")
        if losses[-1] == min(losses):
            best = model.get_weights()
        arrays = {f"state_{i}": variable.numpy() for i, variable in enumerate(state)}
        replace_bytes(checkpoint, pack(arrays | {f"best_{i}": weights for i, weights in enumerate(best)} | history))
    advance(step, epochs, epochs)
    model.set_weights(best)
    return history


def _mean_loss(run: Callable[..., float], batches: Batches) -> float:
    losses, sizes = zip(*((run(inputs, targets), len(targets)) for inputs, targets in batches), strict=True)
    return float(np.average(losses, weights=sizes))
