"""Handles the actions on stored secrets, and holds the vault."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import select

from reachd_adapters import Caller, Risk, Target
from reachd_controller.base.errors import Code, Refusal, shown, suggest
from reachd_controller.base.periodic import Job
from reachd_controller.base.timestamps import iso_time
from reachd_controller.config.config import Config
from reachd_controller.core.admin_actions import AdminCaller, admin_action
from reachd_controller.core.admin_schemas import text
from reachd_controller.core.context import Core
from reachd_controller.core.feature import Feature
from reachd_controller.features.secrets import oauth_queries
from reachd_controller.features.secrets.sealed import SealedSecrets
from reachd_controller.features.secrets.vault import Vault
from reachd_controller.model.handling import Handling, Listing
from reachd_controller.store.batch import Batch
from reachd_controller.store.tables import secrets
from reachd_edge.files.model import LocatedError

_REFRESH_INTERVAL_S = 0.2
_SECRET = text("A secret's name.")


class SecretsFeature(Feature):
    """Keeps secrets, and hands each only to the targets that it is bound to."""

    name = "secrets"
    works_offline = True

    def __init__(self, core: Core) -> None:
        self._core = core
        self._sealed = SealedSecrets(core.store, core.rulebook_in_force)
        self.vault = Vault(core.rulebook_in_force, self._sealed, core.id)

    def jobs(self) -> Iterable[Job]:
        return [Job(_REFRESH_INTERVAL_S, self.vault.refresh_if_due)]

    async def close(self) -> None:
        await self.vault.close()

    async def _put(self, by: Caller, name: str, sealed: str | None) -> None:
        """Store a sealed value, or delete it if that is None, and drop any OAuth state that came from the old one."""

        def change(batch: Batch) -> None:
            was_set = batch.connection.execute(secrets.delete().where(secrets.c.name == name)).rowcount
            if sealed:
                batch.connection.execute(secrets.insert().values(name=name, sealed=sealed, changed_us=batch.now_us))
            elif not was_set:
                raise Refusal(Code.NOT_FOUND, f"No secret {shown(name)} is stored.")
            oauth_queries.forget(batch, name)
            batch.record("secret.set" if sealed else "secret.deleted", {"name": name}, caller=by)

        await self._core.store.write(change)

    @admin_action(
        "secrets.list",
        "List the secrets' names and sources, and the key to seal one to.",
        risk=Risk.LOW,
        handling=Handling(lists=Listing.SECRETS),
        returns=(
            "`secrets`, each with `name`, `source`, `targets` and `set_at`, and the `public_key` that `secrets.set` "
            "needs. No value is returned."
        ),
        details="A stored value that the configuration no longer declares has the source `unused`.",
    )
    async def list_secrets(self, by: AdminCaller) -> Mapping[str, Any]:
        query = select(secrets.c.name, secrets.c.changed_us)
        changed = dict(await self._core.store.read(lambda connection: connection.execute(query).all()))
        sources = {
            name: (next(key for key in ("env", "file", "stored", "oauth2") if getattr(each, key)), each.targets)
            for name, each in self._core.rulebook.config.secrets.items()
        }
        listed = [
            {
                "name": name,
                "source": source,
                "targets": targets,
                "set_at": iso_time(changed[name]) if name in changed else None,
            }
            for name, (source, targets) in sorted((dict.fromkeys(changed, ("unused", [])) | sources).items())
        ]
        return {"secrets": listed, "public_key": self._sealed.public_key()}

    @admin_action(
        "secrets.set",
        "Store a secret's value, sealed to the controller's key as `reach secrets set` does it.",
        risk=Risk.WRITE,
        arguments={
            "name": _SECRET,
            "sealed": text(
                "A libsodium sealed box of the name, a line break and the value, in base64.", maxLength=100_000
            ),
        },
        required=["name", "sealed"],
        example={"name": "crm-key", "sealed": "c2VhbGVk"},
        returns="The secret's `name`.",
        details=(
            "The secret must be declared with `stored: true`. The private key is `secrets.key` in the `keys` or "
            "`state` folder, or the file that `secrets_key` names. A backup does not hold that key, and so gives no "
            "secret away. `reach backup` names it among the keys to keep apart. Earlier values stay in their tasks, "
            "encrypted, until retention erases them."
        ),
    )
    async def set_secret(self, by: AdminCaller, name: str, sealed: str) -> Mapping[str, Any]:
        stored = [name for name, each in self._core.rulebook.config.secrets.items() if each.stored]
        if name not in stored:
            message = f"The configuration has no secret {shown(name)} with `stored: true`. {suggest(name, stored)}"
            raise Refusal(Code.NOT_FOUND, message)
        if self._sealed.open(name, sealed) is None:
            raise Refusal(Code.INVALID_ARGUMENTS, "That was not sealed to this controller's key, under this name.")
        await self._put(by.caller, name, sealed)
        return {"name": name}

    @admin_action(
        "secrets.delete",
        "Delete a secret's stored value.",
        risk=Risk.WRITE,
        arguments={"name": _SECRET},
        required=["name"],
        example={"name": "crm-key"},
        returns="The secret's `name`, whether or not it had a value.",
    )
    async def delete_secret(self, by: AdminCaller, name: str) -> Mapping[str, Any]:
        await self._put(by.caller, name, None)
        return {"name": name}


def require_bound(config: Config, target: Target) -> None:
    """Raise `LocatedError` unless each secret that the target uses is configured, and bound to it."""
    for name in target.secrets:
        if name not in config.secrets:
            known = suggest(name, config.secrets)
            raise LocatedError(
                ["secrets"], f"{target.name} uses a secret {name}, and there is none of that name. {known}"
            )
        if not config.secrets[name].is_bound_to(target.name):
            raise LocatedError(["secrets", name, "targets"], f"{target.name} uses this secret; if it may, list it here")
