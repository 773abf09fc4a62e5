"""Converts between the controller's values and protobuf messages, and turns its refusals into gRPC statuses."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import grpc
from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.wrappers_pb2 import UInt64Value

from reachd._client_protocol import MAX_WAIT_S
from reachd.v1 import reach_pb2 as pb
from reachd_adapters import Failure
from reachd_controller.base.arguments import canonical, parse
from reachd_controller.base.errors import Code, OwnerUnreachable, Refusal
from reachd_controller.core.queries import TaskDetails
from reachd_controller.features.workers.broker import Claim, Report
from reachd_controller.model import trace as traces
from reachd_controller.model.catalog_entry import CatalogEntry
from reachd_controller.model.outcome import CHILD_UNKNOWN
from reachd_controller.model.task import APPROVAL_PENDING, HOOK_PENDING, State, TaskView
from reachd_controller.model.trace import NO_TRACE, Trace
from reachd_controller.policy.rules import PRIORITIES, Rule

_WIRE_STATES = {state: pb.TaskState.Value(f"TASK_STATE_{state.name}") for state in State}
STATES = {number: state for state, number in _WIRE_STATES.items()}
_PRIORITIES = (pb.PRIORITY_NORMAL, pb.PRIORITY_IMPORTANT, pb.PRIORITY_URGENT)
_WORKER_CODE_PATTERN = re.compile("[a-z][a-z_]{1,40}")
# The controller acts on these codes, so a worker may not report them.
_RESERVED_CODES = {*Code, APPROVAL_PENDING, HOOK_PENDING, CHILD_UNKNOWN, "rejected", "approval_expired", "undo_failed"}
_LENGTH_DELIMITED = 2
_MAX_DETAILS_BYTES = 2000  # Percent-encoded, this stays under gRPC's limit on metadata.
_STATUSES: dict[str, grpc.StatusCode] = {
    Code.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    Code.USER_NOT_ALLOWED: grpc.StatusCode.PERMISSION_DENIED,
    Code.POLICY_DENIED: grpc.StatusCode.PERMISSION_DENIED,
    Code.INVALID_ARGUMENTS: grpc.StatusCode.INVALID_ARGUMENT,
    Code.UNKNOWN_ACTION: grpc.StatusCode.NOT_FOUND,
    Code.UNKNOWN_TARGET: grpc.StatusCode.NOT_FOUND,
    Code.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    Code.REQUEST_ID_REUSED: grpc.StatusCode.ALREADY_EXISTS,
}


def status(refusal: Refusal) -> tuple[grpc.StatusCode, str, tuple[tuple[str, str], ...]]:
    """Return the gRPC code, the details and the trailing metadata for a refusal."""
    if refusal.code == Code.SHUTTING_DOWN:  # Worded as gRPC's own, by which a client knows that nothing ran.
        return grpc.StatusCode.UNAVAILABLE, "failed to connect: it is shutting down", ()
    if isinstance(refusal, OwnerUnreachable):
        return grpc.StatusCode.UNAVAILABLE, refusal.cause, ()
    code = _STATUSES.get(refusal.code, grpc.StatusCode.FAILED_PRECONDITION)
    trailers = [("reach-code", str(refusal.code))]
    if refusal.task_id:
        trailers.append(("reach-task-id", refusal.task_id))
    if refusal.retry_after_s:
        code = grpc.StatusCode.RESOURCE_EXHAUSTED
        trailers.append(("reach-retry-after-s", str(refusal.retry_after_s)))
    return code, refusal.message.encode()[:_MAX_DETAILS_BYTES].decode(errors="ignore"), tuple(trailers)


def task(view: TaskView) -> pb.Task:
    row, payload = view
    message = pb.Task(
        id=row.id,
        state=_WIRE_STATES[row.state],
        action=row.action,
        target=row.target,
        principal=row.principal,
        user=row.user,
        request_id=row.request_id or "",
        args_json=payload.args or "",
        result_json=payload.result or "",
        summary=view.summary,
        priority=_PRIORITIES[row.priority],
        job=row.job,
        parent_id=row.parent_id or "",
        attempts=row.attempt,
        trace_id=row.trace.id,
        error=pb.Error(code=row.error_code, message=payload.message or "") if row.error_code else None,
    )
    _set_timestamp(message.created_at, row.created_us)
    _set_timestamp(message.updated_at, row.updated_us)
    return message


def task_details(found: TaskDetails) -> pb.Task:
    """Return a task's message with its timeline and its children."""
    message = task(found.view)
    for record in found.timeline:
        _set_timestamp(message.timeline.add(name=record.event, detail_json=record.detail).at, record.at_us)
    message.child_ids.extend(child.id for child in found.children)
    message.timeline_truncated, message.children_truncated = found.timeline_truncated, found.children_truncated
    return message


def with_task_fields(reply: Any, fields: Mapping[str, Sequence[bytes]]) -> bytes:
    """Encode a reply whose task has these pieces of UTF-8 in some fields, and copy the pieces only once.

    A parser merges a message that occurs twice, and takes the last value of each field. So they are simply appended.
    """
    inner = [
        piece for name, pieces in fields.items() for piece in (_field_head(pb.Task.DESCRIPTOR, name, pieces), *pieces)
    ]
    return b"".join([reply.SerializeToString(), _field_head(reply.DESCRIPTOR, "task", inner), *inner])


