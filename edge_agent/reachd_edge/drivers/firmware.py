"""The driver for boards that speak the firmware protocol. It maps actions and readings by the board's own table."""

import glob
import os
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import Any

from reachd_edge.driver_contract import Device, DeviceLost, Driver, DriverError, Result
from reachd_edge.drivers.firmware_connection import BoardConnection
from reachd_edge.drivers.firmware_search import find_board
from reachd_edge.platforms import LIST_PORTS
from reachd_edge.protocol.firmware import Entry, Kind, Reply, Role, Status, decode_values, encode_ticket, encode_values

_FEEDS_PER_WATCHDOG_PERIOD = 5
_REFUSALS = {
    Status.LATE: "it arrived after its deadline",
    Status.MALFORMED: "it does not fit the firmware's table",
    Status.BUSY: "other work is under way",
    Status.REFUSED: "one of its own interlocks forbids it",
}


@dataclass(frozen=True)
class _Command:
    index: int
    arguments: list[Entry] = field(default_factory=list)


class FirmwareDriver(Driver):
    """Drives a board that speaks the firmware protocol on a serial port."""

    SETTINGS: Mapping[str, type] = {"port": str, "baud": int, "identity": str}

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        for name, value in device.settings.items():
            if name not in self.SETTINGS:
                raise ValueError(f"`{name}` is not a setting of this driver, which takes {', '.join(self.SETTINGS)}.")
            if type(value) is not self.SETTINGS[name] or not value or "\0" in str(value):
                raise ValueError(f"`{name}` must be {'a whole number' if self.SETTINGS[name] is int else 'text'}.")
        self.garbled = 0
        """How many runs of bytes from the board were not a valid reply."""
        self._baud: int = device.settings.get("baud", 115200)
        self._identity: str | None = device.settings.get("identity")
        self._connection: BoardConnection | None = None
        self._commands: dict[str, _Command] = {}
        self._readings: list[Entry] = []
        self._check_settings()

    def open(self) -> None:
        self._connection, greeting = find_board(self._ports(), self._baud, self._identity, self._count_garbled)
        try:
            self._learn_table(greeting.entries)
        except ValueError as error:
            raise _protocol_error(error) from None
        if mismatches := self._mismatches():
            raise DeviceLost(
                f"The firmware of {greeting.identity} does not fit the profile: {'; '.join(mismatches)}. "
                "Correct `port` or the profile, or flash the firmware that matches.",
                may_have_happened=False,
            )
        self._identity = greeting.identity
        self.feed_s = greeting.watchdog_ms / 1000 / _FEEDS_PER_WATCHDOG_PERIOD or None

    def execute(self, action: str, args: Mapping[str, Any]) -> Result | Generator[float, None, Result]:
        connection = self._open_connection()
        if action not in self._commands:
            raise DriverError(f"The firmware has no action {action}.", may_have_happened=False)
        command = self._commands[action]
        try:
            values = [argument.to_wire(args.get(argument.name)) for argument in command.arguments]
        except ValueError as error:
            raise DriverError(f"{error}.", may_have_happened=False) from None
        reply = connection.ask(Kind.COMMAND, bytes([command.index]) + encode_values(values))
        if reply.status == Status.RUNNING:
            work = _follow(connection, action, encode_ticket(reply.sequence))
            next(work)  # Closing a generator that has not started would abort nothing.
            return work
        if reason := _refusal(reply, command):
            raise DriverError(f"The board refused {action}: {reason}.", may_have_happened=False)
        return _outcome(reply, action)

    def read(self) -> Mapping[str, Any]:
        try:
            values = decode_values(self._open_connection().ask(Kind.READ).body, len(self._readings))
        except ValueError as error:
            raise _protocol_error(error) from None
        return {reading.name: reading.from_wire(value) for reading, value in zip(self._readings, values, strict=True)}

    def stop(self) -> None:
        _outcome(self._open_connection().ask(Kind.SAFE), "the stop")

    def feed(self) -> None:
        self._open_connection().ask(Kind.FEED)  # A late feed is no error. A tripped watchdog shows in the next reply.

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _check_settings(self) -> None:
        if "port" not in self.device.settings:
            raise ValueError(f"`port` is missing. Find the board's with `{LIST_PORTS}`.")
        if _is_glob(self.device.settings["port"]) and not self._identity:
            raise ValueError("`port` is a glob, so `identity` must say which board is meant, as model or model/serial.")
        if not 0 < self._baud < 2**31:
            raise ValueError("`baud` must be a rate such as 115200.")

    def _ports(self) -> list[str]:
        port, folder = self.device.settings["port"], self.device.folder
        if not _is_glob(port):
            return [os.path.join(folder, port)]
        if matches := sorted(glob.glob(port, root_dir=folder)):
            return [os.path.join(folder, match) for match in matches]
        raise DeviceLost(
            f"No port matches {port}. Plug the device in, and find its name with `{LIST_PORTS}`.",
            may_have_happened=False,
        )

    def _learn_table(self, entries: int) -> None:
        self._commands, self._readings = {}, []
        command = None
        for index in range(entries):
            entry = Entry.decode(self._open_connection().ask(Kind.DESCRIBE, bytes([index])).body)
            if entry.role == Role.READING:
                self._readings.append(entry)
            elif entry.role == Role.COMMAND and entry.name not in self._commands:
                command = self._commands[entry.name] = _Command(len(self._commands))
            elif entry.role == Role.ARGUMENT and command:
                command.arguments.append(entry)
            else:
                raise ValueError(f"a table in which {entry.name} is out of place")

    def _mismatches(self) -> list[str]:
        readings = {reading.name for reading in self._readings}
        found = [f"it has no reading {name}" for name in self.device.readings if name not in readings]
        for action, wanted in self.device.actions.items():
            if action not in self._commands:
                found.append(f"it has no action {action}")
                continue
            taken = [argument.name for argument in self._commands[action].arguments]
            if set(taken) != set(wanted):
                found.append(f"its {action} takes ({', '.join(taken)}), not ({', '.join(wanted)})")
        return found

    def _open_connection(self) -> BoardConnection:
        if connection := self._connection:
            return connection
        raise DeviceLost("The board's port is not open.", may_have_happened=False)

    def _count_garbled(self) -> None:
        self.garbled += 1


