"""The requests that create and end a workspace and run programs in it, written as steps with no I/O."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

from reachd import _data
from reachd._client_protocol import ClientProtocol, SubmitOptions, without_none
from reachd._files_protocol import WorkspaceHandle
from reachd._paging import Listing, Pager
from reachd._steps import Steps
from reachd._stream_protocol import StreamProtocol, pieces_of
from reachd._values import RunResult, Task
from reachd._workspace_values import (
    EvalResult,
    Logs,
    ProcessStatus,
    Snapshot,
    WorkspaceInfo,
    from_wire,
    skipped_from_wire,
)


class ProcessOptions(TypedDict, total=False):
    """The options of every program that is started in a workspace."""

    cwd: str | None
    env: Mapping[str, str] | None
    timeout_s: float | None


def create_workspace(
    protocol: ClientProtocol, profile: str | None, settings: Mapping[str, Any]
) -> Steps["WorkspaceProtocol"]:
    """Create a workspace. Without a `profile`, use that of the snapshot in `settings`, or else `python`."""
    if profile is None and (snapshot := settings.get("snapshot")):
        snapshots = yield from list_snapshots(protocol)
        profile = next((each.profile for each in snapshots if snapshot in (each.id, each.name)), None)
    created = yield from protocol.result_of("workspace.create", "python" if profile is None else profile, settings)
    workspace = WorkspaceProtocol(protocol, created)
    for warning in workspace.warnings:
        logging.getLogger("reachd").warning("%s", warning)
    return workspace


def attach_workspace(protocol: ClientProtocol, reference: str) -> Steps["WorkspaceProtocol"]:
    """Look up one of the caller's open workspaces by id or name."""
    found = yield from protocol.result_of("workspaces.list", "controller", {"workspace": reference})
    return WorkspaceProtocol(protocol, found["workspaces"][0])


def list_workspaces(protocol: ClientProtocol, ended: bool) -> Steps[list[WorkspaceInfo]]:
    pager = Pager[WorkspaceInfo](limit=None)
    while paging := pager.next_arguments():
        found = yield from protocol.result_of("workspaces.list", "controller", {"ended": ended, **paging})
        pager.add((from_wire(WorkspaceInfo, each) for each in found["workspaces"]), found)
    # A workspace that ends between two pages is on both.
    return list({each.id: each for each in pager.listing()}.values())


def list_snapshots(protocol: ClientProtocol) -> Steps[list[Snapshot]]:
    found = yield from protocol.result_of("snapshots.list", "controller", {})
    return [from_wire(Snapshot, each) for each in found["snapshots"]]


def _checked_argv(argv: Sequence[str]) -> Sequence[str]:
    if isinstance(argv, str | bytes):
        raise TypeError("argv is a list, such as ['ls', '-l']; for a shell, use run(..., language='bash')")
    return argv


