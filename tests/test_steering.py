"""The best step, samples for evaluation, changes to the architecture, checkpoints, dry runs and the model card."""

import json
import re
import runpy
import shutil
from functools import partial
from math import log
from pathlib import Path

import pytest
from helpers import command, flags, outputs, papermill, refused, weights, write_jsonl
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from scoring_project import ROWS, TEXT, TEXTS, project, short_samples  # noqa: F401

import lmnb
from lmnb.training import learner

NOISY = [row | {"label": "ab"[number * 7 % 11 % 2]} for number, row in enumerate(ROWS)]
OVERFIT = TEXT | {"data": "noisy.jsonl", "model": "mlm.json", "objective": "classify", "test_data": "test.jsonl"}
OVERFIT |= {"max_steps": 120, "eval_every": 10, "schedule": "constant", "warmup": 0, "block_size": 48}


@pytest.fixture
def overfit():
    write_jsonl("noisy.jsonl", NOISY[:55]), write_jsonl("test.jsonl", NOISY[55:])
    return OVERFIT


@pytest.mark.parametrize("best_by, choose", [("val_loss", "idxmin"), ("accuracy", "idxmax"), ("max:loss", "idxmax")])
def test_the_best_step_is_saved_tested_and_named(overfit, best_by, choose):
    run = lmnb.train(**overfit, final="best", best_by=best_by, keep_checkpoints=1)
    step = getattr(run.metrics["val_" + best_by.rpartition(":")[2].removeprefix("val_")][1:], choose)()
    stopped_there = lmnb.train(**overfit | {"max_steps": int(step)})
    assert run.record["final_step"] == step and (step < 120 or best_by == "max:loss")
    assert weights(run) == weights(stopped_there) and run.record["scores"] == stopped_there.record["scores"]
    assert f"step {step}" in repr(run) and "overfitting" not in " ".join(run.notes)
    assert best_by != "accuracy" or not run.diagnosis


def test_patience_stops_at_the_same_step_after_any_interruption(overfit):
    overfit = overfit | {"final": "best", "patience": 2, "eval_every": 2}
    run = lmnb.train(**overfit)
    assert run.record["steps"] == run.record["final_step"] + 4 == run.metrics["step"].max() < 120
    while not (broken := lmnb.train(**overfit, max_minutes=1e-9, out="broken")).finished:
        pass
    assert weights(broken) == weights(run) and broken.notes == run.notes and "has lost" not in " ".join(run.notes)
    shutil.rmtree("broken/model")
    assert weights(lmnb.train(**overfit, out="broken")) == weights(run)
    assert lmnb.train(**overfit | {"eval_every": 3}).path != run.path and lmnb.reproduce(run).identical


def test_eval_tokens_caps_the_curve_and_not_the_final_scores(monkeypatch):
    read, summed_loss = [], learner.summed_loss

    def counting(model, objective, batch, settings):
        read.append(batch["input_ids"].numel())
        return summed_loss(model, objective, batch, settings)

    monkeypatch.setattr(learner, "summed_loss", counting)
    run, whole = lmnb.train(**TEXT, eval_tokens=40, eval_every=1), lmnb.Run("run")
    assert read[:5] == [32] * 5 and sum(read[5:]) == 16 * whole.record["data"]["rows"]["val"]
    assert run.record["scores"] == whole.record["scores"] and weights(run) == weights(whole)
    assert "The curves show a fixed 2 of the" in " ".join(run.notes)


def test_validation_bits_per_byte_are_those_of_evaluate():
    logged = lmnb.Run("run").record["scores"]["val_bits_per_byte"]
    assert logged == pytest.approx(lmnb.evaluate("run", stride=16)["bits_per_byte"], rel=0.01)
    assert "val_bits_per_byte" not in lmnb.Run("masked").record["scores"]


def test_config_changes_a_new_model_and_cuts_a_trained_one():
    deep = lmnb.train(**TEXT, config='{"num_hidden_layers": 2, "resid_pdrop": 0.3}')
    assert (
        json.loads((deep.path / "model/config.json").read_text()).items() >= {"n_layer": 2, "resid_pdrop": 0.3}.items()
    )
    cut = lmnb.train(**TEXT | {"model": deep, "lr": 1e-12}, config={"n_layer": 1})
    before, after = (load_file(run.path / "model/model.safetensors") for run in (deep, cut))
    assert after.keys() < before.keys() and all(after[name].allclose(before[name]) for name in after)
    assert lmnb.reproduce(deep).identical


def test_train_rows_are_nested_and_leave_the_held_out_rows_alone(overfit):
    few, more, whole = (lmnb.train(**overfit | {"max_steps": 1}, train_rows=rows) for rows in (8, 16, None))
    assert [run.record["data"]["rows"]["train"] for run in (few, more)] == [8, 16]
    assert few.record["data"]["held_out"] == whole.record["data"]["held_out"]
    texts = [
        set(Path(run.record["data"]["path"], "train").glob("*.jsonl").__next__().read_text().splitlines())
        for run in (few, more)
    ]
    assert texts[0] < texts[1]


