"""Checks that a controller that joins a cluster has the same keys and the same storage as its members."""

import hashlib
import json
from collections.abc import Collection

from reachd_controller.base import keys
from reachd_controller.base.errors import SetupError
from reachd_controller.cluster import certificate
from reachd_controller.core.blobs.storages import location
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.store.owners import Member

MARKERS = "cluster.members"
"""The folder in `state` that has an empty file for each controller, by which the others see that they share it."""
_STORAGE, _KEYS = "`storage`", "`keys`"
_REMEDY = "Give every controller the same `keys` and `storage.s3`, or else one `state` folder that they all share."


def describe(rulebook: Rulebook, pem: bytes) -> str:
    """Return what the members must agree on, for this controller's row. It holds no secret."""
    terms = {
        _STORAGE: location(rulebook),
        _KEYS: "set" if rulebook.config.keys else "not set",
        certificate.FILE_NAME: hashlib.sha256(pem).hexdigest(),
        keys.CONTROLLER: keys.fingerprint(rulebook.key(keys.CONTROLLER).load()),
    }
    return json.dumps(terms | dict(rulebook.key_fingerprints))


def require(rulebook: Rulebook, own: Member, others: Collection[Member]) -> None:
    """Raise `SetupError` unless this controller agrees with the others. The caller holds the store's write lock."""
    markers = None if rulebook.config.has_local_state else rulebook.state / MARKERS
    for other in others:
        ours, theirs = json.loads(own.cluster), json.loads(other.cluster)
        for name in (name for name in (_STORAGE, _KEYS) if ours[name] != theirs[name]):
            raise SetupError(
                f"{name} is {theirs[name]} at the controller at {other.address}, and {ours[name]} here. {_REMEDY}"
            )
        if markers and not (markers / other.id).exists():
            raise SetupError(
                f"The controller at {other.address} has another folder than {rulebook.state} as its `state`, so each "
                f"would lack the other's files. {_REMEDY}"
            )
        if differing := [name for name in ours if ours[name] != theirs.get(name, ours[name])]:
            raise SetupError(f"The controller at {other.address} has another {' and '.join(differing)}. {_REMEDY}")


def mark(rulebook: Rulebook, own_id: str, member_ids: Collection[str]) -> None:
    """Leave this controller's marker, and remove those of the controllers that have gone. Raises `SetupError`."""
    markers = rulebook.state / MARKERS
    try:
        markers.mkdir(mode=0o700, exist_ok=True)
        for path in markers.iterdir():
            if path.name not in member_ids:
                path.unlink(missing_ok=True)
        (markers / own_id).touch(0o600)
    except OSError as error:
        raise SetupError(f"Cannot use {markers}: {error.strerror}.") from None
