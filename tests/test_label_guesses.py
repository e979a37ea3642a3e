"""Labels, columns and splits are read rightly, and each guess is said until an option settles it."""

import io
import json
import resource
import shutil
import signal
import tarfile
from pathlib import Path

import datasets
import pandas as pd
import pytest
import torch
from helpers import ROOT, SHAPES, model_file, write_jsonl
from labelled_helpers import BRIEF, bytes_tokenizer, classifier, csv, prepared, rows_of, said, table, trained
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

import lmnb
from lmnb import LmnbError
from lmnb.dataset import labelled_storage
from lmnb.dataset.data_record import data_notes, score_warnings

TWO = ["bad", "good"] * 20


def stored(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "labels",
    [[-1, 1], [-1, 0, 1], [-2, -1, 0, 1, 2], ["+", "-"], ["none", "racism"], ["Sci/Tech", "Arts, Culture", "World"]]
    + [["positive", "very positive"], [True, False], list(range(25)), ["A", "A-", "A+"], ["[0, 5)", "[5, 9)"]],
)
def test_sound_labels_are_all_classes_and_get_no_note(labels):
    result = prepared(csv("rows.csv", table(labels * 4)))
    assert set(result.record["labels"]) == set(map(str, labels)) and said(result) == ""


@pytest.mark.parametrize(
    "classes, mark", [([0, 1, 2], -1), ([0, 1], -100), (["yes", "no"], "-"), (["a", "b"], "nan"), ([1, 2], "?")]
)
def test_a_rare_mark_is_no_class_unless_that_is_asked_for(classes, mark):
    data = table(classes * 30 + [mark])
    guessed, named, exact = (prepared(data, **o) for o in ({}, {"missing_labels": [mark]}, {"exact_labels": True}))
    assert guessed.record["digest"] == named.record["digest"] and len(guessed.record["labels"]) == len(classes)
    assert f'missing_labels="{mark}"' in said(guessed) and said(named) == "Dropped 1 row of train: no label."
    assert str(mark) in exact.record["labels"] and said(exact) == ""


def test_a_frequent_mark_stays_a_class_with_a_note():
    result = prepared(table(["EU", "NA", "SA"] * 5))
    assert "NA" in result.record["labels"] and "'NA', in 5 training rows, is taken for a class" in said(result)


def test_the_advice_for_the_label_none_survives_the_options():
    data = table(["a", "b", "None"] * 5)
    assert 'missing_labels="None,"' in said(prepared(data))
    assert prepared(data, missing_labels="None,").record["labels"] == ["a", "b"]


def test_spellings_of_one_label_are_one_class_in_every_split():
    data, test = table(["Not good", "not_good", "not_good", "Good", "Good", "GOOD"]), table(["good"], start=9)
    result = prepared(data, test_data=test, val_fraction=0)
    assert result.record["labels"] == ["Good", "not_good"] and rows_of(result, "test")[0][1] == "Good"
    assert result["train"]["label"][:].tolist() == [1, 1, 1, 0, 0, 0] and "exact_labels" in said(result)
    assert len(prepared(data, exact_labels=True).record["labels"]) == 4


@pytest.mark.parametrize("both", ["a,b", "b|a", "b; a", "a b", "['a', 'b']", "['a' 'b']", ["a", "b"], "{'a', 'b'}"])
def test_several_labels_are_found_however_they_are_written(both):
    assert prepared(data := table(["a", "b", both] * 2)).record["labels"] == ["a", "b"]
    with pytest.raises(LmnbError, match="several labels in 2 rows"):
        prepared(data, multi_label=False)


def test_a_list_of_one_label_is_that_label():
    assert rows_of(prepared(table([["a"], "['b']", []]), val_fraction=0)) == rows_of(
        prepared(table(["a", "b"]), val_fraction=0)
    )


@pytest.mark.parametrize("labels", [[0.5, 1, 1.5, 2], list(range(0, 100, 4))])
def test_numbers_that_may_be_scores_get_a_note(labels):
    assert "may be scores" in said(prepared(table(labels * 3)))
    assert said(prepared(table(labels * 3), exact_labels=True)) == ""


