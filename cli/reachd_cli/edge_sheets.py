"""Reads the names of edges from a CSV file, for `reach edges add --csv`."""

import re
from collections.abc import Collection
from pathlib import Path

from reachd_cli.terminal import CommandError
from reachd_edge.files import sheet
from reachd_edge.files.errors import SetupError, shown
from reachd_edge.protocol.manifest import EDGE_NAME

MAX_EDGES = 1000


def read_names(path: Path, reserved: Collection[str]) -> list[str]:
    """Return the distinct edge names in the file, after checking them. An edge may be on many rows."""
    try:
        return _names(sheet.read(path, ["edge"], lambda heading: "edge" if heading.lower() == "edge" else ""), reserved)
    except SetupError as error:
        raise CommandError(str(error)) from None


def _names(table: sheet.Sheet, reserved: Collection[str]) -> list[str]:
    for row in table.rows:
        if not (name := row.cells["edge"]):
            continue
        if not re.fullmatch(EDGE_NAME, name):
            raise table.error(row, f"{shown(name)} is not an edge's name: up to 63 lower-case letters, digits, _ and -")
        if name in reserved:
            raise table.error(row, f"the name {name} is the controller's own. Choose another")
    names = list(dict.fromkeys(filter(None, (row.cells["edge"] for row in table.rows))))
    if not 0 < len(names) <= MAX_EDGES:
        raise SetupError(f"{table.path} names {len(names)} edges. Give 1 to {MAX_EDGES} at a time.")
    return names
