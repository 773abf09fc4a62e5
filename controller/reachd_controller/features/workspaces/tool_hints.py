"""Declares how each workspace action is offered to a model, and how much of its result a model is given.

A model's short list of tools has those that are `first`. A test holds the demo's list under 16,000 characters.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from reachd_adapters import ToolHints
from reachd_adapters.sandbox.action import SUCCESS

USUAL_HINTS = ToolHints(listing="on_request", effect="destroys")
"""The hints of an action that is not named below. It may run the caller's code, which can delete any file."""
_READS, _ADDS = replace(USUAL_HINTS, effect="reads"), replace(USUAL_HINTS, effect="adds")
_JOB = replace(USUAL_HINTS, hidden_arguments=["stream"], success=SUCCESS)
_STREAM = replace(USUAL_HINTS, listing="never")


def _first(hints: ToolHints, *rare_arguments: str) -> ToolHints:
    return replace(hints, listing="first", rare_arguments=rare_arguments)


TOOL_HINTS = {
    "workspace.create": _first(_ADDS, "snapshot", "idle_s", "lifetime_s", "services"),
    "workspace.extend": _ADDS,
    "workspace.close": _first(USUAL_HINTS),
    "workspace.run": _first(_JOB, "stdin", "args", "env", "cwd"),
    "workspace.exec": _first(_JOB, "stdin", "env"),
    "workspace.eval": _first(replace(USUAL_HINTS, success={"ended": "exited", "error": None})),
    "workspace.terminal": _STREAM,
    "workspace.forward": _STREAM,
    "workspace.preview": _STREAM,
    "workspace.close_preview": _STREAM,
    "processes.start": _first(USUAL_HINTS, "env", "timeout_s", "open_stdin"),
    "processes.list": _READS,
    "processes.logs": _first(_READS, "stdout_offset", "stderr_offset"),
    "processes.wait": _READS,
    "processes.kill": _first(USUAL_HINTS, "signal"),
    "files.read": _first(_READS, "offset", "length"),
    "files.write": _first(USUAL_HINTS, "executable"),
    "files.append": _ADDS,
    "files.replace": _first(USUAL_HINTS),
    "files.list": _first(_READS, "limit"),
    "files.stat": _READS,
    "files.glob": _READS,
    "files.search": _first(_READS, "limit", "ignore_case"),
    "files.mkdir": _ADDS,
    "files.delete": _first(USUAL_HINTS),
    "files.upload": _STREAM,
    "files.download": _STREAM,
}

_Limits = Mapping[Literal["rows", "characters"], int]
_FOUND: _Limits = {"rows": 200, "characters": 20_000}
SUMMARY_LIMITS: Mapping[str, _Limits] = {
    "files.read": {"characters": 60_000},  # This holds 400 lines of 120 characters, with their escapes.
    "files.list": _FOUND,
    "files.glob": _FOUND,
    "files.search": _FOUND,
}
