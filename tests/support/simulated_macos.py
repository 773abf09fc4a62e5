"""A SIMULATION of macOS on Linux. It shows that our code needs nothing that a Mac lacks, and not that it runs on one.

`interpreter` makes a Python that calls `install` as it starts. Our processes start each other with `sys.executable`,
so that covers all of them, also those that get an empty environment. Only our own modules see `sys.platform` as
`darwin`, since libraries would go looking for Apple's frameworks. Seatbelt is not simulated.
"""

import builtins
import ctypes
import errno
import fcntl
import os
import resource
import select
import site
import socket
import stat
import struct
import subprocess
import sys
import sysconfig
import time
import types
import venv
from pathlib import Path

_LINUX_ONLY = {
    os: "posix_fallocate posix_fadvise fdatasync O_PATH O_TMPFILE O_DIRECT O_NOATIME memfd_create eventfd pidfd_open "
    "pipe2 getxattr setxattr listxattr removexattr sched_getaffinity sched_setaffinity copy_file_range splice waitid "
    "getrandom getresuid setresuid",
    time: "CLOCK_BOOTTIME CLOCK_TAI",
    fcntl: "F_SETSIG F_SETLEASE F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS",
    socket: "TCP_INFO TCP_KEEPIDLE TCP_QUICKACK TCP_CORK TCP_USER_TIMEOUT SO_PEERCRED MSG_CMSG_CLOEXEC SOCK_CLOEXEC",
    resource: "prlimit",
    select: "POLLRDHUP",
}
_NOT_IN_LIBC = {"prctl", "inotify_init1", "inotify_add_watch", "mallopt", "malloc_trim"}
_F_FULLFSYNC, _O_NOFOLLOW_ANY, _TCP_CONNECTION_INFO = 51, 0x20000000, 0x106


def interpreter(folder):
    """Make the Python in this folder, and return its path. Each of its processes notes its calls in `calls.log`."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "simulated_macos.py").symlink_to(__file__)
    lines = [f"import site; site.addsitedir({each!r})" for each in site.getsitepackages()]
    lines.append(f"import simulated_macos; simulated_macos.install({str(folder / 'calls.log')!r})")
    (packages / "simulation.pth").write_text("\n".join(lines))
    return str(folder / "bin/python")


class _Changed(types.ModuleType):
    """A module with some other values."""

    def __init__(self, module, **values):
        vars(self).update(values, _module=module)

    def __getattr__(self, name):
        return getattr(self._module, name)

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


def _is_ours(names):
    return (names.get("__package__") or "").startswith(("reachd", "worker"))


def install(log_path):
    if hasattr(fcntl, "F_FULLFSYNC"):  # Python reads a virtual environment's .pth files twice.
        return
    _add_calls(log_path)
    _change_calls()
    for module, names in _LINUX_ONLY.items():
        for name in names.split():
            vars(module).pop(name, None)
    sys.modules["pyseccomp"] = None
    subprocess._USE_VFORK = False
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    kernel = os.uname_result(("Darwin", "mac", "24.4.0", "simulated", "arm64"))
    changed = {
        "sys": _Changed(sys, platform="darwin"),
        "os": _Changed(os, uname=lambda: kernel, fstat=_fstat, readlink=_readlink),
        "errno": _Changed(errno, ENOSYS=78),
        "select": _Changed(select, poll=_Poll),
    }
    real_import = builtins.__import__

    def import_(name, globals=None, locals=None, fromlist=(), level=0):
        if name in changed and not level and _is_ours(globals or {}):
            return changed[name]
        return real_import(name, globals, locals, fromlist, level)

    builtins.__import__ = import_
    sys.addaudithook(_hide_linux)


def _add_calls(log_path):
    real_fcntl, real_open, real_getsockopt, tcp_info = fcntl.fcntl, os.open, socket.socket.getsockopt, socket.TCP_INFO
    fcntl.F_FULLFSYNC, os.O_NOFOLLOW_ANY = _F_FULLFSYNC, _O_NOFOLLOW_ANY
    socket.TCP_CONNECTION_INFO = _TCP_CONNECTION_INFO

    def fcntl_(descriptor, command, *more):
        if command != _F_FULLFSYNC:
            return real_fcntl(descriptor, command, *more)
        with open(log_path, "a") as log:
            print("F_FULLFSYNC", os.readlink(f"/proc/self/fd/{descriptor}"), file=log)
        return os.fsync(descriptor)

    def open_(path, flags, *more, **options):
        if flags & _O_NOFOLLOW_ANY and os.path.realpath(path) != os.fspath(path):
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        return real_open(path, flags & ~_O_NOFOLLOW_ANY, *more, **options)

    def getsockopt(self, level, option, *size):
        if (level, option) != (socket.IPPROTO_TCP, _TCP_CONNECTION_INFO):
            return real_getsockopt(self, level, option, *size)
        (received,) = struct.unpack("128xQ", real_getsockopt(self, level, tcp_info, 136))
        return struct.pack("56x7Q", 0, 0, 0, 0, received, 0, 0)[: size[0]]

    fcntl.fcntl, os.open, socket.socket.getsockopt = fcntl_, open_, getsockopt
    os.supports_dir_fd.add(open_)


def _change_calls():
    real_setrlimit, real_symbol = resource.setrlimit, ctypes.CDLL.__getitem__

    def setrlimit(which, limits):
        if which == resource.RLIMIT_DATA:
            raise ValueError("current limit exceeds maximum limit")
        real_setrlimit(which, limits)

    def symbol(self, name):
        if name in _NOT_IN_LIBC:
            raise AttributeError(name)
        return real_symbol(self, name)

    resource.setrlimit, ctypes.CDLL.__getitem__ = setrlimit, symbol


def _fstat(descriptor):
    """A TCP socket has no inode."""
    status = os.fstat(descriptor)
    return os.stat_result((status.st_mode, 0, *status[2:])) if stat.S_ISSOCK(status.st_mode) else status


def _readlink(path, **options):
    if os.fspath(path).startswith("/proc/"):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return os.readlink(path, **options)


class _Poll:
    """`poll` does not support devices. A Mac reports POLLNVAL, and this raises, so that it cannot go unnoticed."""

    def __init__(self):
        self._real = select.poll()
        self.poll = self._real.poll

    def register(self, descriptor, events):
        assert not stat.S_ISCHR(os.fstat(descriptor).st_mode), "macOS cannot poll a device"
        self._real.register(descriptor, events)


def _hide_linux(event, arguments):
    """Hide /proc and /sys from all but psutil, which has other means on a Mac."""
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys/")):
        frame = sys._getframe()
        while frame and not frame.f_globals.get("__name__", "").startswith("psutil"):
            frame = frame.f_back
        if not frame:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])
