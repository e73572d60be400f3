"""``posterior.nc``: NetCDF in ArviZ's layout. It is written without xarray, whose import takes longer than a fit."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np

from bayes.curve import CountCurve
from bayes.likelihood import CurveLikelihood

Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]
"""Each array with the names of its axes."""


def write_groups(path: Path, groups: Mapping[str, Variables], attributes: Mapping[str, Any]) -> None:
    """The ``attributes`` go to the first group."""
    buffer = io.BytesIO()  # HDF5 crashes the process if the disk fills under it
    with h5netcdf.File(buffer, "w") as file:
        for name, variables in groups.items():
            group = file.create_group(name)
            group.dimensions = {
                a: n for axes, values in variables.values() for a, n in zip(axes, values.shape, strict=True)
            }
            for key, (axes, values) in variables.items():
                group.create_variable(key, axes, data=values)
        file[next(iter(groups))].attrs.update(attributes)
    path.write_bytes(buffer.getvalue())


def read_groups(path: Path) -> tuple[dict[str, dict[str, np.ndarray]], dict[str, Any]]:
    """Each group's arrays, without the coordinates of its axes, and the attributes of the group ``posterior``."""
    with path.open("rb") as stream, h5netcdf.File(stream, "r") as file:
        groups = {
            name: {key: one[...] for key, one in group.variables.items() if key not in group.dimensions}
            for name, group in file.groups.items()
        }
        return groups, dict(file["posterior"].attrs)


def draw_axes(n_draws: int) -> Variables:
    return {"chain": (("chain",), np.arange(1)), "draw": (("draw",), np.arange(n_draws))}


def curve_variables(curves: CountCurve) -> Variables:
    axes = ("chain", "draw", "knot")
    ln_s = (axes, curves.ln_s[None]) if curves.ln_s.ndim > 1 else (("knot",), curves.ln_s)
    return draw_axes(len(curves.ln_n)) | {"ln_s": ln_s, "ln_n": (axes, curves.ln_n[None].astype(np.float32))}


def stored_curves(arrays: Mapping[str, np.ndarray]) -> CountCurve:
    ln_s = arrays["ln_s"]
    return CountCurve(ln_s[0] if ln_s.ndim > 1 else ln_s, arrays["ln_n"][0].astype(float))


def likelihood_variables(likelihood: CurveLikelihood) -> Variables:
    return {
        "ln_s": (("knot",), likelihood.about.ln_s),
        "ln_n": (("knot",), likelihood.about.ln_n),
        "offsets": (("residual",), likelihood.offsets),
        "slopes": (("residual", "knot"), likelihood.slopes),
        "systematics": (("residual", "error"), likelihood.systematics),
        "noise_ujy": ((), np.array(likelihood.noise_ujy)),
    }


def stored_likelihood(arrays: Mapping[str, np.ndarray]) -> CurveLikelihood:
    about = CountCurve(arrays["ln_s"], arrays["ln_n"])
    return CurveLikelihood(
        about, arrays["offsets"], arrays["slopes"], arrays["systematics"], float(arrays["noise_ujy"])
    )
