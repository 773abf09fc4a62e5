"""What every engine must give, and that each gives what it declares."""

import os

import pytest

from reachd_adapters.sandbox.docker.runtimes import traits_of
from reachd_adapters.sandbox.engine import SandboxFailure, Strength
from reachd_adapters.sandbox.profile import Profile
from tests.support import engines
from tests.support.engines import IMAGE, RUNSC
from tests.support.installation import failure, rule
from tests.support.previews import PORT, start_dev_server, visitor
from tests.support.waiting import until
from tests.support.web import web_server

LIMITS = {"memory_mb": 256, "processes": 24, "disk_mb": 16, "output_kb": 4, "flood_mb": 8}
HOG = "x = bytearray(b'x') * 600_000_000"


@pytest.fixture(scope="module", params=engines.ALL)
def engine(request, tmp_path_factory):
    with request.param() as engine_setup:
        args = {"host": {"hosts": ["localhost"]}, "address": {"one_of": ["127.0.0.1"]}}
        rules = [rule("web", ["network.connect"], args=args)]
        site = engine_setup.installation(tmp_path_factory.mktemp("site"), rules, **LIMITS)
        profiles = site.config["profiles"]
        site.configure(profiles=profiles | {"brief": {"image": IMAGE, **profiles["python"], "cpu_s": 4, "warm": 0}})
        with site:
            site.kernel_release, site.own_folder = os.uname().release, str(site.folder)
            site.declared = site.doctor()["profile python"]["detail"]
            assert engine_setup.declares in site.declared
            yield site


@pytest.fixture
def reach(engine):
    with engine.client() as client:
        yield client


@pytest.fixture
def box(reach):
    with reach.workspace(network=True) as box:
        yield box


def test_it_has_the_kernel_and_the_syscall_list_that_it_declares(engine, reach):
    code = "import ctypes, os; print(os.uname().release, ctypes.CDLL(None).shmget(0, 4096, 0o1600))"
    release, segment = reach.run(code).stdout.split()
    assert (release == engine.kernel_release) == ("the host's kernel" in engine.declared)
    assert (segment == "-1") == ("syscalls" not in engine.declared)


def test_a_syscall_newer_than_the_list_is_missing_and_an_older_one_is_refused(engine, reach):
    code = """
import ctypes, errno, sys
libc = ctypes.CDLL(None, use_errno=True)
for number in map(int, sys.argv[1:]):
    print(libc.syscall(number, -1, 0, 0, 0, 0, 0), errno.errorcode[ctypes.get_errno()])
"""
    fsopen, futex_wake, mseal, unassigned = "430", "454", "462", "1000"
    older, *newer = reach.run(code, args=[fsopen, futex_wake, mseal, unassigned]).stdout.splitlines()
    assert newer == ["-1 ENOSYS"] * 3
    assert older == "-1 EPERM" or "syscalls" in engine.declared


def test_a_job_cannot_dump_core_or_open_files_without_limit(reach):
    assert reach.run("ulimit -Hc; ulimit -Hn", language="bash").stdout.split() == ["0", "4096"]


def test_the_number_of_files_is_limited_if_that_is_declared(engine, reach):
    code = "import os\nfor n in range(3000): os.mkdir(str(n))"
    is_limited = "the number of files is bounded only by memory" not in engine.declared
    assert reach.run(code).ended == ("disk_full" if is_limited else "exited")


def test_a_run_has_its_input_files_and_exact_output(reach):
    code = """
import multiprocessing, shutil, sys, threading
threading.Thread(target=shutil.copy, args=["in", "out"]).start()
sys.stdout.buffer.write(sys.stdin.buffer.read())
sys.exit(multiprocessing.Pool(2).map(abs, [-3])[0])
"""
    result = reach.run(code, stdin=b"\xff", files={"in": b"\0"}, collect=["out"])
    assert (result.stdout_bytes, result.stderr, result.exit_code, result.files) == (b"\xff", "", 3, {"out": b"\0"})
    assert reach.run("(true &); sleep 0.2; sleep 3000 & echo hi", language="bash").stdout == "hi\n"


def test_a_run_has_no_privileges_no_host_and_no_past(engine, reach):
    code = """
import os, socket, sys
for attempt in (lambda: os.setuid(0), lambda: open("/etc/x", "w"), lambda: os.stat(sys.argv[1]), lambda: open("/tmp/left"),
                lambda: socket.create_connection(("127.0.0.1", int(sys.argv[2])), 5), lambda: open("/proc/1/mem", "rb")):
    try: attempt(); print("done")
    except OSError: print("refused")
open("/tmp/left", "w")
"""  # noqa: E501
    for _ in range(2):
        result = reach.run(code, args=[engine.own_folder, engine.address.rpartition(":")[2]])
        assert result.stdout.split() == ["refused"] * 6


@pytest.mark.parametrize(
    ("ended", "code", "timeout_s"),
    [
        ("timeout", "import time; time.sleep(3000)", 1),
        ("out_of_memory", f"import time; time.sleep(0.2); {HOG}", 60),
        ("cpu_limit", "while True: pass", 60),
        ("disk_full", "open('big', 'wb').write(bytes(17 * 2**20))", 60),
        ("output_limit", "while True: print('x' * 10000)", 60),
    ],
)
def test_a_limit_ends_a_run_in_its_own_name_and_keeps_its_output(engine, reach, ended, code, timeout_s):
    profile = "brief" if ended == "cpu_limit" else "python"
    result = reach.run(f"print('before', end='')\n{code}", profile=profile, timeout_s=timeout_s)
    if ended == "out_of_memory" and "memory best effort" in engine.declared:
        assert "MemoryError" in result.stderr
        ended = "exited"
    assert (result.ended, result.stdout[:6]) == (ended, "before")


