"""Commands, background processes and terminals, and what each leaves of the others when it meets a limit."""

import asyncio
import hashlib
import io
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.installation import failure
from tests.support.waiting import until

# Children that leave their parent, their group and their session.
ESCAPE = "(setsid sleep 3001 &); setsid sh -c 'sleep 3001 & wait' & sleep 3001 &"


def running(box, text):
    return int(box.exec(["pgrep", "-cfx", text]).stdout)


def test_a_command_has_its_folder_environment_input_and_exit_code(box):
    box.files.write("lib/mine.py", "value = 7")
    result = box.exec(["sh", "-c", 'pwd; echo "$A" >&2; cat; exit 3'], cwd="lib", env={"A": "a\nb"}, stdin=b"\xff")
    assert (result.stdout_bytes, result.stderr, result.exit_code) == (b"/sandbox/lib\n\xff", "a\nb\n", 3)
    code = "import mine, pathlib, sys; print(mine.value, pathlib.Path(__file__).parent, sys.argv[1:])"
    assert box.run(code, cwd="lib", args=["x"]).stdout == "7 /sandbox/lib ['x']\n"
    assert box.exec(["cat"]).exit_code == 0
    assert box.exec(["ls", "/proc/self/fd"]).stdout.split() == ["0", "1", "2", "3"]
    missing = box.exec(["no-such-program"])
    assert (missing.exit_code, missing.stderr) == (127, "no-such-program: command not found\n")
    assert failure(box.exec, ["ls"], cwd="nowhere").code == "no_such_file"


def test_output_comes_as_it_is_written_and_past_its_cap_head_and_tail_are_kept(box, small):
    def answer(output):
        box.files.write("seen", output.data)

    code = "echo first; until [ -e seen ]; do sleep 0.01; done"
    assert box.run(code, language="bash", on_output=answer).stdout == "first\n"
    result = small.run("import sys\nfor each in sys.stdout, sys.stderr: each.write('a' + 'b' * 1_000_000 + 'c')")
    assert (result.truncated, result.stderr_size_bytes, len(result.stdout)) == (True, 1_000_002, 4096)
    assert result.stdout[0] + result.stdout[-1] == "ac"
    assert {small.exec(["yes"]).ended for _ in range(20)} == {"output_limit"}


def test_input_is_streamed_from_a_file_or_an_iterable(box):
    content = os.urandom(40_000_000)
    assert box.exec(["sha256sum"], stdin=io.BytesIO(content)).stdout[:64] == hashlib.sha256(content).hexdigest()
    assert box.exec(["head", "-n", "1"], stdin=iter(lambda: b"again\n", None)).stdout == "again\n"
    assert box.exec(["wc", "-c"], stdin=bytes(5_000_000)).stdout == "5000000\n"


def test_a_program_can_be_talked_to_and_its_output_then_has_no_cap(small):
    with small.spawn(["sh", "-c", "read word; echo $word; echo aside >&2; head -c 20000000 /dev/zero"]) as stream:
        stream.write("hello\n")
        first = stream.read()
        result = stream.wait()
    assert (first + result.stdout_bytes, result.stderr) == (b"hello\n" + bytes(20_000_000), "aside\n")


def test_commands_run_at_once(box):
    meet = "touch $1; until [ $(ls | wc -l) = 8 ]; do sleep 0.01; done; echo $1"
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda number: box.run(meet, language="bash", args=[str(number)]), range(8))
    assert [result.stdout for result in results] == [f"{number}\n" for number in range(8)]


def test_a_timeout_ends_all_of_a_jobs_children_and_leaves_the_files_and_the_other_jobs(box):
    other = box.start(["sh", "-c", "(setsid sleep 3002 &); sleep 3002"])
    until(lambda: running(box, "sleep 3002") == 2)
    result = box.run(f"echo kept | tee file; {ESCAPE} sleep 3001", language="bash", timeout_s=0.5)
    assert (result.ended, result.stdout, running(box, "sleep 3001")) == ("timeout", "kept\n", 0)
    assert (other.status().running, running(box, "sleep 3002"), box.files.read("file")) == (True, 2, b"kept\n")


def test_running_out_of_memory_ends_only_that_job(small):
    small.files.write("a", "kept")
    other = small.start(["sleep", "3000"])
    small.eval("x = 5")
    result = small.run("import subprocess; subprocess.Popen(['sleep', '3001']); x = bytearray(b'x') * 200_000_000")
    assert (result.ended, running(small, "sleep 3001")) == ("out_of_memory", 0)
    assert (other.status().running, small.files.read("a"), small.eval("x").value) == (True, b"kept", "5")
    assert small.exec(["false"]).ended == "exited"


def test_a_command_that_needs_memory_goes_before_a_larger_interpreter(reach):
    with reach.workspace() as box:
        box.eval("big = bytearray(b'x') * 300 * 2**20")
        assert box.run("more = bytearray(b'x') * 240 * 2**20").ended == "out_of_memory"
        assert box.eval("len(big) >> 20").value == "300"


@pytest.mark.parametrize(
    "code",
    [
        "import os\nwhile True:\n    try: os.fork()\n    except OSError: pass",
        "import os\nwhile True:\n    try: os.fork() and os._exit(0); os.setsid()\n    except OSError: pass",
    ],
    ids=["a fork bomb", "one that forks to escape"],
)
def test_a_job_that_forks_without_end_is_ended_and_the_workspace_goes_on(small, code):
    if background := small.run(code, timeout_s=1).background:
        assert not small.process(background).kill().running
    # PID 1, the kept template and the spawner of `ps`.
    assert small.exec(["ps", "-eo", "comm="]).stdout.split() == ["python3", "python3", "python3", "ps"]


