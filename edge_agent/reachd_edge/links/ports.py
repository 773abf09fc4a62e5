"""Opens serial ports, and names the remedy for each way in which that fails."""

import errno
import os
import termios

import serial

from reachd_edge.driver_contract import DeviceLost
from reachd_edge.platforms import LIST_PORTS, PORT_ACCESS

PORT_FAULTS = (OSError, termios.error)  # An unplugged port raises either; pyserial's own error is an OSError.
_REMEDIES = {
    errno.ENOENT: f"there is no such port. Plug the device in, and find its name with `{LIST_PORTS}`",
    errno.EACCES: f"permission is denied. {PORT_ACCESS}",
    errno.EMFILE: "this process has as many files open as it may. Divide the devices among several edges",
    errno.EAGAIN: "another program has it open. Stop that program",
    errno.EBUSY: "another program has it open. Stop that program",
}


def open_port(path: str | os.PathLike[str], baud: int) -> serial.Serial:
    """Open a serial port exclusively, with non-blocking reads. Raises `DeviceLost`."""
    try:
        return serial.Serial(os.fspath(path), baud, timeout=0, write_timeout=1, exclusive=True)
    except (*PORT_FAULTS, ValueError) as error:
        cause = _REMEDIES.get(getattr(error, "errno", None) or 0, f"it is not a serial port that takes {baud} baud")
        raise DeviceLost(f"Cannot open {path}: {cause}.", may_have_happened=False) from None
