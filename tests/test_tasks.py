"""Every task goes through the one loop, and gives a model that transformers uses as lmnb does."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import forked, learner_for, weights, write_jsonl
from sacrebleu import corpus_chrf
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import f1_score, matthews_corrcoef
from sklearn.preprocessing import MultiLabelBinarizer
from task_helpers import TASKS, chat, chat_tokenizer, job, rows_for, trained
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

import lmnb
from lmnb.objectives import objective as objectives
from lmnb.objectives.objective import on_device
from lmnb.objectives.several_labels import MultiLabel
from lmnb.scores.entities import entities

NEW = [task for task in TASKS if task != "label"]
MORE = [("number", "gpt2"), ("number", "bart"), ("labels", "t5"), ("tags", "modernbert"), ("tags", "gpt2")]
MORE += [("completion", "llama"), ("output", "t5")]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A function that gives, for a task, a run that has learnt something."""
    folder, found = tmp_path_factory.mktemp("tasks"), {}

    def run(task):
        if task not in found:
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(folder)
                test = folder / write_jsonl(f"{task}-test.jsonl", rows_for(task, 30, 100))
                found[task] = trained(task, test_data=test, max_steps=150, lr=0.01, save_every=75), test
        return found[task]

    return run


@pytest.mark.parametrize("task, family", [*((task, None) for task in NEW), *MORE])
def test_loss_and_gradients_are_the_stock_head_s(task, family):
    learner = learner_for(**job(task, family))
    model, objective = learner.model.eval(), learner.objective
    batch = on_device(arrays := objective.fixed_batch(6), learner.device)
    batch.pop("token_type_ids", None)
    losses = objective.loss(model, batch)[0] / objective.predictions(arrays), model(**batch).loss
    ours, theirs = (torch.autograd.grad(loss, [*model.parameters()], materialize_grads=True) for loss in losses)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("task", NEW)
@pytest.mark.slow
def test_killed_in_a_checkpoint_a_run_resumes_to_the_same_bits(task):
    options = job(task, max_steps=12, save_every=4, eval_every=12)
    code = (
        "import os, lmnb; from lmnb.training import checkpoints as c; real = c.save_file\n"
        "c.save_file = lambda t, path: os.kill(os.getpid(), 9) if '00012' in str(path) else real(t, path)\n"
        f"lmnb.train(**{options}, out='run')"
    )
    assert forked(code) == -signal.SIGKILL
    resumed, whole = (lmnb.train(**options, out=out) for out in ("run", "whole"))
    assert resumed.record["resumes"] == [{"step": 8}] and weights(resumed) == weights(whole)
    assert resumed.record["scores"] == whole.record["scores"]


def scores_by_hand(task, table):
    given = table["prediction"].tolist()
    if task == "number":
        correlations = {"pearson": pearsonr(table["score"], given)[0], "spearman": spearmanr(table["score"], given)[0]}
        return correlations | {"mse": ((table["score"] - given) ** 2).mean()}
    if task == "label":
        return {"matthews": matthews_corrcoef(table["label"], given), "accuracy": (table["label"] == given).mean()}
    if task == "labels":
        both = [MultiLabelBinarizer(classes=["a", "b"]).fit_transform(some) for some in (table["labels"], given)]
        return {f"{mean}_f1": f1_score(*both, average=mean) for mean in ("micro", "macro")}
    if task == "tags":
        true, found = (
            {(n, *e) for n, tags in enumerate(some) for e in entities(tags)} for some in (table["ner_tags"], given)
        )
        return {"entity_f1": 2 * len(true & found) / (len(true) + len(found))}
    return {
        "exact_match": (table["completion"] == given).mean(),
        "chrf": corpus_chrf(given, [list(table["completion"])]).score,
    }


@pytest.mark.parametrize("task", TASKS)
def test_the_run_evaluate_and_predict_agree(task, runs):
    run, test = runs(task)
    scored, stored = lmnb.evaluate(run, test), lmnb.evaluate(run, split="test")
    shutil.copytree(run.path / "model", "alone")
    for name, value in (by_hand := scores_by_hand(task, lmnb.predict("alone", test))).items():
        assert [scored[name], stored[name], run.record["scores"][f"test_{name}"]] == pytest.approx(
            [value] * 3, rel=1e-4
        )
        assert scored[f"{name}_interval"][0] <= scored[name] <= scored[f"{name}_interval"][1]
    assert lmnb.evaluate(run)["loss"] == pytest.approx(run.record["scores"]["val_loss"], rel=1e-3)
    assert run.record["scores"]["val_loss"] < 0.8 * run.metrics["val_loss"][0]
    assert len(scored["baselines"]) == len(run.record["baselines"]) == 2 and scored["verdict"] and run.record["verdict"]
    assert json.dumps(scored, allow_nan=False) and scored.plot()._repr_png_() and run.plot()._repr_png_()
    assert bool(scored.by_label()) == bool(run.by_label()) == (task in ("label", "labels", "tags"))
    assert by_hand.keys() <= {*lmnb.compare([run], test).table}


