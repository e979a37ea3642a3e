"""Whatever makes a score mislead is said, and a result is always strict JSON."""

import errno
import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from helpers import write_jsonl
from pytest import approx, raises
from scoring_project import ROWS, TEXT, TEXTS, TINY, in_process, project, scaled, short_samples  # noqa: F401
from transformers import XLNetConfig, XLNetLMHeadModel

import lmnb
from lmnb import LmnbError, compare, evaluate, sweep, train


def notes(*arguments, **more):
    found = evaluate(*arguments, **more)
    assert json.loads(json.dumps(found, allow_nan=False)) == found and found.summary() and found._repr_html_()
    return " ".join(found["notes"])


def test_sound_input_gets_no_notes():
    assert notes("run") == notes("run", "new.jsonl") == notes("run", "corpus") == notes("masked", "new.jsonl") == ""


@pytest.mark.parametrize(
    "run, name, missing",
    [("run", "ln_f.weight", "perplexity"), ("masked", "transform.LayerNorm.weight", "pseudo_perplexity")],
)
def test_a_loss_too_large_to_exponentiate(run, name, missing, capsys):
    said = notes(scaled(run, {name: -1e6}), "new.jsonl", block_size=16)
    assert f"There is no {missing}: the loss is too large" in said and "of a uniform guess among 290" in said
    assert "uniform guess" in capsys.readouterr().err


def test_scores_of_next_to_nothing():
    assert "no interval for loss" in notes("classifier", write_jsonl("one.jsonl", ROWS[:1]))
    assert "no interval for loss" in notes("masked", write_jsonl("word.jsonl", ["boat"]))
    np.full(4, 2, "<u2").tofile("separators.bin")
    assert "There is no bits_per_byte: the text has no bytes" in notes("run", "separators.bin")


def test_text_that_the_run_trained_on(capsys):
    held = lmnb.Corpus("corpus").manifest["splits"]["val"]["documents"]
    said = notes("run", shutil.copy("text.jsonl", "other.jsonl"))
    assert f"trained on other.jsonl (it held out only {held} documents)" in said and said in capsys.readouterr().err
    assert "trained on all of these tokens" in notes(
        "masked", shutil.copy("corpus/train.bin", "a.bin"), pseudo_tokens=0
    )
    Path("lines.txt").write_text("\n".join(TEXTS))
    assert f"trained on {60 - held} of 70 scored documents" in notes("run", "lines.txt", documents="line")
    assert "scored documents" in notes("run", lmnb.prepare("text.jsonl", "./tokenizer", val_fraction=0.2, data_seed=1))

    later = train("run", {"new.jsonl": 1, write_jsonl("more.jsonl", [text[::-1] for text in TEXTS]): 1}, **TINY)
    assert notes(later, "new.jsonl").startswith("The run trained on new.jsonl")
    shutil.rmtree("corpus")
    assert notes(later, "text.jsonl").startswith("The run began from run, which trained on text.jsonl")
    assert "trained on text.jsonl" in " ".join(compare(["run", later], "text.jsonl").warnings)


@pytest.mark.slow
def test_another_column_of_the_same_file_is_another_text():
    data = write_jsonl("two.jsonl", [{"a": text, "b": text[::-1]} for text in TEXTS])
    runs = [train(**TEXT | {"data": data}, text_column=name) for name in "ab"]
    assert "trained on" in notes(runs[0], data) and "trained on" not in notes(runs[0], data, text_column="b")
    other = write_jsonl("other.jsonl", [{"a": "A boat.", "b": "The mill."}])
    assert "different parts of the data" in " ".join(compare(runs, other).warnings)
    assert "different parts of the data" not in " ".join(compare(runs, other, text_column="a").warnings)


def test_the_split_and_the_reading_are_said():
    os.mkdir("dataset"), shutil.copy("text.jsonl", "dataset/a.jsonl"), shutil.copy("new.jsonl", "dataset/b_test.jsonl")
    said = notes("run", "dataset")
    assert "Only the test split is scored, which is dataset/b_test.jsonl" in said and "trained on" not in said
    assert "trained on dataset/a.jsonl" in notes("run", "dataset", split="all")
    assert "The scores are on dataset/b_test.jsonl." in compare("run", "dataset").notes

    Path("lines.txt").write_text("\n".join(TEXTS[:60])), Path("new.txt").write_text("\n".join(TEXTS[60:]))
    run = train(**TEXT | {"data": "lines.txt"}, documents="line")
    assert 'Pass documents="line"' in notes(run, "new.txt") and notes(run, "new.txt", documents="line") == ""
    assert "data_seed has no effect" in notes(run, "new.jsonl", data_seed=1)
    with raises(LmnbError, match="text_column cannot apply"):
        evaluate("classifier", text_column="label")


def test_special_tokens_are_read_as_the_run_read_them():
    run, marked = train(**TEXT, special_tokens="parse"), write_jsonl("marked.jsonl", ["a</s>a</s>a</s>a"])
    counts = [evaluate(run, marked, special_tokens=way)["tokens"] for way in (None, "parse", "text")]
    assert counts[0] == counts[1] == evaluate("run", marked, special_tokens="parse")["tokens"] == 7 < counts[2]
    assert "full of marks" in notes("run", marked)


def test_a_tokenizer_that_loses_line_ends_flatters():
    run = train(**TEXT | {"tokenizer": "unigram"}, vocab_size=60)
    assert "flatters" not in notes(run, "new.jsonl")
    assert "flatters bits_per_byte" in notes(run, write_jsonl("odd.jsonl", [TEXTS[0] + " ж"]))


