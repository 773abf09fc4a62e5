"""Starts and stops a controller: its core, its features, its heartbeat, and its part in a cluster."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import structlog

from reachd_controller.app import env_migration, key_records
from reachd_controller.app.features import FEATURES, loader
from reachd_controller.app.file_watch import FileWatch
from reachd_controller.app.reloader import Reloader, warn_of_unmatched_names
from reachd_controller.base.clock import wall_clock_us
from reachd_controller.base.errors import StoreUnavailable
from reachd_controller.base.periodic import Job, every
from reachd_controller.core.context import Core
from reachd_controller.core.halts import Halt
from reachd_controller.core.peers import Peers
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.core.tasks import ownership
from reachd_controller.features.devices.feature import DevicesFeature
from reachd_controller.store.retention import Retention
from reachd_controller.store.store import Store

if TYPE_CHECKING:
    from reachd_controller.cluster.membership import Membership

_TICK_S = 0.1
_REVIEW_S = 0.5
_HEARTBEAT_S = 1.0
_EXPIRE_S = 60.0
_log = structlog.get_logger()


class Controller:
    """One controller without its APIs. Make it inside the event loop, and use it within `running()`."""

    def __init__(self, rulebook: Rulebook, clock_us: Callable[[], int] = wall_clock_us) -> None:
        rulebook = key_records.prepare(rulebook)
        files = FileWatch(rulebook)
        self.membership: Membership | None = None
        """This is set if the store is PostgreSQL, which other controllers may share."""
        make_peers = self._make_membership if rulebook.config.is_on_postgres else None
        self.core = core = Core(os.urandom(8).hex(), rulebook, loader, clock_us, make_peers)
        for feature in FEATURES:
            core.features.add(feature(core))
        core.gate.send_stop = core.features.get(DevicesFeature).hub.stop
        core.store.on_announce, core.store.on_halts = core.dispatcher.on_task_changed, self._on_halts
        self.reloader = Reloader(core, files)
        self._owner_ttl_s = rulebook.config.owner_ttl_s
        self._retention = Retention(core.store)
        self._serving_jobs: list[asyncio.Task[None]] = []
        self._has_started = False
        self._declarations_edition: str | None = None

    def _make_membership(self, controller_id: str, store: Store, rulebook: Callable[[], Rulebook]) -> Peers:
        from reachd_controller.cluster.membership import Membership  # Its libraries are large.

        self.membership = Membership(controller_id, store, rulebook)
        return self.membership

    def _on_halts(self, new: Sequence[Halt]) -> None:
        for feature in self.core.features if new else ():
            feature.on_halt(new)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start everything, and stop it in the reverse order on leaving. Raises `SetupError`."""
        core = self.core
        async with AsyncExitStack() as stack:
            stack.push_async_callback(core.store.close)
            stack.push_async_callback(self._resign)
            for feature in core.features:
                stack.push_async_callback(feature.close)
            stack.enter_context(self.reloader.watching())
            await self._record_start()
            for feature in core.features:
                await feature.configure(core.rulebook)
            if self.membership:
                await stack.enter_async_context(self.membership.joined(core.peer_calls()))
            for feature in core.features:
                await feature.start()

            jobs = [*self._jobs(), *(job for feature in core.features for job in feature.jobs())]
            for job in (job for job in jobs if not job.only_while_serving):
                stack.callback(every(job.period_s, job.run).cancel)
            await (self._follow_cluster() if self.membership else self._start_leading())
            await self.beat()
            stack.callback(every(min(_HEARTBEAT_S, self._owner_ttl_s / 4), self.beat).cancel)
            self._serving_jobs = [every(job.period_s, job.run) for job in jobs if job.only_while_serving]
            stack.push_async_callback(self.drain)
            warn_of_unmatched_names(core.rulebook)
            yield

    def _jobs(self) -> list[Job]:
        return [
            Job(_TICK_S, self.core.clock_steps.correct),
            Job(_REVIEW_S, self.core.stream_reauthorizer.review),
            Job(_HEARTBEAT_S, self.core.documents.disk.refresh),
            Job(_TICK_S, self.reloader.reload_if_edited, only_while_serving=True),
            Job(_TICK_S, self._follow_cluster, only_while_serving=True),
            Job(_EXPIRE_S, self.expire, only_while_serving=True),
        ]

    async def _record_start(self) -> None:
        core = self.core
        await core.store.prepare_disk()
        await core.clock_steps.correct_at_start()
        await core.store_rulebook()
        detail = {"controller": core.id, **core.rulebook.digests}
        await core.store.write(lambda batch: batch.record("controller.started", detail))
        await core.store.write(partial(env_migration.encrypt_env_values, env_values=core.rulebook.env_values))
        self._has_started = True

    async def _start_leading(self) -> None:
        for feature in self.core.features:
            await feature.start_leading()

    async def _follow_cluster(self) -> None:
        """Load the declarations that the leader has stored, and take over if this controller has been elected."""
        core, membership = self.core, self.membership
        if not membership or membership.is_leader or membership.is_dead.is_set():
            return
        is_elected, edition = membership.is_elected, membership.declarations_version
        if edition != self._declarations_edition:
            stored, self._declarations_edition = await core.store.read(loader.read_declarations), edition
            await core.revise(partial(loader.with_stored, stored=stored), partial(asyncio.sleep, 0))
        if is_elected:
            try:
                await self._start_leading()
            except Exception:
                membership.is_dead.set()  # Another controller is then elected.
                raise
            membership.is_leader = True
            _log.info("this controller leads", controller=core.id)

    async def beat(self) -> None:
        """Renew this controller's heartbeat, recover the tasks of dead ones, and expire the tasks that are overdue."""
        core = self.core
        await core.clock_steps.correct()
        core.audit_aggregator.flush()
        core.scheduler.advance()  # Memory may have come free.
        queued_ids = core.tracker.queued_ids()
        await core.store.write(
            lambda batch: ownership.beat(batch, core.rulebook, core.id, self._owner_ttl_s, queued_ids)
        )
        await core.store_rulebook()

    async def expire(self) -> None:
        """Erase what is past its retention period, and give the space back."""
        core, config = self.core, self.core.rulebook.config
        older_than_us, approved_older_than_us = (
            core.store.now_us() - round(days * 86400e6) for days in (config.retention_days, config.approved_kept_days)
        )
        await self._retention.expire(older_than_us, approved_older_than_us)
        for feature in core.features:
            await feature.expire(older_than_us)
        await core.store.give_space_back()
        await core.documents.blobs.sweep()

    async def drain(self) -> None:
        """Submit nothing more, and give the running tasks `drain_s` to end."""
        for job in self._serving_jobs:
            job.cancel()
        for feature in self.core.features:
            feature.begin_drain()
        await self.core.dispatcher.close(self.core.rulebook.config.drain_s)

    async def _resign(self) -> None:
        """Record the stop, so that another controller can adopt this one's tasks at once."""
        if self._has_started:
            self.core.audit_aggregator.flush(now=True)
            with suppress(StoreUnavailable):
                await self.core.store.write(partial(ownership.resign, owner=self.core.id), unfenced=True)
