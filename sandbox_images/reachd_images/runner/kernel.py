"""The few calls that the standard library reaches only through ctypes."""

from __future__ import annotations

import ctypes
import os

_PR_SET_DUMPABLE = 4
_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 22, 2
_BPF_LOAD, _BPF_JUMP_IF_GREATER, _BPF_RETURN = 0x20, 0x25, 0x06
_SECCOMP_RET_ENOSYS, _SECCOMP_RET_ALLOW = 0x00050000 | 38, 0x7FFF0000
_PR_SET_CHILD_SUBREAPER = 36
WAIT_ALL = 0x40000000  # __WALL: also children that were cloned to send no SIGCHLD
_SIGKILL = 9

_libc = ctypes.PyDLL(None, use_errno=True)  # These calls keep the interpreter's lock.
_prctl, _exit = _libc.prctl, _libc.exit
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def set_dumpable(dumpable: bool) -> None:
    if _prctl(_PR_SET_DUMPABLE, dumpable, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "prctl failed")


class _Instruction(ctypes.Structure):
    _fields_ = [
        ("code", ctypes.c_uint16),
        ("if_true", ctypes.c_uint8),
        ("if_false", ctypes.c_uint8),
        ("value", ctypes.c_uint32),
    ]


class _Program(ctypes.Structure):
    _fields_ = [("length", ctypes.c_ushort), ("instructions", ctypes.POINTER(_Instruction))]


def hide_syscalls_above(number: int) -> None:
    """Make every system call with a higher number fail with ENOSYS, in this process and all that it starts.

    A seccomp profile cannot name a range of numbers, so this adds a filter to the engine's. It allows nothing more,
    because a call must pass both, but where both refuse, the kernel returns the later filter's errno.
    """
    instructions = (_Instruction * 4)(
        _Instruction(_BPF_LOAD, 0, 0, 0),
        _Instruction(_BPF_JUMP_IF_GREATER, 0, 1, number),
        _Instruction(_BPF_RETURN, 0, 0, _SECCOMP_RET_ENOSYS),
        _Instruction(_BPF_RETURN, 0, 0, _SECCOMP_RET_ALLOW),
    )
    program = _Program(len(instructions), instructions)
    # This fails only on a kernel with no seccomp filters, where no call is refused in the first place.
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program), 0, 0)


def adopt_orphans() -> bool:
    """Become a subreaper, and return whether that worked. gVisor before 2023 leaves orphans to PID 1."""
    return not _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def detach_from_runner(oom_score: int = 1000) -> None:
    """Makes a fork of the runner an ordinary process in its own session."""
    set_dumpable(True)
    os.setsid()
    raise_oom_score(oom_score)


def raise_oom_score(oom_score: int) -> None:
    """Raise this process's out-of-memory score.

    The kernel kills the largest process, and counts this one as larger by so many thousandths of all memory.
    """
    score = os.open("/proc/self/oom_score_adj", os.O_RDWR)
    if oom_score > int(os.pread(score, 16, 0)):  # A pod starts with a high one, which it may not lower.
        os.write(score, b"%d" % oom_score)
    os.close(score)


def signal_descriptor(number: int) -> int:
    """Return a descriptor that is readable while this signal is pending. The signal must be blocked."""
    mask = (ctypes.c_ulong * 16)(1 << (number - 1))
    descriptor: int = _libc.signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "signalfd failed")
    return descriptor


def exit_as_c_does(status: int) -> None:
    """Runs native libraries' exit handlers and flushes their streams, but does not shut the interpreter down."""
    _exit(status)


def reap(options: int = 0) -> tuple[int, int, int]:
    """Wait for any child. Returns its pid, its wait status and its peak memory in bytes."""
    pid, status, usage = os.wait4(-1, WAIT_ALL | options)
    return pid, status, usage.ru_maxrss * 1024


def kill_all_others() -> int:
    """Kill every process in the sandbox but PID 1 and this one, and reap them. Returns the largest one's peak memory.

    The kernel delivers `kill(-1)` atomically with respect to fork, so nothing outruns it.
    """
    peak_bytes = 0
    try:
        os.kill(-1, _SIGKILL)
        while True:
            peak_bytes = max(peak_bytes, reap()[2])
    except (ProcessLookupError, ChildProcessError):
        return peak_bytes
