"""What cuda_graphs decides, what the run says about it, and what a failed capture leaves behind."""

import gc
import json
import weakref
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from helpers import changed_model

import lmnb
from benchmarks.gpu.checks import (
    an_interrupted_run_harms_no_later_one,
    assert_same_bits,
    breaking_capture,
    captured_equals_eager,
    failed_capture_changes_nothing,
    options_of,
    paths,
    resumed_equals_unbroken,
)
from lmnb import LmnbError
from lmnb.options import FitOptions
from lmnb.training.capture import CudaGraphs, _without_collection, why_eager
from lmnb.training.learner import Learner

OWN = """
import os, random, torch
from lmnb.objectives.masked import MaskedLM
class Own(MaskedLM):
    passes = batches = 0
    def inspect(self, model):
        super().inspect(model)
        self.total = torch.zeros((), device=model.device)
        model.register_buffer("count", self.total.clone())
    def batch(self, split, rows, keys):
        self.batches += split == "train"
        return super().batch(split, rows, keys)
    def averaged(self, loss):
        self.total = 0.9 * self.total + 0.1 * loss.detach()
        return self.total
    def loss(self, model, batch):
        self.passes += 1
        loss, right = super().loss(model, batch)
        return {}, right
"""


def own(loss):
    Path("mine.py").write_text(OWN.format(loss))
    return {"objective": "mine.py:Own"}


@pytest.mark.parametrize("given, value", [("true", True), ("False", False), (0, False), ("AUTO", "auto")])
def test_the_option_as_a_shell_or_papermill_gives_it(given, value):
    found = FitOptions(cuda_graphs=given).cuda_graphs
    assert (found, type(found)) == (value, type(value))


@pytest.mark.skipif(torch.cuda.is_available(), reason="is about a machine without a GPU")
def test_without_a_gpu_auto_is_eager_and_true_is_refused_unless_the_run_is_finished(small, capsys):
    with pytest.raises(LmnbError, match='no CUDA GPU. Pass cuda_graphs="auto"'):
        lmnb.train(**small, cuda_graphs=True)
    assert not Path("runs").exists()
    run = lmnb.train(**small)
    assert run.record["execution"] == [{"step": 1, "path": "eager", "reason": "there is no CUDA GPU"}]
    assert (run.record["given"]["cuda_graphs"], run.record["settings"]["cuda_graphs"]) == ("auto", False)
    for shown in (run._repr_html_(), capsys.readouterr().err):
        assert "eager, because there is no CUDA GPU" in shown
    assert lmnb.train(**small, cuda_graphs=True).path == run.path


@pytest.mark.parametrize("proven", [False, True])
def test_on_a_gpu_auto_captures_once_that_has_been_proven(proven, monkeypatch):
    monkeypatch.setattr("lmnb.training.capture.training_device", lambda: torch.device("cuda", 0))
    monkeypatch.setattr(CudaGraphs, "proven", proven)
    reasons = [why_eager(FitOptions(cuda_graphs=value), built_in=True) for value in (True, "auto", False)]
    assert [reason is None for reason in reasons] == [True, proven, False]
    reasons = [why_eager(FitOptions(cuda_graphs=value, compile=True), built_in=True) for value in (True, "auto")]
    assert [reason is None for reason in reasons] == [True, False]


def test_the_path_is_no_part_of_a_run_s_identity_and_a_change_is_recorded(inputs, graphs):
    options = options_of("causal", inputs)
    lmnb.train(**options, cuda_graphs=False, max_minutes=1e-9)
    run = lmnb.train(**options)
    assert run.record["resumes"] == [{"step": 1, "cuda_graphs": True}]
    assert [(entry["step"], entry["path"]) for entry in run.execution] == [(1, "eager"), (2, graphs.path)]
    assert f"{graphs.path} from step 2, because cuda_graphs is auto" in run._repr_html_()
    assert_same_bits(run, lmnb.train(**options, out="whole"))


def test_so_is_a_new_reason(inputs, graphs):
    options = options_of("causal", inputs)
    lmnb.train(**options, cuda_graphs=False, max_minutes=1e-9)
    reasons = [entry["reason"] for entry in lmnb.train(**options, gradient_checkpointing=True).execution]
    assert reasons == ["cuda_graphs is false", "gradient_checkpointing is on"]


