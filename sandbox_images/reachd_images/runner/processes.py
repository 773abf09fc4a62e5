"""The sandbox's processes, as /proc shows them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")


class Process(NamedTuple):
    """One entry of the process table."""

    parent: int
    session: int
    is_alive: bool
    cpu_s: float
    """Its CPU time, with that of the children for which it has waited."""


def table() -> dict[int, Process]:
    """Return every process but PID 1, by pid."""
    found = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and name != "1":
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                fields = file.read(2048).rpartition(b")")[2].split()
                is_alive = fields[0] not in (b"Z", b"X") or int(fields[17]) > 1  # Threads can outlive the first.
                cpu_s = sum(map(int, fields[11:15])) / _TICKS_A_SECOND
                found[int(name)] = Process(int(fields[1]), int(fields[3]), is_alive, cpu_s)
    return found


def cpu_s() -> float:
    """Return the CPU time of all processes, including those that have been waited for."""
    return sum(os.times()[:4]) + sum(each.cpu_s for each in table().values())


def command_lines_under(parent: int) -> str:
    """Return the command lines of a process's living children, as one text."""
    lines = []
    for pid, each in table().items():
        if each.parent == parent and each.is_alive:
            with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
                lines.append(file.read(1000).replace(b"\0", b" ").decode(errors="replace").strip())
    return " & ".join(lines)


def with_descendants(processes: dict[int, Process], roots: Iterable[int]) -> set[int]:
    family = set(roots) & processes.keys()
    while more := {pid for pid, each in processes.items() if each.parent in family} - family:
        family |= more
    return family
