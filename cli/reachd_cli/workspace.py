"""Implements `reach workspace`, which manages workspaces, their snapshots and their background processes."""

from typing import Annotated, Any

import typer

from reachd import Output
from reachd._escaping import visible
from reachd_cli import workspace_copy, workspace_exec, workspace_ports
from reachd_cli.connection import AsUser, EnvFile, connect, list_by_default
from reachd_cli.run import Network, Services
from reachd_cli.terminal import AsJson, forward_output, local_time, print_json, print_notice, print_table
from reachd_cli.workspace_exec import PassthroughCommand, WorkspaceName

app = typer.Typer(help="Keep a sandbox, with its files and processes, between commands.")
ProcessId = Annotated[str, typer.Argument(metavar="PROCESS", help="The id that `exec --background` printed.")]
Lifetime = Annotated[
    float | None,
    typer.Option("--lifetime", metavar="SECONDS", help="Close the workspace after this long; by default four hours."),
]


@app.command()
def create(
    name: Annotated[str | None, typer.Argument(help="A name to find it by.")] = None,
    profile: Annotated[
        str | None, typer.Option("--profile", "-p", help="The sandbox profile: by default the snapshot's, or python.")
    ] = None,
    snapshot: Annotated[str | None, typer.Option(help="Start with this snapshot's files.")] = None,
    network: Network = False,
    services: Services = None,
    idle: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Close it after this long unused; by default 1800.")
    ] = None,
    lifetime: Lifetime = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Start a workspace, and print its id."""
    args: dict[str, Any] = {
        "name": name,
        "snapshot": snapshot,
        "network": network,
        "services": services,
        "idle_s": idle,
        "lifetime_s": lifetime,
    }
    with connect(env_file, user) as reach:
        made = reach.workspace(profile, **{key: value for key, value in args.items() if value is not None})
    print_json({"id": made.id, "name": made.name, "profile": made.profile}) if as_json else print(made.id)


def list_workspaces(
    context: typer.Context,
    ended: Annotated[bool, typer.Option("--ended", help="Also list those that have ended, and why.")] = False,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """List your workspaces."""
    with connect(env_file, user) as reach:
        found = reach.workspaces(ended=ended)
    if as_json:
        print_json(found)
        return
    rows = [
        (
            each.id,
            each.name,
            each.profile,
            each.state,
            each.reason or f"until {local_time(each.expires_at.isoformat())}",
        )
        for each in found
    ]
    print_table(
        ["id", "name", "profile", "state", ""], rows, "No workspaces. `reach workspace create NAME` starts one."
    )


list_by_default(app, list_workspaces)
app.command("exec", cls=PassthroughCommand)(workspace_exec.execute)
app.command(cls=PassthroughCommand)(workspace_exec.shell)
app.command("cp")(workspace_copy.copy)
app.command()(workspace_ports.forward)
app.command()(workspace_ports.preview)
app.command()(workspace_ports.close_preview)


@app.command("ps")
def processes(workspace: WorkspaceName, user: AsUser = None, env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """List a workspace's background processes."""
    with connect(env_file, user) as reach:
        found = reach.attach(workspace).processes()
    rows = [(each.id, each.ended or "running", each.exit_code, each.command) for each in found]
    print_json(found) if as_json else print_table(["process", "state", "code", "command"], rows, "No processes.")
    if found.dropped:
        print_notice("Earlier processes that have ended are no longer remembered.")


@app.command()
def logs(
    workspace: WorkspaceName, process: ProcessId, user: AsUser = None, env_file: EnvFile = None, as_json: AsJson = False
) -> None:
    """Print the latest of a background process's output."""
    with connect(env_file, user) as reach:
        found = reach.attach(workspace).process(process).logs()
    if as_json:
        print_json(
            {"status": found.status, "stdout": found.stdout, "stderr": found.stderr, "truncated": found.truncated}
        )
        return
    if found.truncated:
        print_notice("Its earlier output has been dropped.")
    forward_output(Output("stdout", found.stdout_bytes))
    forward_output(Output("stderr", found.stderr_bytes))


@app.command()
def kill(
    workspace: WorkspaceName, process: ProcessId, user: AsUser = None, env_file: EnvFile = None, as_json: AsJson = False
) -> None:
    """End a background process, with all that it has started."""
    with connect(env_file, user) as reach:
        status = reach.attach(workspace).process(process).kill()
    print_json(status) if as_json else print(f"{status.id}: {status.ended or 'still ending'}")


@app.command()
def snapshot(
    workspace: WorkspaceName,
    name: Annotated[
        str | None, typer.Argument(help="A name for the snapshot. It replaces an earlier one of that name.")
    ] = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Save a workspace's files, and print the snapshot's id."""
    with connect(env_file, user) as reach:
        taken = reach.attach(workspace).snapshot(name)
    workspace_copy.report_skipped(taken.skipped)
    print_json(taken) if as_json else print(taken.id)


@app.command()
def snapshots(user: AsUser = None, env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """List your snapshots."""
    with connect(env_file, user) as reach:
        found = reach.snapshots()
    rows = [
        (each.id, each.name, each.profile, each.size_bytes, local_time(each.expires_at.isoformat())) for each in found
    ]
    print_json(found) if as_json else print_table(["id", "name", "profile", "bytes", "until"], rows, "No snapshots.")


@app.command()
def delete_snapshot(
    snapshot: Annotated[str, typer.Argument(help="The snapshot's id or name.")],
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Delete one of your snapshots."""
    with connect(env_file, user) as reach:
        reach.delete_snapshot(snapshot)
    print_json({"deleted": snapshot}) if as_json else print(f"{visible(snapshot)} is deleted.")


@app.command()
def extend(
    workspace: WorkspaceName,
    lifetime: Lifetime = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Give a workspace a new lifetime, from now."""
    with connect(env_file, user) as reach:
        info = reach.attach(workspace).extend(lifetime)
    print_json(info) if as_json else print(
        f"It lasts until {local_time(info.expires_at.isoformat())}, unless it is idle."
    )


@app.command()
def close(workspace: WorkspaceName, user: AsUser = None, env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """End a workspace. Its files are discarded, and its snapshots are kept."""
    with connect(env_file, user) as reach:
        # The list of those that have ended may be long, so it is read only if no open workspace matches.
        listed = (each for with_ended in (False, True) for each in reach.workspaces(ended=with_ended))
        known = next((each for each in listed if workspace in (each.id, each.name)), None)
        profile = (known or reach.attach(workspace)).profile
        ended = reach.call("workspace.close", profile, {"workspace": workspace}).result or {}
    print_json(ended) if as_json else print(f"{workspace} has ended: {ended['reason']}.")
