"""Makes the commits before and after an attempt.

Each first checks that the stored task still has the state, attempt and owner that the dispatcher expects, since a
cancellation or another controller may have changed it.
"""

import json
from collections.abc import Sequence

from reachd_controller.base.errors import Code, Refusal
from reachd_controller.core import halts
from reachd_controller.core.auth import check_still_valid
from reachd_controller.core.authorize import AuthorizedRequest, authorize
from reachd_controller.core.feature import Features
from reachd_controller.core.guards import approvals, budgets, full_disk, halting, retries
from reachd_controller.core.lifecycle import delegation_chains, notifications
from reachd_controller.core.lifecycle.ending import as_stored, cancel_delegated, end_early, expire_if_due
from reachd_controller.core.request import Request
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.core.tasks import hooks
from reachd_controller.model import failure_layers
from reachd_controller.model.handling import Guard
from reachd_controller.model.outcome import Outcome
from reachd_controller.model.task import APPROVAL_PENDING, Milestone, Payload, State, Task, TaskView
from reachd_controller.policy.rules import Rate
from reachd_controller.store.batch import Batch


def _is_still(stored: Task, expected: Task) -> bool:
    return (stored.state, stored.attempt, stored.owner) == (expected.state, expected.attempt, expected.owner)


def take_outbound_turn(batch: Batch, authorized: AuthorizedRequest) -> float:
    """Charge the target's own rate limit and return zero, or return the seconds to wait if it is used up."""
    text = authorized.entry.target_settings.rate
    if not text or authorized.entry.is_exempt_from(Guard.TARGET_RATE):
        return 0
    key, rate = f"target {authorized.entry.target.name}", Rate.parse(text)
    wait_s = 0 if authorized.sets_safe_value else batch.wait_for_rate_s(key, rate)
    if not wait_s:
        batch.spend_rate(key, rate)
    return wait_s


def start(
    batch: Batch,
    features: Features,
    rulebook: Rulebook,
    queued: Task,
    request: Request,
    checked: AuthorizedRequest | Refusal | None = None,
) -> tuple[TaskView, AuthorizedRequest | None, float]:
    """Check a queued task a last time against the rulebook in force, and commit it as running.

    Return the task, its authorised request if it is to run now, and any seconds to wait for the target's rate limit.
    Large arguments are `checked` beforehand, so that the store's writer need not parse them.
    """
    task = expire_if_due(batch, queued.id)
    if not _is_still(task, queued):
        return as_stored(batch, task), None, 0
    try:
        authorized = _check_again(batch, rulebook, task, request, checked)
    except Refusal as refusal:
        return end_early(batch, task, State.DENIED, refusal.code, refusal.message), None, 0

    full_disk.check(batch, authorized)
    valid_approvals = (
        approvals.still_valid(batch, rulebook, approvals.stored_on(task))
        if task.definition == authorized.entry.definition
        else []
    )
    if approvals.missing_counts(authorized, valid_approvals):
        return approvals.ask_again(batch, task, authorized, valid_approvals), None, 0
    if wait_s := take_outbound_turn(batch, authorized):
        return as_stored(batch, task), None, wait_s
    changes = {
        "attempt": task.attempt + 1,
        "approvals": json.dumps(valid_approvals) if valid_approvals else None,
        "wake_us": None,
    }
    task = batch.move(task, State.RUNNING, authorized.audit_detail, definition=authorized.entry.definition, **changes)  # type: ignore[arg-type]
    features.of(authorized.entry).note_start(batch, task, authorized)
    return TaskView(task), authorized, 0


def hand_over(batch: Batch, queued: Task, owner: str) -> TaskView:
    """Make another controller the owner of a queued task."""
    task = batch.task(queued.id)
    if _is_still(task, queued):
        batch.record("task.adopted", {"from": task.owner, "by": owner}, task=task)
        task = batch.amend(task, owner=owner)
    return as_stored(batch, task)


def _check_again(
    batch: Batch, rulebook: Rulebook, task: Task, request: Request, checked: AuthorizedRequest | Refusal | None
) -> AuthorizedRequest:
    """Check policy, the definition, the credential, halts and budgets again. Raises `Refusal`."""
    if isinstance(checked, Refusal):
        raise checked
    request = request.decrypted(rulebook)
    authorized = checked if checked and checked.rulebook is rulebook else authorize(rulebook, request)
    is_under_way = task.is_parent and task.attempt
    if (
        authorized.args.text != request.args_json
        or authorized.entry.is_parent != task.is_parent
        or (is_under_way and authorized.entry.definition != task.definition)
    ):
        raise Refusal(Code.DEFINITION_CHANGED, f"{task.action} on {task.target} has been redefined meanwhile.")
    check_still_valid(batch.connection, rulebook.config, request.identity, batch.now_us)
    if not is_under_way:  # Once a parent has begun, these are checked for each of its children instead.
        halts.check(batch.halts, rulebook, task.caller, authorized.entry)
        is_exempt = authorized.entry.is_exempt_from(Guard.BUDGET) or authorized.sets_safe_value
        for account in () if is_exempt else budgets.accounts(batch, rulebook, request):
            account.check(is_new_step=False)
    return authorized


