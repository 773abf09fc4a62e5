"""Stores, reads and erases blobs.

A blob's object is made durable before its row is written, and its row before any payload refers to it. Erasure first
retires the row, then deletes the object, and then the row, so an erasure that fails is taken up by the next. A crash
at any point therefore leaves at most an object or a row that nothing uses, which `sweep` removes.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Collection
from contextlib import aclosing, suppress
from functools import partial
from typing import IO

import structlog

from reachd_adapters import Caller
from reachd_controller.base.errors import Code, Refusal
from reachd_controller.core.blobs.spool import Spool
from reachd_controller.core.blobs.storage import in_thread, storage_faults
from reachd_controller.core.blobs.storages import storages_of
from reachd_controller.core.blobs.upload_file import UploadFile, is_named_for, new_digest
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.model.blob_references import Reference
from reachd_controller.store import blobs as rows
from reachd_controller.store.blobs import BlobRow
from reachd_controller.store.store import Store

RESERVED_S = 900
"""How long a new blob is kept for the request or the result that is about to refer to it."""
_AT_ONCE = 200
_LOOK_FOR_ORPHANS_S = 3600
_log = structlog.get_logger()


class Blobs:
    """The repository of blobs. Each blob has a row in the store, and an object with its bytes in a `Storage`."""

    def __init__(self, store: Store, rulebook: Rulebook) -> None:
        self._store = store
        self.storages = storages_of(rulebook, store.id)
        """The storages of blobs and of snapshots. They are chosen once, when the controller starts."""
        self._storage = self.storages.blobs
        self._drafts = self._storage.folder
        self._orphans_due_at = 0.0
        self._arriving: set[str] = set()

    async def put(self, owner: Caller, pieces: AsyncIterable[bytes]) -> Reference:
        """Store the bytes, unless this caller has stored the same before. Raises `Refusal`."""
        with storage_faults():
            draft, is_stored = await in_thread(UploadFile, self._drafts, owner), False
            self._arriving.add(draft.path.name)
            try:
                await _write(draft, pieces)
                blob_id, until_us = await in_thread(draft.finish), self._store.now_us() + RESERVED_S * 10**6
                if known := await self._reserve(blob_id, until_us):
                    await self._replace_if_lost(known, draft)
                else:
                    await self._storage.put(draft.path)
                    is_stored = True  # From here on a row may exist, so only `sweep` can tell whether it is unused.
                    row = BlobRow(blob_id, *owner, draft.path.name, draft.size_bytes, draft.is_text, until_us)
                    if not await self._store.write(lambda batch: rows.add(batch.connection, row)):
                        await self._storage.delete(row.name)
            finally:
                self._arriving.discard(draft.path.name)
                if not is_stored:
                    with suppress(OSError):
                        await asyncio.shield(in_thread(draft.discard))
        return Reference(blob_id, "text" if draft.is_text else "base64", draft.size_bytes)

    async def _reserve(self, blob_id: str, until_us: int) -> BlobRow | None:
        row = (await self.find([blob_id])).get(blob_id)  # Most blobs are new, and a read is cheaper than a commit.
        is_kept = row is not None and await self._store.write(lambda it: rows.reserve(it.connection, blob_id, until_us))
        return row if is_kept else None

    async def _replace_if_lost(self, row: BlobRow, draft: UploadFile) -> None:
        """Put the uploaded bytes in place of a known blob's object, if that is missing or damaged.

        Otherwise these bytes could not be used again for as long as an earlier task refers to the lost object.
        """
        if not await self._is_intact(row):
            await self._storage.put(await in_thread(draft.path.replace, draft.path.with_name(row.name)))

    async def find(self, ids: Collection[str]) -> dict[str, BlobRow]:
        """Return the rows of those blobs that exist, by id."""
        return await self._store.read(partial(rows.find, ids=ids))

    async def read(self, reference: Reference, offset: int = 0) -> AsyncGenerator[bytes, None]:
        """Yield a blob's bytes from `offset` on, in pieces. The caller must check access first.

        Raises `Refusal`, at the latest in place of the last piece, if the blob is missing or damaged.
        """
        row = (await self.find([reference.id])).get(reference.id)
        if row is None:
            raise Refusal(Code.NOT_FOUND, "A large value of this task has been erased.")
        with storage_faults():
            async with aclosing(self._verified_pieces(row)) as pieces:
                async for piece in pieces:
                    if offset < len(piece):
                        yield piece[offset:]
                    offset = max(0, offset - len(piece))

    async def _verified_pieces(self, row: BlobRow) -> AsyncGenerator[bytes, None]:
        """Yield all of a blob's bytes, but hold back the last piece until they are known to match its id.

        Raises `FileNotFoundError` if they do not, since the blob's bytes are then as lost as if its object were gone.
        """
        digest, previous = new_digest(row.caller), b""
        async with aclosing(self._storage.read(row.name)) as pieces:
            async for piece in pieces:
                hashing = in_thread(digest.update, piece)
                if previous:
                    yield previous
                await hashing
                previous = piece
        if digest.hexdigest() != row.id:
            _log.error("a stored large value does not match its digest", principal=row.principal, object=row.name)
            raise FileNotFoundError
        yield previous

    async def _is_intact(self, row: BlobRow) -> bool:
        try:
            async for _ in self._verified_pieces(row):
                pass
        except FileNotFoundError:
            return False
        return True

    def spool(self, on_resize: Callable[[int], None]) -> IO[bytes]:
        """Return a temporary file on the disk that has the drafts."""
        return Spool(self._drafts.parent.parent, on_resize)

    async def sweep(self) -> None:
        """Erase the blobs that nothing uses and, now and then, the objects that a crash has left without a row."""
        await self.erase_unused()
        if time.monotonic() >= self._orphans_due_at:
            await self.erase_orphans()
            self._orphans_due_at = time.monotonic() + _LOOK_FOR_ORPHANS_S

    async def erase_unused(self) -> None:
        """Erase the blobs that no payload refers to and whose reservation has expired."""
        find = partial(rows.unused_ids, now_us=self._store.now_us(), limit=_AT_ONCE)
        while ids := await self._store.read(find, slow=True):
            if not await self._erase(ids) or len(ids) < _AT_ONCE:
                return

    async def _erase(self, ids: list[str]) -> int:
        names = await self._store.write(lambda it: rows.retire_if_unused(it.connection, ids, it.now_us))
        with storage_faults():
            for name in names.values():
                await self._storage.delete(name)
        await self._store.write(lambda it: rows.delete_if_unused(it.connection, list(names), it.now_us))
        return len(names)

    async def erase_orphans(self) -> None:
        """Erase the objects that have no row, and are too old to belong to an upload in progress."""
        with storage_faults():
            await self._erase_without_row(await self._storage.names(older_than_s=RESERVED_S))

    async def purge_orphans(self, user: str | None, principal: str | None) -> None:
        """Erase an owner's objects that have no row, however new, except those that this controller is writing."""
        with storage_faults():
            names = set(await self._storage.names(older_than_s=-math.inf)) - self._arriving
            await self._erase_without_row([name for name in names if is_named_for(name, user, principal)])

    async def _erase_without_row(self, names: list[str]) -> None:
        for start in range(0, len(names), _AT_ONCE):
            some = set(names[start : start + _AT_ONCE])
            for name in some - await self._store.read(partial(rows.known_names, names=some)):
                await self._storage.delete(name)

    async def first_damaged(self) -> BlobRow | None:
        """Read every blob that is in use, and return the first whose bytes are missing or do not match its id."""
        after = ""
        while found := await self._store.read(partial(rows.page, after=after, limit=_AT_ONCE)):
            for row in found:
                with storage_faults():
                    is_intact = await self._is_intact(row)
                if not is_intact:
                    still_known = await self._store.read(partial(rows.known_names, names=[row.name]))
                    if still_known:  # Otherwise it has just been erased.
                        return row
            after = found[-1].id
        return None


async def _write(draft: UploadFile, pieces: AsyncIterable[bytes]) -> None:
    """Write each piece in a thread while the next one arrives."""
    writing: asyncio.Future[None] | None = None
    try:
        async for piece in pieces:
            if writing:
                await asyncio.shield(writing)
            writing = in_thread(draft.write, piece)
    finally:
        if writing:
            await asyncio.shield(writing)
