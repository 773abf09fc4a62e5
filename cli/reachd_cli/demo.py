"""Implements `reach demo`, which sets up and runs a controller with simulated devices."""

import os
import random
import socket
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from reachd_cli import tour
from reachd_cli.images import image_builder
from reachd_cli.install import run_controller, template, write_installation
from reachd_cli.terminal import CommandError

_PORTS = range(10_000, 12_000)


def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Skip the tour: print `ready`, and stay up.")] = False,
    folder: Annotated[
        Path | None, typer.Option("--dir", help="Keep the files here, or resume the demo that is here.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The gRPC port of a new demo. The default is a free one.")
    ] = None,
) -> None:
    """Take a short tour on a throwaway controller, with simulated devices. Without Docker it uses bubblewrap.

    The devices are `sensor-1`, `relay-1` and `rover-1`. The demo's folder has `agent.env` and `operator.env`.
    The tour builds each image when it first needs it. With --serve, all are built before `ready`.
    """
    from reachd_cli.fallback import without_docker
    from reachd_controller.core.loading import load_config
    from reachd_images.build import BUILT_IN

    with ExitStack() as stack:
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="reach-demo-")))
        config = folder / "reach.yaml"
        if not config.exists():
            fallback = without_docker(folder)
            write_demo(folder, port or free_port())
            if fallback:
                fallback.write_to(config)
        engine = load_config(config).engine
        build = _build_images if engine.kind == "docker" and not engine.hosts else lambda *names: None
        if serve:
            build(*BUILT_IN)
            hint = f"Try: reach run -E {folder / 'agent.env'} -c 'print(6 * 7)'"
            hint += f"\nOr:  reach console -E {folder / 'operator.env'}"
            run_controller(config, on_ready=lambda: print(hint, file=sys.stderr))
        else:
            build("python")
            stack.enter_context(controller_process(config))
            tour.run_tour(folder, build)


def _build_images(*names: str) -> None:
    with image_builder() as builder:
        builder.ensure(names)


def write_demo(folder: Path, port: int) -> None:
    """Write a new installation, and add the demo's devices, database and rules to it."""
    for name in ("edge.yaml", "shop.db"):
        if os.path.lexists(folder / name):
            raise CommandError(f"{folder} already has {name}; nothing was changed. Choose another folder.")
    write_installation(folder, port, next(other for other in iter(free_port, 0) if other != port))
    (folder / "edge.yaml").write_text(template("demo-edge.yaml"), "utf-8")
    for name, addition in (("reach.yaml", "demo-settings.yaml"), ("policy.yaml", "demo-rules.yaml")):
        with (folder / name).open("a", encoding="utf-8") as file:
            file.write("\n" + template(addition))
    with closing(sqlite3.connect(folder / "shop.db")) as shop:
        shop.executescript(template("demo-shop.sql"))


def free_port() -> int:
    """Return a free port below those that the kernel hands out, which could take it before the controller starts."""
    for port in random.sample(_PORTS, len(_PORTS)):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise CommandError(f"No port from {_PORTS.start} to {_PORTS.stop - 1} is free for the demo.")


@contextmanager
def controller_process(config: Path) -> Iterator[subprocess.Popen[str]]:
    """Start `reach serve`, and yield its process once it takes calls. It logs to controller.log beside `config`."""
    command = [sys.executable, "-Pm", "reachd_cli", "serve", "-c", str(config)]
    log_path = config.with_name("controller.log")
    with log_path.open("w") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
        try:
            if not (process.stdout and process.stdout.readline()):
                raise CommandError(log_path.read_text().strip().removeprefix("reach: "))
            yield process
        finally:
            process.terminate()
