"""The differences between Linux and macOS in clocks, files and serial ports. The controller uses these too."""

import errno
import fcntl
import os
import re
import resource
import select
import sys
import time

if sys.platform == "darwin":
    BOOT_CLOCK = time.CLOCK_MONOTONIC_RAW  # Here it counts sleep, which `time.monotonic` does not.
    LIST_PORTS = "ls /dev/cu.*"
    PORT_ACCESS = "Check the port's owner and mode with `ls -l`"
    HAS_SYSTEMD = False
else:
    BOOT_CLOCK = time.CLOCK_BOOTTIME
    LIST_PORTS = "ls /dev/serial/by-id"
    PORT_ACCESS = "Add this user to the port's group, as in `sudo usermod -aG dialout $USER`"
    HAS_SYSTEMD = True

FULL_SYNC_PRAGMA = "PRAGMA fullfsync = ON"
"""Makes a SQLite connection flush as `sync` does. It has no effect on Linux."""

_FD_SETSIZE = 1024
_PTY = re.compile(r"/dev/(pts/|ttys)\d+")
_ZEROS_BYTES = 1024 * 1024


def sync(descriptor: int, *, data_only: bool = False) -> None:
    """Flush a file or folder, so that it survives a power cut. With `data_only`, its times need not."""
    if sys.platform == "darwin":
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # `fsync` leaves the data in the drive's cache.
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
            os.fsync(descriptor)  # The file system has nothing stronger, as on some network shares.
    elif data_only:
        os.fdatasync(descriptor)
    else:
        os.fsync(descriptor)


def allocate(descriptor: int, size_bytes: int) -> None:
    """Extend a file to `size_bytes` with zeros that take up disk space. What it already holds is kept."""
    if sys.platform == "darwin":
        end = os.fstat(descriptor).st_size
        while end < size_bytes:
            end += os.pwrite(descriptor, bytes(min(size_bytes - end, _ZEROS_BYTES)), end)
    else:
        os.posix_fallocate(descriptor, 0, size_bytes)


def wait_readable(descriptor: int, timeout_s: float | None) -> bool:
    """Wait until a port, pty or socket has data or has hung up, and return False if the time runs out first."""
    if sys.platform == "darwin":  # Its `poll` does not support devices.
        ready = bool(select.select([descriptor], [], [], timeout_s)[0])
    else:  # `select`, which pyserial's own reads use, fails on descriptors from 1024 up.
        waiter = select.poll()
        waiter.register(descriptor, select.POLLIN)
        ready = bool(waiter.poll(None if timeout_s is None else timeout_s * 1000))
    return ready


def set_open_file_limit() -> None:
    """On macOS, allow as many open files as `wait_readable` can wait on, and no more. The default there is 256."""
    if sys.platform == "darwin":
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _FD_SETSIZE), hard))


def is_pty(path: str | os.PathLike[str]) -> bool:
    """Return whether this is a pseudo-terminal's name. On macOS they share a folder with the real serial ports."""
    return _PTY.fullmatch(os.fspath(path)) is not None
