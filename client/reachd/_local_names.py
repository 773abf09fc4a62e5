"""Checks that names which come from a sandbox can be saved on this machine, each as a file or folder of its own.

A sandbox runs Linux, where a name may hold anything but `/` and NUL. On Windows some of those names lead elsewhere:
`..\\x` and `C:x` out of the folder, `NUL` to a device, `a:b` into a hidden stream of `a`, and `a.` to `a`. Those are
found by rule. Many file systems also take two names for one, by case, by Unicode form or as a short name such as
`PROGRA~1`. That depends on the disk rather than the operating system, so it is found by trying the names there.
"""

import functools
import os
import re
import sys
import tempfile
import unicodedata
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

_UNUSABLE_ON_WINDOWS = re.compile(
    r"""[\x00-\x1f<>:"\\|?*] | [.\ ]\Z | \A(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[0-9¹²³])\ *(\.|\Z)""",
    re.VERBOSE | re.IGNORECASE,
)


class UnusableName(Exception):
    """A name cannot be saved. `reason` completes a sentence that begins with the name."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason


def check(folder: Path, names: Mapping[str, bool]) -> None:
    """Raise `UnusableName` unless each name can be saved within `folder`, apart from all the others.

    `names` maps each relative path, with `/` between its parts, to whether it is a folder.
    """
    entries: dict[str, bool] = {}  # With every folder above a name, each before what it holds.
    for name, is_folder in names.items():
        _check_spelling(folder, name)
        entries |= {
            str(above): True for above in reversed(PurePosixPath(name).parents[:-1]) if str(above) not in entries
        }
        if entries.setdefault(name, is_folder) != is_folder:
            raise UnusableName(name, "is both a file and a folder")
    root = folder.resolve()
    for name, is_folder in entries.items():
        if is_folder and not (folder / name).resolve().is_relative_to(root):
            raise UnusableName(name, f"leads out of {folder}")
    _check_against_existing(folder, entries)
    if len(entries) > 1:
        _create_empty_copy(next(each for each in (root, *root.parents) if each.exists()), entries)


def _check_spelling(folder: Path, name: str) -> None:
    for part in name.split("/"):
        if part in ("", ".", ".."):
            raise UnusableName(name, f"leads out of {folder}")
        if sys.platform == "win32" and _UNUSABLE_ON_WINDOWS.search(part):
            raise UnusableName(name, "is not a name that Windows allows")


def _check_against_existing(folder: Path, entries: Mapping[str, bool]) -> None:
    """Refuse a name that would replace a file which is listed under another name."""
    composed = functools.partial(unicodedata.normalize, "NFC")  # HFS+ lists every name in its decomposed form.
    listed = functools.cache(lambda parent: set(map(composed, os.listdir(parent))))
    for name in entries:
        path = folder / name
        if os.path.lexists(path) and composed(path.name) not in listed(path.parent):
            raise UnusableName(name, f"is, on this disk, another name for something that is already in {path.parent}")


def _create_empty_copy(parent: Path, entries: Mapping[str, bool]) -> None:
    """Create every entry, empty, in a temporary folder under `parent`, to learn whether its disk tells them apart."""
    with tempfile.TemporaryDirectory(prefix=".reach-", dir=parent) as trial:
        for name, is_folder in entries.items():
            try:
                Path(trial, name).mkdir() if is_folder else Path(trial, name).touch(exist_ok=False)
            except FileExistsError:
                raise UnusableName(name, "is, on this disk, the same name as another that came with it") from None
            except OSError as error:
                raise UnusableName(name, f"cannot be created on this disk ({error.strerror})") from None
