"""Stores objects as the files of a folder that other programs may be changing.

Each part of a key is opened from the one before it and never through a link, so no swap in between can lead outside.
It must also be spelt as the folder lists it. A file system that ignores case or Unicode normalization, as on macOS,
would otherwise open `private/a` for the key `Private/a`, which a rule about the first does not match.
"""

import asyncio
import errno
import heapq
import os
import stat
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from reachd_adapters.contract import Failure
from reachd_adapters.failures import declined
from reachd_adapters.objects import keys
from reachd_adapters.objects.store import Entry, Listing, already_exists, not_found
from reachd_adapters.web.http_client import unreachable
from reachd_edge.platforms import sync

T = TypeVar("T")
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_NO_FILE = (errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.ENXIO, errno.ENAMETOOLONG, errno.EILSEQ)


class FolderStore:
    """A `Store` in a local or mounted folder. Its file operations run in threads, under a timeout."""

    def __init__(self, service: str, root: Path, timeout_s: float, threads: Executor) -> None:
        self._service = service
        self._root = root
        self._timeout_s = timeout_s
        self._threads = threads

    async def list(self, folder: str, after: str, limit: int) -> Listing:
        return await self._do(lambda: self._list(folder, after, limit), writes=False)

    async def get(self, key: str, offset: int, max_bytes: int) -> tuple[Entry, bytes]:
        return await self._do(lambda: self._get(key, offset, max_bytes), writes=False)

    async def put(self, key: str, content: bytes, overwrite: bool) -> None:
        await self._do(lambda: self._put(key, content, overwrite), writes=True)

    async def delete(self, key: str) -> None:
        await self._do(lambda: self._delete(key), writes=True)

    async def _do(self, work: Callable[[], T], writes: bool) -> T:
        try:
            async with asyncio.timeout(self._timeout_s):
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except TimeoutError:
            message = f"{self._service} did not answer in {self._timeout_s:g} s."
            raise Failure("upstream_timeout", message, may_have_happened=writes, retryable=True) from None
        except OSError as error:
            raise self._failure(error, writes) from None

    def _failure(self, error: OSError, writes: bool) -> Failure:
        if isinstance(error, FileNotFoundError):
            return not_found(self._service)
        if isinstance(error, FileExistsError):
            return already_exists(self._service)
        if isinstance(error, PermissionError):
            return declined("not_permitted", f"The controller may not do that in {self._service}.")
        if error.errno in _NO_FILE:
            return declined(
                "not_an_object", "That key leads to or through a link, or something else that is no object."
            )
        is_in_doubt = writes and error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
        return Failure("upstream_error", f"{self._service} failed: {error.strerror}.", may_have_happened=is_in_doubt)

    @contextmanager
    def _parent(self, key: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        *folders, name = key.split("/")
        try:
            here = os.open(self._root, _FOLDER)
        except OSError as error:
            raise unreachable(self._service, f"its folder: {error.strerror}") from None
        try:
            for folder in folders:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=here)
                _require_exact_spelling(here, folder, create)
                above, here = here, os.open(folder, _FOLDER | os.O_NOFOLLOW, dir_fd=here)
                os.close(above)
            _require_exact_spelling(here, name, create)
            yield here, name
        finally:
            os.close(here)

    def _list(self, folder: str, after: str, limit: int) -> Listing:
        objects, unlisted = [], 0

        def valid_names(here: int) -> Iterator[str]:
            nonlocal unlisted
            for name in _names(here):
                if keys.is_valid(name.removesuffix("/")):
                    yield name
                elif not after:  # Only the first page counts them.
                    unlisted += 1

        with suppress(FileNotFoundError), self._parent(folder) as (here, _):
            names = heapq.nsmallest(limit + 1, (name for name in valid_names(here) if name > after))
            for name in names[:limit]:
                with suppress(FileNotFoundError):
                    if not name.endswith("/"):
                        objects.append(_entry(folder + name, os.lstat(name, dir_fd=here)))
            folders = [folder + name for name in names[:limit] if name.endswith("/")]
            return Listing(objects, folders, names[limit - 1] if len(names) > limit else None, unlisted)
        return Listing([], [], None)

    def _get(self, key: str, offset: int, max_bytes: int) -> tuple[Entry, bytes]:
        with self._parent(key) as (here, name):
            _require_a_file(os.lstat(name, dir_fd=here))  # Merely opening a device can set it off.
            file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=here)
        try:
            _require_a_file(status := os.fstat(file))
            return _entry(key, status), os.pread(file, max_bytes, offset)
        finally:
            os.close(file)

    def _put(self, key: str, content: bytes, overwrite: bool) -> None:
        draft = keys.DRAFT + os.urandom(8).hex()
        with self._parent(key, create=True) as (here, name):
            try:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=here), "wb") as file:
                    with suppress(FileNotFoundError):
                        _require_a_file(earlier := os.lstat(name, dir_fd=here))
                        os.fchmod(file.fileno(), earlier.st_mode & 0o666)
                    file.write(content)
                    file.flush()
                    sync(file.fileno())
                (os.rename if overwrite else os.link)(draft, name, src_dir_fd=here, dst_dir_fd=here)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=here)
            self._flush(here)

    def _delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._parent(key) as (here, name):
            _require_a_file(os.lstat(name, dir_fd=here))
            os.unlink(name, dir_fd=here)
            self._flush(here)

    def _flush(self, folder: int) -> None:
        """Sync a folder to disk. Others can already see the change, so a failure here may have had an effect."""
        try:
            sync(folder)
        except OSError as error:
            raise Failure(
                "upstream_error", f"{self._service} failed: {error.strerror}.", may_have_happened=True
            ) from None


def _names(folder: int) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            is_a_folder = entry.is_dir(follow_symlinks=False)
            if (is_a_folder or entry.is_file(follow_symlinks=False)) and not entry.name.startswith(keys.DRAFT):
                yield f"{entry.name}/" if is_a_folder else entry.name


def _require_exact_spelling(folder: int, name: str, is_for_writing: bool) -> None:
    """Raise if the name leads to an entry that is listed under another. To a reader, there is no such key."""
    # Listing a large folder is slow, and an ASCII name needs it only where its other case leads somewhere too.
    if name.isascii() and (name == name.swapcase() or not _exists(folder, name.swapcase())):
        return
    if not _exists(folder, name) or name in os.listdir(folder):
        return
    if is_for_writing:
        message = "That key differs from another only in case or in Unicode form, which this folder cannot tell apart."
        raise declined("not_an_object", message)
    raise FileNotFoundError


def _exists(folder: int, name: str) -> bool:
    try:
        os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return False
    return True


def _require_a_file(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.ENXIO, "not a plain file")


def _entry(key: str, status: os.stat_result) -> Entry:
    return Entry(key, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))
