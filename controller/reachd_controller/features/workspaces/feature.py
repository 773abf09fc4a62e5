"""Carries out each attempt on a sandbox profile, by passing it to the registry, the snapshots or a workspace."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from reachd_adapters import Failure
from reachd_adapters.failures import declined
from reachd_adapters.sandbox.adapter import SandboxAdapter
from reachd_adapters.sandbox.profile import Profile
from reachd_controller.base.errors import Refusal
from reachd_controller.base.periodic import Job
from reachd_controller.config.adapters import SANDBOX, AdapterSetup
from reachd_controller.config.config import Config
from reachd_controller.core import halts
from reachd_controller.core.admin_actions import Result
from reachd_controller.core.blobs.documents import Documents
from reachd_controller.core.context import Core
from reachd_controller.core.feature import Feature
from reachd_controller.core.guards import budgets
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.core.request import Request
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.features.network.feature import NetworkFeature
from reachd_controller.features.services.feature import ServicesFeature
from reachd_controller.features.workspaces.actions import CREATE, EVAL, START, TERMINAL
from reachd_controller.features.workspaces.catalog import WORKSPACES, add_profiles
from reachd_controller.features.workspaces.cuts import OutputCuts
from reachd_controller.features.workspaces.files import Files
from reachd_controller.features.workspaces.implied_target import profile_for
from reachd_controller.features.workspaces.jobs import Jobs
from reachd_controller.features.workspaces.masks import Masks
from reachd_controller.features.workspaces.packages import import_warnings
from reachd_controller.features.workspaces.ports.actions import CLOSE_PREVIEW, FORWARD, PREVIEW
from reachd_controller.features.workspaces.ports.registry import Ports
from reachd_controller.features.workspaces.queries import WorkspaceRow, forget_workspaces
from reachd_controller.features.workspaces.registry import Registry
from reachd_controller.features.workspaces.snapshots import Snapshots
from reachd_controller.features.workspaces.workspace import Workspace, describe, ended_failure
from reachd_controller.model.catalog import Catalog
from reachd_controller.model.outcome import CHILD_UNKNOWN
from reachd_controller.store import tables
from reachd_controller.store.batch import Batch
from reachd_controller.store.callers import of_user
from reachd_controller.store.store import Store

_SWEEP_INTERVAL_S = 0.5


class WorkspacesFeature(Feature):
    """Runs code in sandboxes: once with `sandbox.run`, or in a workspace that its caller keeps."""

    name = WORKSPACES
    handler_classes = (Registry, Snapshots)

    def __init__(self, core: Core) -> None:
        self._core = core
        self._egress = core.features.get(NetworkFeature).egress
        self._adapters = core.features.get(ServicesFeature).adapters
        self.registry = Registry(core)
        self.snapshots = Snapshots(core.store, core.documents)
        self._ports = Ports(core)
        self.handlers = self.registry, self.snapshots

    @classmethod
    def add_to_catalog(
        cls, catalog: Catalog, config: Config, adapters: Mapping[str, AdapterSetup], declarations: None
    ) -> None:
        add_profiles(catalog, config, adapters[SANDBOX])

    def jobs(self) -> Iterable[Job]:
        return [Job(_SWEEP_INTERVAL_S, self._sweep)]

    def peer_calls(self) -> Mapping[str, Callable[..., Any]]:
        return {"SurveyWorkspaces": self.registry.survey_here}

    async def start(self) -> None:
        self._ports.start()

    def begin_drain(self) -> None:
        self._ports.end_all()

    async def close(self) -> None:
        await self._ports.close()
        await self.registry.close()

    async def implied_target(self, rulebook: Rulebook, request: Request) -> str:
        return await profile_for(self._core, rulebook, request)

    async def execute(self, execution: Execution) -> Result:
        if not Masks(execution).read_text:
            return await self._execute(execution)
        cuts = OutputCuts((await self._profile_of(execution)).output_kb * 1024, execution.attempt.emit)
        try:
            result = await self._execute(execution._replace(attempt=replace(execution.attempt, emit=cuts.emit)))
        except Failure as failure:
            failure.result = failure.result and cuts.finish(failure.result)
            raise
        return cuts.finish(result)

    async def _profile_of(self, execution: Execution) -> Profile:
        """Return the profile that the task runs under. A workspace keeps the one that it was created with."""
        if reference := execution.attempt.args.get("workspace"):
            workspace = await self.registry.find(execution.task.caller, reference)
            if isinstance(workspace, Workspace):
                return workspace.sandbox.profile
        return self._adapters.sandboxes.pool(execution.task.target).profile

    async def _execute(self, execution: Execution) -> Result:
        action, sandboxes = execution.task.action, self._adapters.sandboxes
        try:
            if action == "sandbox.run":
                return await self._run_once(sandboxes, execution)
            return await (
                self._create(sandboxes, execution) if action == CREATE else self._execute_in_workspace(execution)
            )
        except Refusal as refusal:
            raise declined(refusal.code, refusal.message) from None

    async def _run_once(self, sandboxes: SandboxAdapter, execution: Execution) -> Result:
        attempt, task, authorized, active = execution
        sandbox_egress = self._egress.sandbox_egress(
            task, authorized.request.identity, sandboxes.pool(task.target).profile, attempt.args
        )
        if sandbox_egress is None:
            return await sandboxes.execute(attempt)
        try:
            result = await sandboxes.execute(attempt, sandbox_egress.connect)
            await sandbox_egress.drain()
            return result
        except Failure as failure:
            # So that no route tries it again elsewhere. Nothing follows a cancellation or a deadline in any case.
            if sandbox_egress.has_connected and active.interrupted_for not in ("cancelled", "deadline"):
                cause = "The run was cut short" if active.interrupted_for else failure.message
                message = f"{cause}. It had used the network or a service."
                raise Failure(CHILD_UNKNOWN, message, callers_fault=True, result=failure.result) from None
            raise
        finally:
            sandbox_egress.close()

    async def _create(self, sandboxes: SandboxAdapter, execution: Execution) -> Result:
        attempt, task, authorized, _ = execution
        args, pool = attempt.args, sandboxes.pool(task.target)
        snapshot = await self.snapshots.find(task.caller, args["snapshot"]) if "snapshot" in args else None
        with self.registry.reserve(task.caller, args.get("name")):
            sandbox_egress = self._egress.sandbox_egress(task, authorized.request.identity, pool.profile, args)
            workspace = await self.registry.create(task, args, pool, sandbox_egress)
            try:
                with workspace.in_use():
                    await (
                        self.snapshots.restore(snapshot, workspace) if snapshot else workspace.request("stat", path=".")
                    )
                    warnings = await import_warnings(workspace) if snapshot else []
                    await self.registry.add(workspace)
            except BaseException:
                workspace.end("lost", "it could not be set up")
                raise
        return workspace.describe() | ({"warnings": warnings} if warnings else {})

    async def _execute_in_workspace(self, execution: Execution) -> Result:
        """Carry out an action on an existing workspace, and report the CPU time that it has used."""
        attempt, task, authorized, active = execution
        args = dict(attempt.args)
        workspace = await self.registry.find(task.caller, args.pop("workspace"))
        if isinstance(workspace, WorkspaceRow):
            if task.action == "workspace.close":
                return describe(workspace)
            if task.action == CLOSE_PREVIEW:
                return {"closed": []}
            raise ended_failure(workspace)
        if workspace.row.profile != task.target:  # Policy has decided only about the task's target.
            raise declined(
                "no_such_workspace",
                f"That workspace's target is {workspace.row.profile}, not {task.target}. Ask again with that.",
            )
        workspace.last_task_id = task.id
        if task.action in (FORWARD, PREVIEW, CLOSE_PREVIEW):  # An open port must not put off the charging of CPU time.
            return await self._ports.perform(workspace, execution)
        if workspace.sandbox_egress:
            workspace.sandbox_egress.identity = authorized.request.identity
        if task.action in (START, EVAL):
            workspace.payer = replace(authorized.request, args_json="")
        is_a_stream = task.action == TERMINAL or args.get("stream", "none") != "none"
        reauthorizing = self._core.stream_reauthorizer.watching(
            authorized.request, task, partial(active.interrupt, "cancelled")
        )
        try:
            with workspace.in_use(), reauthorizing if is_a_stream else nullcontext():
                return await self._perform(workspace, execution, args)
        finally:
            attempt.usage.cpu_s = workspace.take_cpu_s()

    async def _perform(self, workspace: Workspace, execution: Execution, args: dict[str, Any]) -> Result:
        task = execution.task
        namespace, _, verb = task.action.partition(".")
        if task.action == "workspace.snapshot":
            Masks(execution).require_unchecked_files("A snapshot")
            return await self.snapshots.take(self._core.rulebook, workspace, f"snap-{task.id}", args.get("name"))
        if task.action == "workspace.extend":
            await self.registry.extend(workspace, args["lifetime_s"])
        elif task.action == "workspace.close":
            await asyncio.shield(workspace.end("closed", "its caller closed it"))
        elif namespace == "files":
            return await Files(workspace, execution).perform(verb, **args)
        else:
            return await Jobs(workspace, execution, self._core.store.halts).perform(verb, **args)
        return workspace.describe()

    def on_halt(self, new: Sequence[halts.Halt]) -> None:
        """End all that runs in each workspace where a halt now forbids starting processes. Its files stay."""
        rulebook = self._core.rulebook
        for workspace in self.registry:
            try:
                entry = rulebook.catalog.look_up(START, workspace.row.profile)
                halts.check(self._core.store.halts, rulebook, workspace.caller, entry)
            except Refusal:
                workspace.start_operation("halt")

    async def _sweep(self) -> None:
        """Charge the CPU time of background processes to their budgets, and end the workspaces that are due."""
        for workspace in self.registry:
            if workspace.payer and not workspace.is_in_use and (cpu_s := workspace.take_cpu_s()):
                charge = partial(budgets.charge, rulebook=self._core.rulebook, request=workspace.payer, cpu_s=cpu_s)
                self._core.store.write(charge).cancel()
        self.registry.end_expired()

    async def expire(self, older_than_us: int) -> None:
        await self.registry.forget(older_than_us)
        await self.snapshots.expire()

    async def forget_user(self, user: str, principal: str | None) -> None:
        await self.registry.close_for_user(user, principal)

    @classmethod
    def purge_rows(cls, batch: Batch, user: str, principal: str | None) -> Mapping[str, int]:
        forget_workspaces(batch, of_user(tables.workspaces, user, principal))
        return {}

    @classmethod
    async def purge_files(
        cls, store: Store, documents: Documents, user: str | None, principal: str | None
    ) -> Mapping[str, int]:
        return {"snapshots_deleted": await Snapshots(store, documents).purge(user, principal)}
