"""Bearer tokens. The store holds only their SHA-256, and the id of a token is the start of that."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from reachd._tokens import id_of
from reachd_adapters import Caller
from reachd_controller.store.batch import Batch
from reachd_controller.store.tables import tokens

_BY_ID = select(tokens).where(tokens.c.id == bindparam("id"))  # Built once, since each queued task runs it.


class Token(NamedTuple):
    """A bearer token as the store holds it, without its secret."""

    id: str
    digest: str
    principal: str
    note: str
    created_us: int
    expires_us: int
    revoked_us: int | None = None
    issuers: tuple[Caller, ...] = ()
    """Who issued it, then who issued that caller's token, and so on. It is empty if it was issued from the files."""

    def status(self, now_us: int) -> str:
        if self.revoked_us is not None:
            return "revoked"
        return "active" if now_us < self.expires_us else "expired"


def _to_token(row: Sequence[Any]) -> Token:
    return Token(*row)._replace(issuers=tuple(Caller(*each) for each in json.loads(row[-1])))


def find(connection: Connection, token_id: str) -> Token | None:
    row = connection.execute(_BY_ID, {"id": token_id}).first()
    return _to_token(row) if row else None


def list_all(connection: Connection) -> list[Token]:
    """Return all tokens, oldest first, including the expired and the revoked."""
    return [_to_token(row) for row in connection.execute(select(tokens).order_by(tokens.c.created_us))]


def issuers_of(connection: Connection, credential: str) -> tuple[Caller, ...]:
    """Return the issuers behind a credential. Only a token has any."""
    kind, _, token_id = credential.partition(":")
    token = find(connection, token_id) if kind == "token" else None
    return token.issuers if token else ()


def audit_detail(issuers: Sequence[Caller]) -> dict[str, list[str]]:
    """Return the fields that name a token's issuers in an audit record."""
    return {"issued_by": [issuer.principal for issuer in issuers]} if issuers else {}


def add(
    batch: Batch, by: Caller, credential: str, digest: str, principal: str, lifetime_s: float, note: str
) -> Token | None:
    """Store and audit a new token. Returns None if that token has been issued before.

    `credential` is the issuer's. It is empty if the token is issued locally, through access to the files.
    """
    token = Token(id_of(digest), digest, principal, note, batch.now_us, batch.now_us + round(lifetime_s * 1e6))
    if find(batch.connection, token.id):
        return None
    if credential:
        token = token._replace(issuers=tuple(dict.fromkeys([by, *issuers_of(batch.connection, credential)])))
    batch.connection.execute(tokens.insert(), token._asdict() | {"issuers": json.dumps(token.issuers)})
    detail = {"token": token.id, "for": principal, "expires_us": token.expires_us, **audit_detail(token.issuers)}
    batch.record("token.created", detail, caller=by)
    return token


def revoke(batch: Batch, by: Caller, token_id: str) -> Token | None:
    """Revoke a token unless it is revoked already, and return it. Returns None if there is no such token."""
    token = find(batch.connection, token_id)
    if token is None or token.revoked_us is not None:
        return token
    batch.connection.execute(tokens.update().where(tokens.c.id == token_id).values(revoked_us=batch.now_us))
    batch.record("token.revoked", {"token": token_id, "for": token.principal}, caller=by)
    return token._replace(revoked_us=batch.now_us)
