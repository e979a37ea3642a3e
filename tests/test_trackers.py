"""wandb offline, MLflow on a local folder and TensorBoard, and servers on 127.0.0.1 that hang or are dead."""

import gzip
import json
import shutil
import signal
import socket
import struct
import sys
import threading
from collections import defaultdict
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import ROOT, command, flags, model_file, write_jsonl

import lmnb
from lmnb.fingerprints import digest
from lmnb.options import TrainOptions
from lmnb.training import trackers
from lmnb.training.learner import Learner
from lmnb.training.metrics import MetricsLog

PROJECT = ROOT / "tests/fixtures/c56e4d6"


@pytest.fixture(autouse=True)
def private(monkeypatch, tmp_path):
    """No tracker reports to its maker, or writes outside the test's folder."""
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_BASE_URL": "http://127.0.0.1:9"}
    variables |= {f"WANDB_{kind}_DIR": str(tmp_path / "home") for kind in ("CACHE", "CONFIG", "DATA")}
    variables |= {"WANDB_X_DISABLE_STATS": "true", "WANDB_X_DISABLE_META": "true", "WANDB_CONSOLE": "off"}
    variables |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    for name, value in (variables | {"MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri()}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    yield
    if "wandb" in sys.modules:
        sys.modules["wandb"].teardown()


@pytest.fixture
def brief():
    text = {"data": PROJECT / "notes.jsonl", "tokenizer": PROJECT / "tokenizer", "val_fraction": 0.2, "out": "run"}
    return text | {"model": model_file("causal"), "block_size": 16, "batch_size": 4, "max_steps": 6, "save_every": 2}


def crashing(monkeypatch, train, step):
    """Train until a crash in `step`, when the log is ahead of the last checkpoint."""
    plain, add = Learner.step, MetricsLog.add
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "step", lambda self, n, share: plain(self, n, share) if n < step else 1 / 0)
        patch.setattr(MetricsLog, "add", lambda self, row: (add(self, row), self.flush()))
        train()


def losses(run):
    return dict(zip(run.metrics["step"][1:], run.metrics["loss"][1:]))


def mlflow_runs():
    """Each run's name, status and loss curve, the oldest first."""
    from mlflow import MlflowClient

    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("lmnb").experiment_id], order_by=["start_time"])
    curves = ([(m.step, m.value) for m in client.get_metric_history(run.info.run_id, "loss")] for run in runs)
    return [(run.info.run_name, run.info.status, curve) for run, curve in zip(runs, curves)]


def test_mlflow_has_one_run_through_a_stop_a_crash_and_a_move_and_another_after_an_overwrite(brief, monkeypatch):
    train = partial(lmnb.train, **brief, tracker="mlflow")
    train(max_minutes=1e-6)
    assert [status for _, status, _ in mlflow_runs()] == ["KILLED"]
    crashing(monkeypatch, train, 4)
    assert [(status, len(curve)) for _, status, curve in mlflow_runs()] == [("FAILED", 3)]
    shutil.move("run", "moved")
    first = ("run", "FINISHED", list(losses(train(out="moved")).items()))
    assert mlflow_runs() == [first]
    second = ("moved", "FINISHED", list(losses(train(out="moved", seed=7, overwrite=True)).items()))
    assert mlflow_runs() == [first, second] and first[2] != second[2]


def test_a_given_mlflow_run_takes_one_curve_and_an_overwrite_gets_another(brief, monkeypatch):
    from mlflow import MlflowClient

    given = MlflowClient().create_run(MlflowClient().create_experiment("lmnb"), run_name="given")
    monkeypatch.setenv("MLFLOW_RUN_ID", given.info.run_id)
    first = ("given", "FINISHED", list(losses(lmnb.train(**brief, tracker="mlflow")).items()))
    second = ("run", "FINISHED", list(losses(lmnb.train(**brief, tracker="mlflow", seed=7, overwrite=True)).items()))
    assert mlflow_runs() == [first, second]


@pytest.mark.slow
def test_the_scores_of_an_evaluation_that_a_signal_cut_short_arrive_after_the_resume(brief, monkeypatch):
    from mlflow import MlflowClient

    def signalled_in_step_2(self, step, share, plain=Learner.step):
        row = plain(self, step, share)
        if step == 2:
            signal.raise_signal(signal.SIGTERM)
        return row

    train = partial(lmnb.train, **brief, eval_every=2, tracker="mlflow")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="during its evaluation"):
        patch.setattr(Learner, "step", signalled_in_step_2)
        train()
    run, client = train(), MlflowClient()
    assert mlflow_runs() == [("run", "FINISHED", list(losses(run).items()))]
    (logged,) = client.search_runs([client.get_experiment_by_name("lmnb").experiment_id])
    assert [metric.step for metric in client.get_metric_history(logged.info.run_id, "val_loss")] == [0, 2, 4, 6]


