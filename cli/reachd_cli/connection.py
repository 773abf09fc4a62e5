"""Connects a command to the controller or, with -c, opens the controller's files. Also holds the shared options."""

import functools
import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from dotenv import dotenv_values

from reachd import Client
from reachd_cli import controller_package
from reachd_cli.terminal import CommandError
from reachd_cli.text_files import decode

_QUOTED_VALUE = re.compile(r"""=[ \t]*(["']).*?\1""")

EnvFile = Annotated[
    Path | None, typer.Option("--env-file", "-E", help="Read the REACH_ variables from this file, such as agent.env.")
]
AsUser = Annotated[str | None, typer.Option("--user", help="Act on this user's behalf.")]
LocalConfig = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="Work on this controller's own files, with no token and no controller."),
]
RequestId = Annotated[str | None, typer.Option(help="An idempotency key: the same id again has no second effect.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Print the task's id as soon as it is recorded.")]
Job = Annotated[str | None, typer.Option(help="Count each call as a step of this job, for budgets.")]
Priority = Annotated[
    Literal["normal", "important", "urgent"],
    typer.Option(help="The task's priority. Policy must grant one above normal."),
]
Deadline = Annotated[float | None, typer.Option("--deadline", help="Seconds after which the task is no longer wanted.")]
Callback = Annotated[
    str | None, typer.Option(metavar="NAME", help="A configured callback to notify when the task ends.")
]
Everyone = Annotated[bool, typer.Option("--everyone", help="Include every caller's items, not only your own.")]
AdminCall = Callable[..., Mapping[str, Any]]
TraceId = Annotated[str | None, typer.Option(metavar="HEX", help="The trace to join: 32 digits, or a W3C traceparent.")]
TaskId = Annotated[str, typer.Argument(metavar="ID", help="The task's id.")]


def list_by_default(app: typer.Typer, command: Callable[..., None]) -> None:
    """Register `command` as the group's `list`, and run it when no subcommand is given."""

    @functools.wraps(command)
    def by_default(context: typer.Context, **options: Any) -> None:
        if not context.invoked_subcommand:
            command(context, **options)
        elif any(getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE" for name in options):
            raise CommandError(f"Put the options after `{context.invoked_subcommand}`, not before it.")

    app.command("list")(command)
    app.callback(invoke_without_command=True, help=app.info.help)(by_default)


def read_env_file(path: Path) -> dict[str, str]:
    """Return the non-empty REACH_ variables of an env file. A file with none is an error."""
    text = decode(path.read_bytes(), path, errors="replace")  # A comment may be in any encoding.
    if "\0" in text:  # `>>` in Windows PowerShell adds UTF-16 to a file of any encoding. Those lines would be ignored.
        raise CommandError(f"{path} is partly or wholly UTF-16 with no byte order mark. Save it as UTF-8.")
    if sys.platform == "win32":  # A backslash in quotes is a path's separator there, and not an escape.
        text = _QUOTED_VALUE.sub(lambda found: found[0].replace("\\", "\\\\"), text)
    values = dotenv_values(stream=io.StringIO(text, newline=None), interpolate=False)
    settings = {name: value for name, value in values.items() if name.startswith("REACH_") and value}
    if not settings:
        raise CommandError(f"{path} sets no REACH_ variable. It should be UTF-8 lines such as REACH_TOKEN=...")
    return settings


def apply_env_file(env_file: Path | None) -> None:
    """Put an env file's variables in this process's environment. An inherited token is dropped first."""
    if env_file:
        os.environ.pop("REACH_TOKEN", None)
        os.environ.update(read_env_file(env_file))


def connect(env_file: Path | None, user: str | None = None, job: str | None = None) -> Client:
    """Return a client for the controller that `env_file` names, or else the one that the environment names."""
    apply_env_file(env_file)
    client = Client(reconnect_s=10)
    client = client if user is None else client.as_user(user)
    return client if job is None else client.for_job(job)


def call_admin(
    env_file: Path | None, config: Path | None, action: str, as_user: str | None = None, /, **args: Any
) -> Mapping[str, Any]:
    """Call one administrative action, and return its result. Arguments that are None are left out."""
    with admin_session(env_file, config, as_user) as admin:
        return admin(action, **args)


@contextmanager
def admin_session(env_file: Path | None, config: Path | None, as_user: str | None = None) -> Iterator[AdminCall]:
    """Yield a function that calls administrative actions, and leaves out arguments that are None.

    With `config`, it works on that controller's files. Otherwise it calls a running controller over one connection.
    """

    def call(action: str, /, **args: Any) -> Mapping[str, Any]:
        result = perform(action, {name: value for name, value in args.items() if value is not None})
        if result is None:
            raise CommandError("The answer was lost with the connection. Run the command again.")
        return result

    perform: controller_package.Perform
    if config:
        with controller_package.local_admin(config) as perform:
            yield call
    else:
        with connect(env_file, as_user) as reach:
            perform = lambda action, args: reach.call(action, "controller", args).result  # noqa: E731
            yield call
