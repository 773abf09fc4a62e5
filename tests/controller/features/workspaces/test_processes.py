"""What a command leaves running, the input of a background process, and the cancellation of a command."""

import asyncio

import grpc
import pytest

from reachd import Denied
from reachd._steps import Sleep
from tests.controller.features.workspaces.test_jobs import ESCAPE, running
from tests.support.installation import NO_SANDBOXES, Installation, failure, rule
from tests.support.waiting import eventually, until

SERVER = "echo begun; nohup sh -c 'until [ -e go ]; do sleep 0.01; done; echo later; exit 7' &"


def test_what_a_command_leaves_running_becomes_a_background_process(box):
    result = box.run(f"{SERVER} exit 3", language="bash")
    assert (result.stdout, result.exit_code, result.background_ended) == ("begun\n", 3, False)
    assert [(each.id, each.running) for each in box.processes() if each.running] == [(result.background, True)]
    assert [each.name for each in box.files.list()] == []

    box.files.write("go", "")
    process = box.process(result.background)
    assert (process.wait().exit_code, process.logs().stdout) == (7, "later\n")
    assert box.exec(["sh", "-c", "true & wait"]).background is None


def test_the_commands_timeout_does_not_apply_to_what_it_left_running(box):
    process = box.process(box.run("sleep 3001 &", language="bash", timeout_s=2).background)
    assert process.wait(2.5).running


@pytest.mark.parametrize("signal", ["KILL", "TERM"])
def test_a_signal_reaches_all_that_a_command_left_running(box, signal):
    result = box.run(f"{ESCAPE} until [ $(pgrep -cfx 'sleep 3001') = 3 ]; do sleep 0.01; done", language="bash")
    process = box.process(result.background)
    assert "sleep 3001" in process.status().command
    process.kill(signal)
    assert (process.wait().running, running(box, "sleep 3001")) == (False, 0)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    budgets = {"no-loops": {"per": "job", "identical_failures": 3}}
    profiles = NO_SANDBOXES | {"python": {"warm": 0}}
    with Installation(tmp_path_factory.mktemp("site"), profiles=profiles, budgets=budgets) as site:
        yield site


@pytest.mark.parametrize(
    "restriction",
    [
        {"effect": "deny"},
        {"effect": "approve", "approvers": {"roles": ["operator"]}},
        {"effect": "allow", "rate": "1/day"},
    ],
    ids=["denied", "needs approval", "rate limited"],
)
def test_without_a_plain_grant_of_start_it_is_ended_and_the_result_says_so(guarded, restriction):
    guarded.set_rules([*guarded.starting_rules, rule("restricted", ["processes.start"], **restriction)])
    with guarded.client() as reach, reach.workspace() as box:
        result = box.run(f"{ESCAPE} exit 3", language="bash")
        assert (result.exit_code, result.background, result.background_ended) == (3, None, True)
        assert (running(box, "sleep 3001"), box.processes()) == (0, [])
    guarded.set_rules(guarded.starting_rules)


def test_a_halt_ends_what_a_command_left_running(guarded):
    with guarded.client() as reach, guarded.client("operator") as operator, reach.workspace() as box:
        process = box.process(box.run(ESCAPE, language="bash").background)
        operator.call("controller.halt")
        operator.call("controller.resume")
        assert (process.wait().ended, running(box, "sleep 3001")) == ("cancelled", 0)


def test_the_loop_guard_stops_a_loop_and_not_a_wait(guarded):
    with guarded.client() as reach, reach.for_job("work").workspace() as box:
        assert {box.exec(["test", "-e", "ready"]).exit_code for _ in range(6)} == {1}

        server = box.start(["sleep", "3000"])
        assert {box.exec(["ls", "ready"]).exit_code for _ in range(6)} == {2}
        server.kill()

        for _ in range(3):  # A wait between two tries does not hide the loop.
            assert (box.exec(["ls", "ready"]).exit_code, box.exec(["test", "-e", "ready"]).exit_code) == (2, 1)
        with pytest.raises(Denied, match="cut a loop"):
            box.exec(["ls", "ready"])


