"""The errors of steering and comparing runs, and that their advice works."""

import json
import shutil
from pathlib import Path

from helpers import ROOT, refused
from scoring_project import TEXT, TINY, in_process, project, short_samples  # noqa: F401

import lmnb
from lmnb.objectives.causal import CausalLM


def test_config():
    with refused(" maps names to plain values"):
        lmnb.train(**TEXT, config="{n_layer: 2}")
    with refused('config cannot set "', '"n_layer"'):
        lmnb.sweep(**TEXT, grid={"config.n_layers": [2]})
    with refused(" no longer fit. Pass weights="):
        lmnb.train(**TEXT | {"model": "run"}, config={"n_layer": 2})
    with refused(" sets one field under two of its names"):
        lmnb.train(**TEXT, config={"n_layer": 2, "num_hidden_layers": 3})
    with refused("In an encoder-decoder, ", "decoder_layers"):
        lmnb.train(**TEXT | {"model": "denoise.json"}, config={"num_hidden_layers": 2})
    assert lmnb.train(**TEXT | {"model": "denoise.json"}, config={"decoder_layers": 2}).finished
    with refused("config leaves room for "):
        lmnb.train(**TEXT, config={"n_positions": 8})
    assert lmnb.train(**TEXT | {"block_size": 8}, config={"n_positions": 8}).finished
    assert lmnb.train(**TEXT | {"model": "run"}, config='{"n_layer": 2}', weights="scratch").finished


class Rhyming(CausalLM):
    def __init__(self, text, options, bonus=0):
        super().__init__(text, options)
        self.bonus = bonus

    def scores(self, counts, predictions):
        return {"rhymes": float(counts[0] + self.bonus)}


def test_objective_options_and_the_criterion():
    with refused('objective_options has "', '"bonus"'):
        lmnb.train(**TEXT, objective=Rhyming, objective_options={"bonsu": 1})
    options = TEXT | {"objective": Rhyming, "objective_options": {"bonus": 1000}, "final": "best", "out": "best"}
    with refused("go by the validation scores, and this run has no validation split"):
        lmnb.train(**options | {"val_fraction": 0})
    with refused("best_by must be a score of the validations", "val_rhymes"):
        lmnb.train(**options, best_by="test_accuracy")
    with refused("lmnb cannot tell which way "):
        lmnb.train(**options, best_by="rhymes")
    first = lmnb.train(**options, best_by="max:val_rhymes")
    assert first.record["scores"]["val_rhymes"] >= 1000
    with refused(" was in memory, so it cannot be inherited"):
        lmnb.train(continue_from=first, max_steps=6)
    assert lmnb.train(continue_from=first, max_steps=6, objective=Rhyming).finished


def test_continuing():
    with refused("There would be no step to take", "max_steps"):
        lmnb.train(continue_from="run")
    with refused("needs a folder of its own"):
        lmnb.train(continue_from="run", max_steps=6, out="run", overwrite=True)
    with refused("continue_from cannot go on with these changes", "the data is not the same"):
        lmnb.train(continue_from="run", max_steps=6, data="new.jsonl")
    with refused(" holds for a whole sweep"):
        lmnb.sweep(max_steps=6, grid={"continue_from": ["run"]})
    Path("run/checkpoints/step-00000004/optimizer.safetensors").write_bytes(b"half")
    with refused(" is damaged or was pruned"):
        lmnb.train(continue_from="run", max_steps=6, out="on")
    assert lmnb.train(continue_from="run/checkpoints/step-00000002", max_steps=6, out="on").finished
    assert lmnb.train("run", "new.jsonl", **TINY).finished


def test_continuing_a_run_of_the_first_release():
    shutil.copytree(ROOT / "tests/fixtures/format-1", "old")
    with refused(" in a way that has been corrected since"):
        lmnb.train("old/model.json", "old/corpus", continue_from="old/finished", max_steps=9)
    assert lmnb.train("old/finished", "old/corpus", **TINY).finished


def test_checkpoints():
    with refused(" has no checkpoint of step ", "2, 4"):
        lmnb.Run("run").export(3, "exported")
    assert json.loads((lmnb.Run("run").export(2, "exported") / "config.json").read_text())["model_type"] == "gpt2"
    with refused(" needs its checkpoints, since it has no finished model"):
        lmnb.train(**TEXT, max_minutes=1e-9).prune()
    assert lmnb.train(**TEXT).prune()


def test_comparing():
    runs = ["run", lmnb.train(**TEXT | {"lr": 0.02})]
    with refused("A model that is not a run has no scores of its own"):
        lmnb.compare([*runs, "run/model"])
    with refused("baseline must name one row", "lr=0.02"):
        lmnb.compare(runs, baseline={"lr": 0.03})
    with refused("A comparison cannot be saved as "):
        lmnb.compare(runs, save="table.docx")
    comparison = lmnb.compare([*runs, "run/model"], "new.jsonl", baseline={"lr": 0.02}, save="table.tex")
    with refused("This comparison has no score", '"loss"'):
        comparison.latex(["los"])
    assert "loss" in comparison.latex(["loss"])
