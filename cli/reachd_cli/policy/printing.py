"""Formats requests and documents for the policy commands."""

import io
import json
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML

from reachd._escaping import visible

_MAX_ARGUMENT_CHARACTERS = 600


def print_escaped(text: str = "") -> None:
    """Print text with every control character escaped, except newlines."""
    print(visible(text, keep="\n"))


def pluralize(number: int, thing: str) -> str:
    """Return a count with its noun, as in `1 rule` or `2 rules`."""
    return f"{number} {thing}{'s' * (number != 1)}"


def describe_request(request: Mapping[str, Any]) -> str:
    """Describe a request on one line: who calls which action on which target, and with which arguments."""

    def party(name: str, roles: list[str]) -> str:
        return f"{name} ({'role' + 's' * (len(roles) > 1) + ' ' + ', '.join(roles) if roles else 'no role'})"

    user = f" for {party(request['user'], request['user_roles'])}" if "user" in request else ""
    labels = ", ".join(f"{key}={value}" for key, value in request["labels"].items())
    args = json.dumps(request["args"], ensure_ascii=False)
    args = args if len(args) <= _MAX_ARGUMENT_CHARACTERS else f"{args[:_MAX_ARGUMENT_CHARACTERS]}..."
    where = request["target"] + (f" ({labels})" if labels else "")
    priority = f" at priority {request['priority']}" if "priority" in request else ""
    who = party(request["principal"], request["roles"]) + user
    return f"{who} calls {request['action']} on {where} with {args}{priority}"


def as_yaml(document: Mapping[str, Any]) -> str:
    """Return a document as YAML in ASCII, so that text which a caller once sent cannot control a terminal."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.allow_unicode, yaml.width, yaml.sort_base_mapping_type_on_output = False, 120, False  # type: ignore[assignment]
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(json.loads(json.dumps(document)), text)
    return text.getvalue()
