"""Labelled rows: preparing them, and classifying."""

import json
from pathlib import Path

import datasets
import pandas as pd
import pytest
import torch
from helpers import command, weights, write_jsonl
from transformers import pipeline

import lmnb
from lmnb import LmnbError

WORDS = {"bad": "awful", "good": "lovely", "so-so": "plain"}
ROWS = [
    {"id": n, "review": f"Film {n} was {WORDS[label]}" + " indeed" * (n % 5), "label": label}
    for n, label in enumerate(list(WORDS) * 40)
]


@pytest.fixture
def reviews():
    return write_jsonl("reviews.jsonl", ROWS)


def test_the_splits_load_with_datasets_alone(reviews):
    write_jsonl(reviews, [*ROWS, {"review": " ", "label": "bad"}, {"review": "No label"}])
    result = lmnb.prepare_labelled(
        reviews, max_length=8, val_fraction=0.1, test_data=write_jsonl("test.jsonl", ROWS[:5]), out="out"
    )
    saved = datasets.load_from_disk("out")
    assert {name: len(split) for name, split in saved.items()} == {"train": 108, "validation": 12, "test": 5}
    assert sorted(saved["validation"]["label"][:].tolist()) == [0] * 4 + [1] * 4 + [2] * 4
    assert {r: n["documents"] for r, n in result.record["read"]["train"]["dropped"].items()} == {
        "no text": 1,
        "no label": 1,
    }

    row, stock = (
        saved["test"][0],
        lmnb.load_tokenizer("bert-mini").hf(ROWS[0]["review"], padding="max_length", max_length=8),
    )
    assert {name: value.tolist() for name, value in row.items()} == {**stock, "label": 0}
    assert row["input_ids"].dtype == torch.int64 and saved["test"][4]["input_ids"][-1] == 102
    assert saved["test"].with_format(None)[0]["review"] == ROWS[0]["review"]
    assert saved["test"].features["label"].names == list(WORDS)


def test_token_types_only_where_the_model_uses_them():
    frame = pd.DataFrame({"premise": ["A cat."] * 4, "hypothesis": list("abcd"), "label": [0, 1, 0, 1]})
    assert lmnb.prepare_labelled(frame, max_length=8)["train"][0]["token_type_ids"].tolist() == [0, 0, 0, 0, 0, 1, 1, 0]
    assert "token_type_ids" not in lmnb.prepare_labelled(frame, "FacebookAI/roberta-base")["train"].column_names


def test_a_datasets_own_splits_and_label_names_are_kept():
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["pos", "neg"]))
    labels = {"train": [0, 1] * 10, "test": [1, 0, -1]}
    parts = {
        n: datasets.Dataset.from_dict({"text": [f"{n} {i}" for i in range(len(y))], "label": y}, features)
        for n, y in labels.items()
    }
    datasets.DatasetDict(parts).save_to_disk("saved")
    Path("parquet").mkdir()
    for name, part in parts.items():
        part.to_parquet(f"parquet/{name}.parquet")

    for data in ("saved", "parquet", datasets.DatasetDict(parts)):
        result = lmnb.prepare_labelled(data, val_fraction=0)
        assert list(result) == ["train", "test"] and result["test"]["label"][:].tolist() == [1, 0]
        assert result["test"].features["label"].names == ["pos", "neg"]


def test_a_subset_is_seeded(reviews):
    first, again, other = (
        lmnb.prepare_labelled(reviews, subset=5, data_seed=seed, out=out)
        for seed, out in [(0, "a"), (0, "b"), (1, "c")]
    )
    assert [len(split) for split in first.values()] == [5, 5]
    assert first["train"].data["id"] == again["train"].data["id"] != other["train"].data["id"]


def test_the_command_fills_three_empty_folders_and_they_train(reviews, small):
    for name in ("tr", "va", "te"):
        Path(name).mkdir()
    folders = ["--train-dir", "tr", "--validation-dir", "va", "--test-dir", "te"]
    done = command("lmnb", "prepare-labelled", reviews, "--test-data", reviews, "--max-length", "16", *folders)
    assert done.returncode == 0, done.stderr
    assert [len(datasets.load_from_disk(name)) for name in ("tr", "va", "te")] == [114, 6, 120]
    assert "test_accuracy" in lmnb.train(**small | {"data": "tr", "val_data": "va", "test_data": "te"}).record["scores"]


def test_s3(s3, reviews, small, capsys):
    folders = {"train_dir": "s3://bucket/a/train", "validation_dir": "s3://bucket/b"}
    lmnb.prepare_labelled(reviews, max_length=16, **folders)
    assert len(datasets.load_from_disk("s3://bucket/b")) == 6
    lmnb.prepare_labelled(reviews, max_length=16, **folders)
    assert "Reusing" in capsys.readouterr().err

    lmnb.prepare_labelled(reviews, max_length=16, out="s3://bucket/all")
    assert lmnb.train(**small | {"data": "s3://bucket/all"}).record["data"]["rows"] == {"train": 114, "val": 6}


