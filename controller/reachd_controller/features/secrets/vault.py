"""Hands a secret to a target that it is bound to. A value is read anew each time, so a rotation needs no restart."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from reachd._secrets import checked
from reachd_adapters import Failure
from reachd_controller.base.errors import Refusal
from reachd_controller.config.services import OAuth
from reachd_controller.core.external_secrets import read_external
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.features.secrets.redaction import Redactor
from reachd_controller.features.secrets.sealed import SealedSecrets

if TYPE_CHECKING:
    from reachd_controller.features.secrets.oauth import Token

_MAX_REMEMBERED = 4  # Per secret, because a service may echo a value from before a rotation.
_NO_SECRETS = Redactor()


class Vault:
    """Gives targets their secrets, and remembers the values that each was given so that its replies can be redacted."""

    def __init__(self, rulebook: Callable[[], Rulebook], sealed: SealedSecrets, owner: str | None = None) -> None:
        """`owner` is the id of the controller that this vault serves, if it serves one."""
        self._owner = owner
        self._rulebook = rulebook
        self._sealed = sealed
        self._tokens: dict[str, Token] = {}
        self._replaced: list[Token] = []
        self._issued_values: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        self._redactors: dict[str, Redactor] = {}

    async def get(self, name: str, target: str) -> str:
        """Return a secret's value for a target.

        Raises `Failure` if it is not bound to that target, or is unavailable.
        """
        secret = self._rulebook().config.secrets.get(name)
        if not (secret and secret.is_bound_to(target)):
            raise Failure("secret_unavailable", f"No secret {name} is bound to {target}.", may_have_happened=False)
        value = await (self._token(name, secret.oauth2).get() if secret.oauth2 else self.read(name))
        self._remember(target, name, value)
        return value

    def note_inline(self, target: str, credentials: Sequence[str]) -> None:
        """Have the credentials that are written in a target's own settings removed from its replies."""
        for index, value in enumerate(credentials):
            self._remember(target, f"(inline {index})", value)

    def _remember(self, target: str, name: str, value: str) -> None:
        values = self._issued_values[target].setdefault(name, [])
        if value not in values:
            values[:] = [*values, value][-_MAX_REMEMBERED:]
            self._redactors[target] = Redactor(each for own in self._issued_values[target].values() for each in own)

    async def read(self, name: str) -> str:
        """Read a secret from its file, its variable or the store, without checking any binding. Raises `Failure`."""
        rulebook = self._rulebook()
        try:
            if (secret := rulebook.config.secrets.get(name)) is None:
                raise LookupError("it has left the configuration")
            if secret.file:
                return await asyncio.to_thread(read_external, rulebook, secret)
            return read_external(rulebook, secret) if secret.env else checked(await self._sealed.read(name))
        except (LookupError, Refusal) as error:
            message = f"The secret {name} is unavailable: {str(error).rstrip('.')}."
            raise Failure("secret_unavailable", message, may_have_happened=False) from None

    def _token(self, name: str, settings: OAuth) -> "Token":
        from reachd_controller.features.secrets.oauth import (
            Token,  # Its HTTP client is large, and few installations need it.
        )

        if name not in self._tokens or self._tokens[name].settings != settings:
            # One whose settings have changed may be in the middle of a refresh, which `close` must wait for.
            self._replaced = [it for it in (*self._replaced, self._tokens.get(name)) if it and it.is_refreshing]
            self._tokens[name] = Token(name, settings, self._rulebook().path(""), self.read, self._sealed, self._owner)
        return self._tokens[name]

    def refused(self, name: str, value: str) -> bool:
        """Note that a service has rejected a value. Return whether it is an OAuth token, and so can be replaced."""
        if token := self._tokens.get(name):
            token.refused(value)
        return token is not None

    def redact(self, target: str, text: str) -> str:
        return self.redactor(target).text(text)

    def redactor(self, target: str) -> Redactor:
        return self._redactors.get(target, _NO_SECRETS)

    def has_secrets(self, target: str) -> bool:
        """Return whether the target has been given a secret or has inline credentials, which must be redacted."""
        return target in self._redactors

    async def load_for_redaction(self, target: str) -> None:
        """Load the secrets that an earlier controller may have given the target, so that they can be redacted."""
        for name, secret in self._rulebook().config.secrets.items():
            if not secret.is_bound_to(target):
                continue
            if not secret.oauth2:
                with suppress(Failure):
                    await self.get(name, target)
            elif value := await self._token(name, secret.oauth2).stored_value():
                self._remember(target, name, value)

    def _in_force(self) -> dict[str, "Token"]:
        secrets = self._rulebook().config.secrets
        return {
            name: it for name, it in self._tokens.items() if name in secrets and secrets[name].oauth2 == it.settings
        }

    def failing(self) -> list[str]:
        """Return the names of the OAuth secrets whose last refresh failed."""
        return [name for name, token in self._in_force().items() if token.is_failing]

    async def refresh_if_due(self) -> None:
        """Start a background refresh of each access token that is in use and due for replacement."""
        for token in self._in_force().values():
            token.refresh_if_due()

    async def close(self) -> None:
        await asyncio.gather(*(token.close() for token in (*self._tokens.values(), *self._replaced)))
