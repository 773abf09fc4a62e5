"""Plugs workers into the core, and handles their registration. `broker.py` hands them their tasks."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from reachd_adapters import Risk, ToolHints
from reachd_controller.base.arguments import canonical
from reachd_controller.base.errors import Code, Refusal
from reachd_controller.config.adapters import AdapterSetup
from reachd_controller.config.config import Config
from reachd_controller.core.admin_actions import AdminCaller, admin_action
from reachd_controller.core.admin_schemas import MAX_STORED_CHARACTERS, text
from reachd_controller.core.authorize import AuthorizedRequest
from reachd_controller.core.context import Core
from reachd_controller.core.feature import Feature
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.core.placement import LEADER
from reachd_controller.core.request import Request
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.features.workers import delegation, registrations
from reachd_controller.features.workers.broker import Claim, Report, TaskBroker
from reachd_controller.features.workers.catalog import WORKERS, WorkerEntry, add_workers
from reachd_controller.features.workers.registrations import digest_of, registered_in
from reachd_controller.model.catalog import Catalog
from reachd_controller.model.handling import Handling, Placement
from reachd_controller.model.identity import Identity
from reachd_controller.store.batch import Batch

_ACTION_SCHEMA = {
    "type": "object",
    "properties": {
        "name": text("Of the action."),
        "description": text("For a model.", minLength=1, maxLength=4000),
        "schema": {"type": "object", "properties": {"type": {"const": "object"}}, "required": ["type"]},
        "example": {"type": "object"},
        "idempotent": {"type": "boolean"},
        "timeout_s": {"type": "number", "exclusiveMinimum": 0, "maximum": 30 * 86400},
    },
    "required": ["name", "description", "schema"],
    "additionalProperties": False,
}


def _check_registration(terms: Mapping[str, Any]) -> None:
    if len(canonical(terms)) > MAX_STORED_CHARACTERS:
        raise ValueError(f"a worker's actions are up to {MAX_STORED_CHARACTERS} characters of JSON")
    if len({action["name"] for action in terms["actions"]}) < len(terms["actions"]):
        raise ValueError("two actions have the same name")


class WorkersFeature(Feature):
    """Lets other agents offer actions, and claim the tasks for them. Only the leader hands those out."""

    name = WORKERS

    def __init__(self, core: Core) -> None:
        self._core = core
        self._broker = TaskBroker(core)
        core.scheduler.limit_concurrency(self._broker.capacity)

    @classmethod
    def read_declarations(cls, connection: Connection) -> Mapping[str, str]:
        return registrations.read(connection)

    @classmethod
    def load_declarations(
        cls, folder: Path, config: Config, stored: Mapping[str, str], previous: Mapping[str, str] | None
    ) -> Mapping[str, str]:
        return stored if previous is None else previous

    @classmethod
    def update_declarations(cls, previous: Mapping[str, str], stored: Mapping[str, str]) -> Mapping[str, str]:
        return stored

    @classmethod
    def add_to_catalog(
        cls,
        catalog: Catalog,
        config: Config,
        adapters: Mapping[str, AdapterSetup],
        declarations: Mapping[str, str] | None,
    ) -> None:
        add_workers(catalog, config, declarations or {})

    async def prepare(self, authorized: AuthorizedRequest) -> Request | None:
        if not isinstance(authorized.entry, WorkerEntry):
            return None
        held = self._broker.held_by(authorized.request.identity.principal)
        return await delegation.attach_to_chain(self._core.store, authorized, held)

    async def execute(self, execution: Execution) -> Mapping[str, Any]:
        return await self._broker.execute(execution)

    def has_no_process(self, target: str) -> bool:
        """Return whether the target is a worker of which no process is waiting or working."""
        return self._broker.capacity(target) == 0

    async def claim(self, identity: Identity, worker: str, digest: str, wait_s: float) -> Claim | None:
        """Wait up to `wait_s` for a task for one of the caller's workers, on the leader. Raises `Refusal`."""
        return await self._core.peers.ask(LEADER, self._broker.claim, identity, worker, digest, wait_s)

    async def report(self, identity: Identity, worker: str, task_id: str, attempt: int, report: Report) -> bool:
        """Pass a worker's report on a task that it holds to the leader. Return whether the worker should go on."""
        return await self._core.peers.ask(LEADER, self._broker.report, identity, worker, task_id, attempt, report)

    def peer_calls(self) -> Mapping[str, Callable[..., Any]]:
        return {"ClaimTask": self._broker.claim, "ReportTask": self._broker.report}

    @admin_action(
        "workers.register",
        "Say which actions one of your workers carries out. To claim tasks needs the same grant.",
        risk=Risk.WRITE,
        arguments={
            "name": text("One of `workers` in the configuration."),
            "actions": {"type": "array", "items": _ACTION_SCHEMA, "maxItems": 200},
        },
        required=["name", "actions"],
        example={"name": "research", "actions": []},
        check=_check_registration,
        handling=Handling(runs_on=Placement.LEADER),
        tool=ToolHints(listing="never"),
        returns="The worker's `name`, and the `digest` of its actions.",
        details=(
            "Each of `actions` has a `name`, a `description` and a `schema`, and may have an `example`, "
            "`idempotent` and `timeout_s`. The SDK's `Worker` calls this only when its actions have changed, so "
            "an `approve` rule makes each change wait for approval. A running process whose actions differ from "
            "those registered stops with `definition_changed`.\n\n"
            "A worker may register 200 actions, in 256 KiB, and none may take the name of an action that is not "
            "a worker's. Two workers may share an action's name if its arguments are the same, so **name "
            "`targets` in their rules**. The gate checks a schema to a depth of ten, without its recursion, "
            "`not` or `if`. The SDK checks the rest."
        ),
    )
    async def register_worker(self, by: AdminCaller, name: str, actions: Any) -> Mapping[str, Any]:
        def revision(rulebook: Rulebook) -> Rulebook:
            new = self._core.loader.with_declarations(
                rulebook, {WORKERS: {**registered_in(rulebook), name: actions_json}}
            )
            for action in {each["name"] for each in actions} - {entry.action.name for entry in new.catalog.on(name)}:
                raise ValueError(f"something else is called {action}; rename it")
            own = {entry.action.name: entry.action.schema for entry in new.catalog.on(name)}
            for other in (entry for worker in new.config.workers for entry in new.catalog.on(worker)):
                if own.get(other.action.name, other.action.schema) != other.action.schema:
                    raise ValueError(f"{other.action.name} has other arguments on {other.target.name}; rename it")
            return new

        def commit(batch: Batch) -> None:
            registrations.save(batch, name, actions_json)
            batch.record("worker.registered", {"worker": name, "actions": digest_of(actions_json)}, caller=by.caller)

        self._broker.require_worker(by.caller.principal, name)
        actions_json = canonical(actions)
        try:
            await self._core.revise(revision, lambda: self._core.store.write(commit))
        except ValueError as error:
            raise Refusal(Code.INVALID_ARGUMENTS, f"Nothing was registered: {str(error).splitlines()[0]}.") from None
        return {"name": name, "digest": digest_of(actions_json)}

    @admin_action(
        "workers.list",
        "List the workers, and what each holds.",
        risk=Risk.LOW,
        handling=Handling(runs_on=Placement.LEADER),
        returns=(
            "`workers`, each with its `name`, `principal` and `actions`. `waiting` is how many tasks it could "
            "take now, and `holding` has the ids of the tasks that it holds."
        ),
    )
    async def list_workers(self, by: AdminCaller) -> Mapping[str, Any]:
        rulebook = self._core.rulebook
        listed = [
            {
                "name": name,
                "principal": worker.principal,
                "actions": [entry.action.name for entry in rulebook.catalog.on(name)],
                "waiting": self._broker.waiting_count(name),
                "holding": self._broker.holding(name),
            }
            for name, worker in rulebook.config.workers.items()
        ]
        return {"workers": listed}
