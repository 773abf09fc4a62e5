"""Implements `reach workspace exec` and `reach workspace shell`."""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from reachd import Client, Output, ReachError, RunResult, Stream
from reachd._interrupt_safe import SIGNAL_POLL_S
from reachd_cli import operating_system
from reachd_cli.connection import AsUser, EnvFile, connect
from reachd_cli.escape_filter import EscapeFilter
from reachd_cli.run import Timeout, Variables, exit_with_result, follow, parse_env
from reachd_cli.terminal import AsJson, CommandError, forward_output, print_json, print_notice

WorkspaceName = Annotated[str, typer.Argument(metavar="WORKSPACE", help="The workspace's name or id.")]
Folder = Annotated[str | None, typer.Option("--cwd", help="The working folder.")]


class PassthroughCommand(TyperCommand):
    """A command that passes every option after the program's name to the program, as in `exec box grep -i x`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with_values = {name for each in self.params if not getattr(each, "is_flag", True) for name in each.opts}
        own = list(takewhile("--".__ne__, args))
        words = [at for at, word in enumerate(own) if word[:1] != "-" and not (at and own[at - 1] in with_values)]
        return super().parse_args(ctx, [*args[: words[1]], "--", *args[words[1] :]] if len(words) > 1 else args)


def execute(
    workspace: WorkspaceName,
    argv: Annotated[
        list[str],
        typer.Argument(metavar="PROGRAM [ARGS]...", help="The program and its arguments. No shell reads them."),
    ],
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Stream standard input to the program, and all its output back.")
    ] = False,
    background: Annotated[bool, typer.Option("--background", help="Leave it running, and print its id.")] = False,
    cwd: Folder = None,
    env: Variables = None,
    timeout: Timeout = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Run a program in a workspace, and pass on its output and exit code. Exit code 125 means that it could not run."""
    if interactive and (background or as_json):
        raise CommandError("--interactive goes with neither --background nor --json.")
    options: dict[str, Any] = {"cwd": cwd, "env": parse_env(env), "timeout_s": timeout}
    with connect(env_file, user) as reach:
        box = reach.attach(workspace)
        if background:
            process = box.start(argv, **options)
            print_json({"id": process.id}) if as_json else print(process.id)
            return
        if interactive:
            with box.spawn(argv, **options) as stream:
                result = _relay_streams(reach, stream, lambda data: forward_output(Output("stdout", data)))
            exit_with_result(reach.task(stream.task_id), result)
        args = {key: value for key, value in options.items() if value is not None} | {"workspace": box.id, "argv": argv}
        task = follow(reach, reach.call("workspace.exec", box.profile, args, wait=False), quiet=as_json)
    exit_with_result(task, RunResult.from_task(task), as_json)


def shell(
    workspace: WorkspaceName,
    argv: Annotated[
        list[str] | None, typer.Argument(metavar="[PROGRAM [ARGS]...]", help="The program to run; by default bash.")
    ] = None,
    cwd: Folder = None,
    env: Variables = None,
    timeout: Timeout = None,
    user: AsUser = None,
    env_file: EnvFile = None,
) -> None:
    """Open a terminal in a workspace. What is started in it ends with it.

    Escape sequences that draw are passed on. Those that would set your terminal's
    clipboard or title, or make it answer, are dropped. The exit code is the
    program's, or 125 if it could not run.
    """
    if not (operating_system.is_terminal(sys.stdin) and operating_system.is_terminal(sys.stdout)):
        raise CommandError("This needs a terminal. For pipes, use `reach workspace exec -i`.")
    options: dict[str, Any] = {"cwd": cwd, "env": parse_env(env), "timeout_s": timeout}
    screen = EscapeFilter()

    def show(data: bytes) -> None:
        operating_system.write_bytes(sys.stdout, screen.filter(data))

    def forward_resizes(sizes: Iterable[os.terminal_size]) -> None:
        for size in sizes:
            stream.resize(size.lines, size.columns)

    with connect(env_file, user) as reach:
        columns, rows = os.get_terminal_size()
        box = reach.attach(workspace)
        with box.terminal(argv or None, rows=rows or 24, columns=columns or 80, **options) as stream:
            _await_approval(reach, stream.task_id)
            _start_thread(partial(forward_resizes, operating_system.terminal_resizes()))
            with operating_system.raw_terminal():
                result = _relay_streams(reach, stream, show)
        exit_with_result(reach.task(stream.task_id), result)


def _await_approval(reach: Client, task_id: str) -> None:
    for event in reach.watch(task_id):
        if isinstance(event, Output) or event.state != "awaiting_approval":
            return
        print_notice(event.summary)


def _relay_streams(reach: Client, stream: Stream, show: Callable[[bytes], None]) -> RunResult:
    """Send our standard input to the program and its output to `show`, and return its result when it ends."""

    def send_input() -> None:
        for data in operating_system.input_pieces():
            if not stream.write(data):
                return
        stream.end()

    operating_system.interrupt_on_termination(hangup=True)
    _start_thread(send_input)
    errors = _start_thread(partial(reach.wait, stream.task_id, on_output=forward_output))
    while data := stream.read():
        show(data)
    while errors.is_alive():
        errors.join(SIGNAL_POLL_S)
    return stream.wait()


def _start_thread(work: Callable[[], object]) -> threading.Thread:
    def run() -> None:
        with suppress(ReachError, OSError, ValueError):  # The main thread gets the same error, and reports it.
            work()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
