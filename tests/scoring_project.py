"""A folder of tiny runs for the tests of evaluating and comparing. It is made once, and each test gets a copy."""

import random
import shutil
from contextlib import chdir
from functools import cache
from pathlib import Path

import pytest
from helpers import model_file, write_jsonl
from safetensors.torch import load_file, save_file

import lmnb
from lmnb.analysis.trials import _recipe

WORDS = ["the", "a", "old", "red", "river", "mill", "baker", "boat", "stone", "carries", "paints", "under", "near"]
TEXTS = [" ".join(random.Random(number).choices(WORDS, k=12)).capitalize() + "." for number in range(70)]
TINY = {"block_size": 16, "batch_size": 4, "max_steps": 4, "lr": 0.01, "precision": "fp32"}
TEXT = {"model": "causal.json", "data": "text.jsonl", "tokenizer": "./tokenizer", "val_fraction": 0.2, **TINY}
ROWS = [{"text": text, "label": "boat" if "boat" in text else "land"} for text in TEXTS]


@cache
def made(folder):
    (home := folder / "scoring").mkdir()
    with chdir(home):
        for objective in ("causal", "mlm", "denoise"):
            model_file(objective)
        write_jsonl("text.jsonl", TEXTS[:60]), write_jsonl("new.jsonl", TEXTS[60:]), write_jsonl("rows.jsonl", ROWS)
        lmnb.train_tokenizer("text.jsonl", "bpe", 290, out="tokenizer")
        lmnb.train(**TEXT, save_every=2, corpus_out="corpus", out="run")
        lmnb.train("mlm.json", "corpus", **TINY, out="masked")
        labelled = {"data": "rows.jsonl", "model": "mlm.json", "objective": "classify", "corpus_out": "rows"}
        lmnb.train(**TEXT | labelled, out="classifier")
    return home.rename(folder / "scoring-made")  # so that the records lead only to the copies


@pytest.fixture
def short_samples(monkeypatch):
    """Writing samples is most of what a tiny run does, so they end at three tokens."""
    monkeypatch.setattr("lmnb.objectives.causal.longest_block", lambda config: 3)


@pytest.fixture(autouse=True)
def project(tmp_path_factory, tmp_path, short_samples):
    shutil.copytree(made(tmp_path_factory.getbasetemp()), tmp_path, dirs_exist_ok=True)


@pytest.fixture
def in_process(monkeypatch):
    """The trials of a sweep train from their recipes in this process, which spares each the loading of torch."""

    def run_trial(options, folder, title):
        Path("recipe.yaml").write_text(_recipe(options, folder))
        return lmnb.train(recipe="recipe.yaml")

    monkeypatch.setattr("lmnb.stages.sweeping.run_trial", run_trial)


def scaled(run, factors):
    """A copy of a run's model in which the weights are multiplied, by how their names end."""
    folder = shutil.copytree(f"{run}/model", "scaled", dirs_exist_ok=True)
    weights = {name: value.clone() for name, value in load_file(f"{run}/model/model.safetensors").items()}
    for ending, factor in factors.items():
        weights |= {name: value * factor for name, value in weights.items() if name.endswith(ending)}
    save_file(weights, f"{folder}/model.safetensors", {"format": "pt"})
    return folder
