"""How often each step of curation is right, on the public sets. Each function gives the rows of a table."""

import gzip
import json
import random
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import lmnb
from benchmarks.curation.texts import FOOTERS, SETS, junk, near_copy, pages, texts_in, write_rows
from lmnb.compound_options import QUALITY
from lmnb.curation.heuristics import measures_of
from lmnb.curation.language import identify
from lmnb.curation.minhash import signatures_of, similarity
from lmnb.curation.shingles import shingles_of
from lmnb.text.strings import strings_of

Rows = list[dict[str, Any]]
CODES = {"English": "en", "WikiText-2": "en", "Ukrainian": "uk", "Korean": "ko", "Cantonese": "yue"}


def language(corpora: Path) -> Rows:
    """All the sets together, each document with the language of its set. Of the reviews, a fifth are taken."""
    web = [json.loads(line) for line in gzip.decompress((corpora / "web-pages.jsonl.gz").read_bytes()).splitlines()]
    labelled = [(row["lang"], row["text"]) for row in web]
    for name, files in SETS.items():
        texts = texts_in(corpora, *files)
        labelled += [(CODES[name.split()[0]], text) for text in texts[:: 5 if len(texts) > 10_000 else 1]]
    lines = [(row["lang"], line) for row in web for line in row["text"].split("\n") if line.strip()]
    lines += [
        ("uk", line) for text in texts_in(corpora, "uk-gec.jsonl.gz")[::4] for line in text.split("\n") if line.strip()
    ]
    sentences = (part for code, line in lines if code == "zh" for part in re.split("(?<=[。！？])", line))
    mandarin = [("zh", part) for part in sentences if part.endswith(tuple("。！？"))]
    pools = {
        "Ukrainian and the web pages": (
            [pair for pair in labelled[len(web) :] if pair[0] == "uk"] + labelled[: len(web)],
            ["uk"],
        ),
        "The same, a line a document": (lines, ["uk", "ru"]),
        "Chinese sentences": (mandarin + [pair for pair in labelled if pair[0] == "yue"], ["yue", "zh"]),
        "All sets": (labelled, ["uk", "ko", "en", "yue", "zh"]),
    }
    rows = []
    for name, (pool, codes) in pools.items():
        truth, texts = np.array([code for code, _ in pool]), strings_of([text for _, text in pool])
        for code in codes:
            kept, wanted = identify(texts, [code]).scores >= 0.5, truth == code
            counts = {"documents": name, "language": code, "in it": int(wanted.sum()), "others": int((~wanted).sum())}
            rows.append(counts | {"precision": float(wanted[kept].mean()), "recall": float(kept[wanted].mean())})
    return rows


def _reasons(texts: list[str]) -> list[str | None]:
    measures = measures_of(strings_of(texts))
    return [next((name for name in QUALITY if measures[name][i] > QUALITY[name]), None) for i in range(len(texts))]


def quality(corpora: Path) -> Rows:
    sets = {name: texts_in(corpora, *files) for name, files in SETS.items()}
    for name in ("Korean reviews", "Cantonese sentences"):
        sets[f"{name}, 20 a page"] = pages(random.Random(0).sample(sets[name], len(sets[name])), 20)
    rows = []
    for name, texts in sets.items():
        dropped = Counter(filter(None, _reasons(texts)))
        planted = junk(pages(texts, 30) if len(texts) > 5000 else texts, 550, random.Random(0))
        missed = Counter(kind for (kind, _), reason in zip(planted, _reasons([t for _, t in planted])) if not reason)
        row = {"set": name, "documents": len(texts), "dropped": dropped.total() / len(texts)}
        row |= {"most by": "".join(f"{reason}" for reason, _ in dropped.most_common(1))}
        row |= {"junk caught": 1 - missed.total() / len(planted)}
        rows.append(row | {"most missed": "".join(kind for kind, _ in missed.most_common(1))})
    return rows


def _exact(first: str, second: str) -> float:
    one, other = (np.unique(shingles_of(strings_of([text]))[0]) for text in (first, second))
    return len(np.intersect1d(one, other)) / len(np.union1d(one, other))


def _originals(texts: list[str]) -> dict[int, int]:
    """The index of each text that is dropped, with that of the one which is kept in its place."""
    with tempfile.TemporaryDirectory() as scratch:
        data = write_rows(Path(scratch, "texts.jsonl"), ({"text": text} for text in texts))
        corpus = lmnb.prepare(data, "gpt2", Path(scratch, "corpus"), dedup="near", val_fraction=0)
        dropped = corpus.export(Path(scratch, "kept.jsonl"), Path(scratch, "dropped.jsonl")).dropped
        rows = map(json.loads, dropped.read_bytes().splitlines())
        return {row["source_line"] - 1: row["copy_of_line"] - 1 for row in rows}


def near_copies(corpora: Path) -> Rows:
    """A copy is planted of up to 500 of the distinct documents of each set.

    A set has near copies of its own. A document that it loses was distinct if its exact similarity is below 0.7.
    """
    sets = {name: list(dict.fromkeys(texts_in(corpora, *files))) for name, files in SETS.items() if "Wiki" not in name}
    sets["Korean reviews, 20 a page"] = pages(sets["Korean reviews"], 20)
    sets["Cantonese sentences, 20 a page"] = pages(sets["Cantonese sentences"], 20, "")
    rows = []
    for name, texts in sets.items():
        originals = (rng := random.Random(0)).sample(texts, min(500, len(texts)))
        copies = [near_copy(text, FOOTERS[name.split()[0]], rng) for text in originals]
        dropped = _originals(texts + copies)
        exact = np.array(list(map(_exact, originals, copies)))
        errors = similarity(signatures_of(strings_of(originals)), signatures_of(strings_of(copies))) - exact
        found = np.array([len(texts) + number in dropped for number in range(len(copies))])
        long = np.array([len(text.encode()) >= 500 for text in originals])
        row = {"set": name, "median bytes": int(np.median([len(text.encode()) for text in texts]))}
        row |= {
            "copies found": float(found.mean()),
            "of 500 bytes up": float(found[long].mean()) if long.any() else None,
        }
        own = [_exact(texts[index], texts[dropped[index]]) for index in dropped if index < len(texts)]
        row |= {"own dropped": len(own) / len(texts), "distinct lost": sum(j < 0.7 for j in own) / len(texts)}
        rows.append(
            row | {"mean Jaccard": float(exact.mean()), "bias": float(errors.mean()), "deviation": float(errors.std())}
        )
    return rows


def cleaning(corpora: Path) -> Rows:
    """What the steps for web pages take from each set. Only the web pages have boilerplate."""
    rows = []
    for name, (file,) in (SETS | {"Web pages": ["web-pages.jsonl.gz"]}).items():
        sheet = lmnb.preview(corpora / file, "gpt2", split="all", clean="repeated_lines,pii", sample_mb=100)
        read, lines, *_ = sheet.funnel().rows
        row = {"set": name, "bytes lost to repeated_lines": lines["bytes removed"] / read["bytes left"]}
        rows.append(row | {"documents changed by pii": sheet.facts["changed"]["pii"]})
    return rows
