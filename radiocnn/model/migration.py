"""Stored models of earlier formats, brought up to date. The numbers here are those formats' own, and never change."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from radiocnn.runtime.records import Arrays

_FORMAT_1_SPACINGS = {
    "type": "Spacings",
    "filters": [
        *("the unsharpened map", "scales over 2 beams", "scales over 1.4 beams", "the matched filter"),
        *("the sharpened map", "scales of 2 beams", "scales of 1.2 beams", "the finest scales"),
    ],
    "n_slots": 128,
    "lowest": -7.0,
    "slot_width": 0.17,
    "ranks": np.linspace(-2.0, 2.6, 8).tolist(),
    "rank_width": 0.45,
}
_FORMAT_1_LARGE_SCALES = {"type": "LargeScales", "band_edges": [0.5, 1.5, 2.5, 3.7, 5.2, 7.3]}
_FORMAT_1_SHALLOW = {"type": "Shallow", "first": {"array": "first"}, "second": {"array": "second"}}
_FORMAT_1_HIDDEN_SCALE = 3.0
_FORMAT_1_INPUTS = ["count sums", "clustered power", "clustered flux", "nuisances"]
_FORMAT_1_POLYNOMIAL = ("n_linear", "terms", "leverage", "max_leverage")
_FORMAT_1_DISCREPANCY = {"type": "Discrepancy", "counts": 0.0, "length_dex": 0.3, "beams": 2e6}
_FORMAT_1_MASK = {"cell_beams": 3.0, "extended_sigma": 6.0, "artefact_sigma": 6.5, "noisy_sigma": 5.0}


def from_format_1(record: dict[str, Any], arrays: Arrays, weights: Path) -> tuple[dict[str, Any], Arrays]:
    """Format 1 left its thresholds, features, inputs and architecture to the code."""
    simulator, network = record["recipe"]["simulator"], record["network"]
    peel_ujy = max(13 * simulator["survey"]["noise_ujy"], 3 * simulator["bins"]["s_hi_ujy"])
    thresholds = {"peel_ujy": peel_ujy, "bright_ujy": 25 * peel_ujy, "point_rms": None, **_FORMAT_1_MASK}
    if pooled := network["type"] == "PooledNetwork":
        blocks = [_FORMAT_1_SPACINGS, *[_FORMAT_1_SHALLOW] * bool(network["backbone"]["n_learned"])]
        summaries = {"bank": {"kernels": {"array": "kernels"}}, "blocks": [*blocks, _FORMAT_1_LARGE_SCALES]}
        inputs = network["inputs"] | {"blocks": _FORMAT_1_INPUTS}
        emulator = dict(network["emulator"])
        emulator["head"] = {"type": "Polynomial"} | {name: emulator.pop(name) for name in _FORMAT_1_POLYNOMIAL}
        network = {"summaries": summaries, "inputs": inputs, "emulator": emulator, "weighted": False}
        arrays = arrays | _format_1_layers(weights)
    else:
        network = network | {"channels": ["restored", "residual"], "leak": 0.2}
    kept = {name: value for name, value in record.items() if name != "margin"}  # its calibration's factors hold that
    added = {"thresholds": thresholds, "discrepancy": _FORMAT_1_DISCREPANCY}
    return kept | added | {"type": "PooledModel" if pooled else "PaperModel", "network": network}, arrays


def _format_1_layers(path: Path) -> Arrays:
    with h5py.File(path) as file:
        layers = file["layers"]
        arrays = {"kernels": layers["filter_bank/vars/0"][()]}
        if "conv2d" in layers:
            first, second = ([layers[f"{name}/vars/{i}"][()] for i in "01"] for name in ("conv2d", "conv2d_1"))
            # The first kernel's axes were: block row, block column, then row, column and filter within the block.
            rows = first[0].reshape(2, 2, 2, 2, -1, len(first[1])).swapaxes(1, 2).reshape(-1, len(first[1]))
            arrays["first"] = np.vstack([rows, first[1]]) / np.float32(_FORMAT_1_HIDDEN_SCALE)
            arrays["second"] = np.vstack([second[0][0, 0], second[1]])
    return arrays
