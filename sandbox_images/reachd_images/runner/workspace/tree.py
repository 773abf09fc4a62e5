"""The only way to a workspace's files: from its root, one descriptor after another, and never through a link.

Jobs may change the tree at any moment. So nothing here looks first and then acts by a whole path. It acts on one name
in a folder that it holds open, with a call that does not follow a link of that name.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import reduce
from typing import NamedTuple

from reachd_images.runner.files import advance
from reachd_images.runner.workspace.faults import Fault, of_errno, shown

MAX_DEPTH = 64
OWN_PREFIX = ".reach-"  # Marks the runner's own files, which no operation shows or takes.
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_MAX_SKIPPED = 100


def split(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]


def kind_of(status: os.stat_result) -> str:
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
    return kinds.get(stat.S_IFMT(status.st_mode), "special")


def wrong_kind(path: str, kind: str, wanted: str) -> Fault:
    if kind == "link":
        return Fault("is_a_link", f"{shown(path)} is a link, which this cannot follow. Name what it leads to.")
    what = "a pipe, socket or device" if kind == "special" else f"a {kind}"
    return Fault(f"not_a_{wanted}", f"{shown(path)} is {what}, not a {wanted}.")


def lstat_or_none(parent: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=parent)
    except FileNotFoundError:
        return None


@contextmanager
def holding(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_folder(parts: Sequence[str], *, make: bool = False, start: int | None = None) -> int:
    folder = os.open(".", _FOLDER, dir_fd=start)
    for depth, name in enumerate(parts, 1):
        with holding(folder):
            folder = _enter(folder, name, "/".join(parts[:depth]), make)
    return folder


def inside(parts: Sequence[str], *, make: bool = False, start: int | None = None) -> AbstractContextManager[int]:
    return holding(open_folder(parts, make=make, start=start))


def _open_inner(parent: int, name: str, *, unlock: bool = False) -> int:
    """Open a subfolder. It takes two steps, because gVisor follows a link with O_DIRECTORY, even with O_NOFOLLOW."""
    with holding(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)) as handle:
        if not stat.S_ISDIR(mode := os.fstat(handle).st_mode):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        if unlock and mode & 0o700 != 0o700:
            os.chmod(f"/proc/self/fd/{handle}", 0o700)
        return os.open(".", _FOLDER, dir_fd=handle)


def _enter(parent: int, name: str, path: str, make: bool) -> int:
    try:
        if make:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=parent)
        return _open_inner(parent, name)
    except OSError as error:
        status = lstat_or_none(parent, name) if error.errno == errno.ENOTDIR else None
        if status and kind_of(status) != "folder":
            raise wrong_kind(path, kind_of(status), "folder") from None
        raise of_errno(error.errno, path) from None


@contextmanager
def open_parent(path: str, *, make: bool = False, start: int | None = None) -> Iterator[tuple[int, str]]:
    """Yield a descriptor of the folder that holds a path, and the path's name in it."""
    *parents, name = split(path) or ["."]
    with inside(parents, make=make, start=start) as parent:
        yield parent, name


def open_file(parent: int, name: str, path: str, flags: int = os.O_RDONLY) -> int:
    """Open a regular file, and nothing else. Opening a pipe must not block, nor wake a job at its other end."""
    status = lstat_or_none(parent, name)
    if not status or kind_of(status) == "file":
        try:
            file = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=parent)
        except OSError as error:
            raise (
                wrong_kind(path, "link", "file") if error.errno == errno.ELOOP else of_errno(error.errno, path)
            ) from None
        if kind_of(status := os.fstat(file)) == "file":
            return file
        os.close(file)
    raise wrong_kind(path, kind_of(status), "file")


def require_room(size_bytes: int, path: str) -> None:
    room = os.statvfs(".")
    if size_bytes > room.f_bavail * room.f_frsize:
        sizes = f"{shown(path)} needs {size_bytes} bytes, and the workspace has {room.f_bavail * room.f_frsize} free"
        raise Fault("workspace_full", f"{sizes}. It is as it was. Delete something, or use a larger profile.")


class Entry(NamedTuple):
    """One name that a walk has found, with the descriptor of its folder."""

    path: str
    """The path from the workspace's root."""
    parent: int
    name: str
    status: os.stat_result


