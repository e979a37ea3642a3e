"""Cleaning, language, quality, near copies and named filters, through `prepare` and `preview`."""

import json
import random
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, command, documents, papermill, stored_bytes, write_jsonl
from hypothesis import given
from hypothesis import strategies as st

import lmnb
from benchmarks.curation import accuracy
from benchmarks.curation.texts import FOOTERS, near_copy
from lmnb.command import main
from lmnb.curation import clusters, sorting
from lmnb.curation.heuristics import measures_of
from lmnb.curation.minhash import signatures_of
from lmnb.packing import building, tasks
from lmnb.text.cleaning_steps import clean_texts
from lmnb.text.personal_data import without_pii
from lmnb.text.sources import Reader
from lmnb.text.strings import strings_of

CRAWL = ROOT / "data/crawl.jsonl"
ALL = {"clean": ["encoding", "nfc", "repeated_lines", "pii"], "language": "uk", "quality": True, "dedup": "near"}
prepare = partial(lmnb.prepare, tokenizer="gpt2", on_error="skip")


def texts_of(corpus, *splits):
    return [corpus.tokenizer.decode(ids[:-1]) for ids in documents(corpus, *splits)]


def dropped(corpus):
    return {reason: amounts["documents"] for reason, amounts in corpus.manifest["dropped"].items()}


def made_up(count, seed=0, words=150):
    rng = random.Random(seed)
    return [" ".join(f"w{rng.randrange(5000)}" for _ in range(words)) for _ in range(count)]


def small_shards(monkeypatch, size=3000):
    monkeypatch.setattr(building, "Reader", lambda options, _, fields: Reader(options, size, fields))


def test_every_fault_of_the_sample_crawl_is_found_and_the_funnel_adds_up():
    corpus = prepare(CRAWL, **ALL, keep={"licence": lambda text, row: row["licence"] == "cc-by"}, val_fraction=0)
    once = ["broken", "empty", "markup", "digits", "repeated_passages", "ellipsis_lines", "short_lines", "licence"]
    assert dropped(corpus) == dict.fromkeys(once, 1) | {"language": 7, "duplicate": 1, "near_duplicate": 3}
    assert not [text for text in texts_of(corpus) if any(mark in text for mark in ("@", "©", "Ð", "Форум", "\u0306"))]

    sheet = corpus.datasheet()
    assert sheet.facts["changed"] == {"encoding": 1, "nfc": 1, "repeated_lines": 28, "pii": 2}
    assert sheet.facts["clusters"] == {"2": 2, "3": 1}
    left, train = sheet.funnel().rows[-1], corpus.manifest["splits"]["train"]
    assert (left["documents left"], left["bytes left"]) == (train["documents"], train["text_bytes"])


def test_the_funnel_is_by_source_and_follows_metadata_and_the_filters_on_tokens():
    write_jsonl("a.jsonl", [{"text": "One two three four.", "title": "T"}, {"text": "x"}, {"text": ""}])
    write_jsonl("b.jsonl", [{"text": "One two three four."}, {"text": "Five six seven eight nine."}])
    corpus = prepare(["a.jsonl", "b.jsonl"], metadata={"title": "{}"}, min_tokens=7, dedup=True, val_fraction=0)
    sheet = corpus.datasheet()
    assert [row["dropped"] for row in sheet.tables()["By source"].rows] == ["empty 1, min_tokens 1", "duplicate 1"]
    assert sheet.funnel().rows[-1]["bytes left"] == corpus.manifest["splits"]["train"]["text_bytes"]


def test_a_corpus_without_curation_is_found_where_the_release_put_it():
    old = json.loads((ROOT / "tests/fixtures/c56e4d6/corpus/manifest.json").read_bytes())["identity"]
    now = prepare(CRAWL).manifest["identity"]
    assert {name: now[name] for name in now.keys() - old.keys()}.items() <= building.CORPORA.added.items()
    assert prepare(CRAWL, clean=["none"], quality=False, keep={}, language=[]).path == prepare(CRAWL).path


