"""Runs requests through the real gate, queue and store, with a recorder in place of the adapters."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reachd_controller.analysis.static_catalog import NO_FEATURE, StaticCatalog
from reachd_controller.app.fuzzing.requests import GeneratedRequest
from reachd_controller.base.clock import wall_clock_us
from reachd_controller.base.errors import Code, Refusal
from reachd_controller.base.keys import SECRETS, create_key
from reachd_controller.config.config import Config
from reachd_controller.config.guards import Approvals
from reachd_controller.core.authorize import AuthorizedRequest
from reachd_controller.core.context import Core
from reachd_controller.core.feature import Feature
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.core.loading import RulebookLoader
from reachd_controller.core.request import Request
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.core.tasks import admission
from reachd_controller.model.catalog import Catalog
from reachd_controller.model.identity import CONFIGURED, Identity
from reachd_controller.model.task import State, TaskView
from reachd_controller.policy.rules import Policy

_TWO_DAYS_US = 2 * 86400 * 10**6
_REFUSALS: dict[str, str] = {Code.POLICY_DENIED: "deny", Code.INVALID_ARGUMENTS: "invalid"}


class Outcome(NamedTuple):
    """The gate's decision on one request, and what it passed on for execution."""

    decision: str
    reached: list[Mapping[str, Any]]
    """The arguments of each attempt that would have reached an adapter."""


class _Recorder(Feature):
    """Stands in for every feature. It notes the arguments of each attempt, and does nothing."""

    name = NO_FEATURE

    def __init__(self, core: Core) -> None:
        self.reached: list[Mapping[str, Any]] = []

    async def execute(self, execution: Execution) -> Mapping[str, Any]:
        self.reached.append(execution.attempt.args)
        return {}

    async def send_stop(self, authorized: AuthorizedRequest, *, wait: bool) -> TaskView:
        self.reached.append(authorized.args.value)
        return TaskView(admission.new_task(authorized.request, "", State.SUCCEEDED))


class DryRunGate:
    """The real core, with one feature that has no effects. It must be created inside an event loop."""

    def __init__(self, policy: Policy, static_catalog: StaticCatalog, folder: Path) -> None:
        config = Config(
            principals=static_catalog.principals,
            users=static_catalog.users,
            approvals=Approvals(waiting_per_principal=10**9),
        )
        catalog = Catalog(config)
        for target_action in static_catalog.target_actions():
            catalog.add_action(target_action.entry)
        rulebook = Rulebook(folder / "reach.yaml", config, {}, catalog, policy, {})
        self._now_us = wall_clock_us()
        create_key(rulebook.key(SECRETS).path)
        self._core = Core("fuzz", rulebook, RulebookLoader([]), lambda: self._now_us)
        self._recorder = _Recorder(self._core)
        self._core.features.add(self._recorder)
        self._core.gate.send_stop = self._recorder.send_stop

    async def send(self, request: GeneratedRequest) -> Outcome:
        """Submit a request and return its outcome. A task that waits for approval is cancelled."""
        self._recorder.reached, self._now_us = [], self._now_us + _TWO_DAYS_US  # This resets every rate limit.
        principal, user = (*(each.name for each in request.subjects), "")[:2]
        what = request.target_action.action, request.target_action.target, json.dumps(request.args)
        try:
            task, _ = await self._core.gate.submit(
                Request(Identity(principal, CONFIGURED), *what, user, priority=request.priority), wait=True
            )
        except Refusal as refusal:
            return Outcome(_REFUSALS.get(refusal.code, refusal.code), self._recorder.reached)
        if task.state is State.AWAITING_APPROVAL:
            await self._core.queries.cancel(Identity(principal, CONFIGURED), user, task.id)
        return Outcome(
            {State.SUCCEEDED: "allow", State.AWAITING_APPROVAL: "approve"}.get(task.state, task.state),
            self._recorder.reached,
        )

    async def close(self) -> None:
        await self._core.dispatcher.close(0)
        await self._core.store.close()
