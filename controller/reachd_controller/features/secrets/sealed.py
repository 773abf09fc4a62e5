"""The encrypted store of secrets. A value is sealed to the controller's public key before it is sent.

So no task holds the value. The private key is a file, and is in no backup. The secret's name is sealed in with its
value, so a copy that is stored under another name cannot be opened.
"""

import base64
from collections.abc import Callable

from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, SealedBox
from sqlalchemy import select

from reachd._secrets import seal
from reachd_controller.base.errors import Code, Refusal, SetupError
from reachd_controller.base.keys import SECRETS
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.store.store import Store
from reachd_controller.store.tables import secrets


def unseal(secret_key: str, name: str, sealed: str) -> str | None:
    """Decrypt a sealed value. Return None if it was sealed to another key, or under another name."""
    try:
        box = SealedBox(PrivateKey(bytes.fromhex(secret_key)))
        own, _, value = box.decrypt(base64.b64decode(sealed)).decode().partition("\n")
    except (CryptoError, ValueError):
        return None
    return value if own == name else None


class SealedSecrets:
    """Seals and opens values with the controller's key, and reads the stored ones."""

    def __init__(self, store: Store, rulebook: Callable[[], Rulebook]) -> None:
        self.store = store
        self._rulebook = rulebook

    def _key(self) -> PrivateKey:
        try:
            return PrivateKey(bytes.fromhex(self._rulebook().key(SECRETS).load().secret))
        except SetupError as error:
            raise Refusal(Code.SECRET_UNAVAILABLE, str(error)) from None

    def require_key(self) -> None:
        """Raise `Refusal` unless values can be sealed."""
        self._key()

    def public_key(self) -> str:
        """Return the key to which values are sealed, in hex."""
        return bytes(self._key().public_key).hex()

    def seal(self, name: str, value: str) -> str:
        return seal(self.public_key(), name, value)

    def open(self, name: str, sealed: str) -> str | None:
        """Decrypt a sealed value. Return None if it was sealed to another key, or under another name."""
        return unseal(bytes(self._key()).hex(), name, sealed)

    async def read(self, name: str) -> str:
        """Return a stored secret's value. Raises `LookupError`, with the cause, if it is unset or cannot be opened."""
        query = select(secrets.c.sealed).where(secrets.c.name == name)
        sealed = await self.store.read(lambda connection: connection.scalar(query))
        if sealed is None:
            raise LookupError(f"it has not been set. An operator sets it with `reach secrets set {name}`")
        try:
            value = self.open(name, sealed)
        except Refusal as refusal:
            raise LookupError(refusal.message.rstrip(".")) from None
        if value is None:
            key_name = self._rulebook().key(SECRETS).path.name
            raise LookupError(f"{key_name} is not the key that it was sealed to. Restore that, or set it")
        return value
