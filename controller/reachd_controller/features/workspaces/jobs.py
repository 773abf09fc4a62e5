"""Carries out the actions that run something in a workspace: `processes.start` is the method `start`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from reachd_adapters import json_bytes
from reachd_adapters.failures import declined
from reachd_adapters.sandbox.channels import Channel
from reachd_adapters.sandbox.profile import LANGUAGES
from reachd_adapters.sandbox.report import Done, Report, unless_cancelled
from reachd_controller.base.arguments import canonical
from reachd_controller.base.errors import Refusal
from reachd_controller.core.authorize import reauthorize
from reachd_controller.core.halts import Halt
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.core.lifecycle.task_stream import TaskStream
from reachd_controller.features.workspaces.actions import START
from reachd_controller.features.workspaces.masks import Masks
from reachd_controller.features.workspaces.scope import Scope
from reachd_controller.features.workspaces.workspace import Workspace
from reachd_images.runner import frames

_OUTPUT_FIELDS = ("stdout", "stderr", "truncated", "ended", "wall_ms")
_NOTHING_RAN = {
    "stdout": "",
    "stderr": "",
    "truncated": False,
    "ended": "exited",
    "wall_ms": 0.0,
    "state_kept": False,
    "new_interpreter": True,
}
_KILL_TIMEOUT_S = 5
Result = Mapping[str, Any]
Plain = str | int | float | bool | None


class _CellError(BaseModel):
    type: str
    message: str
    line: int | None
    traceback: str


class _Bytes(BaseModel):
    base64: str = Field(pattern="^[A-Za-z0-9+/]*={0,2}$")


class _Table(BaseModel):
    columns: list[str]
    index: list[Plain]
    rows: list[list[Plain]]
    total_rows: int
    total_columns: int


class _Cell(BaseModel):
    """The interpreter's answer for one cell. It is validated because the cell's own code can forge it."""

    value: str | None = None
    error: _CellError | None = None
    figures: list[_Bytes] = []
    tables: list[_Table] = []
    displays: list[dict[str, str | _Bytes]] = []
    displays_truncated: bool = False


class Jobs:
    """The handlers of the actions that run code and manage processes, for one attempt on one workspace."""

    def __init__(self, workspace: Workspace, execution: Execution, halts: Sequence[Halt]) -> None:
        self._workspace = workspace
        self._attempt, self._task, self._authorized, self._active = execution
        self._masks = Masks(execution)
        self._halts = halts

    async def perform(self, verb: str, **args: Any) -> Result:
        """Carry out one action, in the folder to which its `cwd` leads."""
        if args.get("cwd", ".") != ".":
            scope = Scope(self._workspace, self._authorized, "cwd")
            args["cwd"] = await scope.resolve(args["cwd"], follow_last=True) or args["cwd"]
        result: Result = await getattr(self, verb)(**args)
        return result

    def _terms_for_leftovers(self, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> dict[str, Any] | None:
        """Return the id and the timeout of the background process for what a command leaves running.

        Returns None unless policy would let the caller start the same command with `processes.start`, at once and
        under no rate limit.
        """
        args = {"workspace": self._attempt.args["workspace"], "argv": argv, "cwd": cwd, "env": dict(env)}
        request = replace(self._authorized.request, action=START, args_json=canonical(args), callback="")
        try:
            starting = reauthorize(self._authorized.rulebook, self._halts, request, was_approved=False)
        except Refusal:
            return None
        terms = {"process": f"p-{self._task.id}", "timeout_s": starting.args.value["timeout_s"]}
        return terms if starting.is_unrestricted else None

    def _note_failure(self, *, is_silent_no: bool = False) -> None:
        """Count a failure towards the budgets, and tell them whether the caller may just be waiting for something.

        Other work in the workspace can change the outcome of the next try. And exit code 1 with no output is how
        `test`, `grep -q` and their like answer "not yet".
        """
        usage = self._attempt.usage
        usage.fruitless, usage.may_be_waiting = True, is_silent_no or self._workspace.has_other_work

    async def run(self, code: str, language: str, args: Sequence[str], **options: Any) -> Result:
        self._workspace.sandbox.require(LANGUAGES[language].program)
        script = LANGUAGES[language]._asdict() | {"options": LANGUAGES[language].options(code)}
        return await self.exec(args, code=code.encode(), script=script, **options)

    async def terminal(self, env: Mapping[str, str], rows: int, columns: int, **options: Any) -> Result:
        size = {"rows": int(rows), "columns": int(columns)}
        return await self.exec(env={"TERM": "xterm-256color", **env}, stdin="", stream="both", terminal=size, **options)

    async def exec(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        timeout_s: float,
        stdin: str | Mapping[str, str],
        stream: str,
        code: bytes | None = None,
        script: Mapping[str, Any] | None = None,
        terminal: Mapping[str, int] | None = None,
    ) -> Result:
        """Run a program to its end. `run` and `terminal` call this too, with `code` and `script` or with `terminal`."""
        if stream == "both":
            self._masks.require_raw_stream()
        what = {"argv": argv, "cwd": cwd, "env": dict(env), **(script or {})}
        how = {"timeout_s": timeout_s, "streams_output": stream == "both", "terminal": terminal}
        command = [script["program"], *argv] if script else argv
        leftovers = None if stream == "both" else self._terms_for_leftovers(command, cwd, env)
        channel = self._workspace.start_operation("command", code, what=what, leftovers=leftovers, **how)  # type: ignore[arg-type]
        report, task_stream = self._report(channel, timeout_s), None
        if stream != "none":
            task_stream = self._active.open_stream(
                TaskStream(channel, max_input_bytes=math.inf, has_output=stream == "both")
            )
        transfer = (
            task_stream.wait_until_done(may_pause=not terminal)
            if task_stream
            else _feed(channel, json_bytes.decode(stdin))
        )
        fields = (await self._workspace.wait_for_answer(channel, timeout_s, transfer)).fields
        left_running, done = fields.pop("left_running", None), Done.model_validate(fields)
        if done.exit_code:
            self._note_failure(is_silent_no=done.exit_code == 1 and not done.stdout_size_bytes + done.stderr_size_bytes)
        result = await report.result(done) | (task_stream.totals() if task_stream else {})
        if leftovers and left_running == "kept":
            result["background"] = leftovers["process"]
            self._workspace.payer = replace(self._authorized.request, args_json="")
        elif left_running:
            result["background_ended"] = True
        return unless_cancelled(result)

    def _report(self, channel: Channel, timeout_s: float) -> Report:
        report = Report(self._workspace.sandbox.profile, timeout_s, self._attempt.emit, self._attempt.blobs)
        channel.on_note = report.add_note
        return report

    async def eval(self, code: str, timeout_s: float, context: str = "default", restart: bool = False) -> Result:
        if restart:  # It does not wait its turn, because it is the way out of a cell that hangs.
            await self._workspace.wait_for_answer(self._workspace.start_operation("restart", context=context))
            if not code:
                return _Cell().model_dump() | _NOTHING_RAN
        async with self._workspace.eval_lock(context):
            channel = self._workspace.start_operation("eval", code.encode(), context=context, timeout_s=timeout_s)
            report = self._report(channel, timeout_s)
            how, answer = await self._workspace.wait_for_answer(channel, timeout_s)
        state = {key: bool(how.pop(key)) for key in ("state_kept", "new_interpreter")}
        output = await report.result(Done.model_validate(how))
        try:
            cell = _Cell.model_validate_json(answer or "{}")
        except ValidationError:
            raise declined("workspace_error", "The cell wrote over the interpreter's answer.") from None
        if cell.error or how["ended"] != "exited":
            self._note_failure()
        return unless_cancelled(
            self._masks.cell(cell.model_dump() | {key: output[key] for key in _OUTPUT_FIELDS} | state)
        )

    async def start(self, argv: Sequence[str], cwd: str, env: Mapping[str, str], **options: Any) -> Result:
        what = {"argv": argv, "cwd": cwd, "env": dict(env)}
        return (await self._workspace.request("start", process=f"p-{self._task.id}", what=what, **options)).fields

    async def input(self, process: str, data: str | Mapping[str, str], close: bool) -> Result:
        return (await self._workspace.request("input", json_bytes.decode(data), process=process, close=close)).fields

    async def list(self) -> Result:
        return (await self._workspace.request("processes")).fields

    async def logs(self, process: str, stdout_offset: int, stderr_offset: int) -> Result:
        offsets = {"stdout_offset": int(stdout_offset), "stderr_offset": int(stderr_offset)}
        # Half a value would pass a mask, so masked logs come in whole lines. One byte more shows where a line begins.
        asked = {key: max(0, offset - 1) for key, offset in offsets.items()} if self._masks.apply else offsets
        status, both = await self._workspace.request("logs", None, process=process, **asked)
        cut = status.pop("stdout_kept_bytes")
        logs = {"stdout": both[:cut], "stderr": both[cut:]}
        for name in logs if self._masks.apply else ():
            if offsets[f"{name}_offset"] or len(logs[name]) < status[f"{name}_size_bytes"]:
                logs[name] = logs[name].partition(b"\n")[2]
        for name in logs if self._masks.apply and status["running"] else ():
            whole_lines = logs[name][: logs[name].rfind(b"\n") + 1]
            status[f"{name}_size_bytes"] -= len(logs[name]) - len(whole_lines)
            logs[name] = whole_lines
        is_cut = any(offsets[f"{name}_offset"] + len(logs[name]) < status[f"{name}_size_bytes"] for name in logs)
        return status | {name: json_bytes.encode(log) for name, log in logs.items()} | {"truncated": is_cut}

    async def wait(self, process: str, timeout_s: float) -> Result:
        channel = self._workspace.start_operation("wait", process=process, timeout_s=timeout_s)
        return (await self._workspace.wait_for_answer(channel, timeout_s)).fields

    async def kill(self, process: str, signal: str) -> Result:
        status = (await self._workspace.request("kill", process=process, name=signal)).fields
        return await self.wait(process, _KILL_TIMEOUT_S) if signal == "KILL" else status


async def _feed(channel: Channel, stdin: bytes) -> None:
    for start in range(0, len(stdin), frames.CHUNK_BYTES):
        await channel.send(stdin[start : start + frames.CHUNK_BYTES])
    channel.end()
