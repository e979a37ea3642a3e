"""Comparisons that do not mislead, and their tables for a paper."""

import csv
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from helpers import write_jsonl
from scipy import stats
from scoring_project import ROWS, TEXT, TEXTS, in_process, project, short_samples  # noqa: F401

import lmnb
from lmnb.command import main

pytestmark = pytest.mark.usefixtures("in_process")
CLASSIFY = TEXT | {"data": "rows.jsonl", "model": "mlm.json", "objective": "classify"}
JUNK = "Ã©Ã¼Ð¿Ñ€Ð¸ " * 30


def test_one_junk_document_does_not_condemn_a_filter_and_a_copy_of_the_folder_says_the_same(tmp_path_factory):
    write_jsonl("dirty.jsonl", [*TEXTS[:49], *(JUNK + str(n) for n in range(3))])
    write_jsonl("held.jsonl", [*TEXTS[49:], JUNK])
    Path("mine.py").write_text("def sound(text):\n    return text.isascii()\n")
    options = TEXT | {"data": "dirty.jsonl", "val_data": "held.jsonl", "val_fraction": None, "max_steps": 60}
    swept = lmnb.sweep(**options, grid={"keep": [None, "mine.py:sound"]}, out="study")
    table = swept.table.set_index(swept.table["keep"].notna())
    assert table["bits_per_byte"][True] < table["bits_per_byte"][False] + 0.1
    assert table["bits_per_byte_unfiltered"][True] > table["bits_per_byte_unfiltered"][False] + 1
    clean = lmnb.evaluate(swept.best, write_jsonl("clean.jsonl", TEXTS[49:]))
    assert clean["bits_per_byte"] == table["bits_per_byte"].min()
    assert any("is decided by 1 of the 22 documents" in line and "(number 22)" in line for line in swept.warnings)

    with chdir(shutil.copytree("study", tmp_path_factory.mktemp("far") / "copy").parent):
        assert lmnb.compare("copy").table.equals(swept.table)
        for folder in Path().glob("copy/*/remembered-scores"):
            shutil.rmtree(folder)
        assert lmnb.compare("copy").table.equals(swept.table)
        next(Path("copy").glob("held-out-kept-*")).unlink()
        assert "is gone or has changed" in " ".join(lmnb.compare("copy").warnings)


def test_a_text_that_only_one_run_repairs_is_not_common_ground():
    write_jsonl("held.jsonl", [*TEXTS[60:], "The bakerâ€™s boat."])
    swept = lmnb.sweep(**TEXT | {"val_fraction": None}, val_data="held.jsonl", grid={"clean": ["none", "encoding"]})
    assert "the 10 of 11 held-out documents" in " ".join(swept.notes)


def test_differences_over_seeds_and_documents():
    grid = {"lr": [0.001, 0.0010001, 0.02], "max_steps": [12]}
    swept = lmnb.sweep(**TEXT, grid=grid, seeds=[0, 1, 2], out="study", baseline={"lr": 0.0010001})
    table = swept.table.set_index("lr")
    losses = {g.settings["lr"]: [run.record["scores"]["val_loss"] for run in g.runs] for g in swept.groups}
    expected = stats.ttest_rel(losses[0.02], losses[0.0010001]).confidence_interval()
    assert table.loc[0.02, ["seeds_low", "seeds_high"]].tolist() == pytest.approx(list(expected))
    assert table["documents_low"][0.02] < table["val_loss_difference"][0.02] < table["documents_high"][0.02] < 0
    assert table["verdict"][[0.02, 0.0010001]].tolist() == ["better", "baseline"]
    assert swept.best.record["scores"]["val_loss"] == min(losses[0.02])
    assert all(run.path.name in repr(swept) for run in swept.runs)
    shutil.rmtree("data")
    assert lmnb.compare("study").table.equals(swept.table)


