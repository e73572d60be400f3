"""A field that another program imaged, from visibilities."""

import json
import shutil

import numpy as np
import pytest
from helpers import held

import radiocnn


@pytest.mark.skipif(not shutil.which("wsclean"), reason="WSClean is not installed")
def test_pofd_holds_the_truth_of_a_wsclean_field(tmp_path):
    pytest.importorskip("casacore")
    from wsclean_fields import SETUPS, make_field

    companions = make_field(tmp_path, SETUPS["tapered"], 0, 512)
    truth = np.array(json.loads((tmp_path / "truth.json").read_text())["expected"])
    counts = radiocnn.pofd(tmp_path / "image.fits", live_points=120, **companions)
    assert held(counts, truth).sum() >= 8 and counts.ln_sigma[-1] < 0.15
