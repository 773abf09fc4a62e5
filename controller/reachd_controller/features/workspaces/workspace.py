"""Sends operations to the runner of one open workspace, with a deadline on every answer, and ends the workspace."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from reachd_adapters import Caller, Failure
from reachd_adapters.failures import declined
from reachd_adapters.sandbox.channels import Channel, Message
from reachd_adapters.sandbox.sandbox import Sandbox
from reachd_controller.base.timestamps import iso_time
from reachd_controller.core.request import Request
from reachd_controller.features.network.sandbox_egress import SandboxEgress
from reachd_controller.features.workspaces.queries import WorkspaceRow
from reachd_images.runner import frames

GRACE_S = 60.0  # Added to an operation's own limit, because jobs can keep a runner from the CPU for a while.
JOB_WINDOW_BYTES, TRANSFER_WINDOW_BYTES = 512 * 1024, 4 * 1024 * 1024
_CODE = re.compile(r"[a-z][a-z_]{1,40}")


def ended_failure(row: WorkspaceRow) -> Failure:
    """Return the failure for a request to a workspace that has ended."""
    outcome = "has expired" if row.state == "expired" else f"was {row.state}"
    remedy = "Its files are gone, but for any snapshot. Create another"
    return declined(f"workspace_{row.state}", f"Workspace {row.name or row.id} {outcome}: {row.reason}. {remedy}.")


def describe(row: WorkspaceRow) -> dict[str, Any]:
    times = {"created_at": iso_time(row.created_us), "expires_at": iso_time(row.expires_us)}
    return {"id": row.id, "name": row.name, "profile": row.profile, "state": row.state, "reason": row.reason, **times}


class Workspace:
    """One open workspace: its sandbox, the channels to its runner, and its idle time and CPU use."""

    def __init__(
        self,
        row: WorkspaceRow,
        sandbox: Sandbox,
        sandbox_egress: SandboxEgress | None,
        idle_s: float,
        on_end: Callable[["Workspace"], Awaitable[None]],
    ) -> None:
        self.row = row
        self.caller = Caller(row.principal, row.user)
        self.sandbox = sandbox
        self.sandbox_egress = sandbox_egress
        self.idle_s = idle_s
        self.ending: asyncio.Task[None] | None = None
        self.payer: Request | None = None
        """The request whose budgets are charged for what runs between operations."""
        self.last_task_id = row.id.rpartition("-")[2]
        self._eval_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._on_end = on_end
        self._channels = sandbox.make_workspace(sandbox_egress.connect if sandbox_egress else None)
        self._channels.notifications.on_note = self._on_notification
        self._request_lock = asyncio.Lock()  # So that the runner holds one large message at a time.
        self._loop = asyncio.get_running_loop()
        self._used_at = self._loop.time()
        self._operations = 0
        self._has_processes = False
        self._used_cpu_s = self._charged_cpu_s = 0.0

    def _on_notification(self, notification: Message) -> None:
        self._has_processes, self._used_at = bool(notification.fields.get("running")), self._loop.time()
        self._note_cpu(notification)

    def _note_cpu(self, message: Message) -> None:
        if isinstance(used_s := message.fields.pop("used_cpu_s", 0), int | float) and self._used_cpu_s < used_s < 10**9:
            self._used_cpu_s = used_s

    def eval_lock(self, context: str) -> asyncio.Lock:
        """Return the lock that makes a context's cells take turns."""
        return self._eval_locks.setdefault(context, asyncio.Lock())

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the workspace from idling out while an operation runs."""
        self._operations += 1
        try:
            yield
        finally:
            self._operations, self._used_at = self._operations - 1, self._loop.time()

    @property
    def is_in_use(self) -> bool:
        return self._operations > 0

    @property
    def has_other_work(self) -> bool:
        """Whether a background process, or an operation besides the caller's one, is running."""
        return self._has_processes or self._operations > 1

    @property
    def has_idled_out(self) -> bool:
        return not (self.is_in_use or self._has_processes) and self._loop.time() - self._used_at > self.idle_s

    def take_cpu_s(self) -> float:
        """Return the CPU time that it has used since the last call, in the background too."""
        used_s, self._charged_cpu_s = self._used_cpu_s - self._charged_cpu_s, self._used_cpu_s
        return used_s

    def start_operation(
        self, operation: str, data: bytes | None = None, window_bytes: int = JOB_WINDOW_BYTES, **options: Any
    ) -> Channel:
        """Start an operation in the runner, and return its channel without waiting."""
        return self._channels.open(
            {"do": operation, "has_data": data is not None, **options}, data or b"", window_bytes
        )

    async def request(self, operation: str, data: bytes | None = None, **options: Any) -> Message:
        """Run an operation that the runner completes at once, and return its answer. These run one at a time."""
        async with self._request_lock:
            return await self.wait_for_answer(self.start_operation(operation, data, **options))

    async def wait_for_answer(
        self, channel: Channel, limit_s: float = 0, transfer: Awaitable[None] | None = None
    ) -> Message:
        """Await `transfer`, which moves the operation's data, and then return the runner's answer. Raises `Failure`.

        If this is cancelled, or takes `GRACE_S` longer than `limit_s`, the operation is aborted and the answer says
        so.
        """
        try:
            async with asyncio.timeout(limit_s + GRACE_S):
                if transfer:
                    await transfer
                await channel.over()
        except (TimeoutError, asyncio.CancelledError):
            await self._abort(channel)
        except Exception:
            await self._abort(channel)
            raise
        if channel.close_message is None:
            await asyncio.shield(self.end("lost"))
            raise ended_failure(self.row)
        return self._read(channel.close_message)

    async def _abort(self, channel: Channel) -> None:
        channel.send_message(frames.CLOSE, {})
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_S):
                await channel.over()
        if not channel.is_over:
            self.end("lost", "its runner stopped answering")

    def _read(self, answer: Message) -> Message:
        fields = answer.fields
        self._note_cpu(answer)
        if "fault" in fields:
            code = str(fields["fault"])
            raise declined(code if _CODE.fullmatch(code) else "workspace_error", str(fields.get("message")))
        return answer

    def end(self, state: str, reason: str = "") -> asyncio.Task[None]:
        """Start ending the workspace, and return the task that does so.

        Only the first call sets the state and reason.
        """

        async def finish() -> None:
            self.row = self.row._replace(state=state, reason=reason or await self.sandbox.cause_of_loss())
            if self.sandbox_egress:
                self.sandbox_egress.close()
            await self._on_end(self)

        self.ending = self.ending or asyncio.create_task(finish())
        return self.ending

    def describe(self) -> dict[str, Any]:
        return describe(self.row) | {
            "idle_s": self.idle_s,
            "network": bool(self.sandbox_egress and self.sandbox_egress.has_network),
        }
