"""Carries out `network.connect`."""

from collections.abc import Mapping
from typing import Any

from reachd_adapters import Target
from reachd_adapters.failures import declined
from reachd_controller.base.errors import Refusal
from reachd_controller.config.config import Config
from reachd_controller.core.context import Core
from reachd_controller.core.feature import Feature
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.features.network.action import CONNECT_ACTION
from reachd_controller.features.network.egress import Egress
from reachd_controller.model.catalog_entry import CatalogEntry
from reachd_controller.model.handling import Guard, Handling, Placement, QueueName

_HANDLING = Handling(
    queue=QueueName.READINGS,
    runs_on=Placement.SAME_CONTROLLER,
    exempt_from={Guard.BREAKER},
    layer="sandbox",
    routable=False,
    in_open_sandbox=True,
)


class NetworkFeature(Feature):
    """A sandbox's outgoing connections. Each is a task, which the controller that has the sandbox must carry out."""

    name = "network"

    def __init__(self, core: Core) -> None:
        self.egress = Egress(core)

    @classmethod
    def entry_on(cls, config: Config, profile: Target) -> CatalogEntry:
        """Return the catalog entry for the connections of one sandbox profile."""
        return CatalogEntry(config, cls.name, profile, CONNECT_ACTION, _HANDLING)

    async def execute(self, execution: Execution) -> Mapping[str, Any]:
        try:
            return await self.egress.dial(execution)
        except Refusal as refusal:
            raise declined(refusal.code, refusal.message) from None
