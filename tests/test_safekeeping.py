"""Training destroys nothing, leaks no secret, notices damage, and says when a run is bad."""

import errno
import http.server
import json
import os
import shutil
import threading
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
from helpers import ROOT, model_file, weights, write_jsonl
from hypothesis import given
from hypothesis import strategies as st

import lmnb
from lmnb.errors import redact
from lmnb.options import TrainOptions

PROJECT = ROOT / "tests/fixtures/c56e4d6"


@pytest.fixture
def train(texts):
    """A run of a few milliseconds a step."""
    shutil.copytree(PROJECT / "tokenizer", "tokenizer")
    write_jsonl("text.jsonl", texts[:30])
    brief = {"block_size": 16, "batch_size": 4, "max_steps": 4, "precision": "fp32", "val_fraction": 0.1}
    return partial(lmnb.train, model=model_file("causal"), data="text.jsonl", tokenizer="tokenizer", out="run", **brief)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("failure", [{"max_minutes": 1e-9}, {"lr": 1e30, "max_grad_norm": 0}])
def test_an_overwritten_run_stays_until_its_replacement_is_finished(train, failure):
    train()
    mine = [Path(name) for name in ("run/notes.txt", "run/model/model.onnx", "run/checkpoints/step-00000004/a.txt")]
    for path in mine:
        path.write_text("mine")
    before = contents("run")
    with pytest.raises(lmnb.LmnbError) if "lr" in failure else nullcontext():
        train(seed=1, overwrite=True, **failure)
    assert contents("run").items() > before.items() and lmnb.Run("run").finished

    run = train(seed=1, overwrite=True)
    assert run.path.samefile("run") and weights(run) == weights(train(seed=1, out="whole"))
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert sorted(os.listdir("run")) == sorted([*os.listdir("whole"), "notes.txt"])


@pytest.mark.parametrize("start", ["run", "run/model", "run/checkpoints/step-00000004"])
@pytest.mark.slow
def test_a_run_is_continued_in_place_and_keeps_what_it_started_from(train, start):
    first = weights(train())
    whole = train(model=start, out="whole")
    assert not train(model=start, overwrite=True, max_minutes=1e-9).finished and weights("run") == first

    run = train(model=start, overwrite=True)
    assert weights(run) == weights(whole) != first == weights("run/previous-run")
    assert lmnb.reproduce(run).identical


def test_a_kill_while_the_runs_change_places_is_completed_by_the_same_call(train, monkeypatch):
    train()
    rename = Path.rename
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "rename", lambda old, new: 1 / 0 if old.match(".incoming/model") else rename(old, new))
        train(seed=1, overwrite=True)
    assert not Path("run/run.json").exists()
    assert weights(train(seed=1, overwrite=True)) == weights(train(seed=1, out="whole"))


@pytest.mark.parametrize(
    "damage", [lambda log: log[:200], lambda log: log[:150] + bytes(200) + log[350:], lambda _: b""]
)
@pytest.mark.parametrize("older_checkpoint", [False, True])
def test_a_damaged_log_costs_neither_the_scores_nor_the_weights(train, damage, older_checkpoint, capsys):
    whole = train()
    expected = weights(whole), whole.record["scores"]
    shutil.rmtree("run/model")
    Path("run/run.json").write_text(json.dumps(whole.record | {"status": "running", "scores": {}}))
    Path("run/metrics.jsonl").write_bytes(damage(Path("run/metrics.jsonl").read_bytes()))
    if older_checkpoint:
        state = Path("run/checkpoints/step-00000004/state.json")
        state.write_text(json.dumps(json.loads(state.read_text()) | {"metrics": None}))

    run = train()
    assert (weights(run), run.record["scores"]) == expected
    assert "metrics.jsonl has lost" in capsys.readouterr().err and "has lost" in run.record["notes"][-1]


def test_a_full_disk_at_any_write_gets_the_usual_message_and_the_run_goes_on(train, monkeypatch):
    expected, sync = weights(train(out="whole", save_every=2)), os.fsync
    for count in range(1000):
        calls = iter(range(1000))

        def failing(descriptor, calls=calls, count=count):
            if next(calls) == count:
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", failing)
            try:
                run = train(save_every=2)
                break
            except lmnb.LmnbError as error:
                assert "Free some space" in str(error)
    assert count > 5 and weights(run) == expected


