"""The limits that the kernel enforces, and which of them is to blame for how a job ended."""

from __future__ import annotations

from typing import Any

from reachd_images.runner.counters import Counters
from reachd_images.runner.scrub import Scrubber


class Limits:
    """Detects that the sandbox has reached its limit on memory, processes or disk."""

    def __init__(self, counters: Counters, scrubber: Scrubber) -> None:
        self.counters = counters
        self._scrubber = scrubber

    def read(self) -> dict[str, float]:
        """Return how often each limit has been reached."""
        return {
            "out_of_memory": self.counters.oom_kills.read(),
            "process_limit": self.counters.refused_forks.read(),
            "disk_full": self._scrubber.any_mount_is_full(),
        }

    def met_since(self, earlier: dict[str, float]) -> str | None:
        return next((name for name, count in self.read().items() if count > earlier.get(name, 0)), None)


def ending(code: int, killed_for: str | None, limit: str | None) -> dict[str, Any]:
    """Return how a job ended. `code` is negative for a signal.

    A limit is blamed only for a job that failed or timed out. Many programs wait for ever for a child that they could
    not start, or that was killed.
    """
    if killed_for == "timeout" and limit:
        ended = limit
    elif killed_for and killed_for != "signaled":
        ended = killed_for
    elif code and limit:
        ended = limit
    else:
        ended = "exited" if code >= 0 else "signaled"
    return {"exit_code": code if code >= 0 else 128 - code, "ended": ended}
