"""The SQLite tables of a folder's documents and passages. The indexer writes them, and the controller only reads."""

import fcntl
import itertools
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from reachd_adapters.knowledge import index
from reachd_adapters.knowledge.settings import Folder, file_name

LAYOUT = 2
"""The version of the format.

Raise it when these tables, or the way text is cut or indexed, change: every index is then rebuilt.
"""
SCHEMA = f"""{index.SCHEMA}
CREATE TABLE IF NOT EXISTS origin (description TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS documents (
    source TEXT PRIMARY KEY, stamp TEXT NOT NULL, title TEXT, series TEXT, replaces INTEGER, period TEXT, version TEXT,
    date TEXT, expires TEXT, warning TEXT
);
CREATE INDEX IF NOT EXISTS editions ON documents (series);
CREATE TABLE IF NOT EXISTS skipped (source TEXT PRIMARY KEY, stamp TEXT NOT NULL, reason TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS passages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT NOT NULL, heading TEXT, text TEXT, page INTEGER,
    is_embedded INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS passages_of ON passages (source);
CREATE INDEX IF NOT EXISTS to_embed ON passages (id) WHERE NOT is_embedded;
"""
_INDEX_FILE = re.compile(r"(?P<first>\w{1,40}-[0-9a-f]{12})(?:-\d+)?\.db")


def path_of(target: str, settings: Folder, state: Path) -> Path:
    return (state / settings.index / f"{file_name(target)}.db").absolute()


@contextmanager
def claim(first: Path) -> Iterator[Path]:
    """Lock the index at `first`, or else the next numbered one that no other process holds, and yield its path.

    Controllers may share their state folder, and SQLite's write-ahead log cannot be shared between machines.
    """
    first.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        path = first if number == 1 else first.with_stem(f"{first.stem}-{number}")
        with _lock(path) as is_ours:
            if is_ours:
                yield path
                return


@contextmanager
def _lock(path: Path) -> Iterator[bool]:
    """Hold an index's lock unless another process has it, and yield whether this one does."""
    with path.with_suffix(".lock").open("a") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True


def delete(path: Path) -> None:
    for suffix in ("-journal", "-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def delete_unused(folder: Path, wanted: Collection[Path]) -> None:
    """Delete each index in the folder that is of no wanted target, and that no indexer holds."""
    resolved = {path.resolve() for path in wanted}
    for path in folder.glob("*.db"):
        name = _INDEX_FILE.fullmatch(path.name)
        if name and path.with_stem(name["first"]).resolve() not in resolved:
            with _lock(path) as is_ours:
                if is_ours:
                    delete(path)


def open_to_read(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)


def searchable(parts: Iterable[str]) -> str:
    """Join a passage's title, heading and text into the text to index, leaving out repeats."""
    return "\n".join(dict.fromkeys(filter(None, parts)))


def problems(db: sqlite3.Connection, limit: int) -> list[tuple[str, str]]:
    """Return up to `limit` files that were skipped or have a warning, each with the reason."""
    return db.execute(
        "SELECT source, 'is skipped: ' || reason FROM skipped UNION ALL "
        "SELECT source, 'is searched, but ' || warning FROM documents WHERE warning != '' ORDER BY 1 LIMIT ?",
        (limit,),
    ).fetchall()
