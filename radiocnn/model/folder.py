"""A model's folder: versioned JSON, ``.npz`` and ``.weights.h5``. It holds no code, and loads without MLflow."""

import hashlib
import json
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np

from radiocnn.model.migration import from_format_1
from radiocnn.model.model import Model
from radiocnn.model.training import KINDS
from radiocnn.network.sharing import no_layers
from radiocnn.runtime.output import whole
from radiocnn.runtime.records import Arrays, from_record, to_record
from radiocnn.runtime.refusal import Refusal, reading
from radiocnn.runtime.work import unpack

FORMAT_VERSION = 2
_DESCRIPTION, _ARRAYS, _WEIGHTS = "model.json", "arrays.npz", "network.weights.h5"
_HARMLESS = (".html", ".pdf", ".md", ".txt", ".toml", ".ecsv")
_HDF5_OVERHEAD_BYTES = 200_000


def write_model(model: Model, folder: Path) -> None:
    """Into an existing folder."""
    arrays: Arrays = {}
    bare = replace(model, network=model.network.with_weights(()), label="")
    description = to_record(bare, arrays, "model")
    np.savez_compressed(folder / _ARRAYS, allow_pickle=False, **arrays)
    network = model.network.model or no_layers()
    # HDF5 crashes the process if the disk fills under it, and Keras gives it only paths: try the room out first.
    (folder / _WEIGHTS).write_bytes(bytes(sum(array.nbytes for array in network.get_weights()) + _HDF5_OVERHEAD_BYTES))
    network.save_weights(folder / _WEIGHTS)
    record = {"format_version": FORMAT_VERSION, "sha256": _checksum(description, folder), "model": description}
    (folder / _DESCRIPTION).write_text(json.dumps(record, indent=1))


def _checksum(description: Any, folder: Path) -> str:
    """Of the description's content, however it is laid out, and of the other two files."""
    parts = [
        json.dumps(description, sort_keys=True).encode(),
        *((folder / f).read_bytes() for f in (_ARRAYS, _WEIGHTS)),
    ]
    return hashlib.sha256(b"".join(parts)).hexdigest()


def save_model(model: Model, path: str | Path, overwrite: bool = False) -> None:
    with whole(path, overwrite) as draft:
        draft.mkdir()
        write_model(model, draft)


def read_model(folder: str | Path, label: str | None = None) -> Model:
    folder = Path(folder)
    with reading(folder, "radiocnn model"):
        for entry in sorted(folder.iterdir()):
            expected = entry.name in (_DESCRIPTION, _ARRAYS, _WEIGHTS) or entry.suffix in _HARMLESS
            if not (expected or entry.name.startswith(".")):
                raise Refusal(
                    f"{folder} holds {entry.name}, which is no part of a model and may carry code; remove it."
                )
        record = json.loads((folder / _DESCRIPTION).read_text("utf-8-sig"))
        if record["format_version"] > FORMAT_VERSION:
            raise Refusal(f"{folder} was written by a newer radiocnn; upgrade to read it.")
        if record.get("sha256") not in (None, _checksum(record["model"], folder)):
            raise Refusal(f"{folder} cannot be read as a model, since its files were damaged or edited; copy it again.")
        description, arrays = record["model"], unpack(folder / _ARRAYS)
        if record["format_version"] == 1:
            description, arrays = from_format_1(description, arrays, folder / _WEIGHTS)
        model: Model = from_record(reduce(or_, KINDS.values()), description, arrays)
        if network := model.network.model:
            network.load_weights(folder / _WEIGHTS)
            model = replace(model, network=model.network.with_weights(tuple(network.get_weights())))
        return model.named(label or str(folder))
