"""Several processes, two nodes and a Dask cluster, all on the loopback interface."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import BIN, environment, flags, outputs, papermill, stored_bytes, write_jsonl

import lmnb
from lmnb import LmnbError


@pytest.fixture
def plain(small, texts):
    """No dropout, in float32. An epoch ends in a batch of one row, and validation has an odd number of rows."""
    fields = json.loads(Path("small.json").read_text()) | {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    Path("small.json").write_text(json.dumps(fields))
    corpus = lmnb.prepare(
        write_jsonl("a.jsonl", ["word " * 500]), val_data=write_jsonl("b.jsonl", ["the text " * 40]), out="corpus"
    )
    assert len(lmnb.BlockDataset(corpus, 32, frame=True, drop_last=False)) == 17
    return small | {"data": "corpus", "micro_batch_size": 2, "eval_every": 2, "max_steps": 8, "precision": "fp32"}


def assert_close(run, alone):
    for column in ("step", "tokens", "loss", "grad_norm", "val_loss", "val_accuracy"):
        assert run.metrics[column].tolist() == pytest.approx(alone.metrics[column].tolist(), rel=1e-4, nan_ok=True), (
            column
        )


@pytest.mark.slow
def test_two_devices_from_papermill_resume_what_one_began(plain):
    lmnb.train(**plain, max_minutes=1e-6, out="run")
    done = papermill("03_train.ipynb", **plain, devices=2, out="run")
    assert done.returncode == 0, done.stderr
    assert "Resuming the run" in done.stderr and "Resuming the run" in json.dumps(outputs())
    assert lmnb.Run("run").environment["hardware"]["processes"] == 2
    assert_close(lmnb.Run("run"), lmnb.train(**plain, out="alone"))


@pytest.mark.slow
def test_two_nodes_with_one_preparing(plain):
    options = plain | {"data": "a.jsonl", "val_data": "b.jsonl", "tokenizer": "bert-mini", "out": "run"}
    # Meeting through files keeps torchrun's store from listening on every interface.
    meeting = [
        "--rdzv-backend=c10d",
        "--rdzv-conf=store_type=file",
        f"--rdzv-endpoint={Path('agents').absolute()}",
        "--local-addr=127.0.0.1",
    ]
    env = environment() | {
        "LMNB_RENDEZVOUS": Path("ranks").absolute().as_uri(),
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    env |= {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    arguments = [BIN / "torchrun", "--nnodes=2", "--rdzv-id=test", *meeting, "-m", "lmnb", "train", *flags(options)]
    nodes = [
        subprocess.Popen(arguments, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    said = [node.communicate(timeout=300) for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], said
    assert sorted(out for out, _ in said) == ["", "run\n"] and len(list(Path("data/corpora").iterdir())) == 1
    assert_close(lmnb.Run("run"), lmnb.train(**plain, out="alone"))


@pytest.mark.slow
def test_a_failing_rank_ends_the_run_with_its_error_and_leaves_no_process(plain):
    Path("mine.py").write_text(
        "import os\n"
        "from lmnb.objectives.masked import MaskedLM\n"
        "class Failing(MaskedLM):\n"
        "    def loss(self, model, batch):\n"
        "        open(f'pid-{os.getpid()}-{os.getppid()}', 'w').close()\n"
        "        if model.training and os.environ['RANK'] == '1':\n"
        "            raise ZeroDivisionError('only here')\n"
        "        return super().loss(model, batch)\n"
    )
    with pytest.raises(LmnbError, match=r"(?s)Rank 1 failed.*ZeroDivisionError: only here"):
        lmnb.train(**plain, objective="mine.py:Failing", devices=2)
    pids = {int(pid) for path in Path().glob("pid-*") for pid in path.name.split("-")[1:]}
    assert len(pids) == 3 and not any(map(psutil.pid_exists, pids))


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_bytes_though_a_worker_dies(texts):
    from distributed import LocalCluster

    write_jsonl("large.jsonl", [{"text": f"{n % 9000} " + texts[n % 200] * 4, "n": n} for n in range(12_000)])
    marker, parent = str(Path.cwd() / "killed-once"), os.getpid()

    def keep(text, row):
        if row["n"] == 6000 and os.getpid() != parent and not os.path.exists(marker):
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return True

    options = {"tokenizer": "gpt2", "dedup": True, "shuffle": True}
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **local) as cluster:
        spread = lmnb.prepare("large.jsonl", cluster=cluster.scheduler_address, keep=keep, **options)
    assert Path(marker).exists()
    assert stored_bytes(spread) == stored_bytes(lmnb.prepare("large.jsonl", workers=1, **options))
