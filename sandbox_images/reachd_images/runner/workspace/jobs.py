"""Jobs: processes that PID 1 starts, and that end with all that they have started, whatever the others do.

A job's first process adopts its orphans, so while it lives its whole family is under it. When it dies they fall to
PID 1, where they are strays, and are killed. No stray is reaped until all are dead: one that forks to escape fills the
process limit with its own zombies, and is caught.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from reachd_images.runner import kernel, processes
from reachd_images.runner.channels import Channel
from reachd_images.runner.limits import Limits, ending
from reachd_images.runner.wire import Wire
from reachd_images.runner.workspace.faults import Fault

MAX_JOBS = 64
_CPU_CHECK_S = 0.1
_MAX_DRAINED_READS = 32
_HIGHEST_DESCRIPTOR = 1024
Ending = dict[str, Any]


class Job:
    """One running job: its first process, its descriptors and its limits."""

    def __init__(self, jobs: Jobs, pid: int, ours: list[int], on_end: Callable[[Ending], None]) -> None:
        self.pid = pid
        self.descriptors = ours
        """Our ends of the job's descriptors, indexed by their numbers in the job."""
        self.stdin, self.stdout, self.stderr = ours[:3]
        self.ran_concurrently = False
        self.has_left_processes = False
        """Whether the job's program has ended, and processes that it started were still running."""
        self.outcome: list[Any] = []
        """The wait status, CPU time and peak memory, if the job's spawner has reported them."""
        self.tidy: Callable[[], None] = lambda: None
        """Removes the job's script, once its program has ended."""
        self.on_detach: Callable[[Ending], Callable[[Ending], None] | None] = lambda ending: None
        """Is offered what the program has left running. It returns what to call when that ends, or None to kill it."""
        self._jobs = jobs
        self._wire = jobs.wire
        self._on_end = on_end
        self._open = set(ours)
        self._listeners: dict[int, Callable[[bytes], None]] = {}
        self.killed_for: str | None = None
        self._on_limit: Callable[[str], None] = self.kill
        self.begin()

    def begin(self) -> None:
        """Count the job's time, and the limits that it may be blamed for, from now."""
        self.began_at, self._limits_then = time.monotonic(), self._jobs.limits.read()

    def listen(self, descriptor: int, listener: Callable[[bytes], None]) -> None:
        self._listeners[descriptor] = listener
        self._wire.readers[descriptor] = partial(self._read, descriptor)  # type: ignore[assignment]

    def _read(self, descriptor: int) -> bool:
        try:
            data = os.read(descriptor, 65536)
        except BlockingIOError:
            return False
        if data:
            self._listeners[descriptor](data)
        else:
            self._wire.forget(descriptor)
        return bool(data)

    def drain(self, *descriptors: int) -> None:
        for descriptor in descriptors:
            for _ in range(_MAX_DRAINED_READS):
                if not self._read(descriptor):
                    break

    def feed_from(self, channel: Channel) -> None:
        channel.write_to(self.stdin, lambda _: self.shut(self.stdin))

    def shut(self, descriptor: int) -> None:
        if descriptor in self._open:
            self._open.remove(descriptor)
            self._wire.forget(descriptor)
            os.close(descriptor)

    def limit(self, timeout_s: float, on_limit: Callable[[str], None] | None = None) -> None:
        """Call `on_limit` after the timeout, or at the profile's limit on CPU time. By default, kill the job."""
        self._on_limit = on_limit or self.kill
        self._wire.after(timeout_s, self._time_out)
        if self._jobs.settings["cpu_s"]:
            self._max_cpu_s = self._cpu_s() + self._jobs.settings["cpu_s"]
            self._wire.after(_CPU_CHECK_S, self._check_cpu)

    def lift_limits(self) -> None:
        for timer in (self._time_out, self._check_cpu):
            self._wire.timers.pop(timer, None)

    def _time_out(self) -> None:
        self._on_limit("timeout")

    def _cpu_s(self) -> float:
        table = processes.table()
        return sum(table[pid].cpu_s for pid in processes.with_descendants(table, [self.pid]))

    def _check_cpu(self) -> None:
        if self._cpu_s() > self._max_cpu_s:
            self._on_limit("cpu_limit")
        else:
            self._wire.after(_CPU_CHECK_S, self._check_cpu)

    def signal(self, number: int) -> None:
        """Signal the job's first process and the rest of its group, as a terminal would.

        What a program has left running has no one group, so each of those processes is signalled.
        """
        if self.has_left_processes and number != signal.SIGKILL:
            for pid in processes.with_descendants(processes.table(), [self.pid]) - {self.pid}:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            return
        try:
            os.killpg(self.pid, number)
        except ProcessLookupError:  # It has no session yet, or has been reaped and its last output is being read.
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self, reason: str) -> None:
        self.killed_for = self.killed_for or reason
        self.signal(signal.SIGKILL)

    def detach(self) -> None:
        """Report that the job's program has ended, and hand over or kill the processes that it has left running."""
        self.has_left_processes = True
        self.lift_limits()
        self.tidy()
        self.drain(*self._listeners.keys() & {self.stdout, self.stderr})
        if not self.killed_for and (on_end := self.on_detach(self._ending(*self.outcome))):
            self._on_end, self.outcome = on_end, []
            self.begin()
        else:
            self.signal(signal.SIGKILL)

    def end(self, *seen_from_outside: float) -> None:
        self.drain(*self._listeners)
        self.tidy()
        self.lift_limits()
        self._on_end(self._ending(*(self.outcome or seen_from_outside)))
        for descriptor in list(self._open):
            self.shut(descriptor)

    def _ending(self, status: float, cpu_s: float, peak_bytes: float) -> Ending:
        code, limit = os.waitstatus_to_exitcode(int(status)), self._jobs.limits.met_since(self._limits_then)
        was_killed_by_the_kernel = code in (-signal.SIGKILL, 128 + signal.SIGKILL) and not self.killed_for
        if limit == "out_of_memory" and self.ran_concurrently and not was_killed_by_the_kernel:
            limit = None  # The counter is the whole sandbox's.
        usage = {
            "wall_ms": round((time.monotonic() - self.began_at) * 1000, 3),
            "cpu_ms": round(cpu_s * 1000, 3),
            "peak_memory_bytes": peak_bytes,
        }
        return ending(code, self.killed_for, limit) | usage


