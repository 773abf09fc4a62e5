"""Adds routes and workflows to the catalog, and checks at load time every call that the configuration would make."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from reachd_adapters import Action, Risk, Target
from reachd_adapters.schemas import closed_object
from reachd_controller.base import references
from reachd_controller.base.errors import Refusal, suggest
from reachd_controller.base.references import Place
from reachd_controller.config.config import Config
from reachd_controller.config.plans import Call, Route, Workflow
from reachd_controller.features.devices.actions import BUILT_IN
from reachd_controller.model.catalog import Catalog
from reachd_controller.model.catalog_entry import CatalogEntry
from reachd_controller.model.handling import Guard, Handling
from reachd_controller.policy import globs
from reachd_edge.files.model import LocatedError

WORKFLOWS = "workflows"
WORKFLOW_TARGET = "workflows"
MAX_HEIGHT = 8
_HANDLING = Handling(exempt_from={Guard.BREAKER}, layer="child")


class PlanEntry(CatalogEntry):
    """An action of a route, or a workflow."""

    def __init__(
        self, config: Config, target: Target, action: Action, plan: Route | Workflow, children: Sequence[CatalogEntry]
    ) -> None:
        super().__init__(config, WORKFLOWS, target, action, _HANDLING, children)
        self.plan = plan


def plan_of(entry: CatalogEntry) -> Route | Workflow | None:
    """Return the route or workflow that an entry stands for, or None if it is neither."""
    return entry.plan if isinstance(entry, PlanEntry) else None


def add_plans(catalog: Catalog, config: Config) -> None:
    """Add the routes and workflows, and check the configured notices and settings. Raises `LocatedError`."""
    has_workflows = False
    for kind, name in _in_dependency_order(config):
        try:
            if kind == "routes":
                entries = _route_entries(catalog, config, name)
            else:
                entries = [_workflow_entry(catalog, config, name)]
            if any(entry.height > MAX_HEIGHT for entry in entries):
                raise ValueError(f"routes and workflows may be nested {MAX_HEIGHT} deep")
            if kind == "workflows" and has_workflows:  # All workflows share one target.
                catalog.add_action(entries[0])
            else:
                catalog.add_target(entries)
            has_workflows = has_workflows or kind == "workflows"
        except ValueError as error:
            inner = error.place if isinstance(error, LocatedError) else ()
            raise LocatedError([kind, name, *inner], str(error).splitlines()[0]) from None
    for place, notify in config.notices.items():
        _checked_entry(catalog, notify, place)
    _check_settings(catalog, config)


def _check_settings(catalog: Catalog, config: Config) -> None:
    """Check the names and inverses under `actions` and `targets`.

    A typo would silently leave a mask or limit unapplied.
    """
    known = catalog.names()
    exemptible = known["action"].union(BUILT_IN, known["target"])
    for section, entries, names in (
        ("actions", config.actions, known["action"].union(BUILT_IN)),
        ("targets", config.targets, known["target"]),
    ):
        for pattern in entries:
            if "*" not in pattern and pattern not in names:
                raise LocatedError([section, pattern], f"nothing has this name. {suggest(pattern, names)}")
            for name in entries[pattern].mask.exempt:
                if name not in exemptible:
                    fault = f"no action or target is called {name}. {suggest(name, exemptible)}"
                    raise LocatedError([section, pattern, "mask", "exempt"], fault)
    for pattern, settings in config.actions.items():
        undone = sorted(name for name in known["action"] if settings.inverse and globs.matches(pattern, name))
        for entry in (entry for name in undone for entry in catalog.entries_of(name)):
            if settings.inverse and not entry.is_administration:
                call = settings.inverse.model_copy(update={"target": settings.inverse.target or entry.target.name})
                _checked_entry(catalog, call, ("actions", pattern, "inverse"))


def _in_dependency_order(config: Config) -> list[tuple[str, str]]:
    """Return the routes and workflows as (section, name), each after those that it calls. Raises `LocatedError`."""

    def needs(calls: Sequence[Call | None], targets: Sequence[str] = ()) -> list[tuple[str, str]]:
        called = [call for call in calls if call]
        routes = [name for name in (*targets, *(call.target or "" for call in called)) if name in config.routes]
        if WORKFLOW_TARGET in targets:
            raise LocatedError(["routes"], f"a route cannot choose the target {WORKFLOW_TARGET}")
        return [("routes", name) for name in routes] + [
            ("workflows", call.action) for call in called if call.action in config.workflows
        ]

    graph = {
        ("routes", name): needs([route.escalate], [choice.target for choice in route.choices])
        for name, route in config.routes.items()
    } | {
        ("workflows", name): needs([*workflow.steps, *(step.undo for step in workflow.steps)])
        for name, workflow in config.workflows.items()
    }
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        loop = error.args[1][::-1]
        raise LocatedError(loop[0], f"this loops: {' -> '.join(name for _, name in loop)}") from None


def _route_entries(catalog: Catalog, config: Config, name: str) -> list[CatalogEntry]:
    route: Route = config.routes[name]
    by_choice = [{entry.action.name: entry for entry in catalog.on(choice.target)} for choice in route.choices]
    for index, entries in enumerate(by_choice):
        if not entries or any(entry.is_administration for entry in entries.values()):
            known = {entry.target.name for entry in catalog.entries() if not entry.is_administration}
            raise LocatedError(
                ["choices", index], f"there is no such target. {suggest(route.choices[index].target, known)}"
            )
    shared = [
        action
        for action in by_choice[0]
        if all(action in entries and entries[action].handling.routable for entries in by_choice)
    ]
    if not shared:
        raise LocatedError(["choices"], "these targets have no action in common that can be routed")

    escalation = [_checked_entry(catalog, route.escalate, ("escalate",))] if route.escalate else []
    labels = {"kind": "route"} | route.labels
    target = Target(
        name=name, actions=(), description=route.description, labels=labels, identity=route.model_dump_json()
    )
    made: list[CatalogEntry] = []
    for action in shared:
        choices = [entries[action] for entries in by_choice]
        declared = replace(choices[0].action, risk=_highest_risk(choices), cancellable=True, check=None, inverse=None)
        made.append(PlanEntry(config, target, declared, route, choices + escalation))
    return made


def _workflow_entry(catalog: Catalog, config: Config, name: str) -> CatalogEntry:
    workflow: Workflow = config.workflows[name]
    steps = [
        _checked_entry(catalog, step, ("steps", index), workflow.input) for index, step in enumerate(workflow.steps)
    ]
    undoing = [
        _checked_entry(catalog, step.undo, ("steps", index, "undo"), workflow.input)
        for index, step in enumerate(workflow.steps)
        if step.undo
    ]
    required = [argument for argument, schema in workflow.input.items() if "default" not in schema]
    action = Action(
        name=name,
        description=workflow.description,
        schema=closed_object(*required, **workflow.input),
        example={key: schema["examples"][0] for key, schema in workflow.input.items() if schema.get("examples")},
        risk=_highest_risk(steps + undoing),
        expected_s=sum(step.action.expected_s for step in steps),
        cancellable=True,
    )
    target = Target(
        name=WORKFLOW_TARGET,
        actions=(),
        description="The operator's workflows.",
        labels={"kind": "workflow"},
        identity=workflow.model_dump_json(),
    )
    return PlanEntry(config, target, action, workflow, steps + undoing)


def _highest_risk(entries: Sequence[CatalogEntry]) -> Risk:
    return max((entry.action.risk for entry in entries), key=list(Risk).index)


def _checked_entry(catalog: Catalog, call: Call, place: Place, inputs: Mapping[str, Any] | None = None) -> CatalogEntry:
    """Return the entry for a configured call, after checking its arguments as far as they are known at load time."""
    try:
        entry = catalog.look_up(call.action, call.target or "")
        if not any(references.each(call.args)):
            entry.accept(call.args)
    except Refusal as refusal:
        raise LocatedError(place, refusal.message) from None
    constants = {name: value for name, value in call.args.items() if not any(references.each(value))}
    if fault := entry.unknown_argument(call.args) or entry.partial_args_error(constants):
        raise LocatedError([*place, "args"], fault)
    for name in entry.action.schema.get("required", ()):
        if name not in call.args and name not in entry.defaults:
            raise LocatedError([*place, "args"], f"{call.action} needs the argument {name}")
    for inner, path in references.each(call.args):
        is_text = len(inner) == 1 and references.AS_JSON in call.args[str(inner[0])]
        given = {"string"} if is_text else _types((inputs or {}).get(path.removeprefix("input.")))
        wanted = _types(entry.properties.get(str(inner[0]))) if len(inner) == 1 else set()
        if given and wanted and not given & wanted:
            raise LocatedError(
                [*place, "args", *inner], f"{path} is of type {min(given)}, and this takes {min(wanted)}"
            )
    return entry


def _types(schema: Any) -> set[str]:
    named = schema.get("type", []) if isinstance(schema, Mapping) else []
    return {"number" if name == "integer" else name for name in ([named] if isinstance(named, str) else named)}
