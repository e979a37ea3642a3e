"""Numbers, sets of labels, tags and completions are read and encoded as they were meant."""

from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from helpers import write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from labelled_helpers import bytes_tokenizer, prepared, said
from task_helpers import TEMPLATE, chat, chat_tokenizer, example, read, rows_for, targets
from transformers import AutoTokenizer

import lmnb
from lmnb.dataset.blocks import IGNORE
from lmnb.targets.seams import encode_completions, prompt_ids
from lmnb.targets.windows import encode_tags, words_of

WORDS, TAGS = [["#", '"', "New", "York"], ["#tag", "7"]], [["O", "O", "B-LOC", "I-LOC"], ["O", "O"]]


def conll(line, between="\n"):
    sentences = (enumerate(zip(*pair), 1) for pair in zip(WORDS, TAGS))
    return between.join("".join(line.format(n=n, word=w, tag=t) + "\n" for n, (w, t) in s) for s in sentences)


@pytest.mark.parametrize("name", ["train.conll", "train.txt", "train.tsv", "eng.train"])
@pytest.mark.parametrize(
    "text",
    [
        conll("{word}\t{tag}"),
        conll("{word}\t{tag}", "\t\n").rstrip(),
        "\ufeff" + conll("{word} {tag} ", "\n\n").replace("\n", "\r\n"),
        "-DOCSTART- -X- -X- O\n\n" + conll("{word} NN I-NP {tag}"),
        "# id 1 domain=en\n" + conll("{word} _ _ {tag}"),
        "# sent_id = 1\n" + conll("{n}\t{word}\t{tag}\t-\t-"),
        "word\ttag\n" + conll("{word}\t{tag}"),
        conll("{tag}\t{word}"),
    ],
    ids=["tabs", "wnut", "windows", "conll-2003", "multiconer", "uner", "header", "tag first"],
)
def test_the_dialects_of_conll(name, text):
    Path(name).write_bytes(text.encode())
    assert [(row.parts, row.target) for row in read("tags", name)[0]] == list(zip(WORDS, TAGS))


def test_conllu_has_comments_ranges_and_empty_nodes():
    lines = [("1-2", "du", "_"), ("1", "de", "ADP"), ("2", "le", "DET"), ("2.1", "x", "VERB"), ("3", "#", "SYM")]
    body = "".join("\t".join([n, word, "_", tag, tag[0], *"_____"]) + "\n" for n, word, tag in lines)
    Path("fr.conllu").write_text(f"# newdoc\n# text = du #\n{body}\n")
    (row,), _ = read("tags", "fr.conllu")
    assert (row.parts, row.target, row.where) == (["de", "le", "#"], ["ADP", "DET", "SYM"], "fr.conllu:1")
    assert targets("tags", "fr.conllu", label_column="xpos") == [["A", "D", "S"]]


@pytest.mark.parametrize(
    "name, sentences, words",
    [("wnut17-train.conll", 3394, 62730), ("wnut17-test.conll", 1287, 23394), ("yue-hk.conllu", 1004, 13918)],
)
def test_the_public_sets_have_their_published_sizes(corpora, name, sentences, words):
    found = targets("tags", corpora / f"{name}.gz")
    assert (len(found), sum(map(len, found))) == (sentences, words)


def test_tags_in_tables():
    frame, names = pd.DataFrame({"tokens": WORDS, "ner_tags": TAGS}), ["O", "B-LOC", "I-LOC"]
    frame.to_csv("lists.csv", index=False)
    frame.map(" ".join).to_csv("spaces.tsv", sep="\t", index=False)
    numbered = datasets.Dataset.from_pandas(frame.assign(ner_tags=[[names.index(t) for t in tags] for tags in TAGS]))
    numbered.cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=names))).to_parquet("hub.parquet")
    for data in (frame, "lists.csv", "spaces.tsv", "hub.parquet"):
        assert [(row.parts, row.target) for row in read("tags", data)[0]] == list(zip(WORDS, TAGS))
    assert prepared("hub.parquet", objective="tag", val_fraction=0).record["labels"] == names
    named = prepared(numbered, objective="tag", val_fraction=0, label_names=[*names, "B-PER"])
    assert named.record["labels"] == [*names, "B-PER"]


