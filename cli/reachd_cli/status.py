"""Implements `reach status`, which shows the controller's health."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from reachd._escaping import duration, outage, visible
from reachd_cli.connection import EnvFile, call_admin
from reachd_cli.terminal import AsJson, local_time, print_json, print_table


def status(
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 at any outage, halt or need known to be unmet.")
    ] = False,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Show the controller's health, and whether each role can do what it needs.

    It shows the last hour's volume, success, latency and denials, and then the backlog, waiting approvals, devices,
    disk use, outages and halts. With several controllers it lists them, and the hour's figures are those of the leader
    alone. It needs a grant of `controller.status`.
    """
    found = call_admin(env_file, None, "controller.status")
    unmet = [
        (role["role"], need) for role in found["coverage"] for need in role["needs"] if need["status"] != "covered"
    ]
    if as_json:
        print_json(found)
    else:
        print(f"Controller {found['version']}, up since {local_time(found['started_at'])}.")
        for label, text in _lines(found):
            print(visible(f"{label:<11}{text}"))
        if unmet:
            print()
            rows = [
                (role, it["action"], it["target"], it["status"].replace("_", " "), it["detail"]) for role, it in unmet
            ]
            print_table(["role", "needs", "on", "but it is", "because"], rows, "")
    failing = [need for _, need in unmet if need["status"] != "unknown"]
    raise typer.Exit(int(check and bool(failing or found["outages"] or found["halts"])))


def _of_quota(usage: Mapping[str, Any]) -> str:
    return f"{usage['used_bytes'] / 2**20:,.0f} of {usage['quota_bytes'] / 2**20:,.0f} MiB"


def _lines(found: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    recent, devices = found["recent"], found["devices"]
    for each in found["controllers"]:
        if each["address"]:
            yield "controller", f"{each['id']} at {each['address']}{', which leads' if each['leads'] else ''}"
    scope = ", on the leader alone, like the other figures of the hour" if len(found["controllers"]) > 1 else ""
    yield "volume", f"{recent['ended']:,} tasks ended since {local_time(recent['since'])}{scope}"
    if recent["success"] is not None:
        yield "success", f"{recent['success']:.1%}, with {recent['failed']:,} failed"
    if recent["median_s"] is not None:
        yield "latency", f"median {duration(recent['median_s'])}, 95% within {duration(recent['p95_s'])}"
    yield "denials", f"{recent['denied']:,}"
    yield "backlog", f"{found['queued']} queued, {found['running']} running"
    oldest = f", the oldest for {duration(found['oldest_approval_s'])}" if found["awaiting_approval"] else ""
    yield "approvals", f"{found['awaiting_approval']} waiting{oldest}"
    yield "devices", f"{devices['online']:,} of {devices['online'] + devices['offline']:,} online"
    yield "breakers", f"{found['outage_counts']['breaker']} open"
    if disk := found.get("disk"):
        largest = "".join(f"; {each['name']} {_of_quota(each)}" for each in disk["principals"][:3])
        yield "disk", f"{_of_quota(disk)} used, {disk['free_bytes'] / 2**20:,.0f} MiB free{largest}"
    for each in found["outages"]:
        yield "outage", f"{outage(each['kind'], each['name'])}, since {local_time(each['since'])}"
    for kind, count in found["outage_counts"].items():
        if left_out := count - sum(each["kind"] == kind for each in found["outages"]):
            yield "outage", f"and {left_out:,} more of the kind {kind}"
    for halt in found["halts"]:
        scope = ", ".join(f"{key} {halt[key]}" for key in ("principal", "action", "target") if halt[key] != "*")
        yield "halted", f"{scope or 'everything'}, by {halt['by']}. {halt['reason']}".strip()
    for role in found["coverage"]:
        yield (
            "coverage",
            f"{role['role']}: {role['covered']} of {role['needed']} needed actions are allowed and healthy",
        )
    if not found["coverage"]:
        yield "coverage", "no role has declared needs; list them under `needs` in the configuration"
