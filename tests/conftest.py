import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

import lmnb
from lmnb.text.sources import default_text

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Every test works in an empty folder of its own, away from the project's settings.ini."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LMNB_SETTINGS", raising=False)


@pytest.fixture(scope="session")
def corpora():
    """The folder of public data."""
    if not os.environ.get("LMNB_CORPORA"):
        pytest.skip("LMNB_CORPORA does not name a folder of public data")
    return Path(os.environ["LMNB_CORPORA"])


@pytest.fixture(scope="session")
def texts():
    return [text for text in default_text() if len(text) < 600][:200]


@pytest.fixture(scope="session")
def jsonl(texts, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "docs.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


@pytest.fixture(scope="session")
def corpus(jsonl, tmp_path_factory):
    return lmnb.prepare(jsonl, "bert-mini", tmp_path_factory.mktemp("corpus"))


@pytest.fixture
def small(corpus):
    """Options for a run that takes about a second."""
    Path("small.json").write_text(
        json.dumps(
            {
                "model_type": "bert",
                "hidden_size": 16,
                "num_hidden_layers": 1,
                "num_attention_heads": 2,
                "intermediate_size": 32,
            }
        )
    )
    return {"model": "small.json", "data": str(corpus.path), "block_size": 32, "batch_size": 8, "max_steps": 6}


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """The tiny models and made-up data of `make gpu-check`."""
    from benchmarks.gpu.checks import make_inputs

    return make_inputs(tmp_path_factory.mktemp("made-up") / "inputs")


@pytest.fixture
def graphs(monkeypatch):
    """Steps can be captured: as CUDA graphs if there is a GPU, and otherwise by the recorder. Auto captures too."""
    from lmnb.training.capture import graphs_for
    from lmnb.training.devices import device_kind

    monkeypatch.setenv("LMNB_RECORD_STEPS", "1")
    if not (found := graphs_for(device_kind())):
        pytest.skip("steps cannot be captured on this device")
    monkeypatch.setattr(found, "proven", True)
    return found


@pytest.fixture
def s3(monkeypatch):
    """A file system on a local stand-in for S3, with an empty `bucket`."""
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    dummies = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "DEFAULT_REGION": "eu-west-1"}
    local = {"ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()), "EC2_METADATA_DISABLED": "true"}
    for name, value in (dummies | local | {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3fs.S3FileSystem.clear_instance_cache()
    system = s3fs.S3FileSystem()
    system.mkdir("bucket", region_name="eu-west-1")
    yield system
    system.rm("bucket", recursive=True)
    server.stop()


@pytest.fixture(scope="session")
def pretrained(jsonl, tmp_path_factory):
    from adapting_helpers import Pretrained

    return Pretrained(tmp_path_factory.mktemp("pretrained"), jsonl)
