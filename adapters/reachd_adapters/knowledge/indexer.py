"""The program that keeps one folder's index current, apart from the controller and at a low priority.

Each document changes in one transaction, so it may be killed at any moment. Words come first and vectors afterwards,
since a model is far slower. It prints a line of JSON whenever its state changes, and exits on any failure of its own.
"""

import json
import os
import sqlite3
import sys
import time
from pathlib import Path

from reachd_adapters.knowledge import documents, embedding, tables
from reachd_adapters.knowledge.documents import Document
from reachd_adapters.knowledge.index import Index
from reachd_adapters.knowledge.locations import Locations
from reachd_adapters.knowledge.scanning import FoundFile, TooManyFiles, scan
from reachd_adapters.knowledge.settings import DEFAULT_INDEX, Folder
from reachd_adapters.parsing.process import ParserUnavailable
from reachd_adapters.parsing.protocol import Unreadable
from reachd_adapters.platforms import die_with

NICENESS = 10
_BATCH = 32
_REST_PER_SCAN = 20  # So that watching a very large folder takes at most a twentieth of a core.


class Indexer:
    """Scans one folder again and again, and brings its index up to date."""

    def __init__(self, root: Path, path: Path, settings: Folder, model: embedding.Model | None) -> None:
        self._root, self._path, self._settings, self._model = root, path, settings, model
        origin = [tables.LAYOUT, str(root), settings.encoding, settings.file_mb, settings.max_passages]
        self._db = _open(path, json.dumps(origin))
        self._index = Index(self._db)
        self._parser = documents.parser_for(settings)
        self._state = ""
        with self._db:
            self._db.execute("DELETE FROM skipped")  # The cause may have been the machine, or a setting.
            if not self._index.is_of(identity := model.identity if model else ""):
                self._index.change_model(identity)
                self._db.execute("UPDATE passages SET is_embedded = 0")

    def run(self) -> None:
        while self._path.exists():
            started_s = time.process_time()
            found = self._scan()
            rest_s = max(self._settings.rescan_s, _REST_PER_SCAN * (time.process_time() - started_s))
            self._catch_up(found)
            next_scan_at = time.monotonic() + rest_s
            while self._embed_some():
                if time.monotonic() > next_scan_at:
                    break
            else:
                self._report("current")
                time.sleep(rest_s)

    def _scan(self) -> dict[str, FoundFile]:
        try:
            return scan(self._root, self._settings.max_files)
        except TooManyFiles as error:
            with self._db:  # For `reach doctor`, which sees only the file.
                self._db.execute("INSERT INTO skipped VALUES ('./', '', ?)", (str(error),))
            raise

    def _catch_up(self, found: dict[str, FoundFile]) -> None:
        known = dict(self._db.execute("SELECT source, stamp FROM documents UNION SELECT source, stamp FROM skipped"))
        with self._db:
            for source in known.keys() - found.keys():
                self._remove(source)
        changed = sorted(source for source in found if found[source].stamp != known.get(source))
        if not changed:
            return
        self._report("indexing")
        room = self._settings.max_passages - self._db.execute("SELECT count(*) FROM passages").fetchone()[0]
        for source in changed:
            outcome = self._read(source, found[source])
            with self._db:
                room += self._remove(source)
                if isinstance(outcome, Document) and len(outcome.passages) <= room:
                    self._add(source, found[source].stamp, outcome)
                    room -= len(outcome.passages)
                else:
                    reason = outcome if isinstance(outcome, str) else "the index is full; raise `max_passages`"
                    self._db.execute("INSERT INTO skipped VALUES (?, ?, ?)", (source, found[source].stamp, reason))
        self._parser.close()

    def _read(self, source: str, found: FoundFile) -> Document | str:
        try:
            return found.obstacle or documents.read(self._root, source, self._settings, self._parser)
        except Unreadable as error:
            return str(error)

    def _add(self, source: str, stamp: str, document: Document) -> None:
        self._db.execute(
            "INSERT INTO documents VALUES "
            "(:source, :stamp, :title, :series, :replaces, :period, :version, :date, :expires, :warning)",
            {"source": source, "stamp": stamp, "title": document.title, **vars(document.version_info)},
        )
        for passage in document.passages:
            (number,) = self._db.execute(
                "INSERT INTO passages (source, heading, text, page) VALUES (?, ?, ?, ?) RETURNING id",
                (source, *passage),
            ).fetchone()
            self._index.add(number, tables.searchable([document.title, passage.heading, passage.text]))

    def _remove(self, source: str) -> int:
        gone = self._db.execute("DELETE FROM passages WHERE source = ? RETURNING id", (source,)).fetchall()
        self._index.remove(number for (number,) in gone)
        self._db.execute("DELETE FROM documents WHERE source = ?", (source,))
        self._db.execute("DELETE FROM skipped WHERE source = ?", (source,))
        return len(gone)

    def _embed_some(self) -> bool:
        if not self._model:
            return False
        rows = self._db.execute(
            "SELECT id, title, heading, text FROM passages JOIN documents USING (source) WHERE NOT is_embedded LIMIT ?",
            (_BATCH,),
        ).fetchall()
        if rows:
            self._report("indexing")
        vectors = {number: self._model.embed(tables.searchable(parts)) for number, *parts in rows}
        with self._db:
            for number, vector in vectors.items():
                self._db.execute("UPDATE passages SET is_embedded = 1 WHERE id = ?", (number,))
                if vector:
                    self._index.add_vector(number, vector)
        return bool(rows)

    def _report(self, state: str) -> None:
        if state != self._state:
            self._state = state
            _print_state(state, index=self._path.name)


def _open(path: Path, origin: str) -> sqlite3.Connection:
    """Open an index. One that is damaged, or was made from another folder or other settings, is replaced."""
    db = sqlite3.connect(path, timeout=60)
    try:
        is_ours = db.execute("SELECT description FROM origin").fetchall() == [(origin,)]
        is_ours = is_ours and db.execute("PRAGMA quick_check").fetchone() == ("ok",)
    except sqlite3.DatabaseError:
        is_ours = False
    if not is_ours:
        db.close()
        tables.delete(path)
        db = sqlite3.connect(path, timeout=60)
        db.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {tables.SCHEMA} COMMIT;")
        with db:
            db.execute("INSERT INTO origin VALUES (?)", (origin,))
    db.execute("PRAGMA synchronous = NORMAL")
    return db


def _print_state(state: str, reason: str = "", index: str = "") -> None:
    print(json.dumps([state, reason[:2000], index]), flush=True)


def main() -> None:
    job = json.loads(sys.stdin.read())
    die_with(job["controller_pid"])
    os.umask(0o077)
    base, settings = Path(job["base"]), Folder.model_validate(job["settings"])
    try:
        model = embedding.load(settings.model, base) if settings.model else None
    except ValueError as error:
        return _print_state("model_unavailable", str(error))
    os.nice(NICENESS)
    try:
        Locations(Path(job["state"]), DEFAULT_INDEX).record(settings.index)
        with tables.claim(Path(job["index"])) as path:
            Indexer((base / settings.path).resolve(), path, settings, model).run()
    except (OSError, ParserUnavailable, TooManyFiles, sqlite3.Error) as error:
        _print_state("index_unavailable", f"The folder {settings.path} cannot be indexed: {error}.")


if __name__ == "__main__":
    main()
