"""The errors of the tasks, of `predict` and of `generate`: each is met, and its advice is followed."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import refused, write_jsonl
from labelled_helpers import bytes_tokenizer, prepared
from task_helpers import TEMPLATE, chat, chat_tokenizer, job, rows_for, targets, trained
from transformers import AutoModelForSequenceClassification, AutoTokenizer, GPT2LMHeadModel

import lmnb
from lmnb.objectives.classification import Classification


def frame(task, **columns):
    return pd.DataFrame(rows_for(task)).assign(**columns)


def test_columns_that_are_ambiguous_or_missing():
    with refused("and either could be meant", 'label_column="score"'):
        targets("number", frame("number", label=1))
    assert targets("number", frame("number", label=1), label_column="score")[0] == 5000
    with refused("that holds the ", "has no column of numbers", "rent"):
        targets("number", renamed := frame("number").rename(columns={"score": "rent"}))
    assert targets("number", renamed, label_column="rent")[0] == 5000


def test_targets_with_nothing_to_learn():
    with refused("Every training row has the number "):
        prepared(data := frame("number", score=0.1, rent=range(48)), objective="regress")
    assert prepared(data, objective="regress", label_column="rent")
    with refused("No row has any label"):
        prepared(data := frame("labels", labels=[[]] * 48, tags=frame("labels")["labels"]), multi_label=True)
    assert prepared(data, multi_label=True, label_column="tags").record["labels"] == ["a", "b"]


def test_a_test_file_with_other_labels():
    with refused("split shares no label with train"):
        prepared(frame("labels"), test_data=frame("labels", labels=[["x", "y"]] * 48))
    assert "test" in prepared(frame("labels"), test_data=frame("labels", labels=[["a", "b"]] * 48))


def test_options_and_objectives_that_do_not_fit():
    with refused("has no part in it"):
        prepared(frame("number"), objective="regress", label_names="a,b")
    with refused("Rows cannot be prepared for the objective", "regress"):
        prepared(frame("number"), objective="regres")
    rows = prepared(frame("number"), objective="regress")
    with refused("and this objective and model need "):
        trained("tags", data=rows, val_fraction=None)
    run = trained("tags")
    with refused("and the model gives "):
        lmnb.evaluate(run, rows)
    with refused("was trained for the objective"):
        lmnb.evaluate(run, objective="regress")
    assert lmnb.evaluate(run)["objective"] == "tag"


def test_an_objective_of_your_own_for_one_label():
    class Mine(Classification):
        pass

    with refused("learns one label a row, and the rows have several"):
        trained("labels", objective=Mine)
    assert trained("labels", objective=Mine, exact_labels=True).finished


def test_data_for_a_task_that_was_not_asked_for():
    chats = write_jsonl("chats.jsonl", [{"messages": chat(f"q{n}", "a")} for n in range(20)])
    with pytest.raises(lmnb.LmnbError, match='pass objective="complete"'):
        trained("completion", data=chats, objective="auto")
    assert trained("completion", objective="auto", prompt_column="prompt").record["settings"]["objective"] == "complete"


def test_a_tokenizer_without_an_end():
    with refused("has no token to end a completion with"):
        trained("completion", tokenizer=bytes_tokenizer("endless", False, ("pad",)))
    assert trained("completion").finished


def test_chats_and_their_templates():
    def prepare(tokenizer, first="user"):
        rows = [{"messages": [{"role": first, "content": "q"}, *chat("", "a")[1:]]}]
        return prepared(pd.DataFrame(rows), objective="complete", tokenizer=tokenizer, val_fraction=0)

    with refused("has no chat template to write messages with"):
        prepare(bytes_tokenizer())
    strict = chat_tokenizer("{{ raise_exception('Who?') if messages[0].role != 'user' else '' }}" + TEMPLATE, "strict")
    with refused("The chat template refuses the chat", "Who?"):
        prepare(strict, "narrator")
    assert prepare(strict)
    with refused("opens a reply in one way"):
        prepare(chat_tokenizer(TEMPLATE.replace("<s>assistant", "<s>bot"), "odd"))
    with refused("An encoder-decoder does not read chats"):
        trained("output", data=pd.DataFrame({"messages": [chat(f"q{n}", "a") for n in range(20)]}))
    assert trained("output").finished


def test_rows_that_cannot_be_scored():
    run = trained("tags")
    with refused("is a corpus, and has nothing to hold answers against"):
        lmnb.evaluate(run, lmnb.prepare(write_jsonl("t.jsonl", ["a", "b"]), "bytes", val_fraction=0))
    with refused("has both an input and a target"):
        lmnb.evaluate(run, frame("tags", ner_tags=None))
    other = frame("tags", ner_tags=[[tag.replace("N", "name") for tag in row["ner_tags"]] for row in rows_for("tags")])
    with refused("The data's labels are ", "B-N, I-N, O"):
        lmnb.evaluate(run, other)
    assert lmnb.evaluate(run, other, data_labels="B-name,I-name,O")["loss"] == lmnb.evaluate(run, frame("tags"))["loss"]


def test_what_predict_needs():
    run = trained("number")
    with refused("There is no model to use"):
        lmnb.predict(data=["a"])
    with refused("There is nothing to predict for"):
        lmnb.predict(run)
    with refused("is not a name for a table"):
        lmnb.predict(run, ["a"], "out.xlsx")
    Path("out.csv").write_text("mine")
    with refused("is there already. Choose another out"):
        lmnb.predict(run, ["a"], "out.csv")
    assert Path("out.csv").read_text() == "mine"
    assert len(pd.read_csv(lmnb.predict(run, ["a"], "out.csv", overwrite=True))) == 1


def test_a_model_without_answers(small):
    with refused("has been trained for no task"):
        lmnb.predict(masked := lmnb.train(**small), ["a"])
    run = lmnb.train(**job("number", model=masked, tokenizer=None))
    assert len(lmnb.predict(run, ["a"])) == 1
    model = AutoModelForSequenceClassification.from_pretrained(run.path / "model")
    model.classifier.bias.data.fill_(torch.nan)
    model.save_pretrained("diverged"), AutoTokenizer.from_pretrained(run.path / "model").save_pretrained("diverged")
    with refused("The model gives scores that are not finite"):
        lmnb.predict("diverged", ["a"], "out.csv")
    assert not Path("out.csv").exists()
    with refused("and writes no text"):
        lmnb.generate(run, "a")


def test_what_generate_needs(monkeypatch):
    run = trained("completion")
    for prompts in (None, "\ud83d", [1], [{"content": "a"}], pd.DataFrame({"prompt": ["a"]})):
        with refused("prompts must be a text"):
            lmnb.generate(run, prompts)
    with refused("top_p is for drawing tokens"):
        lmnb.generate(run, "a", top_p=0.9)
    assert len(lmnb.generate(run, "a", top_p=0.9, temperature=1)) == 1
    monkeypatch.setattr(GPT2LMHeadModel, "prepare_inputs_for_generation", lambda self: None)
    with refused("transformers cannot write with this "):
        lmnb.generate(run, "a")


def test_a_word_on_each_row():
    table = pd.DataFrame({"sentence": [n // 3 for n in range(30)], "words": "Ab", "tags": ["O", "B-N"] * 15})
    with refused("Each row has a single word"):
        prepared(table, objective="tag")
    assert prepared(table.groupby("sentence").agg(list), objective="tag", val_fraction=0)


@pytest.mark.parametrize("task", ["tags", "number", "completion"])
def test_pairs_for_a_model_of_single_texts(task):
    with refused("A tuple of two is a pair of texts"):
        lmnb.predict(run := trained(task), [("a", "b")])
    assert len(lmnb.predict(run, [["a", "b"]] if task == "tags" else ["a"])) == 1


def test_hidden_scores_and_another_scheme_of_tags():
    with refused("has both an input and a target"):
        lmnb.evaluate(trained("number"), frame("number", score=-1))
    single = [[tag.replace("I-", "E-") for tag in row["ner_tags"]] for row in rows_for("tags")]
    assert "count as missed" not in str(lmnb.evaluate(trained("tags"), frame("tags", ner_tags=single))["notes"])
