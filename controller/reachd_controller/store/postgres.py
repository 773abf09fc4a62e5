"""The store as a PostgreSQL database. Writers take turns under one lock, because the chain has one end.

A pooler such as PgBouncer may run each transaction in another session of the server. So every setting and lock here is
made inside the transaction that needs it, and lasts no longer.
"""

import math
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, create_engine
from sqlalchemy.exc import DBAPIError

from reachd_controller.base.errors import SetupError
from reachd_controller.store.database import ConnectionLost, Database, DatabaseError

_TIMEOUT_S = 30
_DEFAULTS = {"application_name": "reachd-controller", "connect_timeout": 5, "tcp_user_timeout": 10_000}
_DEFAULTS |= {"keepalives_idle": 10, "keepalives_interval": 2}
_LOCK = "SET LOCAL lock_timeout = '10s'; SELECT pg_advisory_xact_lock(7420, hashtext(current_schema()))"
# The server takes the lock back from a controller that freezes with it.
_IDLE_TIMEOUTS = "SET LOCAL idle_in_transaction_session_timeout = '4s'; SET LOCAL tcp_user_timeout = '4s'"
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_DURABLE = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
_WRITE = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_DURABLE}"
_ROWS_AT_ONCE = 64
_MALFORMED = (
    "The store's URL is malformed. Write postgresql://USER@HOST:PORT/DATABASE, with the password in PGPASSWORD."
)
_ESCAPE = re.compile("\1([\1\2])")


class Postgres(Database):
    """A store's database on a PostgreSQL server, reached through a pool of connections."""

    remedy = "Check its URL, PGPASSWORD, and that the server runs."

    def __init__(self, url: str) -> None:
        try:
            self._parameters: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
        except psycopg.Error:  # The driver's message may quote the password.
            raise SetupError(_MALFORMED) from None
        if "@" in str(self):  # A password with a slash or an @ has spilled into another part of the URL.
            raise SetupError(_MALFORMED)
        self._engine = create_engine("postgresql+psycopg://", creator=self._connect, hide_parameters=True, pool_size=8)
        self._watchdog = _Watchdog()

    def __str__(self) -> str:
        host = ":".join(str(self._parameters[key]) for key in ("host", "port") if key in self._parameters)
        return f"postgresql://{host}/{self._parameters.get('dbname', '')}"

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(autocommit=True, **self._parameters)
        try:
            self._set_up(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _set_up(self, connection: psycopg.Connection[Any]) -> None:
        if connection.info.parameter_status("server_encoding") != "UTF8":
            raise SetupError(f"The store {self} must be a database that was created with ENCODING 'UTF8'.")
        # A pooler gives its client a process id of its own making.
        if connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
            connection.prepared_max = 256
        elif connection.info.options:
            raise SetupError(
                f"The store {self} is behind a pooler, which may drop `options` and PGOPTIONS. "
                "Remove them, and make those settings with ALTER ROLE ... SET."
            )
        else:
            connection.prepare_threshold = None  # A prepared statement belongs to one session.
        connection.adapters.register_dumper(str, _TextDumper)
        connection.adapters.register_loader("text", _TextLoader)

    def writing(self) -> AbstractContextManager[Connection]:
        return self._transaction(f"{_WRITE}; {_IDLE_TIMEOUTS}; {_LOCK}", _TIMEOUT_S)

    def writing_without_timeout(self) -> AbstractContextManager[Connection]:
        return self._transaction(f"{_WRITE}; {_LOCK}", math.inf)

    @contextmanager
    def reading(self, *, slow: bool = False) -> Iterator[Connection]:
        with self._transaction(_READ, math.inf if slow else _TIMEOUT_S) as connection:
            yield connection.execution_options(stream_results=slow, max_row_buffer=_ROWS_AT_ONCE)

    @contextmanager
    def _transaction(self, opening: str, timeout_s: float) -> Iterator[Connection]:
        with ExitStack() as stack:
            try:
                connection = stack.enter_context(self._begin(opening, timeout_s))
            except ConnectionLost:  # The pooled connections may all be from before a restart of the server.
                self._engine.dispose()
                connection = stack.enter_context(self._begin(opening, timeout_s))
            yield connection
            connection.commit()

    @contextmanager
    def _begin(self, opening: str, timeout_s: float) -> Iterator[Connection]:
        try:
            connection = self._engine.connect()
        except DBAPIError as error:
            raise DatabaseError(_cause(error)) from None
        driver: Any = connection.connection.driver_connection
        try:
            with connection, self._watchdog.watching(driver.fileno(), timeout_s):
                connection.begin()
                driver.execute(opening, prepare=False)
                yield connection
        except (DBAPIError, psycopg.Error) as error:
            raise (ConnectionLost if driver.closed else DatabaseError)(_cause(error)) from None

    def close(self) -> None:
        self._watchdog.close()
        self._engine.dispose()


def _cause(error: Exception) -> str:
    """Return only the first line of the driver's error, because later lines may quote a row."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


class _Watchdog:
    """Closes a connection on which the server has stopped answering. The driver would wait for ever."""

    def __init__(self) -> None:
        self._deadlines: dict[socket.socket, float] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._close_overdue, name="store-watch", daemon=True).start()

    @contextmanager
    def watching(self, descriptor: int, timeout_s: float) -> Iterator[None]:
        with socket.socket(fileno=socket.dup(descriptor)) as duplicate:
            self._deadlines[duplicate] = time.monotonic() + timeout_s
            try:
                yield
            finally:
                with self._lock:
                    del self._deadlines[duplicate]

    def _close_overdue(self) -> None:
        while not self._closed.wait(1):
            with self._lock:
                for duplicate in [
                    duplicate for duplicate, due in self._deadlines.copy().items() if due < time.monotonic()
                ]:
                    with suppress(OSError):
                        duplicate.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._closed.set()


class _TextDumper(Dumper):
    """Escapes NUL, which PostgreSQL's text cannot hold, in a way that keeps the sort order."""

    def dump(self, obj: str) -> bytes:
        return obj.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return _ESCAPE.sub(lambda found: chr(ord(found[1]) - 1), text) if "\1" in text else text
