"""Drives one sandbox from the controller. Every wait on its runner has a deadline, and any protocol error ends it."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

from pydantic import BaseModel

from reachd_adapters.blobs import BlobAccess
from reachd_adapters.sandbox.channels import Channels, OnConnection
from reachd_adapters.sandbox.engine import (
    Engine,
    Process,
    SandboxFailure,
    Traits,
    did_not_start,
    require_controls,
    too_slow,
)
from reachd_adapters.sandbox.profile import LANGUAGES, MIB, WORKDIR, IsolationControl, Profile
from reachd_adapters.sandbox.report import Done, Ending, Report
from reachd_images import bundle, seccomp
from reachd_images.runner import frames

SILENCE_S = 20.0  # A runner that receives nothing for this long exits, unless its profile has a long `grace_s`.
_WORKSPACE_SILENCE_S, _WORKSPACE_PING_S = 120.0, 15.0  # A workspace has more to lose, and may be one of many.
_OUT_OF_MEMORY = "it ran out of memory"


class _Hello(BaseModel):
    programs: list[str]


class _Lost(Exception):
    pass


class Sandbox:
    """One sandbox, and the exchange of frames with its runner."""

    def __init__(self, name: str, profile: Profile) -> None:
        self.runs = 0
        self.reusable = self._may_be_reused = False
        self.profile = profile
        self._name = name
        self._channels: Channels | None = None
        self._ping_s = self._pinged_at = 0.0
        self._process: Process | None = None
        self._decoder = frames.Decoder()
        self._programs: list[str] = []
        self._report: Report | None = None
        self._expected = [frames.HELLO]
        self._arrived: dict[bytes, bytes] = {}
        self._changed = asyncio.Event()
        self._loss: str | None = None  # Empty if the stream simply ended.

    @property
    def alive(self) -> bool:
        return self._loss is None

    async def start(self, engine: Engine) -> Traits:
        self._process = await engine.start(self._name, self.profile, self)
        traits = self._process.traits
        require_controls(self._name, self.profile, traits)
        # Without the syscall list, a job could leave something that a scrub does not find.
        self._may_be_reused = self.profile.reuse == "caller" and IsolationControl.SYSCALLS not in traits.weak
        self._write(bundle.pack(_runner_settings(self.profile)))
        try:
            hello = await self._receive(frames.HELLO, self.profile.start_timeout_s)
            self._programs = _Hello.model_validate_json(hello).programs
        except TimeoutError:
            self._lose(too_slow("it was not ready", self.profile))
        except (_Lost, ValueError):
            self._lose("its runner's greeting made no sense")
        else:
            return traits
        raise did_not_start(self._name, await self.cause_of_loss())

    def require(self, program: str) -> None:
        """Raise `language_missing` unless the sandbox's image has this program."""
        if program not in self._programs:
            raise SandboxFailure(
                "language_missing",
                f"The image of profile {self._name} has no {program}. Add it, or shorten the profile's `languages`.",
            )

    def make_workspace(self, on_connection: OnConnection | None) -> Channels:
        """Turn the sandbox into a workspace for good, and return its channels."""
        self.reusable, self._ping_s, self._channels = False, _WORKSPACE_PING_S, Channels(self._write, on_connection)
        options = {
            "network": on_connection is not None,
            "silence_s": max(_WORKSPACE_SILENCE_S, _silence_s(self.profile)),
        }
        self._write(frames.encode(frames.KEEP, json.dumps(options).encode()))
        if not self.alive:
            self._channels.lose()
        return self._channels

    async def run(
        self, args: Mapping[str, Any], blobs: BlobAccess, report: Report, on_connection: OnConnection | None = None
    ) -> Done:
        """Run one job, and return how it ended. If this is cancelled, it stops the job and still returns."""
        self._channels = Channels(self._write, on_connection) if on_connection else None
        self.reusable = False
        self.require(LANGUAGES[args["language"]].program)
        self.runs += 1
        self._report, self._expected = report, [frames.DONE, frames.CLEAN]
        await self._send(_job_frames(self.profile, args, blobs, has_proxy=on_connection is not None))
        try:
            done = await self._await_done(args["timeout_s"] + self.profile.grace_s, "timeout", report)
        except asyncio.CancelledError:
            self._write(frames.encode(frames.CANCEL))
            done = await self._await_done(self.profile.grace_s, "cancelled", report)
        finally:
            self._report = None
            if self._channels:
                self._channels.lose()
        self.reusable = done.reusable and self._may_be_reused
        return done

    async def _send(self, job: AsyncGenerator[bytes, None]) -> None:
        """Write a job as fast as the runner takes it. A small one is written at once, in one piece."""
        unsent, unsent_bytes = [], 0
        async with aclosing(job):
            async for frame in job:
                unsent.append(frame)
                if (unsent_bytes := unsent_bytes + len(frame)) >= frames.MAX_PAYLOAD_BYTES and self._process:
                    self._write(b"".join(unsent))
                    unsent, unsent_bytes = [], 0
                    try:
                        await asyncio.wait_for(self._process.drain(), self.profile.start_timeout_s)
                    except TimeoutError:
                        self._lose(too_slow("it accepted no more input", self.profile))
                if not self.alive:
                    return
        self._write(b"".join(unsent))

    async def _await_done(self, limit_s: float, overdue: Ending, report: Report) -> Done:
        started_at = time.monotonic()
        try:
            return Done.model_validate_json(await self._receive_done(limit_s, report, may_extend=overdue == "timeout"))
        except TimeoutError:
            ended = overdue
        except (_Lost, ValueError):
            self._lose("its runner's report made no sense")
            if (cause := await self.cause_of_loss()) != _OUT_OF_MEMORY:
                raise SandboxFailure("sandbox_lost", f"The sandbox was lost during the run: {cause}") from None
            ended = "out_of_memory"
        await self.destroy()
        had_files = report.has_files
        report.drop_last_file()
        return Done(ended=ended, wall_ms=round((time.monotonic() - started_at) * 1000, 3), files_truncated=had_files)

    async def _receive_done(self, limit_s: float, report: Report, *, may_extend: bool) -> bytes:
        """Wait for the runner's account of the job. A job whose files are arriving has ended, and did not time out."""
        try:
            return await self._receive(frames.DONE, limit_s)
        except TimeoutError:
            if not (may_extend and report.has_files):
                raise
        try:
            return await self._receive(frames.DONE, self.profile.start_timeout_s)
        except TimeoutError:
            self._lose(too_slow("the script ended, but its files did not arrive", self.profile))
            raise _Lost from None

    async def cause_of_loss(self) -> str:
        if self._loss or not self._process:
            return self._loss or "it was destroyed"
        exit_info = await self._process.exit_info()
        return _OUT_OF_MEMORY if exit_info.out_of_memory else exit_info.stderr_tail or "its container was stopped"

    async def scrubbed(self) -> bool:
        """Wait for the runner to clean up after a job, and return whether the sandbox can serve another."""
        try:
            await self._receive(frames.CLEAN, self.profile.grace_s)
        except (_Lost, TimeoutError):
            return False
        return self.alive

    def ping(self) -> None:
        if time.monotonic() - self._pinged_at >= self._ping_s:
            self._pinged_at = time.monotonic()
            self._write(frames.encode(frames.PING))

    async def destroy(self) -> None:
        self._lose("it was destroyed")
        process, self._process = self._process, None
        if process:
            await asyncio.shield(process.destroy())

    def data_received(self, data: bytes) -> None:
        if not self.alive:
            return
        self._decoder.feed(data)
        try:
            while self.alive and (frame := self._decoder.pop()):
                self._accept(*frame)
        except (frames.FrameError, ValueError) as error:
            self._lose(f"its runner broke the protocol ({error})")

    def stream_ended(self) -> None:
        self._lose("")

    def _accept(self, kind: bytes, payload: bytes) -> None:
        if self._expected[:1] == [kind]:
            self._arrived[self._expected.pop(0)] = payload
            self._report = None
            self._changed.set()
        elif self._channels and kind in frames.CHANNEL_KINDS:
            self._channels.take(kind, payload)
        elif kind == frames.FAILED:
            self._lose(payload[:1000].decode(errors="replace") or "its runner failed")
        elif self._report:
            self._report.add(kind, payload)
        else:
            raise ValueError("a frame out of turn")

    async def _receive(self, kind: bytes, limit_s: float) -> bytes:
        async with asyncio.timeout(limit_s):
            while kind not in self._arrived:
                if not self.alive:
                    raise _Lost
                self._changed.clear()
                await self._changed.wait()
        return self._arrived.pop(kind)

    def _lose(self, cause: str) -> None:
        if self.alive:
            self._loss = cause
            if self._channels:
                self._channels.lose()
            self._changed.set()

    def _write(self, data: bytes | memoryview) -> None:
        if self._process:
            self._process.write(data)