@pytest.mark.slow
def test_a_failed_final_save_is_not_finished(brief, monkeypatch):
    monkeypatch.setattr("lmnb.training.running.save_model", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        lmnb.train(**brief, tracker="mlflow")
    assert [status for _, status, _ in mlflow_runs()] == ["FAILED"]


@pytest.mark.slow
def test_mlflow_refuses_a_folder_says_why_and_catches_up(brief, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.delenv("MLFLOW_ALLOW_FILE_STORE")
        crashing(monkeypatch, partial(lmnb.train, **brief, tracker="mlflow"), 4)
    said = capsys.readouterr().err
    assert said.count("The tracker mlflow failed") == 1 and "MLFLOW_ALLOW_FILE_STORE=true" in said
    run = lmnb.train(**brief, tracker="mlflow")
    assert mlflow_runs() == [("run", "FINISHED", list(losses(run).items()))]


def wandb_records(path):
    """The records of a .wandb file: after its header, chunks that do not cross the borders of 32 kB blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, parts = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        _, size, kind = struct.unpack_from("<IHB", content, at)
        parts, at = parts + content[at + 7 : at + 7 + size], at + 7 + size
        at += left if (left := -at % 32768) < 7 else 0
        if kind in (1, 4):  # a whole record, or the last chunk of one
            yield Record.FromString(parts)
            parts = b""


def wandb_sessions(folder):
    """The id, name, exit code and loss curve of each process that has logged, the oldest first."""
    sessions = []
    for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime):
        records = list(wandb_records(path))
        run = next(record.run for record in records if record.HasField("run"))
        (code,) = (record.exit.exit_code for record in records if record.HasField("exit"))
        rows = [{i.key or i.nested_key[0]: json.loads(i.value_json) for i in r.history.item} for r in records]
        sessions.append((run.run_id, run.display_name, code, {r["_step"]: r["loss"] for r in rows if "loss" in r}))
    return sessions


@pytest.mark.slow
def test_wandb_has_one_id_through_a_stop_and_a_move_and_another_after_each_overwrite(brief):
    train = partial(lmnb.train, **brief, tracker="wandb")
    train(max_minutes=1e-6)
    shutil.move("run", "moved")
    runs = [train(out="moved", seed=seed, overwrite=True) for seed in (TrainOptions.seed, 7, 8)]
    ids, names, codes, curves = zip(*wandb_sessions("moved"))
    assert ids == tuple(run.record["id"] for run in [runs[0], *runs]) and len(set(ids)) == 3
    assert names == ("run", "moved", "moved", "moved") and codes == (1, 0, 0, 0)
    assert [*curves[0], *curves[1]] == [1, 2, 3, 4, 5, 6] and curves[3] == losses(runs[2])
    assert not list(Path("moved").glob(".*"))


@pytest.mark.slow
def test_a_wandb_run_that_has_rows_of_the_user_s_gets_every_step(brief):
    import wandb

    own = wandb.init(dir=".")
    for number in range(4):
        own.log({"mine": number})
    run = lmnb.train(**brief, tracker="wandb")
    ((_, _, _, curve),) = wandb_sessions(".")
    assert list(curve.values()) == list(losses(run).values())


class WandbServer(BaseHTTPRequestHandler):
    """As much of wandb's server as its client needs to start, resume and finish one run."""

    def do_POST(self):
        body, files = self.rfile.read(int(self.headers["Content-Length"])), self.server.files
        asked = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        for name, file in asked.get("files", {}).items():
            files[name] += file["content"]
        history, project = files["wandb-history.jsonl"], {"name": "lmnb", "entity": {"name": "me"}}
        run = {"id": "1", "name": "abc", "project": project, "historyLineCount": len(history), "config": "{}"}
        run |= {"eventsLineCount": 0, "logLineCount": 0, "eventsTail": "[]", "wandbConfig": '{"t": 1}'}
        run |= {"historyTail": json.dumps(history[-1:]), "summaryMetrics": ["{}", *files["wandb-summary.json"]][-1]}
        data = {"upsertBucket": {"bucket": run}, "model": project | {"bucket": run if history else None}}
        data |= {"viewer": {"entity": "me"}, "createRunFiles": {"files": []}, "serverInfo": {"features": []}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *arguments):
        pass


def test_wandb_online_asks_for_no_key_and_gets_each_step_once(monkeypatch, capsys):
    Path("run").mkdir()
    Path("run/run.json").write_text(json.dumps({"format": 1, "id": "abc", "settings": {"lr": 1}}))
    write_jsonl("run/metrics.jsonl", rows := [{"step": step, "loss": step / 2} for step in range(8)])

    def session(done, steps):
        with trackers.tracking("wandb", Path("run").absolute(), done) as track:
            for step in steps:
                track(rows[step])
        sys.modules["wandb"].teardown()
        return capsys.readouterr().err

    with ThreadingHTTPServer(("127.0.0.1", 0), WandbServer) as server:
        server.files = defaultdict(list)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_MODE", "online")
        assert session(None, [0, 1]).count("Run wandb login") == 1
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        said = session(1, [2, 3, 4]) + session(2, [3, 4, 5, 6, 7])  # the second goes back to a checkpoint
        server.shutdown()
    assert "The tracker" not in said and "will be ignored" not in said, said
    history = map(json.loads, server.files["wandb-history.jsonl"])
    assert [{"step": row["_step"], "loss": row["loss"]} for row in history] == rows


def test_an_unfinished_run_of_the_first_release_keeps_its_wandb_id():
    shutil.copytree(PROJECT / "unfinished", folder := Path("run").absolute())
    released = digest(str(folder))[:16]
    for place in (folder, Path("moved")):
        with trackers.tracking("wandb", folder.rename(place), 3) as track:
            track({"step": 4, "loss": 1.0})
        assert {session[0] for session in wandb_sessions(place)} == {released}


def test_a_folder_named_wandb_is_not_the_package(monkeypatch, tmp_path):
    Path("wandb").mkdir()
    with monkeypatch.context() as patch, pytest.raises(lmnb.LmnbError, match="is not installed"):
        patch.delitem(sys.modules, "wandb", raising=False)
        patch.setattr(sys, "path", [str(tmp_path)])
        trackers.check_tracker("wandb")


@pytest.mark.parametrize("method", ["__init__", "log", "end"])
@pytest.mark.parametrize("fault", ["raises", "hangs"])
def test_a_tracker_s_fault_is_said_once_and_changes_nothing(brief, monkeypatch, capsys, method, fault):
    released = threading.Event()

    def broken(*arguments):
        if fault == "hangs":
            released.wait()
        raise OSError("https://me:secret@127.0.0.1/api is down")

    monkeypatch.setattr(trackers._TensorBoard, method, broken)
    monkeypatch.setattr(trackers, "PATIENCE", 0.2 if fault == "hangs" else 60)
    try:
        assert lmnb.train(**brief | {"max_steps": 2}, tracker="tensorboard").finished
    finally:
        released.set()
    said = capsys.readouterr().err
    assert said.count("The tracker tensorboard") == 1 and "secret" not in said
    assert ("has not answered" if fault == "hangs" else "is down") in said


def test_a_tracker_that_cannot_be_imported(brief, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    assert lmnb.train(**brief, tracker="tensorboard").finished
    assert capsys.readouterr().err.count("The tracker tensorboard cannot be imported") == 1


@pytest.mark.slow
@pytest.mark.parametrize("tracker, server", [("mlflow", "hanging"), ("wandb", "hanging"), ("wandb", "dead")])
def test_a_process_ends_although_the_server_does_not_answer(brief, tracker, server):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if server == "hanging":
            listener.listen()
        address = "http://{}:{}".format(*listener.getsockname())
        env = {
            "MLFLOW_TRACKING_URI": address,
            "WANDB_BASE_URL": address,
            "WANDB_MODE": "online",
            "WANDB_API_KEY": "0" * 40,
        }
        code = "import sys, lmnb.command, lmnb.training.trackers as t; t.PATIENCE = 3; sys.exit(lmnb.command.main())"
        done = command("python", "-c", code, "train", *flags(brief), "--tracker", tracker, env=env)
    assert done.returncode == 0 and lmnb.Run("run").finished, done.stderr
    assert done.stderr.count(f"The tracker {tracker}") == 1 and "Traceback" not in done.stderr, done.stderr


@pytest.mark.slow
def test_a_process_ends_well_while_its_tracker_is_in_compiled_code():
    code = """
import threading, wandb
from lmnb.training.trackers import _Courier
busy = threading.Event()
def connect():
    while wandb.Settings():
        busy.set()
_Courier(connect, [], "5eed").start()
busy.wait()
"""
    done = command("python", "-c", code)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
