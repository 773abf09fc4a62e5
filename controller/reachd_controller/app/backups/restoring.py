"""The first step of a restore: checks a copy of the backup, and puts it in the store's place in one atomic step."""

import os
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from reachd_controller.app.backups import archive, lock, marking, objects, unnamed_files, unpacking
from reachd_controller.app.backups.inventory import Inventory
from reachd_controller.app.backups.moving import IN_USE, require_postgres
from reachd_controller.app.backups.scratch_database import Scratch
from reachd_controller.app.features import loader
from reachd_controller.base.clock import wall_clock_us
from reachd_controller.base.errors import SetupError, StoreOpenError
from reachd_controller.core.blobs.storages import location
from reachd_controller.core.loading import load_config
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.store import copying, owners
from reachd_controller.store.database import DatabaseError, StoreLocation, is_missing
from reachd_controller.store.opening import bring_up_to_date, open_database
from reachd_controller.store.verification import verify_chain
from reachd_edge.platforms import FULL_SYNC_PRAGMA

STANDARD_INPUT = Path("-")
_OCCUPIED = (
    "The store {} is in use already; nothing was changed. "
    "To discard all that it holds, run `reach restore` with --replace."
)


def restore(config_path: Path, backup: Path, *, replacing: bool = False, url: str | None = None) -> dict[str, Any]:
    """Restore a backup to the configured store, or to the PostgreSQL database at `url`, and to the `state` folder.

    Without `replacing`, the store must be empty, and files that are there already are kept.
    """
    config = load_config(config_path)
    state, configured = (config_path.parent / config.state_folder).absolute(), config.store_from(config_path.parent)
    if url is not None:
        require_postgres(url)
    if backup != STANDARD_INPUT and not backup.is_file():
        raise SetupError(f"There is no backup at {backup}.")
    place = url or (configured.resolve() if isinstance(configured, Path) else configured)
    with lock.for_restoring(state):
        if _has_live_controller(configured):
            raise SetupError(IN_USE.format(f"the store that {config_path} names"))
        try:
            if isinstance(place, Path):
                _require_free(place, backup, replacing)
            with _copy_of(backup, place.parent if isinstance(place, Path) else state) as scratch:
                with scratch.writing() as copy:
                    rulebook = loader.load(config_path, with_policy=False, stored=loader.read_declarations(copy))
                    restored = _check(copy, rulebook, replacing)
                if isinstance(place, Path):
                    _replace_file(scratch, place)
                else:
                    _replace_rows(scratch, place, replacing)
        except (OSError, DatabaseError) as error:
            raise SetupError(f"Cannot restore {backup}: {unpacking.cause(error)}.") from None
        with closing(open_database(place)) as database:
            return {"store": str(database), **restored, **asdict(unpacking.unpack(database, rulebook))}


def _has_live_controller(place: StoreLocation) -> bool:
    """Look for a heartbeat, since a controller of version 0.1.0 takes no lock. The store may well be lost."""
    if is_missing(place):
        return False
    if isinstance(place, Path):  # It is not opened as a store, because that would migrate it.
        with suppress(sqlite3.Error), closing(sqlite3.connect(place)) as file:
            return bool(file.execute("SELECT 1 FROM owners WHERE expires_us >= ?", [wall_clock_us()]).fetchone())
        return False
    with (
        suppress(StoreOpenError, DatabaseError),
        closing(open_database(place)) as database,
        database.reading() as connection,
    ):
        return bool(owners.alive(connection, wall_clock_us()))
    return False


def _require_free(store: Path, backup: Path, replacing: bool) -> None:
    """Raise `SetupError` unless this SQLite store may be replaced. One that cannot be read counts as in use."""
    store.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not store.exists():
        return
    if backup != STANDARD_INPUT and store.samefile(backup):
        raise SetupError(f"{backup} is the store itself. Start the controller, which completes the restore.")
    if not replacing and store.stat().st_size:
        with suppress(sqlite3.Error), closing(sqlite3.connect(store)) as file:
            if not file.execute("SELECT 1 FROM audit").fetchone():
                return
        raise SetupError(_OCCUPIED.format(store))


