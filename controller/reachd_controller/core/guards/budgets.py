"""Enforces budgets, which limit the steps, time and failures of one job or one principal within a window."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from sqlalchemy import select

from reachd_adapters import Caller
from reachd_controller.base.errors import Code, Refusal, shown
from reachd_controller.config.guards import Budget
from reachd_controller.core.env_values import EnvValues
from reachd_controller.core.request import Request
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.model.catalog_entry import CONTROLLER, CatalogEntry
from reachd_controller.policy import rates
from reachd_controller.policy.rules import Rate
from reachd_controller.store.batch import Batch
from reachd_controller.store.tables import counters

_ADVICE = "Do not send it again: change course, or ask a person."
_AMOUNTS = {"steps": "steps", "time_s": "seconds of running", "cpu_s": "CPU seconds"}


def _prefix(principal: str) -> str:
    return f"budget {principal} "


class Account:
    """The usage of one budget by one job or principal, as one request reads and changes it within one commit."""

    def __init__(
        self,
        batch: Batch,
        name: str,
        budget: Budget,
        request: Request,
        entry: CatalogEntry | None,
        env_values: EnvValues,
    ) -> None:
        self._env_values = env_values
        self._batch = batch
        self._budget = budget
        self._request = request
        self._in_open_sandbox = bool(entry and entry.handling.in_open_sandbox)
        self._is_sandbox_read = bool(entry and entry.handling.in_open_sandbox and entry.action.idempotent)
        principal, per_job = request.identity.principal, budget.per == "job"
        self._key = _prefix(principal) + json.dumps([name, request.user, request.job] if per_job else [name])
        self._whose = f"Budget {name}, for " + (f"job {shown(request.job)}" if per_job else f"principal {principal}")
        self._until_us = batch.now_us + budget.window_s * 1_000_000

    def _read(self, key: str) -> Any:
        value, until_us = self._batch.counter(key) or (None, 0)
        return value if until_us > self._batch.now_us else None

    def _write(self, key: str, value: Any) -> None:
        self._batch.set_counter(key, [value, self._until_us], self._until_us)

    def _call_key(self) -> str:
        """Return the key that counts failures of this exact call. A change to the workspace makes it a new call."""
        changes = self._read(f"{self._key} changes") if self._in_open_sandbox else None
        args = self._env_values.fingerprint(self._request.action, self._request.args_json)
        call = json.dumps([self._request.action, self._request.target, args, changes])
        return f"{self._key} {hashlib.sha256(call.encode()).hexdigest()[:32]}"

    def check(self, *, is_new_step: bool) -> None:
        """Raise `Refusal` if the budget is used up. The limit on steps applies only if this `is_new_step`."""
        budget, spent, now_us = self._budget, self._read(self._key) or {}, self._batch.now_us
        for amount, unit in _AMOUNTS.items():
            limit = getattr(budget, amount)
            if limit and (is_new_step or amount != "steps") and rates.total(spent.get(amount, []), now_us) >= limit:
                self._refuse(f"is used up: {limit:g} {unit}")
        if budget.elapsed_s and now_us - spent.get("began_us", now_us) >= budget.elapsed_s * 1e6:
            self._refuse(f"is used up: {budget.elapsed_s:g} seconds since its first step")
        if budget.identical_failures and (self._read(self._call_key()) or 0) >= budget.identical_failures:
            self._refuse(f"has cut a loop: this very call has failed {budget.identical_failures} times")
        if budget.consecutive_failures and (self._read(f"{self._key} streak") or 0) >= budget.consecutive_failures:
            self._refuse(f"is used up: {budget.consecutive_failures} failures in a row")

    def _refuse(self, fault: str) -> None:
        raise Refusal(Code.BUDGET_EXHAUSTED, f"{self._whose}, {fault}. {_ADVICE}")

    def spend(self, **amounts: float) -> None:
        """Add to the usage. The keywords are `steps`, `time_s` and `cpu_s`."""
        now_us, window = self._batch.now_us, Rate(0, self._budget.window_s)
        spent = self._read(self._key) or {"began_us": now_us}
        for amount, more in amounts.items():
            if more and getattr(self._budget, amount):
                spent[amount] = rates.spend(spent.get(amount, []), window, now_us, more)
        self._write(self._key, spent)

    def note_outcome(self, *, failed: bool, may_be_waiting: bool = False) -> None:
        """Count a failure towards the limits on consecutive and identical failures, or reset them on a success."""
        keys = [f"{self._key} streak"] if self._budget.consecutive_failures else []
        counts_the_same = self._budget.identical_failures and not (self._is_sandbox_read or may_be_waiting)
        if counts_the_same and self._in_open_sandbox and not failed:
            self._write(f"{self._key} changes", self._batch.now_us)
        for key in keys + ([self._call_key()] if counts_the_same else []):
            failures = self._read(key) or 0
            if failed or failures:
                self._write(key, failures + 1 if failed else 0)


def accounts(batch: Batch, rulebook: Rulebook, request: Request) -> Iterator[Account]:
    """Yield the accounts that a request is charged to. Administration, undo and escalation are charged to none."""
    budgets = rulebook.config.budgets
    if not budgets or request.target == CONTROLLER or request.is_undo_or_escalation:
        return
    try:
        subjects = rulebook.catalog.subjects(request.caller)
    except Refusal:
        return
    entry = next((each for each in rulebook.catalog.on(request.target) if each.action.name == request.action), None)
    for name, budget in budgets.items():
        if (request.job or budget.per != "job") and (not budget.names_anyone or any(map(budget.includes, subjects))):
            yield Account(batch, name, budget, request, entry, rulebook.env_values)


def charge(batch: Batch, rulebook: Rulebook, request: Request, cpu_s: float) -> None:
    """Charge CPU time to each of the request's accounts."""
    for account in accounts(batch, rulebook, request):
        account.spend(cpu_s=cpu_s)


def reset(batch: Batch, by: Caller, principal: str) -> None:
    """Clear all of a principal's usage, and record who did so."""
    prefix = _prefix(principal)
    stored = select(counters.c.key).where(counters.c.key.between(prefix, prefix + "~"))
    for key in batch.connection.scalars(stored).all():
        batch.set_counter(key, None, batch.now_us)
    batch.record("budgets.reset", {"for": principal}, caller=by)