def test_a_background_process_can_be_given_input_from_any_connection(box, site):
    process = box.start(["cat"], open_stdin=True)
    process.write("one\n")
    until(lambda: process.logs().stdout == "one\n")
    with site.client() as later:
        later.attach(box.id).process(process.id).write(b"\xff", close=True)
    assert (process.wait().exit_code, process.logs().stdout_bytes) == (0, b"one\n\xff")
    assert (
        failure(process.write, "late").code == failure(box.start(["sleep", "3000"]).write, "x").code == "input_closed"
    )


def test_input_for_a_process_that_has_closed_it_is_an_error(box):
    process = box.start(["sh", "-c", "exec <&-; echo closed; sleep 3000"], open_stdin=True)
    until(lambda: process.logs().stdout)
    assert failure(process.write, "lost").code == "input_closed"


@pytest.mark.parametrize(("cause", "is_looked_for"), [("failed to connect", False), ("Socket closed", True)])
def test_an_interrupted_command_is_sent_again_to_be_cancelled_only_if_it_may_have_arrived(reach, cause, is_looked_for):
    reach.actions()
    steps = reach._protocol.submit_or_cancel("workspace.exec", "python", {}, True)
    next(steps)
    lost = grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, grpc.aio.Metadata(), grpc.aio.Metadata(), cause)
    assert isinstance(steps.throw(lost), Sleep)
    try:
        sent = steps.throw(KeyboardInterrupt()).method
    except KeyboardInterrupt:
        sent = None
    assert sent == ("Call" if is_looked_for else None)


def test_input_that_is_not_read_is_bounded_and_none_is_lost(box):
    process = box.start(["sh", "-c", "until [ -e go ]; do sleep 0.01; done; wc -c"], open_stdin=True)
    process.write("x" * 1_000_000)
    assert failure(process.write, "x" * 1_000_000).code == "input_full"
    process.write("x", close=True)
    box.files.write("go", "")
    assert (process.wait().exit_code, process.logs().stdout) == (0, "1000001\n")


def test_logs_never_cut_a_character_in_two(box):
    process = box.start(["cat"], open_stdin=True)
    process.write("a表".encode()[:-1])
    first = until(lambda: (logs := process.logs()).stdout and logs)
    process.write("表b".encode()[2:], close=True)
    process.wait()
    assert (first.stdout, first.truncated, process.logs(after=first).stdout) == ("a", False, "表b")

    chatty = box.start(["python3", "-c", "print('表' * 100_000, end='')"])
    assert chatty.wait().exit_code == 0
    assert (set(chatty.logs().stdout), chatty.logs().truncated) == ({"表"}, True)


@pytest.mark.parametrize(
    "options", [{}, {"on_output": print}, {"stdin": iter([b"x"])}], ids=["plain", "live", "streamed"]
)
async def test_cancelling_an_awaited_command_cancels_it(site, box, options):
    async with site.async_client() as reach:
        waiting = asyncio.create_task((await reach.attach(box.id)).exec(["sleep", "3001"], **options))
        await eventually(lambda: running(box, "sleep 3001"))
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting
    until(lambda: not running(box, "sleep 3001"), 10)


def test_a_module_that_is_edited_within_the_second_runs_its_new_code(box):
    for sign, answer in [("-", "1"), ("+", "5")]:
        box.files.write("sums.py", f"def of(a, b): return a {sign} b")
        box.exec(["touch", "-d", "@1000000000", "sums.py"])
        assert box.run("import sums; print(sums.of(3, 2))").stdout == f"{answer}\n"
        assert box.exec(["python3", "-c", "import sums; print(sums.of(3, 2))"]).stdout == f"{answer}\n"
        assert box.eval("import importlib, sums; importlib.reload(sums).of(3, 2)").value == answer


HANG = """
import os, time
try:
    while os.fork(): pass
except OSError: pass
time.sleep(3000)
"""


def test_a_program_that_hangs_at_the_process_limit_is_said_to_have_met_it(reach, small):
    assert reach.run(HANG, profile="small", timeout_s=3).ended == small.run(HANG, timeout_s=3).ended == "process_limit"
