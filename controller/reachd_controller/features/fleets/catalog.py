"""Defines the catalog entry of `fleet.call`. Unlike other entries, what it would run depends on its arguments."""

import copy
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from reachd_adapters import Action, Risk, Target, ToolHints
from reachd_adapters.schemas import closed_object
from reachd_controller.base.arguments import Arguments, canonical
from reachd_controller.base.errors import Code, Refusal
from reachd_controller.config.config import Config
from reachd_controller.features.devices import selection
from reachd_controller.features.devices.actions import WAIT, DeviceEntry
from reachd_controller.features.fleets import details, schema
from reachd_controller.model.catalog import Catalog
from reachd_controller.model.catalog_entry import CatalogEntry
from reachd_controller.model.handling import Guard, Handling, Placement
from reachd_controller.policy.decide import Forbidden, NotGranted, Permit, PolicyQuery, decide
from reachd_controller.policy.rules import STOP, Policy, Rule
from reachd_edge.protocol.messages import LEASE

FLEETS = "fleets"
_HANDLING = Handling(
    runs_on=Placement.LEADER, exempt_from={Guard.BREAKER}, layer="child", filled_argument="devices", routable=False
)
_NOT_FOR_FLEETS = {
    STOP: "A stop must not wait for a canary or a batch. `reach stop --label` stops many devices at once.",
    LEASE: "A lease is for moving one device.",
    WAIT: "To watch many devices, create a trigger.",
}
_ACTION = Action(
    name=schema.CALL,
    description="Call one action on many devices, with a canary, batches and a limit to failures. Each call passes "
    "policy by itself, and one approval covers them all.",
    schema=closed_object("action", **schema.PROPERTIES),
    example=schema.EXAMPLE,
    risk=Risk.WRITE,
    expected_s=10,
    cancellable=True,
    check=selection.check,
    summary_fields=["counts"],
    tool=ToolHints(listing="on_request"),
    returns="`counts` by state, and `devices`. Each entry has `device`, `state`, `task_id`, `error`, `result` and "
    "`truncated`. A device that was never begun has the state `not_run`.",
    details=details.CALL,
)
_TARGET = Target(name=schema.TARGET, actions=(), description="Many devices at once.", labels={"kind": "fleet"})


class FleetEntry(CatalogEntry):
    """The catalog entry of `fleet.call`. `bind` makes a copy of it for the devices of one call."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, FLEETS, _TARGET, _ACTION, _HANDLING)
        self.height = 1
        self.devices: Sequence[Target] = ()
        self._calls: dict[str | None, tuple[Action, Mapping[str, Any]] | Refusal] = {}
        """For each device identity, the action with its arguments filled in, or the reason why they are refused."""
        self._sets_safe_values = False

    def bind(self, catalog: Catalog, args: Arguments) -> tuple[Self, Arguments]:
        """Return an entry for the selected devices, and arguments that name them, so the request freezes the list."""
        action, bound = args.value["action"], copy.copy(self)
        if action in _NOT_FOR_FLEETS:
            raise Refusal(Code.INVALID_ARGUMENTS, f"{action} cannot be called on a fleet. {_NOT_FOR_FLEETS[action]}")
        bound.devices = selection.with_action(catalog, args.value, action)
        examples = {device.identity: device.name for device in reversed(bound.devices)}
        bound._calls = {key: _accept(catalog.look_up(action, name), args) for key, name in examples.items()}
        if not any(bound) and isinstance(refusal := bound._calls[bound.devices[0].identity], Refusal):
            raise refusal
        bound._sets_safe_values = all(
            isinstance(call, Refusal) or catalog.look_up(action, examples[key]).sets_safe_value(call[1])
            for key, call in bound._calls.items()
        )
        models = {identity: number for number, identity in enumerate(examples)}
        what = [self.definition, [*models], [(each.name, each.labels, models[each.identity]) for each in bound.devices]]
        bound.definition = hashlib.sha256(canonical(what).encode()).hexdigest()[:32]
        return bound, Arguments.freeze({**args.value, "devices": [device.name for device in bound.devices]})

    def sets_safe_value(self, args: Mapping[str, Any]) -> bool:
        return self._sets_safe_values

    def __iter__(self) -> Iterator[tuple[Target, Mapping[str, Any]]]:
        """Yield each device that accepts the arguments, with the arguments as it would get them."""
        for device in self.devices:
            if not isinstance(call := self._calls[device.identity], Refusal):
                yield device, call[1]

    def judge(
        self, policy: Policy, asked: PolicyQuery, device: Target
    ) -> Refusal | tuple[PolicyQuery, Permit | Forbidden | NotGranted]:
        """Return the policy's query and decision for one device, or the refusal of its arguments.

        `asked` is the query of the fleet call itself, which says who the caller is.
        """
        if isinstance(call := self._calls[device.identity], Refusal):
            return call
        action, args = call
        query = replace(
            asked, action=action.name, risk=action.risk, target=device.name, labels=device.labels, args=args
        )
        return query, decide(policy, query)

    def child_approval_rules(self, policy: Policy, query: PolicyQuery) -> list[Rule]:
        if not any(rule.effect == "approve" for rule in policy.rules_for(query.args["action"])):
            return []
        verdicts = (self.judge(policy, query, device) for device in self.devices)
        decisions = (verdict[1] for verdict in verdicts if not isinstance(verdict, Refusal))
        return [*{rule.id: rule for each in decisions if isinstance(each, Permit) for rule in each.approvals}.values()]


def _accept(entry: CatalogEntry, args: Arguments) -> tuple[Action, Mapping[str, Any]] | Refusal:
    if isinstance(entry, DeviceEntry) and entry.is_motion:
        message = f"{entry.action.name} moves {entry.target.name}, and motion is commanded one device at a time."
        raise Refusal(Code.INVALID_ARGUMENTS, message)
    try:
        return entry.action, entry.accept(json.loads(canonical(args.value["args"]))).value
    except Refusal as refusal:
        return refusal
