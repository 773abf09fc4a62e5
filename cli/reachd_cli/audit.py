"""Implements `reach audit`, which searches, exports and verifies the audit log."""

import csv
import json
import re
import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from reachd import Output, _data
from reachd._escaping import visible
from reachd_cli import audit_formats, controller_package
from reachd_cli.connection import AdminCall, EnvFile, LocalConfig, admin_session, call_admin
from reachd_cli.paging import warn_of_more
from reachd_cli.terminal import (
    AsJson,
    CommandError,
    caller_of,
    forward_output,
    local_time,
    print_json,
    print_notice,
    print_table,
    summarize_detail,
)

app = typer.Typer(help="Search, export and verify the audit log.", no_args_is_help=True)
_PAGE_SIZE, _WAIT_S = 1000, 50
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def _parse_time(text: str | None) -> str | None:
    """Convert a local time, an ISO time or an age such as `2h` to an ISO time with its zone."""
    if text is None:
        return None
    try:
        if ago := re.fullmatch(r"(\d+)([smhd])", text):
            return (datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})).isoformat()
        moment = datetime.fromisoformat(text)
        try:
            return moment.astimezone().isoformat()
        except OSError:  # Windows knows no local time until a day into 1970, so today's offset serves.
            return moment.replace(tzinfo=moment.tzinfo or datetime.now().astimezone().tzinfo).isoformat()
    except (ValueError, OverflowError):
        raise typer.BadParameter("write a time such as 2026-03-01 or 2026-03-01T14:30, or an age such as 2h") from None


Since = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", callback=_parse_time, help="Start at this local or ISO time, or this long ago: 30m, 7d."
    ),
]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", callback=_parse_time, help="End before this time, written as for --since.")
]
PatternFilter = Annotated[str | None, typer.Option(help="Only records with this name. Use * for any text.")]
UserFilter = Annotated[str | None, typer.Option(help="Only requests made on behalf of this user.")]
TraceFilter = Annotated[str | None, typer.Option(help="Only this trace, which holds a task and its children.")]
Decision = Annotated[
    Literal["allow", "approve", "deny"] | None, typer.Option(help="Only this policy decision: allow, approve or deny.")
]


def _pages(admin: AdminCall, after: int, /, **params: Any) -> Iterator[Mapping[str, Any]]:
    """Yield the matching records after the one numbered `after`. With `wait_s`, keep waiting for new ones."""
    while True:
        page = admin("audit.list", after=after, limit=_PAGE_SIZE, **params)
        yield from page["records"]
        if not page["more"] and "wait_s" not in params:
            return
        after = page["through"]


