"""Puts the parts of the core together, in the one object that features and APIs are given."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from reachd_controller.base.clock import wall_clock_us
from reachd_controller.base.host_memory import HostMemory
from reachd_controller.core.auth import Authenticator
from reachd_controller.core.authorize import AuthorizedRequest, reauthorize
from reachd_controller.core.blobs.documents import Documents
from reachd_controller.core.clock_steps import ClockSteps
from reachd_controller.core.feature import Features
from reachd_controller.core.gate import Gate
from reachd_controller.core.loading import RulebookLoader
from reachd_controller.core.peers import Peers
from reachd_controller.core.queries import TaskQueries
from reachd_controller.core.reads import Reads
from reachd_controller.core.request import Request
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.core.stream_reauthorizer import StreamReauthorizer
from reachd_controller.core.tasks.dispatcher import Dispatcher
from reachd_controller.core.tasks.scheduler import Scheduler
from reachd_controller.core.tasks.tracker import TaskTracker
from reachd_controller.store import versions
from reachd_controller.store.audit_aggregator import AuditAggregator
from reachd_controller.store.store import Store


class Core:
    """The store, the rulebook in force, and the gate with all that stands behind it. Make it inside the event loop."""

    def __init__(
        self,
        controller_id: str,
        rulebook: Rulebook,
        loader: RulebookLoader,
        clock_us: Callable[[], int] = wall_clock_us,
        make_peers: Callable[[str, Store, Callable[[], Rulebook]], Peers] | None = None,
    ) -> None:
        """Open the store. Without `make_peers`, this is a lone controller."""
        self.id = controller_id
        self.rulebook = rulebook
        """The rulebook in force. Read it once for each decision, because a reload replaces it."""
        self.loader = loader
        self.rulebook_lock = asyncio.Lock()
        """This is held while a new rulebook is made from the one in force."""
        self.edits_not_in_force: Sequence[str] = ()
        """The names of the operator's files whose last edit was rejected, or has to wait."""
        self._stored_rulebook: Rulebook | None = None
        in_force = self.rulebook_in_force

        self.store = store = Store(rulebook.store, clock_us)
        self.documents = documents = Documents.of(store, in_force)
        self.audit_aggregator = AuditAggregator(store)
        self.peers = peers = make_peers(controller_id, store, in_force) if make_peers else Peers(controller_id)
        self.auth = Authenticator(store, self.audit_aggregator, lambda: self.rulebook.config)
        self.host_memory = HostMemory()
        self.features = features = Features()
        self.clock_steps = ClockSteps(store, peers, in_force, features)
        self.stream_reauthorizer = StreamReauthorizer(store, in_force)

        self.tracker = tracker = TaskTracker(store, peers)
        self.scheduler = Scheduler(in_force, self.host_memory.free_bytes)
        self.dispatcher = dispatcher = Dispatcher(peers, store, tracker, in_force, features, self.scheduler, documents)
        self.gate = Gate(in_force, store, documents, peers, features, tracker, dispatcher, self.audit_aggregator)
        self.reads = Reads(in_force, documents, peers, self.gate, dispatcher)
        self.queries = TaskQueries(in_force, store, documents, peers, tracker, self.reads)

    def rulebook_in_force(self) -> Rulebook:
        """Return `rulebook`. This method is handed to parts that must see each new one."""
        return self.rulebook

    def reauthorize(self, request: Request, *, was_approved: bool) -> AuthorizedRequest:
        """Call `reauthorize` with the rulebook and the halts in force. Raises `Refusal`."""
        return reauthorize(self.rulebook, self.store.halts, request, was_approved=was_approved)

    @property
    def actions_version(self) -> str:
        """A value that changes whenever any caller's list of actions may have. It reveals nothing of the policy."""
        salted = "".join([self.id, *self.rulebook.digests.values()])
        return hashlib.sha256(salted.encode()).hexdigest()[:16]

    async def revise(self, revision: Callable[[Rulebook], Rulebook], commit: Callable[[], Awaitable[None]]) -> None:
        """Put a revised rulebook in force, once `commit` has stored the declarations that it follows from."""
        async with self.rulebook_lock:
            revised = await asyncio.to_thread(revision, self.rulebook)
            await commit()
            self.put_in_force(revised)

    def put_in_force(self, rulebook: Rulebook) -> None:
        """Judge all further requests by this rulebook. The caller holds `rulebook_lock`."""
        self._store_versions(rulebook)
        self.rulebook = rulebook

    async def store_rulebook(self) -> None:
        """Store the policy and the catalog in force, unless that has been done. Raises `StoreUnavailable`."""
        if self._stored_rulebook is not self.rulebook:
            await self._store_versions(self.rulebook)

    def _store_versions(self, rulebook: Rulebook) -> asyncio.Future[None]:
        """Queue the write ahead of any decision that names these digests. If it fails, the heartbeat tries again."""

        def note(written: asyncio.Future[None]) -> None:
            self._stored_rulebook = None if written.cancelled() or written.exception() else rulebook

        writing = self.store.write(
            lambda batch: versions.save(batch, rulebook.digests, rulebook.policy_source, rulebook.catalog)
        )
        writing.add_done_callback(note)
        return writing

    async def forget_user(self, user: str, principal: str | None) -> None:
        """Have the features of every controller drop what they hold in memory for a user."""
        await self.peers.ask_all(self.forget_user_here, user, principal)

    async def forget_user_here(self, user: str, principal: str | None) -> None:
        """Do the work of `forget_user` on this controller alone."""
        for feature in reversed([*self.features]):
            await feature.forget_user(user, principal)

    def peer_calls(self) -> dict[str, Callable[..., Any]]:
        """Return the methods that other controllers may call on this one, under fixed names."""
        calls: dict[str, Callable[..., Any]] = {
            "Submit": self.gate.submit_here,
            "RepeatRead": self.reads.repeat_here,
            "TakeOver": self.dispatcher.take_over,
            "Follow": self.tracker.follow_here,
            "Output": self.tracker.output,
            "WriteInput": self.tracker.write_input,
            "Resize": self.tracker.resize,
            "ReadOutput": self.tracker.read_output,
            "ChangeConnection": self.tracker.change_connection,
            "WriteConnection": self.tracker.write_connection,
            "ReadConnection": self.tracker.read_connection,
            "ForgetUser": self.forget_user_here,
        }
        return calls | {name: call for feature in self.features for name, call in feature.peer_calls().items()}
