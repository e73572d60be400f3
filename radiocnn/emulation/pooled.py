"""The pooled network: a map's summaries, pooled over all its tiles before one head infers the counts."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bayes.curve import CountCurve
from radiocnn.data.tiles import TileSums
from radiocnn.emulation.emulator import Emulator
from radiocnn.emulation.inputs import Inputs
from radiocnn.network.quiet import keras
from radiocnn.preparation.prepare import Prepared
from radiocnn.summaries.summaries import Summaries


@dataclass(frozen=True, eq=False)
class PooledNetwork:
    name: ClassVar[str] = "pooled"

    summaries: Summaries
    inputs: Inputs
    emulator: Emulator
    weighted: bool = True  # whether its draws are; its calibration was learnt for that kind

    @property
    def margin(self) -> int:
        return self.summaries.margin

    @property
    def guard(self) -> int:
        """A source that a blank cuts is peeled wrongly out to about a filter's reach, and the filters see that."""
        return max(self.margin, 2 * self.summaries.bank.half_width)

    @property
    def model(self) -> keras.Model | None:
        return learned.network.model if (learned := self.summaries.learned) else None

    def with_weights(self, weights: tuple[np.ndarray, ...]) -> "PooledNetwork":
        if (learned := self.summaries.learned) is None:
            return self
        learned = replace(learned, network=replace(learned.network, weights=weights))
        return replace(self, summaries=self.summaries.with_learned(learned))

    def summarise(self, prepared: Prepared) -> TileSums:
        return self.summaries.of(prepared)

    def mean_features(self, curve: CountCurve, nuisance_z: np.ndarray | None = None, level: float = 1.0) -> np.ndarray:
        """By default at the survey's own noise, with every nuisance at its median."""
        nuisance_z = np.zeros(len(self.inputs.nuisances.names)) if nuisance_z is None else nuisance_z
        return self.emulator.features(self.inputs.of_map(curve, nuisance_z, level))
