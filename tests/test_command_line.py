import inspect
import json
import resource
import subprocess
import sys

import numpy as np
import pytest
import typer
from astropy.table import Table
from helpers import TINY_TOML, assert_refused, cli, tiny, write_fits

import radiocnn
from radiocnn import Refusal
from radiocnn.cli import app
from radiocnn.runtime.docstrings import entries


def test_inspect_prints_json(tmp_path):
    found = json.loads(cli("inspect", write_fits(tmp_path / "map.fits", without=["RESTFRQ"]), "--json").stdout)
    assert (found["shape"], found["frequency_hz"]) == ([160, 200], None)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["measure", "lost.fits"], ["lost.fits", "does not exist"]),
        (["measure", "cut.fits"], ["cut.fits", "truncated"]),
        (["pofd", "recipe.toml"], ["recipe.toml", "cannot be read as a FITS image"]),
        (["infer", "table.fits", "--model", "emu-paper"], ["table.fits", "holds no image"]),
        (["measure", "map.fits", "--residual", "shifted.fits"], ["shifted.fits", "pixel grid", "--residual"]),
        (["simulate", "recipe.toml"], ["recipe.toml", "maps.trian", "train"]),
        (["infer", "map.fits", "--model", "nothing@champion"], ["nothing@champion", "radiocnn models"]),
        (["stack", "map.fits", "table.fits"], ["table.fits", "no rows"]),
        (["pofd", "map.fits", "--frequency", "944"], ["--frequency", "unit"]),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_nothing(tmp_path, home, arguments, words):
    (tmp_path / "cut.fits").write_bytes(write_fits(tmp_path / "map.fits").read_bytes()[:50_000])
    write_fits(tmp_path / "shifted.fits", CRPIX1=90.0)
    Table({"ra": np.zeros(0), "dec": np.zeros(0)}).write(tmp_path / "table.fits")
    (tmp_path / "recipe.toml").write_text(TINY_TOML.format(train=1).replace("train", "trian"))
    before = set(tmp_path.iterdir())
    assert_refused(cli(*arguments, "--out", "out", cwd=tmp_path), *words)
    assert set(tmp_path.iterdir()) == before


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))


def test_a_recipe_too_large_for_a_memory_cap_is_refused(tmp_path):
    (tmp_path / "big.toml").write_text(TINY_TOML.format(train=1).replace("256", "8192"))
    result = cli("simulate", "big.toml", "--out", "a.h5", cwd=tmp_path, preexec_fn=cap_memory)
    assert_refused(result, "big.toml", "2.15 GB is the limit")


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["simulate", "--out", "a.h5"], "GB of disk"), (["simulate", "--fits", "a"], "GB of disk"), (["train"], "ulimit")],
)
def test_a_recipe_of_too_many_maps_is_refused_under_a_memory_cap(tmp_path, home, words, cause):
    (tmp_path / "many.toml").write_text(TINY_TOML.format(train=10**6).replace("256", "2560"))
    assert_refused(cli(*words, "many.toml", cwd=tmp_path, preexec_fn=cap_memory), cause)


def test_more_tiles_than_memory_holds_are_refused_before_training(home, monkeypatch):
    monkeypatch.setattr("radiocnn.runtime.limits.memory_bytes", lambda: 2e9)
    with pytest.raises(Refusal, match=r"GB of memory.*maps\.train"):
        radiocnn.train(tiny(maps={"train": 10**6}))


def test_a_missing_multinest_gets_one_sentence(tmp_path, monkeypatch):
    (tmp_path / "pymultinest.py").write_text("print('libmultinest.so: cannot open'); raise SystemExit(1)")
    assert_refused(
        cli("pofd", write_fits(tmp_path / "map.fits"), "--sampler", "multinest", "--out", "out", cwd=tmp_path),
        "micromamba",
    )


def test_models_lists_the_shipped_ones(home):
    assert "emu-paper" in cli("models").stdout
    assert not home.exists()


COMMANDS = {name: one for name, one in typer.main.get_command(app).commands.items() if name != "models"}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_its_functions_options_and_shows_their_defaults(name):
    function = getattr(radiocnn, name)
    parameters = inspect.signature(function).parameters
    options = {one.name: one for one in COMMANDS[name].params}
    for key, parameter in parameters.items():
        assert parameter.kind != parameter.VAR_KEYWORD
        if parameter.kind == parameter.KEYWORD_ONLY and key not in entries(function.__doc__, "Other Parameters"):
            assert options[key].help
            if type(parameter.default) in (str, int, float):
                assert f"[default: {parameter.default}]" in options[key].help


@pytest.mark.parametrize("name", [name for name in radiocnn.__all__ if name.islower()])
def test_a_public_function_documents_each_parameter(name):
    function = getattr(radiocnn, name)
    described = entries(function.__doc__) | entries(function.__doc__, "Other Parameters")
    assert set(described) == set(inspect.signature(function).parameters)
    assert ">>>" in function.__doc__


def test_help_imports_no_numerical_library():
    code = "import sys, radiocnn.cli; print(sorted({'numpy', 'astropy', 'scipy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