def test_the_model_card_s_command_needs_no_gpu(inputs, graphs):
    run = lmnb.train(**options_of("causal", inputs), cuda_graphs=True)
    assert "--cuda-graphs" not in (run.path / "model/README.md").read_text()


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_a_run_frees_its_model_without_the_garbage_collector(cuda_graphs, inputs, graphs, monkeypatch):
    models, samples = weakref.WeakSet(), Learner.samples
    monkeypatch.setattr(Learner, "samples", lambda self: models.add(self.model) or samples(self))
    lmnb.train(**options_of("masked", inputs), cuda_graphs=cuda_graphs, out="first")  # torch's lazy imports keep frames
    gc.collect()
    with _without_collection():
        lmnb.train(**options_of("masked", inputs), cuda_graphs=cuda_graphs)
        assert not models


def test_graphs_are_released_when_a_run_is_interrupted(inputs, graphs, monkeypatch):
    monkeypatch.setattr(Learner, "step", lambda *_: 1 / 0)
    spy = patch.object(graphs, "release", autospec=True, side_effect=graphs.release)
    with spy as release, pytest.raises(ZeroDivisionError):
        lmnb.train(**options_of("masked", inputs))
    release.assert_called_once()


def test_an_interrupted_run_harms_no_later_one(inputs, graphs):
    an_interrupted_run_harms_no_later_one(options_of("masked", inputs), Path())


@pytest.mark.parametrize(
    "case, base, fields",
    [
        ("masked", "bert", {"model_type": "deberta-v2"}),
        ("classifier", "bert", {"model_type": "deberta-v2"}),
        ("causal", "llama", {"model_type": "gemma2", "num_key_value_heads": 2, "head_dim": 16, "sliding_window": 8}),
    ],
)
def test_a_model_s_own_looks_at_the_padding_do_not_keep_it_eager(case, base, fields, inputs, graphs):
    model = changed_model(inputs / f"{base}.json", **fields)
    captured_equals_eager(options_of(case, inputs) | {"model": model}, Path())


def layer_drop(inputs):
    return options_of("denoising", inputs) | {"model": changed_model(inputs / "bart.json", encoder_layerdrop=0.3)}


def windowed_documents(inputs):
    model = changed_model(inputs / "llama.json", model_type="mistral", sliding_window=8, num_key_value_heads=2)
    return options_of("causal, documents", inputs) | {"model": model}


def checkpointing(inputs):
    return options_of("masked", inputs, gradient_checkpointing=True)


@pytest.mark.parametrize(
    "options, reason",
    [
        (layer_drop, "reads on the host, at `if dropout_probability < self.layerdrop"),
        (windowed_documents, "reads on the host, at .* in find_packed_sequence_indices"),
        (checkpointing, "gradient_checkpointing is on"),
    ],
)
def test_what_cannot_be_captured_is_refused_under_true_and_eager_under_auto(options, reason, inputs, graphs):
    with pytest.raises(LmnbError, match=f"cannot be captured: .*{reason}") as refusal:
        lmnb.train(**options(inputs), cuda_graphs=True)
    assert not list(Path().glob("runs/*"))
    run = lmnb.train(**options(inputs))
    assert paths(run) == ["eager"] and run.execution[0]["reason"] in str(refusal.value)
    assert_same_bits(run, lmnb.train(**options(inputs), cuda_graphs=False, out="eager"))


def test_an_objective_of_one_s_own_is_captured_only_on_request(inputs, graphs):
    options = options_of("masked", inputs) | own("2 * loss")
    unasked, asked = lmnb.train(**options), lmnb.train(**options, cuda_graphs=True, out="asked")
    assert "objective of your own" in unasked.execution[0]["reason"] and paths(asked) == [graphs.path]
    assert_same_bits(asked, unasked)


