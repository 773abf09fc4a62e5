"""The tools that copy files between a shared folder and a workspace, so that their bytes never pass through a model."""

from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from reachd._client_protocol import ClientProtocol
from reachd._errors import Denied, ReachError
from reachd._files_protocol import FilesProtocol, WorkspaceHandle
from reachd._shared_folder import SharedFolder
from reachd._steps import RunBlocking, Steps
from reachd._tool_results import ToolResult, as_text, result_from_error
from reachd._tool_schemas import Tool
from reachd._values import Action
from reachd._workspace_values import Skipped

MAX_DOWNLOAD_BYTES = 2 * 1024**3
_MAX_SKIPPED = 20
_HIDDEN = "its name begins with a dot"
_UPLOAD, _DOWNLOAD = "files.upload", "files.download"
_TEXT = {"type": "string"}


def _schema(source: str, destination: str) -> dict[str, Any]:
    properties = {"workspace": _TEXT, source: _TEXT, destination: _TEXT | {"description": "By default, the same name."}}
    return {"type": "object", "properties": properties, "required": ["workspace", source]}


SCHEMAS = {_UPLOAD: _schema("local_path", "path"), _DOWNLOAD: _schema("path", "local_path")}
_DESCRIPTIONS = {
    _UPLOAD: "Copy a file or folder from the user's shared folder into a workspace.",
    _DOWNLOAD: "Give the user a workspace's file or folder, under a new name in their shared folder.",
}
LIST = Tool(
    name="folder_list",
    description="List the folder that the user shares with you.",
    schema={"type": "object", "properties": {"local_path": _TEXT, "offset": {"type": "integer", "minimum": 0}}},
)


def for_models(action: Action) -> Action:
    """Return an upload or a download with a local path in place of its stream, and any other action as it is."""
    if action.name not in SCHEMAS:
        return action
    hints = replace(action.tool, listing="first", effect="destroys" if action.name == _UPLOAD else "adds")
    schema, description = SCHEMAS[action.name], _DESCRIPTIONS[action.name]
    return replace(action, description=description, schema=schema, returns="", details="", tool=hints)


def call(folder: SharedFolder, protocol: ClientProtocol, tool: Tool, args: dict[str, Any]) -> Steps[ToolResult]:
    """Carry out a call of one of these tools. Its arguments have been checked."""
    try:
        if tool.action is None:
            page = yield RunBlocking(partial(folder.entries, args.get("local_path", "."), args.get("offset", 0)))
            return ToolResult(text=as_text(page))
        files = FilesProtocol(WorkspaceHandle(protocol, args["workspace"], profile=""))
        return (yield from (_upload if tool.action == _UPLOAD else _download)(folder, files, args))
    except OSError as error:
        problem = ReachError("bad_file", f"The shared folder cannot be used so: {error.strerror}.")
        return result_from_error(problem, tool.name)
    except ReachError as error:
        if error.code in ("unauthenticated", "unreachable"):
            raise
        return result_from_error(error, tool.name)


def _upload(folder: SharedFolder, files: FilesProtocol, args: dict[str, Any]) -> Steps[ToolResult]:
    source = yield RunBlocking(partial(folder.existing, args["local_path"]))
    path = args.get("path") or ("." if source == folder.root else source.name)
    sent = yield from files.upload(source, path)
    return _succeeded(sent.task_id, path=path, files=sent.files, size_bytes=sent.size_bytes)


def _download(folder: SharedFolder, files: FilesProtocol, args: dict[str, Any]) -> Steps[ToolResult]:
    if not (name := args.get("local_path") or PurePosixPath(args["path"]).name):
        raise Denied("invalid_arguments", "Give a local_path, which is the name to save it under.")
    yield RunBlocking(partial(folder.require_free, name))
    with folder.draft() as draft:
        received = yield from files.download(args["path"], draft, on_progress=_require_size)
        hidden = yield RunBlocking(partial(folder.remove_hidden, draft))
        received.skipped.extend(Skipped(str(PurePosixPath(args["path"], each)), _HIDDEN) for each in hidden)
        yield RunBlocking(partial(folder.save, draft, name))
    skipped = [{"path": each.path, "why": each.why} for each in received.skipped[:_MAX_SKIPPED]]
    is_cut = received.skipped.more or len(received.skipped) > _MAX_SKIPPED
    left_out = {"skipped": skipped, "skipped_truncated": is_cut} if skipped else {}
    return _succeeded(
        received.task_id, local_path=name, files=received.files, size_bytes=received.size_bytes, **left_out
    )


def _require_size(received_bytes: int, total_bytes: int | None) -> None:
    if max(received_bytes, total_bytes or 0) > MAX_DOWNLOAD_BYTES:
        remedy = "Your user can fetch it with `reach workspace cp`"
        raise ReachError("too_large", f"That is over {MAX_DOWNLOAD_BYTES} bytes, so nothing was saved. {remedy}.")


def _succeeded(task_id: str, **result: Any) -> ToolResult:
    return ToolResult(text=as_text({"task_id": task_id, "state": "succeeded", "result": result}))
