"""Chooses the storage of a store's blobs and snapshots, as the configuration says."""

from pathlib import Path
from typing import NamedTuple

from reachd_controller.core.blobs.storage import FolderStorage, Storage
from reachd_controller.core.rulebook import Rulebook

BLOBS, SNAPSHOTS = "blobs", "snapshots"
STATE_FOLDER = "the `state` folder"


class Storages(NamedTuple):
    """The storage of blobs and the storage of workspace snapshots."""

    blobs: Storage
    snapshots: Storage


def storages_of(rulebook: Rulebook, store_id: str) -> Storages:
    """Return the configured storages: in an S3 bucket if there is one, and otherwise in the state folder."""
    # Two stores may share a state folder or a bucket, and each would take the other's objects for orphans.
    # Snapshots in the state folder lie where version 0.1.0 put them.
    folders = {BLOBS: rulebook.state / BLOBS / store_id, SNAPSHOTS: rulebook.state / SNAPSHOTS}
    return Storages(*(storage_of(rulebook, store_id, kind, folder) for kind, folder in folders.items()))


def storage_of(rulebook: Rulebook, store_id: str, kind: str, folder: Path) -> Storage:
    """Return the storage for one kind of object. `folder` has its drafts, and with no bucket the objects too."""
    settings = rulebook.config.storage
    if not (bucket := settings.s3):
        return FolderStorage(folder)
    from reachd_controller.core.blobs.s3_storage import (
        S3Storage,  # Its HTTP client is large, and few installations need it.
    )

    return S3Storage(rulebook, bucket, f"{settings.prefix}{kind}/{store_id}/", folder)


def location(rulebook: Rulebook) -> str:
    """Name the configured storage, with no credential."""
    settings = rulebook.config.storage
    if not (bucket := settings.s3):
        return STATE_FOLDER
    return f"{bucket.url.rpartition('@')[2].rstrip('/')}/{bucket.bucket}/{settings.prefix}"
