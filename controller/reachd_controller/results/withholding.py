"""Decides whether a masked task may return a file, which it must return either exactly or not at all.

A label in place of a value would corrupt a file that the caller writes back, and a detector sees nothing in an archive
or an image. So such content is withheld, and the task fails with an error that names the masks.
"""

import codecs
from collections.abc import Iterable, Iterator

from reachd_adapters import Failure
from reachd_controller.model.catalog_entry import CatalogEntry
from reachd_controller.results.masking import Masker

MASKED_CONTENT = "masked_content"


def objection(masker: Masker, pieces: Iterable[bytes]) -> str | None:
    """Return why a file may not be returned, as the rest of a sentence about it, or None if it may."""
    try:
        return "holds a value that is masked" if masker.finds_in(_as_text(pieces)) else None
    except UnicodeError:
        return "is not UTF-8 text, so it cannot be checked for masked values"


def _as_text(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the pieces. Raises `UnicodeError` at the first that is not text."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    for piece in pieces:
        if "\0" in decoder.decode(piece):
            raise UnicodeError
        yield piece


def withheld(entry: CatalogEntry, cause: str, *, code: str = MASKED_CONTENT, has_run: bool = False) -> Failure:
    """Return the failure of a task whose output is withheld. It adds the masks and the remedy to `cause`."""
    names = f"{entry.action.name} or {entry.target.name}"
    remedy = (
        f"To allow it, an operator can add {names} to `exempt` in {' and in '.join(entry.masks)}."
        if entry.masks
        else "Its arguments hold a masked result of an earlier task. An operator can add that task's action to "
        "`exempt` in its mask."
    )
    return Failure(code, f"{cause} {remedy}", may_have_happened=has_run, callers_fault=True)
