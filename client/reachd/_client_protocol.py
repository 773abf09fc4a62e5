"""The requests behind each method of the client, written as steps with no I/O."""

import json
import math
import os
import time
from collections import deque
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypedDict, Unpack, get_args

import grpc
from google.protobuf.message import Message

from reachd import _data
from reachd._blobs import Upload, large_inputs, resolve_blobs
from reachd._endpoint import MAX_REQUEST_BYTES
from reachd._errors import Busy, Denied, ReachError
from reachd._paging import Listing, Pager
from reachd._retries import ConnectionState, Retrier
from reachd._steps import EmitOutput, OnOutput, Rpc, Sleep, Step, Steps, build_message, observed, unsendable_error
from reachd._values import Action, Output, Page, Task, actions_from_wire, stored_result, task_from_wire
from reachd._watch import Watch
from reachd.v1 import reach_pb2 as pb

MAX_WAIT_S = 300
_ENCODER = json.JSONEncoder(default=_data.encode, separators=(",", ":"), ensure_ascii=False)
_MOTION_RECONNECT_S = 2.0
URGENT_ACTIONS = ("device.stop", "controller.halt")
MAX_URGENT_BYTES = 4096
"""The limit on the arguments of a stop or a halt, so that a large request cannot use the path reserved for them."""
_STOP_TIMEOUT_S = 5.0  # How long a stop waits for one controller while there are others to try.
_STORE_UNAVAILABLE = "store_unavailable"


Priority = Literal["normal", "important", "urgent"]
_PRIORITIES = get_args(Priority)


class SubmitOptions(TypedDict, total=False):
    """The options that every kind of request takes. `Client.call` describes them."""

    request_id: str | None
    priority: Priority
    deadline_s: float | None
    trace_id: str | None
    callback: str | None
    on_output: OnOutput | None


class CallOptions(SubmitOptions, total=False):
    """The options of `ClientProtocol.call`, for the methods that pass them on."""

    summary_only: bool
    for_s: float | None
    hold_s: float | None


