"""What each choice in a tuned preset is worth, when one thing is changed at a time."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

import lmnb
from benchmarks.curation.texts import texts_in, write_rows
from benchmarks.learning.presets import SHAPE, corpus_of, validation_loss
from lmnb.presets import presets

STEPS = 300
Changes = dict[str, dict[str, Any]]  # by name, the options that differ; under "config", the fields that do
SHARED: Changes = {"the preset": {}, "another seed": {"seed": 1}, "document packing": {"packing": "documents"}}
CHANGES: dict[str, Changes] = {
    "modernbert-tiny": {
        "AdamW at 0.003": {"optimizer": "adamw", "lr": 0.003},
        "half the rate": {"lr": 0.006},
        "the other preset's schedule": {"schedule": "wsd", "warmup": 0.02, "decay_fraction": 0.5},
        "15% masks": {"mask_rate": 0.15},
        "no window": {"config": {"local_attention": 128}},
        "a window twice as wide": {"config": {"local_attention": 8}},
        "initial weights of 0.02": {"config": {"initializer_range": 0.02}},
    },
    "qwen3-tiny": {
        "AdamW at 0.003": {"optimizer": "adamw", "lr": 0.003},
        "half the rate": {"lr": 0.004},
        "the other preset's schedule": {"schedule": "linear", "warmup": 0.1, "decay_fraction": 0.2},
        "a tied head": {"config": {"tie_word_embeddings": True}},
    },
}


def _trial(preset: str, change: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A config file has no defaults of its own, so the preset's are spelled out."""
    fields = change.get("config", {})
    path = folder / ("-".join([preset, *(f"{name}-{value}" for name, value in fields.items())]) + ".json")
    path.write_text(json.dumps(presets()[preset].config | fields))
    return {"model": str(path)} | presets()[preset].defaults | {n: v for n, v in change.items() if n != "config"}


def _swept(preset: str, changes: Changes, corpus: lmnb.Corpus, out: Path, **options: Any) -> dict[str, lmnb.Run]:
    """Each change is a sweep of its own, so that its run is known by its folder."""
    out.mkdir(parents=True, exist_ok=True)
    found = {}
    for name, change in changes.items():
        shared = SHAPE | {"max_steps": STEPS, "eval_every": STEPS} | options | _trial(preset, change, out)
        grid = {"model": [shared.pop("model")]}
        found[name] = lmnb.sweep(grid=grid, data=corpus.path, out=out / preset / name, **shared).groups[0].runs[0]
    return found


def one_change_at_a_time(corpora: Path, out: Path) -> list[dict[str, Any]]:
    corpus, rows = corpus_of("books", corpora, out), dict[str, dict[str, Any]]()
    for preset, changes in CHANGES.items():
        for name, run in _swept(preset, SHARED | changes, corpus, out / "ablation").items():
            rows.setdefault(name, {"change": name})[preset] = validation_loss(run)
    return list(rows.values())


def _averaged(run: lmnb.Run) -> Path:
    """A copy of the model of `run`, with the mean of the checkpoints that it kept."""
    folder = Path(shutil.copytree(run.path / "model", run.path.parent / "averaged", dirs_exist_ok=True))
    kept = [load_file(path) for path in sorted(run.path.glob("checkpoints/step-*/model.safetensors"))[-4:]]
    names = load_file(folder / "model.safetensors")
    means = {name: torch.stack([weights[name] for weights in kept]).mean(0) for name in names}
    save_file(means, folder / "model.safetensors", {"format": "pt"})
    return folder


def repeated_text(corpora: Path, out: Path) -> list[dict[str, Any]]:
    """Ten chapters are read about ten times. The last four checkpoints are 25 steps apart."""
    chapters, rows = texts_in(corpora, "books.jsonl.gz"), []
    (out := out / "repeated").mkdir(parents=True, exist_ok=True)
    parts = {"train": chapters[:10], "val": chapters[10:13]}
    files = {name: write_rows(out / f"{name}.jsonl", ({"text": text} for text in some)) for name, some in parts.items()}
    tokenizer = corpus_of("books", corpora, out.parent).tokenizer
    corpus = lmnb.prepare(files["train"], tokenizer, out / "corpus", val_data=files["val"])
    changes = {str(decay): {"weight_decay": decay} for decay in (0.01, 0.3, 1.0)}
    for preset in CHANGES:
        for decay, run in _swept(preset, changes, corpus, out, save_every=25, keep_checkpoints=4).items():
            averaged = lmnb.evaluate(_averaged(run), corpus, block_size=SHAPE["block_size"], pseudo_tokens=0)["loss"]
            row = {"preset": preset, "epochs": run.metrics["epoch"].max(), "weight decay": decay}
            rows.append(row | {"last weights": validation_loss(run), "averaged": averaged})
    return rows
