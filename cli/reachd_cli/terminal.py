"""Prints the commands' output. Text from a caller or a script is escaped, so it cannot control the terminal."""

import dataclasses
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from types import SimpleNamespace
from typing import Annotated, Any

import typer
from rich.cells import cell_len

from reachd import Output, ReachError
from reachd._escaping import visible
from reachd_cli import operating_system

_json = SimpleNamespace(is_pending=False)


def _remember_json_flag(asked: bool) -> bool:
    _json.is_pending = asked
    return asked


AsJson = Annotated[bool, typer.Option("--json", callback=_remember_json_flag, help="Print JSON.")]
AsJsonLines = Annotated[bool, typer.Option("--json", callback=_remember_json_flag, help="Print a JSON object a line.")]
_CONTROL_SEQUENCES = re.compile(rb"\x1b(?!\[[0-9;]*m)|[\x00-\x07\x0e-\x1a\x1c-\x1f]|\xc2[\x80-\x9f]")


class CommandError(Exception):
    """An error that ends the command. Its message says what to do."""


def csv_cell(value: Any) -> str:
    """Format a value as a CSV cell. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    if isinstance(value, str):
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + visible(value)
    return "" if value is None else json.dumps(value)


def forward_output(output: Output) -> None:
    """Write a script's output to our stream of the same name.

    On a terminal, it may colour text, but other control sequences are escaped, such as those that set the title or
    query the terminal.
    """
    stream = sys.stdout if output.stream == "stdout" else sys.stderr
    escaped = (
        _CONTROL_SEQUENCES.sub(lambda match: visible(match[0].decode()).encode(), output.data)
        if stream.isatty()
        else None
    )
    operating_system.write_bytes(stream, escaped or output.data)


def summarize_detail(detail: Mapping[str, Any]) -> str:
    """Return the detail of an audit record on one line, without its digests."""
    return " ".join(
        f"{key}={','.join(filter(None, value)) if isinstance(value, list) else value}"
        for key, value in detail.items()
        if key not in ("policy", "catalog", "credential")
    )


def print_notice(message: str) -> None:
    """Print an error or a warning on standard error, after `reach:`."""
    print("reach:", visible(message, keep="\n"), file=sys.stderr)


def _json_default(value: Any) -> Any:
    return value.isoformat(timespec="microseconds") if isinstance(value, datetime) else dataclasses.asdict(value)


def to_json_value(value: Any) -> Any:
    """Convert one of the SDK's values to plain dicts, lists and scalars."""
    return json.loads(json.dumps(value, default=_json_default))


def print_json(value: Any) -> None:
    _json.is_pending = False
    print(json.dumps(value, indent=2, default=_json_default))


def report_error(error: ReachError) -> None:
    """Print an error on standard error.

    If --json was given and no JSON has been printed yet, also print it on standard output in the form that the HTTP API
    uses.
    """
    if _json.is_pending:
        print(json.dumps({"error": {"code": error.code, "message": error.message, "task_id": error.task_id}}))
    print_notice(error.message)


def pretty_json(value: Any) -> str:
    """Return indented JSON that keeps non-ASCII text, with control characters escaped."""
    return visible(json.dumps(value, indent=2, ensure_ascii=False), keep="\n")


def local_time(moment: str) -> str:
    """Format an ISO time in the local time zone, to the second."""
    return datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def caller_of(entry: Mapping[str, Any]) -> str:
    """Return the caller of a task or record, as `PRINCIPAL` or `PRINCIPAL for USER`."""
    return f"{entry['principal']} for {entry['user']}" if entry["user"] else entry["principal"] or ""


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], when_empty: str) -> None:
    """Print rows in aligned columns. Nothing is cut or wrapped, so that ids can be copied and lines searched."""
    lines = [[visible("" if each is None else str(each)) for each in row] for row in rows]
    if not lines:
        print(when_empty)
        return
    lines.insert(0, [heading.upper() for heading in headings])
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)).rstrip()
        )
