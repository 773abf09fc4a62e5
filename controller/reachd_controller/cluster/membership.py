"""Tracks a controller's place in a cluster: its heartbeat, who else is alive, and who holds which assignment.

Each controller renews its row in the store. One whose row expires is declared dead by another, and loses its
assignments. The store then refuses its writes, except those that only report what has already happened.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

import structlog
from sqlalchemy import extract, func, select

from reachd_controller.base.errors import OwnerUnreachable, SetupError, StoreUnavailable
from reachd_controller.base.periodic import every
from reachd_controller.cluster import agreement, certificate
from reachd_controller.cluster.peer_rpc import PeerRpc
from reachd_controller.core import placement
from reachd_controller.core.peers import P, Peers, T
from reachd_controller.core.request import Request
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.store import declarations, owners
from reachd_controller.store.batch import Batch
from reachd_controller.store.owners import Member
from reachd_controller.store.store import Store
from reachd_edge.clock import boot_clock_us

_HEARTBEAT_S = 0.5
_MAX_SKEW_US = 1_000_000
_MAX_CACHED_HOLDERS = 10_000
_log = structlog.get_logger()


class Membership(Peers):
    """The `Peers` of a controller that shares its store with others."""

    def __init__(self, controller_id: str, store: Store, rulebook: Callable[[], Rulebook]) -> None:
        super().__init__(controller_id)
        self.is_leader = False
        """Whether this controller acts as the leader. The controller sets it once it is elected and ready."""
        self.is_dead = asyncio.Event()
        """Set once the other controllers have declared this one dead."""
        self.declarations_version: str | None = None
        """A value that changes whenever the devices or the workers in the store do."""
        self._rulebook, self._store = rulebook, store
        self._settings, self._ttl_s = rulebook().config.cluster, rulebook().config.owner_ttl_s
        self._members: dict[str, Member] = {}
        self._holders: dict[str, str | None] = {}
        self._leader_id: str | None = None
        self._known_alive_until_us = 0
        """The time on the boot clock until which no other controller can have declared this one dead."""

    @property
    def is_elected(self) -> bool:
        """Whether the store names this controller as the leader. It may not be ready yet; see `is_leader`."""
        return self._leader_id == self.id

    @asynccontextmanager
    async def joined(self, methods: Mapping[str, Callable[..., Any]]) -> AsyncIterator[None]:
        """Be a member of the cluster during the block, and let the others call these methods. Raises `SetupError`."""
        rulebook = self._rulebook()
        pem = certificate.load(rulebook.keys, may_create=not rulebook.config.keys)
        self._rpc = PeerRpc(pem, methods, self._require_holding)
        async with self._rpc.serving(self._settings) as address:
            self._member = Member(self.id, address, agreement.describe(rulebook, pem))
            await self._store.write(self._join)
            self._store.fence = self._is_member
            await self._heartbeat()
            heartbeats = every(min(_HEARTBEAT_S, self._ttl_s / 4), self._heartbeat)
            try:
                yield
            finally:
                heartbeats.cancel()

    def _join(self, batch: Batch) -> None:
        """Add this controller's row, after checking that its clock is right and that it agrees with the others."""
        store_time_s = batch.connection.scalar(select(extract("epoch", func.clock_timestamp()))) or 0
        if not batch.now_us - _MAX_SKEW_US < store_time_s * 1_000_000 < self._store.now_us() + _MAX_SKEW_US:
            raise SetupError("This machine's clock and the store's differ by over a second. Set both by NTP.")
        agreement.require(self._rulebook(), self._member, owners.alive(batch.connection, batch.now_us))
        agreement.mark(self._rulebook(), self.id, owners.extend_after_outage(batch, self._ttl_s))
        owners.renew(batch, self._member, self._ttl_s)

    def _is_member(self, batch: Batch) -> bool:
        return owners.is_member(batch, self.id, self._ttl_s)

    async def _heartbeat(self) -> None:
        """Renew this controller's row, become the leader if allowed and there is none, and read the cluster's state."""

        def renew(batch: Batch) -> tuple[list[Member], str | None, str | None] | None:
            if not self._is_member(batch):
                return None
            owners.renew(batch, self._member, self._ttl_s)
            leader_id = owners.holder(batch, placement.LEADER, self.id if self._settings.may_lead else None)
            return owners.alive(batch.connection, batch.now_us), leader_id, declarations.current_version(batch)

        asked_us = boot_clock_us()
        if found := await self._store.write(renew, unfenced=True):
            self._known_alive_until_us = asked_us + round(self._ttl_s * 1e6 / 2)
            members, self._leader_id, self.declarations_version = found
            self._set_members(members)
        elif not self.is_dead.is_set():
            _log.warning("the other controllers declared this one dead, so it restarts under a new id")
            self.is_dead.set()

    def _set_members(self, members: Sequence[Member]) -> None:
        self._members = {member.id: member for member in members}
        self._rpc.close_channels_except(members)

    async def may_act(self) -> bool:
        """Return False if this controller has been declared dead. Without a recent heartbeat, wait for one first."""
        while boot_clock_us() > self._known_alive_until_us and not self.is_dead.is_set():
            try:
                await self._heartbeat()
            except StoreUnavailable:
                await asyncio.sleep(_HEARTBEAT_S)
        return not self.is_dead.is_set()

    def others(self) -> Sequence[str]:
        return [other for other in self._members if other != self.id]

    def describe(self) -> list[dict[str, Any]]:
        return [
            {"id": each.id, "address": each.address, "leads": each.id == self._leader_id}
            for each in self._members.values()
        ]

    def assignment_for(self, request: Request) -> str | None:
        return placement.needed_by(self._rulebook(), request)

    async def holder(self, assignment: str | None) -> str:
        """Return the id of the controller that holds an assignment, claiming a caller's assignment if it is vacant.

        Raises `OwnerUnreachable` if no live controller can serve it.
        """
        if assignment is None or assignment in self._members:
            return assignment or self.id
        if assignment == placement.LEADER:
            if not self._leader_id or self._leader_id not in self._members or (self.is_elected and not self.is_leader):
                raise OwnerUnreachable("No controller is ready to be the leader, which devices and workers need")
            return self._leader_id
        if not placement.is_caller_assignment(assignment):
            raise OwnerUnreachable(f"Controller {assignment} has stopped")
        if (known := self._holders.get(assignment)) in self._members:
            return known or ""
        return await self._claim(assignment)

    async def _claim(self, assignment: str) -> str:
        def claim(batch: Batch) -> tuple[str | None, list[Member]]:
            return owners.holder(batch, assignment, self.id), owners.alive(batch.connection, batch.now_us)

        if len(self._holders) >= _MAX_CACHED_HOLDERS:
            self._holders.clear()
        found, members = await self._store.write(claim)
        self._set_members(members)
        if not found or found not in self._members:
            raise OwnerUnreachable("The controller that holds your workspaces has stopped responding")
        self._holders[assignment] = found
        return found

    async def _require_holding(self, assignment: str) -> None:
        if await self.holder(assignment) != self.id or self.is_dead.is_set():
            raise OwnerUnreachable("The controller that was asked no longer serves this")

    def ask(
        self, assignment: str | None, method: Callable[P, Awaitable[T]], *args: P.args, **more: P.kwargs
    ) -> Awaitable[T]:
        return self._ask(assignment, partial(method, *args, **more)) if assignment else method(*args, **more)

    async def _ask(self, assignment: str, call: partial[Any]) -> Any:
        if (holder := await self.holder(assignment)) == self.id:
            return await call()
        async with aclosing(self._rpc.call(self._members[holder], assignment, call)) as answers:
            return [answer async for answer in answers][0]  # noqa: RUF015

    async def follow(
        self, assignment: str | None, method: Callable[P, AsyncGenerator[T, None]], *args: P.args, **more: P.kwargs
    ) -> AsyncGenerator[T, None]:
        call, holder = partial(method, *args, **more), await self.holder(assignment)
        events = call() if holder == self.id else self._rpc.call(self._members[holder], assignment or "", call)
        async with aclosing(events):
            async for event in events:
                yield event