def _field_head(descriptor: Any, name: str, pieces: Sequence[bytes]) -> bytes:
    """Return the tag and the length of a field. The length is encoded by a message that holds only that number."""
    length = UInt64Value(value=sum(map(len, pieces))).SerializeToString()[1:]
    return bytes([descriptor.fields_by_name[name].number << 3 | _LENGTH_DELIMITED]) + length


def priority(sent: int) -> int:
    """Return the index in `PRIORITIES` of a protobuf priority. An unset one is normal."""
    if sent > len(_PRIORITIES) or sent < 0:
        raise Refusal(Code.INVALID_ARGUMENTS, f"A priority is one of {', '.join(PRIORITIES)}.")
    return max(0, sent - 1)


def wait_s(sent: float) -> float:
    """Return `sent` if it is a valid time to wait, and otherwise raise `Refusal`."""
    if not 0 <= sent <= MAX_WAIT_S:
        raise Refusal(Code.INVALID_ARGUMENTS, f"wait_s must be from 0 to {MAX_WAIT_S}.")
    return sent


def trace(given: str, headers: Iterable[tuple[str, str]]) -> Trace:
    """Return the trace that the caller has `given`, or else the one in its `traceparent` header.

    A header that is malformed or repeated is ignored, as the standard asks.
    """
    if not given:
        sent = [value for key, value in headers if key == "traceparent"]
        return (traces.read_header(sent[0]) if len(sent) == 1 else None) or NO_TRACE
    if found := traces.read(given):
        return found
    raise Refusal(Code.INVALID_ARGUMENTS, "A trace id is 32 hex digits in lower case, or a whole W3C traceparent.")


def _set_timestamp(timestamp: Timestamp, microseconds: int) -> None:
    timestamp.seconds, timestamp.nanos = divmod(microseconds * 1000, 10**9)


def actions(granted: Sequence[tuple[CatalogEntry, Sequence[Rule]]], version: str) -> pb.ListActionsResponse:
    """Return the message that lists a caller's actions."""
    documented = {entry.action.name: entry.action for entry, _ in granted if entry.action.returns}
    return pb.ListActionsResponse(
        actions=[_action(entry, rules) for entry, rules in granted],
        version=version,
        documentation={
            name: pb.ActionDocumentation(returns=each.returns, details=each.details)
            for name, each in documented.items()
        },
    )


def _action(entry: CatalogEntry, rules: Sequence[Rule]) -> pb.Action:
    """Return the message for a catalog entry and the rules that grant it."""
    return pb.Action(
        name=entry.action.name,
        target=entry.target.name,
        description=entry.action.description,
        target_description=entry.target.description,
        labels=entry.target.labels,
        risk=entry.action.risk,
        idempotent=entry.action.idempotent,
        expected_s=entry.action.expected_s,
        schema_json=canonical(entry.action.schema),
        example_json=canonical(entry.action.example),
        grants=[
            pb.Grant(
                rule=rule.id,
                needs_approval=rule.effect == "approve",
                bounds_json=canonical({name: bound.written() for name, bound in rule.args.items()}),
                rate=rule.rate or "",
                priority=_PRIORITIES[PRIORITIES.index(rule.priority)],
            )
            for rule in rules
        ],
        tool=_tool_hints(entry),
    )


def _tool_hints(entry: CatalogEntry) -> pb.ToolHints:
    hints = entry.action.tool
    return pb.ToolHints(
        listing="first" if entry.action.stops and hints.listing == "usual" else hints.listing,
        effect=hints.effect or "",
        rare_arguments=hints.rare_arguments,
        hidden_arguments=hints.hidden_arguments,
        success_json=canonical(hints.success) if hints.success else "",
        target_is_implied=entry.handling.target_is_implied,
    )


def claim(claimed: Claim) -> pb.ClaimTaskResponse:
    message = pb.ClaimTaskResponse(task=task(claimed.view), lease_s=claimed.lease_s, traceparent=claimed.traceparent)
    if claimed.view.task.deadline_us:
        _set_timestamp(message.deadline, claimed.view.task.deadline_us)
    return message


def report(sent: pb.ReportTaskRequest) -> Report:
    """Convert a worker's report. An error code that is malformed or reserved becomes `worker_error`."""
    if sent.HasField("failure"):
        error, may_have_happened = sent.failure.error, not sent.failure.nothing_happened
        code = (
            error.code
            if _WORKER_CODE_PATTERN.fullmatch(error.code) and error.code not in _RESERVED_CODES
            else "worker_error"
        )
        is_about_the_task = not sent.failure.retryable and code != "worker_error"
        flags = {
            "may_have_happened": may_have_happened,
            "retryable": sent.failure.retryable,
            "callers_fault": is_about_the_task,
        }
        return Report(failure=Failure(code, error.message, **flags))  # type: ignore[arg-type]
    return Report(parse(sent.result_json) if sent.HasField("result_json") else None, progress=sent.progress[:1000])
