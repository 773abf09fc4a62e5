"""The one way in which anything plugs into the core.

A feature is a folder under `features/` with a subclass of `Feature`, and one line in `app/features.py`. It declares its
administrative actions with `@admin_action`, on its own methods or on its `handler_classes`, and overrides only the
methods that it needs. To put an outside service behind the gate, write an adapter instead: that contract is public.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from sqlalchemy import Connection

from reachd_controller.base.clock import ClockStep
from reachd_controller.base.periodic import Job
from reachd_controller.config.adapters import AdapterSetup
from reachd_controller.config.config import Config
from reachd_controller.core.admin_actions import AdminAction, Handler, declared_on
from reachd_controller.core.authorize import AuthorizedRequest
from reachd_controller.core.blobs.documents import Documents
from reachd_controller.core.halts import Halt
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.core.request import Request
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.model.catalog import Catalog
from reachd_controller.model.catalog_entry import CatalogEntry
from reachd_controller.model.task import State, Task
from reachd_controller.policy.rules import Policy
from reachd_controller.store.batch import Batch
from reachd_controller.store.store import Store


class Feature:
    """A part of the controller with its own actions or state.

    The class methods need no running controller, so that the policy tools and `-c` commands can call them too.
    """

    name: ClassVar[str]
    handler_classes: ClassVar[Sequence[type]] = ()
    """The classes, besides this one, whose methods declare its administrative actions."""
    works_offline: ClassVar[bool] = False
    """Whether `-c` commands may create it and call its handlers while no controller runs."""

    handlers: Sequence[object] = ()
    """One instance of each of `handler_classes`."""

    def __init__(self, core: Any) -> None:
        """Take the `Core`. `core.features.get` gives the features that come earlier in the list."""

    # Its part of the catalog.

    @classmethod
    def admin_actions(cls) -> list[AdminAction]:
        """Return the actions that `@admin_action` declares on this class and on its `handler_classes`."""
        return [each for handlers in (cls, *cls.handler_classes) for each in declared_on(handlers).values()]

    @classmethod
    def add_to_catalog(
        cls, catalog: Catalog, config: Config, adapters: Mapping[str, AdapterSetup], declarations: Any
    ) -> None:
        """Add its targets, without I/O. `declarations` are from `load_declarations`, or None for the built-in catalog.

        Raises `ValueError`, or `Located` to point at a place in the configuration.
        """

    # Only for a feature whose actions are declared at run time, as those of edges and workers are.

    @classmethod
    def read_declarations(cls, connection: Connection) -> Mapping[str, str]:
        """Return the declarations that it has stored, as text by name."""
        return {}

    @classmethod
    def load_declarations(cls, folder: Path, config: Config, stored: Mapping[str, str], previous: Any) -> Any:
        """Return what `add_to_catalog` needs, from `stored` at a start, or from the `previous` value at a reload."""

    @classmethod
    def update_declarations(cls, previous: Any, stored: Mapping[str, str]) -> Any:
        """Return its declarations after another controller has changed the stored ones."""

    @classmethod
    def check_policy(cls, declarations: Any, policy: Policy) -> None:
        """Raise `SetupError` if the policy must not be put in force with these declarations."""

    # Requests.

    async def implied_target(self, rulebook: Rulebook, request: Request) -> str:
        """Return the target of a request that names none, for an action with `Handling.target_is_implied`.

        Nothing has been checked yet. Policy then decides as if the caller had named that target.
        """
        raise NotImplementedError

    async def prepare(self, authorized: AuthorizedRequest) -> Request | None:
        """Look at any allowed request but a stop, before it is queued. It may raise `Refusal`, or return a changed one.

        A changed request is authorised again, so this can never widen what policy allows.
        """
        return None

    async def execute(self, execution: Execution) -> Mapping[str, Any]:
        """Run one attempt at an action from `add_to_catalog`. Only `executor.py` calls this. Raises `Failure`."""
        raise NotImplementedError

    def note_start(self, batch: Batch, running: Task, authorized: AuthorizedRequest) -> None:
        """Write to the store in the commit that starts an attempt at one of its actions."""

    def note_end(self, batch: Batch, running: Task, authorized: AuthorizedRequest, state: State) -> None:
        """Write to the store in the commit that ends such a task with an attempt's outcome."""

    # The controller's life. Features are started in the order of the list, and closed in the reverse order.

    async def configure(self, rulebook: Rulebook) -> None:
        """Apply a rulebook before it comes into force, at the start and at each reload. An error rejects it."""

    async def start(self) -> None:
        """Start, on every controller, once that has joined any others."""

    async def start_leading(self) -> None:
        """Start what only the leader does. A lone controller is the leader."""

    def jobs(self) -> Iterable[Job]:
        """Return its background work."""
        return ()

    def peer_calls(self) -> Mapping[str, Callable[..., Any]]:
        """Return the methods that other controllers may call through `Peers`, under fixed names."""
        return {}

    def on_halt(self, new: Sequence[Halt]) -> None:
        """React to halts that have just come into force."""

    def on_clock_step(self, batch: Batch, step: ClockStep) -> None:
        """Move the times that it has stored, because the wall clock has been set."""

    def begin_drain(self) -> None:
        """Wind down, because the controller has stopped taking requests. Running tasks still get time to end."""

    async def close(self) -> None:
        """Release what it holds. This is called even if the controller failed before `start`."""

    # Erasure.

    @classmethod
    def purge_rows(cls, batch: Batch, user: str, principal: str | None) -> Mapping[str, int]:
        """Delete a user's rows, of one principal or of all, in the purge's commit. Return any counts to report."""
        return {}

    @classmethod
    async def purge_files(
        cls, store: Store, documents: Documents, user: str | None, principal: str | None
    ) -> Mapping[str, int]:
        """Delete the files of a user or, if that is None, all of a principal's. Return any counts to report."""
        return {}

    async def forget_user(self, user: str, principal: str | None) -> None:
        """Drop what it holds in memory for a user who is being purged. This is called on every controller."""

    async def expire(self, older_than_us: int) -> None:
        """Delete what is older than the retention period. This is called once a minute."""


