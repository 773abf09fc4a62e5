"""The requests that forward or preview a workspace's port, written as steps with no I/O."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from reachd import _previews
from reachd._client_protocol import ClientProtocol, without_none
from reachd._errors import ReachError
from reachd._files_protocol import WorkspaceHandle
from reachd._steps import Steps
from reachd._stream_protocol import StreamProtocol
from reachd._tokens import digest_of
from reachd._values import Task, TaskState, stored_result
from reachd._workspace_values import Preview, from_wire
from reachd.v1 import reach_pb2 as pb

OnPending = Callable[[Task], object]


def _start(handle: WorkspaceHandle, action: str, on_pending: OnPending | None, **args: Any) -> Steps[StreamProtocol]:
    args = {"workspace": handle.id, **without_none(args)}
    task = yield from handle.protocol.submit(action, handle.profile, args, False)
    if on_pending and task.state is TaskState.AWAITING_APPROVAL:
        on_pending(task)
    return StreamProtocol(handle.protocol, task.id)


def open_preview(
    handle: WorkspaceHandle, port: int, lifetime_s: float | None, on_pending: OnPending | None
) -> Steps[Preview]:
    """Make a secret and send only its digest, so that no task or record holds it. Wait for any approval."""
    secret = secrets.token_urlsafe(32)
    stream = yield from _start(
        handle, "workspace.preview", on_pending, port=port, digest=digest_of(secret), lifetime_s=lifetime_s
    )
    result = stored_result((yield from stream.cancel_on_error(stream.final_task())))
    return from_wire(Preview, result, secret=secret, url=_previews.link(result["origin"], secret))


def close_preview(handle: WorkspaceHandle, preview_id: str | None) -> Steps[list[str]]:
    return list((yield from handle.call("workspace.close_preview", preview=preview_id))["closed"])


def open_forward(
    handle: WorkspaceHandle, port: int, lifetime_s: float | None, on_pending: OnPending | None
) -> Steps["ForwardProtocol"]:
    """Start a forward, and wait until it takes connections, which may be after an approval."""
    stream = yield from _start(handle, "workspace.forward", on_pending, port=port, lifetime_s=lifetime_s)
    if not (yield from stream.cancel_on_error(stream.is_open())):
        (yield from stream.final_task()).raise_for_state()
    return ForwardProtocol(handle.protocol, stream)


class ForwardProtocol:
    """The logic of `Forward` and `AsyncForward`."""

    def __init__(self, protocol: ClientProtocol, stream: StreamProtocol) -> None:
        self.task_id = stream.task_id
        self._protocol = protocol
        self._stream = stream

    def connect(self, number: int) -> Steps[StreamProtocol]:
        """Open a connection under a new number. It must later be passed to `reset`."""
        connection = StreamProtocol(self._protocol, self.task_id, number)
        yield from connection.change(pb.CONNECTION_CHANGE_OPEN)
        return connection

    def reset(self, connection: StreamProtocol) -> Steps[None]:
        with suppress(ReachError):
            yield from connection.change(pb.CONNECTION_CHANGE_RESET)

    def wait(self) -> Steps[None]:
        """Wait for the forward to end, and raise unless it was closed or expired. It lasts only while this waits."""
        yield from self._stream.read()
        (yield from self._stream.final_task()).raise_for_state()

    def close(self) -> Steps[None]:
        with suppress(ReachError):
            yield from StreamProtocol(self._protocol.for_motion(), self.task_id).end()
