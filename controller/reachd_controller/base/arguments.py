"""Parses a request's arguments once, strictly, and then freezes them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Self, TypeVar

from reachd import Denied, _arguments
from reachd_controller.base.errors import Code, Refusal

T = TypeVar("T")

canonical = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=dict
).encode


@dataclass(frozen=True, slots=True)
class Arguments:
    """A request's arguments, as a deeply immutable `value` and as canonical JSON `text`."""

    value: Mapping[str, Any]
    text: str

    @classmethod
    def freeze(cls, parsed: dict[str, Any]) -> Self:
        return cls(_frozen(parsed), canonical(parsed))


def parse(text: str) -> dict[str, Any]:
    """Decode a JSON object and check its values. Raises `Refusal` if either step fails."""
    return _refusing(_arguments.parse, text)


def decode(text: str) -> dict[str, Any]:
    """Decode a JSON object. Unlike `parse`, this does not check its values."""
    return _refusing(_arguments.decode, text)


def check_values(value: Any) -> None:
    """Raise `Refusal` if decoded arguments are nested too deeply, or hold a value that cannot be stored."""
    _refusing(_arguments.check_values, value)


def _refusing(step: Callable[[Any], T], given: Any) -> T:
    try:
        return step(given)
    except Denied as denial:
        raise Refusal(Code.INVALID_ARGUMENTS, denial.message) from None


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return MappingProxyType({key: _frozen(member) for key, member in value.items()})
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
