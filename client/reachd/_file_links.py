"""Gives an address to each file in a task's result and in a workspace, and reads it with the caller's own rights.

An MCP client shows these as resources, so a person can save a file whose bytes the model never saw.
"""

import mimetypes
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from reachd._client_protocol import ClientProtocol
from reachd._errors import Denied
from reachd._steps import Steps
from reachd._values import Task, TaskState, stored_result

WORKSPACE_TEMPLATE = "reach://workspaces/{workspace}/{+path}"
MAX_LINKS = 20
_ADDRESS = re.compile("reach://(workspaces|tasks)/([^/]+)/(.+)")
Content = str | Mapping[str, str]
"""A file in JSON, which is text or `{"base64": "..."}`."""


class FileLink(NamedTuple):
    """The address and the name of a file in a task's result."""

    uri: str
    name: str


def links_of(task: Task) -> list[FileLink]:
    """Return links to the first `MAX_LINKS` files of a task that succeeded. Another's may have been withheld."""
    result = task.result if task.state is TaskState.SUCCEEDED else None
    places = [place for place, _ in _files(result or {})][:MAX_LINKS]
    return [FileLink(f"reach://tasks/{task.id}/{quote(place)}", place.removeprefix("files/")) for place in places]


def _files(result: Mapping[str, Any]) -> Iterator[tuple[str, Content]]:
    """Yield the place and the content of each file that a run collected, and of each field that is not text."""
    if isinstance(files := result.get("files"), dict):
        yield from ((f"files/{name}", it) for name, it in files.items() if isinstance(it, str) or _is_bytes(it))
    yield from ((field, value) for field, value in result.items() if _is_bytes(value))


def _is_bytes(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"base64"} and isinstance(value["base64"], str)


def media_type(uri: str) -> str | None:
    """Return the media type that a file's extension suggests."""
    kind, compression = mimetypes.guess_type(uri)
    return None if compression else kind


def read(protocol: ClientProtocol, uri: str, wait_s: float) -> Steps[Content]:
    """Return the file at an address. A workspace's file is read by `files.read`, so it passes the gate."""
    if not (address := _ADDRESS.fullmatch(uri)):
        raise Denied("not_found", f"An address is {WORKSPACE_TEMPLATE}, or one from a tool's answer.")
    kind, owner, place = map(unquote, address.groups())
    if kind == "workspaces":
        task = yield from protocol.submit("files.read", None, {"workspace": owner, "path": place}, True, wait_s=wait_s)
        content: Content = stored_result(task)["content"]
        return content
    files = dict(_files((yield from protocol.task(owner)).result or {}))
    if place not in files:
        raise Denied("not_found", f"Task {owner} has no such file, or no longer.")
    return files[place]
