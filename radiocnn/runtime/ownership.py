"""Which files of a folder radiocnn wrote, and so may replace."""

import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from radiocnn.runtime.refusal import reading

RECORD = ".radiocnn.json"
FORMAT_VERSION = 1
Kind = Literal["file", "model", "result", "comparison", "calibration report", "set of maps", "report", "control"]

_TELLING_FILES: dict[str, Kind] = {
    "model.json": "model",
    "counts.ecsv": "result",
    "comparison.ecsv": "comparison",
    "calibration.ecsv": "calibration report",
    "sky.fits": "control",
    "truth.ecsv": "set of maps",
}

# For a folder without a record: files that show by their text who wrote them, and those always written beside them.
_VERSIONED, _FOOTER = b"format_version", b"<footer>radiocnn "
_SIGNED = {
    "counts.ecsv": (_VERSIONED, ("posterior.nc", "counts.pdf", "counts.tex")),
    "bright.ecsv": (_VERSIONED, ()),
    "parameters.ecsv": (_VERSIONED, ("parameters.tex",)),
    "covariance.ecsv": (_VERSIONED, ()),
    "fields.ecsv": (_VERSIONED, ()),
    "calibration.ecsv": (_VERSIONED, ()),
    "comparison.ecsv": (_VERSIONED, ("comparison.pdf",)),
    "model.json": (_VERSIONED, ("arrays.npz", "network.weights.h5")),
    "truth.ecsv": (b"n_expected", ("restored.fits", "residual.fits", "noise_map.fits", "psf.fits")),
    "report.html": (_FOOTER, ()),
    "calibration.html": (_FOOTER, ()),
}
_MAP_FOLDER = re.compile(r"(train|validation|calibration|test)-\d+")
_ONLY_IN_MAP_FOLDERS = ("rms_map.fits", "catalogue.fits")
_SIGNATURE_BYTES = 2**20  # from each end


def record_files(folder: Path) -> Kind:
    """Note every file now in ``folder`` as radiocnn's own, and return what they make up."""
    files = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
    (folder / RECORD).write_text(json.dumps({"format_version": FORMAT_VERSION, "files": files}, indent=1))
    return kind_of(files)


def own_files(folder: Path) -> set[str]:
    """Paths relative to ``folder``: those in its record or, if it has none, those that are evidently radiocnn's."""
    if (folder / RECORD).exists():
        with reading(folder / RECORD, "list of an earlier result's files"):
            return {RECORD, *map(str, json.loads((folder / RECORD).read_bytes())["files"])}
    found = _evident(folder, ())
    for part in folder.iterdir():
        if _MAP_FOLDER.fullmatch(part.name):
            found |= {f"{part.name}/{name}" for name in _evident(part, _ONLY_IN_MAP_FOLDERS)}
    return found


def first_foreign(folder: Path, own: Collection[str]) -> str | None:
    """An entry of ``folder`` that is neither among ``own`` nor a folder on the way to one."""
    on_the_way = {parent.as_posix() for name in own for parent in Path(name).parents}
    for entry in folder.rglob("*"):
        name = entry.relative_to(folder).as_posix()
        if entry.is_symlink() or name not in (on_the_way if entry.is_dir() else own):
            return name
    return None


def kind_of(files: Collection[str]) -> Kind:
    names = {Path(file).name for file in files}
    return next((kind for name, kind in _TELLING_FILES.items() if name in names), "report")


def _evident(folder: Path, beside_truth: tuple[str, ...]) -> set[str]:
    found: set[str] = set()
    for name, (signature, companions) in _SIGNED.items():
        if (folder / name).is_file() and signature in _ends(folder / name):
            found.update([name, *companions], beside_truth if name == "truth.ecsv" else ())
    return found


def _ends(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_BYTES)
        file.seek(max(os.fstat(file.fileno()).st_size - _SIGNATURE_BYTES, len(start)))
        return start + file.read()
