"""Turns actions into a model's tools: one for each action, over all its targets, with policy's bounds in its schema.

The schema is the narrowest simple one that admits everything that some rule grants. It is advice; the gate decides.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from reachd._portable_schemas import COMBINATORS, Schema, portable, resolve_ref
from reachd._values import Action

# These actions need a stream, a sandbox's proxy, a secret or a renewal every few seconds. A model moves a device with
# `for_s`.
NOT_FOR_MODELS = frozenset(
    {
        "workspace.terminal",
        "workspace.forward",
        "workspace.preview",
        "workspace.close_preview",
        "files.upload",
        "files.download",
        "network.connect",
        "device.lease",
        "callback.send",
        "workers.register",
    }
)
_HIDDEN_ARGUMENTS = {"workspace.run": "stream", "workspace.exec": "stream"}
_MAX_NAME_CHARACTERS = 64
_MAX_TARGETS, _MAX_DESCRIBED_TARGETS = 200, 12
_MAX_POLICY_CHARACTERS = 600
_MAX_DOCUMENTED_CHARACTERS = 1024
_TOP_LEVEL_FORBIDDEN = (*COMBINATORS, "not", "enum", "const")
_MAX_BRANCH_DEPTH = 4
_LOWER, _UPPER = ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


@dataclass(frozen=True, kw_only=True)
class Tool:
    """A tool for a model, in no vendor's format: its name, description and JSON Schema."""

    name: str
    description: str
    schema: dict[str, Any]
    action: str | None = None
    """The action that the tool calls, or None for the built-in tools that wait for, read and cancel a task."""
    risk: str = "low"
    idempotent: bool = True
    _target_key: str | None = field(default="target", repr=False)
    _default_target: str | None = field(default=None, repr=False)
    _real_names: Mapping[str, str] = field(default_factory=dict, repr=False)


def build_tools(actions: Iterable[Action], taken: Iterable[str]) -> list[Tool]:
    """Return one tool for each action name. A name that is too long, ambiguous or `taken` gets a hash as a suffix."""
    by_name: dict[str, list[Action]] = {}
    for action in actions:
        if action.name not in NOT_FOR_MODELS:
            by_name.setdefault(action.name, []).append(action)
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in by_name}
    uses = Counter([*plain.values(), *taken])
    for name, tool_name in plain.items():
        if uses[tool_name] > 1 or len(tool_name) > _MAX_NAME_CHARACTERS:
            plain[name] = f"{tool_name[: _MAX_NAME_CHARACTERS - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return [_build_tool(plain[name], entries) for name, entries in by_name.items()]


def _with_documentation(description: str, action: Action) -> str:
    """Add the first paragraph about the action's result, and as many about its limits as keep the description short."""
    result = _paragraphs(f"Result: {action.returns}")[:1] if action.returns else []
    for paragraphs in (result, _paragraphs(action.details)):
        for paragraph in paragraphs:
            if len(longer := f"{description}\n\n{paragraph}") > _MAX_DOCUMENTED_CHARACTERS:
                break
            description = longer
    return description


def _paragraphs(text: str) -> list[str]:
    """Split Markdown at its blank lines, but keep a paragraph that ends with a colon with the list that follows it."""
    return re.split(r"(?<!:)\n\n", text.strip()) if text else []


def _build_tool(name: str, entries: Sequence[Action]) -> Tool:
    """Build the tool for one action, from its entries for each target."""
    first, targets = entries[0], [entry.target for entry in entries]
    variants = _distinct((entry.schema, grant.bounds) for entry in entries for grant in entry.grants)
    schema = _union([_bounded(_flattened(schema, schema), bounds) for schema, bounds in variants])
    properties = {key: rules for key, rules in schema.get("properties", {}).items() if _is_for_models(first, key)}
    required = [key for key in schema.get("required", ()) if key in properties]
    if "lease" in first.schema.get("properties", {}) and "lease" not in properties:
        properties["for_s"] = _without(properties["for_s"], "default") | {"description": "Move for so many seconds."}
        required = list(dict.fromkeys([*required, "for_s"]))

    default_target = (
        targets[0] if len(targets) == 1 else "python" if "python" in targets and _is_sandbox(first) else None
    )
    key = "target" if "target" not in properties else "on_target" if len(targets) > 1 else None
    if key:
        is_within = "workspace" in properties and len(targets) > 1 and _is_sandbox(first)
        properties = {key: _target_schema(entries, None if is_within else default_target, is_within), **properties}
        required = required if default_target and not is_within else [key, *required]
    schema, real_names = portable(schema | {"type": "object", "properties": properties, "required": required})
    description = " ".join([first.description, *_conditions_in_words(entries), *_policy_in_words(entries)])
    return Tool(
        name=name,
        description=_with_documentation(description, first),
        schema=schema,
        action=first.name,
        risk=max((entry.risk for entry in entries), key=["low", "write", "dangerous"].index),
        idempotent=all(entry.idempotent for entry in entries),
        _target_key=key,
        _default_target=default_target,
        _real_names=real_names,
    )


