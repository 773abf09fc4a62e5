"""One namespace of a cluster's API. The client library finds the address and the credentials."""

import asyncio
import importlib
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from reachd_adapters.sandbox.engine import SandboxFailure
from reachd_adapters.sandbox.settings import EngineSettings

_CREDENTIALS_S = 30.0
_HEARTBEAT_S = 30
_STREAMS = {"stdin": "true", "stdout": "true", "stderr": "true"}
_HOW_TO_INSTALL = "The Kubernetes client is not installed. Run: pip install 'reachd[kubernetes]'"


class Gone(SandboxFailure):
    """The object that was asked for does not exist in the cluster."""


class Cluster:
    """A client for the pods and the network policies of one namespace."""

    def __init__(self, settings: EngineSettings, folder: Path) -> None:
        self._timeout_s = settings.timeout_s
        self.pods = f"/api/v1/namespaces/{settings.namespace}/pods"
        self.network_policies = f"/apis/networking.k8s.io/v1/namespaces/{settings.namespace}/networkpolicies"
        self._context = settings.context
        self._kubeconfig = settings.kubeconfig and str(folder / settings.kubeconfig)
        self._loading = asyncio.Lock()
        self._configuration: Any = None
        self._sessions: list[aiohttp.ClientSession] = []  # The last is current. The others may still carry streams.
        self._tls: object = None

    async def call(self, method: str, path: str, body: object = None, **query: str) -> Any:
        """Make a request, and return its JSON or raise `SandboxFailure`. After a 401, reload the credentials once."""
        try:
            return await self._call(method, path, body, query)
        except PermissionError:
            self._configuration = None  # A token from a plugin lasts minutes.
        try:
            return await self._call(method, path, body, query)
        except PermissionError:
            raise SandboxFailure(
                "engine_refused", "The cluster does not accept the controller's credentials."
            ) from None

    async def _call(self, method: str, path: str, body: object, query: dict[str, str]) -> Any:
        async with (
            self._reaching() as (session, host, options),
            session.request(method, host + path, json=body, params=query, **options) as response,
        ):
            answer = None if response.status == 401 else await _answer_in(response)
        if answer is None:
            raise PermissionError
        if not response.ok:
            kind = Gone if response.status == 404 else SandboxFailure
            raise kind("engine_refused", f"The cluster refused: {answer.get('message') or response.reason}")
        return answer

    async def execute(self, pod: str, container: str, command: Sequence[str]) -> aiohttp.ClientWebSocketResponse:
        """Start a command in a running container, and return the socket that carries its standard streams."""
        query = [*_STREAMS.items(), ("container", container), *(("command", word) for word in command)]
        async with self._reaching() as (session, host, options):
            url, protocols = f"{host}{self.pods}/{pod}/exec", ["v4.channel.k8s.io"]
            try:
                socket: aiohttp.ClientWebSocketResponse = await session.ws_connect(
                    url, params=query, protocols=protocols, heartbeat=_HEARTBEAT_S, **options
                )
            except aiohttp.WSServerHandshakeError as error:
                remedy = " Grant get and create on pods/exec." if error.status == 403 else ""
                message = f"The cluster answered {error.status} to an exec.{remedy}"
                raise SandboxFailure("engine_refused", message) from error
            return socket

    @asynccontextmanager
    async def _reaching(self) -> AsyncIterator[tuple[aiohttp.ClientSession, str, dict[str, Any]]]:
        configuration = await self._configured()
        try:
            async with asyncio.timeout(self._timeout_s):
                logins = (await configuration.auth_settings()).values()
                options = {
                    "headers": {login["key"]: login["value"] for login in logins if login["value"]},
                    "server_hostname": configuration.tls_server_name,
                    "proxy": configuration.proxy,
                }
                yield self._sessions[-1], configuration.host, options
        except TimeoutError as error:
            message = f"The cluster at {configuration.host} did not answer within {self._timeout_s:g} s."
            raise SandboxFailure("engine_unavailable", f"{message} If it is slow, raise engine.timeout_s.") from error
        except (aiohttp.ClientError, OSError) as error:
            message = f"Cannot reach the cluster at {configuration.host} ({str(error) or 'no answer'})."
            raise SandboxFailure("engine_unavailable", message) from error

    async def _configured(self) -> Any:
        try:
            async with asyncio.timeout(_CREDENTIALS_S), self._loading:
                self._configuration = self._configuration or await self._load()
                return self._configuration
        except TimeoutError:
            reason = f"it gave no credentials in {_CREDENTIALS_S:g} s; its `exec` plugin may be waiting for a login"
            raise self._unusable(reason) from None

    async def _load(self) -> Any:
        try:
            await asyncio.to_thread(importlib.import_module, "kubernetes_asyncio")  # It takes a second.
        except ImportError:
            raise SandboxFailure("engine_unavailable", _HOW_TO_INSTALL) from None
        from kubernetes_asyncio import client, config
        from kubernetes_asyncio.client.rest import RESTClientObject

        configuration = client.Configuration()
        try:
            if not (self._kubeconfig or self._context) and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(configuration)
            else:
                await config.load_kube_config(self._kubeconfig, self._context, configuration, persist_config=False)
            tls = configuration.ssl_ca_cert, configuration.cert_file, configuration.verify_ssl
            if tls != self._tls:
                self._sessions.append(RESTClientObject(configuration, maxsize=0).pool_manager)
                self._tls = tls
        except asyncio.CancelledError:
            _kill_plugins()
            raise
        except Exception as error:  # A parser's own words might quote a token.
            reason = error if isinstance(error, config.ConfigException | OSError) else "it is malformed"
            raise self._unusable(reason) from None
        return configuration

    def _unusable(self, reason: object) -> SandboxFailure:
        message = f"Cannot use {self._kubeconfig or 'the default kubeconfig'} ({reason}). Check engine.kubeconfig."
        return SandboxFailure("engine_unavailable", message)

    async def close(self) -> None:
        for session in self._sessions:
            await session.close()


async def _answer_in(response: aiohttp.ClientResponse) -> dict[str, Any]:
    """Return a response's JSON. Raise `aiohttp.ClientError` if it is probably not the cluster that has answered."""
    answered = f"it answered {response.status} {response.reason}"
    if response.content_type != "application/json":
        raise aiohttp.ClientError(answered)
    try:
        answer = await response.json()
    except ValueError:
        raise aiohttp.ClientError(f"{answered}, with malformed JSON") from None
    if not isinstance(answer, dict) or (response.ok and not answer.keys() & {"kind", "gitVersion"}):
        raise aiohttp.ClientError(f"{answered}, with JSON that is not of the Kubernetes API")
    return answer


def _kill_plugins() -> None:
    """Kill any running credential plugin.

    The library neither ends an `exec` plugin that it no longer waits for, nor tells which process that is.
    """
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "KUBERNETES_EXEC_INFO" in child.environ():
                child.kill()
