"""Administration by whoever holds the controller's files: for the first tokens, a lost one, or a stopped controller.

No policy is asked and no task is made. Each change is still recorded in the audit log, under the caller `(local)`.
"""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reachd_adapters import Adapter, Risk
from reachd_controller.app import key_records
from reachd_controller.app.backups.relocation import require_nothing_left_behind
from reachd_controller.app.backups.unpacking import finish_restore
from reachd_controller.app.features import FEATURES, loader
from reachd_controller.base import arguments
from reachd_controller.config.adapters import with_removed
from reachd_controller.core.admin_actions import LOCAL, AdminCaller
from reachd_controller.core.context import Core
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.model.catalog_entry import CONTROLLER
from reachd_controller.store.database import is_missing
from reachd_edge.files.errors import SetupError


class LocalAdmin:
    """Calls the handlers of administrative actions directly on a store. Close it after use."""

    def __init__(self, config_path: Path) -> None:
        self._rulebook = loader.load(config_path, with_policy=False)
        self._loop = asyncio.Runner()
        self._core: Core | None = None

    def perform(self, action: str, args: Mapping[str, Any]) -> Mapping[str, Any]:
        """Validate the arguments and carry out the action. Raises `Refusal` or `SetupError`."""
        if action == "catalog.export":  # It needs no store.
            return self._rulebook.catalog.export()
        return self._loop.run(self._perform(action, args))

    async def _perform(self, action: str, args: Mapping[str, Any]) -> Mapping[str, Any]:
        rulebook = self._rulebook
        entry = rulebook.catalog.look_up(action, CONTROLLER)
        accepted = entry.accept(arguments.parse(arguments.canonical(args)))
        if entry.action.risk is Risk.LOW and is_missing(rulebook.store):
            raise SetupError(f"There is no store at {rulebook.store}.")
        if entry.action.risk is not Risk.LOW:  # A purge must reach the files that a restored store still holds.
            finish_restore(rulebook)
        if action.endswith(".purge") or action == "audit.verify":
            require_nothing_left_behind(rulebook)
        if action.startswith("secrets.") and not self._core:  # They may come before the first start.
            rulebook = key_records.prepare(rulebook)
        self._core = self._core or _OfflineCore(rulebook)
        if (handler := self._core.features.admin_handler(action)) is None:
            raise SetupError(f"{action} needs a running controller. Leave out -c.")
        return await handler(AdminCaller(LOCAL), **accepted.value)

    def close(self) -> None:
        if self._core:
            self._loop.run(self._core.store.close())
        self._loop.close()


class _OfflineCore(Core):
    """A core that is never started, so it adopts and runs no task. It has only the features that work offline."""

    def __init__(self, rulebook: Rulebook) -> None:
        super().__init__("", rulebook, loader)
        for feature in (each for each in FEATURES if each.works_offline):
            self.features.add(feature(self))

    async def forget_user(self, user: str, principal: str | None) -> None:
        """No adapter is running, so each one that stores users' data is made just for this."""
        context = self.rulebook.context("local", "local")
        for setup in with_removed(self.rulebook.adapters, self.rulebook.state).values():
            if setup.kind.forget_user is not Adapter.forget_user:
                await setup.kind(setup.settings, context).forget_user(user, principal)
