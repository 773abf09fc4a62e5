"""What the store records about the installation around it: its keys, and where its other data is kept."""

from sqlalchemy import Connection, select

from reachd_controller.base.keys import COST_OF_LOSS
from reachd_controller.store.tables import facts

STORAGE = "storage"
"""The place of the blobs and snapshots."""
HOLDS_NOTES = "holds notes"
"""This is set once notes are kept in the store. They then stay there, whatever the configuration says."""


def get(connection: Connection, name: str) -> str | None:
    value: str | None = connection.scalar(select(facts.c.value).where(facts.c.name == name))
    return value


def put(connection: Connection, name: str, value: str) -> None:
    connection.execute(facts.delete().where(facts.c.name == name))
    connection.execute(facts.insert().values(name=name, value=value))


def key_fingerprints(connection: Connection) -> dict[str, str]:
    """Return the fingerprint of each key that has one. It is recorded under the key's name."""
    return dict(connection.execute(select(facts).where(facts.c.name.in_(COST_OF_LOSS))).all())
