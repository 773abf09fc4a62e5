"""Makes the engine that the configuration names. Only that one's libraries are imported."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from reachd_adapters.contract import Check
from reachd_adapters.platforms import HAS_LINUX_KERNEL
from reachd_adapters.sandbox.engine import Engine, Listener, Owner, Process, SandboxFailure
from reachd_adapters.sandbox.profile import Profile
from reachd_adapters.sandbox.settings import EngineSettings


class MemoryWatch(Protocol):
    """A repeated measurement of an engine's free memory, which is None if the engine has the controller's."""

    free_bytes: int | None

    def close(self) -> None: ...


def open_engine(settings: EngineSettings, owner: Owner) -> Engine:
    """Return the configured engine. This does no I/O, since an engine that is down now may be up when needed."""
    if settings.kind != "docker" and not HAS_LINUX_KERNEL:  # Kubernetes needs libseccomp, to compile the syscall list.
        return _Unavailable(f"The {settings.kind} engine needs a controller on Linux, so use Docker on this machine.")
    if settings.kind == "bubblewrap":
        from reachd_adapters.sandbox.bubblewrap.engine import Bubblewrap

        return Bubblewrap(settings, owner)
    if settings.kind == "kubernetes":
        from reachd_adapters.sandbox.kubernetes.engine import Kubernetes

        return Kubernetes(settings, owner)

    from reachd_adapters.sandbox.docker.host import DockerHost
    from reachd_adapters.sandbox.docker.hosts import DockerHosts

    if settings.hosts:
        return DockerHosts(settings.hosts, owner, settings.timeout_s)
    return DockerHost(None, owner, settings.timeout_s)


def watch_engine_memory(settings: EngineSettings) -> MemoryWatch | None:
    """Start to measure the engine's memory, if it is one that may be in a virtual machine."""
    if not _may_be_in_a_vm(settings):
        return None
    from reachd_adapters.sandbox.docker.memory import EngineMemory

    return EngineMemory()


def measure_engine_memory(settings: EngineSettings) -> int | None:
    """Return the free memory of an engine that is in a virtual machine and answers, or else None. This blocks."""
    if _may_be_in_a_vm(settings):
        from reachd_adapters.sandbox.docker.memory import measure_free_bytes

        with suppress(SandboxFailure):
            return measure_free_bytes()
    return None


def _may_be_in_a_vm(settings: EngineSettings) -> bool:
    return settings.kind == "docker" and settings.is_local


class _Unavailable:
    """An `Engine` that cannot work on this platform, and says so."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    async def checks(self) -> Sequence[Check]:
        return [Check("engine", False, self._reason)]

    async def start(self, name: str, profile: Profile, listener: Listener) -> Process:
        raise SandboxFailure("engine_unavailable", self._reason)

    async def remove_own(self) -> None:
        """Do nothing, since nothing was started."""

    remove_abandoned = close = remove_own
