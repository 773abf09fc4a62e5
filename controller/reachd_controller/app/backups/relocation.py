"""Keeps a change of the settings from leaving blobs, snapshots and notes behind.

The store records the storage that was last served from. Earlier versions recorded it in a file of the `state` folder.
With neither, it was the folder itself.
"""

from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, select

from reachd_controller.app.backups import objects
from reachd_controller.base.errors import SetupError
from reachd_controller.config.adapters import NOTES, with_removed
from reachd_controller.core.blobs.storages import STATE_FOLDER, location
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.store import facts
from reachd_controller.store.database import DatabaseError, is_missing
from reachd_controller.store.opening import open_database
from reachd_controller.store.tables import audit

RECORD_NAME = "storage-location"


def require_nothing_left_behind(rulebook: Rulebook) -> None:
    """Raise `SetupError` if the settings have changed, and something that the store lists is not where they say."""
    if is_missing(rulebook.store):
        return
    with closing(open_database(rulebook.store)) as database:
        try:
            with database.reading(slow=True) as connection:
                _require_state_moved(connection, rulebook)
                _require_objects_moved(connection, rulebook)
        except DatabaseError as fault:
            raise SetupError(f"Cannot use the store {database}: {fault}.") from None


def _require_state_moved(connection: Connection, rulebook: Rulebook) -> None:
    a_start = select(audit.c.seq).where(audit.c.event == "controller.started").limit(1)
    if _awaits_notes(connection, rulebook) and connection.scalar(a_start):
        raise SetupError(
            "With `keys` and `storage.s3`, no `state` folder is shared, but this store has been served from one. "
            "Stop every controller, and run `reach move-state` where that folder is."
        )


def _awaits_notes(connection: Connection, rulebook: Rulebook) -> bool:
    return rulebook.config.has_local_state and not facts.get(connection, facts.HOLDS_NOTES)


def _require_objects_moved(connection: Connection, rulebook: Rulebook) -> None:
    before, now = recorded(connection, rulebook), location(rulebook)
    if before == now:
        return
    try:
        with closing(objects.BlockingStorage(rulebook, connection)) as storage:
            missing = storage.missing(objects.listed(connection))
    except OSError as error:
        raise SetupError(f"`storage` has changed from {before} to {now}, which cannot be checked: {error}.") from None
    if missing:
        raise SetupError(
            f"`storage` has changed from {before} to {now}, which lacks {len(missing):,} of the blobs and snapshots. "
            "To move them, put the old setting back, run `reach backup`, change the setting, "
            "and run `reach restore --replace`."
        )


def is_recorded(connection: Connection, rulebook: Rulebook) -> bool:
    """Return whether `record` would change nothing."""
    is_current = (facts.get(connection, facts.STORAGE) or STATE_FOLDER) == location(rulebook)
    return (
        is_current and recorded(connection, rulebook) == location(rulebook) and not _awaits_notes(connection, rulebook)
    )


def record(connection: Connection, rulebook: Rulebook) -> None:
    """Note that the configured places are now the ones in use."""
    facts.put(connection, facts.STORAGE, location(rulebook))
    if rulebook.config.has_local_state:
        facts.put(connection, facts.HOLDS_NOTES, "yes")


def recorded(connection: Connection, rulebook: Rulebook) -> str:
    """Name the storage that was last served from."""
    try:
        return facts.get(connection, facts.STORAGE) or (rulebook.state / RECORD_NAME).read_text(errors="replace")
    except FileNotFoundError:
        return STATE_FOLDER
    except OSError as error:
        raise SetupError(f"Cannot read {rulebook.state / RECORD_NAME}: {error.strerror}.") from None


def import_notes(connection: Connection, rulebook: Rulebook) -> list[Path]:
    """Copy the notes from their files into the store, and return the files. Delete those after the commit.

    Raises `OSError` and `sqlite3.Error`.
    """
    if not (setup := with_removed(rulebook.adapters, rulebook.state).get(NOTES)):
        return []
    from reachd_controller.features.services import note_queries  # It loads the adapter, which few installations use.

    return note_queries.import_files(connection, setup.kind.stored_paths(setup.settings, rulebook.state) or {})
