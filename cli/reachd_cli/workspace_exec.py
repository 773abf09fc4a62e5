"""`reach workspace exec` and `shell`."""

import os
import queue
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from reachd import Client, Output, ReachError, RunResult, Stream
from reachd_cli.connection import AsUser, EnvFile, connect
from reachd_cli.run import Timeout, Variables, follow, leave_as, variables
from reachd_cli.screen import Screen
from reachd_cli.terminal import AsJson, Problem, complain, pass_on, print_json

Which = Annotated[str, typer.Argument(metavar="WORKSPACE", help="Its name or id.")]
Folder = Annotated[str | None, typer.Option("--cwd", help="The working folder.")]
_READ_BYTES = 1024 * 1024


class EndsAtTheProgram(TyperCommand):
    """From the program's name on, an option is the program's: `exec box grep -i x`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with_values = {name for each in self.params if not getattr(each, "is_flag", True) for name in each.opts}
        own = list(takewhile("--".__ne__, args))
        words = [at for at, word in enumerate(own) if word[:1] != "-" and not (at and own[at - 1] in with_values)]
        return super().parse_args(ctx, [*args[: words[1]], "--", *args[words[1] :]] if len(words) > 1 else args)


def execute(
    workspace: Which,
    argv: Annotated[list[str], typer.Argument(metavar="PROGRAM [ARGS]...")],
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Stream our input to it, and all its output back.")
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
        raise Problem("--interactive goes with neither --background nor --json.")
    options: dict[str, Any] = {"cwd": cwd, "env": variables(env), "timeout_s": timeout}
    with connect(env_file, user) as reach:
        box = reach.attach(workspace)
        if background:
            process = box.start(argv, **options)
            print_json({"id": process.id}) if as_json else print(process.id)
            return
        if interactive:
            with box.spawn(argv, **options) as stream:
                result = _converse(reach, stream, lambda data: pass_on(Output("stdout", data)))
            leave_as(reach.task(stream.task_id), result)
        args = {key: value for key, value in options.items() if value is not None} | {"workspace": box.id, "argv": argv}
        task = follow(reach, reach.call("workspace.exec", box.profile, args, wait=False), quiet=as_json)
    leave_as(task, RunResult.from_task(task), as_json)


def shell(
    workspace: Which,
    argv: Annotated[list[str] | None, typer.Argument(metavar="[PROGRAM [ARGS]...]", help="By default bash.")] = None,
    cwd: Folder = None,
    env: Variables = None,
    timeout: Timeout = None,
    user: AsUser = None,
    env_file: EnvFile = None,
) -> None:
    """Open a terminal in a workspace. What is started in it ends with it."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Problem("This needs a terminal. For pipes, use `reach workspace exec -i`.")
    options: dict[str, Any] = {"cwd": cwd, "env": variables(env), "timeout_s": timeout}
    screen, resized = Screen(), queue.SimpleQueue[None]()

    def show(data: bytes) -> None:
        sys.stdout.buffer.write(screen.tame(data))
        sys.stdout.buffer.flush()

    def keep_the_size() -> None:
        while not resized.get():
            stream.resize(*os.get_terminal_size()[::-1])

    with connect(env_file, user) as reach:
        columns, rows = os.get_terminal_size()
        box = reach.attach(workspace)
        with box.terminal(argv or None, rows=rows or 24, columns=columns or 80, **options) as stream:
            _await_approval(reach, stream.task_id)
            signal.signal(signal.SIGWINCH, lambda *_: resized.put(None))
            _aside(keep_the_size)
            with _raw():
                result = _converse(reach, stream, show)
        leave_as(reach.task(stream.task_id), result)


def _await_approval(reach: Client, task_id: str) -> None:
    for event in reach.watch(task_id):
        if isinstance(event, Output) or event.state != "awaiting_approval":
            return
        complain(event.summary)


def _converse(reach: Client, stream: Stream, show: Callable[[bytes], None]) -> RunResult:
    def send_input() -> None:
        for data in iter(partial(os.read, 0, _READ_BYTES), b""):
            if not stream.write(data):
                return
        stream.end()

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    _aside(send_input)
    errors = _aside(partial(reach.wait, stream.task_id, on_output=pass_on))
    while data := stream.read():
        show(data)
    errors.join()
    return stream.wait()


def _aside(work: Callable[[], object]) -> threading.Thread:
    def run() -> None:
        with suppress(ReachError, OSError, ValueError):  # The main thread meets the same, and says so.
            work()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


@contextmanager
def _raw() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)
