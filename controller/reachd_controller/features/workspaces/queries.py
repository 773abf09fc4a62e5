"""Reads and writes the stored rows of workspaces and snapshots: who owns them, and how the workspaces ended."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, select

from reachd_adapters import Caller
from reachd_controller.model.task import OPEN as OPEN_TASK_STATES
from reachd_controller.store.batch import Batch
from reachd_controller.store.callers import owned_by
from reachd_controller.store.tables import snapshots, tasks, workspaces

OPEN = "open"


class WorkspaceRow(NamedTuple):
    """A row of the `workspaces` table. `owner` is the id of the controller that holds the workspace."""

    id: str
    principal: str
    user: str
    name: str | None
    profile: str
    owner: str
    created_us: int
    expires_us: int
    state: str = OPEN
    """One of open, closed, expired and lost."""
    reason: str = ""


class SnapshotRow(NamedTuple):
    """A row of the `snapshots` table. The archive itself is in the storage, under `file_name`."""

    id: str
    principal: str
    user: str
    name: str | None
    profile: str
    size_bytes: int
    sha256: str
    created_us: int
    expires_us: int

    @property
    def file_name(self) -> str:
        return snapshot_file_name(self.id)


def snapshot_file_name(snapshot_id: str) -> str:
    return f"{snapshot_id}.tar"


def _of(table: Table, caller: Caller, reference: str | None = None) -> ColumnElement[bool]:
    own = owned_by(table, caller)
    return own if reference is None else own & ((table.c.id == reference) | (table.c.name == reference))


def workspaces_of(
    connection: Connection,
    caller: Caller,
    limit: int,
    but_not: Collection[str],
    reference: str | None = None,
    before: str | None = None,
) -> list[WorkspaceRow]:
    """Return a caller's workspaces, newest first, without those whose ids are in `but_not`."""
    query = select(workspaces).where(_of(workspaces, caller, reference), workspaces.c.id.not_in(but_not))
    if before:
        query = query.where(workspaces.c.id < before)
    return [WorkspaceRow(*row) for row in connection.execute(query.order_by(workspaces.c.id.desc()).limit(limit))]


def add_workspace(batch: Batch, row: WorkspaceRow) -> None:
    batch.connection.execute(workspaces.insert().values(row._asdict()))


def change_workspace(batch: Batch, row: WorkspaceRow) -> None:
    """Update a workspace's row, and write an audit record if it has ended."""
    batch.connection.execute(workspaces.update().where(workspaces.c.id == row.id).values(row._asdict()))
    if row.state != OPEN:
        batch.record(f"workspace.{row.state}", {"workspace": row.id}, caller=Caller(row.principal, row.user))


def forget_workspaces(batch: Batch, condition: ColumnElement[bool]) -> None:
    batch.connection.execute(workspaces.delete().where(condition))


def snapshots_of(
    connection: Connection, caller: Caller, now_us: int, reference: str | None = None
) -> list[SnapshotRow]:
    """Return a caller's snapshots that have not expired, newest first. `reference` selects by id or name."""
    query = select(snapshots).where(_of(snapshots, caller, reference), snapshots.c.expires_us > now_us)
    return [SnapshotRow(*row) for row in connection.execute(query.order_by(snapshots.c.id.desc()))]


def all_snapshots(connection: Connection, now_us: int) -> list[SnapshotRow]:
    """Return every caller's snapshots that have not expired, oldest first."""
    query = select(snapshots).where(snapshots.c.expires_us > now_us).order_by(snapshots.c.id)
    return [SnapshotRow(*row) for row in connection.execute(query)]


def is_left_by_ended_task(connection: Connection, file_name: str, whose: ColumnElement[bool]) -> bool:
    """Return whether a file is the archive of a matching task that ended without recording its snapshot."""
    snapshot_id = file_name.removesuffix(".tar")
    state = connection.scalar(select(tasks.c.state).where(tasks.c.id == snapshot_id.removeprefix("snap-"), whose))
    is_recorded = connection.scalar(select(snapshots.c.id).where(snapshots.c.id == snapshot_id)) is not None
    return state is not None and state not in OPEN_TASK_STATES and not is_recorded


def snapshot_ids(connection: Connection) -> set[str]:
    return set(connection.scalars(select(snapshots.c.id)))


def all_snapshot_bytes(connection: Connection) -> int:
    return int(connection.scalar(select(func.sum(snapshots.c.size_bytes))) or 0)


def add_snapshot(batch: Batch, row: SnapshotRow) -> None:
    batch.connection.execute(snapshots.insert().values(row._asdict()))


def expire_snapshots(batch: Batch, condition: ColumnElement[bool]) -> list[str]:
    """Make these snapshots unusable, and return their ids."""
    change = snapshots.update().where(condition).values(expires_us=0)
    return list(batch.connection.scalars(change.returning(snapshots.c.id)))


def delete_snapshots(batch: Batch, condition: ColumnElement[bool]) -> list[str]:
    return list(batch.connection.scalars(snapshots.delete().where(condition).returning(snapshots.c.id)))
