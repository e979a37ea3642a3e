"""add_tokens and embeddings="transfer": the tokenizer, the rows of the model, and the run."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from adapting_helpers import BRIEF, FAMILIES, assert_resumes_exactly, foreign_file, ukrainian
from helpers import write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import lmnb
from lmnb.adaptation.adding_tokens import extended
from lmnb.dataset.labelled_storage import SavedSplit
from lmnb.tokenization.loading import load_tokenizer

UNMOVED = BRIEF | {"max_steps": 1, "lr": 1e-30, "allow_unknown": 1}


@pytest.fixture(scope="module")
def gpt2s():
    old = load_tokenizer("gpt2")
    return old, load_tokenizer(extended(old, [*ukrainian(), *["영화가 정말 좋았다 🙂 我哋去飲茶"] * 3], 300))


@given(st.text(st.sampled_from("пасічник до \n\t영화가정말🙂我哋.'sA") | st.characters(codec="utf-8"), max_size=30))
def test_any_text_round_trips_in_no_more_tokens(gpt2s, text):
    old, new = gpt2s
    assert new.decode(new.encode(text)) == text and len(new.encode(text)) <= len(old.encode(text))


@pytest.mark.parametrize("name", ["gpt2", "google-bert/bert-base-cased", "google-t5/t5-small", "facebook/bart-base"])
def test_the_tokens_join_the_tokenizer_s_own_model_and_old_ids_stay(name):
    old, texts = load_tokenizer(name), ukrainian()
    extended(old, texts, 150).save_pretrained("longer")
    new = transformers.AutoTokenizer.from_pretrained("longer")

    assert len(new) == len(old) + 150 and old.hf.get_vocab().items() <= new.get_vocab().items()
    assert new.added_tokens_encoder == old.hf.added_tokens_encoder
    assert set(new.all_special_tokens) == set(old.hf.all_special_tokens)
    assert new("The tide came in.").input_ids == old.hf("The tide came in.").input_ids
    assert sum(len(new.tokenize(text)) for text in texts) < 0.75 * sum(len(old.hf.tokenize(text)) for text in texts)
    for text in texts[:10]:
        ids = new(text, add_special_tokens=False).input_ids
        assert ids == load_tokenizer("longer").encode(text) and new.decode(ids).replace(" .", ".") == text


def test_the_same_text_gives_the_same_tokens(gpt2s):
    first, second = (extended(gpt2s[0], ukrainian(), 200).get_vocab() for _ in range(2))
    assert first == second


@pytest.mark.slow
@pytest.mark.parametrize("file", ["nsmc-train.txt.gz", "uk-gec.jsonl.gz", "yue-hkcancor.jsonl.gz"])
def test_4000_tokens_halve_held_out_text(file, corpora):
    from benchmarks.learning.adapting import shortening

    assert shortening(corpora / file)["share left"] <= 0.5


@pytest.mark.parametrize("held", ["split", "val_data", "exclude", "rows"])
def test_no_token_is_learnt_from_held_out_text(held, pretrained, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # so that the tokens are learnt now
    marks = [f" {a}{b}щ" for a in "бвгдзклм" for b in "нпрст"]
    rows = [{"text": mark * 10, "label": n % 2} for n, mark in enumerate(marks)]
    options = {"val_fraction": 0.2} | ({"objective": "classify"} if held == "rows" else {})
    if held in ("val_data", "exclude"):
        options = {held: write_jsonl("held.jsonl", rows[:8])}
    run = lmnb.train(pretrained["gpt2"], write_jsonl("all.jsonl", rows), add_tokens=500, **options, **BRIEF)

    folder = Path(run.record["data"]["path"])
    if held == "rows":
        train = SavedSplit(str(folder / "train"))
        ids = train.arrays(np.arange(len(train)))["input_ids"].ravel()
    else:
        ids = np.fromfile(folder / "train.bin", "<u2")
    trained = {mark for mark in marks if mark * 2 in run.tokenizer.decode(ids)}
    trained -= set(marks[:8] if held == "val_data" else [])  # their copies are trained on, but give no tokens
    whole = {mark for mark in marks if len(run.tokenizer.encode(mark)) == 1}
    assert len(trained) < 36 and len(whole) > 20 and whole <= trained


def grown(before, after):
    """Each tensor whose shape has changed, before and after, with a token in each row. The others must be equal."""
    old, new = (load_file(Path(run) / "model/model.safetensors") for run in (before, after))
    assert old.keys() == new.keys()
    for name in (name for name in old if old[name].shape == new[name].shape):
        torch.testing.assert_close(new[name], old[name], rtol=0, atol=1e-20)
    changed = [name for name in old if old[name].shape != new[name].shape and "position" not in name]
    return {name: (old[name].squeeze(0), new[name].squeeze(0)) for name in changed}


@pytest.mark.parametrize("family, tensors", [("gpt2", 1), ("llama", 2), ("roberta", 2), ("bart", 2)])
def test_new_rows_are_the_mean_of_their_old_pieces(family, tensors, pretrained):
    run = lmnb.train(pretrained[family], foreign_file(), add_tokens=80, **UNMOVED)
    old, found = lmnb.Run(pretrained[family]).tokenizer, grown(pretrained[family], run)
    model = old.hf.backend_tokenizer.model

    assert len(found) == tensors and len(run.tokenizer) == len(old) + 80
    for before, after in found.values():
        pieces = [[token.id for token in model.tokenize(p)] for p in run.tokenizer.pieces(range(len(old), len(after)))]
        assert min(map(len, pieces)) > 1
        torch.testing.assert_close(after, torch.cat([before, torch.stack([before[ids].mean(0) for ids in pieces])]))


@pytest.mark.parametrize("family, kind", [("bert", "bpe"), ("roberta", "wordpiece"), ("llama", "wordpiece")])
def test_a_transfer_copies_shared_tokens_and_maps_the_special_ones(family, kind, pretrained, jsonl):
    run = lmnb.train(pretrained[family], jsonl, tokenizer=kind, vocab_size=450, embeddings="transfer", **UNMOVED)
    old, new = lmnb.Run(pretrained[family]).tokenizer, run.tokenizer
    pairs = [(old.encode("of the")[-1], new.encode("of the")[-1])]
    pairs += [(old.special[role], new.special[role]) for role in ("pad", "mask")] + [(old.suffix[0], new.suffix[0])]

    assert any(before != after for before, after in pairs) and (found := grown(pretrained[family], run))
    for before, after in found.values():
        torch.testing.assert_close(after[[b for _, b in pairs]], before[[a for a, _ in pairs]], rtol=0, atol=1e-20)


def test_roberta_reads_shared_tokens_as_before_although_its_padding_id_has_moved(pretrained, jsonl):
    options = {"tokenizer": "wordpiece", "vocab_size": 450, "embeddings": "transfer"}
    runs = lmnb.Run(pretrained["roberta"]), lmnb.train(pretrained["roberta"], jsonl, **options, **UNMOVED)
    states = [
        transformers.AutoModel.from_pretrained(run.path / "model")(torch.tensor([run.tokenizer.encode("a the of")[1:]]))
        for run in runs
    ]
    assert runs[0].tokenizer.pad != runs[1].tokenizer.pad
    torch.testing.assert_close(states[0].last_hidden_state, states[1].last_hidden_state)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_added_tokens_resume_and_load_in_plain_transformers(family, pretrained):
    objective = FAMILIES[family][2]
    run = assert_resumes_exactly(model=pretrained[family], data=foreign_file(), objective=objective, add_tokens=150)
    config = json.loads((run.path / "model/config.json").read_text())
    model, info = getattr(transformers, config["architectures"][0]).from_pretrained(
        "cut/model", output_loading_info=True
    )
    tokenizer, text = transformers.AutoTokenizer.from_pretrained("cut/model"), ukrainian()[0]

    assert not any(info.values()) and model.get_input_embeddings().num_embeddings == len(tokenizer)
    assert tokenizer(text, add_special_tokens=False).input_ids == run.tokenizer.encode(text)
    assert [row["vocabulary"] for row in run.record["vocabulary"]] == [len(tokenizer) - 150, *[len(tokenizer)] * 2]
    assert np.isfinite(lmnb.evaluate(run)["loss"])


def test_the_report_gives_the_change_and_a_replay_makes_the_same_model(pretrained):
    run = lmnb.train(pretrained["gpt2"], foreign_file(), add_tokens=150, **BRIEF | {"max_steps": 20, "lr": 0.01})
    old, new, trained = run.record["vocabulary"]

    assert old["tokens a word"] > 2 * new["tokens a word"] == 2 * trained["tokens a word"]
    assert old["bits per byte"] > new["bits per byte"] > trained["bits per byte"]
    assert "bits per byte" in (run.path / "model/README.md").read_text()
    assert lmnb.reproduce(run).identical


def test_a_transfer_resumes_and_fine_tunes(pretrained):
    options = {"tokenizer": "wordpiece", "vocab_size": 300, "embeddings": "transfer", "objective": "classify"}
    run = assert_resumes_exactly(model=pretrained["roberta"], data=foreign_file(), **options)
    assert transformers.pipeline("text-classification", str(run.path / "model"))(ukrainian()[0])[0]["label"] in "01"
