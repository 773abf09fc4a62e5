"""Defines an adapter, which declares targets and their actions, reports its health, and executes one attempt.

It never retries, rate-limits, audits or reads policy. The controller has done all that by the time `execute` is called.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, NoReturn, Protocol, TypeVar

from pydantic import BaseModel

from reachd_adapters.blobs import BlobAccess, InlineBlobs

SettingsT = TypeVar("SettingsT", bound=BaseModel)


class Risk(StrEnum):
    """How much harm an action can do."""

    LOW = "low"
    """The action only reads, or its work is confined to a sandbox."""
    WRITE = "write"
    """The action changes something."""
    DANGEROUS = "dangerous"
    """The action can do serious or lasting harm. This is the default."""


class Caller(NamedTuple):
    """The owner of a task. `user` is empty unless the principal acts on someone's behalf."""

    principal: str
    """The name of the principal that made the request."""
    user: str = ""
    """The user on whose behalf the principal acts, or an empty string."""

    def __str__(self) -> str:
        return f"{self.principal} for {self.user}" if self.user else self.principal


@dataclass(frozen=True)
class Inverse:
    """The action that undoes another. In `args`, `{"$from": "result.id"}` or `args.NAME` refers to the task undone."""

    action: str
    """The name of the undoing action."""
    args: Mapping[str, Any]
    """The arguments of the undoing action."""
    target: str | None = None
    """The target of the undoing action. By default it is the target of the task that is undone."""


@dataclass(frozen=True, kw_only=True)
class ToolHints:
    """How an action is offered to a model as a tool. Hints grant and forbid nothing, and do not void approvals."""

    listing: Literal["first", "usual", "on_request", "never"] = "usual"
    """Whether the tool is in a model's list. If there are too many tools, those that are `first` keep their place.

    A model finds one that is `on_request` by searching. An action that needs a stream or constant renewal is `never` a
    tool.
    """
    effect: Literal["reads", "adds", "destroys"] | None = None
    """Whether the action only reads, only adds, or may overwrite or delete. MCP clients use it to decide when to ask.

    By default an action of low risk reads if it is idempotent and adds if it is not, and any other may destroy.
    """
    rare_arguments: Sequence[str] = ()
    """The optional arguments that a short list of tools leaves out. They can still be given."""
    hidden_arguments: Sequence[str] = ()
    """The optional arguments that a model cannot use, and is never shown."""
    success: Mapping[str, Any] = field(default_factory=dict)
    """The values that fields of the result have if the caller's code worked. With any other, the answer is an error."""


@dataclass(frozen=True, kw_only=True)
class Action:
    """One operation that a target offers, with what the controller must know to check, time and retry it."""

    name: str
    """The name by which callers and policy refer to the action."""
    description: str
    """What the action does, written for a model. Changing it voids the approvals that are waiting."""
    schema: Mapping[str, Any]
    """JSON Schema of the arguments. Defaults of its top-level properties are filled in before policy sees them."""
    example: Mapping[str, Any] = field(default_factory=dict)
    """Arguments that fit the schema. Models see them, and the contract suite runs them."""
    risk: Risk = Risk.DANGEROUS
    """How much harm the action can do."""
    idempotent: bool = False
    """Whether the action may be tried again when its outcome is in doubt."""
    expected_s: float = 1.0
    """How long an attempt usually takes."""
    timeout_s: float | None = None
    """The time after which an attempt is interrupted. The default is five times `expected_s`, and at least 10 s."""
    cancellable: bool = False
    """Whether a running attempt may be interrupted, by `asyncio` cancellation, at a caller's request."""
    stops: bool = False
    """Whether the action only makes something safe. No halt, budget or circuit breaker blocks such an action."""
    inverse: Inverse | None = None
    """The action that undoes this one."""
    summary_fields: Sequence[str] = ()
    """The fields of the result that a model needs. By default it gets all of them."""
    summary_limits: Mapping[Literal["rows", "characters"], int] = field(default_factory=dict, compare=False)
    """Other defaults for the summary's `rows` and `characters`, if a model needs more of the result than is usual."""
    tool: ToolHints = field(default_factory=ToolHints, compare=False)
    """How the action is offered to a model."""
    verbatim_fields: Sequence[str] = ()
    """The fields of its result that masking leaves alone, such as a file in transfer.

    `files.*` means that `files` maps names to values from `Attempt.blobs`, which are returned exactly or not at all.
    """
    streamed_arguments: Sequence[str] = ()
    """The arguments of bytes that the adapter reads in pieces, through `Attempt.blobs`. `files.*` means each member of
    `files`. Every other argument arrives whole, however it was sent.
    """
    check: Callable[[Mapping[str, Any]], None] | None = field(default=None, compare=False)
    """A function that raises `ValueError` for arguments that fit the schema but are wrong. It must do no I/O."""
    returns: str = field(default="", compare=False)
    """What its result holds, in Markdown, for the reference. Editing it does not void approvals."""
    details: str = field(default="", compare=False)
    """Its limits and special cases, in Markdown, for the reference. Editing it does not void approvals."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """A thing that actions are carried out on, such as one API, one database or one sandbox profile."""

    name: str
    """The name by which callers and policy refer to the target."""
    actions: Sequence[Action]
    """The actions that the target offers."""
    description: str = ""
    """What the target is for. Callers see this in the catalog."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Names and values that describe the target, by which it can be selected."""
    memory_bytes: int = 0
    """How much memory one attempt may use on the controller's host."""
    identity: str | None = None
    """What the target is beyond its name, such as an address.

    A change of identity voids approvals. The default is the adapter's settings.
    """
    is_service: bool = False
    """Whether its attempts mostly wait for another program.

    Such attempts have concurrency slots of their own, and a script may be allowed to call the target.
    """
    secrets: Sequence[str] = ()
    """The names of the secrets that it needs, so that a missing one is found when the configuration loads."""
    inline_credentials: Sequence[str] = field(default=(), repr=False)
    """The credentials that are written in its settings. They are removed from its results and errors like secrets."""