class Walk:
    """A walk of all under a folder, parents first.

    With `only`, it neither yields nor mentions any other path. Nor does it enter or mention what `exclude` matches: a
    pattern with a slash before its end matches a path from the folder, and any other matches a name at any depth.
    """

    def __init__(
        self, path: str, only: Sequence[str] | None = None, *, any_name: bool = False, exclude: Sequence[str] = ()
    ) -> None:
        self._exclude = {tuple(["**"] * ("/" not in each.rstrip("/")) + split(each)) for each in exclude}
        self.skipped: list[dict[str, str]] = []
        self._has_more_skipped = False
        self._parts = split(path)
        self._only = None if only is None else set(only)
        self._any_name = any_name

    def skip(self, path: str, why: str) -> None:
        if self._only is not None and path not in self._only:
            return
        if len(self.skipped) < _MAX_SKIPPED:
            self.skipped.append({"path": shown(path)[1:-1], "why": why})
        else:
            self._has_more_skipped = True

    def omissions(self) -> dict[str, object]:
        """Return the fields of a result that tell what the walk has left out."""
        return {"skipped": self.skipped, "skipped_truncated": self._has_more_skipped}

    def inner(self, entry: Entry) -> list[str]:
        return entry.path.split("/")[len(self._parts) :]

    def entries(self, depth: int | None = None) -> Iterator[Entry]:
        with inside(self._parts) as folder:
            yield from self._under(folder, "".join(part + "/" for part in self._parts), depth or -1)

    def _under(self, folder: int, prefix: str, depth_left: int) -> Iterator[Entry]:
        for name in sorted(os.listdir(folder)):
            path, status = prefix + name, lstat_or_none(folder, name)
            if not status or name.startswith(OWN_PREFIX) or self._is_excluded(path):
                continue
            if not self._any_name and shown(name)[1:-1] != name:
                self.skip(path, "its name is not UTF-8")
                continue
            if self._only is None or path in self._only:
                yield Entry(path, folder, name, status)
            if kind_of(status) == "folder" and depth_left != 1:
                yield from self._inside(folder, name, path, depth_left - 1)

    def _is_excluded(self, path: str) -> bool:
        return bool(self._exclude) and () in reduce(advance, split(path)[len(self._parts) :], self._exclude)

    def _inside(self, parent: int, name: str, path: str, depth_left: int) -> Iterator[Entry]:
        if path.count("/") + 1 >= MAX_DEPTH:
            self.skip(path, f"it is {MAX_DEPTH} folders deep")
            return
        try:
            inner = _open_inner(parent, name)
        except OSError as error:
            self.skip(path, f"it cannot be opened ({error.strerror})")
            return
        with holding(inner):
            yield from self._under(inner, path + "/", depth_left)

    def open(self, entry: Entry) -> int | None:
        try:
            return open_file(entry.parent, entry.name, entry.path)
        except Fault as fault:
            self.skip(entry.path, f"it cannot be read ({fault.code})")
            return None


def remove(parent: int, name: str) -> None:
    """Remove a file, or a folder however deep. Each folder is emptied into the top one, so only two are ever open."""
    try:
        os.unlink(name, dir_fd=parent)
        return
    except IsADirectoryError:
        pass
    with holding(_open_inner(parent, name, unlock=True)) as top:
        waiting, room = os.listdir(top), os.statvfs(".").f_files or 10**6
        while waiting and (room := room - 1):  # A job could go on adding to it for ever.
            with suppress(FileNotFoundError):
                waiting += _flatten(top, waiting.pop())
    os.rmdir(name, dir_fd=parent)


def _flatten(top: int, name: str) -> list[str]:
    with suppress(IsADirectoryError):
        os.unlink(name, dir_fd=top)
        return []
    raised = []
    with holding(_open_inner(top, name, unlock=True)) as folder:
        for inner in os.listdir(folder):
            try:
                os.unlink(inner, dir_fd=folder)
            except IsADirectoryError:
                os.close(_open_inner(folder, inner, unlock=True))
                raised.append(own_name())
                os.rename(inner, raised[-1], src_dir_fd=folder, dst_dir_fd=top)
    os.rmdir(name, dir_fd=top)
    return raised


def own_name() -> str:
    return OWN_PREFIX + os.urandom(4).hex()


def discard(draft: str) -> None:
    with suppress(OSError), inside([]) as root:
        remove(root, draft)