@pytest.mark.parametrize(
    "one, same, other",
    [
        ({"clean": ["nfc", "pii"]}, {"clean": "NFC, pii"}, {"clean": ["pii", "nfc"]}),
        ({"clean": lambda text: text[:99]}, {"clean": [lambda text: text[:99]]}, {"clean": lambda text: text[:98]}),
        ({"language": "uk,en"}, {"language": ["eng", "ukr"]}, {"language": "uk,en", "language_threshold": 0.9}),
        ({"quality": True}, {"quality": '{"digits": 0.4}'}, {"quality": {"digits": 0.5}}),
        ({"dedup": "near"}, {"dedup": "NEAR"}, {"dedup": "near", "near_threshold": 0.8}),
        ({"keep": {"a": len}}, {"keep": '{"a": "builtins:len"}'}, {"keep": {"b": len}}),
    ],
)
def test_spellings_of_one_request_share_a_corpus_and_other_requests_do_not(one, same, other):
    paths = [prepare(CRAWL, **options).path for options in (one, same, other, {})]
    assert paths[0] == paths[1] and len(set(paths)) == 3


def test_steps_run_in_order_and_each_is_counted():
    write_jsonl("a.jsonl", ["Write to a@example.org", "Nothing here"])
    corpus = prepare("a.jsonl", clean=[str.upper, "pii", str.lower], val_fraction=0)
    assert texts_of(corpus) == ["write to [email]", "nothing here"]
    assert corpus.datasheet().facts["changed"] == {"upper": 2, "pii": 1, "lower": 2}
    assert corpus.manifest["samples"]["cleaned by pii"][0]["after"] == "WRITE TO [EMAIL]"


@pytest.mark.parametrize(
    "text, expected",
    [
        ("пошта:ivan.p@example.com.ua.", "пошта:[EMAIL]."),
        ("메일은hong@example.co.kr입니다", "메일은[EMAIL]입니다"),
        ("'o.hara@example.org'", "'[EMAIL]'"),
        ("+38 (067) 123-45-67, 0671234567", "[PHONE], [PHONE]"),
        ("電話+852 2345 6789。", "電話[PHONE]。"),
        ("02-123-4567 +1-202-555-0143 +33 1 23 45 67 89", "[PHONE] [PHONE] [PHONE]"),
        ("IP:10.0.0.1, [2001:db8:0:0:0:0:2:1]:80", "IP:[IP], [[IP]]:80"),
        ("01.02.2024-05.02.2024, 09:00-18:00, 1 000 000 000, 3.14159265358", None),
        ("+380501234567 2024 року, 010-1234-5678 24시간", "[PHONE] 2024 року, [PHONE] 24시간"),
        ("тел.0501234567,0677654321 010-1234-5678/010-8765-4321", "тел.[PHONE],[PHONE] [PHONE]/[PHONE]"),
        ("(+852) 2345 6789; 0 (44) 123-45-67; 0 800 123 456; 0044 20 7946 0958", "[PHONE]; [PHONE]; [PHONE]; [PHONE]"),
        ("+380 (50) 123 - 45 - 67; 010\u20111234\u20115678; 8 (495) 123-45-67", "[PHONE]; [PHONE]; [PHONE]"),
        ("01.02.2024 050 123 45 67; 1.010-1234-5678", "01.02.2024 [PHONE]; 1.[PHONE]"),
        ("IPv6:2001:db8::1 IP192.168.1.1 ivan@example.net.Далі", "IPv6:[IP] IP[IP] [EMAIL].Далі"),
        ("1 050 123 456 грн; 05.03.21 14.30; індекс 01001 2020; 0,0123456789; 0 1 2 3 4 5 6 7 8 9 10", None),
        ("(06.11.1811-07.06.1843); 1 083 1 085 1 268 1 149", None),
        ("std::vector a[::2] v1.2.3.4 @user x@2x.png", None),
    ],
)
def test_personal_data(text, expected):
    assert clean_texts([text], "pii") == [without_pii(text)] == [expected or text]


