"""The worker processes of one database. `worker/__init__.py` says why there are any."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from reachd_adapters.contract import Failure
from reachd_adapters.platforms import LIMITS_DATA_SIZE
from reachd_adapters.sql.worker.job import Job

_IDLE_S = 60.0
_GRACE_S = 15.0  # To start, and to stop a statement. A worker keeps the time limit itself.
_CHECK_MEMORY_S = 0.02
_MAX_ANSWER_BYTES = 32 * 1024 * 1024
# Imported by its full name, the worker would load this package's dependencies, and double in size.
_START = "import sys; sys.path.insert(0, sys.argv[1]); from worker.main import serve; serve(int(sys.argv[2]))"
# Others may hold secrets, or like PGHOST steer a driver.
_INHERITED = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "SSL_CERT_DIR", "SSL_CERT_FILE", "TMPDIR")


class Pool:
    """Runs one database's jobs in a limited number of worker processes, which it reuses."""

    def __init__(self, target: str, size: int, memory_mb: int) -> None:
        self._target = target
        self._memory_mb = memory_mb
        self._semaphore = asyncio.Semaphore(size)
        self._idle: dict[Process, asyncio.TimerHandle] = {}
        self._ending: set[asyncio.Task[None]] = set()

    async def run(self, job: Job) -> dict[str, Any]:
        try:
            async with asyncio.timeout(job.timeout_s):
                await self._semaphore.acquire()
        except TimeoutError:
            message = f"Every connection to {self._target} was in use for {job.timeout_s:g} s."
            raise Failure(
                "database_busy", message, may_have_happened=False, retryable=True, callers_fault=True
            ) from None
        try:
            answer = await self._ask(await self._take(), job)
        finally:
            self._semaphore.release()
        if "failure" in answer:
            raise Failure(**answer["failure"])
        return dict(answer["result"])

    async def _take(self) -> Process:
        while self._idle:
            worker, timer = self._idle.popitem()
            timer.cancel()
            if worker.returncode is None:
                return worker
        try:
            return await asyncio.create_subprocess_exec(
                *(sys.executable, "-Pc", _START, str(Path(__file__).parent), str(self._memory_mb)),
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                env={name: os.environ[name] for name in _INHERITED if name in os.environ},
                limit=_MAX_ANSWER_BYTES,
                start_new_session=True,
            )
        except OSError as error:
            message = f"No process could be started for {self._target}: {error.strerror}."
            raise Failure("worker_failed", message, may_have_happened=False, retryable=True) from None

    async def _ask(self, worker: Process, job: Job) -> dict[str, Any]:
        assert worker.stdin
        assert worker.stdout
        answer: dict[str, Any] = {}
        watch = None if LIMITS_DATA_SIZE else asyncio.create_task(_kill_above(worker, self._memory_mb * 2**20))
        try:
            async with asyncio.timeout(job.timeout_s + _GRACE_S):
                worker.stdin.write(json.dumps(asdict(job)).encode() + b"\n")
                answer = dict(json.loads(await worker.stdout.readline()))
        except TimeoutError:
            message = f"{self._target} did not answer in {job.timeout_s:g} s."
            raise Failure("upstream_timeout", message, may_have_happened=job.writes) from None
        except (OSError, ValueError):
            if watch and watch.done() and watch.result():
                message = f"The statement on {self._target} needs more memory than a statement may have."
                raise Failure("reply_too_large", message, may_have_happened=job.writes, callers_fault=True) from None
            message = f"The process that ran the statement on {self._target} died."
            raise Failure("worker_failed", message, may_have_happened=job.writes) from None
        finally:
            if watch:
                watch.cancel()
            if answer.get("is_reusable"):
                self._idle[worker] = asyncio.get_running_loop().call_later(_IDLE_S, self._retire, worker)
            else:
                self._retire(worker)
        return answer

    def _retire(self, worker: Process) -> None:
        if timer := self._idle.pop(worker, None):
            timer.cancel()
        ending = asyncio.create_task(_end(worker))
        self._ending.add(ending)
        ending.add_done_callback(self._ending.discard)

    async def close(self) -> None:
        for worker in list(self._idle):
            self._retire(worker)
        await asyncio.gather(*self._ending)


async def _kill_above(worker: Process, max_bytes: int) -> bool:
    """Kill a worker once it holds over `max_bytes`, and return True. Return False if it ends by itself."""
    with suppress(psutil.Error, ProcessLookupError):
        usage = psutil.Process(worker.pid)
        while usage.memory_info().rss <= max_bytes:  # noqa: ASYNC110 (No event reports a process's growth.)
            await asyncio.sleep(_CHECK_MEMORY_S)
        worker.kill()
        return True
    return False


async def _end(worker: Process) -> None:
    """End a worker by closing its input.

    It then stops its statement, which a kill would leave running on the server.
    """
    assert worker.stdin
    assert worker.stdout
    worker.stdin.close()
    try:
        async with asyncio.timeout(_GRACE_S):
            await worker.stdout.read()
    except TimeoutError:
        with suppress(ProcessLookupError):
            worker.kill()
    await worker.wait()
