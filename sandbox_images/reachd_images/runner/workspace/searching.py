"""Searches files by their content."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from reachd_images.runner.workspace import charsets, finding, tree
from reachd_images.runner.workspace.faults import Fault

EXCERPT_CHARACTERS = 400
_MAX_LINE_CHARACTERS = 4 * 1024 * 1024
_SNIFFED_BYTES = 8192
_MAX_BINARY_BYTES = 16 * 1024 * 1024
Result = dict[str, Any]


def search(
    path: str,
    text: str,
    regex: bool,
    ignore_case: bool,
    pattern: str,
    limit: int,
    encoding: str | None = None,
    only: list[str] | None = None,
) -> Result:
    """Return the lines that match. This runs in a job, since a regular expression can take any time."""
    try:
        wanted = re.compile(text if regex else re.escape(text), re.IGNORECASE if ignore_case else 0)
    except (re.error, RecursionError, OverflowError) as error:
        raise Fault("bad_pattern", f"That is not a regular expression of Python's: {error}.") from None
    walk, about = tree.Walk(path, only), finding.stat(path)
    is_ascii = text.isascii() and not (regex and re.search(r"\\[xuUN]", text))
    lines = _Lines(wanted, encoding, walk, is_ascii)

    def matches() -> Iterator[Result]:
        if about["kind"] != "folder":
            with tree.open_parent(path) as (parent, name):
                yield from lines.of(tree.open_file(parent, name, path), about["path"])
            return
        for entry in finding.matching(walk, pattern if "/" in pattern else f"**/{pattern}"):
            if tree.kind_of(entry.status) == "file" and (file := walk.open(entry)) is not None:
                yield from lines.of(file, entry.path)

    return finding.first(limit, "matches", matches(), walk)


class _Lines:
    """Finds the matching lines of one file after another, and reports each file in which a match may be missed.

    ASCII has the same bytes in every common encoding, apart from the NULs of UTF-16 and UTF-32. So a search for ASCII
    can tell that a file in an unknown encoding has no match, and need not report every image and compiled file.
    """

    def __init__(self, wanted: re.Pattern[str], encoding: str | None, walk: tree.Walk, is_ascii: bool) -> None:
        self._wanted = wanted
        self._encoding = encoding
        self._walk = walk
        self._is_ascii = is_ascii

    def of(self, descriptor: int, path: str) -> Iterator[Result]:
        with open(descriptor, "rb") as file:
            head = os.pread(descriptor, _SNIFFED_BYTES, 0)
            encoding = charsets.of_file(head, self._encoding)
            text = io.TextIOWrapper(file, encoding, "replace", newline="\n")
            lines = iter(partial(text.readline, _MAX_LINE_CHARACTERS), "")
            if "\0" not in head.decode(encoding, "replace"):
                yield from self._of_text(lines, path, encoding)
            elif os.fstat(descriptor).st_size > _MAX_BINARY_BYTES or self._may_match(lines):
                self._walk.skip(path, f"it is binary, or is not {encoding} text. {charsets.HOW_TO_NAME}")

    def _may_match(self, lines: Iterator[str]) -> bool:
        plain_lines = (line.replace("\0", "").rstrip("\r\n") for line in lines)
        return not self._is_ascii or any(map(self._wanted.search, plain_lines))

    def _of_text(self, lines: Iterator[str], path: str, encoding: str) -> Iterator[Result]:
        number, is_reported = 1, False
        for raw in lines:
            line = raw.rstrip("\r\n").removeprefix("\ufeff")
            match = self._wanted.search(line)
            if "\ufffd" in line and not is_reported and (match or not self._is_ascii):
                is_reported = True
                self._walk.skip(path, f"some of it is not {encoding} text. {charsets.HOW_TO_NAME}")
            if match:
                start = max(0, min(match.start() - EXCERPT_CHARACTERS // 2, len(line) - EXCERPT_CHARACTERS))
                yield {"path": path, "line": number, "text": line[start : start + EXCERPT_CHARACTERS]}
            number += raw.endswith("\n")
