"""The gate. Every API authenticates its caller and then calls `Gate.submit`, and so does every feature that acts.

`_submit` shows the whole path of a request. docs/concepts/architecture.md lists the few other paths.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from reachd_controller.base.errors import Code, OwnerUnreachable, Refusal, StoreUnavailable
from reachd_controller.core.authorize import AuthorizedRequest, authorize
from reachd_controller.core.blobs.arguments import authorize_large, differs_from
from reachd_controller.core.blobs.documents import Documents
from reachd_controller.core.feature import Features
from reachd_controller.core.guards.disk_quotas import LARGE_REQUEST_BYTES, is_protective
from reachd_controller.core.guards.overload import Overload
from reachd_controller.core.lifecycle.active_task import ActiveTask
from reachd_controller.core.peers import Peers
from reachd_controller.core.request import Request
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.core.tasks import admission
from reachd_controller.core.tasks.dispatcher import Dispatcher
from reachd_controller.core.tasks.tracker import TaskTracker
from reachd_controller.model import blob_references
from reachd_controller.model.task import Task, TaskView
from reachd_controller.policy.rules import STOP
from reachd_controller.store.audit_aggregator import AuditAggregator
from reachd_controller.store.store import Store
from reachd_controller.store.usage import SMALL_PAYLOAD_BYTES, size_of

MAX_DEADLINE_S = 10**9


class StopSender(Protocol):
    """Sends an authorised stop to its device at once, and records it afterwards."""

    async def __call__(self, authorized: AuthorizedRequest, *, wait: bool) -> TaskView: ...


class Gate:
    """Turns each request into a task, or into a recorded refusal."""

    send_stop: StopSender
    """This is set before the first request. Nothing but a stop may have an effect before its record is written."""

    def __init__(
        self,
        rulebook: Callable[[], Rulebook],
        store: Store,
        documents: Documents,
        peers: Peers,
        features: Features,
        tracker: TaskTracker,
        dispatcher: Dispatcher,
        audit_aggregator: AuditAggregator,
    ) -> None:
        self._rulebook = rulebook
        self._store = store
        self._documents = documents
        self._peers = peers
        self._features = features
        self._tracker = tracker
        self._dispatcher = dispatcher
        self._audit_aggregator = audit_aggregator
        self._overload = Overload()

    async def submit(self, request: Request, *, wait: bool, wait_s: float | None = None) -> TaskView:
        """Return the request's task once it is recorded. Raises `Refusal` if nothing will run.

        With `wait`, return the task once it has ended or needs approval, or in its latest state after `wait_s`.
        """
        if not request.target:
            request = await self._with_implied_target(request)
        assignment = self._peers.assignment_for(request)
        if assignment and request.derived and not await self._peers.may_act():  # Its parent may have a new owner.
            raise OwnerUnreachable("This controller has been declared dead")
        return await self._peers.ask(assignment, self.submit_here, request, wait, wait_s)

    async def _with_implied_target(self, request: Request) -> Request:
        """Fill in the target, if the action's arguments imply it."""
        rulebook = self._rulebook()
        if first := rulebook.catalog.first_target(request.action):
            entry = rulebook.catalog.look_up(request.action, first)
            if entry.handling.target_is_implied:
                return replace(request, target=await self._features.of(entry).implied_target(rulebook, request))
        return request

    async def submit_here(self, request: Request, wait: bool, wait_s: float | None) -> TaskView:
        """Do the work of `submit`, on the controller that must serve the request."""
        try:
            self._overload.check(request)
            return await self._submit(self._with_disk_state(request), wait, wait_s)
        except Refusal as refusal:
            if refusal.retry_after_s:
                self._audit_aggregator.note("request.busy", request.identity.principal, code=refusal.code)
            raise

    async def _submit(self, request: Request, wait: bool, wait_s: float | None) -> TaskView:
        rulebook = self._rulebook()
        try:
            authorized = await self._authorize(rulebook, request)
            if request.action == STOP and not request.derived:
                return await self.send_stop(authorized, wait=wait)
            authorized = await self._let_features_prepare(authorized)
            active = await self._hand_to_dispatcher(authorized, wait)
        except Refusal as refusal:
            earlier = await self._record_refusal(rulebook, request, refusal)
            return await self._answer_resend(request, earlier.id, wait, wait_s)

        view = await active.recorded()
        if view.task.id != active.id:
            return await self._answer_resend(authorized.request, view.task.id, wait, wait_s)
        return await self._answer(active.id, wait, wait_s, active) if wait else view

    def _with_disk_state(self, request: Request) -> Request:
        """Mark a large request whose principal has no disk left, so that a denial does not store its arguments."""
        is_large = len(request.args_json) > SMALL_PAYLOAD_BYTES
        if is_large and not self._documents.disk.has_room(request.identity.principal):
            return replace(request, is_out_of_disk=True)
        return request

    async def _authorize(self, rulebook: Rulebook, request: Request) -> AuthorizedRequest:
        """Call `authorize`. Large arguments are checked off the event loop, and moved into blobs."""
        if not blob_references.is_large(request.args_json):
            authorized = authorize(rulebook, request)
            if not blob_references.is_large(authorized.args.text):
                return authorized
        return await authorize_large(self._documents, rulebook, request)

    async def _let_features_prepare(self, authorized: AuthorizedRequest) -> AuthorizedRequest:
        """Let features refuse or change the request. A changed request is authorised again."""
        for feature in self._features.preparing:
            if changed := await feature.prepare(authorized):
                again = partial(authorize, authorized.rulebook, changed)
                authorized = await asyncio.to_thread(again) if blob_references.is_large(changed.args_json) else again()
        return authorized

    async def _hand_to_dispatcher(self, authorized: AuthorizedRequest, wait: bool) -> ActiveTask:
        """Have the dispatcher queue and record the request, if the disk has room for it. Raises `Refusal`."""
        disk, size_bytes = self._documents.disk, size_of([authorized.request.stored_args or authorized.args.text])
        disk.check_overdraft(authorized)
        if size_bytes <= LARGE_REQUEST_BYTES or is_protective(authorized):
            disk.note_stored(authorized, size_bytes)
            return self._dispatcher.begin(authorized, caller_waits=wait)
        async with disk.claim(authorized.request.identity.principal, size_bytes):
            active = self._dispatcher.begin(authorized, caller_waits=wait)
            with suppress(Refusal):  # `_submit` asks again, and raises it.
                await active.recorded()
            return active

    async def _record_refusal(self, rulebook: Rulebook, request: Request, refusal: Refusal) -> Task:
        """Record the refusal and raise it. If the request's id has a task already, return that task instead."""
        self._overload.note(request, refusal)
        refuse = partial(admission.refuse, rulebook=rulebook, request=request, refusal=refusal)
        return await self._store.write(refuse, request_id=request.request_id)

    async def _answer_resend(self, request: Request, task_id: str, wait: bool, wait_s: float | None) -> TaskView:
        """Answer with the task that has the request's id, unless large arguments turn out to differ from its own."""
        if not request.derived:
            rulebook = self._rulebook()
            try:
                earlier = await self._tracker.read(task_id, with_args=True)
                differs = await differs_from(self._documents, rulebook, request, earlier)
            except Refusal:
                raise OwnerUnreachable(f"This request cannot be compared with task {task_id} just now") from None
            if differs:
                await self._store.write(
                    partial(admission.refuse_reuse, rulebook=rulebook, request=request, earlier=earlier.task)
                )
        return await self._answer(task_id, wait, wait_s)

    async def _answer(
        self, task_id: str, wait: bool, wait_s: float | None, active: ActiveTask | None = None
    ) -> TaskView:
        """Return the request's task. The task exists, so a store failure must not be reported as if nothing ran."""
        try:
            return await (self._tracker.settled(task_id, active, wait_s) if wait else self._tracker.read(task_id))
        except StoreUnavailable:
            raise OwnerUnreachable(f"The store cannot be asked how task {task_id} stands") from None

    def deadline_us(self, deadline_s: float | None) -> int | None:
        """Turn a caller's deadline, in seconds from now, into a time for `Request`. Raises `Refusal`."""
        if deadline_s is None:
            return None
        if not 0 < deadline_s <= MAX_DEADLINE_S:
            raise Refusal(Code.INVALID_ARGUMENTS, f"deadline_s must be above 0, and at most {MAX_DEADLINE_S}.")
        return self._store.now_us() + round(deadline_s * 1e6)
