"""The interface of a running task that carries several connections for its caller, as a forwarded port does."""

from typing import Literal, Protocol

Change = Literal["open", "reset"]


class TaskConnections(Protocol):
    """A task's connections, which its caller numbers from 1. The number 0 is the task itself, which carries no bytes.

    `write` and `read` are as in `TaskStream`. Each method raises `Refusal` for a connection that has been cut.
    """

    async def change(self, number: int, change: Change) -> None:
        """Open a connection, or end it at once. Either may be repeated."""

    async def write(self, number: int, offset: int, data: bytes, end: bool) -> bool: ...

    async def read(self, number: int, offset: int) -> bytes: ...
