"""Reads and changes files. New content is first written under a draft's name in the root, and then moved."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from typing import IO, Any

from reachd_images.runner.workspace import charsets, tree
from reachd_images.runner.workspace.faults import Fault, of_errno, shown

MAX_INLINE_BYTES = 8 * 1024 * 1024
_BLOCK_BYTES = 1024 * 1024
_MAX_EDITED_BYTES = 16 * 1024 * 1024
Result = dict[str, Any]


def _reader(path: str) -> IO[bytes]:
    with tree.open_parent(path) as (parent, name):
        return open(tree.open_file(parent, name, path), "rb")


def read(path: str, offset: int = 0, length: int | None = None, line: int = 0, lines: int | None = None) -> Result:
    with _reader(path) as file:
        size_bytes = os.fstat(file.fileno()).st_size
        if line or lines:
            offset = _after_lines(file, 0, max(line, 1) - 1)
            length = lines and _after_lines(file, offset, lines) - offset
        offset = min(offset, size_bytes)
        wanted_bytes = size_bytes - offset if length is None else min(length, size_bytes - offset)
        if wanted_bytes > MAX_INLINE_BYTES:
            limit = f"{MAX_INLINE_BYTES} at a time. Read a range, or download it"
            raise Fault("too_large", f"That is {wanted_bytes} bytes of {shown(path)}, and a read gives {limit}.")
        return {"data": os.pread(file.fileno(), wanted_bytes, offset), "offset": offset, "size_bytes": size_bytes}


def _after_lines(file: IO[bytes], offset: int, count: int) -> int:
    disk = os.fstatvfs(file.fileno())
    while count and (block := os.pread(file.fileno(), _BLOCK_BYTES, offset)):
        if block.count(b"\n") >= count:
            return offset + len(block) - len(block.split(b"\n", count)[-1])
        count, offset = count - block.count(b"\n"), offset + len(block)
        if offset > disk.f_blocks * disk.f_frsize:
            raise Fault("too_large", "That file is mostly holes, and larger than the workspace. Read a range of bytes.")
    return offset


def open_draft(draft: str) -> int:
    return os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)


def write(path: str, data: bytes, executable: bool = False) -> Result:
    tree.require_room(len(data), path)
    draft = tree.own_name()
    try:
        with open(open_draft(draft), "wb") as file:
            file.write(data)
        commit(path, draft, executable)
    except BaseException:
        tree.discard(draft)
        raise
    return {"size_bytes": len(data)}


def _require_writable(path: str, old: os.stat_result) -> None:
    if tree.kind_of(old) == "file" and not old.st_mode & stat.S_IWUSR:
        raise Fault("permission_denied", f"{shown(path)} is read-only, and is as it was. Use chmod, or delete it.")


def commit(path: str, draft: str, executable: bool = False, mode: str = "644") -> Result:
    """Move a draft into place. A new file gets `mode`, and a file that is replaced keeps its own."""
    with tree.open_parent(path, make=True) as (parent, name), tree.open_parent(draft) as (root, _):
        old = tree.lstat_or_none(parent, name)
        if old and tree.kind_of(old) != "file":
            raise tree.wrong_kind(path, tree.kind_of(old), "file")
        if old:
            _require_writable(path, old)
        bits = stat.S_IMODE(old.st_mode) if old else int(mode, 8)
        with tree.holding(tree.open_file(root, draft, path)) as file:
            os.fchmod(file, bits | (bits & 0o444) >> 2 if executable and not bits & stat.S_IXUSR else bits)
        os.rename(draft, name, src_dir_fd=root, dst_dir_fd=parent)
    return {}


def merge(path: str, draft: str) -> Result:
    """Moves what a draft folder holds into a folder, once it is known that all of it fits there."""
    try:
        with tree.inside([draft]) as source, tree.inside(tree.split(path), make=True) as folder:
            for is_trial in (True, False):
                _merge(source, folder, tree.split(path), is_trial)
    finally:
        tree.discard(draft)
    return {}


def _merge(source: int, folder: int, parts: list[str], is_trial: bool) -> None:
    for name in os.listdir(source):
        status, old, path = os.lstat(name, dir_fd=source), tree.lstat_or_none(folder, name), [*parts, name]
        new = tree.kind_of(status)
        if old and tree.kind_of(old) != new:
            raise tree.wrong_kind("/".join(path), tree.kind_of(old), "folder" if new == "folder" else "file")
        if old and new == "folder":
            with tree.inside([name], start=source) as inner_source, tree.inside([name], start=folder) as inner:
                _merge(inner_source, inner, path, is_trial)
                if not is_trial:
                    os.utime(inner, ns=(status.st_atime_ns, status.st_mtime_ns))
        elif not is_trial:
            os.rename(name, name, src_dir_fd=source, dst_dir_fd=folder)
        elif not os.access(".", os.W_OK, dir_fd=folder):
            raise of_errno(errno.EACCES, "/".join(path))
        elif old and new == "file" and not old.st_mode & stat.S_IWUSR and not _are_equal(source, folder, name):
            _require_writable("/".join(path), old)


def _are_equal(source: int, folder: int, name: str) -> bool:
    """Return whether two folders' files of one name have the same content, as Git's read-only objects do."""
    with open(tree.open_file(source, name, name), "rb") as new, open(tree.open_file(folder, name, name), "rb") as old:
        while block := new.read(_BLOCK_BYTES):
            if block != old.read(_BLOCK_BYTES):
                return False
        return not old.read(1)


def append(path: str, data: bytes) -> Result:
    tree.require_room(len(data) - os.statvfs(".").f_frsize, path)
    with tree.open_parent(path, make=True) as (parent, name):
        is_new = not tree.lstat_or_none(parent, name)
        with tree.holding(tree.open_file(parent, name, path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)) as file:
            size_bytes, rest = os.fstat(file).st_size, memoryview(data)
            try:
                while rest:
                    rest = rest[os.write(file, rest) :]
            except OSError:
                os.unlink(name, dir_fd=parent) if is_new else os.ftruncate(file, size_bytes)
                raise
    return {"size_bytes": size_bytes + len(data)}


def replace(path: str, old: str, new: str, every: bool, encoding: str | None = None) -> Result:
    too_large = Fault("too_large", f"{shown(path)} is, or would be, over 16 MiB. Change it by a script.")
    with _reader(path) as file:
        content = file.read(_MAX_EDITED_BYTES + 1)
    if len(content) > _MAX_EDITED_BYTES:
        raise too_large
    text, encoding = charsets.decode_for_editing(content, encoding, path)
    has_crlf = 0 < text.count("\r\n") == text.count("\n") or old not in text
    if has_crlf and "\r" not in old + new:  # Callers type LF whatever the file has.
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    count, first = text.count(old), text.find(old)
    if len(content) + count * (len(new.encode()) - len(old.encode())) > _MAX_EDITED_BYTES:
        raise too_large
    if not count:
        raise Fault("no_match", f"{shown(path)} does not have that passage. It must match exactly, spaces too.")
    if not every and (second := text.find(old, first + 1)) >= 0:
        lines = " and ".join(str(text.count("\n", 0, at) + 1) for at in (first, second))
        remedy = "Give more of what is around it, or ask for every one"
        raise Fault("many_matches", f"{shown(path)} has that passage more than once, on lines {lines}. {remedy}.")
    return {"replaced": count, **write(path, charsets.encode_edited(text.replace(old, new), encoding, path))}


def mkdir(path: str) -> Result:
    os.close(tree.open_folder(tree.split(path), make=True))
    return {}


def move(path: str, to: str, overwrite: bool) -> Result:
    with tree.open_parent(path) as (source, name):
        moving = os.lstat(name, dir_fd=source)
        with tree.open_parent(to, make=True) as (parent, new_name):
            require_replaceable(to, tree.lstat_or_none(parent, new_name), tree.kind_of(moving), overwrite)
            os.rename(name, new_name, src_dir_fd=source, dst_dir_fd=parent)
    return {}


def require_replaceable(to: str, old: os.stat_result | None, kind: str, overwrite: bool) -> None:
    """Raise if something is at the destination. Only a file can be overwritten, and only by a file."""
    if old and not (overwrite and tree.kind_of(old) == kind == "file"):
        remedy = (
            "Ask to overwrite it" if tree.kind_of(old) == kind == "file" else "Give the whole new path, or delete it"
        )
        raise Fault("file_exists", f"{shown(to)} exists already. {remedy}.")
    if old:
        _require_writable(to, old)


def delete(path: str, recursive: bool) -> Result:
    with tree.open_parent(path) as (parent, name):
        if not recursive and tree.kind_of(os.lstat(name, dir_fd=parent)) == "folder":
            os.rmdir(name, dir_fd=parent)
        elif recursive:
            tree.remove(parent, name)
        else:
            os.unlink(name, dir_fd=parent)
    return {}


def _discard(draft: str) -> Result:
    tree.discard(draft)
    return {}


OPERATIONS: dict[str, Callable[..., Result]] = {
    each.__name__.lstrip("_"): each
    for each in (read, write, commit, merge, append, replace, mkdir, move, delete, _discard)
}
