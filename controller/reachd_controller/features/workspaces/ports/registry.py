"""Carries out the actions on ports, and keeps all of this controller's open ports within their limits."""

import asyncio
from functools import cached_property
from typing import TYPE_CHECKING

from reachd_controller.base.errors import Refusal
from reachd_controller.base.timestamps import iso_time
from reachd_controller.core.admin_actions import Result
from reachd_controller.core.context import Core
from reachd_controller.core.lifecycle.execution import Execution
from reachd_controller.features.workspaces.masks import Masks
from reachd_controller.features.workspaces.ports.actions import CLOSE_PREVIEW, FORWARD
from reachd_controller.features.workspaces.ports.forward import Forward
from reachd_controller.features.workspaces.ports.open_port import Ending, OpenPort
from reachd_controller.features.workspaces.ports.preview import Preview
from reachd_controller.features.workspaces.workspace import Workspace

if TYPE_CHECKING:
    from reachd_controller.features.workspaces.ports.preview_server import PreviewServer

MAX_PREVIEWS_PER_WORKSPACE = 16
MAX_CONNECTIONS_PER_WORKSPACE, MAX_CONNECTIONS_PER_PRINCIPAL, MAX_CONNECTIONS = 128, 512, 1024


class Ports:
    """The forwards and previews of this controller's workspaces."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._open: set[OpenPort] = set()
        self._previews: dict[str, Preview] = {}
        self._holding: set[asyncio.Task[None]] = set()

    @cached_property
    def _server(self) -> "PreviewServer":
        """The listener for previews. It is made at its first use, so that other controllers load no HTTP parser."""
        from reachd_controller.features.workspaces.ports.preview_server import PreviewServer

        return PreviewServer(self._core, self._previews)

    def start(self) -> None:
        """Listen now if an address is configured, so that a mistake in it stops the start. Raises `SetupError`."""
        if self._core.rulebook.config.previews.listen:
            self._server.listen()

    async def perform(self, workspace: Workspace, execution: Execution) -> Result:
        """Carry out one of the actions on ports. Raises `Failure` or `Refusal`."""
        action, args = execution.task.action, execution.attempt.args
        if action == CLOSE_PREVIEW:
            closing = [each for each in self._previews_of(workspace) if args.get("preview", each.id) == each.id]
            for preview in closing:
                preview.port.end(Ending.CLOSED)
            return {"closed": [each.id for each in closing]}
        Masks(execution).require_raw_stream("What a port sends")
        port = OpenPort(self._core, workspace, execution, self._require_room)
        return await self._forward(port, execution) if action == FORWARD else self._preview(port, args["digest"])

    async def _forward(self, port: OpenPort, execution: Execution) -> Result:
        self._open.add(port)
        try:
            execution.active.open_connections(forward := Forward(port))
            return await forward.run()
        finally:
            self._open.discard(port)

    def _previews_of(self, workspace: Workspace) -> list[Preview]:
        return [each for each in self._previews.values() if each.port.workspace is workspace and not each.port.ending]

    def _preview(self, port: OpenPort, digest: str) -> Result:
        if len(self._previews_of(port.workspace)) >= MAX_PREVIEWS_PER_WORKSPACE:
            message = f"The workspace has {MAX_PREVIEWS_PER_WORKSPACE} previews, which is the limit. Close one."
            raise Refusal("port_limit", message)
        preview = Preview(port, digest)
        origin = self._server.origin_of(preview)
        self._open.add(port)
        self._previews[preview.id] = preview
        self._holding.add(holding := asyncio.create_task(self._hold(preview)))
        holding.add_done_callback(self._holding.discard)
        expires_at = iso_time(port.expires_us)
        return {"id": preview.id, "port": port.number, "origin": origin, "expires_at": expires_at}

    async def _hold(self, preview: Preview) -> None:
        port = preview.port
        try:
            await port.hold()
        finally:
            del self._previews[preview.id]
            self._open.discard(port)
            for transport in list(preview.transports):
                transport.abort()
            self._core.store.write(lambda batch: batch.record("stream.closed", port.totals(), task=port.task)).cancel()

    def _require_room(self, port: OpenPort) -> None:
        of_principal = [each for each in self._open if each.task.principal == port.task.principal]
        of_workspace = [each for each in of_principal if each.workspace is port.workspace]
        for whose, ports, limit in (
            ("The workspace", of_workspace, MAX_CONNECTIONS_PER_WORKSPACE),
            ("Its principal", of_principal, MAX_CONNECTIONS_PER_PRINCIPAL),
            ("The controller", self._open, MAX_CONNECTIONS),
        ):
            if sum(len(each.channels) for each in ports) >= limit:
                raise Refusal("port_limit", f"{whose} has {limit} connections to ports, which is the limit. Close one.")

    def end_all(self) -> None:
        for port in list(self._open):
            port.end(Ending.SHUT_DOWN)

    async def close(self) -> None:
        self.end_all()
        await asyncio.gather(*self._holding)
        if "_server" in vars(self):
            await self._server.close()
