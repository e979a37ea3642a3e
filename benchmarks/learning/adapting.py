"""Teaching DistilGPT-2 Ukrainian in each of the ways that lmnb has, for the same time."""

import random
import tempfile
from pathlib import Path
from typing import Any

import lmnb
from benchmarks.curation.texts import texts_in, write_rows
from lmnb.adaptation.adding_tokens import extended
from lmnb.adaptation.measures import tokens_a_word
from lmnb.tokenization.loading import load_tokenizer

MODEL, SECONDS = "distilbert/distilgpt2", 60
SHARED: dict[str, Any] = {"model": MODEL, "block_size": 128, "batch_size": 4, "val_fraction": 0, "lr": 5e-4}
OWN: dict[str, Any] = {"tokenizer": "bpe", "vocab_size": 4000}
METHODS: dict[str, dict[str, Any]] = {
    "continued as it is": {},
    "with LoRA": {"lora": 8, "lr": 3e-3},
    "with 4,000 added tokens": {"add_tokens": 4000},
    "with a transferred vocabulary of 4,000": OWN | {"embeddings": "transfer"},
    "from scratch, with that vocabulary": OWN | {"weights": "scratch"},
    "qwen3-tiny from scratch, with that vocabulary": OWN | {"model": "qwen3-tiny", "lr": None, "batch_size": 16},
}


def _divided(path: Path, held: int | None = None) -> tuple[list[str], list[str]]:
    """The different documents of a file: those to learn from, and those held out, by default a tenth."""
    texts = list(dict.fromkeys(texts_in(path.parent, path.name)))
    random.Random(0).shuffle(texts)
    return texts[(held := held or len(texts) // 10) :], texts[:held]


def shortening(path: Path) -> dict[str, Any]:
    """What 4,000 tokens, learnt from nine tenths of the documents, do to the others."""
    (train, held), old = _divided(path), load_tokenizer(MODEL)
    before, after = (tokens_a_word(t, held) for t in (old, load_tokenizer(extended(old, train, 4000))))
    return {"text": path.name, "tokens a word": before, "with added tokens": after, "share left": after / before}


def added_tokens(corpora: Path, out: Path) -> list[dict[str, Any]]:
    return [shortening(corpora / name) for name in ("nsmc-train.txt.gz", "uk-gec.jsonl.gz", "yue-hkcancor.jsonl.gz")]


def _steps_that_fit(options: dict[str, Any]) -> int:
    """The first steps of a run are slow while its memory grows, so only the trial's second half counts."""
    with tempfile.TemporaryDirectory() as scratch:
        seconds = lmnb.train(**options, max_steps=16, out=scratch).metrics.groupby("step")["seconds"].max()
    return round(SECONDS / seconds.loc[8:].diff().median())


def a_new_language(corpora: Path, out: Path) -> list[dict[str, Any]]:
    """The number of steps comes from a short trial, so that each run has a whole schedule."""
    (out := out / "ukrainian").mkdir(parents=True, exist_ok=True)
    parts = zip(("train", "held"), _divided(corpora / "uk-gec.jsonl.gz", 25))
    train, held = (write_rows(out / f"{name}.jsonl", ({"text": text} for text in texts)) for name, texts in parts)

    def scored(model: Any) -> float:
        return lmnb.evaluate(model, held, block_size=128, stride=120, precision="auto")["bits_per_byte"]

    rows: list[dict[str, Any]] = [{"method": "untouched", "bits per byte": scored(MODEL)}]
    for number, (name, method) in enumerate(METHODS.items()):
        options, folder = SHARED | {"data": train} | method, out / f"method-{number}"
        steps = lmnb.Run(folder).record["steps"] if folder.exists() else _steps_that_fit(options)
        run = lmnb.train(**options, max_steps=steps, out=folder)
        row = {"method": name, "bits per byte": scored(run), "steps": steps, "seconds": run.metrics["seconds"].max()}
        rows.append(row | {"trainable": run.record["model"].get("trainable", 1.0)})
    return rows
