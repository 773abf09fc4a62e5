"""Collects one job's output, and checks each frame, since a runner shares its sandbox with untrusted code."""

from collections.abc import Callable
from typing import IO, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from reachd_adapters import json_bytes
from reachd_adapters.blobs import BlobAccess
from reachd_adapters.contract import Failure
from reachd_adapters.failures import declined
from reachd_adapters.sandbox.action import check_name
from reachd_adapters.sandbox.channels import Message
from reachd_adapters.sandbox.profile import MIB, Profile
from reachd_images.runner import frames
from reachd_images.runner.files import MAX_FILES

_STREAMS = {frames.STDOUT: "stdout", frames.STDERR: "stderr"}
_KILLED = 137
Size = Annotated[int, Field(ge=0, lt=2**53)]
Milliseconds = Annotated[float, Field(ge=0, lt=2**53)]
Ending = Literal[
    "exited",
    "signaled",
    "timeout",
    "out_of_memory",
    "cpu_limit",
    "process_limit",
    "disk_full",
    "output_limit",
    "cancelled",
]


class Done(BaseModel):
    """The runner's account of how a job ended."""

    model_config = ConfigDict(strict=True, extra="forbid")

    ended: Ending
    exit_code: int = Field(_KILLED, ge=0, le=255)
    stdout_size_bytes: Size = 0
    stderr_size_bytes: Size = 0
    files_truncated: bool = False
    wall_ms: Milliseconds = 0
    cpu_ms: Milliseconds = 0
    peak_memory_bytes: Size = 0
    reusable: bool = False


class Report:
    """The output and the files of one job, within the profile's limits."""

    def __init__(
        self, profile: Profile, timeout_s: float, emit: Callable[[str, bytes], None], blobs: BlobAccess
    ) -> None:
        self._emit = emit
        self._blobs = blobs
        self._output = {name: bytearray() for name in _STREAMS.values()}
        self._output_bytes = profile.output_kb * 1024
        self._file_sizes: dict[str, int] = {}
        self._spool: IO[bytes] | None = None
        """The collected files, one after another."""
        self._spool_fault: OSError | None = None
        self._file_room_bytes = profile.collect_mb * MIB
        self._frames_left = 5 * MAX_FILES + 200 * timeout_s  # An honest runner sends at most 100 a second.

    def add(self, kind: bytes, payload: bytes) -> None:
        """Add a frame of output or of a file. Raise `ValueError` for one that no honest runner sends."""
        self._frames_left -= 1
        if self._frames_left < 0:
            raise ValueError("too many frames")
        if kind == frames.FILE:
            self._add_file(payload)
        elif kind in _STREAMS:
            output = self._output[_STREAMS[kind]]
            if len(output) + len(payload) > self._output_bytes:
                raise ValueError("too much output")
            output += payload
            self._emit(_STREAMS[kind], payload)
        else:
            raise ValueError("a frame out of turn")

    @property
    def has_files(self) -> bool:
        """Whether any collected file has begun to arrive, which shows that the job has ended."""
        return bool(self._file_sizes)

    def drop_last_file(self) -> None:
        """Forget the file that arrived last, because the sandbox ended before saying that it was whole."""
        if self._file_sizes:
            self._file_sizes.popitem()

    def add_note(self, note: Message) -> None:
        """Add output that came as a NOTE message, which is how a workspace sends it."""
        self.add(frames.STDOUT if note.fields.get("stream") == "stdout" else frames.STDERR, note.blob)

    def _add_file(self, payload: bytes) -> None:
        encoded_name, _, content = payload.partition(b"\0")
        name = encoded_name.decode()
        check_name(name)
        if name in self._file_sizes and name != next(reversed(self._file_sizes)):
            raise ValueError("a file in several parts")
        self._file_sizes[name] = self._file_sizes.get(name, 0) + len(content)
        self._file_room_bytes -= len(content)
        if self._file_room_bytes < 0 or len(self._file_sizes) > MAX_FILES:
            raise ValueError("too many files, or too large")
        try:
            self._spool = self._spool or self._blobs.spool()
            self._spool.write(content)
        except OSError as error:
            self._spool_fault = error

    async def _files(self) -> dict[str, Any]:
        if self._spool is None:
            return {}
        try:
            with self._spool:
                if self._spool_fault:
                    raise self._spool_fault
                values = await self._blobs.values(self._spool, list(self._file_sizes.values()))
        except OSError as error:
            raise declined("storage_unavailable", f"Its files could not be kept: {error.strerror}.") from None
        return dict(zip(self._file_sizes, values, strict=True))

    async def result(self, done: Done) -> dict[str, Any]:
        stdout, stderr = self._output.values()
        return {
            "stdout": json_bytes.encode(stdout),
            "stderr": json_bytes.encode(stderr),
            "exit_code": done.exit_code,
            "ended": done.ended,
            "truncated": done.stdout_size_bytes > len(stdout) or done.stderr_size_bytes > len(stderr),
            "stdout_size_bytes": max(done.stdout_size_bytes, len(stdout)),
            "stderr_size_bytes": max(done.stderr_size_bytes, len(stderr)),
            "files": await self._files(),
            "files_truncated": done.files_truncated,
            "wall_ms": done.wall_ms,
            "cpu_ms": done.cpu_ms,
            "peak_memory_bytes": done.peak_memory_bytes,
        }


def unless_cancelled(result: dict[str, Any]) -> dict[str, Any]:
    """Return the result, or raise it as a `cancelled` failure if the run was cancelled."""
    if result["ended"] == "cancelled":
        # However long a script takes, that says nothing of the profile's health.
        raise Failure("cancelled", "The run was cancelled.", may_have_happened=False, callers_fault=True, result=result)
    return result
