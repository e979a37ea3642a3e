"""An export gives back every record once, with its columns, and never harms a file."""

import datetime
import gzip
import json
import os
import shutil
from decimal import Decimal
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, documents, write_jsonl

import lmnb
from lmnb.command import main
from lmnb.packing import building
from lmnb.stages import exporting
from lmnb.text.sources import Reader

prepare = partial(lmnb.prepare, tokenizer="gpt2", out="c", val_fraction=0)


def rows_in(path):
    if str(path).endswith(".parquet"):
        return pq.read_table(path).to_pylist()
    with pa.input_stream(str(path)) as stream:
        return list(map(json.loads, stream.read().splitlines()))


def exported(corpus, ending=".jsonl", **options):
    result = corpus.export(f"kept{ending}", dropped=f"dropped{ending}", overwrite=True, **options)
    return rows_in(result.path), rows_in(result.dropped)


@pytest.mark.parametrize("ending", [".jsonl", ".jsonl.gz", ".jsonl.zst", ".parquet"])
def test_kept_and_dropped_are_the_input_and_the_kept_are_the_corpus(ending):
    lines = Path(shutil.copy(ROOT / "data/crawl.jsonl", "crawl.jsonl")).read_bytes().splitlines()
    options = {"clean": "encoding,repeated_lines,pii", "language": "uk", "quality": True, "dedup": "near"}
    corpus = prepare("crawl.jsonl", **options, on_error="skip", val_fraction=0.3)
    kept, dropped = exported(corpus, ending)

    assert sorted(row["source_line"] for row in kept + dropped) == list(range(1, len(lines) + 1))
    for split in ("train", "val"):
        stored = [corpus.tokenizer.decode(ids[:-1]) for ids in documents(corpus, split)]
        assert [row["text"] for row in kept if row["split"] == split] == stored != []
    for row in (row for row in kept + dropped if row.get("reason") != "broken"):
        assert (row["url"], row["source_file"]) == (json.loads(lines[row["source_line"] - 1])["url"], "crawl.jsonl")
    counts = pd.Series([row["reason"] for row in dropped]).value_counts().to_dict()
    assert counts == {reason: amounts["documents"] for reason, amounts in corpus.manifest["dropped"].items()}
    assert {row["copy_of_line"] for row in dropped if "duplicate" in row["reason"]} == {1, 3, 8}
    card = Path(f"kept{ending}.README.md").read_text()
    assert "| near_duplicate |" in card and "@example" not in card + str(kept + dropped)


def test_lines_are_true_when_workers_share_a_file(monkeypatch):
    lines = [json.dumps({"n": n, "text": f"Text {n % 700}"}) if n % 97 else "{broken" for n in range(1, 1001)]
    Path("a.jsonl").write_text("\n".join(lines))
    monkeypatch.setattr(building, "Reader", lambda options, _, fields: Reader(options, 1000, fields))
    monkeypatch.setattr("lmnb.packing.workers.PATIENCE", 0)
    kept, dropped = exported(prepare("a.jsonl", dedup=True, on_error="skip", workers=1), workers=2)

    assert all(row["source_line"] == row["n"] for row in kept)
    assert [row["source_line"] for row in dropped if row["reason"] == "broken"] == list(range(97, 1001, 97))
    copies = [row for row in dropped if row["reason"] == "duplicate"]
    assert len(copies) > 290 and all(row["copy_of_line"] == row["n"] - 700 for row in copies)


def test_the_text_is_neither_decoded_nor_framed_and_stays_in_its_column():
    rows = [{"page": {"Body": f"CafÃ© 茶 {n}", "n": n}, "title": "T", "split": "mine", "reason": 1} for n in range(3)]
    write_jsonl("a.jsonl", rows), write_jsonl("test.jsonl", ["Café 茶 2"])
    options = {"text_column": "page.body", "clean": "encoding", "metadata": {"title": "{}"}, "exclude": "test.jsonl"}
    kept, (lost,) = exported(prepare("a.jsonl", tokenizer="bert-mini", allow_unknown=1, **options))
    added = {"lmnb_split": "train", "source_file": "a.jsonl", "source_line": 1}
    assert kept[0] == rows[0] | {"page": {"Body": "Café 茶 0", "n": 0}} | added
    assert (lost["page"]["Body"], lost["reason"], lost["lmnb_reason"]) == ("Café 茶 2", 1, "exclude")


def test_typed_columns_keep_their_values():
    row = {"text": "A", "day": datetime.date(2024, 1, 2), "raw": b"\xff", "price": Decimal("1.50"), "tags": ["x"]}
    row |= {"at": datetime.datetime(2024, 1, 2, 3, tzinfo=datetime.UTC), "hash": 2**64 - 1}
    schema = pa.Table.from_pylist([row | {"hash": 0}]).schema.set(6, pa.field("hash", pa.uint64()))
    pq.write_table(pa.Table.from_pylist([row], schema), "a.parquet")
    corpus = prepare("a.parquet")
    assert exported(corpus, ".parquet")[0][0].items() >= row.items()
    plain = {"day": "2024-01-02", "raw": "/w==", "price": "1.50", "at": "2024-01-02T03:00:00+00:00"}
    assert exported(corpus)[0][0].items() >= (row | plain).items()