def _follow(connection: BoardConnection, action: str, ticket: bytes) -> Generator[float, None, Result]:
    """Poll a long-running command for its progress. Closing the generator aborts the command."""
    try:
        yield 0.0
        while (reply := connection.ask(Kind.PROGRESS, ticket)).status == Status.RUNNING:
            yield min(int.from_bytes(reply.body[:1]), 100) / 100
    except GeneratorExit:
        if connection.is_open:
            connection.ask(Kind.ABORT, ticket)
        raise
    except DeviceLost as error:
        raise DeviceLost(str(error), may_have_happened=True) from None
    return _outcome(reply, action)


def _refusal(reply: Reply, command: _Command) -> str | None:
    if reply.status != Status.OUT_OF_BOUNDS:
        return _REFUSALS.get(reply.status)
    bounds = [
        f"{one.name} from {one.from_wire(one.minimum)} to {one.from_wire(one.maximum)}" for one in command.arguments
    ]
    return f"it takes {', '.join(bounds)}"


def _outcome(reply: Reply, action: str) -> Result:
    if reply.status == Status.ABORTED:
        raise DriverError(f"The board stopped {action} before it had finished.")
    if reply.status != Status.OK:
        raise DriverError(f"The board reports that {action} failed.")
    return {"confirmed": True}


def _protocol_error(error: ValueError) -> DeviceLost:
    return DeviceLost(f"The board answers with {error}. Correct its firmware.", may_have_happened=False)


def _is_glob(port: str) -> bool:
    return any(character in port for character in "*?[")
