"""Scores equal those of plain transformers loops."""

import gzip
import json
import math
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from helpers import command, model_file, outputs, papermill, write_jsonl
from pytest import approx, raises
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

import lmnb
from lmnb import LmnbError


@torch.no_grad()
def plain_loss(folder, texts, size, stride):
    """The sliding window of transformers' perplexity guide, summed over tokens."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder).eval(), AutoTokenizer.from_pretrained(folder)
    end = tokenizer.eos_token_id or tokenizer.sep_token_id
    rows = tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    ids, total, count, done = torch.tensor([[token for row in rows for token in [*row, end]]]), 0.0, 0, 0
    for begin in range(0, ids.shape[1], stride):
        window = ids[:, begin : begin + size]
        labels = window.masked_fill(torch.arange(window.shape[1]) < done - begin, -100)
        scored = int((labels[:, 1:] != -100).sum())
        total, count = total + model(window, labels=labels).loss.item() * scored, count + scored
        if (done := begin + window.shape[1]) == ids.shape[1]:
            return total, count


def trained(objective, corpus, folder, **more):
    sizes = {"block_size": 32, "batch_size": 8, "max_steps": 20, "lr": 0.01, "precision": "fp32", "tf32": False}
    return lmnb.train(model_file(objective, folder), corpus, out=folder / objective, **sizes | more)


@pytest.fixture(scope="module")
def causal(corpus, tmp_path_factory):
    return trained("causal", corpus, tmp_path_factory.mktemp("causal"))


@pytest.mark.parametrize("stride", [1, 7, None, 31])
def test_a_causal_model_scores_every_token_after_the_first_once(stride, causal, texts):
    some = [*texts[:3], "Ще один, with <|endoftext|> and [SEP]."]
    found = lmnb.evaluate(causal, write_jsonl("a.jsonl", [*some, " "]), stride=stride, micro_batch_size=5)
    total, count = plain_loss(causal.path / "model", some, 32, stride or 16)
    assert (found["tokens"], found["documents"], found["bytes"]) == (count, 4, len("".join(some).encode()))
    assert (found["loss"], found["perplexity"]) == approx((total / count, math.exp(total / count)), rel=1e-5)
    assert found["bits_per_byte"] == approx(total / math.log(2) / found["bytes"], rel=1e-5)
    assert "Not scored: 1 document, empty." in found["notes"] and json.loads(json.dumps(found)) == found


@pytest.mark.slow
def test_gpt2_on_wikitext(corpora):
    with gzip.open(corpora / "wikitext2-test.jsonl.gz", "rt", encoding="utf-8") as file:
        some = [json.loads(next(file))["text"][:1200] for _ in range(2)]
    found, (total, count) = (
        lmnb.evaluate("gpt2", write_jsonl("a.jsonl", some), 256, 192),
        plain_loss("gpt2", some, 256, 192),
    )
    assert (found["tokens"], found["loss"]) == (count, approx(total / count, abs=1e-5))


def test_a_corpus_means_its_validation_and_a_run_what_it_held_out(causal, corpus):
    found = lmnb.evaluate(causal, corpus, stride=32)
    assert found["tokens"] == len(corpus.tokens("val")) - 1 and found == lmnb.evaluate(causal, stride=32)
    assert lmnb.evaluate(causal.path / "model", corpus.path / "val.bin", stride=32)["loss"] == found["loss"]
    shutil.copy(corpus.path / "val.bin", "bare.bin")
    assert lmnb.evaluate(causal, "bare.bin", stride=32)["loss"] == approx(found["loss"])
    assert found["loss_interval"][0] < found["loss"] < found["loss_interval"][1]


def test_the_hardest_document_and_its_colours(causal, texts):
    odd = "<script>zebra quokka $x$ marmalade</script> " * 3
    found = lmnb.evaluate(causal, write_jsonl("a.jsonl", [*texts[:25], odd, *texts[25:30]]))
    assert found.hardest.rows[0]["document"] == 25 and "zebra" in found.coloured._repr_html_()
    assert "<script" not in found.coloured._repr_html_() + found.hardest._repr_html_()


def test_documents_scored_apart_do_not_depend_on_their_neighbours(causal, texts):
    def total(name, some):
        found = lmnb.evaluate(causal, write_jsonl(name, some), packing="documents")
        return found["loss"] * found["tokens"]

    assert total("ab.jsonl", texts[:2]) == approx(total("a.jsonl", texts[:1]) + total("b.jsonl", texts[1:2]))


@pytest.mark.parametrize("objective, more", [("mlm", {}), ("mlm", {"packing": "documents"}), ("denoise", {})])
def test_the_other_tasks_give_the_validation_scores_of_training(objective, more, corpus, tmp_path):
    found = lmnb.evaluate(run := trained(objective, corpus, tmp_path, **more))
    assert found["loss"] == approx(run.record["scores"]["val_loss"], rel=1e-5)
    assert found["accuracy"] == approx(run.record["scores"]["val_accuracy"], abs=0.005)
    assert found.samples.rows and ("pseudo_perplexity" in found) == (objective == "mlm")


def test_masks_are_fifteen_percent_whatever_the_run_had(corpus, tmp_path):
    found = lmnb.evaluate(
        trained("mlm", corpus, tmp_path, mask_rate=0.5, whole_words=True), block_size=128, pseudo_tokens=0
    )
    assert found["tokens"] == approx(0.15 * len(corpus.tokens("val")), rel=0.05) and "pseudo_perplexity" not in found


def test_a_classifier_from_the_hub_agrees_with_its_pipeline():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    rows = {"A delight.": 1, "Dull and far too long.": 0, "I loved it.": 0, "Superb acting.": 1, "No label": None}
    frame = pd.DataFrame({"text": list(rows), "label": list(rows.values())})
    found, answers = lmnb.evaluate(name, frame), pipeline("text-classification", name)(list(rows)[:4], top_k=None)
    chances = [
        {a["label"]: a["score"] for a in row}[["NEGATIVE", "POSITIVE"][n]] for row, n in zip(answers, rows.values())
    ]
    assert found["loss"] == approx(F.nll_loss(torch.tensor(chances).log()[:, None], torch.zeros(4).long()).item(), 1e-4)
    assert (found["confusion"], found["accuracy"], found["macro_f1"]) == (
        [[1, 1], [0, 2]],
        0.75,
        approx((2 / 3 + 0.8) / 2),
    )
    assert found.hardest.rows[0]["text"] == "I loved it."
    assert "worse than the 0.69315 of a uniform guess" in found["notes"][0]
    assert found["notes"][-1] == "Not scored: 1 row, no label."

    frame["label"] = ["good", "bad", "bad", "good", None]
    with raises(LmnbError, match="Pass data_labels"):
        lmnb.evaluate(name, frame)
    assert lmnb.evaluate(name, frame, data_labels="bad,good")["confusion"] == found["confusion"]


def test_a_classifier_run_gives_its_own_scores(texts, tmp_path):
    rows = [{"text": text[:80], "label": "long" if len(text) > 250 else "short"} for text in texts]
    asked = {"tokenizer": "bert-mini", "label_column": "label", "test_data": write_jsonl("test.jsonl", rows[150:])}
    run = trained("classify", write_jsonl("train.jsonl", rows[:150]), tmp_path, **asked)
    for split, found in [("val", lmnb.evaluate(run)), ("test", lmnb.evaluate(run, "test.jsonl"))]:
        for name in ("loss", "accuracy", "macro_f1"):
            assert found[name] == approx(run.record["scores"][f"{split}_{name}"], rel=1e-5)
    assert lmnb.evaluate(run, split="test")["confusion"] == run.record["examples"]["confusion"]["counts"]


def test_a_run_is_scored_on_the_columns_and_labels_it_was_trained_with(texts, tmp_path):
    rows = [
        {"text": "Same.", "asked": text[:40], "reply": text[-40:], "stars": 1 + n % 2} for n, text in enumerate(texts)
    ]
    columns = {"text_column": "asked", "pair_column": "reply", "label_column": "stars", "label_names": "bad,good"}
    data = write_jsonl("a.jsonl", rows)
    run = trained("classify", data, tmp_path, tokenizer="bert-mini", test_data=data, **columns)
    assert lmnb.evaluate(run, data)["loss"] == approx(run.record["scores"]["test_loss"], rel=1e-6)
    assert lmnb.compare(run, data).table["loss"][0] == approx(run.record["scores"]["test_loss"], rel=1e-6)
    with raises(LmnbError, match='no column "reply"'):
        lmnb.evaluate(run, write_jsonl("b.jsonl", [{"text": "Alone.", "stars": 1}]))


def test_what_cannot_be_scored_says_why(causal, jsonl):
    for arguments, more, message in [
        (("gpt-mini", jsonl), {}, "no trained weights"),
        (("gpt2",), {}, "Pass data"),
        ((causal, lmnb.prepare(jsonl, "gpt2")), {}, "not the tokenizer of"),
        ((causal, lmnb.prepare(jsonl, "bert-mini", val_fraction=0)), {}, "no validation split"),
        ((causal, jsonl), {"block_size": 5000}, "too long"),
        (("gpt2", jsonl), {"tokenizer": "bert-mini"}, "is not the tokenizer"),
        ((causal, jsonl), {"objective": "mlm"}, "cannot learn"),
        (
            (causal, write_jsonl("a.jsonl", [{"text": "a", "label": 0}])),
            {"objective": "classify"},
            "has no trained score",
        ),
    ]:
        with raises(LmnbError, match=message):
            lmnb.evaluate(*arguments, **more)


@pytest.mark.slow
def test_the_command_prints_json_and_the_notebook_a_report(causal):
    assert json.loads(command("lmnb", "evaluate", causal.path).stdout)["loss"] == approx(lmnb.evaluate(causal)["loss"])
    done = papermill("04_evaluate.ipynb", model=causal.path, stride=8)
    assert done.returncode == 0, done.stderr
    assert (
        all(word in json.dumps(outputs()) for word in ("bits_per_byte", "image/png", "nats"))
        and not Path("runs").exists()
    )


@pytest.mark.gpu
def test_a_gpu_gives_the_same_score_in_half_precision(causal):
    exact = lmnb.evaluate(causal)["loss"]
    assert all(0 < abs(lmnb.evaluate(causal, precision=half)["loss"] - exact) < 0.01 for half in ("bf16", "fp16"))
