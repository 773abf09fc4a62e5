"""Runs processes that outlast the operation that started them, and keeps the latest of their output."""

from __future__ import annotations

import codecs
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from reachd_images.runner import frames, processes
from reachd_images.runner.channels import Channel, Channels
from reachd_images.runner.workspace.faults import Fault
from reachd_images.runner.workspace.jobs import Ending, Job, Jobs
from reachd_images.runner.workspace.launching import launch, start_directly

MAX_RUNNING = 32
MAX_ENDED = 32
LOG_BYTES = 128 * 1024
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_SHOWN_CHARACTERS = 200
_NOTIFY_INTERVAL_S = 1.0
Result = dict[str, Any]


class Log:
    """The last `LOG_BYTES` of one output stream."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        self.size_bytes += len(data)
        self._tail += data
        del self._tail[:-LOG_BYTES]

    def since(self, offset: int, may_grow: bool) -> tuple[bytes, int]:
        """Return the output from an offset, and the offset at which to go on. No UTF-8 character is cut in two."""
        start = offset - self.size_bytes + len(self._tail)
        data = bytes(self._tail[max(0, start) :])
        if start < 0:
            data = data[:3].lstrip(_CONTINUATION_BYTES) + data[3:]
        decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        decoder.decode(bytes(self._tail[-3:]))
        unfinished_bytes = len(decoder.getstate()[0]) if may_grow else 0
        return data[: max(0, len(data) - unfinished_bytes)], self.size_bytes - unfinished_bytes


class Input:
    """The standard input of a background process, with what the process has not read yet."""

    def __init__(self, jobs: Jobs, job: Job) -> None:
        self.is_open = True
        self._wire = jobs.wire
        self._job = job
        self._unread = bytearray()
        self._is_broken = False

    def add(self, data: bytes, is_last: bool) -> None:
        if len(self._unread) + len(data) > frames.MAX_UNREAD_INPUT_BYTES:
            message = f"The process has {len(self._unread)} bytes of input still to read, so none was added."
            raise Fault("input_full", f"{message} Try again when it has read them.")
        self._unread += data
        self.is_open = not is_last
        self._write()
        if self._is_broken:
            raise Fault("input_closed", "The process has closed its input, and has not read all of this.")

    def _write(self) -> None:
        try:
            while self._unread:
                del self._unread[: os.write(self._job.stdin, self._unread)]
        except BlockingIOError:
            self._wire.writers[self._job.stdin] = self._write
            return
        except BrokenPipeError:
            self.is_open, self._is_broken = False, True
            self._unread.clear()
        self._wire.writers.pop(self._job.stdin, None)
        if not self.is_open:
            self._job.shut(self._job.stdin)


class Process:
    """One background process, with its logs."""

    def __init__(self, name: str, command: str, on_end: Callable[[], None]) -> None:
        self.logs = {"stdout": Log(), "stderr": Log()}
        self.waiters: list[Callable[[], None]] = []
        self.ending: Ending | None = None
        self.input: Input | None = None
        self._about = {"id": name, "command": command[:_SHOWN_CHARACTERS]}
        self._on_end = on_end

    def follow(self, job: Job) -> None:
        """Become the process of this job, and keep its output from now on."""
        self.job = job
        job.listen(job.stdout, self.logs["stdout"].add)
        job.listen(job.stderr, self.logs["stderr"].add)

    def ended(self, ending: Ending) -> None:
        self.ending = ending
        for waiter in list(self.waiters):
            waiter()
        self._on_end()

    def status(self) -> Result:
        so_far = {"exit_code": None, "ended": None, "wall_ms": round((time.monotonic() - self.job.began_at) * 1000)}
        ending = {key: self.ending[key] for key in so_far} if self.ending else so_far
        return {**self._about, "running": not self.ending, **ending}


class Background:
    """The operations on background processes. The controller calls them by their method names."""

    def __init__(self, jobs: Jobs, channels: Channels) -> None:
        self.operations = {
            each.__name__: each for each in (self.start, self.processes, self.logs, self.kill, self.halt, self.input)
        }
        self._jobs = jobs
        self._channels = channels
        self._all: dict[str, Process] = {}
        self._has_dropped = False

    def running(self) -> int:
        return sum(not each.ending for each in self._all.values())

    def _find(self, process: str) -> Process:
        if process not in self._all:
            known = f"Of those that have ended, it remembers {MAX_ENDED}"
            raise Fault("no_such_process", f"This workspace has no process {process[:100]!r}. {known}.")
        return self._all[process]

    def has_room(self) -> bool:
        return self.running() < MAX_RUNNING

    def start(self, process: str, what: dict[str, Any], timeout_s: float, open_stdin: bool) -> Result:
        if not self.has_room():
            raise Fault("process_limit", f"{MAX_RUNNING} processes are running in the background. Kill one.")
        started = Process(process, " ".join(what["argv"]), self._changed)
        job = launch(self._jobs, what, b"", started.ended, partial(start_directly, self._jobs, "pipes"))
        if open_stdin:
            started.input = Input(self._jobs, job)
        self._add(process, started, job, timeout_s)
        return started.status()

    def take_over(self, job: Job, process: str, timeout_s: float) -> Callable[[Ending], None]:
        """Make a background process of what a command has left running. Returns what to call when that ends."""
        taken = Process(process, processes.command_lines_under(job.pid), self._changed)
        self._add(process, taken, job, timeout_s)
        return taken.ended

    def _add(self, name: str, process: Process, job: Job, timeout_s: float) -> None:
        self._all[name] = process
        process.follow(job)
        if not process.input:
            job.shut(job.stdin)
        job.limit(timeout_s)
        self._changed()

    def input(self, process: str, close: bool, data: bytes) -> Result:
        found = self._find(process)
        if found.ending or not (found.input and found.input.is_open):
            cause = "has ended" if found.ending else "has its input closed. Start it with `open_stdin`"
            raise Fault("input_closed", f"Process {process} {cause}.")
        found.input.add(data, close)
        return found.status()

    def _changed(self) -> None:
        for name in [name for name, each in self._all.items() if each.ending][:-MAX_ENDED]:
            del self._all[name]
            self._has_dropped = True
        notifications = {"running": self.running(), **self._channels.close_fields()}
        self._channels.wire.queue([frames.encode_message(frames.NOTIFICATIONS, frames.NOTE, notifications)])
        if self.running():
            self._channels.wire.after(_NOTIFY_INTERVAL_S, self._changed)

    def processes(self) -> Result:
        return {"processes": [each.status() for each in self._all.values()], "dropped": self._has_dropped}

    def logs(self, process: str, stdout_offset: int, stderr_offset: int) -> Result:
        found = self._find(process)
        stdout, stdout_end = found.logs["stdout"].since(stdout_offset, not found.ending)
        stderr, stderr_end = found.logs["stderr"].since(stderr_offset, not found.ending)
        sizes = {"stdout_size_bytes": stdout_end, "stderr_size_bytes": stderr_end}
        return {**found.status(), **sizes, "stdout_kept_bytes": len(stdout), "data": stdout + stderr}

    def kill(self, process: str, name: str) -> Result:
        found = self._find(process)
        if not found.ending:
            found.job.kill("cancelled") if name == "KILL" else found.job.signal(signal.Signals[f"SIG{name}"])
        return found.status()

    def halt(self) -> Result:
        """Kill every job, of whatever kind."""
        self._jobs.kill_all("cancelled")
        return {}

    def wait(self, channel: Channel, process: str, timeout_s: float) -> None:
        found, wire = self._find(process), self._jobs.wire

        def answer() -> None:
            wire.timers.pop(answer, None)
            found.waiters.remove(answer)
            channel.close(found.status())

        found.waiters.append(answer)
        channel.on_close = lambda _: answer()
        wire.after(0 if found.ending else timeout_s, answer)
