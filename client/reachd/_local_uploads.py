"""Reads a local file or folder as the stream of an upload."""

import os
import stat
import sys
import tarfile
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from reachd._local_files import bad_file
from reachd._stream_protocol import PIECE_BYTES, pieces_of
from reachd._workspace_values import Skipped


class Source(NamedTuple):
    """The content of an upload. A folder's content is a tar archive."""

    size_bytes: int
    pieces: Iterator[bytes]
    is_folder: bool = False
    mode: int = 0o644
    skipped: Sequence[Skipped] = ()


def open_source(path: Path, exclude: Sequence[str] = ()) -> Source:
    """Return a file or folder as an upload. Its content is read only as the pieces are consumed."""
    if not path.exists():
        raise bad_file(path, "does not exist")
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        found = list(_members(path, "", [_parts_of(pattern) for pattern in exclude]))
        members = [(member, _header(member)) for member in found if not member.isfifo()]
        skipped = [Skipped(member.name, "it is a pipe, socket or device") for member in found if member.isfifo()]
        size_bytes = sum(len(header) + each.size + _padding(each) for each, header in members) + 2 * tarfile.BLOCKSIZE
        return Source(size_bytes, _in_full_pieces(_archive(path, members)), is_folder=True, skipped=skipped)
    if not stat.S_ISREG(status.st_mode):
        raise bad_file(path, "is a pipe, socket or device, and cannot be uploaded")
    return Source(status.st_size, _content(path, status.st_size), mode=_mode(status))


def _mode(status: os.stat_result) -> int:
    """Return a file's permissions. Windows has none, and reports every file as one that everybody may write."""
    return status.st_mode & (0o755 if sys.platform == "win32" else 0o777)


def _parts_of(pattern: str) -> list[str]:
    """Split a pattern of `exclude`. One with no slash before its end matches a name at any depth."""
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    return parts if "/" in pattern.rstrip("/") else ["**", *parts]


def _matches(pattern: Sequence[str], names: Sequence[str]) -> bool:
    if not (pattern and names):
        return not (pattern or names)
    if pattern[0] == "**":
        return len(pattern) == 1 or _matches(pattern[1:], names) or _matches(pattern, names[1:])
    return (names[0] == pattern[0] or fnmatchcase(names[0], pattern[0])) and _matches(pattern[1:], names[1:])


def _members(root: Path, prefix: str, exclude: Sequence[Sequence[str]]) -> Iterator[tarfile.TarInfo]:
    """Yield a tar header for everything under a folder. A link is sent as a link, never as what it points to."""
    for path in sorted((root / prefix).iterdir()):
        member = tarfile.TarInfo(prefix + path.name)
        if any(_matches(pattern, member.name.split("/")) for pattern in exclude):
            continue
        status = path.lstat()
        member.mode = _mode(status)
        member.mtime, fraction_ns = divmod(max(0, status.st_mtime_ns), 10**9)
        member.pax_headers = {"mtime": f"{member.mtime}.{fraction_ns:09}"} if fraction_ns else {}
        if stat.S_ISREG(status.st_mode):
            member.size = status.st_size
        elif _is_link(status):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path).replace(os.sep, "/")
        else:
            member.type = tarfile.DIRTYPE if stat.S_ISDIR(status.st_mode) else tarfile.FIFOTYPE
        yield member
        if member.isdir():
            yield from _members(root, member.name + "/", exclude)


def _is_link(status: os.stat_result) -> bool:
    if sys.platform == "win32" and status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
        return True  # A junction is a link to a folder, although its mode says that it is a folder.
    return stat.S_ISLNK(status.st_mode)


def _header(member: tarfile.TarInfo) -> bytes:
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def _padding(member: tarfile.TarInfo) -> int:
    return -member.size % tarfile.BLOCKSIZE


def _archive(root: Path, members: list[tuple[tarfile.TarInfo, bytes]]) -> Iterator[bytes]:
    for member, header in members:
        yield header
        if member.isreg():
            yield from _content(root / member.name, member.size)
            yield bytes(_padding(member))
    yield bytes(2 * tarfile.BLOCKSIZE)


def _in_full_pieces(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Join small pieces into pieces of `PIECE_BYTES`, so that many small files need few requests."""
    gathered = bytearray()
    for piece in pieces:
        gathered += piece
        if len(gathered) >= PIECE_BYTES:
            yield bytes(gathered[:PIECE_BYTES])
            del gathered[:PIECE_BYTES]
    yield bytes(gathered)


def _content(path: Path, size_bytes: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        for piece in pieces_of(file):
            if (size_bytes := size_bytes - len(piece)) < 0:
                break
            yield piece
    if size_bytes:
        raise bad_file(path, "changed its size while it was uploaded")
