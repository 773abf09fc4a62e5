"""A small agent: ask a model, carry out its tool calls through the gate, and repeat.

All its state is in the run. A call's request id comes from its place in the conversation, so a run that is resumed
twice, or from an older copy, repeats no effect.
"""

import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from reachd import _tool_forms as forms
from reachd._client import Client
from reachd._errors import ReachError
from reachd._tool_results import ToolResult
from reachd._toolbox import Toolbox
from reachd._values import Task, TaskState

Status = Literal["running", "done", "paused", "step_limit", "failure_limit", "time_limit", "error"]
_CALL_WAIT_S = 1.0  # The agent waits for slower tasks itself, because only it knows the run's time limit.


@dataclass
class AgentRun:
    """The whole state of one run of a `ReachAgent`. It can be saved as JSON, and resumed in another process."""

    messages: list[dict[str, Any]]
    """The conversation so far, in the form of OpenAI's chat completions."""
    id: str = field(default_factory=lambda: f"agent-{os.urandom(10).hex()}")
    """The run's id, from which the request ids of its calls are made."""
    status: Status = "running"
    """Why the run stopped. `ReachAgent.run` lists the values."""
    text: str = ""
    """The model's answer when the status is `done`, and otherwise the reason why the run stopped."""
    task_id: str | None = None
    """The task that the run is waiting for, if any."""
    steps: int = 0
    """How many times the model has been asked."""
    failures: int = 0
    """How many tool calls have failed in a row."""
    elapsed_s: float = 0.0
    """The time that the run has taken, not counting pauses."""

    def to_json(self) -> str:
        """Return the run as JSON text, which `from_json` reads."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Return the run that `to_json` saved."""
        return cls(**json.loads(text))