@pytest.mark.parametrize("task", TASKS)
def test_the_worst_mistake_has_its_own_text_and_line(task, runs):
    rows, (run, _) = rows_for(task, 20, 2), runs(task)
    wrong = {"score": 0, "labels": ["b"], "label": "c", "ner_tags": ["I-N", "O"], "completion": "zzzz"}
    rows[4] |= {name: value for name, value in wrong.items() if name in rows[4]}
    texts = [row.get("text") or row.get("prompt") or " ".join(row["tokens"]) for row in rows]
    worst = lmnb.evaluate(run, write_jsonl("new.jsonl", rows)).hardest.rows
    assert {(row["where"], row["text"]) for row in worst} <= {(f"new.jsonl:{n}", t) for n, t in enumerate(texts, 1)}
    assert "new.jsonl:5" in [row["where"] for row in worst] and worst == sorted(worst, key=lambda row: -row["loss"])
    for mistake in run.mistakes()[-1].rows:
        assert mistake["text"].split(":")[0].split().count(str(99 + int(mistake["where"].rpartition(":")[2])))


def test_a_regressor_answers_on_the_user_s_scale_everywhere(runs):
    run, test = runs("number")
    ours = lmnb.predict(run, test)
    theirs = pipeline("text-classification", run.path / "model")(ours["text"].tolist())
    assert ours["prediction"].tolist() == pytest.approx([found["score"] for found in theirs], rel=1e-5)
    assert abs(ours["prediction"] - ours["score"]).mean() < 400
    last = lmnb.predict(run.path / "checkpoints/step-00000150", test)
    assert last["prediction"].tolist() == pytest.approx(ours["prediction"].tolist(), rel=1e-5)
    for start in (run, run.path / "checkpoints/step-00000150"):
        again = trained("number", model=start, tokenizer=None, objective="auto", lr=1e-9)
        assert again.metrics["val_loss"][0] == pytest.approx(run.record["scores"]["val_loss"], rel=1e-3)


def test_a_decoder_without_a_bias_regresses_too():
    run = trained("number", "gpt2", max_steps=40, lr=0.01)
    (theirs,), ours = pipeline("text-classification", run.path / "model")("flat 1"), lmnb.predict(run, ["flat 1"])
    assert ours["prediction"][0] == pytest.approx(theirs["score"], rel=1e-4) and 4000 < theirs["score"] < 8000


def test_the_threshold_comes_from_validation_alone_and_is_saved(runs):
    run, _ = runs("labels")
    other = write_jsonl("other.jsonl", [row | {"labels": ["a", "b"]} for row in rows_for("labels", 30, 100)])
    again = trained("labels", test_data=other, max_steps=150, lr=0.01)
    saved = [json.loads((each.path / "model/config.json").read_text())["lmnb"]["threshold"] for each in (run, again)]
    assert saved[0] == saved[1] == run.record["examples"]["threshold"] == lmnb.evaluate(run)["threshold"]
    shutil.copytree(run.path / "model", "strict")
    Path("strict/config.json").write_text(
        json.dumps(json.loads(Path("strict/config.json").read_text()) | {"lmnb": {"threshold": 1}})
    )
    found, strict = (lmnb.predict(model, rows_for("labels")) for model in (run, "strict"))
    wanted = [[name for name in "ab" if row[f"score_{name}"] >= saved[0]] for _, row in found.iterrows()]
    assert found["prediction"].tolist() == wanted and any(wanted) and not any(strict["prediction"])
    theirs = pipeline("text-classification", run.path / "model", top_k=None)(["ab 2"])[0]
    assert {f["label"]: f["score"] for f in theirs} == pytest.approx(
        {n: lmnb.predict(run, ["ab 2"])[f"score_{n}"][0] for n in "ab"}
    )


def test_a_long_sentence_is_scored_to_its_last_word(runs):
    run, _ = runs("tags")
    row = {"tokens": ["1", "Ab", "Cd", "x"] * 50, "ner_tags": ["O", "B-N", "I-N", "O"] * 50}
    assert lmnb.evaluate(run, write_jsonl("long.jsonl", [row]))["by_label"]["N"]["support"] == 50
    assert len(lmnb.predict(run, [row])["prediction"][0]) == 200


