"""Tracks who is signed in. A session stands for the credential that began it, and grants nothing of its own."""

import secrets
from dataclasses import dataclass, field
from functools import partial

from reachd._tokens import digest_of
from reachd_controller.base.errors import Code, Refusal
from reachd_controller.console import session_queries
from reachd_controller.console.denial_cache import DenialCache
from reachd_controller.console.session_queries import Login
from reachd_controller.core.auth import check_still_valid
from reachd_controller.core.context import Core
from reachd_controller.core.recent_reads import RecentReads
from reachd_controller.model.identity import Identity
from reachd_controller.store.batch import Batch

LINK_LIFETIME_S = 120.0
_CACHE_US = 1_000_000  # How long a sign-out at another controller can go unseen.
_MAX_CACHED = 1024


@dataclass
class Session:
    """A stored login, with what this controller caches about it."""

    login: Login
    form_token: str
    """The CSRF token. Every form carries it, and no page of another site can know it."""
    read_us: int = 0
    """When the login was last read from the store."""
    recent_reads: RecentReads = field(default_factory=RecentReads)
    denial_cache: DenialCache = field(default_factory=DenialCache)

    @property
    def identity(self) -> Identity:
        return Identity(self.login.principal, self.login.credential)


class Sessions:
    """Begins, finds and ends the console's sessions."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._http = core.rulebook.config.http
        self._url = core.rulebook.config.http_url
        self._cache: dict[str, Session] = {}

    async def link(self, identity: Identity) -> tuple[str, float]:
        """Return a single-use link that signs this caller in, and its lifetime in seconds. Raises `Refusal`."""
        if self._url is None:
            message = "This controller serves no HTTP. Add `http: {listen: 127.0.0.1:PORT}` to its configuration."
            raise Refusal(Code.NOT_FOUND, message)
        secret = secrets.token_urlsafe(32)
        await self._core.store.write(
            partial(_add, secret=secret, is_link=True, identity=identity, lifetime_s=LINK_LIFETIME_S)
        )
        return f"{self._url}/console/login?code={secret}", LINK_LIFETIME_S

    async def redeem_link(self, code: str) -> str:
        """Use up a sign-in link, and return the secret of a new session. Raises `Refusal`."""

        def take(batch: Batch) -> Identity | None:
            link = session_queries.take(batch, digest_of(code), is_link=True)
            identity = link and Identity(link.principal, link.credential)
            if identity:
                check_still_valid(batch.connection, self._core.rulebook.config, identity, batch.now_us)
            return identity or None

        is_known = await self._core.store.read(partial(session_queries.find, digest=digest_of(code)))
        identity = await self._core.store.write(take) if is_known else None
        if identity is None:
            self._core.audit_aggregator.note(
                "login.failed", None, cause="A link to the console was unknown, spent or expired."
            )
            raise Refusal(Code.UNAUTHENTICATED, "That link has been used, or has expired. Run `reach console` again.")
        return await self.begin(identity)

    async def begin(self, identity: Identity) -> str:
        """Begin a session, and return the secret for its cookie."""
        assert self._http
        secret, lifetime_s = secrets.token_urlsafe(32), self._http.session_s
        await self._core.store.write(
            partial(_add, secret=secret, is_link=False, identity=identity, lifetime_s=lifetime_s)
        )
        return secret

    async def find(self, secret: str, *, for_stop: bool = False) -> Session:
        """Return the session that has this secret, or raise `Refusal`. The caller must still check its credential.

        With `for_stop`, a cached session is used however old it is, so that a stop does not wait for the store.
        """
        digest, now_us = digest_of(secret), self._core.store.now_us()
        session = self._cache.get(digest)
        if secret and not (session and (for_stop or 0 <= now_us - session.read_us < _CACHE_US)):
            login = await self._core.store.read(partial(session_queries.find, digest=digest))
            session = self._cache.pop(digest, None)
            if login is None or login.is_link:
                raise _signed_out()
            session = self._cache[digest] = session or Session(login, digest_of(f"form {secret}"))
            session.read_us = now_us
            if len(self._cache) > _MAX_CACHED:
                del self._cache[next(iter(self._cache))]
        if session is None or now_us >= session.login.expires_us:
            raise _signed_out()
        return session

    async def end(self, session: Session) -> None:
        await self._core.store.write(partial(session_queries.take, digest=session.login.digest, is_link=False))
        self._cache.pop(session.login.digest, None)


def _add(batch: Batch, secret: str, is_link: bool, identity: Identity, lifetime_s: float) -> None:
    session_queries.add(batch, Login(digest_of(secret), is_link, *identity, batch.now_us + round(lifetime_s * 1e6)))


def _signed_out() -> Refusal:
    return Refusal(Code.UNAUTHENTICATED, "You are not signed in, or no longer.")
