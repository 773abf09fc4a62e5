"""Works out which isolation controls each Docker runtime enforces, from what the engine reports about itself."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from reachd_adapters.sandbox.engine import HOSTS_KERNEL, SandboxFailure, Strength, Traits
from reachd_adapters.sandbox.profile import IsolationControl, Profile

GVISOR = "gVisor's kernel"
_ON_THE_HOSTS_KERNEL = {"runc", "crun", "nvidia-container-runtime", "io.containerd.runc.v2"}
_GVISORS = {"runsc", "io.containerd.runsc.v1"}


def traits_of(info: Mapping[str, Any], profile: Profile) -> Traits:
    runtimes, name = info.get("Runtimes") or {}, profile.runtime or info.get("DefaultRuntime") or "runc"
    if profile.runtime and name not in runtimes:
        raise SandboxFailure(
            "runtime_missing", f"Docker has no runtime {name}, only {', '.join(runtimes)}. Add it to its daemon.json."
        )
    runtime = runtimes.get(name) or {}
    program = PurePosixPath(runtime.get("path") or runtime.get("runtimeType") or name).name
    controls = _controls_of_the_host(info)
    if program in _ON_THE_HOSTS_KERNEL:
        return Traits(HOSTS_KERNEL, controls, survives_out_of_memory=True, limits_file_count=True)

    unsure = {control: Strength.BEST_EFFORT if it is Strength.ENFORCED else it for control, it in controls.items()}
    if program not in _GVISORS:
        return Traits(f"the unknown runtime {name}", unsure, survives_out_of_memory=False)
    # It ignores a syscall list unless told otherwise, and then follows only part of what one can say. Its processes
    # are not the host's, and code that makes a user namespace passes its own count of them.
    syscalls = (
        unsure[IsolationControl.SYSCALLS] if "--oci-seccomp" in (runtime.get("runtimeArgs") or ()) else Strength.ABSENT
    )
    weaker = {IsolationControl.SYSCALLS: syscalls, IsolationControl.PROCESSES: unsure[IsolationControl.PROCESSES]}
    return Traits(GVISOR, controls | weaker, survives_out_of_memory=False)


def _controls_of_the_host(info: Mapping[str, Any]) -> dict[IsolationControl, Strength]:
    present = {
        IsolationControl.SYSCALLS: any("name=seccomp" in option for option in info.get("SecurityOptions") or ()),
        IsolationControl.MEMORY: info.get("MemoryLimit"),
        IsolationControl.SWAP: info.get("SwapLimit"),
        IsolationControl.CPU: info.get("CpuCfsQuota"),
        IsolationControl.PROCESSES: info.get("PidsLimit"),
        IsolationControl.NETWORK: True,
        IsolationControl.HOST_FILES: True,
    }
    return {control: Strength.ENFORCED if enforced else Strength.ABSENT for control, enforced in present.items()}
