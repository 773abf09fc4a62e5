"""The clock for every deadline, lease and age.

It keeps counting during a suspend, and setting the date does not move it.
"""

import time

from reachd_edge.platforms import BOOT_CLOCK


def boot_clock_us() -> int:
    return time.clock_gettime_ns(BOOT_CLOCK) // 1000


def microseconds(seconds: float) -> int:
    return round(seconds * 1e6)