@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=60), min_size=1, max_size=6))
def test_a_text_is_measured_and_signed_alike_in_any_batch(texts):
    together, signatures = measures_of(strings_of(texts)), signatures_of(strings_of(texts))
    for index, text in enumerate(texts):
        assert (signatures_of(strings_of([text]))[0] == signatures[index]).all()
        for name, (value,) in measures_of(strings_of([text])).items():
            assert 0 <= value == together[name][index] <= 1, name


def test_an_article_that_was_crawled_many_times_is_not_taken_for_boilerplate():
    article = "\n".join(made_up(6, words=61))
    pages = [f"Home\nAbout\n{text}\nPage {n}" for n, text in enumerate([article] * 8 + made_up(5, 1))]
    corpus = prepare(write_jsonl("a.jsonl", pages), clean="repeated_lines", dedup="near", val_fraction=0)
    assert dropped(corpus) == {"near_duplicate": 7}
    assert article in texts_of(corpus)[0] and not any("Home" in text for text in texts_of(corpus)[1:])


@pytest.mark.parametrize("ending", [".", ""])
def test_an_article_with_long_comments_of_its_own_on_each_page_is_not_erased(ending):
    article = "\n".join(line + ending for line in made_up(60, words=15))
    pages = [f"{article}\n{comment}" for comment in made_up(5, 1)]
    corpus = prepare(write_jsonl("a.jsonl", pages), clean="repeated_lines", dedup="near", val_fraction=0)
    assert sum(article in text for text in texts_of(corpus)) == 1


@pytest.mark.parametrize("count", [20, 300])
@pytest.mark.parametrize("around", [made_up(1, 1, 100)[0] + ".", "\n".join(made_up(200, 1, 2))], ids=["notice", "menu"])
def test_short_pages_under_long_boilerplate_stay_distinct(count, around):
    texts = made_up(count, words=20)
    pages = write_jsonl("a.jsonl", [f"{text}\n{around}" for text in texts])
    found = texts_of(prepare(pages, clean="repeated_lines", dedup="near", val_fraction=0))
    assert [text.split("\n")[0] for text in found] == texts and sum("\n" in text for text in found) <= 1


def test_a_benchmark_is_cleaned_as_the_documents_are():
    pages = [f"Home\nAbout\nQuestion {n} is for {n}@example.org." for n in range(6)]
    write_jsonl("a.jsonl", pages), write_jsonl("test.jsonl", pages[:1])
    corpus = prepare("a.jsonl", clean="repeated_lines,pii", exclude="test.jsonl", exclude_tokens=0, val_fraction=0)
    assert dropped(corpus) == {"exclude": 1}


def test_a_trained_tokenizer_learns_only_from_what_passes():
    options = {"tokenizer": "bpe", "vocab_size": 900}
    raw, curated = prepare(CRAWL, **options).tokenizer, prepare(CRAWL, **options, **ALL).tokenizer
    for word in (" доставкою", " захищено", " the"):  # spam, a footer, and English
        assert len(raw.encode(word)) == 1 < len(curated.encode(word))
    assert prepare(CRAWL, **options, keep=len, dedup=True).tokenizer.fingerprint == raw.fingerprint
    lines = lmnb.train_tokenizer(CRAWL, "bpe", 900, clean="repeated_lines", on_error="skip")
    assert len(lines.encode(" захищено")) > 1 == len(lines.encode(" доставкою"))


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=40), st.integers(1, 5))
def test_clusters_are_the_connected_components(tmp_path_factory, pairs, parts):
    found, plain = clusters.Clusters(30, tmp_path_factory.mktemp("clusters")), np.arange(30)
    for some in np.array_split(np.array(pairs, np.int64).reshape(-1, 2), parts):
        found.join(*some.T)
    for pair in pairs:
        plain[plain == max(plain[list(pair)])] = min(plain[list(pair)])
    assert found.firsts(np.arange(30)).tolist() == plain.tolist()


