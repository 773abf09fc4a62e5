"""Builds a model's answer to a tool call: one small JSON object that says what to do next, and any images."""

import base64
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from reachd._errors import ApprovalPending, Busy, Denied, OutcomeUnknown, ReachError, TaskFailed
from reachd._images import image_type as image_type
from reachd._images import size_if_intact
from reachd._values import Task, TaskState

MAX_IMAGES = 8
MAX_IMAGE_CHARACTERS = 5 * 1024 * 1024
MAX_IMAGE_SIDE_PIXELS = 8000  # Anthropic's limit.
_TRUNCATION_MARKERS = (" more ...]", ',"first":[', '"[more keys]"', '"[...]"')
_FAILED_ADVICE = "Your code ran, and failed. The result says how."
_SHORTENED_ADVICE = "This is shortened. task_result gives the whole, in pages."
_STILL_RUNNING_ADVICE = "It goes on by itself. Do not ask for it again: call task_wait with its task_id."
_UNKNOWN_OUTCOME_ADVICE = "It may or may not have happened. Do not ask for it again until you have found out."
_ADVICE_BY_STATE = {
    TaskState.AWAITING_APPROVAL: "A person must decide. Do not ask for it again: call task_wait with its task_id.",
    TaskState.QUEUED: _STILL_RUNNING_ADVICE,
    TaskState.RUNNING: _STILL_RUNNING_ADVICE,
    TaskState.REJECTED: "A person said no. Do not ask for it again: take another course, or say why you cannot.",
    TaskState.UNKNOWN: _UNKNOWN_OUTCOME_ADVICE,
}
_ADVICE_BY_CODE = {
    "invalid_arguments": "Nothing ran. Correct the arguments, and call again.",
    "policy_denied": "Nothing ran. Keep within what is allowed, or take another course. The same call will fail again.",
    "does_not_fit": "Nothing ran. Choose the tool that does what your user asked for.",
    "halted": "Nothing ran. An operator has stopped this. Tell your user.",
    "budget_exhausted": "Nothing ran. Stop, and tell your user.",
}


@dataclass(frozen=True)
class Image:
    """An image from a task's result that a model can be shown."""

    media_type: str
    base64: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class ToolResult:
    """The answer to a tool call: JSON text for the model, and any images."""

    text: str
    """The JSON text to send to the model."""
    is_error: bool = False
    """Whether the call was refused or ended without success, or the script, command or cell that it ran failed."""
    images: list[Image] = field(default_factory=list)
    """The pictures in the result that a model can be shown."""
    task: Task | None = field(default=None, repr=False)
    """The task that the answer describes, or None if there is none, as when the call was refused."""


def as_text(payload: Mapping[str, Any]) -> str:
    """Return the JSON text of an answer, without the keys whose value is None."""
    return json.dumps({key: value for key, value in payload.items() if value is not None}, ensure_ascii=False)


def text_without_images(result: ToolResult) -> str:
    """Return the text for a format that holds no images. It tells the model about the images that it is not shown."""
    if not result.images:
        return result.text
    payload = json.loads(result.text)
    left_out = [*payload.get("pictures_left_out", ()), f"{len(result.images)} cannot be shown in a tool message"]
    return as_text(payload | {"pictures_left_out": left_out})


def result_from_task(task: Task, success: Mapping[str, Any]) -> ToolResult:
    """Return the answer that describes a task in any state, with advice on what to do next.

    `success` has the values that fields of the result have if the caller's code worked.
    """
    result = task.result or {}
    has_failed = any(result.get(name, value) != value for name, value in success.items())
    payload: dict[str, Any] = {"task_id": task.id, "state": task.state}
    if task.state is TaskState.SUCCEEDED:
        payload["result"] = task.summary
        with suppress(ValueError):  # The summary is prose if an operator resolved the task or its result was erased.
            payload["result"] = json.loads(task.summary)
        is_truncated = payload["result"] != result and any(marker in task.summary for marker in _TRUNCATION_MARKERS)
        payload["advice"] = " ".join([_FAILED_ADVICE] * has_failed + [_SHORTENED_ADVICE] * is_truncated) or None
    else:
        if task.error:
            payload["error" if task.state.ended else "waits_for"] = {
                "code": task.error.code,
                "message": task.error.message,
            }
        payload["advice"] = _ADVICE_BY_STATE.get(task.state)
    images, problems = _extract_images(task.result)
    payload["pictures_left_out"] = problems or None
    is_error = task.state.ended and (has_failed or task.state is not TaskState.SUCCEEDED)
    return ToolResult(text=as_text(payload), is_error=is_error, images=images, task=task)


def result_from_error(error: ReachError, tool: object) -> ToolResult:
    """Return the answer to a call of `tool` that raised, with advice on whether to try again."""
    state: str | None
    advice: str | None
    if tool in ("task_wait", "task_result", "task_cancel"):
        advice = "Only this call has failed. That says nothing of the task, so do not ask for its action again."
        return ToolResult(
            text=as_text({"error": {"code": error.code, "message": error.message}, "advice": advice}), is_error=True
        )
    state, advice = "denied", _ADVICE_BY_CODE.get(error.code, "Nothing ran.")
    if isinstance(error, Busy):
        state, advice = "busy", f"Nothing ran. Make the same call again in {error.retry_after_s:.0f} s."
    elif isinstance(error, OutcomeUnknown):
        state, advice = "unknown", _UNKNOWN_OUTCOME_ADVICE
    elif isinstance(error, ApprovalPending):
        state, advice = "awaiting_approval", _ADVICE_BY_STATE[TaskState.AWAITING_APPROVAL]
    elif not isinstance(error, Denied) and error.code != "unreachable":
        state, advice = "failed" if isinstance(error, TaskFailed) else None, None
    payload = {"state": state, "error": {"code": error.code, "message": error.message}, "advice": advice}
    return ToolResult(text=as_text({"task_id": error.task_id} | payload), is_error=True)


def _extract_images(result: Any) -> tuple[list[Image], list[str]]:
    """Return the images in a result that a model can be shown, and the reasons why any others cannot."""
    images: list[Image] = []
    problems: Counter[str] = Counter()
    for data in _base64_values(result):
        try:
            content = base64.b64decode(data, validate=True)
        except ValueError:
            continue
        if not (media_type := image_type(content)):
            continue
        if len(images) == MAX_IMAGES:
            problems[f"past the first {MAX_IMAGES}"] += 1
        elif len(data) > MAX_IMAGE_CHARACTERS:
            problems[f"over {MAX_IMAGE_CHARACTERS * 3 // 4} bytes"] += 1
        elif not (size := size_if_intact(content, media_type)):
            problems["cut short or damaged"] += 1
        elif max(size) > MAX_IMAGE_SIDE_PIXELS:
            problems[f"over {MAX_IMAGE_SIDE_PIXELS} pixels wide or high"] += 1
        else:
            images.append(Image(media_type, data))
    return images, [f"{count} {problem}" for problem, count in problems.items()]


def _base64_values(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(data := value.get("base64"), str):
        yield data
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _base64_values(member)
