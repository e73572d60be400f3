"""The end-to-end check: each control, counted as if its sky were unknown, beside its truth."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from radiocnn.histogram.settings import FitSettings
from radiocnn.histogram.total import count_total
from radiocnn.preparation.controls import Control
from radiocnn.preparation.fields import Fields
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.counts import Counts

_REFUSAL_SIGMA = 4.0
_LIVE_POINTS = 100


def with_checks(counts: Counts, fields: Fields, count: Callable[[Control], Counts] | None = None) -> Counts:
    """``count`` is the method to check, or else P(D). A control that it gets wrong refuses the whole result."""
    found = {}
    for control in fields.controls:
        blind = count(control) if count else _by_pofd(control, counts)
        truth = control.truth(blind.bins)
        pulls = np.log(np.maximum(blind.n, 1e-3) / np.maximum(truth, 1e-3)) / blind.ln_sigma
        if abs(pulls[worst := int(np.abs(pulls).argmax())]) > _REFUSAL_SIGMA:
            raise Refusal(
                f"The control {control.name} comes back with {blind.n[worst] / truth[worst]:.2g} times its true counts "
                f"at {blind.bins.centres_ujy[worst]:.3g} uJy ({abs(pulls[worst]):.0f} sigma), so this imaging does "
                "something that radiocnn cannot allow for; CLEAN less deeply, or give --residual and --psf."
            )
        found[control.name] = {"counts": blind, "truth": truth, "pulls": pulls}
    if not found:
        return counts
    return counts.noting(control_pulls=[one["pulls"].tolist() for one in found.values()]).showing(controls=found)


def _by_pofd(control: Control, like: Counts) -> Counts:
    alone = Fields.of(control.field)
    alone.controls = [replace(control, place=0)]
    return count_total(alone, like.bins, FitSettings(live_points=_LIVE_POINTS), np.random.default_rng(0))
