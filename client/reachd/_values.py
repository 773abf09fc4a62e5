"""The values that the SDK returns about tasks, runs and actions."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Self

from google.protobuf.timestamp_pb2 import Timestamp

from reachd import _data
from reachd._errors import ApprovalPending, Denied, OutcomeUnknown, ReachError, TaskFailed
from reachd.v1 import reach_pb2 as pb


class TaskState(StrEnum):
    """The state of a task. Each member equals its name in lower case, such as `"succeeded"`."""

    DENIED = "denied"
    """The gate refused the request."""
    AWAITING_APPROVAL = "awaiting_approval"
    """The task waits for an approver."""
    QUEUED = "queued"
    """The task waits for its turn."""
    RUNNING = "running"
    """The task is being carried out."""
    SUCCEEDED = "succeeded"
    """The action was carried out. A script that exits 1 has succeeded, with that code in its result."""
    FAILED = "failed"
    """The action could not be carried out."""
    REJECTED = "rejected"
    """An approver rejected the task."""
    EXPIRED = "expired"
    """The task's time ran out before it began."""
    CANCELLED = "cancelled"
    """The task was cancelled."""
    UNKNOWN = "unknown"
    """The action may or may not have happened."""

    @property
    def ended(self) -> bool:
        """Whether the task has ended: it is not awaiting approval, queued or running."""
        return self not in _UNFINISHED


_UNFINISHED = frozenset({TaskState.AWAITING_APPROVAL, TaskState.QUEUED, TaskState.RUNNING})
_STATES = {pb.TaskState.Value(f"TASK_STATE_{state.name}"): state for state in TaskState}
_PRIORITIES = ("normal", "normal", "important", "urgent")
_ERROR_BY_STATE: dict[TaskState, type[ReachError]] = {
    TaskState.DENIED: Denied,
    TaskState.FAILED: TaskFailed,
    TaskState.REJECTED: TaskFailed,
    TaskState.EXPIRED: TaskFailed,
    TaskState.CANCELLED: TaskFailed,
}


@dataclass(frozen=True)
class TaskError:
    """The reason why a task did not succeed, or what it is waiting for. `code` is stable."""

    code: str
    message: str


@dataclass(frozen=True)
class Event:
    """One entry in a task's timeline."""

    at: datetime
    name: str
    detail: dict[str, Any]


@dataclass(frozen=True)
class Page:
    """One page of a value in a task's result, from `Client.result`."""

    value: list[Any] | str
    total: int
    next_offset: int | None
    """The offset of the next page, or None on the last page."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """The controller's record of one request, as it was when it was read."""

    id: str
    state: TaskState
    action: str
    target: str
    principal: str
    """The identity that made the request."""
    user: str | None
    """The user on whose behalf the request was made, if any."""
    request_id: str | None
    """The idempotency key of the request."""
    args: dict[str, Any] | None
    """The arguments as they were checked. Only `Client.task` fills in these, `timeline` and `child_ids`."""
    result: dict[str, Any] | None
    """The action's result, if there is one."""
    error: TaskError | None
    """Why the task has not succeeded, or what it waits for."""
    created_at: datetime
    updated_at: datetime
    summary: str
    """Text for a model: the result, shortened to a size limit, or else the state and the error."""
    priority: str
    job: str | None
    """The job that the task is a step of, for budgets."""
    parent_id: str | None
    """The route, workflow or schedule that asked for it, or the task that it undoes or announces."""
    attempts: int
    trace_id: str
    """The trace that it belongs to, as 32 hex digits. Every task has one."""
    timeline: list[Event]
    child_ids: list[str]
    timeline_truncated: bool = False
    """Whether it has earlier events than the 1,000 in `timeline`. The audit log has them all."""
    children_truncated: bool = False
    """Whether it has more children than the 1,000 in `child_ids`."""

    def raise_for_state(self) -> Self:
        """Return the task if it has succeeded, and otherwise raise what `Client.call` would."""
        if self.state is TaskState.SUCCEEDED:
            return self
        error = self.error or TaskError(self.state, f"Task {self.id} is {self.state}.")
        kind = ApprovalPending if error.code == "approval_pending" else _ERROR_BY_STATE.get(self.state, OutcomeUnknown)
        raise kind(error.code, error.message, self.id)


def stored_result(task: Task) -> dict[str, Any]:
    """Return the result of a task that succeeded, or that was cancelled with a partial result. Otherwise raise."""
    result = (task if task.state is TaskState.CANCELLED and task.result else task.raise_for_state()).result
    if result is None:
        raise ReachError("result_gone", f"The result of task {task.id} is no longer stored.", task.id)
    return result


def _to_datetime(timestamp: Timestamp) -> datetime:
    return datetime.fromtimestamp(timestamp.seconds + timestamp.nanos / 1e9, UTC)


def task_from_wire(task: pb.Task, parse: Callable[[str], Any] = json.loads) -> Task:
    """Convert a task's protobuf message. `parse` decodes the JSON of its arguments and result."""
    return Task(
        id=task.id,
        state=_STATES[task.state],
        action=task.action,
        target=task.target,
        principal=task.principal,
        user=task.user or None,
        request_id=task.request_id or None,
        args=parse(task.args_json) if task.args_json else None,
        result=parse(task.result_json) if task.result_json else None,
        error=TaskError(task.error.code, task.error.message) if task.HasField("error") else None,
        created_at=_to_datetime(task.created_at),
        updated_at=_to_datetime(task.updated_at),
        timeline_truncated=task.timeline_truncated,
        children_truncated=task.children_truncated,
        summary=task.summary,
        priority=_PRIORITIES[task.priority],
        job=task.job or None,
        parent_id=task.parent_id or None,
        attempts=task.attempts,
        trace_id=task.trace_id,
        timeline=[Event(_to_datetime(event.at), event.name, json.loads(event.detail_json)) for event in task.timeline],
        child_ids=list(task.child_ids),
    )


