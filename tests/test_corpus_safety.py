"""A corpus that is resumed, damaged, replaced or short of disk loses nothing, and destroys nothing of the user's."""

import errno
import gzip
import itertools
import json
import os
import random
import resource
import shutil
import sys
import zipfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, command, stored_bytes, write_jsonl

import lmnb
from lmnb import LmnbError
from lmnb.curation import sorting
from lmnb.packing import building, tasks
from lmnb.text.sources import Reader

TOKENIZER = ROOT / "tests/fixtures/c56e4d6/tokenizer"
TEXTS = [f"This is note number {n:03}, about the tide." for n in range(60)]


@pytest.fixture
def prepare():
    write_jsonl("a.jsonl", TEXTS)
    return partial(lmnb.prepare, data="a.jsonl", tokenizer=TOKENIZER, out="c", engine="reference", workers=1)


def files(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def cut_every(size, monkeypatch):
    monkeypatch.setattr(building, "Reader", lambda options, _, fields: Reader(options, size, fields))


def stop_before_assembly(call, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(building, "assemble", lambda *arguments: 1 / 0)
        call()


def shards_made_by(call, monkeypatch):
    made, make = [], tasks.make_shard
    with monkeypatch.context() as patch:
        patch.setattr(tasks, "make_shard", lambda *arguments: made.append(1) or make(*arguments))
        return call(), len(made)


def saved_as(kind):
    from datasets import Dataset

    table = pd.DataFrame({"text": TEXTS})
    if kind in ("DataFrame", "Dataset"):
        return table if kind == "DataFrame" else Dataset.from_pandas(table)
    if kind in ("csv", "parquet"):
        getattr(table, f"to_{kind}")(f"a.{kind}", index=False)
        return f"a.{kind}"
    if kind == "zip":
        with zipfile.ZipFile("a.zip", "w") as archive:
            for n, text in enumerate(TEXTS):
                archive.writestr(f"{n:02}.txt", text)
        return "a.zip"
    Path("parts").mkdir()
    for n in range(0, 60, 5):
        Path(f"parts/{n:02}.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, TEXTS[n : n + 5])).encode()))
    return "parts"


@pytest.mark.parametrize("kind", ["folder", "csv", "parquet", "zip", "DataFrame", "Dataset"])
def test_shards_are_reused_if_the_input_is_cut_alike_and_never_otherwise(kind, prepare, monkeypatch):
    call = partial(prepare, data=saved_as(kind))
    expected = stored_bytes(call(out="whole"))
    for out, size in (("alike", 500), ("unlike", 900)):
        cut_every(500, monkeypatch)
        stop_before_assembly(partial(call, out=out), monkeypatch)
        assert len(list(Path(out).glob(".partial/*.shard"))) > 3
        cut_every(size, monkeypatch)
        corpus, made = shards_made_by(partial(call, out=out), monkeypatch)
        assert stored_bytes(corpus) == expected and bool(made) == (out == "unlike")


@pytest.mark.parametrize("name", ["a.jsonl", "test.jsonl"])
def test_what_was_made_while_an_input_held_other_text_is_not_reused(name, prepare, monkeypatch):
    call = partial(prepare, exclude=write_jsonl("test.jsonl", TEXTS[:5]))
    sound, read = Path(name).read_bytes(), building._exact_shards

    def meddled(*arguments):
        Path(name).write_bytes(sound.replace(b"tide", b"moon"))
        return read(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(building, "_exact_shards", meddled)
        if name == "a.jsonl":
            cut_every(500, monkeypatch)
            with pytest.raises(LmnbError, match="changed while it was being read"):
                call()
            assert not list(Path("c").glob(".partial/*.shard"))
        else:
            patch.setattr("lmnb.text.files.File.changed", lambda file: False)  # the job dies before it can notice
            stop_before_assembly(call, monkeypatch)
    Path(name).write_bytes(sound)
    assert stored_bytes(call()) == stored_bytes(call(out="clean"))


def test_a_table_with_cells_that_cannot_be_pickled_is_prepared(prepare):
    table = pd.DataFrame({"text": TEXTS, "rule": [lambda: None] * 60})
    assert stored_bytes(prepare(data=table)) == stored_bytes(prepare(out="plain"))


def test_a_stream_that_gives_other_rows_each_time_is_refused(prepare):
    from datasets import Features, IterableDataset, Value

    numbers = itertools.count()
    stream = IterableDataset.from_generator(
        lambda: ({"text": f"Row {next(numbers)}."} for _ in range(20)), Features(text=Value("string"))
    )
    with pytest.raises(LmnbError, match="differ from one reading to the next"):
        prepare(data=stream)
    assert not Path("c/manifest.json").exists()


DAMAGE = {
    "flipped": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "zeroed": lambda content: bytes(len(content)),
    "cut": lambda content: content[: len(content) // 2],
    "gone": None,
}


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("out", ["c", None])
def test_damage_to_any_file_is_noticed_and_mended(how, out, prepare, capsys):
    first = prepare(out=out)
    sound = first.fingerprint
    for path in map(Path, files(first.path)):
        path.write_bytes(DAMAGE[how](path.read_bytes())) if DAMAGE[how] else path.unlink()
        with pytest.raises(LmnbError):
            print(lmnb.Corpus(first.path).fingerprint)
        again = prepare(out=out, overwrite=bool(out) and path.name == "manifest.json")
        assert again.path == first.path and again.verify() and again.fingerprint == sound
        assert capsys.readouterr().err.count("is made again") == 1


def test_no_flipped_bit_of_a_manifest_ends_in_a_traceback(prepare):
    first = prepare(out=None)
    path, sound = first.path / "manifest.json", (first.path / "manifest.json").read_bytes()
    words = [b'"format"', b'"revision"', b'"identity"', b'"exclude_tokens"', b'"checksums"', b'"own_checksum"', b": {"]
    for place in (sound.index(word) + 2 for word in words):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :])
        assert prepare(out=None).fingerprint == first.fingerprint


def test_a_damaged_corpus_is_neither_trained_on_nor_scored_on(small):
    shutil.copytree(small["data"], "c")
    run = lmnb.train(**small | {"data": "c", "max_steps": 1})
    Path("c/val.bin").write_bytes(bytes(os.path.getsize("c/val.bin")))
    calls = [partial(lmnb.train, **small | {"data": data}) for data in ("c", {"c": 1, small["data"]: 1})]
    for call in [
        *calls,
        partial(lmnb.evaluate, run),
        partial(lmnb.evaluate, run, "c"),
        partial(lmnb.BlockDataset, "c", 8),
    ]:
        with pytest.raises(LmnbError, match="has changed"):
            call()


def test_a_large_file_is_read_again_only_if_its_stamp_changes(prepare, monkeypatch):
    from lmnb import fingerprints

    corpus, read, plain = prepare(), [], fingerprints.file_digest
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("cache"))
    monkeypatch.setattr(fingerprints.remembered_digest, "__defaults__", (0,))
    monkeypatch.setattr("time.time_ns", lambda: 2**63)
    monkeypatch.setattr(fingerprints, "file_digest", lambda path: read.append(path.name) or plain(path))
    assert corpus.fingerprint == lmnb.Corpus("c").fingerprint and read.count("train.bin") == 1


def test_overwrite_leaves_the_users_files(prepare):
    prepare()
    mine = ["c/notes.txt", "c/test.bin", "c/tokenizer/why.md", "c/tokenizer/old/vocab.txt", "c/.partial/mine.txt"]
    for name in mine:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    data = shutil.copy("a.jsonl", "c/tokenizer")
    for seed, tokenizer in enumerate(["c", "c/tokenizer", lmnb.Corpus("c").tokenizer, "gpt2"], 1):
        assert prepare(data=data, tokenizer=tokenizer, data_seed=seed, overwrite=True).verify()
        assert [Path(name).read_text() for name in mine] == mine and os.path.exists(data)


@pytest.mark.parametrize("content", ['{"name": "app"}', '{"format": 1, "identity": {}}', "not JSON", "[]"])
def test_a_foreign_manifest_is_never_replaced(content, prepare):
    Path("c").mkdir()
    for name in ("manifest.json", "train.bin"):
        Path("c", name).write_text(content)
    before = files("c")
    with pytest.raises(LmnbError, match="holds other files"):
        prepare(overwrite=True)
    assert files("c") == before


def test_a_folder_in_the_place_of_a_file_is_the_users(prepare):
    prepare()
    os.unlink("c/train.bin")
    os.makedirs("c/train.bin/mine")
    with pytest.raises(LmnbError, match="is in the way"):
        prepare(overwrite=True)
    assert os.path.exists("c/train.bin/mine")


def test_a_linked_tokenizer_is_not_written_through(prepare):
    prepare()
    Path("c/tokenizer").rename("mine")
    Path("c/tokenizer").symlink_to("../mine")
    before = files("mine")
    assert prepare(tokenizer="gpt2", overwrite=True).verify() and files("mine") == before


WATCHERS = []
sys.addaudithook(lambda event, arguments: WATCHERS and WATCHERS[0](event, arguments))


@contextmanager
def failing_from(number, error, events):
    """Every change below the working folder from the one with this `number` on raises `error()`. Gives those tried."""
    tried = []

    def watch(event, arguments):
        writes = event in events and (event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and os.path.abspath(str(arguments[0])).startswith(os.getcwd()) and not isinstance(arguments[0], int):
            tried.append(str(arguments[0]))
            if len(tried) > number:
                raise error()

    WATCHERS.append(watch)
    try:
        yield tried
    finally:
        WATCHERS.clear()


FULL = partial(OSError, errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.slow
def test_a_full_disk_at_any_write_says_so_and_keeps_the_old_corpus(prepare, monkeypatch):
    monkeypatch.setattr(sorting.in_key_order, "__defaults__", (1400, 0))
    write_jsonl("test.jsonl", TEXTS[:2])
    call = partial(prepare, overwrite=True, dedup=True, shuffle=True, exclude="test.jsonl")
    old, new = prepare(out="old").fingerprint, call(out="new").fingerprint
    for number in itertools.count():
        shutil.rmtree("c", ignore_errors=True)
        shutil.copytree("old", "c")
        try:
            with failing_from(number, FULL, ["open"]) as tried:
                call()
            break
        except LmnbError as error:
            assert "Free some space" in str(error)
        assert lmnb.Corpus("c").fingerprint == old and call().fingerprint == new
    assert all(any(part in name for name in tried) for part in ("buckets-", "benchmark", "copies", ".shard"))


def test_a_full_disk_leaves_an_earlier_plot(prepare):
    prepare()
    Path("plot.png").write_text("earlier")
    with failing_from(0, FULL, ["open"]), pytest.raises(LmnbError, match="Free some space"):
        prepare(plot="plot.png")
    assert Path("plot.png").read_text() == "earlier"


@pytest.mark.slow
def test_a_full_disk_under_a_dask_worker(prepare):
    from distributed import LocalCluster

    def watch(event, arguments):
        if event == "open" and ".shard" in str(arguments[0]):
            raise FULL()

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, protocol="tcp://", **local) as c:
        WATCHERS.append(watch)
        try:
            with pytest.raises(LmnbError, match="Free some space"):
                prepare(cluster=c)
        finally:
            WATCHERS.clear()
        assert prepare(cluster=c).verify()


@pytest.mark.slow
def test_a_full_disk_under_a_worker_process():
    numbers = random.Random(0)
    write_jsonl("a.jsonl", [str(numbers.getrandbits(900)) for _ in range(1000)])
    code = "import sys, lmnb, lmnb.packing.workers as w; w.PATIENCE = 0; lmnb.prepare(*sys.argv[1:], workers=2)"
    limited = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (200_000, 200_000))
    lmnb.load_tokenizer(TOKENIZER)
    said = command(sys.executable, "-c", code, "a.jsonl", TOKENIZER, "c", preexec_fn=limited).stderr
    assert "_RemoteTraceback" in said and "Free some space" in said.splitlines()[-1]


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_a_kill_at_any_step_of_replacing_leaves_what_the_same_call_finishes(prepare):
    call = partial(prepare, tokenizer="c", shuffle=True, overwrite=True)
    old, new = prepare(out="old").fingerprint, prepare(out="new", shuffle=True).fingerprint
    Path("old/tokenizer/why.md").write_text("mine")
    seen = set()
    for number in itertools.count():
        shutil.rmtree("c", ignore_errors=True)
        shutil.copytree("old", "c")
        with suppress(Killed), failing_from(number, Killed, ["os.rename", "os.remove"]):
            call()
            break
        try:
            seen.add(lmnb.Corpus("c").fingerprint)
        except LmnbError as error:
            seen.add("unfinished" if "is not finished" in str(error) else str(error))
        assert call().fingerprint == new and "tokenizer/why.md" not in lmnb.Corpus("c").manifest["checksums"]
    assert seen == {old, "unfinished", new}


def test_a_damaged_marker_only_costs_the_work(prepare, monkeypatch):
    for out in ("c", None):
        stop_before_assembly(partial(prepare, out=out), monkeypatch)
        (marker,) = Path().rglob("request.json")
        marker.write_bytes(bytes(10))
        assert prepare(out=out).verify()
