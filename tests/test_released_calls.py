"""What the first release offered, and the calls in its manual, still work."""

import inspect
import json
import shlex
from pathlib import Path

import pytest
import typer

import radiocnn
from radiocnn.cli import app

RELEASED = json.loads((Path(__file__).parent / "golden" / "format-1" / "interface.json").read_text())


def test_no_name_is_gone():
    assert set(RELEASED["names"]) <= set(radiocnn.__all__)
    assert set(RELEASED["counts"]) <= set(dir(radiocnn.Counts))


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_a_function_takes_its_arguments_in_their_places(name):
    positional, keywords = RELEASED["signatures"][name]
    signature = inspect.signature(getattr(radiocnn, name))
    assert list(signature.bind(*positional, **dict.fromkeys(keywords)).arguments)[: len(positional)] == positional


@pytest.mark.parametrize("words", RELEASED["options"])
def test_a_command_takes_its_options(words):
    command = typer.main.get_command(app)
    for word in words.split():
        command = command.commands[word]
    taken = {
        flag: 0 if option.is_flag else option.nargs for option in command.params for flag in option.opts if "-" in flag
    }
    assert RELEASED["options"][words].items() <= taken.items()


class Called(Exception):
    pass


@pytest.mark.parametrize("line", RELEASED["command_lines"])
def test_a_command_line_reaches_its_function_with_every_value(line, monkeypatch):
    def stand_in(function):
        def record(*arguments, **options):
            raise Called(inspect.signature(function).bind(*arguments, **options).arguments)

        return record

    for name in RELEASED["signatures"].keys() - {"progress"}:
        monkeypatch.setattr(radiocnn, name, stand_in(getattr(radiocnn, name)))
    words = shlex.split(line)
    with pytest.raises(Called) as called:
        app(words, standalone_mode=False)
    assert all(word in str(called.value) for word in words[2:] if not word.startswith("--"))


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    radiocnn.mock_field(radiocnn.load_recipe("emu-paper").resized(pixels=384), split="train").write(tmp_path)
    (tmp_path / "restored.fits").rename("map.fits")
    names = {}
    exec("\n".join(RELEASED["python"]), names)
    assert names["counts"].draws.shape[1] == 10 and names["draws"].shape == (4000, 10)