@pytest.mark.parametrize("mark", ["chmod('/tmp', 0o1753)", "setxattr('/tmp', 'user.a', b'x')", "chmod('/dev/pts', 0)"])
def test_a_mark_on_a_mount_does_not_reach_the_next_run(reach, mark):
    look = "import os\nprint(os.stat('/tmp').st_mode, os.stat('/dev/pts').st_mode, 'user.a' in os.listxattr('/tmp'))\n"
    assert reach.run(f"{look}os.{mark}").stdout == reach.run(look).stdout != ""


def test_processes_are_bounded_and_cpu_time_is_counted(engine, reach):
    code = "import os, time\nfor n in range(1000):\n    try: os.fork() or time.sleep(3000)\n    except OSError: break\nprint(n)"  # noqa: E501
    assert 16 < int(reach.run(code).stdout) < 24
    # The process is forked before its run, so its clock does not start at 0.
    busy = "import time\nend = time.process_time() + 0.5\nwhile time.process_time() < end: pass"
    assert 400 < reach.run(busy).cpu_ms < (5000 if "gVisor" in engine.declared else 2000)


def test_a_workspace_has_files_jobs_an_interpreter_and_snapshots(reach, box, tmp_path):
    (tmp_path / "a").write_bytes(content := os.urandom(3_000_000))
    box.files.upload(tmp_path, "in")
    box.files.copy("in", "copy")
    box.files.delete("in", recursive=True)
    box.exec(["ln", "-s", "/etc", "link"])
    assert failure(box.files.read, "link/passwd").code == "is_a_link"
    assert failure(box.files.write, "big", bytes(17 * 2**20)).code == "workspace_full"
    assert box.exec(["wc", "-c", "copy/a"]).stdout == "3000000 copy/a\n"

    box.eval("x = 5")
    assert (box.eval("while True: pass", timeout_s=0.5).state_kept, box.eval("x").value) == (True, "5")
    with box.terminal(["stty", "size"], rows=30) as terminal:
        assert terminal.wait().stdout.split() == ["30", "80"]
    with reach.workspace(snapshot=box.snapshot().id) as later:
        assert later.files.read("copy/a") == content


def test_a_workspaces_scripts_are_forks_of_the_template_also_after_a_timeout(box):
    code = "print(open('/proc/self/cmdline').read().split('\\0')[1])"
    assert (box.run(code).stdout, box.run("while True: pass", timeout_s=0.5).ended) == ("-c\n", "timeout")
    assert box.run(code).stdout == "-c\n"


def test_a_timeout_in_a_workspace_ends_that_job_and_its_children_alone(box):
    other = box.start(["sleep", "3002"])
    assert box.run("(setsid sleep 3001 &); sleep 3001", language="bash", timeout_s=1).ended == "timeout"
    assert (box.exec(["pgrep", "-cx", "sleep"]).stdout, other.status().running) == ("1\n", True)


def test_a_workspace_survives_running_out_of_memory_or_says_that_it_did_not(engine, box):
    box.files.write("a", "kept")
    if "memory best effort" in engine.declared:
        assert ("MemoryError" in box.run(HOG).stderr, box.files.read("a")) == (True, b"kept")
    elif "survives" in engine.declared:
        assert (box.run(HOG).ended, box.files.read("a")) == ("out_of_memory", b"kept")
    else:
        for loss in (failure(box.run, HOG), failure(box.files.read, "a")):
            assert (loss.code, "ran out of memory" in loss.message) == ("workspace_lost", True)


def test_a_connection_goes_through_the_controller(reach, box):
    code = "import sys, urllib.request; print(len(urllib.request.urlopen(sys.argv[1]).read()))"
    with web_server() as server:
        args = [f"{server.url}/zeros/3000000"]
        assert box.run(code, args=args).stdout == reach.run(code, args=args, network=True).stdout == "3000000\n"


def test_a_port_is_forwarded_and_previewed_even_if_only_ipv6_has_it(engine, box):
    has_ipv6 = box.run("import socket; socket.socket(socket.AF_INET6).bind(('::1', 0))").exit_code == 0
    assert has_ipv6 or engine.config.get("engine", {}).get("kind") != "bubblewrap"
    start_dev_server(box, "::1" if has_ipv6 else "127.0.0.1", checks_host=False)
    content = os.urandom(1_000_000)
    with box.forward(PORT) as forward, visitor(box.preview(PORT)) as client:
        for url in ("/echo", f"http://127.0.0.1:{forward.port}/echo"):
            assert client.post(url, content=content).content == content


def test_nothing_outlives_a_killed_controller(engine, reach):
    reach.workspace().start(["sleep", "3000"])
    assert engine.traces()
    engine.kill()
    until(lambda: not engine.traces(), 60)
    engine.start()


HOST = {"SecurityOptions": ["name=seccomp"], "MemoryLimit": 1, "SwapLimit": 1, "CpuCfsQuota": 1, "PidsLimit": 1}


def test_a_runtime_is_known_by_its_program_and_an_unknown_one_is_trusted_with_nothing():
    info = HOST | {"DefaultRuntime": "safe", "Runtimes": {"safe": RUNSC, "runc": {"path": "/opt/other"}}}
    assert "gVisor's kernel; isolation controls: syscalls absent" in str(traits_of(info, Profile(image="x")))
    assert set(traits_of(info, Profile(image="x", runtime="runc")).controls.values()) == {Strength.BEST_EFFORT}
    with pytest.raises(SandboxFailure, match="no runtime runsc, only safe, runc"):
        traits_of(info, Profile(image="x", runtime="runsc"))
