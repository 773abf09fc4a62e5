"""The handlers of the RPCs. Each calls the core or a feature, and translates the answer to protobuf."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing
from typing import Any, NamedTuple

from reachd._client_protocol import MAX_URGENT_BYTES, URGENT_ACTIONS
from reachd._endpoint import MAX_REQUEST_BYTES
from reachd.v1 import reach_pb2 as pb
from reachd_adapters import Caller
from reachd_controller.api import wire
from reachd_controller.api.call_authenticator import COPIES_OF_A_REPLY, LISTED_BYTES, STREAM_BYTES, CallAuthenticator
from reachd_controller.base.arguments import canonical
from reachd_controller.base.errors import Code, Refusal
from reachd_controller.base.memory_budget import Hold
from reachd_controller.core.admin_schemas import DEFAULT_PAGE, MAX_PAGE
from reachd_controller.core.auth import Credentials
from reachd_controller.core.blobs.arguments import leaving_a_full_disk_to_the_gate, with_streamed_blobs
from reachd_controller.core.context import Core
from reachd_controller.core.lifecycle.active_task import Chunk
from reachd_controller.core.lifecycle.task_connections import Change
from reachd_controller.core.request import Request
from reachd_controller.core.uploads import write_blob
from reachd_controller.core.visibility import granted_actions
from reachd_controller.features.devices.feature import DevicesFeature
from reachd_controller.features.devices.stop_requests import stop_matching
from reachd_controller.features.workers.feature import WorkersFeature
from reachd_controller.features.workflows.feature import WorkflowsFeature
from reachd_controller.features.workspaces.actions import MAX_CELLS
from reachd_controller.model import blob_references
from reachd_controller.model.identity import Identity
from reachd_controller.model.task import TaskView
from reachd_controller.policy.rules import STOP

MakeConsoleLink = Callable[[Identity], Awaitable[tuple[str, float]]]
"""Returns a single-use link that signs a caller in to the console, and its lifetime in seconds."""
_CHANGES: dict[int, Change] = {pb.CONNECTION_CHANGE_OPEN: "open", pb.CONNECTION_CHANGE_RESET: "reset"}


class CallContext(NamedTuple):
    """What an RPC is given beside its request."""

    identity: Identity
    credentials: Credentials
    metadata: Iterable[tuple[str, str]]
    memory: Hold
    """What the reply takes. It is released once the reply has been sent."""
    following: AsyncIterator[Any] | None = None
    """The further messages, if the client streams."""


def is_stop(request: Any) -> bool:
    """Return whether it is a stop, or a worker's report. A controller that is shutting down still accepts both."""
    return isinstance(request, pb.StopRequest | pb.ReportTaskRequest) or _small_call_of(request) == STOP


def is_urgent(request: Any) -> bool:
    """Return whether it is a stop, a renewal or a halt, during which work on large values is delayed."""
    return isinstance(request, pb.StopRequest | pb.RenewLeaseRequest) or _small_call_of(request) in URGENT_ACTIONS


def _small_call_of(request: Any) -> str:
    """Return the urgent action that a small Call asks for, or "". A large request must not get a stop's priority."""
    # Each reading of `args_json` copies all of it, so the action is looked at first.
    names_one = isinstance(request, pb.CallRequest) and request.action in URGENT_ACTIONS
    return request.action if names_one and len(request.args_json) <= MAX_URGENT_BYTES else ""


