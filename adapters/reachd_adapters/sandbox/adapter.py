"""The sandbox adapter: one target and one pool for each profile."""

import asyncio
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from reachd_adapters.contract import Adapter, Attempt, Check, Context, Failure, Target
from reachd_adapters.sandbox.action import run_action
from reachd_adapters.sandbox.channels import OnConnection
from reachd_adapters.sandbox.engine import Engine, Owner, SandboxFailure
from reachd_adapters.sandbox.engines import MemoryWatch, open_engine, watch_engine_memory
from reachd_adapters.sandbox.pool import Pool
from reachd_adapters.sandbox.profile import MIB, Profile
from reachd_adapters.sandbox.reaper import Reaper
from reachd_adapters.sandbox.report import Done, Report, unless_cancelled
from reachd_adapters.sandbox.sandbox import try_profile
from reachd_adapters.sandbox.settings import SandboxSettings
from reachd_images.runner import frames

_MAINTENANCE_INTERVAL_S = 1.0
_ROUNDS_BETWEEN_SWEEPS = 300
_EVICTIONS_PER_ROUND = 4
# These keys do not change what a run may do, so a change to one does not void an approval.
_TUNING_KEYS = {"warm", "max_idle", "idle_s", "max_runs", "start_timeout_s", "grace_s"}


class SandboxAdapter(Adapter[SandboxSettings]):
    """Runs each script in a sandbox from its profile's pool, and keeps the pools warm."""

    settings_model = SandboxSettings

    def __init__(self, settings: SandboxSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._engine_settings = settings.engine  # A change waits for a restart.
        self._owner = Owner(context.controller_id, context.store_id, context.folder, context.private_paths)
        self._memory_is_short = context.memory_is_short if settings.engine.is_local else lambda: False
        self._pools: dict[str, Pool] = {}
        self._retired: list[Pool] = []
        self._engine_memory: MemoryWatch | None = None

    @property
    def engine_free_bytes(self) -> int | None:
        """The free memory of an engine in a virtual machine. It is None if sandboxes use the controller's."""
        return self._engine_memory.free_bytes if self._engine_memory else None

    @classmethod
    def targets(cls, settings: SandboxSettings) -> Sequence[Target]:
        engine = settings.engine.model_dump_json(include={"kind", "roots"})
        return [
            Target(
                name=name,
                description=profile.description,
                labels={"kind": "sandbox"} | profile.labels,
                actions=[run_action(profile)],
                memory_bytes=profile.memory_mb * MIB if settings.engine.is_local else 0,
                identity=engine + profile.model_dump_json(exclude=_TUNING_KEYS),
            )
            for name, profile in settings.profiles.root.items()
        ]

    async def start(self) -> None:
        frames.make_room_for_bulk()
        self._engine = open_engine(self._engine_settings, self._owner)
        self._reaper = Reaper(self._engine_settings, self._owner)
        self.reconfigure(self.settings)
        self._maintenance = asyncio.create_task(self._maintain())

    def reconfigure(self, settings: SandboxSettings) -> None:
        super().reconfigure(settings)
        if settings.profiles.root and not self._engine_memory:
            self._engine_memory = watch_engine_memory(self._engine_settings)
        for name, pool in list(self._pools.items()):
            if settings.profiles.root.get(name) != pool.profile:
                pool.retire()
                self._retired.append(self._pools.pop(name))
        for name, profile in settings.profiles.root.items():
            if name not in self._pools:
                self._pools[name] = Pool(name, profile, self._engine, self._memory_is_short)

    def pool(self, profile: str) -> Pool:
        if profile not in self._pools:
            raise SandboxFailure("unknown_target", f"There is no profile {profile}, or no longer.")
        return self._pools[profile]

    async def execute(self, attempt: Attempt, on_connection: OnConnection | None = None) -> Mapping[str, Any]:
        pool = self.pool(attempt.target)
        report = Report(pool.profile, attempt.args["timeout_s"], attempt.emit, attempt.blobs)
        try:
            sandbox = await pool.acquire(attempt.caller)
            try:
                done = await sandbox.run(attempt.args, attempt.blobs, report, on_connection)
            finally:
                pool.release(sandbox)
        except asyncio.CancelledError:
            done = Done(ended="cancelled")
        attempt.usage.cpu_s, attempt.usage.fruitless = done.cpu_ms / 1000, done.exit_code != 0
        return unless_cancelled(await report.result(done))

    async def _maintain(self) -> None:
        async with asyncio.TaskGroup() as sweeps:
            for count in itertools.count():
                self._retired = [pool for pool in self._retired if not pool.empty]
                for pool in [*self._pools.values(), *self._retired]:
                    pool.maintain()
                if self._memory_is_short():
                    self._give_back_memory()
                if self._pools and count % _ROUNDS_BETWEEN_SWEEPS == 0:
                    sweeps.create_task(self._engine.remove_abandoned())
                await asyncio.sleep(_MAINTENANCE_INTERVAL_S)

    def _give_back_memory(self) -> None:
        for _ in range(_EVICTIONS_PER_ROUND):
            since = {pool: when for pool in self._pools.values() if (when := pool.idle_since()) is not None}
            if since:
                min(since, key=since.__getitem__).evict()

    async def health(self) -> Sequence[Check]:
        """Check the engine, and start one sandbox of each profile.

        It opens an engine of its own, because it may be called on an adapter that is never started or closed.
        """
        engine = open_engine(self._engine_settings, replace(self._owner, controller_id=os.urandom(8).hex()))
        try:
            checks = await engine.checks()
            profiles = self.settings.profiles.root.items() if any(check.ok for check in checks) else ()
            return [*checks, *await asyncio.gather(*(_check(engine, name, profile) for name, profile in profiles))]
        finally:
            await engine.close()

    async def close(self) -> None:
        self._maintenance.cancel()
        if self._engine_memory:
            self._engine_memory.close()
        await asyncio.gather(*(pool.close() for pool in [*self._pools.values(), *self._retired]))
        await self._engine.close()
        self._reaper.dismiss()


async def _check(engine: Engine, name: str, profile: Profile) -> Check:
    try:
        traits = await try_profile(engine, name, profile)
    except Failure as failure:
        return Check(f"profile {name}", False, failure.message)
    return Check(f"profile {name}", True, f"starts, with {', '.join(profile.languages)}\n{traits}")
