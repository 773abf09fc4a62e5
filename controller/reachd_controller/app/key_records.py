"""Keeps a key from being replaced unnoticed. The store records the fingerprint of each key that is guarded.

`secrets.key` is always guarded, since data is lost with it. The others are guarded from the time that they are given
as `keys`, since no shared folder then makes them the same at every controller.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import structlog
from sqlalchemy import Connection

from reachd_controller.app.backups.keys import is_in_use
from reachd_controller.app.backups.moving import IN_USE
from reachd_controller.base.clock import wall_clock_us
from reachd_controller.base.errors import SetupError, StoreOpenError
from reachd_controller.base.keys import CONTROLLER, COST_OF_LOSS, SECRETS, KeyFile, create_key, fingerprint
from reachd_controller.core.admin_actions import LOCAL
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.store import facts, owners
from reachd_controller.store.batch import Batch
from reachd_controller.store.database import Database, DatabaseError
from reachd_controller.store.opening import open_database

_log = structlog.get_logger()


def prepare(rulebook: Rulebook) -> Rulebook:
    """Check the keys before a start, and return the rulebook with their fingerprints. Raises `SetupError`."""
    with _opened(rulebook) as database:
        with database.reading(slow=True) as connection:
            recorded, found = facts.key_fingerprints(connection), _check(connection, rulebook)
        if found != recorded:
            with database.writing_without_timeout() as connection:  # Another controller may be starting too.
                found = _check(connection, rulebook)
                for name, value in found.items():
                    facts.put(connection, name, value)
    return replace(rulebook, key_fingerprints=found)


def _check(connection: Connection, rulebook: Rulebook) -> dict[str, str]:
    """Return the fingerprints that the store must have."""
    rulebook = replace(rulebook, key_fingerprints=(recorded := facts.key_fingerprints(connection)))
    if rulebook.config.keys or CONTROLLER in recorded:
        return {name: _check_given(rulebook, rulebook.key(name)) for name in COST_OF_LOSS}
    key = rulebook.key(SECRETS)
    try:
        return {SECRETS: fingerprint(key.load())}
    except SetupError as fault:
        if recorded and rulebook.config.is_on_postgres and owners.alive(connection, wall_clock_us()):
            raise SetupError(
                f"{key.path} is not the key that the running controllers have. Give every controller the same `keys` "
                "and `storage.s3`, or else one `state` folder that they all share."
            ) from None
        if not is_in_use(connection, SECRETS):  # Nothing is lost with the earlier key.
            with suppress(SetupError):
                return {SECRETS: fingerprint(key._replace(expected=None, may_create=True).load())}
        # The controller starts all the same, because a stop needs no secret.
        _log.error("stored secrets and `env` cannot be used", cause=str(fault))
        return recorded


def _check_given(rulebook: Rulebook, key: KeyFile) -> str:
    earlier = rulebook.key_in_state(key.name)
    if key.expected or not earlier.path.exists():
        if not (key.expected or key.path.exists()):
            raise SetupError(f"{key.path} is missing. `reach keys create FOLDER` makes the keys of a new installation.")
        return fingerprint(key.load())
    if not key.path.exists() or fingerprint(key.load()) != fingerprint(earlier.load()):
        raise SetupError(f"{key.path} must be a copy of {earlier.path}, which has been in use. Copy it there.")
    return fingerprint(key.load())


def accept(rulebook: Rulebook, name: str) -> Path:
    """Record the key that is now in place, or a new one if there is none, and return its path. Raises `SetupError`."""
    if name not in COST_OF_LOSS:
        raise SetupError(f"There is no key {name}. The keys are {', '.join(COST_OF_LOSS)}.")
    with _opened(rulebook) as database, database.writing_without_timeout() as connection:
        if owners.alive(connection, wall_clock_us()):
            raise SetupError(IN_USE.format(database))
        key = rulebook.key(name)
        found = fingerprint(key._replace(expected=None, may_create=True).load())
        if not key.may_create:
            facts.put(connection, name, found)
        batch = Batch(connection, wall_clock_us(), (), ())
        batch.record("key.accepted", {"name": name}, caller=LOCAL)
        batch.flush(set())
    return key.path


def create(folder: Path) -> list[Path]:
    """Write each key that the folder lacks, and return the paths of the new ones. Raises `SetupError`."""
    from reachd_controller.cluster import certificate  # Its libraries are large.

    missing = [folder / name for name in (*COST_OF_LOSS, certificate.FILE_NAME) if not (folder / name).exists()]
    certificate.load(folder, may_create=True)
    for path in missing:
        try:
            create_key(path)
        except OSError as error:
            raise SetupError(f"Cannot write {path}: {error.strerror}.") from None
    return missing


@contextmanager
def _opened(rulebook: Rulebook) -> Iterator[Database]:
    with closing(open_database(rulebook.store)) as database:
        try:
            yield database
        except DatabaseError as fault:
            raise StoreOpenError(f"Cannot use the store {database}: {fault}.") from None
