"""A replayed step gives the eager step's bits. Without a GPU the recorder stands in for CUDA graphs."""

from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from helpers import learner_for

import lmnb
from benchmarks.gpu.checks import CASES, assert_same_bits, captured_equals_eager, options_of, resumed_equals_unbroken
from lmnb.objectives.masked import MaskedLM
from lmnb.training import capture, running
from lmnb.training.checkpoints import Checkpoints
from lmnb.training.learner import Learner
from lmnb.training.optimizers import Muon, lr_factor
from lmnb.training.step import Step

pytestmark = pytest.mark.usefixtures("graphs")


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_replays_equal_eager_steps_and_resume_to_the_same_bits(case, optimizer, inputs):
    options = options_of(case, inputs, optimizer=optimizer)
    captured_equals_eager(options, Path())
    resumed_equals_unbroken(options, Path())


@pytest.mark.parametrize("case", ["masked", "causal, documents"])
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.slow
def test_each_precision(precision, case, inputs, monkeypatch):
    monkeypatch.setattr("lmnb.training.devices.choose_precision", lambda asked, *machine: asked)  # fp16 on a CPU too
    options = options_of(case, inputs, precision=precision, optimizer="muon")
    captured_equals_eager(options, Path())
    resumed_equals_unbroken(options, Path())
    assert ("update stays eager" in lmnb.Run("captured").execution[0]["reason"]) == (precision == "fp16")


def shapes_met(learner):
    for step in range(1, learner.sampler.steps + 1):
        learner.step(step)
    return [inputs for inputs, _ in learner.execution.runner.passes.values()]


def test_those_runs_do_meet_short_batches_padding_and_several_widths(inputs):
    masked = shapes_met(learner_for(**options_of("masked", inputs)))
    assert {len(batch["labels"]) for batch in masked} == {5, 3, 1}  # so one of two ranks gets no row in some step
    assert {"attention_mask" in batch for batch in masked} == {True, False}
    widths = {batch["input_ids"].shape[1] for batch in shapes_met(learner_for(**options_of("classifier", inputs)))}
    assert len(widths) > 2 and widths <= {8, 16, 24, 32, 40}


def test_every_real_step_is_a_replay(inputs, monkeypatch):
    options = options_of("masked", inputs, optimizer="muon")
    learner, eager = learner_for(**options), learner_for(**options, cuda_graphs=False)
    expected = [eager.step(step)["loss"] for step in range(1, 8)]
    for step in range(1, 8):
        learner.prepare(step, learner.share(step))
    for kind, method in [(MaskedLM, "loss"), (Muon, "step"), (torch.optim.AdamW, "step")]:
        monkeypatch.setattr(kind, method, None)
    torch.testing.assert_close([learner.step(step)["loss"] for step in range(1, 8)], expected)


def test_a_weight_that_the_loss_does_not_use_is_not_decayed(inputs):
    learner = learner_for(**options_of("masked", inputs, weight_decay=0.5))
    learner.model.unused = torch.nn.Parameter(torch.ones(2, 2, device=learner.device))
    learner = Learner(learner.model, learner.objective, learner.settings)
    learner.step(1)
    assert learner.execution.path != "eager" and (learner.model.unused == 1).all()


def test_warming_up_leaves_buffers_as_they_were(inputs):
    def count(model, arguments):
        model.passes += 1

    learner = learner_for(**options_of("masked", inputs))
    learner.model.bert.register_buffer("passes", torch.zeros((), device=learner.device))
    learner.model.bert.register_forward_pre_hook(count)
    learner.step(1)
    assert learner.execution.path != "eager" and learner.model.bert.passes == 2  # one for each micro-batch


@pytest.mark.slow
def test_two_ranks_replay_what_they_compute_eagerly_and_resume(inputs):
    options = options_of("masked", inputs, devices=2, micro_batch_size=3, optimizer="muon")
    if torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs, or none")
    captured_equals_eager(options, Path())
    resumed_equals_unbroken(options, Path())


