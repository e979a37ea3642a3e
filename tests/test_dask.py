"""A real Dask scheduler and worker, each a process on 127.0.0.1, and what can happen to them."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, stored_bytes, write_jsonl

import lmnb
from lmnb import LmnbError
from lmnb.packing import building
from lmnb.text.files import File
from lmnb.text.sources import Reader

pytestmark = pytest.mark.slow
PROJECT = ROOT / "tests/fixtures/c56e4d6"
LOCAL = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


class Cluster:
    """The scheduler never has lmnb."""

    def __init__(self):
        self.processes = []
        self.scheduler = self.start("scheduler", "--port=0", lmnb="raise ModuleNotFoundError('lmnb')")
        while not Path("scheduler.json").exists() or not Path("scheduler.json").read_text().endswith("}"):
            assert self.scheduler.poll() is None
            time.sleep(0.1)
        self.address = json.loads(Path("scheduler.json").read_text())["address"]

    def start(self, *arguments, lmnb=None):
        """A process in a folder of its own. `lmnb` is code that it finds in the place of the package."""
        (folder := Path(f"machine-{len(self.processes)}").absolute()).mkdir()
        if lmnb:
            (folder / "lmnb.py").write_text(lmnb)
        meeting = f"--scheduler-file={Path('scheduler.json').absolute()}"
        env = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(Path("other").absolute()), str(ROOT)])}
        command = [sys.executable, "-m", "dask", *arguments, *LOCAL, meeting]
        self.processes.append(subprocess.Popen(command, cwd=folder, env=env | {"TMPDIR": str(folder)}))
        return self.processes[-1]

    def worker(self, **keywords):
        return self.start("worker", "--no-nanny", "--nthreads=1", **keywords)


@pytest.fixture
def cluster():
    yield (cluster := Cluster())
    for process in cluster.processes:
        process.kill()
        process.wait()


@pytest.fixture
def prepare(cluster):
    return partial(lmnb.prepare, PROJECT / "notes.jsonl", PROJECT / "tokenizer", cluster=cluster.address)


def test_a_function_that_workers_cannot_import(cluster, prepare, monkeypatch, tmp_path):
    Path("callers_own.py").write_text("def keep(text):\n    return len(text) % 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    worker = cluster.worker()
    with pytest.raises(LmnbError, match="cannot load its task: No module named 'callers_own'"):
        prepare(keep="callers_own:keep")
    spread = prepare(keep="callers_own.py:keep", out="spread")
    assert worker.poll() is None
    assert stored_bytes(spread) == stored_bytes(prepare(keep="callers_own:keep", cluster=None, out="local"))


def test_workers_read_a_bucket_for_themselves_and_one_is_killed(s3, cluster, texts, monkeypatch):
    Path("data").mkdir()
    write_jsonl("data/a.jsonl", [*texts, "The last straw.", "", *texts])
    pd.DataFrame({"text": texts}).to_parquet("data/b.parquet", row_group_size=50)
    Path("data/c.jsonl.gz").write_bytes(gzip.compress(Path("data/a.jsonl").read_bytes()))
    s3.put("data", "bucket/data", recursive=True)
    caller, marker = os.getpid(), os.path.abspath("killed")

    def keep(text):
        if text == "The last straw." and os.getpid() != caller and not os.path.exists(marker):
            os.mkdir(marker)
            os.kill(os.getpid(), signal.SIGKILL)
        return True

    workers = [cluster.worker(), cluster.worker()]
    call = partial(lmnb.prepare, "s3://bucket/data", PROJECT / "tokenizer", keep=keep, shuffle=True, engine="reference")
    alone = call(out="alone", workers=1)
    monkeypatch.setattr(building, "Reader", lambda options, _, fields: Reader(options, 30_000, fields))
    monkeypatch.setattr(File, "open", lambda file: pytest.fail(f"the caller opened {file.name}"))
    spread = call(out="spread", cluster=cluster.address)

    assert sorted(str(worker.poll()) for worker in workers) == ["-9", "None"]
    assert stored_bytes(spread) == stored_bytes(alone) and sorted(os.listdir("spread")) == sorted(os.listdir("alone"))
    assert all(spread.manifest[key] == alone.manifest[key] for key in ("inputs", "samples", "notes", "dropped"))


def test_a_curated_corpus_and_its_export(cluster):
    cluster.worker()
    steps = {"clean": ["encoding", "repeated_lines", lambda text: text.lower()], "language": "uk", "quality": True}
    call = partial(
        lmnb.prepare, ROOT / "data/crawl.jsonl", PROJECT / "tokenizer", on_error="skip", dedup="near", **steps
    )
    alone, spread = call(out="alone"), call(out="spread", cluster=cluster.address)

    assert stored_bytes(spread) == stored_bytes(alone) and sorted(os.listdir("spread")) == sorted(os.listdir("alone"))
    assert (
        spread.manifest["datasheet"] == alone.manifest["datasheet"] and "near_duplicate" in spread.manifest["dropped"]
    )
    exports = [alone.export("a.jsonl"), spread.export("b.jsonl", cluster=cluster.address)]
    assert exports[0].path.read_bytes() == exports[1].path.read_bytes()


@pytest.mark.parametrize("package", ["missing", "edited"])
def test_a_worker_without_this_lmnb(cluster, prepare, package):
    if package == "edited":
        shutil.copytree(ROOT / "lmnb", "other/lmnb")
        Path("other/lmnb/added.py").write_text("VALUE = 1\n")
    worker = cluster.worker(lmnb="raise ModuleNotFoundError('lmnb')" * (package == "missing"))
    with pytest.raises(LmnbError, match="runs another version of lmnb, or has none"):
        prepare()
    assert worker.poll() is None


@pytest.mark.parametrize(
    "victim, number, message",
    [
        ("scheduler", signal.SIGKILL, "Lost the Dask scheduler"),
        ("scheduler", signal.SIGSTOP, "Lost the Dask scheduler"),
        ("worker", signal.SIGKILL, "has lost all its workers"),
    ],
)
def test_a_process_that_is_lost_in_the_middle_of_a_shard(cluster, prepare, monkeypatch, victim, number, message):
    monkeypatch.setattr("lmnb.packing.workers.SCHEDULER_SECONDS", 10)
    monkeypatch.setattr("lmnb.packing.workers.WORKER_SECONDS", 1)
    pid = {"worker": cluster.worker(), "scheduler": cluster.scheduler}[victim].pid

    def keep(text):
        time.sleep(3)
        os.kill(pid, number)
        time.sleep(600)

    with pytest.raises(LmnbError, match=message):
        prepare(keep=keep)
