"""The frames between a controller and a runner: one byte of kind, four of length, then the payload."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Mapping
from typing import Any

HEADER = struct.Struct("!cI")
CHUNK_BYTES = 256 * 1024
MAX_PAYLOAD_BYTES = 1024 * 1024

# To the runner. A job is any number of FILE and STDIN frames, then RUN.
PING = b"p"
STDIN = b"i"
RUN = b"r"  # JSON
CANCEL = b"c"
KEEP = b"k"  # JSON; in place of a job: become a workspace, and from now on speak only on channels

# Both ways: a name, NUL, then bytes to append to that file.
FILE = b"f"

# From the runner. A job is answered by STDOUT, STDERR and FILE frames, then DONE.
HELLO = b"H"  # JSON; once, when the first job may come
STDOUT = b"O"
STDERR = b"E"
DONE = b"D"  # JSON
CLEAN = b"C"  # scrubbed; another job may come
FAILED = b"X"  # text; the runner exits

# Both ways, on a channel: its number, then the rest. The controller opens one for each operation in a workspace, and
# the runner one for each connection to the network. Each end may send a window's worth of DATA ahead of the ACKs.
OPEN = b"o"  # a message
NOTE = b"n"  # a message
CLOSE = b"z"  # a message; nothing follows
PART = b"+"  # the beginning of a message that is too long for one frame
DATA = b"d"
END = b"e"  # no more DATA
ACK = b"a"  # how many more bytes have been passed on
CHANNEL_KINDS = (OPEN, NOTE, CLOSE, PART, DATA, END, ACK)
NUMBER = struct.Struct("!I")
NOTIFICATIONS = 0  # Always open, for notes on a workspace as a whole.
FIRST_CONNECTION = 2**31  # The runner's channels are numbered from here, and the controller's from 1.
MAX_MESSAGE_BYTES = 24 * 1024 * 1024
MAX_UNREAD_INPUT_BYTES = 1024 * 1024  # For a background process.
CONNECTION_WINDOW_BYTES = 256 * 1024
FINAL_DRAIN_BYTES = 1024 * 1024  # What a job's pipe still holds at its end is sent whatever the window.


class FrameError(Exception):
    """The peer does not speak this protocol."""


def make_room_for_bulk() -> None:
    """Allocate and free one large block, after which glibc keeps smaller ones for reuse.

    Until then it returns each piece of a stream to the kernel, and the page faults of the next cost more than all the
    copying.
    """
    bytes(4 * MAX_PAYLOAD_BYTES)


def encode(kind: bytes, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


def encode_chunks(kind: bytes, data: bytes, prefix: bytes = b"") -> Iterator[bytes]:
    """Yield the data as frames. There is at least one, so that an empty file is sent too."""
    for start in range(0, len(data) or 1, CHUNK_BYTES):
        yield encode(kind, prefix + data[start : start + CHUNK_BYTES])


def encode_file(name: str, data: bytes) -> Iterator[bytes]:
    return encode_chunks(FILE, data, name.encode() + b"\0")


def encode_on(channel: int, kind: bytes, payload: bytes = b"") -> bytes:
    return head_on(channel, kind, len(payload)) + payload


def head_on(channel: int, kind: bytes, size_bytes: int) -> bytes:
    return HEADER.pack(kind, NUMBER.size + size_bytes) + NUMBER.pack(channel)


def encode_message(channel: int, kind: bytes, fields: Mapping[str, Any], blob: bytes = b"") -> bytes:
    """Return the frames of a message, which is a line of JSON followed by any bytes."""
    whole = b"%b\n%b" % (json.dumps(fields).encode(), blob)
    *parts, last = (whole[start : start + CHUNK_BYTES] for start in range(0, len(whole), CHUNK_BYTES))
    return b"".join([*(encode_on(channel, PART, part) for part in parts), encode_on(channel, kind, last)])


class Messages:
    """Reassembles a message from its frames. The parts of two messages are never interleaved."""

    def __init__(self) -> None:
        self._parts = bytearray()

    def add(self, part: bytes) -> None:
        self._parts += part
        if len(self._parts) > MAX_MESSAGE_BYTES:
            raise FrameError(f"a message is over the limit of {MAX_MESSAGE_BYTES} bytes")

    def finish(self, last: bytes) -> tuple[dict[str, Any], bytes]:
        line, _, blob = b"".join([self._parts, last]).partition(b"\n")
        self._parts = bytearray()
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise FrameError("a message does not begin with a JSON object")
        return fields, blob


class Decoder:
    """Splits a byte stream into frames."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes | memoryview) -> None:
        self._buffer += data

    def pop(self) -> tuple[bytes, bytes] | None:
        """Return the kind and the payload of the next frame, or None if it has not fully arrived."""
        if len(self._buffer) < HEADER.size:
            return None
        kind, size = HEADER.unpack_from(self._buffer)
        if size > MAX_PAYLOAD_BYTES:
            raise FrameError(f"a frame of {size} bytes is over the limit of {MAX_PAYLOAD_BYTES}")
        end = HEADER.size + size
        if len(self._buffer) < end:
            return None
        payload = bytes(memoryview(self._buffer)[HEADER.size : end])
        del self._buffer[:end]
        return kind, payload
