"""Finds the files, other than the store, that users have stored and that cannot be rebuilt.

They are divided into areas. An area is a file or folder with a name of its own, so that a restore can put its files
where the configuration now wants them, even if that is not where they were.
"""

import os
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from reachd_controller.app.backups import keys, objects, unnamed_files
from reachd_controller.app.backups.lock import LOCK_NAME
from reachd_controller.app.backups.relocation import RECORD_NAME
from reachd_controller.app.backups.scratch_database import SQLITE_HEADER
from reachd_controller.core.rulebook import Rulebook

UNCLAIMED = "other files"
"""The area for what lies in the `state` folder and belongs to no other area."""
SQLITE_COMPANIONS = ("-journal", "-wal", "-shm")
# These are secrets, or describe this machine and not the users' work. A leading dot marks a home folder's own files.
_PRIVATE = ("*.key", "*.key.*", "*.pem", "*.env", "*.password", ".*")
_MACHINE_SPECIFIC = (
    "broker.port",
    "local-edge",
    "cluster.members",
    "stops.drafts",
    "stops*.spool",
    "*.db-reserve",
    "lost+found",
    LOCK_NAME,
)


class Inventory:
    """The areas that one configuration has, and the files in them."""

    def __init__(self, rulebook: Rulebook) -> None:
        self._rulebook = rulebook
        self.state = rulebook.state.resolve()
        self.areas: dict[str, Path] = {area: self.state / area for area in objects.AREAS}
        self.undeclared: list[str] = []
        """The plug-in adapters that do not say what they keep in the `state` folder."""
        self._never = {path.resolve() for path in keys.paths(rulebook).values()}
        self._never.add(rulebook.keys.resolve() / "cluster.pem")
        if isinstance(rulebook.store, Path):
            self._never |= {
                Path(f"{rulebook.store.resolve()}{suffix}") for suffix in ("", "-reserve", *SQLITE_COMPANIONS)
            }
        self._not_stored = set(self._named_in(rulebook.config.model_dump(exclude={"adapters", "state"})))
        for name, setup in rulebook.adapters.items():
            stored = setup.kind.stored_paths(setup.settings, self.state)
            self.areas |= {f"{name}/{key}": path.resolve() for key, path in (stored or {}).items()}
            self._not_stored |= {path.resolve() for path in setup.kind.cache_paths(setup.settings, self.state)}
            if setup.kind.__module__.startswith("reachd_adapters."):
                self._not_stored |= set(self._named_in(setup.settings.model_dump()))
            elif stored is None:
                self.undeclared.append(name)

    @property
    def is_shared_with_configuration(self) -> bool:
        """Whether the `state` folder holds the configuration, and so may hold anything else, tokens included."""
        return self._rulebook.config_path.parent.resolve().is_relative_to(self.state)

    def recorded(self, root: Path) -> str:
        """Return an area's place as a manifest has it."""
        return str(root.relative_to(self.state) if root.is_relative_to(self.state) else root)

    def is_reserved(self, path: Path) -> bool:
        """Whether this is the store, a key or another of the controller's own files, which no area may hold."""
        top = path.relative_to(self.state).parts[:1] if path.is_relative_to(self.state) else ()
        is_own = any(
            fnmatch(name, pattern)
            for name in top
            for pattern in (*_MACHINE_SPECIFIC, RECORD_NAME, "cluster.pem", "broker.*")
        )
        return is_own or path in self._never

    def files_in(self, root: Path, skipping: Collection[Path] = ()) -> Iterator[Path]:
        """Yield all but folders, in order. A SQLite file stands for its journal too. Links are not followed."""
        if root in skipping or self.is_reserved(root) or unnamed_files.is_draft(root) or _is_companion(root):
            return
        if root.is_dir() and not root.is_symlink():
            for entry in sorted(root.iterdir()):
                yield from self.files_in(entry, skipping)
        elif os.path.lexists(root):
            yield root

    def unclaimed(self) -> Iterator[Path]:
        """Yield the files of the `state` folder that no area has, other than secrets, caches and backups."""
        skipping = {*self.areas.values(), *self._not_stored}
        for entry in sorted(self.state.iterdir()) if self.state.is_dir() else ():
            if not any(fnmatch(entry.name, pattern) for pattern in _PRIVATE):
                yield from (path for path in self.files_in(entry, skipping) if not _is_a_store(path))

    def _named_in(self, settings: Any) -> Iterator[Path]:
        """Yield each text in the settings as a path. Those that exist are such things as a target's own database."""
        if isinstance(settings, str):
            with suppress(OSError, ValueError):
                yield self._rulebook.path(settings).resolve()
        elif isinstance(settings, Mapping | list | tuple):
            for each in settings.values() if isinstance(settings, Mapping) else settings:
                yield from self._named_in(each)


def is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER


def _is_companion(path: Path) -> bool:
    return path.name.endswith(SQLITE_COMPANIONS) and path.with_name(path.name.rpartition("-")[0] or "-").is_file()


def _is_a_store(path: Path) -> bool:
    """Whether this is an earlier backup, or a store that has been moved."""
    with suppress(OSError, sqlite3.Error):
        if path.is_file() and is_sqlite(path):
            with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
                return bool(database.execute("SELECT store_id, halts FROM head").fetchone())
    return False
