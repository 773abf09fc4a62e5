"""Implements `reach approvals`, `reach approve` and `reach reject`."""

import json
import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from reachd._escaping import visible
from reachd_cli import operating_system
from reachd_cli.connection import AsUser, EnvFile, TaskId, admin_session, call_admin
from reachd_cli.paging import read_pages, warn_of_more
from reachd_cli.terminal import AsJson, caller_of, local_time, pretty_json, print_json, print_table


def approvals(
    task_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A task to show in full.")] = None,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=1, help="List at most this many tasks.")] = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """List the tasks that await approval, or show exactly what one would do.

    With an ID, it shows the stored arguments with invisible characters escaped, and the rules that ask for approval.
    """
    if task_id:
        waiting = call_admin(env_file, None, "approvals.read", user, task_id=task_id)
        print_json(waiting) if as_json else _show(waiting)
        return
    with admin_session(env_file, None, user) as admin:
        found = read_pages(admin, "approvals.list", "tasks", limit)
    rows = [
        (each["id"], local_time(each["created_at"]), caller_of(each), each["action"], each["target"]) for each in found
    ]
    print_json(found) if as_json else print_table(["id", "asked", "caller", "action", "target"], rows, "Nothing waits.")
    if found.more:
        warn_of_more("waiting tasks", len(found), "Without --limit, all are listed.")


def approve(
    task_id: TaskId,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, even on a terminal.")] = False,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Approve a task, so that it runs once it has all the approvals that it needs.

    On a terminal, the task is shown first and you are asked. You cannot approve your own request.
    """
    if not (yes or as_json) and operating_system.is_terminal(sys.stdin) and operating_system.is_terminal(sys.stdout):
        _show(call_admin(env_file, None, "approvals.read", user, task_id=task_id))
        typer.confirm("Approve?", abort=True)
    decided = call_admin(env_file, None, "approvals.approve", user, task_id=task_id)
    missing = ", ".join(f"{count} more under rule {rule}" for rule, count in decided["lacking"].items())
    print_json(decided) if as_json else print(f"Approved. It needs {missing}." if missing else "Approved. It will run.")


def reject(
    task_id: TaskId,
    reason: Annotated[str, typer.Option("--reason", "-r", help="The reason, which the agent is told.")] = "",
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Reject a task that awaits approval. It ends without running."""
    decided = call_admin(env_file, None, "approvals.reject", user, task_id=task_id, reason=reason)
    print_json(decided) if as_json else print("Rejected.")


def _show(waiting: Mapping[str, Any]) -> None:
    print(visible(f"{caller_of(waiting)} asks for {waiting['action']} on {waiting['target']}, with:"))
    _show_args(waiting["args"])
    if waiting["action"] == "fleet.call":
        print(f"This covers the call on each of those {len(waiting['args']['devices'])} devices, and on no other.")
    for child in waiting["covers"] if waiting["action"] != "fleet.call" else ():
        print(visible(f"This also covers step {child['step']}, {child['action']} on {child['target']}, with:"))
        _show_args(child["args"])
    for rule in waiting["rules"]:
        print(visible(f"Rule {rule['id']} asks for approval: {json.dumps(rule, ensure_ascii=False)}"))
    so_far = ", ".join(waiting["approved_by"]) or "nobody"
    print(visible(f"Approved so far by {so_far}. It expires at {local_time(waiting['expires_at'])}."))


def _show_args(args: Mapping[str, Any]) -> None:
    """Print arguments as JSON, which is exact. Then print each multi-line text again, line by line, for reading."""
    print(pretty_json(args))
    for name, value in args.items():
        if isinstance(value, str) and "\n" in value:
            print(visible(f"{name}, line by line:"))
            print("\n".join(f"  | {visible(line)}" for line in value.split("\n")))
