"""Declares the actions that manage a workspace's lifecycle, and those that run something in it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from reachd_adapters import Action, Risk, json_bytes
from reachd_adapters.sandbox import action as one_shot
from reachd_adapters.sandbox.profile import Profile
from reachd_adapters.schemas import closed_object
from reachd_controller.features.workspaces.descriptions import DETAILS, RETURNS
from reachd_controller.features.workspaces.paths import check_path
from reachd_controller.features.workspaces.tool_hints import SUMMARY_LIMITS, TOOL_HINTS, USUAL_HINTS
from reachd_images.runner.frames import MAX_UNREAD_INPUT_BYTES
from reachd_images.runner.workspace.editing import MAX_INLINE_BYTES

CREATE, START, EVAL, TERMINAL = "workspace.create", "processes.start", "workspace.eval", "workspace.terminal"
TRANSFER_S = 3600.0
MAX_CELLS = 10_000
NAME = {"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"}
REFERENCE = {"type": "string", "minLength": 1, "maxLength": 64}
COUNT = {"type": "integer", "minimum": 0, "maximum": 2**53}
_TIMEOUT_MARGIN_S = 180.0  # The runner enforces each time limit, and the workspace catches one that fails to.
_IDLE_S, _LIFETIME_S = 1800, 4 * 3600
_RUN_FIELDS = ("ended", "exit_code", "stdout", "stderr", "truncated", "background", "background_ended")
_EVAL_FIELDS = ("ended", "value", "error", "stdout", "stderr", "figures", "displays", "state_kept", "new_interpreter")
_UNMASKED = (  # `Masks` checks `content` and `figures`, which must not be altered.
    *("id", "content", "figures", "sha256", "input", "output", "created_at", "expires_at", "modified_at", "background"),
    *("size_bytes", "peak_memory_bytes", "stdout_size_bytes", "stderr_size_bytes"),
)
Schema = Mapping[str, Any]


def flag(description: str) -> Schema:
    """Return the schema of a boolean argument that is false by default."""
    return {"type": "boolean", "default": False, "description": description}


def path(description: str = "Under /sandbox.", **more: Any) -> Schema:
    """Return the schema of a path argument."""
    return {"type": "string", "minLength": 1, "description": description, **more}


def declare(
    name: str,
    description: str,
    example: Mapping[str, Any],
    properties: Mapping[str, Schema],
    *,
    max_duration_s: float = 0,
    check: Callable[[Mapping[str, Any]], None] | None = None,
    **more: Any,
) -> Action:
    """Return a workspace action. All but `workspace.create` also take the argument `workspace`.

    The arguments in `example` are the required ones. An action with a `max_duration_s` can be cancelled.
    """
    if name != CREATE:
        example = {"workspace": "analysis", **example}
        properties = {"workspace": {**REFERENCE, "description": "Its id or name."}, **properties}
    return Action(
        name=name,
        description=description,
        schema=closed_object(*example, **properties),
        example=example,
        risk=Risk.LOW,
        expected_s=1.0 if max_duration_s else 0.1,
        timeout_s=max_duration_s + _TIMEOUT_MARGIN_S,
        cancellable=max_duration_s > 0,
        verbatim_fields=_UNMASKED,
        check=check,
        summary_limits=SUMMARY_LIMITS.get(name, {}),
        tool=TOOL_HINTS.get(name, USUAL_HINTS),
        returns=RETURNS[name],
        details=DETAILS.get(name, ""),
        **more,
    )


def seconds(description: str, default: float, maximum: float) -> Schema:
    """Return the schema of a duration."""
    bounds = {
        "exclusiveMinimum": 0,
        "maximum": one_shot.plain(maximum),
        "default": one_shot.plain(min(default, maximum)),
    }
    return {"type": "number", **bounds, "description": description}


def lifecycle_actions(profile: Profile) -> Iterator[Action]:
    """Yield the actions that create, extend, close and snapshot a workspace, within the profile's limits."""
    lifetime = seconds("Seconds from now until it is closed.", _LIFETIME_S, profile.max_lifetime_s)
    settings: dict[str, Schema] = {
        "name": NAME | {"description": "To find it by. None of your open workspaces may have it."},
        "snapshot": REFERENCE | {"description": "Start with the files of this snapshot, by id or name."},
        "idle_s": seconds("It is closed when nothing has happened in it for so long.", _IDLE_S, profile.max_lifetime_s),
        "lifetime_s": lifetime,
        "network": one_shot.NETWORK,
        "services": one_shot.SERVICES,
    }
    about = "Start a sandbox that keeps its files, processes and variables between calls."
    yield declare(CREATE, about, {}, settings, max_duration_s=profile.start_timeout_s + TRANSFER_S)
    yield declare("workspace.extend", "Give a workspace a new lifetime.", {}, {"lifetime_s": lifetime})
    yield declare("workspace.close", "End a workspace, with all that is in it.", {}, {}, idempotent=True, stops=True)
    naming = {"name": NAME | {"description": "To find it by. It replaces an earlier snapshot of that name."}}
    yield declare(
        "workspace.snapshot", "Save a workspace's files, to start another from.", {}, naming, max_duration_s=TRANSFER_S
    )


