"""The last step of every counting command."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from radiocnn.preparation.field import MapOptions
from radiocnn.preparation.fields import PER_FIELD, Job, files_of, listed_jobs
from radiocnn.runtime.output import require_free, whole
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.bins import EdgeBins
from radiocnn.sky.counts import Counts
from radiocnn.sky.mapfile import held_maps
from radiocnn.sky.units import Amount, value_in
from radiocnn.workflows.provenance import input_paths, with_provenance

T = TypeVar("T")
_NOT_SHAPING = ("out", "overwrite", "name", "alias", "workers", "scheduler")


@dataclass(frozen=True)
class Delivery:
    """The options that every counting command takes, besides those of ``MapOptions``.

    ``to_frequency`` reports the counts at another frequency, and ``bin_edges`` in other bins there.
    ``flux_scale_error`` is a fraction. ``shaping`` holds the command's arguments, by name: the result records them,
    and never replaces a file among them.
    """

    out: str | Path | None = None
    overwrite: bool = False
    seed: int = 0
    to_frequency: Amount | None = None
    bin_edges: Amount | None = None
    flux_scale_error: float = 0.05
    spectral_index: float = MapOptions.spectral_index
    shaping: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_free(self.out, self.overwrite, "result", input_paths(self.shaping))
        require_seed(self.seed)
        if self.to_frequency is not None:
            value_in(self.to_frequency, "Hz", "--to-frequency")
        if self.bin_edges is not None:
            EdgeBins.parse(self.bin_edges)
        if not (0 <= self.flux_scale_error < 1 and abs(self.spectral_index) < 5):
            raise Refusal(
                "--flux-scale-error must be a fraction from 0 to 1, and --spectral-index lie between -5 and 5."
            )

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Delivery":
        """From all of a command's arguments, by name. An ``out`` that cannot be written or replaced is refused."""
        shaping = {name: value for name, value in arguments.items() if value is not None and name not in _NOT_SHAPING}
        return picked(cls, {**arguments, "shaping": shaping})

    @property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def deliver(self, counts: Counts, extras: Callable[[Path], None] | None = None) -> Counts:
        """Write the result if there is an ``out``. ``extras`` may add files to the folder before it appears."""
        noted = {"seed": self.seed, "flux_scale_error": self.flux_scale_error, "spectral_index": self.spectral_index}
        counts = with_provenance(counts.noting(**noted), {**self.shaping, **noted, "to_frequency": self.to_frequency})
        if self.to_frequency is not None:
            counts = counts.at_frequency(value_in(self.to_frequency, "Hz", "--to-frequency"), self.spectral_index)
        if self.bin_edges is not None:
            counts = counts.rebinned(self.bin_edges)
        if self.out is not None:
            from radiocnn.report.results import write_result

            with whole(self.out, self.overwrite) as draft:
                draft.mkdir()
                write_result(counts, draft)
                if extras:
                    extras(draft)
        return counts


def require_seed(seed: int | None) -> None:
    if seed is not None and not 0 <= seed < 2**63:
        raise Refusal(f"--seed must be a whole number from 0 up, not {seed}.")


def picked(kind: type[T], arguments: Mapping[str, Any]) -> T:
    """The dataclass ``kind``, from those of a command's arguments that are its fields."""
    return kind(**{one.name: arguments[one.name] for one in fields(kind) if one.name in arguments})  # type: ignore[arg-type]


def survey_job(arguments: Mapping[str, Any]) -> tuple[list[Job], Delivery]:
    """Each map with its own options, and the delivery, from the ``locals()`` with which a command starts."""
    given = {"maps" if name == "map" else name: value for name, value in arguments.items()}
    header = [given.get(name) for name in ("frequency", "unit", "beam")]
    given["maps"] = held_maps(given["maps"], *header)
    for name in set(PER_FIELD) & set(given):
        given[name] = held_maps(given[name], unit=given.get("unit"), flux=name in ("residual", "noise_map"))
    jobs = listed_jobs(given["maps"], given["field_list"], picked(MapOptions, given))
    listed = None if given["field_list"] is None else files_of(jobs)
    return jobs, Delivery.of(given | {"maps": [image for image, _ in jobs], "listed": listed})
