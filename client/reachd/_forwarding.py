"""`Forward` and `AsyncForward`, which listen on this machine's loopback and relay each connection to a workspace.

One uses threads and the other asyncio's tasks, so neither is generated from the other.
"""

import asyncio
import itertools
import selectors
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from reachd._errors import ReachError
from reachd._ports_protocol import ForwardProtocol
from reachd._resources import AsyncResource, Resource
from reachd._steps import AsyncPerform, Perform, Steps
from reachd._stream_protocol import StreamProtocol

OnError = Callable[[ReachError], object]
_HOST = "127.0.0.1"
_MAX_CONNECTIONS = 128  # More wait in the listener's backlog.
_PIECE_BYTES = 256 * 1024
_POLL_S = 0.1
_RESET_AT_CLOSE = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)


def _listen(local_port: int) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, local_port), backlog=1024)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        message = f"Cannot listen on {_HOST}:{local_port}: {cause}. Choose another local port."
        raise ReachError("port_unreachable", message) from None
    listener.setblocking(False)
    return listener


def _reset_at_close(client: socket.socket) -> None:
    """Make the client see an error, so that it does not take half an answer for the whole."""
    with suppress(OSError):
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_AT_CLOSE)


def _report(on_error: OnError | None, error: Exception) -> None:
    if on_error and isinstance(error, ReachError) and error.code != "stream_cut":
        on_error(error)


class Forward(Resource[ForwardProtocol]):
    """A port on this machine's loopback that leads to a port in a workspace, from `Workspace.forward`.

    Threads serve it until it is closed or expires. As a context manager, it is closed on exit.
    """

    task_id: str
    host: str = _HOST
    """The address that it listens on, which is always 127.0.0.1."""
    port: int
    """The port that it listens on."""

    def __init__(
        self, opening: Steps[ForwardProtocol], perform: Perform, local_port: int, on_error: OnError | None
    ) -> None:
        self._on_error = on_error
        self._error: ReachError | None = None
        self._has_ended = threading.Event()
        self._room = threading.Semaphore(_MAX_CONNECTIONS)
        with ExitStack() as on_failure:
            self._listener = on_failure.enter_context(_listen(local_port))
            super().__init__(opening, perform)
            on_failure.pop_all()

    def _on_open(self, protocol: ForwardProtocol) -> None:
        self.task_id, self.port, self._protocol = protocol.task_id, self._listener.getsockname()[1], protocol
        self._accepting = _start_thread(self._accept)
        _start_thread(self._watch)

    def _watch(self) -> None:
        try:
            self._perform(self._protocol.wait())
        except ReachError as error:
            self._error = error
        except ValueError:  # What gRPC raises once the client has been closed.
            pass
        finally:
            self._has_ended.set()

    def _accept(self) -> None:
        numbers = itertools.count(1)
        with self._listener, selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while not self._has_ended.is_set():
                if selector.select(_POLL_S) and self._room.acquire(timeout=_POLL_S):
                    try:
                        _start_thread(self._serve, self._listener.accept()[0], next(numbers))
                    except OSError:
                        self._room.release()
                        self._has_ended.wait(_POLL_S)

    def _serve(self, client: socket.socket, number: int) -> None:
        cut = threading.Event()
        try:
            client.settimeout(_POLL_S)  # Closing a socket does not wake a thread that waits on it.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = self._perform(self._protocol.connect(number))
            sending = _start_thread(self._relay, self._send, client, connection, cut)
            self._relay(self._receive, client, connection, cut)
            sending.join()
            self._perform(self._protocol.reset(connection))
        except (OSError, ReachError, ValueError) as error:
            cut.set()
            _report(self._on_error, error)
        finally:
            if cut.is_set():
                _reset_at_close(client)
            client.close()
            self._room.release()

    def _relay(
        self, direction: Callable[..., None], client: socket.socket, connection: StreamProtocol, cut: threading.Event
    ) -> None:
        """Relay one direction. If it fails, end the other too."""

        def when_ready(call: Callable[..., object], *args: object) -> object:
            while not (cut.is_set() or self._has_ended.is_set()):
                with suppress(TimeoutError):
                    return call(*args)
            raise ConnectionAbortedError

        try:
            direction(client, connection, when_ready)
        except (OSError, ReachError, ValueError) as error:
            cut.set()
            _report(self._on_error, error)
            with suppress(ValueError):
                self._perform(self._protocol.reset(connection))

    def _send(self, client: socket.socket, connection: StreamProtocol, when_ready: Callable[..., bytes]) -> None:
        while data := when_ready(client.recv, _PIECE_BYTES):
            if not self._perform(connection.write(data)):
                return
        self._perform(connection.end())

    def _receive(self, client: socket.socket, connection: StreamProtocol, when_ready: Callable[..., int]) -> None:
        while unsent := memoryview(self._perform(connection.read())):
            while unsent:
                unsent = unsent[when_ready(client.send, unsent) :]
        client.shutdown(socket.SHUT_WR)

    def wait(self) -> None:
        """Wait until the forward has expired or been closed. If anything else ends it, this raises the cause."""
        while self._accepting.is_alive():
            self._accepting.join(_POLL_S)  # On Windows, Ctrl-C does not interrupt an endless wait.
        if self._error:
            raise self._error

    def close(self) -> None:
        """Stop listening, and cut the connections that are open."""
        if not self._has_ended.is_set():
            self._perform(self._protocol.close())
        self._has_ended.set()
        self._accepting.join()

    def __exit__(self, *exception: object) -> None:
        self.close()


