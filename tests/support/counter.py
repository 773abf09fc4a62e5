"""Provides an adapter for tests.

Each effect is a line in a file, so it is counted outside the controller and survives it.
"""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from reachd_adapters import Action, Adapter, Failure, Inverse, Risk, Target

# The flags of each kind of failure. Those that may have happened come after the effect.
FAILURES = {
    "before": {"may_have_happened": False},
    "mistake": {"may_have_happened": False, "callers_fault": True},
    "busy": {"may_have_happened": False, "retryable": True},
    "busy_for_a_second": {"may_have_happened": False, "retryable": True, "retry_after_s": 1},
    "after": {},
    "after_but_retryable": {"retryable": True},
    "crash": {},
}
COUNT = {
    "id": "count",
    "effect": "allow",
    "roles": ["agent"],
    "actions": ["count.add", "count.set", "count.noop", "count.stop"],
}
SCHEMA = {
    "type": "object",
    "properties": {
        "key": {"type": "string", "default": "x"},
        "amount": {"type": "number", "default": 1},
        "hold": {"type": "string", "description": "After the effect, wait until a file of this name exists."},
        "sleep_s": {"type": "number"},
        "fail": {"enum": list(FAILURES)},
        "times": {"type": "integer", "description": "Fail only this many attempts."},
        "emit": {"type": "array", "items": {"type": "string"}},
        "anything": {},
    },
    "additionalProperties": False,
}


class Settings(BaseModel):
    """The counter adapter's settings."""

    folder: str
    targets: list[str] = ["a", "b"]
    edition: int = 1


def counter_settings(folder, **more):
    return {"tests.support.counter:Counter": {"folder": str(folder), **more}}


def effects(folder):
    path = Path(folder, "effects")
    return path.read_text().splitlines() if path.exists() else []


def release(folder, name):
    """Let the attempts that were given `hold=name` finish."""
    Path(folder, name).touch()


def break_target(folder, target):
    """Make every attempt on the target fail, and return the file to delete to repair it."""
    path = Path(folder, f"broken-{target}")
    path.touch()
    return path


class Counter(Adapter[Settings]):
    """An adapter whose actions append a line to a file, and can be told to wait, fail or emit output."""

    settings_model = Settings
    at_once = 0

    @classmethod
    def targets(cls, settings):
        actions = [
            Action(
                name="count.add",
                description="Add a line.",
                schema=SCHEMA,
                risk=Risk.WRITE,
                inverse=Inverse("count.set", {"key": "undone", "anything": {"$from": "result.args.key"}}),
            ),
            Action(name="count.stop", description="Make safe.", schema=SCHEMA, risk=Risk.WRITE, stops=True),
            Action(
                name="count.set",
                description="Add a line, as if twice were once.",
                schema=SCHEMA,
                risk=Risk.WRITE,
                idempotent=True,
                cancellable=True,
            ),
            Action(name="count.noop", description="Do nothing.", schema=SCHEMA, risk=Risk.LOW, cancellable=True),
        ]
        return [Target(name=name, actions=actions, labels={"name": name}) for name in settings.targets]

    async def execute(self, attempt):
        if not attempt.args.keys() - {"key", "amount"} and attempt.action == "count.noop":
            return {}
        self.at_once += 1
        try:
            return await self._execute(attempt, attempt.args, self.at_once)
        finally:
            self.at_once -= 1

    async def _execute(self, attempt, args, at_once):
        fail = args.get("fail") if attempt.number <= args.get("times", attempt.number) else None
        fail = "before" if self._exists(f"broken-{attempt.target}") else fail
        if fail and not FAILURES[fail].get("may_have_happened", True):
            raise Failure("refused", f"The counter refused {args['key']}.", **FAILURES[fail])
        if attempt.action != "count.noop":
            self._add(args["key"])
        for piece in args.get("emit", ()):
            attempt.emit("stdout", piece.encode())
        if "sleep_s" in args:
            await asyncio.sleep(args["sleep_s"])
        while "hold" in args and not self._exists(args["hold"]):  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        if fail == "crash":
            raise KeyError("a-secret-in-an-exception")
        if fail:
            raise Failure("no_reply", "The counter did not answer.", **FAILURES[fail])
        return {"args": args, "target": attempt.target, "at_once": at_once}

    def _exists(self, name):
        return Path(self.settings.folder, name).exists()

    def _add(self, key):
        with Path(self.settings.folder, "effects").open("a") as file:
            file.write(f"{key}\n")


class CounterWithoutFiles(Counter):
    """A counter that declares that it keeps nothing in the `state` folder."""

    @classmethod
    def stored_paths(cls, settings, state):
        return {}
