"""Whole runs of replaced-token detection and span corruption. Their notebooks hold the losses to plain ones."""

import pytest
import torch
import transformers
from adapting_helpers import BRIEF, assert_resumes_exactly
from helpers import weights, write_jsonl

import lmnb


@pytest.mark.parametrize(
    "model, more", [("electra", {}), ("modernbert-tiny", {"packing": "documents", "tokenizer": "wordpiece"})]
)
@pytest.mark.slow
def test_a_discriminator_resumes_and_fine_tunes_like_any_other(model, more, pretrained, jsonl, texts):
    model = model if "-" in model else pretrained[model]
    run = assert_resumes_exactly(model=model, data=jsonl, objective="rtd", **more)
    assert run.record["baselines"] == {"always original": {"val_accuracy": 1 - run.record["scores"]["val_replaced"]}}
    assert lmnb.evaluate(run)["objective"] == "rtd"

    rows = write_jsonl("rows.jsonl", [{"text": text, "label": "ab"[n % 2]} for n, text in enumerate(texts[:40])])
    tuned = lmnb.train(run, rows, objective="classify", **BRIEF)
    assert transformers.pipeline("text-classification", str(tuned.path / "model"))("A text.")[0]["label"] in "ab"
    assert not (tuned.path / "model/generator").exists()
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(run.path / "model", num_labels=2)
    assert plain(torch.tensor([[2, 9, 3]] * 3), labels=torch.tensor([0, 1, 1])).loss > 0
    assert lmnb.evaluate(run.path / "checkpoints/step-00000006", jsonl)["loss"] == lmnb.evaluate(run, jsonl)["loss"]


def test_a_run_that_starts_from_a_discriminator_goes_on_with_its_generator(pretrained, jsonl):
    first, second = lmnb.Run(pretrained["electra"]), lmnb.train(pretrained["electra"], jsonl, objective="rtd", **BRIEF)
    assert second.metrics["val_generator_loss"].iloc[0] == pytest.approx(first.record["scores"]["val_generator_loss"])


def test_the_replacements_do_not_depend_on_the_micro_batch(pretrained, jsonl):
    options = BRIEF | {"objective": "rtd", "max_steps": 1}
    runs = [lmnb.train(pretrained["electra"], jsonl, micro_batch_size=n, out=f"run{n}", **options) for n in (1, 4)]
    first, second = (run.metrics.iloc[0][["val_loss", "val_replaced"]].tolist() for run in runs)
    assert first == pytest.approx(second)


@pytest.mark.parametrize("family, objective", [("electra", "rtd"), ("t5", "denoise")])
@pytest.mark.slow
def test_the_captured_step_equals_the_eager_one(family, objective, pretrained, jsonl, graphs):
    options = BRIEF | {"objective": objective, "max_steps": 8}
    eager, captured = (
        lmnb.train(pretrained[family], jsonl, cuda_graphs=on, out=str(on), **options) for on in (False, True)
    )
    assert weights(eager) == weights(captured)


def test_span_corruption_resumes(pretrained, jsonl):
    assert assert_resumes_exactly(model=pretrained["t5"], data=jsonl).resolved["objective"] == "span_corruption"


@pytest.mark.slow
def test_a_published_t5_knows_the_task_as_lmnb_puts_it(jsonl):
    found = lmnb.evaluate("google-t5/t5-small", jsonl, block_size=128)
    assert found["objective"] == "span_corruption"
    assert found["loss"] < found["baselines"]["token frequencies of this text"]["loss"] - 1
