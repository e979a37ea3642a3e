"""Tiny trained models of every family, a text in another language, and a run that is cut short."""

import json
import random
from pathlib import Path

import pytest
from helpers import ROOT, SHAPES, weights, write_jsonl

import lmnb

BRIEF = {"block_size": 16, "batch_size": 4, "max_steps": 2, "precision": "fp32"}
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
# The configuration, the tokenizer and the objective of each.
FAMILIES = {
    "gpt2": (SHAPES["causal"], "bpe", "causal"),
    "llama": ({"model_type": "llama", "intermediate_size": 32, "tie_word_embeddings": False}, "bpe", "causal"),
    "bert": (SHAPES["mlm"], "wordpiece", "mlm"),
    "roberta": ({"model_type": "roberta", "intermediate_size": 32}, "bpe", "mlm"),
    "electra": ({"model_type": "electra", "intermediate_size": 32, "embedding_size": 8}, "wordpiece", "rtd"),
    "bart": (SHAPES["denoise"], "bpe", "denoise"),
    "t5": ({"model_type": "t5", "d_kv": 8, "d_ff": 32, "num_decoder_layers": 1}, "google-t5/t5-small", "auto"),
}


def ukrainian(count=60, seed=0):
    """Documents of words that are drawn from the Ukrainian sample."""
    notes = [json.loads(line)["text"] for line in (ROOT / "data/uk-notes.jsonl").read_text("utf-8").splitlines()]
    words, rng = [word for word in " ".join(notes).split() if word.isalpha()], random.Random(seed)
    return [" ".join(rng.choices(words, k=12)) + "." for _ in range(count)]


def foreign_file(name="uk.jsonl"):
    return write_jsonl(name, [{"text": text, "label": n % 2} for n, text in enumerate(ukrainian())])


class Pretrained(dict):
    """The folder of a finished run of each family on English text, made when it is first asked for."""

    def __init__(self, folder, data):
        self.folder, self.data = folder, data

    def __missing__(self, family):
        fields, tokenizer, objective = FAMILIES[family]
        (config := self.folder / f"{family}.json").write_text(json.dumps(SIZES | fields))
        if "/" not in tokenizer:
            tokenizer = lmnb.train_tokenizer(self.data, tokenizer, 400, self.folder / tokenizer)
        corpus = lmnb.prepare(self.data, tokenizer, self.folder / f"{family}-corpus")
        self[family] = lmnb.train(config, corpus, objective=objective, out=self.folder / family, lr=0.01, **BRIEF).path
        return self[family]


def assert_resumes_exactly(**options):
    """A run that fails in its fifth step goes on to the bits of one that did not. Returns it."""
    from lmnb.training import learner

    options, real = BRIEF | {"max_steps": 6, "save_every": 2} | options, learner.lr_factor
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(learner, "lr_factor", lambda step, *rest: real(step, *rest) if step < 5 else 1 / 0)
        lmnb.train(**options, out="cut")
    resumed, whole = lmnb.train(**options, out="cut"), lmnb.train(**options, out="whole")
    assert resumed.record["resumes"] == [{"step": 4}]
    assert weights(resumed) == weights(whole) and resumed.record["scores"] == whole.record["scores"]
    for path in Path("whole/model").glob("*/*.safetensors"):
        assert path.read_bytes() == Path("cut", *path.parts[1:]).read_bytes()
    return resumed
