"""Waits for a condition, so that no test sleeps for a fixed time."""

import asyncio
import time

POLL_S = 0.02


def until(condition, timeout_s=30, poll_s=POLL_S):
    """Poll the condition, and return its first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(poll_s)
    return value


async def eventually(condition, timeout_s=30):
    """Poll the condition without blocking the event loop, and return its first true value."""
    async with asyncio.timeout(timeout_s):
        while not (value := condition()):  # noqa: ASYNC110
            await asyncio.sleep(POLL_S / 10)
    return value
