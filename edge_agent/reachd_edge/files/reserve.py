"""Disk space that is set aside for a SQLite database, so that its essential writes work on a disk that has filled.

The space is a file beside the database. When a write fails for lack of room, the file is shortened by one step and the
write is tried again. Small steps leave little for whatever else is filling the disk to take.
"""

import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

from reachd_edge.platforms import allocate

_STEPS = 16
_DISK_FULL_BYTES = 64 * 1024
_DISK_ERRORS = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


class DiskReserve:
    """The reserve file of one database. Its methods block; call them only while holding the database's write lock."""

    def __init__(self, database: Path, size_bytes: int) -> None:
        self._path = database.with_name(f"{database.name}-reserve")
        self._size_bytes = size_bytes
        self.share_left = 1.0
        """The fraction of the reserve that is left.

        It is below 1 from when the disk fills until there is room again.
        """

    def refill(self) -> None:
        """Set the whole reserve aside, if the disk has room for that and a step more."""
        with suppress(OSError):
            missing_bytes = self._size_bytes - self._held_bytes()
            if missing_bytes > 0:
                self.share_left = 1 - missing_bytes / self._size_bytes
                if self._free_bytes() < missing_bytes + self._size_bytes // _STEPS:
                    return
                descriptor = os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600)
                try:
                    allocate(descriptor, self._size_bytes)
                finally:
                    os.close(descriptor)
            self.share_left = 1.0

    def release_step(self) -> bool:
        """Give one step back to the disk. Returns false if none is left."""
        try:
            held_bytes = self._held_bytes()
            left_bytes = max(0, held_bytes - self._size_bytes // _STEPS)
            os.truncate(self._path, left_bytes)
        except OSError:
            return False
        self.share_left = min(left_bytes / self._size_bytes, 1 - 1 / _STEPS)
        return held_bytes > 0

    def make_room_to_open(self) -> None:
        """Release space if the disk is full. SQLite creates two files when it opens a database, even to read it."""
        while self._is_disk_full() and self.release_step():
            pass

    def is_lack_of_room(self, error: BaseException) -> bool:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return code == sqlite3.SQLITE_FULL or (code in _DISK_ERRORS and self._is_disk_full())

    def checkpoint(self, connection: sqlite3.Connection) -> None:
        """Empty the write-ahead log into the database, so that the next write can use the log's space again."""
        while True:
            try:
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                return
            except sqlite3.Error as error:
                if not (self.is_lack_of_room(error) and self.release_step()):
                    return

    def _held_bytes(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    def _is_disk_full(self) -> bool:
        try:
            return self._free_bytes() < _DISK_FULL_BYTES
        except OSError:
            return False
