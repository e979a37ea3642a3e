"""Sweeps through real papermill runs, and comparisons of runs."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from helpers import (
    BIN,
    command,
    environment,
    flags,
    interruptible,
    model_file,
    outputs,
    papermill,
    weights,
    write_jsonl,
)

import lmnb
from lmnb.analysis.sweeps import trials_of, with_common_text
from lmnb.options import SweepOptions
from lmnb.training.setup import Job


@pytest.fixture
def causal(small, jsonl):
    return small | {"model": model_file("causal"), "data": str(jsonl), "tokenizer": "bert-mini"}


@pytest.fixture
def quick(causal, jsonl):
    """With a small vocabulary, since a large one is most of the work of a run."""
    return causal | {"tokenizer": str(lmnb.train_tokenizer(jsonl, "wordpiece", 1000).path)}


@pytest.mark.slow
def test_a_sweep_goes_past_a_failure_keeps_reports_and_skips_what_is_finished(quick, capsys):
    done = papermill("05_compare.ipynb", **quick, grid='{"lr": [1e30, 0.01]}', out="study")
    assert done.returncode == 0, done.stderr
    assert "lr=1e+30, seed=0 failed: Training stopped" in json.dumps(outputs())
    (report,), (failed,) = Path("study").glob("*/report.ipynb"), Path("study").glob("*.failed.ipynb")
    assert "image/png" in report.read_text() and "Lower lr" in failed.read_text()
    assert weights(report.parent) == weights(lmnb.train(**quick, lr=0.01, out="alone"))

    written = report.stat().st_mtime_ns
    comparison = lmnb.sweep(**quick, grid={"lr": [0.01]}, seeds=[0, 1], out="study")
    assert report.stat().st_mtime_ns == written and "is finished already" in capsys.readouterr().err
    assert comparison.table["seeds"].tolist() == [2] and not comparison.failures


@pytest.mark.slow
def test_a_grid_over_a_filter_scores_all_runs_on_one_text_that_none_has_read(causal):
    comparison = lmnb.sweep(**causal, grid={"max_tokens_per_char": [None, 0.25]})
    (held,) = Path("data/corpora").glob("held-out-*.jsonl")
    assert [list(group.settings) for group in comparison.groups] == [["max_tokens_per_char"]] * 2
    assert [warning for warning in comparison.warnings if "is decided by" not in warning] == []
    (kept,) = Path("runs").glob("held-out-kept-*.jsonl")
    assert set(kept.read_text().splitlines()) < set(held.read_text().splitlines())
    for run, loss in zip(comparison.runs, comparison.table["loss"]):
        corpus = lmnb.Corpus(run.record["data"]["path"])
        read = {tuple(corpus.document("train", i)[:-1]) for i in range(len(corpus.lengths()))}
        unseen = {tuple(corpus.tokenizer.encode(json.loads(line)["text"])) for line in held.read_text().splitlines()}
        assert len(unseen) > 10 and not read & unseen and loss == lmnb.evaluate(run, kept)["loss"]
    assert lmnb.compare("runs").table.equals(comparison.table)


def test_a_held_out_text_inside_a_longer_document_is_kept_out_too(causal, texts):
    write_jsonl("joined.jsonl", [" ".join(texts[start : start + 2]) for start in range(0, 200, 2)])
    trials, held = with_common_text(trials_of(SweepOptions(**causal, grid={"data": [causal["data"], "joined.jsonl"]})))
    for trial in trials:
        corpus = lmnb.Corpus(Job.of(trial.options).data.files["train"].parent)
        rows = [corpus.tokenizer.encode(json.loads(line)["text"]) for line in held.read_text().splitlines()]
        read = str(corpus.tokens().tolist())
        assert not [ids for ids in rows if len(ids) >= 32 and str(ids)[1:-1] in read]


@pytest.mark.slow
def test_ctrl_c_stops_the_sweep_and_its_run(small):
    arguments = [BIN / "lmnb", "sweep", *flags(small | {"max_steps": 100_000}), "--seeds", "0", "1"]
    process = subprocess.Popen(
        arguments, env=environment(), start_new_session=True, stderr=subprocess.DEVNULL, preexec_fn=interruptible
    )
    while not any(path.stat().st_size > 1000 for path in Path().glob("runs/*/metrics.jsonl")):
        assert process.poll() is None
        time.sleep(0.1)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130 and lmnb.Run(*Path("runs").iterdir()).record["status"] == "stopped"


@pytest.mark.slow
def test_without_the_notebooks_a_sweep_runs_the_command(small, monkeypatch):
    monkeypatch.setattr("lmnb.analysis.trials.PACKAGE", Path("lmnb").absolute())
    (run,) = lmnb.sweep(**small, grid={"schedule": ["wsd"]}).runs
    assert run.record["settings"]["schedule"] == "wsd" and not (run.path / "report.ipynb").exists()


def test_mean_and_spread_over_seeds(small):
    runs = {lr: [lmnb.train(**small, lr=lr, seed=seed, eval_every=seed + 1) for seed in (0, 1)] for lr in (1e-4, 1e-2)}
    lmnb.train(**small, lr=0.5, max_minutes=1e-6)
    comparison, (a, b) = lmnb.compare("runs/*"), (run.record["scores"]["val_loss"] for run in runs[1e-2])
    assert list(comparison.table)[:4] == ["lr", "seeds", "val_loss", "val_loss_std"]
    assert comparison.table.iloc[0, :4].tolist() == pytest.approx([1e-2, 2, (a + b) / 2, abs(a - b) / 2**0.5])
    assert [len(panel.lines) for panel in comparison.plot().axes] == [2, 2]
    assert len(comparison.warnings) == 1 and "is not finished" in comparison.warnings[0]
    assert command("lmnb", "compare", "runs").stdout.startswith("lr ")


@pytest.mark.parametrize(
    "change, warning",
    [
        ({"data_seed": 1}, "different validation text"),
        ({"tokenizer": "gpt2"}, "different tokenizers"),
        ({"packing": "documents"}, "differ in packing"),
        ({"block_size": 16}, "differ in block_size"),
    ],
)
def test_scores_that_are_not_comparable_get_a_warning(change, warning, quick):
    comparison = lmnb.compare([lmnb.train(**quick), lmnb.train(**quick | change)])
    assert warning in " ".join(comparison.warnings) and warning in comparison._repr_html_()
    assert list(comparison.groups[0].settings) == list(change)


def test_an_edited_file_is_other_data_under_the_same_name(quick, texts):
    runs = [lmnb.train(**quick | {"data": write_jsonl("a.jsonl", texts[:count])}) for count in (100, 150)]
    assert len(set(lmnb.compare(runs).table["data"])) == 2


@pytest.mark.slow
def test_a_parallel_sweep_prepares_once_and_survives_a_killed_and_a_failed_trial(quick):
    options = quick | {"max_steps": 1500, "save_every": 100, "parallel": 2, "grid": '{"lr": [0.01, 0.02, 1e30]}'}
    sweep = subprocess.Popen(
        [BIN / "lmnb", "sweep", *flags(options)], env=environment(), stderr=subprocess.PIPE, text=True
    )
    while len(list(Path().glob("runs/*/checkpoints"))) < 2:
        assert sweep.poll() is None
        time.sleep(0.1)
    trials = psutil.Process(sweep.pid).children()
    training = [trial for trial in trials if "papermill" in trial.cmdline()]
    assert len(training) == 2
    training[0].children()[0].kill()
    log = sweep.communicate()[1]
    assert sweep.returncode == 1 and "was killed" in log and "Training stopped" in log
    assert len(list(Path("data/corpora").glob("*/manifest.json"))) == 1

    comparison = lmnb.sweep(**options)
    assert sorted(comparison.table["lr"]) == [0.01, 0.02] and len(comparison.failures) == 1
    assert [bool(run.record["resumes"]) for run in comparison.runs].count(True) == 1
