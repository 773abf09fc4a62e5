"""The controller's addresses, and the credentials and gRPC options with which to connect to it."""

import ipaddress
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import grpc

from reachd._blobs import ACCEPTS_BLOBS
from reachd._errors import Denied, ReachError
from reachd._text import decode

DEFAULT_ADDRESS = "127.0.0.1:7420"
MAX_REQUEST_BYTES = 32 * 1024 * 1024
# With several controllers, one that has frozen is detected sooner, so that the client can fail over.
_FAILOVER_OPTIONS = {"keepalive_time_ms": 11_000, "keepalive_timeout_ms": 4000, "http2.ping_timeout_ms": 4000}
_FAILOVER_OPTIONS |= {"min_reconnect_backoff_ms": 3000}


def is_loopback(address: str) -> bool:
    """Return whether a `host:port` address is on this machine's loopback interface."""
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Endpoint:
    """The settings of a connection, from arguments and the environment. `Client` describes them."""

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        certificate: str | os.PathLike[str] | None = None,
        key: str | os.PathLike[str] | None = None,
        tls: bool | None = None,
    ) -> None:
        given = address or os.environ.get("REACH_ADDRESS", "")
        named = [each.strip() for each in (given.split(",") if isinstance(given, str) else given)]
        self.addresses = [*filter(None, named)] or [DEFAULT_ADDRESS]
        is_local = all(map(is_loopback, self.addresses))
        token = (os.environ.get("REACH_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise Denied("unauthenticated", "The token has characters that no token has. Copy it again.")
        self.metadata = (ACCEPTS_BLOBS, *([("authorization", f"Bearer {token}")] if token else []))

        authority, chain = _read_pem(ca, "REACH_CA"), _read_pem(certificate, "REACH_CERTIFICATE")
        private_key = _read_pem(key, "REACH_KEY")
        if bool(chain) != bool(private_key):
            raise ReachError("bad_settings", "A client certificate and its key go together; one is missing.")
        if tls is None:
            by_default = bool(authority or chain) or not is_local
            tls = {"1": True, "0": False}.get(os.environ.get("REACH_TLS", ""), by_default)
        self.credentials = grpc.ssl_channel_credentials(authority, private_key, chain) if tls else None
        self.options: list[tuple[str, Any]] = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", int(not is_local)),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_retries", 0),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.keepalive_time_ms", 30_000),
            ("grpc.http2.max_pings_without_data", 0),
        ]
        if len(self.addresses) > 1:
            self.options = [
                *(dict(self.options) | {f"grpc.{key}": ms for key, ms in _FAILOVER_OPTIONS.items()}).items()
            ]


def _read_pem(path: str | os.PathLike[str] | None, variable: str) -> bytes | None:
    """Read the file at `path`, or else the one that the environment variable names. Return None if neither is set."""
    path = path or os.environ.get(variable)
    try:
        return decode(Path(path).read_bytes(), "replace").encode() if path else None
    except OSError as error:
        raise ReachError("bad_settings", f"Cannot read {path} ({variable}): {error.strerror}.") from None
