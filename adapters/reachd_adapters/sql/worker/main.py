"""The main loop of a worker, which also enforces each job's timeout."""

import importlib
import json
import os
import resource
import select
import sys
import threading
from contextlib import suppress
from typing import Any

from . import page
from .failures import failure
from .job import HIDDEN_MESSAGE, ConnectionInfo, Job, Refusal, Session, how_to_install

_INTERRUPTIONS, _BETWEEN_S = 8, 0.25


def serve(memory_mb: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # The controller's own limit is lower still, or this is macOS and the pool watches.
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mb * 2**20,) * 2)
    for line in sys.stdin.buffer:
        asked = json.loads(line)
        job = Job(**asked | {"place": ConnectionInfo(**asked["place"])})
        try:
            session = importlib.import_module(f".{job.dialect}", __package__).Connection(job)
        except ImportError:
            _answer({"failure": failure(job, Refusal("missing_library", how_to_install(job.dialect)), False)})
        else:
            _answer(_Run(job, session).watched())


def _answer(answer: dict[str, Any]) -> None:
    sys.stdout.buffer.write(json.dumps(answer, ensure_ascii=False).encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()


class _Run:
    def __init__(self, job: Job, session: Session) -> None:
        self._job = job
        self._session = session
        self._is_connected = self._is_committing = self._is_stopped = False

    def watched(self) -> dict[str, Any]:
        done, doing = os.pipe()
        watcher = threading.Thread(target=self._watch, args=(done,), daemon=True)
        watcher.start()
        try:
            answer = self._outcome()
            with suppress(Exception):
                self._session.close()
        finally:
            os.close(doing)
            watcher.join()
            os.close(done)
        return answer

    def _watch(self, done: int) -> None:
        if done in select.select([done, sys.stdin.fileno()], [], [], self._job.timeout_s)[0]:
            return
        self._is_stopped = True
        for _ in range(_INTERRUPTIONS):  # One that falls between two statements is lost.
            with suppress(Exception):
                self._session.interrupt()
            if select.select([done], [], [], _BETWEEN_S)[0]:
                return
        try:
            _answer({"failure": failure(self._job, self._timeout(), self._job.writes and self._is_connected)})
        finally:
            os._exit(1)

    def _timeout(self) -> Refusal:
        return Refusal("query_timeout") if self._is_connected else Refusal("upstream_unreachable", "It is silent.")

    def _outcome(self) -> dict[str, Any]:
        try:
            self._session.connect()
            self._is_connected = True
            self._raise_if_stopped()
            return {"result": self._write() if self._job.writes else self._read(), "is_reusable": True}
        except Exception as error:
            refusal = self._explain(error)
        may_have_happened = self._job.writes and self._is_connected and not self._is_undone()
        is_reusable = refusal.code != "reply_too_large"
        return {"failure": failure(self._job, refusal, may_have_happened), "is_reusable": is_reusable}

    def _raise_if_stopped(self) -> None:
        """Raise if the job has been interrupted.

        Some functions, such as MySQL's SLEEP, return as if all were well when they are interrupted.
        """
        if self._is_stopped:
            raise self._timeout()

    def _read(self) -> dict[str, Any]:
        result = page.take(self._job, *self._session.read())
        warnings = self._session.end_read()
        if warnings and self._job.hides_messages:
            warnings = [HIDDEN_MESSAGE]
        self._raise_if_stopped()
        return result | {"warnings": warnings} if warnings else result

    def _write(self) -> dict[str, Any]:
        columns, rows, changed = self._session.write()
        result = page.take(self._job, columns, rows)
        if self._job.max_changed and changed > self._job.max_changed:
            raise Refusal("too_many_changes", f"It matches {changed}, and `max_changed` is {self._job.max_changed}.")
        self._raise_if_stopped()
        self._is_committing = True
        self._session.commit()
        return {"changed": changed} | result if columns else {"changed": changed}

    def _is_undone(self) -> bool:
        with suppress(Exception):
            return self._session.roll_back() and not (self._is_committing and self._is_stopped)
        return False

    def _explain(self, error: Exception) -> Refusal:
        if self._is_stopped:
            return self._timeout()
        if isinstance(error, Refusal):
            return error
        if isinstance(error, MemoryError):
            return Refusal("reply_too_large", "It needs more memory than a statement may have.")
        if not (refusal := self._session.explain(error)):
            return Refusal("upstream_error", f"Its driver raised {type(error).__name__}.")
        return Refusal(refusal.code, HIDDEN_MESSAGE) if self._job.hides_messages and self._is_connected else refusal
