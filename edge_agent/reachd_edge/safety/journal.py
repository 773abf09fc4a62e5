"""Stores what an edge must remember across restarts: the commands that it began, how they ended, and its latches.

It is bounded, so it also keeps a floor: the latest task id of which it may know nothing. Task ids sort by time.
"""

import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path

from reachd_edge.files.errors import SetupError
from reachd_edge.files.reserve import DiskReserve
from reachd_edge.platforms import FULL_SYNC_PRAGMA
from reachd_edge.protocol.messages import DeviceRequest, Outcome
from reachd_edge.safety.job import in_doubt

_VERSION = 1
_MAX_STOPS = 1000
_TRIM_EVERY = 64
_RESERVE_BYTES = 1024 * 1024
_KEPT_FOR_LATCHES = 0.5  # The share of the reserve that commands may not use.
_SCHEMA = f"""
BEGIN;
CREATE TABLE commands (number INTEGER PRIMARY KEY, task TEXT NOT NULL, attempt INTEGER NOT NULL, outcome TEXT);
CREATE UNIQUE INDEX commands_by_task ON commands (task, attempt);
CREATE TABLE floor (task TEXT);
INSERT INTO floor VALUES (NULL);
CREATE TABLE latches (device TEXT PRIMARY KEY);
CREATE TABLE stops (number INTEGER PRIMARY KEY, task TEXT NOT NULL UNIQUE);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_INTERRUPTED = in_doubt("edge_restarted", "The edge restarted in the middle of this command. It may have happened.")
_FORGOTTEN = in_doubt("edge_forgot", "The edge's journal does not go back as far as this command.")


class Journal:
    """The edge's SQLite database.

    Writes may come from any thread, block until they are on disk, and raise `sqlite3.Error`. Reads never wait for
    writes.
    """

    def __init__(self, path: Path, max_commands: int) -> None:
        self._max_commands = max_commands
        self._lock = threading.Lock()
        self._reserve = DiskReserve(path, _RESERVE_BYTES)
        self._reserve.make_room_to_open()
        try:
            self._writer = sqlite3.connect(path, check_same_thread=False)
            self._writer.execute(FULL_SYNC_PRAGMA)
            self._writer.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -256")
            (version,) = self._writer.execute("PRAGMA user_version").fetchone()
            if version > _VERSION:
                raise SetupError(f"The journal {path} was written by a newer reach-edge. Upgrade this one.")
            if not version:
                self._writer.executescript(_SCHEMA)
            self._reader = sqlite3.connect(path)
            self.has_floor = self._floor() is not None
        except sqlite3.Error as error:
            raise SetupError(
                f"Cannot open the journal {path}: {error}. Check its disk and permissions. If it is damaged, see that "
                "no device should stay stopped, and move it away."
            ) from None
        self._reserve.refill()

    def close(self) -> None:
        with self._lock:
            self._reader.close()
            self._writer.close()

    def _write(self, change: Callable[[sqlite3.Connection], object], *, leaves: float = _KEPT_FOR_LATCHES) -> None:
        """Commit a change. On a full disk it may use the reserve, except for the share that it `leaves`."""
        reserve = self._reserve
        with self._lock:
            if reserve.share_left < 1:
                reserve.refill()
            if reserve.share_left < leaves:
                raise sqlite3.OperationalError("database or disk is full")
            while True:
                try:
                    with self._writer:
                        change(self._writer)
                    break
                except sqlite3.Error as error:
                    if not (reserve.is_lack_of_room(error) and reserve.share_left > leaves and reserve.release_step()):
                        raise
                    reserve.checkpoint(self._writer)
            if reserve.share_left < 1:
                reserve.checkpoint(self._writer)

    def _floor(self) -> str | None:
        return self._reader.execute("SELECT task FROM floor").fetchall()[0][0]  # type: ignore[no-any-return]

    def set_floor(self, task: str) -> None:
        """Set the floor of a new journal. An existing floor is left unchanged."""
        self._write(lambda db: db.execute("UPDATE floor SET task = ? WHERE task IS NULL", [task]))
        self.has_floor = True

    def begin(self, command: DeviceRequest) -> None:
        """Record that a command is about to reach its driver, and occasionally trim the oldest records."""

        def add(db: sqlite3.Connection) -> None:
            added = db.execute("INSERT INTO commands (task, attempt) VALUES (?, ?)", [command.task, command.attempt])
            if added.lastrowid and added.lastrowid % _TRIM_EVERY == 0:
                last = [added.lastrowid - self._max_commands]
                newest = "SELECT coalesce(max(task), '') FROM commands WHERE number <= ?"
                db.execute(f"UPDATE floor SET task = max(task, ({newest}))", last)
                db.execute("DELETE FROM commands WHERE number <= ?", last)

        self._write(add)

    def end(self, command: DeviceRequest, outcome: Outcome) -> None:
        values = [outcome.model_dump_json(), command.task, command.attempt]
        self._write(lambda db: db.execute("UPDATE commands SET outcome = ? WHERE task = ? AND attempt = ?", values))

    def outcome(self, command: DeviceRequest) -> Outcome | None:
        """Return the outcome of a command that is not in progress, or None if it has certainly never begun."""
        query = "SELECT outcome FROM commands WHERE task = ? AND attempt = ?"
        for (text,) in self._reader.execute(query, [command.task, command.attempt]).fetchall():
            return Outcome.model_validate_json(text) if text else _INTERRUPTED
        floor = self._floor()
        return _FORGOTTEN if floor is None or command.task <= floor else None

    def latches(self) -> set[str]:
        return {device for (device,) in self._reader.execute("SELECT device FROM latches").fetchall()}

    def has_stop(self, stop: DeviceRequest) -> bool:
        return bool(self._reader.execute("SELECT 1 FROM stops WHERE task = ?", [stop.task]).fetchall())

    def latch(self, stop: DeviceRequest) -> None:
        def add(db: sqlite3.Connection) -> None:
            db.execute("INSERT OR IGNORE INTO latches VALUES (?)", [stop.device])
            db.execute("INSERT OR IGNORE INTO stops (task) VALUES (?)", [stop.task])
            db.execute("DELETE FROM stops WHERE number <= (SELECT max(number) FROM stops) - ?", [_MAX_STOPS])

        self._write(add, leaves=0)

    def unlatch(self, device: str) -> None:
        self._write(lambda db: db.execute("DELETE FROM latches WHERE device = ?", [device]), leaves=0)
