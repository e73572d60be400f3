"""What users stored with a released version opens whole, and its models answer as they did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table

import radiocnn
from radiocnn.runtime import work
from radiocnn.simulation import nuisances

GOLDEN = Path(__file__).parent / "golden" / "format-1"
ANSWERS = json.loads((GOLDEN / "answers.json").read_text())


@pytest.fixture(scope="module")
def stored():
    return radiocnn.DataSet.open(GOLDEN / "tiles.h5")


def answer(model, stored):
    made, beam = stored.get("test", 0), stored.recipe.simulator.survey.beam
    image, residual = (
        radiocnn.RadioMap.from_array(pixels, 4, beam, 940e6) for pixels in (made.restored, made.residual)
    )
    return radiocnn.infer(image, model, residual=residual)


def assert_answers_as_it_did(counts, name):
    then, slack = ANSWERS[name], {"pooled": 0.02, "paper": 1e-4}[name]  # only the first is fitted by iteration
    assert (np.abs(np.log(counts.n / then["n"])) <= slack * np.array(then["ln_sigma"])).all()
    np.testing.assert_allclose(counts.ln_sigma, then["ln_sigma"], rtol=0.02)
    assert counts.meta.get("misfit", 0) == pytest.approx(then["misfit"] or 0, rel=0.01)


def test_a_data_set_opens_whole(stored):
    made, then = stored.get("test", 0), ANSWERS["tiles"]
    assert np.abs(made.restored).sum(dtype=float) == pytest.approx(then["restored"], rel=1e-6)
    assert np.abs(made.residual).sum(dtype=float) == pytest.approx(then["residual"], rel=1e-6)
    assert made.labels.tolist() == then["labels"] and made.truth.nuisance_z.tolist() == then["nuisance_z"]
    assert list(stored.recipe.simulator.nuisances.names) == then["nuisance_names"]
    assert stored.recipe.get("train", 0).restored.shape == made.restored.shape


@pytest.mark.parametrize("name", ["pooled", "paper"])
def test_a_model_answers_as_it_did_also_once_saved_again(name, stored, tmp_path):
    radiocnn.export_model(GOLDEN / name, tmp_path / "again")
    for folder in (GOLDEN / name, tmp_path / "again"):
        assert_answers_as_it_did(answer(folder, stored), name)


def test_a_result_opens_whole():
    counts, then = radiocnn.Counts.read(GOLDEN / "result"), Table.read(GOLDEN / "result" / "counts.ecsv")
    for name in then.colnames:
        np.testing.assert_allclose(counts.table[name], then[name], rtol=1e-9)
    assert all(counts.table.meta[key] == value for key, value in then.meta.items() if key != "format_version")
    assert "clustering" in counts.parameters and len(radiocnn.compare([GOLDEN / "result"])) == 10


def test_a_registry_lists_its_versions(home):
    shutil.unpack_archive(GOLDEN / "registry.zip", home)
    assert [(row["model"], row["aliases"]) for row in radiocnn.models("kept")] == [
        ("kept/1", "champion"),
        ("kept/2", "second"),
    ]


def swap_two_nuisances(model):
    order = model["network"]["inputs"]["nuisances"]["order"]
    first, second = order.index("noise"), order.index("clustering")
    order[first], order[second] = order[second], order[first]


def blocks(model):
    return model["network"]["summaries"]["blocks"]


TAMPERINGS = {
    "order of the inputs": ("pooled", swap_two_nuisances),
    "kinds of input": ("pooled", lambda model: model["network"]["inputs"]["blocks"].reverse()),
    "order of the features": ("pooled", lambda model: blocks(model)[0]["ranks"].reverse()),
    "threshold": ("pooled", lambda model: model["thresholds"].update(peel_ujy=150.0)),
    "order of the blocks": ("pooled", lambda model: blocks(model).reverse()),
    "architecture": ("paper", lambda model: model["network"].update(leak=0.5)),
    "channels": ("paper", lambda model: model["network"]["channels"].reverse()),
}


@pytest.mark.parametrize("what", TAMPERINGS)
def test_a_tampered_definition_fails_these_tests(what, stored, tmp_path):
    name, tamper = TAMPERINGS[what]
    radiocnn.export_model(GOLDEN / name, tmp_path / name)
    path = tmp_path / name / "model.json"
    record = json.loads(path.read_text())
    tamper(record["model"])
    path.write_text(json.dumps(record))
    with pytest.raises(radiocnn.Refusal, match="damaged or edited"):
        radiocnn.load_model(path.parent)
    path.write_text(json.dumps(record | {"sha256": None}))
    with pytest.raises((AssertionError, radiocnn.Refusal)):
        assert_answers_as_it_did(answer(path.parent, stored), name)


def test_the_order_of_the_codes_nuisances_changes_no_stored_model(stored, monkeypatch):
    monkeypatch.setattr(nuisances, "TABLE", dict(reversed(nuisances.TABLE.items())))
    assert radiocnn.Nuisances(noise=0.1, clustering=1e-3).names == ("clustering", "noise")
    assert_answers_as_it_did(answer(GOLDEN / "pooled", stored), "pooled")


def test_work_does_not_resume_across_a_change_of_the_code(home, monkeypatch):
    with pytest.raises(KeyboardInterrupt), work.work_folder("job") as folder:
        (folder / "piece").touch()
        raise KeyboardInterrupt
    read = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * (path.name == "imaging.py"))
    for resumes in (False, True):
        work._code.cache_clear()
        with work.work_folder("job") as again:
            assert (again / "piece").exists() == resumes
        monkeypatch.setattr(Path, "read_bytes", read)
