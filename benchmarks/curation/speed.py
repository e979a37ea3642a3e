"""Language, quality and near copies together: beside datatrove, and at ten times the input."""

import json
import random
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import lmnb
from benchmarks import scaling
from benchmarks.curation.peer import PEERS, with_datatrove
from benchmarks.curation.texts import FOOTERS, junk, near_copy, pages, texts_in, write_rows
from benchmarks.harness import Bench, Comparison, Figures, MissingData, peak_memory
from benchmarks.preparation import GPT2
from benchmarks.preparers import CORES
from lmnb.curation.language import identifier
from lmnb.exporting.dataset_card import markdown_table
from lmnb.tables import Table

STEPS = {"quality": True, "dedup": "near"}


def _texts(bench: Bench, file: str) -> list[str]:
    return texts_in(bench.scratch, bench.unpacked(file, replaceable=False).name)


def _crawl(folder: Path, sound: list[str], others: list[str], footer: str) -> dict[str, str]:
    """Write `sound` and a twentieth as many of each fault, in a file for each core. Returns each document's kind."""
    rng, count = random.Random(0), len(sound) // 20
    planted = [("other language", text) for text in rng.choices(others, k=count)]
    planted += [("junk", text) for _, text in junk(sound, count, rng)]
    planted += [("near copy", near_copy(text, footer, rng)) for text in rng.sample(sound, count)]
    everything = [("sound", text) for text in sound] + planted
    folder.mkdir()
    for core in range(CORES):  # a copy lies after its original: later in the same file, or in a later one
        rows = [
            (n, pair)
            for n, pair in enumerate(everything)
            if (n % CORES if n < len(sound) or pair[0] != "near copy" else CORES - 1) == core
        ]
        write_rows(folder / f"{core}.jsonl", ({"id": str(number), "text": text} for number, (_, text) in rows))
    return {str(number): kind for number, (kind, _) in enumerate(everything)}


def _with_lmnb(folder: Path, code: str, verdicts: Path, out: Path) -> Figures:
    """It also tokenizes, which the peer does not. The export that tells its verdicts is not timed."""
    tokenizer = lmnb.load_tokenizer(GPT2)
    lmnb.prepare(
        write_rows(out / "warm.jsonl", [{"text": "Models are loaded first."}]), tokenizer, out / "warm", val_fraction=0
    )
    identifier()
    start = time.perf_counter()
    corpus = lmnb.prepare(folder, tokenizer, out / "corpus", language=code, **STEPS)
    seconds = time.perf_counter() - start
    figures = {"MB/s": sum(path.stat().st_size for path in folder.iterdir()) / 1e6 / seconds, "seconds": seconds}
    figures |= peak_memory()
    if not verdicts.exists():
        rows = map(
            json.loads, corpus.export(out / "kept.jsonl", out / "dropped.jsonl").dropped.read_bytes().splitlines()
        )
        steps = {"language": "language", "duplicate": "copy", "near_duplicate": "copy"}
        verdicts.write_text(json.dumps({row["id"]: steps.get(row["reason"], "quality") for row in rows}))
    return figures


def _agreement(kinds: dict[str, str], ours: dict[str, str], theirs: dict[str, str]) -> Table:
    rows = []
    for kind in [*dict.fromkeys(kinds.values()), "all"]:
        ids = {number for number in kinds if kind in (kinds[number], "all")}
        row = {"documents": kind, "count": len(ids), "lmnb drops": len(ids & ours.keys())}
        row |= {"datatrove drops": len(ids & theirs.keys()), "both drop": len(ids & ours.keys() & theirs.keys())}
        rows.append(row | {"agreement": f"{1 - len(ids & (ours.keys() ^ theirs.keys())) / len(ids):.1%}"})
    return Table(rows)


def against_datatrove(bench: Bench) -> Iterator[Comparison]:
    if not PEERS.exists():
        raise MissingData("needs the packages that `make bench` installs")
    reviews, essays = _texts(bench, "nsmc-test.txt.gz"), _texts(bench, "uk-gec.jsonl.gz")
    sets = {
        "English chapters": ("en", _texts(bench, "books.jsonl.gz")[::5], essays),
        "Korean pages of 20 reviews": ("ko", pages(reviews[:20_000], 20), essays),
        "Korean reviews": ("ko", reviews[:30_000], [text[:100] for text in essays]),
    }
    for number, (title, (code, sound, others)) in enumerate(sets.items()):
        kinds = _crawl(folder := bench.scratch / f"crawl-{number}", sound, others, FOOTERS[title.split()[0]])
        ours, theirs = (bench.scratch / f"{side}-{number}.json" for side in ("ours", "theirs"))
        sides = {
            "lmnb": partial(_with_lmnb, folder, code, ours),
            "datatrove": partial(with_datatrove, folder, code, theirs),
        }
        size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        yield Comparison(f"{title} ({size:.1f} MB): language, quality and near copies", "MB/s", sides)
        print(f"\n{markdown_table(_agreement(kinds, *(json.loads(path.read_text()) for path in (ours, theirs))))}")


def _shuffled(texts: list[str], joint: str, path: Path, count: int) -> Path:
    """`count` documents: `texts`, over and over with their parts in other orders, and every tenth a near copy."""
    rng = random.Random(0)

    def rows() -> Iterator[dict[str, str]]:
        text = ""
        for number in range(count):
            words = texts[number % len(texts)].split(joint)
            text = f"{text} {number}" if number % 10 == 9 else joint.join(rng.sample(words, len(words)))
            yield {"text": text}

    return write_rows(path.with_suffix(".jsonl"), rows())


def tenfold(bench: Bench) -> Iterator[Comparison]:
    options = STEPS | {"clean": "repeated_lines"}
    chapters, reviews = _texts(bench, "books.jsonl.gz"), pages(_texts(bench, "nsmc-train.txt.gz"), 2, " ")
    yield scaling.tenfold(
        bench, "English chapters, curated", partial(_shuffled, chapters, " "), 1718, language="en", **options
    )
    yield scaling.tenfold(
        bench, "Korean reviews, curated", partial(_shuffled, reviews, " "), 250_000, language="ko", **options
    )
