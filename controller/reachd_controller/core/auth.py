"""Identifies the caller, by a console session, a bearer token or a client certificate, in that order of preference.

Tokens are cached for a second. A stop is checked against a preloaded copy of the tokens, so that it need not wait for
the store. `check_still_valid` checks a credential again for a task that has had to wait.
"""

import asyncio
import hmac
from collections.abc import Callable, Iterable
from typing import NamedTuple

from sqlalchemy import Connection

from reachd._tokens import digest_of, id_of
from reachd_controller.base.errors import Code, Refusal
from reachd_controller.config.config import Config
from reachd_controller.model.identity import CONFIGURED, Identity
from reachd_controller.store import tokens
from reachd_controller.store.audit_aggregator import AuditAggregator
from reachd_controller.store.store import Store

_CACHE_US = 1_000_000
"""How long a token is cached, and so how long a revocation by another process can go unnoticed."""
_MAX_CACHED = 10_000
_MAX_UNKNOWN_LOOKUPS = 512


class Credentials(NamedTuple):
    """The credentials that a caller presented to an API."""

    token: str | None
    certificate_names: Iterable[str]
    """The names in the client's TLS certificate, if it sent one."""
    peer: Callable[[], str]
    """Returns the client's network address, for the audit record of a failure."""
    for_stop: bool = False
    """Whether the request is a stop, which is checked against the preloaded tokens if its token is there."""
    session: Identity | None = None
    """The identity that signed in to the console. The credential that it used must still be valid."""


class Authenticator:
    """Turns the credentials that a caller presents into an `Identity`."""

    def __init__(self, store: Store, audit_aggregator: AuditAggregator, config: Callable[[], Config]) -> None:
        self._store = store
        self._audit_aggregator = audit_aggregator
        self._config = config
        self._cache: dict[str, tuple[tokens.Token, int]] = {}
        self._for_stops: dict[str, tokens.Token] = {}
        """The tokens by id, as `preload_for_stops` last read them."""
        self._unknown_lookups = 0
        self._unknown_lookup_lock = asyncio.Lock()

    async def identify(self, credentials: Credentials) -> Identity:
        """Return the caller's identity, or record the failure in the audit log and raise `Refusal`."""
        try:
            identity = await self._identify(credentials)
            if identity.principal not in self._config().principals:
                raise _refusal(f"The token belongs to {identity.principal}, who is no longer in the configuration.")
        except Refusal as refusal:
            self._audit_aggregator.note("login.failed", None, peer=credentials.peer(), cause=refusal.message)
            raise
        return identity

    async def _identify(self, credentials: Credentials) -> Identity:
        if credentials.session:
            kind, _, name = credentials.session.credential.partition(":")
            if kind == "token":
                return await self._by_token(name, None, credentials.for_stop)
            return self._by_certificate(
                credentials._replace(certificate_names={name}.intersection(credentials.certificate_names))
            )
        if credentials.token:
            digest = digest_of(credentials.token)
            return await self._by_token(id_of(digest), digest, credentials.for_stop)
        return self._by_certificate(credentials)

    def forget(self) -> None:
        """Drop all cached and preloaded tokens, so that a revocation takes effect at once."""
        self._cache, self._for_stops = {}, {}

    async def preload_for_stops(self) -> None:
        """Load every token into memory, so that a stop can be authenticated without the store.

        If `forget` is called during the read, the result is discarded, because it may predate a revocation.
        """
        before = self._for_stops
        found = await self._store.read(tokens.list_all)
        if before is self._for_stops:
            self._for_stops = {token.id: token for token in found}

    async def _by_token(self, token_id: str, digest: str | None, for_stop: bool) -> Identity:
        """Check a token. `digest` is None for a console session, which presented the secret when it began."""
        now_us, cache = self._store.now_us(), self._cache
        token, read_us = cache.get(token_id, (None, 0))
        if for_stop and token_id in self._for_stops:
            token = self._for_stops[token_id]
        elif token is None or not 0 <= now_us - read_us < _CACHE_US:
            is_known = token is not None or token_id in self._for_stops
            token = await (self._look_up if is_known else self._look_up_unknown)(token_id)
            if len(cache) >= _MAX_CACHED:
                cache.clear()
            if token:
                cache[token_id] = token, now_us
        if token is None or not (digest is None or hmac.compare_digest(token.digest, digest)):
            raise _refusal("This controller does not know the token. Check REACH_TOKEN and REACH_ADDRESS.")
        if (status := token.status(now_us)) != "active":
            raise _refusal(f"Token {token.id} is {status}. An operator can issue another with `reach tokens create`.")
        return Identity(token.principal, f"token:{token.id}")

    async def _look_up(self, token_id: str) -> tokens.Token | None:
        return await self._store.read(lambda connection: tokens.find(connection, token_id))

    async def _look_up_unknown(self, token_id: str) -> tokens.Token | None:
        """Look up unknown tokens one at a time, so that a flood of fakes occupies only one reader of the store."""
        if self._unknown_lookups >= _MAX_UNKNOWN_LOOKUPS:
            raise Refusal(Code.QUEUE_FULL, "Too many unknown tokens are being checked.", retry_after_s=1)
        self._unknown_lookups += 1
        try:
            async with self._unknown_lookup_lock:
                return await self._look_up(token_id)
        finally:
            self._unknown_lookups -= 1

    def _by_certificate(self, credentials: Credentials) -> Identity:
        names = set(credentials.certificate_names)
        if not names:
            raise _refusal("No token was sent. Set REACH_TOKEN, or pass `--env-file agent.env` to reach.")
        holders = [
            Identity(name, f"certificate:{principal.certificate}")
            for name, principal in self._config().principals.items()
            if principal.certificate in names
        ]
        if len(holders) != 1:
            raise _refusal(f"The client certificate names {len(holders)} principals, and must name exactly one.")
        return holders[0]


def _refusal(message: str) -> Refusal:
    return Refusal(Code.UNAUTHENTICATED, message)


def check_still_valid(connection: Connection, config: Config, identity: Identity, now_us: int) -> None:
    """Raise `Refusal` if the identity's credential has expired or been withdrawn since it was authenticated."""
    kind, _, name = identity.credential.partition(":")
    if kind == "token":
        token = tokens.find(connection, name)
        valid = token is not None and token.status(now_us) == "active"
    elif kind == CONFIGURED:
        valid = identity.principal in config.principals
    else:
        valid = identity.principal in config.principals and config.principals[identity.principal].certificate == name
    if not valid:
        raise _refusal(f"The {kind} that asked for this task has expired or been withdrawn.")
