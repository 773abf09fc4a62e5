"""Reads lines from a serial port, and writes bytes to it."""

import os
from contextlib import suppress
from pathlib import Path

import serial

from reachd_edge.driver_contract import DeviceLost
from reachd_edge.drivers.lines.splitting import Line, Splitter
from reachd_edge.links.ports import PORT_FAULTS, open_port
from reachd_edge.platforms import wait_readable

_WAIT_S = 0.1
_WAITS_PER_PAUSE = 5


class _Unflushed(serial.Serial):
    def _reset_input_buffer(self) -> None:
        """pyserial calls this as it opens a port, and has no option not to."""


def _open_with_backlog(path: Path, baud: int) -> serial.Serial:
    with suppress(*PORT_FAULTS, ValueError):
        return _Unflushed(os.fspath(path), baud, timeout=0, exclusive=True)
    return open_port(path, baud)  # This fails too, with a message that names the cause.


class Port:
    """An open serial port. Opening, reading and writing raise `DeviceLost` if the port fails."""

    def __init__(self, path: Path, baud: int, framing: str, checksum: str | None, *, backlog: bool = False) -> None:
        """Open the port. Bytes that are already buffered are of unknown age, and are kept only with `backlog`."""
        self.received_bytes = 0
        self._path = path
        self._serial = (_open_with_backlog if backlog else open_port)(path, baud)
        try:
            bits, parity, stop_bits = int(framing[0]), framing[1], int(framing[2])
            self._serial.apply_settings({"bytesize": bits, "parity": parity, "stopbits": stop_bits})
        except PORT_FAULTS:
            self.close()
            raise DeviceLost(f"{path} does not take the framing {framing}.", may_have_happened=False) from None
        self._splitter = Splitter(checksum)
        self._splitter.join_late()
        self._quiet_waits = 0

    def read(self) -> list[Line]:
        """Return the lines that have arrived, after waiting for at most a tenth of a second."""
        try:
            if not wait_readable(self._serial.fileno(), _WAIT_S):
                self._quiet_waits += 1
                if self._quiet_waits == _WAITS_PER_PAUSE or not self.received_bytes:
                    self._splitter.pause()
                return []
            data = os.read(self._serial.fileno(), 1024)
        except BlockingIOError:
            return []
        except PORT_FAULTS:
            data = b""
        if not data:
            raise DeviceLost(f"{self._path} was unplugged, or another program is reading it. Check the cable.")
        self._quiet_waits = 0
        self.received_bytes += len(data)
        return self._splitter.feed(data)

    def write(self, data: bytes) -> None:
        try:
            sent = os.write(self._serial.fileno(), data)
        except PORT_FAULTS:
            sent = 0
        if sent < len(data):
            raise DeviceLost(f"{self._path} takes no more bytes. Check the cable.")

    def close(self) -> None:
        with suppress(*PORT_FAULTS):
            if self._serial.out_waiting:  # Otherwise closing waits for a stalled cable to drain.
                self._serial.reset_output_buffer()
        with suppress(*PORT_FAULTS):
            self._serial.close()
