"""datatrove's steps for language, quality and near copies, on all cores."""

import json
import sys
import time
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.harness import Figures
from benchmarks.preparers import CORES

# spaCy, Kiwi, fastText, and the older xxhash that datatrove's MinHash needs. `make bench` installs them.
PEERS = Path(__file__).parents[2] / ".venv/curation"


@cache
def _fasttext() -> Any:
    return import_module("fasttext").load_model(str(next(PEERS.rglob("lid.176.ftz"))))


class _SmallModel:
    """The executor copies its steps, and fastText's own object cannot be copied."""

    def predict(self, text: str, k: int) -> Any:
        return _fasttext().predict(text, k=k)


@dataclass
class _Words:
    """Likewise for the word splitter, which each copy would also have to load again."""

    language: str

    def word_tokenize(self, text: str) -> list[str]:
        from datatrove.utils.word_tokenizers import load_word_tokenizer

        return load_word_tokenizer(self.language).word_tokenize(text)


def _language_filter(code: str, dropped: Any) -> Any:
    """With lid.176.ftz, the small form of datatrove's model, since that one comes in a package."""
    from datatrove.pipeline.filters import LanguageFilter

    step = LanguageFilter(code, exclusion_writer=dropped)
    step.model._model = _SmallModel()
    _fasttext()
    return step


def with_datatrove(folder: Path, code: str, verdicts: Path, out: Path) -> Figures:
    """Curate the files in `folder`, and write the step that dropped each document to `verdicts`."""
    sys.path.insert(0, str(PEERS))
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import dedup, filters
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.text import split_into_words

    def writer(name: str) -> Any:
        return JsonlWriter(str(out / name), compression=None)

    language = {"en": "eng", "ko": "kor"}[code]
    split_into_words("The models are loaded before the clock starts.", language)
    english_only = {"min_doc_words": None, "min_stop_words": None, "min_avg_word_length": None} if code != "en" else {}
    filtering = [
        JsonlReader(str(folder)),
        _language_filter(code, writer("language")),
        filters.GopherRepetitionFilter(language=language, exclusion_writer=writer("quality/repetition")),
        filters.GopherQualityFilter(language=language, exclusion_writer=writer("quality/rules"), **english_only),
        writer("filtered"),
        dedup.MinhashDedupSignature(str(out / "signatures"), language=language),
    ]
    filtering[-1].word_tokenizer = _Words(language)
    copies = dedup.MinhashDedupFilter(str(out / "clusters"), exclusion_writer=writer("copy"))
    stages = [
        (filtering, CORES),
        ([dedup.MinhashDedupBuckets(str(out / "signatures"), str(out / "buckets"))], dedup.MinhashConfig().num_buckets),
        ([dedup.MinhashDedupCluster(str(out / "buckets"), str(out / "clusters"))], 1),
        ([JsonlReader(str(out / "filtered")), copies, writer("kept")], CORES),
    ]
    start = time.perf_counter()
    for number, (steps, tasks) in enumerate(stages):
        logs = str(out / f"logs-{number}")
        LocalPipelineExecutor(steps, tasks, min(tasks, CORES), logs, start_method="fork").run()
    seconds = time.perf_counter() - start
    files = [(step, path) for step in ("language", "quality", "copy") for path in (out / step).rglob("*.jsonl")]
    found = {json.loads(line)["id"]: step for step, path in files for line in path.read_bytes().splitlines()}
    verdicts.write_text(json.dumps(found))
    return {"MB/s": sum(path.stat().st_size for path in folder.iterdir()) / 1e6 / seconds, "seconds": seconds}
