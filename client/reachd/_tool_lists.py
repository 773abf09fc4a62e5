"""Chooses the tools that a model is sent with each request. It finds and calls the rest through two others."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from reachd._short_tools import shortened
from reachd._tool_schemas import Tool

MAX_TOOLS = 128
"""OpenAI refuses a request with more, and so do the MCP clients that use its models."""
MAX_FULL_CHARACTERS = 12_000
"""Tools whose descriptions and schemas are no longer than this, all together, are listed as they are."""
MAX_FOUND = 5
_MAX_NAMES_CHARACTERS = 800

FIND = Tool(
    name="reach_find_tools",
    description="Get any tool's full description and all its arguments, by name or purpose.",
    schema={
        "type": "object",
        "properties": {"query": {"type": "string"}, "offset": {"type": "integer", "minimum": 0}},
        "required": ["query"],
    },
)
CALL = Tool(
    name="reach_call_tool",
    description=f"Call a tool that {FIND.name} has found.",
    schema={
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "string", "description": "A JSON object."}},
        "required": ["name", "arguments"],
    },
    risk="dangerous",  # It can call any tool.
    idempotent=False,
    read_only=False,
    destructive=True,
)


def offered(tools: Sequence[Tool], *, were_chosen: bool) -> list[Tool]:
    """Return the list to send to a model. Tools that `were_chosen` by the user are left out only past `MAX_TOOLS`."""
    is_full = were_chosen or _size(tools) <= MAX_FULL_CHARACTERS
    if is_full and len(tools) <= MAX_TOOLS:
        return list(tools)
    wanted = [tool for tool in tools if is_full or tool._hints.listing != "on_request"]
    by_priority = sorted(wanted, key=lambda tool: (tool.action is not None, tool._hints.listing != "first"))
    kept = {tool.name for tool in by_priority[: MAX_TOOLS - 2]}
    listed = [tool if is_full else shortened(tool) for tool in tools if tool.name in kept]
    return [*listed, _naming([tool.name for tool in tools if tool.name not in kept]), CALL]


def _size(tools: Sequence[Tool]) -> int:
    return len(json.dumps([(tool.name, tool.description, tool.schema) for tool in tools]))


def _naming(unlisted: Sequence[str]) -> Tool:
    """Return `FIND`, with the names of the tools that are not listed, or with their prefixes if they are many."""
    if not unlisted:
        return FIND
    names = " ".join(unlisted)
    if len(names) > _MAX_NAMES_CHARACTERS:
        names = " ".join(dict.fromkeys(re.sub("_.*", "_*", name) for name in unlisted))
    if len(names) > _MAX_NAMES_CHARACTERS:
        names = f"{names[:_MAX_NAMES_CHARACTERS].rpartition(' ')[0]} and others"
    return replace(FIND, description=f"{FIND.description} {len(unlisted)} more tools are only found here: {names}")


def find(tools: Sequence[Tool], query: str, offset: int) -> dict[str, Any]:
    """Return the tool that the query names, or else a page of those that have any of its words.

    A word counts double in a tool's name. An empty query finds every tool.
    """
    words = set(re.findall(r"[^\W_]+", query[:1000].casefold()))

    def score(tool: Tool) -> int:
        name, description = tool.name.casefold(), tool.description.casefold()
        return sum(2 * (word in name) + (word in description) for word in words)

    named = [tool for tool in tools if query.strip() in (tool.name, tool.action)]
    found = named or sorted((tool for tool in tools if score(tool) or not words), key=score, reverse=True)
    page = found[offset : offset + MAX_FOUND]
    return {
        "tools": [{"name": tool.name, "description": tool.description, "schema": tool.schema} for tool in page],
        "total": len(found),
        "next_offset": offset + MAX_FOUND if offset + MAX_FOUND < len(found) else None,
    }
