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


def interface():
    """Each public name's arguments with their defaults. After the star they need their names, and have no order."""
    found = {}
    for name in lmnb.__all__:
        thing = getattr(lmnb, name)
        parameters = inspect.signature(thing.__init__ if isinstance(thing, type) else thing).parameters.values()
        words = {
            p.name + f"={p.default!r}" * (p.default is not p.empty): p.kind for p in parameters if p.name != "self"
        }
        named = sorted(word for word, kind in words.items() if kind is inspect.Parameter.KEYWORD_ONLY)
        found[name] = [word for word in words if word not in named] + ["*", *named] * bool(named)
    return found


def test_the_public_names_and_options():
    """A failure here means that a promise was broken, or that something new has yet to be added to interface.json."""
    assert interface() == json.loads((FIXTURES / "interface.json").read_text())
    functions = {name for name in lmnb.__all__ if name.islower()} - {"load_tokenizer"}
    assert {name.replace("-", "_") for name in COMMANDS} == functions


def test_the_members_of_what_the_functions_return(stored):
    Path("recipe.yaml").write_text("stride: 16\n")
    corpus, run = lmnb.Corpus("corpus"), lmnb.Run("finished")
    for thing, members in [
        (corpus, "path manifest tokenizer fingerprint tokens lengths document plot verify"),
        (corpus.tokenizer, "path name vocab_size special hf encode encode_batch decode pieces save"),
        (run, "path record metrics tokenizer plot settings data batch scores samples mistakes"),
        (lmnb.BlockDataset(corpus, 8), "set_epoch"),
        (lmnb.Objective, "batch loss predictions samples show scores suits configure inspect conclude frame"),
        (lmnb.evaluate(run, recipe="recipe.yaml"), "hardest coloured samples scores plot"),
        (lmnb.compare(run), "table runs warnings failures scores folders plot"),
        (lmnb.reproduce(run), "run path identical first_step differences"),
    ]:
        assert [name for name in members.split() if not hasattr(thing, name)] == []
