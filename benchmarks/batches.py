"""Batches of 64 x 128 out of a DataLoader: BlockDataset beside a per-item memmap dataset, with and without masking."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import lmnb
from benchmarks.harness import Bench, Comparison, Figures, Side
from benchmarks.training import corpus_for

BATCH, BLOCK = 64, 128


class PerItem:
    """The usual hand-written dataset."""

    def __init__(self, path: Path, names: list[str]) -> None:
        import torch

        self.ids, self.names, self.torch = np.memmap(path, np.uint16, "r"), names, torch

    def __len__(self) -> int:
        return len(self.ids) // BLOCK

    def __getitem__(self, index: int) -> dict[str, Any]:
        ids = self.torch.from_numpy(self.ids[index * BLOCK : (index + 1) * BLOCK].astype(np.int64))
        return {name: self.torch.ones_like(ids) if name == "attention_mask" else ids for name in self.names}


def batches(corpus: Path, ours: bool, masked: bool, folder: Path) -> Figures:
    from torch.utils.data import DataLoader
    from transformers import DataCollatorForLanguageModeling

    tokenizer = lmnb.Corpus(corpus).tokenizer
    collator = None
    if ours:
        dataset = lmnb.BlockDataset(corpus, BLOCK)
        collator = lmnb.MaskingCollator(tokenizer) if masked else None
    else:
        dataset = PerItem(corpus / "train.bin", ["input_ids"] if masked else ["input_ids", "attention_mask", "labels"])
        collator = DataCollatorForLanguageModeling(tokenizer.hf) if masked else None
    loader = DataLoader(dataset, BATCH, shuffle=True, collate_fn=collator)
    next(iter(loader))  # the first batch loads parts of torch
    tokens, start = 0, time.perf_counter()
    while time.perf_counter() - start < 2:
        for batch in loader:
            tokens += batch["input_ids"].numel()
            if time.perf_counter() - start > 3:
                break
    return {"M tokens/s": tokens / 1e6 / (time.perf_counter() - start)}


def loading(bench: Bench) -> Iterator[Comparison]:
    corpus = corpus_for(bench, "bert-mini")
    for masked, peer in ((False, "per-item memmap"), (True, "the same and the stock collator")):
        sides: dict[str, Side] = {
            "lmnb": partial(batches, corpus, True, masked),
            peer: partial(batches, corpus, False, masked),
        }
        yield Comparison("Batches of 64 x 128" + ", masked" * masked, "M tokens/s", sides)
