"""Training steps: lmnb.train beside the stock Trainer, with the same blocks, model, dropout and precision."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import lmnb
from benchmarks.arithmetic import needed_operations, product_rate
from benchmarks.harness import Bench, Comparison, Figures, MissingData, Side, gpu


@dataclass(frozen=True)
class Work:
    """`steps` are timed, after `warm` that are not."""

    corpus: Path
    model: str
    batch_size: int
    block_size: int
    steps: int
    warm: int = 2


def corpus_for(bench: Bench, tokenizer: str) -> Path:
    try:
        data = bench.unpacked("books.jsonl.gz")
    except MissingData:
        data = None  # the speed of a step does not depend on the text
    return lmnb.prepare(data, tokenizer, bench.scratch / "corpus", val_fraction=0).path


def _config(work: Work) -> tuple[Any, bool]:
    """The model's configuration, and whether it is a masked one."""
    from lmnb.training.models import fitted
    from lmnb.training.naming import find_model

    tokenizer = lmnb.Corpus(work.corpus).tokenizer
    return fitted(find_model(work.model).config, tokenizer, work.block_size), "mask" in tokenizer.special


def _rates(work: Work, seconds: float) -> Figures:
    (config, masked), rate = _config(work), work.steps * work.batch_size * work.block_size / seconds
    operations = needed_operations(config, work.block_size, masked)
    best = product_rate()  # now, because a shared machine drifts
    return {"tokens/s": rate, "products, GFLOP/s": best / 1e9, "% of that": 100 * rate * operations / best}


def with_lmnb(work: Work, folder: Path) -> Figures:
    sizes = {"batch_size": work.batch_size, "block_size": work.block_size, "max_steps": work.warm + work.steps}
    run = lmnb.train(work.model, work.corpus, weights="scratch", drop_last=True, out=folder, **sizes)
    seconds = run.metrics.set_index("step")["seconds"]
    return _rates(work, seconds.iloc[-1] - seconds[work.warm])


def trainer_seconds(model: Any, dataset: Any, collator: Any, folder: Path, warm: int, **arguments: Any) -> float:
    """The time that the stock Trainer takes for its steps after the first `warm`."""
    import torch
    from transformers import Trainer, TrainerCallback, TrainingArguments

    from lmnb.training.devices import precision_here

    ends = []

    class Clock(TrainerCallback):
        def on_step_end(self, settings: Any, state: Any, *args: Any, **kwargs: Any) -> None:
            if torch.cuda.is_available() and state.global_step in (warm, state.max_steps):
                torch.cuda.synchronize()
            ends.append(time.perf_counter())

    precision = precision_here("auto")
    arguments |= {"bf16": precision == "bf16", "fp16": precision == "fp16", "optim": "adamw_torch_fused"}
    settings = TrainingArguments(str(folder), save_strategy="no", report_to=[], disable_tqdm=True, **arguments)
    Trainer(model, settings, collator, dataset, callbacks=[Clock()]).train()
    return ends[-1] - ends[warm - 1]


def with_trainer(work: Work, folder: Path) -> Figures:
    from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, DataCollatorForLanguageModeling

    tokenizer, (config, masked) = lmnb.Corpus(work.corpus).tokenizer, _config(work)
    model = (AutoModelForMaskedLM if masked else AutoModelForCausalLM).from_config(config)
    collator = DataCollatorForLanguageModeling(tokenizer.hf, mlm_probability=0.15) if masked else None
    blocks, names = (
        lmnb.BlockDataset(work.corpus, work.block_size, frame=masked),
        ["input_ids"] + ["labels"] * (not masked),
    )
    steps = work.warm + work.steps
    rows = [{name: blocks[i % len(blocks)][name] for name in names} for i in range(steps * work.batch_size)]
    arguments = {"per_device_train_batch_size": work.batch_size, "max_steps": steps}
    if gpu():  # batches made ahead, and no waiting for each step's loss
        arguments |= {"dataloader_num_workers": 4, "tf32": True, "logging_nan_inf_filter": False}
    return _rates(work, trainer_seconds(model, rows, collator, folder, work.warm, **arguments))


def _steps(work: Work) -> Comparison:
    work = replace(work, steps=300, warm=30) if gpu() else work
    sides: dict[str, Side] = {"lmnb": partial(with_lmnb, work), "Trainer": partial(with_trainer, work)}
    return Comparison(f"{work.model}, {work.batch_size} x {work.block_size:,}", "tokens/s", sides)


def masked(bench: Bench) -> Iterator[Comparison]:
    corpus = corpus_for(bench, "bert-mini")
    for rows in [64, 512] if gpu() else [64]:
        yield _steps(Work(corpus, "bert-mini", rows, 128, steps=4))


def causal(bench: Bench) -> Iterator[Comparison]:
    corpus = corpus_for(bench, "gpt-mini")
    yield _steps(Work(corpus, "gpt-mini", 8, 512, steps=3, warm=1))
    yield _steps(Work(corpus, "gpt-mini", 1, 6144, steps=1, warm=1))
