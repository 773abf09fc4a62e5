"""Several Docker hosts as one engine. A sandbox goes to the one with the most free memory that can start it."""

import asyncio
from collections import Counter
from collections.abc import Sequence

import structlog

from reachd_adapters.contract import Check
from reachd_adapters.sandbox.docker.host import Container, DockerHost
from reachd_adapters.sandbox.engine import Listener, Owner, SandboxFailure
from reachd_adapters.sandbox.profile import Profile
from reachd_adapters.sandbox.settings import HostSettings

_SURVEY_TIMEOUT_S = 2.0  # How long to wait for a slow host's free memory, if another can serve.
_log = structlog.get_logger()


class DockerHosts:
    """An `Engine` that spreads sandboxes over several Docker hosts."""

    def __init__(self, settings: Sequence[HostSettings], owner: Owner, timeout_s: float) -> None:
        self._hosts = [DockerHost(each, owner, timeout_s) for each in settings]
        self._starting_mb = Counter[DockerHost]()
        self._surveys: dict[DockerHost, asyncio.Task[int | SandboxFailure]] = {}
        self._slow: set[DockerHost] = set()
        self._down: set[DockerHost] = set()

    async def checks(self) -> Sequence[Check]:
        return [check for checks in await asyncio.gather(*(host.checks() for host in self._hosts)) for check in checks]

    async def start(self, name: str, profile: Profile, listener: Listener) -> Container:
        answers = await self._survey()
        free_mb = {host: answer for host, answer in answers.items() if isinstance(answer, int)}
        failures = []
        for host in sorted(free_mb, key=lambda host: self._starting_mb[host] - free_mb[host]):
            held = _DeferredListener(listener)
            self._starting_mb[host] += profile.memory_mb
            try:
                container = await host.start(name, profile, held)
            except SandboxFailure as failure:
                failures.append(failure)
            else:
                held.release()
                return container
            finally:
                self._starting_mb[host] -= profile.memory_mb
        failures += [answer for answer in answers.values() if isinstance(answer, SandboxFailure)]
        raise SandboxFailure(failures[0].code, " ".join(dict.fromkeys(failure.message for failure in failures)))

    async def _survey(self) -> dict[DockerHost, int | SandboxFailure]:
        """Return each host's free memory, or its failure.

        A host that hangs has only one request open at a time, and is waited for again only if no other can serve.
        """
        for host in self._hosts:
            if host not in self._surveys or self._surveys[host].done():
                self._surveys[host] = asyncio.create_task(self._ask(host))
        surveys = dict(self._surveys)
        if of_fast_hosts := [survey for host, survey in surveys.items() if host not in self._slow]:
            await asyncio.wait(of_fast_hosts, timeout=_SURVEY_TIMEOUT_S)
        while True:
            answers = {host: survey.result() for host, survey in surveys.items() if survey.done()}
            late = surveys.keys() - answers.keys()
            if not late or any(isinstance(answer, int) for answer in answers.values()):
                self._slow |= late
                return answers
            await asyncio.wait([surveys[host] for host in late], return_when=asyncio.FIRST_COMPLETED)

    async def _ask(self, host: DockerHost) -> int | SandboxFailure:
        try:
            free_mb = await host.free_mb()
        except SandboxFailure as failure:
            if host not in self._down:
                _log.warning("a Docker host is passed over", cause=failure.message)
            self._down.add(host)
            return failure
        self._down.discard(host)
        self._slow.discard(host)
        return free_mb

    async def remove_own(self) -> None:
        await asyncio.gather(*(host.remove_own() for host in self._hosts))

    async def remove_abandoned(self) -> None:
        await asyncio.gather(*(host.remove_abandoned() for host in self._hosts))

    async def close(self) -> None:
        for survey in self._surveys.values():
            survey.cancel()
        await asyncio.gather(*(host.close() for host in self._hosts))


class _DeferredListener:
    """Keeps the end of a container's stream from the listener, for as long as another host may yet be tried."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._is_released = self._has_ended = False

    def data_received(self, data: bytes) -> None:
        self._listener.data_received(data)

    def stream_ended(self) -> None:
        self._has_ended = True
        if self._is_released:
            self._listener.stream_ended()

    def release(self) -> None:
        self._is_released = True
        if self._has_ended:
            self._listener.stream_ended()
