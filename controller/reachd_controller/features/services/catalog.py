"""Adds the targets of the configured adapters to the catalog."""

from collections.abc import Mapping
from dataclasses import replace

from reachd_adapters import Action, Target
from reachd_controller.config.adapters import NOTES, SANDBOX, AdapterSetup
from reachd_controller.config.config import Config
from reachd_controller.features.secrets.feature import require_bound
from reachd_controller.model.catalog import Catalog
from reachd_controller.model.catalog_entry import CONTROLLER, CatalogEntry
from reachd_controller.model.handling import Handling, Placement, QueueName
from reachd_edge.files.model import LocatedError

SERVICES = "services"
_ON_THE_LEADER = (NOTES,)
"""The adapters that keep files which only one process may write."""


class AdapterEntry(CatalogEntry):
    """An action that an adapter carries out."""

    def __init__(self, config: Config, adapter: str, target: Target, action: Action) -> None:
        handling = Handling(
            queue=QueueName.SERVICES if target.is_service else QueueName.DEFAULT,
            runs_on=Placement.LEADER if adapter in _ON_THE_LEADER else Placement.ANY,
        )
        super().__init__(config, SERVICES, target, action, handling)
        self.adapter = adapter


def targets_of(setup: AdapterSetup) -> list[Target]:
    """Return an adapter's targets. One that states no `identity` changes whenever the adapter's settings do."""
    settings = setup.settings.model_dump_json()
    return [replace(each, identity=each.identity or settings) for each in setup.kind.targets(setup.settings)]


def add_services(catalog: Catalog, config: Config, adapters: Mapping[str, AdapterSetup]) -> None:
    """Add every adapter's targets but the sandbox profiles, which another feature adds. Raises `LocatedError`."""
    owners = {CONTROLLER: CONTROLLER}
    for adapter, setup in adapters.items():
        for target in targets_of(setup):
            if owners.setdefault(target.name, adapter) != adapter:  # This finds one that has no action yet, too.
                other = "a profile" if owners[target.name] == SANDBOX else f"a target of {owners[target.name]}"
                message = f"two targets are called {target.name}, this and {other}; rename one"
                raise LocatedError(["adapters", adapter], message)
            require_bound(config, target)
            for action in target.actions if adapter != SANDBOX else ():
                catalog.add_action(AdapterEntry(config, adapter, target, action))
