"""The main loop of a workspace, which dispatches each operation from the controller to its handler."""

from __future__ import annotations

import _socket
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from reachd_images.runner import frames
from reachd_images.runner.channels import Channel, Channels
from reachd_images.runner.limits import Limits
from reachd_images.runner.wire import Wire
from reachd_images.runner.workspace import commands, editing, faults, finding, packages, ports, transfers
from reachd_images.runner.workspace.background import Background
from reachd_images.runner.workspace.interpreter import Interpreters
from reachd_images.runner.workspace.jobs import Jobs
from reachd_images.runner.workspace.preloaded import Preloaded
from reachd_images.runner.workspace.spawner import Spawners


def serve(wire: Wire, limits: Limits, template: _socket.socket, settings: dict[str, Any]) -> NoReturn:
    frames.make_room_for_bulk()
    wire.widen()
    wire.silence_s = settings["silence_s"]
    channels, jobs = Channels(wire), Jobs(wire, limits, settings)
    background, first_cpu_s = Background(jobs, channels), limits.counters.cpu_s.read()
    user_base = f"{settings['workdir']}/.local"  # So that a snapshot has what pip installs.
    os.environ.update(PYTHONUSERBASE=user_base, PATH=os.pathsep.join([f"{user_base}/bin", *os.get_exec_path()]))
    # Cached bytecode is matched to its source by size and whole seconds, so a quick edit would run the old code.
    os.environ["PYTHONDONTWRITEBYTECODE"], sys.dont_write_bytecode = "1", True
    proxy_port = None
    if settings["network"]:
        from reachd_images.runner.proxy import Proxy

        proxy = Proxy(channels)
        proxy_port = proxy.port
        os.environ.update(proxy.environment)
    spawners, interpreters = Spawners(jobs, Preloaded.keep(template, settings)), Interpreters(jobs)
    template.close()

    at_once: dict[str, Callable[..., Any]] = {
        **editing.OPERATIONS,
        **finding.OPERATIONS,
        **packages.OPERATIONS,
        **background.operations,
    }
    lasting: dict[str, Callable[..., None]] = {
        "command": partial(commands.run, jobs, spawners, background),
        "eval": interpreters.evaluate,
        "restart": interpreters.restart,
        "wait": background.wait,
        "connect": partial(ports.connect, wire, proxy_port),
        "upload": partial(transfers.upload, jobs),
        "download": partial(transfers.download, jobs),
        "copy": partial(transfers.copy, jobs),
        "search": partial(transfers.search, jobs),
    }

    def begin(channel: Channel, request: dict[str, Any], blob: bytes) -> None:
        name, data = request.pop("do"), {"data": blob} if request.pop("has_data") else {}
        try:
            if name in lasting:
                lasting[name](channel, **request, **data)
            else:
                fields = at_once[name](**request, **data)
                channel.close(fields, fields.pop("data", b""))
        except Exception as error:
            channel.close(faults.report(error, request.get("path", "")))

    channels.on_open = begin
    channels.close_fields = lambda: {"used_cpu_s": limits.counters.cpu_s.read() - first_cpu_s}
    while True:
        while wire.receive():
            pass
        wire.flush()
        wire.wait(wire.silence_s)
