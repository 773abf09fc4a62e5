"""Parses a request's arguments strictly, for the controller and for the `reach` command."""

import json
import math
import re
from collections import Counter
from typing import Any, NoReturn

from reachd._errors import Denied

MAX_DEPTH = 32
MAX_VALUES = 100_000
_MAX_QUOTED_CHARACTERS = 80
_SLICE_CHARACTERS = 256 * 1024
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse(text: str) -> dict[str, Any]:
    """Decode a JSON object and check its values. Raises `Denied` if either step fails."""
    parsed = decode(text)
    check_values(parsed)
    return parsed


def decode(text: str) -> dict[str, Any]:
    """Decode a JSON object. Unlike `parse`, this does not check its values."""
    if len(text) > MAX_VALUES:
        _count_values(text)
    try:
        parsed = _DECODER.decode(text or "{}")
    except RecursionError:
        _refuse(f"are nested more than {MAX_DEPTH} deep")
    except ValueError as error:
        _refuse(f"are not JSON: {error}")
    if not isinstance(parsed, dict):
        _refuse("must be a JSON object")
    return parsed


def _refuse(why: str) -> NoReturn:
    raise Denied("invalid_arguments", f"The arguments {why}.") from None


def _count_values(text: str) -> None:
    """Refuse a text with too many values before it is parsed. Megabytes of brackets would become gigabytes of lists."""
    if _count(text, ",[{") <= MAX_VALUES and _count(text, '"') < 4 * MAX_VALUES:  # Much quicker than the pattern.
        return
    structure, strings = _STRING.subn("", text, count=2 * MAX_VALUES)
    if strings == 2 * MAX_VALUES or _count(structure, ",[{") > MAX_VALUES:
        _refuse(f"hold more than {MAX_VALUES} values")


def _count(text: str, characters: str) -> int:
    """Count these characters a slice at a time, so that other threads get their turn.

    `find` is many times quicker than `count`, and rules out most slices of a large file.
    """
    return sum(
        text.count(character, start, start + _SLICE_CHARACTERS)
        for start in range(0, len(text), _SLICE_CHARACTERS)
        for character in characters
        if text.find(character, start, start + _SLICE_CHARACTERS) >= 0
    )


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        _refuse(f"have the key {_quoted(repeated)} twice")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def check_values(value: Any, path: tuple[str | int, ...] = ()) -> None:
    """Raise `Denied` if decoded arguments are nested too deeply, or hold a value that cannot be stored."""
    if len(path) > MAX_DEPTH:
        _refuse(f"are nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        for key, member in value.items():
            check_values(key, path)
            check_values(member, (*path, key))
    elif isinstance(value, list):
        for index, element in enumerate(value):
            check_values(element, (*path, index))
    elif fault := _fault(value):
        _refuse(f"hold {fault}" + (f" at {_quoted('.'.join(map(str, path)))}" if path else ""))


def _fault(value: object) -> str | None:
    if isinstance(value, str):
        if "\0" in value:
            return "a NUL character"
        return None if value.isascii() or not _SURROGATE.search(value) else "half of a surrogate pair"
    if isinstance(value, float):
        return None if math.isfinite(value) else "NaN or an infinite number"
    return "an integer beyond 64 bits" if isinstance(value, int) and not -(2**63) <= value < 2**64 else None


def _quoted(key: str) -> str:
    text = repr(key[:_MAX_QUOTED_CHARACTERS])
    return text if len(text) <= _MAX_QUOTED_CHARACTERS else text[:_MAX_QUOTED_CHARACTERS] + "..."
