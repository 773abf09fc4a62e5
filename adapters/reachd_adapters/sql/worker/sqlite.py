"""SQLite. A query has the file open read-only, and an authorizer refuses what would reach beyond that file."""

import resource
import sqlite3
from itertools import islice
from pathlib import Path

from .job import Refusal, Rows, Session
from .sqlite_masks import MaskedColumns

_MAX_SCRATCH_BYTES = 1024**3
_MAX_LOCK_WAIT_S = 5.0
# Virtual tables prepare writes when they are opened, so those are left to the read-only file to refuse.
_ALLOWED = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_RECURSIVE,
    sqlite3.SQLITE_INSERT,
    sqlite3.SQLITE_UPDATE,
    sqlite3.SQLITE_DELETE,
}
_PRAGMAS = {"table_list", "table_info", "table_xinfo", "index_list", "index_info", "foreign_key_list", "data_version"}
_UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
_CODES = {
    sqlite3.SQLITE_ERROR: "bad_query",
    sqlite3.SQLITE_MISMATCH: "bad_query",
    sqlite3.SQLITE_RANGE: "bad_query",
    sqlite3.SQLITE_AUTH: "read_only",
    sqlite3.SQLITE_CONSTRAINT: "constraint_violated",
    sqlite3.SQLITE_BUSY: "database_busy",
    sqlite3.SQLITE_LOCKED: "database_busy",
    sqlite3.SQLITE_TOOBIG: "reply_too_large",
    sqlite3.SQLITE_CANTOPEN: "upstream_unreachable",
}


def _is_allowed(action: int, first: str | None, second: str | None) -> bool:
    return (
        action in _ALLOWED
        or (action == sqlite3.SQLITE_FUNCTION and second not in _UNSAFE_FUNCTIONS)
        or (action == sqlite3.SQLITE_PRAGMA and (first or "").lower() in _PRAGMAS)
    )


def _limit_files(max_bytes: int | None) -> None:
    """Limit the size of the files that this process writes, or an endless sort would fill the disk."""
    hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    resource.setrlimit(
        resource.RLIMIT_FSIZE, (max_bytes if max_bytes and hard == resource.RLIM_INFINITY else hard, hard)
    )


class Connection(Session):
    """A connection to a SQLite file, for one job."""

    _masked: MaskedColumns | None = None
    _denied_read = ""

    def connect(self) -> None:
        job = self.job
        _limit_files(None if job.writes else _MAX_SCRATCH_BYTES)
        address = f"{Path(job.place.database).as_uri()}?mode={'rw' if job.writes else 'ro'}"
        wait_s = min(_MAX_LOCK_WAIT_S, job.timeout_s / 2)
        self._connection = sqlite3.connect(address, wait_s, isolation_level=None, check_same_thread=False, uri=True)
        self._connection.text_factory = lambda data: data.decode(errors="replace")
        self._cursor = self._connection.cursor()

    def read(self) -> tuple[list[str], Rows]:
        self._connection.execute("PRAGMA query_only = ON")
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # VACUUM INTO attaches its file.
        if self.job.masked:
            self._connection.execute("BEGIN")  # The schema must not change between this look at it and the query.
            self._masked = MaskedColumns(self._connection, self.job)
            self._masked.check_joins(self.job.sql)
        self._connection.set_authorizer(self._authorize)
        if not (columns := self._run()):
            raise Refusal("read_only")
        return columns, islice(self._cursor, self.job.offset, None)

    def _authorize(self, action: int, first: str | None, second: str | None, *_: str | None) -> int:
        """Answer SQLite's authorizer.

        A masked column is denied. Reading it as NULL would give wrong counts and sums without an error.
        """
        if action == sqlite3.SQLITE_READ and self._masked and self._masked.covers(first or "", second or ""):
            self._denied_read = f"{first}.{second}"
            return sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_OK if _is_allowed(action, first, second) else sqlite3.SQLITE_DENY

    def write(self) -> tuple[list[str], Rows, int]:
        self._connection.execute("PRAGMA foreign_keys = ON")
        self._connection.execute("PRAGMA fullfsync = ON")  # Or on macOS a commit stays in the drive's cache.
        self._connection.execute("BEGIN IMMEDIATE")
        columns, rows = self._run(), self._cursor.fetchall()
        # A write to a view changes rows only through its triggers, which `changes()` does not count.
        return (
            columns,
            iter(rows),
            self._connection.execute("SELECT changes()").fetchone()[0] or self._connection.total_changes,
        )

    def _run(self) -> list[str]:
        self._cursor.execute(self.job.sql, self.job.values)
        return [column[0] for column in self._cursor.description or ()]

    def commit(self) -> None:
        self._connection.commit()

    def roll_back(self) -> bool:
        self._connection.rollback()
        return True

    def interrupt(self) -> None:
        self._connection.interrupt()

    def explain(self, error: Exception) -> Refusal | None:
        if not isinstance(error, sqlite3.Error):
            return None
        if self._denied_read:
            return Refusal("masked_column", f"It reads {self._denied_read}. Name only the other columns.")
        number = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
        is_refused = number == sqlite3.SQLITE_READONLY or str(error).startswith("not authorized")
        if is_refused and not self.job.writes:
            return Refusal("read_only", str(error))
        return Refusal(_CODES.get(number & 0xFF, "upstream_error"), str(error))

    def close(self) -> None:
        self._cursor.close()
        self._connection.close()
