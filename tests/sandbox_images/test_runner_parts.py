"""Tests the runner's parts one by one, with its loader and the syscall list."""

import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reachd_images import bundle
from reachd_images.runner.capture import Capture
from reachd_images.runner.counters import Counters
from reachd_images.seccomp import oci_profile, syscall_list


def captured(whole, cap_bytes, piece_bytes):
    capture, kept = Capture(cap_bytes), b""
    for start in range(0, len(whole), piece_bytes):
        capture.add(whole[start : start + piece_bytes])
        kept += capture.take_head()
    assert capture.size_bytes == len(whole)
    return kept + capture.take_rest()


@given(st.binary(max_size=100), st.integers(8, 64), st.integers(1, 50))
def test_capture_keeps_all_that_fits_and_otherwise_both_ends(whole, cap_bytes, piece_bytes):
    kept = captured(whole, cap_bytes, piece_bytes)
    if len(whole) <= cap_bytes:
        assert kept == whole
    else:
        assert cap_bytes - 3 <= len(kept) <= cap_bytes
        assert any(
            whole.startswith(kept[:cut]) and whole.endswith(kept[cut:]) for cut in range(cap_bytes // 2, len(kept) + 1)
        )


@given(st.text("aé日🙂", min_size=20), st.integers(8, 40), st.integers(1, 50))
def test_capture_never_cuts_a_character(text, cap_bytes, piece_bytes):
    assert set(captured(text.encode(), cap_bytes, piece_bytes).decode()) <= set(text)


CGROUP_FILES = {
    "v1": {
        "cpuacct/cpuacct.usage": "1500000000\n",
        "memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
        "pids/pids.events": "max 3\n",
    },
    "v2": {
        "cpu.stat": "usage_usec 1500000\nuser_usec 1000000\nsystem_usec 500000\n",
        "memory.events": "low 0\nhigh 0\nmax 9\noom 7\noom_kill 2\noom_group_kill 0\n",
        "pids.events": "max 3\n",
    },
}


@pytest.mark.parametrize("version", CGROUP_FILES)
def test_counters_are_read_under_either_cgroup_version(tmp_path, version):
    for name, content in CGROUP_FILES[version].items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    counters = Counters(str(tmp_path))
    assert (counters.cpu_s.read(), counters.oom_kills.read(), counters.refused_forks.read()) == (
        pytest.approx(1.5),
        2,
        3,
    )


def test_the_runner_imports_only_the_standard_library_and_itself():
    sources = bundle.pack({}).decode().replace("\\n", "\n")
    imported = set(re.findall(r"^ *(?:from (\w+)[\w.]* import|import (\w+)(?:$|  #))", sources, re.MULTILINE))
    assert {first or second for first, second in imported} - sys.stdlib_module_names == {"reachd_images"}


def test_the_loader_exits_when_its_stream_ends_early():
    done = subprocess.run([sys.executable, *bundle.COMMAND[1:]], input=bundle.pack({})[:100], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_every_syscall_entry_has_a_reason_and_nothing_kills():
    entries = syscall_list()["allow"] + syscall_list()["pretend_missing"]
    assert all(entry["why"].endswith(".") and entry["calls"] for entry in entries)
    actions = {rule["action"] for rule in oci_profile()["syscalls"]} | {oci_profile()["defaultAction"]}
    assert actions == {"SCMP_ACT_ALLOW", "SCMP_ACT_ERRNO"}


def test_every_syscall_that_is_not_listed_is_refused_in_a_real_sandbox(reach):
    """Generated from the list: each number that libseccomp can name, and the list does not, is tried."""
    allowed = sorted({call for entry in syscall_list()["allow"] for call in entry["calls"]})
    code = """
import ctypes, sys
libc, seccomp = ctypes.CDLL(None, use_errno=True), ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_syscall_resolve_num_arch.restype = ctypes.c_char_p
tried = 0
for number in range(512):
    name = (seccomp.seccomp_syscall_resolve_num_arch(0, number) or b"").decode()
    if name and name not in sys.argv:
        tried += 1
        if libc.syscall(number, -1, -1, -1, -1, -1, -1) != -1 or ctypes.get_errno() not in (1, 38):
            print(name)
print(tried > 100)
"""
    # The kernel lets these past every filter. Outside its own probe code, they fail or kill the caller.
    unfiltered = ["uretprobe", "uprobe"]
    assert reach.run(code, args=allowed + unfiltered).stdout == "True\n"
