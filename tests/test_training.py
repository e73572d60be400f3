import json

import numpy as np
import pytest
from helpers import TINY, tiny

import radiocnn
from radiocnn import Refusal
from radiocnn.registry.connection import connected, experiment_id

SMALL_PAPER = {"filters_1": 2, "filters_2": 2, "batch_size": 16, "epochs": 2}
FEW_MAPS = {"pixels": 128, "test_pixels": 256, "train": 32, "validation": 8}


def runs(name):
    with connected() as client:
        return [run for run in client.search_runs([experiment_id(client)]) if run.info.run_name.startswith(name)]


def test_the_paper_network_from_a_stored_data_set_then_fine_tuned(home, tmp_path):
    data = radiocnn.simulate(tiny(maps=FEW_MAPS), out=tmp_path / "tiles.h5")
    model = radiocnn.train(tmp_path / "tiles.h5", network="paper", settings=SMALL_PAPER, out=tmp_path / "model")
    assert model.label == "tiles-paper/1"
    (run,) = runs("train")
    assert run.data.params["epochs"] == "2" and len(run.data.params["data_digest"]) == 24
    with connected() as client:
        assert len(client.get_metric_history(run.info.run_id, "val_loss")) == 2
        assert {"model", "calibration"} == {entry.path for entry in client.list_artifacts(run.info.run_id)}
    assert "Figure 6" in (tmp_path / "model" / "report.html").read_text("utf-8")
    counts = radiocnn.infer(radiocnn.mock_field(TINY).restored, tmp_path / "model")
    np.testing.assert_allclose(counts.table["n_std"][0], model.calibration.sigma[0] / model.tile_deg2, rtol=0.02)

    child = radiocnn.train(data, parent="tiles-paper@champion", settings={"epochs": 1, "learning_rate": 1e-9})
    assert (child.parent, child.label) == ("tiles-paper/1", "tiles-paper/2")
    np.testing.assert_allclose(child.network.weights[1], model.network.weights[1], atol=1e-6)


def test_tuning_nests_its_trials_survives_a_failure_and_resumes(home):
    options = {"network": "paper", "settings": SMALL_PAPER, "trials": 4, "name": "tuned", "algorithm": "hyperband"}
    options["space"] = {"kernel_size": [3, 5], "learning_rate": [1e-3, 1e6]}  # the second rate diverges

    def interrupt(step, done, total):
        if (step, done) == ("Tuning", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), radiocnn.progress(interrupt):
        radiocnn.tune(tiny(maps=FEW_MAPS), **options)
    assert len(runs("trial")) == 2
    (oracle,) = home.rglob("oracle.json")
    oracle.write_text("{")  # as a kill may leave it
    model = radiocnn.tune(tiny(maps=FEW_MAPS), **options)
    (parent,), trials = runs("tune"), runs("trial")
    assert len(trials) == 4  # and not 6: the first two were kept
    assert {trial.data.tags["mlflow.parentRunId"] for trial in trials} == {parent.info.run_id}
    outcomes = {(float(trial.data.params["learning_rate"]), trial.info.status) for trial in trials}
    assert outcomes == {(1e-3, "FINISHED"), (1e6, "FAILED")}
    best = min(
        (trial for trial in trials if trial.info.status == "FINISHED"),
        key=lambda trial: trial.data.metrics["validation_error"],
    )
    assert json.loads(model.settings)["kernel_size"] == int(best.data.params["kernel_size"])
    assert radiocnn.infer(radiocnn.mock_field(TINY).restored, "tuned@champion").meta["model"] == "tuned/1"


def test_bayesian_tuning_of_the_pooled_network_keeps_to_its_budget(home):
    recipe = tiny(maps={"train": 200, "test_pixels": 256})
    model = radiocnn.tune(
        recipe,
        space={"feature_floor": {"min": 1e-4, "max": 1e-2, "log": True}},
        budget="1ms",
        settings={"learned_filters": 0},
    )
    (trial,) = runs("trial")
    assert json.loads(model.settings)["feature_floor"] == float(trial.data.params["feature_floor"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"epoch": 3}}, "did you mean epochs"),
        ({"network": "big"}, "pooled, paper"),
        ({"name": "a/b"}, "cannot name"),
        ({"name": "emu-paper"}, "shipped"),
    ],
)
def test_bad_requests_are_refused_before_any_work(home, options, message):
    with pytest.raises(Refusal, match=message):
        radiocnn.train(TINY, **options)
    assert not home.exists()
