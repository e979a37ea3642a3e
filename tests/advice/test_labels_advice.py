"""The errors about labelled rows and about finding data: each is met, and its advice is followed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import model_file, refused, write_jsonl
from labelled_helpers import BRIEF, bytes_tokenizer, classifier, csv, prepared, table, trained

import lmnb

TWO = ["bad", "good"] * 10


def labels(data, **options):
    return prepared(data, **options).record["labels"]


def causal(data, **options):
    options = {"tokenizer": bytes_tokenizer(), "block_size": 16} | options
    return lmnb.train(model_file("causal"), data, **BRIEF | options)


@pytest.fixture
def text():
    return write_jsonl("text.jsonl", [f"the text number {n} of them" for n in range(20)])


def test_no_data():
    with refused("There are no labelled rows by default"):
        prepared(None)
    assert labels(table(TWO)) == ["bad", "good"]


def test_no_column_of_labels():
    data = table(TWO).rename(columns={"label": "stars"})
    with refused("Text files need a folder for each label", "stars"):
        prepared(data)
    assert labels(data, label_column="stars") == ["bad", "good"]

    for name in ("bad", "good"):
        Path("films", name).mkdir(parents=True)
        Path("films", f"{name}.txt").write_text(f"A {name} film.")
    with refused("Text files need a folder for each label"):
        prepared("films")
    for name in ("bad", "good"):
        Path("films", f"{name}.txt").rename(f"films/{name}/1.txt")
    assert labels("films") == ["bad", "good"]


def test_a_mapping_of_labels():
    data = table([{"score": n / 3, "similar": n % 2} for n in range(20)])
    with refused("holds a mapping, not a label", '"label.similar"'):
        prepared(data)
    assert labels(data, label_column="label.similar") == ["0", "1"]


def test_two_texts():
    data = table(TWO, "claim", evidence=table(TWO)["text"])
    with pytest.raises(lmnb.LmnbError, match="name the second with pair_column"):
        prepared(data)
    with refused("Correct pair_column", "evidence"):
        prepared(data, text_column="claim", pair_column="proof")
    assert prepared(data, text_column="claim", pair_column="evidence")["train"][0]["input_ids"].tolist().count(2) == 2


def test_scores():
    data = table([n / 5 for n in range(26)] * 2)
    with refused("so they look like scores"):
        prepared(data)
    assert len(labels(data, exact_labels=True)) == 26
    assert labels(data.assign(label=data["label"].map(round))) == list("012345")


def test_several_labels():
    data, test = table(["a", "b", "a,b"] * 3), table([["a", "b"], "a"], start=20)
    with refused("There are several labels in"):
        prepared(data, multi_label=False)
    assert labels(data, multi_label=True) == ["a", "b"]
    assert labels(data, on_error="skip") == ["a", "b"] and len(labels(data, exact_labels=True)) == 3
    with refused("There are several labels in"):
        prepared(table(["a", "b"]), test_data=test)
    assert len(prepared(table(["a", "b"]), test_data=test, on_error="skip")["test"]) == 1


def test_the_wrong_column_of_labels():
    data = table(TWO * 3, id=range(60), year=2020)
    with refused("so they are not classes"):
        prepared(data, label_column="id")
    with refused("Every training row has the label "):
        prepared(data, label_column="year")
    with refused("No training row is left"):
        prepared(data.assign(empty=None), label_column="empty")
    assert labels(data, label_column="label") == ["bad", "good"]


def test_label_names():
    with refused("Name each once"):
        prepared(table([0, 1, 2]), label_names="a,b")
    assert labels(table([0, 1, 2]), label_names="a,b,c") == ["a", "b", "c"]
    with refused("can only put those in another order"):
        prepared(table(TWO), label_names="yes,no")
    assert labels(table(TWO), label_names="good,bad") == ["good", "bad"]


def test_a_label_that_training_lacks():
    test = table(["good", "unsure"], start=50)
    with refused("which train lacks", 'missing_labels="unsure"'):
        prepared(table(TWO), test_data=test)
    assert len(prepared(table(TWO), test_data=test, missing_labels="unsure")["test"]) == 1


def test_pairs_in_one_split_only():
    test = table(["good"], "text1", text2="more")
    with refused("does not have the same text columns as train"):
        prepared(table(TWO), test_data=test)
    assert "test" in prepared(table(TWO, "text1", text2="other"), test_data=test)


def test_no_room_for_text():
    data = table(TWO, text_pair="more")
    with refused("is too short for a row's special tokens", "at least 5"):
        prepared(data, max_length=4)
    assert len(prepared(data, max_length=5)["train"][0]["input_ids"]) == 5


def test_a_column_of_splits():
    data = table(TWO, use=["train"] * 18 + ["test"] * 2)
    with refused("Correct split_column"):
        prepared(data, split_column="usage")
    assert len(prepared(data, split_column="use")["test"]) == 2
    with refused("A column of splits marks every row of data as"):
        prepared(table(TWO, split="test"))
    assert len(prepared(table(TWO, split="test"), split_column="")["train"]) == 18


@pytest.mark.slow
def test_a_tokenizer_without_special_tokens():
    bare, data = bytes_tokenizer("bare", False, ()), table(TWO, text_pair="more")
    with refused("has no special token to put between"):
        prepared(data, tokenizer=bare)
    assert labels(table(TWO).assign(text=data["text"] + " | more"), tokenizer=bare) == labels(data) == ["bad", "good"]
    with refused("classifier reads the end-of-text token"):
        trained(table(TWO), model=model_file("denoise"), tokenizer=bare)
    assert trained(table(TWO), model=model_file("denoise")).finished


def test_folders_for_the_splits():
    with refused("split has nowhere to go"):
        prepared(table(TWO), train_dir="a")
    with refused("must be different folders"):
        prepared(table(TWO), train_dir="a", validation_dir="a")
    assert prepared(table(TWO), train_dir="a", validation_dir="b").num_rows == {"train": 18, "validation": 2}


def test_overwrite_spares_what_the_call_starts_from():
    prepared(table(TWO), out="rows")
    with refused("split would replace"):
        prepared("rows/train", out="rows", overwrite=True)
    with refused("split would replace"):
        prepared(table(TWO), tokenizer="rows/validation/tokenizer", val_fraction=0, out="rows", overwrite=True)
    assert prepared("rows/train", out="other").num_rows == {"train": 16, "validation": 2}
    assert list(prepared(table(TWO), tokenizer="rows/train/tokenizer", val_fraction=0, out="rows", overwrite=True)) == [
        "train"
    ]


def test_a_damaged_or_unfinished_dataset():
    prepared(data := table(TWO), out="rows")
    record = Path("rows/train/labelled.json")

    record.write_text(json.dumps(json.loads(record.read_text()) | {"labels": ["good", "bad"]}))
    with pytest.raises(lmnb.LmnbError, match="is damaged.*repeat the call of prepare_labelled"):
        trained("rows")
    assert labels(data, out="rows") == ["bad", "good"]

    record.write_text(json.dumps(json.loads(record.read_text()) | {"finished": False}))
    with refused("is not a finished labelled dataset"):
        trained("rows")
    prepared(data, out="rows")

    record.write_bytes(bytes(record.stat().st_size))
    with refused("The record in "):
        prepared(data, out="rows")
    assert trained(prepared(data, out="rows", overwrite=True)).finished


@pytest.mark.slow
def test_prepared_splits_that_do_not_go_together():
    test = table(TWO[:2], start=50)
    rows, swapped = prepared(table(TWO), test_data=test), prepared(table(TWO), label_names="good,bad")
    train = rows.places["train"]
    with refused("Pass the train split as data"):
        trained(rows.places["test"])
    with refused("has other labels or another tokenizer than the training rows"):
        trained(train, val_data=swapped.places["validation"])
    with refused("data is a prepared dataset, so"):
        trained(train, test_data=test)
    with refused("the folder of one"):
        trained(train, test_data=swapped.path)
    with refused(". Leave tokenizer out."):
        trained(train, tokenizer=bytes_tokenizer("bare", False, ()))
    run = trained(train, val_data=rows.places["validation"], test_data=rows.places["test"], tokenizer=None)
    assert "test_accuracy" in run.record["scores"]


def test_test_data_needs_a_classifier():
    options = {"data": csv("rows.csv", table(TWO)), "test_data": csv("test.csv", table(TWO, start=50))}
    with refused("To learn the labels of a table", 'objective="classify"'):
        causal(**options)
    assert "test_accuracy" in causal(**options, objective="classify", block_size=32).record["scores"]
    assert causal("rows.csv").finished


@pytest.mark.slow
def test_what_a_classifier_cannot_learn_from(text):
    files = [csv("a.csv", table(TWO)), csv("b.csv", table(TWO, start=50))]
    with refused("Labelled rows cannot be mixed by weight"):
        trained(dict.fromkeys(files, 1))
    with refused("holds token ids without labels"):
        trained(lmnb.prepare(text, "bytes", workers=1))
    assert trained(files).record["data"]["rows"] == {"train": 38, "val": 2}


@pytest.mark.slow
def test_a_corpus_with_another_tokenizer(text):
    corpus = lmnb.prepare(text, bytes_tokenizer("other", False, ("eos",)), workers=1)
    with refused("Leave tokenizer out, or prepare the text again"):
        causal(corpus)
    assert causal(corpus, tokenizer=None).finished


@pytest.mark.slow
def test_a_bare_bin(text):
    with refused("Check the path, which counts from the working folder.", "ids.bin"):
        causal("ids.bin")
    np.arange(3, 200, dtype="<u2").tofile("ids.bin")
    with refused("so val_data must be one too"):
        causal("ids.bin", val_data=text)
    made = lmnb.prepare(text, "bytes", workers=1)
    assert "val_loss" in causal("ids.bin", val_data=made.files["train"]).record["scores"]


@pytest.mark.slow
def test_mixtures(text):
    other = shutil.copy(text, "other.jsonl")
    with refused("data is not valid JSON"):
        causal("{text.jsonl: 3}")
    with refused("must be a number of at least 0"):
        causal({text: -1})
    with refused("No part of data has a weight above 0"):
        causal({text: 0})
    with refused("Each part of a mixture has its own validation"):
        causal({text: 1}, val_data=other)
    plain = lmnb.prepare(text, "bytes", val_data=other, out="plain", workers=1).path
    framed = lmnb.prepare(other, "bytes", add_special_tokens=True, workers=1).path
    with refused("Only some parts of data were prepared with add_special_tokens"):
        causal({plain: 1, framed: 1})
    assert causal('{"plain": 3, "other.jsonl": 1}').finished


def test_labels_that_a_model_does_not_have():
    model, data = classifier(["no", "yes"]), table(["bad", "good", "unsure"])
    with refused("The data has the label", "data_labels"):
        lmnb.evaluate(model, data)
    with refused("data_labels must name each"):
        lmnb.evaluate(model, data, data_labels="bad")
    assert lmnb.evaluate(model, data, data_labels="bad,good", missing_labels="unsure")["rows"] == 2
    with refused("The data has the label", 'on_error="skip"'):
        lmnb.evaluate(model, table(["no", ["no", "yes"]]))
    assert lmnb.evaluate(model, table(["no", ["no", "yes"]]), on_error="skip")["rows"] == 1


@pytest.mark.slow
def test_rows_that_a_model_cannot_be_scored_on(text):
    model, data = classifier(["bad", "good"]), table(TWO)
    with refused("was made with another tokenizer than the model's"):
        lmnb.evaluate(model, prepared(data, tokenizer=bytes_tokenizer("bare", False, ())))
    with refused("is a classifier. Pass a table"):
        lmnb.evaluate(model, lmnb.prepare(text, model, workers=1))
    with refused("split to score "):
        lmnb.evaluate(model)
    with refused("has no row with both a text and a label"):
        lmnb.evaluate(model, data.assign(label=None, gold=TWO))
    with pytest.raises(lmnb.LmnbError, match="row 1: 'bad' is not a number"):  # a head of one output predicts numbers
        lmnb.evaluate(classifier(["score"], "regressor"), data)
    assert lmnb.evaluate(model, data.assign(label=None, gold=TWO), label_column="gold")["rows"] == 20

    rows = prepared(pd.DataFrame({"text": ["a" * 18, "b"], "label": TWO[:2]}))
    with refused("Pass that as block_size", "rows of 20 tokens"):
        lmnb.evaluate(model, rows, block_size=8)
    assert lmnb.evaluate(model, rows, block_size=20)["rows"] == 2
