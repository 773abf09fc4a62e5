"""Records which controllers are alive, and the assignments that they hold."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, select

from reachd_controller.store.batch import Batch
from reachd_controller.store.tables import owners, posts


class Member(NamedTuple):
    """A controller that uses the store."""

    id: str
    address: str = ""
    """The address at which the other controllers reach it."""
    cluster: str = ""
    """The fingerprints of its keys and the place of its storage, on which all controllers must agree."""


def alive(connection: Connection, now_us: int) -> list[Member]:
    """Return the controllers whose heartbeats have not expired."""
    query = select(owners.c.id, owners.c.address, owners.c.cluster).where(owners.c.expires_us >= now_us)
    return [Member(*row) for row in connection.execute(query.order_by(owners.c.id))]


def renew(batch: Batch, member: Member, ttl_s: float) -> None:
    """Renew a controller's heartbeat, and declare dead every controller whose heartbeat has expired."""
    connection, expires_us = batch.connection, batch.now_us + round(ttl_s * 1e6)
    if not connection.execute(owners.update().where(owners.c.id == member.id).values(expires_us=expires_us)).rowcount:
        connection.execute(owners.insert().values(expires_us=expires_us, **member._asdict()))
    for dead in connection.scalars(select(owners.c.id).where(owners.c.expires_us < batch.now_us)).all():
        remove(batch, dead)
        batch.record("controller.lost", {"controller": dead, "by": member.id})


def remove(batch: Batch, owner: str) -> None:
    """Delete a controller's row, and release its assignments."""
    batch.connection.execute(owners.delete().where(owners.c.id == owner))
    batch.connection.execute(posts.delete().where(posts.c.owner == owner))


def is_member(batch: Batch, owner: str, ttl_s: float) -> bool:
    """Return whether the controller has not been declared dead. This also calls `extend_after_outage`."""
    return owner in extend_after_outage(batch, ttl_s)


def extend_after_outage(batch: Batch, ttl_s: float) -> Collection[str]:
    """Give every controller a new `ttl_s` if none has renewed for half of that, as after an outage of the store.

    Returns the ids of the controllers that have not been declared dead.
    """
    ttl_us = round(ttl_s * 1e6)
    expiries = dict(batch.connection.execute(select(owners.c.id, owners.c.expires_us)).all())
    if expiries and max(expiries.values()) < batch.now_us + ttl_us // 2:
        batch.connection.execute(owners.update().values(expires_us=batch.now_us + ttl_us))
    return expiries.keys()


def holder(batch: Batch, assignment: str, candidate: str | None) -> str | None:
    """Return the controller that holds an assignment. If it is vacant, give it to `candidate` first."""
    found: str | None = batch.connection.scalar(select(posts.c.owner).where(posts.c.name == assignment))
    if not found and candidate:
        batch.connection.execute(posts.insert().values(name=assignment, owner=candidate))
    return found or candidate
