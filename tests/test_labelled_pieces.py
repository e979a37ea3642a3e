"""Labelled rows are prepared in pieces and by an engine, and neither shows in the dataset."""

import json
import random
import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from labelled_helpers import bytes_tokenizer, prepared, table
from transformers import AutoTokenizer

import lmnb
from lmnb import LmnbError
from lmnb.dataset import encoded_rows, labelled_building, labelled_rows, row_files, spooled_rows
from lmnb.dataset.frames import with_boundary
from lmnb.dataset.labelled_storage import SavedSplit
from lmnb.dataset.spooled_rows import Example
from lmnb.tokenization.tokenizer import Ids


def messy(path, count, seed):
    """Rows with copies, disputed and missing labels, broken lines, and columns whose types show late."""
    draw, lines = random.Random(seed), []
    for number in range(count):
        row = {
            "text": draw.choice([f"film {draw.randrange(150)}"] * 6 + [f"Film  {draw.randrange(150)}", " "]),
            "more": "so " * draw.randrange(1, 3),
            "label": draw.choice(["good", "bad"] * 15 + ["Good", "-1", None, "good,bad"]),
            "stars": number if number < count - 30 else number + 0.5,
            "id": number if number < count // 2 else f"n{number}",
        }
        row |= {"late": {"tags": [number]}} if number > count - 40 else {}
        lines.append("{broken" if draw.random() < 0.03 else json.dumps(row))
    Path(path).write_text("\n".join(lines))
    return path


def contents(result):
    """The rows and the record of each split, apart from its engine and the checksums of its files."""
    apart = {"checksums": None, "engine": None}
    records = {split: SavedSplit(place).record | apart for split, place in result.places.items()}
    return json.dumps(records), {split: (rows.features, rows.data.table.to_pylist()) for split, rows in result.items()}