def test_stored_data_that_has_changed_is_noticed():
    for split in ("train", "val"):
        shutil.copy(f"corpus/{split}.bin", f"{split}.bin")
    bare = train("causal.json", "train.bin", val_data="val.bin", tokenizer="./tokenizer", **TINY)
    assert evaluate(bare)["loss"] == approx(evaluate("run")["loss"]) and evaluate("classifier")["rows"]
    for path in ("val.bin", "corpus/val.bin"):
        np.fromfile(path, "<u2")[::-1].tofile(path)
    lmnb.prepare_labelled("rows.jsonl", "./tokenizer", out="rows", max_length=16, data_seed=1, overwrite=True)
    for arguments in [[bare], ["run"], ["classifier"], ["run", "corpus/val.bin"]]:
        with raises(LmnbError, match="has changed"):
            evaluate(*arguments)


def test_a_file_of_a_framed_corpus_is_not_framed_again():
    corpus = lmnb.prepare("text.jsonl", "./tokenizer", val_fraction=0.2, add_special_tokens=True)
    assert len({evaluate("masked", data, pseudo_tokens=0)["loss"] for data in (corpus, corpus.files["val"])}) == 1


def test_a_checkpoint_is_scored_as_its_run():
    last, whole = evaluate("run/checkpoints/step-00000004"), evaluate("run")
    assert last | {"model": "run"} == whole and evaluate("run/checkpoints/step-00000002")["loss"] > whole["loss"]
    stopped = train(**TEXT, packing="documents", max_minutes=1e-9)
    assert evaluate(next(stopped.path.glob("checkpoints/step-*")))["packing"] == "documents"


def test_a_diverged_run_marks_its_row(capsys):
    runs = ["run", *(train(**TEXT | {"lr": 10}, seed=seed, out=f"wild-{seed}") for seed in (0, 1))]
    capsys.readouterr()
    comparison = compare(runs)
    assert "wild-1: Training diverged" in " ".join(comparison.warnings) and "diverged" in capsys.readouterr().err
    assert comparison.table["notes"].isna().tolist() == [True, False] and "diverged" in repr(comparison.scores())
    assert np.isfinite(compare(runs, "new.jsonl").table["bits_per_byte"]).all()


@pytest.mark.slow
def test_damaged_runs_do_not_stop_a_comparison():
    for seed, name in enumerate(["run.json", "tokenizer/lmnb.json", "model/config.json", "metrics.jsonl"], 1):
        train(**TEXT, seed=seed, out=f"runs/{seed}")
        Path(f"runs/{seed}/{name}").write_text("{")
    for data, kept in [(None, ["run", "3", "4"]), ("new.jsonl", ["run", "4"])]:
        comparison = compare(["run", "runs"], data)
        assert [run.path.name for run in comparison.runs] == kept and "tokens" not in comparison.table
        assert " ".join(comparison.warnings).count("is left out") == 5 - len(kept) and comparison.plot()
        assert "runs/4: metrics.jsonl has lost" in " ".join(comparison.warnings)
    unranked = compare(["run", train(**TEXT | {"val_fraction": 0}, out="whole")])
    assert "no validation loss to rank whole by" in " ".join(unranked.warnings)


@pytest.mark.usefixtures("in_process")
@pytest.mark.slow
def test_a_sweep_keeps_each_corpus_and_mends_its_held_out_text():
    asked = TEXT | {"grid": {"shuffle": [False, True]}, "corpus_out": "corpora", "overwrite": True, "out": "study"}
    first = sweep(**asked)
    assert [evaluate(run)["split"] for run in first.runs] == ["validation"] * 2

    (held,) = Path("data/corpora").glob("held-out-*.jsonl")
    held.write_text(held.read_text().splitlines()[0])
    assert compare("study").table.equals(first.table)  # the sweep's folder has its own copy
    Path("study", held.name).write_text(held.read_text())
    assert "is gone or has changed" in " ".join(compare("study").warnings)
    assert sweep(**asked).table.equals(first.table) and compare("study").table.equals(first.table)


@pytest.fixture
def address(tmp_path):
    """That of new.jsonl on a local server, with a password and a token."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://me:hunter2@127.0.0.1:{server.server_port}/new.jsonl?token=sesame"
    server.shutdown()
    server.server_close()


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.mark.usefixtures("in_process")
def test_no_secret_of_an_address_is_shown(address, capsys):
    swept = sweep(**TEXT, grid={"data": [address]})
    shown = [evaluate("run", address), compare(["run", *swept.runs], address), swept, swept.table.to_dict()]
    os.remove("recipe.yaml")
    stored = [(path, path.is_file() and path.read_bytes()) for path in Path().rglob("*")]
    assert not re.search("hunter2|sesame", repr([shown, stored, capsys.readouterr()]))


def test_a_full_disk_is_named(monkeypatch):
    def full(*arguments, **keywords):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def evaluating():
        return evaluate("masked", packing="documents", pseudo_tokens=0)

    def sweeping():
        return sweep(**TEXT, grid={"dedup": [True]})

    for owner, name, work in [
        (tempfile, "mkdtemp", evaluating),
        (tempfile, "TemporaryFile", evaluating),
        (tempfile, "TemporaryFile", lambda: evaluate("run")),
        (Path, "replace", sweeping),
        (Path, "write_text", sweeping),
        (subprocess, "Popen", sweeping),
    ]:
        with monkeypatch.context() as patched, raises(LmnbError, match="Free some space"):
            patched.setattr(owner, name, full)
            work()
    assert evaluating()["tokens"]


def test_a_model_that_sees_ahead_is_not_scored():
    config = XLNetConfig(vocab_size=290, d_model=16, n_layer=1, n_head=2, d_inner=16)
    XLNetLMHeadModel(config).save_pretrained("xlnet")
    with raises(LmnbError, match="sees ahead"):
        evaluate("xlnet", "new.jsonl", tokenizer="./tokenizer")
