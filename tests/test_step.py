"""What a step asks of the device: no host reads, the causal kernel, and a bounded number of operators."""

import threading
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from helpers import learner_for

import lmnb
from benchmarks.gpu.checks import CASES, options_of
from lmnb.objectives import chunked_loss
from lmnb.objectives.masked import MaskedLM
from lmnb.objectives.objective import on_device
from lmnb.presets import presets
from lmnb.stages import training
from lmnb.training import metrics, optimizers
from lmnb.training.capture import forbidding_waits
from lmnb.training.graphs import tracing


def traces(learner, steps):
    """The trace of each of these eager steps, from the batches on the device to the updated weights."""
    learner.model.train()
    for step in steps:
        batches = [on_device(arrays, learner.device) for arrays in learner.share(step).batches]
        with tracing() as trace:
            for batch in batches:
                learner.tensors.accumulate(batch)
            learner.tensors.update()
        learner.model.zero_grad()
        yield trace


def assert_no_reads(**options):
    assert [read for trace in traces(learner_for(**options), range(1, 8)) for read in trace.reads] == []


@pytest.mark.parametrize("optimizer, precision", [("adamw", "fp32"), ("muon", "bf16")])
@pytest.mark.parametrize("case", CASES)
def test_no_step_reads_on_the_host(case, optimizer, precision, inputs):
    assert_no_reads(**options_of(case, inputs, optimizer=optimizer, precision=precision))


def stock_masks(monkeypatch):
    monkeypatch.setattr("lmnb.objectives.causal.masks_by_shape", lambda **_: nullcontext())


def search_for_packed_documents(monkeypatch):
    monkeypatch.setattr("lmnb.objectives.causal.no_padding", lambda model, ids: {})


def branch_in_the_head(monkeypatch):
    fused = chunked_loss._softmax_fused
    monkeypatch.setattr(
        chunked_loss, "_softmax_fused", lambda s, right: fused(s - s.max() if s.max() > 20 else s, right)
    )


def stock_muon(monkeypatch):
    monkeypatch.setattr(optimizers, "Muon", torch.optim.Muon)


@pytest.mark.parametrize("fault", [stock_masks, search_for_packed_documents, branch_in_the_head, stock_muon])
def test_the_search_for_reads_notices(fault, inputs, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match="` in "):
        assert_no_reads(**options_of("causal", inputs, optimizer="muon", precision="bf16"))


