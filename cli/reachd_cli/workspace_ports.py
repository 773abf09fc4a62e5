"""Implements `reach workspace forward`, `preview` and `close-preview`, which reach a server in a workspace."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from reachd import Task
from reachd_cli import operating_system
from reachd_cli.connection import AsUser, EnvFile, connect
from reachd_cli.terminal import AsJson, local_time, print_json, print_notice
from reachd_cli.workspace_exec import WorkspaceName

Port = Annotated[int, typer.Argument(metavar="PORT", min=1, max=65535, help="The port in the workspace.")]


def _say_pending(task: Task) -> None:
    print_notice(f"Task {task.id} waits for approval.")


def forward(
    workspace: WorkspaceName,
    port: Port,
    local_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The port to listen on: by default PORT, and 0 for a free one.")
    ] = None,
    lifetime: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="End it after this long; by default four hours.")
    ] = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Forward a port on 127.0.0.1 to a port in a workspace, until Ctrl-C. It prints the local address.

    Any program on this machine can connect to it, as with `ssh -L`. For a browser, use `preview`: a browser treats all
    the ports of 127.0.0.1 as one site, and so lets a forwarded page use the cookies of your other local servers.
    """
    operating_system.interrupt_on_termination(hangup=True)
    with connect(env_file, user) as reach, suppress(KeyboardInterrupt):
        with reach.attach(workspace).forward(
            port,
            local_port=port if local_port is None else local_port,
            lifetime_s=lifetime,
            on_pending=_say_pending,
            on_error=lambda error: print_notice(error.message),
        ) as forwarded:
            if as_json:
                print_json({"host": forwarded.host, "port": forwarded.port, "task_id": forwarded.task_id})
            else:
                print(f"{forwarded.host}:{forwarded.port}")
            sys.stdout.flush()
            forwarded.wait()
        print_notice("The forward has expired.")


def preview(
    workspace: WorkspaceName,
    port: Port,
    lifetime: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="End it after this long; by default an hour.")
    ] = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Print a link at which a browser reaches a web server in a workspace. Whoever has the link can use it."""
    with connect(env_file, user) as reach:
        made = reach.attach(workspace).preview(port, lifetime_s=lifetime, on_pending=_say_pending)
    print_json(made) if as_json else print(made.url, flush=True)
    if sys.stdout.isatty() and not as_json:
        print_notice(f"Preview {made.id} lasts until {local_time(made.expires_at.isoformat())}.")


def close_preview(
    workspace: WorkspaceName,
    preview: Annotated[
        str | None, typer.Argument(help="The preview's id, with which its host name begins. By default, all.")
    ] = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """End a workspace's previews, with their connections."""
    with connect(env_file, user) as reach:
        closed = reach.attach(workspace).close_preview(preview)
    if as_json:
        print_json({"closed": closed})
    else:
        print("\n".join(f"{each} is closed." for each in closed) or "No such preview was open.")
