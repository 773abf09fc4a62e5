"""What every door does first: it finds out who calls, and counts the calls that are open."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from reachd_controller.auth import Authenticator, Credentials, Identity
from reachd_controller.errors import Code, Refusal

MAX_OPEN_CALLS = 8192
MAX_OPEN_CALLS_PER_PRINCIPAL = 2048
GRPC_BACKLOG = [(f"grpc.server.max_pending_requests{limit}", MAX_OPEN_CALLS) for limit in ("", "_hard_limit")]
"""Past it, gRPC cancels calls that the loop has yet to see, and their callers cannot tell that nothing ran."""


def bearer(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else authorization


class Porter:
    def __init__(self, auth: Authenticator) -> None:
        self.identify = auth.identify
        self.takes_only_stops = False
        self._open_calls: Counter[str] = Counter()

    @asynccontextmanager
    async def admit(self, shown: Credentials) -> AsyncIterator[Identity]:
        if self.takes_only_stops and not shown.for_stop:
            raise Refusal(Code.SHUTTING_DOWN, "The controller is shutting down.", retry_after_s=1)
        identity = await self.identify(shown)
        if self._open_calls[identity.principal] >= MAX_OPEN_CALLS_PER_PRINCIPAL and not shown.for_stop:
            raise Refusal(Code.QUEUE_FULL, "This principal has too many calls open.", retry_after_s=1)
        self._open_calls[identity.principal] += 1
        try:
            yield identity
        finally:
            self._open_calls[identity.principal] -= 1