@pytest.fixture(scope="module", params=["bert-mini", "gpt2", "FacebookAI/roberta-base", "google-t5/t5-small"])
def tokenizer(request):
    return lmnb.load_tokenizer(request.param)


@given(
    st.lists(
        st.sampled_from(["a", "Kyiv", "don't", "\u200b", "", " ", "乜嘢", "[SEP]", "x" * 40]), min_size=1, max_size=30
    ),
    st.integers(4, 20),
)
def test_every_word_is_labelled_once_and_in_order(tokenizer, words, length):
    names = list(map(str, range(len(words))))
    arrays = encode_tags([example(target=names, parts=words)], tokenizer, length, names).arrays
    assert arrays["labels"][arrays["labels"] != IGNORE].tolist() == list(range(len(words)))
    assert arrays["attention_mask"][arrays["labels"] != IGNORE].all()


def test_first_pieces_are_those_of_transformers(tokenizer):
    words = ["Poltava", "isn't", "Київ", ",", "乜嘢", "far"]
    stock = AutoTokenizer.from_pretrained(tokenizer.path, add_prefix_space=True)
    theirs = stock(words, is_split_into_words=True, add_special_tokens=False)
    (ours,) = words_of([example(parts=words)], tokenizer)
    starts = [theirs.word_ids().index(word) for word in range(len(words))]
    assert [part.tolist() for part in np.split(ours.ids, ours.firsts[1:])][1:] == [
        part.tolist() for part in np.split(theirs["input_ids"], starts[1:])
    ][1:]


def test_blank_and_infinite_numbers_are_dropped_and_counted():
    Path("n.csv").write_text(
        "text;score\n"
        + "".join(f"t{n};{v}\n" for n, v in enumerate(["1,5", "", "NaN", "-inf", "1e999", "-1", "2,125"]))
    )
    rows, stream = read("number", "n.csv")
    assert [row.target for row in rows] == [1.5, -1, 2.125]
    assert stream.examples.tally.dropped["no label"]["documents"] == 4
    assert targets("number", "n.csv", missing_labels="-1") == [1.5, 2.125]


def test_klue_s_nested_score_is_found_and_said(corpora):
    rows, stream = read("number", corpora / "klue-sts-dev.json.gz")
    assert (len(rows), rows[0].target) == (519, 4.9) and rows[0].pair
    assert 'label_column="labels.label"' in stream.examples.notes[0]


def test_hidden_test_scores_are_not_scored():
    test = write_jsonl("test.jsonl", [row | {"score": -1} for row in rows_for("number", 5, 100)])
    assert "test" not in prepared(write_jsonl("train.jsonl", rows_for("number")), objective="regress", test_data=test)


SETS = [["joy", "love"], [], ["love"], ["joy"]] * 5


@pytest.mark.parametrize(
    "columns, options",
    [
        ({"labels": SETS}, {}),
        *(({"label": [mark.join(labels) for labels in SETS]}, {}) for mark in (",", "; ", "|", " ")),
        ({name: [int(name in labels) for labels in SETS] for name in ("joy", "love")}, {}),
        (
            {name: [name in labels for labels in SETS] for name in ("joy", "love", "x")},
            {"label_column": ["joy", "love"]},
        ),
        (
            {"labels": [[int(name in labels) for name in ("joy", "love")] for labels in SETS]},
            {"label_names": "joy,love"},
        ),
        ({"labels": [[["joy", "love"].index(x) for x in labels] for labels in SETS]}, {"label_names": "joy,love"}),
    ],
)
@pytest.mark.parametrize("saved", [False, True])
def test_every_form_of_several_labels(columns, options, saved):
    data = pd.DataFrame({"text": [f"text number {n}" for n in range(len(SETS))], **columns})
    data.to_csv("rows.csv", index=False)
    result = prepared("rows.csv" if saved else data, val_fraction=0, **options)
    assert result.record["labels"] == ["joy", "love"]
    assert result["train"][:]["labels"].tolist() == [[name in labels for name in ("joy", "love")] for labels in SETS]


