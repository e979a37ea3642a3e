"""The errors of curating and exporting: each is met, and its advice is followed."""

import json
import random
import re
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from helpers import documents, refused, write_jsonl

import lmnb

TEXTS = [f"Щовесни річка номер {n} виходить з берегів і заливає луки." for n in range(10)]


@pytest.fixture
def prepare():
    return partial(lmnb.prepare, data=write_jsonl("a.jsonl", TEXTS), tokenizer="gpt2", val_fraction=0)


@pytest.mark.parametrize(
    "wrong, meant",
    [
        (lambda: refused("clean has no step", '"pii"'), ({"clean": "nfc,pi"}, {"clean": "nfc,pii"})),
        (lambda: refused("repeated_lines twice"), ({"clean": ["repeated_lines"] * 2}, {"clean": "repeated_lines"})),
        (lambda: refused("Norwegian needs its "), ({"language": ["uk", False]}, {"language": ["uk", "no"]})),
        (lambda: refused("identifier does not know", 'are "uk"'), ({"language": "ua"}, {"language": "uk"})),
        (lambda: refused("has no heuristic", '"digits"'), ({"quality": {"digit": 1}}, {"quality": {"digits": 1}})),
        (lambda: refused("To turn it off, pass 1"), ({"quality": {"digits": None}}, {"quality": {"digits": 1}})),
        (lambda: refused("thresholds by name, not"), ({"quality": 0.2}, {"quality": '{"digits": 0.2}'})),
        (lambda: refused("in keep cannot be called"), ({"keep": {"empty": len}}, {"keep": {"my empty": len}})),
        (
            lambda: refused(" has no effect without "),
            ({"line_repeats": 3}, {"line_repeats": 3, "clean": "repeated_lines"}),
        ),
        (lambda: refused("Your clean function failed on", "a.jsonl:1"), ({"clean": bool}, {"keep": bool})),
    ],
)
def test_a_wrong_option(prepare, wrong, meant):
    with wrong():
        prepare(**meant[0])
    assert len(documents(prepare(**meant[1]))) == 10


def test_a_language_that_nothing_is_in(prepare):
    with refused("The filters leave nothing", "found uk (10)"):
        prepare(language="ko", tokenizer="bpe")
    with refused("No document of", "found uk (10)"):
        prepare(language="ko")
    assert len(documents(prepare(language="uk", tokenizer="bpe"))) == 10


def test_a_threshold_that_drops_everything(prepare):
    with refused("No document of", "would keep them") as caught:
        prepare(quality={"digits": 0})
    assert len(documents(prepare(quality=json.loads(re.search("quality=({.*?})", str(caught.value))[1])))) == 10


def test_steps_of_a_corpus_on_labelled_rows():
    rows = pd.DataFrame({"text": TEXTS, "label": [0, 1] * 5})
    with refused("two similar rows may differ"):
        lmnb.prepare_labelled(rows, "gpt2", dedup="near")
    with refused("not for labelled rows"):
        lmnb.prepare_labelled(rows, "gpt2", clean="nfc,repeated_lines")
    assert len(lmnb.prepare_labelled(rows, "gpt2", clean="nfc", dedup=True, val_fraction=0)["train"]) == 10


def test_a_source_that_the_sheet_lacks(prepare):
    sheet = prepare().datasheet()
    with refused("sheet has no source", '"a.jsonl"'):
        sheet.funnel("a.json")
    assert sheet.funnel("a.jsonl").rows[0]["documents left"] == 10


def test_the_names_of_an_export(prepare):
    corpus = prepare()
    with refused("export needs a corpus"):
        lmnb.export("a.jsonl", "clean.jsonl.gz")
    with refused("An export cannot be called"):
        corpus.export("clean.csv")
    with refused("need a file each"):
        corpus.export("clean.jsonl", dropped="./clean.jsonl")
    with refused("is a folder or an input of the corpus"):
        corpus.export("a.jsonl", overwrite=True)
    Path("clean.jsonl.README.md").write_text("mine")
    with refused("exists already. Choose another name"):
        corpus.export("clean.jsonl")
    assert corpus.export("clean.jsonl", dropped="dropped.jsonl", overwrite=True).documents["train"] == 10


def test_inputs_that_have_changed_or_gone(prepare):
    corpus = prepare()
    shutil.move("a.jsonl", "original.jsonl")
    with refused("and they are not as they were", "a.jsonl"):
        corpus.export("clean.jsonl")
    write_jsonl("a.jsonl", [{"text": text, "id": 1} for text in TEXTS])
    with refused("and they are not as they were", "a.jsonl has changed"):
        corpus.export("clean.jsonl")
    assert corpus.export("clean.jsonl", data="original.jsonl").documents["train"] == 10


def test_objects_in_memory(prepare):
    objects = {"data": pd.DataFrame({"text": TEXTS}), "keep": {"one": lambda text: "1" in text}, "clean": str.lower}
    reopened, passed = lmnb.Corpus(prepare(**objects).path), {}
    for name, value in objects.items():
        with refused("Pass it to export as ", f"{name} was an object"):
            reopened.export("clean.jsonl", **passed)
        passed[name] = value
    assert reopened.export("clean.jsonl", **passed).documents["train"] == 1
    assert prepare(**objects).export("again.jsonl").documents["train"] == 1


def test_a_filter_that_does_not_repeat_itself(prepare):
    rng = random.Random(0)
    with refused("no longer give the documents that"):
        prepare(keep=lambda text: rng.random() < 0.5).export("clean.jsonl")
    assert not list(Path().glob("*clean*"))
    assert prepare(keep=lambda text: "1" in text, out="new").export("clean.jsonl").documents["train"] == 1
