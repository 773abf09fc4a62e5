"""Builds a rulebook from the operator's files and from what features have stored."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from reachd_adapters.sandbox.adapter import SandboxAdapter
from reachd_adapters.sandbox.settings import SandboxSettings
from reachd_controller.base.arguments import canonical
from reachd_controller.config.adapters import SANDBOX, AdapterSetup, set_up_all
from reachd_controller.config.config import Config
from reachd_controller.core.admin_actions import admin_entries
from reachd_controller.core.feature import Feature
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.model.catalog import Catalog
from reachd_controller.policy.rules import Policy
from reachd_controller.store import facts
from reachd_controller.store.database import DatabaseError, StoreLocation, is_missing
from reachd_controller.store.opening import open_database
from reachd_edge.files.document import Document, read
from reachd_edge.files.errors import SetupError
from reachd_edge.files.model import LocatedError

StoredDeclarations = Mapping[str, Mapping[str, str]]
"""What each feature's `read_declarations` returns, keyed by the feature's name."""
_START = "`reach init DIR` writes a starting set."


def load_config(path: Path) -> Config:
    """Read `reach.yaml` alone. Raises `SetupError`."""
    document = Document(path, read(path, _START))
    return document.validate(Config, document.data)


class RulebookLoader:
    """Makes rulebooks whose catalog has the actions of the given features. It needs no running controller."""

    def __init__(self, features: Sequence[type[Feature]]) -> None:
        self.features = features

    def load(
        self,
        config_path: Path,
        *,
        replacing: Rulebook | None = None,
        with_policy: bool = True,
        stored: StoredDeclarations | None = None,
    ) -> Rulebook:
        """Load the files. A policy that is left out, or that has gone missing at a reload, grants nothing.

        The store is opened to read the features' declarations, unless `replacing` or `stored` supplies them.
        Raises `SetupError`.
        """
        document = Document(config_path, read(config_path, _START))
        config, folder = document.validate(Config, document.data), config_path.parent
        adapters = set_up_all(document, config)
        fingerprints = replacing.key_fingerprints if replacing else {}
        if stored is None and not replacing:
            stored, fingerprints = self._read_store(config.store_from(folder))
        previous = replacing.declarations if replacing else {}
        try:
            declarations = {
                each.name: each.load_declarations(
                    folder, config, (stored or {}).get(each.name, {}), previous.get(each.name)
                )
                for each in self.features
            }
            catalog = self._build_catalog(config, adapters, declarations)
        except LocatedError as error:
            raise SetupError(document.complaint(error.place, str(error))) from None
        except ValueError as error:
            raise SetupError(f"{config_path}: {error}.") from None

        digests = {"policy": hashlib.sha256().hexdigest(), "catalog": _digest(catalog)}
        rulebook = Rulebook(config_path, config, adapters, catalog, Policy(), digests, b"", declarations, fingerprints)
        return self.with_current_policy(rulebook, may_be_missing=bool(replacing)) if with_policy else rulebook

    def built_in_catalog(self) -> Catalog:
        """Return the catalog of an installation with the default configuration, and no edges or workers."""
        return self._build_catalog(Config(), {SANDBOX: AdapterSetup(SandboxAdapter, SandboxSettings())}, {})

    def with_current_policy(self, rulebook: Rulebook, *, may_be_missing: bool) -> Rulebook:
        """Read the policy file again, and keep all else. A missing policy grants nothing. Raises `SetupError`."""
        path = rulebook.path(rulebook.config.policy)
        source = b"" if may_be_missing and not path.exists() else read(path, _START)
        document = Document(path, source)
        policy = document.validate(Policy, document.data)
        self.check_policy(rulebook, policy)
        digests = {**rulebook.digests, "policy": document.digest}
        return replace(rulebook, policy=policy, policy_source=source, digests=digests)

    def check_policy(self, rulebook: Rulebook, policy: Policy) -> None:
        """Raise `SetupError` if a feature finds that the policy does not fit its declarations."""
        for each in self.features:
            each.check_policy(rulebook.declarations[each.name], policy)

    def with_declarations(self, rulebook: Rulebook, changed: Mapping[str, Any]) -> Rulebook:
        """Return the rulebook with new declarations for some features, and the catalog that follows from them.

        Raises `ValueError` if that catalog would not be valid.
        """
        declarations = {**rulebook.declarations, **changed}
        try:
            catalog = self._build_catalog(rulebook.config, rulebook.adapters, declarations)
        except LocatedError as error:
            place = ".".join(map(str, error.place))
            raise ValueError(f"{rulebook.config_path.name} would break at {place}: {error}") from None
        digests = {**rulebook.digests, "catalog": _digest(catalog)}
        return replace(rulebook, declarations=declarations, catalog=catalog, digests=digests)

    def with_stored(self, rulebook: Rulebook, stored: StoredDeclarations) -> Rulebook:
        """Return the rulebook with the declarations that another controller has stored. Raises `ValueError`."""
        old = rulebook.declarations
        new = {each.name: each.update_declarations(old[each.name], stored[each.name]) for each in self.features}
        return rulebook if new == old else self.with_declarations(rulebook, new)

    def read_declarations(self, connection: Connection) -> StoredDeclarations:
        """Return the declarations that each feature has stored."""
        return {each.name: each.read_declarations(connection) for each in self.features}

    def _read_store(self, place: StoreLocation) -> tuple[StoredDeclarations, Mapping[str, str]]:
        """Read the declarations and the keys' fingerprints from a store that need not exist yet."""
        if is_missing(place):
            return {}, {}
        with closing(open_database(place)) as database:
            try:
                with database.reading() as connection:
                    return self.read_declarations(connection), facts.key_fingerprints(connection)
            except DatabaseError as fault:
                raise SetupError(f"Cannot read the store {database}: {fault}.") from None

    def _build_catalog(
        self, config: Config, adapters: Mapping[str, AdapterSetup], declarations: Mapping[str, Any]
    ) -> Catalog:
        catalog = Catalog(config)
        catalog.add_target(admin_entries(config, {each.name: each.admin_actions() for each in self.features}))
        for each in self.features:
            each.add_to_catalog(catalog, config, adapters, declarations.get(each.name))
        return catalog


def _digest(catalog: Catalog) -> str:
    return hashlib.sha256(canonical(catalog.outline()).encode()).hexdigest()
