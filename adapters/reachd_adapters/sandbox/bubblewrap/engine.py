"""The bubblewrap engine. A sandbox is a child of the controller, and its stream is a socket in each direction.

Pipes would not do: uvloop closes a pipe's descriptor twice, and by the second time it may be another thread's.
"""

import asyncio
import itertools
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

import psutil

from reachd_adapters.contract import Check
from reachd_adapters.sandbox.bubblewrap import confinement
from reachd_adapters.sandbox.bubblewrap.cgroups import Cgroup, Delegation
from reachd_adapters.sandbox.engine import (
    ABANDONED_AFTER_S,
    HOSTS_KERNEL,
    STDERR_TAIL_BYTES,
    Drainable,
    ExitInfo,
    Listener,
    Owner,
    SandboxFailure,
    Strength,
    Traits,
    syscall_filter,
)
from reachd_adapters.sandbox.profile import BUILT_IN_IMAGES, IsolationControl, Profile
from reachd_adapters.sandbox.settings import EngineSettings
from reachd_images import bundle

_OLDEST = (0, 7)  # The first that caps a tmpfs.
_EXIT_TIMEOUT_S = 5
_NO_NAMESPACES = re.compile(r"bwrap: .*(namespace|[ug]id map|loopback)")
_HOW_TO_ALLOW = "Allow user namespaces: check the sysctl user.max_user_namespaces, and AppArmor's profile for bwrap."
_ENTER_CGROUPS = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'


class Bubblewrap:
    """An `Engine` that starts each sandbox with `bwrap`."""

    def __init__(self, settings: EngineSettings, owner: Owner) -> None:
        self._roots = {image: owner.folder / folder for image, folder in settings.roots.items()}
        self._private_paths = [owner.folder, *owner.private_paths]
        self._prefix = f"reachd-{owner.controller_id}-"
        self._numbers = itertools.count()
        self._version = ""

    @cached_property
    def _delegation(self) -> Delegation:
        return Delegation()

    async def _require_program(self) -> None:
        if self._version:
            return
        if not shutil.which("bwrap"):
            raise SandboxFailure("engine_unavailable", "bwrap is not on the path. Install the package bubblewrap.")
        output = await asyncio.to_thread(subprocess.run, ["bwrap", "--version"], capture_output=True, text=True)
        version = output.stdout.strip().rpartition(" ")[2]
        if tuple(int(part) for part in version.split(".") if part.isdigit()) < _OLDEST:
            raise SandboxFailure("engine_unavailable", f"bubblewrap {version} is too old. Install 0.7 or later.")
        self._version = version

    async def checks(self) -> Sequence[Check]:
        try:
            await self._require_program()
        except SandboxFailure as failure:
            return [Check("engine", False, failure.message)]
        return [Check("engine", True, f"bubblewrap {self._version}, {self._delegation}")]

    def _root(self, name: str, image: str) -> Path:
        if image not in self._roots and image not in BUILT_IN_IMAGES:
            message = f"bubblewrap runs no images. For profile {name}, unpack {image} and name it under engine.roots."
            raise SandboxFailure("image_missing", message)
        root = self._roots.get(image, confinement.HOST).resolve()
        if not any(os.path.lexists(f"{root}{folder}/python3") for folder in confinement.PATH.split(":")):
            raise SandboxFailure("image_missing", f"Profile {name} needs {root / 'usr/bin/python3'}, which is missing.")
        for path in map(Path.resolve, self._private_paths):
            if confinement.shows(root, path):
                message = f"Scripts of profile {name} could read {path}, with the controller's keys or data."
                raise SandboxFailure("engine_refused", f"{message} Move that folder or file.")
        return root

    async def start(self, name: str, profile: Profile, listener: Listener) -> "BubblewrapProcess":
        await self._require_program()
        if profile.runtime:
            raise SandboxFailure("runtime_missing", f"bubblewrap has no runtimes. Remove `runtime` from {name}.")
        root, program = self._root(name, profile.image), await syscall_filter()
        try:
            cgroup = await asyncio.to_thread(self._delegation.make, f"{self._prefix}{next(self._numbers)}", profile)
        except OSError as error:
            raise SandboxFailure("engine_refused", f"Cannot make a cgroup for a sandbox: {error}.") from error
        process = BubblewrapProcess(cgroup, _traits(cgroup, root))
        try:
            await process.start(profile, root, program, listener)
        except OSError as error:
            await process.destroy()
            raise SandboxFailure("engine_refused", f"Cannot start a sandbox of profile {name}: {error}.") from error
        except BaseException:
            await process.destroy()
            raise
        return process

    async def remove_own(self) -> None:
        self._delegation.remove_empty(f"{self._prefix}*")

    async def remove_abandoned(self) -> None:
        self._delegation.remove_empty("reachd-*", ABANDONED_AFTER_S)

    async def close(self) -> None:
        await self.remove_own()