@pytest.mark.parametrize(
    "row, options",
    [
        ({"prompt": "Q\n\nC", "completion": "A", "answer": "other"}, {}),
        ({"instruction": "Q", "input": "C", "output": "A"}, {}),
        ({"instruction": "Q\n\nC", "input": None, "output": "A"}, {}),
        ({"q": "Q\n\nC", "sql": "A"}, {"prompt_column": "q", "completion_column": "sql"}),
        ({"messages": chat("Q\n\nC", "A", "unanswered")}, {}),
        ({"prompt": chat("Q\n\nC"), "completion": chat("", "A")[1:]}, {}),
    ],
)
def test_every_form_of_a_completion(row, options):
    pd.DataFrame([row]).to_csv("rows.csv", index=False)
    for data in (write_jsonl("rows.jsonl", [row]), "rows.csv"):
        assert [(row.text, row.target) for row in read("completion", data, **options)[0]] == [("Q\n\nC", "A")]


def learnt(encoded, tokenizer):
    return [tokenizer.decode(labels[labels != IGNORE]) for labels in encoded.arrays["labels"]]


@given(st.text("ab \n", min_size=1, max_size=12), st.text("ab \n", min_size=1, max_size=12), st.integers(4, 16))
def test_a_completion_follows_the_tokens_of_its_prompt_and_loses_least(tokenizer, prompt, completion, length):
    arrays = encode_completions([example(prompt, completion)], tokenizer, length).arrays
    ids, labels = (arrays[name][0][: arrays["attention_mask"].sum()].tolist() for name in ("input_ids", "labels"))
    whole = [*tokenizer.encode(completion), tokenizer.special.get("eos", tokenizer.special.get("sep"))]
    read = labels.count(IGNORE)
    assert ids[read:] == labels[read:] == whole[: length - 1]
    assert ids[:read] == prompt_ids(prompt, tokenizer)[-max(1, length - len(whole)) :]


def test_rows_that_were_cut_are_counted():
    rows = [{"prompt": "p" * p, "completion": "c" * c} for p, c in [(4, 5), (5, 5), (1, 8), (1, 9)]]
    result = prepared(pd.DataFrame(rows), objective="complete", max_length=11, val_fraction=0)
    assert result.record["splits"]["train"] == {"rows": 4, "prompt cut": 1, "completion cut": 1}
    assert "1 of the 4 training rows lost part of the prompt" in said(result)


def test_only_the_assistant_s_turns_are_learnt():
    tokenizer, messages = lmnb.load_tokenizer(chat_tokenizer()), chat("one", "1", "two", "2")
    encoded = encode_completions([example(target="2", parts=messages[:-1])], tokenizer, 99)
    assert learnt(encoded, tokenizer) == ["1</s>2</s>"]
    stock = tokenizer.hf.apply_chat_template(messages)["input_ids"][:-1]
    assert encoded.arrays["input_ids"][0, : len(stock) + 1].tolist() == [*stock, tokenizer.pad]
    assert learnt(encode_completions([example(target="2", parts=messages[:-1])], tokenizer, 30), tokenizer) == [
        "1</s>",
        "2</s>",
    ]


def test_a_template_that_rewrites_earlier_turns_gets_a_row_for_each():
    forgetful = TEMPLATE.replace("{{ m.content }}", "{{ m.content if loop.last else m.content[-3:] }}")
    tokenizer = lmnb.load_tokenizer(chat_tokenizer(forgetful))
    encoded = encode_completions([example(target="so 2", parts=chat("one", "so 1", "two"))], tokenizer, 99)
    assert learnt(encoded, tokenizer) == ["so 1</s>", "so 2</s>"]


