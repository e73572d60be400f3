"""The choices behind a P(D) or stacking fit."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from bayes.curve import CountCurve
from bayes.models import PowerLaw, nodes, polynomial
from bayes.nested import SamplerMissing, require_multinest
from bayes.prior import CountModel
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.priors import central_counts, count_prior
from radiocnn.simulation.survey import Survey
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.counttable import TableLike, read_count_table
from radiocnn.sky.units import Amount

ModelName = Literal["free", "A", "B", "C", "D", "nodes", "polynomial"]
Priors = Literal["scaled", "table-2"]
Likelihood = Literal["covariance", "poisson"]
Sampler = Literal["auto", "dynesty", "multinest"]


@dataclass(frozen=True)
class FitSettings:
    """``model`` is a name or any ``bayes`` count model. A to D are power laws with zero to three breaks.

    ``prior_table`` and ``widen`` centre and widen the named models' priors. ``noise`` replaces the measured noise
    level, and ``nuisances`` the default widths of what is marginalised.
    """

    model: ModelName | CountModel = "free"
    priors: Priors = "scaled"
    prior_table: TableLike | None = None
    widen: float = 1.0
    likelihood: Likelihood = "covariance"
    sampler: Sampler = "auto"
    live_points: int | None = None
    noise: Amount | None = None
    nuisances: Nuisances | None = None

    def __post_init__(self) -> None:
        for option, kind in (
            ("model", ModelName),
            ("priors", Priors),
            ("likelihood", Likelihood),
            ("sampler", Sampler),
        ):
            require_choice(getattr(self, option), kind, option)
        if self.priors == "table-2" and self.model not in tuple("ABCD"):
            raise Refusal("--priors table-2 belongs to the power laws; add --model A, B, C or D.")
        if not 0 < self.widen < np.inf:
            raise Refusal(f"--widen must lie above 0, not {self.widen}: a prior of no width leaves nothing to fit.")
        if self.live_points is not None and not 100 <= self.live_points <= 20_000:
            raise Refusal(f"--live-points must lie between 100 and 20,000, not {self.live_points}.")
        if self.sampler == "multinest":
            try:
                require_multinest()
            except SamplerMissing as error:
                raise Refusal(str(error)) from error

    @property
    def model_name(self) -> str:
        return self.model if isinstance(self.model, str) else type(self.model).__name__

    def centre(self, survey: Survey, bins: FluxBins, bright_ujy: float) -> CountCurve:
        """The prior's central counts, up to the flux above which sources are masked."""
        table = read_count_table(self.prior_table, survey.frequency_hz) if self.prior_table else None
        return central_counts(survey.frequency_hz, bins, table=table, noise_ujy=survey.noise_ujy).between(0, bright_ujy)

    def total_model(self, centre: CountCurve, bins: FluxBins, noise_ujy: float) -> CountModel:
        if self.model != "free":
            return self.parametric(centre, bins, (-3, 2))
        return replace(count_prior(centre, bins, self.widen, noise_ujy=noise_ujy), cut_above_ujy=2 * noise_ujy)

    def parametric(self, centre: CountCurve, bins: FluxBins, dex: tuple[float, float]) -> CountModel:
        if not isinstance(self.model, str):
            return self.model
        if self.model == "nodes":
            return nodes(centre, np.geomspace(bins.s_lo_ujy, 10 * bins.s_hi_ujy, 7), 1.5 * self.widen)
        if self.model == "polynomial":
            return polynomial(centre, sd=1.5 * self.widen)
        n_breaks = "ABCD".index(self.model)
        if self.priors == "table-2":
            return PowerLaw.table_2(n_breaks)
        return PowerLaw.around(n_breaks, centre, bins.range_ujy, (dex[0] * self.widen, dex[1] * self.widen))


def require_choice(value: object, kind: object, option: str) -> None:
    if isinstance(value, str) and value not in get_args(kind):
        raise Refusal(f"--{option} must be one of {', '.join(get_args(kind))}, not '{value}'.")
