"""The values that the SDK returns about a workspace."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self, TypeVar

from reachd import _data
from reachd._paging import Listing
from reachd._values import Task, stored_result

T = TypeVar("T")


def from_wire(kind: type[T], data: Mapping[str, Any], **more: Any) -> T:
    """Build a dataclass from a JSON object, with `more` as further fields.

    Keys that end in `_at` are parsed as times. Unknown keys, which a later controller may add, are ignored.
    """
    known: Any = kind
    values = {each.name: data[each.name] for each in dataclasses.fields(known) if each.name in data}
    return kind(**values | {key: datetime.fromisoformat(values[key]) for key in values if key.endswith("_at")} | more)


@dataclass(frozen=True, kw_only=True)
class WorkspaceInfo:
    """The description of an open or ended workspace."""

    id: str
    name: str | None
    profile: str
    state: str
    """One of `open`, `closed`, `expired` and `lost`."""
    reason: str
    """The reason why the workspace ended, if it has."""
    created_at: datetime
    expires_at: datetime
    idle_s: float | None = None
    network: bool | None = None


@dataclass(frozen=True)
class Skipped:
    """A path that an operation left out, and the reason."""

    path: str
    why: str


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A saved copy of a workspace's files, from which another workspace can start."""

    id: str
    name: str | None
    profile: str
    size_bytes: int
    created_at: datetime
    expires_at: datetime
    skipped: Listing[Skipped] = field(default_factory=Listing)
    """The paths that were left out. Only `Workspace.snapshot` fills this in."""


@dataclass(frozen=True, kw_only=True)
class Preview:
    """A web server in a workspace that browsers can reach. Its `repr` leaves out `url` and `secret`."""

    id: str
    port: int
    """The port in the workspace."""
    origin: str
    """The scheme, host and port at which it is served. No other preview has the same."""
    expires_at: datetime
    url: str = field(repr=False)
    """The link to open in a browser. It holds the secret, so whoever has it can use the preview."""
    secret: str = field(repr=False)
    """What a program that is not a browser sends to `origin`, in the header `X-Reach-Preview`."""


@dataclass(frozen=True, kw_only=True)
class FileInfo:
    """The description of one entry in a workspace's file system."""

    path: str
    """The path from the workspace's root."""
    kind: str
    """One of `file`, `folder`, `link` and `special`."""
    size_bytes: int
    modified_at: datetime
    executable: bool
    mode: int = 0
    """The permission bits, such as `0o644`."""
    link_target: str | None = None
    """The text of a link, as `readlink` prints it."""

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.rpartition("/")[2]


@dataclass(frozen=True, kw_only=True)
class Match:
    """A line that `Files.search` found."""

    path: str
    line: int
    text: str


def skipped_from_wire(result: Mapping[str, Any]) -> Listing[Skipped]:
    named = (from_wire(Skipped, each) for each in result.get("skipped", ()))
    return Listing(named, more=result.get("skipped_truncated", False))


class Found(Listing[T]):
    """A list of files or matches. `truncated` says whether a limit cut it short, and `skipped` what was not read."""

    def __init__(self, items: Iterable[T], result: Mapping[str, Any]) -> None:
        super().__init__(items, more=result["truncated"])
        self.truncated: bool = result["truncated"]
        self.skipped = skipped_from_wire(result)


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """The outcome of an upload or a download."""

    task_id: str
    files: int
    size_bytes: int
    """The size of the stream, which for a folder is an archive. `sha256` is the digest of that same stream."""
    sha256: str
    skipped: Listing[Skipped]


@dataclass(frozen=True, kw_only=True)
class ProcessStatus:
    """The state of a background process."""

    id: str
    command: str
    running: bool
    exit_code: int | None
    ended: str | None
    """How the process ended, as in `RunResult.ended`, or None while it runs."""
    wall_ms: float


@dataclass(frozen=True, kw_only=True)
class Logs:
    """The output and status of a background process."""

    status: ProcessStatus
    stdout_bytes: bytes
    stderr_bytes: bytes
    stdout_size_bytes: int
    """The size of everything that the process has written to standard output, including what is not here."""
    stderr_size_bytes: int
    truncated: bool
    """Whether earlier output has been dropped."""

    @property
    def stdout(self) -> str:
        """The standard output as UTF-8 text, with invalid bytes replaced."""
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """The standard error as UTF-8 text, with invalid bytes replaced."""
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True, kw_only=True)
class EvalError:
    """An exception that the code given to `Workspace.eval` raised."""

    type: str
    message: str
    line: int | None
    """The line number in the code that was sent."""
    traceback: str


@dataclass(frozen=True, kw_only=True)
class Table:
    """The top left corner of a data frame. A missing value is None."""

    columns: list[str]
    index: list[Any]
    rows: list[list[Any]]
    total_rows: int
    total_columns: int


def _form(media_type: str, form: Any) -> Any:
    if not isinstance(form, str):
        return _data.decode(form)
    with suppress(ValueError, RecursionError):
        return json.loads(form) if media_type.endswith("json") else form
    return form


@dataclass(frozen=True, kw_only=True)
class EvalResult:
    """The value, output, figures and tables that the code given to `Workspace.eval` produced."""

    task_id: str
    value: str | None
    """The `repr` of the last expression, unless that is None."""
    error: EvalError | None
    stdout: str
    stderr: str
    truncated: bool
    figures: list[bytes] = field(repr=False)
    """The figures that the code drew and the images that it showed, as PNG files."""
    tables: list[Table]
    displays: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """The other rich output: each object's forms, by media type. JSON is parsed, and binary forms are bytes."""
    displays_truncated: bool
    ended: str
    """How the code ended, as in `RunResult.ended`. Code that raises has `exited`, and an `error`."""
    state_kept: bool
    """Whether the next call will find this one's variables."""
    new_interpreter: bool
    """Whether this call started a new interpreter, and so found no earlier variables."""
    wall_ms: float

    @classmethod
    def from_task(cls, task: Task) -> Self:
        """Return the result of a `workspace.eval` task. This raises as `RunResult.from_task` does."""
        result = stored_result(task)
        return from_wire(
            cls,
            result,
            task_id=task.id,
            error=result["error"] and from_wire(EvalError, result["error"]),
            figures=[_data.decode(figure) for figure in result["figures"]],
            tables=[from_wire(Table, table) for table in result["tables"]],
            displays=[
                {media_type: _form(media_type, form) for media_type, form in display.items()}
                for display in result.get("displays", ())
            ],
            **{name: _data.decode(result[name]).decode(errors="replace") for name in ("stdout", "stderr")},
        )
