"""lmnb declares what it needs, and works whichever of its libraries' switches the caller has used."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
import torch
from helpers import ROOT, weights
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import lmnb
from lmnb.objectives.document_masking import full_precision

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def declared(*extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return {canonicalize_name(found.name): found for found in map(Requirement, lines)}


def pins(name):
    return {canonicalize_name(name): pin for name, pin in re.findall(r"(?m)^(\S+)==(\S+)", (ROOT / name).read_text())}


def imported(folder):
    """The distributions that could provide each package that `folder` imports, at the top or inside a function."""
    nodes = [node for path in (ROOT / folder).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    own = {"lmnb", "benchmarks", *(path.stem for path in ROOT.glob("tests/**/*.py"))}
    packages, providers = {name.partition(".")[0] for name in names}, packages_distributions()
    foreign = packages - sys.stdlib_module_names - own
    return {package: set(map(canonicalize_name, providers.get(package, [package]))) for package in foreign}


@pytest.mark.parametrize("folder", ["lmnb", "tests", "benchmarks"])
def test_all_that_is_imported_is_declared(folder):
    known = declared(*(extra for extra in PROJECT["optional-dependencies"] if folder != "lmnb" or extra != "dev"))
    if folder == "benchmarks":  # some peers are pinned in the Makefile, and installed apart
        known = {*known, *re.findall(r"([\w-]+)==", (ROOT / "Makefile").read_text())}
    found = imported(folder)
    assert "torch" in found
    assert sorted(package for package, providers in found.items() if providers.isdisjoint(known)) == []


def test_the_pins_cover_what_is_declared_and_lie_within_its_bounds():
    pinned, wanted = pins("constraints.txt"), declared(*PROJECT["optional-dependencies"])
    del wanted["lmnb"]
    assert sorted(wanted.keys() - pinned.keys()) == []
    assert [name for name in wanted if pinned[name] not in wanted[name].specifier] == []


def test_the_oldest_versions_that_are_tested_are_the_lower_bounds():
    oldest = pins("constraints-oldest.txt")
    assert {"transformers", "huggingface-hub", "datasets"} <= oldest.keys()
    bounds = {name: [part.version for part in declared()[name].specifier if part.operator == ">="] for name in oldest}
    assert bounds == {name: [version] for name, version in oldest.items()}


def switches():
    return torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision


@pytest.mark.parametrize("switch", ["older", "newer"])
def test_the_caller_s_precision_changes_no_run_and_is_put_back(switch, small):
    small |= {"objective": "mlm", "packing": "documents", "precision": "fp32"}
    lmnb.train(**small, out="plain")
    with full_precision():  # which undoes the next lines
        if switch == "older":
            torch.set_float32_matmul_precision("medium")
        else:
            torch.backends.cuda.matmul.fp32_precision = "tf32"
            torch.backends.mkldnn.matmul.fp32_precision = "bf16"
        lmnb.evaluate(lmnb.train(**small, out="switched"))
        assert switches() == ("tf32", "bf16")
    assert weights("switched") == weights("plain")
