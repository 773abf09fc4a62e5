"""The interface of a sandbox engine, which starts a confined process with a byte stream and destroys it."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol, Self

from reachd_adapters.contract import Check, Failure
from reachd_adapters.platforms import HAS_LINUX_KERNEL
from reachd_adapters.sandbox.profile import IsolationControl, Profile
from reachd_images import seccomp

CONTROLLER_LABEL = "reachd.controller"
STORE_LABEL = "reachd.store"
PROFILE_LABEL = "reachd.profile"
HOSTS_KERNEL = "the host's kernel"
ABANDONED_AFTER_S = 120
STDERR_TAIL_BYTES = 1000


@dataclass(frozen=True)
class Owner:
    """The controller and the installation that an engine starts sandboxes for."""

    controller_id: str
    store_id: str
    folder: Path
    """The folder of the configuration, to which its paths are relative."""
    private_paths: Sequence[Path] = ()
    """The controller's other files and folders, which no sandbox may see either."""

    @property
    def labels(self) -> dict[str, str]:
        return {CONTROLLER_LABEL: self.controller_id, STORE_LABEL: self.store_id}


class Strength(StrEnum):
    """How well an engine enforces one isolation control."""

    ENFORCED = "enforced"
    BEST_EFFORT = "best effort"
    ABSENT = "absent"


Weakness = tuple[IsolationControl, Strength, str]


@dataclass(frozen=True)
class Traits:
    """The isolation that an engine really gives one sandbox."""

    kernel: str
    controls: Mapping[IsolationControl, Strength]
    survives_out_of_memory: bool
    """Whether running out of memory ends one job, and not the whole sandbox."""
    reasons: Mapping[IsolationControl, str] = field(default_factory=dict)
    limits_file_count: bool = False
    """Whether each writable mount holds a fixed number of files. Otherwise only the memory limit bounds them."""

    @classmethod
    def enforced_except(cls, weak: Sequence[Weakness], kernel: str, *, survives_out_of_memory: bool) -> Self:
        """Return traits in which every isolation control is enforced, except for those in `weak`."""
        controls = dict.fromkeys(IsolationControl, Strength.ENFORCED) | {
            control: strength for control, strength, _ in weak
        }
        return cls(kernel, controls, survives_out_of_memory, {control: reason for control, _, reason in weak})

    @property
    def weak(self) -> list[IsolationControl]:
        """The isolation controls that are not fully enforced."""
        return [control for control in IsolationControl if self.controls[control] is not Strength.ENFORCED]

    def reason(self, control: IsolationControl) -> str:
        return f" ({self.reasons[control]})" if control in self.reasons else ""

    def __str__(self) -> str:
        weak = [f"{control} {self.controls[control]}{self.reason(control)}" for control in self.weak]
        controls = (
            f"isolation controls: {', '.join(weak)}" if weak else "our syscall list and every other control enforced"
        )
        outcome = "survives" if self.survives_out_of_memory else "is lost to"
        files = "" if self.limits_file_count else "; the number of files is bounded only by memory"
        return f"{self.kernel}; {controls}; a workspace {outcome} an out-of-memory kill{files}"


class SandboxFailure(Failure):
    """A sandbox could not start, or was lost.

    Nothing that a job does outlasts its sandbox, so there is no doubt about effects.
    """

    def __init__(self, code: str, message: str) -> None:
        # A job can wreck its own sandbox. An engine in trouble also fails to start them, and is blamed for that.
        callers_fault = code in ("sandbox_lost", "language_missing")
        super().__init__(code, message, may_have_happened=False, callers_fault=callers_fault)


@dataclass(frozen=True)
class ExitInfo:
    """What an engine knows about why a sandbox ended."""

    out_of_memory: bool
    stderr_tail: str


class Listener(Protocol):
    """The receiver of a sandbox's standard output."""

    def data_received(self, data: bytes) -> None: ...

    def stream_ended(self) -> None: ...


class Drainable(asyncio.Protocol):
    """The protocol of a transport that a `Process` writes to."""

    def __init__(self) -> None:
        self._has_room = asyncio.Event()
        self._has_room.set()

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._has_room.set()

    async def drain(self) -> None:
        await self._has_room.wait()


class Process(Protocol):
    """One running sandbox, as its engine provides it."""

    traits: Traits

    def write(self, data: bytes | memoryview) -> None: ...

    async def drain(self) -> None:
        """Wait until little of what was written is still unsent, or the stream has ended."""

    async def exit_info(self) -> ExitInfo:
        """Return why the stream ended, as far as the engine knows."""

    async def destroy(self) -> None:
        """Kill the sandbox, and remove what is left of it. This never raises."""


class Engine(Protocol):
    """A way to start sandboxes, such as Docker."""

    async def checks(self) -> Sequence[Check]:
        """Return a line of `reach doctor` for each place where the engine starts sandboxes."""

    async def start(self, name: str, profile: Profile, listener: Listener) -> Process:
        """Start a sandbox that runs the runner's loader, or raise `SandboxFailure`."""

    async def remove_own(self) -> None:
        """Remove all that was started under this controller's id. Never raises."""

    async def remove_abandoned(self) -> None:
        """Remove what is left of sandboxes that no longer run, as after a power cut. Never raises."""

    async def close(self) -> None: ...


def require_controls(name: str, profile: Profile, traits: Traits) -> None:
    """Raise `lock_missing` if an isolation control is neither enforced nor waived by the profile."""
    if missing := [control for control in traits.weak if control not in profile.waive]:
        subject = f"The runtime {profile.runtime}" if profile.runtime else "This engine"
        reasons = ", ".join(f"{control}{traits.reason(control)}" for control in missing)
        remedy = "Accept that" if profile.runtime else "Fix that, or accept the risk"
        waiver = f"`waive: [{', '.join(dict.fromkeys([*profile.waive, *missing]))}]`"
        raise SandboxFailure(
            "lock_missing",
            f"{subject} does not enforce these controls: {reasons}. {remedy} with {waiver} in profile {name}.",
        )


def did_not_start(name: str, cause: str) -> SandboxFailure:
    return SandboxFailure("sandbox_broken", f"A sandbox of profile {name} did not start: {cause}")


def too_slow(what_happened: str, profile: Profile) -> str:
    """Return the cause and the remedy for a sandbox that has taken longer than its `start_timeout_s`."""
    return f"{what_happened} within {profile.start_timeout_s:g} s. On a slow host, raise the profile's start_timeout_s."


async def syscall_filter() -> bytes:
    if not HAS_LINUX_KERNEL:
        message = "This engine needs libseccomp and so a controller on Linux; use Docker Desktop or Colima here."
        raise SandboxFailure("engine_unavailable", message)
    try:
        return await asyncio.to_thread(seccomp.program)
    except (RuntimeError, OSError) as error:
        message = f"Cannot compile the syscall list ({error}). Install the package libseccomp2."
        raise SandboxFailure("engine_unavailable", message) from error
