"""Files that have no name while they are written, so that a process that is killed leaves nothing behind."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from reachd_edge.platforms import sync

_PREFIX, _SUFFIX = ".reach-", ".partial"


def _temporary_name(folder: Path) -> Path:
    return folder / f"{_PREFIX}{os.urandom(8).hex()}{_SUFFIX}"


def create_named(folder: Path) -> tuple[BinaryIO, Path]:
    """Create a private file under a temporary name. `sweep` spares it for as long as it is open."""
    path = _temporary_name(folder)
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "r+b")
    with suppress(OSError):  # A file system without locks is never swept.
        fcntl.flock(file, fcntl.LOCK_EX)
    return file, path


def is_draft(path: Path) -> bool:
    return path.name.startswith(_PREFIX) and path.name.endswith(_SUFFIX)


def sweep(folder: Path) -> None:
    """Remove the drafts that killed processes have left on a file system that has no unnamed files, such as NFS."""
    for path in folder.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


@contextmanager
def publishing(destination: Path, *, replace: bool = False) -> Iterator[BinaryIO]:
    """Yield a private file that appears at `destination`, whole and on disk, if the block succeeds.

    Without `replace`, this raises `FileExistsError` if something has taken that name meanwhile.
    """
    folder, name = destination.parent, None
    if not (file := _create_unnamed(folder)):
        file, name = create_named(folder)
    try:
        with file:
            yield file
            file.flush()
            sync(file.fileno())
            if name is None and not (replace and os.path.lexists(destination)):
                _link(file, destination)
            else:
                if name is None:  # A link cannot replace a file, so this name exists for an instant.
                    _link(file, name := _temporary_name(folder))
                if not replace and os.path.lexists(destination):
                    raise FileExistsError(destination)
                name.replace(destination)
    finally:
        if name:
            name.unlink(missing_ok=True)
    sync_folder(folder)


def sync_folder(folder: Path) -> None:
    with _opened(folder) as descriptor:
        sync(descriptor)


def _create_unnamed(folder: Path) -> BinaryIO | None:
    if not (hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd")):
        return None
    try:
        return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o600), "r+b")
    except OSError:  # If the cause is not the file system's lack of them, a named file meets it too.
        return None


def _link(file: BinaryIO, path: Path) -> None:
    # Python follows the link in /proc only if it is given a folder's descriptor.
    with _opened(path.parent) as folder:
        os.link(f"/proc/self/fd/{file.fileno()}", path.name, dst_dir_fd=folder, follow_symlinks=True)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