@pytest.fixture
def copies():
    """Two files, with the same menu on every page, in which every third text is a near copy of an earlier one."""
    rng, texts = random.Random(0), []
    for text in made_up(200):
        texts += [text] + [near_copy(rng.choice([text, *texts[:20]]), FOOTERS["English"], rng)] * (len(texts) % 3 == 1)
    write_jsonl("a.jsonl", [f"Home\n{text}" for text in texts[:170]])
    write_jsonl("b.jsonl", [f"Home\n{text}" for text in texts[170:]])
    return partial(prepare, ["a.jsonl", "b.jsonl"], clean="repeated_lines", dedup="near", quality={"digits": 1})


@pytest.mark.slow
def test_the_first_is_kept_whatever_the_workers_shards_and_memory(copies, monkeypatch):
    whole = copies(out="whole", workers=1, val_fraction=0)
    assert texts_of(whole) == made_up(200)

    small_shards(monkeypatch)
    monkeypatch.setattr("lmnb.packing.workers.PATIENCE", 0)
    monkeypatch.setattr(clusters, "_SLICE", 16)
    monkeypatch.setattr(clusters, "in_key_order", lambda *arguments: sorting.in_key_order(*arguments[:3], 2000))
    spread = copies(out="spread", workers=2, val_fraction=0)
    assert stored_bytes(spread) == stored_bytes(whole)
    assert all(spread.manifest[key] == whole.manifest[key] for key in ("datasheet", "samples", "dropped"))


@pytest.mark.parametrize("function, calls", [("count_lines", 3), ("make_shard", 3), ("join_near_copies", 0)])
def test_stopped_in_any_pass_it_resumes_to_the_same_bytes(copies, monkeypatch, function, calls):
    whole = copies(out="whole")
    small_shards(monkeypatch, 20_000)
    home = {"count_lines": lmnb.packing.pipeline, "make_shard": tasks, "join_near_copies": lmnb.packing.dropping_copies}
    real, made = getattr(home[function], function), []
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(home[function], function, lambda *a: (real(*a), 1 / (calls > len(made)), made.append(1))[0])
        copies(out="c", workers=1)
    finished = {path: path.stat().st_mtime_ns for path in Path("c/.partial").rglob("*.shard")}
    monkeypatch.setattr(building, "clear_work", None, raising=True)  # it would start anew
    monkeypatch.setattr(lmnb.packing.publishing, "clear_work", lambda work: None)

    assert stored_bytes(copies(out="c", workers=2)) == stored_bytes(whole)
    assert len(finished) >= 3 and all(path.stat().st_mtime_ns == then for path, then in finished.items())


@pytest.mark.parametrize("given_val", [True, False])
def test_no_training_text_is_a_near_copy_of_validation_text(given_val):
    """The copies lie just above the threshold, where some estimates fall below it."""
    originals, others = made_up(300), made_up(300, 1, 24)
    pairs = [(text, f"{text.rsplit(' ', 23)[0]} {end}") for text, end in zip(originals, others)]
    pairs = [pair for pair in pairs if accuracy._exact(*pair) >= 0.71]
    write_jsonl("train.jsonl", [copy for _, copy in pairs]), write_jsonl("more.jsonl", [text for text, _ in pairs])
    data = {"data": "train.jsonl", "val_data": "more.jsonl"} if given_val else {"data": "*.jsonl", "split": "all"}
    write_jsonl("train.jsonl", [copy for _, copy in pairs] + made_up(5, 2))
    corpus = prepare(**data, dedup="near", val_fraction=0.4)

    train, val = set(texts_of(corpus, "train")), set(texts_of(corpus, "val"))
    assert len(pairs) > 250 and len(val) > 80
    assert [pair for pair in pairs if set(pair) & train and set(pair) & val] == []
    assert given_val or any(set(pair) <= train for pair in pairs)  # estimates did fall short


