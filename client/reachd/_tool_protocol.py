"""The requests behind a toolbox, written as steps with no I/O.

Without a shared folder it uses only unary RPCs, so that the controller's MCP endpoint can perform the steps itself.
"""

import difflib
import fnmatch
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reachd import _file_links as links
from reachd import _folder_tools as folder_tools
from reachd import _tool_forms as forms
from reachd import _tool_lists as lists
from reachd._client_protocol import MAX_WAIT_S, ClientProtocol
from reachd._errors import Busy, Denied, OutcomeUnknown
from reachd._local_files import StrPath
from reachd._portable_schemas import with_real_names
from reachd._shared_folder import SharedFolder
from reachd._steps import Steps
from reachd._tool_results import ToolResult, as_text, result_from_error, result_from_task
from reachd._tool_schemas import CONNECT, Tool, build_tools
from reachd._values import Action, Task, ToolHints

DEFAULT_WAIT_S = 20.0  # Well within the minute after which many clients give up on a tool.
_MAX_TASK_WAIT_S = 50
_MAX_PAGE_CHARACTERS = 20_000
_TYPES = {"string": (str,), "number": (int, float), "integer": (int,)}


def _task_tool(name: str, description: str, risk: str = "low", **more: dict[str, Any]) -> Tool:
    """Define a built-in tool that takes a `task_id`, and `more` optional properties."""
    properties = {"task_id": {"type": "string"}, **more}
    schema = {"type": "object", "properties": properties, "required": ["task_id"], "additionalProperties": False}
    return Tool(
        name=name, description=description, schema=schema, risk=risk, read_only=risk == "low", destructive=risk != "low"
    )


TASK_TOOLS = [
    _task_tool(
        "task_wait",
        "Wait for a task that is running or awaits approval.",
        timeout_s={"type": "number", "minimum": 0, "maximum": _MAX_TASK_WAIT_S},
    ),
    _task_tool(
        "task_result",
        "Read a page of a task's whole result, if it was shortened or a failure left one.",
        path={"type": "string", "description": "Such as stdout or body.rows."},
        offset={"type": "integer", "minimum": 0, "description": "In elements or characters."},
        limit={"type": "integer", "minimum": 1, "maximum": _MAX_PAGE_CHARACTERS},
    ),
    _task_tool("task_cancel", "Withdraw a task that waits, or stop one that runs.", "write"),
]


class _Known(NamedTuple):
    """The caller's tools, as of one version of its actions."""

    version: str
    tools: dict[str, Tool]
    offered: list[Tool]
    hints: dict[str, ToolHints]
    """The hints of every action that is granted, by its name, whether it is a tool or not."""


