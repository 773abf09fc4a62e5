"""Reads the members of a tar or zip archive. The libraries only parse here, and never touch a file of the workspace."""

from __future__ import annotations

import os
import shutil
import stat
import struct
import tarfile
import time
import zipfile
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import IO, NamedTuple

from reachd_images.runner.workspace.faults import Fault

BLOCK_BYTES = 256 * 1024
_ZIP_NAME_IS_UTF_8 = 0x800
_ZIP_UNICODE_PATH = 0x7075  # An extra field with a version, a checksum and then the name as UTF-8.
_ZIP_MADE_ON_UNIX = 3


class Member(NamedTuple):
    """One entry of an archive, whatever its format."""

    name: str
    kind: str
    """One of `file`, `folder`, `link`, `hard link` and `special`."""
    size_bytes: int
    mode: int
    modified_ns: int | None
    leads_to: str
    content: Callable[[], IO[bytes] | None]


def of_tar(received: IO[bytes], encoding: str | None) -> Iterator[Member]:
    with tarfile.open(fileobj=received, mode="r|*", encoding=encoding or "utf-8") as archive:
        for info in archive:
            kinds = {"file": info.isreg(), "folder": info.isdir(), "link": info.issym(), "hard link": info.islnk()}
            kind = next((kind for kind, is_it in kinds.items() if is_it), "special")
            modified_ns = int(Decimal(info.pax_headers.get("mtime", info.mtime)) * 10**9)  # A float loses digits.
            content = partial(archive.extractfile, info)
            yield Member(info.name, kind, info.size, info.mode, modified_ns, info.linkname, content)


def of_zip(received: IO[bytes], draft: str, encoding: str | None) -> Iterator[Member]:
    """Yield the members of a zip archive. Its index is at its end, so it is first stored whole."""
    with open(f"{draft}.zip", "xb+") as stored:
        os.unlink(stored.name)
        shutil.copyfileobj(received, stored, BLOCK_BYTES)
        with zipfile.ZipFile(stored) as archive:
            for info in archive.infolist():
                name = _name_in_zip(info, encoding).replace("\\", "/")
                mode = info.external_attr >> 16 if info.create_system == _ZIP_MADE_ON_UNIX else 0
                kind = "folder" if name.endswith("/") else "link" if stat.S_ISLNK(mode) else "file"
                leads_to = os.fsdecode(archive.open(info).read(4096)) if kind == "link" else ""
                mode = mode or (0o755 if kind == "folder" else 0o644)
                modified_ns = int(time.mktime((*info.date_time, 0, 0, -1))) * 10**9
                yield Member(name, kind, info.file_size, mode, modified_ns, leads_to, partial(archive.open, info))


def _name_in_zip(info: zipfile.ZipInfo, encoding: str | None) -> str:
    """Return a member's name. `zipfile` reads an unmarked one as cp437, but macOS and `zip` write UTF-8 unmarked."""
    if info.flag_bits & _ZIP_NAME_IS_UTF_8:
        return info.filename
    extra = info.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        if kind == _ZIP_UNICODE_PATH and size > 5:
            return extra[9 : 4 + size].decode()
        extra = extra[4 + size :]
    raw = info.orig_filename.encode("cp437")
    try:
        return raw.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        name = raw[:200].decode("ascii", "backslashreplace")
        remedy = "Give the `encoding` of the archive's names: Windows uses cp437, cp850, cp866, cp932 or gbk"
        raise Fault("bad_archive", f"'{name}' is not {encoding or 'UTF-8'}. {remedy}. Nothing was unpacked.") from None
