"""freeze="body" and lora, with every objective."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from adapting_helpers import BRIEF, FAMILIES, assert_resumes_exactly, foreign_file
from helpers import weights, write_jsonl
from safetensors.torch import load_file

import lmnb

TASKS = [(family, FAMILIES[family][2]) for family in ("gpt2", "bert", "electra", "bart", "t5")] + [("bert", "classify")]
LAYERS = (".h.", ".layer.", ".layers.", ".block.")


@pytest.fixture
def english(texts):
    return write_jsonl("en.jsonl", [{"text": text[:80], "label": n % 2} for n, text in enumerate(texts[:60])])


def moved(before, after):
    """The names of the tensors that both runs have, and that differ."""
    old, new = (load_file(Path(run) / "model/model.safetensors") for run in (before, after))
    return {name for name in old.keys() & new.keys() if not old[name].equal(new[name])}


def loaded(folder):
    name = json.loads((Path(folder) / "config.json").read_text())["architectures"][0]
    model, info = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not any(info.values())
    return model


@pytest.mark.parametrize("family, objective", TASKS)
def test_a_frozen_body_stays_as_it_was(family, objective, pretrained, english):
    run = assert_resumes_exactly(model=pretrained[family], data=english, objective=objective, freeze="body")
    changed, losses = moved(pretrained[family], run), run.metrics["val_loss"].dropna()

    assert not [name for name in changed if any(part in name for part in LAYERS)]
    assert losses.iloc[0] != losses.iloc[-1] and 0 < run.record["model"]["trainable"] < 1
    assert loaded(run.path / "model").num_parameters() == run.record["model"]["parameters"]


@pytest.mark.parametrize("family, objective", TASKS)
def test_lora_changes_only_the_matrices_of_the_body_by_its_rank(family, objective, pretrained, english):
    run = assert_resumes_exactly(model=pretrained[family], data=english, objective=objective, lora=2, lr=0.01)
    old, new = (load_file(Path(path) / "model/model.safetensors") for path in (pretrained[family], run))
    changed = moved(pretrained[family], run) - {name for name in new if name.startswith("discriminator_predictions")}

    assert len(changed) >= 4 and loaded(run.path / "model").num_parameters() == run.record["model"]["parameters"]
    assert {int(torch.linalg.matrix_rank(new[name] - old[name], atol=1e-5)) for name in changed} <= {1, 2}
    assert "trainable" in repr(run._repr_html_())
    assert lmnb.evaluate(run, precision="fp32")["loss"] > 0


@pytest.mark.parametrize(
    "family, more", [("gpt2", {}), ("llama", {"add_tokens": 50}), ("bert", {"objective": "classify"})]
)
def test_the_adapter_makes_the_merged_model_from_the_original(family, more, pretrained):
    from peft import PeftConfig, PeftModel

    run = lmnb.train(pretrained[family], foreign_file(), lora=4, lr=0.02, allow_unknown=1, **more, **BRIEF)
    whole, ids = loaded(run.path / "model"), torch.arange(5, 21)[None]
    base = type(whole).from_pretrained(pretrained[family] / "model")
    base.resize_token_embeddings(whole.config.vocab_size)
    assert PeftConfig.from_pretrained(run.path / "model/adapter").base_model_name_or_path == base.name_or_path
    assert not torch.allclose(base(ids).logits, whole(ids).logits, atol=1e-3)
    torch.testing.assert_close(
        PeftModel.from_pretrained(base, run.path / "model/adapter")(ids).logits, whole(ids).logits
    )


def test_a_checkpoint_of_a_lora_run_is_a_merged_model(pretrained, english):
    options = BRIEF | {"max_steps": 4, "save_every": 2, "eval_every": 2, "keep_checkpoints": 3, "lr": 0.05}
    run = lmnb.train(pretrained["gpt2"], english, lora=2, **options)
    found = lmnb.evaluate(run.path / "checkpoints/step-00000004", english)["loss"]
    assert found == pytest.approx(lmnb.evaluate(run, english)["loss"], abs=1e-6)
    assert abs(found - lmnb.evaluate(pretrained["gpt2"], english)["loss"]) > 1e-3


@pytest.mark.parametrize("limit", [{"lora": 2}, {"lora": 2, "optimizer": "muon"}, {"freeze": "body"}])
@pytest.mark.slow
def test_checkpointed_and_captured_steps_learn_the_same(limit, pretrained, english, graphs):
    def trained(**more):
        return lmnb.train(pretrained["llama"], english, **BRIEF | {"max_steps": 8} | limit | more)

    eager, captured = trained(cuda_graphs=False, out="eager"), trained(cuda_graphs=True, out="captured")
    checkpointed = trained(cuda_graphs=False, gradient_checkpointing=True, out="checkpointed")
    assert moved(pretrained["llama"], eager) and weights(eager) == weights(captured) == weights(checkpointed)
