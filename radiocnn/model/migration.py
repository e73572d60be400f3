"""Stored models of earlier formats, brought up to date. The numbers here are those formats' own, and never change."""

from typing import Any

import numpy as np

_FORMAT_1_FEATURES = {
    "type": "Features",
    "filters": [
        *("the unsharpened map", "scales over 2 beams", "scales over 1.4 beams", "the matched filter"),
        *("the sharpened map", "scales of 2 beams", "scales of 1.2 beams", "the finest scales"),
    ],
    "n_slots": 128,
    "lowest": -7.0,
    "slot_width": 0.17,
    "ranks": np.linspace(-2.0, 2.6, 8).tolist(),
    "rank_width": 0.45,
    "band_edges": [0.5, 1.5, 2.5, 3.7, 5.2, 7.3],
    "blocks": ["spacings", "learned", "large scales"],
}
_FORMAT_1_INPUTS = ["count sums", "clustered power", "clustered flux", "nuisances"]
_FORMAT_1_DISCREPANCY = {"type": "Discrepancy", "counts": 0.0, "length_dex": 0.3, "beams": 2e6}
_FORMAT_1_MASK = {"cell_beams": 3.0, "extended_sigma": 6.0, "artefact_sigma": 6.5, "noisy_sigma": 5.0}


def migrated(record: dict[str, Any], version: int) -> dict[str, Any]:
    """The description of a model, as the present format has it."""
    return _from_format_1(record) if version == 1 else record


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 left its thresholds, features, inputs and architecture to the code."""
    simulator, network = record["recipe"]["simulator"], record["network"]
    peel_ujy = max(13 * simulator["survey"]["noise_ujy"], 3 * simulator["bins"]["s_hi_ujy"])
    thresholds = {"peel_ujy": peel_ujy, "bright_ujy": 25 * peel_ujy, "point_rms": None, **_FORMAT_1_MASK}
    if network["type"] == "PooledNetwork":
        backbone = network["backbone"] | {"features": _FORMAT_1_FEATURES, "n_hidden": 12, "hidden_scale": 3.0}
        inputs = network["inputs"] | {"blocks": _FORMAT_1_INPUTS}
        network = network | {"backbone": backbone, "inputs": inputs, "weighted": False}
    else:
        network = network | {"channels": ["restored", "residual"], "leak": 0.2}
    kept = {name: value for name, value in record.items() if name != "margin"}  # its calibration's factors hold that
    added = {"thresholds": {"type": "Thresholds", **thresholds}, "discrepancy": _FORMAT_1_DISCREPANCY}
    return kept | {"network": network} | added
