"""Keeps descriptors free for a stop, by closing connections when there are too many. A new one is not refused for that.

A connection is unauthenticated until a call on it has been authenticated. Unauthenticated connections are closed first,
oldest first, and then those of the principal that has the most.

gRPC accepts connections in its own threads and does not report them, and the HTTP server reports none before its TLS
handshake. So they are found among the process's descriptors. Each is ended with `shutdown`, which its server sees as a
client that has hung up.
"""

import asyncio
import ipaddress
import os
import resource
import socket
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import unquote

import structlog

from reachd_controller.base.platforms import received_bytes

MAX_CONNECTIONS = 16_384
MAX_UNAUTHENTICATED = 256
"""The limit on unauthenticated connections that have had `_GRACE_S` to show a credential."""
_MAX_NEW_UNAUTHENTICATED = 2048
_GRACE_S = 1.0
_PERIOD_S = 0.1
_PERIOD_IN_A_FLOOD_S = 0.02
_SWEEP_AFTER_ACCEPTS = 32
_CHECK_BYTES_EVERY_S = 0.002
_MAX_NOTED = 1024
_LOG_EVERY_S = 60.0
_log = structlog.get_logger()
Peer = tuple[str, int]
_SocketId = tuple[int, str]


@dataclass(slots=True)
class _Connection:
    descriptor: int
    peer: Peer
    seen_at: float
    principal: str | None = None
    is_closing: bool = False


