"""Packs a tree into a tar stream, and unpacks an archive into a draft folder. Both run in a job, and may block.

Every file is opened or made through `tree`.
"""

from __future__ import annotations

import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from reachd_images.runner.workspace import archive_formats, tree
from reachd_images.runner.workspace.archive_formats import BLOCK_BYTES, Member
from reachd_images.runner.workspace.faults import Fault, shown

_MAX_MEMBERS = 200_000
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, ArithmeticError)


def members_of(walk: tree.Walk, is_exact: bool, links: bool = True) -> Iterator[Member]:
    """Yield the folders, files and `links` that a walk finds. With `is_exact`, a file's other names are hard links."""
    first_names: dict[int, str] = {}
    disk = os.statvfs(".")
    room_bytes = disk.f_blocks * disk.f_frsize
    for entry in walk.entries():
        name, kind, status = "/".join(walk.inner(entry)), tree.kind_of(entry.status), entry.status
        member = Member(name, kind, 0, stat.S_IMODE(status.st_mode), status.st_mtime_ns, "", lambda: None)
        if kind == "folder":
            yield member
        elif kind == "special" or (kind == "link" and not links):
            walk.skip(entry.path, "it is a link" if kind == "link" else "it is a pipe, socket or device")
        elif kind == "link":
            yield member._replace(leads_to=os.readlink(entry.name, dir_fd=entry.parent))
        elif is_exact and status.st_nlink > 1 and status.st_ino in first_names:
            yield member._replace(kind="hard link", leads_to=first_names[status.st_ino])
        elif (room_bytes := room_bytes - status.st_size * (status.st_ino not in first_names)) < 0:
            message = f"With their holes filled in, the files up to {shown(entry.path)} are larger than the workspace."
            raise Fault("too_large", message)
        elif (descriptor := walk.open(entry)) is not None:
            first_names[status.st_ino] = name
            with open(descriptor, "rb") as file:
                yield member._replace(size_bytes=os.fstat(descriptor).st_size, content=lambda file=file: file)  # type: ignore[misc]


def pack(path: str, only: list[str] | None, is_exact: bool, links: bool, exclude: Sequence[str]) -> dict[str, Any]:
    """Write a folder to standard output as a tar stream."""
    types = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE, "hard link": tarfile.LNKTYPE}
    walk, files = tree.Walk(path, only, any_name=is_exact, exclude=exclude), 0
    with open(1, "wb") as output, tarfile.open(fileobj=output, mode="w|", bufsize=BLOCK_BYTES) as archive:
        archive.copybufsize = BLOCK_BYTES  # type: ignore[attr-defined]
        for member in members_of(walk, is_exact, links):
            info = tarfile.TarInfo(member.name)
            info.type, info.size, info.mode = types[member.kind], member.size_bytes, member.mode
            info.mtime, fraction_ns = divmod(max(0, member.modified_ns or 0), 10**9)
            info.pax_headers = {"mtime": f"{info.mtime}.{fraction_ns:09}"} if fraction_ns else {}
            info.linkname = member.leads_to
            try:
                archive.addfile(info, member.content())
            except OSError:
                raise Fault("file_changed", f"{shown(member.name)} shrank while it was read. Try again.") from None
            files += member.kind == "file"
    return {"kind": "folder", "files": files, **walk.omissions()}


def unpack(draft: str, is_exact: bool, encoding: str | None) -> dict[str, Any]:
    """Unpack a tar or zip archive from standard input.

    Unless `is_exact`, as it is for a snapshot, names must be UTF-8, or in the `encoding` that is named.
    """
    with open(0, "rb") as received:
        try:
            is_zip = received.peek(4).startswith((b"PK\3\4", b"PK\5\6"))
            if is_zip:
                made = build(draft, archive_formats.of_zip(received, draft, encoding), is_exact)
            else:
                made = build(draft, archive_formats.of_tar(received, encoding), is_exact)
        except _DAMAGE as error:
            raise Fault("bad_archive", f"That is not a whole tar or zip archive ({error!a:.200}).") from None
        while received.read(BLOCK_BYTES):
            pass
    return made


def build(draft: str, members: Iterable[Member], is_exact: bool) -> dict[str, Any]:
    made: dict[str, str] = {}
    folders: dict[str, Member] = {}
    with tree.inside([draft], make=True) as root:
        for count, member in enumerate(members):
            path = "/".join(_checked(member, count, is_exact))
            if path:
                with tree.open_parent(path, make=True, start=root) as (parent, name):
                    _make(member, root, parent, name)
                made[path] = member.kind
                folders.update({path: member} if member.kind == "folder" else {})
        for path, member in folders.items():  # Last, because each file that is made changes its folder's time.
            with tree.inside(tree.split(path), start=root) as folder:
                _set_time(folder, member)
    return {"paths": [] if is_exact else list(made), "files": list(made.values()).count("file")}


def _checked(member: Member, count: int, is_exact: bool) -> list[str]:
    parts = tree.split(member.name)
    leads_out = os.path.normpath(member.leads_to).partition("/")[0] in ("", "..")
    faults = {
        "climbs out of the folder": member.name.startswith("/") or ".." in parts,
        "is a pipe, socket or device": member.kind == "special",
        "is a hard link that leads out of the folder": member.kind == "hard link" and leads_out,
        "has a name that is not UTF-8. Give the `encoding` of the archive's names": not is_exact
        and shown(member.name)[1:-1] != member.name,
        "has a name that the runner keeps for itself": any(part.startswith(tree.OWN_PREFIX) for part in parts),
        f"is more than {tree.MAX_DEPTH} folders deep": len(parts) > tree.MAX_DEPTH,
        f"comes after {_MAX_MEMBERS} others": count >= _MAX_MEMBERS,
    }
    for why in (why for why, is_so in faults.items() if is_so):
        raise Fault("bad_archive", f"{shown(member.name[:200])} {why}. Nothing was unpacked.")
    return parts


def _make(member: Member, root: int, parent: int, name: str) -> None:
    if member.kind == "folder":
        with tree.inside([name], make=True, start=parent) as folder:
            os.fchmod(folder, member.mode & 0o777 | 0o700)
        return
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=parent)  # A later member of one name replaces the earlier.
    if member.kind == "link":
        os.symlink(member.leads_to, name, dir_fd=parent)
        _set_time(name, member, dir_fd=parent, follow_symlinks=False)
    elif member.kind == "hard link":
        with tree.open_parent(os.path.normpath(member.leads_to), start=root) as (first_parent, first_name):
            os.link(first_name, name, src_dir_fd=first_parent, dst_dir_fd=parent, follow_symlinks=False)
    else:
        tree.require_room(member.size_bytes, member.name)
        with open(tree.open_file(parent, name, member.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as file:
            if content := member.content():
                shutil.copyfileobj(content, file, BLOCK_BYTES)
            file.flush()
            os.fchmod(file.fileno(), member.mode & 0o777)
            _set_time(file.fileno(), member)


def _set_time(target: int | str, member: Member, **where: Any) -> None:
    if member.modified_ns is not None:
        with suppress(OverflowError):
            os.utime(target, ns=(member.modified_ns, member.modified_ns), **where)
