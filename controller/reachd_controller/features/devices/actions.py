"""Builds the actions of a device: those that its profile declares, and the built-in ones that every device has."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from jsonschema_rs import Validator

from reachd_adapters import Action, Risk, Target, ToolHints
from reachd_adapters.schemas import closed_object
from reachd_controller.config.config import Config
from reachd_controller.config.guards import TargetSettings
from reachd_controller.features.devices import condition, details
from reachd_controller.features.devices.condition import Condition
from reachd_controller.model.catalog_entry import CatalogEntry, OutputSetting
from reachd_controller.model.handling import Guard, Handling, Placement, QueueName
from reachd_controller.policy.rules import STOP
from reachd_edge.protocol import profile as declared
from reachd_edge.protocol.messages import CLEAR, LEASE

DEVICES = "devices"
READ, HISTORY, WAIT = "device.read", "device.history", "device.wait"
READINGS = (READ, HISTORY, WAIT)
BUILT_IN = (*READINGS, LEASE, STOP, CLEAR)
MAX_WAIT_S = 3600
MAX_SAMPLES = 10_000
BUILT_IN_TIME_TO_LIVE_S = 2.0
_MAX_QUEUED_S = 60.0
_SLACK_S = 15.0  # The edge keeps a command's time limits. The controller's own only catches an edge that does not.
_SETTINGS_BY_SLOTS = {slots: TargetSettings(concurrency=slots) for slots in (1, 2)}
_COMMAND = Handling(runs_on=Placement.LEADER, layer="edge", routable=False)
_READING = replace(
    _COMMAND,
    queue=QueueName.READINGS,
    exempt_from={Guard.HALT, Guard.BREAKER, Guard.TARGET_RATE},
    repeatable=True,
    routable=True,
)
"""A reading is answered from what the controller knows, so nothing that protects the device applies to it."""
_HANDLING = {
    READ: _READING,
    HISTORY: _READING,
    WAIT: replace(_READING, queue=QueueName.WAITS),
    CLEAR: replace(_COMMAND, queue=QueueName.ADMINISTRATION, exempt_from={Guard.BREAKER}),
}
_ROUTABLE_COMMAND = replace(_COMMAND, routable=True)
# A lease must be renewed every few seconds, so a model moves a device with `for_s`.
_TOOL_HINTS = {READ: ToolHints(listing="first"), STOP: ToolHints(listing="first"), LEASE: ToolHints(listing="never")}
_RETURNS = {
    READ: "The device's `status` with a `detail`, the flags `stopped`, `stop_confirmed` and `leased`, `last_safe` "
    "(why it was last driven safe), and `readings`. Each reading has `value`, `unit`, `age_s` and `quality`.",
    HISTORY: "`samples`, each with `at`, `values` and `after_gap`; the `units` of the readings; `more` and "
    "`next_before` for the next page; and `dropped`.",
    WAIT: "The result of `device.read` at the moment when the condition was met, with `met: true`, or when the time "
    "was up, with `met: false`.",
    STOP: "`latched: true`. If a reading that shows an output is unknown or still shows it on, the result also has "
    "`confirmed: false` and a `detail`.",
    CLEAR: "`was_latched`, which says whether the device was stopped.",
    LEASE: "`lease`, the id to pass with each motion command, and its length, `lease_s`.",
}
_DETAILS = {READ: details.READ, HISTORY: details.HISTORY, WAIT: details.WAIT, STOP: details.STOP, LEASE: details.LEASE}


def _handling_of(action: Action, profile: declared.Profile) -> Handling:
    profile_action = profile.actions.get(action.name)
    return _HANDLING.get(action.name) or (
        _ROUTABLE_COMMAND if profile_action and not profile_action.motion else _COMMAND
    )


class DeviceEntry(CatalogEntry):
    """The catalog entry of one action on one device."""

    def __init__(
        self, config: Config, target: Target, action: Action, profile: declared.Profile, validator: Validator
    ) -> None:
        super().__init__(config, DEVICES, target, action, _handling_of(action, profile), validator=validator)
        self.edge = target.labels["edge"]
        self.profile = profile
        self._profile_action = profile_action = profile.actions.get(action.name)
        self.is_motion = bool(profile_action and profile_action.motion)
        self.time_to_live_s = profile_action.time_to_live_s if profile_action else BUILT_IN_TIME_TO_LIVE_S
        self._max_queued_s = (
            max(self.time_to_live_s, min(profile_action.max_hold_s, _MAX_QUEUED_S)) if profile_action else _MAX_QUEUED_S
        )
        if not self.target_settings.concurrency:  # A command with `for_s` keeps its slot while the next takes over.
            own_slots, settings = 2 if profile.moves else 1, self.target_settings
            self.target_settings = (
                settings.model_copy(update={"concurrency": own_slots})
                if settings.model_fields_set
                else _SETTINGS_BY_SLOTS[own_slots]
            )

    def max_queued_s(self, args: Mapping[str, Any]) -> float | None:
        if self.action.stops:
            return None
        return (
            self.time_to_live_s
            if self.is_motion or self.action.name == LEASE
            else args.get("hold_s") or self._max_queued_s
        )

    def is_held(self, args_json: str) -> bool:
        return "hold_s" in self.properties and bool(json.loads(args_json).get("hold_s"))

    def output_set_by(self, args: Mapping[str, Any]) -> OutputSetting | None:
        if not (self._profile_action and self._profile_action.safe):
            return None
        own_args = {name: args.get(name) for name in self._profile_action.args}
        return OutputSetting(
            channel_key(own_args.get(self._profile_action.per or "")), self._profile_action.switches_off(own_args)
        )

    def keeps_on_halt(self, channel: str) -> bool:
        kept = self._profile_action.keep_on_halt if self._profile_action else False
        return kept if isinstance(kept, bool) else json.loads(channel) in kept


def channel_key(channel: Any) -> str:
    """Return the name of a channel in the store. A caller may write channel 2 as 2.0."""
    return json.dumps(int(channel) if isinstance(channel, float) and channel.is_integer() else channel)


def actions_of(profile: declared.Profile) -> Iterator[Action]:
    for name, action in profile.actions.items():
        yield _command(name, action, profile)
    names = {
        "type": "array",
        "items": {"enum": list(profile.readings)},
        "uniqueItems": True,
        "default": list(profile.readings),
        "description": ", ".join(f"{name} ({each.unit or each.type})" for name, each in profile.readings.items()),
    }
    yield _built_in(READ, "Get the device's state, and its latest readings with their units and ages.", names=names)
    yield _built_in(
        HISTORY,
        "Get the device's latest samples, oldest first. `more` says that the period has earlier ones, and `dropped` "
        "that its earliest are no longer kept.",
        names=names,
        last_s=_seconds("Only those of the last so many seconds; 0 for all.", 10**9),
        limit={"type": "integer", "minimum": 1, "maximum": MAX_SAMPLES, "default": 100},
        before={"type": "integer", "minimum": 1, "maximum": 2**53, "description": "A result's `next_before`."},
    )
    yield _wait(profile)
    yield replace(_built_in(STOP, "Drive every output safe, and refuse commands until cleared."), stops=True)
    yield _built_in(CLEAR, "Let a stopped device take commands again. Nothing resumes.")
    if profile.moves:
        yield _lease(profile)


def generic_device_actions() -> Iterator[Action]:
    """Yield the built-in actions in a generic form, for a device whose readings and limits are not known."""
    names = {"type": "array", "items": {"type": "string"}, "default": []}
    profile = declared.Profile.model_construct(actions={}, readings={}, lease_s=10**9)
    for action in (*actions_of(profile), _lease(profile)):
        properties = {key: names if key == "names" else it for key, it in action.schema["properties"].items()}
        check = condition.check if action.name == WAIT else action.check
        yield replace(action, schema={**action.schema, "properties": properties}, check=check)


def _wait(profile: declared.Profile) -> Action:
    def check(terms: Mapping[str, Any]) -> None:
        if not (asked := Condition.of(terms)).fits(profile):
            has = ", ".join(f"{name} ({each.type})" for name, each in profile.readings.items())
            raise ValueError(f"it does not have {asked.needs}; it has {has or 'none'}")
        if asked.lasting_s > terms["timeout_s"]:
            raise ValueError("lasting_s is longer than timeout_s, so it could never be met")

    description = "Wait until a reading crosses a bound or goes stale, or the device goes offline. See `met`."
    timeout = _seconds("Give up after so long.", MAX_WAIT_S) | {"default": 60}
    action = _built_in(WAIT, description, **condition.PROPERTIES, timeout_s=timeout)
    return replace(action, example={"offline": False}, check=check, cancellable=True, timeout_s=MAX_WAIT_S + _SLACK_S)


def _lease(profile: declared.Profile) -> Action:
    length = _seconds("How long it lasts after each command or renewal.", profile.lease_s)
    length |= {"minimum": 0.1, "default": profile.lease_s}
    return _built_in(LEASE, "Take the sole right to move the device. It stops when the lease lapses.", for_s=length)


def _built_in(name: str, description: str, **properties: Any) -> Action:
    is_reading = name in READINGS
    return Action(
        name=name,
        description=description,
        schema={"type": "object", "properties": properties, "additionalProperties": False},
        risk=Risk.LOW if is_reading else Risk.WRITE,
        idempotent=is_reading,
        expected_s=0.1,
        cancellable=name == LEASE,
        tool=_TOOL_HINTS.get(name, ToolHints(listing="on_request")),
        returns=_RETURNS[name],
        details=_DETAILS.get(name, ""),
    )


def _seconds(description: str, maximum: float) -> dict[str, Any]:
    return {"type": "number", "minimum": 0, "maximum": maximum, "default": 0, "unit": "s", "description": description}


def _command(name: str, action: declared.Action, profile: declared.Profile) -> Action:
    """Build the action for one of a profile's commands, with the arguments that the controller adds."""
    properties = {key: _schema(argument) for key, argument in action.args.items()}
    required = [key for key, argument in action.args.items() if argument.default is None]
    example = {key: _example(action.args[key]) for key in required}
    if action.motion:
        properties["for_s"] = _seconds("Move for so long, then stop. Give this or a lease.", profile.max_for_s)
        properties["lease"] = {"type": "string", "pattern": "^[0-9a-f]{1,64}$", "description": f"From {LEASE}."}
        example |= {"for_s": min(1, profile.max_for_s)} if profile.max_for_s else {"lease": "65eacf3a7b2c1d04e9f61a8b3"}
    elif action.max_hold_s:
        properties["hold_s"] = _seconds("If the device is offline, wait so long for it.", action.max_hold_s)
    return Action(
        name=name,
        description=action.description,
        schema=closed_object(*required, **properties),
        example=example,
        risk=Risk(action.risk),
        idempotent=action.idempotent and not action.motion,
        timeout_s=action.time_to_live_s + action.timeout_s + profile.max_for_s * action.motion + _SLACK_S,
        cancellable=True,
        check=partial(_check, action),
    )


def _schema(argument: declared.Argument) -> dict[str, Any]:
    keywords = {
        "type": argument.type,
        "minimum": argument.min,
        "maximum": argument.max,
        "enum": argument.one_of,
        "maxLength": argument.max_length,
        "default": argument.default,
        "unit": argument.unit or None,
        "description": (argument.description + (f" In {argument.unit}." if argument.unit else "")).strip() or None,
    }
    return {key: value for key, value in keywords.items() if value is not None}


def _example(argument: declared.Argument) -> Any:
    if argument.one_of:
        return argument.one_of[0]
    if argument.type in ("number", "integer"):
        return sorted([argument.min or 0, 0, argument.max or 0])[1]
    return "" if argument.type == "string" else False


def _check(action: declared.Action, args: Mapping[str, Any]) -> None:
    if action.motion and bool(args["for_s"]) == ("lease" in args):
        raise ValueError("motion needs either for_s, the seconds for which to move, or a lease")
    action.accept({key: args[key] for key in action.args})