def test_the_end_token_is_learnt_where_it_is_the_padding_token():
    from labelled_helpers import bytes_tokenizer

    run = trained("completion", tokenizer=bytes_tokenizer("bare", False, ("eos",)), max_steps=150, lr=0.01)
    found = lmnb.predict(run, ["200 a:", "7 b:"])
    assert found["finished"].all() and {*found["prediction"]} <= {"yes", "no"}
    theirs = pipeline("text-generation", run.path / "model")("200 a:", return_full_text=False)
    assert theirs[0]["generated_text"] == found["prediction"][0]


def test_an_encoder_decoder_writes_the_same_without_lmnb(runs):
    run, _ = runs("output")
    tokenizer, model = (auto.from_pretrained(run.path / "model") for auto in (AutoTokenizer, AutoModelForSeq2SeqLM))
    theirs = tokenizer.decode(model.generate(**tokenizer("3 b:", return_tensors="pt"))[0], skip_special_tokens=True)
    assert lmnb.generate(run, "3 b:") == [theirs] and theirs in ("yes", "no")


def test_a_chat_model_answers_in_its_template():
    data = write_jsonl("chats.jsonl", [{"messages": chat(f"q{n}", "hm", "so?", "hm")} for n in range(30)])
    run = trained("completion", data=data, tokenizer=chat_tokenizer(), block_size=64, max_steps=60, lr=0.01)
    theirs = pipeline("text-generation", run.path / "model")(chat("q77"))[0]["generated_text"][-1]["content"]
    assert lmnb.generate(run, ["q77", chat("q77")]) == [theirs] * 2 == ["hm"] * 2
    assert run.record["scores"]["val_exact_match"] == 1


@pytest.mark.parametrize("task", NEW)
def test_a_prepared_dataset_says_its_task(task):
    options = job(task)
    tokenizer = trained(task).path / "model" if task == "output" else options["tokenizer"]
    rows = lmnb.prepare_labelled(options["data"], tokenizer, objective=options["objective"], max_length=24)
    run = lmnb.train(options["model"], rows, max_steps=1, batch_size=4)
    assert run.record["settings"]["objective"] == options["objective"] and run.record["settings"]["target"] == task


@pytest.mark.parametrize("task", NEW)
def test_the_captured_step_learns_what_the_eager_one_does(task, graphs):
    captured, eager = (trained(task, max_steps=4, cuda_graphs=on, out=str(on)) for on in (True, False))
    assert captured.execution[-1]["path"] != "eager"
    assert np.allclose(captured.metrics["loss"][1:], eager.metrics["loss"][1:], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("task", NEW)
def test_sweeps_replays_adapters_and_two_processes(task, runs):
    study = lmnb.sweep(**job(task), grid={"lr": [0.001, 0.01]})
    assert len(study.groups) == 2 and not study.failures and lmnb.reproduce(study.runs[0]).identical
    adapted = trained(task, model=runs(task)[0], tokenizer=None, lora=2, gradient_checkpointing=True)
    assert lmnb.evaluate(adapted)["loss"] == pytest.approx(adapted.record["scores"]["val_loss"], rel=1e-3)
    assert trained(task, devices=2).record["scores"].keys() == study.runs[0].record["scores"].keys()


@pytest.mark.slow
def test_a_published_tagger_finds_the_entities_of_its_pipeline(corpora):
    from task_helpers import read

    texts = [row.text for row in read("tags", corpora / "wnut17-dev.conll.gz")[0][:150]]
    theirs = pipeline("token-classification", "dslim/bert-base-NER", aggregation_strategy="first")(texts, batch_size=8)
    ours = lmnb.predict("dslim/bert-base-NER", texts)["entities"]
    assert sum(map(len, theirs)) > 50
    assert [[(e["type"], e["start"], e["end"]) for e in found] for found in ours] == [
        [(e["entity_group"], e["start"], e["end"]) for e in found] for found in theirs
    ]


def test_an_objective_of_ones_own_for_several_labels_takes_no_single_labels(monkeypatch):
    monkeypatch.setattr(objectives, "OBJECTIVES", {})

    class Own(MultiLabel):
        name = "classify"

    config = AutoConfig.for_model("bert")
    assert objectives.for_target("labels", config, "bert") is Own
    assert objectives.for_target("label", config, "bert").target_kind() == "label"
