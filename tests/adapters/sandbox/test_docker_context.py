"""Tests that the default engine is the current Docker context's, as Docker Desktop, Colima and rootless Docker need."""

import hashlib
import json
import os
from contextlib import closing

import pytest

from reachd_adapters import Failure
from reachd_adapters.sandbox.docker.endpoint import connect

SOCKET = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")


@pytest.fixture
def description(tmp_path, monkeypatch):
    """The file that describes the current context, whose socket is `colima.sock`."""
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text('{"currentContext": "colima"}')
    path = tmp_path / "contexts/meta" / hashlib.sha256(b"colima").hexdigest() / "meta.json"
    path.parent.mkdir(parents=True)
    endpoints = {"docker": {"Host": f"unix://{tmp_path}/colima.sock"}}
    path.write_text(json.dumps({"Name": "colima", "Metadata": {}, "Endpoints": endpoints}))
    return path


def test_the_contexts_socket_is_used_and_named_when_it_is_down(description, tmp_path):
    with pytest.raises(Failure, match="Start it, and check the Docker context colima"):
        connect()
    (tmp_path / "colima.sock").symlink_to(SOCKET)
    with closing(connect()) as client:
        assert client.ping()


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_a_context_that_cannot_be_loaded_does_not_lead_to_another_engine(description, spoil, monkeypatch):
    spoil(description)
    with pytest.raises(Failure, match="context colima is missing or damaged"):
        connect()
    monkeypatch.setenv("DOCKER_HOST", f"unix://{SOCKET}")
    connect().close()
