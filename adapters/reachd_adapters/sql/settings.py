"""The settings of a database: where it is, its limits, and its named statements."""

from typing import Self

from pydantic import Field, RootModel, model_validator

from reachd_adapters.contract import Risk
from reachd_adapters.sql.arguments import check_match
from reachd_adapters.sql.parameters import Dialect, names_in
from reachd_adapters.sql.server import Login, Server
from reachd_adapters.web.declared import Argument, Declared
from reachd_edge.files.model import FileModel, LocatedError, Name

QUERY, SCHEMA = "sql.query", "sql.schema"
OFFSET = "offset"
MAX_SQL_CHARACTERS = 32 * 1024


class SqlServer(Server):
    """A database on a PostgreSQL or MySQL server."""

    user: str = Field(min_length=1)
    """The account for queries, which should have only `SELECT`. It may hold `${secret:NAME}`."""
    database: str = Field(min_length=1)
    """The name of the database on the server."""
    writer: Login | None = None
    """The account for named statements that write, so that `user` needs no such right."""


class Statement(Declared):
    """One action, which is a SQL statement. Named statements are the only way to write to a database.

    A statement whose `risk` is `low` runs read-only and is idempotent. It also takes `offset`, and its result is like
    that of `sql.query`. Any other statement runs in a transaction of its own, under the `writer` account if there is
    one. Its result has `changed`, and with `RETURNING` also `columns`, `rows` and `truncated`. On SQLite, foreign keys
    are enforced.

    **How changed rows are counted.** The count for an `INSERT`, `UPDATE` or `DELETE` on a table leaves out the rows
    that its triggers, cascades and functions change. `TRUNCATE` and DDL are not counted. On PostgreSQL, every changed
    row counts for a `SELECT`, a `CALL`, or a statement whose `WITH` clause writes. Such a statement is rolled back if
    it cannot be counted, because it writes to a foreign table or `track_counts` is off. MySQL counts a row twice when
    `REPLACE` or `ON DUPLICATE KEY UPDATE` overwrites it.

    **What MySQL cannot roll back.** It cannot roll back DDL, a procedure's own `COMMIT`, or changes to a MyISAM table.
    A failure after either of the last two makes the task `unknown`. The implicit commit of DDL or `START TRANSACTION`
    within a procedure is not detected.

    **Masks.** A named statement is your own text, so it may use any column that its account can read. Under a mask, its
    result is masked by column name, and the database's errors and warnings are left out.
    """

    sql: str = Field(max_length=MAX_SQL_CHARACTERS)
    """One statement, with `:name` for each argument."""
    args: dict[str, Argument] = {}
    """The arguments that a caller may give, by name."""
    max_changed: int | None = Field(1, ge=1)
    """The statement is rolled back if it matches more rows than this. `null` sets no bound."""

    @property
    def writes(self) -> bool:
        return self.risk is not Risk.LOW

    @model_validator(mode="after")
    def _reads_or_writes(self) -> Self:
        if not self.writes and OFFSET in self.args:
            raise LocatedError(["args", OFFSET], "this name is taken: it asks for the next page")
        if not self.writes and self.max_changed and "max_changed" in self.model_fields_set:
            raise LocatedError(["max_changed"], "a statement of low risk can change nothing")
        return self


class Database(FileModel):
    """One database, with its limits and its named statements. Give exactly one of `sqlite`, `postgres` and `mysql`.

    Statements run in worker processes, so a huge value or an endless query cannot exhaust the controller. Each
    statement has a new connection. It is stopped on the server at its time limit, when it is cancelled, or when the
    controller dies. A SQLite query may use scratch files of 1 GiB each.
    """

    sqlite: str | None = Field(None, min_length=1)
    """The path of a SQLite file, relative to the configuration. The file must exist."""
    postgres: SqlServer | None = None
    """A database on a PostgreSQL server. This needs `reachd[postgres]`."""
    mysql: SqlServer | None = None
    """A database on a MariaDB or MySQL server. This needs `reachd[mysql]`."""
    description: str = ""
    """What the target is for. Callers see this in the catalog."""
    labels: dict[str, str] = {}
    """Names and values that describe the target, by which it can be selected."""
    queries: bool = True
    """Whether to offer `sql.query` and `sql.schema`. With false, only the named statements remain."""
    allow_privileged_user: bool = False
    """Lets callers' own queries run under an account that can do more than read. `reach doctor` shows this setting."""
    statements: dict[Name, Statement] = {}
    """The named statements, by action name."""
    timeout_s: float = Field(10, gt=0, le=3600)
    """The time limit for a statement. A call may wait as long again for a connection."""
    max_rows: int = Field(1000, ge=1, le=100_000)
    """The most rows in a page."""
    cell_kb: int = Field(64, ge=1, le=8192)
    """The size at which a cell is cut."""
    reply_kb: int = Field(1024, ge=1, le=8192)
    """The size limit for a page, as JSON."""
    connections: int = Field(4, ge=1, le=64)
    """How many statements may run at once."""
    memory_mb: int = Field(256, ge=128, le=65536)
    """The memory limit for each running statement. A whole row must fit in it, before its cells are cut.

    On macOS it is checked every 20 ms, so a statement can exceed it for that long.
    """

    @property
    def dialect(self) -> Dialect:
        return "sqlite" if self.sqlite else "postgres" if self.postgres else "mysql"

    @property
    def server(self) -> SqlServer | None:
        return self.postgres or self.mysql

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if sum(place is not None for place in (self.sqlite, self.postgres, self.mysql)) != 1:
            raise ValueError("give exactly one of sqlite, postgres and mysql")
        if not (self.queries or self.statements):
            raise LocatedError(["queries"], "with no statements either, this offers nothing")
        for name, statement in self.statements.items():
            if name in (QUERY, SCHEMA):
                raise LocatedError(["statements", name], "this name is taken")
            try:
                check_match(statement.args, names_in(statement.sql, self.dialect), "sql")
            except ValueError as error:
                place = error.place if isinstance(error, LocatedError) else ["sql"]
                raise LocatedError(["statements", name, *place], str(error)) from None
        return self


class Databases(RootModel[dict[Name, Database]]):
    """SQL databases, by target name. [Connect a database](../guides/databases.md) has an example.

    The adapter is tested on SQLite 3.40, PostgreSQL 15 and MariaDB 10.11, and not on MySQL itself.
    [`sql.query`](service-actions.md#sqlquery) describes what keeps a query from writing, and how columns are masked.
    """
