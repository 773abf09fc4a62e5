"""Serves a line-based simulator on a pty. It prints `name value` when an output changes; other lines start with #."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from reachd_edge.platforms import wait_readable
from reachd_edge.simulators.faults import read_words, report_faults
from reachd_edge.simulators.lines.grbl import Grbl
from reachd_edge.simulators.lines.machine import Machine
from reachd_edge.simulators.lines.marlin import Marlin
from reachd_edge.simulators.lines.nmea import Receiver
from reachd_edge.simulators.lines.scpi import Meter, Supply
from reachd_edge.simulators.serving import linked_pty

MACHINES: dict[str, type[Machine]] = {
    "grbl": Grbl,
    "marlin": Marlin,
    "scpi-supply": Supply,
    "scpi-meter": Meter,
    "nmea": Receiver,
}
FAULTS = (
    *("silent", "mute", "stall", "noise", "deaf", "reboot", "flood", "unknown", "hot", "trigger"),
    *("obstacle", "laser", "no_homing", "slow_brakes"),
    *("m109", "m190", "m0", "card", "emergency_parser"),
)
_TICK_S = 0.02
_DEAF_S = 2.0


class SimulatedSerialDevice:
    """A simulated machine, with the faults of the connection between it and its port."""

    def __init__(self, model: str, now: float) -> None:
        self.machine = MACHINES[model](now, frozenset())
        self.faults: frozenset[str] = frozenset()
        self._held = b""
        self._deaf_until: float | None = 0.0

    def set_faults(self, faults: frozenset[str], now: float) -> None:
        if "reboot" in faults - self.faults:
            head, self.machine = self.machine.head, type(self.machine)(now, faults)
            self.machine.origin = head
        if "deaf" in faults - self.faults:
            self._deaf_until = None
        added, self.faults, self.machine.faults = faults - self.faults, faults, faults
        for fault in sorted(added):
            self.machine.on_fault(fault)

    def advance(self, data: bytes, now: float) -> bytes:
        if data and self._deaf_until is None:
            self._deaf_until = now + _DEAF_S
        if "silent" in self.faults or now < (self._deaf_until or 0):
            data = b""
        data, self._held = (b"", (self._held + data)[:4096]) if "stall" in self.faults else (self._held + data, b"")
        output = self.machine.advance(data, now)
        if output and "noise" in self.faults:
            output = bytes(byte | 0x80 for byte in os.urandom(8)) + b"\n" + output
        if "flood" in self.faults:
            output += b"#\n" * 2000
        return b"" if self.faults & {"silent", "mute"} else output


def serve(model: str, port: Path, faults: Path | None = None) -> None:
    """Run a simulator until it is killed. Raises `ValueError` for a bad port."""
    with linked_pty(model, port) as master:
        os.set_blocking(master, False)
        device = SimulatedSerialDevice(model, time.monotonic())
        shown: dict[str, Any] = {}
        while True:
            data = os.read(master, 4096) if wait_readable(master, _TICK_S) else b""
            if faults and (words := read_words(faults)) != device.faults:
                device.set_faults(words, time.monotonic())
                report_faults(words, FAULTS)
            output = device.advance(data, time.monotonic())
            for name, value in device.machine.outputs.items():
                if shown.get(name) != value:
                    shown[name] = value
                    print(name, value, flush=True)
            with suppress(BlockingIOError):  # As on a wire, what nobody takes is lost.
                os.write(master, output)
