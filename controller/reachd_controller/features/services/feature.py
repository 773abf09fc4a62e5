"""Puts the configured adapters behind the gate."""

from collections.abc import Mapping
from typing import Any

from reachd_controller.config.adapters import AdapterSetup
from reachd_controller.config.config import Config
from reachd_controller.core.context import Core
from reachd_controller.core.feature import Feature
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.features.network.feature import NetworkFeature
from reachd_controller.features.secrets.feature import SecretsFeature
from reachd_controller.features.services.adapter_runtime import AdapterRuntime
from reachd_controller.features.services.catalog import SERVICES, add_services
from reachd_controller.features.services.hooks import Hooks
from reachd_controller.model.catalog import Catalog
from reachd_controller.store import facts
from reachd_controller.store.batch import Batch


class ServicesFeature(Feature):
    """Runs the adapters, and takes the hooks by which outside systems finish their tasks."""

    name = SERVICES

    def __init__(self, core: Core) -> None:
        self._core = core
        vault = core.features.get(SecretsFeature).vault
        self.hooks = Hooks(core, vault)
        egress = core.features.get(NetworkFeature).egress
        self.adapters = AdapterRuntime(core, vault, self.hooks, egress)
        core.scheduler.admit_by_engine_memory(self.adapters.engine_free_bytes)

    @classmethod
    def add_to_catalog(
        cls, catalog: Catalog, config: Config, adapters: Mapping[str, AdapterSetup], declarations: None
    ) -> None:
        add_services(catalog, config, adapters)

    @classmethod
    def purge_rows(cls, batch: Batch, user: str, principal: str | None) -> Mapping[str, int]:
        if facts.get(batch.connection, facts.HOLDS_NOTES):
            from reachd_controller.features.services import note_queries  # It loads the notes adapter.

            note_queries.purge(batch.connection, user, principal)
        return {}

    async def configure(self, rulebook: Rulebook) -> None:
        await self.adapters.configure(rulebook)

    async def execute(self, execution: Execution) -> Mapping[str, Any]:
        return await self.adapters.execute(execution)

    async def forget_user(self, user: str, principal: str | None) -> None:
        await self.adapters.forget_user(user, principal)

    async def close(self) -> None:
        await self.adapters.close()