def test_columns_that_disagree_or_come_late_lose_nothing(monkeypatch, capsys):
    rows = [{"text": f"Text {n} " + "x" * 500, "id": n, "flag": n, "meta": {}} for n in range(3000)]
    rows += [{"text": "Last", "id": "a7", "flag": True, "late": {"a": [1]}, "meta": {}, "huge": 10**30}]
    monkeypatch.setattr(building, "Reader", lambda options, _, fields: Reader(options, 1000, fields))
    corpus = prepare(write_jsonl("a.jsonl", rows))
    first, *_, last = exported(corpus, ".parquet")[0]
    assert [first["id"], last["id"], last["flag"], last["meta"], last["late"]] == [
        "0",
        '"a7"',
        "true",
        "{}",
        {"a": [1]},
    ]
    assert "fit no one type: id, flag, meta" in capsys.readouterr().err
    assert exported(corpus)[0][-1].items() >= rows[-1].items()


def test_tables_text_files_and_validation_data():
    Path("a.csv").write_text('id,text\n007,"Two\nlines"\n8,Plain\n')
    Path("b.txt").write_text("A whole file.")
    kept, _ = exported(prepare(["a.csv", "b.txt"], val_data=pd.DataFrame({"text": ["Held"], "x": [0.5]})))
    assert [list(row.values()) for row in kept] == [
        ["Held", 0.5, "val", "the DataFrame", 1],
        ["007", "Two\nlines", "train", "a.csv", 2],
        ["8", "Plain", "train", "a.csv", 4],
        ["A whole file.", "train", "b.txt", 1],
    ]


def test_tables_in_memory_are_told_apart_and_each_is_cleaned():
    first, second = (
        pd.DataFrame({"text": ["A x@example.org", "B"]}),
        pd.DataFrame({"content": ["C y@example.org", "B"]}),
    )
    kept, (copy,) = exported(prepare([first, second], clean="pii", dedup=True))
    assert [row.get("text") or row["content"] for row in kept] == ["A [EMAIL]", "B", "C [EMAIL]"]
    assert (copy["source_file"], copy["copy_of_file"]) == ("the DataFrame 2", "the DataFrame")


def test_an_array_on_one_line_is_numbered_by_row_and_a_filter_cannot_change_a_row():
    Path("a.json").write_text(json.dumps([{"id": n, "text": text} for n, text in enumerate(["A", "B", "", "B"], 1)]))
    kept, dropped = exported(prepare("a.json", dedup=True, keep=lambda text, row: row.pop("id")))
    assert [(row["id"], row["source_line"]) for row in kept + dropped] == [(n, n) for n in (1, 2, 3, 4)]
    assert dropped[1]["copy_of_line"] == 2


def test_the_command_works_from_elsewhere_and_after_the_folder_has_gained_a_file(monkeypatch):
    Path("crawl").mkdir(), Path("elsewhere").mkdir()
    write_jsonl("crawl/a.jsonl", ["One", "Two", "Three"])
    Path("rules.py").write_text(
        "def short(text):\n    return len(text) < 4\ndef loud(text):\n    return text.upper()\n"
    )
    prepare("crawl", keep={"short": "rules.py:short"}, clean="rules.py:loud")
    monkeypatch.chdir("elsewhere")
    for name in ("../crawl/one.jsonl.gz", "two.jsonl.gz"):
        assert main(["export", "../c", name]) == 0
    assert [(row["text"], row["source_file"]) for row in rows_in("two.jsonl.gz")] == [
        ("ONE", "crawl/a.jsonl"),
        ("TWO", "crawl/a.jsonl"),
    ]
    assert Path("two.jsonl.gz").read_bytes() == Path("../crawl/one.jsonl.gz").read_bytes()
    assert gzip.decompress(Path("two.jsonl.gz").read_bytes()).endswith(b"\n")


def test_a_corpus_of_the_first_release():
    shutil.copytree(ROOT / "tests/fixtures/c56e4d6", ".", dirs_exist_ok=True)
    kept, dropped = exported(corpus := lmnb.Corpus("corpus"), keep="mine.py:long_enough")
    assert len(kept) + len(dropped) == corpus.manifest["documents_read"]
    assert "without a funnel" in corpus.datasheet()._repr_html_()
    assert "## Left after each step" in Path("kept.jsonl.README.md").read_text()


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError(28, "No space left on device")])
def test_a_failure_leaves_the_old_files_and_nothing_else(monkeypatch, error):
    exported(corpus := prepare(write_jsonl("a.jsonl", ["One", ""])))
    for name in ("kept.jsonl", "dropped.jsonl"):
        Path(name).write_text("mine")
    before = sorted(os.listdir())

    def fail(*arguments):
        raise error

    monkeypatch.setattr(exporting, "dataset_card", fail)
    with pytest.raises((KeyboardInterrupt, lmnb.LmnbError)):
        exported(corpus)
    assert (
        sorted(os.listdir()) == before and Path("kept.jsonl").read_text() == Path("dropped.jsonl").read_text() == "mine"
    )


def test_the_validation_documents_may_have_a_file_of_their_own(corpus):
    together, apart = corpus.export("all.jsonl"), corpus.export("train.jsonl", val_out="val.jsonl")
    lines = together.path.read_text().splitlines()
    for split, path in (("train", apart.path), ("val", apart.val)):
        assert path.read_text().splitlines() == [line for line in lines if json.loads(line)["split"] == split] != []
