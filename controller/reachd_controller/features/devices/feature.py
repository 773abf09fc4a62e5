"""Plugs devices into the core. `hub.py` holds the parts that do the work."""

from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from reachd_controller.base.arguments import canonical
from reachd_controller.base.clock import ClockStep
from reachd_controller.base.errors import Code, Refusal
from reachd_controller.base.periodic import Job
from reachd_controller.config.adapters import AdapterSetup
from reachd_controller.config.config import Config
from reachd_controller.core.authorize import AuthorizedRequest
from reachd_controller.core.clock_steps import move_task_times
from reachd_controller.core.context import Core
from reachd_controller.core.feature import Feature
from reachd_controller.core.halts import Halt
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.core.placement import LEADER
from reachd_controller.core.request import Request
from reachd_controller.features.devices import edge_queries, output_tracking, stream
from reachd_controller.features.devices.actions import DEVICES, READ
from reachd_controller.features.devices.catalog import add_devices
from reachd_controller.features.devices.declarations import DeviceDeclarations, pinned_in
from reachd_controller.features.devices.handlers import DeviceHandlers
from reachd_controller.features.devices.hub import DeviceHub
from reachd_controller.features.devices.reconcile import UNANSWERED_CODES
from reachd_controller.model.catalog import Catalog
from reachd_controller.model.identity import Identity
from reachd_controller.model.task import State, Task
from reachd_controller.policy.rules import Policy
from reachd_controller.store.batch import Batch
from reachd_controller.store.tables import tasks

_TICK_S, _WATCH_S, _RECORD_S = 0.1, 0.5, 1.0


class DevicesFeature(Feature):
    """Commands and reads the devices of edges. Only the leader has links to edges."""

    name = DEVICES
    handler_classes = (DeviceHandlers,)

    def __init__(self, core: Core) -> None:
        self._core = core
        self.hub = DeviceHub(core)
        self.handlers = [DeviceHandlers(core, self.hub)]
        self.hub.registry.on_change = core.scheduler.advance
        core.scheduler.hold_while(self.hub.is_offline)

    @classmethod
    def read_declarations(cls, connection: Connection) -> Mapping[str, str]:
        return {row.name: row.pinned for row in edge_queries.every(connection) if row.pinned}

    @classmethod
    def load_declarations(
        cls, folder: Path, config: Config, stored: Mapping[str, str], previous: DeviceDeclarations | None
    ) -> DeviceDeclarations:
        return DeviceDeclarations.load(folder, config, stored, previous)

    @classmethod
    def update_declarations(cls, previous: DeviceDeclarations, stored: Mapping[str, str]) -> DeviceDeclarations:
        return previous.with_stored(stored)

    @classmethod
    def check_policy(cls, declarations: DeviceDeclarations, policy: Policy) -> None:
        """Reject a rule that restricts by a label whose spelling differs only in case from a device's."""
        declarations.labeller.require_spelling_of(policy)

    @classmethod
    def add_to_catalog(
        cls,
        catalog: Catalog,
        config: Config,
        adapters: Mapping[str, AdapterSetup],
        declarations: DeviceDeclarations | None,
    ) -> None:
        add_devices(catalog, config, declarations.by_edge if declarations else {})

    async def execute(self, execution: Execution) -> Mapping[str, Any]:
        return await self.hub.execute(execution)

    def note_start(self, batch: Batch, running: Task, authorized: AuthorizedRequest) -> None:
        output_tracking.note_start(batch, running, authorized)

    def note_end(self, batch: Batch, running: Task, authorized: AuthorizedRequest, state: State) -> None:
        output_tracking.note_end(batch, running, authorized, state)

    async def renew_lease(self, identity: Identity, user: str, lease: str, *, release: bool) -> None:
        """Renew or release one of the caller's leases, on the leader. Raises `Refusal`."""
        await self._core.peers.ask(LEADER, self.hub.leases.renew, identity, user, lease, release=release)

    async def watch_readings(
        self, identity: Identity, user: str, device: str, names: Sequence[str]
    ) -> AsyncGenerator[str, None]:
        """Submit one `device.read`, and return a stream of its later results as JSON. Raises `Refusal`."""
        request = Request(identity, READ, device, canonical({"names": list(names)} if names else {}), user)
        task, payload = await self._core.gate.submit(request, wait=True)
        if task.state is not State.SUCCEEDED or task.is_parent:
            raise Refusal(task.error_code or Code.UNKNOWN_TARGET, payload.message or "Name a device.", task_id=task.id)
        return self._core.peers.follow(LEADER, self._watch_readings_here, request, task)

    def _watch_readings_here(self, request: Request, task: Task) -> AsyncGenerator[str, None]:
        return stream.follow(self._core, self.hub.readings, self.hub.read, request, task)

    def peer_calls(self) -> Mapping[str, Callable[..., Any]]:
        return {
            "ForwardStop": self.hub.stops.handle_forwarded,
            "RenewLease": self.hub.leases.renew,
            "WatchReadings": self._watch_readings_here,
        }

    async def start(self) -> None:
        if self._core.rulebook.config.is_on_postgres:
            self.hub.stop_forwarder.start()
        await self._learn_tokens()

    async def start_leading(self) -> None:
        await self.hub.start()
        await self.hub.await_local_devices()

    def jobs(self) -> Iterable[Job]:
        return [
            Job(_TICK_S, self.hub.tick),
            Job(_TICK_S, self.hub.halted_outputs.process_orders),
            Job(_WATCH_S, self.hub.condition_watcher.tick),
            Job(_RECORD_S, self.hub.write_records),
            Job(_RECORD_S, self.hub.reconcile_unanswered),
            Job(_RECORD_S, self.hub.adopt_from_bucket),
            Job(min(_RECORD_S, self._core.rulebook.config.owner_ttl_s / 4), self._learn_tokens),
        ]

    async def _learn_tokens(self) -> None:
        """Keep every token in memory, so that the login of a stop never waits for the store."""
        if pinned_in(self._core.rulebook):
            await self._core.auth.preload_for_stops()

    def on_halt(self, new: Sequence[Halt]) -> None:
        self.hub.leases.halted(new)
        self.hub.halted_outputs.halted()

    def on_clock_step(self, batch: Batch, step: ClockStep) -> None:
        """Move back the times of unanswered commands if the clock has been set back.

        An edge is asked about such a command only once its time to live has passed since its task was last updated.
        """
        if step.by_us < 0:
            is_unanswered = (tasks.c.state == State.UNKNOWN) & tasks.c.error_code.in_(UNANSWERED_CODES)
            move_task_times(batch, is_unanswered, step.by_us, step.new_since_us)

    def begin_drain(self) -> None:
        self.hub.leases.end_all()

    async def close(self) -> None:
        await self.hub.close()
