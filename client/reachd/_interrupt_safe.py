"""A blocking gRPC stream that Ctrl-C cannot break.

Python raises KeyboardInterrupt on the main thread, at whatever line that thread has reached. Inside a stream's methods
it leaves gRPC's record of pending operations wrong, and closing the channel then hangs, or frees a queue that another
thread still polls. So the main thread hands those calls to another thread.
"""

import _thread
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc

SIGNAL_POLL_S = 0.1  # On Windows, a signal does not interrupt a wait.


class InterruptSafeStream:
    """A gRPC response stream that is started, read and cancelled off the main thread."""

    def __init__(self, start: Callable[[], Any]) -> None:
        self._call = call_off_main_thread(start)

    def __next__(self) -> Any:
        return call_off_main_thread(self._next)

    def cancel(self) -> None:
        """Cancel the stream without waiting.

        The garbage collector may call this while the main thread holds the channel's lock, so waiting could deadlock.
        """
        _start_off_main_thread(self._cancel)

    def _next(self) -> Any:
        try:
            return next(self._call)
        except grpc.RpcError as call:
            # The error is the call object itself, whose methods take a lock. `AioRpcError` holds the same data without.
            pairs: Any = call.trailing_metadata() or ()
            ended = grpc.aio.AioRpcError(call.code(), grpc.aio.Metadata(), grpc.aio.Metadata(*pairs), call.details())
        self._cancel()
        raise ended

    def _cancel(self) -> None:
        call, self._call = self._call, None  # Dropping the reference makes its finaliser run on this thread too.
        if call:
            call.cancel()


def _start_off_main_thread(work: Callable[[], None]) -> None:
    """Start `work` on a new thread if this is the main one and a thread can be started. Otherwise run it here."""
    if threading.get_ident() == threading.main_thread().ident and not sys.is_finalizing():
        with suppress(RuntimeError):  # Raised at the thread limit, and during `atexit` in Python 3.12.2.
            _thread.start_new_thread(work, ())  # `Thread` and `Future`, written in Python, are no safer to interrupt.
            return
    work()


def call_off_main_thread(work: Callable[[], Any]) -> Any:
    """Call `work` where Ctrl-C cannot interrupt it, and return its result. The wait for it can be interrupted."""
    outcomes = SimpleQueue[tuple[Any, Exception | None]]()

    def run() -> None:
        try:
            outcomes.put((work(), None))
        except Exception as error:
            outcomes.put((None, error))

    _start_off_main_thread(run)
    while True:
        with suppress(Empty):
            value, error = outcomes.get(timeout=SIGNAL_POLL_S)
            if error:
                raise error
            return value
