"""Writes a job's files to the working folder before it starts, and collects files once its processes are dead."""

from __future__ import annotations

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

MAX_DEPTH = 32
MAX_FILES = 1000
MAX_NAME_BYTES = 1024


def append(name: str, data: bytes) -> None:
    if "/" in name:
        os.makedirs(os.path.dirname(name), exist_ok=True)
    with open(name, "ab") as file:
        file.write(data)


class Collection:
    """The regular files that match some pattern, or lie in a folder that does, without following links.

    `incomplete` is set if any is left out. A folder's own files are taken before those in its subfolders.
    """

    def __init__(self, patterns: list[str], script: str, max_bytes: int) -> None:
        self.incomplete = False
        self._patterns = {tuple(pattern.split("/")) for pattern in patterns}
        self._script = script
        self._room_bytes = max_bytes
        self._room_files = MAX_FILES

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        return self._walk("", self._patterns) if self._patterns else iter(())

    def _walk(self, folder: str, patterns: set[tuple[str, ...]]) -> Iterator[tuple[str, bytes]]:
        for entry in sorted(
            os.scandir(f"./{folder}"), key=lambda entry: (entry.is_dir(follow_symlinks=False), entry.name)
        ):
            name = folder + entry.name
            remaining = advance(patterns, entry.name)
            try:
                if not entry.is_dir(follow_symlinks=False):
                    if () in remaining and name != self._script:
                        yield name, self._read(entry, name)
                elif remaining:
                    if name.count("/") >= MAX_DEPTH:
                        raise OSError("too deep")
                    os.chmod(entry.path, 0o700)
                    yield from self._walk(name + "/", {rest or ("**",) for rest in remaining})
            except (OSError, UnicodeError):
                self.incomplete = True

    def _read(self, entry: os.DirEntry[str], name: str) -> bytes:
        if len(name.encode()) > MAX_NAME_BYTES or not entry.is_file(follow_symlinks=False):
            raise OSError("not a regular file with a usable name")
        size_bytes = entry.stat().st_size
        if size_bytes > self._room_bytes or not self._room_files:
            raise OSError("no room")
        self._room_bytes -= size_bytes
        self._room_files -= 1
        os.chmod(entry.path, 0o600)
        with open(entry.path, "rb") as file:
            return file.read()


def advance(patterns: set[tuple[str, ...]], name: str) -> set[tuple[str, ...]]:
    """Return what is left of each pattern after one more path segment. An empty pattern is a match."""
    remaining = set()
    for pattern in patterns:
        while pattern[:1] == ("**",):
            remaining.add(pattern)
            pattern = pattern[1:]
            if not pattern:
                remaining.add(())
        if pattern and (name == pattern[0] or fnmatchcase(name, pattern[0])):
            remaining.add(pattern[1:])
    return remaining