def test_a_preview_of_a_large_file_reaches_all_of_it_and_stores_nothing(capsys):
    write_jsonl("a.jsonl", made_up(3000) + [f"Це ще один із наших рядків, {n}, " * 20 for n in range(3000)])
    sheet = lmnb.preview("a.jsonl", "bpe", vocab_size=300, sample_mb=0.2, language="uk", quality=True)
    read, *_, left = sheet.funnel().rows
    assert 100_000 < read["bytes left"] < 400_000 and left["documents left"] == 0
    assert sheet.facts["languages"]["uk"] > 20 and "of a sample" in sheet.notes[0]
    assert [path.name for path in Path().iterdir()] == ["a.jsonl"]
    assert main(["preview", "a.jsonl", "--quality", "--sample-mb", "0.1", "--plot", "sheet.png"]) == 0
    assert "repeated_passages" in capsys.readouterr().out and Path("sheet.png").stat().st_size


def test_a_run_on_curated_text_is_told_apart_and_reproduced(small):
    Path("rules.py").write_text(
        "def shorten(text):\n    return text[:300]\ndef long(text):\n    return len(text) > 50\n"
    )
    small |= {"data": shutil.copy(CRAWL, "."), "tokenizer": "bert-mini", "on_error": "skip", "val_fraction": 0.3} | ALL
    run = lmnb.train(**small | {"clean": "repeated_lines,rules.py:shorten", "keep": {"long": "rules.py:long"}})
    assert "example.org" not in (run.path / "run.json").read_text()
    shutil.rmtree("data/corpora")
    assert lmnb.reproduce(run).identical


def test_labelled_rows_take_the_steps_that_look_at_one_text():
    rows = pd.DataFrame({"text": [f"Mail {n}@example.org" for n in range(8)], "label": [0, 1] * 4})
    made = [lmnb.prepare_labelled(rows, clean=["pii", step], val_fraction=0) for step in (lambda t: t, lambda t: t[5:])]
    tokenizer = lmnb.load_tokenizer("bert-mini")
    decoded = [tokenizer.hf.decode(found["train"][0]["input_ids"], skip_special_tokens=True) for found in made]
    assert decoded == ["mail [ email ]", "[ email ]"]


@pytest.mark.slow
def test_the_recipe_as_a_notebook_and_as_commands():
    shutil.copytree(ROOT / "data", "data", ignore=shutil.ignore_patterns("corpora", "tokenizers"))
    recipe = ROOT / "recipes/curate-crawl.yaml"
    done = papermill("01_prepare.ipynb", "-f", recipe, out="corpus")
    assert done.returncode == 0, done.stderr
    assert "Some of the rejects" in Path("out.ipynb").read_text() and Path("reports/corpus-datasheet.png").exists()
    assert (
        lmnb.Corpus("corpus").manifest["settings"].items()
        >= {k: yaml.safe_load(recipe.read_text())[k] for k in ALL}.items()
    )
    assert command("lmnb", "export", "corpus", "clean.parquet").stdout == "clean.parquet\n"
    assert len(pd.read_parquet("clean.parquet")) == 12


@pytest.mark.slow
def test_languages_on_public_text(corpora):
    rows = {(row["documents"], row["language"]): row for row in accuracy.language(corpora)}
    for key in [("Ukrainian and the web pages", "uk"), ("All sets", "ko"), ("All sets", "yue")]:
        assert min(rows[key]["precision"], rows[key]["recall"]) > 0.97, key


@pytest.mark.slow
def test_quality_on_public_text(corpora):
    assert [row for row in accuracy.quality(corpora) if row["dropped"] >= 0.03 or row["junk caught"] < 0.9] == []


@pytest.mark.slow
def test_near_copies_on_public_text(corpora):
    for row in accuracy.near_copies(corpora):
        assert row["distinct lost"] < 0.01 and abs(row["bias"]) < 0.02 and row["deviation"] < 0.045, row
        assert row["copies found"] >= 0.95 or row["median bytes"] < 100, row
