"""Implements `reach devices`, which shows devices and their readings."""

import csv
import json
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any

import typer

from reachd import DeviceState, Reading
from reachd._escaping import visible
from reachd._paging import MAX_PAGE_OF_SAMPLES, Pager
from reachd._values import stored_result
from reachd_cli import conditions, operating_system
from reachd_cli.connection import AsUser, EnvFile, call_admin, connect, list_by_default
from reachd_cli.device_selection import Labels, Match, device_selector
from reachd_cli.paging import warn_of_more
from reachd_cli.terminal import (
    AsJson,
    AsJsonLines,
    CommandError,
    csv_cell,
    local_time,
    print_json,
    print_notice,
    print_table,
    to_json_value,
)

app = typer.Typer(help="See devices and their readings, and accept changes to them.")

DeviceName = Annotated[str, typer.Argument(metavar="DEVICE", help="The device's name.")]
Names = Annotated[
    list[str] | None, typer.Argument(metavar="[READING]...", help="The readings to show. The default is all.")
]


def list_devices(
    context: typer.Context,
    labels: Labels = None,
    match: Match = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """List the devices on which you may do anything."""
    found = call_admin(
        env_file, None, "devices.list", user, **(device_selector(labels, match, None) if labels or match else {})
    )
    if as_json:
        print_json(found["devices"])
        return
    rows = [(each["name"], each["edge"], _status(each), _labels(each["labels"])) for each in found["devices"]]
    nothing = "No device matches." if labels or match else "No devices. `reach edges add NAME` enrolls an edge."
    print_table(["device", "edge", "status", "labels"], rows, nothing)
    for detail in dict.fromkeys(each["detail"] for each in found["devices"] if each["detail"]):
        print(visible(detail), file=sys.stderr)
    for edge in found["manifests_waiting"]:
        print(f"Edge {edge} has changes that wait. See them with `reach edges`.", file=sys.stderr)


list_by_default(app, list_devices)


def _status(state: Mapping[str, Any]) -> str:
    stop = "stopped" if state.get("stop_confirmed") else "stopped (not confirmed)"
    return ", ".join([state["status"], *[stop] * state["stopped"], *["leased"] * state["leased"]])


def _labels(labels: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(labels.items()) if key not in ("kind", "edge"))


@app.command()
def show(
    name: DeviceName, names: Names = None, user: AsUser = None, env_file: EnvFile = None, as_json: AsJson = False
) -> None:
    """Show a device's state and readings, and what you may ask of it."""
    with connect(env_file, user) as reach:
        state = reach.device(name).state(*names or ())
        actions = [action for action in reach.actions() if action.target == name]
    if as_json:
        print_json({"name": name, **to_json_value(state), "actions": actions})
        return
    print(visible(f"{name}: {_status(to_json_value(state))}. {state.detail or actions[0].target_description}".strip()))
    if state.last_safe:
        print(visible(f"Last driven safe because: {state.last_safe}"))
    print()
    rows = [(key, _value(each), _age(each), each.quality) for key, each in state.readings.items()]
    print_table(["reading", "value", "age", "quality"], rows, "It has no readings.")
    print()
    offered = [(each.name, each.risk, ", ".join(map(_argument, each.schema["properties"].items()))) for each in actions]
    print_table(["action", "risk", "arguments"], offered, "")


def _value(reading: Reading) -> str:
    return "?" if reading.value is None else f"{json.dumps(reading.value, ensure_ascii=False)} {reading.unit}".strip()


def _age(reading: Reading) -> str:
    return "" if reading.age_s is None else f"{reading.age_s:.1f} s"


def _argument(named: tuple[str, Mapping[str, Any]]) -> str:
    name, schema = named
    if "enum" in schema:
        return f"{name} {'|'.join(map(str, schema['enum']))}"
    if "minimum" in schema:
        return f"{name} {schema['minimum']:g} to {schema['maximum']:g} {schema.get('unit', '')}".strip()
    return name


@app.command()
def watch(
    name: DeviceName,
    names: Names = None,
    count: Annotated[int | None, typer.Option("--count", "-n", min=1, help="Exit after this many lines.")] = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJsonLines = False,
) -> None:
    """Print a device's readings as they come, until interrupted."""
    with connect(env_file, user) as reach:
        for number, state in enumerate(reach.device(name).watch(*names or ()), 1):
            print(json.dumps(to_json_value(state)) if as_json else _line(state), flush=True)
            if number == count:
                break


def _line(state: DeviceState) -> str:
    readings = [
        f"{key}={_value(each)}{' (stale)' if each.quality == 'stale' else ''}" for key, each in state.readings.items()
    ]
    return visible(
        "  ".join([datetime.now().astimezone().strftime("%H:%M:%S"), _status(to_json_value(state)), *readings])
    )


@app.command()
def history(
    name: DeviceName,
    names: Names = None,
    last: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Print only the samples of this last period.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, help="Print only this many of the latest samples.")
    ] = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Print a device's samples as CSV, oldest first. An unknown value is an empty cell.

    It warns if the period goes back further than the samples that the controller has kept.
    """
    args = ({"names": names} if names else {}) | ({"last_s": last} if last else {})
    pager = Pager[Mapping[str, Any]](limit, MAX_PAGE_OF_SAMPLES)
    with connect(env_file, user) as reach:
        while paging := pager.next_arguments():
            result = stored_result(reach.device(name).call("device.history", args | paging))
            pager.add(result["samples"], result)
    samples = pager.listing(oldest_first=True)
    print_json(result | {"samples": samples}) if as_json else _print_csv(result["units"], samples)
    if samples.more:
        warn_of_more("samples", len(samples), "Without --limit, all are printed.")
    if samples.dropped:
        earliest = f" from before {local_time(samples[0]['at'])}" if samples else ""
        print_notice(
            f"Older samples{earliest} have been dropped, so this does not cover the whole period. "
            "To keep more, raise `devices.history` in the controller's configuration."
        )


def _print_csv(units: Mapping[str, str], samples: Sequence[Mapping[str, Any]]) -> None:
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(
        ["time", *(csv_cell(f"{key} ({unit})" if unit else key) for key, unit in units.items()), "after_gap"]
    )
    for sample in samples:
        table.writerow(
            [sample["at"], *(csv_cell(sample["values"][key]) for key in units), csv_cell(sample["after_gap"])]
        )


@app.command()
def wait(
    name: DeviceName,
    reading: conditions.Reading = None,
    above: conditions.Above = None,
    below: conditions.Below = None,
    equals: conditions.Equals = None,
    stale: conditions.Stale = None,
    offline: conditions.Offline = None,
    lasting: conditions.Lasting = 0,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="Give up after this long, and exit 1.")] = 60,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Wait until a condition is met, and print the device's state then.

    Give --when with one of --above, --below, --equals, --stale and --fresh, or give --offline or --online alone. It
    exits 1 if the time runs out.
    """
    condition = conditions.condition_args(reading, above, below, equals, stale, offline, lasting)
    with connect(env_file, user) as reach:
        state = reach.device(name).wait(**condition, timeout_s=timeout)
    if as_json:
        print_json(state)
    elif state:
        print(_line(state))
    if state is None:
        raise CommandError(f"That did not come about in {timeout:g} s.")


