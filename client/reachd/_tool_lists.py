"""Keeps a request within OpenAI's limit on tools. Those that do not fit are found and called through two others."""

import re
from collections.abc import Sequence
from typing import Any

from reachd._tool_schemas import Tool

MAX_OPENAI_TOOLS = 128
MAX_FOUND = 5

FIND = Tool(
    name="reach_find_tools",
    description="There are more tools than are listed here. Search all of them, and get their names and schemas.",
    schema={
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "A few words of a tool's name or purpose. Empty for all."},
            "offset": {"type": "integer", "minimum": 0},
        },
        "required": ["query"],
        "additionalProperties": False,
    },
)
CALL = Tool(
    name="reach_call_tool",
    description=f"Call a tool that {FIND.name} has found.",
    schema={
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "arguments": {"type": "string", "description": "A JSON object that fits the tool's schema, as text."},
        },
        "required": ["name", "arguments"],
        "additionalProperties": False,
    },
)


def within_openai_limit(tools: Sequence[Tool]) -> list[Tool]:
    """Return all the tools if they fit. Otherwise replace the last actions with `FIND` and `CALL`."""
    if len(tools) <= MAX_OPENAI_TOOLS:
        return list(tools)
    always = [*(tool for tool in tools if not tool.action), FIND, CALL]
    return [tool for tool in tools if tool.action][: MAX_OPENAI_TOOLS - len(always)] + always


def find(tools: Sequence[Tool], query: str, offset: int) -> dict[str, Any]:
    """Return a page of the tools that have any of the query's words. A word counts double in a tool's name."""
    words = set(re.findall(r"[^\W_]+", query[:1000].casefold()))

    def score(tool: Tool) -> int:
        name, description = tool.name.casefold(), tool.description.casefold()
        return sum(2 * (word in name) + (word in description) for word in words)

    found = sorted((tool for tool in tools if score(tool) or not words), key=score, reverse=True)
    page = found[offset : offset + MAX_FOUND]
    return {
        "tools": [{"name": tool.name, "description": tool.description, "schema": tool.schema} for tool in page],
        "total": len(found),
        "next_offset": offset + MAX_FOUND if offset + MAX_FOUND < len(found) else None,
    }
