"""Listens for browsers, finds each request's preview by its host name, and checks its secret. It logs no request."""

import asyncio
import errno
import socket
import ssl
from collections.abc import Mapping, Sequence
from functools import partial
from http import HTTPStatus

import h11

from reachd._previews import ENTRY_PATH
from reachd_controller.base.errors import Refusal, SetupError
from reachd_controller.core.context import Core
from reachd_controller.core.tls import tls_context
from reachd_controller.features.workspaces.ports import preview_entry
from reachd_controller.features.workspaces.ports.preview import Preview
from reachd_controller.features.workspaces.ports.preview_headers import Header, PreviewHeaders, value_of
from reachd_controller.features.workspaces.ports.preview_relay import MAX_HEAD_BYTES, PIECE_BYTES, HttpPeer, relay

MAX_IDLE_CONNECTIONS = 256
_HEAD_TIMEOUT_S = 30.0
_ACCEPT_RETRY_S = 0.1
_MAX_SECRETS = 8
_TEXT = [(b"Content-Type", b"text/plain; charset=utf-8")]


class _Rejected(Exception):
    """A request that the controller answers itself, with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class PreviewServer:
    """The HTTP server of previews. It has a listener of its own, and serves nothing of the API or the console."""

    def __init__(self, core: Core, previews: Mapping[str, Preview]) -> None:
        self._core = core
        self._previews = previews
        self._settings = core.rulebook.config.previews
        self._tls: ssl.SSLContext | None = None
        self._listeners: list[socket.socket] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._idle: dict[asyncio.Task[None], None] = {}
        """The connections on which no request is being relayed, the oldest first."""

    def listen(self) -> None:
        """Start listening, unless that has been done. Raises `SetupError`."""
        if self._listeners:
            return
        address = self._settings.listen or "127.0.0.1:0"
        self._tls = tls_context(self._core.rulebook) if self._settings.is_https else None
        try:
            self._listeners = _bind(address)
        except OSError as error:
            cause = str(error.strerror or error).partition(" (while")[0]
            remedy = "Stop what uses it, or change `previews.listen`"
            raise SetupError(f"Cannot listen for previews on {address}: {cause}. {remedy}.") from None
        for listener in self._listeners:
            listener.setblocking(False)
            self._track(asyncio.create_task(self._accept(listener)))

    def origin_of(self, preview: Preview) -> str:
        """Return the origin at which the preview is served, and start listening if need be. Raises `Refusal`."""
        try:
            self.listen()
        except SetupError as error:
            raise Refusal("port_unreachable", str(error)) from None
        url = self._settings.url or f"http://*.localhost:{self._listeners[0].getsockname()[1]}"
        return url.replace("*", preview.id)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for listener in self._listeners:
            listener.close()

    def _track(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                accepted, address = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                await asyncio.sleep(_ACCEPT_RETRY_S)
            else:
                self._track(asyncio.create_task(self._serve(accepted, address[0])))
                await asyncio.sleep(0)

    def _note_idle(self) -> None:
        """Count the current connection as idle, and close the oldest idle one if there are too many."""
        task = asyncio.current_task()
        assert task
        self._idle[task] = None
        if len(self._idle) > MAX_IDLE_CONNECTIONS:
            del self._idle[oldest := next(iter(self._idle))]
            oldest.cancel()

    def _note_not_idle(self) -> None:
        task = asyncio.current_task()
        assert task
        self._idle.pop(task, None)

    async def _serve(self, accepted: socket.socket, peer: str) -> None:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(PIECE_BYTES)
        protocol, transport = asyncio.StreamReaderProtocol(reader), None
        self._note_idle()
        try:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.timeout(_HEAD_TIMEOUT_S):
                transport, _ = await loop.connect_accepted_socket(lambda: protocol, accepted, ssl=self._tls)
            writer = asyncio.StreamWriter(transport, protocol, reader, loop)
            browser = HttpPeer(h11.SERVER, partial(reader.read, PIECE_BYTES), partial(_write, writer))
            while await self._serve_request(browser, transport, peer):
                browser.http.start_next_cycle()
            if browser.http.our_state is not h11.SEND_BODY:
                async with asyncio.timeout(_HEAD_TIMEOUT_S):
                    writer.close()
                    await writer.wait_closed()
        except (OSError, h11.ProtocolError):
            pass
        finally:
            self._note_not_idle()
            if transport:
                transport.abort()

    async def _serve_request(self, browser: HttpPeer, transport: asyncio.Transport, peer: str) -> bool:
        """Serve the connection's next request, and return whether another may follow."""
        method = b""
        try:
            try:
                async with asyncio.timeout(_HEAD_TIMEOUT_S):
                    request = await browser.next_event()
            except h11.RemoteProtocolError as error:
                message = f"That is not an HTTP request with a head of up to {MAX_HEAD_BYTES} bytes."
                raise _Rejected(error.error_status_hint, message) from None
            if isinstance(request, h11.Request):
                method = request.method
                await self._answer(browser, request, transport, peer)
        except _Rejected as rejected:
            await _reply(browser, rejected.status, _TEXT, f"{rejected}\n".encode(), has_body=method != b"HEAD")
        return browser.http.our_state is h11.DONE and browser.http.their_state is h11.DONE

    async def _answer(self, browser: HttpPeer, request: h11.Request, transport: asyncio.Transport, peer: str) -> None:
        preview = self._preview_for(request)
        headers = PreviewHeaders(self._settings, preview, request)
        is_entry = request.target.partition(b"?")[0] == ENTRY_PATH.encode()
        if is_entry and request.method == b"GET":
            return await _reply(browser, 200, preview_entry.HEADERS, preview_entry.PAGE)
        secret = self._authenticate(preview, headers, peer)
        if is_entry:
            return await _reply(browser, 200, [headers.cookie_for(secret)], b"")
        self._note_not_idle()
        preview.transports.add(transport)
        try:
            return await relay(browser, request, preview.port, headers)
        except Refusal as refusal:
            raise _Rejected(503 if refusal.code == "port_limit" else 502, refusal.message) from None
        finally:
            preview.transports.discard(transport)
            self._note_idle()

    def _preview_for(self, request: h11.Request) -> Preview:
        name, _, domain = value_of(request, b"host").decode("latin-1").lower().partition(".")
        domain, _, port = domain.partition(":")
        preview = self._previews.get(name)
        if not preview or domain != self._settings.domain or port.strip("0123456789") or preview.port.check():
            raise _Rejected(404, "There is no such preview, or it has ended. `reach workspace preview` makes another.")
        if not request.target.startswith(b"/"):
            raise _Rejected(400, "A preview is not a proxy. Ask for a path.")
        return preview

    def _authenticate(self, preview: Preview, headers: PreviewHeaders, peer: str) -> bytes:
        """Return the preview's secret from the request. Raises `_Rejected` if it is missing or may not be used."""
        if headers.is_from_another_page():
            raise _Rejected(403, "A page of another site may not use this preview. Open the preview's own link.")
        if headers.is_for_a_service_worker():
            raise _Rejected(403, "A preview may not have a service worker.")
        offered = headers.secrets()[:_MAX_SECRETS]
        if secret := next(filter(preview.has_secret, offered), None):
            return secret
        if offered:
            self._core.audit_aggregator.note("login.failed", None, peer=peer, cause="A preview's secret was wrong.")
        raise _Rejected(401, "This preview needs its secret. Open its whole link, with the part after the #.")


