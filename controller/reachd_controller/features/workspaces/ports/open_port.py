"""What a forward and a preview share: the grant of one port for a time, and the connections that are made under it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum, auto
from typing import Any

from reachd_adapters.sandbox.channels import Channel, Message
from reachd_controller.base.errors import Refusal
from reachd_controller.core.context import Core
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.features.workspaces.workspace import Workspace
from reachd_controller.results.concealment import masker_for
from reachd_images.runner import frames

_CONNECT_TIMEOUT_S = 20.0
_CHECK_INTERVAL_S = 0.25


class Ending(StrEnum):
    """Why a port was closed."""

    CLOSED = auto()
    EXPIRED = auto()
    REVOKED = auto()
    """Policy, a halt, a mask or the caller's credential would now refuse it."""
    WORKSPACE_ENDED = auto()
    ABANDONED = auto()
    SHUT_DOWN = auto()


class OpenPort:
    """One port of a workspace that a task has opened."""

    def __init__(
        self, core: Core, workspace: Workspace, execution: Execution, require_room: Callable[["OpenPort"], None]
    ) -> None:
        """`require_room` raises `Refusal` if the port may have no further connection."""
        self.workspace = workspace
        self.task = execution.task
        self.number = int(execution.attempt.args["port"])
        lifetime_s = execution.attempt.args["lifetime_s"]
        self.expires_us = core.store.now_us() + round(lifetime_s * 1e6)
        self.ending: Ending | None = None
        self.channels: set[Channel] = set()
        """The connections that are open, or being opened."""
        self.sent_bytes = self.received_bytes = 0
        """How much the workspace has sent and received."""
        self._core = core
        self._request = execution.authorized.request
        self._require_room = require_room
        self._connection_count = 0
        self._expires_at = time.monotonic() + lifetime_s  # In case the wall clock is set back.
        self._has_ended = asyncio.Event()

    async def hold(self) -> Ending:
        """Keep the port open for as long as it is allowed, and return why it ended."""
        try:
            with self._core.stream_reauthorizer.watching(self._request, self.task, lambda: self.end(Ending.REVOKED)):
                while not (ending := self.check()):
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_CHECK_INTERVAL_S):
                            await self._has_ended.wait()
            return ending
        finally:
            self.end(Ending.REVOKED)

    def check(self) -> Ending | None:
        """End the port if it is due, and return why it has ended, if it has."""
        if self.workspace.ending:
            self.end(Ending.WORKSPACE_ENDED)
        elif self._core.store.now_us() >= self.expires_us or time.monotonic() >= self._expires_at:
            self.end(Ending.EXPIRED)
        elif self._is_masked():
            self.end(Ending.REVOKED)
        return self.ending

    def _is_masked(self) -> bool:
        catalog, about = self._core.rulebook.catalog, (self.task.action, self.task.target)
        return catalog.has(*about) and masker_for(catalog.look_up(*about), "", {}) is not None

    def end(self, ending: Ending) -> None:
        """End the port and cut its connections. Only the first call sets the reason."""
        self.ending = self.ending or ending
        self._has_ended.set()
        for channel in list(self.channels):
            self.disconnect(channel)

    async def connect(self) -> Channel:
        """Open a connection, which must later be passed to `disconnect`. Raises `Refusal`."""
        if self.check():
            raise self._unreachable("it is no longer open")
        self._require_room(self)
        channel = self.workspace.start_operation("connect", None, frames.CONNECTION_WINDOW_BYTES, port=self.number)
        self.channels.add(channel)
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                is_connected = await channel.noted()
            if not is_connected:
                answer = channel.close_message or Message({})
                raise self._unreachable(str(answer.fields.get("cause", "it is no longer open"))[:100])
        except BaseException as error:
            self.disconnect(channel)
            if isinstance(error, TimeoutError):
                raise self._unreachable(f"it accepted nothing in {_CONNECT_TIMEOUT_S:g} s") from None
            raise
        self._connection_count += 1
        return channel

    def _unreachable(self, cause: str) -> Refusal:
        remedy = "A server must listen there, on 127.0.0.1, ::1 or all addresses"
        return Refusal("port_unreachable", f"Port {self.number} of the workspace cannot be reached: {cause}. {remedy}.")

    def disconnect(self, channel: Channel) -> None:
        self.channels.discard(channel)
        channel.close({})

    def totals(self) -> dict[str, Any]:
        sizes = {"sent_bytes": self.sent_bytes, "received_bytes": self.received_bytes}
        return {"ended": self.ending, "connections": self._connection_count, **sizes}
