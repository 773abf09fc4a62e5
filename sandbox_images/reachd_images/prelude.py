"""Runs in a sandbox before the runner, to do what the engine cannot do from outside. It must run on Python 3.9.

It lowers its own rlimits, installs the syscall filter, reports on the other isolation controls, and then executes the
loader again.
"""

from __future__ import annotations

import os
import resource
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, _INSTRUCTION_BYTES = 22, 2, 8
_CONNECT_S = 1.5  # Long enough for one lost packet.


def begin(instructions: dict[str, Any], loader: list[str]) -> None:
    if "listen" in instructions:
        _be_the_canary(instructions["listen"])
    if instructions.get("check_python"):
        _require_first_python()
    for name, wanted in instructions["rlimits"].items():
        kind = getattr(resource, f"RLIMIT_{name}")
        maximum = resource.getrlimit(kind)[1]
        soft, hard = (each if maximum == resource.RLIM_INFINITY else min(each, maximum) for each in wanted)
        resource.setrlimit(kind, (soft, hard))
    if "survey" in instructions:
        _report(_take_filter(instructions["filter"]), **instructions["survey"])
    os.execv(sys.executable, loader)


def _require_first_python() -> None:
    """Exit if the search for this interpreter passed over an earlier one that the sandbox's user cannot reach."""
    for folder in os.get_exec_path():
        path = os.path.join(folder, "python3")
        if path == sys.executable:
            return
        try:
            os.stat(path)
        except PermissionError:
            sys.exit(
                f"the image's first python3 may be {path}, which the sandbox's user cannot reach. Install it in a "
                f"folder that everyone may read, such as /opt, or take {folder} off the image's PATH."
            )
        except OSError:
            continue


def _take_filter(program: bytes) -> bool:
    import ctypes

    class Filter(ctypes.Structure):
        _fields_ = [("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p)]

    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.POINTER(Filter), ctypes.c_ulong, ctypes.c_ulong]
    return not prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, Filter(len(program) // _INSTRUCTION_BYTES, program), 0, 0)


def _report(has_filter: bool, cgroup_files: list[str], canary: tuple[str, int] | None, timeout_s: float) -> None:
    import json

    cgroup = {}
    for name in cgroup_files:
        if os.path.exists(path := f"/sys/fs/cgroup/{name}"):
            with open(path) as file:
                cgroup[name] = file.read(100).strip()
    found = {
        "cgroup": cgroup,
        "mounts": [line.split()[1] for line in _lines("/proc/self/mounts")],
        "host_names": [name for line in _lines("/etc/hosts") for name in line.partition("#")[0].split()[1:]][:100],
        "has_filter": has_filter,
        "has_token": os.path.exists("/var/run/secrets"),
        "reached_canary": canary is not None and _keeps_reaching(canary, timeout_s),
    }
    print(json.dumps(found), flush=True)


def _lines(path: str) -> list[str]:
    if not os.path.exists(path):
        return []
    with open(path, errors="replace") as file:
        return file.readlines()


def _keeps_reaching(address: tuple[str, int], timeout_s: float) -> bool:
    import socket
    import time

    give_up_at = time.monotonic() + timeout_s
    while True:
        try:
            socket.create_connection(address, _CONNECT_S).close()
        except OSError:
            return False
        if time.monotonic() >= give_up_at:
            return True
        time.sleep(0.2)


def _be_the_canary(port: int) -> None:
    """Accepts connections, and echoes its input to show that it does, until that ends."""
    import select
    import socket

    has_both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_both else socket.AF_INET
    with socket.create_server(("", port), family=family, dualstack_ipv6=has_both) as listener:
        while True:
            if 0 not in select.select([0, listener.fileno()], [], [])[0]:
                listener.accept()[0].close()
            else:
                os.write(1, os.read(0, 1024) or sys.exit())
