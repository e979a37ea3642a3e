"""Runs: what they start from, what identifies them, and what stops them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import command, flags, weights
from transformers import AutoModelForMaskedLM, BertConfig, BertForPreTraining, pipeline

import lmnb
from lmnb import LmnbError
from lmnb.training.learner import Learner


@pytest.fixture
def old_checkpoint():
    """A folder laid out like the first BERT checkpoints: no model_type, a vocab.txt, pickled weights."""
    folder = Path("old")
    folder.mkdir()
    fields = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    fields |= {"vocab_size": 30522, "type_vocab_size": 2, "max_position_embeddings": 512, "hidden_act": "gelu"}
    (folder / "config.json").write_text(json.dumps(fields))
    bert = lmnb.load_tokenizer("bert-mini")
    (folder / "vocab.txt").write_text("\n".join(bert.pieces(range(len(bert)))) + "\n", encoding="utf-8")
    torch.save(BertForPreTraining(BertConfig(**fields)).half().state_dict(), folder / "pytorch_model.bin")
    return folder


def test_the_same_call_gives_the_same_bits_and_another_seed_does_not(small):
    first, again, other = (lmnb.train(**small, out=out, seed=seed) for out, seed in [("a", 0), ("b", 0), ("c", 1)])
    assert weights(first) == weights(again) != weights(other)
    assert first.record["data"]["fingerprint"] == other.record["data"]["fingerprint"]


@pytest.mark.slow
def test_the_command_and_the_function_are_the_same_run(small):
    done = command("lmnb", "train", *flags(small))
    assert done.returncode == 0, done.stderr
    assert weights(done.stdout.strip()) == weights(lmnb.train(**small, out="b"))


def test_an_interrupted_run_resumes_to_the_same_bits(small, monkeypatch, capsys):
    whole = lmnb.train(**small, out="whole")
    step = Learner.step

    def interrupted(self, number, share):
        if number == 6:
            raise KeyboardInterrupt
        return step(self, number, share)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", interrupted)
        lmnb.train(**small, save_every=2)
    monkeypatch.setattr("lmnb.provenance.code_digest", lambda: "other")
    resumed = lmnb.train(**small)

    assert "after step 4 of 6" in capsys.readouterr().err
    assert weights(resumed) == weights(whole)
    assert resumed.metrics.drop(columns="seconds").equals(whole.metrics.drop(columns="seconds"))
    assert resumed.record["resumes"][0]["code"]["digest"] == "other"
    assert lmnb.train(**small).path == resumed.path


def test_a_finished_run_is_reused_whatever_the_code_until_a_setting_changes(small, monkeypatch, capsys):
    first = lmnb.train(**small)
    assert lmnb.train(**small, micro_batch_size=2, eval_every=1).record == first.record
    with pytest.raises(LmnbError, match="lr was None and is now 0.1"):
        lmnb.train(**small, out=first.path, lr=0.1)

    monkeypatch.setattr("lmnb.artifacts.code_digest", lambda: "other")
    assert lmnb.train(**small).record == first.record
    assert "Another version of lmnb made it. To make it anew with this one, move" in capsys.readouterr().err
    assert lmnb.train(**small, out=first.path).record == first.record


def test_epochs_evaluations_and_checkpoints_fall_where_they_are_asked(small, corpus):
    run = lmnb.train(**small | {"max_steps": None, "batch_size": 128, "epochs": 2, "save_every": "epoch"})
    rows = -(-len(corpus.tokens()) // 30)
    epoch = -(-rows // 128)
    assert run.metrics.dropna(subset="val_loss")["step"].tolist() == [0, epoch, 2 * epoch]
    assert run.metrics["tokens"].iloc[-1] == 2 * (len(corpus.tokens()) + 2 * rows)
    assert len(list(run.path.glob("checkpoints/step-*"))) == 2

    dropped = lmnb.train(**small, drop_last=True, eval_every=4)
    assert dropped.record["data"]["rows"]["train"] == rows - 1
    assert dropped.metrics.dropna(subset="val_loss")["step"].tolist() == [0, 4, 6]


def test_bf16_learns_much_as_fp32_does(small):
    exact, quick = (lmnb.train(**small, precision=precision).metrics["loss"][1:] for precision in ("fp32", "bf16"))
    assert not exact.equals(quick) and np.allclose(exact, quick, atol=0.02)


def test_a_bare_bin_trains_without_evaluation(small, corpus):
    shutil.copy(corpus.path / "train.bin", "ids.bin")
    run = lmnb.train(**small | {"data": "ids.bin", "tokenizer": "bert-mini"})
    assert run.record["scores"] == {} and len(run.plot().axes) == 2
    assert weights(run) == weights(lmnb.train(**small))


def test_a_preset_continues_from_weights_in_the_old_layout(small, old_checkpoint):
    Path("settings.ini").write_text("[lmnb]\nruns = results\n[preset mine]\nbase = bert-mini\nweights = old\n")
    run = lmnb.train(**small | {"model": "mine"})
    assert run.path.parent.name == "results"
    assert (run.record["settings"]["weights"], run.record["settings"]["lr"]) == ("pretrained", 5e-5)

    name = "bert.encoder.layer.0.output.dense.weight"
    start, end = (
        torch.load("old/pytorch_model.bin")[name],
        AutoModelForMaskedLM.from_pretrained(run.path / "model").get_parameter(name),
    )
    assert end.dtype == torch.float32 and 0 < (end - start).abs().max() < 1e-3
    assert len(pipeline("fill-mask", str(run.path / "model"))("It is a [MASK].")) == 5


def test_a_fallback_to_scratch_is_announced_and_never_switches(small, old_checkpoint, capsys):
    Path("settings.ini").write_text("[preset mine]\nbase = bert-tiny\nweights = old\n")
    Path("old/pytorch_model.bin").rename("away.bin")
    run = lmnb.train(**small | {"model": "mine"})
    assert "starts from scratch" in capsys.readouterr().err and "starts from scratch" in run.record["notes"][0]
    for options in ({"model": "mine", "weights": "pretrained"}, {"model": "old"}):
        with pytest.raises(LmnbError, match='no weights in .*weights="scratch"'):
            lmnb.train(**small | options)

    Path("away.bin").rename("old/pytorch_model.bin")
    (run.path / "run.json").write_text(json.dumps(run.record | {"status": "running"}))
    assert lmnb.train(**small | {"model": "mine"}).record["settings"]["weights"] == "scratch"


def test_a_folder_and_an_earlier_run_are_continued(small, old_checkpoint, jsonl):
    first = lmnb.train(**small | {"model": "old", "data": jsonl, "lr": 0.01})
    second = lmnb.train(**small | {"model": first})
    assert second.metrics["val_loss"][0] == pytest.approx(first.record["scores"]["val_loss"])


@pytest.mark.slow
def test_a_hub_model_is_continued(jsonl):
    run = lmnb.train("distilbert/distilbert-base-uncased", jsonl, block_size=64, batch_size=2, max_steps=1)
    assert run.metrics["val_loss"][0] < 4.5
    assert len(run.record["model"]["start"]["revision"]) == 40


@pytest.mark.parametrize(
    "options, message",
    [
        ({"model": "./bert-mimi"}, 'There is no model.*Did you mean "bert-mini"'),
        ({"model": "FacebookAI/roberta-base", "block_size": 513}, "too long .* has 512 positions"),
        ({"model": "FacebookAI/roberta-base"}, "belong to another tokenizer"),
        ({"tokenizer": "gpt2"}, "made with another tokenizer"),
        ({"batch_size": 5000}, "too little text for one batch.*lower batch_size"),
        ({"block_size": 2}, "leaves no room"),
        ({"objective": "mlmm"}, 'Did you mean "mlm"'),
        ({"mask_rate": 15}, "at most 1"),
        ({"epochs": 0}, "above 0"),
    ],
)
def test_mistakes_stop_before_training_and_leave_no_run(options, message, small):
    with pytest.raises(LmnbError, match=message):
        lmnb.train(**small | options)
    assert not list(Path().glob("runs/*"))


def test_a_loss_that_is_not_finite_stops_the_run_with_advice(small):
    with pytest.raises(LmnbError, match=r"is (nan|inf) at step \d. Lower lr"):
        lmnb.train(**small, lr=1e30, max_grad_norm=0, out="run")
    assert lmnb.Run("run").record["status"] == "failed"
    assert not Path("run/model").exists()


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_gpu_is_used_in_mixed_precision(precision, small):
    run = lmnb.train(**small | {"max_steps": 40, "lr": 0.01, "precision": precision})
    assert run.record["hardware"]["device"] == "cuda" and run.record["settings"]["precision"] != "fp32"
    assert run.record["scores"]["val_loss"] < run.metrics["val_loss"][0] - 1