@pytest.mark.parametrize(
    "more", [{}, {"model": "run", "lora": 2}, {"model": "mlm.json"}, {"model": "denoise.json"}], ids=str
)
def test_an_exported_checkpoint_is_the_model_of_a_run_that_ended_there(more):
    steady = TEXT | {"schedule": "constant", "warmup": 0} | more
    run, short = lmnb.train(**steady, save_every=2), lmnb.train(**steady | {"max_steps": 2})
    exported = run.export(2, "deep/exported")
    assert (exported / "model.safetensors").read_bytes() == weights(short)
    assert not list(exported.glob("optimizer*"))
    losses = {
        lmnb.evaluate(model, "new.jsonl", block_size=16)["loss"] for model in (exported, run.checkpoints[2], short)
    }
    assert len(losses) == 1
    assert run.prune() > 0 and not run.checkpoints and lmnb.train(**steady).record == run.record


def test_a_dry_run_writes_no_run_and_the_real_one_is_as_it_said():
    plan = lmnb.train(**TEXT | {"max_steps": None}, dry_run=True, out="planned")
    assert not Path("planned").exists() and plan.seconds > 0 and plan.memory > 1e8
    run = lmnb.train(**TEXT | {"max_steps": None}, out="planned")
    assert plan.settings | {"dry_run": False} == run.record["settings"] and plan.steps == run.record["steps"]
    assert sum(path.stat().st_size for path in run.path.rglob("*.safetensors")) < plan.disk


@pytest.mark.slow
def test_a_dry_run_from_the_command_and_from_papermill():
    assert "would train in" in command("lmnb", "train", *flags(TEXT), "--dry-run").stdout
    for notebook, more in (("03_train.ipynb", {}), ("05_compare.ipynb", {"seeds": "0,1"})):
        assert papermill(notebook, **TEXT, dry_run=True, **more).returncode == 0
        assert "peak memory" in json.dumps(outputs()) and not Path("runs").exists()


def test_the_card_has_the_data_the_recipe_the_scores_and_metadata_that_the_hub_s_library_reads():
    run = lmnb.train(**TEXT | {"data": write_jsonl("a|b.jsonl", TEXTS + TEXTS[:9])}, dedup=True, language="en")
    card = ModelCard.load(run.path / "model/README.md")
    assert (card.data.pipeline_tag, card.data.language) == ("text-generation", ["en"])
    assert {f"val_{r.metric_type}": r.metric_value for r in card.data.eval_results} == pytest.approx(
        run.record["scores"], abs=1e-6
    )
    for words in (
        r"a\|b.jsonl",
        "| dedup | true |",
        "dropped: duplicate",
        "| lr | 0.01 |",
        "token frequencies",
        f"| tokens read | {run.metrics['tokens'].max()} |",
    ):
        assert words in card.text
    assert ModelCard.load("classifier/model/README.md").data.pipeline_tag == "text-classification"


def test_elsewhere_reproduce_names_all_that_is_missing_and_the_kept_copies_do():
    Path("mine.py").write_text("def short(text):\n    return len(text) < 65\n")
    run = lmnb.train(**TEXT, keep="mine.py:short", clean=[str.lower])
    (
        shutil.rmtree("data"),
        Path("mine.py").unlink(),
        Path("causal.json").unlink(),
        shutil.move("text.jsonl", "moved.jsonl"),
    )
    with refused(
        "Something that", "text.jsonl is gone", "own-code/mine.py:short", "own-code/causal.json", "run's clean was"
    ):
        lmnb.reproduce(run)
    kept = {name: str(run.path / run.record["own_code"][name]) for name in ("keep", "model")}
    assert lmnb.reproduce(run, data="moved.jsonl", clean=[str.lower], **kept).identical


LIMIT, WORDS, OLD = 64, frozenset({"mill", "boat"}), re.compile("old")


def is_short(text, limit=LIMIT):
    return log(len(text)) < log(limit)


alias = is_short


def has_word(text):
    return alias(text) and bool(WORDS & {*text.split()}) or bool(OLD.match(text))


FILTERS = {
    "default": is_short,
    "partial": partial(is_short, limit=66),
    "helpers": has_word,
    "lambda": lambda text: len(text) > LIMIT - 6,
}


def test_the_kept_copies_of_functions_in_memory_do_the_same():
    run = lmnb.train(**TEXT, keep=FILTERS)
    for name, function in FILTERS.items():
        file, _, called = run.record["own_code"][f"keep {name}"].partition(":")
        assert list(map(runpy.run_path(run.path / file)[called], TEXTS)) == list(map(function, TEXTS))
        assert f"RUN/{file}" in (run.path / "model/README.md").read_text()
