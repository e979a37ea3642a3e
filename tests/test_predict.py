"""`predict` keeps every row in its place, and `generate` writes what transformers would."""

import csv
import json
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import write_jsonl
from task_helpers import TASKS, trained
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig

import lmnb
from lmnb.command import main
from lmnb.exporting.tables import write_table

TEXTS = ["a b", "", "=1+1", "a text that is far longer than the block of the run", None, 'я, "так"\nні']


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("classifier"))
        return trained("label", max_steps=20, lr=0.01)


@pytest.mark.parametrize("task", TASKS)
def test_every_row_comes_back_in_order_in_every_format(task):
    run, data = trained(task), write_jsonl("new.jsonl", [{"id": n, "text": text} for n, text in enumerate(TEXTS)])
    frame = lmnb.predict(run, data)
    assert frame["id"].tolist() == list(range(6)) and frame["prediction"].isna().tolist() == [
        not text for text in TEXTS
    ]
    assert task == "tags" or frame["truncated"].tolist() == [False, None, False, True, None, False]
    assert lmnb.predict(run, TEXTS)["prediction"].equals(frame["prediction"])
    for name, read in [
        ("a.jsonl.gz", lambda path: pd.read_json(path, lines=True)),
        ("a.parquet", pd.read_parquet),
        ("a.csv", pd.read_csv),
    ]:
        assert (path := lmnb.predict(run, data, name)) == Path(name).absolute()
        assert list(saved := read(path)) == list(frame) and saved["id"].tolist() == list(range(6))
        assert saved["text"][5] == TEXTS[5] and saved["text"][2] == "'" * name.endswith("csv") + "=1+1"


def test_an_answer_does_not_depend_on_its_neighbours_or_on_what_was_cut(classifier):
    texts = [text for text in TEXTS if text]
    alone = pd.concat([lmnb.predict(classifier, [text[:22]]) for text in texts])
    assert lmnb.predict(classifier, texts)["score_a"].tolist() == pytest.approx(alone["score_a"].tolist(), abs=1e-5)


def test_a_dataframe_keeps_its_index_and_its_own_prediction(classifier):
    frame = pd.DataFrame({"text": ["a", "b"], "when": pd.to_datetime(["2020-01-01", None])}, index=[9, 4])
    found = lmnb.predict(classifier, frame)
    assert found[list(frame)].equals(frame) and lmnb.predict(classifier, frame["text"]).index.tolist() == [9, 4]
    assert lmnb.predict(classifier, found.assign(prediction="old"))["input_prediction"].tolist() == ["old"] * 2
    assert list(lmnb.predict(classifier, [])) == list(found)[2:]


def test_lines_broken_rows_and_all_splits_keep_their_places(classifier):
    Path("lines.txt").write_text("one\n\n\nfour\n")
    assert lmnb.predict(classifier, "lines.txt")["text"].tolist() == ["one", "", "", "four"]
    Path("broken.jsonl").write_text('{"text": "a"}\n{"te\n{"text": "b"}\n')
    assert lmnb.predict(classifier, "broken.jsonl", on_error="skip")["prediction"].isna().tolist() == [
        False,
        True,
        False,
    ]
    files = [write_jsonl(f"{split}.jsonl", [split]) for split in ("train", "test")]
    assert lmnb.predict(classifier, files)[["text", "source_file"]].values.tolist() == [
        ["train", files[0]],
        ["test", files[1]],
    ]


def test_the_columns_of_training_are_used_again():
    rows = [{"a": f"x{n}", "b": f"y{n}", "long": "much more text " * 5, "score": n} for n in range(20)]
    run = trained("number", data=write_jsonl("pairs.jsonl", rows), text_column="a", pair_column="b")
    as_pairs = lmnb.predict(run, [(row["a"], row["b"]) for row in rows])
    assert lmnb.predict(run.path / "model", "pairs.jsonl")["prediction"].equals(as_pairs["prediction"])


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_writing_holds_only_a_piece_at_a_time(name):
    def peak(pieces):
        tracemalloc.start()
        write_table(Path(name), ([{"text": f"{n} " * 200} for n in range(200)] for _ in range(pieces)), [])
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(40) < 1.5 * peak(4)


def test_the_commands(classifier, capsys):
    write_jsonl("new.jsonl", [{"text": "a", "path": "x", "failures": 1}])
    assert main(["predict", str(classifier.path), "new.jsonl"]) == 0
    assert json.loads(capsys.readouterr().out)["prediction"] in "abc"
    assert main(["predict", str(classifier.path), "new.jsonl", "--out", "out.csv"]) == 0
    assert capsys.readouterr().out == "out.csv\n" and len([*csv.reader(Path("out.csv").read_text().splitlines())]) == 2
    run = trained("completion")
    capsys.readouterr()
    assert main(["generate", str(run.path), "none", "1", "--max-new-tokens", "1"]) == 0
    assert capsys.readouterr().out.count("\n") >= 3


PROMPTS = ["a", "some more", "x y", "a prompt of quite another length", "b"]


def saved(family, **settings):
    """A model whose large random weights make each token depend on all before it."""
    run = trained("output" if family in ("bart", "t5") else "completion", family, block_size=48, max_steps=1)
    model = (AutoModelForSeq2SeqLM if family in ("bart", "t5") else AutoModelForCausalLM).from_pretrained(
        run.path / "model"
    )
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data.normal_()
    model.generation_config = GenerationConfig.from_dict(model.generation_config.to_dict() | settings)
    model.save_pretrained("wild")
    (tokenizer := AutoTokenizer.from_pretrained(run.path / "model")).save_pretrained("wild")
    return model, tokenizer


@pytest.mark.parametrize(
    "family, settings", [("gpt2", {}), ("llama", {}), ("bart", {}), ("t5", {}), ("gpt2", {"repetition_penalty": 9.0})]
)
def test_greedy_text_is_that_of_transformers_for_each_prompt_alone(family, settings):
    model, tokenizer = saved(family, **settings)
    theirs = []
    for prompt in PROMPTS:
        ids = tokenizer(prompt, return_tensors="pt")["input_ids"]
        found = model.generate(ids, max_new_tokens=10)[0, 1 if model.config.is_encoder_decoder else ids.shape[1] :]
        theirs.append(tokenizer.decode(found, skip_special_tokens=True))
    assert lmnb.generate("wild", PROMPTS, max_new_tokens=10) == theirs and any(theirs)


def test_a_seed_fixes_the_samples_whatever_the_batches_and_leaves_torch_alone():
    run = trained("completion")
    state, drawn = torch.get_rng_state(), {"model": run, "prompts": PROMPTS, "temperature": 1, "max_new_tokens": 8}
    first = lmnb.generate(**drawn, seed=3)
    assert torch.get_rng_state().equal(state)
    assert first == lmnb.generate(**drawn, seed=3, micro_batch_size=2) != lmnb.generate(**drawn, seed=4)


def test_a_prompt_that_leaves_little_room_does_not_shorten_the_others():
    saved("gpt2", eos_token_id=1)
    alone = lmnb.generate("wild", "a", max_new_tokens=20)
    assert lmnb.generate("wild", ["x" * 1020, "x" * 2000, "a"], max_new_tokens=20)[2:] == alone
