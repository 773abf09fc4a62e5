"""Puts the parts for devices together, and carries out each attempt on a device."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any

from reachd_adapters.device.latches import Latch
from reachd_adapters.failures import declined
from reachd_controller.base.errors import SetupError, StoreUnavailable
from reachd_controller.base.keys import CONTROLLER
from reachd_controller.config.devices import LOCAL_EDGE
from reachd_controller.core.authorize import AuthorizedRequest
from reachd_controller.core.blobs.storages import storage_of
from reachd_controller.core.context import Core
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.features.devices import edge_queries, reconcile, waiting
from reachd_controller.features.devices.actions import HISTORY, READ, WAIT, DeviceEntry
from reachd_controller.features.devices.bucket_spool import BucketSpool
from reachd_controller.features.devices.commands import Command
from reachd_controller.features.devices.condition_watcher import ConditionWatcher
from reachd_controller.features.devices.declarations import pinned_in
from reachd_controller.features.devices.edge import ONLINE, Edge
from reachd_controller.features.devices.edge_links import EdgeLinks
from reachd_controller.features.devices.halted_outputs import HaltedOutputs
from reachd_controller.features.devices.leases import Leases
from reachd_controller.features.devices.readings import Readings
from reachd_controller.features.devices.registry import Registry
from reachd_controller.features.devices.stop_forwarder import StopForwarder
from reachd_controller.features.devices.stop_log import StopLog
from reachd_controller.features.devices.stop_spool import StopSpool
from reachd_controller.features.devices.stops import Stops, cancel_waiting
from reachd_controller.features.devices.stored_latches import StoredLatches
from reachd_controller.model.task import TaskView
from reachd_edge.config import edge_file
from reachd_edge.identity import IDENTITY, Identity
from reachd_edge.protocol import manifest
from reachd_edge.protocol.messages import CLEAR, LEASE, UNOPENED
from reachd_edge.protocol.signing import Signer

_LOCAL_START_S = 20.0
_BUCKET_AT_START_S = 3.0
_LOCK_HELD = "Another reach-edge"


class DeviceHub:
    """Owns the parts of the devices feature. Other features reach devices through it."""

    def __init__(self, core: Core) -> None:
        """Create the parts. Raises `SetupError` if the controller's key or the stop spool cannot be opened."""
        rulebook = core.rulebook
        state = rulebook.state
        self._core = core
        self.edge_links = EdgeLinks(rulebook.config.devices, rulebook.config_path.absolute().parent, state)
        self.readings = Readings()
        signer, bucket = rulebook.key(CONTROLLER).load(), None
        if rulebook.config.has_local_state:
            storage = storage_of(rulebook, core.store.id, "stops", state / "stops.drafts")
            bucket = BucketSpool(storage, core.id, signer, core.peers.others)
        try:
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._stop_log = StopLog(core.store, StopSpool.first_free(state), bucket)
        except OSError as error:
            raise SetupError(f"Cannot use {error.filename or state}: {error.strerror}.") from None
        self._stored_latches = StoredLatches(core)
        self._latches = self._stored_latches.latches
        self.registry = Registry(core, signer, self.readings, self._latches, self.edge_links.transport_for)
        self.edge_links.receiver = self.registry
        self.registry.on_states = self._review
        self._stored_latches.on_change = lambda: self.registry.on_change()
        self.stops = Stops(core, self.registry, self._stop_log, core.scheduler.closed)
        self.stop_forwarder = StopForwarder(core, signer, self.stops, self._stop_log)
        self.leases = Leases(core, self.registry)
        self.halted_outputs = HaltedOutputs(core, self.registry, self.leases, self.stops)
        self.condition_watcher = ConditionWatcher(self.readings, self._is_online)

    async def start(self) -> None:
        """Load the edges and latches, start the local edge, and repeat unconfirmed stops, on the leader."""
        self._latches.hold(self._stop_log.unwritten_devices())
        await self._stored_latches.start()
        with suppress(TimeoutError):  # Until there is a leader, no stop reaches a serial line.
            await asyncio.wait_for(self._stop_log.adopt_from_bucket(self._latches.hold), _BUCKET_AT_START_S)
        for row in await self._core.store.read(edge_queries.every):
            self.registry.add(row)
        if self.edge_links.local_file.exists():
            await self._start_local_edge()
        await self.stops.resume()

    async def _start_local_edge(self) -> None:
        edge_file.load(self.edge_links.local_file)
        path, controller = self.edge_links.local_state / IDENTITY, self.registry.signer.public
        known, identity = self.registry.edges.get(LOCAL_EDGE), Identity.load(path)
        if known and known.row.revoked:
            return
        own = [Signer(key).public for key in (identity.key, identity.next_key) if key] if identity else []
        if not (known and identity and known.key in own and identity.controller == controller):
            identity = Identity(name=LOCAL_EDGE, controller=controller, key=Signer().secret)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            identity.save(path)
            pinned = manifest.write(pinned_in(self._core.rulebook).get(LOCAL_EDGE, {}))
            await self.registry.change(
                LOCAL_EDGE, "edge.enrolled", None, key=Signer(identity.key).public, pinned=pinned
            )
        self.edge_links.start_local_edge()

    async def await_local_devices(self) -> None:
        """Wait until the local edge has tried each of its devices, and has read those that answer.

        This gives up silently after a time limit. Raises `SetupError` if the local edge fails to start.
        """
        child, give_up_at = self.edge_links.local_edge, time.monotonic() + _LOCAL_START_S
        while child and time.monotonic() < give_up_at and not self._has_settled(self.registry.edges[LOCAL_EDGE]):
            if child.last_output and _LOCK_HELD not in child.last_output:  # An earlier local edge may be exiting.
                raise SetupError(f"The local edge did not start. {child.last_output.removeprefix('reach-edge: ')}")
            await asyncio.sleep(0.02)

    def _has_settled(self, edge: Edge) -> bool:
        def is_settled(device: str) -> bool:
            problem, is_read = edge.peer.states[device].trouble, self.readings.has_sample(device)
            if problem or self._latches.is_settling(device):
                return problem not in ("", UNOPENED)
            return is_read or not edge.usable[device].profile.readings

        return edge.presence() == ONLINE and all(map(is_settled, edge.usable.keys() & edge.peer.states.keys()))

    async def stop(self, authorized: AuthorizedRequest, *, wait: bool) -> TaskView:
        """Send a stop that the gate has allowed, through the leader if that is another controller."""
        return await (self.stops if self._core.peers.is_leader else self.stop_forwarder).stop(authorized, wait=wait)

    def _review(self, edge: Edge) -> None:
        self.stops.review(edge)
        self.leases.review(edge)

    async def tick(self) -> None:
        self.registry.tick()

    async def write_records(self) -> None:
        """Write the stops and samples that are not yet in the store, and fold the history."""
        await self._stop_log.catch_up()
        await self.registry.history.write()
        await self.registry.history.fold()

    async def reconcile_unanswered(self) -> None:
        """Take over the stops that other controllers have left, and ask edges about unanswered commands."""
        if self._core.peers.is_leader and self._core.rulebook.config.is_on_postgres:
            self._latches.hold(await self._stop_log.adopt())
            await self.stops.resume()
        await reconcile.reconcile_unanswered(self._core, self.registry)

    async def adopt_from_bucket(self) -> None:
        """Take over the stops that other controllers have left in the bucket, which may be slow to answer."""
        if self._core.peers.is_leader:
            await self._stop_log.adopt_from_bucket(self._latches.hold)

    async def close(self) -> None:
        with closing(self._stop_log):
            await self.stop_forwarder.close()
            await self.stops.close()
            await self.halted_outputs.close()
            await self.edge_links.close()
            with suppress(StoreUnavailable):
                await self.registry.history.write()

    def is_offline(self, device: str) -> bool:
        """Return whether this is a known device whose presence is anything but online."""
        edge = self.registry.edge_of(device)
        return edge is not None and edge.presence_of(device) != ONLINE

    def _is_online(self, device: str) -> bool | None:
        """Return whether the device is online, or None until its edge has tried it and its latch is settled."""
        edge = self.registry.edge_of(device)
        if not (edge and (state := edge.peer.states.get(device))) or state.trouble == UNOPENED:
            return None
        if edge.presence() == ONLINE and not state.trouble and self._latches.is_settling(device):
            return None
        return edge.presence_of(device) == ONLINE

    def epoch_of(self, device: str) -> str | None:
        """Return the device's current epoch, or None unless it is ready for a command."""
        edge = self.registry.edge_of(device)
        if not edge or edge.presence_of(device) != ONLINE or self._latches.state(device) is not Latch.CLEAR:
            return None
        state = edge.peer.states[device]
        return None if state.latched else state.epoch

    def state_of(self, entry: DeviceEntry) -> dict[str, Any]:
        return self.state_at(self.registry.edges[entry.edge], entry.target.name)

    def state_at(self, edge: Edge, device: str) -> dict[str, Any]:
        """Return the presence, stop and lease state of a device on this edge, as results show it."""
        presence, state = edge.presence_of(device), edge.peer.states.get(device)
        is_heard = state is not None and edge.peer.is_online
        is_stopped = bool(state and state.latched) or self._latches.state(device) is Latch.STOPPED
        return {
            **presence._asdict(),
            "stopped": is_stopped,
            "stop_confirmed": is_stopped and self.stops.is_confirmed(edge, device),
            "leased": bool(is_heard and state and state.lease),
            "last_safe": state.last_safe if state else "",
        }

    def read(self, entry: DeviceEntry, args: Mapping[str, Any]) -> dict[str, Any]:
        """Return the result of `device.read`, from what the controller already knows."""
        state = self.state_of(entry)
        is_online = state["status"] == ONLINE.status
        return state | {
            "readings": self.readings.latest(entry.target.name, entry.profile, args["names"], is_online=is_online)
        }

    async def execute(self, execution: Execution) -> Mapping[str, Any]:
        """Carry out one attempt at an action on a device. Raises `Failure`."""
        attempt, task, authorized, _ = execution
        entry = authorized.entry
        assert isinstance(entry, DeviceEntry)
        if entry.edge not in self.registry.edges:
            raise declined("edge_offline", f"Edge {entry.edge} has been deleted.")
        if task.action == READ:
            return self.read(entry, attempt.args)
        if task.action == HISTORY:
            return await self.registry.history.read(entry, **attempt.args)
        if task.action == WAIT:
            return await waiting.wait(self._core, self.condition_watcher, self.read, entry, execution)
        if entry.action.stops:
            return await self.stops.execute(entry, task)
        edge = self.registry.edges[entry.edge]
        self._require_no_stop_under_way(device := task.target)
        if task.action == CLEAR:
            return await self._clear(edge, entry, execution)
        if self._latches.state(device) is Latch.STOPPED:
            raise declined("latched", f"{device} is stopped, until an operator runs `reach clear {device}`.")
        with self.leases.tracking_motion(entry, task, authorized):
            result = await Command(self._core.store, edge, entry, execution).run()
        if task.action == LEASE:
            return {**result, "actions": [name for name, action in entry.profile.actions.items() if action.motion]}
        return result

    def _require_no_stop_under_way(self, device: str) -> None:
        if self.stops.is_unconfirmed(device):
            raise declined("latched", f"{device} is being stopped, and has not yet confirmed that.")

    async def _clear(self, edge: Edge, entry: DeviceEntry, execution: Execution) -> Mapping[str, Any]:
        device = execution.task.target
        if is_stopped := self.state_of(entry)["stopped"]:
            await self._core.store.write(
                partial(cancel_waiting, stop=execution.task, listeners=self.registry.listeners)
            )
        self._require_no_stop_under_way(device)
        async with self._stored_latches.clearing(edge.peer, device, self._stop_log.catch_up):
            result = await Command(self._core.store, edge, entry, execution).run()
        return {"was_latched": is_stopped or result.get("was_latched", False)}
