"""The steps in which the SDK's logic is written, with no I/O, so that the sync and async clients cannot differ.

Each operation is a generator. When it needs I/O it yields a step, such as `Rpc` or `Sleep`. A transport performs the
step, and sends its outcome or throws its error back into the generator. The generator's return value is the result of
the operation. `_transports.py` has the two gRPC transports, and the controller's MCP endpoint is a third.
"""

from collections.abc import Awaitable, Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from google.protobuf.message import Message

from reachd._errors import Denied
from reachd._values import Output

OnOutput = Callable[[Output], object]


@dataclass(slots=True)
class Rpc:
    """A step that makes an RPC. Its outcome is the response, or for a streaming response, a stream for `ReadStream`."""

    method: str
    request: Message | Iterable[Message]
    """The request message, or several messages if the client streams."""
    timeout_s: float | None = None


@dataclass(slots=True)
class ReadStream:
    """A step whose outcome is the stream's next message, or None at its end."""

    stream: Any


@dataclass(slots=True)
class Sleep:
    """A step that waits, as before a resend."""

    seconds: float
    is_before_first_copy: bool = False
    """Whether the request that will be resent has certainly reached no controller."""


@dataclass(slots=True)
class EmitOutput:
    """A step that passes a piece of a task's output to the user's callback."""

    on_output: OnOutput
    output: Output


@dataclass(slots=True)
class RunBlocking:
    """A step that does local work that may block, such as reading a file. Its outcome is what `work` returns."""

    work: Callable[[], Any]


T = TypeVar("T")
Step = Rpc | ReadStream | Sleep | EmitOutput | RunBlocking
Steps = Generator[Step, Any, T]


def observed(steps: Steps[T], on_step: Callable[[Step], object]) -> Steps[T]:
    """Perform an operation, and show each of its steps to `on_step` first."""
    try:
        step = next(steps)
        while True:
            on_step(step)
            try:
                outcome = yield step
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(outcome)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]


class Perform(Protocol):
    """A function that performs an operation's steps and returns its result."""

    def __call__(self, steps: Steps[T], /) -> T: ...


class AsyncPerform(Protocol):
    """A coroutine function that performs an operation's steps and returns its result."""

    def __call__(self, steps: Steps[T], /) -> Awaitable[T]: ...


def unsendable_error(error: Exception) -> Denied:
    """Return the error to raise for a request that cannot be encoded."""
    return Denied("invalid_arguments", f"The request cannot be sent: {error}.")


def build_message(kind: Callable[..., T], **fields: Any) -> T:
    """Build a protobuf message. Raises `Denied` if a field has the wrong type or value."""
    try:
        return kind(**fields)
    except (TypeError, ValueError) as error:
        raise unsendable_error(error) from None
