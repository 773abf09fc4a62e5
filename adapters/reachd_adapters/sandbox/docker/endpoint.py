"""Connects to a Docker host: through the SDK for calls, and on the event loop for a container's stream."""

import asyncio
import math
import os
import socket
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import docker
from docker.context import ContextAPI
from docker.context.config import get_current_context_name
from docker.errors import DockerException
from docker.tls import TLSConfig

from reachd_adapters.sandbox.engine import SandboxFailure
from reachd_adapters.sandbox.settings import EngineSettings, HostSettings

THREADS = 8
_DEFAULT_TIMEOUT_S = EngineSettings().timeout_s
_STREAMS = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}


def connect(timeout_s: float = _DEFAULT_TIMEOUT_S) -> docker.DockerClient:
    """Return a client for the engine that the `docker` command would use, or raise `SandboxFailure`."""
    if name := _context_name():
        _require_context(name)
    try:
        return docker.from_env(version="auto", timeout=math.ceil(timeout_s), max_pool_size=2 * THREADS)
    except (DockerException, OSError) as error:
        raise Endpoint(None, Path(), timeout_s).unreachable(error) from error


def _context_name() -> str | None:
    """Return the name of the Docker context in use, as Docker Desktop, Colima and rootless Docker each set one."""
    if os.environ.get("DOCKER_HOST"):
        return None
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    return name if name and name != "default" else None


def _require_context(name: str) -> None:
    """Refuse a context that cannot be loaded. The SDK would use the default socket, which may be another engine's."""
    with suppress(Exception):  # For a damaged context it raises `Exception` itself.
        if (context := ContextAPI.get_context(name)) and context.Host:
            return
    message = f"The Docker context {name} is missing or damaged. Choose another with `docker context use`."
    raise SandboxFailure("engine_unavailable", message)


class _DirectClient(docker.APIClient):
    def merge_environment_settings(self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        """Ignore the environment, or `REQUESTS_CA_BUNDLE` would replace the host's own authority."""
        return {"proxies": {}, "stream": stream, "verify": self.verify, "cert": self.cert}


class Endpoint:
    """The address and the TLS files of one Docker host."""

    def __init__(self, settings: HostSettings | None, folder: Path, timeout_s: float = _DEFAULT_TIMEOUT_S) -> None:
        self._timeout_s = timeout_s
        self._url = settings.url if settings else None
        tls = settings.tls if settings else None
        self._tls_files = [str(folder / name) for name in (tls.ca, tls.certificate, tls.key)] if tls else None

    def __str__(self) -> str:
        return f"Docker at {self._url}" if self._url else "Docker"

    def connect(self) -> docker.APIClient:
        if not self._url:
            return connect(self._timeout_s).api
        if missing := [name for name in self._tls_files or () if not os.path.isfile(name)]:
            message = f"{self} needs {', '.join(missing)}, which cannot be found. Check its `tls` under engine.hosts."
            raise SandboxFailure("engine_unavailable", message)
        try:
            tls: TLSConfig | bool = False
            if self._tls_files:
                ca, certificate, key = self._tls_files
                tls = TLSConfig((certificate, key), ca, verify=True)
            return _DirectClient(self._url, "auto", math.ceil(self._timeout_s), tls, max_pool_size=2 * THREADS)
        except (DockerException, OSError) as error:
            raise self.unreachable(error) from error

    def unreachable(self, error: BaseException) -> SandboxFailure:
        while not isinstance(error, TimeoutError) and (cause := error.__cause__ or error.__context__):
            error = cause
        if isinstance(error, TimeoutError):
            message = f"{self} did not answer within {self._timeout_s:g} s. If it is only slow, raise engine.timeout_s."
            return SandboxFailure("engine_unavailable", message)
        source = f"the Docker context {name}" if (name := _context_name()) else "DOCKER_HOST"
        what = "its entry under engine.hosts" if self._url else f"{source} and that this user may open its socket"
        reason = getattr(error, "strerror", None) or str(error) or "no answer"
        return SandboxFailure("engine_unavailable", f"Cannot reach {self} ({reason}). Start it, and check {what}.")

    def attach(self, api: docker.APIClient, container_id: str) -> socket.socket | str:
        """Attach to a container, and return the socket.

        This blocks. An open TLS connection cannot be handed to the event loop, so with TLS this returns only the path
        for `open_stream` to request.
        """
        if self._tls_files:
            return f"/v{api.api_version}/containers/{container_id}/attach?{urlencode(_STREAMS)}"
        attached: Any = api.attach_socket(container_id, _STREAMS)
        try:
            plain = getattr(attached, "_sock", None)
            if not isinstance(plain, socket.socket) or isinstance(plain, ssl.SSLSocket):
                raise SandboxFailure(
                    "engine_refused",
                    "Docker's address must be a Unix socket. Name others in engine.hosts.",
                )
            return socket.fromfd(plain.fileno(), plain.family, plain.type)
        finally:
            attached._response.close()

    async def open_stream(self, attached: socket.socket | str, stream: asyncio.Protocol) -> asyncio.Transport:
        """Connect what `attach` returned to a protocol on the event loop."""
        if isinstance(attached, socket.socket):
            return (await asyncio.get_running_loop().create_connection(lambda: stream, sock=attached))[0]
        try:
            async with asyncio.timeout(self._timeout_s):
                transport = await self._upgrade(attached)
        except OSError as error:
            raise self.unreachable(error) from error
        transport.set_protocol(stream)
        return transport

    async def _upgrade(self, path: str) -> asyncio.Transport:
        """Attach over TLS. The container has not started, so nothing follows the head of the answer."""
        assert self._url
        assert self._tls_files
        place, (ca, certificate, key) = urlsplit(self._url), self._tls_files
        context = ssl.create_default_context(cafile=ca)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Docker's own guide makes certificates that fail it.
        context.load_cert_chain(certificate, key)
        loop, answer = asyncio.get_running_loop(), asyncio.StreamReader()
        transport, _ = await loop.create_connection(
            lambda: asyncio.StreamReaderProtocol(answer), place.hostname or "", place.port or 0, ssl=context
        )
        try:
            head = f"POST {path} HTTP/1.1\r\nHost: {place.netloc}\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"
            transport.write(head.encode())
            status = await answer.readline()
            if status.split()[1:2] != [b"101"]:
                raise ConnectionError(f"it answered {status.decode(errors='replace').strip()!r} to an attach")
            while (await answer.readline()).strip():
                pass
        except BaseException:
            transport.abort()
            raise
        return transport
