"""The tables as they are today. A change here needs a migration. Times are microseconds since 1970.

Ranges of ids and keys need text in the order of its bytes, so on PostgreSQL migrations give it the collation "C".
"""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, MetaData, Table, Text, text

metadata = MetaData()
_Sequence = BigInteger().with_variant(Integer, "sqlite")

# One row, which every write transaction reads: the end of the audit chain, and the halts in force.
head = Table(
    "head",
    metadata,
    Column("store_id", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("hash", Text, nullable=False),
    Column("halts", Text, nullable=False, server_default="[]"),
)

audit = Table(
    "audit",
    metadata,
    Column("seq", _Sequence, primary_key=True, autoincrement=False),
    Column("at_us", BigInteger, nullable=False),
    Column("event", Text, nullable=False),
    Column("task_id", Text),
    Column("principal", Text),
    Column("user", Text),
    Column("action", Text),
    Column("target", Text),
    Column("detail", Text, nullable=False),
    Column("digest", Text),
    Column("hash", Text, nullable=False),
    Index("audit_by_task", "task_id"),
)

payloads = Table(
    "payloads",
    metadata,
    Column("seq", _Sequence, primary_key=True, autoincrement=False),
    Column("salt", Text, nullable=False),
    Column("message", Text),
    Column("summary", Text),
    Column("result", Text),
    Column("args", Text),
    Column("unmasked", Text),
)

large_payloads = Table(
    "large_payloads",
    metadata,
    Column("seq", _Sequence, primary_key=True, autoincrement=False),
    Column("principal", Text, nullable=False),
    Column("size_bytes", BigInteger, nullable=False),
)

# The bytes of each principal's blobs and large payloads.
disk_usage = Table(
    "disk_usage",
    metadata,
    Column("principal", Text, primary_key=True),
    Column("size_bytes", BigInteger, nullable=False),
)

blobs = Table(
    "blobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("principal", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("size_bytes", BigInteger, nullable=False),
    Column("is_text", Boolean, nullable=False),
    Column("reserved_until_us", BigInteger, nullable=False),
    Index("blobs_by_name", "name"),
)

blob_uses = Table(
    "blob_uses",
    metadata,
    Column("seq", BigInteger, primary_key=True),
    Column("blob_id", Text, primary_key=True),
    Index("blob_uses_by_blob", "blob_id"),
    sqlite_with_rowid=False,
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("principal", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("request_id", Text),
    Column("credential", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("owner", Text),
    Column("cancel_requested", Boolean, nullable=False),
    Column("error_code", Text),
    Column("created_us", BigInteger, nullable=False),
    Column("updated_us", BigInteger, nullable=False),
    Column("first_seq", BigInteger, nullable=False),
    Column("last_seq", BigInteger, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("job", Text, nullable=False),
    Column("definition", Text, nullable=False),
    Column("is_parent", Boolean, nullable=False),
    Column("concealed", Text, nullable=False),
    Column("in_doubt", Boolean, nullable=False),
    Column("approvals", Text),
    Column("notified", Boolean, nullable=False),
    Column("deadline_us", BigInteger),
    Column("wake_us", BigInteger),
    Column("stale_us", BigInteger),
    Column("trace_id", Text, nullable=False),
    Column("callback", Text, nullable=False),
    Column("callback_due", Boolean, nullable=False),
    Column("parent_span", Text, nullable=False),
    Column("sampled", Boolean),
    Index("tasks_by_request", "request_id", "principal", "user", unique=True),
    Index("tasks_by_caller", "principal", "user", "id"),
    Index("tasks_by_state", "state", "id"),
    Index("tasks_by_trace", "trace_id", sqlite_where=text("trace_id != ''"), postgresql_where=text("trace_id != ''")),
    Index("tasks_to_call_back", "id", sqlite_where=text("callback_due = 1"), postgresql_where=text("callback_due")),
    sqlite_with_rowid=False,
)

# The index of tasks by target, action and principal. See `name_index`.
mentions = Table(
    "mentions",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("second", Text, primary_key=True),
    sqlite_with_rowid=False,
)

versions = Table(
    "versions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

# The controllers that use the store, each with the time at which its heartbeat expires.
owners = Table(
    "owners",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires_us", BigInteger, nullable=False),
    Column("address", Text, nullable=False),
    Column("cluster", Text, nullable=False),
)

# Which controller holds each assignment. The table keeps the name that it was released with.
posts = Table(
    "posts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("owner", Text, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("note", Text, nullable=False),
    Column("created_us", BigInteger, nullable=False),
    Column("expires_us", BigInteger, nullable=False),
    Column("revoked_us", BigInteger),
    Column("issuers", Text, nullable=False, server_default="[]"),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("is_link", Boolean, nullable=False),
    Column("principal", Text, nullable=False),
    Column("credential", Text, nullable=False),
    Column("expires_us", BigInteger, nullable=False),
)

secrets = Table(
    "secrets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sealed", Text, nullable=False),
    Column("changed_us", BigInteger, nullable=False),
)

access_tokens = Table(
    "access_tokens",
    metadata,
    Column("secret", Text, primary_key=True),
    Column("grant_name", Text, nullable=False),
    Column("sealed", Text, nullable=False),
    Column("due_us", BigInteger, nullable=False),
    Column("spent_us", BigInteger, nullable=False),
)

oauth_grants = Table(
    "oauth_grants",
    metadata,
    Column("name", Text, primary_key=True),
    Column("claim", Text),  # It is set while a refresh is under way.
    Column("owner", Text),
    Column("expires_us", BigInteger, nullable=False),
    Column("rotates", Boolean),  # Whether the provider replaces the refresh token. It is null until a refresh shows.
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("actions", Text, nullable=False),
)

counters = Table(
    "counters",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("expires_us", BigInteger, nullable=False),
    Index("counters_by_expiry", "expires_us"),
)

schedules = Table(
    "schedules",
    metadata,
    Column("id", Text, primary_key=True),
    Column("principal", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("credential", Text, nullable=False),
    Column("job", Text, nullable=False),
    Column("spec", Text, nullable=False),
    Column("next_us", BigInteger, nullable=False),
    Column("last_task_id", Text),
    Index("schedules_by_time", "next_us"),
)

edges = Table(
    "edges",
    metadata,
    Column("name", Text, primary_key=True),
    Column("key", Text),
    Column("code_key", Text),
    Column("code_expires_us", BigInteger, nullable=False),
    Column("revoked", Boolean, nullable=False),
    Column("rotating", Boolean, nullable=False),
    Column("pinned", Text),
    Column("boot", Text, nullable=False),
    Column("last_sample", BigInteger, nullable=False),
)

latches = Table(
    "latches",
    metadata,
    Column("device", Text, primary_key=True),
    Column("state", Text, nullable=False),
)

# It has one row if the store is a backup, or was restored from one.
restores = Table(
    "restores",
    metadata,
    Column("backed_up_us", BigInteger, primary_key=True, autoincrement=False),
    Column("started_us", BigInteger),
)

outputs = Table(
    "outputs",
    metadata,
    Column("device", Text, primary_key=True),
    Column("action", Text, primary_key=True),
    Column("channel", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("task_id", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("state", Text, nullable=False),
    sqlite_with_rowid=False,
)

arrivals = Table(
    "arrivals",
    metadata,
    Column("number", _Sequence, primary_key=True),
    Column("edge", Text, nullable=False),
    Column("samples", LargeBinary, nullable=False),
    Index("arrivals_by_edge", "edge", "number"),
)

histories = Table(
    "histories",
    metadata,
    Column("device", Text, primary_key=True),
    Column("last", BigInteger, primary_key=True),  # How many samples the device has had, with this run.
    Column("samples", LargeBinary, nullable=False),
)

workspaces = Table(
    "workspaces",
    metadata,
    Column("id", Text, primary_key=True),
    Column("principal", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("name", Text),
    Column("profile", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("created_us", BigInteger, nullable=False),
    Column("expires_us", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Index("workspaces_by_caller", "principal", "user", "id"),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("id", Text, primary_key=True),
    Column("principal", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("name", Text),
    Column("profile", Text, nullable=False),
    Column("size_bytes", BigInteger, nullable=False),
    Column("sha256", Text, nullable=False),
    Column("created_us", BigInteger, nullable=False),
    Column("expires_us", BigInteger, nullable=False),
    Index("snapshots_by_caller", "principal", "user", "id"),
)

desired = Table(
    "desired",
    metadata,
    Column("device", Text, primary_key=True),
    Column("action", Text, primary_key=True),
    Column("channel", Text, primary_key=True),
    Column("id", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("credential", Text, nullable=False),
    Column("job", Text, nullable=False),
    Column("args", Text, nullable=False),
    Column("expect", Text, nullable=False),
    Column("suspended", Boolean, nullable=False),
    Column("epoch", Text, nullable=False),
    Column("number", Integer, nullable=False),
    Column("task_id", Text),
)

triggers = Table(
    "triggers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("principal", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("credential", Text, nullable=False),
    Column("job", Text, nullable=False),
    Column("spec", Text, nullable=False),
)

firings = Table(
    "firings",
    metadata,
    Column("trigger_id", Text, primary_key=True),
    Column("device", Text, primary_key=True),
    Column("number", BigInteger, nullable=False),
    Column("at_us", BigInteger, nullable=False),
    Column("rearmed", Boolean, nullable=False),
    Column("event", Text),
    Column("task_id", Text),
)

facts = Table(
    "facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# Callers' notes, once they are no longer kept in files. Those files are named by digests, so these rows are too.
notes = Table(
    "notes",
    metadata,
    Column("user_digest", Text, primary_key=True),
    Column("principal_digest", Text, primary_key=True),
    Column("notebook", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("text", Text, nullable=False),
    Column("stored_us", BigInteger, nullable=False),
    Column("model", Text),  # The embedding model that has last read the text. It may have made no vector.
    Column("vector", LargeBinary),
    Index("notes_by_notebook", "notebook", "user_digest", "principal_digest"),
)
