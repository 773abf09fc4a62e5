"""Assigns each task to a queue, and wakes it when its turn has come.

Each kind of work has a queue of its own. Administration, readings and connections are served however busy the agents
are, and halts however busy administration is. Calls that wait for a slow service hold no slot of a sandbox's. A parent
mostly waits for its children, and must not hold a slot that they need, so there is a queue for each depth of nesting.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from reachd._client_protocol import MAX_URGENT_BYTES
from reachd_controller.config.config import Limits
from reachd_controller.core.lifecycle.active_task import ActiveTask
from reachd_controller.core.request import Request
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.core.tasks.queue import Queue, Ticket
from reachd_controller.model.catalog_entry import CatalogEntry
from reachd_controller.model.handling import QueueName

_COPIES = 2  # Arguments are held as text, and parsed.
_ADMINISTRATION = Limits(running=64, running_per_caller=8, queued=512, queued_per_caller=64)
_HALTS = Limits(running=64, running_per_caller=8, queued=512, queued_per_caller=8)
_READINGS = Limits(running=256, running_per_caller=64)
_WAITS = Limits(running=4096, running_per_caller=512, queued_per_caller=0)
_TERMINALS = Limits(running=256, running_per_caller=8, queued_per_caller=0)
_FORWARDS = Limits(running=1024, running_per_caller=16, queued_per_caller=0)
_PARENTS = Limits(running=1024, running_per_caller=256)


class Slot:
    """One task's place in one queue."""

    def __init__(self, scheduler: "Scheduler", queue: Queue, ticket: Ticket, active: ActiveTask) -> None:
        self.active = active
        self._scheduler = scheduler
        self._queue = queue
        self._ticket = ticket

    @property
    def has_slot(self) -> bool:
        return self._ticket.running

    def suspend(self) -> None:
        """Give up the slot, or the turn for one, until `enqueue` is called. The task stays counted in the queue."""
        self._queue.suspend(self._ticket)
        self._scheduler.advance()

    def enqueue(self) -> None:
        """Wait for a slot again, after `suspend`."""
        self._queue.enqueue(self._ticket)
        self._scheduler.advance()

    def pause_target(self, seconds: float) -> None:
        """Keep this queue from starting tasks on the target for a while, because its rate limit is used up."""
        queue, target = self._queue, self._ticket.target

        def unpause() -> None:
            queue.paused.discard(target)
            self._scheduler.advance()

        if target not in queue.paused:
            queue.paused.add(target)
            # The pause is kept short, because the rate limit may be raised meanwhile.
            asyncio.get_running_loop().call_later(min(seconds, 5), unpause)

    def leave(self) -> None:
        """Leave the queue for good, and let the next task start."""
        self._queue.leave(self._ticket)
        del self._scheduler.holders[self._ticket]
        self._scheduler.advance()


class Scheduler:
    """Holds the queues, and wakes each task when its turn has come."""

    def __init__(self, rulebook: Callable[[], Rulebook], free_memory_bytes: Callable[[], int]) -> None:
        self.holders: dict[Ticket, ActiveTask] = {}
        self._rulebook = rulebook
        self._free_memory_bytes = free_memory_bytes
        self._capacities: list[Callable[[str], int | None]] = []
        self._outages: list[Callable[[str], bool]] = []
        self._engine_memory: Callable[[str], int | None] = lambda target: None
        self._closed: Counter[str] = Counter()
        self._queues: dict[QueueName | int, Queue] = {
            QueueName.HALTS: Queue(lambda: _HALTS, free_memory_bytes),
            QueueName.ADMINISTRATION: Queue(lambda: _ADMINISTRATION, free_memory_bytes),
            QueueName.READINGS: Queue(lambda: _READINGS, free_memory_bytes),
            QueueName.WAITS: Queue(lambda: _WAITS, free_memory_bytes),
            QueueName.TERMINALS: Queue(lambda: _TERMINALS, free_memory_bytes),
            QueueName.FORWARDS: Queue(lambda: _FORWARDS, free_memory_bytes),
            QueueName.SERVICES: Queue(
                lambda: rulebook().config.limits.for_service_calls, free_memory_bytes, self._concurrency
            ),
            QueueName.DEFAULT: Queue(
                lambda: rulebook().config.limits,
                free_memory_bytes,
                self._concurrency,
                self._is_offline,
                self._engine_free_bytes,
            ),
        }
        """The queues by name. Parent tasks have one for each `CatalogEntry.height`, under that number."""

    def limit_concurrency(self, capacity: Callable[[str], int | None]) -> None:
        """Let no more tasks run on a target than `capacity` returns for it. None sets no limit."""
        self._capacities.append(capacity)

    def hold_while(self, is_offline: Callable[[str], bool]) -> None:
        """Keep each task that asked to be held in its queue, for as long as this is true of its target."""
        self._outages.append(is_offline)

    def admit_by_engine_memory(self, free_bytes: Callable[[str], int | None]) -> None:
        """Admit a target's tasks by the free memory that this returns for it. With None, the host's counts."""
        self._engine_memory = free_bytes

    def take(
        self, active: ActiveTask, request: Request, entry: CatalogEntry | None, *, acknowledged: bool = False
    ) -> Slot:
        """Give the task a slot or a place in its queue. Only an `acknowledged` task may enter a full one."""
        memory_bytes = entry.target.memory_bytes if entry and not entry.handling.in_open_sandbox else 0
        ticket = Ticket(
            request.caller, request.target, memory_bytes, _COPIES * len(request.args_json), request.priority
        )
        ticket.is_held = entry is not None and entry.is_held(request.args_json)
        if entry and entry.target_settings.rate:
            ticket.ignores_pause = entry.sets_safe_value(json.loads(request.args_json))
        queue = self._queue_for(request, entry)
        queue.enter(ticket, acknowledged=acknowledged)
        self.holders[ticket] = active
        return Slot(self, queue, ticket, active)

    def advance(self) -> None:
        """Give out the slots that have come free. Call this when anything that limits a queue has changed."""
        for queue in self._queues.values():
            for ticket in queue.advance() if queue.has_waiting else ():
                self.holders[ticket].wake_listeners()

    @contextmanager
    def closed(self, target: str) -> Iterator[None]:
        """Start no work on the target for as long as this context lasts."""
        self._closed[target] += 1
        try:
            yield
        finally:
            self._closed -= Counter([target])
            self.advance()

    def _queue_for(self, request: Request, entry: CatalogEntry | None) -> Queue:
        name = entry.handling.queue if entry else QueueName.ADMINISTRATION
        if name is QueueName.HALTS and len(request.args_json) > MAX_URGENT_BYTES:
            name = QueueName.ADMINISTRATION  # Large requests must not fill the queue that is kept for halts.
        if not (entry and entry.is_parent and name is QueueName.DEFAULT):
            return self._queues[name]
        if entry.height not in self._queues:
            self._queues[entry.height] = Queue(lambda: _PARENTS, self._free_memory_bytes, self._concurrency)
        return self._queues[entry.height]

    def _engine_free_bytes(self, target: str) -> int | None:
        return self._engine_memory(target)

    def _is_offline(self, target: str) -> bool:
        return any(is_offline(target) for is_offline in self._outages)

    def _concurrency(self, target: str) -> int | None:
        if target in self._closed:
            return 0
        entries = self._rulebook().catalog.on(target)
        limits = [entries[0].target_settings.concurrency if entries else None]
        limits += [capacity(target) for capacity in self._capacities]
        return min((limit for limit in limits if limit is not None), default=None)
