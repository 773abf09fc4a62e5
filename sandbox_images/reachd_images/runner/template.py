"""The template: imports the profile's modules once, then forks a spare for each job and reports how it ended."""

from __future__ import annotations

import _socket
import gc
import marshal
import os
import sys

from reachd_images.runner import finish, job, kept_template, kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


def channel() -> tuple[_socket.socket, _socket.socket]:
    """Return a socket pair. The supervisor sends jobs down it to a spare, and the template sends reports up it."""
    return _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)


def serve(supervisor: _socket.socket, settings: dict[str, Any], bare_modules: set[str]) -> NoReturn:
    kept_template.detach_standard_streams()
    os.setsid()
    kernel.adopt_orphans()

    # Forgotten modules are kept alive, and imported afresh by a job that wants them. But under Python 3.9 a second
    # `atexit` would have a list of its own, which nobody would run.
    _forgotten = [sys.modules.pop(name) for name in set(sys.modules) - bare_modules - {"atexit"}]
    supervisor.send(marshal.dumps(_preload(settings["preload"], supervisor.fileno())))
    job.prepare(settings["workdir"])
    gc.collect()
    gc.freeze()

    while spare := os.fork():
        supervisor.send(marshal.dumps(_wait_for(spare)))
    job.become(supervisor)


class _ImportLog:
    """A finder that finds nothing, and notes what is looked for."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        """The top-level names, with those of optional modules that turn out to be missing."""
        self.submodules: set[str] = set()
        """The names, such as `urllib.parse`, that importing the package alone does not load."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        package, _, rest = name.partition(".")
        self.modules.add(package)
        spec = getattr(sys.modules.get(package), "__spec__", None)
        if rest and "." not in rest and not getattr(spec, "_initializing", False):
            self.submodules.add(name)


def _preload(names: list[str], own_descriptor: int) -> dict[str, Any]:
    log = _ImportLog()
    sys.meta_path.insert(0, log)
    for name in names:
        try:
            __import__(name)
        except Exception as error:
            return {"error": f"cannot preload {name}: {type(error).__name__}: {error}"[:500]}
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not log]

    # An open file or shared memory would be the same object in every fork, and could carry data between jobs.
    with open("/proc/self/maps") as maps:
        shares_memory = " rw-s " in maps.read()
    return {
        "shares_state": shares_memory or finish.open_descriptors() != {0, 1, 2, own_descriptor},
        "modules": sorted(log.modules.union(name.partition(".")[0] for name in sys.modules)),
        "submodules": sorted(log.submodules),
        "may_know_proxies": "urllib.request" in sys.modules,  # HTTP clients ask it for them.
    }


def _wait_for(job_pid: int) -> tuple[int, int]:
    """Wait until none of a job's processes is left. Return its wait status and their peak memory."""
    peak_bytes = 0
    while True:
        pid, status, used_bytes = kernel.reap()
        peak_bytes = max(peak_bytes, used_bytes)
        if pid == job_pid:
            return status, max(peak_bytes, kernel.kill_all_others())