def _traits(cgroup: Cgroup, root: Path) -> Traits:
    without = {
        "memory": (IsolationControl.MEMORY, Strength.BEST_EFFORT, "no cgroup, so each process has the limit to itself"),
        "swap": (IsolationControl.SWAP, Strength.ABSENT, "no cgroup"),
        "cpu": (IsolationControl.CPU, Strength.ABSENT, "no cgroup"),
        "pids": (IsolationControl.PROCESSES, Strength.BEST_EFFORT, "no cgroup, only an rlimit"),
    }
    weak = [weakness for kind, weakness in without.items() if kind not in cgroup.limited]
    if root == confinement.HOST:
        weak.append((IsolationControl.HOST_FILES, Strength.ABSENT, "scripts can read this machine's /usr"))
    return Traits.enforced_except(weak, HOSTS_KERNEL, survives_out_of_memory="memory" in cgroup.limited)


class BubblewrapProcess(asyncio.Protocol):
    """The `Process` of one bubblewrap sandbox."""

    def __init__(self, cgroup: Cgroup, traits: Traits) -> None:
        self.traits = traits
        self._cgroup = cgroup
        self._process: subprocess.Popen[bytes] | None = None
        self._input_protocol = Drainable()
        self._input: asyncio.Transport | None = None
        self._output: asyncio.Transport | None = None

    async def start(self, profile: Profile, root: Path, program: bytes, listener: Listener) -> None:
        self._listener = listener
        with ExitStack() as stack:
            self._input, stdin = await _connected(stack, self._input_protocol)
            self._output, stdout = await _connected(stack, self)
            self._process = self._spawn(profile, root, program, stdin, stdout)
        self.write(
            bundle.pack_prelude({"rlimits": confinement.rlimits(profile, self._cgroup.limited), "check_python": True})
        )

    def _spawn(self, profile: Profile, root: Path, program: bytes, stdin: int, stdout: int) -> subprocess.Popen[bytes]:
        """Start `bwrap`. Never call this in a worker thread, since the sandbox dies with the thread that started it."""
        with ExitStack() as stack:
            filter_fd = _in_memory(stack, program)
            file_fds = {path: _in_memory(stack, text.encode()) for path, text in confinement.MADE_FILES.items()}
            command = confinement.command(profile, root, self._cgroup.folders, filter_fd, file_fds)
            return subprocess.Popen(
                ["/bin/sh", "-c", _ENTER_CGROUPS, "sandbox", *set(self._cgroup.folders.values()), "--", *command],
                bufsize=0,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                pass_fds=[filter_fd, *file_fds.values()],
                env={"PATH": os.environ.get("PATH", os.defpath)},
                cwd="/",
                start_new_session=True,
            )

    def data_received(self, data: bytes) -> None:
        self._listener.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._listener.stream_ended()

    def write(self, data: bytes | memoryview) -> None:
        if self._input and not self._input.is_closing():
            self._input.write(data)

    async def drain(self) -> None:
        await self._input_protocol.drain()

    async def exit_info(self) -> ExitInfo:
        output = b""
        if self._process and self._process.stderr and not self._process.stderr.closed:
            os.set_blocking(self._process.stderr.fileno(), False)
            output = self._process.stderr.read(65536) or b""
        stderr_tail = output[-STDERR_TAIL_BYTES:].decode(errors="replace").strip()
        if _NO_NAMESPACES.match(stderr_tail):
            stderr_tail = f"{stderr_tail.rstrip('.')}. {_HOW_TO_ALLOW}"
        return ExitInfo(self._cgroup.met_its_memory_limit(), stderr_tail)

    async def destroy(self) -> None:
        if self._input and not self._input.is_closing():
            self._input.abort()
        if self._output:
            self._output.close()
        await asyncio.to_thread(self._end)

    def _end(self) -> None:
        """Kills the sandbox's PID 1. The kernel then kills the rest, and only after that does bwrap exit."""
        if process := self._process:
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children():
                    child.kill()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_TIMEOUT_S)
            process.kill()
            process.wait()
            if process.stderr:
                process.stderr.close()
        self._cgroup.remove()


async def _connected(stack: ExitStack, protocol: asyncio.Protocol) -> tuple[asyncio.Transport, int]:
    """Make a socket pair. Return our end as a transport, and the sandbox's descriptor, which `stack` closes."""
    ours, theirs = socket.socketpair()
    stack.enter_context(theirs)
    transport, _ = await asyncio.get_running_loop().create_unix_connection(lambda: protocol, sock=ours)
    return transport, theirs.fileno()


def _in_memory(stack: ExitStack, content: bytes) -> int:
    stack.callback(os.close, descriptor := os.memfd_create("sandbox"))
    os.pwrite(descriptor, content, 0)
    return descriptor
