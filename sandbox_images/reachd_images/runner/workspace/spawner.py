"""Runs commands through spawners. A fork of the runner costs more than most commands, so one fork serves many.

A spawner is the first process of its job. It spawns the program, which copies no memory, and adopts its orphans. If
none is left at the end, it reports and waits for the next command. Otherwise it reports that, and waits for them too.
If they may not go on in the background, PID 1 kills the spawner, and then them.
"""

from __future__ import annotations

import _socket
import array
import marshal
import os
import signal
from collections.abc import Callable
from contextlib import closing, suppress

from reachd_images.runner import kernel
from reachd_images.runner.workspace import programs
from reachd_images.runner.workspace.jobs import Ending, Job, Jobs, pipes

_MAX_REQUEST_BYTES = 192 * 1024


class Spawners:
    """Starts each command in the idle spawner, or in a new one."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._idle: tuple[int, int] | None = None

    def start(self, program: programs.Program, on_end: Callable[[Ending], None]) -> Job:
        self._jobs.require_room()
        ours, theirs = pipes(3)
        try:
            pid, link = self._send_request(marshal.dumps(tuple(program)), theirs)
        except BaseException:
            theirs += ours
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)

        def on_report(report: bytes) -> None:
            if job.outcome:  # The program's own outcome stands, and what it left running is being killed.
                return
            *job.outcome, stays, has_left_processes = marshal.loads(report)
            if has_left_processes:
                job.detach()
            elif stays and self._jobs.release(job):
                if not self._idle:  # Any other leaves when its link is closed.
                    self._idle = pid, os.dup(link)
                job.end()

        job = self._jobs.adopt(pid, [*ours, link], on_end)
        job.listen(link, on_report)
        return job

    def _send_request(self, request: bytes, streams: list[int]) -> tuple[int, int]:
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", streams))]
        idle, self._idle = self._idle, None
        if idle:
            with closing(_socket.socket(fileno=idle[1])) as link, suppress(OSError):  # A job may have killed it.
                link.sendmsg([request], rights)
                return idle[0], link.detach()
        link, far_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        with closing(link), closing(far_end):
            link.sendmsg([request], rights)
            return self._jobs.fork([far_end.fileno()] * 3, _serve_commands), link.detach()


def _serve_commands() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    link, root, stays = _socket.socket(fileno=0), os.getcwd(), kernel.adopt_orphans()
    kernel.raise_oom_score(1000)  # A command is cheaper to repeat than what an interpreter or a server holds.
    environment = dict(os.environ)
    while True:
        request, rights, _, _ = link.recvmsg(_MAX_REQUEST_BYTES, _socket.CMSG_SPACE(3 * 4), _socket.MSG_CMSG_CLOEXEC)
        if not request:
            return
        os.chdir(root)
        outcome = _run_to_end(
            programs.Program(*marshal.loads(request)), environment, memoryview(rights[0][2]).cast("i")
        )
        if _has_living_children():
            link.send(marshal.dumps((*outcome, False, True)))
            outcome, stays = _wait_for_all(), False
        link.send(marshal.dumps((*outcome, stays, False)))
        if not stays:
            return


def _has_living_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _wait_for_all() -> tuple[int, float, int]:
    """Wait until no child is left. Return the last one's wait status, and the CPU time and peak memory of all."""
    status, cpu_s, peak_bytes = 0, 0.0, 0
    with suppress(ChildProcessError):
        while True:
            _, status, usage = os.wait4(-1, kernel.WAIT_ALL)
            cpu_s, peak_bytes = cpu_s + usage.ru_utime + usage.ru_stime, max(peak_bytes, usage.ru_maxrss * 1024)
    return status, cpu_s, peak_bytes


def _run_to_end(program: programs.Program, environment: dict[str, str], streams: memoryview) -> tuple[int, float, int]:
    """Run a program. Return its wait status, and the CPU time and peak memory of all that ended with it."""
    try:
        pid = programs.spawn(program, environment, streams)
    except OSError as error:
        return programs.report_start_error(program, error, streams[2]) << 8, 0, 0
    finally:
        for descriptor in streams:
            os.close(descriptor)
    cpu_s, peak_bytes = 0.0, 0
    while True:
        ended, status, usage = os.wait4(-1, kernel.WAIT_ALL)
        cpu_s, peak_bytes = cpu_s + usage.ru_utime + usage.ru_stime, max(peak_bytes, usage.ru_maxrss * 1024)
        if ended == pid:
            return status, cpu_s, peak_bytes
