"""Manages one pod: its wait for a node, its exec stream, and its end."""

import asyncio
import itertools
import time
from contextlib import suppress
from typing import Any

import aiohttp

from reachd_adapters.sandbox.engine import STDERR_TAIL_BYTES, ExitInfo, Listener, SandboxFailure, Traits
from reachd_adapters.sandbox.kubernetes import relay
from reachd_adapters.sandbox.kubernetes.cluster import Cluster, Gone

_STDIN, _STDOUT, _STDERR = b"\0", b"\1", b"\2"
_MESSAGE_BYTES = 256 * 1024
_QUEUED_MESSAGES = 4
_POLL_S = (0.1,) * 20 + (0.5,) * 20
_SLOWEST_POLL_S = 2.0
_NO_IMAGE = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
_ANSWER_S = 30


class Pod:
    """The `Process` of one Kubernetes sandbox. Until `hand_over` is called, its output is read as lines by `ask`."""

    traits: Traits

    def __init__(self, cluster: Cluster, name: str, unremoved: set[str]) -> None:
        self.address = ""
        self._cluster = cluster
        self._name = name
        self._unremoved = unremoved
        self._listener: Listener | None = None
        self._lines = asyncio.StreamReader()
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()
        self._has_room = asyncio.Event()
        self._streaming: asyncio.Task[None] | None = None
        self._stderr_tail = b""

    async def start(self, schedule_s: float) -> None:
        give_up_at = time.monotonic() + schedule_s
        for pause_s in itertools.chain(_POLL_S, itertools.repeat(_SLOWEST_POLL_S)):
            status = (await self._cluster.call("GET", f"{self._cluster.pods}/{self._name}"))["status"]
            if "running" in _state(status) and "running" in _state(status, relay.CONTAINER) and status.get("podIP"):
                break
            _raise_if_failed(status)
            if time.monotonic() > give_up_at:
                message = (
                    f"A pod did not start within {schedule_s:g} s: {_status_message(status) or 'no node has taken it'}"
                )
                raise SandboxFailure("engine_refused", message)
            await asyncio.sleep(pause_s)
        self.address = status["podIP"]
        socket = await self._cluster.execute(self._name, relay.CONTAINER, relay.CONNECT)
        self._streaming = asyncio.create_task(self._stream(socket))

    async def _stream(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        sending = asyncio.create_task(self._send(socket))
        try:
            async for message in socket:
                if message.type is not aiohttp.WSMsgType.BINARY:
                    break
                channel, data = message.data[:1], message.data[1:]
                if channel == _STDOUT:
                    (self._listener.data_received if self._listener else self._lines.feed_data)(data)
                elif channel == _STDERR:
                    self._stderr_tail = (self._stderr_tail + data)[-STDERR_TAIL_BYTES:]
        finally:
            sending.cancel()
            self._has_room.set()
            self._lines.feed_eof()
            if self._listener:
                self._listener.stream_ended()
            with suppress(TimeoutError):
                await asyncio.wait_for(socket.close(), 1)

    async def _send(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        with suppress(aiohttp.ClientError, OSError):
            while True:
                await socket.send_bytes(await self._unsent.get())
                if self._unsent.qsize() <= _QUEUED_MESSAGES:
                    self._has_room.set()

    def write(self, data: bytes | memoryview) -> None:
        for start in range(0, 0 if self._lines.at_eof() else len(data), _MESSAGE_BYTES):
            self._unsent.put_nowait(_STDIN + data[start : start + _MESSAGE_BYTES])

    async def drain(self) -> None:
        if self._unsent.qsize() > _QUEUED_MESSAGES and self._streaming and not self._streaming.done():
            self._has_room.clear()
            await self._has_room.wait()

    async def ask(self, question: bytes) -> bytes:
        """Write to the pod, and return the line that it answers with. Raise `SandboxFailure` if there is none."""
        self.write(question)
        with suppress(TimeoutError, ValueError):
            if (line := await asyncio.wait_for(self._lines.readline(), _ANSWER_S)).endswith(b"\n"):
                return line
        cause = (await self.exit_info()).stderr_tail or "it never answered"
        raise SandboxFailure("sandbox_broken", f"A pod did not start: {cause}")

    def hand_over(self, listener: Listener) -> None:
        self._listener = listener
        if self._lines.at_eof():
            listener.stream_ended()

    async def exit_info(self) -> ExitInfo:
        """Return why the pod ended. This waits briefly, since the stream ends a moment before the node reports why."""
        give_up_at = time.monotonic() + 5.0
        try:
            while True:
                pod = await self._cluster.call("GET", f"{self._cluster.pods}/{self._name}")
                ending = _state(pod["status"]).get("terminated")
                if ending or "deletionTimestamp" in pod["metadata"] or time.monotonic() > give_up_at:
                    break
                await asyncio.sleep(0.2)
        except Gone:
            return ExitInfo(False, "its pod was evicted or deleted")
        except SandboxFailure as failure:
            return ExitInfo(False, failure.message)
        if "deletionTimestamp" in pod["metadata"] or pod["status"].get("reason"):
            return ExitInfo(False, f"its pod was evicted or deleted. {_status_message(pod['status'])}".rstrip(" ."))
        stderr_tail = self._stderr_tail.decode(errors="replace").strip()
        if not ending:
            return ExitInfo(False, stderr_tail or "the connection to its pod was lost")
        return ExitInfo(ending.get("reason") == "OOMKilled", stderr_tail)

    async def destroy(self) -> None:
        if self._streaming:
            self._streaming.cancel()
            await asyncio.wait([self._streaming])
        if not await remove(self._cluster, self._name):
            self._unremoved.add(self._name)


async def remove(cluster: Cluster, name: str) -> bool:
    """Delete a pod, and return whether that succeeded or it was already gone."""
    try:
        await cluster.call("DELETE", f"{cluster.pods}/{name}")
    except SandboxFailure as failure:
        return isinstance(failure, Gone)
    return True


def _state(status: dict[str, Any], container: str = "sandbox") -> dict[str, Any]:
    containers = status.get("containerStatuses") or ()
    return next((each.get("state", {}) for each in containers if each["name"] == container), {})


def _status_message(status: dict[str, Any]) -> str:
    conditions = [
        each for each in status.get("conditions") or () if each["type"] in ("PodScheduled", "DisruptionTarget")
    ]
    accounts = [status, *conditions, *_state(status).values(), *_state(status, relay.CONTAINER).values()]
    return next(filter(None, (each.get(key) for key in ("message", "reason") for each in accounts)), "")[:1000]


def _raise_if_failed(status: dict[str, Any]) -> None:
    waiting_for = _state(status).get("waiting", {}).get("reason", "")
    if waiting_for in _NO_IMAGE:
        remedy = "Push it to a registry that the nodes reach, and give that name as the profile's `image`."
        raise SandboxFailure(
            "image_missing", f"The node cannot get a sandbox's image ({_status_message(status)}). {remedy}"
        )
    if waiting_for.endswith("Error") or status.get("phase") in ("Failed", "Succeeded"):
        raise SandboxFailure("sandbox_broken", f"A pod did not start: {_status_message(status)}")
