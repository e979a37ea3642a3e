"""Small data and tiny models for the tasks."""

import json
from pathlib import Path

from helpers import SHAPES, write_jsonl
from labelled_helpers import bytes_tokenizer
from transformers import AutoTokenizer

import lmnb
from lmnb.dataset.spooled_rows import Example
from lmnb.options import LabelledOptions
from lmnb.targets.building import KINDS
from lmnb.targets.reading import RowStream
from lmnb.text.sources import splits_of

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
FAMILIES = {
    "bert": SHAPES["mlm"],
    "gpt2": SHAPES["causal"],
    "bart": SHAPES["denoise"],
    "llama": {"model_type": "llama", "intermediate_size": 32, "num_key_value_heads": 2},
    "t5": {"model_type": "t5", "d_ff": 32, "d_kv": 8, "num_decoder_layers": 1},
    "modernbert": {"model_type": "modernbert", "intermediate_size": 32},
}
# For each task: the objective, the family of its model, and the row with each number.
TASKS = {
    "number": ("regress", "bert", lambda n: {"text": f"flat {'x' * (n % 7)} {n}", "score": 5000 + 300 * (n % 7)}),
    "labels": ("classify", "bert", lambda n: {"text": f"{'ab'[: n % 3]} {n}", "labels": ["a", "b"][: n % 3]}),
    "label": ("classify", "bert", lambda n: {"text": f"{'abc'[n % 3] * (1 + n % 5)} {n}", "label": "abc"[n % 3]}),
    "tags": (
        "tag",
        "bert",
        lambda n: {"tokens": [str(n), "Ab", "Cd", "x"][: 2 + n % 3], "ner_tags": ["O", "B-N", "I-N", "O"][: 2 + n % 3]},
    ),
    "completion": ("complete", "gpt2", lambda n: {"prompt": f"{n} {'ab'[n % 2]}:", "completion": ["yes", "no"][n % 2]}),
    "output": ("complete", "bart", lambda n: {"prompt": f"{n} {'ab'[n % 2]}:", "completion": ["yes", "no"][n % 2]}),
}


def rows_for(task, count=48, start=0):
    return [TASKS[task][2](n) for n in range(start, start + count)]


def tiny(family):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    Path(f"{family}.json").write_text(json.dumps(sizes | FAMILIES[family]))
    return f"{family}.json"


def job(task, family=None, **options):
    """The options of a brief run. Its data is written to the working folder, unless `data` is given."""
    objective, usual, _ = TASKS[task]
    data = {} if "data" in options else {"data": write_jsonl(f"{task}.jsonl", rows_for(task))}
    tokenizer = "bytes" if Path("bytes").exists() else bytes_tokenizer()
    sizes = {"block_size": 24, "batch_size": 8, "max_steps": 2, "precision": "fp32", "val_fraction": 0.2}
    return {"model": tiny(family or usual), "objective": objective, "tokenizer": tokenizer} | data | sizes | options


def trained(task, family=None, **options):
    return lmnb.train(**job(task, family, **options))


def chat_tokenizer(template=TEMPLATE, folder="chatty"):
    tokenizer = AutoTokenizer.from_pretrained(bytes_tokenizer(folder, framed=False))
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return folder


def chat(*texts):
    return [{"role": ["user", "assistant"][n % 2], "content": text} for n, text in enumerate(texts)]


def example(text="", target=None, parts=None):
    return Example(text, None, "", {}, "", target, parts)


def read(task, data, **options):
    """The examples that are kept of `data`, and the stream that read them."""
    stream = RowStream(reader := KINDS[task].reader, LabelledOptions(**options))
    sources = splits_of(data, stream.options)["train"]
    sources = [reader.adapt(source, stream.options) for source in sources] if reader.adapt else sources
    return [row for rows in stream.kept(sources) for row in rows], stream


def targets(task, data, **options):
    return [row.target for row in read(task, data, **options)[0]]
