"""Implements `reach mcp`, an MCP server on standard input and output."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer

from reachd import AsyncClient, Denied, ReachError
from reachd_cli.connection import AsUser, EnvFile, Job, apply_env_file
from reachd_cli.terminal import CommandError, print_notice


def mcp(
    actions: Annotated[
        list[str] | None,
        typer.Option(
            "--action",
            metavar="PATTERN",
            help="Offer only the actions that match, such as `sandbox.*`, and list each in full. "
            "It may be repeated. This only shapes the model's context: use policy to forbid an action.",
        ),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option(
            help="Let the model copy files between this folder and its workspaces. It can read everything in the "
            "folder and nothing outside it, and can add files but not replace or delete any."
        ),
    ] = None,
    job: Job = None,
    user: AsUser = None,
    env_file: EnvFile = None,
) -> None:
    """Serve the actions that policy grants you as MCP tools, on standard input and output.

    MCP revisions up to 2026-07-28 are supported. The client is told within about
    a second when its tools change. Cancelling an MCP request leaves its task
    running. The model gets a short list of tools, and two that find and call the
    rest. `--action '*'` lists them all, up to 128.
    """
    asyncio.run(_serve(actions, folder, job, user, env_file))


def _require_no_credential_in(folder: Path, credentials: list[Path | str | None]) -> None:
    for path in filter(None, credentials):
        if any(Path(each).is_relative_to(folder.resolve()) for each in (os.path.abspath(path), os.path.realpath(path))):
            raise CommandError(f"{folder} holds {path}, so the model could read that credential. Share another folder.")


async def _serve(
    actions: list[str] | None, folder: Path | None, job: str | None, user: str | None, env_file: Path | None
) -> None:
    from mcp.server.stdio import stdio_server

    from reachd._mcp import McpServer

    apply_env_file(env_file)
    if folder:
        _require_no_credential_in(folder, [env_file, os.environ.get("REACH_KEY")])
    async with AsyncClient(reconnect_s=10) as reach:
        caller = reach if user is None else reach.as_user(user)
        toolbox = (caller if job is None else caller.for_job(job)).tools(actions, folder=folder)
        try:
            await toolbox.list()
        except Denied:
            raise
        except ReachError as error:  # Serve anyway. The client is notified once there are tools.
            print_notice(error.message)
        server = McpServer(lambda _: toolbox)
        async with stdio_server() as (inbox, outbox):
            await server.run(inbox, outbox, server.create_initialization_options())
