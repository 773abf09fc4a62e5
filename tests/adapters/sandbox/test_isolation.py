"""Tests each isolation control from inside. Every attempt aims at the sandbox, or at something that the test set up."""

import errno
import socket
import textwrap

import pytest

from reachd_adapters.sandbox.engine import SandboxFailure, Strength, Traits, require_controls
from reachd_adapters.sandbox.profile import IsolationControl, Profile

PRELUDE = """
import ctypes, errno, os, resource, signal, socket
libc = ctypes.CDLL(None, use_errno=True)
def c(name, *arguments):
    if getattr(libc, name)(*arguments) == -1:
        raise OSError(ctypes.get_errno(), name)
"""
# The runner's start time, in clock ticks since boot.
WHICH_SANDBOX = "print(open('/proc/1/stat').read().rpartition(')')[2].split()[19])"


def outcome(reach, attempt):
    body = textwrap.indent(attempt, "    ")
    result = reach.run(f"{PRELUDE}\ntry:\n{body}\n    print('done')\nexcept OSError as error:\n    print(error.errno)")
    assert (result.ended, result.stderr) == ("exited", "")
    return errno.errorcode[int(result.stdout)] if result.stdout.strip().isdigit() else result.stdout.strip()


@pytest.mark.parametrize("path", ["/x", "/usr/lib/x", "/var/tmp/x", "/etc/hosts", "/dev/x", "/dev/mqueue/x"])
def test_the_root_cannot_be_written(reach, path):
    assert outcome(reach, f"open({path!r}, 'w')") in ("EROFS", "EACCES")


def test_the_hosts_files_are_out_of_sight(reach, tmp_path):
    (tmp_path / "marker").touch()
    assert outcome(reach, f"open({str(tmp_path / 'marker')!r})") == "ENOENT"


def test_a_listener_on_the_host_cannot_be_reached(reach):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        assert outcome(reach, f"socket.create_connection({listener.getsockname()!r}, 5)") == "ECONNREFUSED"
        with pytest.raises(BlockingIOError):
            listener.accept()
    interfaces = reach.run("grep -L down /sys/class/net/*/operstate", language="bash")
    assert interfaces.stdout == "/sys/class/net/lo/operstate\n"


