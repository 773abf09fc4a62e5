"""Serves a controller over gRPC, with health and reflection, and over HTTP if that is configured."""

import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import grpc
import structlog

from reachd._endpoint import MAX_REQUEST_BYTES
from reachd_controller.api.call_authenticator import CallAuthenticator
from reachd_controller.api.connections import Connections
from reachd_controller.api.grpc_calls import SERVICE, GrpcCalls
from reachd_controller.api.grpc_health import HEALTH_SERVICE, Health
from reachd_controller.api.grpc_reflection import Reflection
from reachd_controller.api.service import Service
from reachd_controller.app.backups import lock
from reachd_controller.app.backups.unpacking import prepare_to_serve
from reachd_controller.app.controller import Controller
from reachd_controller.app.features import loader
from reachd_controller.app.file_watch import StillBeingWritten
from reachd_controller.base.errors import SetupError, StoreOpenError, StoreUnavailable
from reachd_controller.base.grpc_backlog import GRPC_BACKLOG, MAX_OPEN_CALLS
from reachd_controller.base.host_memory import map_large_blocks
from reachd_controller.base.platforms import raise_open_file_limit
from reachd_controller.console.sessions import Sessions
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.core.tls import tls_context

_SHUTDOWN_GRACE_S = 1.0
_RETRY_S = 2.0
_DECLARED_DEAD = 0
"""This is put in the queue of signals when the controller has been declared dead. No signal has this number."""
# While a thread computes, as in a reload, the event loop waits this long for the interpreter after each system call.
# A stop makes dozens of them, so Python's default of 5 ms would use up its time.
_THREAD_SLICE_S = 0.0005
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # Or a second controller would silently share the port.
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    ("grpc.keepalive_time_ms", 60_000),
    # Left to tune its windows, gRPC buffers 4 MiB or more of each request that nobody has asked to read.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 64 * 1024),
    ("grpc.http2.max_frame_size", 1024 * 1024),
    *GRPC_BACKLOG,
]
_log = structlog.get_logger()


async def serve(config_path: Path, on_ready: Callable[[Rulebook], None]) -> None:
    """Serve until SIGINT or SIGTERM, and reload at each SIGHUP. Raises `SetupError`."""
    rulebook = loader.load(config_path)
    with lock.for_serving(rulebook.state):
        prepare_to_serve(rulebook)
        await _serve_until_stopped(rulebook, on_ready)


async def _serve_until_stopped(first: Rulebook, on_ready: Callable[[Rulebook], None]) -> None:
    """Run a controller, and replace it with a new one each time that it is declared dead."""
    signals: asyncio.Queue[int] = asyncio.Queue()
    rulebook = await _serve_one(first, signals, on_ready)
    while rulebook:
        gc.unfreeze()
        with suppress(SetupError):  # The last good files stay in force, and the new controller says why.
            rulebook = loader.load(first.config_path, replacing=rulebook)
        try:
            rulebook = await _serve_one(rulebook, signals, lambda _: None)
        except (StoreOpenError, StoreUnavailable, StillBeingWritten) as error:
            _log.error("cannot start afresh, and will try again", cause=str(error))
            with suppress(TimeoutError):
                if await asyncio.wait_for(signals.get(), _RETRY_S) in (signal.SIGINT, signal.SIGTERM):
                    return


async def _serve_one(
    rulebook: Rulebook, signals: asyncio.Queue[int], on_ready: Callable[[Rulebook], None]
) -> Rulebook | None:
    """Run one controller, and return None once a signal has stopped it.

    If it is declared dead, return the rulebook that was in force, so that a new controller can take its place.
    """
    tls = tls_context(rulebook)
    _bind(rulebook, rulebook.config.listen, "listen").close()  # gRPC's own failure to bind does not say why.
    raise_open_file_limit(4 * MAX_OPEN_CALLS)  # Each connection takes one.
    map_large_blocks()
    number: int
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # The `reach` command blocks it as it starts.

    async with AsyncExitStack() as stack:
        listener = rulebook.config.http and stack.enter_context(
            _bind(rulebook, rulebook.config.http.listen, "http.listen")
        )
        controller = Controller(rulebook)
        core = controller.core
        await stack.enter_async_context(controller.running())
        connections = Connections(
            [rulebook.config.listen, *([rulebook.config.http.listen] if rulebook.config.http else [])]
        )
        stack.callback(asyncio.create_task(connections.watch()).cancel)
        authenticator, health = CallAuthenticator(core.auth, core.documents, connections), Health()
        sessions = Sessions(core)
        service = Service(authenticator, core, sessions.link)
        reflection = Reflection([SERVICE.full_name, HEALTH_SERVICE], connections)
        server = _grpc_server(rulebook, [health.handler(), reflection.handler()], connections.grpc_limit)
        GrpcCalls(service, authenticator, core.documents).add_to(server)
        if listener:
            from reachd_controller.api import http_server  # Their libraries are large.
            from reachd_controller.console.routes import Console

            console = Console(core, sessions, authenticator)
            await stack.enter_async_context(http_server.serving(core, service, console.routes(), listener, tls))
        gc.freeze()  # Or each full collection would walk every imported module, and stall all calls meanwhile.
        sys.setswitchinterval(_THREAD_SLICE_S)
        await server.start()
        on_ready(rulebook)
        _notify_systemd()
        if controller.membership:
            stack.callback(asyncio.create_task(_signal_when(controller.membership.is_dead, signals)).cancel)
        while (number := await signals.get()) == signal.SIGHUP:
            _log.info("asked to reload")
            await controller.reloader.reload()

        health.is_shutting_down.set()
        service.authenticator.takes_only_stops = True
        await controller.drain()
        await server.stop(grace=_SHUTDOWN_GRACE_S)
    return core.rulebook if number == _DECLARED_DEAD else None


def _notify_systemd() -> None:
    """Send the message that a unit of `Type=notify` waits for. An address that begins with @ is an abstract socket."""
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.sendto(b"READY=1", f"\0{address[1:]}" if address.startswith("@") else address)
        except OSError as error:
            _log.warning("cannot tell systemd that the controller is ready", cause=str(error))


async def _signal_when(is_dead: asyncio.Event, signals: asyncio.Queue[int]) -> None:
    await is_dead.wait()
    signals.put_nowait(_DECLARED_DEAD)


def _grpc_server(rulebook: Rulebook, handlers: list[grpc.GenericRpcHandler], max_connections: int) -> grpc.aio.Server:
    """Return a gRPC server that is bound to its port. It holds the port until it has been started and stopped.

    Open calls are capped by `CallAuthenticator`, and not by gRPC, which would refuse a stop like any other call.
    """
    server = grpc.aio.server(options=[*_OPTIONS, ("grpc.max_allowed_incoming_connections", max_connections)])
    server.add_generic_rpc_handlers(handlers)
    address, tls = rulebook.config.listen, rulebook.config.tls
    try:
        if tls:
            pair = rulebook.path(tls.key).read_bytes(), rulebook.path(tls.certificate).read_bytes()
            authority = rulebook.path(tls.client_ca).read_bytes() if tls.client_ca else None
            server.add_secure_port(address, grpc.ssl_server_credentials([pair], authority, authority is not None))
        else:
            server.add_insecure_port(address)
    except RuntimeError as error:
        raise SetupError(f"Cannot listen on {address}: {error}") from None
    return server


def _bind(rulebook: Rulebook, address: str, key: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if "[" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror or error).partition(" (while")[0]
        raise SetupError(
            f"Cannot listen on {address}: {cause}. Stop what uses it, or change `{key}` in {rulebook.config_path}."
        ) from None
