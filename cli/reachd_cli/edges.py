"""Implements `reach edges`, which enrolls edges and manages their keys."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from reachd._escaping import visible
from reachd_cli.connection import EnvFile, admin_session, call_admin, connect, list_by_default
from reachd_cli.terminal import AsJson, CommandError, local_time, print_json, print_table

app = typer.Typer(help="Enroll edges, and manage their keys.")

EdgeName = Annotated[str, typer.Argument(metavar="NAME", help="The edge's name.")]
_ACCESS_LIST = """\
# The controller.
user {username}
topic read {prefix}/+/up
topic write {prefix}/+/down
topic write {prefix}/+/stop

# Each edge, whose username is its name.
pattern write {prefix}/%u/up
pattern read {prefix}/%u/down
pattern read {prefix}/%u/stop"""


def list_edges(context: typer.Context, env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """List edges, the changes that wait to be accepted, and the messages that were dropped."""
    found = call_admin(env_file, None, "edges.list")["edges"]
    if as_json:
        print_json(found)
        return
    rows = [(each["name"], each["status"], len(each["devices"]), _key(each), _dropped(each)) for each in found]
    print_table(["edge", "status", "devices", "key", "dropped"], rows, "No edges. `reach edges add NAME` enrolls one.")
    for edge in found:
        name, notes = edge["name"], [edge["detail"]] if edge["detail"] else []
        if edge["manifest_fault"]:
            notes.append(f"Edge {name}: {edge['manifest_fault']}")
        elif edge["changes"]:
            notes.append(f"To accept these changes: reach devices accept {name} --manifest {edge['manifest']}")
            notes += [f"  {change}" for change in edge["changes"]]
            if left_out := edge["change_count"] - len(edge["changes"]):
                notes.append(f"  and {left_out:,} more. `reach call edges.list name={name}` lists them all.")
        if notes:
            print("", *map(visible, notes), sep="\n")


list_by_default(app, list_edges)


def _key(edge: Mapping[str, Any]) -> str:
    return (edge["key"] or "")[:12] + (" (rotating)" if edge["rotating"] else "")


def _dropped(edge: Mapping[str, Any]) -> str:
    sides = {"here": edge["dropped"]["by_controller"], "there": edge["dropped"]["by_edge"]}
    return "; ".join(
        f"{side}: " + ", ".join(f"{count} {cause}" for cause, count in counts.items())
        for side, counts in sides.items()
        if counts
    )


@app.command()
def add(
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="The edge's name: up to 63 lower-case letters, digits, _ and -."),
    ] = None,
    sheet: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Invite each edge in this file's `edge` column.")
    ] = None,
    minutes: Annotated[float, typer.Option(help="Minutes until the code expires.")] = 60,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Print a single-use code, with which `reach-edge enroll` joins an edge or replaces it.

    With the code, the edge makes its own key, which never leaves its state folder. Keep the code secret.

    With --csv, it prints a CSV file with `edge`, `code` and `expires_at`, for up to 1,000 edges. You can run that
    again: an edge that has enrolled or was revoked is left alone, and any other gets a new code in place of its last.
    --csv needs the whole package, `reachd`.
    """
    from reachd_cli import enrollment

    if sheet and not name:
        enrollment.create_codes_from_csv(sheet, minutes, env_file, as_json=as_json)
        return
    if sheet or not name:
        raise CommandError("Give either an edge's name, or --csv FILE.")
    with admin_session(env_file, None) as admin:
        added = enrollment.create_code(admin, name, minutes)
    if as_json:
        print_json(added)
        return
    ((kind, link),) = added["link"].items()
    print(f"Give the edge's file a link such as\n  {kind}: {json.dumps(link)}", file=sys.stderr)
    print(f"and by {local_time(added['expires_at'])}, run `reach-edge enroll` there with this code:", file=sys.stderr)
    print(added["code"])


@app.command()
def rotate(name: EdgeName, env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """Have an edge make a new key. The old key stays valid until it has."""
    done = call_admin(env_file, None, "edges.rotate", name=name)
    print_json(done) if as_json else print(f"Edge {name} replaces its key as soon as it hears of this.")


@app.command()
def revoke(name: EdgeName, env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """Revoke an edge's key. Its devices take no command but a stop until it is enrolled again."""
    done = call_admin(env_file, None, "edges.revoke", name=name)
    print_json(done) if as_json else print(f"The key of edge {name} is revoked. Take away its broker password too.")


@app.command()
def delete(
    name: EdgeName,
    force: Annotated[bool, typer.Option("--force", help="Do not stop its devices first.")] = False,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Stop an edge's devices, and then delete the edge, its devices and their history.

    The stops stay in force. If a device does not confirm its stop, nothing is deleted and the command exits 1.
    """
    edges = call_admin(env_file, None, "edges.list")["edges"]
    if not force and name != "local" and any(each["name"] == name and each["devices"] for each in edges):
        with connect(env_file) as reach:
            if unconfirmed := [task.target for task in reach.stop(labels={"edge": name}) if task.error]:
                remedy = "Nothing was deleted. Make sure that they are off, and add --force"
                raise CommandError(f"These did not confirm a stop: {', '.join(unconfirmed)}. {remedy}.")
    done = call_admin(env_file, None, "edges.delete", name=name)
    print_json(done) if as_json else print(f"Edge {name} is deleted.")


@app.command()
def acl(env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """Print a Mosquitto access list, under which each edge can use only its own topics."""
    text = _ACCESS_LIST.format(**call_admin(env_file, None, "edges.list")["broker"])
    print_json({"acl": text}) if as_json else print(text)
