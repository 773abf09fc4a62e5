"""The administrative actions on halts and budgets."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from reachd_adapters import Risk, ToolHints
from reachd_controller.base.errors import Code, Refusal, shown, suggest
from reachd_controller.core.admin_actions import AdminCaller, Result, admin_action
from reachd_controller.core.admin_schemas import REASON, text
from reachd_controller.core.context import Core
from reachd_controller.core.guards import budgets, halting
from reachd_controller.core.halts import covers
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.features.desired.halts import suspend_on_halt
from reachd_controller.features.devices import halt_report, output_tracking
from reachd_controller.features.devices.output_queries import OutputRow
from reachd_controller.model.handling import Guard, Handling, QueueName
from reachd_controller.policy import globs
from reachd_controller.store import rows
from reachd_controller.store.batch import Batch

_SCOPE: dict[str, Any] = {
    kind: text(f"A {kind}'s name, with * for any text.", default="*") for kind in ("principal", "action", "target")
}


class HaltHandlers:
    """Sets, lifts and lists halts, and resets budgets. A halt that a person sets also drives outputs safe."""

    def __init__(self, core: Core) -> None:
        self._core = core

    @admin_action(
        "controller.halt",
        "Refuse all requests within a scope, cancel its open tasks, and drive safe the outputs that it left on.",
        risk=Risk.WRITE,
        arguments={"reason": REASON, **_SCOPE},
        example={"principal": "agent"},
        handling=Handling(queue=QueueName.HALTS, exempt_from={Guard.HALT, Guard.FULL_DISK}),
        tool=ToolHints(listing="first"),
        returns=(
            "The new `halt`; the number of tasks `cancelled` or told to stop; the number `left_running` because they "
            "cannot be interrupted; `devices`, with `confirmed`, `sent` or `unconfirmed` for each device that was "
            "told to go safe; and `kept_on`, the devices with an output that their profile exempts."
        ),
        details=(
            "Within its scope, a halt cancels what waits, interrupts what can be interrupted, and denies new "
            "requests, even a workflow's undo steps. It does the same to what workers do for the tasks in its scope. "
            "Callers who are refused are told the `reason`.\n\n"
            "A halt is stored, so it outlasts a restart. It replaces any halt with the same scope, and up to 1,000 "
            "can be in force besides a halt of everything. A name that matches nothing is an error, and nothing is "
            "then halted.\n\n"
            "A halt does not apply to:\n\n"
            "- device stops and readings, and reads on the target `controller`;\n"
            "- the actions that halt, resume, cancel a task, approve, reject, revoke a token or an edge, or delete a "
            "schedule, trigger or desired state;\n"
            "- a caller who may `controller.resume` that halt without approval."
        ),
    )
    async def halt(self, by: AdminCaller, reason: str, **scope: str) -> Result:
        _require_known_names(self._core.rulebook, scope)

        def halt(batch: Batch) -> tuple[dict[str, Any], list[OutputRow]]:
            rulebook, is_covered = self._core.rulebook, partial(covers, scope)
            done = halting.halt(batch, rulebook, by.caller, scope, reason)
            ordered, exempt = output_tracking.order_off(batch, rulebook, is_covered)
            suspend_on_halt(batch, rulebook, is_covered)
            return done | {"kept_on": sorted(exempt)}, ordered

        done, ordered = await self._core.store.write(halt)
        return done | {"devices": await halt_report.await_devices(self._core.store, ordered)}

    @admin_action(
        "controller.resume",
        "Lift the halts within a scope. Nothing that they cancelled starts again.",
        risk=Risk.WRITE,
        arguments=_SCOPE,
        handling=Handling(exempt_from={Guard.HALT}),
        returns="The halts that were `lifted`, and the `halts` that are still in force.",
        details=(
            "A halt is lifted only if its whole scope lies within the one given. So resuming one principal does not "
            "lift a halt of everything."
        ),
    )
    async def resume(self, by: AdminCaller, **scope: str) -> Result:
        return await self._core.store.write(lambda batch: halting.resume(batch, by.caller, scope))

    @admin_action(
        "controller.halts",
        "List the halts in force.",
        risk=Risk.LOW,
        handling=Handling(exempt_from={Guard.FULL_DISK}),
        returns=(
            "`halts`. Each has its `principal`, `action`, `target` and `reason`, who set it in `by`, and when in `at`."
        ),
    )
    async def list_halts(self, by: AdminCaller) -> Result:
        return {"halts": await self._core.store.read(rows.halts)}

    @admin_action(
        "budgets.reset",
        "Forget what a principal and its jobs have spent and got wrong.",
        risk=Risk.WRITE,
        arguments={"principal": text("Whose budgets.")},
        required=["principal"],
        example={"principal": "agent"},
        returns="The `principal`.",
    )
    async def reset_budgets(self, by: AdminCaller, principal: str) -> Result:
        self._core.rulebook.catalog.require_principal(principal)
        await self._core.store.write(lambda batch: budgets.reset(batch, by.caller, principal))
        return {"principal": principal}


def _require_known_names(rulebook: Rulebook, scope: Mapping[str, str]) -> None:
    """Raise `Refusal` if a pattern in the scope matches no known name.

    Otherwise an operator who mistypes a halt would believe that something has stopped.
    """
    for kind, known in rulebook.catalog.names().items():
        if kind in scope and scope[kind] != "*" and not any(globs.matches(scope[kind], name) for name in known):
            raise Refusal(
                Code.NOT_FOUND,
                f"Nothing was halted: no {kind} is called {shown(scope[kind])}. {suggest(scope[kind], known)}",
            )
