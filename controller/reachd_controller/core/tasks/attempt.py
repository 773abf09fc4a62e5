"""Runs one attempt at a task, and turns its result or failure into a masked `Outcome`."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

import structlog

from reachd_adapters import Action, Attempt, Failure, Pending, Risk
from reachd_controller.base.errors import restrict_suggestions
from reachd_controller.core.authorize import AuthorizedRequest
from reachd_controller.core.blobs.results import AttemptBlobs
from reachd_controller.core.lifecycle.active_task import ActiveTask
from reachd_controller.core.lifecycle.execution import Execute, Execution
from reachd_controller.core.tasks.masked_blobs import MaskedBlobs
from reachd_controller.core.visibility import Visibility
from reachd_controller.model import blob_references, trace
from reachd_controller.model.catalog_entry import CatalogEntry
from reachd_controller.model.outcome import CHILD_UNKNOWN, Outcome, ParentResult
from reachd_controller.model.task import State, Task
from reachd_controller.results.concealment import masker_for
from reachd_controller.results.masking import HIDDEN, Masker
from reachd_controller.results.summary import encode, summarise
from reachd_controller.results.withholding import withheld

MAX_RESULT_BYTES = 256 * 1024 * 1024
_MAX_MESSAGE = 2000
_MASKED_IN_A_THREAD = 64 * 1024
_log = structlog.get_logger()


async def run_attempt(
    execute: Execute, task: Task, authorized: AuthorizedRequest, active: ActiveTask, blobs: AttemptBlobs, now_us: int
) -> Outcome:
    """Call `execute` once, within the task's time limits, and return the outcome. A failure is an outcome too."""
    entry = authorized.entry
    masker = masker_for(entry, task.concealed, authorized.args.value)
    streams = masker.streams(active.emit) if masker else None
    masked_blobs = MaskedBlobs(blobs, masker) if masker and masker.reads_text else None
    attempt = Attempt(
        task_id=task.id,
        number=task.attempt,
        caller=task.caller,
        action=task.action,
        target=task.target,
        args=authorized.args.value,
        emit=streams.emit if streams else active.emit,
        blobs=masked_blobs or blobs,
        masked_fields=tuple(entry.mask.fields),
        traceparent=trace.traceparent(task.trace, task.id, authorized.rulebook.config.telemetry.share),
    )
    started_at = time.monotonic()
    with restrict_suggestions(
        Visibility(authorized.rulebook, task.caller, administers=entry.is_administration).may_name
    ):
        result, failure = await _execute_within_limits(execute, Execution(attempt, task, authorized, active), now_us)
    if streams:
        streams.close()
    if masked_blobs and masked_blobs.objection and not failure:
        cause = f"It ran, but a file {masked_blobs.objection}. Each such file is {HIDDEN} in the result."
        failure = withheld(entry, cause, has_run=True)

    state = State.RUNNING if isinstance(result, Pending) else State.SUCCEEDED
    outcome = Outcome(state, attempt.usage, time.monotonic() - started_at, milestones=active.take_milestones())
    return await complete_outcome(outcome, result, failure, task, entry, authorized.args.value)


async def with_stored_results(outcome: Outcome, blobs: AttemptBlobs, *, is_stored: bool = True) -> Outcome:
    """Return the outcome with its large values in blobs."""
    for name in ("result", "unmasked"):
        if blob_references.is_large(document := getattr(outcome, name)):
            stored: Any = await blobs.stored_form(document, is_stored=is_stored)
            outcome = outcome._replace(**{name: stored})
    return outcome


async def complete_outcome(
    outcome: Outcome,
    result: Mapping[str, Any] | None,
    failure: Failure | None,
    task: Task,
    entry: CatalogEntry,
    args: Mapping[str, Any],
) -> Outcome:
    """Add a masked and summarised result or failure to `outcome`, whether it came from an adapter or a hook."""
    masker = masker_for(entry, task.concealed, args)
    try:
        if result is not None:
            outcome = await _with_result(
                outcome, result, entry, masker, keep_unmasked=bool(entry.inverse or task.parent_id)
            )
    except (TypeError, ValueError, AttributeError, RecursionError):
        result, failure = (
            None,
            Failure("bad_result", "The adapter's result is not a JSON object of a size it may have."),
        )
    return _with_failure(outcome, failure, result, entry.action, args, masker) if failure else outcome


