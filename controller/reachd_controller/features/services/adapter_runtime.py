"""Starts, reloads and closes adapters, and passes attempts to them."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from reachd_adapters import Adapter, Caller, Context, Failure, Launch, Pending, Program
from reachd_adapters.sandbox.adapter import SandboxAdapter
from reachd_adapters.sandbox.program import SandboxedProgram
from reachd_controller.base.errors import Code, SetupError
from reachd_controller.config.adapters import NOTES, SANDBOX, AdapterSetup, with_removed
from reachd_controller.core.context import Core
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.features.network.egress import Egress
from reachd_controller.features.network.sandbox_egress import SandboxEgress
from reachd_controller.features.secrets.vault import Vault
from reachd_controller.features.services.catalog import AdapterEntry
from reachd_controller.features.services.hooks import Hooks
from reachd_controller.store import facts
from reachd_controller.store.store import Store


async def adapter_class(name: str, setup: AdapterSetup, store: Store) -> Callable[[Any, Context], Adapter[Any]]:
    """Return what makes a configured adapter. That is its own class, except for notes that are kept in the store."""
    if name == NOTES and await store.read(lambda it: facts.get(it, facts.HOLDS_NOTES) is not None):
        from reachd_controller.features.services.stored_notes import StoredNotesAdapter  # Few installations need it.

        return partial(StoredNotesAdapter, store=store)
    return setup.kind


class AdapterRuntime:
    """The adapter instances of one controller."""

    def __init__(self, core: Core, vault: Vault, hooks: Hooks, egress: Egress) -> None:
        self._core = core
        self._vault = vault
        self._hooks = hooks
        self._egress = egress
        self._adapters: dict[str, Adapter[Any]] = {}
        self._attempts: dict[asyncio.Task[Any], Adapter[Any]] = {}
        self._closing: list[asyncio.Task[None]] = []
        self._sandbox_egresses: dict[SandboxedProgram, tuple[Caller, str, SandboxEgress]] = {}
        self._context = replace(
            core.rulebook.context(core.id, core.store.id), memory_is_short=self._memory_is_short, secrets=vault
        )

    @property
    def sandboxes(self) -> SandboxAdapter:
        adapter = self._adapters[SANDBOX]
        assert isinstance(adapter, SandboxAdapter)
        return adapter

    def engine_free_bytes(self, target: str) -> int | None:
        """Return the sandbox engine's free memory, if the target is a profile and the engine has memory of its own."""
        if SANDBOX in self._adapters and target in self.sandboxes.settings.profiles.root:
            return self.sandboxes.engine_free_bytes
        return None

    def _memory_is_short(self, free_bytes: int | None = None) -> bool:
        """Return whether what is idle should be closed, which it is well before requests are refused."""
        min_free_bytes = self._core.rulebook.config.limits.min_free_memory_mb * 1024 * 1024
        return (self._core.host_memory.free_bytes() if free_bytes is None else free_bytes) < 2 * min_free_bytes

    def _sandbox_memory_is_short(self) -> bool:
        return self._memory_is_short(self.sandboxes.engine_free_bytes if SANDBOX in self._adapters else None)

    async def configure(self, rulebook: Rulebook) -> None:
        """Start the adapters that are new, and reconfigure those whose settings have changed. Raises `SetupError`.

        An adapter that leaves the configuration is closed once its attempts have ended, unless it keeps data.
        """
        setups = await asyncio.to_thread(with_removed, rulebook.adapters, self._context.state)
        for name, setup in setups.items():
            if name not in self._adapters:
                is_short = self._sandbox_memory_is_short if name == SANDBOX else self._memory_is_short
                make = await adapter_class(name, setup, self._core.store)
                try:
                    adapter = make(setup.settings, replace(self._context, memory_is_short=is_short))
                    await adapter.start()
                except Exception as error:
                    raise SetupError(f"Adapter {name} did not start: {error}") from error
                self._adapters[name] = adapter
        for name, setup in setups.items():
            if self._adapters[name].settings != setup.settings:
                self._adapters[name].reconfigure(setup.settings)
        for name in self._adapters.keys() - setups.keys():
            self._closing.append(asyncio.create_task(self._close_when_idle(self._adapters.pop(name))))

    async def _close_when_idle(self, adapter: Adapter[Any]) -> None:
        if attempts := [task for task, each in self._attempts.items() if each is adapter]:
            await asyncio.wait(attempts)
        await adapter.close()

    async def forget_user(self, user: str, principal: str | None) -> None:
        for adapter in self._adapters.values():
            await adapter.forget_user(user, principal)

    async def close(self) -> None:
        """Close every adapter. The sandbox adapter is the last, because the others may hold sandboxes."""
        await asyncio.gather(
            *self._closing, *(adapter.close() for name, adapter in self._adapters.items() if name != SANDBOX)
        )
        await asyncio.gather(*(adapter.close() for name, adapter in self._adapters.items() if name == SANDBOX))

    async def execute(self, execution: Execution) -> Mapping[str, Any]:
        """Carry out one attempt on its adapter, and redact the target's secrets from the result or the failure.

        The attempt can issue a hook and launch sandboxed programs. Its streamed output is dropped if the target has
        secrets.
        """
        attempt, task, authorized, _ = execution
        self._require_same_definition(execution)
        self._update_egresses(execution)
        self._vault.note_inline(task.target, authorized.entry.target.inline_credentials)
        has_secrets = partial(self._vault.has_secrets, task.target)
        adapter_attempt = replace(
            attempt,
            emit=lambda stream, data: None if has_secrets() else attempt.emit(stream, data),
            hook=partial(self._hooks.issue, task.id),
            launch=partial(self._launch, execution),
        )
        runner = asyncio.current_task()
        assert runner
        assert isinstance(authorized.entry, AdapterEntry)
        adapter = self._attempts[runner] = self._adapters[authorized.entry.adapter]
        try:
            result = await adapter.execute(adapter_attempt)
        except Failure as failure:
            redactor = self._vault.redactor(task.target)
            failure.message = redactor.text(failure.message)
            failure.result = failure.result and redactor.result(failure.result)
            raise
        finally:
            del self._attempts[runner]
        if not (result and (has_secrets() or authorized.entry.target.is_service)):
            return result
        redacted = self._vault.redactor(task.target).result(result)
        return Pending(redacted) if isinstance(result, Pending) else redacted

    def _require_same_definition(self, execution: Execution) -> None:
        """Raise `Failure` if a reload has redefined the action since it was authorised.

        The adapter has only the new settings, so it could not carry out what was allowed.
        """
        rulebook, entry = self._core.rulebook, execution.authorized.entry
        if rulebook is not execution.authorized.rulebook and not any(
            (each.action.name, each.definition) == (entry.action.name, entry.definition)
            for each in rulebook.catalog.on(entry.target.name)
        ):
            message = f"{entry.action.name} on {entry.target.name} has just been redefined."
            raise Failure(Code.DEFINITION_CHANGED, message, may_have_happened=False, retryable=True, callers_fault=True)

    async def _launch(self, execution: Execution, launch: Launch) -> Program:
        task, pool = execution.task, self.sandboxes.pool(launch.profile)
        if not launch.network:
            return await SandboxedProgram.start(pool, task.caller, launch)
        parent = task._replace(target=launch.profile, job="")
        sandbox_egress = self._egress.sandbox_egress(
            parent, execution.authorized.request.identity, pool.profile, {"network": True}
        )
        assert sandbox_egress
        program = await SandboxedProgram.start(pool, task.caller, launch, sandbox_egress.connect)
        self._sandbox_egresses[program] = task.caller, task.target, sandbox_egress
        return program

    def _update_egresses(self, execution: Execution) -> None:
        """Close the egress of ended programs, and give this caller's programs on this target its latest credential."""
        for program, (caller, target, sandbox_egress) in list(self._sandbox_egresses.items()):
            if program.is_closed:
                self._sandbox_egresses.pop(program)[2].close()
            elif (caller, target) == (execution.task.caller, execution.task.target):
                sandbox_egress.identity = execution.authorized.request.identity