async def try_profile(engine: Engine, name: str, profile: Profile) -> Traits:
    """Start and destroy one sandbox, and return its traits. Raise `SandboxFailure` if the profile is unusable."""
    sandbox = Sandbox(name, profile)
    try:
        traits = await sandbox.start(engine)
        for language in profile.languages:
            sandbox.require(LANGUAGES[language].program)
    finally:
        await sandbox.destroy()
    return traits


def _silence_s(profile: Profile) -> float:
    return max(SILENCE_S, 4 * profile.grace_s)


def _runner_settings(profile: Profile) -> dict[str, object]:
    return {
        "workdir": WORKDIR,
        "mounts": list(profile.mounts_mb),
        "preload": profile.preload,
        "programs": [LANGUAGES[language].program for language in profile.languages],
        "output_bytes": profile.output_kb * 1024,
        "flood_bytes": profile.flood_mb * MIB,
        "collect_bytes": profile.collect_mb * MIB,
        "cpu_s": profile.cpu_s,
        "silence_s": _silence_s(profile),
        "newest_syscall": seccomp.syscall_list()["newest"],
    }


async def _job_frames(
    profile: Profile, args: Mapping[str, Any], blobs: BlobAccess, has_proxy: bool
) -> AsyncGenerator[bytes, None]:
    language = LANGUAGES[args["language"]]
    for frame in frames.encode_file(language.script, args["code"].encode()):
        yield frame
    inputs = [(partial(frames.encode_file, name), content) for name, content in args["files"].items()]
    inputs += [(partial(frames.encode_chunks, frames.STDIN), args["stdin"])] if args["stdin"] else []
    for encode, content in inputs:
        async for piece in blobs.read(content):
            for frame in encode(piece):
                yield frame
    job = {
        "program": language.program,
        "script": language.script,
        "fork": args["language"] == "python" and profile.python == "fork",
        "args": args["args"],
        "env": dict(args["env"]),
        "collect": args["collect"],
        "network": has_proxy,
        "timeout_s": args["timeout_s"],
    }
    yield frames.encode(frames.RUN, json.dumps(job, ensure_ascii=False).encode())
