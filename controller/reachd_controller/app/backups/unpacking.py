"""The second step of a restore: writes out the files that a restored store holds, and finds what is still missing."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import structlog
from sqlalchemy import Connection, select

from reachd_controller.app.backups import archive, keys, marking, objects, relocation, unnamed_files
from reachd_controller.app.backups.inventory import SQLITE_COMPANIONS, UNCLAIMED, Inventory
from reachd_controller.app.backups.keys import Key
from reachd_controller.app.backups.scratch_database import SQLITE_HEADER
from reachd_controller.base.errors import SetupError
from reachd_controller.core.blobs.storages import BLOBS, SNAPSHOTS, location
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.model.task import State
from reachd_controller.store import facts
from reachd_controller.store.database import Database, DatabaseError, is_missing
from reachd_controller.store.opening import open_database
from reachd_controller.store.tables import tasks

_MAX_NAMED = 10
_SQLITE_HEADER_BYTES = 100
_log = structlog.get_logger()


@dataclass
class Outcome:
    """What a restore found when it wrote out the files."""

    kept: list[str] = field(default_factory=list)
    """The files that were there already, differ from the backup's, and were left as they are."""
    keys: list[Key] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """A sentence for each key, and each part of the users' files, that the restored installation needs and lacks."""


def finish_restore(rulebook: Rulebook) -> None:
    """Write out the files of a backup that was copied into the store's place, or whose restore was interrupted."""
    with _opened(rulebook) as database:
        if database and _ask(database, archive.has_files):
            unpack(database, rulebook)


def prepare_to_serve(rulebook: Rulebook) -> None:
    """Complete any restore, and raise `SetupError` if a change of `storage` would leave something behind."""
    _finish_and_report(rulebook)
    relocation.require_nothing_left_behind(rulebook)
    with _opened(rulebook, may_create=True) as database:
        if database and not _ask(database, partial(relocation.is_recorded, rulebook=rulebook)):
            with database.writing() as connection:
                relocation.record(connection, rulebook)


def _finish_and_report(rulebook: Rulebook) -> None:
    """Do as `finish_restore` does. Before the first start on a restored store, also report what is missing."""
    with _opened(rulebook) as database:
        if not database or not (_ask(database, archive.has_files) or _ask(database, marking.awaits_first_start)):
            return
        outcome = unpack(database, rulebook)
        for sentence in outcome.missing:
            _log.warning("the restore is incomplete", cause=sentence)
        if outcome.kept:
            _log.warning("the restore kept files that differ from the backup's", files=some_of(outcome.kept))
        with database.writing_without_timeout() as connection:
            archive.drop_manifest(connection)
            if outcome.missing:
                marking.note_incomplete(connection, rulebook)


@contextmanager
def _opened(rulebook: Rulebook, *, may_create: bool = False) -> Iterator[Database | None]:
    if is_missing(rulebook.store) and not may_create:
        yield None
        return
    with closing(open_database(rulebook.store)) as database:
        try:
            yield database
        except DatabaseError as fault:
            raise SetupError(f"Cannot use the store {database}: {fault}.") from None


def _ask(database: Database, query: Callable[[Connection], bool]) -> bool:
    with database.reading() as connection:
        return query(connection)


def unpack(database: Database, rulebook: Rulebook) -> Outcome:
    """Write out any files that the store holds, and then drop them from it. This can be repeated after a crash.

    The manifest stays until a controller first starts, because the keys may be put in place only after this.
    """
    outcome = Outcome()
    try:
        inventory = Inventory(rulebook)
        with database.writing_without_timeout() as connection:
            manifest, had_files = archive.manifest(connection), archive.has_files(connection)
            if manifest and had_files:
                outcome.kept = _write_files(connection, manifest, inventory, rulebook)
                relocation.record(connection, rulebook)
                for name, fingerprint in manifest.keys.items() if rulebook.config.keys else ():
                    facts.put(connection, name, facts.get(connection, name) or fingerprint)
                archive.drop_files(connection)
            outcome.keys = keys.check(connection, rulebook, manifest.keys if manifest else {})
            outcome.missing = [sentence for key in outcome.keys if (sentence := keys.problem(key))]
            outcome.missing += _missing_objects(connection, rulebook)
            outcome.missing += _missing_files(connection, manifest, inventory)
            note_files = []
            if rulebook.config.has_local_state:  # The controllers will not see this folder.
                note_files = relocation.import_notes(connection, rulebook)
                facts.put(connection, facts.HOLDS_NOTES, "yes")
        remove_files(note_files)
    except (OSError, DatabaseError, sqlite3.Error) as error:
        raise SetupError(
            f"The store has been restored, but its files cannot be written out: {cause(error)}. "
            "They are safe in the store. Correct that, and the controller will write them when it starts."
        ) from None
    if had_files:
        with suppress(DatabaseError):  # If there is no room to compact it, the store uses that space again as it grows.
            database.compact()
    return outcome


