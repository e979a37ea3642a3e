"""Causal and denoising runs, presets, and objectives of one's own."""

import json
from pathlib import Path

import pytest
from helpers import model_file
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

import lmnb
from lmnb import LmnbError

BRIEF = {"block_size": 16, "batch_size": 2, "max_steps": 1}


@pytest.fixture
def story():
    Path("story.txt").write_text("The tide came in, and the boats rose with it. " * 20)
    return "story.txt"


@pytest.mark.parametrize(
    "preset, objective",
    [
        ("bert-small", "mlm"),
        ("electra-small", "mlm"),
        ("gpt-mini", "causal"),
        ("llama-mini", "causal"),
        ("bart-mini", "denoise"),
    ],
)
def test_presets_follow_their_own_objective(preset, objective, story):
    run = lmnb.train(preset, story, weights="scratch", **BRIEF)
    assert run.record["settings"]["objective"] == objective and run.samples().rows


@pytest.mark.slow
def test_gpt2_is_continued_and_generates_without_lmnb(story):
    run = lmnb.train("openai-community/gpt2", story, **BRIEF)
    assert run.metrics["val_loss"][0] < 6
    assert (
        pipeline("text-generation", str(run.path / "model"))("The tide", max_new_tokens=3)[0]["generated_text"]
        != "The tide"
    )


def test_a_codegen_config_grows_to_long_blocks(jsonl):
    config = {"model_type": "codegen", "n_embd": 32, "n_layer": 1, "n_head": 4, "rotary_dim": 4, "n_positions": 64}
    Path("codegen.json").write_text(json.dumps(config))
    options = {"block_size": 512, "batch_size": 1, "max_steps": 1, "gradient_checkpointing": True}
    run = lmnb.train("codegen.json", jsonl, tokenizer="bpe", vocab_size=400, **options)
    assert json.loads((run.path / "model/config.json").read_text())["n_positions"] == 512
    stock = AutoTokenizer.from_pretrained(run.path / "model")
    assert stock("The")["input_ids"][-1] != stock.eos_token_id


def test_a_bart_with_a_bert_tokenizer_generates_and_is_continued(story):
    run = lmnb.train("bart-mini", story, tokenizer="bert-mini", shuffle_sentences=True, **BRIEF)
    stock, model = (
        AutoTokenizer.from_pretrained(run.path / "model"),
        AutoModelForSeq2SeqLM.from_pretrained(run.path / "model"),
    )
    assert model.generate(**stock("The [MASK] came in.", return_tensors="pt"), max_new_tokens=3)[0, 0] == 102
    assert lmnb.train(run, story, objective="mlm", **BRIEF).record["settings"]["weights"] == "pretrained"


@pytest.mark.parametrize(
    "model, options, message",
    [
        ("bert-mini", {"objective": "causal"}, "cannot learn.*Choose from: .*mlm"),
        ("gpt-mini", {"objective": "denoise"}, "cannot learn.*causal"),
        ("gpt-mini", {"mask_rate": 0.2}, "mask_rate cannot apply"),
        ("bart-mini", {"whole_words": True}, "whole_words cannot apply"),
        ("bert-tiny", {"tokenizer": "gpt2"}, "no mask token"),
        ("bert-tiny", {"subset": 5}, "subset cannot apply"),
        ("bert-tiny", {"objective": "classify"}, "no column of labels"),
    ],
)
def test_mistakes(model, options, message, story):
    with pytest.raises(LmnbError, match=message):
        lmnb.train(model, story, **BRIEF, **options)


@pytest.mark.slow
def test_an_objective_in_a_file_is_part_of_the_identity(story):
    source = (
        "from lmnb.objectives.causal import CausalLM\n"
        "class Scaled(CausalLM):\n"
        "    def loss(self, model, batch):\n"
        "        loss, right = super().loss(model, batch)\n"
        "        return loss * {}, right\n"
    )
    losses = []
    for factor in (1, 1, 2):
        Path("mine.py").write_text(source.format(factor))
        losses.append(lmnb.train("gpt-mini", story, objective="mine.py:Scaled", **BRIEF).metrics["loss"][1])
    assert losses[2] == pytest.approx(2 * losses[0]) and len(list(Path("runs").iterdir())) == 2


@pytest.mark.slow
def test_a_new_built_in_objective_trains_and_is_scored_by_name_and_takes_nothing_over(small, monkeypatch):
    from lmnb.objectives import objective
    from lmnb.objectives.causal import CausalLM

    objective.built_in_objectives()
    monkeypatch.setattr(objective, "_BUILT_IN", {("backwards", "Backwards"): None} | objective._BUILT_IN)

    class Backwards(CausalLM):
        __module__, __qualname__, name = "lmnb.objectives.backwards", "Backwards", "backwards"

        def batch(self, split, rows, keys):
            return {name: array[:, ::-1].copy() for name, array in super().batch(split, rows, keys).items()}

    small |= {"model": model_file("causal"), "lr": 0.03, "precision": "fp32"}
    assert objective.built_in_objectives()[0] is Backwards and lmnb.train(**small).resolved["objective"] == "causal"
    run = lmnb.train(**small, objective="backwards")
    scores = lmnb.evaluate(run)
    assert scores["loss"] == pytest.approx(run.record["scores"]["val_loss"], rel=1e-5) and "perplexity" not in scores
    assert scores.plot()._repr_png_()
