"""The local side of a transfer: reads a file or folder as a stream, and saves a stream as a file or folder."""

import os
import shutil
import stat
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from reachd import _local_names
from reachd._errors import ReachError
from reachd._stream_protocol import PIECE_BYTES, pieces_of

StrPath = str | os.PathLike[str]


class Source(NamedTuple):
    """The content of an upload. A folder's content is a tar archive."""

    size_bytes: int
    pieces: Iterator[bytes]
    is_folder: bool = False
    is_executable: bool = False


def _bad_file(path: object, reason: str) -> ReachError:
    return ReachError("bad_file", f"{os.fsencode(str(path)).decode(errors='backslashreplace')} {reason}.")


def open_source(path: Path) -> Source:
    """Return a file or folder as an upload. Its content is read only as the pieces are consumed."""
    if not path.exists():
        raise _bad_file(path, "does not exist")
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        members = list(_members(path, ""))
        size_bytes = sum(len(_header(each)) + each.size + _padding(each) for each in members) + 2 * tarfile.BLOCKSIZE
        return Source(size_bytes, _in_full_pieces(_archive(path, members)), is_folder=True)
    if not stat.S_ISREG(status.st_mode):
        raise _bad_file(path, "is a pipe, socket or device, and cannot be uploaded")
    return Source(status.st_size, _content(path, status.st_size), is_executable=bool(status.st_mode & 0o100))


def _members(root: Path, prefix: str) -> Iterator[tarfile.TarInfo]:
    """Yield a tar header for everything under a folder. A link is sent as a link, never as what it points to."""
    for path in sorted((root / prefix).iterdir()):
        member, status = tarfile.TarInfo(prefix + path.name), path.lstat()
        member.mode, member.mtime = stat.S_IMODE(status.st_mode), int(status.st_mtime)
        if stat.S_ISREG(status.st_mode):
            member.size = status.st_size
        elif _is_link(status):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path).replace(os.sep, "/")
        else:
            member.type = tarfile.DIRTYPE if stat.S_ISDIR(status.st_mode) else tarfile.FIFOTYPE
        yield member
        if member.isdir():
            yield from _members(root, member.name + "/")


def _is_link(status: os.stat_result) -> bool:
    if sys.platform == "win32" and status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
        return True  # A junction is a link to a folder, although its mode says that it is a folder.
    return stat.S_ISLNK(status.st_mode)


def _header(member: tarfile.TarInfo) -> bytes:
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def _padding(member: tarfile.TarInfo) -> int:
    return -member.size % tarfile.BLOCKSIZE


def _archive(root: Path, members: list[tarfile.TarInfo]) -> Iterator[bytes]:
    for member in members:
        yield _header(member)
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
        raise _bad_file(path, "changed its size while it was uploaded")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` only if the block succeeds. A link is replaced, not followed."""
    _require_kind(path, is_folder=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".reach-{os.urandom(4).hex()}")
    try:
        with temporary.open("xb") as file:
            yield file
        # On Windows the mode is only a read-only flag, with which the temporary file could not be removed.
        if sys.platform != "win32" and path.is_file() and not path.is_symlink():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def spool() -> IO[bytes]:
    """Open a temporary file to hold a folder's archive until it is unpacked."""
    return tempfile.TemporaryFile()


def unpack(archive_file: IO[bytes], folder: Path) -> None:
    """Extract a downloaded tar archive into a folder.

    The archive comes from a sandbox, so it may hold anything. All of it is checked before any of it is written.
    """
    archive_file.seek(0)
    try:
        with tarfile.open(fileobj=archive_file, mode="r:") as archive:
            for member in archive:
                if not (member.isdir() or (member.isreg() and not member.issparse())):
                    raise _bad_file(member.name, "is neither a file nor a folder, so nothing was saved")
            check_destinations(folder, {member.name: member.isdir() for member in archive})
            folder.mkdir(parents=True, exist_ok=True)
            for member in archive:
                path = folder / member.name
                if content := archive.extractfile(member):
                    with replacing(path) as file:
                        shutil.copyfileobj(content, file, PIECE_BYTES)
                    if member.mode & 0o100:
                        make_executable(path)
                else:
                    path.mkdir(parents=True, exist_ok=True)
    except tarfile.TarError as error:
        raise _bad_file("The download", f"is not a whole archive ({error})") from None


def make_executable(path: Path) -> None:
    """Let everyone who may read the file execute it."""
    mode = path.stat().st_mode
    path.chmod(mode | (mode & 0o444) >> 2)


def names_a_folder(path: StrPath) -> bool:
    """Return whether a path is a folder, or is written as one, with a separator at its end."""
    return os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(path)


def place_in(folder: Path, name: str) -> Path:
    """Return where to save, within `folder`, one file or folder whose name comes from a sandbox."""
    _check_names(folder, {name: False})
    return folder / name


def check_destinations(folder: Path, names: Mapping[str, bool]) -> None:
    """Raise `ReachError` unless all these paths from a sandbox can be saved within `folder`.

    `names` maps each relative path to whether it is a folder.
    """
    _require_kind(folder, is_folder=True)
    _check_names(folder, names)
    for name, is_folder in names.items():
        _require_kind(folder / name, is_folder=is_folder)


def _check_names(folder: Path, names: Mapping[str, bool]) -> None:
    try:
        _local_names.check(folder, names)
    except _local_names.UnusableName as error:
        remedy = "Rename it in the sandbox, or fetch it in an archive"
        raise _bad_file(error.name, f"{error.reason}, so nothing was saved. {remedy}") from None


def _require_kind(path: Path, *, is_folder: bool) -> None:
    if path.exists() and not (path.is_dir() if is_folder else path.is_file()):
        raise _bad_file(
            path, f"is there already and is not a {'folder' if is_folder else 'file'}, so nothing was saved"
        )
