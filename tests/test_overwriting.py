"""What ``--overwrite`` replaces, what it leaves, and that it says so before any work."""

import os
import shutil
import stat
from pathlib import Path

import pytest
from helpers import TINY_TOML, tiny, write_fits

import radiocnn
from radiocnn import Refusal
from radiocnn.runtime.output import whole
from radiocnn.workflows.delivery import Delivery

GOLDEN = Path(__file__).parent / "golden" / "format-1"
ONE_MAP = tiny(maps={"train": 1, "validation": 0, "calibration": 0, "test": 0}, sky={"population": 0.1})


def write(folder, *names, overwrite=False):
    with whole(folder, overwrite) as draft:
        draft.mkdir()
        for name in names:
            (draft / name).write_text("written")


def deliver(out, **shaping):
    return Delivery(out, True, shaping=shaping).deliver(radiocnn.Counts.read(GOLDEN / "result"))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def no_work():
    with radiocnn.progress(lambda step, done, total: pytest.fail(f"{step} began")):
        yield


@pytest.mark.parametrize("mode", [0o700, 0o2770])
def test_a_folder_keeps_its_mode_and_group(tmp_path, mode):
    group = 4321 if os.geteuid() == 0 else max(os.getgroups(), default=os.getegid())
    out = tmp_path / "out"
    out.mkdir()
    os.chown(out, -1, group)
    out.chmod(mode)
    for overwrite in (False, True):
        write(out, "a", overwrite=overwrite)
        assert (stat.S_IMODE(out.stat().st_mode), out.stat().st_gid) == (mode, group)
        assert (out / "a").stat().st_gid == (group if mode & stat.S_ISGID else os.getegid())


def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "a.h5").touch(0o600)
    with whole(tmp_path / "a.h5", overwrite=True) as draft:
        draft.write_text("new")
    assert stat.S_IMODE((tmp_path / "a.h5").stat().st_mode) == 0o600


def test_an_earlier_results_own_files_all_go(tmp_path):
    write(tmp_path / "out", "a", "b")
    write(tmp_path / "out", "a", overwrite=True)
    assert (tmp_path / "out" / "a").exists() and not (tmp_path / "out" / "b").exists()


def test_the_old_folder_comes_back_if_the_new_one_cannot_take_its_place(tmp_path, monkeypatch):
    write(tmp_path / "out", "a")
    before, replace = contents(tmp_path), os.replace

    def interrupted(source, target):
        if Path(target).name == "out":
            raise KeyboardInterrupt
        replace(source, target)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "out", "a", overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("name", ["fields.ecsv", "calibration.html", "notes/report.html"])
def test_a_users_file_under_one_of_our_names_is_not_ours(tmp_path, name, recorded):
    out = tmp_path / "out"
    write(out, "counts.ecsv") if recorded else shutil.copytree(GOLDEN / "result", out)
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    before = contents(out)
    with pytest.raises(Refusal, match=name.split("/")[0]):
        deliver(out)
    assert contents(out) == before


def test_a_users_own_table_of_counts_is_no_result(tmp_path):
    (tmp_path / "counts.ecsv").write_text("s_lo s_hi n")
    with pytest.raises(Refusal, match=r"holds counts\.ecsv"):
        deliver(tmp_path)


def test_folders_without_a_record_are_replaced_where_evidently_ours(tmp_path):
    jobs = {
        "result": deliver,
        "comparison": lambda out: radiocnn.compare([GOLDEN / "result"], out=out, overwrite=True),
        "maps": lambda out: radiocnn.simulate(ONE_MAP, fits=out, overwrite=True),
        "model": lambda out: radiocnn.export_model(GOLDEN / "paper", out, overwrite=True),
    }
    shutil.copytree(GOLDEN / "result", tmp_path / "result")
    shutil.copytree(GOLDEN / "pooled", tmp_path / "model")
    for name, job in jobs.items():
        job(tmp_path / name)
        (tmp_path / name / ".radiocnn.json").unlink()
        job(tmp_path / name)
        assert (tmp_path / name / ".radiocnn.json").exists()


def test_a_model_is_not_replaced_by_a_result(tmp_path):
    shutil.copytree(GOLDEN / "paper", tmp_path / "model")
    with pytest.raises(Refusal, match="holds a model"):
        Delivery(tmp_path / "model", overwrite=True)


@pytest.mark.parametrize("role", ["maps", "field_list", "listed", "catalogue", "prior_table", "mask"])
def test_an_input_is_never_replaced_even_if_we_wrote_it(tmp_path, role):
    write(tmp_path / "out", "counts.ecsv")
    (tmp_path / "link").symlink_to(tmp_path / "out" / "counts.ecsv")
    for file in (tmp_path / "out" / "counts.ecsv", str(tmp_path / "link")):
        given = {role: [None, file] if role in ("maps", "listed", "mask") else file}
        options, shaping = (given, {}) if role == "mask" else ({}, given)
        with pytest.raises(Refusal, match="is an input"):
            Delivery.of({"out": tmp_path / "out", "overwrite": True} | options | shaping)


def test_no_command_replaces_its_input(tmp_path, home, no_work):
    result, model = (shutil.copytree(GOLDEN / name, tmp_path / name) for name in ("result", "paper"))
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(TINY_TOML.format(train=1))
    for job in (
        lambda: radiocnn.simulate(recipe, out=recipe, overwrite=True),
        lambda: radiocnn.compare([result], out=result, overwrite=True),
        lambda: radiocnn.train(recipe, parent=model, out=model, overwrite=True),
        lambda: radiocnn.calibrate(str(model), out=model, overwrite=True),
    ):
        with pytest.raises(Refusal, match="is an input"):
            job()


def test_a_folder_with_other_files_is_refused_before_any_work(tmp_path, home, no_work):
    image = write_fits(tmp_path / "map.fits")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "notes.txt").write_text("mine")
    for job, first in ((radiocnn.measure, image), (radiocnn.train, ONE_MAP), (radiocnn.tune, ONE_MAP)):
        with pytest.raises(Refusal, match=r"notes\.txt"):
            job(first, out=tmp_path / "out", overwrite=True)
    with pytest.raises(Refusal, match="is a folder"):
        radiocnn.simulate(ONE_MAP, out=tmp_path / "out", overwrite=True)
    assert not home.exists()


def test_a_data_set_inside_its_folder_of_maps_is_refused_before_any_work(tmp_path, home, no_work):
    with pytest.raises(Refusal, match="side by side"):
        radiocnn.simulate(ONE_MAP, fits=tmp_path / "d", out=tmp_path / "d" / "t.h5")
    assert not any(tmp_path.iterdir())
