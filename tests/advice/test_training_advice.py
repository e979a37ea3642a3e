"""The errors of training and reproducing. Where the cause is a machine that is not at hand, it is simulated."""

import json
import os
import shutil
import signal
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import ROOT, changed_model, model_file, refused, weights, write_jsonl

import lmnb
from lmnb.files import locked
from lmnb.objectives.causal import CausalLM
from lmnb.training import distributed
from lmnb.training.devices import choose_precision, device_kind
from lmnb.training.learner import Learner

PROJECT = ROOT / "tests/fixtures/c56e4d6"


@pytest.fixture
def train():
    shutil.copy(PROJECT / "notes.jsonl", ".")
    brief = {"block_size": 16, "batch_size": 4, "max_steps": 2, "precision": "fp32", "out": "run"}
    return partial(lmnb.train, model=model_file("causal"), data="notes.jsonl", tokenizer=PROJECT / "tokenizer", **brief)


def test_options_that_do_not_go_together(train):
    with refused("is not a subclass of lmnb.Objective"):
        train(objective=len)
    with refused("of this model. Leave it out, or choose another", "mask_rate"):
        train(mask_rate=0.2)
    with refused("drops nothing, so drop_last cannot apply"):
        train(packing="documents", drop_last=True)
    with refused('decay_fraction only applies to schedule="wsd"'):
        train(decay_fraction=0.5)
    assert train(objective="causal", packing="documents", decay_fraction=0.5, schedule="wsd").finished


def test_a_precision_that_the_device_lacks():
    with refused("needs a GPU, and there is none here"):
        choose_precision("fp16", "cpu")
    assert [choose_precision(asked, "cpu") for asked in ("auto", "fp32", "bf16")] == ["fp32", "fp32", "bf16"]
    with refused("This GPU has no bfloat16"):
        choose_precision("bf16", "cuda", 7)
    assert [choose_precision(asked, "cuda", 7) for asked in ("auto", "fp16", "fp32")] == ["fp16", "fp16", "fp32"]


def test_out_of_memory(train, monkeypatch):
    step = Learner.step

    def greedy(self, *arguments):
        if self.settings.micro_batch_size > 2 and not self.settings.gradient_checkpointing:
            raise MemoryError
        return step(self, *arguments)

    monkeypatch.setattr(Learner, "step", greedy)
    for out, remedy in (("a", {"micro_batch_size": 2}), ("b", {"gradient_checkpointing": True})):
        with refused("Lower micro_batch_size, or set gradient_checkpointing"):
            train(out=out)
        assert train(out=out, **remedy).record["resumes"]


def test_a_loss_that_is_not_finite(train):
    with refused("Training stopped: ", "Lower lr"):
        train(lr=1e30, max_steps=4, out=None)
    assert train(lr=1e-3, max_steps=4, out=None).finished


def test_what_a_model_cannot_do(train, monkeypatch):
    with refused("has no hidden matrices for Muon"):
        train(model=changed_model("causal.json", num_hidden_layers=0), optimizer="muon")
    assert train(model="changed.json", optimizer="adamw").finished

    monkeypatch.setattr("transformers.GPT2LMHeadModel.supports_gradient_checkpointing", False)
    with refused("cannot recompute activations"):
        train(gradient_checkpointing=True, out="other")
    assert train(out="other").finished


def test_validation_text_with_nothing_to_predict(train):
    class FromTheMiddle(CausalLM):
        name = "from the middle"

        def batch(self, split, rows, keys):
            batch = super().batch(split, rows, keys)
            batch["labels"][:, :8] = -100
            return batch

    write_jsonl("short.jsonl", ["a"])
    with refused("The validation text has nothing to predict"):
        train(objective=FromTheMiddle, val_data="short.jsonl", out=None)
    assert train(objective=FromTheMiddle, val_data=PROJECT / "days.jsonl", out=None).record["scores"]
    assert train(objective=FromTheMiddle, val_fraction=0, out=None).finished


def test_a_tracker_that_is_not_installed(train, monkeypatch):
    monkeypatch.setattr("lmnb.training.trackers.find_spec", lambda name: None)
    with refused('" is not installed. Run pip install'):
        train(tracker="mlflow")
    assert train(tracker="none").finished


def test_a_folder_that_is_busy_or_no_run(train):
    with locked(Path("run"), print), refused("Another process is training in "):
        train()
    assert train().finished
    with refused("is not a run: it has no run.json"):
        lmnb.Run("run/model")
    assert lmnb.Run("run").finished


def test_a_model_that_is_damaged_or_gone(train):
    expected = weights(train())
    Path("run/model/model.safetensors").write_bytes(expected[:-4] + b"\x01\x02\x03\x04")
    with refused("is not as the run saved it", "Move run/model away"):
        train()
    shutil.move("run/model", "damaged")
    with refused("is gone, so there is nothing to compare with"):
        lmnb.reproduce("run")
    assert weights(train()) == expected and lmnb.reproduce("run").identical

    for name in ("model", "checkpoints"):
        shutil.rmtree(f"run/{name}")
    with refused("is finished, but its model is gone", "Delete the folder"):
        train()
    shutil.rmtree("run")
    assert weights(train()) == expected


def test_ranks_that_see_different_data(monkeypatch):
    monkeypatch.setattr(distributed, "broadcast_from_rank0", lambda decide: "shared")
    with refused("Put it on storage that all machines share"):
        distributed.rank0_first(lambda: "local", str, "data")
    assert distributed.rank0_first(lambda: "shared", str, "data") == "shared"


def test_more_devices_than_gpus(train, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with refused(" GPUs. Pass devices=", "devices=1"):
        train(devices=2)
    assert train(devices=1).finished


@pytest.mark.slow
@pytest.mark.skipif(device_kind() != "cpu", reason="starts two ranks")
def test_a_rank_that_is_killed(train):
    class Greedy(CausalLM):
        name = "greedy"

        def plan(self):
            if self.options.micro_batch_size > 1:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().plan()

    with refused("A rank was killed", "lower micro_batch_size"):
        train(objective=Greedy, devices=2)
    assert train(objective=Greedy, devices=2, micro_batch_size=1).finished


def test_reproducing(train):
    train(max_minutes=1e-9)
    with refused("reproduce needs the folder of a finished run"):
        lmnb.reproduce("run")
    train()
    with refused("already holds a run, and a replay must train anew"):
        lmnb.reproduce("run", out="run")
    assert lmnb.reproduce("run", out="other").identical

    shutil.rmtree("data/corpora")
    shutil.move("notes.jsonl", "moved.jsonl")
    with refused(" needs is missing on this machine", "The run's corpus is gone and cannot be made again"):
        lmnb.reproduce("run")
    with refused("The data does not come out as the run had it"):
        lmnb.reproduce("run", data=PROJECT / "days.jsonl")
    assert lmnb.reproduce("run", data="moved.jsonl").identical


def test_reproducing_from_an_object_in_memory(train):
    table = pd.DataFrame(map(json.loads, Path("notes.jsonl").read_text().splitlines()))
    train(data=table)
    shutil.rmtree("data/corpora")
    with refused(" was an object in memory, ", "Pass it to reproduce as data"):
        lmnb.reproduce("run")
    assert lmnb.reproduce("run", data=table).identical
