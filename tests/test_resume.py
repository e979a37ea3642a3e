"""Killed at any moment, a run goes on to the same bits. These tests kill real processes."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import BIN, ROOT, SHAPES, command, environment, flags, forked, model_file, weights, write_jsonl

import lmnb
from lmnb import LmnbError


def job(objective, texts):
    """Three epochs of a few steps each, with dropout on."""
    write_jsonl("rows.jsonl", [{"text": text[:80], "label": n % 2} for n, text in enumerate(texts[:48])])
    sizes = {"block_size": 16, "batch_size": 8, "epochs": 3, "save_every": 4, "eval_every": 5}
    return {
        "model": model_file(objective),
        "data": "rows.jsonl",
        "tokenizer": "bert-mini",
        "objective": objective,
        **sizes,
    }


def assert_same(run, whole):
    assert weights(run) == weights(whole)
    assert run.metrics.drop(columns="seconds").equals(whole.metrics.drop(columns="seconds"))
    assert run.record["scores"] == whole.record["scores"]


def wait_for(process, pattern="run/checkpoints/step-*"):
    while not list(Path().glob(pattern)):
        assert process.poll() is None
        time.sleep(0.02)


@pytest.mark.parametrize("objective", SHAPES)
@pytest.mark.slow
def test_sigkill_in_the_middle_of_a_checkpoint_of_a_later_epoch(objective, texts):
    options = job(objective, texts) | {"tokenizer": "wordpiece"}
    code = (
        "import os, lmnb; from lmnb.training import checkpoints as c; real = c.save_file\n"
        "c.save_file = lambda t, path: os.kill(os.getpid(), 9) if '00016' in str(path) and 'optim' in "
        "path.name else real(t, path)\n"
        f"lmnb.train(**{options}, out='run')"
    )
    assert forked(code) == -signal.SIGKILL
    assert list(Path("run/checkpoints").glob(".step-00000016*/model.safetensors"))

    resumed = lmnb.train(**options, out="run")
    assert resumed.record["resumes"] in ([{"step": 12}], [{"step": 15}])  # 15 is saved if it is the best so far
    assert resumed.metrics.set_index("step")["epoch"][12] > 1
    assert_same(resumed, lmnb.train(**options, out="whole"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_saves_and_stops_and_a_second_process_is_refused(number, small):
    small |= {"max_steps": 150, "batch_size": 2}
    process = subprocess.Popen(
        [BIN / "lmnb", "train", *flags(small), "--out=run", "--save-every=3"], stderr=subprocess.PIPE, text=True
    )
    wait_for(process)
    process.send_signal(signal.SIGSTOP)
    with pytest.raises(LmnbError, match="Another process is training"):
        lmnb.train(**small, out="run")
    process.send_signal(number), process.send_signal(signal.SIGCONT)
    assert "Stopped after step" in process.communicate()[1] and process.returncode == 128 + number

    stopped = lmnb.Run("run")
    assert stopped.record["status"] == "stopped"
    last = stopped.metrics["step"].iloc[-1]
    resumed = lmnb.train(**small, out="run")
    assert resumed.record["resumes"] == [{"step": last}]
    assert_same(resumed, lmnb.train(**small, out="whole"))


@pytest.mark.slow
def test_sigterm_to_papermill(small, jsonl):
    words = lmnb.train_tokenizer(jsonl, "wordpiece", 1000).path
    small |= {"data": jsonl, "tokenizer": words, "max_steps": 200, "batch_size": 2}
    parameters = [
        str(part) for name, value in (small | {"out": "run", "save_every": 3}).items() for part in ("-p", name, value)
    ]
    process = subprocess.Popen(
        [BIN / "papermill", ROOT / "nbs/03_train.ipynb", "out.ipynb", *parameters],
        env=environment(),
        stderr=subprocess.DEVNULL,
    )
    wait_for(process)
    kernels = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    process.wait()
    for _ in range(300):
        if all(not kernel.is_running() or kernel.status() == "zombie" for kernel in kernels):
            break
        time.sleep(0.1)
    assert_same(lmnb.train(**small, out="run"), lmnb.train(**small, out="whole"))


def test_a_full_disk(small):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, 3 << 20))

    done = command("lmnb", "train", *flags(small), "--out=run", preexec_fn=limited)
    assert done.returncode == 2 and "Free some space" in done.stderr
    assert_same(lmnb.train(**small, out="run"), lmnb.train(**small, out="whole"))


def test_a_time_limit_a_damaged_checkpoint_and_a_move(small, capsys):
    for expected in (1, 2, 3):
        run = lmnb.train(**small, max_minutes=1e-6, out="run")
        assert (run.record["status"], run.metrics["step"].iloc[-1]) == ("stopped", expected)
    with pytest.raises(LmnbError, match="seed was 0 and is now 1"):
        lmnb.train(**small, out="run", seed=1)
    with pytest.raises(LmnbError, match="the data is not the same"):
        lmnb.train(
            **small | {"data": write_jsonl("other.jsonl", ["Other text. " * 200]), "tokenizer": "bert-mini"}, out="run"
        )

    shutil.move("run", "moved")
    content = bytearray(Path("moved/checkpoints/step-00000003/optimizer.safetensors").read_bytes())
    content[-1] ^= 1
    Path("moved/checkpoints/step-00000003/optimizer.safetensors").write_bytes(content)
    resumed = lmnb.train(**small, out="moved")
    assert "step-00000003 is damaged" in capsys.readouterr().err and resumed.record["resumes"][-1] == {"step": 2}
    assert_same(resumed, lmnb.train(**small, out="whole"))


def test_checkpoints_are_also_taken_by_time(small):
    run = lmnb.train(**small, save_minutes=1e-9, keep_checkpoints=4)
    assert sorted(path.name[-1] for path in run.path.glob("checkpoints/*")) == list("3456")
    assert {path.suffix for path in run.path.glob("checkpoints/*/*")} == {".json", ".safetensors"}


def test_tensorboard_has_each_step_once(small):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    Path("settings.ini").write_text("[lmnb]\ntracker = tensorboard\n")
    lmnb.train(**small, max_minutes=1e-6)
    run = lmnb.train(**small)
    logged = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("loss")
    assert [event.step for event in logged] == [1, 2, 3, 4, 5, 6]
    assert [event.value for event in logged] == pytest.approx(run.metrics["loss"][1:].tolist())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("c++") or sys.platform != "linux", reason="torch.compile needs a C++ compiler")
def test_a_compiled_model_learns_the_same(small):
    Path("small.json").write_text(
        json.dumps(
            json.loads(Path("small.json").read_text()) | {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        )
    )
    shutil.copy(Path(small["data"], "train.bin"), "ids.bin")
    small |= {"data": "ids.bin", "tokenizer": "bert-mini", "drop_last": True, "max_steps": 3}
    plain, compiled = (
        lmnb.train(**small, compile=flag, out=str(flag)).metrics["loss"].tolist() for flag in (False, True)
    )
    assert compiled == pytest.approx(plain, rel=1e-5)


def test_muon_resumes_to_the_same_bits(small):
    small |= {"optimizer": "muon", "schedule": "wsd", "deterministic": True}
    for _ in range(2):
        lmnb.train(**small, max_minutes=1e-6, out="run")
    assert_same(*(lmnb.train(**small, out=out) for out in ("run", "whole")))


@pytest.mark.gpu
@pytest.mark.parametrize("objective", SHAPES)
@pytest.mark.parametrize("more", [{}, {"precision": "fp16", "optimizer": "muon"}])
def test_a_deterministic_gpu_run_resumes_to_the_same_bits(objective, more, texts):
    options = job(objective, texts) | more | {"deterministic": True}
    lmnb.train(**options, max_minutes=1e-6, out="run")
    assert_same(*(lmnb.train(**options, out=out) for out in ("run", "whole")))
