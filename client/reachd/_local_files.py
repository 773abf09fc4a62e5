"""Saves a stream from a sandbox as a local file or folder."""

import os
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import IO

from reachd import _local_names
from reachd._errors import ReachError
from reachd._local_links import make_links
from reachd._stream_protocol import PIECE_BYTES
from reachd._workspace_values import Skipped

StrPath = str | os.PathLike[str]


def bad_file(path: object, reason: str) -> ReachError:
    return ReachError("bad_file", f"{os.fsencode(str(path)).decode(errors='backslashreplace')} {reason}.")


@contextmanager
def replacing(
    path: Path, original_mode: Callable[[], int] | None = None, allowed_mode: int | None = None
) -> Iterator[IO[bytes]]:
    """Open a private temporary file that replaces `path` only if the block succeeds. A link is replaced, not followed.

    `original_mode` is called when the block has ended, and returns the mode that the file has in the sandbox. A caller
    that saves many files passes what the umask allows as `allowed_mode`, to spare finding it out for each.
    """
    _require_kind(path, is_folder=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".reach-{os.urandom(4).hex()}")
    try:
        with open(temporary, "xb", opener=partial(os.open, mode=0o600)) as file:
            yield file
        if sys.platform != "win32":  # There the mode is only a read-only flag.
            mode = _mode_for(path, original_mode and original_mode(), allowed_mode or _allowed_by_umask())
            with suppress(OSError):  # Some file systems, such as FAT, have no modes.
                temporary.chmod(mode)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _mode_for(path: Path, original: int | None, allowed_mode: int) -> int:
    """Return the mode of a saved file. It is never more open to others than the file that it replaces, or the umask."""
    if path.is_file() and not path.is_symlink():
        old = path.stat().st_mode & 0o777
        return old if original is None else original & (0o700 | old | (old & 0o044) >> 2)
    return (0o666 if original is None else original) & allowed_mode


def _allowed_by_umask() -> int:
    """Return the permissions that a new file may have. To call `os.umask` would change it for other threads."""
    with tempfile.TemporaryDirectory() as folder:
        (trial := Path(folder, "trial")).touch(0o777)
        return trial.stat().st_mode & 0o777


def spool() -> IO[bytes]:
    """Open a temporary file to hold a folder's archive until it is unpacked."""
    return tempfile.TemporaryFile()


def unpack(archive_file: IO[bytes], folder: Path, *, outside_links: bool = False) -> list[Skipped]:
    """Extract a downloaded tar archive into a folder, and return the links that were left out.

    The archive comes from a sandbox, so it may hold anything. All of it is checked before any of it is written, and
    links are made last, so that nothing is written through one.
    """
    archive_file.seek(0)
    try:
        with tarfile.open(fileobj=archive_file, mode="r:") as archive:
            for member in archive:
                if not (member.isdir() or member.issym() or (member.isreg() and not member.issparse())):
                    raise bad_file(member.name, "is not a file, a folder or a link, so nothing was saved")
            links = {member.name: member.linkname for member in archive if member.issym()}
            names = {member.name: member.isdir() for member in archive}
            if len(names) < len(archive.getmembers()):
                raise bad_file("The download", "has one name twice, so nothing was saved")
            check_destinations(folder, names, links=links)
            folder.mkdir(parents=True, exist_ok=True)
            allowed_mode = _allowed_by_umask()
            for member in archive:
                _save(archive, member, folder / member.name, allowed_mode)
            skipped = make_links(links, folder, may_lead_out=outside_links)
            for member in filter(tarfile.TarInfo.isdir, archive):
                _set_time(folder / member.name, member)
    except tarfile.TarError as error:
        raise bad_file("The download", f"is not a whole archive ({error})") from None
    return skipped


def _save(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path, allowed_mode: int) -> None:
    if member.isdir():
        path.mkdir(member.mode & 0o777 | 0o700, parents=True, exist_ok=True)
    elif member.isreg() and (content := archive.extractfile(member)):
        with replacing(path, lambda: member.mode, allowed_mode) as file:
            shutil.copyfileobj(content, file, PIECE_BYTES)
        _set_time(path, member)


def _set_time(path: Path, member: tarfile.TarInfo) -> None:
    with suppress(ArithmeticError, ValueError, OSError):  # A sandbox can send a time that this machine cannot store.
        modified_ns = int(Decimal(str(member.pax_headers.get("mtime", member.mtime))[:40]).scaleb(9).min(2**63))
        os.utime(path, ns=(modified_ns, modified_ns))


def names_a_folder(path: StrPath) -> bool:
    """Return whether a path is a folder, or is written as one, with a separator at its end."""
    return os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(path)


def place_in(folder: Path, name: str) -> Path:
    """Return where to save, within `folder`, one file or folder whose name comes from a sandbox."""
    _check_names(folder, {name: False})
    return folder / name


def check_destinations(folder: Path, names: Mapping[str, bool], links: Collection[str] = ()) -> None:
    """Raise `ReachError` unless all these paths from a sandbox can be saved within `folder`.

    `names` maps each relative path to whether it is a folder. Those in `links` never replace a file or folder.
    """
    _require_kind(folder, is_folder=True)
    _check_names(folder, names)
    for name, is_folder in names.items():
        if name not in links:
            _require_kind(folder / name, is_folder=is_folder)


def _check_names(folder: Path, names: Mapping[str, bool]) -> None:
    try:
        _local_names.check(folder, names)
    except _local_names.UnusableName as error:
        remedy = "Rename it in the sandbox, or fetch it in an archive"
        raise bad_file(error.name, f"{error.reason}, so nothing was saved. {remedy}") from None


def _require_kind(path: Path, *, is_folder: bool) -> None:
    if path.exists() and not (path.is_dir() if is_folder else path.is_file()):
        raise bad_file(path, f"is there already and is not a {'folder' if is_folder else 'file'}, so nothing was saved")