@pytest.mark.parametrize(
    "options",
    [
        {"val_fraction": 0.3},
        {"dedup": True, "test_data": "test.jsonl", "pair_column": "more"},
        {"exclude": "few.jsonl", "val_data": "test.jsonl", "subset": 50},
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_size_of_the_pieces_does_not_matter(options, monkeypatch):
    data, _, _ = messy("train.jsonl", 400, 0), messy("test.jsonl", 80, 1), messy("few.jsonl", 20, 2)
    options = {"on_error": "skip", "max_length": 14} | options
    whole = prepared(data, out="whole", **options)
    for module in (spooled_rows, labelled_rows):
        monkeypatch.setattr(module, "PIECE", 7)
    monkeypatch.setattr(spooled_rows, "BUCKET", 20)
    monkeypatch.setattr(row_files, "BATCH_BYTES", 1000)
    monkeypatch.setattr(row_files, "FILE_BYTES", 4000)
    monkeypatch.setattr(labelled_building, "ENGINE_ROWS", 1)
    assert contents(prepared(data, out="pieces", **options)) == contents(whole)

    one, many = SavedSplit("whole/train"), SavedSplit("pieces/train")
    assert len(one.ends) == 1 and len(many.ends) > len(many.files) > 1
    rows = np.random.default_rng(0).permutation(len(one))
    np.testing.assert_equal(many.arrays(rows), one.arrays(rows))
    np.testing.assert_equal(many.id_keys(), one.id_keys())


VALUES = [None, float("nan"), 1, 2**60 + 1, 2**70, 0.5, True, "a", b"\xff", [], [1], [0.5], ["a"], {}, {"a": 1}]
VALUES += [
    {"b": "x"},
    {"a": 0.5},
    Decimal("1.5"),
    Decimal("100.25"),
    date(2020, 1, 2),
    datetime(2020, 1, 2, tzinfo=UTC),
]


def test_a_column_is_the_same_in_pieces_as_arrow_makes_it_whole():
    draw = random.Random(0)
    for _ in range(3000):
        values = draw.choices(draw.sample(VALUES, 3), k=4)
        try:
            expected = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            expected = row_files._column(values, None)
        pieces = [[Example("", None, "", {"cell": value})] for value in values]
        kind = row_files.column_types(pieces.copy)["cell"]
        assert pa.concat_arrays([row_files._column([value], kind) for value in values]) == expected, values


def test_a_cell_that_cannot_be_pickled_is_kept_as_text():
    def local():
        pass

    result = prepared(table(["a", "b"] * 5, made_by=[local] * 10), val_fraction=0)
    assert result["train"].data["made_by"].to_pylist() == [str(local)] * 10


def cutting_on_the_left():
    AutoTokenizer.from_pretrained(bytes_tokenizer(), truncation_side="left").save_pretrained("left")
    return "left"


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("name", ["bert-mini", "gpt2", bytes_tokenizer, cutting_on_the_left])
def test_an_engine_gives_the_rows_that_transformers_gives(name, paired):
    tokenizer, draw = lmnb.load_tokenizer(name() if callable(name) else name), random.Random(0)
    tokenizer = with_boundary(tokenizer) if paired else tokenizer
    words = ["a", "film", " ", "\u200b", "кіно", "영화", "e\u0301", "[SEP]", "</s>", "<|endoftext|>", "it's", "12"]
    texts = [" ".join(draw.choices(words, k=draw.randrange(1, 9))) for _ in range(400)]
    rows = [Example(text, pair if paired else None, "", {}) for text, pair in zip(texts[::2], texts[1::2])]
    assert encoded_rows._template(tokenizer, paired)
    for length in (8, 9, 40):
        quick, plain = (encoded_rows.row_arrays(rows, tokenizer, length, quickly) for quickly in (True, False))
        np.testing.assert_equal(quick, plain)


def test_nothing_is_kept_of_an_engine_that_fails_a_spot_check(monkeypatch, capsys):
    data, calls = table(["a", "b"] * 50), []
    expected = contents(prepared(data, out="reference", max_length=32))

    def failing_later(tokenizer, engine):
        def encode(texts):
            calls.append(ids := tokenizer.encode_batch(texts))
            return Ids(ids.flat + (len(calls) > 3), ids.lengths), len(texts)

        return encode

    monkeypatch.setattr(encoded_rows, "encoder_for", failing_later)
    monkeypatch.setattr(labelled_building, "ENGINE_ROWS", 1)
    monkeypatch.setattr(spooled_rows, "PIECE", 10)
    monkeypatch.setattr(row_files, "BATCH_BYTES", 1)
    monkeypatch.setattr(row_files, "FILE_BYTES", 1)
    assert contents(prepared(data, out="asked", max_length=32, engine="reference")) == expected and not calls
    assert contents(prepared(data, out="engine", max_length=32)) == expected
    assert "Starting again with the reference" in capsys.readouterr().err
    assert not list(Path("engine").glob("*/.*"))
    assert SavedSplit("engine/train").record["engine"] == "reference"


def test_one_who_asks_for_the_reference_is_told_that_an_engine_made_the_dataset(monkeypatch, capsys):
    monkeypatch.setattr(labelled_building, "ENGINE_ROWS", 1)
    data = table(["a", "b"] * 50)
    for engine in ("auto", "reference"):
        assert "tokenized it" not in capsys.readouterr().err
        prepared(data, out="out", max_length=32, engine=engine)
    assert "gigatoken tokenized it" in capsys.readouterr().err
    Path("out").rename("old")
    prepared(data, out="out", max_length=32, engine="reference")
    assert SavedSplit("out/train").record["engine"] == "reference"


def test_rows_that_are_refused_while_they_are_written_leave_nothing():
    data = table(["a", "b"] * 10).assign(text=[f"🫖 🫖 🫖 {n}" for n in range(20)])
    with pytest.raises(LmnbError, match="unknown"):
        prepared(data, tokenizer="bert-mini", out="rows")
    assert not Path("rows").exists()


@pytest.mark.slow
def test_memory_hardly_grows_with_the_rows(monkeypatch):
    for module in (spooled_rows, labelled_rows):
        monkeypatch.setattr(module, "PIECE", 500)
    monkeypatch.setattr(spooled_rows, "BUCKET", 1000)
    monkeypatch.setattr(row_files, "BATCH_BYTES", 10_000)

    def peak(count):
        folder = Path(f"rows-{count}")
        folder.mkdir()
        for start in range(0, count, 500):
            lines = (json.dumps({"text": f"film {n}", "label": n % 2}) for n in range(start, start + 500))
            (folder / f"{start}.jsonl").write_text("\n".join(lines))
        tracemalloc.start()
        try:
            prepared(folder, max_length=16, dedup=True, engine="reference")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    prepared(table(["a", "b"] * 5))  # loads what is loaded once
    small, large = peak(2000), peak(10_000)
    assert (large - small) / 8000 < 100  # bytes for each further row
