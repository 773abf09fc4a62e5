"""Snapshots: a workspace's files as a tar archive in the storage. The controller never looks inside one."""

import math
import os
from collections import Counter
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from sqlalchemy import ColumnElement

from reachd_adapters import Caller, Failure, Risk
from reachd_adapters.failures import declined
from reachd_adapters.sandbox.channels import PIECE_BYTES, Channel
from reachd_adapters.sandbox.profile import MIB
from reachd_controller.base.errors import Code, Refusal, shown, suggest
from reachd_controller.base.timestamps import iso_time
from reachd_controller.core.admin_actions import AdminCaller, admin_action
from reachd_controller.core.admin_schemas import text
from reachd_controller.core.blobs.documents import Documents
from reachd_controller.core.blobs.storage import MAX_PUT_S, in_thread, storage_faults
from reachd_controller.core.lifecycle.task_stream import Meter
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.features.workspaces import queries as rows
from reachd_controller.features.workspaces.actions import TRANSFER_S
from reachd_controller.features.workspaces.queries import SnapshotRow
from reachd_controller.features.workspaces.workspace import TRANSFER_WINDOW_BYTES, Workspace
from reachd_controller.model.handling import Guard, Handling
from reachd_controller.store.batch import Batch
from reachd_controller.store.callers import of_user
from reachd_controller.store.store import Store
from reachd_controller.store.tables import snapshots, tasks
from reachd_images.runner.workspace.tree import own_name


def _describe(row: SnapshotRow) -> dict[str, Any]:
    times = {"created_at": iso_time(row.created_us), "expires_at": iso_time(row.expires_us)}
    return {"id": row.id, "name": row.name, "profile": row.profile, "size_bytes": row.size_bytes, **times}


