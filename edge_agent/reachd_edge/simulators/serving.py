"""A simulated board on a pty. It prints `name value` for each change of an output; its other lines start with #."""

import os
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reachd_edge.platforms import is_pty, wait_readable
from reachd_edge.simulators.board import SimulatedBoard
from reachd_edge.simulators.faults import FAULTS, read_words, report_faults
from reachd_edge.simulators.stubs import MODELS

SERIAL = "simulator"
_BAUD = termios.B115200
_BUSY_S = 0.01
_REREAD_S = 0.1


def open_pty() -> tuple[int, int]:
    """Open a raw pty, and return the board's end and the end that acts as the serial port."""
    master, port = os.openpty()
    tty.setraw(port)
    attributes = termios.tcgetattr(port)
    attributes[tty.ISPEED] = attributes[tty.OSPEED] = _BAUD
    termios.tcsetattr(port, termios.TCSANOW, attributes)
    return master, port


def serve(model: str, port: Path, faults: Path | None = None, serial: str = SERIAL) -> None:
    """Make `port` a link to a simulated board, and run until killed. Raises `ValueError` for a bad model or port."""
    if model not in MODELS:
        raise ValueError(f"There is no simulator of {model}. Choose one of {', '.join(MODELS)}.")
    with linked_pty(model, port) as master:
        run(model, master, faults, serial)


@contextmanager
def linked_pty(model: str, port: Path) -> Iterator[int]:
    """Make `port` a link to a new pty, and yield the device's end. Raises `ValueError` for a bad port."""
    master, held = open_pty()  # While it is held, the pty does not hang up when the edge closes it.
    name = os.ttyname(held)
    try:
        _link(port, name)
        _emit(f"# A simulated {model}, with no hardware behind it, is on {port}")
        yield master
    finally:
        with suppress(OSError):
            if os.readlink(port) == name:
                port.unlink()
        os.close(master)
        os.close(held)


def run(model: str, master: int, faults: Path | None, serial: str) -> None:
    """Run a simulated board until the pty hangs up."""
    os.set_blocking(master, False)
    board = SimulatedBoard(model, serial, _emit, time.monotonic())
    words = None
    data = b""
    while True:
        if words != (words := read_words(faults) if faults else frozenset()):
            board.set_faults(words, time.monotonic())
            report_faults(words, FAULTS)
        if data and termios.tcgetattr(master)[tty.OSPEED] != _BAUD:
            # Two UARTs at different rates make garbage of each other.
            sent = os.urandom(len(data)) + board.advance(b"", time.monotonic())
        else:
            sent = board.advance(data, time.monotonic())
        if sent:
            with suppress(OSError):  # As on a wire, what nobody takes is lost.
                os.write(master, sent)
        try:
            data = _receive(master, _BUSY_S if board.is_busy else _REREAD_S if faults else None)
        except EOFError:
            return


def _receive(master: int, timeout_s: float | None) -> bytes:
    """Return the bytes that arrive in time. Raises `EOFError` if the pty has hung up."""
    if not wait_readable(master, timeout_s):
        return b""
    try:
        data = os.read(master, 4096)
    except BlockingIOError:
        return b""
    except OSError:  # Linux reports a hang-up as an error, and macOS as the end of the file.
        data = b""
    if not data:
        raise EOFError
    return data


def _link(port: Path, name: str) -> None:
    try:
        if port.is_symlink() and is_pty(os.readlink(port)):
            port.unlink()  # Left by a simulator that was killed.
        port.symlink_to(name)
    except OSError as error:
        raise ValueError(f"Cannot make {port}: {error.strerror}. Name a new path in a folder of yours.") from None


def _emit(line: str) -> None:
    print(line, flush=True)
