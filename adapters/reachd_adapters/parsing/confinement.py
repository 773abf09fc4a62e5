"""Lists all that a parser's process may do. Any other system call fails with EPERM, even for root.

The process can therefore open no file or socket, start no process or thread, signal or trace no process, and change
none of its limits. A seccomp filter needs no privilege, and adds to any filter that a container or systemd has set.

macOS has no seccomp. There a Seatbelt profile denies all but computing, and the use of descriptors that are open.
"""

import ctypes
import errno
import mmap
import os
import resource

from reachd_adapters.platforms import HAS_LINUX_KERNEL, address_space_bytes

_ALLOWED = {
    "to manage its own memory": ["brk", "mmap", "mprotect", "mremap", "munmap"],
    "for the interpreter's locks and signal handlers": ["futex", "restart_syscall", "rt_sigprocmask", "rt_sigreturn"],
    "for libraries that read the clock or seed a generator": ["clock_gettime", "getpid", "getrandom", "gettimeofday"],
    "to end": ["exit", "exit_group"],
}
# Each of these calls is allowed only when the argument at that position has that value.
_ALLOWED_WITH_ARGUMENT = [
    ("read", 0, 0),  # Documents arrive on the standard input.
    ("write", 0, 1),  # Answers leave on the standard output.
    ("madvise", 2, mmap.MADV_DONTNEED),  # The allocator gives memory back. Some other advice is dangerous for root.
]
# `deny default` leaves out the other four. The first of them would show the environment of the user's other processes.
_SEATBELT_PROFILE = b"""
(version 1)
(deny default)
(deny process-info*)
(deny nvram*)
(deny iokit-get-properties)
(deny file-map-executable)
"""


def limit_memory(extra_bytes: int) -> None:
    """Let this process grow by `extra_bytes`, and leave no core dump, which would hold a document."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    limit_bytes = address_space_bytes() + extra_bytes
    inherited_bytes = resource.getrlimit(resource.RLIMIT_AS)[0]
    if inherited_bytes == resource.RLIM_INFINITY or inherited_bytes > limit_bytes:
        resource.setrlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes))


def confine() -> str:
    """Confine this process for good. Return an empty string, or the reason why the platform cannot do it."""
    if obstacle := _load_seccomp_filter() if HAS_LINUX_KERNEL else _load_seatbelt_profile():
        return obstacle
    try:
        os.stat(__file__)
    except PermissionError:
        return ""
    return "the kernel accepts the confinement but does not enforce it"


def _load_seatbelt_profile() -> str:
    if not (sandbox_init := getattr(ctypes.CDLL(None), "sandbox_init", None)):
        return "this system has no sandbox_init"
    error = ctypes.c_char_p()
    if sandbox_init(_SEATBELT_PROFILE, ctypes.c_uint64(0), ctypes.byref(error)) != 0:
        return f"macOS does not accept a Seatbelt profile ({(error.value or b'').decode(errors='replace')})"
    return ""


def _load_seccomp_filter() -> str:
    try:
        import pyseccomp
    except (ImportError, OSError, RuntimeError) as error:
        return f"libseccomp cannot be loaded ({error})"
    try:
        rules = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
        rules.set_attr(pyseccomp.Attr.CTL_TSYNC, 1)  # It also covers any thread that a library has started.
        for names in _ALLOWED.values():
            for name in names:
                rules.add_rule(pyseccomp.ALLOW, name)
        for name, position, value in _ALLOWED_WITH_ARGUMENT:
            rules.add_rule(pyseccomp.ALLOW, name, pyseccomp.Arg(position, pyseccomp.EQ, value))
        rules.load()
    except OSError as error:
        return f"the kernel does not accept a seccomp filter ({error})"
    return ""
