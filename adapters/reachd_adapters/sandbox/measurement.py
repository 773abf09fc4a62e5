"""Works out which isolation controls a sandbox really has, from what its prelude observes before any job is sent."""

from collections.abc import Iterator

from pydantic import BaseModel

from reachd_adapters.sandbox.engine import SandboxFailure, Strength, Weakness
from reachd_adapters.sandbox.profile import MIB, IsolationControl, Profile

_MEMORY = ("memory.max", "memory/memory.limit_in_bytes")
_CPU = ("cpu.max", "cpu/cpu.cfs_quota_us")
_PROCESSES = ("pids.max", "pids/pids.max")
_SWAP, _MEMORY_AND_SWAP, _OOM_GROUP = "memory.swap.max", "memory/memory.memsw.limit_in_bytes", "memory.oom.group"
CGROUP_FILES = (*_MEMORY, *_CPU, *_PROCESSES, _SWAP, _MEMORY_AND_SWAP, _OOM_GROUP)


class Findings(BaseModel):
    """What the prelude has observed inside a sandbox."""

    cgroup: dict[str, str]
    mounts: list[str] = []
    host_names: list[str] = []
    """The names in /etc/hosts."""
    has_filter: bool
    has_token: bool
    reached_canary: bool

    def _cgroup_limit(self, *names: str) -> float:
        """Return the first number in the first of these cgroup files that exists, or infinity if there is no limit."""
        word = next((self.cgroup[name].split()[0] for name in names if self.cgroup.get(name)), "")
        return int(word) if word.isdigit() else float("inf")

    @property
    def survives_out_of_memory(self) -> bool:
        return self._cgroup_limit(_OOM_GROUP) != 1

    def limits_processes(self, profile: Profile) -> bool:
        return self._cgroup_limit(*_PROCESSES) <= profile.processes

    def weaknesses(self, profile: Profile) -> Iterator[Weakness]:
        """Yield those of the controls on memory, swap, CPU time and system calls that are missing."""
        memory_bytes = profile.memory_mb * MIB
        is_held = {
            IsolationControl.MEMORY: self._cgroup_limit(*_MEMORY) <= memory_bytes,
            IsolationControl.SWAP: self._cgroup_limit(_SWAP) == 0
            or self._cgroup_limit(_MEMORY_AND_SWAP) <= memory_bytes,
            IsolationControl.CPU: self._cgroup_limit(*_CPU) < float("inf"),
        }
        for control in is_held:
            if not is_held[control]:
                yield control, Strength.ABSENT, "the sandbox's cgroup has no such limit"
        if not self.has_filter:
            yield IsolationControl.SYSCALLS, Strength.ABSENT, "the kernel did not take our list"


def read_findings(line: bytes, profile: Profile) -> Findings:
    """Parse the prelude's report, or raise `SandboxFailure`."""
    try:
        return Findings.model_validate_json(line)
    except ValueError:
        message = f"The python3 of the image {profile.image} prints something of its own as it starts."
        raise SandboxFailure("sandbox_broken", message) from None
