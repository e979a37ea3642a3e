"""What release c56e4d6 showed users how to write still runs. test_manual.py runs the examples of its manual.

The fixture holds the cells of its notebooks that were not exported, and the imports that gave those cells their names.
"""

import json
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from helpers import ROOT
from transformers import AutoModelForSequenceClassification

import lmnb
from lmnb.objectives.objective import OBJECTIVES

PROGRAMS = json.loads((ROOT / "tests/fixtures/c56e4d6-programs.json").read_bytes())


@pytest.fixture(autouse=True)
def forget_new_objectives():
    with patch.dict(OBJECTIVES):
        yield


@pytest.mark.parametrize("name", PROGRAMS["notebooks"])
@pytest.mark.slow
def test_the_cells_of_a_notebook(name, monkeypatch):
    """The cells make their own assertions."""
    monkeypatch.setenv("IN_TEST", "1")
    notebook, names = PROGRAMS["notebooks"][name], {"__name__": "__main__"}
    for cell in [*notebook["imports"], *notebook["cells"]]:
        exec(cell, names)
    assert names.keys() & {"chosen", "corpus", "run", "result", "comparison"}


def test_the_imports_of_a_copied_objective():
    names = {}
    exec("\n".join(PROGRAMS["objective_imports"]), names)
    assert names["Objective"] is lmnb.Objective and names["head_loss"].__module__ == "lmnb.objectives.chunked_loss"


def test_a_forwarded_module_keeps_its_name_and_an_unknown_one_stays_unknown():
    from lmnb.training import head

    assert head.__name__ == "lmnb.training.head"
    with pytest.raises(ModuleNotFoundError):
        import lmnb.training.tail  # noqa: F401


def test_an_objective_for_labelled_rows_that_sets_itself_up(small):
    class Own(lmnb.Objective):
        name, auto_class, labelled = "own", AutoModelForSequenceClassification, True

        def __init__(self, rows, options):
            self.tokenizer, self.options, self.splits = rows.tokenizer, options, dict(rows.splits)
            seen.extend([rows.labels, options.lr, options.precision, options.text_column])

        def batch(self, split, rows, keys):
            return self.splits[split].arrays(rows)

        def loss(self, model, batch):
            return model(**batch).loss * len(batch["labels"]), torch.zeros(())

    seen = []
    Path("rows.csv").write_text("text,label\n" + "".join(f"Review {n},{'ab'[n % 2]}\n" for n in range(40)))
    run = lmnb.train(**small | {"data": "rows.csv"}, objective=Own, tokenizer="bert-mini", text_column="text")
    assert run.finished and seen == [["a", "b"], 1e-3, run.record["settings"]["precision"], "text"]


def test_a_copy_of_a_built_in_objective_takes_its_name_and_leaves_auto_working(small):
    from lmnb.training.mlm import MaskedLM

    copy = type("MaskedLM", (MaskedLM,), {"name": "mlm", "__module__": "__main__"})
    run = lmnb.train(**small)
    assert run.identity["objective_digest"] and OBJECTIVES["mlm", "MaskedLM"] is copy


def test_a_subclass_that_uses_the_document_mask(small):
    from lmnb.training.mlm import MaskedLM

    class Own(MaskedLM):
        def inputs(self, batch):
            return self.apart(batch["input_ids"], batch["position_ids"])

    own, stock = (lmnb.train(**small, packing="documents", objective=objective) for objective in (Own, "mlm"))
    assert own.path != stock.path and own.record["scores"] == stock.record["scores"]
