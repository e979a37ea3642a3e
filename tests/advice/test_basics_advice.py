"""The errors of options, settings, folders and the command."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, refused

import lmnb
from lmnb.command import _parse
from lmnb.config import read_settings
from lmnb.options import TrainOptions
from lmnb.provenance import require_fresh_export

PROJECT = ROOT / "tests/fixtures/c56e4d6"


def prepare(**more):
    return lmnb.prepare(PROJECT / "notes.jsonl", PROJECT / "tokenizer", **more)


def test_an_option_s_name():
    with refused('There is no option "', 'Did you mean "block_size"'):
        TrainOptions.of({"blocksize": 64})
    assert TrainOptions.of({"block_size": 64}).block_size == 64


@pytest.mark.parametrize(
    "name, wrong, advice, right",
    [
        ("block_size", "long", "Pass one like 128", 128),
        ("block_size", 1, "must be at least 2", 2),
        ("val_fraction", 1, "must be below 1", 0.9),
        ("optimizer", "adam", 'Did you mean "adamw"', "adamw"),
    ],
)
def test_an_option_s_value(name, wrong, advice, right):
    with refused(advice):
        TrainOptions(**{name: wrong})
    assert getattr(TrainOptions(**{name: right}), name) == right


def test_a_recipe():
    Path("recipe.yaml").write_text("dedup = true")
    with refused("It must be a YAML file of options"):
        prepare(recipe="recipe.yaml")
    Path("recipe.yaml").write_text("dedup: true")
    assert prepare(recipe="recipe.yaml").manifest["settings"]["dedup"]


def test_settings_are_mended_one_message_at_a_time(monkeypatch):
    monkeypatch.setenv("LMNB_SETTINGS", "absent.ini")
    with refused("LMNB_SETTINGS names ", "unset it"):
        read_settings()
    monkeypatch.delenv("LMNB_SETTINGS")
    Path("settings.ini").write_text("[LMNB]\nrun\n")
    with refused("is not a valid UTF-8 INI file"):
        read_settings()
    Path("settings.ini").write_text("[LMNB]\nrun = mine\n")
    with refused("Write [lmnb] or [preset NAME]"):
        read_settings()
    Path("settings.ini").write_text("[lmnb]\nrun = mine\n")
    with refused("has an unknown setting", 'Did you mean "runs"'):
        read_settings()
    Path("settings.ini").write_text("[lmnb]\nruns = mine\n")
    assert read_settings().folder("runs").name == "mine"


def test_an_option_that_cannot_apply():
    asked = {"model": str(PROJECT / "gpt.json"), "data": prepare(), "block_size": 16, "max_steps": 1}
    with refused(" cannot apply. Leave it out.", "already prepared, so dedup"):
        lmnb.train(**asked, dedup=True)
    assert lmnb.train(**asked).finished


def test_a_folder_that_is_taken():
    Path("mine").mkdir()
    Path("mine/thesis.tex").touch()
    with refused("and lmnb will not write among them"):
        prepare(out="mine")
    with refused("Cannot write to ", "Choose another folder with out"):
        prepare(out="mine/thesis.tex/corpus")
    prepare(out="new")
    with refused(" was made differently: ", "overwrite=True"):
        prepare(out="new", dedup=True)
    assert prepare(out="new", dedup=True, overwrite=True).manifest["settings"]["dedup"]


def test_a_record_that_cannot_be_read(monkeypatch):
    shutil.copytree(PROJECT / "finished", "run")
    record = json.loads(Path("run/run.json").read_bytes())
    Path("run/run.json").write_text("{")
    with refused("is damaged or is not lmnb's", "Restore it"):
        lmnb.Run("run")
    Path("run/run.json").write_text(json.dumps(record | {"format": 2}))
    with refused(", and this lmnb reads up to ", "Upgrade lmnb"):
        lmnb.Run("run")
    monkeypatch.setitem(vars(lmnb.training.run.RUNS), "format", 2)
    assert lmnb.Run("run").finished


def test_a_function_of_the_user_s():
    Path("rules.py").write_text("LIMIT = 9\ndef long(text):\n    return len(text) > LIMIT\n")
    with refused('Write it as "file.py:function"'):
        prepare(keep="rules.py")
    with refused(", not a function. Name a function"):
        prepare(keep="rules.py:LIMIT")
    assert prepare(keep="rules.py:long").manifest["identity"]["keep_digest"]


def test_a_notebook_that_differs_from_its_module():
    from nbdev.export import nb_export

    notebook = Path("nbs/01_errors.ipynb").absolute()
    for folder in ("nbs", "lmnb"):
        Path(folder).mkdir()
    shutil.copy(ROOT / "pyproject.toml", ".")
    notebook.write_text("<<<<<<< HEAD")
    with refused("is not a valid notebook"):
        require_fresh_export(Path("lmnb").absolute())
    shutil.copy(ROOT / "nbs/basics/01_errors.ipynb", notebook)
    with refused("so an edit would be ignored"):
        require_fresh_export(Path("lmnb").absolute())
    nb_export(notebook, Path("lmnb").absolute())
    require_fresh_export(Path("lmnb").absolute())
    assert Path("lmnb/errors.py").exists()


def test_the_command_s_words():
    with refused(" has no option ", 'Did you mean "--epochs"'):
        _parse(["train", "--epoch", "2"])
    with refused('" has no flag, and ', '"2" has no flag, and --data is given too'):
        _parse(["train", "gpt2", "2", "--data", "a.txt"])
    with refused('" has no flag, but ', "--model is given too") as caught:
        _parse(["train", "a.txt", "--model", "gpt2"])
    assert "a.txt" in str(caught.value)
    assert _parse(["train", "--model", "gpt2", "--data", "a.txt", "--epochs", "2"])[1] == {
        "model": "gpt2",
        "data": "a.txt",
        "epochs": "2",
    }