@pytest.mark.parametrize(
    "first, second", [("question", "passage"), ("text", "text_pair"), ("Sentence_A", "Sentence_B")]
)
def test_both_texts_of_a_usual_pair_are_seen(first, second):
    result = prepared(table(TWO, first, **{second: "the other"}), val_fraction=0)
    ids = result["train"][0]["input_ids"]
    assert lmnb.load_tokenizer("bytes").decode(ids[ids != 1]) == "<s>the film number 0 of them</s>the other</s>"
    assert said(result) == ""


def test_guessed_columns_are_said_once_until_they_are_named():
    data = table(TWO, "tweet", category=1, url="https://example.org/a/b", when=[f"2020-01-{n}" for n in range(40)])
    files = [csv("a.csv", data), csv("b.csv", data)]
    assert [note.split('"')[1] for note in prepared(files).record["notes"]] == ["label", "tweet"]
    assert said(prepared(files, text_column="tweet", label_column="label")) == ""


@pytest.mark.parametrize("title", ["a title of number {}", "第{}個很長的電影標題"])
def test_a_second_text_that_is_left_out_is_said(title):
    data = table(TWO, title=[title.format(n) for n in range(40)])
    assert 'pair_column="title"' in said(prepared(data))
    assert said(prepared(data, pair_column="title")) == said(prepared(data, pair_column="")) == ""


def test_a_dataset_in_memory_with_other_names_for_its_classes_is_another():
    rows = datasets.Dataset.from_pandas(table([0, 1] * 4).astype({"label": int}))
    for names in (["no", "yes"], ["yes", "no"], ["no", "yes"]):
        assert prepared(rows.cast_column("label", datasets.ClassLabel(names=names))).record["labels"] == names
    assert len(list(Path("data/corpora").iterdir())) == 2


@pytest.mark.slow
def test_held_out_data_without_a_train_split():
    csv("held/dev.csv", table(TWO[:2], start=50)), csv("held/test.csv", table(TWO[:3], start=60))
    assert prepared(table(TWO), val_data="held", test_data="held").num_rows == {"train": 40, "validation": 2, "test": 3}
    assert lmnb.evaluate(classifier(["bad", "good"]), "held")["rows"] == 2


def test_nested_columns_and_fasttext_lines():
    rows = [{"doc": {"body": f"text {n}"}, "gold": {"name": label, "score": n}} for n, label in enumerate(TWO)]
    nested = prepared(write_jsonl("a.jsonl", rows), text_column="doc.body", label_column="gold.name")
    Path("a.txt").write_text("".join(f"__label__{label} text {n}\n" for n, label in enumerate(TWO)))
    assert nested.record["digest"] == prepared("a.txt").record["digest"]
    assert "gold.name" not in nested["train"].column_names


