"""Empties the `state` folder of all that must last, so that controllers need no longer share it.

Keys go to the `keys` folder, blobs and snapshots to the bucket, and notes and spooled stops to the store. No controller
starts until the one commit at the end, and until then the folder stays whole, so the old settings still work.
"""

import os
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from reachd_controller.app.backups import keys, lock, objects, relocation, unpacking
from reachd_controller.app.backups.moving import IN_USE
from reachd_controller.app.features import loader
from reachd_controller.base.clock import wall_clock_us
from reachd_controller.base.errors import SetupError
from reachd_controller.base.keys import COST_OF_LOSS, KeyFile, fingerprint
from reachd_controller.cluster import certificate
from reachd_controller.core.admin_actions import LOCAL
from reachd_controller.core.blobs.storages import STATE_FOLDER, location
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.features.devices import stop_log
from reachd_controller.features.devices.stop_spool import StopSpool
from reachd_controller.store import facts, owners
from reachd_controller.store.batch import Batch
from reachd_controller.store.database import DatabaseError
from reachd_controller.store.opening import open_database
from reachd_edge.files.private import write_private


def move(config_path: Path) -> dict[str, Any]:
    """Move the folder's content to the places that the configuration names. This can be repeated."""
    rulebook = loader.load(config_path, with_policy=False)
    if not rulebook.config.has_local_state:
        raise SetupError(f"First set `keys` and `storage.s3` in {config_path}, with PostgreSQL as its `store`.")
    with ExitStack() as stack:
        stack.enter_context(lock.for_restoring(rulebook.state))
        database = stack.enter_context(closing(open_database(rulebook.store)))
        try:
            spools = [stack.enter_context(closing(StopSpool(path))) for path in rulebook.state.glob("stops*.spool")]
            with database.writing_without_timeout() as connection:
                if owners.alive(connection, wall_clock_us()):
                    raise SetupError(IN_USE.format(database))
                if not (spools or facts.get(connection, facts.HOLDS_NOTES)):  # Every controller makes a spool.
                    raise SetupError(
                        f"No controller has served from {rulebook.state}. Run this where the `state` folder is. "
                        "If that is lost, restore a backup."
                    )
                _copy_keys(connection, rulebook)
                uploaded, missing = _upload_objects(connection, rulebook)
                note_files = relocation.import_notes(connection, rulebook)
                relocation.record(connection, rulebook)
                batch = Batch(connection, wall_clock_us(), (), ())
                for spool in spools:
                    stop_log.record_spooled(batch, spool)
                batch.record("state.moved", {"storage": location(rulebook)}, caller=LOCAL)
                batch.flush(set())
            for spool in spools:
                spool.write([])
            unpacking.remove_files([*note_files, *uploaded])  # A purge would not reach these copies.
        except (OSError, DatabaseError, sqlite3.Error) as error:
            raise SetupError(
                f"Cannot move {rulebook.state}: {unpacking.cause(error)}. Correct that, and repeat."
            ) from None
    places = {"keys": str(rulebook.keys), "storage": location(rulebook), "store": str(database)}
    return places | {"objects": len(uploaded), "note_files": len(note_files), "missing": missing}


def _copy_keys(connection: Connection, rulebook: Rulebook) -> None:
    """Put each key in the `keys` folder, unless it is there, and record its fingerprint."""
    for name in COST_OF_LOSS:
        old, new = rulebook.key_in_state(name), rulebook.key(name)
        if old.path.exists() and not new.expected:
            new = new._replace(expected=fingerprint(old.load()))
        if not new.path.exists() and (old.path.exists() or keys.is_in_use(connection, name)):
            write_private(new.path, old._replace(expected=new.expected).load().secret, replace=False)
        if not new.path.exists():  # It has never been used.
            new = KeyFile(name, new.path, may_create=True)
        facts.put(connection, name, fingerprint(new.load()))
    certificate.load(rulebook.keys, may_create=True)


def _upload_objects(connection: Connection, rulebook: Rulebook) -> tuple[list[Path], list[str]]:
    """Upload what the bucket lacks. Return the files that it now has, and the names of what is in neither place."""
    listed, state = objects.listed(connection), rulebook.state
    with closing(objects.BlockingStorage(rulebook, connection)) as storage:
        for each in storage.missing(listed):
            if (path := state / each.area / each.path).is_file():
                # Storing a draft deletes it, so a second link keeps the file until the commit.
                os.link(path, kept := path.with_name(f".{path.name}.{os.urandom(4).hex()}"))
                try:
                    storage.put(each.area, path)
                finally:
                    kept.replace(path)
                    kept.unlink(missing_ok=True)
        missing = storage.missing(listed)
    if missing and (before := relocation.recorded(connection, rulebook)) not in (STATE_FOLDER, location(rulebook)):
        raise SetupError(f"The blobs and snapshots are in {before}. Keep that as `storage` until the state has moved.")
    paths = (state / each.area / each.path for each in set(listed).difference(missing))
    return [path for path in paths if path.exists()], [f"{each.area}/{each.path}" for each in missing]
