"""A local folder that a person shares with a model. Nothing outside it is touched, and nothing in it is replaced.

A path is walked one part at a time from the folder, and no part may be a link. A download is received under a reserved
name, and then takes a name that is free. Since no entry is ever replaced, a path that has been checked cannot be turned
into a link by another tool call.
"""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from reachd import _local_names
from reachd._errors import Denied, ReachError
from reachd._local_files import StrPath

MAX_LISTED = 200
_RESERVED_PREFIX = ".reach-"


class SharedFolder:
    """The boundary around one folder. Its methods raise `Denied` for a path that they refuse."""

    def __init__(self, path: StrPath) -> None:
        if not os.path.isdir(path):
            raise ReachError("bad_settings", f"The folder to share, {os.fspath(path)!r}, is not a folder that exists.")
        self.root = Path(path).resolve()

    def existing(self, name: str) -> Path:
        """Return the path of a file or folder that is in this folder."""
        path = self.root
        for part in self._parts(name):
            path = self._step(path, part, name)
        if not path.exists():
            raise _refusal(name, "is not in the shared folder. folder_list shows what is")
        return path

    def entries(self, name: str, offset: int) -> dict[str, Any]:
        """Return a page of what one folder holds."""
        folder = self.existing(name)
        names = sorted(each for each in os.listdir(folder) if not each.startswith(_RESERVED_PREFIX))
        end = offset + MAX_LISTED
        entries = [_described(folder / each) for each in names[offset:end]]
        return {"entries": entries, "total": len(names), "next_offset": end if end < len(names) else None}

    def require_free(self, name: str) -> None:
        """Check that something could be saved under this name now."""
        path = self.root
        for part in self._parts(name):
            if part.startswith("."):  # Such as .git/hooks or .envrc, which programs run without being asked.
                raise _refusal(name, "has a part that begins with a dot. Choose a name that is not hidden")
            path = self._step(path, part, name)
        if path.exists():
            raise _taken(name)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yield a free path, on the folder's disk, that is deleted afterwards unless `save` has moved it."""
        with tempfile.TemporaryDirectory(prefix=_RESERVED_PREFIX, dir=self.root, ignore_cleanup_errors=True) as holder:
            yield Path(holder, "download")

    def remove_hidden(self, draft: Path) -> list[str]:
        """Delete all in a draft that `require_free` would refuse for its leading dot, and return those paths."""
        removed = []
        for parent, folders, files in os.walk(draft):
            for path in [Path(parent, name) for name in sorted([*folders, *files]) if name.startswith(".")]:
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
                removed.append(path.relative_to(draft).as_posix())
        return removed

    def save(self, draft: Path, name: str) -> None:
        """Move a draft to a name that is still free, and make the folders above it."""
        self.require_free(name)
        *above, last = self._parts(name)
        folder = self.root
        for part in above:
            with suppress(FileExistsError):
                (folder / part).mkdir()
            folder = self._step(folder, part, name)
        try:
            # A rename on Windows never replaces. Elsewhere the name is claimed first, which fails if it is taken.
            if sys.platform != "win32":
                (folder / last).mkdir() if draft.is_dir() else (folder / last).touch(exist_ok=False)
            draft.rename(folder / last)
        except FileExistsError:
            raise _taken(name) from None

    def _parts(self, name: str) -> list[str]:
        if not name.isprintable():
            raise _refusal(name, "has a character that cannot be printed")
        if Path(name).is_relative_to(self.root):
            name = Path(name).relative_to(self.root).as_posix()
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if Path(name).anchor or ".." in parts:
            raise _refusal(name, "must be a path from the shared folder, with no '..'")
        if any(part.startswith(_RESERVED_PREFIX) for part in parts):
            raise _refusal(name, f"has a part that begins with {_RESERVED_PREFIX}, which is reserved")
        return parts

    def _step(self, folder: Path, part: str, name: str) -> Path:
        """Return the entry `part` of a folder that has been checked. It need not exist."""
        try:
            _local_names.check(folder, {part: False})
        except _local_names.UnusableName as error:
            raise _refusal(name, f"has a part that {error.reason}") from None
        if _is_link(folder / part):
            raise _refusal(name, "leads through a link, and no link is followed")
        return folder / part


def _is_link(path: Path) -> bool:
    """Return whether an entry of a resolved folder is a link. Only resolving it shows a junction on Windows."""
    return path.is_symlink() or Path(os.path.realpath(path)) != path


def _described(path: Path) -> dict[str, Any]:
    name, status = path.name.encode(errors="backslashreplace").decode(), path.lstat()
    if stat.S_ISREG(status.st_mode):
        return {"name": name, "kind": "file", "size_bytes": status.st_size}
    return {"name": name, "kind": "link" if _is_link(path) else "folder" if stat.S_ISDIR(status.st_mode) else "special"}


def _refusal(name: str, reason: str) -> Denied:
    return Denied("bad_file", f"{name[:200]!r} {reason}.")


def _taken(name: str) -> Denied:
    return _refusal(name, "is in the shared folder already, and nothing there is replaced. Choose another local_path")