@dataclass(frozen=True)
class Output:
    """A piece of a task's output. `stream` names its source, such as `stdout` or `stderr`."""

    stream: str
    data: bytes


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """The output, exit code and resource use of a script or program that ran in a sandbox."""

    task_id: str
    stdout_bytes: bytes
    """The exact bytes of the standard output."""
    stderr_bytes: bytes
    """The exact bytes of the standard error."""
    exit_code: int
    """The exit code as a shell gives it: 128 plus the signal's number for a script that was killed."""
    ended: str
    """How the script ended.

    One of `exited`, `signaled`, `timeout`, `out_of_memory`, `cpu_limit`, `process_limit`, `disk_full`, `output_limit`
    and `cancelled`.
    """
    truncated: bool
    """Whether a stream was over its cap, so that only its head and tail are here."""
    stdout_size_bytes: int
    """The true size of the standard output, even if it was truncated."""
    stderr_size_bytes: int
    """The true size of the standard error, even if it was truncated."""
    files: dict[str, bytes] = field(repr=False)
    """The files that `collect` matched, by name."""
    files_truncated: bool
    """Whether something that `collect` matched was left behind: past a limit, or not a regular file."""
    wall_ms: float
    cpu_ms: float
    """The CPU time of the whole sandbox."""
    peak_memory_bytes: int
    """The peak memory of the largest process, preloaded modules included."""
    background: str | None = None
    """In a workspace, the id of the background process that holds what the command has left running."""
    background_ended: bool = False
    """Whether the command left processes running in a workspace, and they were ended."""

    @property
    def stdout(self) -> str:
        """The standard output as UTF-8 text, with invalid bytes replaced."""
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """The standard error as UTF-8 text, with invalid bytes replaced."""
        return self.stderr_bytes.decode(errors="replace")

    @classmethod
    def from_task(cls, task: Task) -> Self:
        """Return the result of a task that ran a script or program.

        This raises as `Client.call` does, unless the task succeeded or was cancelled as it ran.
        """
        result = stored_result(task)
        return cls(
            task_id=task.id,
            stdout_bytes=_data.decode(result["stdout"]),
            stderr_bytes=_data.decode(result["stderr"]),
            exit_code=result["exit_code"],
            ended=result["ended"],
            truncated=result["truncated"],
            stdout_size_bytes=result["stdout_size_bytes"],
            stderr_size_bytes=result["stderr_size_bytes"],
            files={name: _data.decode(content) for name, content in result["files"].items()},
            files_truncated=result["files_truncated"],
            wall_ms=result["wall_ms"],
            cpu_ms=result["cpu_ms"],
            peak_memory_bytes=result["peak_memory_bytes"],
            background=result.get("background"),
            background_ended=result.get("background_ended", False),
        )


@dataclass(frozen=True, kw_only=True)
class Grant:
    """One policy rule that allows an action, with the bounds, rate limit and approval that it sets."""

    rule: str
    needs_approval: bool
    bounds: dict[str, Any]
    rate: str | None
    priority: str


@dataclass(frozen=True, kw_only=True)
class ToolHints:
    """How an action asks to be offered to a model. The message of the same name in reach.proto describes the fields."""

    listing: str = "usual"
    effect: str = ""
    rare_arguments: tuple[str, ...] = ()
    hidden_arguments: tuple[str, ...] = ()
    success: dict[str, Any] = field(default_factory=dict)
    target_is_implied: bool = False


@dataclass(frozen=True, kw_only=True)
class Action:
    """An action on one target that policy grants to the caller, from `Client.actions`."""

    name: str
    target: str
    description: str
    target_description: str
    labels: dict[str, str]
    risk: str
    idempotent: bool
    expected_s: float
    schema: dict[str, Any]
    example: dict[str, Any]
    grants: list[Grant]
    returns: str = ""
    """What the action's result holds, in Markdown."""
    details: str = ""
    """The action's limits and special cases, in Markdown."""
    tool: ToolHints = field(default_factory=ToolHints, repr=False)
    """The hints from which a toolbox makes the action's tool."""


def actions_from_wire(listing: pb.ListActionsResponse) -> list[Action]:
    texts = {name: (each.returns, each.details) for name, each in listing.documentation.items()}
    return [_action_from_wire(action, *texts.get(action.name, ("", ""))) for action in listing.actions]


def _action_from_wire(action: pb.Action, returns: str, details: str) -> Action:
    return Action(
        name=action.name,
        target=action.target,
        description=action.description,
        returns=returns,
        details=details,
        target_description=action.target_description,
        labels=dict(action.labels),
        risk=action.risk,
        idempotent=action.idempotent,
        expected_s=action.expected_s,
        schema=json.loads(action.schema_json),
        example=json.loads(action.example_json),
        grants=[
            Grant(
                rule=grant.rule,
                needs_approval=grant.needs_approval,
                bounds=json.loads(grant.bounds_json),
                rate=grant.rate or None,
                priority=_PRIORITIES[grant.priority],
            )
            for grant in action.grants
        ],
        tool=ToolHints(
            listing=action.tool.listing or "usual",
            effect=action.tool.effect,
            rare_arguments=tuple(action.tool.rare_arguments),
            hidden_arguments=tuple(action.tool.hidden_arguments),
            success=json.loads(action.tool.success_json or "{}"),
            target_is_implied=action.tool.target_is_implied,
        ),
    )
