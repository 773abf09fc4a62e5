"""Writes files that hold secrets."""

import os
from contextlib import suppress
from pathlib import Path

from reachd_edge.platforms import sync


def write_private(path: Path, text: str, *, replace: bool = True) -> None:
    """Write a file atomically and durably, readable only by its owner. Without `replace`, an existing file is kept."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    with os.fdopen(os.open(draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "w") as file:
        file.write(text + "\n")
        file.flush()
        sync(file.fileno())
    if replace:
        draft.replace(path)
    else:
        with suppress(FileExistsError):  # Another process was first.
            path.hardlink_to(draft)
        draft.unlink()
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        sync(folder)
    finally:
        os.close(folder)