def test_at_the_process_limit_files_and_kill_still_work(small):
    code = "import os, time\ntry:\n    while os.fork(): pass\nexcept OSError: print('full')\ntime.sleep(3000)"
    hog = small.start(["python3", "-c", code])
    until(lambda: hog.logs().stdout)
    assert failure(small.exec, ["true"]).code == "process_limit"
    small.files.write("a", "")
    hog.kill()
    assert small.exec(["true"]).exit_code == 0


def test_one_command_leaves_nothing_to_the_next(box):
    box.exec(["sh", "-c", "umask 77; ulimit -n 50; cd /tmp; kill -TERM $PPID"], env={"LEFT": "1"})
    look = ["sh", "-c", 'echo "$(umask) $(ulimit -n) $PWD $LEFT"; grep SigBlk /proc/self/status; yes | true']
    seen = box.exec(look)
    assert (seen.stdout.split(), seen.stderr) == (["0022", "1024", "/sandbox", "SigBlk:", "0" * 16], "")
    box.start(["sh", "-c", "pkill -9 python"]).wait()
    assert box.exec(["sh", "-c", "kill -9 $PPID; sleep 3001"]).ended == "signaled"
    assert (running(box, "sleep 3001"), box.exec(["echo", "x" * 100_000]).stdout_size_bytes) == (0, 100_001)


def test_a_job_that_kills_everything_loses_no_file(box):
    box.files.write("a", "kept")
    box.run("for n in $(seq 64); do kill -$n 1; done; pkill -9 python; kill -9 -1", language="bash")
    assert box.files.read("a") == b"kept"


def test_the_profiles_cpu_limit_holds_for_each_job(reach):
    with reach.workspace("one-cpu-second") as box:
        assert box.run("import os; os.fork()\nwhile True: pass").ended == "cpu_limit"
        assert box.exec(["sleep", "0.3"]).ended == "exited"


def test_cancelling_ends_a_command_and_keeps_its_output(box, reach):
    args = {"workspace": box.id, "argv": ["sh", "-c", f"echo begun; {ESCAPE} wait"]}
    task = reach.call("workspace.exec", "python", args, wait=False)
    next(event for event in reach.watch(task.id) if hasattr(event, "data"))
    task = reach.cancel(task.id)
    assert (task.state, task.result["stdout"], running(box, "sleep 3001")) == ("cancelled", "begun\n", 0)


def test_a_background_process_is_found_again_from_a_new_connection(box, site):
    started = box.start(["sh", "-c", "echo one; until [ -e go ]; do sleep 0.01; done; echo two; echo oh >&2; exit 4"])
    with site.client() as later:
        again = later.attach(box.id)
        process = again.process(again.processes()[-1].id)
        first = until(lambda: (logs := process.logs()).stdout and logs)
        assert (process.id, first.stdout, process.wait(0.05).running) == (started.id, "one\n", True)
        again.files.write("go", "")
        status, more = process.wait(), process.logs(after=first)
    assert (status.exit_code, status.ended, more.stdout, more.stderr) == (4, "exited", "two\n", "oh\n")


def test_a_background_process_keeps_its_latest_output_and_can_be_signalled_or_timed(box):
    chatty = box.start(["seq", "1000000"])
    logs = chatty.wait() and chatty.logs()
    assert (logs.truncated, logs.stdout[-8:], len(logs.stdout)) == (True, "1000000\n", 128 * 1024)
    polite = box.start(["sh", "-c", "trap 'exit 9' TERM; echo ready; sleep 3000"])
    until(lambda: polite.logs().stdout)
    assert (polite.kill("TERM") and polite.wait()).exit_code == 9
    assert box.start(["sleep", "3000"], timeout_s=0.1).wait().ended == "timeout"
    assert failure(box.process("p-0").status).code == "no_such_process"


def test_a_terminal_has_a_size_job_control_and_an_exit_code(box):
    def expect(text, screen=b""):
        while text not in screen:
            screen += terminal.read() or pytest.fail(repr(screen))

    with box.terminal(rows=30, columns=100) as terminal:
        terminal.write("stty size\n")
        expect(b"30 100")
        terminal.resize(40, 120)
        terminal.write("stty size; sleep 3001\n")
        expect(b"40 120")
        until(lambda: running(box, "sleep 3001"))
        terminal.write(b"\x03")
        until(lambda: not running(box, "sleep 3001"))
        terminal.write("exit 5\n")
        assert terminal.wait().exit_code == 5


async def test_the_async_client_mirrors_it(site, tmp_path):
    (tmp_path / "a").write_text("1")
    async with site.async_client() as reach, reach.workspace() as box:
        await box.files.upload(tmp_path / "a")
        results = await asyncio.gather(
            box.exec(["cat", "a"]), box.eval("print(2, end='')"), box.run("print(3, end='')")
        )
        async with await box.spawn(["cat"]) as stream:
            await stream.write("4")
            await stream.end()
            results.append(await stream.wait())
        await (await reach.attach(box.id)).files.download("a", tmp_path / "b")
        assert (await (await box.start(["true"])).wait()).exit_code == 0
    assert ([result.stdout for result in results], (tmp_path / "b").read_text()) == (list("1234"), "1")


def test_the_list_of_processes_says_when_it_has_forgotten_some(reach):
    with reach.workspace() as box:
        for _ in range(32):
            box.start(["true"]).wait()
        assert not box.processes().dropped
        box.start(["true"]).wait()
        assert (len(box.processes()), box.processes().dropped) == (32, True)
