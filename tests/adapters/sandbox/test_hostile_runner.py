"""Whatever bytes a runner sends, the controller answers within its deadline with a result or a clear failure."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachd_adapters import Failure, json_bytes
from reachd_adapters.blobs import InlineBlobs
from reachd_adapters.sandbox import sandbox
from reachd_adapters.sandbox.docker.stream import AttachStream
from reachd_adapters.sandbox.engine import ExitInfo, Traits
from reachd_adapters.sandbox.profile import Profile
from reachd_adapters.sandbox.report import Done, Report
from reachd_images.runner import frames
from tests.support.waiting import eventually

PROFILE = Profile(image="scripted", output_kb=1, grace_s=0.002, start_timeout_s=0.002)
ARGS = {
    "code": "",
    "language": "python",
    "timeout_s": 0.001,
    "stdin": "",
    "args": [],
    "env": {},
    "files": {},
    "collect": [],
    "network": False,
}
HELLO = frames.encode(frames.HELLO, b'{"programs": ["python3"]}')
DONE = frames.encode(frames.DONE, b'{"ended": "exited", "exit_code": 0, "reusable": true}')


class ScriptedEngine:
    """Answers each write of the controller's with the next list of pieces. None ends the stream."""

    traits = Traits.enforced_except([], "scripted", survives_out_of_memory=True)

    def __init__(self, *answers):
        self.answers = list(answers)
        self.destroyed = False

    async def start(self, name, profile, listener):
        self.stream = AttachStream(listener)
        return self

    def write(self, _):
        for piece in self.answers.pop(0) if self.answers else ():
            if piece is None:
                self.stream.connection_lost(None)
            else:
                self.stream.data_received(b"\1\0\0\0" + len(piece).to_bytes(4) + piece)

    async def exit_info(self):
        return ExitInfo(False, "")

    async def destroy(self):
        self.destroyed = True


async def converse(engine):
    box, report = sandbox.Sandbox("scripted", PROFILE), Report(PROFILE, 0.001, lambda *_: None, InlineBlobs())
    async with asyncio.timeout(30):
        try:
            await box.start(engine)
            result = await report.result(await box.run(ARGS, InlineBlobs(), report))
        except Failure as failure:
            return failure.code, False
        return result, box.reusable and await box.scrubbed()


json_values = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3)
reports = st.dictionaries(st.sampled_from([*Done.model_fields, "programs"]), json_values | st.just("exited"))
names = st.sampled_from([b"a", b"../a", b"/a", b"", b"a//b", b"\xff"]).map(lambda name: name + b"\0data")
payloads = st.binary() | names | reports.map(lambda report: json.dumps(report).encode()) | st.just(b"[" * 5000)
kinds = st.sampled_from(
    [frames.HELLO, frames.STDOUT, frames.STDERR, frames.FILE, frames.DONE, frames.CLEAN, frames.FAILED]
)
pieces = st.lists(
    st.builds(frames.encode, kinds, payloads)
    | st.builds(frames.encode, st.just(frames.STDOUT), st.binary(min_size=300, max_size=600))
    | st.sampled_from([DONE, DONE[:9], None, b"O\xff\xff\xff\xff"])
    | st.binary()
)


@settings(max_examples=600)
@given(st.just([HELLO]) | pieces, pieces)
def test_no_byte_stream_crashes_or_stalls_the_controller(greeting, answer):
    result, _ = asyncio.run(converse(ScriptedEngine(greeting, answer)))
    if isinstance(result, str):
        assert result in ("sandbox_broken", "sandbox_lost", "language_missing")
    else:
        json.dumps(result, allow_nan=False, ensure_ascii=False).encode()
        assert len(json_bytes.decode(result["stdout"])) <= 1024
        assert not any(name.startswith("/") or ".." in name.split("/") for name in result["files"])


async def test_an_honest_stream_is_understood_one_byte_at_a_time():
    answer = frames.encode(frames.STDOUT, b"hi") + DONE + frames.encode(frames.CLEAN)
    result, reusable = await converse(ScriptedEngine([HELLO], [bytes([byte]) for byte in answer]))
    assert (result["stdout"], result["ended"], reusable) == ("hi", "exited", True)


async def test_a_silent_runner_is_destroyed_at_the_outer_deadline_and_its_output_kept():
    engine = ScriptedEngine([HELLO], [frames.encode(frames.STDOUT, b"hi")])
    result, reusable = await converse(engine)
    assert (result["stdout"], result["ended"], reusable, engine.destroyed) == ("hi", "timeout", False, True)


async def test_a_runner_that_is_slow_to_start_is_not_said_to_have_failed_otherwise():
    with pytest.raises(Failure, match=r"not ready within 0.002 s. On a slow host, raise the profile's start_timeout_s"):
        await sandbox.Sandbox("scripted", PROFILE).start(ScriptedEngine())


async def test_a_job_whose_files_are_slow_to_arrive_has_not_timed_out():
    engine = ScriptedEngine([HELLO], [*frames.encode_file("out", b"whole")])
    box = sandbox.Sandbox("scripted", PROFILE.model_copy(update={"start_timeout_s": 30}))
    report = Report(PROFILE, 0.001, lambda *_: None, InlineBlobs())
    await box.start(engine)
    running = asyncio.create_task(box.run(ARGS, InlineBlobs(), report))
    assert not (await asyncio.wait([running], timeout=10 * PROFILE.grace_s))[0]

    box.data_received(DONE)
    result = await report.result(await running)
    assert (result["ended"], result["files"]) == ("exited", {"out": "whole"})


async def test_a_file_that_never_finishes_arriving_is_not_returned():
    assert await converse(ScriptedEngine([HELLO], [*frames.encode_file("out", b"half")])) == ("sandbox_lost", False)


async def test_a_cancelled_run_returns_no_part_of_a_file():
    files = [*frames.encode_file("first", b"whole"), *frames.encode_file("second", b"half")]
    box, report = sandbox.Sandbox("scripted", PROFILE), Report(PROFILE, 30, lambda *_: None, InlineBlobs())
    await box.start(ScriptedEngine([HELLO], files))
    running = asyncio.create_task(box.run(ARGS | {"timeout_s": 30}, InlineBlobs(), report))
    await eventually(lambda: report.has_files)

    running.cancel()
    result = await report.result(await running)
    assert (result["ended"], result["files"], result["files_truncated"]) == ("cancelled", {"first": "whole"}, True)


async def test_a_flood_of_empty_frames_ends_the_sandbox():
    assert await converse(ScriptedEngine([HELLO], [frames.encode(frames.STDOUT) * 100_000])) == ("sandbox_lost", False)


async def test_a_word_after_the_end_keeps_a_sandbox_from_reuse():
    answer = [DONE, frames.encode(frames.CLEAN), frames.encode(frames.STDOUT, b"for the next run")]
    result, reusable = await converse(ScriptedEngine([HELLO], answer))
    assert (result["stdout"], reusable) == ("", False)
