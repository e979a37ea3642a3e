"""What a release has promised: its stored folders open, and its names stay. Never remake a fixture; add another."""

import inspect
import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, documents, stored_bytes

import lmnb
from lmnb.command import COMMANDS

FIXTURES = ROOT / "tests/fixtures"
ASKED = {"block_size": 16, "batch_size": 4, "max_steps": 6, "lr": 0.01, "precision": "fp32", "tf32": False}


@pytest.fixture
def stored():
    shutil.copytree(FIXTURES / "format-1", ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def test_a_corpus_opens_whole_and_is_reused(stored):
    corpus = lmnb.Corpus("corpus")
    texts = [json.loads(line)["text"] + "</s>" for line in Path("notes.jsonl").read_text("utf-8").splitlines()]
    assert corpus.verify() and corpus.fingerprint == stored["fingerprint"]
    assert sorted(map(corpus.tokenizer.decode, documents(corpus))) == sorted(texts)
    assert corpus._repr_html_() and corpus.plot()._repr_png_()
    assert lmnb.prepare("notes.jsonl", "corpus", out="corpus").manifest == corpus.manifest
    assert stored_bytes(lmnb.prepare("notes.jsonl", "corpus", out="again")) == stored_bytes(corpus)


def test_an_unfinished_run_is_found_and_resumes_to_the_same_losses(stored):
    (folder,) = Path("runs").iterdir()
    run = lmnb.train("model.json", "corpus", **ASKED)
    assert run.path.samefile(folder) and run.record["resumes"][-1]["step"] == 3
    assert run.metrics["loss"][1:].tolist() == pytest.approx(stored["losses"], rel=1e-4)
    assert run.record["scores"]["val_loss"] == pytest.approx(stored["val_loss"], rel=1e-4)


def test_a_finished_run_is_reused_shown_scored_and_compared(stored):
    run = lmnb.train("model.json", "corpus", **ASKED, out="finished")
    assert run.record["scores"]["val_loss"] == stored["val_loss"] and not run.record["resumes"]
    assert all(table.rows for table in (run.settings(), run.scores(), run.batch(), run.samples(), *run.data()))
    assert lmnb.evaluate(run, stride=16)["loss"] == pytest.approx(stored["val_loss"], abs=0.05)
    assert lmnb.compare([run, lmnb.reproduce(run).run]).table["val_loss"].tolist() == pytest.approx(
        [stored["val_loss"]] * 2, rel=1e-4
    )


def test_a_labelled_dataset_trains(stored):
    run = lmnb.train("model.json", "labelled", batch_size=4, max_steps=1)
    assert run.record["data"]["rows"] == stored["labelled_rows"]


def described(thing):
    """How `thing` can be called: the arguments that need no name, in order; the rest; and a class's own members."""
    parameters = inspect.signature(thing.__init__ if isinstance(thing, type) else thing).parameters.values()
    found = {
        "positional": [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "self"],
        "keywords": [p.name for p in parameters if p.kind is p.KEYWORD_ONLY],
    }
    return found | {"members": [name for name in vars(thing) if name[0] != "_"] if isinstance(thing, type) else []}


def interface():
    names = {name: described(getattr(lmnb, name)) for name in lmnb.__all__}
    return {name: {part: " ".join(words) for part, words in found.items() if words} for name, found in names.items()}


def test_the_public_names_and_options():
    """A failure here means a promise was broken, or a new name has yet to be added to interface.json."""
    assert interface() == json.loads((FIXTURES / "interface.json").read_text())
    assert {name.replace("-", "_") for name in COMMANDS} == {name for name in lmnb.__all__ if name.islower()} - {
        "load_tokenizer"
    }