class ToolProtocol:
    """The logic of `Toolbox` and `AsyncToolbox`, which describe its methods. It caches the caller's tools."""

    def __init__(
        self,
        protocol: ClientProtocol,
        patterns: Sequence[str] | None = None,
        wait_s: float = DEFAULT_WAIT_S,
        folder: StrPath | None = None,
    ) -> None:
        if isinstance(patterns, str) or not 0 < wait_s <= MAX_WAIT_S:
            raise ValueError(f"`actions` is a list of names or patterns, and wait_s is above 0 and up to {MAX_WAIT_S}.")
        self.protocol = protocol
        self._patterns = patterns
        self._wait_s = wait_s
        self._folder = None if folder is None else SharedFolder(folder)
        self._known = _Known("", {}, [], {})

    def _is_chosen(self, action: str) -> bool:
        return self._patterns is None or any(fnmatch.fnmatchcase(action, pattern) for pattern in self._patterns)

    def tools(self) -> Steps[list[Tool]]:
        yield from self._refresh(self.protocol)
        return list(self._known.tools.values())

    def offered(self) -> Steps[list[Tool]]:
        yield from self._refresh(self.protocol)
        return list(self._known.offered)

    def _refresh(self, protocol: ClientProtocol) -> Steps[None]:
        """Rebuild the cached tools if the caller's actions have changed."""
        version, actions = yield from protocol.actions_since(self._known.version)
        if version != self._known.version:
            tools = self._build(actions)
            offered = lists.offered(tools, were_chosen=self._patterns is not None)
            hints = {action.name: action.tool for action in actions}
            self._known = _Known(version, {tool.name: tool for tool in tools}, offered, hints)

    def _build(self, actions: Sequence[Action]) -> list[Tool]:
        chosen, built_in = [action for action in actions if self._is_chosen(action.name)], TASK_TOOLS
        if self._folder and any(action.name in folder_tools.SCHEMAS for action in chosen):
            chosen, built_in = [*map(folder_tools.for_models, chosen)], [folder_tools.LIST, *built_in]
        taken = [tool.name for tool in (*built_in, lists.FIND, lists.CALL)]
        return [*build_tools(chosen, taken, [action for action in actions if action.name == CONNECT]), *built_in]

    def definitions(self, form: forms.Form) -> Steps[list[dict[str, Any]]]:
        return [forms.definition(tool, form) for tool in (yield from self.offered())]

    def execute(self, tool_call: Any, request_id: str | None) -> Steps[dict[str, Any]]:
        call = forms.read_call(tool_call)
        return forms.answer(call, (yield from self.call(call.name, call.arguments, request_id)))

    def read_link(self, uri: str) -> Steps[links.Content]:
        return links.read(self.protocol, uri, self._wait_s)

    def result_of(self, task: Task) -> ToolResult:
        """Return the answer that describes a task."""
        return result_from_task(task, self._known.hints.get(task.action, ToolHints()).success)

    def call(self, name: Any, arguments: Any, request_id: str | None, trace_id: str | None = None) -> Steps[ToolResult]:
        try:
            args = _parse_arguments(arguments)
            if name == lists.CALL.name:
                name, args = args.get("name"), _parse_arguments(args.get("arguments"))
            protocol = self.protocol.for_arguments(args)
            yield from self._refresh(protocol)
            if name == lists.FIND.name:
                args = _check_arguments(name, lists.FIND.schema, args)
                found = lists.find(list(self._known.tools.values()), args["query"], args.get("offset", 0))
                return ToolResult(text=as_text(found))
            tool = self._known.tools.get(str(name)) or self._unlisted(str(name))
            if self._folder and (tool is folder_tools.LIST or tool.action in folder_tools.SCHEMAS):
                args.pop("target", None)  # The workspace implies it.
                args = _check_arguments(tool.name, folder_tools.SCHEMAS.get(tool.action or "", tool.schema), args)
                traced = protocol.with_context("trace", trace_id) if trace_id else protocol
                return (yield from folder_tools.call(self._folder, traced, tool, args))
            if tool.action is None:
                return (yield from self._call_task_tool(tool, args))
            target = args.pop(tool._target_key, None) if tool._target_key else None
            args = with_real_names(args, tool.schema, tool._real_names)
            options: dict[str, Any] = {"request_id": request_id, "trace_id": trace_id, "wait_s": self._wait_s}
            return self.result_of(
                (yield from protocol.submit(tool.action, target or tool._default_target, args, True, **options))
            )
        except Denied as denial:
            if denial.code == "unauthenticated":  # A model cannot fix a bad token.
                raise
            return result_from_error(self._no_such_tool(str(name)) if denial.code == "unknown_action" else denial, name)
        except (Busy, OutcomeUnknown) as error:
            return result_from_error(error, name)

    def _unlisted(self, name: str) -> Tool:
        """Return the tool for an action's own name, or else a stand-in under the likeliest action name.

        The call then reaches the gate, so that an attempt at something that is not granted is audited.
        """
        if tool := next((tool for tool in self._known.tools.values() if tool.action == name), None):
            return tool
        action = name if "." in name else name.replace("_", ".", 1)
        if not self._is_chosen(action):
            raise self._no_such_tool(name)
        if self._known.hints.get(action, ToolHints()).listing == "never":
            if action in folder_tools.SCHEMAS:
                raise Denied(
                    "bad_settings", f"{name} needs a folder, which your user shares with `reach mcp --folder`."
                )
            raise self._no_such_tool(name)
        return Tool(name=name, description="", schema={}, action=action)

    def _no_such_tool(self, name: str) -> Denied:
        nearest = difflib.get_close_matches(name[:100], self._known.tools, n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        return Denied("unknown_action", f"There is no tool {name[:100]!r}.{hint}")

    def _call_task_tool(self, tool: Tool, args: dict[str, Any]) -> Steps[ToolResult]:
        args = _check_arguments(tool.name, tool.schema, args)
        if tool.name == "task_wait":
            return self.result_of((yield from self.protocol.task(args["task_id"], args.get("timeout_s", self._wait_s))))
        if tool.name == "task_cancel":
            result = self.result_of((yield from self.protocol.cancel(args["task_id"])))
            return ToolResult(text=result.text, task=result.task)
        offset, limit = args.get("offset", 0), args.get("limit")
        page = yield from self.protocol.result(args["task_id"], args.get("path", ""), offset, limit)
        value = page.value
        while isinstance(value, list) and len(as_text({"": value})) > _MAX_PAGE_CHARACTERS:
            if len(value) == 1:
                path = f"{args['path']}.{offset}"
                raise Denied("too_large", f"That element is too large for one page. Ask for the path {path}.")
            value = value[: len(value) // 2]
        next_offset = offset + len(value) if offset + len(value) < page.total else None
        return ToolResult(text=as_text({"value": value, "total": page.total, "next_offset": next_offset}))


def _invalid(problem: str) -> Denied:
    return Denied("invalid_arguments", f"The arguments {problem}.")


def _object_without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise _invalid("have the same key twice")
    return members


def _parse_arguments(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments.strip() or "{}", object_pairs_hook=_object_without_duplicates)
        except (ValueError, RecursionError) as error:
            raise _invalid(f"are not JSON: {error}") from None
    if not isinstance(arguments, Mapping | None):
        raise _invalid("must be a JSON object")
    return dict(arguments or {})


def _check_arguments(name: str, schema: Mapping[str, Any], args: dict[str, Any]) -> dict[str, Any]:
    """Check the arguments of a built-in tool against its schema, and return those that are not None."""
    properties, given = schema["properties"], {key: value for key, value in args.items() if value is not None}
    required = schema.get("required", [])
    if not {*required} <= given.keys() <= properties.keys():
        needs = f", and it needs {' and '.join(required)}" if required else ""
        raise _invalid(f"of {name} are {', '.join(properties)}{needs}")
    for key, value in given.items():
        rules = properties[key]
        if type(value) not in _TYPES[rules["type"]] or not rules.get("minimum", value) <= value <= rules.get(
            "maximum", value
        ):
            raise _invalid(f"are wrong: {key} must fit {json.dumps(rules)}")
    return given
