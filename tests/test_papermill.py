"""Only papermill tests papermill: these run the real notebooks in a real kernel."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, command, outputs, papermill, write_jsonl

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
    assert "val_loss" in "".join(shown[0]["data"]["text/html"]) and "The report ends here" in json.dumps(shown[-1])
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
    # A busy machine splits printed text into more outputs, so only the displays are compared.
    assert [out for out in outputs() if "data" in out][-7:] == [out for out in shown if "data" in out][-7:]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"modle": "x"}, 'There is no option "modle". Did you mean "model"?'),
        ({"lr": "fast"}, "lr must be a number, not 'fast'"),
        ({"data": "absent.jsonl"}, "There is no file at absent.jsonl"),
    ],
)
@pytest.mark.slow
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


def test_the_tokenize_notebook_trains_one_and_shows_text_as_text():
    write_jsonl("a.jsonl", [f"<script>alert({n})</script> коштує $5 чи ${n}" for n in range(50)])
    done = papermill("00_tokenize.ipynb", data="a.jsonl", kind="unigram", vocab_size=100, compare="gpt2", out="mine")
    assert done.returncode == 0, done.stderr
    markup = "".join("".join(output.get("data", {}).get("text/html", "")) for output in outputs())
    assert "tokens per character" in markup and "background:" in markup and "<script" not in markup
    assert lmnb.load_tokenizer("mine").kind == "Unigram"


@pytest.fixture
def samples():
    shutil.copytree(ROOT / "data", "data", ignore=shutil.ignore_patterns("corpora", "tokenizers"))


@pytest.mark.slow
def test_the_dataset_notebook_saves_labelled_rows(samples):
    done = papermill("02_dataset.ipynb", data="data/ko-reviews.tsv", tokenizer="wordpiece", out="reviews")
    assert done.returncode == 0, done.stderr
    assert Path("reviews/validation/state.json").exists() and "[MASK]" in json.dumps(outputs())


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe, changes, objective, shown",
    [
        ("mlm-parquet", {}, "mlm", "and must say"),
        ("bart-cantonese", {}, "mlm", "the decoder must write"),
        ("bart-cantonese", {"objective": "denoise", "max_steps": 1}, "denoise", "the decoder must write"),
        ("nsmc-classify", {}, "classify", "val_macro_f1"),
        ("nsmc-pretrain", {}, "mlm", "token frequencies"),
        ("sql-causal", {}, "causal", "prompt"),
        ("uk-add-tokens", {}, "causal", "tokens a word"),
        ("tag-names", {}, "tag", "val_entity_f1"),
        ("regress-rents", {"epochs": 1}, "regress", "val_spearman"),
        ("multi-label-tickets", {"epochs": 1}, "classify", "val_micro_f1"),
        ("complete-sql", {"max_steps": 4}, "complete", "val_chrf"),
    ],
)
def test_a_training_recipe_runs_as_it_is(recipe, changes, objective, shown, samples):
    done = papermill("03_train.ipynb", "-f", ROOT / f"recipes/{recipe}.yaml", **changes)
    assert done.returncode == 0, done.stderr
    run = lmnb.Run(*Path("runs").iterdir())
    assert run.record["settings"]["objective"] == objective and shown in json.dumps(outputs())
    assert run.record["scores"]["val_loss"] < run.metrics["val_loss"][0]


@pytest.mark.slow
def test_the_metadata_recipe_runs_as_it_is(samples):
    done = papermill("01_prepare.ipynb", "-f", ROOT / "recipes/metadata-corpus.yaml")
    assert done.returncode == 0, done.stderr
    corpus = lmnb.Corpus(*Path("data/corpora").iterdir())
    text = corpus.tokenizer.decode([*corpus.tokens("train"), *corpus.tokens("val")])
    assert "мітки: бджоли, літо\n" in text and "рік: 2021\n" in text and "café" in text and "0x9F3A" not in text
    assert Path(f"reports/{corpus.path.name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_paper_runs_on_the_sample_through_the_public_interface():
    done = papermill("paper.ipynb", train_rows=16)
    assert done.returncode == 0, done.stderr
    assert len([*Path("paper").glob("*.tex"), *Path("paper").glob("*.pdf")]) == 8
    assert r"\pm" in Path("paper/depths.tex").read_text()
    assert "from lmnb" not in (ROOT / "nbs/paper.ipynb").read_text()
