"""The notebooks are the source, and say what the code says."""

import ast
import json
import re
import shutil
from importlib.util import resolve_name
from pathlib import Path

import pytest
from helpers import ROOT, command
from papermill import inspect_notebook

import lmnb
from lmnb import options
from lmnb.notebook import parameters_source
from lmnb.objectives.objective import built_in_objectives

STAGES = {
    "00_tokenize.ipynb": options.TokenizeOptions,
    "01_prepare.ipynb": options.PrepareOptions,
    "02_dataset.ipynb": options.DatasetOptions,
    "03_train.ipynb": options.TrainOptions,
    "04_evaluate.ipynb": options.EvaluateOptions,
    "05_compare.ipynb": options.StudyOptions,
}


def modules(root):
    return {str(path.relative_to(root)): path.read_text() for path in (root / "lmnb").rglob("*.py")}


@pytest.fixture
def checkout(tmp_path):
    for name in ("nbs", "lmnb"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def test_the_package_is_a_fresh_export_and_every_module_has_a_notebook(checkout):
    for path in (checkout / "lmnb").rglob("*.py"):
        if path.parent.name != "lmnb" or path.name not in ("__init__.py", "__main__.py"):
            path.unlink()
    assert command("nbdev_export").returncode == 0
    fresh, committed = modules(checkout), modules(ROOT)
    assert sorted(committed.keys() - fresh.keys()) == [], "these modules have lost their notebooks"
    assert [name for name in fresh if fresh[name] != committed.get(name)] == [], "run `make export`"


def test_an_edit_that_was_not_exported_stops_a_run(checkout):
    notebook = checkout / "nbs/training/01_optimizers.ipynb"
    notebook.write_text(notebook.read_text().replace("step / warmup", "step / warmup / 2"))
    done = command("python", "-m", "lmnb", "train")
    assert done.returncode == 2
    assert "nbs/training/01_optimizers.ipynb differs" in done.stderr and "run `make export`" in done.stderr


def test_cleaning_keeps_the_parameters_tag(checkout):
    assert command("nbdev_clean").returncode == 0
    assert inspect_notebook(str(checkout / "nbs/03_train.ipynb"))


def test_every_numbered_notebook_is_listed_here():
    assert sorted(path.name for path in ROOT.glob("nbs/[0-9]*.ipynb")) == sorted(STAGES)


@pytest.mark.parametrize("name", STAGES)
def test_the_parameters_cell_spells_the_definitions(name):
    cells = json.loads((ROOT / "nbs" / name).read_text())["cells"]
    tagged = ["".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", [])]
    assert tagged == [parameters_source(STAGES[name])]

    listed = {name: found["help"] for name, found in inspect_notebook(str(ROOT / "nbs" / name)).items()}
    assert listed == {name: spec.metadata["help"] for name, spec in STAGES[name].declared().items()}


def test_every_notebook_has_small_outputs_without_paths():
    places = ("/home/", f"{Path.home()}/", "/tmp/", "/Users/", f"{ROOT}/")
    for path in [*ROOT.glob("nbs/*.ipynb"), *ROOT.glob("nbs/[a-z]*/*.ipynb")]:
        text = path.read_text()
        assert '"output_type"' in text and '"name": "stderr"' not in text, path
        assert len(text) < 300_000 and not [place for place in places if place in text], path


def test_importing_lmnb_and_its_command_loads_nothing_heavy():
    code = "import sys, lmnb.command; print(*{'torch', 'transformers', 'numpy', 'pandas'} & set(sys.modules))"
    done = command("python", "-c", code)
    assert (done.returncode, done.stdout.strip()) == (0, "")


def test_opening_a_run_or_preparing_a_corpus_does_not_wait_for_torch():
    code = "import sys, lmnb; lmnb.Run, lmnb.prepare; print(*{'torch', 'matplotlib'} & set(sys.modules))"
    done = command("python", "-c", code)
    assert (done.returncode, done.stdout.strip()) == (0, "")


def test_training_imports_without_the_packages_that_a_gpu_image_lacks():
    absent = "datasets ftfy nbdev papermill fastcore IPython matplotlib loky orjson gigatoken splintr openpyxl"
    absent += " peft sklearn"
    done = command("python", "-c", f"import sys, lmnb; sys.modules.update(dict.fromkeys({absent.split()})); lmnb.train")
    assert done.returncode == 0, done.stderr


def test_every_public_name_exists_and_no_module_hides_one():
    assert all(callable(getattr(lmnb, name)) for name in lmnb.__all__)
    assert not {path.stem for path in (ROOT / "lmnb").iterdir()} & set(lmnb.__all__)


CHAPTERS = ["basics", "text", "tokenization", "filters", "curation", "packing", "exporting", "dataset", "targets"]
CHAPTERS += ["models", "scores", "objectives", "adaptation", "training", "analysis"]


def book_order():
    """The module of each notebook in reading order: the chapters, the numbered notebooks, and what stands on those."""
    paths = [path for folder in [*CHAPTERS, ".", "top"] for path in sorted(ROOT.glob(f"nbs/{folder}/[0-9]*.ipynb"))]
    found = (re.search(r"#\| default_exp ([\w.]+)", path.read_text()) for path in paths)
    return [f"lmnb.{match[1]}" for match in found if match]


def test_the_table_of_contents_lists_every_chapter_s_notebooks_in_order():
    contents = (ROOT / "nbs/index.ipynb").read_text().partition("## Contents")[2]
    paths = [path for folder in [*CHAPTERS, "top"] for path in sorted(ROOT.glob(f"nbs/{folder}/*.ipynb"))]
    assert re.findall(r"\]\((\w+/\w+\.ipynb)\)", contents) == [str(path.relative_to(ROOT / "nbs")) for path in paths]


def imports_of(source, module):
    """Every module of lmnb that `source` imports, at its top or inside a function."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            inner = (f"{home}.{alias.name}" for alias in node.names)
            names |= {name if (ROOT / f"{name.replace('.', '/')}.py").exists() else home for name in inner}
    return {name for name in names if name.partition(".")[0] == "lmnb"}


def test_a_module_imports_only_those_before_it_in_the_book():
    """So there is no cycle, only stages call stages, and no part imports `lmnb` itself. The command alone does that."""
    order = book_order()
    assert len(order) == len(list((ROOT / "lmnb").rglob("[!_]*.py")))
    for place, module in enumerate(order):
        allowed = {*order[:place], module, *["lmnb"] * (module == "lmnb.command")}
        assert imports_of((ROOT / f"{module.replace('.', '/')}.py").read_text(), module) - allowed == set(), module


def test_the_search_for_imports_sees_every_spelling():
    source = (
        "import lmnb\nfrom ..stages import training\ndef f():\n    from .run import Run\n    from lmnb import train"
    )
    assert imports_of(source, "lmnb.training.step") == {"lmnb", "lmnb.stages.training", "lmnb.training.run"}


def test_no_module_but_its_own_compares_an_objective_s_name():
    names = {objective.name for objective in built_in_objectives()}
    for path in (ROOT / "lmnb").rglob("[!_]*.py"):
        if path.parent.name != "objectives":
            constants = {node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)}
            assert constants & names == set(), path
