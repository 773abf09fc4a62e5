"""The notes adapter: one target for each notebook, in which every caller sees only its own."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from reachd_adapters.contract import Action, Adapter, Attempt, Check, Context, Failure, Inverse, Risk, Target
from reachd_adapters.knowledge import budget, embedding, health, notebook
from reachd_adapters.knowledge.locations import Locations
from reachd_adapters.knowledge.settings import FILE_NAME_GLOB, Notebook, Notebooks, file_name
from reachd_adapters.schemas import closed_object

NOTE_CHARS = 4000


def _check_not_blank(args: Mapping[str, Any]) -> None:
    if not args["text"].strip():
        raise ValueError("a note cannot be blank")


STORE = Action(
    name="notes.store",
    description="Remember something for later, as a note that only you can recall. Returns its id.",
    schema=closed_object("text", text={"type": "string", "minLength": 1, "maxLength": NOTE_CHARS}),
    example={"text": "Ada wants her reports on Fridays."},
    risk=Risk.WRITE,
    idempotent=True,  # A note is named for its task, so another attempt adds nothing.
    timeout_s=60,
    inverse=Inverse("notes.forget", {"id": {"$from": "result.id"}}),
    check=_check_not_blank,
    returns="The note's `id`.",
    details="`text` is the note, and cannot be blank. Undoing the task deletes the note.",
)
RECALL = Action(
    name="notes.recall",
    description="Find notes that you stored, favouring recent ones. With no query, list the newest.",
    schema=closed_object(query=budget.QUERY, **budget.ARGUMENTS),
    example={"query": "When does Ada want reports?"},
    risk=Risk.LOW,
    idempotent=True,
    timeout_s=60,
    cancellable=True,
    returns=(
        "`notes`, each with `id`, `text` and `stored_at`. `more` and `truncated` say whether a limit left something "
        "out."
    ),
    details="`query`, `limit` and `max_chars` work as they do in `knowledge.search`.",
)
FORGET = Action(
    name="notes.forget",
    description="Erase one of your notes for good, by its id.",
    schema=closed_object("id", id={"type": "string", "minLength": 1, "maxLength": 100}),
    example={"id": "the id that notes.store gave"},
    risk=Risk.WRITE,
    idempotent=True,
    timeout_s=60,
    returns="`forgotten`, which is false if the caller has no such note.",
    details="A note in a file is overwritten. The tasks that stored or recalled it still hold its text.",
)


class NotesAdapter(Adapter[Notebooks]):
    """Stores, recalls and erases each caller's own notes."""

    settings_model = Notebooks
    keeps_data = True

    def __init__(self, settings: Notebooks, context: Context) -> None:
        super().__init__(settings, context)
        self._thread = ThreadPoolExecutor(1, "notes")  # One, so that an erasure follows every store that came before.
        self._locations = Locations(context.state, Notebook().store)

    @classmethod
    def targets(cls, settings: Notebooks) -> Sequence[Target]:
        return [
            Target(
                name=name,
                description=book.description,
                labels={"kind": "notes"} | book.labels,
                actions=[STORE, RECALL, FORGET],
                identity=book.store,
            )
            for name, book in settings.root.items()
        ]

    @classmethod
    def stored_paths(cls, settings: Notebooks, state: Path) -> Mapping[str, Path]:
        """Return each notebook's folder, also those that are no longer configured, and the records that find them."""
        locations = Locations(state, Notebook().store)
        configured = {name: state / book.store / file_name(name) for name, book in settings.root.items()}
        stores = locations.folders() | {path.parent for path in configured.values()}
        found = {path.resolve() for store in stores for path in store.glob(FILE_NAME_GLOB)}
        others = (found - {path.resolve() for path in configured.values()}) | set(locations.records())
        return configured | {os.path.relpath(path, state): path for path in sorted(others)}

    async def start(self) -> None:
        self.reconfigure(self.settings)

    def reconfigure(self, settings: Notebooks) -> None:
        self.settings = settings
        for book in settings.root.values():  # It may hold notes already. If this fails, so does storing a note.
            self._thread.submit(self._locations.record, book.store)

    async def execute(self, attempt: Attempt) -> Mapping[str, Any]:
        book = self.settings.root[attempt.target]
        try:
            return await asyncio.wrap_future(self._thread.submit(self._execute, attempt, book))
        except (OSError, sqlite3.Error) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            message = f"Your notes in {attempt.target} cannot be used: {reason}."
            raise Failure("notes_unavailable", message, may_have_happened=False) from None

    def _model_of(self, book: Notebook) -> embedding.Model | None:
        try:
            return embedding.load(book.model, self.context.folder) if book.model else None
        except ValueError as error:
            raise Failure("model_unavailable", str(error), may_have_happened=False) from None

    def _execute(self, attempt: Attempt, book: Notebook) -> Mapping[str, Any]:
        args, model = attempt.args, None if attempt.action == FORGET.name else self._model_of(book)
        notes = notebook.Notes(attempt.target, book, self.context.state, attempt.caller, model)
        if attempt.action == STORE.name:
            self._locations.record(book.store)
            notes.store(attempt.task_id, args["text"], time.time())
            return {"id": attempt.task_id}
        if attempt.action == FORGET.name:
            return {"forgotten": notes.forget(args["id"])}
        found = notes.recall(args.get("query"), int(args["limit"]) + 1, time.time())
        kept, marks = budget.within(found, args["limit"], args["max_chars"])
        return {"notes": kept, **marks}

    async def forget_user(self, user: str, principal: str | None) -> None:
        await asyncio.wrap_future(self._thread.submit(self._erase, user, principal))

    def _erase(self, user: str, principal: str | None) -> None:
        configured = {self.context.state / book.store for book in self.settings.root.values()}
        for store in configured | self._locations.folders():
            notebook.erase(store, user, principal)

    async def health(self) -> Sequence[Check]:
        books = self.settings.root.items()
        return await asyncio.to_thread(lambda: [it for each in books for it in health.of_notebook(*each, self.context)])

    async def close(self) -> None:
        await asyncio.to_thread(self._thread.shutdown)
