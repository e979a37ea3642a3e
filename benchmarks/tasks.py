"""Each task beside the stock Trainer with length grouping, and `predict` beside a pipeline."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import lmnb
from benchmarks.harness import Bench, Comparison, Figures
from benchmarks.training import trainer_seconds

WARM = 5
# For each task: its file, the architecture, the rows of a batch, the steps that are timed, and the longest row.
TASKS = {
    "tag": ("wnut17-train.conll.gz", "bert-mini", 32, 100, 128),
    "regress": ("klue-sts-dev.json.gz", "bert-mini", 16, 60, 128),
    "classify": ("goemotions-dev.jsonl.gz", "bert-mini", 32, 100, 128),
    "complete": ("advising-train.jsonl.gz", "gpt-mini", 8, 100, 512),
}


def _trained(task: str, rows: str, steps: int, out: Path) -> lmnb.Run:
    _, model, batch, *_ = TASKS[task]
    return lmnb.train(model, rows, weights="scratch", batch_size=batch, max_steps=steps, out=out)


def with_lmnb(task: str, rows: str, folder: Path) -> Figures:
    batch, steps = TASKS[task][2:4]
    seconds = _trained(task, rows, WARM + steps, folder).metrics.set_index("step")["seconds"]
    return {"rows/s": steps * batch / (seconds.iloc[-1] - seconds[WARM])}


def _unpadded(task: str, row: dict[str, Any]) -> dict[str, Any]:
    length = sum(row["attention_mask"])
    labels = {"regress": row["labels"][0], "classify": row["labels"]}.get(task, row["labels"][:length])
    return {"input_ids": row["input_ids"][:length], "labels": labels, "length": length}


def with_trainer(task: str, rows: str, like: Path, folder: Path) -> Figures:
    """The model is the one in `like`, and the rows have lmnb's ids."""
    import datasets
    import transformers

    tokenizer, config = transformers.AutoTokenizer.from_pretrained(like), transformers.AutoConfig.from_pretrained(like)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    stored = datasets.load_from_disk(f"{rows}/train").with_format(None)
    dataset = stored.map(partial(_unpadded, task), remove_columns=stored.column_names, keep_in_memory=True)
    by_token = task in ("tag", "complete")
    collator = (transformers.DataCollatorForSeq2Seq if by_token else transformers.DataCollatorWithPadding)(tokenizer)
    model, (batch, steps) = getattr(transformers, config.architectures[0])(config), TASKS[task][2:4]
    arguments = {"per_device_train_batch_size": batch, "max_steps": WARM + steps}
    seconds = trainer_seconds(
        model, dataset, collator, folder, WARM, train_sampling_strategy="group_by_length", **arguments
    )
    return {"rows/s": steps * batch / seconds}


def _prepared(task: str, name: str, bench: Bench) -> tuple[Any, Path]:
    """The rows of the file `name`, and a model for them whose weights hardly matter."""
    options = {"objective": task, "vocab_size": 4000, "max_length": TASKS[task][4], "val_fraction": 0}
    data, kind = bench.unpacked(name, replaceable=False), "bpe" if task == "complete" else "wordpiece"
    rows = lmnb.prepare_labelled(data, kind, **options, out=bench.scratch / f"{task}-rows")
    return rows, _trained(task, rows.path, 1, bench.scratch / task).path / "model"


def training(bench: Bench) -> Iterator[Comparison]:
    for task, (name, model, batch, *_) in TASKS.items():
        rows, like = _prepared(task, name, bench)
        sides = {"lmnb": partial(with_lmnb, task, rows.path), "Trainer": partial(with_trainer, task, rows.path, like)}
        yield Comparison(f"{task}: {name.partition('-')[0]}, {model}, batches of {batch}", "rows/s", sides)


def _timed(answer: Any, texts: list[str]) -> Figures:
    """A first call pays for the imports. The second is timed, and loads the model again."""
    answer(texts[:8])
    start = time.perf_counter()
    answer(texts)
    return {"rows/s": len(texts) / (time.perf_counter() - start)}


def with_predict(model: Path | str, texts: list[str], folder: Path) -> Figures:
    return _timed(partial(lmnb.predict, model), texts)


def with_pipeline(model: Path | str, texts: list[str], settings: dict[str, Any], folder: Path) -> Figures:
    from transformers import pipeline

    return _timed(lambda some: pipeline(model=str(model), **settings)(some), texts)


def predicting(bench: Bench) -> Iterator[Comparison]:
    import pandas

    reviews = pandas.read_csv(bench.unpacked("nsmc-test.txt.gz", replaceable=False), sep="\t").dropna()
    tweets = bench.unpacked("wnut17-test.conll.gz", replaceable=False).read_text().strip().split("\n\n")
    works = {
        "Korean reviews, a bert-mini classifier": (
            _prepared("classify", "nsmc-test.txt.gz", bench)[1],
            reviews["document"][:4000].tolist(),
            {"task": "text-classification", "truncation": True, "max_length": 128},
        ),
        "WNUT-17, dslim/bert-base-NER": (
            "dslim/bert-base-NER",
            [" ".join(line.partition("\t")[0] for line in tweet.splitlines()) for tweet in tweets[:400]],
            {"task": "token-classification", "aggregation_strategy": "first"},
        ),
    }
    for title, (model, texts, settings) in works.items():
        sides = {"lmnb": partial(with_predict, model, texts)}
        for size in (8, 32):
            sides[f"pipeline, batches of {size}"] = partial(
                with_pipeline, model, texts, settings | {"batch_size": size}
            )
        yield Comparison(f"Predicting: {title}", "rows/s", sides)
