"""lmnb's scores for BLiMP's pairs against those of minicons (Misra, 2022)."""

import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas

import lmnb
from lmnb.analysis.minimal_pairs import points

# A masked model takes a pass for each token, so it gets fewer pairs. Each paradigm has 100 in the file.
EVERY = {"openai-community/gpt2": 20, "google-bert/bert-base-uncased": 50}


def _minicons(model: str, sentences: list[str]) -> np.ndarray:
    from minicons import scorer

    masked = "bert" in model
    peer = (scorer.MaskedLMScorer if masked else scorer.IncrementalLMScorer)(model, "cpu")
    peer.tokenizer.batch_encode_plus = peer.tokenizer.__call__  # its old name, which transformers 5 has dropped
    how = {"PLL_metric": "within_word_l2r"} if masked else {"bos_token": True}
    batches = (sentences[start : start + 8] for start in range(0, len(sentences), 8))
    return -np.concatenate([peer.sequence_score(some, reduction=lambda x: x.sum().item(), **how) for some in batches])


def against_minicons(corpora: Path, out: Path) -> list[dict[str, Any]]:
    with gzip.open(corpora / "blimp-sample.jsonl.gz") as file:
        everything, rows = pandas.DataFrame(map(json.loads, file)), []
    for model, every in EVERY.items():
        ours = lmnb.evaluate(model, pairs := everything[::every], objective="pairs")
        theirs = _minicons(model, pairs[["sentence_good", "sentence_bad"]].to_numpy().ravel().tolist()).reshape(-1, 2)
        row = {"model": model, "pairs": len(pairs), "accuracy": ours["accuracy"], "minicons": points(*theirs.T).mean()}
        row["pairs judged otherwise"] = int((points(*ours.losses.T) != points(*theirs.T)).sum())
        rows.append(row | {"largest difference in nats": abs(ours.losses - theirs).max()})
    return rows
