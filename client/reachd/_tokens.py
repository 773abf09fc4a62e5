"""The secret, digest and id of a bearer token. The `reach` command makes them, and the controller checks them."""

import hashlib
import secrets

PREFIX = "reach_"
_ID_LENGTH = 12


def new_secret() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def id_of(digest: str) -> str:
    return digest[:_ID_LENGTH]
