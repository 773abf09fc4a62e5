"""Implements `reach tasks` and `reach undo`."""

import json
from typing import Annotated, Literal

import typer

from reachd import Listing, Output, Task, TaskState
from reachd._escaping import visible
from reachd_cli.connection import AsUser, EnvFile, NoWait, TaskId, admin_session, call_admin, connect, list_by_default
from reachd_cli.paging import read_pages, warn_of_more
from reachd_cli.terminal import (
    AsJson,
    caller_of,
    forward_output,
    local_time,
    pretty_json,
    print_json,
    print_notice,
    print_table,
    summarize_detail,
    to_json_value,
)

app = typer.Typer(help="List, inspect, follow, cancel and resolve tasks.")


def list_tasks(
    context: typer.Context,
    everyone: Annotated[
        bool, typer.Option("--everyone", help="List every caller's tasks. This needs `tasks.list`.")
    ] = False,
    state: Annotated[TaskState | None, typer.Option(help="List only the tasks in this state.")] = None,
    before: Annotated[str | None, typer.Option(metavar="ID", help="List only the tasks older than this one.")] = None,
    trace_id: Annotated[
        str | None, typer.Option(metavar="HEX", help="List only the tasks of this trace. This implies --everyone.")
    ] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=1000, help="How many tasks to list.")] = 20,
    every: Annotated[bool, typer.Option("--all", help="List all that match, whatever --limit is.")] = False,
    user: Annotated[
        str | None, typer.Option(help="List this user's tasks: under your principal, or under any with --everyone.")
    ] = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """List your tasks, newest first."""
    wanted = None if every else limit
    if everyone := everyone or trace_id is not None:
        with admin_session(env_file, None) as admin:
            found = read_pages(admin, "tasks.list", "tasks", wanted, before, state=state, trace_id=trace_id, user=user)
    else:
        with connect(env_file, user) as reach:
            own = reach.tasks(state=state, before=before, limit=wanted)
        found = Listing(to_json_value(own), more=own.more)
    rows = [
        (
            *(task["id"], local_time(task["created_at"]), caller_of(task), task["action"], task["target"]),
            *(task["state"], task["error"] and task["error"]["code"]),
        )
        for task in found
    ]
    hint = "No tasks." if everyone else "You have no such tasks. --everyone lists everyone's."
    headings = ["id", "created", "caller", "action", "target", "state", "cause"]
    print_json(found) if as_json else print_table(headings, rows, hint)
    if found.more:
        warn_of_more("tasks", len(found), f"--before {found[-1]['id']} gives the next, and --all every one.")


list_by_default(app, list_tasks)


@app.command()
def show(task_id: TaskId, user: AsUser = None, env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """Show a task with its timeline, arguments and result."""
    with connect(env_file, user) as reach:
        _print(reach.task(task_id), as_json)


@app.command()
def wait(
    task_id: TaskId,
    timeout: Annotated[float | None, typer.Option("--timeout", "-t", min=0, help="Seconds to wait at most.")] = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Wait until a task ends, and show it. Exits 1 unless it has succeeded."""
    with connect(env_file, user) as reach:
        task = reach.wait(task_id, timeout)
    _print(task, as_json)
    raise typer.Exit(int(task.state is not TaskState.SUCCEEDED))


@app.command()
def cancel(task_id: TaskId, user: AsUser = None, env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """Withdraw a task that waits, or stop one that runs."""
    with connect(env_file, user) as reach:
        _print(reach.cancel(task_id), as_json)


@app.command()
def watch(task_id: TaskId, user: AsUser = None, env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """Follow a task to its end: its output, and on standard error its changes of state. Exits as `wait` does."""
    has_succeeded = False
    with connect(env_file, user) as reach:
        for event in reach.watch(task_id):
            has_succeeded |= isinstance(event, Task) and event.state is TaskState.SUCCEEDED
            if isinstance(event, Output):
                text = {"stream": event.stream, "text": event.data.decode(errors="replace")}
                print(json.dumps(text), flush=True) if as_json else forward_output(event)
            elif as_json:
                print(json.dumps(to_json_value(event)), flush=True)
            else:
                if event.result and "stdout" in event.result and event.result.get("truncated"):
                    print_notice(f"That was only a part of its output. `reach tasks show {task_id}` has what was kept.")
                print_notice(f"{event.state}: {event.error.message}" if event.error else event.state)
    raise typer.Exit(int(not has_succeeded))


@app.command()
def result(
    task_id: TaskId,
    path: Annotated[str, typer.Argument(help="The path of a list or text within it, such as rows or stdout.")] = "",
    offset: Annotated[int, typer.Option(min=0, help="How many elements or characters to skip.")] = 0,
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-n", min=1, help="How many elements or characters to print: by default 100 or 4,000."),
    ] = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Print a page of a task's result."""
    with connect(env_file, user) as reach:
        page = reach.result(task_id, path, offset=offset, limit=limit)
    if as_json:
        print_json(page)
        return
    print(visible(page.value, keep="\n\t") if isinstance(page.value, str) else pretty_json(page.value))
    if page.next_offset:
        print_notice(f"There are {page.total} in all; --offset {page.next_offset} gives the next page.")


@app.command()
def resolve(
    task_id: TaskId,
    state: Annotated[Literal["succeeded", "failed"], typer.Argument(help="Whether it turned out to have happened.")],
    note: Annotated[str, typer.Option(help="A note on how you found out.")] = "",
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Record how a task whose outcome is unknown really ended.

    Check the target first. This changes only the record, and runs nothing.
    """
    resolved = call_admin(env_file, None, "tasks.resolve", task_id=task_id, state=state, note=note)
    print_json(resolved) if as_json else print(f"Task {resolved['task_id']} is now {state}.")


def undo(
    task_id: TaskId, no_wait: NoWait = False, user: AsUser = None, env_file: EnvFile = None, as_json: AsJson = False
) -> None:
    """Undo a task that succeeded by calling its declared inverse, which policy must allow.

    The inverse comes from the action's adapter or from the configuration, and passes the gate as you. A task is undone
    once: asking again returns the same undo, unless that failed with nothing done.
    """
    with connect(env_file, user) as reach:
        _print(reach.undo(task_id, wait=not no_wait), as_json)


def _print(task: Task, as_json: bool) -> None:
    if as_json:
        return print_json(task)
    fields = to_json_value(task)
    print(visible(f"{task.id}  {task.state}  {task.action} on {task.target}"))
    print(visible(f"asked by {caller_of(fields)} at {local_time(fields['created_at'])}, in trace {task.trace_id}"))
    endings = [event for event in task.timeline if event.name == f"task.{task.state}"]
    if layer := endings and endings[-1].detail.get("layer"):
        print(f"failed at the layer: {layer}")
    if task.error:
        print(visible(f"{task.error.code}: {task.error.message}"))
    if task.parent_id or task.child_ids:
        print(f"parent: {task.parent_id or 'none'}; children: {' '.join(task.child_ids) or 'none'}")
    if task.children_truncated:
        print(f"It has more children than these. `reach tasks --all --trace-id {task.trace_id}` lists its whole trace.")
    if task.timeline_truncated:
        print(f"Its earlier events are left out. `reach audit list --task {task.id}` pages through them all.")
    for event in task.timeline:
        elapsed_s = (event.at - task.created_at).total_seconds()
        print(visible(f"  +{elapsed_s:.3f} s  {event.name}  {summarize_detail(event.detail)}").rstrip())
    for name in ("args", "result"):
        if fields[name] is not None:
            print(f"{name}: {pretty_json(fields[name])}")
    return None
