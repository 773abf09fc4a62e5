"""PID 1: takes jobs from the controller one at a time, and scrubs the sandbox between them."""

from __future__ import annotations

import _socket
import json
import marshal
import os
import signal
import sys
from typing import Any, NoReturn

from reachd_images.runner import files, frames, kernel
from reachd_images.runner.channels import Channels
from reachd_images.runner.counters import Counters
from reachd_images.runner.limits import Limits, ending
from reachd_images.runner.monitor import JobMonitor
from reachd_images.runner.scrub import Scrubber
from reachd_images.runner.wire import Wire

# The interpreter, the C library or a preloaded module reads these at start-up, which for a fork has already passed.
_START_UP_VARIABLES = (
    *("PYTHON", "LANG", "LC_", "TZ", "LD_", "MALLOC_", "GLIBC_", "HOME", "TMPDIR", "XDG_", "OPENSSL_"),
    *("OMP_", "OPENBLAS_", "MKL_", "NUMEXPR_", "NPY_", "NUMPY_", "PANDAS_", "MPL", "MATPLOTLIB"),
)


def serve(template: _socket.socket, settings: dict[str, Any]) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The kernel keeps unhandled signals away from PID 1.
    wire = Wire(settings["silence_s"])
    try:
        Supervisor(wire, template, settings).serve()
    except Exception as error:
        kernel.kill_all_others()
        wire.send(frames.FAILED, str(error).encode(errors="replace")[:1000])
    wire.exit_when_closed()


def _find_program(name: str) -> str | None:
    if name == "python3":
        return sys.executable
    return next((path for folder in os.get_exec_path() if os.access(path := f"{folder}/{name}", os.X_OK)), None)


class Supervisor:
    """The main loop of PID 1."""

    def __init__(self, wire: Wire, template: _socket.socket, settings: dict[str, Any]) -> None:
        self._wire = wire
        self._template = template
        self._settings = settings
        self._counters = Counters()
        self._programs = {name: path for name in settings["programs"] if (path := _find_program(name))}
        preloaded = self._await_template()
        self._loaded_modules = set(preloaded["modules"])
        self._reusable = not preloaded["shares_state"]
        self._scrubber = Scrubber(settings["mounts"])
        self._limits = Limits(self._counters, self._scrubber)

    def _await_template(self) -> Any:
        while self._template.fileno() not in self._wire.wait(1, [self._template.fileno()]):
            pass
        report = self._template.recv(128 * 1024)
        preloaded = marshal.loads(report) if report else {"error": "preloading was killed; raise the profile's memory"}
        if "error" in preloaded:
            raise RuntimeError(preloaded["error"])
        return preloaded

    def serve(self) -> None:
        self._scrubber.check_mounts()
        self._scrubber.scrub()
        hello = {"programs": list(self._programs)}
        self._wire.send(frames.HELLO, json.dumps(hello).encode())
        while self._run(*self._receive()):
            if not self._scrubber.scrub():
                raise RuntimeError("it could not be cleaned")
            self._wire.send(frames.CLEAN)

    def _receive(self) -> tuple[dict[str, Any], bytes, set[str]]:
        """Write the next job's files. Returns its description, its input, and the modules that its files provide."""
        stdin = bytearray()
        modules: set[str] = set()
        while True:
            kind, payload = self._next_frame()
            if kind == frames.RUN:
                return json.loads(payload), bytes(stdin), modules
            if kind == frames.KEEP:
                self._become_workspace(json.loads(payload))
            elif kind == frames.STDIN:
                stdin += payload
            elif kind == frames.FILE:
                encoded_name, _, data = payload.partition(b"\0")
                name = encoded_name.decode()
                files.append(name, data)
                if name.endswith((".py", ".pyc", ".so")):
                    modules.add(name.partition("/")[0].partition(".")[0])

    def _become_workspace(self, options: dict[str, Any]) -> NoReturn:
        from reachd_images.runner.workspace.serving import serve

        self._template.close()
        serve(self._wire, self._limits, self._settings | options | {"programs": self._programs})

    def _run_monitored(self, job: dict[str, Any], stdin: bytes, in_place: bool) -> JobMonitor:
        argv = [self._programs[job["program"]], job["script"], *job["args"]]
        monitor = JobMonitor(self._wire, self._template, self._counters, self._settings)
        if not job["network"]:
            monitor.run((argv, job["env"], in_place), stdin, job["timeout_s"])
            return monitor
        from reachd_images.runner.proxy import Proxy

        proxy = Proxy(Channels(self._wire))
        monitor.run((argv, proxy.environment | job["env"], in_place), stdin, job["timeout_s"])
        proxy.close()
        self._reusable &= not proxy.was_used
        return monitor

    def _next_frame(self) -> tuple[bytes, bytes]:
        while not (frame := self._wire.receive()):
            if self._template.fileno() in self._wire.wait(self._settings["silence_s"], [self._template.fileno()]):
                raise RuntimeError("the template or its spare died while idle")
        return frame

    def _run(self, job: dict[str, Any], stdin: bytes, modules: set[str]) -> bool:
        """Run one job and report on it. Returns whether the sandbox may serve another."""
        in_place = (
            job["fork"]
            and not modules & self._loaded_modules
            and not any(name.startswith(_START_UP_VARIABLES) for name in job["env"])
        )
        monitor = self._run_monitored(job, stdin, in_place)

        collection = files.Collection(job["collect"], job["script"], self._settings["collect_bytes"])
        for name, data in collection:
            self._wire.queue(frames.encode_file(name, data))

        assert monitor.status is not None
        code = os.waitstatus_to_exitcode(monitor.status)
        limit = self._limits.met_since({})  # A sandbox that has met one is never used again.
        reusable = self._reusable and monitor.template_is_healthy and limit is None
        done = {
            **ending(code, monitor.killed_for, limit),
            "stdout_size_bytes": monitor.captures[frames.STDOUT].size_bytes,
            "stderr_size_bytes": monitor.captures[frames.STDERR].size_bytes,
            "files_truncated": collection.incomplete,
            "wall_ms": round(monitor.wall_s * 1000, 3),
            "cpu_ms": round(monitor.cpu_s * 1000, 3),
            "peak_memory_bytes": monitor.peak_bytes,
            "reusable": reusable,
        }
        self._wire.send(frames.DONE, json.dumps(done).encode())
        return reusable
