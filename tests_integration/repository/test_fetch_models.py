"""Fetching the public models, from a server that the test runs."""

import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from fetch_models import fetch, is_intact
from testkit.public_models import PublicModel, public_models


@pytest.fixture
def served(tmp_path):
    folder = tmp_path / "served"
    folder.mkdir()
    return folder


@pytest.fixture
def url(served, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def listed(name, content):
    return PublicModel(name, "tflm", (), f"source of {name}", hashlib.sha256(content).hexdigest())


def test_only_missing_and_damaged_models_are_fetched(tmp_path, served, url):
    models = [listed(name, name.encode()) for name in ("missing", "damaged", "present")]
    for model in models[:2]:
        (served / model.source).write_text(model.file)
    (tmp_path / "damaged").write_text("dam")
    (tmp_path / "present").write_text("present")
    assert fetch(models, tmp_path, url) == []
    assert all((tmp_path / model.file).read_text() == model.file for model in models)


def test_each_failure_is_named_and_leaves_no_file(tmp_path, served, url):
    gone, changed, good = (listed(name, b"weights") for name in ("gone", "changed", "good"))
    (served / changed.source).write_text("other weights")
    (served / good.source).write_text("weights")
    first, second = fetch([gone, changed, good], tmp_path / "models", url)
    assert first.startswith("gone: cannot fetch")
    assert second.startswith("changed: ")
    assert "SHA-256" in second
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["good"]


def test_the_models_in_use_are_the_listed_ones():
    assert [model.file for model in public_models() if not is_intact(model, model.path.read_bytes())] == []