@app.command()
def accept(
    edge: Annotated[str, typer.Argument(help="The edge, or one of its devices.")],
    manifest: Annotated[
        str | None, typer.Option(help="Accept only the manifest with this digest, from `reach edges`.")
    ] = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Accept the changes that an edge has made to its devices. In a terminal, it shows them and asks.

    Until then, a device that has changed takes only a stop, and a new device is not listed.
    """
    edges = call_admin(env_file, None, "edges.list")["edges"]
    found = [each for each in edges if each["name"] == edge] or [each for each in edges if edge in each["devices"]]
    if not found or not (found[0]["changes"] or found[0]["manifest_fault"]):
        raise CommandError(f"No changes wait for {edge}. `reach edges` lists those that do.")
    if found[0]["change_count"] > len(found[0]["changes"]):
        found = call_admin(env_file, None, "edges.list", name=found[0]["name"])["edges"]
    name, changes = found[0]["name"], found[0]["changes"]
    if not as_json:
        print("\n".join(map(visible, changes)))
        if operating_system.is_terminal(sys.stdin) and not manifest and not found[0]["manifest_fault"]:
            typer.confirm("Accept?", abort=True)
    done = call_admin(env_file, None, "devices.accept", edge=name, manifest=manifest or found[0]["manifest"])
    print_json({**done, "accepted": changes}) if as_json else print(f"Accepted, for edge {name}.")
