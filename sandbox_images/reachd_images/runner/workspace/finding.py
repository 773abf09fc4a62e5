"""Describes and lists files, matches them by name, and finds where a path leads."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

from reachd_images.runner.files import advance
from reachd_images.runner.workspace import tree
from reachd_images.runner.workspace.faults import Fault, shown

_LAST_SECOND = 253402300799  # Of the year 9999.
Result = dict[str, Any]


def _described(entry: tree.Entry) -> Result:
    path, status, kind = entry.path, entry.status, tree.kind_of(entry.status)
    return {
        "path": path,
        "kind": kind,
        "size_bytes": status.st_size if kind == "file" else 0,
        "modified_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(min(max(status.st_mtime, 0), _LAST_SECOND))),
        "executable": kind == "file" and bool(status.st_mode & 0o100),
        "mode": f"{status.st_mode & 0o777:03o}",
        "link_target": _link_target(entry) if kind == "link" else None,
    }


def _link_target(entry: tree.Entry) -> str | None:
    try:
        return shown(os.readlink(entry.name, dir_fd=entry.parent))[1:-1]
    except OSError:  # A job has just replaced it.
        return None


def resolve(path: str, follow_last: bool) -> Result:
    """Return the path from the root to which this one leads, with no link in it. It need not exist.

    This only reads links. The controller has policy check the answer, which is then opened with no link followed.
    """
    *parents, name = tree.split(path) or ["."]
    real = os.path.realpath(path) if follow_last else os.path.join(os.path.realpath("/".join(parents)), name)
    inner = os.path.relpath(real)
    if inner.partition("/")[0] == "..":
        raise Fault("is_a_link", f"{shown(path)} leads through a link out of {os.getcwd()}. Reach it with a command.")
    if shown(inner)[1:-1] != inner:
        raise Fault("is_a_link", f"{shown(path)} leads through a link to a name that is not UTF-8.")
    return {"path": inner}


def stat(path: str) -> Result:
    with tree.open_parent(path) as (parent, name):
        return _described(tree.Entry("/".join(tree.split(path)) or ".", parent, name, os.lstat(name, dir_fd=parent)))


def first(limit: int, key: str, found: Iterator[Result], walk: tree.Walk) -> Result:
    taken = list(itertools.islice(found, limit + 1))
    return {key: taken[:limit], "truncated": len(taken) > limit, **walk.omissions()}


def matching(walk: tree.Walk, pattern: str) -> Iterator[tree.Entry]:
    parts = tuple(tree.split(pattern))
    for entry in walk.entries(None if "**" in parts else len(parts)):
        if () in reduce(advance, walk.inner(entry), {parts}):
            yield entry


def glob(path: str, pattern: str, limit: int, only: list[str] | None = None) -> Result:
    walk = tree.Walk(path, only)
    return first(limit, "entries", map(_described, matching(walk, pattern)), walk)


def names(path: str) -> Result:
    """Return the paths of all that an operation on this path could reach."""
    walk = tree.Walk(path)
    paths = [entry.path for entry in walk.entries()] if stat(path)["kind"] == "folder" else []
    return {"paths": paths, "is_whole": not walk.skipped}


OPERATIONS: dict[str, Callable[..., Result]] = {"stat": stat, "glob": glob, "names": names, "resolve": resolve}
