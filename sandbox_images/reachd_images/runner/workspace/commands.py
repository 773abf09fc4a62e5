"""Runs a command whose caller waits for it, on pipes or on a terminal."""

from __future__ import annotations

import fcntl
import signal
import struct
import termios
from collections.abc import Callable
from functools import partial
from typing import Any

from reachd_images.runner.channels import Channel
from reachd_images.runner.workspace.background import Background
from reachd_images.runner.workspace.jobs import Ending, Job, Jobs
from reachd_images.runner.workspace.launching import launch, start_directly
from reachd_images.runner.workspace.output import Output
from reachd_images.runner.workspace.spawner import Spawners


def run(
    jobs: Jobs,
    spawners: Spawners,
    background: Background,
    channel: Channel,
    what: dict[str, Any],
    timeout_s: float,
    streams_output: bool,
    terminal: dict[str, int] | None,
    leftovers: dict[str, Any] | None = None,
    data: bytes = b"",
) -> None:
    """Start a command whose input comes from the channel.

    With `streams_output`, its standard output goes to the channel as data, and has no cap. With `leftovers`, which has
    a process id and a timeout, whatever the command leaves running becomes a background process.
    """
    output = Output(jobs)

    def ended(ending: Ending) -> None:
        channel.drain_source()
        channel.close(ending | output.finish() | {"left_running": "ended" if job.has_left_processes else None})

    def detached(ending: Ending) -> Callable[[Ending], None] | None:
        if not (leftovers and ending["ended"] == "exited" and background.has_room()):
            return None
        channel.close(ending | output.finish() | {"left_running": "kept"})
        return background.take_over(job, **leftovers)

    start = partial(spawners.start, python_source=data if what.get("program") == "python3" else None)
    job = launch(jobs, what, data, ended, partial(start_directly, jobs, "terminal") if terminal else start)
    output.channel, output.on_flood = channel, job.kill
    channel.on_close = lambda _: job.kill("cancelled")
    job.on_detach = detached
    job.limit(timeout_s)
    if terminal:
        _resize(job, terminal)
        channel.on_note = partial(_resize, job)
        channel.write_to(job.stdin, lambda _: job.signal(signal.SIGHUP))
    else:
        job.feed_from(channel)
        job.listen(job.stderr, partial(output.add, "stderr"))
    if streams_output:
        channel.read_from(job.stdout)
    else:
        job.listen(job.stdout, partial(output.add, "stdout"))


def _resize(job: Job, size: dict[str, int]) -> None:
    fcntl.ioctl(job.stdin, termios.TIOCSWINSZ, struct.pack("HHHH", size["rows"], size["columns"], 0, 0))
