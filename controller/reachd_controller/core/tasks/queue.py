"""Decides which task runs next, with caps on running tasks and a bounded, fair queue. It uses no I/O and no clock.

A ticket waits in the lane of its caller, target and priority, and only the heads of lanes compete. The highest priority
goes first, unless a lower one has been passed over too often. Within a priority, principals take turns, and so do the
users of each. Each priority above normal also has a few slots of its own, beyond the caps.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from reachd_adapters import Caller
from reachd_controller.base.errors import Code, Refusal
from reachd_controller.config.config import Limits

MAX_PASSED_OVER = 4
_MIB = 1024 * 1024
_QUIET = 4  # A principal with fewer tasks than this waiting may use the last quarter of the queue.
_RETRY_AFTER_S = 1.0
K = TypeVar("K")
Lane = tuple[Caller, str, int, bool, bool]


@dataclass(eq=False, slots=True)
class Ticket:
    """What a queue knows about one task."""

    caller: Caller
    target: str
    memory_bytes: int
    """The memory that the task needs while it runs."""
    size_bytes: int
    """The controller memory that its arguments occupy, from `enter` until `leave`."""
    priority: int = 0
    is_held: bool = False
    """Whether it waits while its target is offline. Other tickets take their turn then, and their tasks fail."""
    ignores_pause: bool = False
    """Whether it may start while its target is paused by a rate limit."""
    order: int = 0
    running: bool = False
    reserved: int = 0
    """The priority whose reserved slot it occupies, or zero for a shared slot."""

    @property
    def lane(self) -> Lane:
        return self.caller, self.target, self.priority, self.is_held, self.ignores_pause

    @property
    def accounts(self) -> tuple[Caller, str, None]:
        """The keys under which it is counted: its caller, its principal, and None for the total."""
        return self.caller, self.caller.principal, None


class Queue:
    """A set of slots for running tasks, and the tickets that wait for one."""

    def __init__(
        self,
        limits: Callable[[], Limits],
        free_memory_bytes: Callable[[], int],
        concurrency: Callable[[str], int | None] = lambda target: None,
        is_offline: Callable[[str], bool] = lambda target: False,
        engine_free_bytes: Callable[[str], int | None] = lambda target: None,
    ) -> None:
        """`engine_free_bytes` returns None for a target that uses the host's memory. All others share an engine's."""
        self.paused: set[str] = set()
        """The targets on which nothing starts, except tickets with `ignores_pause`."""
        self._limits = limits
        self._free_memory_bytes = free_memory_bytes
        self._concurrency = concurrency
        self._is_offline = is_offline
        self._engine_free_bytes = engine_free_bytes
        self._lanes: dict[Lane, list[Ticket]] = {}
        self._running: Counter[Caller | str | None] = Counter()  # In shared slots: by caller, by principal, and in all.
        self._waiting: Counter[Caller | str | None] = Counter()
        self._reserved: Counter[int] = Counter()
        self._on_target: Counter[str] = Counter()
        self._passed_over: Counter[int] = Counter()
        self._served: dict[Caller | str, int] = {}
        self._turns = itertools.count(1)
        self._promised_bytes: Counter[str] = Counter()  # By target.
        self._held_bytes: Counter[str | None] = Counter()

    @property
    def has_waiting(self) -> bool:
        return bool(self._lanes)

    def enter(self, ticket: Ticket, *, acknowledged: bool = False) -> None:
        """Let a ticket run or wait, or raise `Refusal`. An `acknowledged` task is already stored, and always enters."""
        limits = self._limits()
        runs_now = ticket.lane not in self._lanes and self._may_run(ticket, limits)
        if not acknowledged:
            self._check_room(ticket, limits, runs_now)
        ticket.order = next(self._turns)
        _add(self._held_bytes, (ticket.caller.principal, None), ticket.size_bytes)
        if runs_now:
            self._start(ticket, limits)
        else:
            _add(self._waiting, ticket.accounts, 1)
            self.enqueue(ticket)

    def suspend(self, ticket: Ticket) -> None:
        """Take a ticket out of its slot or lane. It counts as waiting, but cannot start until `enqueue` is called."""
        if ticket.running:
            self._count_running(ticket, -1)
            _add(self._waiting, ticket.accounts, 1)
        elif ticket in self._lanes.get(ticket.lane, ()):
            self._lanes[ticket.lane].remove(ticket)
            if not self._lanes[ticket.lane]:
                del self._lanes[ticket.lane]

    def enqueue(self, ticket: Ticket) -> None:
        """Put a ticket into its lane, in the order of its first arrival."""
        bisect.insort(self._lanes.setdefault(ticket.lane, []), ticket, key=lambda each: each.order)

    def leave(self, ticket: Ticket) -> None:
        """Remove a ticket, whether it runs or waits. Call `advance` afterwards to fill its slot."""
        self.suspend(ticket)
        _add(self._waiting, ticket.accounts, -1)
        _add(self._held_bytes, (ticket.caller.principal, None), -ticket.size_bytes)
        for account in (ticket.caller, ticket.caller.principal):
            if account not in self._running and account not in self._waiting:
                self._served.pop(account, None)

    def advance(self) -> Iterator[Ticket]:
        """Start each waiting ticket whose turn has come."""
        limits = self._limits()
        while ready := [lane[0] for lane in self._lanes.values() if self._may_run(lane[0], limits)]:
            priority = self._next_priority({ticket.priority for ticket in ready})
            ticket = min((ticket for ticket in ready if ticket.priority == priority), key=self._fairness_key)
            self.suspend(ticket)
            _add(self._waiting, ticket.accounts, -1)
            self._start(ticket, limits)
            yield ticket

    def _next_priority(self, ready: set[int]) -> int:
        overdue = [priority for priority in ready if self._passed_over[priority] >= MAX_PASSED_OVER]
        chosen = min(overdue, default=max(ready))
        self._passed_over.update(priority for priority in ready if priority < chosen)
        self._passed_over[chosen] = 0
        return chosen

    def _fairness_key(self, ticket: Ticket) -> tuple[int, ...]:
        """Return a sort key that favours the principal, then the user, with the fewest running and the oldest turn."""
        caller, principal = ticket.caller, ticket.caller.principal
        of_principal = self._running[principal], self._served.get(principal, 0)
        return *of_principal, self._running[caller], self._served.get(caller, 0), ticket.order

    def _reserved_slot(self, ticket: Ticket, limits: Limits) -> int:
        return next((level for level in range(ticket.priority, 0, -1) if self._reserved[level] < limits.reserved), 0)

    def _may_run(self, ticket: Ticket, limits: Limits) -> bool:
        shares = self._running[None] < limits.running and self._running[ticket.caller] < limits.running_per_caller
        return (
            (shares or (ticket.priority > 0 and self._reserved_slot(ticket, limits) > 0))
            and (ticket.target not in self.paused or ticket.ignores_pause)
            and not (ticket.is_held and self._is_offline(ticket.target))
            and (
                (max_running := self._concurrency(ticket.target)) is None
                or self._on_target[ticket.target] < max_running
            )
            and (not ticket.memory_bytes or self._has_memory(ticket.target, limits))
        )

    def _is_on_host(self, target: str) -> bool:
        return self._engine_free_bytes(target) is None

    def _has_memory(self, target: str, limits: Limits) -> bool:
        """Return whether the machine that the target uses can give its running tasks all that they were promised."""
        on_host = self._is_on_host(target)
        promised_bytes = sum(size for each, size in self._promised_bytes.items() if self._is_on_host(each) == on_host)
        return self._spare_memory_bytes(target, limits) >= promised_bytes

    def _spare_memory_bytes(self, target: str, limits: Limits) -> int:
        free_bytes = self._engine_free_bytes(target)
        return (self._free_memory_bytes() if free_bytes is None else free_bytes) - limits.min_free_memory_mb * _MIB

    def _check_room(self, ticket: Ticket, limits: Limits, runs_now: bool) -> None:
        principal, allowance = ticket.caller.principal, _QUIET * ticket.priority
        if ticket.memory_bytes and self._spare_memory_bytes(ticket.target, limits) < 0:
            machine = "The host" if self._is_on_host(ticket.target) else "The sandbox engine's machine"
            message = f"{machine} has less than {limits.min_free_memory_mb} MiB of memory free. Try again shortly."
            raise Refusal(Code.LOW_MEMORY, message, retry_after_s=5)
        room_bytes = limits.held_mb * _MIB - ticket.size_bytes
        if self._held_bytes[None] > room_bytes or 2 * self._held_bytes[principal] > room_bytes:
            raise _full("The controller holds as many bytes of arguments as it may")
        if runs_now:
            return
        if self._waiting[ticket.caller] >= limits.queued_per_caller + allowance:
            raise _full(f"This caller has {self._waiting[ticket.caller]} tasks waiting, which is the limit")
        room = limits.queued if self._waiting[principal] < _QUIET else limits.queued * 3 // 4
        if self._waiting[None] >= room + allowance:
            raise _full("The controller's queue is full")

    def _start(self, ticket: Ticket, limits: Limits) -> None:
        ticket.reserved = ticket.priority and self._reserved_slot(ticket, limits)
        self._count_running(ticket, 1)
        self._served[ticket.caller] = self._served[ticket.caller.principal] = next(self._turns)

    def _count_running(self, ticket: Ticket, change: int) -> None:
        ticket.running = change > 0
        if ticket.reserved:
            self._reserved[ticket.reserved] += change
        else:
            _add(self._running, ticket.accounts, change)
        _add(self._on_target, (ticket.target,), change)
        _add(self._promised_bytes, (ticket.target,), change * ticket.memory_bytes)


def _full(cause: str) -> Refusal:
    return Refusal(Code.QUEUE_FULL, f"{cause}. Try again shortly.", retry_after_s=_RETRY_AFTER_S)


def _add(counts: Counter[K], keys: tuple[K, ...], amount: int) -> None:
    for key in keys:
        if total := counts.get(key, 0) + amount:
            counts[key] = total
        else:
            counts.pop(key, None)
