# Generated from _async_client.py by scripts/unasync. Edit that file instead.
"""`Client`, the entry point of the SDK."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self, overload

from reachd._client_protocol import ClientProtocol, Priority
from reachd._device import Device
from reachd._device_protocol import DeviceProtocol
from reachd._endpoint import Endpoint
from reachd._local_files import StrPath
from reachd._paging import Listing
from reachd._retries import ConnectionState
from reachd._steps import OnOutput
from reachd._tool_protocol import DEFAULT_WAIT_S, ToolProtocol
from reachd._toolbox import Toolbox
from reachd._transports import Transport
from reachd._values import Action, Output, Page, RunResult, Task
from reachd._workspace import Workspace
from reachd._workspace_protocol import attach_workspace, create_workspace, list_snapshots, list_workspaces
from reachd._workspace_values import Snapshot, WorkspaceInfo


class Client:
    """A connection to a controller.

    Each setting that is left out is read from the environment:

    - `address` (REACH_ADDRESS) is `host:port`, by default 127.0.0.1:7420. Give several controllers that share a store
      as a list, or separated by commas. The client stays with the first that answers, and fails over to the next.
    - `token` (REACH_TOKEN) is the caller's bearer token.
    - `ca` (REACH_CA) is a PEM file of the authority that signed the controller's certificate. It turns TLS on.
      By default the system's certificate authorities are trusted.
    - `certificate` and `key` (REACH_CERTIFICATE, REACH_KEY) are PEM files of a client certificate and its private key.
      They turn TLS on.
    - `tls` (REACH_TLS, 1 or 0) is on by default, except to a loopback address.

    If the connection drops, a request is sent again under the same request id for up to `reconnect_s` seconds.

    Threads may share one client.
    """

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        ca: StrPath | None = None,
        certificate: StrPath | None = None,
        key: StrPath | None = None,
        tls: bool | None = None,
        reconnect_s: float = 30,
    ) -> None:
        endpoint = Endpoint(address, token=token, ca=ca, certificate=certificate, key=key, tls=tls)
        connection = ConnectionState(endpoint.addresses, reconnect_s)
        self._protocol = ClientProtocol(connection)
        self._transport = Transport(endpoint, connection)
        self._perform = self._transport.perform

    def as_user(self, user: str) -> Self:
        """Return a client that shares this connection and acts on behalf of `user`.

        Each user has separate sandboxes and tasks. An empty name is refused, here as in `for_job`.
        """
        return self._copy_with(self._protocol.with_context("user", user))

    def for_job(self, job: str) -> Self:
        """Return a client that shares this connection and counts every call as a step of `job`, for budgets."""
        return self._copy_with(self._protocol.with_context("job", job))

    def with_intent(self, text: str) -> Self:
        """Return a client that shares this connection and sends what the user asked for with every call.

        The controller can then check that each action fits that request.
        """
        return self._copy_with(self._protocol.with_context("intent", text))

    def with_trace(self, trace_id: str) -> Self:
        """Return a client that shares this connection and puts every call and stop in one trace.

        `trace_id` is 32 hex digits, or a whole W3C `traceparent`.
        """
        return self._copy_with(self._protocol.with_context("trace", trace_id))

    def _copy_with(self, protocol: ClientProtocol) -> Self:
        other = copy.copy(self)
        other._protocol = protocol
        return other

    @overload
    def run(
        self,
        code: str,
        *,
        wait: Literal[True] = True,
        profile: str = "python",
        language: str | None = None,
        timeout_s: float | None = None,
        stdin: bytes | str | None = None,
        args: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        files: Mapping[str, bytes | str] | None = None,
        collect: Sequence[str] | None = None,
        network: bool | None = None,
        services: Sequence[str] | None = None,
        request_id: str | None = None,
        priority: Priority = "normal",
        deadline_s: float | None = None,
        trace_id: str | None = None,
        callback: str | None = None,
        on_output: OnOutput | None = None,
    ) -> RunResult: ...

    @overload
    def run(
        self,
        code: str,
        *,
        wait: Literal[False],
        profile: str = "python",
        language: str | None = None,
        timeout_s: float | None = None,
        stdin: bytes | str | None = None,
        args: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        files: Mapping[str, bytes | str] | None = None,
        collect: Sequence[str] | None = None,
        network: bool | None = None,
        services: Sequence[str] | None = None,
        request_id: str | None = None,
        priority: Priority = "normal",
        deadline_s: float | None = None,
        trace_id: str | None = None,
        callback: str | None = None,
        on_output: OnOutput | None = None,
    ) -> Task: ...

    def run(
        self,
        code: str,
        *,
        wait: bool = True,
        profile: str = "python",
        language: str | None = None,
        timeout_s: float | None = None,
        stdin: bytes | str | None = None,
        args: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        files: Mapping[str, bytes | str] | None = None,
        collect: Sequence[str] | None = None,
        network: bool | None = None,
        services: Sequence[str] | None = None,
        request_id: str | None = None,
        priority: Priority = "normal",
        deadline_s: float | None = None,
        trace_id: str | None = None,
        callback: str | None = None,
        on_output: OnOutput | None = None,
    ) -> RunResult | Task:
        """Run a script in a new sandbox, and return its output and exit code.

        A script that exits with an error or reaches a limit does not raise: look at the result's `exit_code` and
        `ended`. A script that is cancelled as it runs gives a result whose `ended` is `cancelled`. With `wait=False`,
        this returns the task as soon as it is recorded.

        - `profile` names the kind of sandbox. It sets the defaults of `language` and `timeout_s`.
        - `stdin`, `args` and `env` are the script's standard input, command-line arguments and environment variables.
        - `files` are put in the working folder, by name. Files that match a pattern in `collect` are returned.
        - `network` gives the script a proxy to the hosts that policy allows.
        - `services` are the targets that the script may call at http://reach.internal.

        The other parameters, and the errors, are those of `call`.
        """
        inputs = {
            "language": language,
            "timeout_s": timeout_s,
            "stdin": stdin,
            "args": args,
            "env": env,
            "files": files,
            "collect": collect,
            "network": network,
            "services": services,
        }
        task = self._perform(
            self._protocol.run(
                code,
                profile,
                inputs,
                wait,
                request_id=request_id,
                priority=priority,
                deadline_s=deadline_s,
                trace_id=trace_id,
                callback=callback,
                on_output=on_output,
            )
        )
        return RunResult.from_task(task) if wait else task

    def call(
        self,
        action: str,
        target: str | None = None,
        args: Mapping[str, Any] | None = None,
        *,
        wait: bool = True,
        request_id: str | None = None,
        priority: Priority = "normal",
        deadline_s: float | None = None,
        trace_id: str | None = None,
        callback: str | None = None,
        on_output: OnOutput | None = None,
        summary_only: bool = False,
        for_s: float | None = None,
        hold_s: float | None = None,
    ) -> Task:
        """Request any action, and return its task once it has succeeded.

        `target` may be left out if only one target offers the action. With `wait=False`, this returns the task as soon
        as it is recorded. Abandoning a call, as `asyncio.wait_for` does, leaves its task running.

        - `args` are the action's arguments. Any `bytes` in them are encoded for you.
        - `request_id` names the request, so that sending it again, even from another process, has no second effect.
        - `priority` above `normal` must be granted by policy.
        - `deadline_s` counts from now. A task that has not started by then expires, and one that is running is
          interrupted if it can be.
        - `trace_id` is the trace that the task and its children join: 32 hex digits, or a whole W3C `traceparent`.
        - `callback` names a configured callback, which is notified when the task ends.
        - `on_output` is called with each piece of output as it arrives.
        - `summary_only` leaves the result on the controller, to be read in pages with `result`.
        - `for_s` moves a device without a lease: it moves for that long and then stops, and the task lasts as long.
        - `hold_s` is how long any other device command waits for an offline device, instead of failing.

        Raises `Denied` or `Busy` if nothing ran, `ApprovalPending` if the task waits for an approver, `TaskFailed` if
        it ended without success, and `OutcomeUnknown` if it may or may not have happened.
        """
        return self._perform(
            self._protocol.call(
                action,
                target,
                args,
                wait,
                request_id=request_id,
                priority=priority,
                deadline_s=deadline_s,
                trace_id=trace_id,
                callback=callback,
                on_output=on_output,
                summary_only=summary_only,
                for_s=for_s,
                hold_s=hold_s,
            )
        )

    def task(self, task_id: str) -> Task:
        """Return a task's current state, with its arguments, timeline and children."""
        return self._perform(self._protocol.task(task_id))

    def wait(self, task_id: str, timeout_s: float | None = None, *, on_output: OnOutput | None = None) -> Task:
        """Wait for a task to end in any state, and return it. After `timeout_s`, return it in its current state.

        `on_output` is called with each piece of the task's output, from the first byte. To raise as `call` would, use
        the task's `raise_for_state`.
        """
        return self._perform(self._protocol.wait(task_id, timeout_s, on_output))

    def watch(self, task_id: str) -> Iterator[Task | Output]:
        """Yield a task's output from the first byte, and the task itself at each change, until it has ended."""
        with self._protocol.watch(task_id) as watch:
            while event := self._perform(watch.next()):
                yield event

    def result(self, task_id: str, path: str = "", *, offset: int = 0, limit: int | None = None) -> Page:
        """Return a page of the value at a dotted `path` in a task's result.

        A list is paged by elements and a string by characters. Any other value is paged as its JSON text.
        """
        return self._perform(self._protocol.result(task_id, path, offset, limit))

    def undo(self, task_id: str, *, wait: bool = True) -> Task:
        """Request the declared inverse of a task that succeeded. This returns and raises as `call` does."""
        return self._perform(self._protocol.undo(task_id, wait))

    def cancel(self, task_id: str) -> Task:
        """Withdraw a waiting task or stop a running one. Return it once it has stopped, or after a few seconds."""
        return self._perform(self._protocol.cancel(task_id))

    def tasks(self, *, state: str | None = None, before: str | None = None, limit: int | None = 50) -> Listing[Task]:
        """Return this caller's latest tasks, newest first. With `limit=None`, return all of them.

        If the list has `more`, pass the last task's id as `before` to get the next ones.
        """
        return self._perform(self._protocol.tasks(state, before, limit))

    def actions(self) -> list[Action]:
        """Return the actions that policy grants to this caller, with their schemas and bounds."""
        return self._perform(self._protocol.actions())

    def tools(
        self, actions: Sequence[str] | None = None, *, wait_s: float = DEFAULT_WAIT_S, folder: StrPath | None = None
    ) -> Toolbox:
        """Return this caller's actions as tools for a model: all of them, or those that match the `actions` patterns.

        A tool call that has not ended after `wait_s` seconds answers with a task id for the model to wait on. With a
        local `folder`, the model can copy files between it and a workspace.
        """
        return Toolbox(ToolProtocol(self._protocol, actions, wait_s, folder), self._perform)

    def workspace(
        self,
        profile: str | None = None,
        *,
        name: str | None = None,
        snapshot: str | None = None,
        idle_s: float | None = None,
        lifetime_s: float | None = None,
        services: Sequence[str] | None = None,
        network: bool | None = None,
    ) -> Workspace:
        """Create a sandbox that keeps its files until it is closed or expires.

        - `profile` defaults to the snapshot's profile, or else to `python`.
        - `name` lets `attach` find the workspace again.
        - `snapshot` is the id or name of a snapshot whose files the workspace starts with.
        - `idle_s` closes it when nothing has happened for that long, and `lifetime_s` closes it in any case.
        - `services` and `network` are as in `run`.
        """
        settings = {
            "name": name,
            "snapshot": snapshot,
            "idle_s": idle_s,
            "lifetime_s": lifetime_s,
            "services": services,
            "network": network,
        }
        return Workspace(create_workspace(self._protocol, profile, settings), self._perform)

    def attach(self, workspace: str) -> Workspace:
        """Return one of this caller's open workspaces, by id or name."""
        return Workspace(attach_workspace(self._protocol, workspace), self._perform)

    def workspaces(self, *, ended: bool = False) -> list[WorkspaceInfo]:
        """Return this caller's open workspaces. With `ended=True`, include those that have ended."""
        return self._perform(list_workspaces(self._protocol, ended))

    def snapshots(self) -> list[Snapshot]:
        """Return this caller's snapshots of workspaces."""
        return self._perform(list_snapshots(self._protocol))

    def delete_snapshot(self, snapshot: str) -> None:
        """Delete one of this caller's snapshots, by id or name."""
        self.call("snapshots.delete", "controller", {"snapshot": snapshot})

    def device(self, name: str) -> Device:
        """Return a handle on the named device. This sends no request, so it does not check that the device exists."""
        return Device(DeviceProtocol(self._protocol, name), self._perform)

    def stop(self, target: str = "*", *, labels: Mapping[str, str] | None = None) -> list[Task]:
        """Stop every device that matches the `target` pattern and the `labels`, and return a task for each.

        Check each task's state: only `succeeded` means that the device has confirmed the stop.
        """
        return self._perform(self._protocol.stop(target, labels))

    def close(self) -> None:
        """Close the connection, also for the clients that share it, such as those from `as_user`."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
