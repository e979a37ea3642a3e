"""A run of the first release that a correction touches is not reused, and an unfinished one goes on as it began."""

import json
import shutil
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from helpers import ROOT, model_file, weights, write_jsonl

import lmnb
from lmnb.training.run import RUNS, Run

PROJECT = ROOT / "tests/fixtures/c56e4d6"
BRIEF = {"block_size": 16, "batch_size": 4, "max_steps": 3, "precision": "fp32"}


@contextmanager
def first_release():
    """Runs begin at revision 1, and train without the corrections."""
    from lmnb.training import running

    make = running.make_learner
    old = type("Old", (), {"as_released": True, "resolved": {}})
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(RUNS), "corrections", ())
        patch.setattr(running, "make_learner", lambda job, start, earlier: make(job, start, earlier or old))
        yield


def tokenizer(template=None, pad="<pad>"):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    pieces = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if template:
        core.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", 1)])
    named = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": pad}
    PreTrainedTokenizerFast(tokenizer_object=core, **named).save_pretrained("tokenizer")
    return "tokenizer"


def without_bos():
    return {"model": model_file("causal"), "tokenizer": tokenizer("<s> $A"), "data": PROJECT / "days.jsonl"}


def frozen_separator():
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    Path("llama.json").write_text(json.dumps({"model_type": "llama", **shape}))
    return {"model": "llama.json", "tokenizer": tokenizer(pad="</s>"), "data": PROJECT / "days.jsonl"}


def swapped_head():
    for name, labels in (("first", ["Good", "bad"]), ("second", ["Bad", "good"])):
        write_jsonl(f"{name}.jsonl", [{"text": f"text {n}", "label": labels[n % 2]} for n in range(20)])
    lmnb.train(model_file("classify"), "first.jsonl", tokenizer=tokenizer(), objective="classify", out="start", **BRIEF)
    return {"model": "start", "data": "second.jsonl"}


@pytest.mark.parametrize("case, fault", [(without_bos, "BOS"), (frozen_separator, "separator"), (swapped_head, "head")])
def test_a_run_with_a_corrected_fault(case, fault, capsys):
    train = partial(lmnb.train, **case(), **BRIEF)
    with first_release():
        old = train()
        train(out="stopped", max_minutes=1e-9)

    assert fault in " ".join(Run(old.path).notes)
    with pytest.raises(lmnb.LmnbError, match=f"an earlier lmnb.*{fault}"):
        train(out=old.path)
    new = train()
    assert new.path != old.path and weights(new) != weights(old) and train().path == new.path

    capsys.readouterr()
    resumed = train(out="stopped")
    assert weights(resumed) == weights(old)
    assert "goes on as it began" in capsys.readouterr().err and "as it began" in resumed.record["notes"][0]


@pytest.mark.parametrize("objective, name", [("causal", "days.jsonl"), ("classify", "reviews.tsv")])
@pytest.mark.parametrize("out", [None, "run"])
def test_an_unfinished_run_keeps_its_data_when_that_would_be_prepared_otherwise(objective, name, out, monkeypatch):
    shutil.copy(PROJECT / name, ".")
    train = partial(lmnb.train, model_file(objective), name, tokenizer=tokenizer(), objective=objective, **BRIEF)
    with first_release():
        whole, stopped = train(out="whole"), train(out=out, max_minutes=1e-9)
        train(out="edited", max_minutes=1e-9)

    with monkeypatch.context() as patch:
        patch.setattr("lmnb.training.setup.find_any", lambda *_: pytest.fail("the data was prepared again"))
        resumed = train(out=out)
    assert resumed.path == stopped.path and weights(resumed) == weights(whole)

    Path(name).write_bytes(b"".join(Path(name).read_bytes().splitlines(True)[:-1]))
    with pytest.raises(lmnb.LmnbError, match="the data is not the same"):
        train(out="edited")


def test_weights_that_expect_bos_and_a_tokenizer_that_lacks_it():
    first = lmnb.train(**without_bos(), **BRIEF)
    further = partial(lmnb.train, first, PROJECT / "days.jsonl", **BRIEF)
    assert "expects BOS" in further(tokenizer=tokenizer()).notes[0]
    assert "BOS" not in str(further().notes)