def destinations(connection: Connection, manifest: archive.Manifest, inventory: Inventory) -> dict[Path, archive.File]:
    """Return where each file belongs. Raises `SetupError` if one would lie outside its area, or replace a key."""
    found = {}
    for file in archive.files(connection):
        root = _root(file.area, manifest, inventory)
        path = Path(os.path.normpath(root / file.path))
        if not path.is_relative_to(root) or inventory.is_reserved(path):
            raise archive.Damaged(f"it would write {file.path!r} of {file.area} to {path}")
        found[path] = file
    return found


def _root(area: str, manifest: archive.Manifest, inventory: Inventory) -> Path:
    if area in inventory.areas:
        return inventory.areas[area]
    if area not in manifest.areas:
        raise archive.Damaged(f"its manifest does not list {area}")
    root = Path(os.path.normpath(inventory.state / manifest.areas[area]))
    if not (root.is_relative_to(inventory.state) or root in inventory.areas.values()):
        raise SetupError(
            f"The backup has the files of {area}, which were in {root}, outside the `state` folder. "
            "Configure the target that kept them there, so that the restore may write to that folder."
        )
    return root


def _write_files(
    connection: Connection, manifest: archive.Manifest, inventory: Inventory, rulebook: Rulebook
) -> list[str]:
    wanted, kept = destinations(connection, manifest, inventory), []
    for folder in {path.parent for path in wanted}:
        _make_folder(folder)
        unnamed_files.sweep(folder)
    with closing(objects.BlockingStorage(rulebook, connection)) as storage:
        for path, file in wanted.items():
            # A blob or a snapshot never changes, so a file of that name with other content is a damaged copy.
            may_replace = manifest.replace or file.area in objects.AREAS
            if os.path.lexists(path) and not may_replace:
                kept += [] if _has_content(path, archive.pieces(connection, file)) else [str(path)]
                continue
            with unnamed_files.publishing(path, replace=True) as content:
                content.writelines(archive.pieces(connection, file))
                remove_companions(path)
            if file.area in objects.AREAS:
                storage.put(file.area, path)
    if manifest.replace:
        for area in manifest.areas.keys() & inventory.areas.keys() - {UNCLAIMED}:
            others = set(inventory.areas.values()) - {inventory.areas[area]}
            for path in set(inventory.files_in(inventory.areas[area], others)) - wanted.keys():
                if path.is_file() and not path.is_symlink():  # A backup holds nothing else.
                    remove_companions(path)
                    path.unlink()
    return kept


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700)
        unnamed_files.sync_folder(folder.parent)


def remove_files(paths: list[Path]) -> None:
    for path in paths:
        remove_companions(path)
        path.unlink(missing_ok=True)


def remove_companions(path: Path) -> None:
    """Remove a SQLite file's journals, which SQLite would otherwise apply to the file that takes its place."""
    for suffix in SQLITE_COMPANIONS:
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _has_content(path: Path, pieces: Iterator[bytes]) -> bool:
    """Compare a file with the backup's. A SQLite file's header is left out, since a copy has counters of its own."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        for number, piece in enumerate(pieces):
            start = _SQLITE_HEADER_BYTES if number == 0 and piece.startswith(SQLITE_HEADER) else 0
            if file.read(len(piece))[start:] != piece[start:]:
                return False
        return not file.read(1)


def _missing_objects(connection: Connection, rulebook: Rulebook) -> Iterator[str]:
    try:
        with closing(objects.BlockingStorage(rulebook, connection)) as storage:
            missing = storage.missing(objects.listed(connection))
    except OSError as error:  # An outage of the storage must not keep a controller from starting.
        yield f"The blobs and snapshots in {location(rulebook)} could not be checked: {cause(error)}."
        return
    for area, kind, until_then in (
        (SNAPSHOTS, "Snapshots", "They are not listed"),
        (BLOBS, "Blobs", "Their tasks cannot be read"),
    ):
        if lost := [each.path for each in missing if each.area == area]:
            place = location(rulebook) if rulebook.config.storage.s3 else rulebook.state.resolve() / area
            yield (
                f"{kind} that are neither in the backup nor in {place}: {some_of(lost)}. "
                f"{until_then} until you copy their files there."
            )


def _missing_files(connection: Connection, manifest: archive.Manifest | None, inventory: Inventory) -> Iterator[str]:
    if manifest is None:
        used = set(connection.scalars(select(tasks.c.target).where(tasks.c.state == State.SUCCEEDED).distinct()))
        for area, root in inventory.areas.items():
            adapter, _, target = area.partition("/")
            if target in used and not any(inventory.files_in(root)):
                yield (
                    f"What {adapter} stored for {target} is neither in the backup nor in {root}. "
                    f"Copy that folder from the old installation, or {target} starts empty."
                )


def some_of(names: list[str]) -> str:
    """Join the first few names, and say how many more there are."""
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def cause(error: OSError | DatabaseError | sqlite3.Error) -> str:
    """Describe an error in a phrase, for use within a sentence."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror} ({error.filename})" if error.filename else error.strerror
    return str(error)
