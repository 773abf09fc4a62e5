"""Decides whether a failed RPC is resent, sent to another controller, or raised as an error."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import grpc

from reachd._errors import Busy, Denied, OutcomeUnknown, ReachError

_RESEND_PAUSE_S = 0.1
_BUSY_PAUSE_S = 1.0
_NOT_SERVING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED)


@dataclass
class ConnectionState:
    """The state of a connection, shared by a client and the copies that methods such as `as_user` make of it."""

    addresses: Sequence[str]
    reconnect_s: float
    has_answered: bool = False
    """Whether a controller has ever answered. Until then, a failure to connect is raised at once."""
    current: int = 0
    """The index in `addresses` of the controller in use."""
    has_blobs: bool = True
    """Whether large values can travel as streams of their own."""
    has_urgent_call: bool = True
    """Whether the controller serves UrgentCall."""

    def __str__(self) -> str:
        return " or ".join(self.addresses)


class Retrier:
    """The retry state of one RPC. It decides whether the RPC is sent again, and what to raise when it is not."""

    def __init__(
        self,
        connection: ConnectionState,
        request_id: str | None = None,
        task_id: str | None = None,
        max_s: float = math.inf,
    ) -> None:
        self._connection = connection
        self._timeout_s = min(connection.reconnect_s, max_s)
        self._request_id = request_id
        self._task_id = task_id
        self.may_have_arrived = False
        self._has_connected = False
        self._deadline: float | None = None
        self._last_tried, self.untried_count = connection.current, len(connection.addresses) - 1

    def reset(self) -> None:
        """Record that the controller has answered, so that a later failure gets the full time to reconnect."""
        self._connection.has_answered = True
        self._deadline = None

    def delay_or_raise(self, error: grpc.RpcError, *, waits_if_busy: bool = False) -> float:
        """Return how many seconds to wait before resending, or raise the `ReachError` that the failure amounts to."""
        details = error.details() or ""
        refusal = _refusal_from(error)
        if self._fail_over(error, refusal):
            self.may_have_arrived |= bool(self._request_id) and not (refusal or _was_never_sent(details))
            return 0
        # Busy says that this copy was not taken. It says nothing of an earlier copy whose reply was lost.
        if refusal and not (isinstance(refusal, Busy) and (self.may_have_arrived or waits_if_busy)):
            self.reset()
            raise refusal from None
        never_sent = _was_never_sent(details)
        self.may_have_arrived |= bool(self._request_id) and not never_sent
        self._deadline = self._deadline or time.monotonic() + self._timeout_s
        is_transient = refusal or error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
        self._has_connected |= not never_sent
        worth_waiting = self._connection.has_answered or self._has_connected or self.may_have_arrived
        if is_transient and worth_waiting and (left_s := self._deadline - time.monotonic()) > 0:
            return min(refusal.retry_after_s, _BUSY_PAUSE_S, left_s) if isinstance(refusal, Busy) else _RESEND_PAUSE_S

        cause = details.rpartition("last error: ")[2]
        if self.may_have_arrived:
            raise OutcomeUnknown(
                "connection_lost",
                f"The controller at {self._connection} did not answer ({cause}). The request may have run; "
                f"send it again with the request id {self._request_id} to find out.",
            ) from None
        raise refusal or ReachError(
            "unreachable",
            f"Cannot reach a controller at {self._connection} ({cause}). "
            "Start one with `reach serve`, or check REACH_ADDRESS and the TLS settings.",
            self._task_id,
        ) from None

    def _fail_over(self, error: grpc.RpcError, refusal: ReachError | None) -> bool:
        """Switch to the next controller if this one is not serving, and return whether that one is still untried."""
        if refusal.code != "store_unavailable" if refusal else error.code() not in _NOT_SERVING:
            return False
        if self._connection.current == self._last_tried:  # Otherwise another thread has already failed over.
            self._connection.current = (self._last_tried + 1) % len(self._connection.addresses)
        self._last_tried, self.untried_count = self._connection.current, self.untried_count - 1
        return self.untried_count >= 0


def _was_never_sent(details: str) -> bool:
    return details.startswith(("failed to connect", "errors resolving", "DNS resolution failed"))


def _refusal_from(error: grpc.RpcError) -> ReachError | None:
    """Return the `Busy` or `Denied` that the controller sent, or None if the failure is not a refusal."""
    pairs: Any = error.trailing_metadata() or ()
    trailers: dict[str, str] = dict(tuple(pairs))
    message = error.details() or ""
    if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
        return Busy(trailers.get("reach-code", "busy"), message, None, float(trailers.get("reach-retry-after-s", 1)))
    if "reach-code" in trailers:
        return Denied(trailers["reach-code"], message, trailers.get("reach-task-id"))
    return None
