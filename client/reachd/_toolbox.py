"""A caller's actions as tools for a model."""

import builtins  # In these classes, `list` is a method.
from collections.abc import Mapping
from typing import Any

from reachd._steps import AsyncPerform, Perform
from reachd._tool_forms import Form
from reachd._tool_results import ToolResult
from reachd._tool_schemas import Tool
from reachd._tool_script import ToolScript

Arguments = str | Mapping[str, Any] | None


class Toolbox:
    """From `Client.tools`. A refusal or a model's mistake never raises: it is an answer that the model can act on."""

    def __init__(self, script: ToolScript, perform: Perform) -> None:
        self._script = script
        self._perform = perform

    def definitions(self, form: Form) -> builtins.list[dict[str, Any]]:
        """For a request's `tools`, as policy stands now."""
        return self._perform(self._script.definitions(form))

    def execute(self, tool_call: Any, *, request_id: str | None = None) -> dict[str, Any]:
        """Takes a call in any of the forms, as an object or its JSON, and returns the answer in the same form."""
        return self._perform(self._script.execute(tool_call, request_id))

    def call(
        self, name: str, arguments: Arguments = None, *, request_id: str | None = None, trace_id: str | None = None
    ) -> ToolResult:
        """For any other framework. `arguments` may be the model's JSON text."""
        return self._perform(self._script.call(name, arguments, request_id, trace_id))

    def list(self) -> builtins.list[Tool]:
        return self._perform(self._script.tools())


class AsyncToolbox:
    """From `AsyncClient.tools`: a `Toolbox`, awaited."""

    def __init__(self, script: ToolScript, perform: AsyncPerform) -> None:
        self._script = script
        self._perform = perform

    async def definitions(self, form: Form) -> builtins.list[dict[str, Any]]:
        return await self._perform(self._script.definitions(form))

    async def execute(self, tool_call: Any, *, request_id: str | None = None) -> dict[str, Any]:
        return await self._perform(self._script.execute(tool_call, request_id))

    async def call(
        self, name: str, arguments: Arguments = None, *, request_id: str | None = None, trace_id: str | None = None
    ) -> ToolResult:
        return await self._perform(self._script.call(name, arguments, request_id, trace_id))

    async def list(self) -> builtins.list[Tool]:
        return await self._perform(self._script.tools())