def test_the_best_checkpoint_is_kept_between_saves_and_can_be_scored(train, capsys):
    write_jsonl("few.jsonl", ["one two three four five six seven"] * 20)
    write_jsonl("other.jsonl", ["seven one five three two six four"] * 3)
    run = train(
        data="few.jsonl",
        val_data="other.jsonl",
        lr=0.02,
        max_steps=60,
        schedule="constant",
        eval_every=5,
        keep_checkpoints=1,
    )
    losses = run.metrics.set_index("step")["val_loss"]
    best = f"checkpoints/step-{losses.idxmin():08d}"
    assert 0 < losses.idxmin() < 60 and len(os.listdir("run/checkpoints")) == 2
    assert best in capsys.readouterr().err and best in run._repr_html_() and best in run.record["notes"][-1]
    scores = [lmnb.evaluate(model, "other.jsonl", block_size=16, stride=15)["loss"] for model in (f"run/{best}", run)]
    assert scores[0] < scores[1]


def test_a_run_that_diverged_says_so_everywhere_and_a_sound_one_says_nothing(train, capsys):
    assert train(out="sound").notes == [] and "Warning" not in capsys.readouterr().err
    run = train(lr=1, max_steps=8)
    places = [capsys.readouterr().err, run._repr_html_(), str(run.record["notes"])]
    train(lr=1, max_steps=8)
    places += [Path("run/model/README.md").read_text(), capsys.readouterr().err]
    assert ["Training diverged" in place for place in places] == [True] * 5


def test_training_a_run_further_without_data_says_what_it_trains_on(train, capsys):
    first = train()
    run = lmnb.train(str(first.path), block_size=16, max_steps=1, val_fraction=0)
    assert "trains on Python's own documentation" in capsys.readouterr().err
    assert "Python's own documentation" in run.record["notes"][0]


@given(
    st.text("ab'\" &=?#@/:;*()%\\é,.", max_size=12),
    st.text("a@ :'") | st.text("a/ :?#"),
    st.sampled_from(["{}", "{!r}"]),
)
def test_no_part_of_a_query_or_password_survives(junk, password, form):
    url = f"https://me:s{password}SECRET@example.org/a.txt?name={junk}&Signature=SECRET{junk}"
    TrainOptions(data=[url])
    shown = redact(f"Cannot read {form.format(url)}. Really? Yes.")
    assert "SECRET" not in shown and shown.endswith(". Really? Yes.")


def test_a_signed_link_reaches_no_file_and_no_message(train, capsys):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Quiet) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        link = f"""http://me:SECRET@127.0.0.1:{server.server_port}/%s?as=UTF-8''a "b c"&Signature=SECRET"""
        run = train(data=link % "text.jsonl")
        mixed = train(data=json.dumps({link % "text.jsonl": 1, "text.jsonl": 2}), out="mixed")
        with pytest.raises(lmnb.LmnbError) as caught:
            train(data=link % "absent.jsonl", out="absent")
        server.shutdown()
    assert run.record["data"]["manifest"]["documents_read"] == 30
    assert "SECRET" not in "".join([*capsys.readouterr(), str(caught.value), run._repr_html_(), repr(mixed.settings())])
    assert [path for path, content in contents(".").items() if b"SECRET" in content + bytes(path)] == []


def test_a_diverged_run_warns_when_stopped_or_continued_and_costs_no_model(train, capsys):
    sound = weights(train())
    assert train(lr=10, max_steps=8, overwrite=True).finished and weights("run/previous-run") == sound
    assert "guessing scores" in train(model="run", out="further").notes[0]

    capsys.readouterr()
    for _ in range(5):
        train(lr=1, max_steps=8, out="stopped", max_minutes=1e-9)
    assert "Training diverged" in capsys.readouterr().err


def test_a_damaged_configuration_of_a_finished_run_is_noticed(train):
    train()
    os.truncate("run/model/tokenizer.json", 100)
    with pytest.raises(lmnb.LmnbError, match="tokenizer.json is not as the run saved it"):
        train()