def finish(
    batch: Batch,
    features: Features,
    running: Task,
    authorized: AuthorizedRequest,
    outcome: Outcome,
    chance: float,
    keep_result: bool,
) -> TaskView:
    """Record an attempt's outcome, which ends the task, queues it again, or leaves it waiting for a hook.

    A definite outcome also settles a task that was marked `unknown` during the attempt. `chance` is the random number
    for a retry's jitter.
    """
    task = batch.task(running.id)
    is_late_report = _is_still(task, running._replace(state=State.UNKNOWN)) and outcome.state is not State.UNKNOWN
    if not (_is_still(task, running) or is_late_report):
        return as_stored(batch, task)
    note_milestones(batch, task, outcome.milestones)
    accounts = [] if task.is_parent else list(budgets.accounts(batch, authorized.rulebook, authorized.request))
    for account in accounts:
        account.spend(time_s=outcome.time_s, cpu_s=outcome.usage.cpu_s)

    if outcome.state is State.RUNNING:
        return as_stored(batch, task) if is_late_report else hooks.await_hook(batch, task, authorized.entry, outcome)
    if outcome.code == "shut_down" and not is_late_report and notifications.is_resent(authorized.rulebook, task):
        return TaskView(batch.move(task, State.QUEUED, {"after": outcome.code}, in_doubt=True))
    if outcome.retryable and not (task.cancel_requested or is_late_report):
        if retrying := _retry(batch, task, authorized, outcome, chance):
            return retrying
        outcome = retries.exhausted(outcome, task.attempt)
    if task.in_doubt and not task.is_parent and outcome.state is not State.SUCCEEDED:
        outcome = outcome._replace(state=State.UNKNOWN, message=f"{outcome.message} It may have had an effect.")
    if outcome.state is task.state:
        return as_stored(batch, task)

    payload = Payload(None, outcome.result, outcome.message, outcome.summary, outcome.unmasked)
    keep_result = keep_result or outcome.state is not State.SUCCEEDED
    layer = outcome.code and failure_layers.of_attempt(authorized.entry.handling.layer, outcome.code)
    task = batch.move(task, outcome.state, {}, payload, error_code=outcome.code, keep_result=keep_result, layer=layer)
    features.of(authorized.entry).note_end(batch, running, authorized, task.state)
    if delegation_chains.is_withdrawn(task, batch.now_us):
        cancel_delegated(batch, authorized.rulebook, task, task.caller)
    if not (task.state is State.CANCELLED or authorized.entry.is_administration):
        for account in accounts:
            failed = task.state is not State.SUCCEEDED or outcome.usage.fruitless
            account.note_outcome(failed=failed, may_be_waiting=outcome.usage.may_be_waiting)
        halting.note_outcome(batch, authorized.rulebook, task)
    return TaskView(task, payload)


def note_milestones(batch: Batch, task: Task, milestones: Sequence[Milestone]) -> None:
    """Write an audit record for each milestone, with the time at which it happened."""
    for event, at_us in milestones:
        batch.record(event, {}, task=task, at_us=at_us)


def _retry(batch: Batch, task: Task, authorized: AuthorizedRequest, outcome: Outcome, chance: float) -> TaskView | None:
    """Queue the task for another attempt. Return None if it has no retries left, or no time before its deadline."""
    delay_s = retries.delay_s(outcome, task.attempt, authorized.entry.settings, chance)
    wake_us = batch.now_us + round((delay_s or 0) * 1e6)
    if delay_s is None or (task.deadline_us and wake_us >= task.deadline_us):
        return None
    payload = Payload(
        message=f"Attempt {task.attempt} failed, and another follows in {delay_s:.1f} s: {outcome.message}"
    )
    in_doubt = task.in_doubt or outcome.state is State.UNKNOWN
    detail = {"after": outcome.code}
    task = batch.move(task, State.QUEUED, detail, payload, error_code="retrying", wake_us=wake_us, in_doubt=in_doubt)
    return TaskView(task, payload)


def note_pause(batch: Batch, running: Task, message: str | None) -> TaskView:
    """Mark a parent as paused because a child awaits approval or, if `message` is None, as no longer paused."""
    task = batch.task(running.id)
    if not _is_still(task, running):
        return as_stored(batch, task)
    payload = Payload(message=message)
    seq = batch.record("task.paused" if message else "task.unpaused", {}, task=task, payload=payload)
    return TaskView(batch.amend(task, error_code=APPROVAL_PENDING if message else None, last_seq=seq), payload)
