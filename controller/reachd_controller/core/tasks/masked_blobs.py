"""Checks the files that a masked attempt returns, before any of them is stored as a blob."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import IO, Any

from reachd_adapters.blobs import BlobAccess, is_reference
from reachd_controller.results.masking import HIDDEN, CheckedValue, Masker
from reachd_controller.results.withholding import objection

_PIECE_BYTES = 64 * 1024  # A search holds the interpreter's lock, so each must be short.


class MaskedBlobs:
    """Implements `BlobAccess`, and gives `[masked]` in place of each file that may not be returned."""

    def __init__(self, blobs: BlobAccess, masker: Masker) -> None:
        self._blobs = blobs
        self._masker = masker
        self.objection: str | None = None
        """Why the first such file was withheld. The attempt must fail if this is set."""

    def read(self, value: str | Mapping[str, Any]) -> AsyncIterator[bytes]:
        return self._blobs.read(value)

    def spool(self) -> IO[bytes]:
        return self._blobs.spool()

    async def values(self, spool: IO[bytes], sizes: Sequence[int]) -> list[Any]:
        objections = await asyncio.to_thread(self._remove_withheld, spool, sizes)
        kept = [size for size, objected in zip(sizes, objections, strict=True) if not objected]
        values = await self._blobs.values(spool, kept)
        self.objection = self.objection or next(filter(None, objections), None)
        checked = (CheckedValue(value) if is_reference(value) else value for value in values)
        return [HIDDEN if objected else next(checked) for objected in objections]

    def _remove_withheld(self, spool: IO[bytes], sizes: Sequence[int]) -> list[str | None]:
        """Move the files that may be returned to the front of the spool, and return the objection to each file."""
        objections, start, end_of_kept = [], 0, 0
        for size in sizes:
            objections.append(objection(self._masker, _pieces(spool, start, size)))
            if not objections[-1] and start == end_of_kept:
                end_of_kept += size
            elif not objections[-1]:
                for piece in _pieces(spool, start, size):
                    spool.seek(end_of_kept)
                    spool.writelines([piece])  # Unlike `write`, this does not count the bytes as new.
                    end_of_kept += len(piece)
            start += size
        return objections


def _pieces(spool: IO[bytes], start: int, size_bytes: int) -> Iterator[bytes]:
    for offset in range(0, size_bytes, _PIECE_BYTES):
        spool.seek(start + offset)
        yield spool.read(min(_PIECE_BYTES, size_bytes - offset))
