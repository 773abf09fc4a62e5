"""Routes and workflows, as `reach.yaml` writes them."""

import json
import re
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import jsonschema_rs
from pydantic import AfterValidator, Field, StringConstraints, model_validator

from reachd_controller.base import references
from reachd_controller.base.errors import shown, suggest
from reachd_controller.policy.rules import Bounds, Priority
from reachd_edge.files.model import FileModel, LocatedError, Name

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


def time_zone(name: str) -> str:
    """Return the name if it is a known time zone, and raise `ValueError` if not."""
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{shown(name)} is not a time zone; use a name such as Europe/Berlin or UTC") from None
    return name


def _time_of_day(text: str) -> str:
    if not re.fullmatch(r"([01][0-9]|2[0-3]):[0-5][0-9]|24:00", text):
        raise ValueError("write a time of day such as 09:00")
    return text


def _template(template: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(template, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("only JSON's values can stand here; put dates in quotes") from None
    for place, path in references.each(template):
        if not isinstance(path, str) or not place:
            raise LocatedError(place, "a reference is one key, as in name: {$from: input.name}")
    return template


Template = Annotated[dict[str, Any], AfterValidator(_template)]


def check_roots(template: dict[str, Any], place: references.Place, roots: list[str]) -> None:
    """Raise `LocatedError` unless every reference in the template at `place` begins with one of `roots`."""
    for inner, path in references.each(template):
        _check_root(path, (*place, *inner), roots)


def _check_root(path: str, place: references.Place, roots: list[str]) -> None:
    if not any(f"{path}.".startswith(f"{root}.") for root in roots):
        start = ".".join(path.split(".")[:2])
        raise LocatedError(place, f"{shown(path)} refers to nothing that is known by then. {suggest(start, roots)}")


class Call(FileModel):
    """A call of an action, whose arguments may hold references.

    `{$from: PATH}` stands for a value, whole and of its own type. Nothing is interpolated into text. The parts of a
    path are joined by dots, and a number picks from a list. `{$json: PATH}` stands for that value written as JSON, for
    an argument that takes text, such as a script's `stdin`. The key that holds the call says where a path may begin.
    """

    action: Name
    """The action to call."""
    target: Name | None = None
    """The target to call it on. It can be left out if only one target has the action."""
    args: Template = {}
    """The arguments. Any value in them may be a reference, `{$from: PATH}` or `{$json: PATH}`."""


class Hours(FileModel):
    """The days and times of day at which a route's choice is available.

    What counts is the time at which the request came. Hours that pass midnight belong to the day on which they start.
    """

    timezone: Annotated[str, AfterValidator(time_zone)]
    """The time zone, such as `Europe/Berlin` or `UTC`."""
    days: list[Day] = Field(["mon", "tue", "wed", "thu", "fri"], min_length=1)
    """The days of the week on which the hours start."""
    start: Annotated[str, AfterValidator(_time_of_day)] = "09:00"
    """The time of day at which the choice opens."""
    end: Annotated[str, AfterValidator(_time_of_day)] = "17:00"
    """The time of day at which it closes, up to `24:00`."""

    def include(self, moment_us: int) -> bool:
        """Return whether the moment is within these hours. Hours that pass midnight belong to the day they start."""
        local = datetime.fromtimestamp(moment_us / 1e6, ZoneInfo(self.timezone))
        time, today, yesterday = local.strftime("%H:%M"), _DAYS[local.weekday()], _DAYS[local.weekday() - 1]
        if self.start < self.end:
            return today in self.days and self.start <= time < self.end
        return (today in self.days and time >= self.start) or (yesterday in self.days and time < self.end)


class Choice(FileModel):
    """One target to which a route may send a call."""

    target: Name
    """The target's name."""
    weight: float | None = Field(None, ge=0)
    """Its share of first tries. Among the open choices with a weight, one is drawn by weight and is tried before the
    others that have one.
    """
    hours: Hours | None = None
    """When the choice is open. By default it always is."""
    priorities: list[Priority] | None = Field(None, min_length=1)
    """The priorities of request for which the choice is open. By default it is open for all."""


class Route(FileModel):
    """A target that passes each call on to one of several others.

    A route offers the actions that all its choices have, with the first choice's schema. It tries its open choices in
    order until one succeeds. A choice that fails, is denied or is busy is skipped. A rejection, an expired approval,
    a cancellation or `masked_content` ends the route. When no choice is left, `escalate` is called and the task fails
    with `route_failed`.

    A call to a route is a parent task, to which the rules for a [workflow's](#workflowsname) parents and children
    apply.
    """

    description: str = ""
    """What callers are told about this target."""
    labels: dict[str, str] = {}
    """The labels that policy rules can match."""
    choices: list[Choice] = Field(min_length=1, max_length=32)
    """The targets to try, in order."""
    escalate: Call | None = None
    """The call to make when no choice is left. Its arguments can refer to `input`, `task.id`, `task.action` and
    `error`.
    """

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if self.escalate:
            check_roots(self.escalate.args, ("escalate", "args"), ["input", "task.id", "task.action", "error"])
        return self


class Step(Call):
    """One call in a workflow, with the condition for making it and the call that undoes it.

    Its arguments can refer to `input.NAME`, and to an earlier step's result as `steps.ID`. A reference to something
    that does not exist fails the step. A step that is refused as `Busy` is sent again for up to five minutes.
    """

    id: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    """The step's name, which is unique in its workflow. It has up to 64 letters, digits, `_` and `-`."""
    when: Bounds = {}
    """A constraint for each path, written as in a policy rule. The step runs if all are true, and is otherwise skipped.
    """
    undo: Call | None = None
    """The call that undoes this step if the workflow does not succeed. It can also refer to this step's result."""


class Workflow(FileModel):
    """An action that is made of a sequence of calls. It is on the target `workflows`, and is as risky as its riskiest
    step.

    When a step does not succeed, or the workflow is cancelled, the `undo` of each finished step runs, last first. The
    code is then `step_failed` or `cancelled`, and the message says what was undone. If an undo does not succeed, the
    rest are left and the code is `undo_failed`.

    A call to a workflow or a route is a parent task, and the calls that it makes are its children.

    - Policy must allow the parent and each child, for the original caller.
    - After a crash, a parent finds the children that it had already made, and goes on from there. If its definition has
      changed meanwhile, it ends `unknown` and its open children are cancelled.
    - A child that ends `unknown` makes its parent `unknown`. Nothing is tried in its place, and nothing is undone.
    - A child that needs approval pauses its parent, whose caller gets `ApprovalPending`.
    - An approval of a parent covers the children shown with it: a route's choices, and the steps whose arguments come
      from the input alone. Its approvers must satisfy those children's rules too.
    - Children have the parent's priority, job and deadline. A parent has no timeout of its own, and holds no ordinary
      slot.
    - Loops, unknown names, references to no earlier step, bad constants and inputs of the wrong type are refused when
      the file is loaded. An earlier step's result is checked when it is used. Nesting may be 8 deep.
    """

    description: str
    """What callers are told about this action."""
    input: Template = {}
    """The JSON Schema of each argument. One without a default is required."""
    steps: list[Step] = Field(min_length=1, max_length=100)
    """The calls to make, in order."""
    result: Template | None = None
    """The fields of the result, which can refer to `input` and `steps`. A reference to something that does not exist is
    null. By default the result holds every step's result, under `steps`.
    """

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for name, schema in self.input.items():
            if not (isinstance(schema, dict) and jsonschema_rs.meta.is_valid(schema)):
                raise LocatedError(["input", name], "this is not a JSON Schema; write one such as {type: string}")
            if "default" in schema and not jsonschema_rs.is_valid(schema, schema["default"], offline=True):
                raise LocatedError(["input", name, "default"], "this does not fit its own schema")
        known = [f"input.{name}" for name in self.input]
        for index, step in enumerate(self.steps):
            if f"steps.{step.id}" in known:
                raise LocatedError(["steps", index, "id"], f"an earlier step has the id {step.id}; give each its own")
            check_roots(step.args, ("steps", index, "args"), known)
            for path in step.when:
                _check_root(path, ("steps", index, "when", path), known)
            known.append(f"steps.{step.id}")
            check_roots(step.undo.args if step.undo else {}, ("steps", index, "undo", "args"), known)
        check_roots(self.result or {}, ("result",), known)
        return self
