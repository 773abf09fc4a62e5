"""Makes a Windows console act as a terminal does elsewhere. The flags are those of `SetConsoleMode`."""

import sys

assert sys.platform == "win32"  # mypy skips the rest for any other platform.

import codecs
import ctypes
import msvcrt
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import wintypes

_PROCESSED_INPUT, _LINE_INPUT, _ECHO_INPUT, _VIRTUAL_TERMINAL_INPUT = 0x1, 0x2, 0x4, 0x200
_PROCESSED_OUTPUT, _VIRTUAL_TERMINAL_PROCESSING, _DISABLE_NEWLINE_AUTO_RETURN = 0x1, 0x4, 0x8
_READ_CHARACTERS = 4096
_CTRL_Z = "\x1a"
_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)


def _handle(descriptor: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))


def _mode(descriptor: int) -> int | None:
    """Return the mode of a console, or None if the descriptor is closed or is anything else."""
    mode = wintypes.DWORD()
    with suppress(OSError):
        if _kernel32.GetConsoleMode(_handle(descriptor), ctypes.byref(mode)):
            return mode.value
    return None


def is_console(descriptor: int) -> bool:
    return _mode(descriptor) is not None


@contextmanager
def _changed_mode(descriptor: int, *, on: int, off: int = 0) -> Iterator[bool]:
    """Change a console's mode within the block, and yield whether that worked."""
    before = _mode(descriptor)
    if before is None:
        yield False
        return
    handle = _handle(descriptor)
    try:
        yield bool(_kernel32.SetConsoleMode(handle, before & ~off | on))
    finally:
        _kernel32.SetConsoleMode(handle, before)


@contextmanager
def escape_sequences(descriptor: int) -> Iterator[None]:
    """Within the block, have a console act on escape sequences. Anything but a console is left as it is."""
    with _changed_mode(descriptor, on=_PROCESSED_OUTPUT | _VIRTUAL_TERMINAL_PROCESSING):
        yield


@contextmanager
def raw_mode() -> Iterator[None]:
    """Within the block, pass on each key as it is typed, with no echo and no special meaning."""
    with (
        _changed_mode(0, on=_VIRTUAL_TERMINAL_INPUT, off=_PROCESSED_INPUT | _LINE_INPUT | _ECHO_INPUT) as has_input,
        _changed_mode(1, on=_VIRTUAL_TERMINAL_PROCESSING | _DISABLE_NEWLINE_AUTO_RETURN) as has_output,
    ):
        if not (has_input and has_output):
            raise OSError("This console cannot act as a terminal. Use Windows Terminal, or turn off the legacy console")
        yield


def typed_input() -> Iterator[bytes]:
    """Yield what is typed, as UTF-8. Unless the console is in raw mode, a line that begins with Ctrl-Z ends it.

    Python's own reader ends at Ctrl-Z even in raw mode, and `os.read` gives the console's code page.
    """
    decoder = codecs.getincrementaldecoder("utf-16-le")("replace")  # A surrogate pair may come in two reads.
    buffer, count = ctypes.create_string_buffer(2 * _READ_CHARACTERS), wintypes.DWORD()
    while _kernel32.ReadConsoleW(_handle(0), buffer, _READ_CHARACTERS, ctypes.byref(count), None):
        text = decoder.decode(buffer.raw[: 2 * count.value])
        if (_mode(0) or 0) & _LINE_INPUT:
            if text.startswith(_CTRL_Z):
                return
            text = text.replace("\r", "")
        if text:  # Ctrl-C ends a read with nothing, and is not the end of the input.
            yield text.encode()
    raise ctypes.WinError(ctypes.get_last_error())