def _flattened(schema: Any, root: Schema, depth: int = 0) -> Schema:
    """Return one object's schema with the properties of all its branches, since vendors refuse branches at the top."""
    if not isinstance(schema, dict) or depth > _MAX_BRANCH_DEPTH:
        return {}
    if not schema.keys() & {*_TOP_LEVEL_FORBIDDEN, "$ref"}:
        return schema
    parts = [_flattened(each, root, depth + 1) for each in (resolve_ref(schema, root), *schema.get("allOf", ()))]
    for keyword in ("anyOf", "oneOf"):
        if branches := schema.get(keyword):
            parts.append(_union([_with_enums(_flattened(each, root, depth + 1)) for each in branches]))
    flat = {keyword: rules for keyword, rules in schema.items() if keyword not in (*_TOP_LEVEL_FORBIDDEN, "$ref")}
    properties, required = dict(flat.get("properties", {})), list(flat.get("required", ()))
    for part in parts:
        properties |= {name: rules for name, rules in part.get("properties", {}).items() if not properties.get(name)}
        required += part.get("required", ())
    return flat | {"properties": properties, "required": list(dict.fromkeys(required))}


def _with_enums(branch: Schema) -> Schema:
    """Write each constant property as an `enum`, so that the values which tell branches apart are all kept."""
    constants = {
        name: _without(rules, "const") | {"enum": [rules["const"]]}
        for name, rules in branch.get("properties", {}).items()
        if isinstance(rules, dict) and "const" in rules
    }
    return branch | {"properties": branch.get("properties", {}) | constants}


def _conditions_in_words(entries: Sequence[Action]) -> list[str]:
    """Quote what `_flattened` takes out of the schema, if all the targets share it."""
    shared = _distinct(
        {key: entry.schema[key] for key in _TOP_LEVEL_FORBIDDEN if key in entry.schema} for entry in entries
    )
    if len(shared) > 1 or not shared[0]:
        return []
    text = json.dumps(shared[0], ensure_ascii=False)
    cut = "..." if len(text) > _MAX_POLICY_CHARACTERS else "."
    return [f"The arguments must also fit {text[:_MAX_POLICY_CHARACTERS]}{cut}"]


def _is_sandbox(action: Action) -> bool:
    return action.labels.get("kind") in ("sandbox", "route")


def _is_for_models(action: Action, argument: str) -> bool:
    is_a_lease = (
        argument == "lease" and action.labels.get("kind") == "device" and "for_s" in action.schema["properties"]
    )
    return not is_a_lease and _HIDDEN_ARGUMENTS.get(action.name) != argument


def _target_schema(entries: Sequence[Action], default_target: str | None, is_in_a_workspace: bool) -> Schema:
    described = [f"{entry.target}: {entry.target_description}" for entry in entries if entry.target_description]
    about = " ".join(described) if 0 < len(described) <= _MAX_DESCRIBED_TARGETS else "What to act on."
    names = [entry.target for entry in entries]
    return {
        "type": "string",
        "description": "The one that the workspace was created on." if is_in_a_workspace else about,
        **({"enum": names} if len(names) <= _MAX_TARGETS else {"examples": names[:_MAX_DESCRIBED_TARGETS]}),
        **({"default": default_target} if default_target else {}),
    }