class Jobs:
    """Starts the jobs of a workspace, reaps them, and kills their strays."""

    def __init__(self, wire: Wire, limits: Limits, settings: dict[str, Any]) -> None:
        self.wire = wire
        self.limits = limits
        self.settings = settings
        self.idle_pids: set[int] = set()
        """The idle spawners, which are neither jobs nor strays."""
        self._running: dict[int, Job] = {}
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        self._deaths = kernel.signal_descriptor(signal.SIGCHLD)
        wire.readers[self._deaths] = self._reap

    def start(self, become: Callable[[], None], on_end: Callable[[Ending], None], kind: str = "pipes") -> Job:
        """Fork a job, and call `become` in it. `kind` gives it three `pipes`, a `terminal`, or `five` pipes."""
        self.require_room()
        ours, theirs = _terminal() if kind == "terminal" else pipes(5 if kind == "five" else 3)
        try:
            return self.adopt(self.fork(theirs, become), ours, on_end)
        except Fault:
            theirs += ours
            raise
        finally:
            for descriptor in set(theirs):
                os.close(descriptor)

    def require_room(self) -> None:
        if len(self._running) >= MAX_JOBS:
            raise Fault("process_limit", f"{MAX_JOBS} jobs are running in this workspace. End one.")

    def fork(self, descriptors: list[int], become: Callable[[], None]) -> int:
        try:
            return os.fork() or _be_the_child(descriptors, become)
        except OSError:
            raise Fault("process_limit", "The workspace has no room for another process. End one.") from None

    def adopt(self, pid: int, ours: list[int], on_end: Callable[[Ending], None]) -> Job:
        for descriptor in ours:
            os.set_blocking(descriptor, False)
        self.idle_pids.discard(pid)
        job = self._running[pid] = Job(self, pid, ours, on_end)
        for each in self._running.values():
            each.ran_concurrently |= len(self._running) > 1
        return job

    def release(self, job: Job) -> bool:
        """Keep a finished job's first process as idle, and return True, unless it is dead or dying."""
        if job.killed_for or not self._running.pop(job.pid, None):
            return False
        self.idle_pids.add(job.pid)
        return True

    def kill_all(self, reason: str) -> None:
        for job in self._running.values():
            job.kill(reason)

    def _reap(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._deaths, 4096)
        strays, any_lives = self._kill_strays()
        if any_lives:
            return  # Its death brings us here again.
        if strays - self._running.keys() and self._kill_strays() != (strays, False):
            self.wire.after(0, self._reap)  # One may have been born as the table was read.
            return
        ends = {pid: os.wait4(pid, kernel.WAIT_ALL)[1:] for pid in strays}
        self.idle_pids -= strays
        orphans = [usage for pid, (_, usage) in ends.items() if pid not in self._running]
        for pid in ends.keys() & self._running.keys():
            (status, own), shared, orphans = ends[pid], orphans, []
            cpu_s = sum(usage.ru_utime + usage.ru_stime for usage in (own, *shared))
            self._running.pop(pid).end(status, cpu_s, max(usage.ru_maxrss for usage in (own, *shared)) * 1024)

    def _kill_strays(self) -> tuple[set[int], bool]:
        """Kill the strays. Return those that are our children, dead jobs included, and whether any was still alive."""
        table = processes.table()
        living = {pid for pid in (*self._running, *self.idle_pids) if pid not in table or table[pid].is_alive}
        roots = {
            pid
            for pid, each in table.items()
            if each.parent == 1 and not (each.is_alive and living & {pid, each.session})
        }
        to_kill = [pid for pid in processes.with_descendants(table, roots) if table[pid].is_alive]
        for pid in to_kill:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return roots, bool(to_kill)


def pipes(count: int) -> tuple[list[int], list[int]]:
    """Return our ends and the job's ends of new pipes. The job reads the first and the fourth."""
    ends = [os.pipe()[:: -1 if number in (0, 3) else 1] for number in range(count)]
    return [ours for ours, _ in ends], [theirs for _, theirs in ends]


def _terminal() -> tuple[list[int], list[int]]:
    master, slave = os.openpty()
    return [master] * 3, [slave] * 3


def _be_the_child(theirs: list[int], become: Callable[[], None]) -> NoReturn:
    try:
        for number, descriptor in enumerate(theirs):  # Each is above those that it may replace.
            os.dup2(descriptor, number)
        os.closerange(len(theirs), _HIGHEST_DESCRIPTOR)
        kernel.detach_from_runner(oom_score=500)
        kernel.adopt_orphans()
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        become()
        os._exit(0)
    finally:
        os._exit(126)
