"""Each limit ends a job in its own name, keeps what it printed, and leaves the next run unharmed."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from reachd import TaskFailed
from tests.support.installation import NO_SANDBOXES, Installation

FORK_FOREVER = "import os, time\nwhile os.fork(): pass\ntime.sleep(3000)"
BUSY_LOOPS = """
import os
try:
    while os.fork(): pass
except OSError:
    pass
while True: pass
"""


@pytest.mark.parametrize(
    ("ended", "code", "options"),
    [
        ("timeout", "import time; time.sleep(3000)", {"timeout_s": 0.5}),
        ("timeout", "import signal; signal.signal(15, signal.SIG_IGN)\nwhile True: pass", {"timeout_s": 0.5}),
        ("timeout", "import os; os.kill(os.getpid(), 19)", {"timeout_s": 0.5}),
        ("process_limit", BUSY_LOOPS, {"timeout_s": 2}),
        ("out_of_memory", "x = b'x' * 2 * 96 * 2**20", {}),
        ("out_of_memory", "import os\nfile = os.memfd_create('m')\nwhile True: os.write(file, bytes(2**20))", {}),
        ("cpu_limit", "while True: pass", {"profile": "one-cpu-second"}),
        ("process_limit", FORK_FOREVER, {}),
        ("disk_full", "open('big', 'wb').write(bytes(25 * 2**20))", {}),
        ("disk_full", "import itertools\nfor n in itertools.count(): open(f'/tmp/{n}', 'w').close()", {}),
        ("output_limit", "while True: print('x' * 10000)", {}),
        ("signaled", "import os; os.abort()", {}),
    ],
)
def test_a_limit_is_named_and_earlier_output_is_kept(reach, ended, code, options):
    options = {"profile": "small"} | options
    result = reach.run(f"print('before', end='')\n{code}", **options)
    assert (result.ended, result.stdout[:6]) == (ended, "before")
    assert result.exit_code != 0
    assert reach.run("print(1)", profile=options["profile"]).stdout == "1\n"


def test_a_child_killed_for_memory_is_reported_when_the_script_fails(reach):
    result = reach.run("python3 -c \"b'x' * 300 * 2**20\"", language="bash", profile="small")
    assert (result.ended, result.exit_code) == ("out_of_memory", 137)


def test_a_script_that_copes_with_a_limit_has_simply_exited(reach):
    code = "try:\n    open('big', 'wb').write(bytes(25 * 2**20))\nexcept OSError as error:\n    print(error.errno)"
    result = reach.run(code, profile="small")
    assert (result.ended, result.stdout) == ("exited", "28\n")


def test_a_timeout_kills_the_whole_job_and_its_sandbox(reach):
    result = reach.run("setsid sleep 3000 & sleep 3; touch late", language="bash", timeout_s=0.3, collect=["late"])
    assert (result.ended, result.files) == ("timeout", {})
    after = reach.run("ls -A; pgrep -c sleep", language="bash")
    assert after.stdout == "main.sh\n0\n"


def test_files_written_before_a_timeout_are_collected(reach):
    assert reach.run("echo 1 > part; sleep 3000", language="bash", timeout_s=1, collect=["*"]).files == {"part": b"1\n"}


def test_cpu_is_throttled_to_the_profiles_share(reach):
    result = reach.run("import os; os.fork()\nwhile True: pass", profile="small", timeout_s=2)
    assert result.cpu_ms < 0.6 * result.wall_ms


def test_orphans_are_reaped_and_do_not_use_up_the_process_limit(reach):
    result = reach.run("for n in $(seq 100); do (true &); sleep 0.001; done", language="bash", profile="small")
    assert (result.exit_code, result.stderr) == (0, "")


def test_sandboxes_do_not_share_a_process_limit(reach):
    everyone_holds_theirs = threading.Barrier(3, timeout=60)

    def hold(user):
        caller = reach.as_user(user)
        code = "for n in $(seq 18); do sleep 3000 & done; jobs -r | wc -l; wait"
        task = caller.run(code, language="bash", profile="small", timeout_s=60, wait=False)
        ended = caller.wait(task.id, on_output=lambda _: (everyone_holds_theirs.wait(), caller.cancel(task.id)))
        return ended.result["stdout"], ended.result["stderr"]

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(hold, "abc")) == [("18\n", "")] * 3


def test_slow_scripts_never_open_a_profiles_breaker(tmp_path):
    settings = {"actions": {"sandbox.run": {"timeout_s": 0.01}}, "targets": {"python": {"breaker": {"failures": 1}}}}
    with Installation(tmp_path, profiles=NO_SANDBOXES | {"python": {}}, **settings) as site, site.client() as reach:
        for _ in range(2):
            with pytest.raises(TaskFailed, match="no answer"):
                reach.run("import time; time.sleep(3000)")