@pytest.mark.gpu
@pytest.mark.parametrize("cuda_graphs", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_nor_does_the_host_s_part_wait_for_the_gpu(case, cuda_graphs, inputs):
    learner = learner_for(**options_of(case, inputs, optimizer="muon", cuda_graphs=cuda_graphs))
    learner.step(1)
    with forbidding_waits():
        assert learner.step(1)["loss"].is_cuda


def causal_kernel_calls(options, capturing):
    """How many layers get `is_causal` and no mask. transformers behaves otherwise when it sees a capture."""
    learner = learner_for(**options | {"precision": "fp32"})
    batch = on_device(learner.share(1).batches[0], learner.device)
    with (
        patch.object(torch.cuda, "is_current_stream_capturing", lambda: capturing),
        patch.object(F, "scaled_dot_product_attention", wraps=F.scaled_dot_product_attention) as kernel,
    ):
        learner.objective.loss(learner.model, batch)
    return sum(call.kwargs["is_causal"] and call.kwargs["attn_mask"] is None for call in kernel.call_args_list)


@pytest.mark.parametrize("capturing", [False, True])
@pytest.mark.parametrize(
    "case, more, layers",
    [
        ("causal", {}, 2),
        ("causal, documents", {"packing": "stream"}, 2),
        ("causal, documents", {"block_size": 2}, 2),  # the rows of step 1 then hold one document each
        ("causal, documents", {}, 0),
        ("denoising", {}, 1),
    ],
)
def test_decoders_keep_the_causal_kernel(case, more, layers, capturing, inputs):
    assert causal_kernel_calls(options_of(case, inputs, **more), capturing) == layers


def test_which_they_would_lose_under_capture_with_the_stock_masks(inputs, monkeypatch):
    stock_masks(monkeypatch)
    assert causal_kernel_calls(options_of("causal", inputs), capturing=True) == 0


# Operators in a float32 step with AdamW on a CPU, where one dropout takes seven. Lower a budget when you can.
BUDGETS = {
    "bert-tiny": 255,
    "bert-mini": 415,
    "bert-small": 415,
    "electra-small": 1060,
    "gpt-tiny": 128,
    "gpt-mini": 188,
    "llama-mini": 505,
    "bart-mini": 580,
    "modernbert-tiny": 215,
    "modernbert-mini": 325,
    "modernbert-small": 325,
    "qwen3-tiny": 385,
    "qwen3-mini": 675,
    "qwen3-small": 675,
}


def operators(preset, inputs, optimizer="adamw"):
    sizes = {"block_size": 16, "batch_size": 2, "precision": "fp32", "drop_last": True, "optimizer": optimizer}
    _, second = traces(learner_for(model=preset, data=inputs / "corpus", weights="scratch", **sizes), [1, 2])
    return len(second.operators)


def test_every_preset_has_a_budget():
    assert BUDGETS.keys() == presets().keys()


@pytest.mark.parametrize("preset", BUDGETS)
def test_a_step_keeps_to_its_budget(preset, inputs):
    assert operators(preset, inputs) <= BUDGETS[preset]


def test_muon_adds_at_most_120_operators(inputs):
    assert operators("gpt-mini", inputs, optimizer="muon") - operators("gpt-mini", inputs) <= 120


@pytest.mark.slow
def test_the_budgets_notice_an_optimizer_that_takes_one_tensor_at_a_time(inputs, monkeypatch):
    stock_muon(monkeypatch)
    assert operators("gpt-mini", inputs, optimizer="muon") - operators("gpt-mini", inputs) > 120
    monkeypatch.setattr(optimizers, "_adamw", lambda weights, options: torch.optim.SGD(weights, momentum=0.9))
    assert [preset for preset, budget in BUDGETS.items() if operators(preset, inputs) <= budget] == []


@pytest.mark.parametrize("half", [False, True])
def test_muon_is_torch_s_to_rounding(half, monkeypatch):
    """In float32 on both sides, and in the bfloat16 that a GPU takes. One matrix never gets a gradient."""
    if half:
        whole = optimizers.orthogonalized
        monkeypatch.setattr(optimizers, "orthogonalized", lambda stack: whole(stack.bfloat16()))
    else:
        monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    results = []
    for kind, more in [(optimizers.Muon, {}), (torch.optim.Muon, {"adjust_lr_fn": "match_rms_adamw"})]:
        torch.manual_seed(0)
        start = [torch.randn(shape) for shape in [(8, 8), (24, 64), (64, 24), (24, 64), (32, 32), (1, 9)]]
        optimizer = kind(weights := [weight.clone() for weight in start], lr=0.02, weight_decay=0.1, **more)
        for _ in range(4):
            for number, weight in enumerate(weights[1:]):
                weight.grad = 10.0**-number * torch.randn_like(weight)
            optimizer.step()
        results.append([weight - first for weight, first in zip(weights, start)])
    for ours, stock in zip(*results):
        assert (ours - stock).norm() <= (0.04 if half else 1e-4) * stock.norm()


def test_only_lmnb_s_own_objectives_make_their_batches_in_another_thread(inputs, monkeypatch):
    class Own(MaskedLM):
        pass

    batch, threads = MaskedLM.batch, []

    def noting(self, split, rows, keys):
        threads.extend([threading.current_thread()] * (split == "train"))
        return batch(self, split, rows, keys)

    monkeypatch.setattr(MaskedLM, "batch", noting)
    lmnb.train(**options_of("masked", inputs))
    assert threads[-1] is not threading.main_thread() and not threads[-1].is_alive()
    threads.clear()
    lmnb.train(**options_of("masked", inputs, objective=Own))
    assert set(threads) == {threading.current_thread()}


def test_seconds_count_the_wait_for_the_device_and_not_validation_or_saving(inputs, monkeypatch):
    """On a make-believe clock, a step takes the device 10 seconds and the host none."""
    time = {"now": 0, "device": 0}

    class Event:
        def __init__(self, device):
            self.done = time["device"] = max(time["now"], time["device"]) + 10

        def synchronize(self):
            time["now"] = max(time["now"], self.done)

    def slow(function):
        return lambda *arguments: time.update(now=max(time.values()) + 1000) or function(*arguments)

    monkeypatch.setattr(training, "StepClock", lambda device: metrics.StepClock(device, lambda: time["now"], Event))
    monkeypatch.setattr(training, "validate", slow(training.validate))
    monkeypatch.setattr(training, "_save", slow(training._save))
    run = lmnb.train(**options_of("masked", inputs, save_every=5), out=Path("run"))
    assert run.metrics.set_index("step")["seconds"][[4, 5, 7]].tolist() == [40, 50, 70]