FeatureT = TypeVar("FeatureT", bound=Feature)


class Features:
    """The features of one controller, and the handlers of their administrative actions."""

    def __init__(self) -> None:
        self._by_name: dict[str, Feature] = {}
        self._admin_handlers: dict[str, Handler] = {}
        self.preparing: list[Feature] = []
        """The features that override `prepare`."""

    def add(self, feature: Feature) -> None:
        """Register a feature, and the handlers of its administrative actions."""
        if set(map(type, feature.handlers)) != set(feature.handler_classes):
            raise TypeError(f"{type(feature).__name__}.handlers must hold an instance of each of its handler_classes.")
        self._by_name[feature.name] = feature
        for handlers in (feature, *feature.handlers):
            for method, declared in declared_on(type(handlers)).items():
                self._admin_handlers[declared.action.name] = getattr(handlers, method)
        if type(feature).prepare is not Feature.prepare:
            self.preparing.append(feature)

    def __iter__(self) -> Iterator[Feature]:
        return iter(self._by_name.values())

    def get(self, kind: type[FeatureT]) -> FeatureT:
        """Return the feature of that class."""
        feature = self._by_name.get(kind.name)
        if not isinstance(feature, kind):
            raise LookupError(f"{kind.__name__} must be in the list of features, before those that use it.")
        return feature

    def of(self, entry: CatalogEntry) -> Feature:
        """Return the feature that carries out this entry."""
        return self._by_name[entry.feature]

    def admin_handler(self, action: str) -> Handler | None:
        """Return the method that handles an administrative action, or None for any other action."""
        return self._admin_handlers.get(action)
