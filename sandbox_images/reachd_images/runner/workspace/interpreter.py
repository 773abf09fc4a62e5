"""The live interpreters, as PID 1 sees them. Each context has a job that runs `cells`, one cell at a time."""

from __future__ import annotations

import json
import os
import signal
import time
from collections.abc import Callable
from typing import Any

from reachd_images.runner import frames
from reachd_images.runner.channels import Channel
from reachd_images.runner.workspace.faults import Fault
from reachd_images.runner.workspace.jobs import Ending, Job, Jobs
from reachd_images.runner.workspace.launching import start_directly
from reachd_images.runner.workspace.output import Output
from reachd_images.runner.workspace.programs import Program

MAX_CONTEXTS = 8
_LOADER = """\
import sys; sys.path.pop(0)  # Until it has imported what it needs, no file of the caller's stands in for a module.
import json
orders = open(3, "rb")
sources = json.loads(orders.readline())
for name, source in sources.items():
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, f"<{name}>", "exec"), vars(module))
for name in sources:
    del sys.modules[name]
module.serve(orders, open(4, "wb"))
"""
_MODULES = [f"reachd_images.runner.workspace.{name}" for name in ("displays", "magics", "cells")]
_REQUESTS, _ANSWERS = 3, 4
_INTERRUPT_S = 1.0
_INTERRUPTS = 2  # Then it is killed.


class Interpreters:
    """The interpreters of a workspace, by the name of their context."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._contexts: dict[str, Interpreter] = {}

    def evaluate(self, channel: Channel, context: str, timeout_s: float, data: bytes) -> None:
        if context not in self._contexts:
            if len(self._contexts) >= MAX_CONTEXTS:
                self._contexts = {name: each for name, each in self._contexts.items() if each.is_running}
            if len(self._contexts) >= MAX_CONTEXTS:
                names = ", ".join(self._contexts)
                remedy = "Restart one, with no code, to end it"
                raise Fault("process_limit", f"This workspace has {MAX_CONTEXTS} contexts: {names}. {remedy}.")
            self._contexts[context] = Interpreter(self._jobs)
        self._contexts[context].evaluate(channel, timeout_s, data)

    def restart(self, channel: Channel, context: str) -> None:
        """End a context's interpreter, and answer when it and all that it has started are gone."""
        if interpreter := self._contexts.pop(context, None):
            interpreter.end(lambda: channel.close({}))
        else:
            channel.close({})


class Interpreter:
    """Starts the live interpreter on demand, sends it cells, and interrupts it at a limit."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._wire = jobs.wire
        self._job: Job | None = None
        self._output = Output(jobs)  # What a thread prints between two cells goes with the second.
        self._unsent = bytearray()
        self._answer = bytearray()
        self._is_new = False
        self._interrupted_for: str | None = None
        self._interrupts = 0
        self._on_end: Callable[[], None] = lambda: None

    @property
    def is_running(self) -> bool:
        return self._job is not None

    def end(self, on_end: Callable[[], None]) -> None:
        if self._job:
            self._on_end = on_end
            self._job.kill("signaled")
        else:
            on_end()

    def evaluate(self, channel: Channel, timeout_s: float, data: bytes) -> None:
        if self._output.channel:
            raise Fault("workspace_error", "The interpreter is still busy with another cell.")
        self._is_new, job = not self._job, self._job or self._start()
        self._interrupted_for, self._interrupts = None, 0
        self._answer.clear()
        self._output.channel, self._output.on_flood = channel, self._interrupt
        channel.on_close = lambda _: self._interrupt("cancelled")
        job.begin()
        job.limit(timeout_s, self._interrupt)
        self._send(data.decode("utf-8-sig"))

    def _start(self) -> Job:
        argv = [self._jobs.settings["programs"]["python3"], "-c", _LOADER]
        job = self._job = start_directly(self._jobs, "five", Program(argv, ".", {}), self._ended)
        job.shut(job.stdin)
        job.listen(job.stdout, lambda data: self._output.add("stdout", data))
        job.listen(job.stderr, lambda data: self._output.add("stderr", data))
        job.listen(job.descriptors[_ANSWERS], self._on_answer)
        self._unsent.clear()
        loader: Any = __spec__.loader
        self._send({name: loader.get_source(name) for name in _MODULES})
        return job

    def _send(self, message: object) -> None:
        self._unsent += json.dumps(message).encode() + b"\n"
        self._write()

    def _write(self) -> None:
        assert self._job
        requests = self._job.descriptors[_REQUESTS]
        try:
            del self._unsent[: os.write(requests, self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._unsent.clear()
            self._job.kill("signaled")
        if self._unsent:
            self._wire.writers[requests] = self._write
        else:
            self._wire.writers.pop(requests, None)

    def _interrupt(self, reason: str) -> None:
        if not self._interrupted_for:
            self._interrupted_for = reason
            self._send_interrupt()

    def _send_interrupt(self) -> None:
        assert self._job
        assert self._interrupted_for
        self._interrupts += 1
        if self._interrupts > _INTERRUPTS:
            self._job.kill(self._interrupted_for)
        else:
            self._job.signal(signal.SIGINT)
            self._wire.after(_INTERRUPT_S, self._send_interrupt)

    def _on_answer(self, data: bytes) -> None:
        """Collect the interpreter's answer. The cell's own code can write here too, so it is passed on unparsed."""
        assert self._job
        self._answer += data
        if len(self._answer) > frames.MAX_MESSAGE_BYTES // 2:
            self._answer.clear()
            self._job.kill("output_limit")
        elif self._output.channel and data.endswith(b"\n") and self._interrupts <= _INTERRUPTS:
            self._output.on_flood = lambda reason: None
            self._job.drain(self._job.stdout, self._job.stderr)
            self._job.lift_limits()
            wall_ms = round((time.monotonic() - self._job.began_at) * 1000, 3)
            self._finish({"ended": self._interrupted_for or "exited", "wall_ms": wall_ms}, bytes(self._answer))

    def _ended(self, ending: Ending) -> None:
        self._job = None
        if self._output.channel:
            self._finish({"ended": self._interrupted_for or ending["ended"], "wall_ms": ending["wall_ms"]}, b"")
        else:
            self._output.add("stderr", f"The interpreter has ended ({ending['ended']}), with its variables.\n".encode())
        self._on_end()

    def _finish(self, how: Ending, answer: bytes) -> None:
        output, self._output = self._output, Output(self._jobs)
        self._wire.timers.pop(self._send_interrupt, None)
        assert output.channel
        state = {"state_kept": bool(self._job and not self._job.killed_for), "new_interpreter": self._is_new}
        output.channel.close(how | state | output.finish(), answer)
