"""Recipes: TOML files and presets that define a data set."""

import difflib
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from radiocnn.data.ingredients import build_simulator
from radiocnn.data.schema import RecipeFile
from radiocnn.data.tiles import TILE, cut, label
from radiocnn.runtime.limits import require_memory
from radiocnn.runtime.refusal import Refusal, reading
from radiocnn.simulation.galaxies import Galaxies
from radiocnn.simulation.simulator import SPLITS, Simulator, Truth
from radiocnn.sky.counttable import PRESETS

M = TypeVar("M", bound=BaseModel)
_PATH_KEYS = ("antennas", "table", "sources", "image", "residual", "psf", "noise_map", "primary_beam")


@dataclass(frozen=True, eq=False)
class LabelledMap:
    """A square periodic map in uJy/beam, with the sources of each bin in each tile, (n_tiles, 10)."""

    restored: np.ndarray
    residual: np.ndarray
    labels: np.ndarray
    truth: Truth

    def half_precision_tiles(self, unit_ujy: float) -> np.ndarray:
        """(n_tiles, 128, 128, 2) in units of ``unit_ujy``, as they are stored."""
        most = float(np.finfo(np.float16).max)
        channels = (cut(image / np.float32(unit_ujy)).clip(-most, most) for image in (self.restored, self.residual))
        return np.stack([channel.astype(np.float16) for channel in channels], axis=-1)


@dataclass(frozen=True, eq=False)
class Recipe:
    """A simulator and the number of maps in each of the four splits.

    Calibration and test maps are ``test_pixels`` across, if that is set. ``text`` is the recipe as JSON, for the
    record.
    """

    name: str
    simulator: Simulator
    n_maps: tuple[int, ...]
    text: str = ""
    population: float | None = None
    test_pixels: int | None = None
    galaxies: Galaxies | None = None

    def __post_init__(self) -> None:
        require_memory(self.bytes_per_map, f"One map of {self.name}", "lower maps.pixels or raise sky.bins_ujy")

    @property
    def bytes_per_map(self) -> float:
        return max(self.simulator_of(split).bytes_per_map for split in SPLITS)

    @property
    def recipe(self) -> "Recipe":
        return self

    def simulator_of(self, split: str) -> Simulator:
        if self.test_pixels and split in ("calibration", "test"):
            return replace(self.simulator, pixels=self.test_pixels)
        return self.simulator

    def tiles_per_map(self, split: str) -> int:
        return (self.simulator_of(split).pixels // TILE) ** 2

    def count(self, split: str) -> int:
        return self.n_maps[SPLITS.index(split)]

    def get(self, split: str, k: int) -> LabelledMap:
        made = self.simulator_of(split).simulate(split, k)
        labels = label(made.sources, len(made.images.restored), self.simulator.bins)
        return LabelledMap(made.images.restored, made.images.residual, labels, made.truth)

    def resized(self, pixels: int | None = None, seed: int | None = None, **n_maps: int) -> "Recipe":
        """The same recipe with another map size, seed or number of maps in the named splits."""
        simulator = replace(
            self.simulator, pixels=pixels or self.simulator.pixels, seed=self.simulator.seed if seed is None else seed
        )
        counts = tuple(n_maps.get(split, self.count(split)) for split in SPLITS)
        return replace(self, simulator=simulator, n_maps=counts, test_pixels=None if pixels else self.test_pixels)


RecipeLike = Recipe | Mapping[str, Any] | str | Path


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def load_recipe(source: RecipeLike) -> Recipe:
    """Read and check a recipe for simulations.

    Parameters
    ----------
    source : str, path, dict or Recipe
        A preset's name, a TOML file, or a mapping with a file's keys.

    Returns
    -------
    Recipe
        The survey, the sky and the numbers of maps.

    Examples
    --------
    >>> recipe = radiocnn.load_recipe("emu-paper")
    """
    if isinstance(source, Recipe):
        return source
    name = "the recipe" if isinstance(source, Mapping) else str(source)
    parsed = validate(RecipeFile, _merged(source, Path(), ()), name)
    n_maps = tuple(getattr(parsed.maps, split) for split in SPLITS)
    simulator = build_simulator(parsed, name)
    galaxies = Galaxies(**parsed.sky.galaxies.model_dump()) if parsed.sky.galaxies else None
    text = parsed.model_dump_json()
    return Recipe(name, simulator, n_maps, text, parsed.sky.population, parsed.maps.test_pixels, galaxies)


def read_toml(path: str | Path, kind: str) -> dict[str, Any]:
    with reading(path, kind):
        return tomllib.loads(Path(path).read_text("utf-8-sig"))


def validate(model: type[M], content: Mapping[str, Any], name: str) -> M:
    """``content`` as a ``model``, or a refusal that names the first bad key."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        key = ".".join(str(part) for part in fault["loc"] if "[" not in str(part) and "-" not in str(part))
        if fault["type"] != "extra_forbidden":
            raise Refusal(f"In {name}, {key} is wrong: {fault['msg'][0].lower()}{fault['msg'][1:]}.") from error
        schema = model.model_json_schema()
        known = [field for part in (schema, *schema.get("$defs", {}).values()) for field in part.get("properties", ())]
        close = difflib.get_close_matches(str(fault["loc"][-1]).lower(), known, 1)
        mend = (
            "it belongs in another section"
            if close == [fault["loc"][-1]]
            else f"did you mean {close[0]}"
            if close
            else "remove it"
        )
        raise Refusal(f"{name} has the unknown key {key}; {mend}{'?' if mend.startswith('did') else '.'}") from error


def _merged(source: Mapping[str, Any] | str | Path, folder: Path, seen: tuple[Path, ...]) -> dict[str, Any]:
    """A recipe's keys over those of its ``base``, with paths taken from the file that names them."""
    if not isinstance(source, Mapping):
        path = PRESETS / f"{source}.toml" if str(source) in preset_names() else folder / source
        if not path.exists():
            raise Refusal(f"{source} is neither a recipe file nor a preset ({', '.join(preset_names())}).")
        if path.resolve() in seen:
            raise Refusal(f"{source} is its own base; change its base key.")
        source, folder, seen = read_toml(path, "TOML recipe"), path.parent, (*seen, path.resolve())
    own = _anchored(source, folder)
    return _overlay(_merged(str(own.pop("base")), folder, seen), own) if "base" in own else own


def _anchored(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    def anchor(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return _anchored(value, folder)
        if key in _PATH_KEYS and isinstance(value, str | Path) and not (PRESETS / f"{value}.csv").exists():
            return str(folder / Path(value).expanduser())
        return value

    return {key: anchor(key, value) for key, value in table.items()}


def _overlay(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    nested = {key for key in own if isinstance(own[key], dict) and isinstance(base.get(key), dict)}
    return base | own | {key: _overlay(base[key], own[key]) for key in nested}
