"""Implements `reach triggers`, which has an action called when a device meets a condition."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from reachd._escaping import visible
from reachd_cli import conditions
from reachd_cli.calls import ActionName, ArgsJson, TargetAndArgs, TargetName, parse_target_and_args
from reachd_cli.connection import AsUser, EnvFile, Everyone, call_admin, list_by_default
from reachd_cli.desired import as_pairs
from reachd_cli.device_selection import Devices, Labels, Match, describe_selector, device_selector
from reachd_cli.terminal import AsJson, caller_of, local_time, print_json, print_table

app = typer.Typer(help="Have an action called when a reading crosses a bound or goes stale, or a device goes offline.")


@app.command()
def create(
    action: ActionName,
    words: TargetAndArgs = None,
    target: TargetName = None,
    args: ArgsJson = "{}",
    labels: Labels = None,
    match: Match = None,
    devices: Devices = None,
    reading: conditions.Reading = None,
    above: conditions.Above = None,
    below: conditions.Below = None,
    equals: conditions.Equals = None,
    stale: conditions.Stale = None,
    offline: conditions.Offline = None,
    lasting: conditions.Lasting = 0,
    hysteresis: Annotated[
        float, typer.Option(help="How far back past the bound the reading must go before the trigger can fire again.")
    ] = 0,
    cool_down: Annotated[
        float, typer.Option(metavar="SECONDS", help="The minimum time between two firings for one device.")
    ] = 60,
    note: Annotated[str, typer.Option(help="A note that says what the trigger is for.")] = "",
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Create a trigger. It fires as you, for each chosen device by itself, for as long as your token lasts.

    With no target, the action is called on the device that met the condition, if it has that action.
    """
    target, arguments = parse_target_and_args(words, target, args)
    what = {"action": action, "target": target, "args": arguments, "note": note}
    when = conditions.condition_args(reading, above, below, equals, stale, offline, lasting)
    when |= {"hysteresis": hysteresis, "cool_down_s": cool_down, **device_selector(labels, match, devices)}
    created = call_admin(env_file, None, "triggers.create", user, **what, **when)
    print_json(created) if as_json else _print([created])


def list_triggers(
    context: typer.Context,
    everyone: Everyone = False,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """List triggers, with their last firings."""
    found = call_admin(env_file, None, "triggers.list", user, everyone=everyone)["triggers"]
    print_json(found) if as_json else _print(found)


list_by_default(app, list_triggers)


@app.command()
def delete(
    trigger_id: Annotated[str, typer.Argument(metavar="ID", help="The trigger's id, from `reach triggers`.")],
    everyone: Everyone = False,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Delete a trigger. Tasks that it has started go on."""
    deleted = call_admin(env_file, None, "triggers.delete", user, trigger_id=trigger_id, everyone=everyone)
    print_json(deleted) if as_json else print("Deleted.")


def _last(last: Mapping[str, Any] | None) -> str:
    parts = (local_time(last["at"]), last["device"], last["state"], last["task_id"]) if last else ("never",)
    return " ".join(filter(None, parts))


def _print(found: list[Mapping[str, Any]]) -> None:
    rows = [
        (
            each["id"],
            caller_of(each),
            describe_selector(each),
            each["condition"],
            " ".join(filter(None, [each["action"], each["target"], as_pairs(each["args"])])),
            f"{len(each['tripped'])} of {each['watching']}",
            _last(each["last"]),
            each["note"],
        )
        for each in found
    ]
    print_table(["id", "caller", "devices", "when", "calls", "tripped", "last fired", "note"], rows, "No triggers.")
    for each in found:
        if each["trouble"]:
            print(visible(f"{each['id']}: {each['trouble']}"))
