"""The transports of a Modbus bus: a serial port and a TCP connection."""

import os
import socket
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

import serial

from reachd_edge.driver_contract import DeviceLost
from reachd_edge.drivers.modbus.faults import NoReply, Unreachable
from reachd_edge.drivers.modbus.settings import ModbusSettings
from reachd_edge.links.ports import PORT_FAULTS, open_port
from reachd_edge.platforms import wait_readable

_BITS_PER_BYTE = 11
_QUIET_BYTES, _MIN_QUIET_S = 3.5, 0.00175  # Between frames, by the specification of the serial line.
_CHUNK_BYTES = 4096


class Channel(ABC):
    """A byte transport that opens itself when it is next needed."""

    byte_s = 0.0

    def __init__(self, settings: ModbusSettings) -> None:
        self.settings = settings
        self._end: serial.Serial | socket.socket | None = None

    @property
    @abstractmethod
    def place(self) -> object:
        """A value that is equal for two channels if they currently lead to the same bus."""

    @abstractmethod
    def prepare(self, pause_s: float, within_s: float) -> bool:
        """Open the channel and discard unrequested bytes. Return False if they keep coming. Raises `Unreachable`."""

    def forget(self) -> None:
        """Drop any state that a failed request may have left behind."""
        return

    def send(self, data: bytes) -> None:
        assert self._end
        with suppress(*PORT_FAULTS):
            if os.write(self._end.fileno(), data) == len(data):
                return
        raise self._broken()

    def receive(self, within_s: float) -> bytes:
        """Return the bytes that arrive in time, which may be none. Raises `NoReply` if the channel has broken."""
        assert self._end
        if not wait_readable(self._end.fileno(), max(0, within_s)):
            return b""
        with suppress(*PORT_FAULTS):
            if data := os.read(self._end.fileno(), _CHUNK_BYTES):
                return data
        raise self._broken()

    def close(self) -> None:
        end, self._end = self._end, None
        if end:
            with suppress(*PORT_FAULTS):
                end.close()

    def _broken(self) -> NoReply:
        self.close()
        return NoReply("was disconnected before it replied")


class SerialChannel(Channel):
    """A serial port, which waits for the line to be quiet before each request."""

    def __init__(self, settings: ModbusSettings, folder: Path) -> None:
        super().__init__(settings)
        self.byte_s = _BITS_PER_BYTE / settings.baud
        self._path = folder / settings.port

    @property
    def place(self) -> object:
        return os.path.realpath(self._path)

    def prepare(self, pause_s: float, within_s: float) -> bool:
        quiet_s = max(_QUIET_BYTES * self.byte_s, _MIN_QUIET_S, pause_s)
        deadline = time.monotonic() + within_s
        self._end = self._end or self._open()
        try:
            while self.receive(quiet_s):
                if time.monotonic() > deadline:
                    return False
        except NoReply:
            raise Unreachable("cannot be reached, as the port was unplugged") from None
        return True

    def _open(self) -> serial.Serial:
        try:
            port = open_port(self._path, self.settings.baud)
        except DeviceLost as error:
            raise Unreachable(f"cannot be reached. {str(error).rstrip('.')}") from None
        try:
            port.apply_settings({"parity": self.settings.parity[0].upper(), "stopbits": self.settings.stop_bits})
        except PORT_FAULTS:
            port.close()
            raise Unreachable(f"cannot be reached, as the port does not take {self.settings.line_format}") from None
        return port


class NetworkChannel(Channel):
    """A TCP connection to a unit or a gateway."""

    @property
    def place(self) -> object:
        return self.settings.address

    def prepare(self, pause_s: float, within_s: float) -> bool:
        with suppress(NoReply):  # Many units hang up on an idle connection.
            if self._end and self.receive(pause_s):
                self.close()
        self._end = self._end or self._connect(within_s)
        return True

    def forget(self) -> None:
        """Disconnect. A new connection starts at a frame boundary, and also works if the unit has restarted."""
        self.close()

    def _connect(self, within_s: float) -> socket.socket:
        try:
            connection = socket.create_connection(self.settings.address, within_s)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            raise Unreachable(f"cannot be reached: {(error.strerror or 'timed out').lower()}") from None
        return connection
