"""Finds the Python packages in a workspace that were installed for another version than the image's."""

from __future__ import annotations

import glob
import itertools
import os
import sys
from typing import Any

_OWN_VERSION = "{}.{}".format(*sys.version_info)
_PREFIXES = ("", "*/", ".*/", "*/*/", "*/.*/")  # pip's `.local`, and virtual environments up to two folders deep.
MAX_FOLDERS, MAX_PACKAGES = 20, 500


def for_other_pythons() -> dict[str, Any]:
    """Return the image's version of Python, and each folder with packages that were installed only for another."""
    found = (
        _describe(path) for prefix in _PREFIXES for path in sorted(glob.glob(f"{prefix}lib/python3.*/site-packages"))
    )
    folders = itertools.islice((folder for folder in found if folder["packages"]), MAX_FOLDERS)
    return {"python": _OWN_VERSION, "folders": list(folders)}


def _describe(site_packages: str) -> dict[str, Any]:
    library, python = os.path.split(os.path.dirname(site_packages))
    prefix, version = os.path.dirname(library) or ".", python.removeprefix("python")
    usable = _installed(f"{library}/python{_OWN_VERSION}/site-packages")
    unusable = [f"{name}=={release}" for name, release in _installed(site_packages).items() if name not in usable]
    if _has_its_own_interpreter(prefix, python):
        unusable = []
    return {"path": ascii(prefix)[1:-1], "python": ascii(version)[1:-1], "packages": unusable[:MAX_PACKAGES]}


def _has_its_own_interpreter(prefix: str, python: str) -> bool:
    """Return whether the folder's `bin/python` leads to that version, as in an environment made by uv or conda."""
    interpreter = os.path.realpath(f"{prefix}/bin/python")
    return os.path.basename(interpreter) == python and os.path.exists(interpreter)


def _installed(site_packages: str) -> dict[str, str]:
    """Return the version of each distribution in a folder, by name."""
    records = sorted(map(os.path.basename, glob.glob(f"{glob.escape(site_packages)}/*-*.dist-info")))
    return dict(ascii(record)[1:-1].removesuffix(".dist-info").split("-", 1) for record in records)


OPERATIONS = {"packages_for_other_pythons": for_other_pythons}
