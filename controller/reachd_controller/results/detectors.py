"""Finds phone, email, card and identity numbers in bytes, also when they arrive in pieces.

Every pattern is bounded in length and never crosses a line, which is what lets a stream be masked exactly as the whole
would be: only the end of the last line, up to that length, has to be held back.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache

MAX_MATCH_BYTES = 512  # The length of the longest match, with the bytes that it looks at on either side.
_CONTEXT_BYTES = 2
_BEFORE, _AFTER = rb"(?<![0-9A-Za-z])(?<![0-9]\.)", rb"(?![0-9A-Za-z]|\.[0-9])"
_PART_OF_A_VALUE = re.compile(r"\A(?=[\w.%+@ ()/-])[\w.%+@-]*[\d ()./+-]*", re.ASCII)


def _passes_luhn(text: bytes) -> bool:
    digits = [byte - 48 for byte in reversed(text) if 48 <= byte <= 57]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _has_resident_check_digit(text: bytes) -> bool:
    """Check the digit of ISO 7064 MOD 11-2, as on a Chinese resident's identity card."""
    values = [10 if byte in b"xX" else byte - 48 for byte in text]
    return sum(value << place for place, value in enumerate(reversed(values))) % 11 == 1


def _number(pattern: bytes) -> bytes:
    return _BEFORE + pattern + _AFTER


_FORMS: list[tuple[str, bytes, Callable[[bytes], bool]]] = [
    ("email", rb"(?<![\w.%+-])[\w.%+-]{1,128}+@(?:[A-Za-z0-9-]{1,63}+\.){1,4}[A-Za-z]{2,24}", bool),
    ("identity", _number(rb"[1-9]\d{16}[\dXx]"), _has_resident_check_digit),
    ("identity", _number(rb"\d{3}-\d\d-\d{4}"), bool),
    ("card", _number(rb"[2-6]\d{12,18}"), _passes_luhn),
    ("card", _number(rb"[2-6]\d{3}(?:[ -]\d{4}){3}"), _passes_luhn),
    ("card", _number(rb"[2-6]\d{3}(?:[ -]\d{4}){3}[ -]\d{3}"), _passes_luhn),
    ("card", _number(rb"3\d{3}[ -]\d{6}[ -]\d{4,5}"), _passes_luhn),
    ("phone", _number(rb"\+[1-9](?:[ .()-]{0,2}\d){7,14}"), bool),
    ("phone", _number(rb"(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"), bool),
    ("phone", _number(rb"1[3-9]\d[ -]?\d{4}[ -]?\d{4}"), bool),
    ("phone", _number(rb"0[1-9]\d{0,3}[ /-]\d{3,4}[ -]?\d{3,4}"), bool),
]


@cache
def _compiled(
    kinds: frozenset[str],
) -> tuple[re.Pattern[bytes], list[tuple[bytes, re.Pattern[bytes], Callable[[bytes], bool]]]]:
    forms = [(f"[{kind}]".encode(), re.compile(pattern), valid) for kind, pattern, valid in _FORMS if kind in kinds]
    return re.compile(b"|".join(pattern.pattern for _, pattern, _ in forms) or rb"(?!)"), forms


def hide_cut_start(text: str, label: str) -> str:
    """Replace the start of a text that follows a cut, if it could be a part of a value. No detector finds a part."""
    return _PART_OF_A_VALUE.sub(label, text, count=1)


def hide_cut_end(text: str, label: str) -> str:
    """Replace the end of a text that comes before a cut, if it could be a part of a value."""
    return hide_cut_start(text[::-1], label[::-1])[::-1]


class Scanner:
    """Replaces personal data of the given kinds in a stream with labels such as `[email]`."""

    def __init__(self, kinds: Iterable[str]) -> None:
        self._any, self._forms = _compiled(frozenset(kinds))
        self._held = b""
        self._done = 0  # How much of what is held is only context, and has been given out.

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        """Take the next bytes, and return the masked bytes that are final. With `last`, nothing is held back."""
        text, at = self._held + data, self._done
        settled = len(text) if last else max(text.rfind(b"\n") + 1, len(text) - MAX_MATCH_BYTES)
        pieces, search_from = [], at
        while (found := self._any.search(text, search_from)) and (start := found.start()) < settled:
            search_from = start + 1
            if best := self._longest(text, start):
                pieces += [text[at:start], best[1]]
                at = search_from = best[0]
        end = max(at, settled)
        pieces.append(text[at:end])
        self._held, self._done = text[max(0, end - _CONTEXT_BYTES) :], min(end, _CONTEXT_BYTES)
        return b"".join(pieces)

    def _longest(self, text: bytes, start: int) -> tuple[int, bytes] | None:
        """Return the end and the label of the longest valid match that begins at `start`, if there is one."""
        matches = ((label, pattern.match(text, start), valid) for label, pattern, valid in self._forms)
        ends = [(match.end(), label) for label, match, valid in matches if match and valid(match[0])]
        return max(ends, key=lambda end: end[0], default=None)
