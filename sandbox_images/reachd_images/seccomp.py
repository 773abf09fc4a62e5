"""Turns the syscall list into the seccomp profile that Docker takes, or the program that the kernel does."""

import itertools
import os
import sys
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

# These are Linux's numbers. The controller may run on another system, where `errno.ENOSYS` is a different one.
_EPERM, _ENOSYS = 1, 38


@cache
def syscall_list() -> dict[str, Any]:
    return tomllib.loads(files("reachd_images").joinpath("syscalls.toml").read_text("utf-8"))


def _comparisons(condition: dict[str, Any]) -> list[dict[str, Any]]:
    index = condition["argument"]
    if "without" in condition:
        return [{"index": index, "op": "SCMP_CMP_MASKED_EQ", "value": condition["without"], "valueTwo": 0}]
    return [{"index": index, "op": "SCMP_CMP_EQ", "value": value} for value in condition["values"]]


def oci_profile() -> dict[str, Any]:
    """Return the syscall list as the seccomp profile that Docker takes."""
    # One rule for each combination: runtimes read two comparisons of one argument as "or", and of two as "and".
    allowed = [
        {"names": entry["calls"], "action": "SCMP_ACT_ALLOW", "args": list(comparisons)}
        for entry in syscall_list()["allow"]
        for comparisons in itertools.product(*map(_comparisons, entry.get("when", [])))
    ]
    missing = [
        {"names": entry["calls"], "action": "SCMP_ACT_ERRNO", "errnoRet": _ENOSYS}
        for entry in syscall_list()["pretend_missing"]
    ]
    return {"defaultAction": "SCMP_ACT_ERRNO", "syscalls": allowed + missing}


@cache
def program() -> bytes:
    """Return the same rules as BPF, also for the 64-bit processors that a cluster may have. This needs libseccomp."""
    if sys.platform != "linux":
        raise RuntimeError("libseccomp exists only on Linux")
    import pyseccomp

    compiled = pyseccomp.SyscallFilter(pyseccomp.ERRNO(_EPERM))
    for architecture in (pyseccomp.Arch.X86_64, pyseccomp.Arch.AARCH64):
        if not compiled.exist_arch(architecture):
            compiled.add_arch(architecture)
    for rule in oci_profile()["syscalls"]:
        action = pyseccomp.ERRNO(rule["errnoRet"]) if "errnoRet" in rule else pyseccomp.ALLOW
        comparisons = [
            pyseccomp.Arg(each["index"], getattr(pyseccomp, each["op"].removeprefix("SCMP_CMP_")), each["value"])
            for each in rule.get("args", ())
        ]
        for name in rule["names"]:
            if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) != -1:  # Or it is newer than the library.
                compiled.add_rule(action, name, *comparisons)
    with open(os.memfd_create("filter"), "w+b") as file:
        compiled.export_bpf(file)
        file.seek(0)
        return file.read()
