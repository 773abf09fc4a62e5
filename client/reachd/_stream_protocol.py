"""The requests that write a running task's input and read its output, written as steps with no I/O."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any, TypeVar

from reachd._blobs import PIECE_BYTES as PIECE_BYTES
from reachd._client_protocol import ClientProtocol
from reachd._errors import ReachError
from reachd._steps import RunBlocking, Steps, build_message
from reachd._values import RunResult, Task
from reachd.v1 import reach_pb2 as pb

T = TypeVar("T")


def pieces_of(file: IO[bytes]) -> Iterator[bytes]:
    """Iterate over a file in pieces of up to `PIECE_BYTES`.

    From a pipe, each piece comes as soon as it is available.
    """
    return iter(partial(getattr(file, "read1", file.read), PIECE_BYTES), b"")


class StreamProtocol:
    """The logic of `Stream` and `AsyncStream`, which describe its methods. Uploads and downloads use it too."""

    def __init__(self, protocol: ClientProtocol, task_id: str, connection: int = 0) -> None:
        """With a `connection`, this is that one of a forward's connections."""
        self.task_id = task_id
        self._about: dict[str, Any] = {"task_id": task_id, "user": protocol.user, "connection": connection}
        self.total_bytes: int | None = None
        self.sent_bytes = self.received_bytes = 0
        self._protocol = protocol
        # Once glibc has freed a block this large it reuses smaller ones, and pieces cost a third as much to send.
        bytes(4 * PIECE_BYTES)

    def write(self, data: bytes | str) -> Steps[bool]:
        data = data.encode() if isinstance(data, str) else data
        for start in range(0, len(data), PIECE_BYTES):
            if not (yield from self._write(data=data[start : start + PIECE_BYTES])):
                return False
        return True

    def end(self) -> Steps[None]:
        yield from self._write(end=True)

    def resize(self, rows: int, columns: int) -> Steps[None]:
        yield from self._write(terminal=build_message(pb.TerminalSize, rows=rows, columns=columns))

    def is_open(self) -> Steps[bool]:
        """Wait until the task accepts input or has ended, and return which."""
        return self._write()

    def change(self, change: int) -> Steps[None]:
        """Open or reset the connection."""
        yield from self._write(change=change)

    def _write(self, **fields: object) -> Steps[bool]:
        request = build_message(pb.WriteInputRequest, **self._about, offset=self.sent_bytes, **fields)
        response = yield from self._protocol.rpc("WriteInput", request)
        self.sent_bytes += len(fields.get("data", b""))  # type: ignore[arg-type]
        return not response.closed

    def read(self) -> Steps[bytes]:
        request = pb.ReadOutputRequest(**self._about, offset=self.received_bytes)
        response = yield from self._protocol.rpc("ReadOutput", request)
        data: bytes = response.data
        self.received_bytes += len(data)
        self.total_bytes = response.total_bytes if response.HasField("total_bytes") else self.total_bytes
        return data

    def wait(self) -> Steps[RunResult]:
        rest = bytearray()
        while data := (yield from self.read()):
            rest += data
        result = RunResult.from_task((yield from self.final_task()))
        return replace(result, stdout_bytes=bytes(rest), stdout_size_bytes=self.received_bytes)

    def close(self) -> Steps[None]:
        with suppress(ReachError):
            yield from self._protocol.for_motion().cancel(self.task_id)

    def final_task(self) -> Steps[Task]:
        """Wait for the task to end, and return it."""
        return self._protocol.wait(self.task_id, None, None)

    def send_all(self, pieces: Iterable[bytes | str]) -> Steps[None]:
        """Write each piece until the task accepts no more, and then close its input."""
        source = iter(pieces)
        while (piece := (yield RunBlocking(partial(next, source, None)))) is not None and (
            yield from self.write(piece)
        ):
            pass
        yield from self.end()

    def cancel_on_error(self, steps: Steps[T]) -> Steps[T]:
        """Perform `steps`, and cancel the task if they raise or are interrupted."""
        try:
            return (yield from steps)
        except GeneratorExit:
            raise
        except BaseException:
            yield from self.close()
            raise
