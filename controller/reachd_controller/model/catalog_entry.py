"""A catalog entry is one action on one target, with all that the configuration says about it."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self, TypeVar

import jsonschema_rs

from reachd_adapters import Action, Inverse, Target
from reachd_adapters.blobs import is_reference
from reachd_controller.base.arguments import Arguments, canonical
from reachd_controller.base.errors import Code, Refusal, shown, suggest
from reachd_controller.config.config import Config
from reachd_controller.config.guards import ActionSettings, Mask, TargetSettings, mask_place
from reachd_controller.model.handling import Guard, Handling
from reachd_controller.policy import globs
from reachd_controller.policy.decide import PolicyQuery
from reachd_controller.policy.rules import Policy, Rule

CONTROLLER = "controller"
"""The target of the administrative actions."""
_MAX_SCHEMA_MESSAGE = 300
_MIN_TIMEOUT_S = 10.0
_MAX_VALIDATORS = 512
_NO_MASK, _USUAL_ACTION, _USUAL_TARGET = Mask(), ActionSettings(), TargetSettings()
SettingsT = TypeVar("SettingsT", ActionSettings, TargetSettings)


def defaults_of(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return the default of each top-level property of a schema that has one."""
    own = schema.get("properties", {})
    return {name: rule["default"] for name, rule in own.items() if isinstance(rule, dict) and "default" in rule}


def validator_of(action: Action) -> jsonschema_rs.Validator:
    """Return a validator for the action's schema. Raises `ValueError` if the schema is invalid."""
    return _compiled(json.dumps(action.schema, default=dict))


@lru_cache(_MAX_VALIDATORS)
def _compiled(schema: str) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(
        json.loads(schema), offline=True, pattern_options=jsonschema_rs.RegexOptions(), mask="the value"
    )


def describe_action(action: Action) -> dict[str, Any]:
    """Return the JSON description of an action, as listings and the catalog's export show it."""
    return {
        "description": action.description,
        "risk": action.risk.value,
        "idempotent": action.idempotent,
        "expected_s": action.expected_s,
        "schema": action.schema,
        "example": action.example,
    }


class OutputSetting(NamedTuple):
    """What a command does to one output of a device."""

    channel: str
    """The output's channel, as JSON. It is `null` if the action has only one output."""
    is_safe: bool


