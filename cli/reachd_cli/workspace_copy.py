"""Implements `reach workspace cp`."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Annotated

import typer

from reachd import Files, Listing, Skipped, TaskFailed, _local_files
from reachd_cli import operating_system
from reachd_cli.connection import AsUser, EnvFile, connect
from reachd_cli.terminal import AsJson, CommandError, print_json, print_notice

_REMOTE = re.compile(r"([A-Za-z0-9][A-Za-z0-9_.-]*):(.*)", re.DOTALL)


def copy(
    source: Annotated[str, typer.Argument(help="A file or folder: here, or as WORKSPACE:PATH.")],
    destination: Annotated[str, typer.Argument(help="Its new name, or a folder to put it in.")],
    unpack: Annotated[bool, typer.Option("--unpack", help="Upload what this tar or zip archive holds.")] = False,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Copy a file or folder to a workspace, or from one, as `cp -r` would. FOLDER/. copies what it holds.

    On Windows, one letter before a colon is a drive. Give the id of a workspace that has such a name.
    """
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

    remote_source, remote_destination = _as_remote(source), _as_remote(destination)
    if not (remote := remote_source or remote_destination) or (remote_source and (remote_destination or unpack)):
        raise CommandError(
            "Write one side as WORKSPACE:PATH, such as box:data.csv. A local name with a colon needs ./ first."
        )
    if "-" in (source, destination):
        raise CommandError("cp takes files. For a pipe, use `reach workspace exec -i WORKSPACE cat`.")
    operating_system.interrupt_on_termination()
    columns = BarColumn(), DownloadColumn(), TransferSpeedColumn()
    progress = Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty())
    with connect(env_file, user) as reach, progress:
        files, path, bar = reach.attach(remote[1]).files, remote[2] or ".", progress.add_task("", total=None)

        def show(done_bytes: int, total_bytes: int | None) -> None:
            progress.update(bar, completed=done_bytes, total=total_bytes)

        if remote_source:
            name = _base_name(path) if _local_files.names_a_folder(destination) else ""
            to = _local_files.place_in(Path(destination), name) if name else Path(destination)
            done = files.download(path, to, on_progress=show)
        else:
            name = _base_name(os.path.splitdrive(source)[1].replace(os.sep, "/"))
            place = PurePosixPath(path, name if not unpack and _is_folder(files, path) else "")
            done = files.upload(source, place, unpack=unpack, on_progress=show)
    report_skipped(done.skipped)
    print_json(done) if as_json else print(f"Copied {done.files} file{'s' * (done.files != 1)}.")


def _as_remote(side: str) -> re.Match[str] | None:
    return None if os.path.splitdrive(side)[0] else _REMOTE.fullmatch(side)


def _base_name(path: str) -> str:
    name = path.rstrip("/").rpartition("/")[2]
    return "" if name in (".", "..") else name


def _is_folder(files: Files, path: str) -> bool:
    with suppress(TaskFailed):
        return path == "." or path.endswith("/") or files.stat(path).kind == "folder"
    return False


def report_skipped(skipped: Listing[Skipped]) -> None:
    """Print a warning for each file that a copy or a snapshot left out."""
    for each in skipped:
        print_notice(f"{each.path} was left out: {each.why}.")
    if skipped.more:
        print_notice(f"More was left out than these {len(skipped)}.")