def label_folders(root, *paths):
    for path in (Path(root, path) for path in paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{path.stem} text")
    return root


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("train, test", [("train", "test"), ("news-bydate-train", "news-bydate-test")])
def test_a_folder_for_each_label(train, test, packed):
    files = [f"{train}/pos/1.txt", f"{train}/neg/2", f"{train}/unsup/3.txt", f"{train}/urls.txt", f"{test}/neg/4.txt"]
    data = label_folders("films", *files, "README")
    if packed:
        with tarfile.open(data := "films.tar.gz", "w:gz") as archive:
            archive.add("films")
    result = prepared(data, val_fraction=0)
    assert sorted(rows_of(result)) == [("1 text", "pos"), ("2 text", "neg")]
    assert rows_of(result, "test") == [("4 text", "neg")] and "urls.txt" in said(result)


def test_a_text_that_moves_to_another_label_makes_another_dataset():
    before = prepared(label_folders("films", "a/1.txt", "a/2.txt", "b/3.txt"), val_fraction=0)
    Path("films/a/2.txt").rename("films/b/2.txt")
    assert rows_of(before)[1] == ("2 text", "a") and rows_of(prepared("films", val_fraction=0))[1] == ("2 text", "b")


@pytest.mark.slow
def test_a_table_that_is_partitioned_by_label():
    table(TWO).to_parquet("parts", partition_cols=["label"])
    assert sorted(rows_of(prepared("parts", val_fraction=0))) == sorted(zip(table(TWO)["text"], TWO))


@pytest.mark.parametrize("column, options", [("split", {}), ("Set", {}), ("use", {"split_column": "use"})])
@pytest.mark.slow
def test_a_column_of_splits_holds_its_rows_out(column, options):
    data = csv("all.csv", table(TWO * 30, **{column: ["train"] * 1190 + ["Dev"] * 4 + ["test"] * 6}))
    result = prepared(data, max_length=40, **options)
    assert result.num_rows == {"train": 1190, "validation": 4, "test": 6}
    assert ("6 rows for test" in said(result)) != bool(options)


@pytest.mark.parametrize(
    "column, values, held",
    [
        ("is_valid", [False, False, False, True], {"validation": 10}),
        ("is_valid", [True, True, True, False], {}),
        ("Usage", ["Training", "Training", "PublicTest", "PrivateTest"], {"test": 20}),
        ("dataset", ["dev.to", "news", "blogs", "news"], {}),
    ],
)
def test_other_columns_mark_splits_only_if_they_also_mark_training(column, values, held):
    result = prepared(table(TWO, **{column: values * 10}), val_fraction=0)
    assert result.num_rows == {"train": 40 - sum(held.values()), **held}


@pytest.mark.slow
def test_a_column_of_splits_in_training_and_scoring():
    data = csv("all.csv", table(TWO, split=["train"] * 30 + ["dev"] * 4 + ["test"] * 6))
    assert len(prepared(data, split_column="", val_fraction=0)["train"]) == 40
    assert prepared(data, test_data=data).num_rows == {"train": 30, "validation": 4, "test": 6}
    run = trained(data)
    assert [lmnb.evaluate(run, data, split=split)["rows"] for split in (None, "test", "train")] == [4, 6, 30]


def test_held_out_rows_that_training_has_are_counted_everywhere(capsys):
    test = pd.concat([table(TWO[:3]).assign(text=lambda rows: rows["text"].str.upper()), table(["bad"], start=99)])
    run = trained(csv("train.csv", table(TWO)), test_data=csv("test.csv", test), val_fraction=0, corpus_out="rows")
    (warning,) = score_warnings(run.record["data"])
    assert warning.startswith("3 of the 4 test rows (75.0%)") and warning in data_notes(run.record["data"])
    assert warning in capsys.readouterr().err and "3 of the 4 test rows" in (run.path / "model/README.md").read_text()
    assert warning in str([part.rows for part in run.data()]) and warning in lmnb.evaluate(run)["notes"]
    assert "5 of the 5 scored rows" in " ".join(lmnb.evaluate(run, table(TWO[:5]))["notes"])

    capsys.readouterr()
    assert warning in said(prepared("train.csv", test_data="test.csv", val_fraction=0, out="rows"))
    assert capsys.readouterr().err.count(warning) == 1


@pytest.mark.slow
def test_splits_that_were_prepared_apart_are_compared_too():
    first, second = prepared(table(TWO), val_fraction=0), prepared(table(TWO, start=99), test_data=table(TWO[:2]))
    run = trained(first, test_data=second.places["test"], tokenizer=None)
    assert score_warnings(run.record["data"])[0].startswith("2 of the 2 test rows")


def test_dedup_drops_training_copies_and_keeps_the_usual_label():
    copies = pd.DataFrame({"text": ["so so"] * 3, "label": ["good", "bad", "bad"]})
    data, test = pd.concat([table(TWO), copies, table(TWO[:2])]), pd.concat([table(["good"])] * 2)
    result = prepared(data, test_data=test, dedup=True, val_fraction=0)
    assert rows_of(result) == [*zip(table(TWO)["text"][1:], TWO[1:]), ("so so", "bad")] and len(result["test"]) == 2
    assert result.record["shared"] == {"test": 0} and "different labels were found for 1 training text" in said(result)
    assert trained(data, test_data=test, dedup=True, val_fraction=0).record["data"]["rows"]["train"] == 40


def test_exclude_drops_rows_that_overlap_in_either_text():
    passage = "the quick brown fox jumps over the lazy dog and runs far away into the hills"
    data = table(TWO, "premise", hypothesis=[f"Well, {passage}, he said"] + ["nothing"] * 39)
    benchmark = write_jsonl("benchmark.jsonl", [passage, data["premise"][5]])
    result = prepared(data, exclude=benchmark, exclude_tokens=8, val_fraction=0)
    assert len(result["train"]) == 38 and "lazy dog" in result.record["read"]["train"]["samples"]["exclude"][0]["text"]
    write_jsonl(benchmark, [passage])
    assert len(prepared(data, exclude=benchmark, exclude_tokens=8, val_fraction=0)["train"]) == 39


def test_the_checks_of_a_corpus_are_made():
    Path("empty.jsonl").touch()
    Path("a.jsonl").write_text('{"text": "你 </s> a b c d e f", "label": 0}\n{"text"\n{"text": "B", "label": 1}\n')
    notes = said(lmnb.prepare_labelled(["empty.jsonl", "a.jsonl"], on_error="skip", out="rows"))
    for phrase in ("empty.jsonl holds no records", "The first: a.jsonl, line 2", "are unknown", "upper case"):
        assert phrase in notes
    with pytest.raises(LmnbError, match="raise allow_unknown"):
        lmnb.prepare_labelled(["empty.jsonl", "a.jsonl"], on_error="skip", out="rows", allow_unknown=0.01)


def test_a_boundary_is_no_unknown_token():
    path = Path(bytes_tokenizer("bare", False), "tokenizer_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"unk_token": "</s>"}))
    assert prepared(table(TWO, text_pair="a"), tokenizer="bare").record["unknown_rate"] == 0


def test_special_tokens_are_parsed_on_request():
    data = pd.DataFrame({"text": ["a</s>b", "c"], "label": [0, 1]})
    found = [
        prepared(data, special_tokens=mode)["train"][0]["input_ids"].tolist().count(2) for mode in ("text", "parse")
    ]
    assert found == [1, 2]


@pytest.mark.parametrize("kind", ["frameless", "sentencepiece"])
def test_a_pair_has_a_boundary_which_the_saved_model_keeps(kind, jsonl):
    tokenizer = bytes_tokenizer("bare", False) if kind == "frameless" else lmnb.train_tokenizer(jsonl, kind, 400)
    pairs = pd.DataFrame(
        {"premise": ["the list", "the"], "hypothesis": [" is empty", " list is empty"], "label": [0, 1]}
    )
    rows = prepared(pairs, tokenizer=tokenizer, val_fraction=0)
    ids = [row["input_ids"][row["attention_mask"] == 1].tolist() for row in rows["train"]]
    run = trained(rows, model=model_file("causal"), tokenizer=None, batch_size=2)
    assert (
        ids[0] != ids[1]
        and AutoTokenizer.from_pretrained(run.path / "model")("the list", " is empty").input_ids == ids[0]
    )


@pytest.mark.parametrize("roles", [("bos", "pad", "eos"), ("eos",)])
def test_bart_classifies_with_a_tokenizer_that_adds_no_end(roles):
    data = table(TWO).assign(text=lambda rows: [text[: 5 + n] + str(n) for n, text in enumerate(rows["text"])])
    test = data[:6].assign(text=["a", "bb", "ccc", "dddd", "e", "f"])
    tokenizer = bytes_tokenizer("bare", False, roles)
    run = trained(data, model=model_file("denoise"), tokenizer=tokenizer, test_data=test, block_size=16, lr=0.05)

    answer = pipeline("text-classification", str(run.path / "model"), top_k=None)
    scores = [{a["label"]: a["score"] for a in answer(text)[0]}[label] for text, label in test.to_numpy()]
    losses = [run.record["scores"]["test_loss"], lmnb.evaluate(run, test)["loss"]]
    assert losses == pytest.approx([-torch.tensor(scores).log().mean().item()] * 2, rel=1e-5)


@pytest.mark.parametrize(
    "shape, known",
    [
        ("classify", ["Good", "SO_SO", "bad"]),
        ("causal", ["goodness", "other", "badness"]),
        ("denoise", ["good", "so-so", "bad"]),
    ],
)
def test_a_trained_head_keeps_the_meaning_of_its_classes(shape, known, capsys):
    model = classifier(known, shape=SHAPES[shape])
    run = lmnb.train(model, table(["bad", "good", "so-so"] * 4), lr=1e-12, **BRIEF)
    ids = torch.tensor([[0, 70, 80, 2]])
    before, after = (
        AutoModelForSequenceClassification.from_pretrained(m)(ids).logits for m in (model, run.path / "model")
    )
    torch.testing.assert_close(after, before[:, [2, 0, 1]])
    assert not torch.allclose(after, before) and "trained head" in " ".join(run.record["notes"])
    assert "trained head" in capsys.readouterr().err


def test_scoring_says_when_it_matches_numbers_to_names():
    model, data = classifier(["Good", "Bad"]), table([0, 1, 1])
    guessed, settled = lmnb.evaluate(model, data), lmnb.evaluate(model, data, data_labels="0,1")
    by_name = lmnb.evaluate(model, table(["GOOD", "bad", "bad"]))
    assert guessed["loss"] == settled["loss"] == by_name["loss"]
    assert ["0 for Good" in " ".join(result["notes"]) for result in (guessed, settled, by_name)] == [True, False, False]


@pytest.mark.slow
def test_training_on_the_text_of_a_labelled_table_is_said_unless_it_was_asked_for():
    options = {"data": csv("rows.csv", table(TWO)), "tokenizer": bytes_tokenizer(), "block_size": 16} | BRIEF
    runs = [lmnb.train(model_file("causal"), objective=name, out=name, **options) for name in ("auto", "causal")]
    assert ['objective="classify"' in " ".join(data_notes(run.record["data"])) for run in runs] == [True, False]


@pytest.mark.parametrize(
    "name",
    ["train/data-00000-of-00001.arrow", "validation/data-00000-of-00001.arrow", "train/state.json"]
    + ["train/tokenizer/tokenizer.json", "dataset_dict.json"],
)
@pytest.mark.parametrize("how", ["changed", "deleted"])
@pytest.mark.slow
def test_a_damaged_dataset_is_made_again(name, how):
    prepared(data := csv("rows.csv", table(TWO)), out="rows")
    whole, path = stored("rows"), Path("rows", name)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content) if how == "changed" else path.unlink()
    prepared(data, out="rows")
    assert stored("rows") == whole


def test_damage_to_a_dataset_of_the_release_is_noticed():
    shutil.copytree(ROOT / "tests/fixtures/c56e4d6/rows", "rows")
    path = Path("rows/train/data-00000-of-00001.arrow")
    ids = labelled_storage.SavedSplit("rows/train").parts["input_ids"][0][0].copy()
    path.write_bytes(path.read_bytes().replace(ids.tobytes(), ids[::-1].tobytes()))
    with pytest.raises(LmnbError, match="is damaged"):
        trained("rows", tokenizer=None)


def test_a_full_disk_leaves_the_old_dataset_and_the_users_files():
    prepared(table(TWO), out="rows")
    for name in ("notes.txt", "train/data-mine.arrow"):
        Path("rows", name).write_text("mine")
    before, limits = stored("rows"), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(LmnbError, match="Free some space"):
            prepared(table(TWO * 20), out="rows", overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert stored("rows") == before
    assert len(prepared(table(TWO * 20), out="rows", overwrite=True)["train"]) == 760
    assert Path("rows/notes.txt").exists() and Path("rows/train/data-mine.arrow").exists()


@pytest.mark.parametrize("moves", range(0, 12, 2))
@pytest.mark.slow
def test_an_interrupted_replacement_never_passes_for_a_dataset(moves, monkeypatch):
    old, left, move = prepared(table(TWO), out="rows").record["digest"], iter(range(moves)), labelled_storage._move_in

    def interrupted(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        move(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(labelled_storage, "_move_in", interrupted)
        prepared(table(TWO * 2), out="rows", overwrite=True)
    record = labelled_storage.record_in("rows/train")
    assert (record["finished"], record["digest"] == old) == (moves == 0, moves == 0)
    assert prepared(table(TWO * 2), out="rows", overwrite=True).num_rows == {"train": 76, "validation": 4}


def test_splits_that_are_saved_inside_the_data_are_not_read_as_data():
    csv("data/rows.csv", table(TWO))
    first, again = (prepared("data", train_dir="data/a", validation_dir="data/b") for _ in range(2))
    assert first.record == again.record


def as_released(result, **changes):
    """Make the records of `result` look as the first release wrote them."""
    for place in result.places.values():
        record = json.loads((path := Path(place, "labelled.json")).read_text())
        record = {k: v for k, v in record.items() if k not in ("revision", "checksums", "shared")} | {"notes": []}
        path.write_text(json.dumps(record | {"identity": record["identity"] | changes}))
    return result.path


@pytest.mark.parametrize(
    "data, then, fault",
    [
        (table(TWO + ["Good"]), {"exact_labels": True}, "made classes of"),
        (table(TWO, "question", passage="a b"), {"pair_column": "", "text_column": "question"}, "left out the second"),
    ],
)
def test_a_dataset_that_a_correction_affects_is_not_reused_and_still_opens(data, then, fault):
    defaults = {"exact_labels": False, "pair_column": None, "text_column": None}
    old = as_released(prepared(data, **then), **defaults)
    assert prepared(data).path != old
    with pytest.raises(LmnbError, match=f"an earlier lmnb {fault}"):
        prepared(data, out=old)
    assert fault in " ".join(data_notes(trained(old, tokenizer=None).record["data"]))


def test_pairs_of_the_release_are_reused_only_if_they_had_a_boundary():
    data = table(TWO, "premise", hypothesis="a b")
    for tokenizer, reused in [(bytes_tokenizer(), True), (bytes_tokenizer("bare", False), False)]:
        old = as_released(prepared(data, tokenizer=tokenizer))
        assert (prepared(data, tokenizer=tokenizer).path == old) == reused


@pytest.mark.parametrize(
    "train, test",
    [
        (["train.csv", "extra.csv"], "test.csv"),
        (["train/part-0.csv"], "test/part-0.csv"),
        (["web-0.csv"], "web-test-0.csv"),
    ],
)
def test_a_file_that_is_named_for_testing_is_never_trained_on(train, test):
    for name in train:
        csv(f"data/{name}", table(TWO))
    Path(csv(f"data/{test}", table(TWO[:2], start=50))).with_name("_SUCCESS").touch()
    result = prepared("data")
    assert result.record["inputs"]["test"] == [f"data/{test}"] and f"data/{test}" in said(result)
    assert not {*rows_of(result)} & {*rows_of(result, "test")}


def test_a_dataset_that_no_correction_affects_is_reused_with_the_new_warnings():
    options = {"test_data": table(TWO[:4]), "val_fraction": 0}
    old = as_released(prepared(table(TWO, "tweet", user=1), **options))
    again = prepared(table(TWO, "tweet", user=1), **options)
    assert again.path == old and "4 of the 4 test rows" in said(again) and '"tweet"' in said(again)


@pytest.mark.slow
def test_no_secret_of_a_url_is_recorded(monkeypatch):
    from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
    from threading import Thread

    csv("all.csv", table([*TWO, None], split=["test"] + ["train"] * 40))
    monkeypatch.setattr("sys.stderr", terminal := io.StringIO())
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:hunter2@127.0.0.1:{server.server_port}/all.csv?token=hunter2"
        try:
            prepared(url, val_data=url, exclude=url, out="rows", exclude_column="label")
        finally:
            server.shutdown()
    assert datasets.load_from_disk("rows")["test"].num_rows == 1
    assert not any(b"hunter2" in content for content in stored("rows").values())
    assert not [line for line in terminal.getvalue().splitlines() if "hunter2" in line and "HTTP/1" not in line]
