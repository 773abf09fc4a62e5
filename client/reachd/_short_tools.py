"""Shortens a tool for a model's list. The short schema only leaves things out, and the gate checks the exact one."""

from dataclasses import replace
from typing import Any

from reachd._tool_schemas import Tool

_SIZE_LIMITS = ("maxItems", "maxProperties", "maxLength")
_LARGE_SIZE, _LARGE_NUMBER = 1000, 10**9
_IMPLIED: dict[str, list[Any]] = {
    "minLength": [1],
    "minItems": [1],
    "default": ["", [], {}, False],
    "required": [[]],
    "description": [""],
}


def shortened(tool: Tool) -> Tool:
    """Return the tool without its documentation, its rare arguments, and the keywords that tell a model little.

    The schema admits other properties, so that a client which validates calls still lets the rare ones through.
    """
    required = tool.schema.get("required", ())
    properties = {
        name: _trimmed(rules)
        for name, rules in tool.schema.get("properties", {}).items()
        if name in required or name not in tool._rare_arguments
    }
    schema = _trimmed(tool.schema) | {"properties": properties}
    if schema.get("additionalProperties") is False:
        del schema["additionalProperties"]
    return replace(tool, description=tool._short_description or tool.description, schema=schema)


def _trimmed(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == ["string", "object"] and schema.get("required") == ["base64"]:
        schema = {"type": "string", "description": schema.get("description", "")}  # A model should never write base64.
    if isinstance(schema.get("description"), str):
        schema = schema | {"description": schema["description"].replace(', or {"base64": "..."}', "")}
    return {
        keyword: _trimmed(rule) if keyword in ("items", "additionalProperties") else rule
        for keyword, rule in schema.items()
        if not _tells_little(keyword, rule)
    }


def _tells_little(keyword: str, rule: Any) -> bool:
    if keyword in _SIZE_LIMITS or keyword == "maximum":
        return isinstance(rule, int | float) and rule >= (_LARGE_NUMBER if keyword == "maximum" else _LARGE_SIZE)
    return any(type(rule) is type(value) and rule == value for value in _IMPLIED.get(keyword, ()))
