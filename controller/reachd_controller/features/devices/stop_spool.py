"""Holds stops in a file while the store cannot write. The file is allocated in advance, in case the disk fills."""

import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from reachd_edge.platforms import allocate, sync

SPOOL_BYTES = 1024 * 1024


class StopSpool:
    """A locked file of JSON lines, padded with zeros. Its methods block, and raise `OSError`."""

    def __init__(self, path: Path) -> None:
        """Open and lock the file. Raises `BlockingIOError` if a controller already has it open."""
        self._folder, self._used_bytes = path.parent, 0
        self._fd = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            allocate(self._fd, SPOOL_BYTES)
        except OSError:
            self.close()
            raise

    @classmethod
    def first_free(cls, folder: Path) -> Self:
        """Open the first spool in the folder that no other controller has open."""
        number = 1
        while True:
            with suppress(BlockingIOError):
                return cls(folder / ("stops.spool" if number == 1 else f"stops-{number}.spool"))
            number += 1

    def abandoned(self) -> "StopSpool | None":
        """Open and return another spool in this folder that has entries and whose controller has gone, if any."""
        for path in self._folder.glob("stops*.spool"):
            with path.open("rb", buffering=0) as file, suppress(BlockingIOError):
                if file.read(1).strip(b"\0"):
                    return StopSpool(path)
        return None

    def read(self) -> list[Any]:
        content = os.pread(self._fd, SPOOL_BYTES, 0).rstrip(b"\0")
        self._used_bytes = len(content)
        entries = []
        for line in content.splitlines():
            with suppress(ValueError):  # The power failed as it was written.
                entries.append(json.loads(line))
        return entries

    def write(self, entries: list[Any]) -> None:
        """Replace the spool's content with these entries. What does not fit is left out."""
        content = "".join(json.dumps(entry) + "\n" for entry in entries).encode()[:SPOOL_BYTES]
        if content or self._used_bytes:
            os.pwrite(self._fd, content.ljust(self._used_bytes, b"\0"), 0)
            sync(self._fd, data_only=True)
            self._used_bytes = len(content)

    def close(self) -> None:
        os.close(self._fd)