class CatalogEntry:
    """One action on one target. A feature subclasses it if handling a call depends on the call's arguments."""

    def __init__(
        self,
        config: Config,
        feature: str,
        target: Target,
        action: Action,
        handling: Handling,
        children: Sequence["CatalogEntry"] = (),
        validator: jsonschema_rs.Validator | None = None,
    ) -> None:
        """`feature` names the feature that carries it out. `children` are all the entries that its tasks may call."""
        self.feature = feature
        self.target = target
        self.action = action
        self.handling = handling.for_stop() if action.stops else handling
        self.children = children
        self.height: int = 1 + max(child.height for child in children) if children else 0
        """How many levels of child tasks can be below one of its tasks."""
        self.properties: Mapping[str, Any] = action.schema.get("properties", {})
        self.defaults = defaults_of(action.schema)
        self._validator = validator or validator_of(action)

        self.mask = _NO_MASK
        self.masks: dict[str, Mask] = {}
        """The masks that `mask` is the union of, by their places in the configuration."""
        self.settings = self._merge_settings(_USUAL_ACTION, "actions", config.actions, action.name)
        self.target_settings = self._merge_settings(_USUAL_TARGET, "targets", config.targets, target.name)
        self.timeout_s = self.settings.timeout_s or action.timeout_s or max(_MIN_TIMEOUT_S, 5 * action.expected_s)
        summary, inverse = self.settings.summary, self.settings.inverse
        is_chosen = summary.fields or not action.summary_fields
        self.summary = summary if is_chosen else summary.model_copy(update={"fields": [*action.summary_fields]})
        self.inverse = Inverse(inverse.action, inverse.args, inverse.target) if inverse else action.inverse

    @cached_property
    def definition(self) -> str:
        """A digest of what would run. An approval holds only while it stays the same."""
        children = [child.definition for child in self.children]
        what = [self.describe(), self.target.labels, self.target.identity, children]
        return hashlib.sha256(canonical(what).encode()).hexdigest()[:32]

    @property
    def is_administration(self) -> bool:
        return self.target.name == CONTROLLER

    @property
    def is_parent(self) -> bool:
        """Whether its tasks do their work through child tasks."""
        return self.height > 0

    def is_exempt_from(self, guard: Guard) -> bool:
        return guard in self.handling.exempt_from

    def bind(self, catalog: Any, args: Arguments) -> tuple[Self, Arguments]:
        """Return the entry and the arguments for one call, with `handling.filled_argument` worked out.

        Policy decides on what this returns, never on what it was given. Raises `Refusal`.
        """
        return self, args

    def child_approval_rules(self, policy: Policy, query: PolicyQuery) -> Sequence[Rule]:
        """Return the rules that ask for approval of this call's children, so that one approval can cover them all."""
        return ()

    def max_queued_s(self, args: Mapping[str, Any]) -> float | None:
        """Return how long a call may wait in its queue, or None if there is no limit."""
        return None

    def is_held(self, args_json: str) -> bool:
        """Return whether a call with these arguments waits in its queue while its target is offline."""
        return False

    def output_set_by(self, args: Mapping[str, Any]) -> OutputSetting | None:
        """Return the output of a device that a call with these arguments sets, if it sets one."""
        return None

    def sets_safe_value(self, args: Mapping[str, Any]) -> bool:
        """Return whether the call only sets safe values, which no breaker, rate limit or budget refuses."""
        setting = self.output_set_by(args)
        return setting is not None and setting.is_safe

    def keeps_on_halt(self, channel: str) -> bool:
        """Return whether the device's profile exempts this output from halts."""
        return False

    def _merge_settings(
        self, settings: SettingsT, section: str, entries: Mapping[str, SettingsT], name: str
    ) -> SettingsT:
        """Return the settings for `name`, and add their masks to this entry's.

        Wildcards apply in the file's order, and the exact name last. No wildcard applies to administration.
        """
        wildcards: list[str] = [pattern for pattern in entries if "*" in pattern]
        for pattern in [*wildcards, name] if name in entries else wildcards:
            if pattern == name or (globs.matches(pattern, name) and not self.is_administration):
                entry = entries[pattern]
                settings = settings.model_copy(update={key: getattr(entry, key) for key in entry.model_fields_set})
                if entry.mask.fields or entry.mask.detect:
                    self._add_mask(entry.mask, mask_place(section, pattern))
        return settings

    def _add_mask(self, mask: Mask, place: str) -> None:
        """Add a mask to this entry and to all that it may call, because a caller can read its tasks' children."""
        if self.action.name not in mask.exempt and self.target.name not in mask.exempt:
            self.masks[place] = mask
            self.mask = Mask.union([self.mask, mask])
            for child in self.children:
                child._add_mask(mask, place)

    def accept(self, parsed: Mapping[str, Any]) -> Arguments:
        """Return the arguments with their defaults filled in, validated and frozen. Raises `Refusal`."""
        filled = {**self.defaults, **parsed}
        if not self._validator.is_valid(filled) and not self._validator.is_valid(inline := self._emptied(filled)):
            raise self._invalid(self._fault(inline))
        arguments = Arguments.freeze(filled)
        if self.action.check:
            try:
                self.action.check(arguments.value)
            except ValueError as error:
                raise self._invalid(f"{error}.") from None
        return arguments

    def streamed_places(self, args: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
        """Yield the object and the key of each value that the adapter can read as a stream."""
        for name, _, members in (each.partition(".") for each in self.action.streamed_arguments):
            if members and isinstance(args.get(name), dict):
                yield from ((args[name], key) for key in args[name])
            elif not members and name in args:
                yield args, name

    def _emptied(self, args: dict[str, Any]) -> dict[str, Any]:
        """Return a copy in which each streamed blob is an empty string, since no schema knows of references."""
        copy = {name: dict(value) if isinstance(value, dict) else value for name, value in args.items()}
        for holder, key in self.streamed_places(copy):
            if is_reference(holder[key]):
                holder[key] = ""
        return copy

    def unknown_argument(self, given: Mapping[str, Any]) -> str | None:
        """Return an error message if the action does not accept one of these arguments, or else None."""
        unknown = given.keys() - self.properties.keys()
        if unknown and self.action.schema.get("additionalProperties") is False:
            return f"there is no argument {shown(min(unknown))}. {suggest(min(unknown), self.properties)}"
        return None

    def _fault(self, filled: dict[str, Any]) -> str:
        if unknown := self.unknown_argument(filled):
            return unknown
        return self._describe(next(self._validator.iter_errors(filled)))

    def partial_args_error(self, some: dict[str, Any]) -> str | None:
        """Return an error message if one of these arguments is invalid whatever the others will be, or else None."""
        return next((self._describe(error) for error in self._validator.iter_errors(some) if error.instance_path), None)

    def _describe(self, error: jsonschema_rs.ValidationError) -> str:
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AnyOf):  # Its own message has no cause.
            return self._describe(min(error.kind.context, key=len)[0])
        message = error.message[:_MAX_SCHEMA_MESSAGE]
        if not error.instance_path:
            return f"{message}."
        where = shown(".".join(map(str, error.instance_path))).strip("'")
        return f"{where} is {shown(error.instance)}, and {message}."

    def _invalid(self, fault: str) -> Refusal:
        return Refusal(
            Code.INVALID_ARGUMENTS, f"Invalid arguments for {self.action.name} on {self.target.name}: {fault}"
        )

    def describe(self) -> dict[str, Any]:
        return describe_action(self.action)
