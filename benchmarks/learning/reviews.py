"""Whether pretraining on Korean reviews makes a classifier that beats the linear baseline, from 5,000 labels."""

from pathlib import Path
from statistics import mean, stdev
from typing import Any

import lmnb

RECIPE = Path(__file__).parents[2] / "recipes/nsmc-pretrain.yaml"
# Replaced-token detection keeps ELECTRA's masks. With those, an epoch takes about as long as one of the recipe's.
RTD = {"objective": "rtd", "mask_rate": 0.15, "whole_words": False}
PRETRAINING: dict[str, dict[str, Any]] = {"mlm": {}, "rtd": RTD}
FINE_TUNING = [(3e-4, 3), (1e-3, 2), (1e-3, 3)]  # rates and epochs


def pretrained(name: str, corpora: Path, out: Path) -> lmnb.Run:
    data = corpora / "nsmc-train.txt.gz"
    return lmnb.train(recipe=RECIPE, data=data, batch_size=64, out=out / "reviews" / name, **PRETRAINING[name])


def labelled(tokenizer: Any, corpora: Path, out: Path) -> Any:
    """5,000 rows to train on and 5,000 to choose by, both from the training file."""
    return lmnb.prepare_labelled(corpora / "nsmc-train.txt.gz", tokenizer, out=out / "reviews/rows", subset=5000)


def fine_tuned(name: str, start: Any, rows: Any, out: Path) -> list[lmnb.Run]:
    """Three seeds, with the rate and the epochs that give them the best mean validation accuracy."""

    def run(lr: float, epochs: int, seed: int) -> lmnb.Run:
        folder = out / "reviews" / f"{name}-{lr}-{epochs}-{seed}"
        return lmnb.train(start, rows, lr=lr, epochs=epochs, seed=seed, out=folder)

    trials = [[run(lr, epochs, seed) for seed in range(3)] for lr, epochs in FINE_TUNING]
    return max(trials, key=lambda runs: mean(run.record["scores"]["val_accuracy"] for run in runs))


def few_labels(corpora: Path, out: Path) -> list[dict[str, Any]]:
    """The test file is read last, when all has been chosen."""
    starts = {name: pretrained(name, corpora, out) for name in PRETRAINING}
    rows, table = labelled(starts["mlm"].tokenizer, corpora, out), []
    tuned = {name: fine_tuned(name, start, rows, out) for name, start in {"none": "modernbert-tiny", **starts}.items()}
    for name, runs in tuned.items():
        tests = [lmnb.evaluate(run, corpora / "nsmc-test.txt.gz", precision="auto") for run in runs]
        right = [100 * test["accuracy"] for test in tests]
        row = {"pretraining": name, "minutes": starts[name].metrics["seconds"].max() / 60 if name in starts else 0}
        row |= {option: runs[0].resolved[option] for option in ("lr", "epochs")}
        row |= {"test accuracy": f"{mean(right):.1f} ± {stdev(right):.1f}"}
        table.append(row | {plain: 100 * scores["accuracy"] for plain, scores in tests[0]["baselines"].items()})
    return table