def _policy_in_words(entries: Sequence[Action]) -> list[str]:
    """Describe what a schema cannot: what needs approval, bounds on paths and hosts, and how targets differ."""
    groups: dict[tuple[bool, str], list[str]] = {}
    for entry in entries:
        for grant in entry.grants:
            bounds = json.dumps(grant.bounds, ensure_ascii=False) if grant.bounds else ""
            groups.setdefault((grant.needs_approval, bounds), []).append(entry.target)
    sentences = []
    for (waits, bounds), targets in sorted(groups.items()):
        some = list(dict.fromkeys(targets))
        where = "" if len(some) == len(entries) else f" on {', '.join(some[:5])}{' and others' * (len(some) > 5)}"
        if waits or bounds or (where and len(groups) > 1):
            sentences.append(f"{'Waits for approval' if waits else 'Allowed'}{where}{bounds and f' with {bounds}'}.")
    text = " ".join(sentences)
    return [text if len(text) <= _MAX_POLICY_CHARACTERS else f"{text[:_MAX_POLICY_CHARACTERS]}..."] if text else []


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({json.dumps(value, sort_keys=True): value for value in values}.values())


def _without(schema: Schema, key: str) -> Schema:
    return {name: rule for name, rule in schema.items() if name != key}


def _bounded(schema: Schema, bounds: Mapping[str, Any]) -> Schema:
    """Return the schema narrowed by a rule's bounds, which are keyed by dotted argument paths."""
    for name, bound in bounds.items():
        schema = _narrowed(schema, name.split("."), bound)
    return schema


def _narrowed(schema: Any, path: Sequence[str], bound: Mapping[str, Any]) -> Any:
    """Return the schema with one bound applied to the argument at `path`."""
    if not isinstance(schema, dict):
        return schema
    if "items" in schema:
        return schema | {"items": _narrowed(schema["items"], path, bound)}
    if not path:
        return _within(schema, bound)
    if not isinstance(own := schema.get("properties", {}).get(path[0]), dict):
        return schema
    own = _narrowed(own, path[1:], bound)
    # Leaving out a bounded argument does not satisfy a rule, so it is required unless it has a default.
    required = [*schema.get("required", ()), *([] if "default" in own else path[:1])]
    return schema | {"properties": schema["properties"] | {path[0]: own}, "required": list(dict.fromkeys(required))}


def _within(schema: Schema, bound: Mapping[str, Any]) -> Schema:
    """Return one value's schema with a bound applied, and without a default that the bound excludes."""
    schema = dict(schema)
    for written, key, tighter in (("min", "minimum", max), ("max", "maximum", min), ("max_length", "maxLength", min)):
        if written in bound:
            schema[key] = tighter(bound[written], schema.get(key, bound[written]))
    if "one_of" in bound:
        schema["enum"] = [value for value in bound["one_of"] if value in schema.get("enum", [value])]
    default: Any = schema.get("default")
    fits = default in schema.get("enum", [default]) and (
        type(default) not in (int, float) or schema.get("minimum", default) <= default <= schema.get("maximum", default)
    )
    return schema if fits else _without(schema, "default")


def _union(schemas: Sequence[Any]) -> Any:
    """Return a schema that admits everything that any of these admits.

    A keyword that they do not share is dropped, which can only admit more.
    """
    schemas = _distinct(schemas)
    if len(schemas) == 1 or not all(isinstance(schema, dict) for schema in schemas):
        return schemas[0] if len(schemas) == 1 else {}
    union: Schema = {}
    for key in dict.fromkeys(key for schema in schemas for key in schema):
        rules = [schema[key] for schema in schemas if key in schema]
        if key in ("properties", "$defs"):
            names = dict.fromkeys(name for each in rules for name in each)
            union[key] = {name: _union([each[name] for each in rules if name in each]) for name in names}
        elif key == "description":
            union[key] = " Or: ".join(_distinct(rules)[:3])
        elif len(rules) == len(schemas):
            union |= _widest(key, rules)
    return union


def _widest(key: str, rules: Sequence[Any]) -> Schema:
    """Return the loosest of the values that several schemas give one keyword, or nothing if they cannot be merged."""
    if key in _LOWER or key in _UPPER:
        return {key: min(rules) if key in _LOWER else max(rules)}
    if key == "enum":
        return {key: _distinct(value for values in rules for value in values)}
    if key == "required":
        return {key: [name for name in rules[0] if all(name in each for each in rules)]}
    if key == "items":
        return {key: _union(rules)}
    return {key: rules[0]} if len(_distinct(rules)) == 1 else {}
