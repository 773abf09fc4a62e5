"""Relays one HTTP request, or one WebSocket, between a browser and a server in a workspace. No body is held whole."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import h11

from reachd_adapters.sandbox.channels import Channel
from reachd_controller.base.errors import Refusal
from reachd_controller.features.workspaces.ports.open_port import OpenPort
from reachd_controller.features.workspaces.ports.preview_headers import PreviewHeaders

MAX_HEAD_BYTES = PIECE_BYTES = 64 * 1024


class HttpPeer:
    """The state of HTTP on one connection, with the functions that read and write its bytes."""

    def __init__(
        self, role: Any, read: Callable[[], Awaitable[bytes]], write: Callable[[bytes], Awaitable[None]]
    ) -> None:
        self.http = h11.Connection(role, MAX_HEAD_BYTES)
        self.read = read
        self.write = write

    async def next_event(self) -> Any:
        """Return the next event. Raises `h11.ProtocolError`, also for a head of over `MAX_HEAD_BYTES`."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.read())
        if sum(len(name) + len(value) for name, value in getattr(event, "headers", ())) > MAX_HEAD_BYTES:
            raise h11.RemoteProtocolError("the head is too large", 431)  # h11 limits only an incomplete one.
        return event

    async def send(self, event: h11.Event) -> None:
        await self.write(self.http.send(event) or b"")


async def relay(browser: HttpPeer, request: h11.Request, port: OpenPort, headers: PreviewHeaders) -> None:
    """Relay a request and its response. Raises `Refusal` if the server gives none, and `OSError` if either is cut."""
    channel = await port.connect()
    try:
        server = _server_on(port, channel)
        await server.send(h11.Request(method=request.method, target=request.target, headers=headers.for_server()))
        await _until_either_ends(_send_request(browser, server), _send_response(server, browser, headers))
        if browser.http.our_state is h11.SWITCHED_PROTOCOL:
            await _until_either_ends(_copy(browser, server), _copy(server, browser))
    finally:
        port.disconnect(channel)


def _server_on(port: OpenPort, channel: Channel) -> HttpPeer:
    async def read() -> bytes:
        data = await channel.receive()
        if port.ending or not (data or channel.has_ended):  # Half an answer must not pass for the whole.
            raise ConnectionAbortedError
        port.sent_bytes += len(data)
        return data

    async def write(data: bytes) -> None:
        await channel.send(data)
        port.received_bytes += len(data)

    return HttpPeer(h11.CLIENT, read, write)


async def _until_either_ends(*directions: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(each) for each in directions]
    try:
        for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            ended.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _copy_body(source: HttpPeer, sink: HttpPeer) -> None:
    """Copy a body, without any trailers, which `PreviewHeaders` has not seen."""
    while isinstance(event := await source.next_event(), h11.Data):
        await sink.send(event)
    await sink.send(h11.EndOfMessage())


async def _send_request(browser: HttpPeer, server: HttpPeer) -> None:
    """Send the request's body, and then return only if the browser hangs up."""
    await _copy_body(browser, server)
    while len(browser.http.trailing_data[0]) < MAX_HEAD_BYTES:
        browser.http.receive_data(data := await browser.read())
        if not data:
            return
    await asyncio.Event().wait()


async def _send_response(server: HttpPeer, browser: HttpPeer, headers: PreviewHeaders) -> None:
    while True:
        try:
            head = await server.next_event()
        except h11.ProtocolError:
            message = f"The server in the workspace gave no HTTP response with a head of up to {MAX_HEAD_BYTES} bytes."
            raise Refusal("port_unreachable", message) from None
        await browser.send(
            type(head)(status_code=head.status_code, reason=head.reason, headers=headers.for_browser(head))
        )
        if isinstance(head, h11.Response):
            return await _copy_body(server, browser)
        if head.status_code == 101:
            return None


async def _copy(source: HttpPeer, sink: HttpPeer) -> None:
    await sink.write(source.http.trailing_data[0])
    while data := await source.read():
        await sink.write(data)
