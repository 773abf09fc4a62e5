"""Checks the keys that no backup holds. A backup has their fingerprints, by which a restore recognises them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict

from sqlalchemy import Connection, literal, select, union_all

from reachd_controller.base.errors import SetupError
from reachd_controller.base.keys import AUDIT, CONTROLLER, COST_OF_LOSS, SECRETS, KeyFile, fingerprint
from reachd_controller.core.env_values import ENCRYPTED_MARK
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.features.audit.checkpoints import EVENT as CHECKPOINT
from reachd_controller.features.secrets import sealed
from reachd_controller.store.tables import audit, edges, payloads, schedules, secrets, triggers
from reachd_edge.protocol.signing import Signer

_PURPOSES = {
    CONTROLLER: "signs commands to edges",
    SECRETS: "protects stored secrets and the `env` of runs",
    AUDIT: "signs the audit log's checkpoints",
}
Status = Literal["present", "unverified", "missing", "different"]


class Key(TypedDict):
    """A key that the installation needs, and whether the right one is in place."""

    name: str
    path: str
    purpose: str
    status: Status
    """A key is `unverified` if it is there, and the backup cannot tell whether it is the right one."""


def paths(rulebook: Rulebook) -> dict[str, Path]:
    return {name: rulebook.key(name).path for name in COST_OF_LOSS}


def fingerprints(rulebook: Rulebook) -> dict[str, str]:
    return {name: fingerprint(key) for name, path in paths(rulebook).items() if (key := _read(path))}


def check(connection: Connection, rulebook: Rulebook, expected: Mapping[str, str]) -> list[Key]:
    """Return the status of each key that has a fingerprint in `expected`, or that the store shows to be in use."""
    found: list[Key] = []
    for name, path in paths(rulebook).items():
        # Every installation makes `secrets.key` at its first start, so a fingerprint does not show that it is needed.
        is_expected = name in expected and (name != SECRETS or path.exists())
        if is_expected or is_in_use(connection, name):
            status: Status
            if not (key := _read(path)):
                status = "different" if path.exists() else "missing"
            elif name in expected:
                status = "present" if fingerprint(key) == expected[name] else "different"
            else:
                status = _compare_with_store(connection, name, key)
            found.append({"name": name, "path": str(path), "purpose": _PURPOSES[name], "status": status})
    return found


def problem(key: Key) -> str | None:
    """Return what is wrong with a key and how to fix it, or None if nothing is."""
    faults = {"missing": "is missing", "different": "cannot be read, or is not the key that the backup was made with"}
    if key["status"] not in faults:
        return None
    remedy = f"Put your copy there and restart any controller, or else {COST_OF_LOSS[key['name']]}."
    return f"{key['path']} {faults[key['status']]}. It {key['purpose']}. {remedy}"


def require_copy(key: KeyFile, earlier: KeyFile) -> None:
    """Raise `SetupError` unless a key in the `keys` folder is the one that has been in use in `state`."""
    given, in_use = _read(key.path), earlier.load()
    if not given or fingerprint(given) != fingerprint(in_use):
        raise SetupError(f"{key.path} must be a copy of {earlier.path}, which has been in use. Copy it there.")


def _read(path: Path) -> Signer | None:
    try:
        return Signer(path.read_text("ascii").strip() or "empty")
    except (OSError, ValueError):
        return None


def is_in_use(connection: Connection, name: str) -> bool:
    """Return whether the store holds anything that would be of no use without this key."""
    uses: dict[str, Any] = {
        CONTROLLER: select(edges.c.name).where(edges.c.key.is_not(None)),
        SECRETS: union_all(
            select(secrets.c.name),
            *(
                select(literal("env")).where(it.contains(ENCRYPTED_MARK))
                for it in (schedules.c.spec, triggers.c.spec, payloads.c.args)
            ),
        ),
        AUDIT: select(audit.c.seq).where(audit.c.event == CHECKPOINT),
    }
    return connection.scalar(uses[name].limit(1)) is not None


def _compare_with_store(connection: Connection, name: str, key: Signer) -> Status:
    """Judge a key by what it has sealed or signed, since a backup of version 0.1.0 has no fingerprints."""
    if name == SECRETS:
        newest = connection.execute(select(secrets).order_by(secrets.c.changed_us.desc()).limit(1)).first()
        if newest is None:
            return "unverified"
        return "different" if sealed.unseal(key.secret, newest.name, newest.sealed) is None else "present"
    if name == AUDIT:
        query = select(audit.c.detail).where(audit.c.event == CHECKPOINT).order_by(audit.c.seq.desc()).limit(1)
        return "present" if json.loads(connection.execute(query).scalar_one())["key"] == key.public else "different"
    return "unverified"
