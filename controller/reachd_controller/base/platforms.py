"""The differences between Linux and macOS in sockets and descriptors.

Clocks and flushing are in `reachd_edge.platforms`, and what only Linux knows of a file's writer is in `file_writers`.
"""

import resource
import socket
import struct
import sys

_MACOS_OPEN_MAX = 10_240

if sys.platform == "darwin":
    _TCP_STATISTICS = socket.TCP_CONNECTION_INFO
    _BYTES_RECEIVED = struct.Struct("88xQ")  # `tcpi_rxbytes` in `struct tcp_connection_info`.
else:
    _TCP_STATISTICS = socket.TCP_INFO
    _BYTES_RECEIVED = struct.Struct("128xQ")  # `tcpi_bytes_received` in `struct tcp_info`.

CAN_UNLINK_OPEN_DATABASE = sys.platform != "darwin"
"""Apple's build of SQLite, which some Pythons use, fails every call on a file that has lost its name."""


def received_bytes(connection: socket.socket) -> int:
    """Return how many bytes a TCP connection has received, or zero if the kernel does not report it."""
    statistics = connection.getsockopt(socket.IPPROTO_TCP, _TCP_STATISTICS, _BYTES_RECEIVED.size)
    return int(_BYTES_RECEIVED.unpack(statistics)[0]) if len(statistics) == _BYTES_RECEIVED.size else 0


def raise_open_file_limit(wanted: int) -> None:
    """Raise the limit on open files towards `wanted`. At first it is often 1,024 on Linux, and 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(hard, wanted))
    if sys.platform == "darwin":  # It may accept and report a higher limit than it honours.
        soft = min(soft, _MACOS_OPEN_MAX)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