class Service:
    """Implements `ReachService`, whose methods the proto documents. An UrgentCall is served as a Call."""

    def __init__(self, authenticator: CallAuthenticator, core: Core, make_console_link: MakeConsoleLink) -> None:
        self.authenticator = authenticator
        self._core = core
        self._gate, self._queries = core.gate, core.queries
        self._devices = core.features.get(DevicesFeature)
        self._workers = core.features.get(WorkersFeature)
        self._workflows = core.features.get(WorkflowsFeature)
        self._make_console_link = make_console_link

    async def Call(self, call: CallContext, sent: pb.CallRequest) -> pb.CallResponse:
        request = Request(
            call.identity,
            sent.action,
            sent.target,
            sent.args_json,
            sent.user,
            sent.request_id,
            sent.job,
            wire.priority(sent.priority),
            self._gate.deadline_us(sent.deadline_s if sent.HasField("deadline_s") else None),
            wire.trace(sent.trace_id, call.metadata),
            sent.callback,
            sent.intent,
        )
        wait_s = wire.wait_s(sent.wait_s) or None
        task = wire.task(await self._gate.submit(request, wait=not sent.no_wait, wait_s=wait_s))
        if sent.summary_only:
            task.ClearField("result_json")
        return pb.CallResponse(task=task)

    async def with_streamed_blobs(self, identity: Identity, sent: pb.CallRequest) -> pb.CallRequest:
        """Return a new message, with references in place of the large files that this one has inline."""
        args_json = await self._core.documents.bulk_work.run(getattr, sent, "args_json")
        request = Request(identity, sent.action, sent.target, args_json, sent.user)
        with leaving_a_full_disk_to_the_gate():
            request = await with_streamed_blobs(self._core.documents, self._core.rulebook, request)
        sent.args_json = ""
        smaller = pb.CallRequest(args_json=request.args_json)
        smaller.MergeFrom(sent)
        return smaller

    async def expand_blobs(self, call: CallContext, reply: Any) -> None:
        """Replace the references in a reply's task by their values, for a client inside this process."""
        for field in ("args_json", "result_json") if hasattr(reply, "task") else ():
            if blob_references.within(document := getattr(reply.task, field)):
                setattr(reply.task, field, await self._core.documents.expand_for_reply(call.memory, document))

    async def WriteBlob(self, call: CallContext, sent: pb.WriteBlobRequest) -> pb.WriteBlobResponse:
        async def pieces() -> AsyncIterator[bytes]:
            assert call.following
            left_bytes = sent.size_bytes - len(sent.data)
            yield sent.data
            async for message in call.following:
                if (left_bytes := left_bytes - len(data := message.data)) < 0:
                    break
                yield data
            if left_bytes:
                raise Refusal(
                    Code.INVALID_ARGUMENTS, f"The blob does not have the {sent.size_bytes} bytes that it states."
                )

        if sent.size_bytes > MAX_REQUEST_BYTES:
            raise Refusal(Code.TOO_LARGE, f"A blob is at most {MAX_REQUEST_BYTES} bytes.")
        reference = await write_blob(
            self._core, Request(call.identity, sent.action, sent.target, "", sent.user), sent.size_bytes, pieces()
        )
        return pb.WriteBlobResponse(reference_json=canonical(reference.as_value()))

    async def ReadBlob(self, call: CallContext, sent: pb.ReadBlobRequest) -> AsyncIterator[pb.ReadBlobResponse]:
        about = sent.task_id, sent.blob_id, sent.offset
        with self.authenticator.memory.for_reply(call.identity.principal) as hold:
            await hold.grow(STREAM_BYTES)
            async with aclosing(await self._queries.read_blob(call.identity, sent.user, *about)) as pieces:
                async for piece in pieces:
                    yield pb.ReadBlobResponse(data=piece)

    async def GetTask(self, call: CallContext, sent: pb.GetTaskRequest) -> pb.GetTaskResponse:
        found = await self._queries.get(call.identity, sent.user, sent.task_id, wire.wait_s(sent.wait_s))
        return pb.GetTaskResponse(task=wire.task_details(found))

    async def ReadResult(self, call: CallContext, sent: pb.ReadResultRequest) -> pb.ReadResultResponse:
        about = sent.task_id, sent.path, sent.offset, sent.limit
        page = await self._queries.result(call.identity, sent.user, *about, call.memory)
        return pb.ReadResultResponse(**page._asdict())

    async def UndoTask(self, call: CallContext, sent: pb.UndoTaskRequest) -> pb.UndoTaskResponse:
        view = await self._workflows.undo(call.identity, sent.user, sent.task_id, wait=not sent.no_wait)
        return pb.UndoTaskResponse(task=wire.task(view))

    async def WatchTask(self, call: CallContext, sent: pb.WatchTaskRequest) -> AsyncIterator[pb.WatchTaskResponse]:
        async for event in await self._queries.watch(call.identity, sent.user, sent.task_id):
            await self.authenticator.identify(call.credentials)  # A watch ends when its token does.
            if isinstance(event, TaskView):
                yield pb.WatchTaskResponse(task=wire.task(event))
            elif isinstance(event, Chunk):
                await call.memory.grow(COPIES_OF_A_REPLY * len(event.data))
                yield pb.WatchTaskResponse(output=pb.Output(**event._asdict()))

    async def WriteInput(self, call: CallContext, sent: pb.WriteInputRequest) -> pb.WriteInputResponse:
        about = Caller(call.identity.principal, sent.user), sent.task_id
        if sent.change:
            if not sent.connection or sent.change not in _CHANGES:
                raise Refusal(Code.INVALID_ARGUMENTS, "A `change` is OPEN or RESET, and needs a `connection`.")
            await self._queries.change_connection(*about, sent.connection, _CHANGES[sent.change])
            return pb.WriteInputResponse(closed=sent.change == pb.CONNECTION_CHANGE_RESET)
        if sent.connection:
            is_open = await self._queries.write_connection(*about, sent.connection, sent.offset, sent.data, sent.end)
            return pb.WriteInputResponse(closed=not is_open)
        if sent.HasField("terminal"):
            size = {name: min(getattr(sent.terminal, name), MAX_CELLS) for name in ("rows", "columns")}
            return pb.WriteInputResponse(closed=not await self._queries.resize(*about, size))
        return pb.WriteInputResponse(
            closed=not await self._queries.write_input(*about, sent.offset, sent.data, sent.end)
        )

    async def ReadOutput(self, call: CallContext, sent: pb.ReadOutputRequest) -> pb.ReadOutputResponse:
        caller = Caller(call.identity.principal, sent.user)
        if sent.connection:
            data = await self._queries.read_connection(caller, sent.task_id, sent.connection, sent.offset)
            return pb.ReadOutputResponse(data=data)
        data, total_bytes = await self._queries.read_output(caller, sent.task_id, sent.offset)
        return pb.ReadOutputResponse(data=data, total_bytes=total_bytes)

    async def CancelTask(self, call: CallContext, sent: pb.CancelTaskRequest) -> pb.CancelTaskResponse:
        return pb.CancelTaskResponse(task=wire.task(await self._queries.cancel(call.identity, sent.user, sent.task_id)))

    async def ListTasks(self, call: CallContext, sent: pb.ListTasksRequest) -> pb.ListTasksResponse:
        if sent.limit > MAX_PAGE or (sent.state and sent.state not in wire.STATES):
            raise Refusal(Code.INVALID_ARGUMENTS, f"Ask for a known state, and at most {MAX_PAGE} tasks at a time.")
        caller = Caller(call.identity.principal, sent.user)
        page = await self._queries.list(caller, wire.STATES.get(sent.state), sent.before, sent.limit or DEFAULT_PAGE)
        return pb.ListTasksResponse(tasks=map(wire.task, page.items), **page.paging_fields())

    async def ListActions(self, call: CallContext, sent: pb.ListActionsRequest) -> pb.ListActionsResponse:
        version = self._core.actions_version
        granted = (
            []
            if sent.known_version == version
            else granted_actions(self._core.rulebook, Caller(call.identity.principal, sent.user))
        )
        await call.memory.grow(LISTED_BYTES * len(granted))
        return wire.actions(granted, version)

    async def Stop(self, call: CallContext, sent: pb.StopRequest) -> pb.StopResponse:
        stopped = await stop_matching(
            self._core,
            call.identity,
            sent.user,
            sent.target,
            dict(sent.labels),
            wire.trace(sent.trace_id, call.metadata),
        )
        return pb.StopResponse(tasks=map(wire.task, stopped))

    async def RenewLease(self, call: CallContext, sent: pb.RenewLeaseRequest) -> pb.RenewLeaseResponse:
        await self._devices.renew_lease(call.identity, sent.user, sent.lease, release=sent.release)
        return pb.RenewLeaseResponse()

    async def CreateConsoleLink(
        self, call: CallContext, sent: pb.CreateConsoleLinkRequest
    ) -> pb.CreateConsoleLinkResponse:
        url, lifetime_s = await self._make_console_link(call.identity)
        return pb.CreateConsoleLinkResponse(url=url, lifetime_s=lifetime_s)

    async def WatchReadings(
        self, call: CallContext, sent: pb.WatchReadingsRequest
    ) -> AsyncIterator[pb.WatchReadingsResponse]:
        async with aclosing(
            await self._devices.watch_readings(call.identity, sent.user, sent.target, sent.names)
        ) as results:
            async for result in results:
                await self.authenticator.identify(call.credentials)
                yield pb.WatchReadingsResponse(result_json=result)

    async def ClaimTask(self, call: CallContext, sent: pb.ClaimTaskRequest) -> pb.ClaimTaskResponse:
        claimed = await self._workers.claim(call.identity, sent.worker, sent.actions_digest, wire.wait_s(sent.wait_s))
        await self.authenticator.identify(call.credentials)  # It may have been revoked while it waited.
        return wire.claim(claimed) if claimed else pb.ClaimTaskResponse()

    async def ReportTask(self, call: CallContext, sent: pb.ReportTaskRequest) -> pb.ReportTaskResponse:
        about = sent.worker, sent.task_id, sent.attempt
        return pb.ReportTaskResponse(go_on=await self._workers.report(call.identity, *about, wire.report(sent)))
