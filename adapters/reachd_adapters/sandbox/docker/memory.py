"""Measures the free memory of a Docker engine that does not share the controller's, such as one in a virtual machine.

Docker reports its machine's total memory, and what each container uses, but not what is free. So that is estimated as
the total, less the use of every container, whoever started it, and less an allowance for the system.
"""

import os
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import docker
import psutil
from docker.errors import APIError, DockerException

from reachd_adapters.sandbox.docker.endpoint import connect
from reachd_adapters.sandbox.engine import SandboxFailure
from reachd_adapters.sandbox.profile import MIB

SYSTEM_BYTES = 256 * MIB
"""The allowance for the kernel and the engine's daemons."""
SHIM_BYTES = 8 * MIB
"""The allowance for the process that supervises each container, from outside its cgroup."""
_TIMEOUT_S = 10
_INTERVAL_S = 2.0
_SHARED_INTERVAL_S = 60.0  # The same socket may come to lead to another engine.
_REST_FACTOR = 5  # With many containers, measuring takes at most a sixth of the time.


def measure_free_bytes() -> int | None:
    """Return the default engine's free memory, or None if it has this machine's. Blocks; raises `SandboxFailure`."""
    with closing(connect(_TIMEOUT_S)) as client:
        try:
            info = client.api.info()
            if _is_this_machine(info):
                return None
            used_bytes = sum(_used_bytes(client.api, each["Id"]) for each in client.api.containers(quiet=True))
        except (DockerException, OSError) as error:
            raise SandboxFailure("engine_unavailable", f"Docker does not report its memory ({error}).") from error
    return max(0, int(info["MemTotal"]) - SYSTEM_BYTES - used_bytes)


def _is_this_machine(info: Mapping[str, Any]) -> bool:
    if not info.get("MemTotal"):  # Nothing better than this machine's memory is known.
        return True
    has_same_memory: bool = abs(info["MemTotal"] / psutil.virtual_memory().total - 1) < 0.01
    return has_same_memory and info.get("KernelVersion") == os.uname().release


def _used_bytes(api: docker.APIClient, container_id: str) -> int:
    """Return what a container uses, without the file cache that the kernel can drop, as `docker stats` does."""
    with suppress(APIError, ValueError):  # It has just ended.
        statistics: Any = api.stats(container_id, stream=False, one_shot=True)
        memory = statistics.get("memory_stats") or {}
        details = memory.get("stats") or {}
        cache_bytes = details.get("total_inactive_file", details.get("inactive_file", 0))
        return SHIM_BYTES + max(0, int(memory.get("usage", 0) - cache_bytes))
    return 0


class EngineMemory:
    """Repeats the measurement in a thread, so that an engine that hangs delays neither admission nor a shutdown."""

    def __init__(self) -> None:
        self.free_bytes: int | None = None
        """The latest measurement. It is None until there is one, and for an engine that has this machine's memory."""
        self._closing = threading.Event()
        threading.Thread(target=self._watch, name="docker-memory", daemon=True).start()

    def _watch(self) -> None:
        pause_s = 0.0
        while not self._closing.wait(pause_s):
            began_at = time.monotonic()
            try:
                self.free_bytes = measure_free_bytes()
            except SandboxFailure:
                if time.monotonic() - began_at < _TIMEOUT_S:
                    self.free_bytes = None  # It is down, which a run must be told. One that is only slow may be full.
                pause_s = _INTERVAL_S
            else:
                least_s = _SHARED_INTERVAL_S if self.free_bytes is None else _INTERVAL_S
                pause_s = max(least_s, _REST_FACTOR * (time.monotonic() - began_at))

    def close(self) -> None:
        self._closing.set()
