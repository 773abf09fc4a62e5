"""Implements `reach stop` and `reach clear`."""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer

from reachd import Task, TaskState
from reachd._escaping import visible
from reachd_cli.connection import AsUser, EnvFile, connect
from reachd_cli.terminal import AsJson, CommandError, print_json


def stop(
    targets: Annotated[list[str] | None, typer.Argument(help="Devices' names, with * for any text.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Stop only the devices with this label.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Stop every device.")] = False,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Drive every output of the devices to its safe state, and refuse commands until `reach clear`.

    It exits 1 if a device does not confirm within 2.5 s, or if its readings do not show the output off. The controller
    repeats an unanswered stop until it is confirmed.
    """
    if not (targets or label or everything) or not all("=" in pair for pair in label or ()):
        raise CommandError("Nothing was stopped. Name a device, or give --label KEY=VALUE, or --all.")
    labels = dict(pair.split("=", 1) for pair in label or ())
    patterns = ["*"] if everything or not targets else targets
    with connect(env_file, user) as reach, ThreadPoolExecutor(len(patterns)) as threads:
        asked = [threads.submit(reach.stop, pattern, labels=labels) for pattern in patterns]
    tasks = [task for each in asked if not each.exception() for task in each.result()]
    if as_json:
        print_json(tasks)
    else:
        for task in tasks:
            reason = _unconfirmed_reason(task)
            print(visible(f"{task.target}: {f'NOT CONFIRMED. {reason}' if reason else 'stopped'}"))
    for each in asked:
        each.result()
    if unconfirmed := [
        task.target for task in tasks if task.state is not TaskState.SUCCEEDED or _unconfirmed_reason(task)
    ]:
        raise CommandError(f"These may not have stopped: {', '.join(unconfirmed)}.")


def _unconfirmed_reason(task: Task) -> str:
    """Return why a stop is not confirmed, or an empty string."""
    return task.error.message if task.error else (task.result or {}).get("detail", "")


def clear(
    target: Annotated[str, typer.Argument(help="The name of one device.")],
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Let a stopped device take commands again. Nothing that it was doing resumes."""
    with connect(env_file, user) as reach:
        task = reach.device(target).clear()
    if as_json:
        print_json(task)
    else:
        print(
            f"{target} takes commands again."
            if (task.result or {}).get("was_latched")
            else f"{target} was not stopped."
        )
