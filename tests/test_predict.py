"""`predict` keeps every row in its place, and `generate` writes what transformers would."""

import csv
import json
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import write_jsonl
from task_helpers import TASKS, chat, chat_tokenizer, trained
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


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx", "a.parquet"])
@pytest.mark.parametrize("columns", [["text"], ["text", "note"]])
def test_blank_rows_of_a_table_keep_their_places(classifier, name, columns):
    frame = pd.DataFrame(dict.fromkeys(columns, [None, "one", None, None, "two"]))
    write = {"xlsx": frame.to_excel, "parquet": frame.to_parquet}.get(name[2:], frame.to_csv)
    write(name, index=False, **{"sep": "\t"} if name == "a.tsv" else {})
    assert lmnb.predict(classifier, name)["prediction"].notna().tolist() == frame["text"].notna().tolist()


def test_an_empty_line_is_a_row_only_within_a_single_column(classifier):
    Path("one.csv").write_bytes(b"text\r\n\r\na\r\n\r\nb\r\n\r\n")
    Path("two.csv").write_bytes(b"id,text\r\r\n1,a\r\r\n2,b\r\r\n")
    assert [lmnb.predict(classifier, name)["text"].tolist() for name in ("one.csv", "two.csv")] == [
        ["", "a", "", "b"],
        ["a", "b"],
    ]


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.txt", "Ab Cd\nx Ab\n"),
        ("a.tsv", "id\treview\n1\tAb Cd\n2\tx Ab\n"),
        ("b.txt", "Ab B-N\nCd I-N\n\nx O\nAb B-N\n"),
        ("c.txt", "Ab\nCd\n\nx\nAb\n"),
        ("a.conll", "Ab\tq\nCd\tq\n\nx\tq\nAb\tq\n"),
    ],
)
def test_a_tagger_tells_sentences_from_conll(name, text):
    Path(name).write_text(text)
    run = trained("tags")
    assert [list(map(str.strip, words)) for words in lmnb.predict(run, name)["words"]] == [["Ab", "Cd"], ["x", "Ab"]]


def test_a_second_text_is_used_or_missed_aloud(capsys):
    rows = [{"question": f"q{n}", "context": "c", "answer": "a"} for n in range(20)]
    run = trained("completion", data=write_jsonl("qa.jsonl", rows), pair_column="context", block_size=16)
    assert lmnb.predict(run, [("q", "c" * 30), ("q", "c")])["truncated"].tolist() == [True, False]
    capsys.readouterr()
    lmnb.predict(run, [{"question": "q"}])
    assert '"context" followed the prompt' in "".join(capsys.readouterr())


def test_a_classifier_of_guessed_pairs_takes_tuples():
    rows = [{"sentence1": f"a{n}", "sentence2": f"b{n}", "label": n % 2} for n in range(20)]
    run = trained("label", data=write_jsonl("pairs.jsonl", rows))
    assert lmnb.predict(run, [("a1", "b1")])["score_1"][0] == lmnb.predict(run, rows[1:2])["score_1"][0]


@pytest.mark.parametrize("offset, precision", [(2000, "bf16"), (2**22, "fp32")])
def test_numbers_far_from_zero_keep_their_differences(offset, precision):
    rows = [{"text": f"{'x' * (n % 7)} {n}", "score": offset + n % 7 / 100} for n in range(48)]
    run = trained("number", data=write_jsonl("far.jsonl", rows), max_steps=60, lr=0.01)
    assert lmnb.evaluate(run, "far.jsonl", precision=precision)["pearson"] > 0.8


def test_a_published_model_reads_special_tokens_in_a_prompt_as_transformers_does():
    name, prompt = "google-t5/t5-small", "The <extra_id_0> barked at the postman."
    tokenizer = AutoTokenizer.from_pretrained(name)
    ids = AutoModelForSeq2SeqLM.from_pretrained(name).generate(**tokenizer(prompt, return_tensors="pt"), max_length=7)
    ours = lmnb.generate(name, prompt, max_new_tokens=6)
    assert ours == tokenizer.batch_decode(ids, skip_special_tokens=True)
    assert ours != lmnb.generate(name, prompt, max_new_tokens=6, special_tokens="text")


def test_one_chat_is_one_row_and_a_chat_model_scores_a_bare_prompt_as_a_message():
    chats = [{"messages": chat(f"q{n}", "a")} for n in range(20)]
    run = trained("completion", data=write_jsonl("chats.jsonl", chats), tokenizer=chat_tokenizer(), block_size=48)
    assert len(lmnb.predict(run, chat("q", "a", "more"), max_new_tokens=1)) == 1
    bare = pd.DataFrame({"prompt": [f"q{n}" for n in range(20)], "completion": "a"})
    assert len({lmnb.evaluate(run, data, max_new_tokens=1)["loss"] for data in (bare, "chats.jsonl")}) == 1
