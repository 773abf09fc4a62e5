"""Starts a program or a script as a job."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from reachd_images.runner.workspace import tree
from reachd_images.runner.workspace.faults import Fault
from reachd_images.runner.workspace.jobs import Ending, Job, Jobs
from reachd_images.runner.workspace.programs import Program, become

OnEnd = Callable[[Ending], None]


def launch(jobs: Jobs, what: dict[str, Any], code: bytes, on_end: OnEnd, start: Callable[[Program, OnEnd], Job]) -> Job:
    """Start the job that `what` describes by its `argv`, `cwd` and `env`.

    If it also has a `program` and a `script`, `code` is saved and run, with `argv` as its arguments.
    """
    argv, script = list(what["argv"]), ""
    os.close(tree.open_folder(tree.split(what["cwd"])))
    if "script" in what:
        script = _save(code, what["cwd"], what["script"])
        argv[:0] = [jobs.settings["programs"][what["program"]], *what["options"], script]

    def tidy() -> None:
        if script:
            with suppress(OSError):
                os.unlink(script)

    try:
        job = start(Program(argv, what["cwd"], what["env"]), on_end)
    except Fault:
        tidy()
        raise
    job.tidy = tidy
    return job


def start_directly(jobs: Jobs, kind: str, program: Program, on_end: OnEnd) -> Job:
    """Start a program with no spawner, so that it is its job's first process and can be signalled."""
    return jobs.start(partial(become, program, kind == "terminal"), on_end, kind)


def _save(code: bytes, cwd: str, name: str) -> str:
    """Save a script, and return its path.

    It goes in its working folder, so that it can import what is there. A shell script has no such need, and goes in
    /tmp.
    """
    places = ["/tmp"] if name.endswith(".sh") else [os.path.abspath(cwd), "/tmp"]
    for place in places:
        path = f"{place}/{tree.own_name()}-{name}"
        try:
            with open(path, "xb") as file:
                file.write(code)
            return path
        except OSError as error:
            with suppress(OSError):
                os.unlink(path)
            if error.errno not in (errno.ENOSPC, errno.EACCES):
                raise
    raise Fault("workspace_full", "There is no room for the script, even in /tmp. Delete something with exec.")