class ReachAgent:
    """An agent that lets a model call a client's actions, through any endpoint with OpenAI's chat completions.

    - `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY.
    - `instructions` are the system message.
    - `actions` are patterns that choose the tools. By default the model gets all that policy grants.
    - A run stops after `max_steps` requests to the model, `max_failures` failed tool calls in a row, or `time_limit_s`.
    - `options`, such as `temperature`, are added to each request to the model.

    For budgets, each run is a job of its own, unless the client names one. The prompt is sent as each call's intent.
    """

    def __init__(
        self,
        reach: Client,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        instructions: str = "",
        actions: Sequence[str] | None = None,
        max_steps: int = 20,
        max_failures: int = 5,
        time_limit_s: float = 600,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._base_url = base_url or os.environ.get("OPENAI_BASE_URL", "")
        if not self._base_url.startswith(("http://", "https://")):
            raise ReachError("bad_settings", "Give base_url, or set OPENAI_BASE_URL, as in https://HOST/v1.")
        self._api_key = (os.environ.get("OPENAI_API_KEY", "") if api_key is None else api_key).strip()
        self._reach = reach
        self._request = {**(options or {}), "model": model}
        self._instructions = instructions
        self._actions = actions
        self._max_steps, self._max_failures, self._time_limit_s = max_steps, max_failures, time_limit_s

    def run(self, prompt: str) -> AgentRun:
        """Work on a prompt until the model answers, a limit is reached, or a task needs a person.

        The returned run's `status` says which of these happened:

        - `done`: the run's `text` is the model's answer.
        - `paused`: the task `task_id` waits for a person's approval or answer. A rejection goes to the model, with its
          reason.
        - `step_limit`: the model has been asked `max_steps` times.
        - `failure_limit`: `max_failures` tool calls in a row have failed. A script or cell that ran does not count.
        - `time_limit`: the run has lasted `time_limit_s`, not counting pauses. A task that is running goes on.
        - `error`: the endpoint or the controller failed, or the model's reply was cut short or empty. A 429 or a 5xx is
          tried three times.
        """
        system = [{"role": "system", "content": self._instructions}] if self._instructions else []
        return self.resume(AgentRun([*system, {"role": "user", "content": prompt}]))

    def resume(self, run: AgentRun, *, wait_s: float = 0) -> AgentRun:
        """Continue a run, in this or any other process, and return the same object.

        If the run is paused, this first waits up to `wait_s` seconds for the person's decision.

        Any run that is not done can be resumed, by an agent with higher limits if it reached a limit. Calls that the
        model has already made are never carried out twice, even from an older copy of the run.
        """
        if run.status == "done":
            return run
        if run.task_id and wait_s:
            with suppress(ReachError):  # The same error is raised when the loop reads the task.
                self._reach.wait(run.task_id, wait_s)
        started_at = time.monotonic()
        try:
            run.status, run.text = self._run_loop(run, started_at + self._time_limit_s - run.elapsed_s)
        except TimeoutError:
            run.status, run.text = "time_limit", f"The run has had its {self._time_limit_s:g} s."
        except ReachError as error:
            run.status, run.text = "error", error.message
        run.elapsed_s += time.monotonic() - started_at
        return run

    def _run_loop(self, run: AgentRun, deadline: float) -> tuple[Status, str]:
        """Alternate between pending tool calls and the model until the run stops, and return its status and text."""
        from reachd._chat import complete  # Its HTTP client would slow every import of the SDK.

        reach = self._reach if self._reach._protocol.job else self._reach.for_job(run.id)
        if prompt := next(message["content"] for message in run.messages if message["role"] == "user"):
            reach = reach.with_intent(prompt)
        toolbox = reach.tools(self._actions, wait_s=_CALL_WAIT_S)
        if run.task_id:
            toolbox.list()  # The tools say how to read that task's result.
        while True:
            for call in _unanswered_calls(run.messages):
                if run.failures >= self._max_failures:
                    break
                if run.task_id:
                    result = toolbox._protocol.result_of(reach.task(run.task_id))
                elif time.monotonic() >= deadline:
                    raise TimeoutError
                else:
                    result = toolbox.call(call.name, call.arguments, request_id=f"{run.id}-{len(run.messages)}")
                result = self._wait_for_task(toolbox, run, result, deadline)
                if result.task and run.task_id:
                    return "paused", result.task.error.message if result.task.error else ""
                run.messages.append(forms.answer(call, result))
                run.failures = run.failures + 1 if _has_failed(result) else 0
            if run.failures >= self._max_failures:
                return "failure_limit", f"{run.failures} tool calls in a row have failed."
            if run.steps >= self._max_steps:
                return "step_limit", f"The model has been asked {run.steps} times."
            request = self._request | {"messages": run.messages, "tools": toolbox.definitions("openai")}
            run.messages.append(message := complete(self._base_url, self._api_key, request, deadline))
            run.steps += 1
            if "tool_calls" not in message:
                return "done", str(message["content"] or message.get("refusal") or "")

    def _wait_for_task(self, toolbox: Toolbox, run: AgentRun, result: ToolResult, deadline: float) -> ToolResult:
        """Wait until a tool call's task ends or needs a person. In the second case its id stays in `run.task_id`."""
        task = result.task
        while task and not (task.state.ended or _waits_for_a_person(task)):
            run.task_id = task.id
            if (left_s := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            result = toolbox._protocol.result_of(task := self._reach.wait(task.id, min(left_s, _CALL_WAIT_S)))
        run.task_id = task.id if task and not task.state.ended else None
        return result


def _has_failed(result: ToolResult) -> bool:
    """Return whether a call could not be carried out. Code that ran and failed, as a test does, is part of the work."""
    return result.is_error and not (result.task and result.task.state is TaskState.SUCCEEDED)


def _waits_for_a_person(task: Task) -> bool:
    code = task.error and task.error.code
    return code == "approval_pending" or (code == "hook_pending" and task.action == "person.ask")


def _unanswered_calls(messages: list[dict[str, Any]]) -> list[forms.ToolCall]:
    """Return the tool calls of the model's last message that have no answer yet."""
    answered = next(count for count, message in enumerate(reversed(messages)) if message["role"] != "tool")
    return [forms.read_call(call) for call in messages[-1 - answered].get("tool_calls", ())[answered:]]
