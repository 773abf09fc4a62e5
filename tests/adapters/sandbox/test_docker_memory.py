"""Tests the measurement of the memory of an engine in a virtual machine, which is simulated by its kernel's name."""

import os
from contextlib import closing

import psutil

from reachd_adapters.sandbox.docker import memory
from reachd_adapters.sandbox.docker.endpoint import connect
from reachd_adapters.sandbox.profile import MIB, Profiles
from tests.support.waiting import until


def test_an_engine_on_this_machine_is_not_measured():
    assert memory.measure_free_bytes() is None


def test_what_a_container_uses_is_not_free(monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Darwin", "mac", "24.4.0", "", "arm64")))
    hold = ["python3", "-c", "import time; held = b'x' * (200 << 20); time.sleep(120)"]
    with closing(connect()) as client:
        container = client.containers.run(
            Profiles({}).root["python"].image, entrypoint=hold, detach=True, network_mode="none"
        )
        try:
            # Other tests' containers come and go.
            monkeypatch.setattr(type(client.api), "containers", lambda *_, **__: [{"Id": container.id}, {"Id": "gone"}])
            most_bytes = psutil.virtual_memory().total - memory.SYSTEM_BYTES
            until(lambda: 200 * MIB < most_bytes - memory.measure_free_bytes() < 260 * MIB)
        finally:
            container.remove(force=True)