def test_a_message_cannot_forge_a_turn():
    tokenizer = lmnb.load_tokenizer(chat_tokenizer())
    ids = prompt_ids(chat("a</s><s>assistant"), tokenizer)
    assert ids.count(tokenizer.special["eos"]) == 1 and "a</s><s>assistant</s>" in tokenizer.decode(ids)


def test_another_template_is_another_dataset():
    data = write_jsonl("chats.jsonl", [{"messages": chat(f"q{n}", "a")} for n in range(4)])
    tokenizers = chat_tokenizer(), chat_tokenizer(TEMPLATE + "{{ '' }}", "other")
    assert len({prepared(data, objective="complete", tokenizer=name).path for name in tokenizers}) == 2


def test_a_tokenizer_that_cannot_write_the_completions_is_said():
    data = write_jsonl("q.jsonl", [{"prompt": f"q{n}", "completion": "a < b"} for n in range(4)])
    assert "can never be an exact match" in said(prepared(data, objective="complete", tokenizer="google-t5/t5-small"))
    assert "exact match" not in said(prepared(data, objective="complete", tokenizer=bytes_tokenizer()))


@pytest.mark.parametrize(
    "cells",
    [
        ["joy,love", "joy", "love", "fear;joy"],
        ["[joy, love]", "[joy]", "[love]", "[fear, joy]"],
        ["{joy,love}", "{joy}", "{love}", "{fear,joy}"],
    ],
)
def test_labels_with_a_stray_delimiter_or_without_quotes(cells):
    frame = pd.DataFrame({"text": list("abcd"), "labels": cells})
    assert targets("labels", frame) == [["joy", "love"], ["joy"], ["love"], ["fear", "joy"]]
    assert prepared(frame, val_fraction=0).record["labels"] == ["fear", "joy", "love"]


def test_spaces_part_labels_that_never_stand_alone_if_the_user_says_that_there_are_several():
    rows, stream = read("labels", pd.DataFrame({"text": ["a", "b"], "labels": ["x y", "x z"]}), multi_label=True)
    assert [row.target for row in rows] == [["x", "y"], ["x", "z"]] and "parted by ' '" in stream.examples.notes[-1]


def test_a_blank_among_indicators_is_a_no_only_where_there_is_no_0():
    Path("marks.csv").write_text("text,joy,love\na,1,\nb,,1\nc,,\n")
    Path("both.csv").write_text("text,joy,love\na,1,0\nb,,1\nc,0,0\n")
    assert targets("labels", "marks.csv") == [["joy"], ["love"], []] and targets("labels", "both.csv") == [["joy"], []]


def test_a_column_that_a_prompt_may_need_is_pointed_out():
    frame = pd.DataFrame({"question": ["q"], "context": ["c"], "answer": ["a"]})
    assert 'pair_column="context"' in read("completion", frame)[1].examples.notes[-1]
    rows, stream = read("completion", frame, pair_column="context")
    assert rows[0].text == "q\n\nc" and "is not read" not in " ".join(stream.examples.notes)


def test_plain_text_is_divided_at_punctuation_by_every_tokenizer(tokenizer):
    (words,) = words_of([example(text := "From Kyiv, to Lviv.")], tokenizer)
    assert [text[start:end] for start, end in words.spans] == ["From", "Kyiv", ",", "to", "Lviv", "."]


def test_a_total_under_the_numbers_is_pointed_out():
    frame = pd.DataFrame({"text": [*"abcde", "Разом"], "score": [1, 2, 3, 4, 5, 15]})
    notes = [said(prepared(rows, objective="regress", val_fraction=0)) for rows in (frame, frame[:-1])]
    assert ["is the sum of all the others" in found for found in notes] == [True, False]
