"""The slow operations on files. A single file flows straight through its channel, and the rest is done in a job."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from reachd_images.runner import frames
from reachd_images.runner.channels import Channel
from reachd_images.runner.workspace import editing, faults, finding, searching, tree
from reachd_images.runner.workspace.jobs import Job, Jobs

_NONE_SKIPPED = {"skipped": [], "skipped_truncated": False}
_CANCELLED = {"fault": "cancelled", "message": "It was cancelled, and the workspace is as it was."}
_SEARCH_S = 30
Result = dict[str, Any]


def upload(
    jobs: Jobs,
    channel: Channel,
    path: str,
    draft: str,
    size_bytes: int,
    unpack: bool,
    is_exact: bool,
    encoding: str | None = None,
) -> None:
    """Receive a file or an archive into a draft. The controller then has it put in place, or discarded."""
    if unpack:
        _work(jobs, channel, path, lambda: _archives().unpack(draft, is_exact, encoding), draft)
        return
    tree.require_room(size_bytes, path)
    file = editing.open_draft(draft)

    def end(result: Result) -> None:
        channel.close(result)
        os.close(file)
        if "fault" in result:
            tree.discard(draft)

    channel.on_close = lambda _: end(_CANCELLED)
    channel.write_to(file, lambda error: end(faults.report(error, path) if error else {"files": 1}))


def download(
    jobs: Jobs,
    channel: Channel,
    path: str,
    is_exact: bool,
    only: list[str] | None = None,
    links: bool = True,
    exclude: Sequence[str] = (),
) -> None:
    if finding.stat(path)["kind"] == "folder":
        _work(jobs, channel, path, lambda: _archives().pack(path, only, is_exact, links, exclude))
        return
    with tree.open_parent(path) as (parent, name):
        file = tree.open_file(parent, name, path)
    status, disk = os.fstat(file), os.fstatvfs(file)

    def end(result: Result) -> None:
        channel.close(result)
        os.close(file)

    if status.st_size > disk.f_blocks * disk.f_frsize:
        end({"fault": "too_large", "message": f"{faults.shown(path)} is mostly holes, and larger than the workspace."})
        return
    done = {"kind": "file", "files": 1, **_NONE_SKIPPED, "executable": bool(status.st_mode & 0o100)}
    done["mode"] = f"{status.st_mode & 0o777:03o}"
    channel.on_close = lambda _: end(_CANCELLED)
    channel.send_message(frames.NOTE, {"size_bytes": status.st_size})
    channel.read_from(file, partial(end, done), status.st_size)


def copy(jobs: Jobs, channel: Channel, path: str, to: str, overwrite: bool) -> None:
    draft = tree.own_name()
    _work(jobs, channel, path, partial(_copy, path, to, overwrite, draft), draft)


def _copy(path: str, to: str, overwrite: bool, draft: str) -> Result:
    archives, about = _archives(), finding.stat(path)
    if about["kind"] == "folder":
        walk = tree.Walk(path, any_name=True)
        archives.build(draft, archives.members_of(walk, True), True)
        editing.move(draft, to, overwrite)
        return walk.omissions()
    with tree.open_parent(path) as (parent, name), open(tree.open_file(parent, name, path), "rb") as file:
        status = os.fstat(file.fileno())
        archives.build(
            draft, [archives.Member(name, "file", status.st_size, status.st_mode, None, "", lambda: file)], True
        )
    editing.move(f"{draft}/{name}", to, overwrite)
    tree.discard(draft)
    return dict(_NONE_SKIPPED)


def search(jobs: Jobs, channel: Channel, **terms: Any) -> None:
    _work(jobs, channel, terms["path"], partial(searching.search, **terms)).limit(_SEARCH_S)


def _archives() -> Any:
    """Import `archives`. Call this only in a job, or PID 1 would keep its megabytes as long as the workspace lives."""
    from reachd_images.runner.workspace import archives

    return archives


def _work(jobs: Jobs, channel: Channel, path: str, work: Callable[[], Result], draft: str = "") -> Job:
    """Run `work` in a job whose input and output are the channel's. The job reports its result on standard error."""
    output = bytearray()

    def become() -> None:
        try:
            result = work()
        except Exception as error:
            result = faults.report(error, path)
        with open(2, "w") as report:
            json.dump(result, report)

    def listen(data: bytes) -> None:
        output.extend(data[: frames.MAX_MESSAGE_BYTES // 2 - len(output)])

    def ended(end: Result) -> None:
        channel.drain_source()
        try:
            result = dict(json.loads(output))
        except (ValueError, TypeError, RecursionError):
            result = {"fault": end["ended"], "message": f"It was not finished ({end['ended']}). Try it on less."}
        if draft and "fault" in result:
            tree.discard(draft)
        channel.close(result)

    job = jobs.start(become, ended)
    job.listen(job.stderr, listen)
    job.feed_from(channel)
    channel.read_from(job.stdout)
    channel.on_close = lambda _: job.kill("cancelled")
    return job
