"""Time and memory at ten times the input, for the shapes of input that are hardest on each."""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

import lmnb
from benchmarks.harness import Bench, Comparison, Figures, Side
from benchmarks.preparation import GPT2, as_json_lines


def _timed(call: str, data: Path, count: int, options: dict[str, Any], again: bool, folder: Path) -> Figures:
    """`again` times a second call, which finds what the first one made."""
    work = partial(getattr(lmnb, call), data, lmnb.load_tokenizer(GPT2), out=folder / "out", **options)
    if again:
        work()
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    return {"documents/s": count / seconds, "seconds": seconds}


def _numbered(texts: list[str], path: Path, count: int) -> Path:
    return as_json_lines(path.with_suffix(".jsonl"), (f"{n} {text}" for n, text in zip(range(count), cycle(texts))))


def _short_lines(path: Path, count: int) -> Path:
    with open(path := path.with_suffix(".txt"), "w") as file:
        file.writelines(f"w{number}\n" for number in range(count))
    return path


def _distinct_words(path: Path, count: int) -> Path:
    """Lines of 200 random words of nine letters."""
    rng = np.random.default_rng(0)
    with open(path := path.with_suffix(".txt"), "wb") as file:
        for _ in range(count // 500):
            words = rng.integers(ord("a"), ord("z") + 1, (500, 200, 10), dtype="u1")
            words[:, :, -1], words[:, -1, -1] = ord(" "), ord("\n")
            file.write(words.tobytes())
    return path


def _labelled(texts: list[str], path: Path, count: int) -> Path:
    with open(path := path.with_suffix(".jsonl"), "w", encoding="utf-8") as file:
        for number, text in zip(range(count), cycle(texts)):
            file.write(json.dumps({"text": f"{number} {text}", "label": number % 2}, ensure_ascii=False) + "\n")
    return path


def _small_files(texts: list[str], path: Path, count: int) -> Path:
    path.mkdir()
    for number, text in enumerate(islice(cycle(texts), count)):
        (path / f"{number:05}.txt").write_text(f"{number} {text}", encoding="utf-8")
    return path


def tenfold(
    bench: Bench, title: str, make: Callable[[Path, int], Path], count: int, call: str = "prepare", **options: Any
) -> Comparison:
    sides: dict[str, Side] = {}
    for size in (10 * count, count):
        data = make(bench.scratch / f"{title.split()[0]}-{size}", size)
        sides[f"{size:,} documents"] = partial(_timed, call, data, size, options, False)
    return Comparison(title, "documents/s", sides)


def shapes(bench: Bench) -> Iterator[Comparison]:
    with open(bench.unpacked("books.jsonl.gz"), encoding="utf-8") as file:
        chapters = [json.loads(line)["text"] for line in file]
    paragraphs = [line for chapter in chapters for line in chapter.split("\n") if line]
    lines = [line[:120] for line in paragraphs]
    for title, texts, count in (("Long documents", chapters, len(chapters)), ("One-line documents", lines, 400_000)):
        title += ", with dedup and shuffle"
        yield tenfold(bench, title, partial(_numbered, texts), count, dedup=True, shuffle=True)
    yield tenfold(bench, "Lines of one word", _short_lines, 300_000, documents="line")
    yield tenfold(bench, "Words that never repeat", _distinct_words, 50_000, documents="line")
    yield tenfold(bench, "Labelled rows", partial(_labelled, lines), 1_000_000, "prepare_labelled")

    files = _small_files(paragraphs, bench.scratch / "files", 20_000)
    calls = {"made": False, "reused": True}
    sides: dict[str, Side] = {
        name: partial(_timed, "prepare", files, 20_000, {}, again) for name, again in calls.items()
    }
    yield Comparison("20,000 small files", "documents/s", sides)