@contextmanager
def _copy_of(backup: Path, folder: Path) -> Iterator[Scratch]:
    """Yield a migrated copy, so that the backup itself is never changed."""
    refusal = SetupError(f"{backup} is not a backup, or is damaged. Only `reach backup` makes one that is safe.")
    log = Path(f"{backup}-wal")
    if log.exists() and log.stat().st_size:  # It is a store that is open, or whose controller crashed.
        raise refusal
    unnamed_files.sweep(folder)
    with ExitStack() as stack:
        content = sys.stdin.buffer if backup == STANDARD_INPUT else stack.enter_context(backup.open("rb"))
        try:
            scratch = stack.enter_context(closing(Scratch(folder, content)))
            is_intact = scratch.driver.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
            is_a_store = is_intact and scratch.driver.execute("SELECT 1 FROM head, alembic_version").fetchone()
        except sqlite3.Error:
            raise refusal from None
        if not is_a_store:
            raise refusal
        bring_up_to_date(scratch)
        with scratch.reading() as copy:
            if not marking.is_backup(copy):
                raise refusal
        yield scratch


def _check(copy: Connection, rulebook: Rulebook, replacing: bool) -> dict[str, Any]:
    """Find every fault that can be found before anything is changed. Return a description of the backup."""
    if not (verdict := verify_chain(copy))["ok"]:
        raise SetupError(f"Nothing was restored, because the backup's audit chain is broken. {verdict['problem']}")
    if not archive.has_files(copy):  # It may be a restored store, whose files have been written out.
        archive.drop_manifest(copy)
    if manifest := archive.manifest(copy):
        _verify_files(copy)
        if rulebook.config.storage.s3:
            _require_free_bucket(copy, rulebook, replacing)
        _require_room(unpacking.destinations(copy, manifest, Inventory(rulebook)))
        archive.set_manifest(copy, manifest.model_copy(update={"replace": replacing}))
    files = archive.counts(copy) if manifest else None
    return {"rows": copying.count_rows(copy), "chain": verdict, "files": files}


def _verify_files(copy: Connection) -> None:
    """Check each file against its checksum, and each blob and snapshot also against the digest that the store has."""
    listed = {(each.area, each.path): each for each in objects.listed(copy)}
    for file in archive.files(copy):
        wanted = listed.get((file.area, file.path))
        digest = wanted.new_digest() if wanted else None
        for piece in archive.pieces(copy, file):
            if digest:
                digest.update(piece)
        if wanted and digest and digest.hexdigest() != wanted.digest:
            raise archive.Damaged(f"{file.path} of {file.area} does not match its digest in the store")


def _require_free_bucket(copy: Connection, rulebook: Rulebook, replacing: bool) -> None:
    """Raise `SetupError` if the bucket has objects of this store that the backup lacks, unless `replacing`.

    The restored controller would erase, as orphans, the newer objects of an original that is still in service.
    """
    with closing(objects.BlockingStorage(rulebook, copy)) as storage:
        others = storage.sizes().keys() - {(file.area, Path(file.path).name) for file in archive.files(copy)}
    if others and not replacing:
        raise SetupError(
            f"Nothing was restored, because {location(rulebook)} has blobs or snapshots of this store that the backup "
            "lacks. If the original is still in service, give this copy another `storage.prefix`. "
            "To discard them, run `reach restore` with --replace."
        )


def _require_room(destinations: dict[Path, archive.File]) -> None:
    needed: dict[int, tuple[Path, int]] = {}
    for path, file in destinations.items():
        folder = next(each for each in path.parents if each.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)) or path.is_dir():
            raise SetupError(f"Nothing was restored, because {path} cannot be written.")
        device = folder.stat().st_dev
        needed[device] = folder, needed.get(device, (folder, 0))[1] + (0 if path.exists() else file.size_bytes)
    for folder, size_bytes in needed.values():
        if shutil.disk_usage(folder).free < size_bytes:
            raise SetupError(f"Nothing was restored, because {folder} has no room for {size_bytes:,} bytes of files.")


def _replace_file(scratch: Scratch, store: Path) -> None:
    with unnamed_files.publishing(store, replace=True) as file:
        scratch.move_into(file)
        if store.exists():  # If this is killed before the new file is in place, the old one must be whole.
            with suppress(sqlite3.Error), closing(sqlite3.connect(store)) as old:
                old.execute(FULL_SYNC_PRAGMA)
                old.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        unpacking.remove_companions(store)


def _replace_rows(scratch: Scratch, url: str, replacing: bool) -> None:
    with (
        closing(open_database(url)) as database,
        scratch.reading() as copy,
        database.writing_without_timeout() as store,
    ):
        if owners.alive(store, wall_clock_us()):
            raise SetupError(IN_USE.format(database))
        if copying.is_in_use(store) and not replacing:
            raise SetupError(_OCCUPIED.format(database))
        copying.delete_rows(store)
        copying.copy_rows(copy, store)
        archive.copy(copy, store)
