"""The settings that say where blobs and snapshots are kept."""

from typing import Annotated

from pydantic import AfterValidator, Field

from reachd_adapters.objects import keys
from reachd_adapters.objects.settings import Bucket
from reachd_edge.files.model import FileModel


class StorageSettings(FileModel):
    """Where blobs and snapshots are kept: in `blobs/` and `snapshots/` in the `state` folder, or in an S3 bucket.

    **Blobs.** Arguments or a result of up to 256 KiB are kept in the store. In larger ones, each value of 64 KiB or
    more becomes a blob, which is moved in pieces and kept outside the store's rows. The SDK uploads blobs by itself,
    and a plain gRPC client can stream them too. Other clients send and receive whole values. A request over HTTP or
    plain gRPC is limited to 32 MiB with its large values inline, as base64.

    - Identical bytes are stored once for one principal and user. Callers never share a blob, so none can learn what
      another has stored.
    - A blob is erased with the last task that refers to it, by retention or a purge. An upload that no request uses is
      erased after 15 minutes, and anything that a crash has left behind is erased within about an hour more.
    - The audit chain covers each blob through its digest. `reach audit verify` and `reach backup` read every blob, and
      name the first record whose blob is missing or changed.

    **S3** needs `reachd[s3]`. A secret that `s3` names must come from a `file` or from `env`, because a restore needs
    it before there is a store, and it must list `controller` under `targets`. The account must be able to put, get,
    delete and list under the prefix, which `reach doctor` tries. Leave versioning off, or the bucket keeps what a purge
    erases. An object is written to the `state` folder first, and is then uploaded in one request, which S3 limits to 5
    GiB.

    While the bucket cannot be reached, whatever needs a blob or a snapshot fails with `storage_unavailable`, and can be
    sent again. A purge fails too, and completes when you repeat it. A large result of an action that has already run is
    kept in the store instead, but a run whose collected files cannot be stored fails. Small requests, stops and halts
    do not use the bucket.

    **Changing the storage.** A controller does not start if this section has changed and the new place lacks a blob or
    a snapshot. Move them with a backup and a restore, or with `reach move-state`; both remove the copies in the `state`
    folder. A purge reaches only the bucket and the store that are in use. So empty an old bucket yourself, and delete
    the keys of a store that you have replaced with another; each key holds its store's id.
    """

    s3: Bucket | None = None
    """The S3-compatible bucket, with the same keys as in the `objects` adapter."""
    prefix: Annotated[str, AfterValidator(keys.as_folder)] = ""
    """What every key begins with. Give a restored copy its own prefix if the original stays in service, or each
    erases the other's new objects.
    """
    timeout_s: float = Field(10, gt=0, le=300)
    """The timeout of each request to the bucket. An upload gets 4 s more for each MiB, up to 10 minutes."""
