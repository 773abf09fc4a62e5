"""What the client commands do differently on Windows: signals, standard streams and the terminal."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

_READ_BYTES = 1024 * 1024

if sys.platform == "win32":
    import codecs
    import errno
    import time

    from reachd_cli import windows_console

    _RESIZE_POLL_S = 0.2
    _decoders: dict[TextIO, codecs.IncrementalDecoder] = {}

    @contextmanager
    def standard_streams() -> Iterator[None]:
        """Write UTF-8 with plain line feeds, whatever the code page, and have a console display colours."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
        with windows_console.escape_sequences(1), windows_console.escape_sequences(2):
            yield

    def is_terminal(stream: TextIO) -> bool:
        """Return whether a stream is a console. `isatty` is also true of NUL."""
        return stream.isatty() and windows_console.is_console(stream.fileno())

    def write_bytes(stream: TextIO, data: bytes) -> None:
        """Write and flush bytes. Raises `BrokenPipeError` if their reader has gone."""
        if stream.isatty():  # A console garbles a character that is split between two writes.
            decoder = _decoders.setdefault(stream, codecs.getincrementaldecoder("utf-8")("replace"))
            data = decoder.decode(data).encode()
        try:
            stream.buffer.write(data)
            stream.buffer.flush()
        except OSError as error:
            if error.errno == errno.EINVAL:  # This is how the C library reports a closed pipe.
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
            raise

    def input_pieces() -> Iterator[bytes]:
        """Yield standard input as it arrives. What is typed comes as UTF-8, with plain line feeds."""
        if windows_console.is_console(0):
            return windows_console.typed_input()
        return iter(lambda: os.read(0, _READ_BYTES), b"")

    def interrupt_on_termination(*, hangup: bool = False) -> None:
        """Treat Ctrl-Break as Ctrl-C. Windows has no other signal that a process can outlive."""
        signal.signal(signal.SIGBREAK, signal.default_int_handler)

    def terminal_resizes() -> Iterator[os.terminal_size]:
        """Return an endless iterator of the terminal's new sizes. Windows has no signal for them."""

        def changes(size: os.terminal_size) -> Iterator[os.terminal_size]:
            while True:
                time.sleep(_RESIZE_POLL_S)
                if size != (size := os.get_terminal_size()):
                    yield size

        return changes(os.get_terminal_size())

    raw_terminal = windows_console.raw_mode

else:
    import queue
    import select
    import termios
    import tty

    @contextmanager
    def standard_streams() -> Iterator[None]:
        """Escape what the locale's encoding cannot print."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        yield

    def is_terminal(stream: TextIO) -> bool:
        return stream.isatty()

    def write_bytes(stream: TextIO, data: bytes) -> None:
        """Write and flush bytes. Raises `BrokenPipeError` if their reader has gone."""
        stream.buffer.write(data)
        stream.buffer.flush()

    def input_pieces() -> Iterator[bytes]:
        """Yield standard input as it arrives, even if the parent process has made it non-blocking."""
        while select.select([0], [], []) and (piece := os.read(0, _READ_BYTES)):
            yield piece

    def interrupt_on_termination(*, hangup: bool = False) -> None:
        """Treat SIGTERM as Ctrl-C, and with `hangup` also SIGHUP."""
        for number in (signal.SIGTERM, signal.SIGHUP) if hangup else (signal.SIGTERM,):
            signal.signal(number, signal.default_int_handler)

    def terminal_resizes() -> Iterator[os.terminal_size]:
        """Return an endless iterator of the terminal's new sizes. Call this on the main thread."""
        resized = queue.SimpleQueue[bool]()
        signal.signal(signal.SIGWINCH, lambda *_: resized.put(True))
        return (os.get_terminal_size() for _ in iter(resized.get, False))

    @contextmanager
    def raw_terminal() -> Iterator[None]:
        """Within the block, pass on each key as it is typed, with no echo and no special meaning."""
        before = termios.tcgetattr(0)
        tty.setraw(0, termios.TCSANOW)
        try:
            yield
        finally:
            termios.tcsetattr(0, termios.TCSAFLUSH, before)
