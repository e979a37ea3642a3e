"""The same bytes whatever the workers and the interruptions. These tests kill real processes."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import command, documents, stored_bytes

import lmnb
from lmnb import LmnbError
from lmnb.curation import sorting
from lmnb.packing import workers as pool

OPTIONS = {"tokenizer": "gpt2", "dedup": True, "shuffle": True, "metadata": {"n": "n: {}"}}


@pytest.fixture(scope="module")
def large(texts, tmp_path_factory):
    """About seven shards, with copies that lie far apart."""
    path = tmp_path_factory.mktemp("large") / "large.jsonl"
    rows = ({"text": f"{n % 9000} " + texts[n % 200] * 4, "n": n} for n in range(12_000))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def expected(large, tmp_path_factory):
    return lmnb.prepare(large, out=tmp_path_factory.mktemp("expected"), workers=1, **OPTIONS)


def started(large, prelude=""):
    call = f"lmnb.prepare({str(large)!r}, out='corpus', workers=2, **{OPTIONS})"
    code = (
        f"import os, lmnb; from lmnb.packing import publishing, workers as pool; pool.PATIENCE = 0\n{prelude}\n{call}"
    )
    return subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True)


def test_processes_and_buckets_on_disk_give_the_same_bytes(large, expected, monkeypatch):
    monkeypatch.setattr(pool, "PATIENCE", 0)
    monkeypatch.setattr(sorting.in_key_order, "__defaults__", (50_000, 0))
    shortest = 3
    corpus = lmnb.prepare(large, workers=3, keep=lambda text: len(text) > shortest, **OPTIONS)
    assert stored_bytes(corpus) == stored_bytes(expected)
    assert corpus.manifest["dropped"]["duplicate"]["documents"] == 3000
    assert corpus.manifest["samples"] == expected.manifest["samples"]


def test_shuffling_only_reorders(large, expected):
    plain = lmnb.prepare(large, **OPTIONS | {"shuffle": False})
    rows = [np.split(corpus.tokens(), np.cumsum(corpus.lengths())[:-1]) for corpus in (plain, expected)]
    ordered, shuffled = ([row.tobytes() for row in found] for found in rows)
    assert sorted(ordered) == sorted(shuffled) and ordered != shuffled
    assert documents(plain, "val") == documents(expected, "val")


@pytest.mark.slow
def test_killed_while_making_shards_it_goes_on_from_the_finished_ones(large, expected, capsys):
    process = started(large)
    while len(list(Path("corpus/.partial").glob("*.shard"))) < 3:
        assert process.poll() is None
        time.sleep(0.005)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate(timeout=30)
    assert children and all(child.status() == "zombie" for child in psutil.wait_procs(children, timeout=3)[1])
    with pytest.raises(LmnbError, match="not finished"):
        lmnb.Corpus("corpus")

    sound, hollow, *_ = sorted(Path("corpus/.partial").glob("*.shard"))
    hollow.write_bytes(bytes(hollow.stat().st_size))
    made, make = [], lmnb.packing.tasks.make_shard
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lmnb.packing.tasks.make_shard", lambda *a: made.append(a[2].path.name) or make(*a))
        assert stored_bytes(lmnb.prepare(large, out="corpus", workers=1, **OPTIONS)) == stored_bytes(expected)
    assert hollow.name in made and sound.name not in made
    assert "Resuming" in capsys.readouterr().err


@pytest.mark.parametrize("moment", ["incoming_files", "sync", "clear_work"])
@pytest.mark.slow
def test_killed_while_finishing_it_is_whole_or_unfinished(moment, large, expected):
    ready = {
        "incoming_files": "os.path.exists('corpus/.partial/val.idx')",
        "sync": "os.path.exists('corpus/val.idx')",
        "clear_work": "os.path.exists('corpus/manifest.json')",
    }
    prelude = f"pool.PATIENCE = 99; real = publishing.{moment}\n"
    prelude += f"publishing.{moment} = lambda *a: os.kill(os.getpid(), 9) if {ready[moment]} else real(*a)"
    process = started(large, prelude)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    if moment != "clear_work":
        with pytest.raises(LmnbError, match="not finished"):
            lmnb.Corpus("corpus")
    assert stored_bytes(lmnb.prepare(large, out="corpus", **OPTIONS)) == stored_bytes(expected)


def test_out_of_disk_it_says_so_and_goes_on_later(large, expected):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))

    flags = [
        "--tokenizer",
        "gpt2",
        "--dedup",
        "--shuffle",
        "--metadata",
        json.dumps(OPTIONS["metadata"]),
        "--out",
        "corpus",
    ]
    done = command("lmnb", "prepare", large, *flags, preexec_fn=limited)
    assert done.returncode == 2 and "Free some space" in done.stderr
    assert not Path("corpus/manifest.json").exists()
    assert "Resuming" in command("lmnb", "prepare", large, *flags).stderr
    assert stored_bytes(lmnb.Corpus("corpus")) == stored_bytes(expected)


def test_two_calls_at_once_make_one_corpus(large, expected):
    processes = [started(large), started(large)]
    messages = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert sum("Reusing" in message for message in messages) == 1
    assert stored_bytes(lmnb.Corpus("corpus")) == stored_bytes(expected)


def test_a_disk_without_locks_still_works(jsonl, corpus, monkeypatch):
    def no_locks(*arguments):
        raise OSError(37, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    assert stored_bytes(lmnb.prepare(jsonl)) == stored_bytes(corpus)


def test_an_input_that_changes_while_it_is_read_is_refused(large):
    shutil.copy(large, "a.jsonl")
    with pytest.raises(LmnbError, match="changed while it was being read"):
        lmnb.prepare("a.jsonl", workers=1, keep=lambda text: Path("a.jsonl").touch() or True)


def test_a_megatron_pair_opens_and_trains(corpus, small):
    for ending in ("bin", "idx"):
        shutil.copy(corpus.path / f"train.{ending}", f"wiki_text_document.{ending}")
    pair = lmnb.Corpus("wiki_text_document")
    assert documents(pair, "train") == documents(corpus, "train")
    assert len(pair.plot().axes) == 4
    assert lmnb.train(**small | {"data": pair, "tokenizer": "bert-mini"}).record["status"] == "finished"
