"""A rulebook is all that a request is judged by: configuration, catalog and policy, loaded and replaced together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from reachd_adapters import Context
from reachd_controller.base.keys import CONTROLLER, SECRETS, KeyFile
from reachd_controller.config.adapters import AdapterSetup
from reachd_controller.config.config import Config
from reachd_controller.core.env_values import EnvValues
from reachd_controller.model.catalog import Catalog
from reachd_controller.policy.rules import Policy
from reachd_controller.store.database import StoreLocation


@dataclass(frozen=True, eq=False)
class Rulebook:
    """The configuration, catalog and policy in force. It never changes: a reload puts a new one in its place."""

    config_path: Path
    config: Config
    adapters: Mapping[str, AdapterSetup]
    catalog: Catalog
    policy: Policy
    digests: Mapping[str, str]
    """The SHA-256 of the `policy` and of the `catalog`, which the audit record of each decision holds."""
    policy_source: bytes = b""
    declarations: Mapping[str, Any] = field(default_factory=dict)
    """What each feature builds its catalog entries from, besides the configuration, such as edges' manifests."""
    key_fingerprints: Mapping[str, str] = field(default_factory=dict)
    """The fingerprints that the store has for keys, by their names. A file with another key is not used."""

    def path(self, name: str) -> Path:
        """Resolve a path from the configuration, which is relative to the configuration file's folder."""
        return self.config_path.parent / name

    @property
    def store(self) -> StoreLocation:
        """The location of the store."""
        return self.config.store_from(self.config_path.parent)

    @property
    def state(self) -> Path:
        """The folder for keys, snapshots and the files that adapters keep."""
        return self.path(self.config.state_folder).absolute()

    @property
    def keys(self) -> Path:
        """The folder of the keys."""
        return self.path(self.config.keys).absolute() if self.config.keys else self.state

    def key(self, name: str) -> KeyFile:
        """Return the file of one of the controller's keys."""
        is_guarded = name == SECRETS or self.config.keys or CONTROLLER in self.key_fingerprints
        path = self._key_path(name, self.keys)
        return KeyFile(name, path, self.key_fingerprints.get(name), may_create=not is_guarded)

    def key_in_state(self, name: str) -> KeyFile:
        """Return the file that a key had before `keys` was set."""
        return KeyFile(name, self._key_path(name, self.state))

    def _key_path(self, name: str, folder: Path) -> Path:
        """Return the path of a key in this folder, unless the configuration gives the key a path of its own."""
        own_path = self.config.secrets_key if name == SECRETS else None
        return self.path(own_path) if own_path else folder / name

    @cached_property
    def env_values(self) -> EnvValues:
        return EnvValues(self.key(SECRETS), self.config.workflows)

    def context(self, controller_id: str, store_id: str) -> Context:
        """Return the basic context for adapters. It has no secrets yet, and never reports that memory is short."""
        folder, config = self.path("").absolute(), self.config
        files = [secret.file for secret in config.secrets.values()] + [config.tls.key if config.tls else None]
        private = [self.state, self.keys, self.key(SECRETS).path, self.store, *map(self.path, filter(None, files))]
        return Context(
            controller_id=controller_id,
            store_id=store_id,
            memory_is_short=bool,
            folder=folder,
            state=self.state,
            private_paths=[path for path in private if isinstance(path, Path)],
        )
