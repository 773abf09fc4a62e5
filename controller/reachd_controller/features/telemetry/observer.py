"""Receives each committed change of a task's state, and passes it to the metrics, the traces and the log.

All telemetry follows the store in this way. So it reports nothing that did not happen, and no request waits for it.
"""

import asyncio

import structlog

from reachd_controller.core.context import Core
from reachd_controller.features.telemetry.export import Exporter
from reachd_controller.features.telemetry.metrics import Metrics
from reachd_controller.features.telemetry.recent import Recent
from reachd_controller.model.catalog import Catalog
from reachd_controller.model.catalog_entry import CONTROLLER
from reachd_controller.model.task import OPEN, State, Task, Transition

_BUFFER_S = 0.1
_UNKNOWN = "(unknown)"
_KINDS = {"child": "plan"}
_log = structlog.get_logger()


class Observer:
    """Buffers task transitions, and processes them in batches."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.metrics = Metrics()
        self.recent = Recent(core.store.now_us())
        self.exporter = Exporter(core)
        self._buffer: list[tuple[Transition, int]] = []

    def on_transitions(self, transitions: list[Transition]) -> None:
        """Buffer transitions for a moment, so that callers are answered first and many are processed together."""
        if not self._buffer:
            asyncio.get_running_loop().call_later(_BUFFER_S, self.flush)
        now_us = self._core.store.now_us()
        self._buffer += ((transition, now_us) for transition in transitions)

    async def close(self) -> None:
        self.flush()
        await self.exporter.close()

    def flush(self) -> None:
        """Process the buffered transitions now."""
        catalog, buffered, self._buffer = self._core.rulebook.catalog, self._buffer, []
        for transition, now_us in buffered:
            if transition.before and transition.before.state not in OPEN:  # An unknown task, already counted.
                self._log(transition.after, transition.layer, is_notable=True)
                continue
            self.metrics.time_stage(transition, now_us)
            if transition.after.state not in OPEN:
                self._ended(transition, catalog)

    def _ended(self, transition: Transition, catalog: Catalog) -> None:
        task = _without_unknown_names(catalog, transition.after)
        kind = _kind_at(catalog, task.target or catalog.first_target(task.action) or "")
        is_known = catalog.has(task.action, task.target)
        entry = catalog.look_up(task.action, task.target) if is_known else None
        is_read, may_be_long = bool(entry and entry.handling.repeatable), bool(entry and entry.action.summary_limits)
        self.metrics.count_end(transition, kind, task.action, is_read=is_read, may_be_long=may_be_long)
        if kind != CONTROLLER or task.state is State.DENIED:
            self.recent.add(task)
        if task.action not in catalog.admin_queries or task.trace_id or transition.layer:
            self._log(task, transition.layer, is_notable=task.state is not State.SUCCEEDED or bool(task.sampled))
            self.exporter.add(task, transition.layer)

    def _log(self, task: Task, layer: str | None, *, is_notable: bool) -> None:
        """Log a task's end if `log_tasks` asks for it.

        Only names and codes are logged: a message may quote an argument.
        """
        wanted = self._core.rulebook.config.telemetry.log_tasks
        if wanted == "all" or (wanted == "notable" and is_notable):
            facts = {"action": task.action, "target": task.target, "code": task.error_code, "layer": layer}
            _log.info(
                f"task {task.state}",
                task=task.id,
                trace=task.trace.id,
                principal=task.principal,
                **{name: value for name, value in facts.items() if value},
                took_s=(task.updated_us - task.created_us) / 1e6,
            )


def _without_unknown_names(catalog: Catalog, task: Task) -> Task:
    """Return the task without any names that the catalog lacks. A denied task has whatever its caller wrote."""
    if task.state is not State.DENIED or catalog.has(task.action, task.target):
        return task
    return task._replace(action=task.action if catalog.first_target(task.action) else _UNKNOWN, target="")


def _kind_at(catalog: Catalog, target: str) -> str:
    if catalog.device(target):
        return "device"
    for entry in catalog.on(target)[:1]:
        return _KINDS.get(entry.handling.layer, entry.handling.layer)
    return "none"
