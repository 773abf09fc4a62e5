"""Carries out `workspace.forward`: one task, whose caller opens, writes and reads numbered connections."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from reachd_adapters import Failure
from reachd_adapters.failures import declined
from reachd_adapters.sandbox.channels import Channel
from reachd_controller.base.cookies import OWN_COOKIE, OWN_COOKIE_BYTES
from reachd_controller.base.errors import Code, Refusal
from reachd_controller.core.admin_actions import Result
from reachd_controller.core.lifecycle.task_connections import Change
from reachd_controller.core.lifecycle.task_stream import STALL_S, TaskStream
from reachd_controller.features.workspaces.ports.open_port import Ending, OpenPort
from reachd_controller.features.workspaces.workspace import ended_failure

_FAILURES = {
    Ending.REVOKED: ("cancelled", "Policy, a halt, a mask or its credential no longer allows this forward."),
    Ending.ABANDONED: ("stream_cut", f"Its caller made no call on it for {STALL_S:g} s."),
    Ending.SHUT_DOWN: ("shut_down", "The controller was shut down while the task ran."),
}


@dataclass
class _Connection:
    channel: Channel
    stream: TaskStream
    tail: bytes = b""
    """The last bytes that the caller wrote, in which a cookie's name may begin."""


class Forward:
    """The `TaskConnections` of one forwarded port."""

    def __init__(self, port: OpenPort) -> None:
        self._port = port
        self._connections: dict[int, _Connection] = {}
        self._opening: dict[int, asyncio.Event] = {}
        self._has_ended = asyncio.Event()
        self._calls, self._called_at = 0, time.monotonic()

    async def run(self) -> Result:
        """Serve until the port is closed, and return the task's result. Raises `Failure` unless it ended as planned."""
        watcher = asyncio.create_task(self._end_when_abandoned())
        try:
            ending = await self._port.hold()
        except asyncio.CancelledError:
            raise self._with_totals(declined("cancelled", "The forward was cancelled.")) from None
        finally:
            watcher.cancel()
            self._has_ended.set()
        if ending is Ending.WORKSPACE_ENDED:
            await asyncio.shield(self._port.workspace.end("lost"))
            raise self._with_totals(ended_failure(self._port.workspace.row))
        if ending in _FAILURES:
            raise self._with_totals(declined(*_FAILURES[ending]))
        return self._port.totals()

    def _with_totals(self, failure: Failure) -> Failure:
        failure.result = self._port.totals()
        return failure

    async def _end_when_abandoned(self) -> None:
        while self._calls or time.monotonic() - self._called_at < STALL_S:  # noqa: ASYNC110
            await asyncio.sleep(STALL_S / 10)
        self._port.end(Ending.ABANDONED)

    @contextmanager
    def _caller_active(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls, self._called_at = self._calls - 1, time.monotonic()

    async def change(self, number: int, change: Change) -> None:
        with self._caller_active():
            while number in self._opening:
                await self._opening[number].wait()
            if change == "reset":
                self._reset(number)
            elif number not in self._connections:
                await self._open(number)

    async def _open(self, number: int) -> None:
        self._opening[number] = asyncio.Event()
        try:
            channel = await self._port.connect()
            stream = TaskStream(channel, max_input_bytes=math.inf, has_output=True)
            self._connections[number] = _Connection(channel, stream)
        finally:
            self._opening.pop(number).set()

    def _reset(self, number: int) -> None:
        if connection := self._connections.pop(number, None):
            self._port.disconnect(connection.channel)

    def _find(self, number: int) -> _Connection:
        if self._port.ending or number not in self._connections:
            raise Refusal("stream_cut", f"Connection {number} of this forward is not open.")
        return self._connections[number]

    async def write(self, number: int, offset: int, data: bytes, end: bool) -> bool:
        with self._caller_active():
            if not number:
                if end:
                    self._port.end(Ending.CLOSED)
                return not self._port.ending
            connection = self._find(number)
            taken_bytes = connection.stream.input.size_bytes
            new = b"" if offset > taken_bytes else data[taken_bytes - offset :]
            if OWN_COOKIE.search(recent := connection.tail + new):
                self._reset(number)
                message = "A browser sent the cookie of a console or of a preview, which must not reach a sandbox."
                raise Refusal(Code.POLICY_DENIED, f"{message} The connection was cut. Use a preview for this page.")
            accepts_more = await connection.stream.write(offset, data, end)
            connection.tail = recent[-OWN_COOKIE_BYTES:]
            self._port.received_bytes += connection.stream.input.size_bytes - taken_bytes
            return accepts_more

    async def read(self, number: int, offset: int) -> bytes:
        with self._caller_active():
            if not number:
                await self._has_ended.wait()
                return b""
            connection = self._find(number)
            is_new = offset == connection.stream.output.size_bytes
            data = await connection.stream.read(offset)
            if not (data or connection.channel.has_ended):
                raise Refusal("stream_cut", f"Connection {number} of this forward was cut.")
            self._port.sent_bytes += len(data) * is_new
            return data
