"""What differs when Podman answers Docker's API.

Podman takes a syscall list only as a path on its own machine, which a controller in a container, or with a private
/tmp, cannot write. So the container starts under Podman's default list, and the prelude adds ours from inside, before
the runner is sent. Podman's `/info` denies limits that it enforces, so the prelude also reads the cgroup's own files.
"""

import asyncio
import re
from collections.abc import Mapping
from typing import Any

from reachd_adapters.sandbox.engine import HOSTS_KERNEL, Listener, SandboxFailure, Strength, Traits, syscall_filter
from reachd_adapters.sandbox.measurement import CGROUP_FILES, Findings
from reachd_adapters.sandbox.profile import RLIMITS, IsolationControl, Profile
from reachd_images import bundle

_MAX_REPORT_BYTES = 64 * 1024
_OWN_MOUNTS = re.compile(
    r"/|/(proc|sys)(/.*)?|/dev(/(pts|mqueue|shm|null|zero|full|tty|random|urandom))?"
    r"|/etc/(hosts|hostname|resolv\.conf|passwd|group)|/run/(\.containerenv|secrets)"
)
_OWN_HOST_NAMES = re.compile(r"localhost.*|ip6-.*|sandbox|host\.(containers|docker)\.internal")


def is_podman(info: Mapping[str, Any]) -> bool:
    return "BuildahVersion" in info


def require_usable_runtime(info: Mapping[str, Any], declared: Traits, name: str, profile: Profile) -> None:
    """Refuse a runtime that Podman would silently replace with its default, or inside which nothing can be measured."""
    default = info.get("DefaultRuntime")
    if profile.runtime and profile.runtime != default:
        message = f"Podman's API cannot choose the runtime {profile.runtime}, which profile {name} names."
        raise SandboxFailure("runtime_missing", f"{message} Use Docker for it, or remove `runtime`.")
    if declared.kernel != HOSTS_KERNEL:
        message = f"Podman's default runtime is {default}, whose isolation cannot be measured."
        raise SandboxFailure("runtime_missing", f"{message} Choose crun or runc in containers.conf.")


async def prelude() -> bytes:
    """Return the prelude that adds our syscall list, sets the rlimits, and reports what it finds."""
    survey = {"cgroup_files": CGROUP_FILES, "canary": None, "timeout_s": 0}
    return bundle.pack_prelude({"rlimits": RLIMITS, "filter": await syscall_filter(), "survey": survey})


def traits_of(found: Findings, container: Mapping[str, Any], config: Mapping[str, Any], profile: Profile) -> Traits:
    """Return a container's traits, from its prelude's findings, Podman's description of it and what was asked for."""
    weak = list(found.weaknesses(profile))
    if not found.limits_processes(profile):
        weak.append((IsolationControl.PROCESSES, Strength.ABSENT, "the sandbox's cgroup has no such limit"))
    added = [it for it in found.mounts if it not in config["HostConfig"]["Tmpfs"] and not _OWN_MOUNTS.fullmatch(it)]
    added += [mount["Destination"] for mount in container.get("Mounts") or () if mount["Type"] != "tmpfs"]
    added += [device["PathInContainer"] for device in container["HostConfig"].get("Devices") or ()]
    if added:
        weak.append(
            (IsolationControl.HOST_FILES, Strength.ABSENT, f"containers.conf adds {', '.join(dict.fromkeys(added))}")
        )
    elif any(not _OWN_HOST_NAMES.fullmatch(it) and it != container["Name"].lstrip("/") for it in found.host_names):
        reason = 'Podman copies the host\'s /etc/hosts; set base_hosts_file = "none" in containers.conf'
        weak.append((IsolationControl.HOST_FILES, Strength.BEST_EFFORT, reason))
    return Traits.enforced_except(weak, HOSTS_KERNEL, survives_out_of_memory=found.survives_out_of_memory)


class ReportReader:
    """Takes the prelude's one line from a container's output, and passes all that follows to the listener."""

    def __init__(self, listener: Listener) -> None:
        self.line: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        """The report, or None if the container ended without one."""
        self._listener = listener
        self._received = b""

    def data_received(self, data: bytes) -> None:
        if self.line.done():
            self._listener.data_received(data)
            return
        self._received += data
        if b"\n" in data or len(self._received) > _MAX_REPORT_BYTES:
            self.line.set_result(self._received)

    def stream_ended(self) -> None:
        if not self.line.done():
            self.line.set_result(None)
        self._listener.stream_ended()
