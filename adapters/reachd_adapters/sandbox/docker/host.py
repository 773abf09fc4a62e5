"""One Docker host. The SDK blocks, so its calls run in threads; a container's stream runs on the event loop."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import docker
from docker.errors import APIError, DockerException, ImageNotFound

from reachd_adapters.contract import Check
from reachd_adapters.sandbox.docker import confinement, interpreter, podman, runtimes
from reachd_adapters.sandbox.docker.endpoint import THREADS, Endpoint
from reachd_adapters.sandbox.docker.stream import AttachStream
from reachd_adapters.sandbox.engine import (
    ABANDONED_AFTER_S,
    CONTROLLER_LABEL,
    PROFILE_LABEL,
    STORE_LABEL,
    ExitInfo,
    Listener,
    Owner,
    SandboxFailure,
    Traits,
    did_not_start,
    require_controls,
    too_slow,
)
from reachd_adapters.sandbox.measurement import read_findings
from reachd_adapters.sandbox.profile import MIB, Profile
from reachd_adapters.sandbox.settings import HostSettings

_MEMORY_LABEL = "reachd.memory-mb"

T = TypeVar("T")


class DockerHost:
    """An `Engine` on one Docker host. With no settings, that is the one that the `docker` command would use."""

    def __init__(self, settings: HostSettings | None, owner: Owner, timeout_s: float) -> None:
        self.endpoint = Endpoint(settings, owner.folder, timeout_s)
        self._owner = owner
        self._abandoned_after_s = max(ABANDONED_AFTER_S, 3 * timeout_s)  # To create, attach and start.
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="docker")
        self._api: docker.APIClient | None = None
        self._info: Mapping[str, Any] | None = None
        self._pythons: dict[str, str] = {}
        """The path of each image's Python, by the image's id."""
        self._finding_python = asyncio.Lock()

    async def call(self, work: Callable[[docker.APIClient], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._call, work)

    def _call(self, work: Callable[[docker.APIClient], T]) -> T:
        api = self._api = self._api or self.endpoint.connect()
        try:
            return work(api)
        except APIError as error:
            raise SandboxFailure("engine_refused", f"{self.endpoint} refused: {error.explanation}") from error
        except (DockerException, OSError) as error:
            self._api = self._info = None  # It may come back as another version, on another kernel.
            raise self.endpoint.unreachable(error) from error

    async def _read_info(self, *, afresh: bool = False) -> Mapping[str, Any]:
        info = self._info
        if afresh or not info:
            info = self._info = await self.call(lambda api: api.info())
        return info

    async def checks(self) -> Sequence[Check]:
        try:
            info = await self._read_info(afresh=True)
        except SandboxFailure as failure:
            return [Check("engine", False, failure.message)]
        version = f"{'served by Podman' if podman.is_podman(info) else 'version'} {info['ServerVersion']}"
        about = f"{self.endpoint}, {version}, cgroup v{info.get('CgroupVersion', 1)}"
        about += ", rootless" if "name=rootless" in (info.get("SecurityOptions") or ()) else ""
        return [Check("engine", True, about)]

    async def free_mb(self) -> int:
        """Return the host's memory, less the limits of every controller's sandboxes there."""
        running = await self.call(lambda api: api.containers(filters={"label": _MEMORY_LABEL}))
        total_mb: int = (await self._read_info())["MemTotal"] // MIB
        return total_mb - sum(int(each["Labels"][_MEMORY_LABEL]) for each in running)

    async def start(self, name: str, profile: Profile, listener: Listener) -> "Container":
        # Docker can be given a runtime, or have one changed, while it runs.
        info = await self._read_info(afresh=bool(profile.runtime))
        traits = runtimes.traits_of(info, profile)
        if is_podman := podman.is_podman(info):
            podman.require_usable_runtime(info, traits, name, profile)
        else:
            require_controls(name, profile, traits)
        image = await self.call(lambda api: self._find_image(api, name, profile))
        labels = self._owner.labels | {PROFILE_LABEL: name, _MEMORY_LABEL: str(profile.memory_mb)}
        config = confinement.container(profile, labels, (image.get("Config") or {}).get("Volumes") or ())
        if traits.kernel == runtimes.GVISOR:
            confinement.adapt_to_gvisor(config, profile)
        if is_podman:
            confinement.adapt_to_podman(config, (image.get("Config") or {}).get("Env") or ())
        python = config["Entrypoint"][0] = await self._find_python(image, config)
        container_id = await self.call(lambda api: api.create_container_from_config(config)["Id"])
        container = Container(self, container_id, traits, python)
        try:
            if is_podman:
                await container.start_on_podman(name, profile, config, listener)
            else:
                await container.start(name, listener)
        except BaseException:
            await container.destroy()
            raise
        return container

    async def _find_python(self, image: Mapping[str, Any], config: Mapping[str, Any]) -> str:
        async with self._finding_python:
            if image["Id"] not in self._pythons:
                self._pythons[image["Id"]] = await self.call(lambda api: interpreter.find_python(api, image, config))
        return self._pythons[image["Id"]]

    def _find_image(self, api: docker.APIClient, name: str, profile: Profile) -> dict[str, Any]:
        try:
            return dict(api.inspect_image(profile.image))
        except ImageNotFound:
            remedy = "reach images build" if profile.image.startswith("reachd-") else f"docker pull {profile.image}"
            message = f"Profile {name} needs the image {profile.image}, which {self.endpoint} lacks. Run `{remedy}`."
            raise SandboxFailure("image_missing", message) from None

    async def remove(self, container_id: str) -> None:
        with suppress(SandboxFailure):  # It is gone, or going, or its engine is.
            await self.call(lambda api: api.remove_container(container_id, v=True, force=True))

    async def remove_own(self) -> None:
        await self._remove_all({"label": f"{CONTROLLER_LABEL}={self._owner.controller_id}"}, float("inf"))

    async def remove_abandoned(self) -> None:
        stopped = {"label": f"{STORE_LABEL}={self._owner.store_id}", "status": ["created", "exited", "dead"]}
        await self._remove_all(stopped, time.time() - self._abandoned_after_s)

    async def _remove_all(self, filters: dict[str, Any], made_before: float) -> None:
        with suppress(SandboxFailure):
            for found in await self.call(lambda api: api.containers(all=True, filters=filters)):
                if found["Created"] < made_before:
                    await self.remove(found["Id"])

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)
        if self._api:
            self._api.close()


class Container:
    """The `Process` of one Docker sandbox."""

    def __init__(self, host: DockerHost, container_id: str, traits: Traits, python: str) -> None:
        self.traits = traits
        self._host = host
        self._id = container_id
        self._python = python
        self._created_at = int(time.time())
        self._transport: asyncio.Transport | None = None

    async def start(self, name: str, listener: Listener) -> None:
        endpoint, self._stream = self._host.endpoint, AttachStream(listener)
        attached = await self._host.call(lambda api: endpoint.attach(api, self._id))
        self._transport = await endpoint.open_stream(attached, self._stream)
        try:
            await self._host.call(lambda api: api.start(self._id))
        except SandboxFailure as failure:
            if remedy := interpreter.explain(failure.message, self._python):
                raise did_not_start(name, remedy) from failure
            raise

    async def start_on_podman(self, name: str, profile: Profile, config: Mapping[str, Any], listener: Listener) -> None:
        """Start the container, add our syscall list from inside, and measure its traits."""
        prelude, reader = await podman.prelude(), podman.ReportReader(listener)
        await self.start(name, reader)
        self.write(prelude)
        try:
            line = await asyncio.wait_for(reader.line, profile.start_timeout_s)
        except TimeoutError:
            raise did_not_start(name, too_slow("it was not ready", profile)) from None
        if line is None:
            raise did_not_start(name, (await self.exit_info()).stderr_tail or "its container was stopped")
        description = await self._host.call(lambda api: api.inspect_container(self._id))
        self.traits = podman.traits_of(read_findings(line, profile), description, config, profile)

    def write(self, data: bytes | memoryview) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)

    async def drain(self) -> None:
        await self._stream.drain()

    async def exit_info(self) -> ExitInfo:
        # The container has removed itself, so only the engine's event log remembers.
        def was_out_of_memory(api: docker.APIClient) -> bool:
            oom: dict[str, Any] = {"container": self._id, "event": "oom"}
            return bool(list(api.events(since=self._created_at, until=int(time.time()) + 1, filters=oom)))

        stderr_tail = self._stream.stderr_tail.decode(errors="replace").strip()
        stderr_tail = interpreter.explain(stderr_tail, self._python) or stderr_tail
        try:
            return ExitInfo(await self._host.call(was_out_of_memory), stderr_tail)
        except SandboxFailure as failure:
            return ExitInfo(False, failure.message)

    async def destroy(self) -> None:
        if self._transport:
            self._transport.abort()
        await self._host.remove(self._id)
