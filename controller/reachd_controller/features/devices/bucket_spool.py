"""Copies spooled stops to the bucket, where the leader finds them if their controller and its disk are lost.

An object holds all that one controller had spooled at one moment. It is encrypted and authenticated under a key that
is derived from the controller's, so whoever can write to the bucket cannot forge an audit record.
"""

import asyncio
import hashlib
import itertools
import json
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

import structlog
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from reachd_controller.core.blobs.storage import Storage, in_thread
from reachd_edge.protocol.signing import Signer

_WAIT_S = 1.0
_LOOK_EVERY_S = 5.0
_log = structlog.get_logger()


class BucketSpool:
    """This controller's object in the bucket, and the search for those of controllers that have gone."""

    def __init__(
        self, storage: Storage, controller_id: str, signer: Signer, alive: Callable[[], Collection[str]]
    ) -> None:
        """`alive` returns the ids of the other controllers that have not been declared dead."""
        self._storage, self._id, self._alive = storage, controller_id, alive
        key = hashlib.blake2b(key=bytes.fromhex(signer.secret), person=b"reachd stops", digest_size=32).digest()
        self._box = SecretBox(key)
        self._numbers = itertools.count()
        self._wanted: list[Any] = []
        self._uploaded: list[Any] = []
        self._own_names: list[str] = []
        self._uploading: asyncio.Task[None] | None = None
        self._handled: set[str] = set()
        self._looked_at = -_LOOK_EVERY_S
        self._is_failing = False

    async def write(self, entries: list[Any]) -> None:
        """Replace this controller's entries. This waits a second at most, and the next call repeats a failed one."""
        self._wanted = entries
        if (entries or self._own_names) and (self._uploading is None or self._uploading.done()):
            self._uploading = asyncio.create_task(self._upload())
        if self._uploading:
            await asyncio.wait([self._uploading], timeout=_WAIT_S)

    async def _upload(self) -> None:
        try:
            while (entries := self._wanted) != self._uploaded or len(self._own_names) > bool(entries):
                if entries and entries != self._uploaded:
                    draft = self._storage.folder / f"{self._id}-{next(self._numbers):010}"
                    try:
                        await in_thread(self._write_draft, draft, entries)
                        await self._storage.put(draft)
                    finally:
                        await in_thread(draft.unlink, True)
                    self._own_names.append(draft.name)
                self._uploaded = entries
                while len(self._own_names) > bool(entries):
                    await self._storage.delete(self._own_names[0])
                    del self._own_names[0]
            self._is_failing = False
        except OSError as error:
            self._report(error)

    def _write_draft(self, draft: Path, entries: list[Any]) -> None:
        draft.parent.mkdir(mode=0o700, exist_ok=True)
        draft.write_bytes(self._box.encrypt(json.dumps(entries).encode()))

    async def abandoned(self) -> AsyncIterator[list[Any]]:
        """Yield the entries of each object whose controller has gone, and delete it once the caller asks for more.

        The bucket is listed only once in a few seconds.
        """
        if time.monotonic() < self._looked_at + _LOOK_EVERY_S:
            return
        self._looked_at = time.monotonic()
        try:
            names = sorted(await self._storage.sizes())
            self._handled.intersection_update(names)
            for name in (name for name in names if name.partition("-")[0] not in (self._id, *self._alive())):
                if name not in self._handled:  # Or one that cannot be deleted would undo each clear.
                    yield await self._read(name)
                    self._handled.add(name)
                await self._storage.delete(name)
            self._is_failing = False
        except OSError as error:
            self._report(error)

    async def _read(self, name: str) -> list[Any]:
        with suppress(FileNotFoundError):  # Its controller has reached the store after all.
            async with aclosing(self._storage.read(name)) as pieces:
                content = b"".join([piece async for piece in pieces])
            try:
                return list(json.loads(self._box.decrypt(content)))
            except CryptoError:
                _log.error("the bucket has spooled stops that no controller with this key wrote", object=name)
        return []

    def _report(self, error: OSError) -> None:
        if not self._is_failing:
            _log.error("the bucket cannot be used for spooled stops", cause=error.strerror)
        self._is_failing = True

    def close(self) -> None:
        if self._uploading:
            self._uploading.cancel()