def _check_job(args: Mapping[str, Any]) -> None:
    check_path(args.get("cwd", "."))
    one_shot.check_command(args.get("argv") or args.get("args") or (), args.get("env", {}))
    if one_shot.size_of("stdin", args.get("stdin", "")) and args["stream"] != "none":
        raise ValueError("give stdin or stream it, not both")
    if len(args.get("code", "").encode()) > MAX_INLINE_BYTES // 8:
        raise ValueError(f"code is over {MAX_INLINE_BYTES // 8} bytes; put data in a file")
    if "argv" in args and not args["argv"][0]:
        raise ValueError("argv begins with the name of a program")


def _check_input(args: Mapping[str, Any]) -> None:
    if one_shot.size_of("data", args["data"]) > MAX_UNREAD_INPUT_BYTES:
        raise ValueError(f"data is over {MAX_UNREAD_INPUT_BYTES} bytes; send it in pieces")


def job_actions(profile: Profile) -> Iterator[Action]:
    """Yield the actions that run code, terminals and background processes, within the profile's limits."""
    script, max_s = one_shot.script_properties(profile), profile.max_lifetime_s
    argv = {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 1000}
    where = {"cwd": path("The working folder.", default="."), "env": script["env"]}
    program = {"argv": argv | {"description": "A program and its arguments. No shell reads them."}, **where}
    stream = {
        "type": "string",
        "enum": ["none", "input", "both"],
        "default": "none",
        "description": "What goes by WriteInput and ReadOutput: nothing, standard input, or that and standard output.",
    }
    waited = {"timeout_s": script["timeout_s"], "stdin": script["stdin"], "stream": stream}
    lasting = {"timeout_s": seconds("Seconds until it is killed.", max_s, max_s)}
    cells = {"type": "integer", "minimum": 1, "maximum": MAX_CELLS}
    screen = {"argv": argv | {"default": ["bash"]}, "rows": cells | {"default": 24}, "columns": cells | {"default": 80}}
    code = {"code": one_shot.EXAMPLES[script["language"]["default"]]}

    def job(name: str, about: str, example: Mapping[str, Any], properties: Mapping[str, Schema]) -> Action:
        max_duration_s = properties["timeout_s"]["maximum"]
        return declare(
            name,
            about,
            example,
            properties,
            max_duration_s=max_duration_s,
            check=_check_job,
            summary_fields=_RUN_FIELDS,
        )

    ends = "What it leaves running with & becomes a background process."
    yield job("workspace.run", f"Run a script in a workspace. {ends}", code, script | where | waited)
    yield job("workspace.exec", f"Run a program in a workspace. {ends}", {"argv": ["ls", "-l"]}, program | waited)
    yield job(TERMINAL, "Open a terminal in a workspace, for a person.", {}, where | screen | lasting)
    if "python" in profile.languages:
        about = "Run Python that keeps its variables. Returns the last expression, output, figures and tables."
        cell = {"code": script["code"], "timeout_s": script["timeout_s"] | {"description": "Until it is interrupted."}}
        # These have no default in the schema, so that a request without them is frozen as it always was.
        cell["context"] = NAME | {"description": "Each has its own variables. The usual one is named default."}
        cell["restart"] = {"type": "boolean", "description": "End the context's interpreter first."}
        yield replace(job(EVAL, about, {"code": "x = 6 * 7; x"}, cell), summary_fields=_EVAL_FIELDS)

    one, process = {"process": "p-65eacf3a7b2c1d04e9f61a8b3"}, {"process": REFERENCE}
    offsets = {
        f"{name}_offset": COUNT | {"default": 0, "description": "Bytes to skip."} for name in ("stdout", "stderr")
    }
    signal = {"signal": {"type": "string", "enum": ["KILL", "TERM", "INT", "HUP"], "default": "KILL"}}
    wait_timeout = {"timeout_s": script["timeout_s"] | {"description": "Then its status is returned as it stands."}}
    open_stdin = {"open_stdin": flag("Keep its input open, for processes.input.")}
    server = {"argv": ["python3", "-m", "http.server"]}
    yield declare(
        START,
        "Start a program that goes on in the background.",
        server,
        program | lasting | open_stdin,
        check=_check_job,
    )
    typed = {"data": json_bytes.SCHEMA | {"default": ""}, "close": flag("End its input after this.")}
    about = "Add to the standard input of a background process."
    yield declare("processes.input", about, one, process | typed, check=_check_input)
    yield declare("processes.list", "List a workspace's background processes.", {}, {}, idempotent=True)
    about = "Get a background process's status, and the latest of its output."
    yield declare("processes.logs", about, one, process | offsets, idempotent=True)
    about = "Wait for a background process to end."
    yield declare(
        "processes.wait", about, one, process | wait_timeout, max_duration_s=profile.max_timeout_s, idempotent=True
    )
    yield declare("processes.kill", "End a background process, or signal it.", one, process | signal, stops=True)
