"""The last step of every counting command."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from radiocnn.preparation.field import MapOptions
from radiocnn.preparation.fields import Job, Maps, files_of, listed_jobs
from radiocnn.runtime.output import require_free, whole
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.counts import Counts
from radiocnn.sky.units import Amount, value_in
from radiocnn.workflows.provenance import input_paths, with_provenance


@dataclass(frozen=True)
class Delivery:
    """The options that every counting command takes, besides those of ``MapOptions``.

    ``to_frequency`` reports the counts at another frequency. ``flux_scale_error`` is a fraction. ``shaping`` holds
    the command's other arguments, by name: the result records them, and never replaces a file among them.
    """

    out: str | Path | None = None
    overwrite: bool = False
    seed: int = 0
    to_frequency: Amount | None = None
    flux_scale_error: float = 0.05
    spectral_index: float = MapOptions.spectral_index
    shaping: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_free(self.out, self.overwrite, "result", input_paths(self.shaping))
        require_seed(self.seed)
        if self.to_frequency is not None:
            value_in(self.to_frequency, "Hz", "--to-frequency")
        if not (0 <= self.flux_scale_error < 1 and abs(self.spectral_index) < 5):
            raise Refusal(
                "--flux-scale-error must be a fraction from 0 to 1, and --spectral-index lie between -5 and 5."
            )

    @property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def deliver(self, counts: Counts, extras: Callable[[Path], None] | None = None) -> Counts:
        """Write the result if there is an ``out``. ``extras`` may add files to the folder before it appears."""
        noted = {"seed": self.seed, "flux_scale_error": self.flux_scale_error, "spectral_index": self.spectral_index}
        counts = with_provenance(counts.noting(**noted), {**self.shaping, **noted, "to_frequency": self.to_frequency})
        if self.to_frequency is not None:
            counts = counts.at_frequency(value_in(self.to_frequency, "Hz", "--to-frequency"), self.spectral_index)
        if self.out is not None:
            from radiocnn.report.results import write_result

            with whole(self.out, self.overwrite) as draft:
                draft.mkdir()
                write_result(counts, draft)
                if extras:
                    extras(draft)
        return counts


_DELIVERY = {field.name for field in fields(Delivery)} - {"shaping"}


def require_seed(seed: int | None) -> None:
    if seed is not None and not 0 <= seed < 2**63:
        raise Refusal(f"--seed must be a whole number from 0 up, not {seed}.")


def split_options(out: str | Path | None, options: dict[str, Any], **shaping: Any) -> tuple[MapOptions, Delivery]:
    """Sort a command's keyword arguments, and refuse an ``out`` that cannot be written or replaced.

    ``shaping`` is every other argument that shapes the result: ``maps``, ``model``, ``settings`` and so on, with
    ``listed`` for files that only a list names. An unknown one of ``options`` is a ``TypeError``, as usual.
    """
    of_map, given = _of_map(options), {name: value for name, value in shaping.items() if value is not None}
    of_delivery = {name: value for name, value in options.items() if name in _DELIVERY}
    return of_map, Delivery(out, **of_delivery, shaping=vars(of_map) | given)


def survey_job(
    maps: Maps, field_list: str | Path | None, out: str | Path | None, options: dict[str, Any], **shaping: Any
) -> tuple[list[Job], Delivery]:
    """As ``split_options``, but with each of the maps and its own options."""
    jobs = listed_jobs(maps, field_list, _of_map(options))
    shaping |= {"maps": [image for image, _ in jobs], "field_list": field_list, "listed": field_list and files_of(jobs)}
    return jobs, split_options(out, options, **shaping)[1]


def _of_map(options: dict[str, Any]) -> MapOptions:
    return MapOptions(**{name: one for name, one in options.items() if name not in _DELIVERY - {"spectral_index"}})
