"""Implements `reach-edge probe`, which lists ports or prints readings. It sends no action, not even a safe state."""

import argparse
import itertools
import json
import os
import queue
import re
import signal
import sys
import time
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from serial.tools import list_ports

from reachd_edge.clock import boot_clock_us
from reachd_edge.config import profile_file
from reachd_edge.driver_contract import Device, Driver, DriverError, Sample
from reachd_edge.drivers import calls, loader
from reachd_edge.drivers.wired import WiredDriver
from reachd_edge.files.document import Document
from reachd_edge.files.errors import SetupError, shown
from reachd_edge.platforms import is_pty
from reachd_edge.protocol.profile import Profile
from reachd_edge.safety.sensors import Sensors

_BY_ID = Path("/dev/serial/by-id")
_RETRY_S = 0.5
_NOT_TEXT = re.compile(r'-?[0-9.]+|true|false|["{\[].*')  # The framing 8E1 is no number.
_EPILOG = """\
With no options, this lists the serial ports. With `--profile`, it prints the
device's readings until it is stopped, and needs no controller. An unknown
reading is shown as `?`, or with `--json` as `null`.

For a device that only reports, such as a GPS receiver, it prints a line for
each received line that carries a reading, beginning with any that already wait
in the port.

It sends no action and does not drive the safe state. Opening a port does reset
many Arduino boards, so do not probe a machine in the middle of a job.

The exit code is 1 if the profile or a setting is invalid, or if the device
never answers. A device that has answered once is tried again.
"""


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = _EPILOG, argparse.RawDescriptionHelpFormatter
    profile_help = f"The device's profile: a .yaml file, or one of {', '.join(profile_file.shipped())}."
    parser.add_argument("--profile", metavar="NAME", help=profile_help)
    parser.add_argument("--port", metavar="PATH", help="The serial port, or the address of a Modbus TCP unit.")
    parser.add_argument("--baud", type=int, help="The baud rate. By default it is the profile's.")
    set_help = "Another setting of the driver, such as unit=2. It may be repeated."
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=set_help)
    parser.add_argument("-n", "--count", type=int, metavar="N", help="Stop after this many lines of readings.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object on each line.")


def run(options: argparse.Namespace) -> None:
    if not options.profile:
        if options.port or options.baud or options.set:
            raise SetupError(f"Add --profile, with a .yaml file or one of {', '.join(profile_file.shipped())}.")
        _list_ports(options.json)
        return
    if options.count is not None and not 0 < options.count < 2**31:
        raise SetupError("--count is a number from 1 up.")
    loaded = profile_file.load(options.profile, Path())
    if not (profile := loaded.profile).readings:
        raise SetupError(f"{options.profile} has no readings to show.")
    driver = _driver(loaded, _settings(options))
    for each in (signal.SIGINT, signal.SIGTERM):  # A script's background job starts with the first ignored.
        signal.signal(each, signal.default_int_handler)
    with suppress(KeyboardInterrupt), closing(_samples(driver, profile)) as samples:
        for values in itertools.islice(samples, options.count):
            print(json.dumps(values) if options.json else _format_readings(profile, values), flush=True)


def _list_ports(as_json: bool) -> None:
    stable_paths = {os.path.realpath(link): str(link) for link in _BY_ID.glob("*")}
    ports = sorted(list_ports.comports())
    for port in ports:
        path, usb = (
            stable_paths.get(port.device, port.device),
            port.vid is not None and f"{port.vid:04x}:{port.pid:04x}",
        )
        found = {"port": path, "device": port.device, "usb": usb or None, "maker": port.manufacturer}
        found |= {"product": port.product, "serial": port.serial_number}
        line = "  ".join(dict.fromkeys(filter(None, found.values())))
        print(json.dumps(found) if as_json else "".join(filter(str.isprintable, line)))
    if ports:
        _note("Next: reach-edge probe --profile NAME --port PATH")
    else:
        _note("No serial port was found. Plug the device in, or try `reach-edge simulate`.")


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for pair in options.set:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise SetupError(f"--set takes KEY=VALUE, such as unit=2, and not {shown(pair)}.")
        try:
            settings[key] = json.loads(text) if _NOT_TEXT.fullmatch(text) else text
        except (ValueError, RecursionError):
            settings[key] = text
    return settings | {key: value for key in ("port", "baud") if (value := getattr(options, key)) is not None}


def _driver(loaded: profile_file.LoadedProfile, settings: dict[str, Any]) -> Driver:
    profile, nowhere = loaded.profile, Path("<settings>")
    actions = {name: list(action.args) for name, action in profile.actions.items()}
    device = partial(
        Device, name="probe", settings=settings, folder=Path(), actions=actions, readings=list(profile.readings)
    )
    kind = loader.class_for_profile(loaded, Path.cwd())
    try:
        return loader.prepare(kind, device, loaded, Document(nowhere, b""), [])()
    except SetupError as error:
        message, found = re.subn(rf"^{nowhere}:1: ", "", str(error), flags=re.MULTILINE)
        raise SetupError(message + " Give settings with --port, --baud and --set KEY=VALUE." * bool(found)) from None


def _samples(driver: Driver, profile: Profile) -> Generator[dict[str, Any], None, None]:
    """Yield a device's readings. A device that has never answered is an error; one that has is retried."""
    has_answered, last_trouble = False, ""
    port = Path(str(driver.device.settings.get("port")))
    while True:
        try:
            with closing((isinstance(driver, WiredDriver) and driver.stream()) or _polled(driver, profile)) as stream:
                for each in stream:
                    has_answered, last_trouble = True, ""
                    if isinstance(each, str):
                        _note(each)
                    else:
                        yield profile.clean_readings(each)
        except DriverError as error:
            if not has_answered:
                raise SetupError(calls.explain(error)) from None
            if is_pty(port) and not port.exists():  # The next to have that name is somebody's terminal.
                _note(f"{port} was closed.")
                return
            if last_trouble != (last_trouble := calls.explain(error)):
                _note(last_trouble)
            time.sleep(_RETRY_S)


def _polled(driver: Driver, profile: Profile) -> Generator[Mapping[str, Any], None, None]:
    """Yield the readings that are good, after each poll that returns some and after each message that has some."""
    reports: queue.SimpleQueue[tuple[Sample, int]] = queue.SimpleQueue()
    driver.on_report, sensors = lambda sample: reports.put((sample, boot_clock_us())), Sensors(profile)

    def good() -> dict[str, Any]:
        return {name: sensors.value(name, boot_clock_us()) for name in profile.readings}

    with closing(driver):
        driver.open()
        # A device may answer its first poll in several messages. They make one line, so that `-n 1` shows them all.
        first_values = [sensors.report(*reports.get())[0] for _ in range(reports.qsize())]
        if any(first_values):
            yield good()
        while True:
            due = time.monotonic() + profile.poll_s
            if (values := driver.read()) is not None:
                sensors.poll(values, boot_clock_us())
                yield good()
            with suppress(queue.Empty):
                while time.monotonic() < due or not reports.empty():
                    values, _ = sensors.report(*reports.get(timeout=max(0, due - time.monotonic())))
                    if values:
                        yield good()


def _format_readings(profile: Profile, values: Mapping[str, Any]) -> str:
    def format_one(name: str, value: Any) -> str:
        text = f"{value:.10g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)
        return f"{name}=?" if value is None else f"{name}={text} {profile.readings[name].unit}".rstrip()

    return "  ".join(itertools.starmap(format_one, values.items()))


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
