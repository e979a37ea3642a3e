"""The plain baselines in runs, evaluations and comparisons."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from adapting_helpers import BRIEF
from helpers import model_file
from labelled_helpers import prepared

import lmnb
from lmnb.dataset.labelled_storage import SavedSplit
from lmnb.dataset.row_texts import texts_of


def shouted(text):
    return text.upper()


def test_token_frequencies_are_those_of_the_training_text_on_the_validation_text(corpus):
    run = lmnb.train(model_file("causal"), corpus, **BRIEF)
    ids = {split: np.fromfile(corpus.path / f"{split}.bin", "<u2").tolist() for split in ("train", "val")}
    asked = {split: [token for place, token in enumerate(ids[split]) if place % 16] for split in ids}
    counts = Counter(asked["train"])

    def loss(tokens):
        extra, total = len(counts) / len(corpus.tokenizer), counts.total() + len(counts)
        return pytest.approx(-np.mean([math.log((counts[token] + extra) / total) for token in tokens]))

    assert run.record["baselines"]["token frequencies"]["val_loss"] == loss(asked["val"])
    assert lmnb.evaluate(run)["baselines"]["token frequencies"]["loss"] == loss(ids["val"][1:])
    assert run.record["verdict"].startswith("The model loses to a plain baseline")
    assert run.record["verdict"] in run._repr_html_() and "loses to" in (run.path / "model/README.md").read_text()
    assert "loses to" in repr(lmnb.compare([run])) and "token frequencies" in repr(run.scores())


@pytest.mark.parametrize("family", ["bert", "bart", "t5"])
def test_a_run_and_its_evaluation_have_the_same_baseline_on_the_same_gaps(family, pretrained):
    run = lmnb.Run(pretrained[family])
    found = lmnb.evaluate(run, pseudo_tokens=0) if family == "bert" else lmnb.evaluate(run)
    assert found["baselines"]["token frequencies"]["loss"] == pytest.approx(
        run.record["baselines"]["token frequencies"]["val_loss"]
    )


def test_a_classifier_is_held_against_the_majority_and_character_n_grams(capsys):
    """The tokenizer has no token for either emoji, so only the baseline that reads the text can tell them apart."""

    def rows(start, labels):
        texts = [f"film number {start + n} {'😍' if label == 'good' else '🤮'}" for n, label in enumerate(labels)]
        return pd.DataFrame({"text": texts, "label": labels})

    train, held = rows(0, ["good", "bad", "good"] * 20), rows(100, ["good"] * 2 + ["bad"] * 6)
    options = {"tokenizer": "bert-mini", "objective": "classify", "allow_unknown": 1}
    run = lmnb.train(model_file("classify"), train, val_data=held, **options, **BRIEF)
    expected = {"majority class": 0.25, "character n-grams": 1}

    assert {name: found["val_accuracy"] for name, found in run.record["baselines"].items()} == expected
    assert "loses to a plain baseline" in capsys.readouterr().err
    for data in (None, held):
        found = lmnb.evaluate(run, data, allow_unknown=1)
        assert {name: scores["accuracy"] for name, scores in found["baselines"].items()} == expected
        assert "loses to" in found["verdict"] and "character n-grams" in found._repr_html_()


@pytest.mark.parametrize(
    "text, label", [("target", "label"), ("category", "label"), ("review", "sentiment"), ("body", "class")]
)
@pytest.mark.parametrize("clean", ["pii", shouted])
def test_the_baseline_reads_the_text_that_the_model_does(text, label, clean):
    texts = [f"Write to number{n}@example.com about the film that we saw on day {n}." for n in range(20)]
    table = pd.DataFrame({text: texts, label: ["rather good", "bad"] * 10, "annotator": ["A", "B"] * 10})
    train = SavedSplit(f"{prepared(table, clean=clean, val_fraction=0).path}/train")
    arrays = train.arrays(rows := np.arange(20))
    seen = [train.tokenizer.decode(ids[mask == 1]) for ids, mask in zip(arrays["input_ids"], arrays["attention_mask"])]
    assert [text[:60] in whole for text, whole in zip(texts_of(train, rows), seen)] == [True] * 20
    assert min(map(len, texts_of(train, rows))) > 40
