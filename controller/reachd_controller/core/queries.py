"""Gets, lists, watches and cancels tasks.

A caller needs no rule for its own tasks. For another caller's task, `tasks.read` or `tasks.cancel` must pass the gate.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from reachd_adapters import Caller
from reachd_controller.base.arguments import canonical
from reachd_controller.base.errors import Code, Refusal, not_found
from reachd_controller.base.memory_budget import Hold
from reachd_controller.base.paging import ListPage
from reachd_controller.core.auth import check_still_valid
from reachd_controller.core.blobs.documents import Documents
from reachd_controller.core.lifecycle import ending
from reachd_controller.core.lifecycle.active_task import Chunk
from reachd_controller.core.lifecycle.task_connections import Change
from reachd_controller.core.peers import Peers
from reachd_controller.core.placement import assignment_of
from reachd_controller.core.reads import Reads, Unsuccessful
from reachd_controller.core.request import Request
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.core.tasks.tracker import TaskTracker
from reachd_controller.model import blob_references
from reachd_controller.model.catalog_entry import CONTROLLER
from reachd_controller.model.identity import Identity
from reachd_controller.model.task import OPEN, State, Task, TaskView
from reachd_controller.results.pages import Page, page
from reachd_controller.store import rows
from reachd_controller.store.chain import Record
from reachd_controller.store.store import Store

READ_TASK, CANCEL_TASK = "tasks.read", "tasks.cancel"
_CANCEL_WAIT_S = 8.0
_MAX_TIMELINE = 1000
_MAX_CHILDREN = 1000
Read = Callable[[Request], Awaitable[TaskView]]


class TaskDetails(NamedTuple):
    """A task with its history, as `GetTask` returns it."""

    view: TaskView
    timeline: list[Record]
    children: list[Task]
    output: list[Chunk]
    """The output that the task has printed so far. It is empty unless the task is running."""
    timeline_truncated: bool
    children_truncated: bool


class TaskQueries:
    """Answers questions about tasks, for callers who have access to them."""

    def __init__(
        self,
        rulebook: Callable[[], Rulebook],
        store: Store,
        documents: Documents,
        peers: Peers,
        tracker: TaskTracker,
        reads: Reads,
    ) -> None:
        self._rulebook = rulebook
        self._store = store
        self._documents = documents
        self._peers = peers
        self._tracker = tracker
        self._reads = reads

    async def get(
        self, identity: Identity, user: str, task_id: str, wait_s: float = 0, read: Read | None = None
    ) -> TaskDetails:
        """Return a task with its history, after waiting up to `wait_s` for it to end."""

        def history(connection: Connection) -> tuple[list[Record], list[Task]]:
            timeline = rows.timeline(connection, task_id, _MAX_TIMELINE + 1)
            return timeline, rows.children(connection, task_id, limit=_MAX_CHILDREN + 1)

        view = await self._tracker.read(task_id, with_args=True)
        is_own = await self.require_access(identity, user, view, read=read)
        if wait_s and view.task.state in OPEN:
            task, payload = await self.wait_for_end(task_id, wait_s)
            view = TaskView(task, payload._replace(args=view.payload.args))
            config = self._rulebook().config
            await self._store.read(
                partial(check_still_valid, config=config, identity=identity, now_us=self._store.now_us())
            )
        args = view.payload.args
        if args and any(each.form == "json" for each in blob_references.within(args)):  # It may hold an `env`.
            args = await self._documents.expand(view.task.caller, args)
        view = TaskView(view.task, view.payload._replace(args=self._visible_args(view.task, args, is_own)))
        output = await self._tracker.output(view.task)
        timeline, children = await self._store.read(history)
        return TaskDetails(
            view,
            timeline[-_MAX_TIMELINE:],
            children[-_MAX_CHILDREN:],
            output,
            timeline_truncated=len(timeline) > _MAX_TIMELINE,
            children_truncated=len(children) > _MAX_CHILDREN,
        )

    def _visible_args(self, task: Task, args: str | None, is_own: bool) -> str | None:
        """Return the arguments with `env` values hidden.

        The task's own caller gets none at all if they hold a value that was masked from it.
        """
        return None if is_own and task.concealed else self._rulebook().env_values.hide_json(task.action, args)

    async def wait_for_end(self, task_id: str, wait_s: float) -> TaskView:
        """Wait up to `wait_s` for the task to end, and return its latest state. The caller must check access first."""
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                return await self._tracker.ended(task_id)
        return await self._tracker.read(task_id)

    async def list(self, caller: Caller, state: State | None, before: str, limit: int) -> ListPage[TaskView]:
        """Return a page of the caller's own tasks, newest first."""
        self._rulebook().catalog.subjects(caller)
        return await self._store.read(
            partial(rows.page_of_tasks, limit=limit, before=before, state=state, **caller._asdict())
        )

    async def result(
        self, identity: Identity, user: str, task_id: str, path: str, offset: int, limit: int, memory: Hold
    ) -> Page:
        """Return one page of the value at `path` in a task's result."""
        view = await self._tracker.read(task_id)
        await self.require_access(identity, user, view)
        if view.payload.result is None:
            raise Refusal(Code.NOT_FOUND, f"Task {task_id} is {view.task.state}, and no result of it is stored.")
        result = await self._documents.expand_for_reply(memory, view.payload.result)
        return await self._documents.bulk_work.run(page, result, path, offset, limit)

    async def read_blob(
        self, identity: Identity, user: str, task_id: str, blob_id: str, offset: int
    ) -> AsyncGenerator[bytes, None]:
        """Return the bytes of a large value in a task's arguments or result, for a caller who may read those."""
        task, payload = view = await self._tracker.read(task_id, with_args=True)
        args = self._visible_args(task, payload.args, await self.require_access(identity, user, view))
        for reference in (*blob_references.within(payload.result), *blob_references.within(args)):
            if reference.id == blob_id and offset <= reference.size_bytes:
                return self._documents.blobs.read(reference, offset)
        raise Refusal(Code.NOT_FOUND, f"Task {task_id} has no such blob, or it has been erased.")

    async def watch(self, identity: Identity, user: str, task_id: str) -> AsyncIterator[TaskView | Chunk | None]:
        """Return a task's output and changes as they come. None is yielded when nothing has happened for a while."""
        active = self._tracker.active.get(task_id)
        view = active.view if active and active.view else await self._tracker.read(task_id)
        await self.require_access(identity, user, view)
        return self._tracker.follow(task_id)

    async def write_input(self, caller: Caller, task_id: str, offset: int, data: bytes, end: bool) -> bool:
        """Send bytes to the caller's own running task. Return whether it takes more."""
        write = self._tracker.write_input
        return await self._peers.ask(self._assignment_of(caller), write, caller, task_id, offset, data, end)

    async def resize(self, caller: Caller, task_id: str, size: dict[str, int]) -> bool:
        """Resize the caller's own terminal. Return whether it is still open."""
        return await self._peers.ask(self._assignment_of(caller), self._tracker.resize, caller, task_id, size)

    async def read_output(self, caller: Caller, task_id: str, offset: int) -> tuple[bytes, int | None]:
        """Return the next bytes from the caller's own running task, and the size of the whole if that is known."""
        return await self._peers.ask(self._assignment_of(caller), self._tracker.read_output, caller, task_id, offset)

    async def change_connection(self, caller: Caller, task_id: str, number: int, change: Change) -> None:
        """Open or reset a connection of the caller's own running task."""
        method = self._tracker.change_connection
        await self._peers.ask(self._assignment_of(caller), method, caller, task_id, number, change)

    async def write_connection(
        self, caller: Caller, task_id: str, number: int, offset: int, data: bytes, end: bool
    ) -> bool:
        """Send bytes on a connection of the caller's own running task. Return whether it takes more."""
        write = self._tracker.write_connection
        return await self._peers.ask(self._assignment_of(caller), write, caller, task_id, number, offset, data, end)

    async def read_connection(self, caller: Caller, task_id: str, number: int, offset: int) -> bytes:
        """Return the next bytes from a connection of the caller's own running task."""
        read = self._tracker.read_connection
        return await self._peers.ask(self._assignment_of(caller), read, caller, task_id, number, offset)

    def _assignment_of(self, caller: Caller) -> str:
        self._rulebook().catalog.subjects(caller)
        return assignment_of(caller)

    async def cancel(self, identity: Identity, user: str, task_id: str) -> TaskView:
        """Cancel a task, wait a few seconds for it to end, and return it."""
        view = await self._tracker.read(task_id)
        if is_own := await self.require_access(identity, user, view, CANCEL_TASK):
            await self._store.write(
                partial(ending.cancel, rulebook=self._rulebook(), task_id=task_id, by=view.task.caller)
            )
        view = await self.wait_for_end(task_id, _CANCEL_WAIT_S)
        return view if is_own else TaskView(view.task)  # The right to cancel a task is not the right to read it.

    async def require_access(
        self, identity: Identity, user: str, view: TaskView, action: str = READ_TASK, read: Read | None = None
    ) -> bool:
        """Return true if the task is the caller's own. Otherwise carry out `action` on it through the gate.

        If the gate refuses that, the task is reported as not found, so that its existence is not revealed.
        """
        caller = Caller(identity.principal, user)
        self._rulebook().catalog.subjects(caller)
        if view.task.caller == caller:
            return True
        payload = view.payload  # Only the decision is wanted, so large values need not be loaded for it.
        is_large = action == READ_TASK and any(map(blob_references.within, (payload.args, payload.result)))
        terms = {"large_values": False} if is_large else {}
        request = Request(identity, action, CONTROLLER, canonical({"task_id": view.task.id} | terms), user)
        try:
            await (read or self._reads.read)(request)
        except Unsuccessful:
            raise
        except Refusal as refusal:
            raise refusal if refusal.retry_after_s else not_found(view.task.id) from None
        return False
