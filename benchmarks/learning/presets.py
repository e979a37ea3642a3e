"""How much sooner a tuned preset reaches the loss that a classic one has after 3,000 steps."""

import tempfile
from pathlib import Path
from statistics import mean, median, stdev
from typing import Any

import lmnb

TEXTS = {"books": "books.jsonl.gz", "Korean reviews": "nsmc-train.txt.gz"}  # only the books were used for tuning
SHAPE: dict[str, Any] = {"batch_size": 32, "block_size": 64}
SEEDS = range(3)
CLASSIC_STEPS = 3000
# For each tuned preset: its rival, and the lengths of run to try, in turn.
RACES = {
    "modernbert-tiny": ("bert-tiny", (60, 80, 100, 125, 150, 175, 200, 250, 300, 400)),
    "qwen3-tiny": ("gpt-tiny", (750, 850, 1000, 1200, 1400)),
}


def corpus_of(text: str, corpora: Path, out: Path) -> lmnb.Corpus:
    return lmnb.prepare(corpora / TEXTS[text], "bpe", out / "corpora" / text, vocab_size=4096)


def validation_loss(run: lmnb.Run) -> float:
    """`evaluate` masks 15% of the tokens, whatever a masked model was trained with."""
    return lmnb.evaluate(run, pseudo_tokens=0)["loss"]


def loss_after(model: str, steps: int, corpus: lmnb.Corpus, seed: int, out: Path) -> float:
    folder = out / "races" / f"{corpus.path.name}-{model}-{steps}-{seed}"
    return validation_loss(lmnb.train(model, corpus, out=folder, max_steps=steps, seed=seed, eval_every=steps, **SHAPE))


def seconds_a_step(models: list[str], corpus: lmnb.Corpus, rounds: int = 3, steps: int = 80) -> dict[str, float]:
    """The models take turns, so that a machine that slows down affects all alike. The first 20 steps are left out."""
    found: dict[str, list[float]] = {model: [] for model in models}
    for model in models * rounds:
        with tempfile.TemporaryDirectory() as scratch:
            run = lmnb.train(model, corpus, out=scratch, max_steps=steps, eval_every=steps, **SHAPE)
            seconds = run.metrics.groupby("step")["seconds"].max()
        found[model].append((seconds[steps] - seconds[20]) / (steps - 20))
    return {model: median(times) for model, times in found.items()}


def spread(losses: list[float]) -> str:
    return f"{mean(losses):.3f} ± {stdev(losses):.3f}"


def _race(tuned: str, corpus: lmnb.Corpus, out: Path) -> dict[str, Any]:
    """Each length is a run of its own with a whole schedule. One seed finds the length, and all must confirm it."""
    classic, lengths = RACES[tuned]
    theirs = [loss_after(classic, CLASSIC_STEPS, corpus, seed, out) for seed in SEEDS]
    row = {"classic": classic, "its loss": spread(theirs), "tuned": tuned}
    for steps in lengths:
        if loss_after(tuned, steps, corpus, 0, out) <= mean(theirs):
            ours = [loss_after(tuned, steps, corpus, seed, out) for seed in SEEDS]
            if mean(ours) <= mean(theirs):
                return row | {"steps": steps, "loss": spread(ours)}
    return row


def races(corpora: Path, out: Path) -> list[dict[str, Any]]:
    """Finished runs are reused, so the time is not theirs: it is the steps, times a pace that is measured now."""
    prepared = {text: corpus_of(text, corpora, out) for text in TEXTS}
    rows = [{"text": text} | _race(tuned, corpus, out) for tuned in RACES for text, corpus in prepared.items()]
    pace = seconds_a_step([name for tuned in RACES for name in (RACES[tuned][0], tuned)], prepared["books"])
    for row in (row for row in rows if "steps" in row):
        theirs, ours = CLASSIC_STEPS * pace[row["classic"]], row["steps"] * pace[row["tuned"]]
        row |= {"seconds": f"{theirs:.0f} against {ours:.1f}", "times less": theirs / ours}
    return rows