def test_a_folder_is_replaced_only_on_request(reviews):
    lmnb.prepare_labelled(reviews, out="out")
    with pytest.raises(LmnbError, match="val_fraction was 0.05 and is now 0"):
        lmnb.prepare_labelled(reviews, out="out", val_fraction=0)
    lmnb.prepare_labelled(reviews, out="out", val_fraction=0, overwrite=True)
    assert list(datasets.load_from_disk("out")) == ["train"] and not list(Path("out").glob("validation/*"))
    with pytest.raises(LmnbError, match="holds other files"):
        lmnb.prepare_labelled(reviews, out=".", overwrite=True)


@pytest.mark.parametrize(
    "rows, options, message",
    [
        ([{"text": "a", "stars": 1}], {}, "no column of labels.*label_column"),
        ([{"text": "a", "label": "x"}] * 2, {}, "nothing to learn"),
        ([{"text": "a", "label": [1, 2]}], {"multi_label": False}, "several labels in 1 row"),
        (ROWS, {"label_names": "a,b,c"}, "already have names"),
        ([{"text": "a", "label": n} for n in range(3)], {"label_names": "a,b"}, "label_names has 2 names"),
        (ROWS, {"test_data": pd.DataFrame({"text": ["a"], "label": ["god"]})}, "'god', which train lacks"),
        (ROWS, {"train_dir": "alone"}, "Pass validation_dir too"),
    ],
)
def test_mistakes(rows, options, message):
    with pytest.raises(LmnbError, match=message):
        lmnb.prepare_labelled(write_jsonl("a.jsonl", rows), **options)


@pytest.mark.slow
def test_a_classifier_learns_and_its_pipeline_answers_with_names(reviews, small):
    Path("small.json").write_text(json.dumps(json.loads(Path("small.json").read_text()) | {"hidden_size": 64}))
    pretrained = lmnb.train(**small)
    test = write_jsonl("test.jsonl", [*ROWS[:9], {"review": "Film 1 was lovely", "label": "bad"}])
    options = {"objective": "classify", "test_data": test, "block_size": 16, "batch_size": 8, "epochs": 15, "lr": 0.003}
    run = lmnb.train(pretrained, reviews, **options)

    assert run.record["scores"]["test_accuracy"] == 0.9
    assert run.record["scores"]["test_macro_f1"] == pytest.approx((6 / 7 + 6 / 7 + 1) / 3)
    assert run.record["examples"]["confusion"]["counts"] == [[3, 1, 0], [0, 3, 0], [0, 0, 3]]
    assert "lovely" in json.dumps(run.mistakes()[1].rows)
    assert pipeline("text-classification", str(run.path / "model"))("Film 7 was awful")[0]["label"] == "bad"

    prepared = lmnb.prepare_labelled(reviews, test_data=test, max_length=16)
    assert weights(lmnb.train(pretrained, prepared, batch_size=8, epochs=15, lr=0.003, out="again")) == weights(run)

    two = write_jsonl("two.jsonl", [row for row in ROWS if row["label"] != "bad"])
    assert lmnb.train(run, two, max_steps=1, batch_size=4).record["examples"]["confusion"]["labels"] == [
        "good",
        "so-so",
    ]


@pytest.mark.parametrize("model", ["distilbert/distilbert-base-uncased", "gpt-mini"])
@pytest.mark.slow
def test_other_models_classify(model, reviews):
    run = lmnb.train(model, reviews, label_column="label", block_size=16, batch_size=4, max_steps=1)
    assert (
        pipeline("text-classification", str(run.path / "model"))(["Fine", "Not fine"], batch_size=2)[1]["label"]
        in WORDS
    )


def test_splits_are_never_mixed_up(small):
    for name in ("train", "test"):
        write_jsonl(f"{name}.jsonl", ROWS)
    assert len(lmnb.prepare_labelled("t*.jsonl", out="both")["test"]) == 120
    lmnb.prepare_labelled("train.jsonl", out="one")
    with pytest.raises(LmnbError, match="has no test split"):
        lmnb.train(**small | {"data": "one", "test_data": "one"})
    with pytest.raises(LmnbError, match="is a test split"):
        lmnb.train(**small | {"data": "both/test"})
    with pytest.raises(LmnbError, match="one has pairs"):
        lmnb.prepare_labelled("train.jsonl", test_data=pd.DataFrame([{"text1": "a", "text2": "b", "label": "bad"}]))


def test_missing_numeric_labels_are_dropped():
    Path("a.csv").write_text("text,label\n" + "a,0\nb,1\nc,NA\n" * 3)
    result = lmnb.prepare_labelled(
        "a.csv", label_names=["no", "yes"], test_data=pd.DataFrame({"text": ["d"], "label": [-1]})
    )
    assert result.record["labels"] == ["no", "yes"] and "test" not in result
    assert [result.record["read"][s]["dropped"]["no label"]["documents"] for s in ("train", "test")] == [3, 1]