class Connections:
    """Tracks the clients' connections to the controller's ports, and closes those that are over a limit."""

    def __init__(self, addresses: Collection[str]) -> None:
        """Watch the connections to these `host:port` addresses."""
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._ports = {int(address.rpartition(":")[2]) for address in addresses}
        self._max_connections = min(MAX_CONNECTIONS, descriptors * 5 // 8)
        self._max_new_unauthenticated = min(_MAX_NEW_UNAUTHENTICATED, descriptors // 8)
        self._max_unauthenticated = min(MAX_UNAUTHENTICATED, self._max_new_unauthenticated)
        self.grpc_limit = self._max_connections + self._max_new_unauthenticated
        """What gRPC may accept between two sweeps. The other descriptors are for the store, sandboxes and edges."""
        self._sockets: dict[_SocketId, _Connection | None] = {}
        self._noted: dict[str, str] = {}
        self._accepts = 0
        self._settled_count = 0
        self._logged_at: dict[str | None, float] = {}

    def note_caller(self, peer: str, principal: str) -> None:
        """Record that a call from this address, as either server writes it, has been authenticated."""
        self._noted[peer] = principal

    def note_accepted(self) -> None:
        """Count a new HTTP connection, so that a burst cannot use up the descriptors between two sweeps."""
        self._accepts += 1
        if self._accepts >= max(_SWEEP_AFTER_ACCEPTS, len(self._sockets) // 8):
            self._sweep(_open_descriptors())

    def disconnect(self, peer: str) -> None:
        self._find(_open_descriptors())
        if connection := self._connection_of(peer):
            _shut_down(connection)

    async def limit_unauthenticated(self, peer: str, max_bytes: int) -> None:
        """Until cancelled, disconnect the peer if it has sent over `max_bytes` in all and has shown no credential."""
        await asyncio.sleep(_CHECK_BYTES_EVERY_S)
        if not self._connection_of(peer):
            self._find(_open_descriptors())
        connection = self._connection_of(peer)
        while connection and not connection.principal and peer not in self._noted:
            if _received_bytes(connection) > max_bytes:
                _shut_down(connection)
                return
            await asyncio.sleep(_CHECK_BYTES_EVERY_S)

    def _connection_of(self, peer: str) -> _Connection | None:
        parsed = _parse(peer)
        return next((each for each in reversed(self._sockets.values()) if each and each.peer == parsed), None)

    async def watch(self) -> None:
        """Enforce the limits until cancelled. It checks more often during a flood, with a bounded share of the CPU."""
        while True:
            began_s, descriptors = time.thread_time(), _open_descriptors()
            may_be_too_many = len(descriptors) > self._max_unauthenticated and len(descriptors) != self._settled_count
            is_a_flood = (may_be_too_many or len(self._noted) > _MAX_NOTED) and self._sweep(descriptors)
            took_s = time.thread_time() - began_s
            await asyncio.sleep(max(_PERIOD_IN_A_FLOOD_S, 5 * took_s) if is_a_flood else max(_PERIOD_S, 50 * took_s))

    def _sweep(self, descriptors: list[int]) -> bool:
        """Close the connections that are over a limit, and return whether there were any."""
        self._find(descriptors)
        connections = [each for each in self._sockets.values() if each and not each.is_closing]
        unauthenticated = [each for each in connections if each.principal is None]
        authenticated = [each for each in connections if each.principal is not None]
        now = time.monotonic()
        overdue = sum(now - each.seen_at > _GRACE_S for each in unauthenticated)
        excess = max(len(unauthenticated) - self._max_new_unauthenticated, overdue - self._max_unauthenticated)
        closing = _oldest_of_largest(unauthenticated, excess, lambda each: each.peer[0])
        closing += _oldest_of_largest(
            authenticated, len(authenticated) - self._max_connections + 1, lambda each: each.principal
        )
        for connection in closing:
            _shut_down(connection)
            self._log_closing(connection, now)
        self._accepts = 0
        self._settled_count = 0 if closing or len(unauthenticated) > self._max_unauthenticated else len(descriptors)
        return bool(closing)

    def _find(self, descriptors: list[int]) -> None:
        """Bring the table up to date. It stays in the order in which the connections were first seen."""
        sockets = {}
        for descriptor in descriptors:
            try:
                status = os.fstat(descriptor)
            except OSError:
                continue
            if stat.S_ISSOCK(status.st_mode):
                sockets[_socket_id(descriptor, status.st_ino)] = descriptor
        self._sockets = {key: each for key, each in self._sockets.items() if key in sockets}
        for key in sorted(sockets.keys() - self._sockets.keys()):
            self._sockets[key] = self._inspect(sockets[key])
        noted, self._noted = {_parse(peer): principal for peer, principal in self._noted.items()}, {}
        for connection in filter(None, self._sockets.values()):
            connection.principal = noted.get(connection.peer, connection.principal)

    def _inspect(self, descriptor: int) -> _Connection | None:
        with suppress(OSError), _borrowed(descriptor) as found:
            if found.family in (socket.AF_INET, socket.AF_INET6) and found.getsockname()[1] in self._ports:
                return _Connection(descriptor, _peer_of(found), time.monotonic())
        return None

    def _log_closing(self, connection: _Connection, now: float) -> None:
        principal, host = connection.principal, connection.peer[0]
        if now - self._logged_at.get(principal, -_LOG_EVERY_S) < _LOG_EVERY_S:
            return
        self._logged_at[principal] = now
        if principal is None:
            _log.warning(
                "closing connections that have shown no credential", host=host, limit=self._max_unauthenticated
            )
        else:
            _log.warning("closing connections of the principal that has the most", principal=principal, host=host)


def _oldest_of_largest(
    connections: Iterable[_Connection], count: int, group_of: Callable[[_Connection], object]
) -> list[_Connection]:
    """Choose `count` connections, each time the oldest of the group that has the most left."""
    groups: defaultdict[object, list[_Connection]] = defaultdict(list)
    for connection in connections:
        groups[group_of(connection)].append(connection)
    ranked = [(len(group) - place, each) for group in groups.values() for place, each in enumerate(group)]
    ranked.sort(key=lambda pair: (-pair[0], pair[1].seen_at))
    return [each for _, each in ranked[: max(count, 0)]]


def _socket_id(descriptor: int, inode: int) -> _SocketId:
    """Return a value that tells a socket from an earlier one with the same descriptor.

    On macOS a TCP socket has no inode, so its peer's address serves.
    """
    if inode:
        return inode, ""
    with suppress(OSError), _borrowed(descriptor) as found:
        return descriptor, repr(found.getpeername())
    return descriptor, "unconnected"


def _open_descriptors() -> list[int]:
    try:
        return list(map(int, os.listdir("/dev/fd")))
    except OSError:  # Listing them takes one more.
        return list(range(resource.getrlimit(resource.RLIMIT_NOFILE)[0]))


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    """Wrap a descriptor in a socket object, without owning or duplicating it.

    The descriptor may by now be the store's file, and closing a duplicate of that would drop SQLite's locks.
    """
    found = socket.socket(fileno=descriptor)
    try:
        yield found
    finally:
        found.detach()


def _shut_down(connection: _Connection) -> None:
    connection.is_closing = True
    with suppress(OSError), _borrowed(connection.descriptor) as found:
        if found.family in (socket.AF_INET, socket.AF_INET6) and _peer_of(found) == connection.peer:
            found.shutdown(socket.SHUT_RDWR)


def _received_bytes(connection: _Connection) -> int:
    """Return how many bytes the connection has received, or zero if it has ended."""
    with suppress(OSError), _borrowed(connection.descriptor) as found:
        return received_bytes(found)
    return 0


def _peer_of(connected: socket.socket) -> Peer:
    host, port = connected.getpeername()[:2]
    return _canonical_host(host), port


def _parse(peer: str) -> Peer | None:
    host, _, port = unquote(peer).removeprefix("ipv4:").removeprefix("ipv6:").rpartition(":")
    try:
        return _canonical_host(host.strip("[]")), int(port)
    except ValueError:
        return None


def _canonical_host(host: str) -> str:
    """Return the one spelling of an address. A socket that serves both families writes IPv4 within IPv6."""
    if ":" not in host:
        return host
    address = ipaddress.IPv6Address(host.partition("%")[0])
    return str(address.ipv4_mapped or address)