class WorkspaceProtocol:
    """The logic of `Workspace` and `AsyncWorkspace`, which describe its methods."""

    def __init__(self, protocol: ClientProtocol, info: Mapping[str, Any]) -> None:
        self.info = from_wire(WorkspaceInfo, info)
        self.warnings: list[str] = list(info.get("warnings", ()))
        self.handle = WorkspaceHandle(protocol, self.info.id, self.info.profile)

    def run(self, code: str, inputs: Mapping[str, Any], **options: Unpack[SubmitOptions]) -> Steps[RunResult]:
        return RunResult.from_task((yield from self._run_job("workspace.run", {"code": code, **inputs}, options)))

    def exec(
        self, argv: Sequence[str], inputs: Mapping[str, Any], **options: Unpack[SubmitOptions]
    ) -> Steps[RunResult]:
        task = yield from self._run_job("workspace.exec", {"argv": _checked_argv(argv), **inputs}, options)
        return RunResult.from_task(task)

    def eval(
        self, code: str, timeout_s: float | None, context: str | None, **options: Unpack[SubmitOptions]
    ) -> Steps[EvalResult]:
        inputs = {"code": code, "timeout_s": timeout_s, "context": context}
        return EvalResult.from_task((yield from self._run_job("workspace.eval", inputs, options)))

    def restart(self, context: str | None) -> Steps[None]:
        yield from self.handle.call("workspace.eval", code="", context=context, restart=True)

    def _run_job(self, action: str, inputs: Mapping[str, Any], options: SubmitOptions) -> Steps[Task]:
        """Run a program or script to its end, and return its task. A `stdin` that is not bytes or text is streamed."""
        protocol, profile = self.handle.protocol, self.handle.profile
        args = {"workspace": self.handle.id, **without_none(inputs)}
        if isinstance(args.get("stdin", b""), bytes | bytearray | str):
            return (yield from protocol.submit_or_cancel(action, profile, args, True, **options))
        stdin = args.pop("stdin")
        task = yield from protocol.submit_or_cancel(action, profile, args | {"stream": "input"}, False, **options)
        stream = StreamProtocol(protocol, task.id)
        yield from stream.cancel_on_error(stream.send_all(pieces_of(stdin) if hasattr(stdin, "read") else stdin))
        return (yield from stream.cancel_on_error(protocol.wait(task.id, None, options.get("on_output"))))

    def spawn(self, argv: Sequence[str], **options: Unpack[ProcessOptions]) -> Steps[StreamProtocol]:
        return self.handle.stream("workspace.exec", argv=_checked_argv(argv), stream="both", **options)

    def terminal(
        self, argv: Sequence[str] | None, rows: int, columns: int, **options: Unpack[ProcessOptions]
    ) -> Steps[StreamProtocol]:
        return self.handle.stream("workspace.terminal", argv=argv, rows=rows, columns=columns, **options)

    def start(
        self, argv: Sequence[str], open_stdin: bool, **options: Unpack[ProcessOptions]
    ) -> Steps["ProcessProtocol"]:
        args = {"argv": _checked_argv(argv), "open_stdin": open_stdin or None, **options}
        return ProcessProtocol(self.handle, (yield from self.handle.call("processes.start", **args))["id"])

    def processes(self) -> Steps[Listing[ProcessStatus]]:
        found = yield from self.handle.call("processes.list")
        return Listing((from_wire(ProcessStatus, each) for each in found["processes"]), dropped=found["dropped"])

    def snapshot(self, name: str | None = None) -> Steps[Snapshot]:
        result = yield from self.handle.call("workspace.snapshot", name=name)
        return from_wire(Snapshot, result, skipped=skipped_from_wire(result))

    def extend(self, lifetime_s: float | None = None) -> Steps[WorkspaceInfo]:
        return from_wire(WorkspaceInfo, (yield from self.handle.call("workspace.extend", lifetime_s=lifetime_s)))

    def close(self) -> Steps[None]:
        yield from self.handle.call("workspace.close")


@dataclass(frozen=True)
class ProcessProtocol:
    """The logic of `Process` and `AsyncProcess`, which describe its methods."""

    handle: WorkspaceHandle
    id: str

    def _call(self, verb: str, **args: Any) -> Steps[dict[str, Any]]:
        return self.handle.call(f"processes.{verb}", process=self.id, **args)

    def status(self) -> Steps[ProcessStatus]:
        """Ask for the logs from beyond their end, which returns the status without any output."""
        return from_wire(ProcessStatus, (yield from self._call("logs", stdout_offset=2**53, stderr_offset=2**53)))

    def logs(self, after: Logs | None = None) -> Steps[Logs]:
        offsets = {"stdout_offset": after.stdout_size_bytes, "stderr_offset": after.stderr_size_bytes} if after else {}
        result = yield from self._call("logs", **offsets)
        streams = {f"{name}_bytes": _data.decode(result[name]) for name in ("stdout", "stderr")}
        return from_wire(Logs, result, status=from_wire(ProcessStatus, result), **streams)

    def write(self, data: bytes | str, close: bool) -> Steps[ProcessStatus]:
        data = data.encode() if isinstance(data, str) else data
        return from_wire(ProcessStatus, (yield from self._call("input", data=data, close=close)))

    def wait(self, timeout_s: float | None = None) -> Steps[ProcessStatus]:
        while True:
            status = from_wire(ProcessStatus, (yield from self._call("wait", timeout_s=timeout_s)))
            if timeout_s is not None or not status.running:
                return status

    def kill(self, signal: Literal["KILL", "TERM", "INT", "HUP"] = "KILL") -> Steps[ProcessStatus]:
        return from_wire(ProcessStatus, (yield from self._call("kill", signal=signal)))
