"""A SQLite database in a file that has no name, in which a backup is built or checked.

On macOS it keeps a draft's name until it is closed, and `unnamed_files.sweep` removes one that a killed process left.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Connection, StaticPool, create_engine
from sqlalchemy.exc import DBAPIError

from reachd_controller.app.backups import unnamed_files
from reachd_controller.base.platforms import CAN_UNLINK_OPEN_DATABASE
from reachd_controller.store.database import Database, DatabaseError

SQLITE_HEADER = b"SQLite format 3\0"
_JOURNAL_MODE_OFFSET, _NO_WRITE_AHEAD_LOG = 18, b"\1\1"
_MOVED_AT_ONCE_BYTES = 16 * 1024 * 1024


class Scratch(Database):
    """A temporary SQLite database. It has no journal, so it is of no use after a transaction has failed."""

    remedy = "Check that the disk has room."

    def __init__(self, folder: Path, content: BinaryIO | None = None) -> None:
        """Create the database in `folder`. It is empty, or a copy of the SQLite file `content`."""
        self._folder = folder
        self.file, path = unnamed_files.create_named(folder)
        self._path = path
        try:
            # SQLite can open a file only by its name. Its locks would conflict with the draft's on some systems.
            self.driver = sqlite3.connect(f"{path.absolute().as_uri()}?nolock=1", isolation_level=None, uri=True)
        except BaseException:
            path.unlink()
            raise
        if CAN_UNLINK_OPEN_DATABASE:
            path.unlink()
        self._engine = create_engine(
            "sqlite://", creator=lambda: self.driver, poolclass=StaticPool, hide_parameters=True
        )
        try:
            if content:
                shutil.copyfileobj(content, self.file)
                self.file.flush()
                os.pwrite(self.file.fileno(), _NO_WRITE_AHEAD_LOG, _JOURNAL_MODE_OFFSET)
            for pragma in ("journal_mode = OFF", "synchronous = OFF", "secure_delete = ON"):
                self.driver.execute(f"PRAGMA {pragma}")
        except BaseException:
            self.close()
            raise

    def __str__(self) -> str:
        return f"a temporary file in {self._folder}"

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql("BEGIN")
                yield connection
        except (DBAPIError, sqlite3.Error) as error:
            raise DatabaseError(getattr(error, "orig", error)) from None

    def reading(self, *, slow: bool = False) -> AbstractContextManager[Connection]:
        return self.writing()

    def forget_erased(self) -> None:
        """Do nothing, because what is deleted here is overwritten at once."""

    def move_into(self, destination: BinaryIO) -> None:
        """Close the database and move its bytes. They are taken from the end, so the disk never holds them twice."""
        self.driver.close()
        end = self.file.seek(0, os.SEEK_END)
        while end:
            start = max(end - _MOVED_AT_ONCE_BYTES, 0)
            self.file.seek(start)
            destination.seek(start)
            destination.write(self.file.read(end - start))
            end = self.file.truncate(start)

    def close(self) -> None:
        self._engine.dispose()
        self.driver.close()
        with suppress(OSError):  # On a full disk, closing repeats the error that has been raised already.
            self.file.close()
        self._path.unlink(missing_ok=True)
