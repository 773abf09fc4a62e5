"""Records stops after they have been sent: in the store or, until that is possible, in the spool."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import structlog
from sqlalchemy import Connection, Select, select

from reachd_adapters.device.latches import Latch
from reachd_controller.base.errors import Refusal, StoreUnavailable
from reachd_controller.features.devices import latch_queries
from reachd_controller.features.devices.bucket_spool import BucketSpool
from reachd_controller.features.devices.stop_spool import StopSpool
from reachd_controller.model.task import TRANSITIONS, Payload, State, Task, TaskView
from reachd_controller.policy.rules import STOP
from reachd_controller.results.summary import encode
from reachd_controller.store.batch import Batch
from reachd_controller.store.rows import to_task
from reachd_controller.store.store import Store
from reachd_controller.store.tables import tasks

MAX_UNWRITTEN = 10_000
_STORE_TIMEOUT_S = 0.5
_log = structlog.get_logger()


class StopRecord(NamedTuple):
    """The state of a stop. Without `audit_detail`, it only updates that device's stops that are already recorded."""

    task: Task
    audit_detail: Mapping[str, Any]
    message: str | None = None

    @property
    def view(self) -> TaskView:
        """The stop's task with its result, as a caller sees it."""
        result = encode(result_of_stop(self.message)) if self.task.state is State.SUCCEEDED else None
        return TaskView(self.task, Payload(None, result, self.message))


def result_of_stop(warning: str | None) -> dict[str, Any]:
    """Return the result of a stop that its edge has answered. `warning` is the edge's reason to doubt it, if any."""
    return {"latched": True} | ({"confirmed": False, "detail": warning} if warning else {})


class StopLog:
    """Writes the records of stops, without ever making a stop depend on the store."""

    def __init__(self, store: Store, spool: StopSpool, bucket: BucketSpool | None = None) -> None:
        """With a `bucket`, all that is spooled is copied there."""
        self._store = store
        self._spool = spool
        self._bucket = bucket
        self._unwritten = _records_in(spool.read())
        self._is_spooled = bool(self._unwritten)
        self._spooling = asyncio.Lock()

    def unwritten_devices(self) -> set[str]:
        """Return the devices of the stops that are not yet in the store."""
        return {record.task.target for record in self._unwritten}

    async def unconfirmed(self) -> dict[str, Task]:
        """Return the latest stop of each device that is still to be confirmed."""
        with suppress(StoreUnavailable):
            await self.catch_up()
        found = {task.target: task for task in await self._store.read(_read_unconfirmed)}
        for task, _, _ in self._unwritten:
            if task.state in (State.RUNNING, State.UNKNOWN):
                found[task.target] = task
            else:
                found.pop(task.target, None)
        return found

    async def write(self, record: StopRecord) -> None:
        """Write the record to the store, or else to the spool. This never waits long, and never raises."""
        if len(self._unwritten) >= MAX_UNWRITTEN:
            _log.error("a stop cannot be recorded", task=record.task.id, device=record.task.target)
            return
        self._unwritten.append(record)
        if not self._store.is_failing:
            with suppress(StoreUnavailable, TimeoutError):
                async with asyncio.timeout(_STORE_TIMEOUT_S):
                    await self._write_to_store()
                    return
        await self._write_to_spool()
        await self._write_to_bucket()

    async def catch_up(self) -> None:
        """Write the outstanding records to the store, and then remove them from the spool."""
        try:
            if self._unwritten:
                await self._write_to_store()
            if self._is_spooled:
                await self._write_to_spool()
        finally:
            await self._write_to_bucket()

    async def adopt(self) -> set[str]:
        """Record the stops that a controller that has died had only spooled, and return their devices."""
        records = []
        try:
            if spool := await asyncio.to_thread(self._spool.abandoned):
                with closing(spool):
                    records = _records_in(await asyncio.to_thread(spool.read))
                    await self._store.write(partial(_write_records, records=records))
                    await asyncio.to_thread(spool.write, [])
        except OSError as error:
            _log.error("another controller's spool cannot be read", cause=error.strerror)
        return {record.task.target for record in records}

    async def adopt_from_bucket(self, hold: Callable[[set[str]], None]) -> None:
        """Do as `adopt` does for the copies in the bucket, and call `hold` with the devices."""
        if self._bucket:
            async for entries in self._bucket.abandoned():
                records = _records_in(entries)
                await self._store.write(partial(_write_records, records=records))
                hold({record.task.target for record in records})

    async def _write_to_bucket(self) -> None:
        if self._bucket:  # A record that is only waiting for its commit is not spooled.
            await self._bucket.write(list(self._unwritten) if self._is_spooled else [])

    async def _write_to_store(self) -> None:
        records = list(self._unwritten)
        await self._store.write(partial(_write_records, records=records), unfenced=True)
        written = set(map(id, records))
        self._unwritten = [record for record in self._unwritten if id(record) not in written]

    async def _write_to_spool(self) -> None:
        async with self._spooling:
            records, self._is_spooled = list(self._unwritten), bool(self._unwritten)
            try:
                await asyncio.to_thread(self._spool.write, records)
            except OSError as error:
                _log.error("stops cannot be spooled", cause=error.strerror)

    def close(self) -> None:
        self._spool.close()
        if self._bucket:
            self._bucket.close()


def record_spooled(batch: Batch, spool: StopSpool) -> None:
    """Write the stops of a spool that no controller has open."""
    _write_records(batch, _records_in(spool.read()))


def _records_in(entries: list[Any]) -> list[StopRecord]:
    return [StopRecord(to_task(task), *rest) for task, *rest in entries]


def _unconfirmed() -> Select[Any]:
    return select(tasks).where(tasks.c.state.in_([State.RUNNING, State.UNKNOWN]), tasks.c.action == STOP)


def _read_unconfirmed(connection: Connection) -> list[Task]:
    found = map(to_task, connection.execute(_unconfirmed().order_by(tasks.c.id)))
    return [task for task in found if task.error_code != "restored"]


def _write_records(batch: Batch, records: list[StopRecord]) -> None:
    """Latch the devices and update the stops' tasks. Writing a record twice has no second effect."""
    latch_queries.put(batch, {record.task.target for record in records}, Latch.STOPPED)
    for record in records:
        update, payload = record.view
        for task in [_own_task(batch, record)] if record.audit_detail else _earlier_tasks(batch, update):
            if update.state in TRANSITIONS.get(task.state, ()):
                batch.announce(
                    TaskView(batch.move(task, update.state, {}, payload, error_code=update.error_code), payload)
                )


def _earlier_tasks(batch: Batch, update: Task) -> list[Task]:
    found = batch.find(_unconfirmed(), with_new=True)
    return [task for task in found if (task.action, task.target) == (STOP, update.target) and task.id <= update.id]


def _own_task(batch: Batch, record: StopRecord) -> Task:
    """Return the stop's own task, and add it first if it is not yet stored."""
    try:
        return batch.task(record.task.id)
    except Refusal:
        task = batch.add(record.task._replace(state=State.RUNNING, error_code=None), record.audit_detail, Payload("{}"))
        batch.record("command.sent", {}, task=task, at_us=record.task.created_us)
        return task
