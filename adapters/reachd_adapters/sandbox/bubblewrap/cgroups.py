"""Creates a cgroup for each sandbox below the controller's own, if that has been delegated to the controller."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from reachd_adapters.sandbox.profile import MIB, Profile

_KINDS = ("memory", "cpu", "cpuacct", "pids")
_LEAF = "controller"
_PERIOD_US = 100_000
_SYSTEMCTL_TIMEOUT_S = 30


class Cgroup:
    """The cgroup of one sandbox."""

    def __init__(self, folders: dict[str, Path]) -> None:
        self.folders = folders
        """The cgroup's folders, by their hierarchies under /sys/fs/cgroup. Version 2 has one, whose name is empty."""
        self.limited: set[str] = set()
        """Which of `memory`, `swap`, `cpu` and `pids` this cgroup limits."""

    def limit(self, profile: Profile) -> None:
        memory_bytes, quota_us = profile.memory_mb * MIB, round(profile.cpus * _PERIOD_US)
        # Only the files of the version in use exist. The kernel takes the limit on swap only after that on memory.
        for kind, hierarchy, name, value in (
            ("memory", "memory", "memory.limit_in_bytes", memory_bytes),
            ("swap", "memory", "memory.memsw.limit_in_bytes", memory_bytes),
            ("cpu", "cpu", "cpu.cfs_quota_us", quota_us),
            ("pids", "pids", "pids.max", profile.processes),
            ("memory", "", "memory.max", memory_bytes),
            ("swap", "", "memory.swap.max", 0),
            ("cpu", "", "cpu.max", f"{quota_us} {_PERIOD_US}"),
            ("pids", "", "pids.max", profile.processes),
        ):
            if hierarchy in self.folders and (file := self.folders[hierarchy] / name).exists():
                file.write_text(str(value))
                self.limited.add(kind)

    def met_its_memory_limit(self) -> bool:
        for hierarchy, name in (("memory", "memory.oom_control"), ("", "memory.events")):
            with suppress(KeyError, OSError):
                return "oom_kill 0" not in (self.folders[hierarchy] / name).read_text().splitlines()
        return False

    def remove(self) -> None:
        for folder in self.folders.values():
            with suppress(OSError):
                folder.rmdir()


class Delegation:
    """The part of the cgroup tree in which this process may create cgroups. It may be empty."""

    def __init__(self, mount: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> None:
        self.is_unified = (mount / "cgroup.controllers").exists()
        lines = [line.split(":", 2) for line in own.read_text().splitlines()]
        paths = {kind: path.lstrip("/") for _, kinds, path in lines for kind in kinds.split(",")}
        if self.is_unified:
            self._parents = _take_over(mount / paths[""])
        else:
            found = {kind: (mount / kind / paths[kind]).resolve() for kind in _KINDS if kind in paths}
            self._parents = {kind: folder for kind, folder in found.items() if os.access(folder, os.W_OK)}

    def __str__(self) -> str:
        return f"cgroup v{2 if self.is_unified else 1}{'' if self._parents else ', not delegated to this process'}"

    def make(self, name: str, profile: Profile) -> Cgroup:
        """Create a cgroup with the profile's limits, or raise `OSError`."""
        cgroup = Cgroup({kind: parent / name for kind, parent in self._parents.items()})
        try:
            for folder in set(cgroup.folders.values()):
                folder.mkdir()
                folder.chmod(0o755)
            cgroup.limit(profile)
        except OSError:
            cgroup.remove()
            raise
        return cgroup

    def remove_empty(self, pattern: str, older_than_s: float = 0) -> None:
        for parent in self._parents.values():
            for folder in parent.glob(pattern):
                with suppress(OSError):  # The kernel refuses while it has a process.
                    if time.time() - folder.stat().st_mtime >= older_than_s:
                        folder.rmdir()


def _is_delegated(cgroup: Path) -> bool:
    """Return whether systemd has handed a version 2 cgroup over. Being able to write to it does not show that.

    The system's manager marks such a cgroup. A user's manager does not, so it has to be asked.
    """
    if {"user.delegate", "trusted.delegate"} & set(os.listxattr(cgroup)):
        return True
    if f"user@{os.getuid()}.service" not in cgroup.parts:
        return False
    command = ["systemctl", "--user", "show", "--property=Delegate", "--value", "--", cgroup.name]
    return subprocess.run(command, capture_output=True, text=True, timeout=_SYSTEMCTL_TIMEOUT_S).stdout == "yes\n"


def _take_over(own: Path) -> dict[str, Path]:
    """Prepare a delegated version 2 cgroup for children, and return it.

    Such a cgroup can have processes or limited children, but never both, so its processes are moved to a leaf.
    """
    parent = own.parent if own.name == _LEAF else own
    try:
        if not _is_delegated(parent):
            return {}
        (parent / _LEAF).mkdir(exist_ok=True)
        for pid in (parent / "cgroup.procs").read_text().split():
            with suppress(ProcessLookupError):
                (parent / _LEAF / "cgroup.procs").write_text(pid)
        offered = (parent / "cgroup.controllers").read_text().split()
        (parent / "cgroup.subtree_control").write_text(" ".join(f"+{kind}" for kind in _KINDS if kind in offered))
    except (OSError, subprocess.TimeoutExpired):
        return {}
    return {"": parent}
