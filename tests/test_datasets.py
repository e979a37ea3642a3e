"""Blocks and collators in other people's loops."""

import pickle
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

import lmnb
from lmnb.dataset.denoising import Denoiser
from lmnb.dataset.masking import Masker


@pytest.fixture
def counting():
    np.arange(1005, dtype="<u2").tofile("ids.bin")
    return "ids.bin"


def starts(loader):
    return [int(start) for batch in loader for start in batch["input_ids"][:, 0]]


def test_a_plain_loader_gives_the_plain_slices(counting):
    batch = next(iter(DataLoader(blocks := lmnb.BlockDataset(counting, 10), 4)))
    assert len(blocks) == 100 and type(batch) is dict and list(batch) == ["input_ids", "attention_mask", "labels"]
    assert batch["input_ids"].equal(torch.arange(40).view(4, 10)) and batch["labels"].equal(batch["input_ids"])
    assert batch["attention_mask"].equal(torch.ones(4, 10, dtype=torch.int64))


def test_spawned_workers_share_the_work_and_follow_the_epoch(counting):
    stream = lmnb.BlockStream(counting, 10, rank=0, world_size=2)
    loader = DataLoader(stream, 8, num_workers=2, multiprocessing_context="spawn", persistent_workers=True)
    other = lmnb.BlockStream(counting, 10, rank=1, world_size=2)
    seen = []
    for epoch in (0, 1):
        stream.set_epoch(epoch), other.set_epoch(epoch)
        seen.append(starts(loader))
        assert sorted(seen[-1] + starts(DataLoader(other, 8))) == list(range(0, 1000, 10))
    assert set(seen[0]) != set(seen[1])

    spawned = DataLoader(lmnb.BlockDataset(counting, 10), 8, num_workers=1, multiprocessing_context="spawn")
    assert starts(spawned) == list(range(0, 1000, 10))


def test_random_offsets_do_not_repeat_across_ranks(counting):
    found = [
        s
        for rank in range(3)
        for s in starts(DataLoader(lmnb.BlockStream(counting, 10, order="random", rank=rank, world_size=3), 8))
    ]
    assert len(set(found)) == 100 and max(found) <= 995 and any(start % 10 for start in found)


def test_a_hundred_gigabytes_open_small_and_stay_small():
    with open("huge.bin", "wb") as file:
        file.truncate(100 * 10**9)
    before = psutil.Process().memory_info().rss
    blocks = lmnb.BlockDataset("huge.bin", 1024, order="shuffled")
    for start in range(0, 40_000, 64):
        blocks.arrays(np.arange(start, start + 64))
    assert len(blocks) == 50 * 10**9 // 1024 and len(pickle.dumps(blocks)) < 2000
    assert psutil.Process().memory_info().rss - before < 100e6


@pytest.mark.parametrize("task", ["causal", "stream", "masked", "stock collator", "denoising"])
def test_the_stock_trainer_takes_them(task, corpus):
    auto, family, collator = {
        "masked": (AutoModelForMaskedLM, "bert", lmnb.MaskingCollator(corpus.tokenizer, whole_words=True)),
        "stock collator": (AutoModelForMaskedLM, "bert", DataCollatorForLanguageModeling(corpus.tokenizer.hf)),
        "denoising": (AutoModelForSeq2SeqLM, "bart", lmnb.DenoisingCollator(corpus.tokenizer)),
    }.get(task, (AutoModelForCausalLM, "gpt2", None))
    small = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "vocab_size": 30522,
        "decoder_layers": 1,
    }
    dataset = (lmnb.BlockStream if task == "stream" else lmnb.BlockDataset)(corpus, 16, frame=collator is not None)
    arguments = TrainingArguments("out", max_steps=2, report_to=[], save_strategy="no", dataloader_pin_memory=False)
    assert (
        9
        < Trainer(auto.from_config(AutoConfig.for_model(family, **small)), arguments, collator, dataset)
        .train()
        .training_loss
        < 12
    )
    assert not Path("runs").exists()


rows = st.lists(st.sampled_from([102, 100, 1012, 1996, 2015, 7592, 17629]), min_size=1, max_size=40)
rates, keys = st.sampled_from([0.01, 0.15, 0.3, 0.9, 1.0]), st.integers(0, 2**64 - 1)


def test_masking_any_row():
    masker = Masker("bert-mini")

    @given(rows, rates, keys)
    def holds(row, rate, key):
        masker.rate, ids = rate, np.array([row])
        chosen = masker({"input_ids": ids}, np.array([key], np.uint64))["labels"] != -100
        ordinary = ids > 103
        assert not chosen[~ordinary].any()
        assert chosen.sum() == min(ordinary.sum(), max(1, round(rate * ordinary.sum())))

    holds()


def test_denoising_any_row():
    denoiser = Denoiser("bert-mini", shuffle_sentences=True)

    @given(rows, rates, keys)
    def holds(row, rate, key):
        denoiser.masker.rate, ids = rate, np.array([[101, *row, 102]])
        found = denoiser({"input_ids": ids}, np.array([key], np.uint64))
        left, ordinary = found["input_ids"][found["attention_mask"] == 1], (ids > 103).sum()
        assert found["labels"].tolist() == ids.tolist() and (left[0], left[-1]) == (101, 102)
        assert (left == 102).sum() == (ids == 102).sum()
        assert (left > 103).sum() == ordinary - min(ordinary, max(1, round(rate * ordinary)))
        assert (103 in left) == bool(ordinary) and not ((left[1:] == 103) & (left[:-1] == 103)).any()

    holds()
