"""The state of one preview: its name, the digest of its secret, and the browsers that are using it."""

import asyncio
import hashlib
import hmac
import secrets

from reachd_controller.base.cookies import cookie_name
from reachd_controller.features.workspaces.ports.open_port import OpenPort

_MAX_COOKIES = 1024


class Preview:
    """A port that is served over HTTP, under a host name that is never used again."""

    def __init__(self, port: OpenPort, digest: str) -> None:
        self.id = secrets.token_hex(8)
        self.port = port
        self.cookie_name = cookie_name(self.id).encode()
        self.transports: set[asyncio.WriteTransport] = set()
        """The connections of browsers on which a request is being relayed."""
        self._digest = digest
        self._cookies: dict[bytes, None] = {}
        """The digests of the cookies that its server has set, the least recently used first."""

    def has_secret(self, secret: bytes) -> bool:
        return bool(secret) and hmac.compare_digest(hashlib.sha256(secret).hexdigest(), self._digest)

    def note_cookie(self, pair: bytes) -> None:
        """Remember that the preview's server has set this `name=value`."""
        self._cookies.pop(key := _key(pair), None)
        self._cookies[key] = None
        if len(self._cookies) > _MAX_COOKIES:
            del self._cookies[next(iter(self._cookies))]

    def has_set_cookie(self, pair: bytes) -> bool:
        if is_known := _key(pair) in self._cookies:
            self.note_cookie(pair)
        return is_known


def _key(pair: bytes) -> bytes:
    return hashlib.sha256(b"=".join(part.strip() for part in pair.split(b"=", 1))).digest()
