"""The errors of preparing and opening a corpus: each is met, and its advice is followed."""

import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, documents, refused, write_jsonl

import lmnb
from lmnb.packing import workers

TEXTS = [f"This is note number {n}, about the tide." for n in range(30)]


@pytest.fixture
def prepare():
    write_jsonl("a.jsonl", TEXTS)
    tokenizer = ROOT / "tests/fixtures/c56e4d6/tokenizer"
    return partial(lmnb.prepare, data="a.jsonl", tokenizer=tokenizer, out="c", engine="reference")


def count(corpus):
    return len(documents(corpus))


def test_limits_in_the_wrong_order(prepare):
    with refused("is above max_tokens", "Swap them"):
        prepare(min_tokens=500, max_tokens=2)
    assert count(prepare(min_tokens=2, max_tokens=500)) == 30


def test_a_tokenizer_that_does_not_fit(prepare):
    asked = {"data": ROOT / "data/yue-days.jsonl", "tokenizer": "bert-mini"}
    with refused("of the tokens into unknowns", 'tokenizer="bpe"', "raise allow_unknown"):
        prepare(**asked)
    assert prepare(**asked | {"tokenizer": "bpe"}).manifest["unknown_rate"] == 0
    assert prepare(**asked, allow_unknown=1, out="other").manifest["unknown_rate"] > 0.2


@pytest.mark.parametrize("strict", [{"min_tokens": 999}, {"max_tokens": 2}, {"max_tokens_per_char": 0.01}])
def test_a_filter_that_leaves_nothing(prepare, strict):
    with refused("No document of ", "would keep them") as caught:
        prepare(**strict)
    name, value = re.search(r"(\w+)=([\d.]+) would", str(caught.value)).groups()
    assert count(prepare(**{name: value})) == 30


def test_a_benchmark_that_leaves_nothing(prepare):
    write_jsonl("test.jsonl", ["This is note number one."])
    with refused("No document of ", "raise exclude_tokens"):
        prepare(exclude="test.jsonl", exclude_tokens=3)
    assert count(prepare(exclude="test.jsonl", exclude_tokens=5)) == 30


def test_keep_must_answer_true_or_false(prepare):
    with refused("No document of ", "is a return missing"):
        prepare(keep=lambda text: None)
    with refused("returned a new text for", "a.jsonl:1", "True or False"):
        prepare(keep=lambda text: text.replace("tide", ""))
    with refused(" function failed on ", "Your keep", "KeyError", "True or False"):
        prepare(keep=lambda text, row: row["year"] > 2000)
    assert count(prepare(keep=lambda text, row: row.get("year", 2001) > 2000)) == 30


def test_validation_that_leaves_no_training(prepare):
    shutil.copy("a.jsonl", "b.jsonl")
    with refused("is a copy of one in", "Pass other text"):
        prepare(val_data="b.jsonl", dedup=True)
    assert count(prepare(val_data=write_jsonl("b.jsonl", ["Other."]), dedup=True)) == 31


def test_too_little_text(prepare):
    with refused("too little text to hold any out", "Add text", "val_fraction=0"):
        prepare(data=write_jsonl("one.jsonl", ["a"]), tokenizer="bert-mini")
    assert count(prepare(data="one.jsonl", val_fraction=0)) == 1
    assert count(prepare(data=["one.jsonl", "a.jsonl"], out="more")) == 31


def test_a_table_that_changes(prepare):
    table = pd.DataFrame({"text": TEXTS})

    def meddle(text):
        table.loc[0, "text"] = "Edited."
        return True

    with refused("differ from one reading to the next", "Save them to a file"):
        prepare(data=table, keep=meddle, workers=1)
    table.to_parquet("saved.parquet")
    assert count(prepare(data="saved.parquet", keep=meddle, workers=1)) == 30


def test_the_options_of_a_benchmark(prepare):
    with refused("need a benchmark", "Pass it as exclude, or leave them out"):
        prepare(exclude_column="question")
    assert count(prepare(out="plain")) == 30

    write_jsonl("quiz.jsonl", [{"text": "", "question": TEXTS[0]}])
    with refused("There is no text in exclude", "exclude_column"):
        prepare(exclude="quiz.jsonl")
    with refused("Cannot read exclude", 'exclude_column="question"'):
        prepare(exclude="quiz.jsonl", exclude_column="query")
    assert count(prepare(exclude="quiz.jsonl", exclude_column="question")) == 29


def test_a_benchmark_in_a_legacy_encoding(prepare):
    Path("quiz.txt").write_text("Привіт, світе.", "cp1251")
    with refused("Cannot read exclude", "Save it as UTF-8"):
        prepare(exclude="quiz.txt")
    Path("quiz.txt").write_text("Привіт, світе.", "utf-8")
    assert count(prepare(exclude="quiz.txt")) == 30


def test_damaged_files_are_prepared_again(prepare):
    sound = prepare().fingerprint
    os.truncate("c/train.idx", 40)
    with refused("is not a Megatron index", "prepare it again"):
        lmnb.Corpus("c")
    assert prepare().fingerprint == sound

    os.truncate("c/train.bin", 40)
    with refused("bytes its index says", "prepare it again"):
        lmnb.Corpus("c")
    assert prepare().fingerprint == sound

    os.unlink("c/val.idx")
    with refused(" is missing. Copy or prepare the corpus again"):
        lmnb.Corpus("c")
    assert prepare().fingerprint == sound

    Path("c/val.bin").write_bytes(bytes(os.path.getsize("c/val.bin")))
    with refused("is missing or has changed. Copy or prepare the corpus"):
        lmnb.Corpus("c").verify()
    assert prepare().verify()


