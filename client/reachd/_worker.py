"""`Worker`, a process that carries out actions for others: it registers functions, claims their tasks and reports."""

import asyncio
import hashlib
import inspect
import json
import logging
import threading
import time
import typing
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from datetime import UTC
from typing import Any, TypeVar

from reachd import _data
from reachd._client import Client
from reachd._endpoint import MAX_REQUEST_BYTES
from reachd._errors import Busy, Denied, ReachError
from reachd._interrupt_safe import SIGNAL_POLL_S
from reachd._values import task_from_wire
from reachd._work import Assignment, Card, WorkFailed
from reachd.v1 import reach_pb2 as pb

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
_DELEGATE = "agent.delegate"
_CLAIM_WAIT_S = 2.0  # This is also how long `stop` may take to be noticed.
_HEARTBEAT_S = 1.0
_RETRY_PAUSE_S = 1.0
_log = logging.getLogger("reachd.worker")


class Worker:
    """A process that offers its Python functions as actions, and carries out the tasks that the controller gives it.

    `name` is one of the `workers` in the controller's configuration. Any number of processes may be that worker. Each
    works on up to `concurrency` tasks at once.
    """

    def __init__(self, reach: Client, name: str, *, concurrency: int = 1) -> None:
        self._reach = reach
        self._name = name
        self._concurrency = concurrency
        self._declared: list[dict[str, Any]] = []
        self._functions: dict[str, Callable[[Assignment], Any]] = {}
        self._stopping = threading.Event()

    def action(
        self, name: str, *, idempotent: bool = False, timeout_s: float = 3600
    ) -> Callable[[FunctionT], FunctionT]:
        """Return a decorator that offers a function as the action `name`.

        The function's docstring is the action's description, and its parameters are the action's arguments. A parameter
        called `assignment` is not an argument: it receives the `Assignment`. If a process dies during a task, the task
        goes to another process only if the action is `idempotent`.

        The function returns a JSON object, or raises `WorkFailed`.
        """

        def declare(function: FunctionT) -> FunctionT:
            if not (description := inspect.getdoc(function)):
                raise ValueError(f"Give {name} a docstring: a model chooses by it.")
            model, takes_assignment = _arguments_model(function), "assignment" in inspect.signature(function).parameters

            def call(assignment: Assignment) -> Any:
                try:
                    args = dict(model.model_validate(assignment.task.args))
                except ValueError as error:
                    raise WorkFailed("bad_arguments", str(error), may_have_happened=False) from None
                return function(**args, **({"assignment": assignment} if takes_assignment else {}))

            settings = {"description": description, "idempotent": idempotent, "timeout_s": timeout_s}
            self._declared.append({"name": name, "schema": model.model_json_schema(), **settings})
            self._functions[name] = call
            return function

        return declare

    def cards(self, function: Callable[[Card, Assignment], Any]) -> Callable[[Card, Assignment], Any]:
        """Register the decorated function to handle the tasks that `agent.delegate` gives this worker."""

        def call(assignment: Assignment) -> Any:
            assert assignment.task.args
            assert assignment.deadline
            args = {key: assignment.task.args.get(key) for key in ("goal", "acceptance", "context", "reply_to")}
            return function(Card(deadline=assignment.deadline, **args), assignment)  # type: ignore[arg-type]

        self._functions[_DELEGATE] = call
        return function

    def run(self) -> None:
        """Register the actions, and carry out tasks until `stop` or Ctrl-C.

        Tasks that are already claimed are finished before this returns. The worker survives a restart of the
        controller.
        """
        text = json.dumps(self._declared, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        digest = hashlib.sha256(text.encode()).hexdigest()
        self._stopping.clear()
        self._register(digest)
        with ThreadPoolExecutor(self._concurrency) as executors, ThreadPoolExecutor(self._concurrency) as claimers:
            try:
                loops = {claimers.submit(self._claim_loop, digest, executors) for _ in range(self._concurrency)}
                while loops:
                    done, loops = wait(loops, SIGNAL_POLL_S, FIRST_EXCEPTION)
                    for ended in done:
                        ended.result()
            finally:
                self.stop()

    def stop(self) -> None:
        """Make `run` stop claiming tasks. This returns at once, and may be called from any thread."""
        self._stopping.set()

    def _rpc(self, method: str, request: Any) -> Any:
        return self._reach._perform(self._reach._protocol.rpc(method, request))

    def _register(self, digest: str) -> None:
        """Register the actions only if they have changed, because policy may require an approval for that."""
        try:
            self._rpc("ClaimTask", pb.ClaimTaskRequest(worker=self._name, actions_digest=digest))
        except Denied as denial:
            if denial.code != "definition_changed":
                raise
            task = self._reach.call(
                "workers.register", args={"name": self._name, "actions": self._declared}, wait=False
            )
            if task.error:
                _log.warning("%s", task.error.message)
            self._reach.wait(task.id).raise_for_state()

    def _claim_loop(self, digest: str, executors: ThreadPoolExecutor) -> None:
        request = pb.ClaimTaskRequest(worker=self._name, wait_s=_CLAIM_WAIT_S, actions_digest=digest)
        while not self._stopping.is_set():
            try:
                claim = self._rpc("ClaimTask", request)
                if claim.HasField("task") and self._report(claim):
                    self._supervise(claim, executors)
            except Denied:
                raise
            except ReachError as error:
                _log.warning("%s", error)
                self._stopping.wait(_RETRY_PAUSE_S)

    def _report(self, claim: pb.ClaimTaskResponse, **fields: Any) -> bool:
        """Send a heartbeat, progress or an outcome, and return whether the controller still wants the work."""
        identity = {"worker": self._name, "task_id": claim.task.id, "attempt": claim.task.attempts}
        return bool(self._rpc("ReportTask", pb.ReportTaskRequest(**identity, **fields)).go_on)  # type: ignore[arg-type]

    def _supervise(self, claim: pb.ClaimTaskResponse, executors: ThreadPoolExecutor) -> None:
        """Run a claimed task on another thread, send heartbeats until it ends, and deliver its outcome."""
        deadline = claim.deadline.ToDatetime(UTC) if claim.HasField("deadline") else None
        reach = self._reach.for_job(claim.task.id).with_trace(claim.traceparent)
        assignment = Assignment(
            task=task_from_wire(claim.task), deadline=deadline, traceparent=claim.traceparent, reach=reach
        )
        outcome: Future[dict[str, Any]] = executors.submit(self._execute, assignment)
        while not wait([outcome], timeout=min(_HEARTBEAT_S, claim.lease_s / 4)).done:
            try:
                if not self._report(
                    claim, progress=assignment._progress_lines.pop() if assignment._progress_lines else ""
                ):
                    assignment.cancelled.set()
            except Denied:
                assignment.cancelled.set()
            except ReachError as error:
                _log.warning("%s", error)
        self._deliver(claim, outcome.result())

    def _deliver(self, claim: pb.ClaimTaskResponse, outcome: Mapping[str, Any]) -> None:
        """Report a task's outcome, retrying while the controller is unreachable or busy."""
        while True:
            try:
                self._report(claim, **outcome)
                return
            except Denied as denial:
                if denial.code != "invalid_arguments" or "failure" in outcome:
                    raise
                outcome = _failure_report(WorkFailed("bad_result", f"The result cannot be taken. {denial}"))
            except ReachError as error:
                if self._stopping.is_set() and not isinstance(error, Busy):
                    raise
                time.sleep(_RETRY_PAUSE_S)

    def _execute(self, assignment: Assignment) -> dict[str, Any]:
        """Call the task's function, and return the fields that report its result or failure."""
        try:
            if assignment.task.action not in self._functions:
                raise WorkFailed(
                    "not_offered", f"{self._name} does not do {assignment.task.action}.", may_have_happened=False
                )
            result = self._functions[assignment.task.action](assignment)
            result = asyncio.run(result) if inspect.iscoroutine(result) else result
            result = {} if result is None else dict(result) if isinstance(result, Mapping) else {"value": result}
            text = json.dumps(result, allow_nan=False, default=_data.encode)
            if len(text) > MAX_REQUEST_BYTES - 4096:
                raise WorkFailed("bad_result", f"The result is over {MAX_REQUEST_BYTES} bytes.")
        except WorkFailed as failure:
            return _failure_report(failure)
        except BaseException as error:  # This includes SystemExit. Only the type is sent: the text may hold a secret.
            _log.exception("Task %s failed.", assignment.task.id)
            return _failure_report(WorkFailed("worker_error", f"{self._name} failed with {type(error).__name__}."))
        return {"result_json": text}


def _failure_report(failure: WorkFailed) -> dict[str, Any]:
    error = pb.Error(code=failure.code, message=failure.message[:4000].encode(errors="replace").decode())
    return {
        "failure": pb.WorkFailure(
            error=error, nothing_happened=not failure.may_have_happened, retryable=failure.retryable
        )
    }


def _arguments_model(function: Callable[..., Any]) -> Any:
    """Return a pydantic model of the function's parameters, apart from `assignment`."""
    from pydantic import create_model  # Imported here, because only a worker needs it.

    hints = typing.get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {
        name: (hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "assignment"
    }
    return create_model("Arguments", __config__={"extra": "forbid"}, **fields)
