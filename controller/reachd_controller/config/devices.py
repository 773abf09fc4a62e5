"""The part of `reach.yaml` that says how edges are reached."""

from pydantic import Field, field_validator

from reachd_edge.files.model import FileModel, Pattern
from reachd_edge.links.settings import Broker, Line
from reachd_edge.protocol.manifest import EdgeName, Labels

LOCAL_EDGE = "local"


class DeviceSettings(FileModel):
    """How the controller reaches edges, how it labels their devices, and how much history it keeps.

    A change to `broker`, `serial` or `local` takes effect only at a restart.

    The controller signs its messages to edges with `controller.key`, in its `keys` or `state` folder. Keep a copy of
    that key apart from your backups, because without it every edge must enroll again.

    **Label files** are CSV files with a `device` column. The controller reads one again whenever it changes.

    - Every column except `device` and `edge` is a label, up to 32 of them. An empty cell sets nothing. Names and values
      are taken as typed, so `2.0` is not `2`.
    - A word that differs from another only in letter case is an error. One example is `Hazard` where a label file,
      `devices.labels`, or a deny or approve rule has `hazard` for the same label. Another is `Pump-1` for the device
      `pump-1`. If that device is announced later, its edge's devices are not accepted until you correct the row.
    - An invalid file is refused whole, with the number of the line, and the last valid one stays in force. A row for an
      unknown device is only logged.
    """

    broker: Broker | None = None
    """The MQTT broker through which edges connect. The default is an embedded broker on loopback."""
    serial: dict[EdgeName, Line] = {}
    """The serial line of each edge that is connected by a cable, by the edge's name."""
    local: str = "edge.yaml"
    """The file of the local edge. If it exists, the controller runs and enrolls an edge called `local`, which exits
    when the controller does.
    """
    labels: dict[Pattern, Labels] = {}
    """More labels, by a device's name or a glob. They override the labels in the edge's file."""
    label_files: list[str] = Field([], max_length=64)
    """CSV files of labels, which override both `labels` and the edge's own labels."""
    history: int = Field(10_000, ge=10, le=10**8)
    """The controller keeps at least this many of each device's latest samples."""

    @field_validator("serial")
    @classmethod
    def _not_the_local_edge(cls, lines: dict[str, Line]) -> dict[str, Line]:
        if LOCAL_EDGE in lines:
            raise ValueError(f"{LOCAL_EDGE} is the edge that the controller runs itself; choose another name")
        return lines
