"""Reads and follows tasks, from the memory of the controller that runs them or else from the store."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from weakref import WeakValueDictionary

from reachd_adapters import Caller
from reachd_controller.base.errors import Code, Refusal, not_found
from reachd_controller.core.lifecycle.active_task import ActiveTask, Chunk
from reachd_controller.core.lifecycle.task_connections import Change, TaskConnections
from reachd_controller.core.peers import Peers
from reachd_controller.model.task import APPROVAL_PENDING, OPEN, OWNED, State, Task, TaskView
from reachd_controller.store.rows import read_task
from reachd_controller.store.store import Store

_POLL_S = 0.5


def is_settled(view: TaskView) -> bool:
    """Return whether a waiting caller should be answered: the task has ended, needs approval, or cannot be stored."""
    return view.task.state not in OWNED or view.task.error_code in (APPROVAL_PENDING, Code.STORE_UNAVAILABLE)


class TaskTracker:
    """Reads tasks and waits for their changes.

    Only the methods that take a `caller` check access. For all others, the code that calls them must do so.
    """

    def __init__(self, store: Store, peers: Peers) -> None:
        self.active: dict[str, ActiveTask] = {}
        """The tasks that this controller is queueing or running, by id."""
        self._store = store
        self._peers = peers
        self._pollers: WeakValueDictionary[str, ActiveTask] = WeakValueDictionary()
        """A stand-in for each task that is being polled in the store, through which the pollers can be woken."""

    def queued_ids(self) -> list[str]:
        return [active.id for active in self.active.values() if active.view and active.task.state is State.QUEUED]

    def wake_pollers(self, task_id: str) -> None:
        """Wake those who poll the store for this task, so that they read it now."""
        if poller := self._pollers.get(task_id):
            poller.wake_listeners()

    async def read(self, task_id: str, *, with_args: bool = False) -> TaskView:
        """Return the task as it is stored. Raises `Refusal` if there is none."""
        view = await self._store.read(partial(read_task, task_id=task_id, with_args=with_args))
        if view is None:
            raise not_found(task_id)
        return view

    async def write_input(self, caller: Caller, task_id: str, offset: int, data: bytes, end: bool) -> bool:
        """Send bytes to the caller's own running task. Return whether it accepts more."""
        active = await self._streaming(task_id, caller)
        if active and active.connections:
            return await active.connections.write(0, offset, data, end)
        return bool(active and active.stream and await active.stream.write(offset, data, end))

    async def resize(self, caller: Caller, task_id: str, size: dict[str, int]) -> bool:
        """Resize the terminal of the caller's own task. Return whether it is still open."""
        active = await self._streaming(task_id, caller)
        if stream := active and active.stream:
            stream.resize(size)
        return bool(stream)

    async def read_output(self, caller: Caller, task_id: str, offset: int) -> tuple[bytes, int | None]:
        """Return the next bytes from the caller's own task, and the size of the whole output if that is known."""
        active = await self._streaming(task_id, caller)
        if active and active.connections:
            return await active.connections.read(0, offset), None
        stream = active and active.stream
        return (await stream.read(offset), stream.total_bytes) if stream else (b"", None)

    async def change_connection(self, caller: Caller, task_id: str, number: int, change: Change) -> None:
        """Open or reset a connection of the caller's own task."""
        await (await self._connections(task_id, caller)).change(number, change)

    async def write_connection(
        self, caller: Caller, task_id: str, number: int, offset: int, data: bytes, end: bool
    ) -> bool:
        """Do as `write_input` does, on one of the task's connections."""
        return await (await self._connections(task_id, caller)).write(number, offset, data, end)

    async def read_connection(self, caller: Caller, task_id: str, number: int, offset: int) -> bytes:
        """Return the next bytes from one of the connections of the caller's own task."""
        return await (await self._connections(task_id, caller)).read(number, offset)

    async def _connections(self, task_id: str, caller: Caller) -> TaskConnections:
        active = await self._streaming(task_id, caller)
        if not (active and active.connections):
            raise Refusal("stream_cut", "This task has ended, or carries no connections.")
        return active.connections

    async def _streaming(self, task_id: str, caller: Caller) -> ActiveTask | None:
        """Wait for the caller's own task to open its stream or its connections, or to end. Return it if it is here."""
        while True:
            active = self.active.get(task_id)
            view = active.view if active and active.view else await self.read(task_id)
            if view.task.caller != caller:
                raise not_found(task_id)
            if (active and (active.stream or active.connections)) or view.task.state not in OPEN:
                return active
            await (active or self._pollers.setdefault(task_id, ActiveTask(task_id))).changed_within(_POLL_S)

    async def settled(self, task_id: str, active: ActiveTask | None = None, wait_s: float | None = None) -> TaskView:
        """Wait until the task `is_settled`, or for at most `wait_s`, and return its latest state."""
        if wait_s is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    return await self.settled(task_id, active)
            return active.view if active and active.view and not active.is_released else await self.read(task_id)
        while active and active.view:
            if is_settled(active.view):
                return active.view
            if active.is_released:
                break
            await active.changed()
        async for event in self.follow(task_id):
            if isinstance(event, TaskView) and is_settled(event):
                return event
        raise AssertionError("a task's last event is its end")

    async def ended(self, task_id: str) -> TaskView:
        """Wait for the task to end. Unlike `follow`, this costs nothing while a task of this controller runs."""
        while True:
            active = self.active.get(task_id)
            if active and active.view and not active.is_released:
                if active.task.state not in OPEN:
                    return active.view
                await active.changed()
                continue
            async with aclosing(self._poll_once(task_id)) as events:
                async for event in events:
                    if isinstance(event, TaskView) and event.task.state not in OPEN:
                        return event

    async def follow(self, task_id: str) -> AsyncIterator[TaskView | Chunk | None]:
        """Yield the task's output and changes until it ends. None is yielded when nothing has happened for a while."""
        last_yielded = None
        while True:
            active = self.active.get(task_id)
            events = _follow_active(active) if active and active.view else self._poll_once(task_id)
            async for event in events:
                if not isinstance(event, TaskView):
                    yield event
                elif event.task != last_yielded:
                    last_yielded = event.task
                    yield event
                    if last_yielded.state not in OPEN:
                        return

    async def output(self, task: Task) -> list[Chunk]:
        """Return a running task's output so far. It is empty if the task's controller does not answer in time."""
        if (active := self.active.get(task.id)) or not self._is_elsewhere(task):
            return active.output if active else []
        with suppress(Refusal, TimeoutError):
            return await asyncio.wait_for(self._peers.ask(task.owner, self.output, task), 2 * _POLL_S)
        return []

    async def follow_here(self, task_id: str) -> AsyncGenerator[TaskView | Chunk | None, None]:
        """Yield as `follow` does, for another controller, for as long as this one has the task in memory."""
        if (active := self.active.get(task_id)) and active.view:
            async for event in _follow_active(active):
                yield event

    def _is_elsewhere(self, task: Task) -> bool:
        return task.state in OWNED and task.owner in self._peers.others()

    async def _poll_once(self, task_id: str) -> AsyncGenerator[TaskView | Chunk | None, None]:
        """Yield the stored task, follow it on the controller that owns it, if any, and then wait for the next poll."""
        yield (view := await self.read(task_id))
        if self._is_elsewhere(view.task):
            with suppress(Refusal):
                async with aclosing(self._peers.follow(view.task.owner, self.follow_here, task_id)) as events:
                    async for event in events:
                        yield event
            if (now := await self.read(task_id)).task != view.task:
                yield now
                return
        if task_id not in self.active:
            poller = self._pollers.setdefault(task_id, ActiveTask(task_id))
            await poller.changed_within(_POLL_S)
        yield None


async def _follow_active(active: ActiveTask) -> AsyncIterator[TaskView | Chunk | None]:
    sent, last_yielded = 0, None
    while True:
        if sent < len(active.output):
            sent += 1
            yield active.output[sent - 1]
        elif active.view is not last_yielded:
            yield (last_yielded := active.view)
        elif active.is_released:
            return
        else:
            await active.changed_within(_POLL_S, or_output=True)
            yield None
