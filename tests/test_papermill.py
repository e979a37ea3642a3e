"""Only papermill tests papermill: these run the real notebooks in a real kernel."""

import json
from pathlib import Path

import pytest
from helpers import command, outputs, papermill

import lmnb


def test_the_train_notebook_is_a_report_and_its_model_needs_no_lmnb(jsonl):
    options = {"model": "bert-mini", "data": jsonl, "weights": "scratch", "max_steps": "2e1", "batch_size": 8}
    done = papermill("03_train.ipynb", **options, drop_last="false", lr="5e-4")
    assert done.returncode == 0, done.stderr
    assert "tokens/s" in done.stderr and "left" in done.stderr

    (folder,) = Path("runs").iterdir()
    settings = lmnb.Run(folder).record["settings"]
    assert (settings["max_steps"], settings["drop_last"], settings["lr"]) == (20, False, 5e-4)

    shown = outputs()
    assert sum("tokens/s" in json.dumps(output) for output in shown) == 1
    assert any("image/png" in output.get("data", {}) for output in shown)
    assert not [output for output in shown if output.get("name") == "stderr"]
    for expected in ("batch_size", "documents", "[MASK]", "val_accuracy", "before", f"{folder}/model"):
        assert expected in json.dumps(shown)

    code = (
        "import sys; sys.modules['lmnb'] = None; from transformers import pipeline;"
        f"print(len(pipeline('fill-mask', '{folder}/model')('It is a [MASK].')))"
    )
    assert command("python", "-c", code).stdout.strip() == "5"

    again = papermill("03_train.ipynb", **options, lr=0.0005)
    assert "Reusing the finished run" in again.stderr
    assert outputs()[-7:] == shown[-7:]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"modle": "x"}, 'There is no option "modle". Did you mean "model"?'),
        ({"lr": "fast"}, "lr must be a number, not 'fast'"),
        ({"data": "absent.jsonl"}, "There is no file at absent.jsonl"),
    ],
)
def test_a_mistake_stops_the_notebook(options, message):
    done = papermill("03_train.ipynb", **options)
    assert done.returncode != 0
    assert message in done.stderr[-500:]
    assert not Path("runs").exists()


def test_the_prepare_notebook_follows_settings_ini(jsonl):
    Path("settings.ini").write_text("[lmnb]\ncorpora = stored\n")
    done = papermill("01_prepare.ipynb", data=jsonl, tokenizer="gpt2")
    assert done.returncode == 0, done.stderr
    (folder,) = Path("stored").iterdir()
    assert lmnb.Corpus(folder).tokenizer.name == "gpt2"