async def _write(writer: asyncio.StreamWriter, data: bytes) -> None:
    if writer.is_closing():
        raise ConnectionResetError
    writer.write(data)
    await writer.drain()


async def _reply(
    browser: HttpPeer, status: int, headers: Sequence[Header], body: bytes, *, has_body: bool = True
) -> None:
    """Send a response of the controller's own, which ends the connection."""
    fixed = [(b"Cache-Control", b"no-store"), (b"X-Content-Type-Options", b"nosniff"), (b"Connection", b"close")]
    headers = [*headers, *fixed, (b"Content-Length", b"%d" % len(body))]
    async with asyncio.timeout(_HEAD_TIMEOUT_S):
        await browser.send(h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=headers))
        if has_body:
            await browser.send(h11.Data(body))
        await browser.send(h11.EndOfMessage())


def _bind(address: str) -> list[socket.socket]:
    """Listen on the address. With 127.0.0.1 also take ::1, where a browser looks first for a name under `localhost`."""
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if "[" in host else socket.AF_INET
    listeners = [socket.create_server((host.strip("[]"), int(port)), family=family)]
    if listeners[0].getsockname()[0] == "127.0.0.1":
        try:
            listeners.append(socket.create_server(("::1", listeners[0].getsockname()[1]), family=socket.AF_INET6))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:  # Any other error means that the machine has no IPv6.
                listeners[0].close()
                raise
    return listeners
