"""The notes that are kept in the store, and their import from the files in which they were kept before."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Self

from sqlalchemy import ColumnElement, Connection, func, select

from reachd_adapters import Caller
from reachd_adapters.knowledge.settings import FILE_NAME_GLOB, digest, file_name
from reachd_controller.store.tables import notes


class NoteRow(NamedTuple):
    """One note."""

    id: str
    text: str
    stored_us: int
    model: str | None = None
    vector: bytes | None = None


class Owner(NamedTuple):
    """One caller in one notebook."""

    user_digest: str
    principal_digest: str
    notebook: str

    @classmethod
    def of(cls, target: str, caller: Caller) -> Self:
        return cls(digest(caller.user), digest(caller.principal), file_name(target))

    @property
    def rows(self) -> list[ColumnElement[bool]]:
        return [notes.c[name] == value for name, value in self._asdict().items()]


def every(connection: Connection, owner: Owner) -> list[NoteRow]:
    """Return the owner's notes, oldest first."""
    query = select(*(notes.c[name] for name in NoteRow._fields)).where(*owner.rows)
    return [NoteRow(*row) for row in connection.execute(query.order_by(notes.c.stored_us, notes.c.id))]


def ids(connection: Connection, owner: Owner) -> set[str]:
    return set(connection.scalars(select(notes.c.id).where(*owner.rows)))


def count_callers(connection: Connection, notebook: str) -> int:
    callers = select(notes.c.user_digest, notes.c.principal_digest).where(notes.c.notebook == notebook).distinct()
    return connection.scalar(select(func.count()).select_from(callers.subquery())) or 0


def add(connection: Connection, owner: Owner, rows: list[NoteRow]) -> None:
    if rows:
        connection.execute(notes.insert(), [owner._asdict() | row._asdict() for row in rows])


def set_vectors(connection: Connection, owner: Owner, rows: list[NoteRow]) -> None:
    for row in rows:
        own = notes.update().where(*owner.rows, notes.c.id == row.id)
        connection.execute(own.values(model=row.model, vector=row.vector))


def delete(connection: Connection, owner: Owner, note_id: str) -> bool:
    return bool(connection.execute(notes.delete().where(*owner.rows, notes.c.id == note_id)).rowcount)


def purge(connection: Connection, user: str, principal: str | None) -> None:
    """Delete a user's notes from every notebook."""
    theirs = notes.delete().where(notes.c.user_digest == digest(user))
    connection.execute(theirs if principal is None else theirs.where(notes.c.principal_digest == digest(principal)))


def import_files(connection: Connection, stored_paths: Mapping[str, Path]) -> list[Path]:
    """Add the notes from the adapter's `stored_paths` that the store lacks. Return the files that were read.

    Raises `sqlite3.Error` and `OSError`.
    """
    configured = {file_name(name) for name, folder in stored_paths.items() if file_name(name) == folder.name}
    read = []
    for name, folder in stored_paths.items():
        # A folder that a notebook has been moved away from may hold notes that have been forgotten since.
        is_outdated = folder.name in configured and file_name(name) != folder.name
        for path in sorted(folder.glob("*-*.db")) if folder.match(FILE_NAME_GLOB) else ():
            user_digest, _, principal_digest = path.stem.partition("-")
            owner = Owner(user_digest, principal_digest, name if is_outdated else folder.name)
            known = ids(connection, owner)
            add(connection, owner, [row for row in _notes_in(path) if row.id not in known])
            read.append(path)
    return read


def _notes_in(path: Path) -> list[NoteRow]:
    with closing(sqlite3.connect(path)) as db:
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'notes'").fetchone():
            return []
        rows = db.execute(
            "SELECT notes.id, text, stored_at, (SELECT identity FROM model WHERE is_embedded), vector "
            "FROM notes LEFT JOIN vectors ON vectors.id = number"
        )
        return [NoteRow(note_id, text, round(at * 1e6), *rest) for note_id, text, at, *rest in rows]
