"""The supervisor's end of the stream, and its event loop. It never blocks on the controller, and exits without it."""

from __future__ import annotations

import fcntl
import os
import select
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NoReturn

from reachd_images.runner import frames

_IN, _OUT = 0, 1
_BACKLOG_BYTES = 1024 * 1024
_SET_PIPE_SIZE = 1031


class Wire:
    """The stream to the controller, and a `select` loop with callbacks and timers."""

    def __init__(self, silence_s: float) -> None:
        self.silence_s = silence_s
        self.frame_handlers: dict[bytes, Callable[[bytes, bytes], None]] = {frames.PING: lambda kind, payload: None}
        """The handlers for the kinds of frame that may come at any time."""
        self.readers: dict[int, Callable[[], None]] = {}
        """Callbacks for readable descriptors. Unlike `writers`, they are paused while much is still to be sent."""
        self.writers: dict[int, Callable[[], None]] = {}
        self.timers: dict[Callable[[], None], float] = {}
        self._received_at = time.monotonic()
        self._decoder = frames.Decoder()
        self._unsent = bytearray()
        os.set_blocking(_OUT, False)

    def widen(self) -> None:
        """Enlarge the pipes, so that each end wakes less often. The host may refuse."""
        for descriptor in (_IN, _OUT):
            with suppress(OSError):
                fcntl.fcntl(descriptor, _SET_PIPE_SIZE, frames.CHUNK_BYTES)

    def queue(self, encoded: Iterable[bytes]) -> None:
        for frame in encoded:
            self._unsent += frame

    def send(self, kind: bytes, payload: bytes = b"") -> None:
        """Send this frame and all that is queued."""
        self.queue([frames.encode(kind, payload)])
        self.flush()
        while self._unsent:
            self.wait(self.silence_s)

    def exit_when_closed(self) -> NoReturn:
        """Discard all input until the controller closes the stream or falls silent, and then exit.

        If a container exits with input unread, Podman drops the output that it has not passed on yet.
        """
        while select.select([_IN], [], [], self.silence_s)[0] and os.read(_IN, frames.CHUNK_BYTES):
            pass
        os._exit(0)

    def flush(self) -> None:
        """Write as much of the queue as can be written without blocking."""
        try:
            del self._unsent[: os.write(_OUT, self._unsent) if self._unsent else 0]
        except BlockingIOError:
            pass

    def receive(self) -> tuple[bytes, bytes] | None:
        """Handle the frames that have a handler, and return the next one that has none, if any has arrived."""
        while (frame := self._decoder.pop()) and frame[0] in self.frame_handlers:
            self.frame_handlers[frame[0]](*frame)
        return frame

    def after(self, seconds: float, call: Callable[[], None]) -> None:
        """Schedule a call, unless it is already scheduled."""
        self.timers.setdefault(call, time.monotonic() + seconds)

    def forget(self, descriptor: int) -> None:
        self.readers.pop(descriptor, None)
        self.writers.pop(descriptor, None)

    def wait(self, timeout_s: float, read: Sequence[int] = (), write: Sequence[int] = ()) -> list[int]:
        """Move bytes until something happens. Returns the descriptors that are ready."""
        now = time.monotonic()
        silence_left_s = self._received_at + self.silence_s - now
        timeout_s = min(timeout_s, silence_left_s, *(at - now for at in self.timers.values()))
        readers = [_IN, *read, *(self.readers if len(self._unsent) < _BACKLOG_BYTES else ())]
        writers = [*write, *self.writers, *([_OUT] if self._unsent else ())]
        readable, writable, _ = select.select(readers, writers, [], max(0.0, timeout_s))
        if _IN in readable:
            self._read()
        elif silence_left_s <= 0:
            os._exit(0)
        if _OUT in writable:
            self.flush()
        self._call_back(readable, writable)
        return readable + writable

    def _call_back(self, readable: list[int], writable: list[int]) -> None:
        """Run the callbacks and the timers that are due. Each of them may remove the others."""
        for ready, calls in ((readable, self.readers), (writable, self.writers)):
            for descriptor in ready:
                if descriptor in calls:
                    calls[descriptor]()
        for call in list(self.timers):
            if call in self.timers and self.timers[call] <= time.monotonic():
                del self.timers[call]
                call()

    def _read(self) -> None:
        data = os.read(_IN, frames.CHUNK_BYTES)
        if not data:
            os._exit(0)  # When PID 1 ends, the kernel kills the rest.
        self._received_at = time.monotonic()
        self._decoder.feed(data)
