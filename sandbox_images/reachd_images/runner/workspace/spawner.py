"""Runs commands through spawners. A fork of the runner costs more than most commands, so one fork serves many.

A spawner is the first process of its job. It spawns the program, which copies no memory, and adopts its orphans. If
none is left at the end, it reports and waits for the next command. Otherwise it reports that, and waits for them too.
If they may not go on in the background, PID 1 kills the spawner, and then them.

A Python script goes to a spawner that was forked from the kept template, if the preloaded modules are valid for it.
"""

from __future__ import annotations

import _socket
import array
import marshal
import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

from reachd_images.runner import kernel, spawning
from reachd_images.runner.workspace import programs
from reachd_images.runner.workspace.jobs import Ending, Job, Jobs, pipes
from reachd_images.runner.workspace.preloaded import Preloaded


class Spawners:
    """Starts each command in an idle spawner, or in a new one."""

    def __init__(self, jobs: Jobs, preloaded: Preloaded | None) -> None:
        self._jobs = jobs
        self._preloaded = preloaded
        self._idle: dict[bool, tuple[int, int]] = {}
        """The pid and the link of an idle spawner, by whether it has the preloaded modules."""
        if preloaded:
            jobs.idle_pids.add(preloaded.pid)

    def start(
        self, program: programs.Program, on_end: Callable[[Ending], None], python_source: bytes | None = None
    ) -> Job:
        """Start a program. If it is a Python script, `python_source` is its text."""
        self._jobs.require_room()
        preloads = bool(python_source and self._preloaded and self._preloaded.is_valid_for(program, python_source))
        ours, theirs = pipes(3)
        try:
            request = marshal.dumps(tuple(program))
            while not (spawner := self._send_request(request, theirs, preloads)):  # A plain spawner never declines.
                preloads = False
        except BaseException:
            theirs += ours
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        pid, link = spawner

        def on_report(report: bytes) -> None:
            if job.outcome:  # The program's own outcome stands, and what it left running is being killed.
                return
            *job.outcome, stays, has_left_processes = marshal.loads(report)
            if has_left_processes:
                job.detach()
            elif stays and self._jobs.release(job):
                if preloads not in self._idle:  # Any other leaves when its link is closed.
                    self._idle[preloads] = pid, os.dup(link)
                job.end()

        job = self._jobs.adopt(pid, [*ours, link], on_end)
        job.listen(link, on_report)
        return job

    def _send_request(self, request: bytes, streams: list[int], preloads: bool) -> tuple[int, int] | None:
        """Return the pid and link of the spawner that has the request, or None if the template cannot provide one."""
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", streams))]
        if idle := self._idle.pop(preloads, None):
            with closing(_socket.socket(fileno=idle[1])) as link, suppress(OSError):  # A job may have killed it.
                link.sendmsg([request], rights)
                return idle[0], link.detach()
        link, far_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        with closing(link), closing(far_end):
            if not (self._preloaded and preloads):
                link.sendmsg([request], rights)
                return self._jobs.fork([far_end.fileno()] * 3, _serve_commands), link.detach()
            if pid := self._preloaded.fork_spawner(link, far_end):
                with suppress(OSError):
                    link.sendmsg([request], rights)
                    return pid, link.detach()
            return None


def _serve_commands() -> None:
    kernel.raise_oom_score(1000)  # A command is cheaper to repeat than what an interpreter or a server holds.
    root, environment = os.getcwd(), dict(os.environ)

    def spawn(request: Any, streams: Sequence[int]) -> int:
        os.chdir(root)
        program = programs.Program(*request)
        try:
            return programs.spawn(program, environment, streams)
        except OSError as error:
            return -programs.report_start_error(program, error, streams[2])

    spawning.serve(_socket.socket(fileno=0), spawn)
