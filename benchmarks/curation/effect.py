"""Whether curation helps: one model, the same number of tokens, a polluted corpus and its curated form."""

import random
import tempfile
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import lmnb
from benchmarks.curation.texts import FOOTERS, junk, near_copy, pages, texts_in, write_rows

CURATED = {"clean": ["encoding", "nfc", "repeated_lines"], "language": "uk", "quality": True, "dedup": "near"}
MENU = "Головна\nНовини\nКультура\nСпорт\nКонтакти"
TRAINING = {"model": "gpt-tiny", "max_steps": 400, "batch_size": 16, "block_size": 128, "precision": "fp32"}


def polluted(sound: list[str], others: list[str], rng: random.Random) -> list[str]:
    """`sound` as a crawl would have it. Every sound text is still there, though a twentieth of them are garbled."""
    texts = [f"{MENU}\n{text}\n{FOOTERS['Ukrainian']}" for text in sound]
    popular = rng.sample(texts, len(texts) // 20)
    copies = [near_copy(rng.choice(popular), "Поділитися", rng) for _ in range(len(texts) // 4)]
    texts = [text.encode().decode("latin-1") if rng.random() < 0.05 else text for text in texts]
    texts += copies + [text for _, text in junk(sound, len(sound) // 4, rng)] + rng.sample(others, len(sound) // 4)
    rng.shuffle(texts)
    return texts


def on_a_model(corpora: Path, seeds: int = 3) -> list[dict[str, Any]]:
    """The essays of UA-GEC are split before anything is planted. All share one tokenizer, from the crawl."""
    essays = list(dict.fromkeys(texts_in(corpora, "uk-gec.jsonl.gz")))
    (rng := random.Random(0)).shuffle(essays)
    test, sound = essays[:100], essays[100:]
    others = [line for text in texts_in(corpora, "web-pages.jsonl.gz") for line in text.split("\n") if line.strip()]
    crawl = polluted(sound, pages(others, 4), rng)
    with tempfile.TemporaryDirectory() as scratch:
        files = {
            name: write_rows(Path(scratch, f"{name}.jsonl"), ({"text": text} for text in texts))
            for name, texts in {"held": test, "sound": sound, "crawl": crawl}.items()
        }
        tokenizer = lmnb.train_tokenizer(files["crawl"], "bpe", 4000, Path(scratch, "tokenizer"))
        ways = {"polluted": ("crawl", {}), "curated": ("crawl", CURATED), "never polluted": ("sound", {})}
        rows = []
        for name, (file, options) in ways.items():
            shared = {"exclude": files["held"], "val_fraction": 0}
            corpus = lmnb.prepare(files[file], tokenizer, Path(scratch, name), **shared, **options)
            runs = (lmnb.train(data=corpus, out=Path(scratch, f"{name}-{s}"), seed=s, **TRAINING) for s in range(seeds))
            scores = [lmnb.evaluate(run, files["held"], stride=128)["bits_per_byte"] for run in runs]
            sizes = corpus.manifest["splits"]["train"]
            row = {"corpus": name, "documents": sizes["documents"], "tokens": sizes["tokens"]}
            rows.append(row | {"bits per byte": mean(scores), "deviation over seeds": stdev(scores)})
    return rows
