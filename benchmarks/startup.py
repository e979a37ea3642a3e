"""What a user waits for when there is next to nothing to do. Each is a whole process, from start to exit."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import lmnb
from benchmarks.harness import Bench, Comparison, Figures


def python_seconds(arguments: list[str], folder: Path) -> Figures:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return {"seconds": time.perf_counter() - start}


def waiting(bench: Bench) -> Iterator[Comparison]:
    yield Comparison("import lmnb", "seconds", {"lmnb": partial(python_seconds, ["-c", "import lmnb"])})
    yield Comparison("lmnb --help", "seconds", {"lmnb": partial(python_seconds, ["-m", "lmnb", "--help"])})
    books, saved = str(bench.unpacked("books.jsonl.gz")), bench.scratch / "gpt2"
    lmnb.load_tokenizer("openai-community/gpt2").save(saved)
    requests = {
        "the books, with a tokenizer in a folder": [books, "--tokenizer", str(saved)],
        "the books, with a tokenizer on the Hub": [books, "--tokenizer", "openai-community/gpt2"],
        "the default text, with a tokenizer in a folder": ["--tokenizer", str(saved)],
    }
    for title, request in requests.items():
        again = ["-m", "lmnb", "prepare", *request, "--out", str(bench.scratch / title)]
        python_seconds(again, bench.scratch)
        yield Comparison(f"Asking again for {title}", "seconds", {"lmnb": partial(python_seconds, again)})
