"""A project that release c56e4d6 left behind: the same calls find its folders, reuse them and finish its runs."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ROOT

import lmnb
from lmnb.models.loading import find_model
from lmnb.training.devices import device_kind

PROJECT = ROOT / "tests/fixtures/c56e4d6"
EXPECTED = json.loads((PROJECT / "expected.json").read_text())
CALLS = EXPECTED["calls"]
STORED = [name for name, call in CALLS.items() if call["function"] != "train"]
UNFINISHED = [name for name, call in CALLS.items() if call.get("status") in ("running", "stopped")]


@pytest.fixture(autouse=True)
def project(elsewhere):
    shutil.copytree(PROJECT, ".", dirs_exist_ok=True)


def ask_again(name):
    call = CALLS[name]
    if "mine.py" in json.dumps(call["arguments"]) and sys.version_info[:2] != (3, 11):
        pytest.skip("a function is identified by its bytecode, and the project was made with Python 3.11")
    return getattr(lmnb, call["function"])(**call["arguments"])


def files(*folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths if path.suffix != ".pyc"}


@pytest.mark.parametrize("name", STORED)
def test_what_was_prepared_is_found_and_nothing_is_written(name):
    before, call = files("."), CALLS[name]
    found = ask_again(name)
    assert Path(found.path).samefile(call["path"]) and files(".") == before
    if call["function"] == "prepare_labelled":
        assert json.loads(Path(found.path, "train/labelled.json").read_text())["digest"] == call["digest"]
    else:
        assert found.fingerprint == call["fingerprint"]
    assert call["function"] != "prepare" or found.verify()


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_run_is_found_and_ends_as_the_release_ended_it(name):
    prepared, call = files("data", "corpus", "tokenizer"), CALLS[name]
    run = ask_again(name)
    assert run.path.samefile(call["path"]) and files("data", "corpus", "tokenizer") == prepared
    assert run.record["status"] == "finished"
    assert run.record["resumes"][-1]["step"] == (3 if call["status"] == "stopped" else 0)
    if device_kind() == "cpu":  # a GPU draws other dropout
        assert run.metrics["loss"][1:].tolist() == pytest.approx(call["losses"], rel=1e-5)
        assert {name: run.record["scores"][name] for name in call["scores"]} == pytest.approx(call["scores"], rel=1e-5)


@pytest.mark.parametrize("name", ["finished", "finished with out"])
def test_a_finished_run_is_reused(name):
    before, run = files("."), ask_again(name)
    assert run.path.samefile(CALLS[name]["path"]) and run.record["scores"] == CALLS[name]["scores"]
    assert files(".") == before


@pytest.mark.parametrize("name", ["finished", "finished with out"])
def test_a_finished_run_is_shown_and_replayed(name):
    run = lmnb.Run(CALLS[name]["path"])
    assert run._repr_html_() and all(table.rows for table in (run.settings(), run.scores(), run.batch(), *run.data()))
    again = lmnb.reproduce(run).run
    assert again.record["settings"]["precision"] == "fp32"
    if device_kind() == "cpu":
        assert again.metrics["loss"][1:].tolist() == pytest.approx(CALLS[name]["losses"], rel=1e-5)


def test_the_presets_keep_the_fingerprints_that_name_their_runs():
    assert {name: find_model(name).fingerprint for name in EXPECTED["presets"]} == EXPECTED["presets"]
