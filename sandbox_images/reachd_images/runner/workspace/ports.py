"""Joins a channel from the controller to a port on the sandbox's own loopback."""

from __future__ import annotations

import errno
import os
import socket
from contextlib import suppress
from typing import Any

from reachd_images.runner import frames
from reachd_images.runner.channels import Channel
from reachd_images.runner.wire import Wire

_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))


def connect(wire: Wire, proxy_port: int | None, channel: Channel, port: int) -> None:
    """Connect to the port, and send a note once that has succeeded. The sandbox's own proxy is not a server to show."""
    if port == proxy_port:
        channel.close({"cause": "that is the sandbox's own proxy"})
    else:
        _Connection(wire, channel, port).dial()


class _Connection:
    def __init__(self, wire: Wire, channel: Channel, port: int) -> None:
        self._wire = wire
        self._channel = channel
        self._port = port
        self._untried = list(_LOOPBACKS)
        self._socket: socket.socket | None = None
        self._first_error = 0
        self._open_ways = 2
        channel.on_close = lambda _: self._close({})

    def dial(self) -> None:
        """Try the next address, without blocking: a server whose backlog is full does not answer at once."""
        self._close_socket()
        if not self._untried:
            self._close({"cause": os.strerror(self._first_error).lower()})
            return
        family, address = self._untried.pop(0)
        try:
            self._socket = socket.socket(family)
            self._socket.setblocking(False)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            error = self._socket.connect_ex((address, self._port))
        except OSError as failure:
            error = failure.errno or errno.EIO
        if self._socket and error == errno.EINPROGRESS:
            self._wire.writers[self._socket.fileno()] = self._check
        else:
            self._dialled(error)

    def _check(self) -> None:
        assert self._socket
        self._wire.forget(self._socket.fileno())
        self._dialled(self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    def _dialled(self, error: int) -> None:
        if error or not self._socket:
            self._first_error = self._first_error or error
            self.dial()
            return
        self._channel.send_message(frames.NOTE, {})
        self._channel.read_from(self._socket.fileno(), self._way_ended)
        self._channel.write_to(self._socket.fileno(), self._written)

    def _written(self, _: OSError | None) -> None:
        """Keep reading even after a failed write, because a server may answer before it has read everything."""
        assert self._socket
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        self._way_ended()

    def _way_ended(self) -> None:
        self._open_ways -= 1
        if not self._open_ways:
            self._close({})

    def _close(self, fields: dict[str, Any]) -> None:
        self._channel.close(fields)
        self._close_socket()

    def _close_socket(self) -> None:
        if self._socket:
            self._wire.forget(self._socket.fileno())
            self._socket.close()
            self._socket = None
