"""Exchanges requests and replies with a board over a serial port."""

import os
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from reachd_edge.driver_contract import DeviceLost
from reachd_edge.drivers.firmware_clock import BoardClock
from reachd_edge.links.ports import PORT_FAULTS, open_port
from reachd_edge.platforms import wait_readable
from reachd_edge.protocol.firmware import MAX_BYTES, SEQUENCES, Kind, Reply, Request, Status
from reachd_edge.protocol.framing import Deframer, frame

TIME_TO_LIVE_S = 0.5
REPLY_TIMEOUT_S = 1.0  # Longer than the time to live, so a command that timed out can no longer start.
_BITS_PER_BYTE = 10
_NO_SESSION = {
    Status.RESET: "has reset, and its outputs are safe. If that recurs, check its power supply",
    Status.TRIPPED: "was not fed in time, so its watchdog drove the outputs safe",
}


class BoardConnection:
    """An open port to one board. It sends one request at a time, and resends it until the matching reply arrives."""

    def __init__(self, path: str, baud: int, on_garbled: Callable[[], None]) -> None:
        self.path = path
        self.has_received = False
        self._on_garbled = on_garbled
        self._resend_s = 0.1 + 2 * MAX_BYTES * _BITS_PER_BYTE / baud
        self._port = open_port(path, baud)
        self._deframer = Deframer(MAX_BYTES)
        self._lock = threading.RLock()  # The garbage collector may close abandoned work during an exchange.
        self._sequence = random.randrange(SEQUENCES)  # Replies to the port's last user may still be on their way.
        self._clock = BoardClock()

    @property
    def is_open(self) -> bool:
        return self._port.is_open

    def greet(self, wait_s: float) -> Reply | None:
        """Send HELLO once. A reply to an earlier call counts."""
        request = Request(Kind.HELLO, self._sequence)
        try:
            self._send(request)
            return self._receive(request, time.monotonic() + wait_s)
        except PORT_FAULTS:
            raise self._unplugged(may_have_happened=False) from None

    def ask(self, kind: Kind, body: bytes = b"") -> Reply:
        """Send a request and return its reply. Raises `DeviceLost` if none comes, or the board's session has ended."""
        called_at = time.monotonic()
        with self._lock:
            if not self.is_open:
                raise DeviceLost(f"{self.path} is closed.", may_have_happened=False)
            if kind == Kind.COMMAND and self._clock.is_stale(called_at):
                self._exchange(Kind.READ, b"", called_at)
            return self._exchange(kind, body, called_at)

    def close(self) -> None:
        with self._lock:
            with suppress(*PORT_FAULTS):
                self._port.reset_output_buffer()  # Otherwise closing waits for a stalled cable to drain.
            with suppress(*PORT_FAULTS):
                self._port.close()

    def _exchange(self, kind: Kind, body: bytes, called_at: float) -> Reply:
        self._sequence = (self._sequence + 1) % SEQUENCES
        request = Request(kind, self._sequence, self._clock.deadline_ms(called_at + TIME_TO_LIVE_S), body)
        acts = kind in (Kind.COMMAND, Kind.SAFE, Kind.ABORT)
        asked_at = time.monotonic()
        deadline = asked_at + REPLY_TIMEOUT_S
        sent = 0
        try:
            while True:
                sent += self._send(request)
                reply = self._receive(request, min(time.monotonic() + self._resend_s, deadline))
                if reply or time.monotonic() >= deadline:
                    break
        except PORT_FAULTS:
            raise self._unplugged(may_have_happened=acts and sent > 0) from None
        if reply is None:
            message = (
                f"The board on {self.path} did not answer within {REPLY_TIMEOUT_S:g} s. Check its cable and power."
            )
            raise DeviceLost(message, may_have_happened=acts and sent > 0)
        if reply.status in _NO_SESSION:
            # This may answer a second copy, after the first had run.
            message = f"The board on {self.path} {_NO_SESSION[reply.status]}."
            raise DeviceLost(message, may_have_happened=acts and sent > 1)
        self._clock.note(reply.clock_ms, asked_at, time.monotonic())
        return reply

    def _send(self, request: Request) -> bool:
        try:
            os.write(self._port.fileno(), frame(request.encode()))
        except BlockingIOError:
            return False
        return True

    def _receive(self, request: Request, until: float) -> Reply | None:
        """Wait for the reply to a request. The port is polled at least once, in case this process was stalled."""
        while wait_readable(self._port.fileno(), max(0, until - time.monotonic())):
            for reply in self._read():
                if (reply.kind, reply.sequence) == (request.kind, request.sequence):
                    return reply
            if time.monotonic() >= until:
                break
        return None

    def _read(self) -> list[Reply]:
        try:
            data = os.read(self._port.fileno(), 4096)
        except BlockingIOError:
            return []
        if not data:
            raise OSError("hung up")
        self.has_received = True
        replies = []
        for payload in self._deframer.feed(data):
            try:
                replies.append(Reply.decode(payload or b""))
            except ValueError:
                self._on_garbled()
        return replies

    def _unplugged(self, *, may_have_happened: bool) -> DeviceLost:
        message = f"{self.path} was unplugged, or another program is reading it. Check the cable."
        return DeviceLost(message, may_have_happened=may_have_happened)