def _all_items(admin: AdminCall, action: str, key: str, params: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield the items under `key` in each page of an action whose pages are bounded in size as well as in number."""
    page: Mapping[str, Any] = {"through": 0, "more": True}
    while page["more"]:
        page = admin(action, after=page["through"], limit=_PAGE_SIZE, **params)
        yield from page[key]


@app.command("list")
def list_records(
    since: Since = None,
    until: Until = None,
    principal: PatternFilter = None,
    user: UserFilter = None,
    action: PatternFilter = None,
    target: PatternFilter = None,
    event: PatternFilter = None,
    decision: Decision = None,
    task: Annotated[str | None, typer.Option(help="Only the task with this id.")] = None,
    trace_id: TraceFilter = None,
    before: Annotated[int | None, typer.Option(metavar="SEQ", help="Only records numbered below this.")] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, max=_PAGE_SIZE, help="The most records to print, up to 1,000.")
    ] = 50,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing new records; with --json, one on a line.")
    ] = False,
    config: LocalConfig = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Print the latest records that match, oldest first.

    It needs the action `audit.list`. With `--follow` it prints records as they come, and leaves out reads of the log
    itself.
    """
    params = {"since": since, "until": until, "principal": principal, "user": user, "action": action, "target": target}
    params |= {"event": event, "decision": decision, "task_id": task, "trace_id": trace_id}
    with admin_session(env_file, config) as admin:
        page = admin("audit.list", limit=limit, before=before, **params)
        if not follow:
            headings = ["seq", "time", "event", "caller", "action", "target", "task", "detail"]
            print_json(page["records"]) if as_json else print_table(headings, map(_row, page["records"]), "No records.")
            if page["more"]:
                remedy = f"--before {page['next_before']} gives earlier ones, and `reach audit export` all."
                warn_of_more("records", len(page["records"]), remedy)
            return
        for records in (page["records"], _pages(admin, page["through"], wait_s=_WAIT_S, **params)):
            for record in (each for each in records if each["action"] != "audit.list" or action):
                print(
                    json.dumps(record) if as_json else visible("  ".join(map(str, filter(None, _row(record))))),
                    flush=True,
                )


def _row(record: Mapping[str, Any]) -> list[object]:
    who_and_what = [record["event"], caller_of(record), record["action"], record["target"], record["task_id"]]
    return [record["seq"], local_time(record["at"]), *who_and_what, summarize_detail(record["detail"])]


@app.command()
def export(
    form: Annotated[
        Literal["jsonl", "csv", "ocsf"], typer.Option("--format", help="Print jsonl, csv or ocsf.")
    ] = "jsonl",
    since: Since = None,
    until: Until = None,
    principal: PatternFilter = None,
    user: UserFilter = None,
    action: PatternFilter = None,
    target: PatternFilter = None,
    event: PatternFilter = None,
    decision: Decision = None,
    trace_id: TraceFilter = None,
    with_payloads: Annotated[
        bool, typer.Option("--payloads", help="Include arguments, results and messages; needs audit.payloads.")
    ] = False,
    config: LocalConfig = None,
    env_file: EnvFile = None,
) -> None:
    """Print every record that matches. The whole log, as JSON Lines, is signed and can be verified offline.

    It needs the actions `audit.list` and `audit.checkpoint`. The format `ocsf` has API Activity events of OCSF 1.3, one
    per line. In CSV, text that a spreadsheet would take for a formula has `'` before it.

    With `--payloads`, each record also has the arguments, result and message that are still stored for it: under
    `payload` in JSON Lines, in three more columns in CSV, or in OCSF's `raw_data`. Masked values and the values of
    `env` stay hidden. A purge does not erase anything from an export.
    """
    params = {"since": since, "until": until, "principal": principal, "user": user, "action": action, "target": target}
    params |= {"event": event, "decision": decision, "trace_id": trace_id}
    with admin_session(env_file, config) as admin:
        is_whole = form == "jsonl" and not any(params.values())
        last = admin("audit.checkpoint")["seq"] if is_whole else admin("audit.list", limit=1)["through"]
        table = csv.writer(sys.stdout, lineterminator="\n")
        if form == "csv":
            table.writerow(audit_formats.COLUMNS + (audit_formats.PAYLOAD_COLUMNS if with_payloads else ()))
        params["before"] = last + 1
        for record in (
            _all_items(admin, "audit.payloads", "records", params) if with_payloads else _pages(admin, 0, **params)
        ):
            if form == "csv":
                table.writerow(audit_formats.as_cells(record))
            else:
                print(json.dumps(audit_formats.as_ocsf(record) if form == "ocsf" else record))


def recorded_requests(env_file: Path | None, config: Path | None, **params: Any) -> Iterator[Mapping[str, Any]]:
    """Yield the recorded requests that policy has decided, with their arguments."""
    with admin_session(env_file, config) as admin:
        yield from _all_items(admin, "audit.requests", "requests", params)


@app.command()
def requests(
    since: Since = None,
    until: Until = None,
    principal: PatternFilter = None,
    config: LocalConfig = None,
    env_file: EnvFile = None,
) -> None:
    """Print the requests that policy has decided, with their arguments, as JSON Lines for `reach policy replay`."""
    for request in recorded_requests(env_file, config, since=since, until=until, principal=principal):
        print(json.dumps(request))


@app.command()
def version(
    digest: Annotated[str, typer.Argument(help="The digest in a decision's record, or at least its first six digits.")],
    config: LocalConfig = None,
    env_file: EnvFile = None,
) -> None:
    """Print a policy or catalog that was once in force."""
    content = call_admin(env_file, config, "audit.version", digest=digest)["content"]
    forward_output(Output("stdout", _data.decode(content)))


@app.command()
def checkpoint(config: LocalConfig = None, env_file: EnvFile = None) -> None:
    """Sign the log up to its latest record, and print one line to keep where the controller's host cannot write."""
    print(json.dumps(call_admin(env_file, config, "audit.checkpoint")))


@app.command()
def key(config: LocalConfig = None, env_file: EnvFile = None) -> None:
    """Print the public key that signs checkpoints. It needs the action `audit.checkpoint`, and adds a checkpoint."""
    print(call_admin(env_file, config, "audit.checkpoint")["detail"]["key"])


@app.command()
def verify(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[EXPORT]", help="An export to verify. By default the controller's own log."),
    ] = None,
    key: Annotated[
        str | None, typer.Option(help="The public key, or a file that holds it. An export and --checkpoints need it.")
    ] = None,
    kept: Annotated[
        list[Path] | None,
        typer.Option(
            "--checkpoints", metavar="FILE", help="A file of checkpoints that the log must match. Repeatable."
        ),
    ] = None,
    config: LocalConfig = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Check every link of the chain, and name the first bad record.

    Exits 1 if there is a bad record, and 2 on an error. It takes up to 10,000 checkpoints. What it proves depends on
    what you give it:

    - An export needs no controller. It must be the whole log, in JSON Lines, and not reformatted. It ends in a
      checkpoint of its own. Each payload in it is checked against its digest or, if a part of it is hidden, against the
      controller's signature. A payload that has been left out cannot be distinguished from one that was erased.
    - With `-c` it reads the store itself, and also checks each payload against its digest.
    - With neither, the controller checks its own store, and you have to trust its answer.

    A restored backup lacks the records after it, so later checkpoints do not match it.
    """
    if bool(file or kept) != bool(key):
        raise CommandError(
            "--key goes with an export or --checkpoints, and each of them needs it. `reach audit key` prints it."
        )
    expected_hashes = controller_package.load_checkpoints(kept, key) if kept and key else {}
    if file and key:
        verdict: Mapping[str, Any] = controller_package.verify_export(file, key, expected_hashes)
    else:
        verdict = call_admin(
            env_file,
            config,
            "audit.verify",
            checkpoints=[{"seq": seq, "hash": it} for seq, it in expected_hashes.items()],
        )
    if as_json:
        print_json(verdict)
    if not verdict["ok"]:
        print_notice(f"The audit chain is broken. {verdict['problem']}")
        raise typer.Exit(1)
    if not as_json:
        print(f"The chain is intact: {verdict['records']} records, ending in {verdict['head']}.")
