"""The controller's end of the channels to a sandbox. Input that no honest runner sends raises `ValueError`."""

import asyncio
import struct
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from reachd_images.runner import frames

PIECE_BYTES = 1024 * 1024
_MAX_OPEN = 1024


class Message(NamedTuple):
    """A message on a channel: a JSON object, followed by any bytes."""

    fields: dict[str, Any]
    blob: bytes = b""


class Channel:
    """One two-way stream with flow control, for one workspace operation or one network connection."""

    def __init__(self, channels: "Channels", number: int, window_bytes: int) -> None:
        self.close_message: Message | None = None
        """The message with which the runner closed the channel, if it has."""
        self.is_over = False
        """Whether the channel has been closed, or its sandbox lost."""
        self.has_ended = False
        """Whether the runner has said that no more data follows. Without that, a channel that is over was cut."""
        self.on_note: Callable[[Message], None] = lambda note: None
        self._channels = channels
        self._number = number
        self._window_bytes = self._credit_bytes = window_bytes
        self._inbox: deque[bytearray] = deque()
        self._inbox_bytes = 0
        self._was_noted = False
        self._changed = asyncio.Event()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not (self.is_over or condition()):
            self._changed.clear()
            await self._changed.wait()

    async def send(self, data: bytes) -> None:
        """Send up to `PIECE_BYTES`, all or nothing, when the window allows.

        Once the channel is over, they are dropped.
        """
        await self._until(lambda: self._credit_bytes > 0)
        self._credit_bytes -= len(data)
        for start in () if self.is_over else range(0, len(data), frames.CHUNK_BYTES):
            chunk = memoryview(data)[start : start + frames.CHUNK_BYTES]
            self._channels.write(frames.head_on(self._number, frames.DATA, len(chunk)))
            self._channels.write(chunk)

    def end(self) -> None:
        """Signal that no more data will be sent."""
        self._put(frames.END, b"")

    async def receive(self) -> bytes:
        """Return the next piece of data, or empty bytes at the end."""
        await self._until(lambda: self._inbox or self.has_ended)
        piece = bytes(self._inbox.popleft()) if self._inbox else b""
        self._inbox_bytes -= len(piece)
        if piece:
            self._put(frames.ACK, frames.NUMBER.pack(len(piece)))
        return piece

    async def noted(self) -> bool:
        """Wait for the runner's first note, and return false if the channel is over without one."""
        await self._until(lambda: self._was_noted)
        return self._was_noted

    async def over(self) -> None:
        """Wait until the channel is over."""
        await self._until(lambda: False)

    def send_message(self, kind: bytes, fields: Mapping[str, Any], blob: bytes = b"") -> None:
        if not self.is_over:
            self._channels.write(frames.encode_message(self._number, kind, fields, blob))

    def close(self, fields: Mapping[str, Any]) -> None:
        """Close the channel, without waiting for the runner's reply."""
        self.send_message(frames.CLOSE, fields)
        self.finish(None)

    def _put(self, kind: bytes, payload: bytes) -> None:
        if not self.is_over:
            self._channels.write(frames.encode_on(self._number, kind, payload))

    def finish(self, close_message: Message | None) -> None:
        if not self.is_over:
            self.is_over, self.close_message = True, close_message
            del self._channels.open_channels[self._number]
            self._changed.set()

    def take_note(self, note: Message) -> None:
        self._was_noted = True
        self._changed.set()
        self.on_note(note)

    def take(self, kind: bytes, payload: memoryview) -> None:
        """Handle an ACK, END or DATA frame from the runner."""
        if kind == frames.ACK:
            self._credit_bytes = min(self._window_bytes, self._credit_bytes + frames.NUMBER.unpack(payload)[0])
        elif kind == frames.END:
            self.has_ended = True
        elif self._inbox_bytes + len(payload) > self._window_bytes + frames.FINAL_DRAIN_BYTES:
            raise ValueError("more data than its window allows")
        elif payload:
            if not self._inbox or len(self._inbox[-1]) + len(payload) > PIECE_BYTES:
                self._inbox.append(bytearray())
            self._inbox[-1] += payload
            self._inbox_bytes += len(payload)
        self._changed.set()


OnConnection = Callable[[Channel, Mapping[str, Any]], None]


class Channels:
    """All the channels of one sandbox, which share its stream."""

    def __init__(self, write: Callable[[bytes | memoryview], None], on_connection: OnConnection | None) -> None:
        self.write = write
        self.open_channels: dict[int, Channel] = {}
        self.notifications = self._add(frames.NOTIFICATIONS, 0)
        self._on_connection = on_connection
        self._messages = frames.Messages()
        self._last_number = frames.NOTIFICATIONS
        self._is_lost = False

    def _add(self, number: int, window_bytes: int) -> Channel:
        channel = self.open_channels[number] = Channel(self, number, window_bytes)
        return channel

    def open(self, fields: Mapping[str, Any], blob: bytes, window_bytes: int) -> Channel:
        self._last_number += 1
        channel = self._add(self._last_number, window_bytes)
        if self._is_lost:
            channel.finish(None)
        channel.send_message(frames.OPEN, {**fields, "window_bytes": window_bytes}, blob)
        return channel

    def take(self, kind: bytes, framed: bytes) -> None:
        """Pass a frame from the runner to its channel."""
        try:
            self._take(kind, frames.NUMBER.unpack_from(framed)[0], memoryview(framed)[frames.NUMBER.size :])
        except struct.error:
            raise ValueError("a frame of the wrong size") from None

    def _take(self, kind: bytes, number: int, payload: memoryview) -> None:
        channel = self.open_channels.get(number)
        if kind == frames.PART:
            self._messages.add(bytes(payload))
        elif kind in (frames.OPEN, frames.NOTE, frames.CLOSE):
            message = Message(*self._messages.finish(bytes(payload)))
            if kind == frames.OPEN:
                self._connect(number, message.fields)
            elif channel:
                channel.take_note(message) if kind == frames.NOTE else channel.finish(message)
        elif channel:
            channel.take(kind, payload)

    def _connect(self, number: int, fields: Mapping[str, Any]) -> None:
        is_new = number >= frames.FIRST_CONNECTION and number not in self.open_channels
        if not (self._on_connection and is_new and len(self.open_channels) < _MAX_OPEN):
            raise ValueError("a connection out of turn")
        self._on_connection(self._add(number, frames.CONNECTION_WINDOW_BYTES), fields)

    def lose(self) -> None:
        """End every channel, because the sandbox is lost or its job is over."""
        self._is_lost = True
        for channel in list(self.open_channels.values()):
            channel.finish(None)