class Snapshots:
    """Takes, restores, lists and deletes snapshots, within their quotas."""

    def __init__(self, store: Store, documents: Documents) -> None:
        self._store = store
        self._storage = documents.blobs.storages.snapshots
        self._disk = documents.disk
        self._arriving_bytes: Counter[Caller] = Counter()

    async def _own(self, caller: Caller) -> list[SnapshotRow]:
        return await self._store.read(partial(rows.snapshots_of, caller=caller, now_us=self._store.now_us()))

    async def find(self, caller: Caller, reference: str) -> SnapshotRow:
        """Return a caller's snapshot by id or name. Raises `Failure` if there is none, or it has expired."""
        own = await self._own(caller)
        for row in own:
            if reference in (row.id, row.name):
                return row
        known = suggest(reference, [row.name or row.id for row in own])
        raise declined("no_such_snapshot", f"You have no snapshot {shown(reference)}, or it has expired. {known}")

    @admin_action(
        "snapshots.list",
        "List your own snapshots of workspaces.",
        risk=Risk.LOW,
        returns=(
            "`snapshots`, each with its `id`, `name`, `profile`, `size_bytes`, `created_at` and `expires_at`. A "
            "snapshot whose file is gone is under `lost` instead."
        ),
    )
    async def list_snapshots(self, by: AdminCaller) -> dict[str, Any]:
        """A snapshot whose file is gone, as after a restore from a backup without it, is named under `lost`."""
        own = await self._own(by.caller)
        with storage_faults():
            lost = [row for row in own if await self._storage.size(row.file_name) != row.size_bytes]
        return {"snapshots": [_describe(row) for row in own if row not in lost], "lost": list(map(_describe, lost))}

    @admin_action(
        "snapshots.delete",
        "Delete one of your own snapshots.",
        risk=Risk.WRITE,
        arguments={"snapshot": text("Its id or name.")},
        required=["snapshot"],
        example={"snapshot": "cleaned"},
        handling=Handling(exempt_from={Guard.FULL_DISK}),
        returns="The deleted snapshot, as `snapshots.list` describes it.",
    )
    async def delete_snapshot(self, by: AdminCaller, snapshot: str) -> dict[str, Any]:
        row = await self.find(by.caller, snapshot)
        await self._delete(snapshots.c.id == row.id)
        return _describe(row)

    def _count_arriving(self, caller: Caller, size_bytes: int) -> None:
        """Count a piece of a snapshot against the disk quotas, and fail if it does not fit."""
        self._arriving_bytes[caller] += size_bytes
        self._disk.note_arriving(caller.principal, size_bytes)
        if refusal := self._disk.refusal_for_more(caller.principal):
            raise declined(refusal.code, refusal.message)

    async def take(
        self, rulebook: Rulebook, workspace: Workspace, snapshot_id: str, name: str | None
    ) -> dict[str, Any]:
        """Store a workspace's files as a snapshot, which replaces any earlier one of that name. Raises `Failure`."""
        limits, caller, meter = rulebook.config.workspaces, workspace.caller, Meter()

        def require_quota(own: list[SnapshotRow], all_bytes: int, own_more: int, all_more: int) -> None:
            kept = [row for row in own if not (name and row.name == name)]
            if (
                len(kept) >= limits.snapshots_per_caller
                or sum(row.size_bytes for row in kept) + own_more > limits.snapshot_mb_per_caller * MIB
            ):
                quota = f"{limits.snapshots_per_caller} snapshots and {limits.snapshot_mb_per_caller} MiB"
                raise declined("snapshot_quota", f"This would pass your quota of {quota}. Delete one.")
            if all_bytes + all_more > limits.snapshot_mb * MIB:
                raise declined("snapshot_quota", "The controller has no room for this snapshot.")

        async def save(channel: Channel, file: IO[bytes]) -> None:
            own, all_bytes = await self._own(caller), await self._store.read(rows.all_snapshot_bytes)
            await self._disk.refresh()
            while piece := await channel.receive():
                meter.add(piece)
                self._count_arriving(caller, len(piece))
                require_quota(own, all_bytes, self._arriving_bytes[caller], self._arriving_bytes.total())
                await in_thread(file.write, piece)
            await in_thread(file.flush)

        def record(batch: Batch) -> SnapshotRow | Exception:
            own, size_bytes = rows.snapshots_of(batch.connection, caller, batch.now_us), meter.size_bytes
            try:
                require_quota(own, rows.all_snapshot_bytes(batch.connection), size_bytes, size_bytes)
            except Exception as error:
                return error
            times = batch.now_us, batch.now_us + round(limits.snapshot_days * 86400e6)
            row = SnapshotRow(
                snapshot_id, *caller, name, workspace.row.profile, size_bytes, meter.reading()["sha256"], *times
            )
            rows.add_snapshot(batch, row)
            return row

        path, is_stored = self._storage.folder / rows.snapshot_file_name(snapshot_id), False
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with open(path, "xb", opener=partial(os.open, mode=0o600)) as file:  # noqa: ASYNC230
                channel = workspace.start_operation(
                    "download", window_bytes=TRANSFER_WINDOW_BYTES, path=".", is_exact=True
                )
                packed = await workspace.wait_for_answer(channel, TRANSFER_S, save(channel, file))
            await self._put(path)
            is_stored = True
            if isinstance(row := await self._store.write(record), Exception):
                raise row
        except BaseException as error:
            await self._discard(path, is_stored=is_stored)
            if isinstance(error, OSError):
                raise declined("snapshot_failed", f"The controller cannot store it: {error.strerror}.") from None
            raise
        finally:
            self._arriving_bytes -= Counter({caller: meter.size_bytes})
            try:
                await self._disk.refresh()  # So that the bytes are always counted, as arriving or as stored.
            finally:
                self._disk.note_arriving(caller.principal, -meter.size_bytes)
        if name:
            replaced = [each.id for each in await self._own(caller) if each.name == name and each.id < row.id]
            with suppress(Refusal):  # They have expired, so `expire` deletes them later.
                await self._delete(snapshots.c.id.in_(replaced))
        return _describe(row) | {key: packed.fields[key] for key in ("skipped", "skipped_truncated")}

    async def _put(self, draft: Path) -> None:
        try:
            await self._storage.put(draft)
        except OSError as error:
            raise _unavailable(error) from None

    async def _discard(self, draft: Path, *, is_stored: bool) -> None:
        with suppress(OSError):  # `expire` removes it later.
            await (self._storage.delete(draft.name) if is_stored else in_thread(draft.unlink))

    async def restore(self, row: SnapshotRow, workspace: Workspace) -> None:
        """Unpack a snapshot into a workspace.

        Raises `Failure` if its archive is missing or does not match its digest.
        """
        meter, draft = Meter(), own_name()

        async def send(channel: Channel) -> None:
            try:
                async with aclosing(self._storage.read(row.file_name)) as pieces:
                    async for piece in pieces:
                        for start in range(0, len(piece), PIECE_BYTES):
                            if channel.is_over:
                                channel.end()
                                return
                            meter.add(part := piece[start : start + PIECE_BYTES])
                            await channel.send(part)
            except FileNotFoundError:
                pass  # The check below reports it.
            except OSError as error:
                raise _unavailable(error) from None
            if not channel.is_over and meter.reading()["sha256"] != row.sha256:
                raise declined("snapshot_failed", f"The file of snapshot {row.name or row.id} is missing or damaged.")
            channel.end()

        options = {"path": ".", "draft": draft, "size_bytes": row.size_bytes, "unpack": True, "is_exact": True}
        channel = workspace.start_operation("upload", None, TRANSFER_WINDOW_BYTES, **options)
        await workspace.wait_for_answer(channel, TRANSFER_S, send(channel))
        await workspace.request("merge", path=".", draft=draft)

    async def _delete(self, condition: ColumnElement[bool]) -> int:
        """Delete the snapshots that match, and return their number.

        The rows go last, so that a deletion that fails is taken up by the next purge or expiry.
        """
        ids = await self._store.write(partial(rows.expire_snapshots, condition=condition))
        for snapshot_id in ids:
            with storage_faults():
                await self._storage.delete(rows.snapshot_file_name(snapshot_id))
            await self._store.write(partial(rows.delete_snapshots, condition=snapshots.c.id == snapshot_id))
        return len(ids)

    async def purge(self, user: str | None, principal: str | None) -> int:
        """Delete the snapshots of a user or, if that is None, all of a principal's. Return how many there were."""
        whose = snapshots.c.principal == principal if user is None else of_user(snapshots, user, principal)
        count = await self._delete(whose)
        await self._purge_unfinished(user, principal)
        return count

    async def _purge_unfinished(self, user: str | None, principal: str | None) -> None:
        """Delete the archives that an owner's ended tasks have left without a row, as a crash does."""
        whose = tasks.c.principal == principal if user is None else of_user(tasks, user, principal)
        with storage_faults():
            names = set(await self._storage.names(older_than_s=-math.inf))
            for name in names - set(map(rows.snapshot_file_name, await self._store.read(rows.snapshot_ids))):
                if await self._store.read(partial(rows.is_left_by_ended_task, file_name=name, whose=whose)):
                    await self._storage.delete(name)

    async def expire(self) -> None:
        """Delete the snapshots that have expired, and any archive that a crash has left without a row."""
        await self._delete(snapshots.c.expires_us <= self._store.now_us())
        with storage_faults():
            names = await self._storage.names(older_than_s=TRANSFER_S + MAX_PUT_S)
            known = set(map(rows.snapshot_file_name, await self._store.read(rows.snapshot_ids)))
            for name in names:
                if name.endswith(".tar") and name not in known:
                    await self._storage.delete(name)


def _unavailable(error: OSError) -> Failure:
    message = f"The controller cannot use its storage for snapshots ({error.strerror or error})."
    return Failure(Code.STORAGE_UNAVAILABLE, message, may_have_happened=False, retryable=True)