def test_a_replay_of_the_run_is_captured_too_or_says_why_not(inputs, monkeypatch):
    run = lmnb.train(**options_of("causal", inputs), cuda_graphs=True)
    again = lmnb.reproduce(run)
    assert again.identical and again.run.execution == run.execution
    for module in ("stages.reproducing", "training.capture"):
        monkeypatch.setattr(f"lmnb.{module}.graphs_for", lambda device: None)
    elsewhere = lmnb.reproduce(run)
    assert "cuda_graphs" in str(elsewhere.differences) and elsewhere.run.execution[0]["path"] == "eager"
    assert_same_bits(elsewhere.run, run)


# Each fault below is one that a captured step really invites. The tests above must notice it.


class Frozen:
    """Stands where the step has a tensor, and hands the step a Python number."""

    value = 0.0

    def fill_(self, value):
        self.value = value

    def __rmul__(self, other):
        return other * self.value


def rate_as_a_float(monkeypatch):
    step, update = Learner.step, Step.update

    def remembering(self, number, share=None):
        self.tensors.rate = self.settings.lr * lr_factor(number, self.sampler.steps, self.settings)
        return step(self, number, share)

    monkeypatch.setattr(Learner, "step", remembering)
    monkeypatch.setattr(Step, "update", lambda self: (self.lr.fill_(getattr(self, "rate", 0.01)), update(self)))


def loss_weight_as_a_float(monkeypatch):
    init = Step.__init__
    monkeypatch.setattr(Step, "__init__", lambda self, *a: init(self, *a) or setattr(self, "loss_weight", Frozen()))


def batch_not_copied_in(monkeypatch):
    monkeypatch.setattr(capture.Replayed, "accumulate", lambda self, arrays: self.passes[capture._shape(arrays)][1]())


def dropout_not_seeded_for_replays(monkeypatch):
    accumulate = capture.Replayed.accumulate
    monkeypatch.setattr(capture.Replayed, "accumulate", lambda *a: (torch.manual_seed(0), accumulate(*a)))


def step_counts_not_reset(monkeypatch):
    monkeypatch.setattr(capture, "_state", lambda optimizer: set())


def gradients_not_zeroed(monkeypatch):
    monkeypatch.setattr(capture, "_zero_gradients", lambda step: None)


@pytest.mark.parametrize(
    "fault",
    [
        rate_as_a_float,
        loss_weight_as_a_float,
        batch_not_copied_in,
        dropout_not_seeded_for_replays,
        step_counts_not_reset,
        gradients_not_zeroed,
    ],
)
def test_the_comparison_with_eager_steps_notices(fault, inputs, monkeypatch):
    fault(monkeypatch)
    monkeypatch.setattr(capture, "check_replayable", lambda work, state: None)  # it would refuse some of them first
    with pytest.raises(AssertionError, match="the metrics differ"):
        captured_equals_eager(options_of("masked", inputs), Path())


def warm_up_not_undone(monkeypatch):
    monkeypatch.setattr(capture, "restoring", lambda tensors: nullcontext())


def captured_before_the_checkpoint_is_loaded(monkeypatch):
    class Late(Checkpoints):
        def restore(self, learner):
            learner.prepare(1, learner.share(1))
            return super().restore(learner)

    monkeypatch.setattr(running, "Checkpoints", Late)


@pytest.mark.parametrize("fault", [warm_up_not_undone, captured_before_the_checkpoint_is_loaded])
@pytest.mark.slow
def test_the_comparison_across_a_resume_notices(fault, inputs, monkeypatch):
    if fault is captured_before_the_checkpoint_is_loaded and torch.cuda.is_available():
        pytest.skip("a real graph would write to freed memory")
    fault(monkeypatch)
    with pytest.raises(AssertionError, match="the metrics differ"):
        resumed_equals_unbroken(options_of("masked", inputs), Path())
