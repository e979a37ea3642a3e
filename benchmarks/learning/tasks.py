"""Each task on a public set, from a small pretrained model. The settings are usual ones, and were not tuned."""

from functools import partial
from pathlib import Path
from typing import Any

import lmnb

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SETS: dict[str, dict[str, Any]] = {
    "wnut": {
        "model": "distilbert/distilbert-base-cased",
        "objective": "tag",
        "data": "wnut17-train.conll.gz",
        "val_data": "wnut17-dev.conll.gz",
        "test_data": "wnut17-test.conll.gz",
        "lr": 1e-4,
        "epochs": 3,
    },
    "treebank": {
        "model": MULTILINGUAL,
        "objective": "tag",
        "data": "yue-hk.conllu.gz",
        "val_fraction": 0.2,
        "batch_size": 16,
        "lr": 2e-4,
        "epochs": 5,
    },
    "sts": {
        "model": MULTILINGUAL,
        "objective": "regress",
        "data": "klue-sts-dev.json.gz",
        "val_fraction": 0.3,
        "batch_size": 16,
        "lr": 1e-4,
        "epochs": 5,
    },
    "emotions": {
        "model": MINILM,
        "objective": "classify",
        "data": "goemotions-dev.jsonl.gz",
        "test_data": "goemotions-test.jsonl.gz",
        "val_fraction": 0.1,
        "lr": 2e-4,
        "epochs": 5,
    },
    # GPT-2's own vocabulary needs twice as many tokens for this SQL, and its head would take half of each step.
    "advising": {
        "model": "distilbert/distilgpt2",
        "objective": "complete",
        "data": "advising-train.jsonl.gz",
        "test_data": "advising-test.jsonl.gz",
        "tokenizer": "bpe",
        "vocab_size": 2000,
        "embeddings": "transfer",
        "block_size": 512,
        "batch_size": 8,
        "lr": 5e-4,
        "epochs": 3,
    },
}


def on_real_data(name: str, corpora: Path, out: Path) -> list[dict[str, Any]]:
    options = {option: corpora / value if option.endswith("data") else value for option, value in SETS[name].items()}
    run = lmnb.train(**options, out=out / name)
    return [*run.scores().rows, {"": "minutes", "after": run.metrics["seconds"].max() / 60}]


STUDIES = {name: partial(on_real_data, name) for name in SETS}