def _start_thread(work: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, name="reach-forward", daemon=True)
    thread.start()
    return thread


class AsyncForward(AsyncResource[ForwardProtocol]):
    """A port on this machine's loopback that leads to a port in a workspace, from `AsyncWorkspace.forward`.

    It is opened when it is awaited, or entered with `async with`. Tasks of that event loop then serve it until it is
    closed or expires. As a context manager, it is closed on exit.
    """

    task_id: str
    host: str = _HOST
    """The address that it listens on, which is always 127.0.0.1."""
    port: int
    """The port that it listens on."""

    def __init__(
        self, opening: Steps[ForwardProtocol], perform: AsyncPerform, local_port: int, on_error: OnError | None
    ) -> None:
        self._on_error = on_error
        self._error: ReachError | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        super().__init__(self._listen_and_open(opening, local_port), perform)

    def _listen_and_open(self, opening: Steps[ForwardProtocol], local_port: int) -> Steps[ForwardProtocol]:
        with ExitStack() as on_failure:
            self._listener = on_failure.enter_context(_listen(local_port))
            protocol = yield from opening
            on_failure.pop_all()
        return protocol

    def _on_open(self, protocol: ForwardProtocol) -> None:
        self.task_id, self.port, self._protocol = protocol.task_id, self._listener.getsockname()[1], protocol
        self._running = asyncio.create_task(self._run())
        self._running.add_done_callback(lambda _: self._listener.close())

    async def _run(self) -> None:
        self._tasks.add(asyncio.create_task(self._accept()))
        try:
            await self._perform(self._protocol.wait())
        except ReachError as error:
            self._error = error
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _accept(self) -> None:
        for number in itertools.count(1):
            while len(self._tasks) > _MAX_CONNECTIONS:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_S)
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:
                await asyncio.sleep(_POLL_S)
            else:
                self._tasks.add(serving := asyncio.create_task(self._serve(client, number)))
                serving.add_done_callback(self._tasks.discard)

    async def _serve(self, client: socket.socket, number: int) -> None:
        connection, is_whole = None, False
        try:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = await self._perform(self._protocol.connect(number))
            async with asyncio.TaskGroup() as directions:
                directions.create_task(self._send(client, connection))
                directions.create_task(self._receive(client, connection))
            is_whole = True
        except* (OSError, ReachError) as errors:
            _report(self._on_error, errors.exceptions[0])
        finally:
            if not is_whole:
                _reset_at_close(client)
            client.close()
        if connection:
            await self._perform(self._protocol.reset(connection))

    async def _send(self, client: socket.socket, connection: StreamProtocol) -> None:
        while data := await asyncio.get_running_loop().sock_recv(client, _PIECE_BYTES):
            if not await self._perform(connection.write(data)):
                return
        await self._perform(connection.end())

    async def _receive(self, client: socket.socket, connection: StreamProtocol) -> None:
        while data := await self._perform(connection.read()):
            await asyncio.get_running_loop().sock_sendall(client, data)
        client.shutdown(socket.SHUT_WR)

    async def wait(self) -> None:
        """Wait until the forward has expired or been closed. If anything else ends it, this raises the cause."""
        await asyncio.wait([self._running])
        if self._error:
            raise self._error

    async def close(self) -> None:
        """Stop listening, and cut the connections that are open."""
        try:
            if not self._running.done():
                await self._perform(self._protocol.close())
        finally:
            self._running.cancel()
        await asyncio.wait([self._running])

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
