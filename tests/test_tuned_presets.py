"""The presets that bring their own defaults."""

from pathlib import Path

import pytest
import torch
import transformers
from adapting_helpers import BRIEF, foreign_file
from helpers import learner_for, weights

import lmnb
from lmnb.objectives.objective import on_device
from lmnb.presets import presets

TUNED = [f"{family}-{size}" for family in ("modernbert", "qwen3") for size in ("tiny", "mini", "small")]
TINY = TUNED[::3]


@pytest.fixture(scope="module")
def text(jsonl, tmp_path_factory):
    return lmnb.prepare(jsonl, "bpe", tmp_path_factory.mktemp("text") / "corpus", vocab_size=400).path


@pytest.mark.parametrize("name", TUNED)
@pytest.mark.slow
def test_packed_documents_get_the_stock_model_s_loss_for_each_alone(name, text):
    learner = learner_for(model=name, data=text, packing="documents", **BRIEF | {"block_size": 512})
    objective, model = learner.objective, learner.model.eval()
    batch, plain, documents = on_device(objective.fixed_batch(6), model.device), 0, 0
    for row, positions in enumerate(batch["position_ids"]):
        starts = [*(positions == 0).nonzero().flatten().tolist(), len(positions)]
        for ids, labels in (
            (batch["input_ids"][row, a:b], batch["labels"][row, a:b]) for a, b in zip(starts, starts[1:])
        ):
            if count := (labels[name.startswith("qwen3") :] != -100).sum():
                plain, documents = plain + model(ids[None], labels=labels[None]).loss * count, documents + 1
    assert documents > 6
    torch.testing.assert_close(objective.loss(model, batch)[0], plain)


@pytest.mark.parametrize("packing", ["stream", "documents"])
@pytest.mark.parametrize("name", TINY)
@pytest.mark.slow
def test_the_captured_step_equals_the_eager_one(name, packing, text, graphs):
    options = BRIEF | {"max_steps": 8, "packing": packing}
    eager, captured = (lmnb.train(name, text, cuda_graphs=on, out=str(on), **options) for on in (False, True))
    assert weights(eager) == weights(captured)
    model = transformers.AutoModelForMaskedLM if "bert" in name else transformers.AutoModelForCausalLM
    assert not any(model.from_pretrained("True/model", output_loading_info=True)[1].values())


def test_a_preset_s_defaults_fill_only_what_was_left_open(text):
    tuned = presets()["modernbert-tiny"].defaults

    def resolved(data=text, **options):
        return lmnb.train("modernbert-tiny", data, **options, **BRIEF).resolved

    assert resolved().items() >= tuned.items()
    assert resolved(lr=0.001, mask_rate=0.2).items() >= (tuned | {"lr": 0.001, "mask_rate": 0.2}).items()
    adamw, classifier = resolved(optimizer="adamw"), resolved(foreign_file(), tokenizer="bpe", objective="classify")
    assert adamw["lr"] < tuned["lr"] / 4 and adamw["mask_rate"] == tuned["mask_rate"]
    for other in (classifier, resolved(objective="rtd")):
        assert other["optimizer"] == "adamw" and other["lr"] < tuned["lr"] / 4


def test_a_project_s_preset_keeps_the_defaults_and_the_pattern_of_layers(text):
    Path("settings.ini").write_text("[preset deep]\nbase = modernbert-tiny\nnum_hidden_layers = 3\n")
    run = lmnb.train("deep", text, **BRIEF)
    kinds = transformers.AutoConfig.from_pretrained(run.path / "model").layer_types
    assert run.resolved["optimizer"] == "muon" and kinds == ["sliding_attention", "full_attention", "sliding_attention"]


def test_a_classic_preset_trains_as_before_and_points_to_its_successor(text):
    run = lmnb.train("gpt-tiny", text, **BRIEF)
    assert run.resolved.items() >= {"optimizer": "adamw", "schedule": "linear", "warmup": 0.1, "lr": 0.004}.items()
    assert "qwen3-tiny" in run._repr_html_()
