"""Adds each sandbox profile to the catalog, with `sandbox.run`, the actions of its workspaces, and its connections."""

from dataclasses import replace

from reachd_adapters.sandbox.settings import SandboxSettings
from reachd_controller.config.adapters import AdapterSetup
from reachd_controller.config.config import Config
from reachd_controller.features.network.feature import NetworkFeature
from reachd_controller.features.services.catalog import targets_of
from reachd_controller.features.workspaces import actions, file_actions
from reachd_controller.features.workspaces.paths import WorkspaceEntry
from reachd_controller.features.workspaces.ports.actions import FORWARD, port_actions
from reachd_controller.model.catalog import Catalog
from reachd_controller.model.catalog_entry import CatalogEntry
from reachd_controller.model.handling import Guard, Handling, Placement, QueueName

WORKSPACES = "workspaces"
_RUN = Handling(layer="sandbox")
_CREATE = replace(_RUN, runs_on=Placement.CALLERS_CONTROLLER, routable=False)
_IN_A_WORKSPACE = replace(_CREATE, in_open_sandbox=True, target_is_implied=True, exempt_from={Guard.BREAKER})
"""A failure inside one workspace says nothing about its profile, so no breaker counts it."""
_HANDLING = {
    actions.CREATE: _CREATE,
    actions.TERMINAL: replace(_IN_A_WORKSPACE, queue=QueueName.TERMINALS),
    FORWARD: replace(_IN_A_WORKSPACE, queue=QueueName.FORWARDS),
}


def add_profiles(catalog: Catalog, config: Config, sandboxes: AdapterSetup) -> None:
    assert isinstance(sandboxes.settings, SandboxSettings)
    for target in targets_of(sandboxes):
        profile = sandboxes.settings.profiles.root[target.name]
        entries = [CatalogEntry(config, WORKSPACES, target, action, _RUN) for action in target.actions]
        entries += [
            WorkspaceEntry(config, WORKSPACES, target, action, _HANDLING.get(action.name, _IN_A_WORKSPACE))
            for action in (
                *actions.lifecycle_actions(profile),
                *actions.job_actions(profile),
                *file_actions.ACTIONS,
                *port_actions(profile),
            )
        ]
        catalog.add_target([*entries, NetworkFeature.entry_on(config, target)])
