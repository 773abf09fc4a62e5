"""Declares administrative actions on the methods that handle them.

Administration is a set of ordinary actions on the target `controller`, so policy grants each like any other.

    @admin_action("budgets.reset", "Forget what a principal has spent.", risk=Risk.WRITE, arguments=..., example=...)
    async def reset_budgets(self, by: AdminCaller, principal: str) -> Result: ...
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from reachd_adapters import Action, Caller, Risk, Target, ToolHints
from reachd_adapters.schemas import closed_object
from reachd_controller.config.config import Config
from reachd_controller.model.catalog_entry import CONTROLLER, CatalogEntry
from reachd_controller.model.handling import Guard, Handling, Placement, QueueName, ResultStorage

Result = Mapping[str, Any]
Handler = Callable[..., Awaitable[Result]]
HandlerT = TypeVar("HandlerT", bound=Handler)
LOCAL = Caller("(local)")
"""The caller who works on the controller's files directly, with `-c`. No principal can have this name."""
_MARK = "admin_action"
_USUAL_HANDLING = Handling()
_ON_REQUEST = ToolHints(listing="on_request")


class AdminCaller(NamedTuple):
    """Who called an administrative action. Only `caller` is set if no controller is involved."""

    caller: Caller
    credential: str = ""
    task_id: str = ""
    job: str = ""


class AdminAction(NamedTuple):
    """The declaration of an administrative action."""

    action: Action
    handling: Handling


def admin_action(
    name: str,
    description: str,
    *,
    risk: Risk,
    arguments: Mapping[str, Any] | None = None,
    required: Sequence[str] = (),
    example: Mapping[str, Any] | None = None,
    check: Callable[[Mapping[str, Any]], None] | None = None,
    handling: Handling = _USUAL_HANDLING,
    tool: ToolHints = _ON_REQUEST,
    returns: str = "",
    details: str = "",
) -> Callable[[HandlerT], HandlerT]:
    """Mark a method as the handler of an action. It gets an `AdminCaller`, and the validated arguments by keyword.

    `arguments` has a JSON Schema for each argument. `check` may raise `ValueError` for what a schema cannot express.
    The handler raises `Refusal` if it has changed nothing. An action of `Risk.LOW` must only read.
    """
    action = Action(
        name=name,
        description=description,
        schema=closed_object(*required, **arguments or {}),
        example=example or {},
        risk=risk,
        idempotent=risk is Risk.LOW,
        timeout_s=3600,
        cancellable="wait_s" in (arguments or {}),
        check=check,
        tool=tool,
        returns=returns,
        details=details,
    )

    def mark(handler: HandlerT) -> HandlerT:
        setattr(handler, _MARK, AdminAction(action, _for_administration(handling, risk)))
        return handler

    return mark


def _for_administration(handling: Handling, risk: Risk) -> Handling:
    """Return `handling` with the settings that all administrative actions share.

    A read is also exempt from halts, and its result is not stored if the caller waits for it.
    """
    queue = QueueName.ADMINISTRATION if handling.queue is QueueName.DEFAULT else handling.queue
    exempt_from = frozenset({Guard.BUDGET, Guard.BREAKER, *handling.exempt_from})
    handling = replace(handling, queue=queue, exempt_from=exempt_from, layer="controller")
    if handling.runs_on is Placement.ANY:
        handling = replace(handling, runs_on=Placement.SAME_CONTROLLER)
    if risk is not Risk.LOW:
        return handling
    stores_result = (
        ResultStorage.NEVER if handling.stores_result is ResultStorage.NEVER else ResultStorage.UNLESS_AWAITED
    )
    return replace(handling, exempt_from=exempt_from | {Guard.HALT}, stores_result=stores_result, repeatable=True)


def declared_on(handlers: type) -> dict[str, AdminAction]:
    """Return the actions that are declared on a class, keyed by the names of their methods."""
    methods = inspect.getmembers(handlers, lambda member: hasattr(member, _MARK))
    return {name: getattr(method, _MARK) for name, method in methods}


def admin_entries(config: Config, by_feature: Mapping[str, Sequence[AdminAction]]) -> list[CatalogEntry]:
    """Return the catalog entries of the target `controller`."""
    actions = [each.action for declared in by_feature.values() for each in declared]
    target = Target(
        name=CONTROLLER, description="The controller itself.", labels={"kind": "controller"}, actions=actions
    )
    return [
        CatalogEntry(config, feature, target, action, handling)
        for feature, declared in by_feature.items()
        for action, handling in declared
    ]
