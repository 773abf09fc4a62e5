"""The differences between Linux and macOS in processes and files. A parser imports this, so it must stay light."""

import ctypes
import errno
import mmap
import os
import signal
import sys
from pathlib import Path

HAS_LINUX_KERNEL = sys.platform == "linux"
LIMITS_DATA_SIZE = sys.platform == "linux"
"""Whether `RLIMIT_DATA` bounds a heap. macOS counts the whole address space, and so refuses any useful limit."""

_PR_SET_PDEATHSIG = 1
_KILL_GROUP_AFTER = 'while kill -0 "$1" && kill -0 "$2"; do /bin/sleep 1; done; kill -s KILL 0'


def die_with(parent_pid: int) -> None:
    """Have this process killed when its parent ends. On Linux, the end of the thread that started it is enough."""
    if sys.platform == "darwin":
        # The kernel cannot do it, and a thread could not run while a library holds the interpreter. So a shell checks
        # each second. It kills its own process group, whose id cannot have passed to another process.
        if os.getpgrp() != os.getpid():
            os.setpgid(0, 0)
        command = ["/bin/sh", "-c", _KILL_GROUP_AFTER, "watcher", str(parent_pid), str(os.getpid())]
        no_streams = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in range(3)]
        os.posix_spawn(command[0], command, {}, file_actions=no_streams)
    elif ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) != 0:
        os._exit(1)
    if os.getppid() != parent_pid:
        os._exit(1)


def address_space_bytes() -> int:
    """Return the size of this process, as `RLIMIT_AS` counts it. macOS enforces that limit from version 12."""
    if sys.platform == "darwin":
        import psutil

        size_bytes = psutil.Process().memory_info().vms
    else:
        size_bytes = int(Path("/proc/self/statm").read_bytes().split()[0]) * mmap.PAGESIZE
    return size_bytes


def open_without_links(path: Path) -> int:
    """Open an absolute path for reading, without blocking. Raises ELOOP if any part of it is a symbolic link."""
    if sys.platform == "darwin":
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW_ANY)
    else:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            if os.readlink(f"/proc/self/fd/{descriptor}") != str(path):
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        except OSError:
            os.close(descriptor)
            raise
    return descriptor
