"""What each choice in a tuned preset is worth, when one thing is changed at a time."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

import lmnb
from benchmarks.curation.texts import texts_in, write_rows
from benchmarks.learning.presets import SHAPE, corpus_of, spread, validation_loss
from lmnb.presets import presets

STEPS = 200
SEEDS = {"modernbert-tiny": 3, "qwen3-tiny": 2}  # the encoder's seeds differ more
Changes = dict[str, dict[str, Any]]  # by name, the options that differ; under "config", the fields that do
SHARED: Changes = {
    "the preset": {},
    "AdamW at 0.003": {"optimizer": "adamw", "lr": 0.003},
    "half the rate": {"lr": 0.006},
    "the usual momentum": {"momentum": None},
    "the usual schedule": {"schedule": "linear", "warmup": 0.1, "decay_fraction": 0.2},
    "document packing": {"packing": "documents"},
    "no bias in attention": {"config": {"attention_bias": False}},
}
CHANGES: dict[str, Changes] = {
    "modernbert-tiny": {
        "15% masks": {"mask_rate": 0.15},
        "no window": {"config": {"local_attention": 128}},
        "a window twice as wide": {"config": {"local_attention": 4}},
        "initial weights of 0.02": {"config": {"initializer_range": 0.02}},
        "GELU before the head": {"config": {"classifier_activation": "gelu"}},
    },
    "qwen3-tiny": {"a tied head": {"config": {"tie_word_embeddings": True}}},
}


def _trial(preset: str, change: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A config file has no defaults of its own, so the preset's are spelled out."""
    fields = change.get("config", {})
    path = folder / ("-".join([preset, *(f"{name}-{value}" for name, value in fields.items())]) + ".json")
    path.write_text(json.dumps(presets()[preset].config | fields))
    return {"model": str(path)} | presets()[preset].defaults | {n: v for n, v in change.items() if n != "config"}


def _swept(
    preset: str, changes: Changes, corpus: lmnb.Corpus, out: Path, seeds: int = 1, **options: Any
) -> dict[str, list[lmnb.Run]]:
    """Each change is a sweep of its own, over the seeds, so that its runs are known by their folder."""
    out.mkdir(parents=True, exist_ok=True)
    found = {}
    for name, change in changes.items():
        shared = SHAPE | {"max_steps": STEPS, "eval_every": 10 * STEPS} | options | _trial(preset, change, out)
        grid = {"seed": list(range(seeds))}
        found[name] = lmnb.sweep(grid=grid, data=corpus.path, out=out / preset / name, **shared).groups[0].runs
    return found


def one_change_at_a_time(corpora: Path, out: Path) -> list[dict[str, Any]]:
    corpus, rows = corpus_of("books", corpora, out), dict[str, dict[str, Any]]()
    for preset, changes in CHANGES.items():
        for name, runs in _swept(preset, SHARED | changes, corpus, out / "ablation", SEEDS[preset]).items():
            rows.setdefault(name, {"change": name})[preset] = spread([validation_loss(run) for run in runs])
    return list(rows.values())


def larger_sizes(corpora: Path, out: Path) -> list[dict[str, Any]]:
    """How the best rate changes with the width."""
    corpus, rows = corpus_of("books", corpora, out), []
    for size, rates in {"mini": (0.003, 0.006, 0.012), "small": (0.0015, 0.003, 0.006)}.items():
        for preset in (f"modernbert-{size}", f"qwen3-{size}"):
            found = _swept(preset, {str(lr): {"lr": lr} for lr in rates}, corpus, out / "sizes", max_steps=120)
            rows.append({"preset": preset} | {lr: validation_loss(run) for lr, [run] in found.items()})
    return rows


def _averaged(run: lmnb.Run) -> Path:
    """A copy of the model of `run`, with the mean of the checkpoints that it kept."""
    folder = Path(shutil.copytree(run.path / "model", run.path.parent / "averaged", dirs_exist_ok=True))
    kept = [load_file(path) for path in sorted(run.path.glob("checkpoints/step-*/model.safetensors"))[-4:]]
    names = load_file(folder / "model.safetensors")
    means = {name: torch.stack([weights[name] for weights in kept]).mean(0) for name in names}
    save_file(means, folder / "model.safetensors", {"format": "pt"})
    return folder


def repeated_text(corpora: Path, out: Path) -> list[dict[str, Any]]:
    """Ten chapters are read about seven times. The last four checkpoints are 25 steps apart."""
    chapters, rows = texts_in(corpora, "books.jsonl.gz"), []
    (out := out / "repeated").mkdir(parents=True, exist_ok=True)
    parts = {"train": chapters[:10], "val": chapters[10:13]}
    files = {name: write_rows(out / f"{name}.jsonl", ({"text": text} for text in some)) for name, some in parts.items()}
    tokenizer = corpus_of("books", corpora, out.parent).tokenizer
    corpus = lmnb.prepare(files["train"], tokenizer, out / "corpus", val_data=files["val"])
    changes = {str(decay): {"weight_decay": decay} for decay in (0.1, 1.0)}
    kept: dict[str, Any] = {"max_steps": 300, "save_every": 25, "keep_checkpoints": 4}
    for preset in CHANGES:
        for decay, [run] in _swept(preset, changes, corpus, out, **kept).items():
            averaged = lmnb.evaluate(_averaged(run), corpus, block_size=SHAPE["block_size"], pseudo_tokens=0)["loss"]
            row = {"preset": preset, "epochs": run.metrics["epoch"].max(), "weight decay": decay}
            rows.append(row | {"last weights": validation_loss(run), "averaged": averaged})
    return rows
