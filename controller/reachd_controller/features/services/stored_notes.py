"""The notes adapter of an installation that keeps its notes in the store, so that no controller's disk has a copy.

Each recall reads the caller's notes, and searches them in an index that it builds in memory.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from reachd_adapters import Attempt, Check, Context, Failure
from reachd_adapters.knowledge import budget, health, index, notebook
from reachd_adapters.knowledge.embedding import Model
from reachd_adapters.knowledge.notes import FORGET, STORE, NotesAdapter
from reachd_adapters.knowledge.settings import Notebook, Notebooks
from reachd_controller.base.errors import StoreUnavailable
from reachd_controller.features.services import note_queries
from reachd_controller.features.services.note_queries import NoteRow, Owner
from reachd_controller.store.batch import Batch
from reachd_controller.store.store import Store

T = TypeVar("T")


class StoredNotesAdapter(NotesAdapter):
    """Carries out the actions of `NotesAdapter` on the store's rows. The services feature purges those."""

    def __init__(self, settings: Notebooks, context: Context, store: Store) -> None:
        super().__init__(settings, context)
        self._store = store

    async def execute(self, attempt: Attempt) -> Mapping[str, Any]:
        book, owner = self.settings.root[attempt.target], Owner.of(attempt.target, attempt.caller)
        try:
            if attempt.action == FORGET.name:
                return {"forgotten": await self._store.write(partial(_forget, owner=owner, note_id=attempt.args["id"]))}
            model = await self._in_thread(self._model_of, book)
            if attempt.action == STORE.name:
                await self._add(
                    owner, book, model, NoteRow(attempt.task_id, attempt.args["text"], time.time_ns() // 1000)
                )
                return {"id": attempt.task_id}
            return await self._recall(owner, book, model, attempt.args)
        except StoreUnavailable as error:
            message = f"Your notes in {attempt.target} cannot be used. {error.message}"
            raise Failure("notes_unavailable", message, retryable=True) from None

    async def _add(self, owner: Owner, book: Notebook, model: Model | None, row: NoteRow) -> None:
        def add(batch: Batch) -> Failure | None:
            known = note_queries.ids(batch.connection, owner)
            if row.id in known:
                return None
            if len(known) >= book.max_notes:
                return notebook.too_many_notes(book)
            if not known and note_queries.count_callers(batch.connection, owner.notebook) >= book.max_callers:
                return notebook.too_many_callers()
            note_queries.add(batch.connection, owner, [row])
            return None

        if model:
            (row,) = await self._in_thread(_embedded, model, [row])
        if failure := await self._store.write(add):
            raise failure

    async def _recall(
        self, owner: Owner, book: Notebook, model: Model | None, args: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        rows, query = await self._store.read(partial(note_queries.every, owner=owner)), args.get("query")
        if query and model and (waiting := [row for row in rows if row.model != model.identity]):
            fresh = await self._in_thread(_embedded, model, waiting[-notebook.EMBEDDED_AT_ONCE :])
            await self._store.write(lambda batch: note_queries.set_vectors(batch.connection, owner, fresh))
            rows = list({row.id: row for row in (*rows, *fresh)}.values())
        found = await self._in_thread(_search, book, model, rows, query, int(args["limit"]) + 1)
        kept, marks = budget.within(found, args["limit"], args["max_chars"])
        return {"notes": kept, **marks}

    async def health(self) -> Sequence[Check]:
        checks = (health.of_notebook(*each, self.context, is_in_store=True) for each in self.settings.root.items())
        return await asyncio.to_thread(lambda: [check for each in checks for check in each])

    async def _in_thread(self, operation: Callable[..., T], *args: Any) -> T:
        return await asyncio.wrap_future(self._thread.submit(operation, *args))


def _forget(batch: Batch, owner: Owner, note_id: str) -> bool:
    return note_queries.delete(batch.connection, owner, note_id)


def _embedded(model: Model, rows: list[NoteRow]) -> list[NoteRow]:
    return [row._replace(model=model.identity, vector=model.embed(row.text)) for row in rows]


def _search(
    book: Notebook, model: Model | None, rows: list[NoteRow], query: str | None, limit: int
) -> list[dict[str, Any]]:
    now = time.time()
    ages = {number: now - row.stored_us / 1e6 for number, row in enumerate(rows)}
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(index.SCHEMA)
        words = index.Index(db)
        for number, row in enumerate(rows if query else ()):
            words.add(number, row.text, row.vector if model and row.model == model.identity else None)
        best = notebook.rank(book, words, model, query, ages)[:limit] if rows else []
    return [notebook.shown(rows[number].id, rows[number].text, rows[number].stored_us / 1e6) for number in best]
