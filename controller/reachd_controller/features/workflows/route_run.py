"""Runs a route: a target that passes a request on to the first of its choices that takes it."""

import hashlib
from collections.abc import Mapping
from typing import Any

from reachd_adapters import Failure
from reachd_controller.base import references
from reachd_controller.config.plans import Route
from reachd_controller.core.child_runner import ChildRunner, describe_child, results_of, unknown_child_failure
from reachd_controller.core.request import ESCALATE
from reachd_controller.model.task import State, Task
from reachd_controller.policy.rules import PRIORITIES
from reachd_controller.results import concealment
from reachd_controller.results.withholding import MASKED_CONTENT


def order(route: Route, task: Task) -> list[int]:
    """Return the indexes of the choices to try, in order. That depends only on the task, so a restart keeps it."""
    open_now = [
        index
        for index, choice in enumerate(route.choices)
        if (not choice.hours or choice.hours.include(task.created_us))
        and (not choice.priorities or PRIORITIES[task.priority] in choice.priorities)
    ]
    weights = {index: weight for index in open_now if (weight := route.choices[index].weight) is not None}
    draw = int.from_bytes(hashlib.sha256(task.id.encode()).digest()[:6]) / 2**48 * sum(weights.values())
    for index, weight in weights.items():
        draw -= weight
        if draw < 0:
            open_now.remove(index)
            open_now.insert(sum(other < min(weights) for other in open_now), index)
            break
    return open_now


async def run(child_runner: ChildRunner, route: Route) -> Mapping[str, Any]:
    """Try the choices in turn, and return the first success. If all fail, escalate and raise `Failure`."""
    task, authorized = child_runner.parent.task, child_runner.parent.authorized
    failures = []
    for index in order(route, task):
        entry = authorized.entry.children[index]
        child = await child_runner.run(
            entry.target.name, entry, authorized.args.value, approved_with_parent=True, retries_when_busy=False
        )
        if child and child.task.state is State.SUCCEEDED:
            return results_of(child)
        if child and child.task.state is State.UNKNOWN:
            raise unknown_child_failure(f"The call to {entry.target.name}", child)
        if not child or child_runner.stopping or child.task.state is State.CANCELLED:
            result = results_of(child) if child and child.payload.result else None
            raise Failure("cancelled", "The task was cancelled.", may_have_happened=False, result=result)
        if child.task.error_code in (
            "rejected",
            "approval_expired",
            MASKED_CONTENT,
        ):  # A mask, or a rejected or expired approval, must not be bypassed by trying another choice.
            raise Failure(child.task.error_code, child.payload.message or "", may_have_happened=False)
        failures.append(f"{entry.target.name} {describe_child(child)[:300]}")

    error = f"No target of route {task.target} took this. " + (" ".join(failures) or "None is open for it now.")
    raise Failure("route_failed", await _escalate(child_runner, route, error) + error, may_have_happened=False)


async def _escalate(child_runner: ChildRunner, route: Route, error: str) -> str:
    """Make the route's `escalate` call, if it has one. Return a sentence on that for the failure's message."""
    if not route.escalate:
        return ""
    task, authorized = child_runner.parent.task, child_runner.parent.authorized
    scope = {"input": authorized.args.value, "task": {"id": task.id, "action": task.action}, "error": error}
    try:
        args, concealed = concealment.fill(route.escalate.args, scope, scope, authorized.entry, task.concealed)
    except references.Unresolved as missing:
        return f"It could not be escalated, for want of {missing}. "
    child = await child_runner.run(ESCALATE, authorized.entry.children[-1], args, concealed=concealed)
    assert child
    return f"It was escalated in task {child.task.id} ({child.task.state}). "