def test_a_job_has_no_privileges(reach):
    status = dict(
        line.split(":\t") for line in reach.run("print(open('/proc/self/status').read().strip())").stdout.splitlines()
    )
    assert set(status["Uid"].split()) == set(status["Gid"].split()) == {"65534"}
    assert {int(status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


def test_a_setuid_program_gains_nothing(reach):
    code = "test -u /usr/bin/su && LD_SHOW_AUXV=1 su --help | grep AT_EUID"
    assert reach.run(code, language="bash").stdout.split() == ["AT_EUID:", "65534"]


@pytest.mark.parametrize(
    "attempt",
    [
        "os.setuid(0)",
        "os.chroot('/tmp')",
        "c('unshare', 0x10000000)",
        "c('clone', libc.getpid, ctypes.byref(ctypes.create_string_buffer(65536), 65536), 0x10000011, None)",
        "c('mount', b'tmpfs', b'/tmp', b'tmpfs', 0, None)",
        "os.mknod('/tmp/null', 0o20666, os.makedev(1, 3))",
        "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)",
        "socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET)",
        "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)",
        # What would outlive the process.
        "c('shmget', 0, 4096, 0o1600)",
        "c('semget', 0, 1, 0o1600)",
        "c('msgget', 0, 0o1600)",
        "c('mq_open', b'/q', os.O_CREAT, 0o600, None)",
        # What would reach the runner.
        "c('ptrace', 16, 1, 0, 0)",
        "c('process_vm_readv', 1, None, 0, None, 0, 0)",
        "resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))",
        "os.setpriority(os.PRIO_PROCESS, 1, 19)",
        "os.setpriority(os.PRIO_USER, 0, 19)",
        "os.setpriority(os.PRIO_PGRP, 0, 19)",
        "os.sched_setaffinity(1, {0})",
        "os.sched_setscheduler(1, os.SCHED_IDLE, os.sched_param(0))",
    ],
)
def test_a_refused_call_gives_an_errno(reach, attempt):
    assert outcome(reach, attempt) == "EPERM"


def test_a_job_may_still_limit_itself(reach):
    attempt = "os.nice(1); os.sched_setaffinity(0, os.sched_getaffinity(0)); resource.setrlimit(7, (64, 64))"
    assert outcome(reach, attempt) == "done"


@pytest.mark.parametrize("victim", ["1", "os.getppid()"], ids=["supervisor", "template"])
@pytest.mark.parametrize(("file", "mode"), [("mem", "rb"), ("environ", "rb"), ("fd/1", "wb"), ("oom_score_adj", "wb")])
def test_the_runner_cannot_be_read_or_written(reach, victim, file, mode):
    assert outcome(reach, f"open(f'/proc/{{{victim}}}/{file}', {mode!r})") == "EACCES"


def test_a_job_holds_no_descriptor_but_its_own_three(reach):
    assert reach.run("import os; print(sorted(os.listdir('/proc/self/fd')))").stdout == "['0', '1', '2', '3']\n"


def test_no_signal_disturbs_the_supervisor(reach):
    before = reach.run(WHICH_SANDBOX).stdout
    assert outcome(reach, "for number in range(1, 65): os.kill(1, number)") == "done"
    assert reach.run(WHICH_SANDBOX).stdout == before


@pytest.mark.parametrize("signal", ["SIGKILL", "SIGSTOP", "SIGINT"])
def test_signalling_the_template_costs_a_job_only_its_own_sandbox(reach, signal):
    result = reach.run(f"import os, signal, time\n{WHICH_SANDBOX}\nos.kill(-1, signal.{signal}); time.sleep(3000)")
    assert result.ended == "signaled"
    after = reach.run(WHICH_SANDBOX)
    assert (after.exit_code, after.stdout != result.stdout) == (0, True)


def test_a_run_finds_no_file_process_or_data_of_the_one_before(reach):
    leave = """
import os, subprocess
for folder in ("/sandbox", "/tmp", "/dev/shm"):
    os.makedirs(f"{folder}/.hidden/locked")
    open(f"{folder}/.hidden/locked/file", "w").close()
    os.chmod(f"{folder}/.hidden/locked", 0)
    os.symlink("/usr", f"{folder}/link")
    for change in (lambda: os.chmod(folder, 0o700), lambda: os.setxattr(folder, "user.note", b"x")):
        try: change()
        except OSError: pass
subprocess.Popen(["sleep", "3000"], start_new_session=True)
os.environ["LEFT"] = "1"; os.umask(0); os.left = 1
print("".join(reversed("7c1f-terces")))
"""
    look = """
import os, re
for folder in ("/sandbox", "/tmp", "/dev/shm"):
    print(os.listdir(folder), oct(os.stat(folder).st_mode), os.listxattr(folder))
print(sum(name.isdigit() for name in os.listdir("/proc")), "LEFT" in os.environ, oct(os.umask(0)), hasattr(os, "left"))
found = 0
with open("/proc/self/mem", "rb", 0) as memory:
    for start, end in re.findall(r"^(\\w+)-(\\w+) rw", open("/proc/self/maps").read(), re.M):
        memory.seek(int(start, 16))
        region = memory.read(int(end, 16) - int(start, 16))
        found += len(re.findall(rb"s[e]cret-f1c7|7c1f-t[e]rces|in[p]ut-9d2e", region))
print(found)
"""
    caller = reach.as_user("scrubbed")
    first = caller.run(WHICH_SANDBOX + leave, stdin="input-9d2e", args=["input-9d2e"], env={"X": "input-9d2e"})
    second = caller.run(WHICH_SANDBOX + look)
    sandbox, secret = first.stdout.splitlines()
    assert secret == "secret-f1c7"
    expected = ["['main.py'] 0o41777 []", "[] 0o41777 []", "[] 0o41777 []", "3 False 0o22 False", "0"]
    assert second.stdout.splitlines() == [sandbox, *expected]


def test_a_port_that_one_run_used_is_free_for_the_next(reach):
    code = """
import socket
server = socket.socket(); server.bind(("127.0.0.1", 8000)); server.listen()
client = socket.create_connection(("localhost", 8000))
server.accept()[0].close(); client.recv(1); print("served")
"""
    assert [reach.run(code).stdout for _ in range(3)] == ["served\n"] * 3


def test_a_sandbox_never_serves_two_callers(reach):
    callers = [reach, reach.as_user("ann"), reach.as_user("bob")]
    mark = "import os; print(os.readlink('/proc/self/ns/pid'), end=' ');" + WHICH_SANDBOX
    used = [{caller.run(mark).stdout} for caller in callers]
    for _ in range(5):
        for caller, own in zip(callers, used, strict=True):
            own.add(caller.run(mark).stdout)
    assert len(set().union(*used)) == sum(map(len, used)) < 15


def test_reuse_never_gives_each_run_a_new_sandbox(reach):
    assert len({reach.run(WHICH_SANDBOX, profile="single-use").stdout for _ in range(3)}) == 3


@pytest.mark.parametrize("lock", IsolationControl)
@pytest.mark.parametrize("strength", [Strength.BEST_EFFORT, Strength.ABSENT])
def test_an_isolation_control_that_is_not_enforced_stops_a_profile_unless_it_is_waived(lock, strength):
    traits = Traits.enforced_except([(lock, strength, "so it is")], "any", survives_out_of_memory=True)
    with pytest.raises(SandboxFailure, match=rf"{lock} \(so it is\).*waive: \[{lock}\]"):
        require_controls("p", Profile(image="x"), traits)
    require_controls("p", Profile(image="x", waive=[lock.value]), traits)
