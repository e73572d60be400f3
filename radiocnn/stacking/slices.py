"""A grid of slices through a catalogue's columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.catalogue import Catalogue
from radiocnn.sky.columns import name_key

MOST_SLICES = 300


@dataclass(frozen=True)
class Slices:
    """Each slice holds its lower edge, and the last along a column its upper edge too. No columns make one slice."""

    edges: dict[str, tuple[float, ...]]

    @classmethod
    def parse(cls, given: Sequence[str] | Mapping[str, Sequence[float]] | None) -> "Slices":
        if isinstance(given, Mapping):
            given = [f"{name}={','.join(map(str, edges))}" for name, edges in given.items()]
        found: dict[str, tuple[float, ...]] = {}
        for text in [given] if isinstance(given, str) else given or ():
            name, _, listed = (part.strip() for part in text.rpartition("="))
            try:
                edges = tuple(map(float, listed.strip("[]()").replace(",", " ").split()))
            except ValueError:
                edges = ()
            if not name or len(edges) < 2 or not all(lo < hi for lo, hi in pairwise(edges)):
                raise Refusal(
                    f"--slice needs a column and two or more rising edges, such as z=0.1,0.5,1; not '{text}'."
                )
            if name_key(name) in map(name_key, found):
                raise Refusal(f"--slice names {name} twice; give all its edges at once.")
            found[name] = edges
        if len(slices := cls(found)) > MOST_SLICES:
            raise Refusal(f"--slice makes {len(slices):,} slices, and {MOST_SLICES} is the most; give fewer edges.")
        return slices

    def __len__(self) -> int:
        return math.prod(len(edges) - 1 for edges in self.edges.values())

    @property
    def bounds(self) -> list[dict[str, tuple[float, float]]]:
        """Of each slice, with the last column changing fastest."""
        return [dict(zip(self.edges, pairs, strict=True)) for pairs in product(*map(pairwise, self.edges.values()))]

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The number and the edges of each slice, for a table."""
        ends = {
            f"{name}_{end}": np.array([one[name][i] for one in self.bounds])
            for name in self.edges
            for i, end in enumerate(("lo", "hi"))
        }
        return {"slice": np.arange(len(self))} | ends

    @property
    def labels(self) -> list[str]:
        words = ([f"{name} {lo:.5g} to {hi:.5g}" for name, (lo, hi) in one.items()] for one in self.bounds)
        return [", ".join(parts) or "all" for parts in words]

    def of(self, catalogue: Catalogue) -> np.ndarray:
        """Each row's slice. One that is outside them all, or lacks a value, gets the number after the last."""
        index, inside = np.zeros(len(catalogue.ra_deg), int), np.ones(len(catalogue.ra_deg), bool)
        for name, given in self.edges.items():
            values = catalogue.columns[name]
            edges = np.array(given, values.dtype)
            inside &= (values >= edges[0]) & (values <= edges[-1])
            index = index * (len(edges) - 1) + np.searchsorted(edges[1:-1], values, side="right")
        if not inside.any():
            raise Refusal(f"No row of {catalogue.name} lies in any slice; change the edges of --slice.")
        return np.where(inside, index, len(self))