def without_none(args: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments whose value is not None, so that the controller applies its defaults to the rest."""
    return {name: value for name, value in args.items() if value is not None}


def _require_size(size_bytes: int) -> None:
    if size_bytes > MAX_REQUEST_BYTES:
        raise Denied("too_large", f"The request is {size_bytes} bytes; the limit is {MAX_REQUEST_BYTES}.")


@dataclass(frozen=True)
class ClientProtocol:
    """The logic of `Client` and `AsyncClient`, with the user, job, intent and trace that their requests carry.

    A method that has a namesake in `Client` is described there.
    """

    connection: ConnectionState
    user: str = ""
    job: str = ""
    intent: str = ""
    trace: str = ""
    max_reconnect_s: float = math.inf

    def with_context(self, what: Literal["user", "job", "intent", "trace"], name: str) -> Self:
        """Return a copy whose requests carry this user, job, intent or trace.

        An empty name is refused. It would silently mean none, and an empty user would get the principal's own rights.
        """
        if not (isinstance(name, str) and name):
            raise Denied("invalid_arguments", f"The {what} is text that is not empty, not {name!r}.")
        return replace(self, **{what: name})  # type: ignore[arg-type]

    def for_motion(self) -> Self:
        """Return a copy that stops resending sooner, because a motion must not begin long after it was requested."""
        return replace(self, max_reconnect_s=_MOTION_RECONNECT_S)

    def for_arguments(self, args: object) -> Self:
        """Return `for_motion()` if these are the arguments of a motion, and otherwise this object."""
        return self.for_motion() if isinstance(args, Mapping) and args.keys() & {"for_s", "lease"} else self

    def run(
        self, code: str, profile: str, inputs: Mapping[str, Any], wait: bool, **options: Unpack[SubmitOptions]
    ) -> Steps[Task]:
        return self.submit("sandbox.run", profile, {"code": code} | without_none(inputs), wait, **options)

    def call(
        self,
        action: str,
        target: str | None,
        args: Mapping[str, Any] | None,
        wait: bool,
        *,
        summary_only: bool = False,
        for_s: float | None = None,
        hold_s: float | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Steps[Task]:
        if for_s is not None or hold_s is not None:
            args = {**(args or {}), **without_none({"for_s": for_s, "hold_s": hold_s})}
        task = yield from self.for_arguments(args).submit(
            action, target, args, wait, summary_only=summary_only, **options
        )
        return task.raise_for_state() if wait else task

    def submit(
        self,
        action: str,
        target: str | None,
        args: Mapping[str, Any] | None,
        wait: bool,
        *,
        request_id: str | None = None,
        priority: Priority = "normal",
        deadline_s: float | None = None,
        trace_id: str | None = None,
        callback: str | None = None,
        on_output: OnOutput | None = None,
        summary_only: bool = False,
        wait_s: float | None = None,
    ) -> Steps[Task]:
        """Send one request, and return its task in whatever state.

        Unlike `call`, this does not raise if the task fails.
        """
        inline, args = dict(args or {}), dict(args or {})
        try:
            uploaded_bytes = yield from self._upload(action, target, args)
        except (Busy, Denied):
            if not request_id:
                raise
            args, uploaded_bytes = inline, 0  # If this is a resend, the request itself can still find its task.
        try:
            args_json = _ENCODER.encode(args)
        except (TypeError, ValueError, RecursionError) as error:
            raise unsendable_error(error) from None
        if priority not in _PRIORITIES:
            raise Denied("invalid_arguments", f"The priority is one of {', '.join(_PRIORITIES)}, not {priority!r}.")
        request = build_message(
            pb.CallRequest,
            action=action,
            target=target,
            args_json=args_json,
            request_id=request_id or _new_request_id(),
            user=self.user,
            job=self.job,
            intent=self.intent,
            priority=f"PRIORITY_{priority.upper()}",
            no_wait=not wait or on_output is not None,
            trace_id=trace_id or self.trace,
            deadline_s=deadline_s,
            callback=callback,
            summary_only=summary_only,
            wait_s=wait_s,
        )
        _require_size(request.ByteSize() + uploaded_bytes)
        reply = yield from self.rpc("Call", request, request.request_id)
        task = yield from resolve_blobs(self.connection, self.user, reply.task)
        if wait and on_output:
            return (yield from self.wait(task.id, None, on_output, also_until="approval_pending"))
        return task

    def submit_or_cancel(
        self, action: str, target: str, args: Mapping[str, Any], wait: bool, **options: Unpack[SubmitOptions]
    ) -> Steps[Task]:
        """Do as `submit` does, but cancel the task if this is cancelled or interrupted before it returns."""
        options["request_id"] = options.get("request_id") or _new_request_id()
        latest: deque[Step] = deque(maxlen=1)
        try:
            return (yield from observed(self.submit(action, target, args, wait, **options), latest.append))
        except (Exception, GeneratorExit):
            raise
        except BaseException:
            if not latest or (isinstance(latest[0], Sleep) and latest[0].is_before_first_copy):
                raise  # No controller has the request, so it must not be sent now.
            # The task's id has not arrived. Sending the same request id again finds it, and has no second effect.
            options["on_output"], impatient = None, self.for_motion()
            with suppress(ReachError):
                yield from impatient.cancel((yield from impatient.submit(action, target, args, False, **options)).id)
            raise

    def _upload(self, action: str, target: str | None, args: dict[str, Any]) -> Steps[int]:
        """Upload a run's large files and input, replace them in `args` with references, and return their total size."""
        try:
            inputs = large_inputs(args) if action == "sandbox.run" and self.connection.has_blobs else []
        except UnicodeEncodeError as error:
            raise unsendable_error(error) from None
        _require_size(size_bytes := sum(len(data) for _, _, data in inputs))
        for holder, key, data in inputs:
            first = build_message(
                pb.WriteBlobRequest, action=action, target=target, user=self.user, size_bytes=len(data)
            )
            holder[key] = json.loads((yield from self.rpc("WriteBlob", Upload(first, data))).reference_json)
        return size_bytes

    def result_of(self, action: str, target: str, args: Mapping[str, Any]) -> Steps[dict[str, Any]]:
        """Call an action, wait for it to succeed, and return its result. Arguments that are None are left out."""
        return stored_result((yield from self.call(action, target, without_none(args), True)))

    def task(self, task_id: str, wait_s: float = 0) -> Steps[Task]:
        return self._task_rpc("GetTask", pb.GetTaskRequest, task_id, wait_s=wait_s)

    def cancel(self, task_id: str) -> Steps[Task]:
        return self._task_rpc("CancelTask", pb.CancelTaskRequest, task_id)

    def undo(self, task_id: str, wait: bool) -> Steps[Task]:
        task = yield from self._task_rpc("UndoTask", pb.UndoTaskRequest, task_id, no_wait=not wait)
        return task.raise_for_state() if wait else task

    def result(self, task_id: str, path: str, offset: int, limit: int | None) -> Steps[Page]:
        request = build_message(
            pb.ReadResultRequest, task_id=task_id, user=self.user, path=path, offset=offset, limit=limit
        )
        page = yield from self.rpc("ReadResult", request)
        return Page(json.loads(page.value_json), page.total, page.next_offset or None)

    def tasks(self, state: str | None, before: str | None, limit: int | None) -> Steps[Listing[Task]]:
        wire_state = state and f"TASK_STATE_{state.upper()}"
        pager = Pager[Task](limit, before=before)
        while paging := pager.next_arguments():
            request = build_message(pb.ListTasksRequest, user=self.user, state=wire_state, **paging)
            page = yield from self.rpc("ListTasks", request)
            pager.add(map(task_from_wire, page.tasks), {"next_before": page.next_before})
        return pager.listing()

    def actions(self) -> Steps[list[Action]]:
        return (yield from self.actions_since(""))[1]

    def actions_since(self, version: str) -> Steps[tuple[str, list[Action]]]:
        """Return the current version of the caller's actions, and the actions unless that version is the one given."""
        request = build_message(pb.ListActionsRequest, user=self.user, known_version=version)
        response = yield from self.rpc("ListActions", request)
        return response.version, actions_from_wire(response)

    def stop(self, target: str, labels: Mapping[str, str] | None) -> Steps[list[Task]]:
        request = build_message(pb.StopRequest, target=target, labels=labels, user=self.user, trace_id=self.trace)
        return [task_from_wire(task) for task in (yield from self.rpc("Stop", request)).tasks]

    def console_link(self) -> Steps[tuple[str, float]]:
        """Return a link that signs in to the web console, and its lifetime in seconds."""
        response = yield from self.rpc("CreateConsoleLink", pb.CreateConsoleLinkRequest())
        return response.url, response.lifetime_s

    def watch(self, task_id: str, timeout_s: float | None = None) -> closing[Watch]:
        return closing(Watch(self.connection, self.user, task_id, timeout_s))

    def wait(
        self, task_id: str, timeout_s: float | None, on_output: OnOutput | None, also_until: str | None = None
    ) -> Steps[Task]:
        """Follow a task until it ends, the time is up, or its error code is `store_unavailable` or `also_until`."""
        with self.watch(task_id, timeout_s) as watch:
            while event := (yield from watch.next()):
                if isinstance(event, Output):
                    if on_output:
                        yield EmitOutput(on_output, event)
                elif event.state.ended or (event.error and event.error.code in (_STORE_UNAVAILABLE, also_until)):
                    return event
        return (yield from self.task(task_id))

    def _task_rpc(self, method: str, kind: type[Message], task_id: str, **more: Any) -> Steps[Task]:
        """Make an RPC about one task, and return the task from its response."""
        reply = yield from self.rpc(method, build_message(kind, task_id=task_id, user=self.user, **more))
        return (yield from resolve_blobs(self.connection, self.user, reply.task))

    def rpc(self, method: str, request: Message | Upload, request_id: str | None = None) -> Steps[Any]:
        """Make a unary RPC and return its response, resending it or failing over if the connection is lost."""
        retrier = Retrier(self.connection, request_id, max_s=self.max_reconnect_s)
        is_a_stop = method == "Stop" or getattr(request, "action", "") == "device.stop"
        while True:
            rpc = Rpc(method, request, _STOP_TIMEOUT_S if is_a_stop and retrier.untried_count > 0 else None)
            if isinstance(request, pb.CallRequest) and self.connection.has_urgent_call and is_urgent_call(request):
                rpc = Rpc("UrgentCall", pb.UrgentCallRequest(call=request), rpc.timeout_s)
            try:
                response = yield rpc
            except grpc.RpcError as error:
                if rpc.method == "UrgentCall" and error.code() is grpc.StatusCode.UNIMPLEMENTED:
                    self.connection.has_urgent_call = False
                else:
                    delay_s = retrier.delay_or_raise(error)
                    yield Sleep(delay_s, is_before_first_copy=bool(request_id) and not retrier.may_have_arrived)
            else:
                retrier.reset()
                return response


def _new_request_id() -> str:
    """Return a new request id. Ids in time order keep the controller's index of them compact."""
    return f"{time.time_ns() // 1000:013x}{os.urandom(10).hex()}"


def is_urgent_call(request: pb.CallRequest) -> bool:
    """Return whether a request is a stop or a halt that is small enough for the UrgentCall RPC."""
    return request.action in URGENT_ACTIONS and len(request.args_json) <= MAX_URGENT_BYTES
