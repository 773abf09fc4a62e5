"""Implements `reach fleet`, which calls one action on many devices."""

import json
import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from reachd import Client, Denied, Output, TaskState
from reachd._escaping import visible
from reachd_cli.calls import ActionName, ArgsJson
from reachd_cli.connection import AsUser, Deadline, EnvFile, Job, NoWait, RequestId, TaskId, call_admin, connect
from reachd_cli.device_selection import Devices, Labels, Match, Pairs, device_selector, parse_args
from reachd_cli.terminal import AsJson, CommandError, print_json, print_table

app = typer.Typer(help="Call one action on many devices.", no_args_is_help=True)
_MAX_SUCCESSES_SHOWN = 50


@app.command()
def call(
    action: ActionName,
    pairs: Pairs = None,
    labels: Labels = None,
    match: Match = None,
    devices: Devices = None,
    args: ArgsJson = "{}",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the devices and each decision.")] = False,
    canary: Annotated[int, typer.Option(help="This many devices go first, and all of them must succeed.")] = 0,
    batch: Annotated[int, typer.Option(help="The size of each batch after the canary. The default is one batch.")] = 0,
    concurrency: Annotated[int, typer.Option(help="The most devices to call at a time, up to 256.")] = 16,
    max_failures: Annotated[
        int, typer.Option(help="Begin no further device after more failures than this. The default is 0.")
    ] = 0,
    request_id: RequestId = None,
    deadline: Deadline = None,
    job: Job = None,
    no_wait: NoWait = False,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Call an action on every chosen device that has it. It exits 1 unless all succeed."""
    rollout = {"canary": canary, "batch": batch, "concurrency": concurrency, "max_failures": max_failures}
    params = {"action": action, "args": parse_args(pairs, args), **device_selector(labels, match, devices), **rollout}
    if dry_run:
        plan = call_admin(env_file, None, "fleet.plan", user, **params)
        print_json(plan) if as_json else _show_plan(plan)
        return
    with connect(env_file, user, job) as reach:
        task = reach.call("fleet.call", "fleets", params, wait=False, request_id=request_id, deadline_s=deadline)
        _wait_and_report(reach, task.id, no_wait, as_json)


@app.command()
def status(
    task_id: TaskId,
    everyone: Annotated[bool, typer.Option("--everyone", help="Show it even if it is another caller's.")] = False,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Show the outcome of a fleet call on each device."""
    found = call_admin(env_file, None, "fleet.status", user, task_id=task_id, everyone=everyone)
    print_json(found) if as_json else _show_status(found)
    if found["error"] and not as_json:
        print(visible(found["error"]["message"]))


@app.command()
def retry(
    task_id: TaskId,
    max_failures: Annotated[int | None, typer.Option(help="Replaces the first call's --max-failures.")] = None,
    no_wait: NoWait = False,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Repeat a fleet call on the devices that failed or were not begun, if they still exist.

    A device whose outcome is unknown is never called again. The retry is a new call, which needs its own approval.
    Retrying the same id twice has one effect, so if the retry fails too, retry the retry's id. It exits 1 unless all
    devices succeed.
    """
    with connect(env_file, user) as reach:
        params = _status(reach, task_id)["retry"]
        if not params:
            raise CommandError(f"There is nothing to retry, or not yet. See `reach fleet status {task_id}`.")
        params |= {} if max_failures is None else {"max_failures": max_failures}
        # The request id is fixed, so that a second retry of the same call cannot repeat the first one's effects.
        try:
            task = reach.call("fleet.call", "fleets", params, wait=False, request_id=f"retry-{task_id}")
        except Denied as denial:
            if denial.code != "request_id_reused":
                raise
            raise CommandError(
                f"{task_id} has been retried already, on other terms. Find that call in `reach tasks`, and retry it."
            ) from None
        _wait_and_report(reach, task.id, no_wait, as_json)


def _status(reach: Client, task_id: str) -> Mapping[str, Any]:
    return reach.call("fleet.status", "controller", {"task_id": task_id}).result or {}


def _wait_and_report(reach: Client, task_id: str, no_wait: bool, as_json: bool) -> None:
    if no_wait:
        print_json({"id": task_id}) if as_json else print(task_id)
        return
    for event in reach.watch(task_id):
        if isinstance(event, Output):
            if sys.stderr.isatty():
                print(f"{float(event.data.split()[-1]):4.0%}", end="\r", file=sys.stderr)
        elif event.error and event.error.code == "approval_pending":
            event.raise_for_state()
    found = _status(reach, task_id)
    print_json(found) if as_json else _show_status(found)
    if found["state"] != TaskState.SUCCEEDED:
        raise CommandError(found["error"]["message"])


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in counts.items())


def _show_plan(plan: Mapping[str, Any]) -> None:
    presence = {True: "online", False: "offline", None: ""}
    rows = [
        (each["device"], each["batch"] or "canary", presence[each["online"]], each["decision"], each["reason"])
        for each in plan["devices"]
    ]
    print_table(["device", "batch", "status", "decision", "reason"], rows, "")
    rules = ", ".join(plan["approval_rules"])
    needs = f" The call would wait for approval once, under rule {rules}." if rules else ""
    print(visible(f"Nothing was run: {_format_counts(plan['counts'])}.{needs}"))


def _show_status(found: Mapping[str, Any]) -> None:
    is_long = found["counts"].get(TaskState.SUCCEEDED, 0) > _MAX_SUCCESSES_SHOWN
    rows = [
        (each["device"], each["state"], each["task_id"], _outcome(each))
        for each in found["devices"]
        if not (is_long and each["state"] == TaskState.SUCCEEDED)
    ]
    print_table(["device", "state", "task", "outcome"], rows, "No device has failed.")
    if is_long:
        print("The devices that succeeded are left out. With --json, every device is listed.")
    verb = "has" if found["state"] in (TaskState.SUCCEEDED, TaskState.FAILED, TaskState.EXPIRED) else "is"
    print(f"Fleet call {found['id']} {verb} {found['state'].replace('_', ' ')}: {_format_counts(found['counts'])}.")
    if found["retry"]:
        print(f"To call again on the {len(found['retry']['devices'])} that remain: reach fleet retry {found['id']}")


def _outcome(entry: Mapping[str, Any]) -> str:
    result = json.dumps(entry["result"], ensure_ascii=False) if entry["result"] else ""
    outcome: str = entry["error"]["message"] if entry["error"] else result
    return f"{outcome} (too long; see its task)".strip() if entry["truncated"] else outcome
