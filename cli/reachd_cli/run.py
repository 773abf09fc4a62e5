"""Implements `reach run`, which runs a script in a sandbox. `reach workspace` shares its options and its ending."""

import math
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from reachd import Client, Output, ReachError, RunResult, Task, _local_files
from reachd._endpoint import MAX_REQUEST_BYTES
from reachd._interrupt_safe import SIGNAL_POLL_S
from reachd._stream_protocol import pieces_of
from reachd_cli import operating_system
from reachd_cli.connection import AsUser, Deadline, EnvFile, Job, NoWait, Priority, RequestId, TraceId, connect
from reachd_cli.terminal import AsJson, CommandError, forward_output, print_json, print_notice
from reachd_cli.text_files import decode

_LANGUAGES = {".sh": "bash", ".bash": "bash", ".js": "javascript", ".cjs": "javascript"}
_INTERRUPTED_EXIT_CODE = 130
Services = Annotated[
    list[str] | None,
    typer.Option("--service", metavar="TARGET", help="Let the code call this target, at http://reach.internal."),
]
Network = Annotated[bool, typer.Option("--network", help="Give the sandbox a proxy to the hosts that policy allows.")]
Variables = Annotated[
    list[str] | None, typer.Option("--env", "-e", metavar="NAME=VALUE", help="Set an environment variable.")
]
Timeout = Annotated[
    float | None, typer.Option("--timeout", "-t", help="Seconds until the program is killed. A run has 30 by default.")
]
_END_REASONS = {
    "timeout": "The script was killed at its timeout; --timeout sets it.",
    "out_of_memory": "The script ran out of memory.",
    "cpu_limit": "The script used up its CPU time.",
    "process_limit": "The script met its limit on processes and threads.",
    "disk_full": "The script filled its disk.",
    "output_limit": "The script was killed for printing too much.",
    "cancelled": "The script was cancelled.",
}


class ScriptExit(Exception):
    """Raised to end the command with the script's own exit code, whatever that is."""

    def __init__(self, code: int) -> None:
        self.code = code


