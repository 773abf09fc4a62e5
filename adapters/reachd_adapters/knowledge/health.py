"""Produces the lines of `reach doctor` for folders of documents and for notebooks. Every function blocks."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from reachd_adapters.contract import Check, Context
from reachd_adapters.knowledge import documents, embedding, tables
from reachd_adapters.knowledge.settings import Folder, Notebook, Searchable

MAX_PROBLEMS = 50


def of_folder(name: str, settings: Folder, context: Context) -> Iterator[Check]:
    subject, root = f"knowledge {name}", context.folder / settings.path
    path = tables.path_of(name, settings, context.state)
    yield from _model(subject, settings, context.folder)
    yield from documents.parser_for(settings).examine(subject)
    if not (os.path.isdir(root) and os.access(root, os.R_OK | os.X_OK)):
        yield Check(subject, False, f"{root} is not a folder that can be read. Create it, or correct `path`.")
    elif not os.path.exists(path):
        yield _writable(subject, path.parent, "index")
    else:
        try:
            with closing(tables.open_to_read(path)) as db:
                sources, passages = db.execute("SELECT count(DISTINCT source), count(*) FROM passages").fetchone()
                problems = tables.problems(db, MAX_PROBLEMS + 1)
        except sqlite3.Error as error:
            yield Check(subject, False, f"Its index cannot be read: {error}. Deleting {path} rebuilds it.")
        else:
            yield Check(subject, True, f"{sources} documents, {passages} passages")
            yield from (Check(subject, False, f"{source!r} {problem}.") for source, problem in problems[:MAX_PROBLEMS])
            if len(problems) > MAX_PROBLEMS:
                yield Check(subject, False, f"More files than these {MAX_PROBLEMS} have problems.")


def of_notebook(name: str, settings: Notebook, context: Context, *, is_in_store: bool = False) -> Iterator[Check]:
    subject = f"notes {name}"
    yield from _model(subject, settings, context.folder)
    if is_in_store:
        yield Check(subject, True, "kept in the store")
    else:
        yield _writable(subject, context.state / settings.store, "store")


def _model(subject: str, settings: Searchable, base: Path) -> Iterator[Check]:
    if settings.model:
        try:
            embedding.load(settings.model, base)
        except ValueError as error:
            yield Check(subject, False, str(error))


def _writable(subject: str, folder: Path, key: str) -> Check:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return Check(subject, True, f"kept in {folder}")
    return Check(subject, False, f"{folder} cannot be written. Set `{key}` to a folder that can.")
