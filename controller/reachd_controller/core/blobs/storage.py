"""Defines where the bytes of blobs and snapshots are kept. An object's name is never reused for other bytes."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

from reachd._blobs import PIECE_BYTES
from reachd_controller.base.errors import Code, Refusal
from reachd_edge.platforms import sync

T = TypeVar("T")
MAX_PUT_S = 600
"""The timeout of an upload. It lets a sweep distinguish an orphan from an upload in progress."""
# Blobs have threads of their own, so that a slow disk holds up nothing else that runs in a thread.
_THREADS = ThreadPoolExecutor(4, thread_name_prefix="blobs")


def in_thread(operation: Callable[..., T], *args: Any) -> asyncio.Future[T]:
    """Run a blocking operation on the threads that are reserved for blobs."""
    return asyncio.get_running_loop().run_in_executor(_THREADS, operation, *args)


class Storage(Protocol):
    """A place that keeps named objects. A draft is a local file that is written first and then becomes an object.

    Each method raises `OSError` if the storage fails, and `read` raises `FileNotFoundError` for a missing object.
    """

    folder: Path
    """The local folder in which drafts are written."""

    async def put(self, draft: Path) -> None:
        """Take over a finished file of the drafts folder, and store it durably under the file's name."""

    def read(self, name: str) -> AsyncGenerator[bytes, None]:
        """Yield an object's bytes in pieces of at most `PIECE_BYTES`."""

    async def size(self, name: str) -> int | None:
        """Return an object's size in bytes, or None if it is missing."""

    async def sizes(self) -> dict[str, int]:
        """Return the size of every object."""

    async def delete(self, name: str) -> None:
        """Delete an object. It is not an error if the object is missing."""

    async def names(self, older_than_s: float) -> list[str]:
        """List the objects that were last written to at least so long ago."""


class FolderStorage:
    """Implements `Storage` in a local folder. That is also the drafts folder, so storing a draft copies nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    async def put(self, draft: Path) -> None:
        await in_thread(_make_durable, draft)

    async def read(self, name: str) -> AsyncGenerator[bytes, None]:
        with await in_thread(lambda: (self.folder / name).open("rb", buffering=0)) as file:
            while piece := await in_thread(file.read, PIECE_BYTES):
                yield piece

    async def size(self, name: str) -> int | None:
        try:
            return (await in_thread((self.folder / name).stat)).st_size
        except FileNotFoundError:
            return None

    async def sizes(self) -> dict[str, int]:
        return await in_thread(lambda: {name: status.st_size for name, status in self._files()})

    async def delete(self, name: str) -> None:
        await in_thread((self.folder / name).unlink, True)

    async def names(self, older_than_s: float) -> list[str]:
        latest = time.time() - older_than_s
        return await in_thread(lambda: [name for name, status in self._files() if status.st_mtime <= latest])

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        for path in self.folder.glob("*"):
            with suppress(FileNotFoundError):
                yield path.name, path.stat()


@contextmanager
def storage_faults() -> Iterator[None]:
    """Turn a storage's errors into refusals."""
    try:
        yield
    except FileNotFoundError:
        message = "A large value of this task is missing from the controller's storage, or is damaged."
        raise Refusal(Code.NOT_FOUND, message) from None
    except OSError as error:
        message = f"The controller cannot use its storage for large values ({error.strerror or error})."
        raise Refusal(Code.STORAGE_UNAVAILABLE, message, retry_after_s=5) from None


def _make_durable(path: Path) -> None:
    for each in (path, path.parent):
        descriptor = os.open(each, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)
