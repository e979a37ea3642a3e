"""Metadata and filters, through `prepare`."""

import datetime
import re
from pathlib import Path

import pandas as pd
import pytest
from helpers import documents, stored_bytes, write_jsonl

import lmnb
from lmnb import LmnbError


def prepared(data, **options):
    corpus = lmnb.prepare(data, "gpt2", **{"val_fraction": 0} | options)
    return [corpus.tokenizer.decode(ids[:-1]) for ids in documents(corpus)], corpus.manifest


def test_metadata_is_cleaned_rendered_and_independent_of_format_and_position():
    rows = [{"text": f"Text {n}", "title": "CafÃ©", "tags": ["a", "b"], "day": "2024-05-01"} for n in range(60)]
    options = {
        "clean": "encoding",
        "metadata": {"title": "t: {}", "tags": "g: {}", "day": "y: {:.4}", "absent": "x: {}"},
    }
    texts, manifest = prepared(write_jsonl("a.jsonl", rows), **options)

    sides = [re.fullmatch(rf"(.*\n)\n\nText {n}\n\n(.*\n)", text, re.S).groups() for n, text in enumerate(texts)]
    assert all(sorted(side.splitlines()) == ["g: a, b", "t: Café", "y: 2024"] for pair in sides for side in pair)
    assert len(set(sides)) > 20
    assert manifest["notes"] == ['No document has the metadata field "absent".']

    pd.DataFrame(rows[::-1]).assign(day=datetime.date(2024, 5, 1)).to_parquet("a.parquet")
    assert prepared("a.parquet", **options)[0] == texts[::-1]
    assert prepared("a.jsonl", **options, data_seed=1)[0] != texts


def test_the_cramming_filter_counts_the_separator_and_the_metadata():
    write_jsonl("a.jsonl", [{"text": " the the the", "title": "information"}, {"text": " information information"}])
    assert len(prepared("a.jsonl", max_tokens_per_char=4 / 12)[0]) == 1  # four tokens are not fewer than four
    assert len(prepared("a.jsonl", max_tokens_per_char=0.34)[0]) == 2

    texts, _ = prepared("a.jsonl", metadata={"title": "{}"})
    ratio = (len(lmnb.load_tokenizer("gpt2").encode(texts[0])) + 1) / len(texts[0])
    for threshold, kept in [(ratio, False), (ratio + 1e-6, True)]:
        assert (texts[0] in prepared("a.jsonl", metadata={"title": "{}"}, max_tokens_per_char=threshold)[0]) == kept


def test_each_drop_is_counted_under_its_reason_with_a_sample():
    rows = ["a good text", "hi", "word " * 30, "佢 哋 嘅 text", "buy spam now", "a good text", "", "another good text"]
    options = {
        "min_tokens": 3,
        "max_tokens": 20,
        "max_unknown": 0.5,
        "dedup": True,
        "keep": lambda text: "spam" not in text,
    }
    manifest = lmnb.prepare(write_jsonl("a.jsonl", rows), val_fraction=0, **options).manifest

    reasons = {"min_tokens": 1, "max_tokens": 2, "max_unknown": 3, "keep": 4, "duplicate": 5, "empty": 6}
    assert {reason: n["documents"] for reason, n in manifest["dropped"].items()} == dict.fromkeys(reasons, 1)
    assert all(manifest["samples"][reason][0]["text"].startswith(rows[index]) for reason, index in reasons.items())
    assert manifest["splits"]["train"]["documents"] == 2


def test_the_first_copy_stays_and_a_copy_of_validation_leaves_training():
    rows = [{"text": text, "n": n} for n, text in enumerate(["café", "b", "cafÃ©", "c", "b"])]
    options = {"dedup": True, "clean": "ftfy", "metadata": {"n": "{}"}, "val_data": write_jsonl("val.jsonl", ["c"])}
    assert [text.split() for text in prepared(write_jsonl("a.jsonl", rows), **options)[0]] == [
        ["0", "café", "0"],
        ["1", "b", "1"],
        ["c"],
    ]


@pytest.mark.parametrize("option, value", [("max_tokens_per_char", 0.01), ("min_tokens", 10**6), ("max_tokens", 2)])
def test_when_nothing_survives_the_advice_works(option, value, jsonl, texts):
    with pytest.raises(LmnbError, match=f"{option} dropped 200") as caught:
        lmnb.prepare(jsonl, out="corpus", **{option: value})
    advice = re.search(rf"{option}=([\d.]+) would keep", str(caught.value))[1]
    assert len(documents(lmnb.prepare(jsonl, out="corpus", **{option: advice}))) == len(texts)


def test_a_changed_filter_is_never_served_from_an_old_corpus(jsonl):
    def longer_than(limit):
        return lambda text: len(text) > limit

    first = lmnb.prepare(jsonl, keep=longer_than(300))
    assert (
        lmnb.prepare(jsonl, keep=longer_than(300)).path == first.path != lmnb.prepare(jsonl, keep=longer_than(400)).path
    )

    def unlisted(text):
        return text[0] not in Path("initials.txt").read_text()

    paths = [(Path("initials.txt").write_text(letters), lmnb.prepare(jsonl, keep=unlisted).path) for letters in "TRT"]
    assert paths[0] == paths[2] != paths[1]

    for limit, same in ((300, True), (400, False)):
        Path("mine.py").write_text(f"LIMIT = {limit}\n\ndef keep(text, row):\n    return len(row['text']) > LIMIT\n")
        assert (stored_bytes(lmnb.prepare(jsonl, keep="mine.py:keep")) == stored_bytes(first)) == same


def test_users_text_stays_text_in_the_report():
    from lmnb.packing import report

    name = write_jsonl(
        "<img src=x>$a$.jsonl", ["<script>x</script>", "Fine &amp; long enough to stay here, surely it is so."]
    )
    corpus = lmnb.prepare(name, "gpt2", min_tokens=10, clean="ftfy")
    tables = [corpus, report.dropped_samples(corpus.manifest), report.cleaning_samples(corpus.manifest)]
    markup = "".join(table._repr_html_() for table in tables)
    assert "&lt;script" in markup and "&amp;amp;" in markup
    assert not re.search(r"<script|<img|\$a\$", markup)
