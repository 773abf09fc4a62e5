"""The store as a SQLite file."""

import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import structlog
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError

from reachd_controller.base.errors import SetupError
from reachd_controller.store.database import Database, DatabaseError, DiskFull
from reachd_edge.files.reserve import DiskReserve
from reachd_edge.platforms import FULL_SYNC_PRAGMA

_BUSY_TIMEOUT_S = 10
_DRIVER_ERRORS = (DBAPIError, sqlite3.Error)
_MIB = 1024 * 1024
_MAX_RESERVE_BYTES = 16 * _MIB
_CHECK_RESERVE_S = 1.0
_INCREMENTAL = 2  # A value of `PRAGMA auto_vacuum`.
_SHRINK_PAGES = 256
_ALWAYS_OVERWRITTEN_BYTES = 2 * _MIB
_CHECKPOINT_WAIT_S = 0.02
_log = structlog.get_logger()


class Sqlite(Database):
    """A store's database in a SQLite file in WAL mode, with disk space set aside for when the disk is full."""

    remedy = "Check its disk and permissions."

    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
            disk_bytes = shutil.disk_usage(path.parent).total
        except OSError as error:
            raise SetupError(f"Cannot open the store {path}: {error.strerror}. {self.remedy}") from None
        self._path = path
        self._reserve = DiskReserve(path, min(_MAX_RESERVE_BYTES, disk_bytes // 8 or _MAX_RESERVE_BYTES))
        self._reserve.make_room_to_open()
        self._check_reserve_at: float | None = None
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": _BUSY_TIMEOUT_S, "isolation_level": None, "cached_statements": 256},
            hide_parameters=True,
        )
        event.listen(self._engine, "connect", _configure)
        self._writer: Connection | None = None
        self._write_lock = threading.RLock()

    def __str__(self) -> str:
        return str(self._path)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._write_lock:
            self._refill_reserve()
            try:
                connection = self._writer = self._writer or self._engine.connect()
                try:
                    connection.begin()
                    connection.connection.cursor().execute("BEGIN IMMEDIATE")
                    yield connection
                    connection.commit()
                except BaseException:
                    connection.rollback()
                    raise
            except _DRIVER_ERRORS as error:
                raise self._translate_error(error) from None
            if self.reserve_left < 1:
                self._reserve.checkpoint(_driver(connection))

    def _translate_error(self, error: Exception) -> DatabaseError:
        cause = getattr(error, "orig", error)
        return DiskFull() if self._reserve.is_lack_of_room(cause) else DatabaseError(cause)

    @contextmanager
    def reading(self, *, slow: bool = False) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("BEGIN")
                yield connection
        except _DRIVER_ERRORS as error:
            raise DatabaseError(getattr(error, "orig", error)) from None

    def is_open_elsewhere(self) -> bool:
        """Try for an exclusive lock, which fails if any other connection has the store open in WAL mode."""
        self.close()
        with closing(sqlite3.connect(self._path, timeout=0, isolation_level=None)) as probe:
            try:
                probe.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
            except sqlite3.Error as error:
                if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    return True
                raise DatabaseError(error) from None
        return False

    @property
    def reserve_left(self) -> float:
        return self._reserve.share_left

    def keep_reserve(self) -> None:
        self._check_reserve_at = 0.0

    def _refill_reserve(self) -> None:
        if self._check_reserve_at is not None and (self.reserve_left < 1 or time.monotonic() >= self._check_reserve_at):
            self._check_reserve_at = time.monotonic() + _CHECK_RESERVE_S
            self._reserve.refill()

    def make_room(self) -> bool:
        with self._write_lock:
            has_released = self._reserve.release_step()
            if self._writer:
                self._reserve.checkpoint(_driver(self._writer))
            return has_released

    @contextmanager
    def deleting(self, connection: Connection, size_bytes: int) -> Iterator[None]:
        """Wrap a statement that deletes so many bytes, and put off overwriting them if the disk lacks room.

        Overwriting a row takes as much room in the write-ahead log as the row is large. Without that room, a very large
        row's pages are only freed here. `shrink` then overwrites them or cuts them off, a piece at a time.
        """
        driver = _driver(connection)
        has_room = size_bytes <= _ALWAYS_OVERWRITTEN_BYTES or shutil.disk_usage(self._path.parent).free > 2 * size_bytes
        if has_room or _pragma(driver, "auto_vacuum") != _INCREMENTAL:
            yield
            return
        driver.execute("PRAGMA secure_delete = FAST").fetchall()
        try:
            yield
        finally:
            driver.execute("PRAGMA secure_delete = ON").fetchall()
            driver.execute("PRAGMA shrink_memory")  # A freed page that stayed in the cache could be reused as it is.

    def make_shrinkable(self, max_bytes: float) -> None:
        try:
            with closing(self._connect(_BUSY_TIMEOUT_S)) as connection:
                used_pages = _pragma(connection, "page_count") - _pragma(connection, "freelist_count")
                used_bytes = used_pages * _pragma(connection, "page_size")
                if _pragma(connection, "auto_vacuum") == _INCREMENTAL or used_bytes > max_bytes:
                    return
                if shutil.disk_usage(self._path.parent).free < 2.1 * used_bytes:  # A copy, and the log of copying back.
                    raise OSError(f"that needs {2.1 * used_bytes / _MIB:.0f} MiB of free disk")
                connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
        except (sqlite3.Error, OSError) as error:
            _log.warning("the store cannot be rewritten yet, so a purge does not shrink its file", cause=str(error))
        else:
            self.forget_erased()

    def shrink(self) -> bool:
        """Give some free pages back, and return whether there were any.

        The driver frees many pages in one call only outside a transaction, so this takes turns with `writing`.
        """
        with self._write_lock:
            while True:
                try:
                    self._writer = self._writer or self._engine.connect()
                    driver = _driver(self._writer)
                    if not (free_pages := _pragma(driver, "freelist_count")):
                        return False
                    driver.executescript(f"PRAGMA incremental_vacuum({_SHRINK_PAGES})")
                    if self.reserve_left < 1:
                        self._reserve.checkpoint(driver)
                    return _pragma(driver, "freelist_count") < free_pages
                except _DRIVER_ERRORS as error:
                    if not (isinstance(fault := self._translate_error(error), DiskFull) and self.make_room()):
                        raise fault from None

    def forget_erased(self) -> None:
        """Truncate the write-ahead log, where deleted data would linger. Writers wait, so each try is short."""
        give_up_at = time.monotonic() + _BUSY_TIMEOUT_S
        try:
            with closing(self._connect(_CHECKPOINT_WAIT_S)) as connection:
                while time.monotonic() < give_up_at:
                    _pragma(connection, "wal_checkpoint(PASSIVE)")
                    is_busy = _pragma(connection, "wal_checkpoint(TRUNCATE)")
                    if not is_busy:
                        return
                    time.sleep(5 * _CHECKPOINT_WAIT_S)
        except sqlite3.Error as error:
            raise DatabaseError(error) from None

    def _connect(self, timeout_s: float) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=_BUSY_TIMEOUT_S, isolation_level=None)
        _configure(connection, None)
        _pragma(connection, f"busy_timeout = {round(timeout_s * 1000)}")
        return connection

    def compact(self) -> None:
        try:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")
            self.forget_erased()
        except _DRIVER_ERRORS as error:
            raise DatabaseError(getattr(error, "orig", error)) from None

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
        self._engine.dispose()


def _driver(connection: Connection) -> sqlite3.Connection:
    driver: Any = connection.connection.driver_connection
    return driver  # type: ignore[no-any-return]


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchall()[0][0])


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    connection.execute(FULL_SYNC_PRAGMA)
    if not _pragma(connection, "page_count"):  # This can be chosen only while the file is empty.
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON", "journal_size_limit = 67108864"):
        connection.execute(f"PRAGMA {pragma}")
