"""Checks and seals the value of a secret. Only the `reach` command and the controller import this: it needs PyNaCl."""

import base64

from nacl.public import PublicKey, SealedBox

MIN_SECRET_CHARACTERS, MAX_SECRET_CHARACTERS = 4, 16 * 1024


def checked(value: str) -> str:
    """Return a secret without surrounding whitespace, such as the newline that an editor or `echo` adds.

    Raises `LookupError` if it is too short or too long, or contains NUL.
    """
    value = value.strip()
    if not MIN_SECRET_CHARACTERS <= len(value) <= MAX_SECRET_CHARACTERS or "\0" in value:
        raise LookupError(
            f"a secret is UTF-8 text of {MIN_SECRET_CHARACTERS} to {MAX_SECRET_CHARACTERS} characters, and this is not"
        )
    return value


def seal(public_key: str, name: str, value: str) -> str:
    """Encrypt a secret's name and value to a public key in hex, and return the sealed box in base64."""
    box = SealedBox(PublicKey(bytes.fromhex(public_key)))
    return base64.b64encode(box.encrypt(f"{name}\n{value}".encode())).decode()