def run(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE] [-- ARGS...]", help="The script, or - for standard input; then its arguments."),
    ] = None,
    code: Annotated[str | None, typer.Option("--code", "-c", help="The script itself, in place of FILE.")] = None,
    language: Annotated[
        str | None, typer.Option("--language", "-l", help="python, bash or javascript; by default from FILE's name.")
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option("--profile", "-p", help="The sandbox profile: by default python, or node for javascript."),
    ] = None,
    timeout: Timeout = None,
    stdin: Annotated[
        Path | None, typer.Option(help="A file for the script's standard input, or - for this command's own.")
    ] = None,
    env: Variables = None,
    file: Annotated[
        list[str] | None, typer.Option("--file", "-f", metavar="[NAME=]PATH", help="Put a file in the working folder.")
    ] = None,
    collect: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Fetch the files that match when the script has ended.")
    ] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for collected files.")] = Path("collected"),
    network: Network = False,
    services: Services = None,
    request_id: RequestId = None,
    priority: Priority = "normal",
    deadline: Deadline = None,
    job: Job = None,
    trace_id: TraceId = None,
    no_wait: NoWait = False,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Run a script in a sandbox, and pass on its output and exit code.

    Exit code 125 means a failure that is not the script's, such as a denial.
    Ctrl-C or SIGTERM cancels the run, with exit code 130.

    The script's input is empty unless --stdin gives one. That input is read to
    its end before the script starts. If it is still open after --timeout or
    --deadline, nothing runs.

    On a terminal, the script's colours are displayed, and its other escape
    sequences are shown as text.
    """
    args = list(words or ())
    input_wait_s = min((limit for limit in (timeout, deadline) if limit and limit > 0), default=None)
    if code is None:
        script = Path(args.pop(0) if args else "-")
        if script == stdin == Path("-"):
            raise CommandError("Standard input cannot be both the script and its input.")
        code = _source(script, input_wait_s)
        language = language or _LANGUAGES.get(script.suffix)
    options: dict[str, Any] = {
        "profile": profile or ("node" if language == "javascript" else "python"),
        "language": language,
        "timeout_s": timeout,
        "stdin": _read(stdin, input_wait_s) if stdin else None,
        "args": args,
        "env": parse_env(env),
        "files": _files(file or []),
        "collect": collect,
        "network": network,
        "services": services,
        "request_id": request_id,
        "priority": priority,
        "deadline_s": deadline,
        "trace_id": trace_id,
    }
    with connect(env_file, user, job) as reach:
        task = reach.run(code, wait=False, **options)
        if no_wait:
            print_json(task) if as_json else print(task.id)
            return
        task = follow(reach, task, quiet=as_json)
    result = RunResult.from_task(task)
    _save(task.id, result.files, out)
    exit_with_result(task, result, as_json)


def exit_with_result(task: Task, result: RunResult, as_json: bool = False) -> NoReturn:
    """Print the result as JSON, or else any warnings about it, and raise `ScriptExit` with its exit code."""
    if as_json:
        print_json({"task_id": task.id, **(task.result or {})})
    else:
        _print_warnings(result)
    raise ScriptExit(result.exit_code)


def _read(path: Path, wait_s: float | None) -> bytes:
    """Read a file, or standard input for `-`, to its end. A pipe that is still open after `wait_s` is an error."""
    name = "Standard input" if path == Path("-") else str(path)
    give_up_at = time.monotonic() + (math.inf if wait_s is None else wait_s)
    outcomes = queue.SimpleQueue[bytes | OSError]()
    # A thread reads, because Windows has no way to wait for a pipe with a timeout.
    threading.Thread(target=lambda: outcomes.put(_read_to_limit(path)), daemon=True).start()
    while (left_s := give_up_at - time.monotonic()) > 0:
        with suppress(queue.Empty):
            content = outcomes.get(timeout=min(left_s, SIGNAL_POLL_S))
            if isinstance(content, OSError):
                raise CommandError(f"{name}: {content.strerror}.")
            if len(content) > MAX_REQUEST_BYTES:
                raise CommandError(f"{name} is over the {MAX_REQUEST_BYTES // 2**20} MiB that a request may hold.")
            return content
    raise CommandError(
        f"{name} was still open after {wait_s:g} s, so nothing ran. It is sent whole before the script starts: "
        "close it, or allow more time."
    )


def _read_to_limit(path: Path) -> bytes | OSError:
    """Return the content of a file or of standard input, but stop once it is too large. An error is returned too."""
    content = bytearray()
    try:
        for piece in operating_system.input_pieces() if path == Path("-") else _pieces_of_file(path):
            content += piece
            if len(content) > MAX_REQUEST_BYTES:
                break
    except OSError as error:
        return error
    return bytes(content)


def _pieces_of_file(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        yield from pieces_of(file)


def _source(path: Path, wait_s: float | None) -> str:
    if path == Path("-") and operating_system.is_terminal(sys.stdin):
        raise CommandError("Give a script: a file, -c CODE, or a pipe.")
    # A shell script with Windows line endings would not run.
    return decode(_read(path, wait_s), path).replace("\r\n", "\n")


def parse_env(pairs: list[str] | None) -> dict[str, str]:
    """Return the variables that the --env options give as NAME=VALUE."""
    for text in pairs or ():
        if "=" not in text:
            raise CommandError(f"Write --env as NAME=VALUE, not {text}.")
    return dict(text.split("=", 1) for text in pairs or ())


def _files(entries: list[str]) -> dict[str, bytes]:
    files = {}
    for entry in entries:
        name, path = entry.split("=", 1) if "=" in entry and not Path(entry).exists() else (Path(entry).name, entry)
        if name in files:
            raise CommandError(f"Two files would both be called {name}. Rename one with --file NAME=PATH.")
        files[name] = Path(path).read_bytes()
    return files


def follow(reach: Client, task: Task, *, quiet: bool) -> Task:
    """Forward a task's output, unless `quiet`, and return the task's last state.

    It stops early if the task awaits approval or the store is unavailable. An interrupt or a closed pipe cancels the
    task.
    """
    operating_system.interrupt_on_termination()
    try:
        for event in reach.watch(task.id):
            if isinstance(event, Output):
                if not quiet:
                    forward_output(event)
                continue
            task = event
            if task.error and task.error.code in ("approval_pending", "store_unavailable"):
                break
    except (KeyboardInterrupt, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        reach.cancel(task.id)
        raise ScriptExit(_INTERRUPTED_EXIT_CODE) from None
    return task


def _save(task_id: str, files: dict[str, bytes], folder: Path) -> None:
    if not files:
        return
    try:
        _local_files.check_destinations(folder, dict.fromkeys(files, False))
    except ReachError as error:
        raise CommandError(f"{error} The files are in the result of task {task_id}.") from None
    for name, content in files.items():
        with _local_files.replacing(folder / name) as file:
            file.write(content)
        print_notice(f"saved {folder / name}")


def _print_warnings(result: RunResult) -> None:
    if result.truncated:
        sizes = f"{result.stdout_size_bytes} bytes on stdout and {result.stderr_size_bytes} on stderr"
        print_notice(f"The middle of the output was dropped: the script printed {sizes}.")
    if result.files_truncated:
        print_notice("Some files were not collected: they were past a limit, or were not regular files.")
    if result.ended in _END_REASONS:
        print_notice(_END_REASONS[result.ended])