@dataclass
class Usage:
    """What one attempt has consumed, which counts against budgets. An adapter fills in what it knows."""

    cpu_s: float = 0.0
    """The CPU time that the attempt used."""
    fruitless: bool = False
    """Whether the action ran but achieved nothing for the caller, as with a script that exits 1."""
    may_be_waiting: bool = False
    """Whether the same call may well succeed later, so that repeating it is polling and not a loop."""


class Hook(NamedTuple):
    """The URL at which an outside system posts one task's outcome, and a bearer token for that task alone."""

    url: str
    """The address to post the outcome to."""
    token: str
    """The bearer token to send with that post."""


class Pending(dict[str, Any]):
    """A result that leaves its task open. The task waits, across restarts, for a post to the attempt's `Hook`."""


class Program(Protocol):
    """A program that is running in a sandbox."""

    async def write(self, data: bytes) -> None:
        """Write to the program's standard input."""

    async def read(self) -> bytes:
        """Return the next piece of the program's standard output, or empty bytes at its end."""

    async def close(self) -> bytes:
        """End the program, and return the last part of its standard error."""


@dataclass(frozen=True, kw_only=True)
class Launch:
    """The description of a program to start in a sandbox."""

    profile: str
    """The name of the sandbox profile."""
    argv: Sequence[str]
    """The program and its arguments."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The program's environment variables."""
    network: bool = False
    """Whether the program gets a proxy, at which each connection passes the gate as the attempt's caller."""


def _no_controller(*_: object) -> NoReturn:
    raise Failure("no_controller", "This needs a running controller.", may_have_happened=False)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One try at carrying out a task: the request that policy allowed, and the services that the adapter may use."""

    task_id: str
    """The task's id. It is the same in every attempt, so it can serve as an idempotency key."""
    number: int
    """Which attempt at the task this is, counted from 1."""
    caller: Caller
    """The owner of the task."""
    action: str
    """The name of the action."""
    target: str
    """The name of the target."""
    args: Mapping[str, Any]
    """The arguments exactly as policy saw them. They are read-only: objects are mappings, and arrays are tuples."""
    emit: Callable[[str, bytes], None]
    """Sends bytes of a named stream, such as `stdout`, to whoever watches the task."""
    traceparent: str = ""
    """W3C trace context, to pass on to whatever the attempt calls."""
    masked_fields: Sequence[str] = ()
    """The fields that the controller masks in the result. Withhold them at the source if callers can rename them."""
    usage: Usage = field(default_factory=Usage)
    """What the attempt has consumed, for the adapter to fill in."""
    blobs: BlobAccess = field(default_factory=InlineBlobs)
    """Reads and returns large bytes.

    `async for piece in attempt.blobs.read(value)` reads a streamed argument, whether it is inline or a reference to a
    blob. To return large bytes, write them to the temporary file that `attempt.blobs.spool()` gives. Then
    `await attempt.blobs.values(spool, sizes)` cuts that file into parts of those sizes, and returns a value for each to
    put in the result.
    """
    hook: Callable[[float], Awaitable[Hook]] = _no_controller
    """Creates a `Hook` that is valid for the given number of seconds. Hand it out, and then return `Pending`."""
    launch: Callable[[Launch], Awaitable[Program]] = _no_controller
    """Starts a program in a sandbox. It may outlast the attempt, and must serve no other caller."""