@pytest.mark.parametrize(
    "loss, reason",
    [
        ("loss / loss.item()", "reads on the host, at `return loss / loss.item"),
        ("loss * min(1, self.passes / 1000)", "change from one pass to the next"),
        ("loss * torch.tensor(min(1, self.passes / 1000))", "change from one pass to the next"),
        ("loss * self.total.add_(1).clone()", "keeps state"),
        ("loss / self.averaged(loss)", "keeps state"),
        ("loss * (random.random() > 1e-9)", "random numbers on the host"),
    ],
)
def test_and_is_refused_if_a_replay_would_compute_something_else(loss, reason, inputs, graphs):
    with pytest.raises(LmnbError, match=reason):
        lmnb.train(**options_of("masked", inputs) | own(loss), cuda_graphs=True)


def test_but_may_keep_state_in_a_buffer_of_the_model(inputs, graphs):
    options = options_of("masked", inputs) | own("loss * model.count.add_(model.training).clone()")
    captured_equals_eager(options, Path())
    resumed_equals_unbroken(options, Path())


def test_counts_are_needed_only_when_gradients_are_off(inputs):
    Path("mine.py").write_text(
        OWN.format("loss").replace("return loss, right", "return loss, None if model.training else right")
    )
    assert lmnb.train(**options_of("masked", inputs, objective="mine.py:Own")).record["status"] == "finished"


def test_an_eager_run_makes_no_batch_for_a_capture(inputs):
    options = options_of("masked", inputs, max_steps=1, micro_batch_size=8)
    losses = [lmnb.train(**options | own(loss)).metrics["loss"][1] for loss in ("1 * loss", "self.batches * loss")]
    assert losses[1] == pytest.approx(2 * losses[0])  # one batch for the report's example, and the step's own


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_under_auto_a_failed_capture_changes_nothing(number, optimizer, inputs, graphs):
    failed_capture_changes_nothing(options_of("masked", inputs, optimizer=optimizer), Path(), number)


def test_nor_does_a_failed_capture_of_the_update_after_a_resume(inputs, graphs):
    options = options_of("masked", inputs)
    lmnb.train(**options, max_minutes=1e-9)
    with breaking_capture(3):
        run = lmnb.train(**options)
    assert paths(run) == [graphs.path, "eager"]
    assert_same_bits(run, lmnb.train(**options, out="whole"))


def test_a_fallback_is_on_record_even_if_the_run_is_then_killed(inputs, graphs, monkeypatch, capsys):
    step = Learner.step
    monkeypatch.setattr(Learner, "step", lambda self, n, share: step(self, n, share) if n < 7 else 1 / 0)
    with breaking_capture(4), pytest.raises(ZeroDivisionError):
        lmnb.train(**options_of("masked", inputs), out="run")
    assert [entry["path"] for entry in json.loads(Path("run/run.json").read_text())["execution"]][1:] == ["eager"]
    assert "is eager from step" in capsys.readouterr().err


def test_under_true_a_late_failure_saves_the_run_and_the_advice_works(inputs, graphs, monkeypatch):
    options = options_of("masked", inputs)
    monkeypatch.setattr("lmnb.training.capture.MOST_SHAPES", 2)
    with pytest.raises(LmnbError, match='more than 2 shapes. Pass cuda_graphs="auto"'):
        lmnb.train(**options, cuda_graphs=True, out="run")
    last = lmnb.Run("run").metrics["step"].iloc[-1]
    run = lmnb.train(**options, cuda_graphs="auto", out="run")
    assert last > 0 and run.record["resumes"][0]["step"] == last
    assert_same_bits(run, lmnb.train(**options, cuda_graphs=False, out="eager"))


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
@pytest.mark.slow
def test_a_failure_on_one_rank_stops_all_with_its_reason_and_a_checkpoint(inputs, graphs):
    late_read = "loss + 0 * loss.item() if os.environ['RANK'] == '1' and len(batch['labels']) < 4 else loss"
    with pytest.raises(LmnbError, match="reads on the host, at (line 19|`return loss.*`) in loss"):
        lmnb.train(**options_of("masked", inputs, devices=2) | own(late_read), cuda_graphs=True, out="run")
    run = lmnb.Run("run")
    assert Path(f"run/checkpoints/step-{run.metrics['step'].iloc[-1]:08d}").exists()
    assert run.record["status"] == "failed"