def test_a_damaged_manifest(prepare):
    sound = prepare().fingerprint
    os.truncate("c/manifest.json", 40)
    with refused("has changed or is not lmnb's", "overwrite=True"):
        lmnb.Corpus("c")
    with refused("has lost its manifest", "overwrite=True"):
        prepare()
    assert prepare(overwrite=True).fingerprint == sound


def test_a_folder_that_is_no_corpus_yet(prepare):
    with refused("goes on with an unfinished one", "is not a corpus"):
        lmnb.Corpus("c")
    with pytest.raises(KeyboardInterrupt):
        prepare(keep=lambda text: os.path.exists("go on") or interrupt())
    with refused("goes on with an unfinished one", "is not finished"):
        lmnb.Corpus("c")
    Path("go on").touch()
    assert count(prepare(keep=lambda text: os.path.exists("go on") or interrupt(), overwrite=True)) == 30


def interrupt():
    raise KeyboardInterrupt


def test_a_split_or_a_tokenizer_that_a_corpus_lacks(prepare):
    corpus = prepare()
    with refused("The corpus has no split", '"val"'):
        corpus.tokens("valid")
    assert len(corpus.tokens("val"))

    for ending in ("bin", "idx"):
        shutil.copy(f"c/train.{ending}", f"pair.{ending}")
    with refused("since lmnb did not make it", "lmnb.load_tokenizer"):
        print(lmnb.Corpus("pair").tokenizer)
    assert "about the tide" in lmnb.load_tokenizer("c").decode(lmnb.Corpus("pair").document("train", 0))


def test_what_a_new_corpus_would_destroy(prepare):
    first = prepare()
    longer = {"tokenizer": "c", "separator": first.tokenizer.vocab_size, "overwrite": True}
    with refused("which the new corpus in", "another folder with out"):
        prepare(**longer)
    assert prepare(**longer, out="d").verify() and first.verify()

    with refused("No document of "):
        prepare(out="e", min_tokens=999)
    Path("e/train.bin").write_text("mine")
    with refused("is in the way, and lmnb did not write it", "Move it elsewhere"):
        prepare(out="e", overwrite=True)
    assert Path("e/train.bin").rename("mine.bin").read_text() == "mine" and prepare(out="e", overwrite=True).verify()


def test_a_plot_that_cannot_be_saved(prepare):
    with refused("is a folder. Name a file, as in", 'plot="c/corpus.png"'):
        prepare(plot="c")
    with refused("with plot", "Choose another folder"):
        prepare(plot="a.jsonl/corpus.png")
    assert prepare(plot="c/corpus.png") and Path("c/corpus.png").read_bytes().startswith(b"\x89PNG")


def test_a_worker_that_dies(prepare, monkeypatch):
    monkeypatch.setattr(workers, "PATIENCE", 0)
    parent = os.getpid()

    def keep(text):
        return os.getpid() == parent or os._exit(1)

    with refused("A worker process died", "fewer workers"):
        prepare(keep=keep, workers=2)
    assert count(prepare(keep=keep, workers=1)) == 30


class Client(ThreadPoolExecutor):
    """A stand-in for a Dask client, whose worker calls `before` ahead of each task."""

    def __init__(self, before=lambda: None):
        super().__init__(1)
        self.before = before

    def submit(self, task, key, pure):
        return super().submit(lambda: (self.before(), task())[1])

    def nthreads(self, callback_timeout):
        return {"worker": 1}


def test_dask_workers_that_are_not_fit(prepare, monkeypatch):
    from distributed import KilledWorker

    exists = os.path.exists
    monkeypatch.setattr("lmnb.packing.shards.NFS_SECONDS", 0.3)
    with monkeypatch.context() as patch:
        blind = partial(patch.setattr, "os.path.exists", lambda path: exists(path) and "local" not in str(path))
        with refused("A Dask worker cannot see", "storage that all machines share"):
            prepare(cluster=Client(blind), out="local")
        assert count(prepare(cluster=Client(blind), out="shared")) == 30

    with monkeypatch.context() as patch, refused("runs another version of lmnb", "Install the same one"):
        prepare(cluster=Client(partial(patch.setattr, workers, "_own_code", lambda: "other")))

    def out_of_memory():
        raise KilledWorker("task", None, 3)

    with refused("killed several Dask workers", "ask again"):
        prepare(cluster=Client(out_of_memory))
    assert count(prepare(cluster=Client())) == 30


def test_a_cluster_that_cannot_be_used(prepare, monkeypatch):
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, protocol="tcp://", **local) as cluster:
        with monkeypatch.context() as patch, refused("cluster needs Dask", "cluster extra"):
            patch.setitem(sys.modules, "distributed", None)
            prepare(cluster=cluster.scheduler_address)
        with refused("Cannot reach the Dask scheduler", "Check its address"):
            prepare(cluster=cluster.scheduler_address.replace("tcp", "tpc"))
        assert count(prepare(cluster=cluster.scheduler_address)) == 30