def test_a_change_that_only_draws_other_numbers_is_within_the_noise():
    runs = [lmnb.train(**TEXT, seed=seed, max_grad_norm=1e6 + seed // 3) for seed in range(6)]
    assert sorted(lmnb.compare(runs).table["verdict"]) == ["baseline", "within the noise"]


def test_rows_are_paired_across_tokenizers():
    lmnb.train_tokenizer("text.jsonl", "bpe", 262, out="letters")
    for tokenizer in ("./tokenizer", "./letters"):
        found = lmnb.evaluate(run := lmnb.train(**CLASSIFY | {"tokenizer": tokenizer, "block_size": 80}), "rows.jsonl")
        right = (lmnb.predict(run, "rows.jsonl")["prediction"] == [row["label"] for row in ROWS]).to_numpy()
        plain = lmnb.scores.intervals.with_intervals(
            np.c_[right, np.ones(70)], lambda total: {"a": total[0] / total[1]}
        )
        assert found.draws["accuracy"] == pytest.approx(plain["a_interval"].draws)


def test_different_test_sets_are_marked_and_train_rows_shares_one():
    options = CLASSIFY | {
        "data": write_jsonl("train.jsonl", ROWS[:50]),
        "test_data": write_jsonl("test.jsonl", ROWS[50:]),
    }
    cut = lmnb.sweep(**options, grid={"subset": [12, 30]})
    assert sorted(cut.table["test_set"]) == ["A", "B"] and "not comparable" in list(cut.table["verdict"])
    assert lmnb.compare(["run", "classifier"]).best is None
    assert "[B]" in repr(cut) and r"\textsuperscript{B}" in cut.latex() and "different test sets" in cut.latex()
    curve = lmnb.sweep(**options, grid={"train_rows": [8, 16, 32]})
    assert "test_set" not in curve.table and curve.table["documents_low"].count() == 2
    assert curve.figure().axes[0].get_xlabel() == "train_rows" and curve.compared_by == "test_accuracy"


def test_other_models_get_the_same_context_and_their_scores_are_remembered(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    lmnb.train(**TEXT | {"tokenizer": "bpe", "vocab_size": 270, "block_size": 32}, out="other")
    models = ["other/model", "run", "run/checkpoints/step-00000002"]
    comparison = lmnb.compare(models, "new.jsonl")
    table = comparison.table.set_index("model")
    assert table["bits_per_byte"]["other/model"] == lmnb.evaluate("other", "new.jsonl", 16)["bits_per_byte"]
    assert table["verdict"]["other/model"] == "baseline" and not {"loss", "accuracy"} & set(table)
    monkeypatch.setattr("lmnb.stages.sweeping.evaluate", lambda *more, **options: pytest.fail("scored again"))
    assert lmnb.compare(models, "new.jsonl").table.equals(comparison.table)
    for changed in ({"block_size": 8}, {"data": write_jsonl("new.jsonl", TEXTS[61:])}):
        with pytest.raises(pytest.fail.Exception):
            lmnb.compare(models, **{"data": "new.jsonl"} | changed)


@pytest.mark.slow
def test_a_hub_model_beside_a_run():
    table = lmnb.compare(["run", "distilbert/distilgpt2"], "new.jsonl").table
    assert table["bits_per_byte"][0] == lmnb.evaluate("distilbert/distilgpt2", "new.jsonl", 16)["bits_per_byte"]


def test_a_copy_of_a_run_s_model_has_its_tokenizer_and_no_plain_baseline():
    table = lmnb.compare(["run", shutil.copytree("run/model", "bare")], "new.jsonl").table
    assert table["loss"].nunique() == 1 and table["baseline_loss"].count() == 1
    assert len(lmnb.compare("run/checkpoints/*", "new.jsonl").groups) == 2


def test_curves_of_different_tokenizers_share_bits_per_byte():
    swept = lmnb.sweep(**TEXT | {"tokenizer": "bpe"}, grid={"vocab_size": [270, 300]})
    assert swept.plot().axes[0].get_ylabel() == "validation bits per byte"


def test_config_and_objective_options_are_swept():
    Path("mine.py").write_text(
        "from lmnb.objectives.causal import CausalLM\n"
        "class Scaled(CausalLM):\n"
        "    def __init__(self, text, options, factor=1):\n"
        "        super().__init__(text, options)\n"
        "        self.factor = factor\n"
        "    def loss(self, model, batch):\n"
        "        loss, counts = super().loss(model, batch)\n"
        "        return loss * self.factor, counts\n"
    )
    grid = {"config.n_layer": [1, 2], "objective_options": [None, {"factor": 2}]}
    table = lmnb.sweep(**TEXT, objective="mine.py:Scaled", grid=grid).table
    assert table["objective_options.factor"].tolist() == ["default", "default", 2, 2]
    assert sorted(table["config.n_layer"]) == [1, 1, 2, 2] and table["val_loss"][3] > 1.8 * table["val_loss"][0]


NAMES = ["=1+1 50%_a&b#{x}.jsonl", '$~^\\<>|"--`.jsonl']


@pytest.fixture
def saved():
    for number, name in enumerate(NAMES):
        for seed in (0, 1):
            lmnb.train(**TEXT | {"data": write_jsonl(name, TEXTS[number:60])}, seed=seed)
    assert main(["compare", "runs", "--save", "paper/table.tex", "paper/table.csv", "paper/figure.pdf"]) == 0


def test_the_command_saves_text_as_text_with_the_warnings(saved):
    rows = list(csv.DictReader(Path("paper/table.csv").read_text("utf-8-sig").splitlines(keepends=True)))
    assert sorted(float(row["val_loss"]) for row in rows) == sorted(lmnb.compare("runs").table["val_loss"])
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert b"/FontFile2" in Path("paper/figure.pdf").read_bytes()


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and poppler")
def test_the_table_compiles(saved):
    preamble = (
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs,graphicx}\pdfpagewidth=60cm"
    )
    body = r"\begin{document}\input{table}\includegraphics[width=9cm]{figure}\end{document}"
    Path("paper/main.tex").write_text(preamble + body)
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "main"], cwd="paper", check=True, input=b"")
    text = subprocess.check_output(["pdftotext", "paper/main.pdf", "-"], text=True)
    assert all(name in text for name in NAMES) and "±" in text
