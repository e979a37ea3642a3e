"""A run that goes on from another."""

import shutil
from pathlib import Path

import pytest
from helpers import command, refused, weights
from scoring_project import TEXT, TINY, in_process, project, short_samples  # noqa: F401

import lmnb
from lmnb.fingerprints import file_digest

STEADY = TEXT | {"schedule": "constant", "warmup": 2}
CLASSIFY = {"data": "rows.jsonl", "model": "mlm.json", "objective": "classify"}


def snapshot(run):
    return {path: file_digest(path) for path in Path(run).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"model": "mlm.json", "optimizer": "muon"},
        CLASSIFY,
        {"data": {"text.jsonl": 2, "new.jsonl": 1}},
        {"model": "run", "lora": 2},
        {"schedule": "wsd", "decay_fraction": 0.5},
        {"config": {"n_layer": 2}, "final": "best", "eval_every": 3},
    ],
    ids=str,
)
def test_it_equals_one_long_run_and_leaves_the_first_whole(more):
    first = lmnb.train(**STEADY | more | {"max_steps": 6})
    before, continued = snapshot(first), lmnb.train(continue_from=first, max_steps=21)
    long = lmnb.train(**STEADY | more | {"max_steps": 21})
    assert continued.path != long.path and weights(continued) == weights(long) and snapshot(first) == before
    assert continued.metrics[["tokens", "loss"]].equals(long.metrics[["tokens", "loss"]])
    assert continued.record["scores"] == long.record["scores"] and "not the same" not in " ".join(continued.notes)
    assert continued.record["continues"]["step"] == (3 if "decay_fraction" in more else 6)


def test_another_schedule_says_what_becomes_of_the_rate():
    continued = lmnb.train(continue_from="run", max_steps=8, seed=1)
    rates = continued.metrics["lr"]
    assert f"was {rates[4]:.3g} at that step, and is {rates[5]:.3g} at the next" in continued.notes[1]
    assert rates[5] > rates[4] and "changes the order of the data" in " ".join(continued.notes)
    assert lmnb.train(continue_from="run", max_steps=8, lr=0.5, schedule="constant").metrics["lr"][5] == 0.5


def test_it_resumes_is_reused_is_reproduced_and_can_be_continued_again():
    first = lmnb.train(**STEADY)
    assert not lmnb.train(continue_from=first, max_steps=8, max_minutes=1e-9).finished
    second = lmnb.train(continue_from=first, max_steps=8)
    assert lmnb.reproduce(second).identical
    shutil.rmtree("data/corpora")
    third = lmnb.train(continue_from=second, epochs=1)
    assert weights(third) == weights(lmnb.train(**STEADY | {"max_steps": None}))
    first.prune()
    assert lmnb.train(continue_from=first, max_steps=8).record == second.record
    with refused("Something that", "went on from"):
        lmnb.reproduce(second)


def test_the_whole_call_may_be_given_again_and_a_sweep_may_continue(in_process):  # noqa: F811
    again = lmnb.train(**TEXT | {"max_steps": 8}, continue_from="run")
    assert again.path == lmnb.train(continue_from="run", max_steps=8).path
    swept = lmnb.sweep(continue_from="run", max_steps=8, grid={"lr": [0.01, 0.02]})
    assert again.path in [run.path for run in swept.runs] and list(swept.groups[0].settings) == ["lr"]


@pytest.mark.slow
def test_from_the_command_on_two_devices():
    first, long = (lmnb.train(**STEADY | {"max_steps": steps}, devices=2) for steps in (4, 8))
    assert command("lmnb", "train", "--continue-from", first.path, "--max-steps", 8, "--out", "on").returncode == 0
    assert weights("on") == weights(long)


def test_only_runs_with_the_same_past_are_seeds_of_one_row():
    firsts = [lmnb.train(**STEADY | {"lr": lr}, seed=seed) for lr, seed in [(0.01, 0), (0.01, 1), (0.001, 2)]]
    comparison = lmnb.compare([lmnb.train(continue_from=first, lr=0.005, max_steps=6) for first in firsts])
    assert sorted(comparison.table["seeds"]) == [1, 2]


def test_a_grid_over_epochs_beats_the_inherited_steps(in_process):  # noqa: F811
    runs = lmnb.sweep(continue_from="run", grid={"epochs": [0.5, 1]}).runs
    assert len({run.record["steps"] for run in runs}) == 2


def test_it_remembers_how_its_rows_were_made_and_the_commands_before_it():
    first = lmnb.train(**STEADY | CLASSIFY, label_column="label", out="first")
    second = lmnb.train(continue_from=first, max_steps=6)
    card = (second.path / "model/README.md").read_text()
    assert card.count("--data=rows.jsonl") == 2 and "--out=first" in card
    shutil.rmtree("data"), shutil.move("rows.jsonl", "moved.jsonl")
    with refused("Something that", "rows.jsonl is gone"):
        lmnb.reproduce(second)
    assert lmnb.reproduce(second, data="moved.jsonl").identical
