"""MCP's stdio transport, to a program in a sandbox or on this host.

The library's own transport starts programs only on the host, adds variables to their environment, and reads lines of
any length.
"""

import asyncio
import os
import shutil
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import anyio
import mcp_types
from mcp.shared.message import SessionMessage

from reachd_adapters.contract import Failure, Program
from reachd_adapters.sandbox.program import STDERR_TAIL_BYTES

_PIECE_BYTES = 256 * 1024
_GRACE_S = 2.0


class HostProgram:
    """A `trusted` server's process, which runs unconfined on the controller's host."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._process, self._stdin, self._stdout = process, process.stdin, process.stdout
        self._stderr = b""
        self._stderr_reader = asyncio.create_task(self._read_stderr(process.stderr))

    @classmethod
    async def start(cls, argv: Sequence[str], env: Mapping[str, str], cwd: Path) -> Self:
        program = str(cwd / argv[0]) if "/" in argv[0] else shutil.which(argv[0], path=env.get("PATH")) or argv[0]
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        try:
            started = asyncio.create_subprocess_exec(
                program, *argv[1:], env=env, cwd=cwd, start_new_session=True, **pipes
            )
            return cls(await started)
        except OSError as error:
            message = f"{argv[0]} cannot be started in {cwd}: {error.strerror}."
            raise Failure("server_failed", message, may_have_happened=False) from None

    async def _read_stderr(self, stderr: asyncio.StreamReader) -> None:
        while piece := await stderr.read(_PIECE_BYTES):
            self._stderr = (self._stderr + piece)[-STDERR_TAIL_BYTES:]

    async def write(self, data: bytes) -> None:
        with suppress(OSError, RuntimeError):  # Whoever reads will find that it has gone.
            self._stdin.write(data)
            await self._stdin.drain()

    async def read(self) -> bytes:
        return await self._stdout.read(_PIECE_BYTES)

    async def close(self) -> bytes:
        """Close the program's input, then send SIGTERM and SIGKILL, as MCP specifies. Return the end of its stderr."""
        self._stdin.close()
        for number in (signal.SIGTERM, signal.SIGKILL):
            await asyncio.wait([self._stderr_reader], timeout=_GRACE_S)
            with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group of zombies.
                os.killpg(self._process.pid, number)
        self._stderr_reader.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_S):
                while await self.read():
                    pass
                await self._process.wait()
        return self._stderr


@asynccontextmanager
async def transport(program: Program, max_bytes: int, on_end: Callable[[bool], None]) -> AsyncIterator[Any]:
    """Yield the library's pair of streams. When the output ends, `on_end` gets whether a line was too long."""
    received, inbox = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outbox, to_send = anyio.create_memory_object_stream[SessionMessage]()

    async def read_messages() -> None:
        line = bytearray()
        with received, suppress(anyio.BrokenResourceError):
            while len(line) <= max_bytes and (piece := await program.read()):
                *ends, rest = piece.split(b"\n")
                for end in ends:
                    line += end
                    if len(line) > max_bytes:
                        on_end(True)
                        return
                    if message := _message(line):
                        await received.send(message)
                    line.clear()
                line += rest
                await asyncio.sleep(0)  # A flood must not keep the loop to itself.
            on_end(len(line) > max_bytes)

    async def write_messages() -> None:
        with to_send:
            async for outgoing in to_send:
                await program.write(
                    outgoing.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
                )

    async with anyio.create_task_group() as group, inbox, outbox:
        group.start_soon(read_messages)
        group.start_soon(write_messages)
        yield inbox, outbox
        group.cancel_scope.cancel()


def _message(line: bytearray) -> SessionMessage | None:
    """Parse a line, or return None if it is no message. Many servers print a greeting, against the specification."""
    with suppress(ValueError):
        if line.lstrip().startswith(b"{"):
            return SessionMessage(mcp_types.jsonrpc_message_adapter.validate_json(line, by_name=False))
    return None
