"""Minimal pairs, against a plain scorer and as users' tables hold them."""

import gzip
import json

import pandas as pd
import pytest
import torch
import transformers
from helpers import write_jsonl

import lmnb
from lmnb.command import main

PAIRS = [
    ("The class is called.", "The class are called.", "verb"),
    ("These objects were made.", "These objects was made.", "verb"),
    ("An iterator stops by itself.", "An iterator stops by themselves.", "reflexive"),
    ("A name is bound.", "Bound name a is.", "order"),
    ("It ends.", "It ends.", "order"),
]
TABLE = pd.DataFrame(PAIRS, columns=["good", "bad", "phenomenon"])


def causal_loss(model, tokenizer, text):
    ids = torch.tensor([[tokenizer.eos_token_id, *tokenizer(text).input_ids]])
    return model(ids, labels=ids).loss.item() * (ids.numel() - 1)


def masked_loss(model, tokenizer, text):
    """Each token is hidden in turn, together with the rest of its word."""
    encoded, total = tokenizer(text), 0
    for place, word in enumerate(words := encoded.word_ids()):
        if word is not None:
            ids = [
                tokenizer.mask_token_id if n >= place and words[n] == word else i
                for n, i in enumerate(encoded.input_ids)
            ]
            total -= model(torch.tensor([ids])).logits[0, place].log_softmax(0)[encoded.input_ids[place]].item()
    return total


@pytest.mark.parametrize("family, auto, plain", [("gpt2", "CausalLM", causal_loss), ("bert", "MaskedLM", masked_loss)])
def test_the_scores_are_a_plain_scorer_s(family, auto, plain, pretrained):
    folder = pretrained[family] / "model"
    model = getattr(transformers, f"AutoModelFor{auto}").from_pretrained(folder)
    losses = [[plain(model, transformers.AutoTokenizer.from_pretrained(folder), s) for s in pair[:2]] for pair in PAIRS]
    points = pd.Series([0.5 if good == bad else float(good < bad) for good, bad in losses])
    found = lmnb.evaluate(pretrained[family], TABLE, objective="pairs")

    assert found.losses.ravel().tolist() == pytest.approx(sum(losses, []), rel=1e-5)
    assert (found["accuracy"], found["ties"]) == (points.mean(), 1)
    assert {name: g["accuracy"] for name, g in found["groups"].items()} == points.groupby(
        TABLE.phenomenon
    ).mean().to_dict()
    assert found["baselines"].keys() == {"chance", "token frequencies"}


def test_blimp_s_folder_a_spreadsheet_and_named_columns_give_the_same(pretrained, tmp_path, capsys):
    (tmp_path / "data").mkdir()
    for term, rows in TABLE.groupby("phenomenon"):
        more = {"field": "syntax", "linguistics_term": term, "UID": f"{term}_1", "simple_LM_method": True}
        write_jsonl(
            f"data/{term}_1.jsonl", [{"sentence_good": g, "sentence_bad": b, **more} for g, b, _ in rows.values]
        )
    TABLE[["bad", "phenomenon", "good"]].rename(columns=str.title).to_excel("pairs.xlsx", index=False)
    TABLE.set_axis(["так", "ні", "явище"], axis=1).to_csv("own.csv", sep=";", index=False, encoding="utf-8-sig")
    expected = lmnb.evaluate(pretrained["gpt2"], TABLE, objective="pairs")["groups"]

    for data in ("data", "pairs.xlsx"):
        assert lmnb.evaluate(pretrained["gpt2"], data, objective="pairs")["groups"] == expected
    named = ["--text-column=так", "--pair-column=ні", "--group-column=явище"]
    capsys.readouterr()
    assert main(["evaluate", str(pretrained["gpt2"]), "--data=own.csv", "--objective=pairs", *named]) == 0
    assert json.loads(capsys.readouterr().out)["groups"] == expected


def test_sentences_and_groups_stay_text_in_the_report(pretrained):
    table = pd.DataFrame([("<b>a long and rare sentence</b>", "a", "<i>$x_$")], columns=TABLE.columns)
    found = lmnb.evaluate(pretrained["gpt2"], table, objective="pairs")
    shown = found._repr_html_() + found.hardest._repr_html_()
    assert "&lt;b&gt;a long" in shown and "&lt;i&gt;" in shown and "<i>" not in shown
    found.plot().savefig("groups.png")


@pytest.mark.slow
def test_a_published_model_prefers_blimp_s_good_sentences(corpora):
    with gzip.open(corpora / "blimp-sample.jsonl.gz") as file:
        rows = list(map(json.loads, file))[::50]
    found = lmnb.evaluate("distilbert/distilgpt2", write_jsonl("blimp.jsonl", rows), objective="pairs")
    assert found["accuracy_interval"][0] > 0.6 and len(found["groups"]) >= 12
