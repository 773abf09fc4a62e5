"""Gives each path in a request one spelling, before policy sees it and before it is frozen."""

import posixpath
from collections.abc import Mapping
from typing import Any

from reachd_adapters.sandbox.profile import WORKDIR
from reachd_controller.base.arguments import Arguments
from reachd_controller.model.catalog_entry import CatalogEntry
from reachd_images.runner.workspace.tree import MAX_DEPTH, OWN_PREFIX, split

_PATH_ARGUMENTS = ("path", "cwd")
_MAX_PATH_BYTES, _MAX_NAME_BYTES = 4096, 255


def normalised(path: str) -> str:
    """Return a path under /sandbox as one from the workspace's root, with each `..` taken as `cd` takes it.

    A path that has no `..` and is relative already keeps its spelling, which a rule's `one_of` may name. So does a path
    that leads out of the workspace, which `check_path` then refuses.
    """
    if not (path.startswith("/") or ".." in path.split("/")):
        return path
    whole = "/" + posixpath.normpath(posixpath.join(WORKDIR, path)).lstrip("/")
    if whole != WORKDIR and not whole.startswith(WORKDIR + "/"):
        return path
    return (whole[len(WORKDIR) + 1 :] or ".") + "/" * (path.endswith("/") and whole != WORKDIR)


def check_path(text: str) -> list[str]:
    """Return the parts of a normalised path. Raises `ValueError` if it leaves the root, is reserved or is too long."""
    parts, shown = split(text), repr(text[:100])
    if text.startswith("/") or ".." in parts:
        raise ValueError(f"{shown} is not under the workspace's root, {WORKDIR}; reach it with a command")
    if any(part.startswith(OWN_PREFIX) for part in parts):
        raise ValueError(f"names that begin with {OWN_PREFIX} are the runner's own")
    if len(parts) > MAX_DEPTH or len(text.encode()) > _MAX_PATH_BYTES:
        raise ValueError(f"{shown} has over {MAX_DEPTH} parts or {_MAX_PATH_BYTES} bytes")
    if any(len(part.encode()) > _MAX_NAME_BYTES for part in parts):
        raise ValueError(f"{shown} has a part of over {_MAX_NAME_BYTES} bytes")
    return parts


class WorkspaceEntry(CatalogEntry):
    """An action on a workspace, whose paths are normalised before they are validated."""

    def accept(self, parsed: Mapping[str, Any]) -> Arguments:
        paths = {name: _each_normalised(parsed[name]) for name in _PATH_ARGUMENTS if name in parsed}
        return super().accept({**parsed, **paths})


def _each_normalised(value: object) -> object:
    if isinstance(value, list):
        return list(map(_each_normalised, value))
    return normalised(value) if isinstance(value, str) else value