class Failure(Exception):
    """An attempt did not succeed. Any other exception is taken for a failure that may have had an effect.

    If the action `may_have_happened`, and its risk is not `low`, the task is `unknown`. Another attempt follows only if
    the failure is `retryable`, and either nothing can have happened or the action is idempotent. `retry_after_s` is the
    least time to wait before it. A failure that is the `callers_fault` does not count against the target's health.
    `result` is kept as the failed task's result.

    An adapter that catches its cancellation, and knows that the work has stopped, raises this with the code
    `cancelled`.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        may_have_happened: bool = True,
        retryable: bool = False,
        retry_after_s: float = 0.0,
        callers_fault: bool = False,
        result: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.may_have_happened = may_have_happened
        self.retryable = retryable
        self.retry_after_s = retry_after_s
        self.callers_fault = callers_fault
        self.result = result


@dataclass(frozen=True)
class Check:
    """One line of `reach doctor`. When `ok` is false, `detail` gives the remedy."""

    subject: str
    """What was checked."""
    ok: bool
    """Whether the check passed."""
    detail: str
    """What was found, or what to do about it."""


class Secrets(Protocol):
    """An adapter's access to secrets.

    A value that is handed out here is removed from that target's results and messages, and the target then streams no
    output.
    """

    async def get(self, name: str, target: str) -> str:
        """Return the secret's current value.

        It can change, so ask in each attempt. Raise `Failure` unless the secret is bound to the target.
        """

    def refused(self, name: str, value: str) -> bool:
        """Report that a service rejected this value, and return whether a new one can be had, as with OAuth."""

    def redact(self, target: str, text: str) -> str:
        """Return the text without the target's secrets.

        Call this before cutting or logging a text, because half a secret would not be recognised later.
        """


class _NoSecrets:
    async def get(self, name: str, target: str) -> str:
        _no_controller()

    def refused(self, name: str, value: str) -> bool:
        return False

    def redact(self, target: str, text: str) -> str:
        return text


@dataclass(frozen=True, kw_only=True)
class Context:
    """What the controller gives an adapter for its whole lifetime."""

    controller_id: str
    """The id of this controller process, which lasts as long as the process does."""
    store_id: str
    """The id of this installation, which lasts across restarts."""
    memory_is_short: Callable[[], bool]
    """Returns whether the controller's host is short of memory."""
    folder: Path = Path()
    """The folder of the configuration. Paths in settings are relative to it."""
    state: Path = Path("state")
    """The folder for data that must last. All of an installation's controllers share it, unless they have no shared
    folder. Then only an adapter whose `stored_paths` is empty is loaded, and this folder is for its caches.
    """
    secrets: Secrets = field(default_factory=_NoSecrets)
    """Gives the values of the secrets that a target lists in `Target.secrets`."""
    private_paths: Sequence[Path] = ()
    """The files and folders that hold the controller's store, keys and secrets."""


class Adapter(ABC, Generic[SettingsT]):
    """The base class of every adapter. A subclass sets `settings_model`, and implements `targets` and `execute`.

    An adapter runs inside the controller, with the controller's rights. No setting may be called `include`, because the
    controller takes that key as a list of files to merge into the settings.
    """

    settings_model: type[SettingsT]
    """The pydantic model that validates the adapter's section of `reach.yaml`."""
    keeps_data: ClassVar[bool] = False
    """Whether it keeps data in the folder of `state` that has its name. While that folder exists, it runs even if the
    configuration does not name it. It then has empty settings and no targets, and can still erase what it kept."""

    def __init__(self, settings: SettingsT, context: Context) -> None:
        self.settings = settings
        self.context = context

    @classmethod
    @abstractmethod
    def targets(cls, settings: SettingsT) -> Sequence[Target]:
        """Return the targets that these settings declare.

        This must do no I/O, so that a catalog can be read without a controller.
        """

    @classmethod
    def stored_paths(cls, settings: SettingsT, state: Path) -> Mapping[str, Path] | None:
        """Return the files and folders that a backup must hold, each under its target's name or another stable name.

        `state` is `Context.state`. A restore puts each at the path that this method returns at that time. A SQLite file
        is copied between two transactions, and any other file while it is not changing.

        If a plug-in returns None, a backup holds everything in `state` that is not otherwise accounted for, except
        hidden files and those named `*.key`, `*.pem`, `*.env` or `*.password`. If that folder also holds the
        configuration, the backup says that it has left the plug-in's files out.
        """
        return None

    @classmethod
    def cache_paths(cls, settings: SettingsT, state: Path) -> Sequence[Path]:
        """Return the files and folders in `state` that the adapter can rebuild, which a backup leaves out."""
        return ()

    @abstractmethod
    async def execute(self, attempt: Attempt) -> Mapping[str, Any]:
        """Carry out one attempt. Return its result as a JSON object, or raise `Failure`."""

    async def start(self) -> None:
        """Prepare the adapter. The controller calls this once, before any attempt."""

    def reconfigure(self, settings: SettingsT) -> None:
        """Apply settings that a reload has changed. Attempts may be in flight."""
        self.settings = settings

    async def health(self) -> Sequence[Check]:
        """Return the adapter's lines for `reach doctor`. The adapter may never have been started."""
        return ()

    async def forget_user(self, user: str, principal: str | None) -> None:
        """Erase all that the adapter keeps for a user, under one principal or, if that is None, under all.

        `reach purge` calls this. The adapter may never have been started.
        """

    async def close(self) -> None:
        """Release the adapter's resources. The controller calls this once, after the last attempt."""
