"""Holds a task in the memory of the controller that runs it: its latest state, its output, and any interruption."""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from reachd_controller.base.errors import Refusal
from reachd_controller.core.lifecycle.task_connections import TaskConnections
from reachd_controller.core.lifecycle.task_stream import TaskStream
from reachd_controller.model.task import Milestone, Task, TaskView

MAX_STREAMED_BYTES = 32 * 1024 * 1024
_WOKEN_AT_ONCE = 64


class Chunk(NamedTuple):
    """A piece of a task's output, with its offset in the named stream."""

    stream: str
    offset: int
    data: bytes


def _wake(listeners: list[asyncio.Future[None]]) -> None:
    """Wake a few at a time, so that thousands who wait for one task do not fill one turn of the event loop."""
    for listener in listeners[:_WOKEN_AT_ONCE]:
        if not listener.done():
            listener.set_result(None)
    if later := listeners[_WOKEN_AT_ONCE:]:
        asyncio.get_running_loop().call_soon(_wake, later)


class ActiveTask:
    """A task that this controller is queueing or running. Other coroutines can wait on it for changes."""

    def __init__(self, task_id: str, view: TaskView | None = None) -> None:
        self.id = task_id
        self.view = view
        """The task's latest state, or None until its first commit."""
        self.refusal: Refusal | None = None
        """The reason why the task was never recorded, if it was not."""
        self.is_released = False
        """Whether the dispatcher has finished with the task. Any later change is found only in the store."""
        self.output: list[Chunk] = []
        self.milestones: list[Milestone] = []
        """The milestones that are not yet recorded. The commit that ends the attempt records them."""
        self.stream: TaskStream | None = None
        self.connections: TaskConnections | None = None
        self.interrupted_for: str | None = None
        self._scope: asyncio.Timeout | None = None
        self._cancellable = False
        self._offsets: Counter[str] | None = None
        self._listeners: set[asyncio.Future[None]] = set()
        self._output_listeners: set[asyncio.Future[None]] = set()

    @property
    def task(self) -> Task:
        assert self.view
        return self.view.task

    def publish(self, view: TaskView) -> None:
        """Set the task's latest state, and wake those who wait for a change."""
        self.view = view
        self.wake_listeners()

    def emit(self, stream: str, data: bytes) -> None:
        """Append output for those who follow the task. Output after the first `MAX_STREAMED_BYTES` is dropped."""
        offsets = self._offsets = self._offsets or Counter()
        if data and offsets.total() < MAX_STREAMED_BYTES:
            self.output.append(Chunk(stream, offsets[stream], data))
            offsets[stream] += len(data)
            listeners, self._output_listeners = self._output_listeners, set()
            _wake([*listeners])

    def open_stream(self, stream: TaskStream) -> TaskStream:
        """Make the stream available to the task's caller, and return it."""
        self.stream = stream
        self.wake_listeners()
        return stream

    def open_connections(self, connections: TaskConnections) -> None:
        """Let the task's caller open connections."""
        self.connections = connections
        self.wake_listeners()

    def take_milestones(self) -> list[Milestone]:
        taken, self.milestones = self.milestones, []
        return taken

    def begin_attempt(self, scope: asyncio.Timeout | None, cancellable: bool) -> None:
        """Note that an attempt starts. `interrupt` cancels it by expiring `scope`, if there is one."""
        self.interrupted_for, self._scope, self._cancellable = None, scope, cancellable

    def end_attempt(self) -> None:
        self._scope, self._cancellable, self.stream, self.connections = None, False, None, None

    def interrupt(self, reason: str) -> None:
        """Interrupt the running attempt, because of `cancelled`, `shut_down`, `deadline` or `timeout`.

        Only `timeout` interrupts an action that is not cancellable.
        """
        if not self.interrupted_for and (self._cancellable or reason == "timeout"):
            self.interrupted_for = reason
            if self._scope:
                self._scope.reschedule(0)

    def wake_listeners(self) -> None:
        """Wake everything that waits for a change or for output."""
        listeners = [*self._listeners, *self._output_listeners]
        self._listeners, self._output_listeners = set(), set()
        _wake(listeners)

    async def changed(self, *, or_output: bool = False) -> None:
        """Wait for the next change of the task or, with `or_output`, for its next output if that comes first."""
        listeners = self._output_listeners if or_output else self._listeners
        listeners.add(listener := asyncio.get_running_loop().create_future())
        try:
            await listener
        finally:
            listeners.discard(listener)

    async def changed_within(self, seconds: float, *, or_output: bool = False) -> None:
        """Wait as `changed` does, but return after `seconds` at the latest."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.changed(or_output=or_output)

    async def recorded(self) -> TaskView:
        """Wait for the task's first commit, and return its state. Raises `Refusal` if it was refused instead."""
        while self.view is None:
            if self.refusal:
                raise self.refusal
            await self.changed()
        return self.view
