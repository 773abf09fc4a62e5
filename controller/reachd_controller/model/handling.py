"""Everything that the core must know about an action, as data on its catalog entry.

The core never asks which feature an action belongs to, or what it is called. It reads the entry's `Handling`.
"""

from collections.abc import Set
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Self


class Guard(StrEnum):
    """A check after policy from which an action can be exempt. Nothing is exempt from policy."""

    HALT = auto()
    BUDGET = auto()
    BREAKER = auto()
    TARGET_RATE = auto()
    DISK_QUOTA = auto()
    FULL_DISK = auto()
    """An exempt action is recorded in the space that the store sets aside for a full disk."""


class QueueName(StrEnum):
    """The queue in which a task waits for a slot. Work in one queue never holds up another."""

    DEFAULT = auto()
    SERVICES = auto()
    ADMINISTRATION = auto()
    HALTS = auto()
    READINGS = auto()
    WAITS = auto()
    TERMINALS = auto()
    FORWARDS = auto()


class Placement(StrEnum):
    """Which of several controllers serves an action."""

    ANY = auto()
    """The controller that was asked, or the leader if the target has a concurrency limit, which one must count."""
    LEADER = auto()
    CALLERS_CONTROLLER = auto()
    """The controller that holds the caller's workspaces."""
    SAME_CONTROLLER = auto()
    """The controller that was asked, in every case."""


class ResultStorage(StrEnum):
    """When a successful result is stored. The audit log holds its digest in any case."""

    ALWAYS = auto()
    UNLESS_AWAITED = auto()
    NEVER = auto()


class Listing(StrEnum):
    """The names that an action's result reveals. Errors may show them to a caller who is allowed that action."""

    CATALOG = auto()
    SECRETS = auto()
    EDGES = auto()


@dataclass(frozen=True, slots=True)
class Handling:
    """How the core queues, places, guards and records the tasks of one action."""

    queue: QueueName = QueueName.DEFAULT
    runs_on: Placement = Placement.ANY
    exempt_from: Set[Guard] = frozenset()
    layer: str = "service"
    """The layer that a failure is attributed to, unless its code names another. See `failure_layers`."""
    stores_result: ResultStorage = ResultStorage.ALWAYS
    lists: Listing | None = None
    filled_argument: str = ""
    """An argument that `CatalogEntry.bind` works out if the caller leaves it out. A resend may get another value."""
    target_is_implied: bool = False
    """Whether a caller may leave out the target, which `Feature.implied_target` then works out."""
    repeatable: bool = False
    """Whether it only reads what the controller knows, so that a page may repeat it with no new audit record."""
    routable: bool = True
    """Whether a route may include it."""
    in_open_sandbox: bool = False
    """Whether it acts in an existing sandbox. It then needs no more memory, and may succeed once that changes."""
    accepts_concealed: bool = True
    """If false, it refuses values that were masked in an earlier result, because it would list them later."""
    harmless_while_pending: bool = False
    """Whether it has certainly had no effect if its hook is never called."""
    resent_after_crash: bool = False
    """Whether its receiver recognises a repeat, so that an attempt which a crash cut off is made again."""

    def for_stop(self) -> Self:
        """Return this handling for an action that makes its target safe, which only policy may refuse."""
        return replace(self, queue=QueueName.ADMINISTRATION, exempt_from=frozenset(Guard))
