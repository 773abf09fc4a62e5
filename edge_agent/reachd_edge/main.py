"""The `reach-edge` command line. It uses only argparse and logging, because an edge has little memory to spare."""

import argparse
import asyncio
import io
import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

from reachd_edge import agent, checking, enrolling, importing, platforms, probing, systemd
from reachd_edge.config import edge_file
from reachd_edge.files.errors import SetupError
from reachd_edge.links.settings import Broker
from reachd_edge.protocol.signing import Code, Signer
from reachd_edge.simulators import table


class _LossyOutput(io.FileIO):
    """Standard output or error, which discards what it cannot write."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


def _survive_closed_output() -> None:
    """Keep a driver that prints from failing on its way to the safe state, when whoever read the output has died."""
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_LossyOutput(number, "w", closefd=False), errors="backslashreplace", line_buffering=True)
        for number in (1, 2)
    )


def _enroll(options: argparse.Namespace) -> None:
    code = Code.parse(sys.stdin.readline() if options.code == "-" else options.code)
    if code is None:
        raise SetupError("That is not a whole enrolment code. Copy the line that `reach edges add NAME` prints.")
    file = edge_file.load(options.config)
    who = asyncio.run(enrolling.enroll(file, file.folder / file.settings.state, code, options.timeout))
    if options.json:
        print(json.dumps({"name": who.name, "key": Signer(who.key).public}))
    else:
        print(f"Enrolled as {who.name}. Next: reach-edge run -c {options.config}")


def _run(options: argparse.Namespace) -> None:
    file = edge_file.load(options.config)
    _survive_closed_output()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(agent.run(file, file.link, file.folder / file.settings.state, asyncio.Event()))


def _run_local(options: argparse.Namespace) -> None:
    """Run a controller's local edge. The controller holds standard input open, and the edge exits when it closes."""

    async def run() -> None:
        shutdown, loop = asyncio.Event(), asyncio.get_running_loop()

        def controller_has_gone() -> None:
            loop.remove_reader(0)  # A closed pipe stays readable, and the loop would spin while the drivers work.
            shutdown.set()

        loop.add_reader(0, controller_has_gone)
        await agent.run(
            edge_file.load(options.config), Broker.model_validate_json(options.broker), options.state, shutdown
        )

    _survive_closed_output()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    asyncio.run(run())


def _unit(options: argparse.Namespace) -> None:
    if not platforms.HAS_SYSTEMD:
        raise SetupError("macOS has no systemd, so run this command on the Linux machine that will run the edge.")
    file = edge_file.load(options.config)
    print(systemd.unit(options.config, file.folder / file.settings.state), end="")


def _simulate(options: argparse.Namespace) -> None:
    table.simulate(options.model, options.port, options.faults)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="reach-edge",
        description="Serves devices to an Agent-Reach controller. It runs beside the hardware, and enforces each "
        "device's profile whatever the controller sends.",
        epilog="A command exits 1 after an error, and 2 after a mistake in the command line.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    with_file = argparse.ArgumentParser(add_help=False)
    with_file.add_argument(
        "-c", "--config", type=Path, default=Path("edge.yaml"), help="the edge's file; by default edge.yaml"
    )
    reports = argparse.ArgumentParser(add_help=False, parents=[with_file])
    reports.add_argument("--json", action="store_true", help="print JSON")

    def add(name: str, command: object, text: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=text, description=text, parents=parents)
        made.set_defaults(command=command)
        return made

    enroll = add("enroll", _enroll, "Make this edge's key, and register it with the controller.", reports)
    enroll.add_argument("code", help="the single-use code from `reach edges add NAME`; - reads it from standard input")
    enroll.add_argument(
        "--timeout",
        type=float,
        default=15,
        metavar="SECONDS",
        help="how long to wait for the controller; by default 15",
    )
    add("run", _run, "Serve the devices until interrupted, and then drive their outputs to the safe state.", with_file)
    check = add(
        "check",
        checking.run,
        "Validate the edge's file and its profiles, and replay their recorded exchanges. No device is opened.",
        reports,
    )
    check.add_argument("--profile", metavar="NAME", help="check only this profile: one that ships, or a .yaml file")
    probing.add_options(add("probe", probing.run, "List serial ports, or print a device's readings as they come."))
    add("unit", _unit, "Print a systemd unit that runs this edge.", with_file)
    importing.add_kinds(add("import", importing.run, "Propose profiles, for a person to review."))

    simulate = add("simulate", _simulate, "Run a simulated device, with no hardware behind it.")
    simulate.epilog, simulate.formatter_class = table.EPILOG, argparse.RawDescriptionHelpFormatter
    models = f"The device to simulate: {', '.join(table.SIMULATORS)}."
    simulate.add_argument("model", choices=table.SIMULATORS, metavar="MODEL", help=models)
    port = "The path at which to make a link to the pseudo-terminal. For an MQTT device, give mqtt://HOST/TOPIC."
    simulate.add_argument("port", metavar="PORT", help=port)
    faults = "A file with the names of the faults that are on. It is read again while the simulator runs."
    simulate.add_argument("--faults", type=Path, metavar="FILE", help=faults)

    local = commands.add_parser("run-local", parents=[with_file])
    local.add_argument("broker")
    local.add_argument("state", type=Path)
    local.set_defaults(command=_run_local)
    return parser


def main() -> None:
    options = _parser().parse_args(sys.argv[1:] or ["--help"])
    platforms.set_open_file_limit()
    try:
        options.command(options)
    except SetupError as error:
        sys.exit(f"reach-edge: {error}")
    except BrokenPipeError:  # As after `| head`. Redirect the output, or Python fails again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        sys.exit(f"reach-edge: {error.filename or 'The system refused'}: {error.strerror}.")
    except KeyboardInterrupt:
        sys.exit(130)
