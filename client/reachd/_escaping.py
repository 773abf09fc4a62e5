"""Formats text, durations and outages for a person to read, in a terminal or in the console."""

import re

# Printable to Python, and invisible to a reader: fillers, joiners and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_UNUSUAL = re.compile("[^ -~]")
_UNITS = ((86400, "days"), (3600, "h"), (60, "min"), (1, "s"))
_OUTAGES = {
    "breaker": "The breaker of {} is open",
    "rule": "The deny rule {} has a name that seems misspelt (the controller's log says which)",
    "config": "The last edit to {} is not in force (the controller's log says why)",
    "credential": "The credential {} cannot be refreshed",
    "disk": "There is little or no room left in {} (`reach purge` makes some)",
    "edge": "Edge {} is not online",
    "output": "{} may still have an output on, which a halt has ordered off",
    "store": "The store cannot write",
    "trigger": "Trigger {} cannot act",
}


def visible(text: str, keep: str = "") -> str:
    """Return the text with control and invisible characters written as escapes, except those in `keep`."""

    def shown(found: re.Match[str]) -> str:
        is_plain = found[0] in keep or (found[0].isprintable() and not _BLANK.match(found[0]))
        return found[0] if is_plain else found[0].encode("unicode_escape").decode()

    return _UNUSUAL.sub(shown, text)


def duration(seconds: float | None) -> str:
    """Format a duration in a unit that suits its size, such as "90 s" or "3.0 h". None becomes a dash."""
    if seconds is None:
        return "\N{EN DASH}"
    size, unit = next(((size, unit) for size, unit in _UNITS if seconds >= (2 * size if size > 1 else 1)), (1e-3, "ms"))
    return f"{seconds / size:.{int(0 < seconds / size < 10)}f} {unit}"


def outage(kind: str, name: str) -> str:
    """Return the sentence that describes an outage of this kind in the named component."""
    return _OUTAGES[kind].format(name)
