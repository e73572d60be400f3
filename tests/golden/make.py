"""Writes the golden files of the installed release into a new folder: ``python make.py format-1``.

Run it once with each release that changes a format, and never again: the files stand for what users have stored.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np

import radiocnn

HOME = Path("/tmp/radiocnn-golden")  # the registry records where it was made
RECIPE = {
    "seed": 11,
    "survey": {
        "frequency_mhz": 940,
        "pixel_arcsec": 4,
        "beam_arcsec": 15,
        "noise_ujy": 23,
        "clean": {"threshold_ujy": 200, "scales_px": [0]},
    },
    "sky": {"limits_ujy": [0.5, 20000]},
    "nuisances": {"sidelobe_shape": 0.2, "fine_sidelobes": 1.0},  # so that none is off
    "maps": {"pixels": 256, "train": 700, "validation": 2, "calibration": 20, "test": 20},
}


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    os.environ["RADIOCNN_HOME"] = str(HOME / "training")
    recipe = radiocnn.load_recipe(RECIPE)
    small = {"epochs": 1, "filter_tiles": 64, "covariance_classes": 2}
    radiocnn.export_model(radiocnn.train(recipe, name="pooled", settings=small), "pooled")
    small = {"epochs": 2, "filters_1": 2, "filters_2": 1}
    radiocnn.export_model(
        radiocnn.train(recipe.resized(train=50), network="paper", name="paper", settings=small), "paper"
    )
    one = radiocnn.simulate(recipe.resized(train=0, validation=0, calibration=0, test=1), out="tiles.h5").get("test", 0)
    image, residual = (
        radiocnn.RadioMap.from_array(pixels, 4, recipe.simulator.survey.beam, 940e6)
        for pixels in (one.restored, one.residual)
    )
    answers = {
        "tiles": {
            "restored": float(np.abs(one.restored).sum(dtype=float)),
            "residual": float(np.abs(one.residual).sum(dtype=float)),
            "labels": one.labels.tolist(),
            "nuisance_z": one.truth.nuisance_z.tolist(),
            "nuisance_names": recipe.simulator.nuisances.names,
        }
    }
    for name in ("pooled", "paper"):
        counts = radiocnn.infer(image, name, residual=residual, out="result" if name == "pooled" else None)
        answers[name] = {
            "n": counts.n.tolist(),
            "ln_sigma": counts.ln_sigma.tolist(),
            "misfit": counts.meta.get("misfit"),
        }
    for name in ("report.html", "counts.pdf", "counts.tex"):  # nothing reads these back
        Path("result", name).unlink()
    Path("answers.json").write_text(json.dumps(answers))

    os.environ["RADIOCNN_HOME"] = str(HOME / "home")
    paper = radiocnn.load_model("paper")
    os.chdir(HOME)
    radiocnn.import_model(paper, "kept")
    radiocnn.import_model(paper, "kept", alias="second")
    shutil.make_archive(folder / "registry", "zip", HOME / "home")
    shutil.rmtree(HOME)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
