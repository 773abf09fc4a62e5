"""Runs the heart of the engine contract on the engines that users have, under cgroup v2, systemd and AppArmor.

No controller runs as root, and no profile waives an isolation control.
"""

from contextlib import contextmanager

import pytest

from tests.adapters.sandbox import test_engine_contract as contract
from tests.support.engines import FULL_ISOLATION
from tests.support.guest_installations import UserInstallation
from tests.support.virtual_machine import IMAGE, SLOW_S, until_in_guest

PODMAN = "env DOCKER_HOST=unix://$XDG_RUNTIME_DIR/podman/podman.sock"


@contextmanager
def rootful_docker(request, vm, folder):
    yield request.getfixturevalue("unit")


@contextmanager
def rootless_docker(request, vm, folder):
    # Debian's script starts the daemon and then fails, so the context is made by hand.
    vm.run(
        f"""
        PATH=$PATH:/usr/share/docker.io/contrib dockerd-rootless-setuptool.sh install --force || true
        docker context create mine --docker host=unix://$XDG_RUNTIME_DIR/docker.sock
        docker context use mine
        docker import /srv/image.tar {IMAGE}
        """,
        "ordinary",
    )
    with UserInstallation(vm, folder, {"timeout_s": SLOW_S}, contract.LIMITS) as site:
        yield site
    vm.run("systemctl --user stop docker; docker context use default", "ordinary")


@contextmanager
def rootless_podman(request, vm, folder):
    settings = b'[containers]\nenv = ["FROM_THE_HOST=1"]\npidns = "host"\n'  # Neither may reach a sandbox.
    vm.run("mkdir -p .config/containers; cat > .config/containers/containers.conf", "ordinary", settings)
    vm.run(f"systemctl --user start podman.socket; {PODMAN} docker import /srv/image.tar {IMAGE}", "ordinary")
    with UserInstallation(vm, folder, {"timeout_s": SLOW_S}, contract.LIMITS, PODMAN) as site:
        yield site


@contextmanager
def bubblewrap(request, vm, folder):
    engine = {"kind": "bubblewrap", "roots": {IMAGE: "/srv/image"}}
    launcher = "systemd-run --quiet --user --scope -p Delegate=yes"
    with UserInstallation(vm, folder, engine, contract.LIMITS, launcher) as site:
        yield site


USERS_ENGINES = [rootless_docker, rootless_podman, bubblewrap]


@pytest.fixture(scope="module", params=[*USERS_ENGINES, rootful_docker])
def engine(request, vm, tmp_path_factory):
    with request.param(request, vm, tmp_path_factory.mktemp("site")) as site:
        site.kind, site.checks = request.param.__name__, site.doctor()
        site.declared = site.checks["profile python"]["detail"]
        yield site


reach, box = contract.reach, contract.box


def test_doctor_names_the_engine_and_finds_every_control_enforced(engine):
    expected = {
        "rootful_docker": "cgroup v2",
        "rootless_docker": "cgroup v2, rootless",
        "rootless_podman": "cgroup v2, rootless",
        "bubblewrap": "cgroup v2",
    }
    detail = engine.checks["engine"]["detail"]
    assert (detail.endswith(expected[engine.kind]), "Podman" in detail) == (True, "podman" in engine.kind), detail
    assert FULL_ISOLATION in engine.declared


def test_the_cgroup_has_the_profiles_limits_and_docker_adds_its_apparmor_profile(engine, reach):
    names = "memory.max memory.swap.max cpu.max pids.max"
    result = reach.run(f"cat /proc/self/attr/current; cd /sys/fs/cgroup; cat {names}", language="bash")
    confinement, *limits = result.stdout.splitlines()
    assert limits == [str(256 * 2**20), "0", "100000 100000", "24"]
    assert (confinement == "docker-default (enforce)") == (engine.kind == "rootful_docker")


def test_a_job_sees_only_its_own_processes_and_variables(reach):
    code = "import os; print(sum(map(str.isdigit, os.listdir('/proc'))), 'FROM_THE_HOST' in os.environ)"
    assert reach.run(code).stdout == "3 False\n"


test_kernel_and_syscall_list = contract.test_it_has_the_kernel_and_the_syscall_list_that_it_declares
test_newer_syscalls = contract.test_a_syscall_newer_than_the_list_is_missing_and_an_older_one_is_refused
test_rlimits = contract.test_a_job_cannot_dump_core_or_open_files_without_limit
test_file_count = contract.test_the_number_of_files_is_limited_if_that_is_declared
test_input_files_and_output = contract.test_a_run_has_its_input_files_and_exact_output
test_no_privileges_host_or_past = contract.test_a_run_has_no_privileges_no_host_and_no_past
test_workspace_out_of_memory = contract.test_a_workspace_survives_running_out_of_memory_or_says_that_it_did_not


@pytest.mark.parametrize(
    ("ended", "code", "timeout_s"),
    [
        ("timeout", "import time; time.sleep(3000)", 3),
        ("out_of_memory", contract.HOG, 60),
        ("process_limit", "import os, time\nwhile True: os.fork() or time.sleep(3000)", 60),
    ],
    ids=["timeout", "memory", "processes"],
)
def test_a_limit_ends_a_run_in_its_own_name(reach, ended, code, timeout_s):
    result = reach.run(f"print('before')\n{code}", timeout_s=timeout_s)
    assert (result.ended, result.stdout) == (ended, "before\n")


@pytest.mark.parametrize("engine", USERS_ENGINES, indirect=True)
def test_no_sandbox_outlives_a_killed_controller(vm, engine, reach):
    """`test_units.py` shows the same for rootful Docker."""
    reach.workspace().start(["sleep", "3000"])
    assert vm.sandbox_cgroups(of_the_user=True)
    engine.kill()
    until_in_guest(lambda: not vm.sandbox_cgroups(of_the_user=True))