async def _execute_within_limits(
    execute: Execute, execution: Execution, now_us: int
) -> tuple[Mapping[str, Any] | None, Failure | None]:
    """Call `execute` under the timeout and the deadline, and return its result and its failure."""
    active, entry, task = execution.active, execution.authorized.entry, execution.task
    limits = [] if entry.is_parent else [(entry.timeout_s, "timeout")]
    if task.deadline_us and entry.action.cancellable:
        limits.append(((task.deadline_us - now_us) / 1e6, "deadline"))
    limit_s, reason = min(limits, default=(0, ""))
    timer = asyncio.get_running_loop().call_later(limit_s, active.interrupt, reason) if limits else None
    try:
        async with asyncio.timeout(None) as scope:
            # A parent is not cancelled at an await: it notices `interrupted_for`, and winds down in order.
            active.begin_attempt(None if entry.is_parent else scope, entry.action.cancellable)
            if task.cancel_requested:
                active.interrupt("cancelled")
            result = await execute(execution)
            return result if isinstance(result, Pending) else result or {}, None
    except Failure as failure:
        failure = _as_interruption(failure, active.interrupted_for, entry)
        return failure.result, failure
    except Exception as error:
        if isinstance(error, TimeoutError) and scope.expired():
            cancelled = Failure("cancelled", "The task was cancelled while it ran.")
            return None, _as_interruption(cancelled, active.interrupted_for, entry)
        # The exception's own text may hold a secret, so it reaches neither the caller nor the log.
        _log.error("an adapter failed", task=task.id, trace=task.trace.id, action=task.action, error=_origin(error))
        return None, Failure("adapter_error", f"The adapter failed with {type(error).__name__}.")
    finally:
        active.end_attempt()
        if timer:
            timer.cancel()


def _as_interruption(failure: Failure, reason: str | None, entry: CatalogEntry) -> Failure:
    """Replace a `cancelled` failure by one that names the real cause, which an adapter cannot know."""
    messages = {
        "timeout": f"There was no answer in {entry.timeout_s:g} s.",
        "deadline": "The task's deadline passed while it ran.",
        "shut_down": "The controller was shut down while the task ran.",
    }
    if failure.code != "cancelled" or reason is None or reason not in messages:
        return failure
    return Failure(
        reason,
        f"{messages[reason]} {failure.message}" if entry.is_parent else messages[reason],
        may_have_happened=failure.may_have_happened,
        retryable=reason == "timeout" and entry.action.idempotent,
        callers_fault=failure.callers_fault or reason != "timeout",
        result=failure.result,
    )


async def _with_result(
    outcome: Outcome, result: Mapping[str, Any], entry: CatalogEntry, masker: Masker | None, keep_unmasked: bool
) -> Outcome:
    text = encode(result)
    raw = encode(result.unmasked) if isinstance(result, ParentResult) else text
    if not isinstance(result, Mapping) or len(raw.encode()) > MAX_RESULT_BYTES:
        raise ValueError
    if masker:
        is_large = len(raw) > _MASKED_IN_A_THREAD
        result = await asyncio.to_thread(masker.result, result) if is_large else masker.result(result)
        text = encode(result)
    summary = summarise(result, text, entry.summary)
    unmasked = raw if keep_unmasked and raw != text else None
    return outcome._replace(result=text, summary=None if summary == text else summary, unmasked=unmasked)


def _with_failure(
    outcome: Outcome, failure: Failure, result: Any, action: Action, args: Mapping[str, Any], masker: Masker | None
) -> Outcome:
    """Add a failure to the outcome. The state is `unknown` if an action with effects may have happened."""
    if failure.code == CHILD_UNKNOWN or (failure.may_have_happened and action.risk is not Risk.LOW):
        state = State.UNKNOWN
    else:
        state = State.CANCELLED if failure.code == "cancelled" else State.FAILED
    message = failure.message[: 2 * _MAX_MESSAGE].encode(errors="replace").decode()
    return outcome._replace(
        state=state,
        code=failure.code,
        message=(masker.message(message, args, result) if masker else message)[:_MAX_MESSAGE],
        retryable=failure.retryable and (action.idempotent or not failure.may_have_happened),
        retry_after_s=failure.retry_after_s,
        reflects_target_health=not failure.callers_fault and failure.code != "cancelled",
    )


def _origin(error: Exception) -> str:
    """Return the exception's type and the place that raised it, without its text."""
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    return type(error).__name__ + (f" at {frame.tb_frame.f_code.co_filename}:{frame.tb_lineno}" if frame else "")
