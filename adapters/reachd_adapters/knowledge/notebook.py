"""Stores each caller's notes in a file of its own, so no query reaches another's, and erasing a user deletes files."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from reachd_adapters.contract import Caller, Failure
from reachd_adapters.failures import declined
from reachd_adapters.knowledge import index
from reachd_adapters.knowledge.embedding import Model
from reachd_adapters.knowledge.settings import Notebook, digest, file_name
from reachd_edge.platforms import FULL_SYNC_PRAGMA

_SCHEMA = f"""
PRAGMA secure_delete = ON;
{index.SCHEMA}
CREATE TABLE IF NOT EXISTS notes (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, text TEXT NOT NULL, stored_at REAL NOT NULL,
    is_embedded INTEGER NOT NULL DEFAULT 0
);
"""
EMBEDDED_AT_ONCE = 100
_MIN_WEIGHT = 0.5
_DAY_S = 86400


class Notes:
    """One caller's notes in one notebook. Every method blocks."""

    def __init__(self, target: str, settings: Notebook, state: Path, caller: Caller, model: Model | None) -> None:
        self._settings, self._model = settings, model
        self._path = state / settings.store / file_name(target) / f"{digest(caller.user)}-{digest(caller.principal)}.db"

    def store(self, note_id: str, text: str, now: float) -> None:
        self._create()
        with self._open() as (db, words):
            if db.execute("SELECT 1 FROM notes WHERE id = ?", (note_id,)).fetchone():
                return
            if db.execute("SELECT count(*) FROM notes").fetchone()[0] >= self._settings.max_notes:
                raise too_many_notes(self._settings)
            (number,) = db.execute(
                "INSERT INTO notes (id, text, stored_at) VALUES (?, ?, ?) RETURNING number", (note_id, text, now)
            ).fetchone()
            words.add(number, text)
            self._embed(db, words)

    def recall(self, query: str | None, limit: int, now: float) -> list[dict[str, Any]]:
        """Return the notes that match the query, best first. With no query, return the newest first."""
        if not self._path.exists():
            return []
        with self._open() as (db, words):
            ages = {number: now - stored_at for number, stored_at in db.execute("SELECT number, stored_at FROM notes")}
            if query:
                self._embed(db, words)
            best = rank(self._settings, words, self._model, query, ages)[:limit]
            rows = db.execute(
                f"SELECT number, id, text, stored_at FROM notes WHERE number {index.AMONG}", [json.dumps(best)]
            )
            notes = {number: shown(*note) for number, *note in rows}
        return [notes[number] for number in best]

    def forget(self, note_id: str) -> bool:
        if not self._path.exists():
            return False
        with self._open() as (db, words):
            gone = db.execute("DELETE FROM notes WHERE id = ? RETURNING number", (note_id,)).fetchall()
            if gone:  # Scrubbing takes as long as indexing every note, and other callers wait for it.
                words.remove(number for (number,) in gone)
                words.scrub()
        return bool(gone)

    def _embed(self, db: sqlite3.Connection, words: index.Index) -> None:
        """Embed a batch of the notes that have no vector. After a change of model, this takes several calls."""
        if not self._model:
            return
        if not words.is_of(self._model.identity):
            words.change_model(self._model.identity)
            db.execute("UPDATE notes SET is_embedded = 0")
        waiting = "SELECT number, text FROM notes WHERE NOT is_embedded ORDER BY number DESC LIMIT ?"
        for number, text in db.execute(waiting, (EMBEDDED_AT_ONCE,)).fetchall():
            db.execute("UPDATE notes SET is_embedded = 1 WHERE number = ?", (number,))
            if vector := self._model.embed(text):
                words.add_vector(number, vector)

    def _create(self) -> None:
        if not self._path.exists():
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            if len(os.listdir(self._path.parent)) >= self._settings.max_callers:
                raise too_many_callers()
            self._path.touch(0o600)

    @contextmanager
    def _open(self) -> Iterator[tuple[sqlite3.Connection, index.Index]]:
        with closing(sqlite3.connect(self._path)) as db, db:
            db.executescript(f"{FULL_SYNC_PRAGMA}; BEGIN IMMEDIATE; {_SCHEMA}")
            yield db, index.Index(db)


def erase(store: Path, user: str, principal: str | None) -> None:
    """Delete a user's notes from every notebook in the store, also from those that are no longer configured."""
    for path in store.glob(f"*/{digest(user)}-{'*' if principal is None else digest(principal)}.db*"):
        path.unlink(missing_ok=True)


def rank(
    settings: Notebook, words: index.Index, model: Model | None, query: str | None, ages_s: Mapping[int, float]
) -> list[int]:
    """Return the numbers of the notes that match the query, best first. With no query, all match equally."""
    scores = dict.fromkeys(ages_s, 1.0)
    if query:
        hits = words.search(query, model.embed(query) if model else None, len(ages_s))
        scores = {hit.id: hit.score for hit in hits if hit.is_relevant}
    return sorted(scores, key=lambda it: (scores[it] * _weight(settings, ages_s[it]), it), reverse=True)


def _weight(settings: Notebook, age_s: float) -> float:
    """Return the factor for a note's age. Age settles a near tie, but never hides the only note that matches."""
    half_lives = max(age_s, 0) / _DAY_S / settings.half_life_days
    return float(_MIN_WEIGHT + (1 - _MIN_WEIGHT) * 0.5**half_lives)


def shown(note_id: str, text: str, stored_at: float) -> dict[str, Any]:
    """Return a note as a result shows it."""
    moment = datetime.fromtimestamp(stored_at, UTC).isoformat(timespec="seconds")
    return {"id": note_id, "text": text, "stored_at": moment}


def too_many_notes(settings: Notebook) -> Failure:
    return declined("notes_full", f"You have {settings.max_notes} notes, which is the limit. Forget one first.")


def too_many_callers() -> Failure:
    return declined("notes_full", "This notebook takes no more callers. An operator can raise `max_callers`.")
