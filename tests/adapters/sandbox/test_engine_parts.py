"""The engines' settings, and how each reads its surroundings, on samples."""

import asyncio
import errno
import json
import os
import socket
import sys
from types import SimpleNamespace

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from reachd_adapters.sandbox.bubblewrap.cgroups import Delegation
from reachd_adapters.sandbox.docker import podman, runtimes
from reachd_adapters.sandbox.docker.endpoint import Endpoint
from reachd_adapters.sandbox.engine import SandboxFailure
from reachd_adapters.sandbox.kubernetes import cluster
from reachd_adapters.sandbox.kubernetes.survey import CANARY_LABELS, denies_all, traits_of
from reachd_adapters.sandbox.measurement import Findings
from reachd_adapters.sandbox.profile import Profile
from reachd_adapters.sandbox.settings import ClientTls, EngineSettings, HostSettings
from reachd_controller.app.features import loader
from reachd_controller.base.errors import SetupError
from reachd_images import prelude, seccomp
from tests.support.engines import EngineSetup
from tests.support.installation import failure
from tests.support.waiting import eventually

PROFILE = Profile(image="x", memory_mb=64, cpus=0.5, processes=9)


@pytest.mark.parametrize(
    ("engine", "words"),
    [
        ("{kind: podman}", "bubblewrap"),
        ("{kind: bubblewrap, namespace: a}", "this is for `kind: kubernetes`"),
        ("{hosts: [{url: 'tcp://a:2375'}]}", "add `tls`"),
        ("{hosts: [{url: 'ssh://a'}]}", "unix:///path or tcp://host:port"),
        ("{hosts: [{url: 'unix:///a'}, {url: 'unix:///a'}]}", "listed twice"),
        ("{kind: kubernetes, namespace: ../a}", "lower-case letters"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, engine, words):
    (tmp_path / "reach.yaml").write_text(f"version: 1\nengine: {engine}\n")
    with pytest.raises(SetupError, match=rf"reach.yaml(:|, line )2.*{words}"):
        loader.load(tmp_path / "reach.yaml", with_policy=False)


@pytest.mark.parametrize(
    ("profile", "code", "words"),
    [
        ({}, "lock_missing", "host_files (scripts can read this machine's /usr)"),
        ({"image": "mine"}, "image_missing", "engine.roots"),
        ({"runtime": "runsc"}, "runtime_missing", "no runtimes"),
    ],
)
def test_bubblewrap_refuses_what_it_cannot_give(tmp_path, profile, code, words):
    with (
        EngineSetup(settings={"kind": "bubblewrap"}).installation(tmp_path, warm=0, **profile) as site,
        site.client() as reach,
    ):
        refusal = failure(reach.run, "print(1)")
        assert (refusal.code, words in refusal.message) == (code, True), refusal.message


def test_a_hosts_missing_certificate_is_named(tmp_path):
    (tmp_path / "ca.pem").touch()
    (tmp_path / "key.pem").touch()
    tls = ClientTls(ca="ca.pem", certificate="cert.pem", key="key.pem")
    with pytest.raises(SandboxFailure, match=r"needs \S+/cert.pem, which cannot be found"):
        Endpoint(HostSettings(url="tcp://127.0.0.1:0", tls=tls), tmp_path).connect()


def test_a_docker_that_is_slow_is_not_said_to_be_down(tmp_path):
    with socket.create_server(str(tmp_path / "socket"), family=socket.AF_UNIX):
        endpoint = Endpoint(HostSettings(url=f"unix://{tmp_path}/socket"), tmp_path, timeout_s=1)
        with pytest.raises(
            SandboxFailure, match=r"did not answer within 1 s. If it is only slow, raise engine.timeout_s"
        ):
            endpoint.connect()


def test_the_syscall_list_has_linuxs_errno_whatever_the_controllers_platform_has(monkeypatch):
    monkeypatch.setattr(errno, "ENOSYS", 78)  # As on macOS.
    assert {rule["errnoRet"] for rule in seccomp.oci_profile()["syscalls"] if "errnoRet" in rule} == {38}


def test_the_prelude_refuses_to_pass_over_a_python_that_it_cannot_reach(tmp_path, monkeypatch):
    def stat(path):
        raise PermissionError if path.startswith("/root/") else FileNotFoundError

    monkeypatch.setattr(prelude, "os", SimpleNamespace(**vars(os) | {"stat": stat}))
    monkeypatch.setenv("PATH", "/absent:/root/venv/bin:/usr/bin")
    with pytest.raises(SystemExit, match="may be /root/venv/bin/python3, which the sandbox's user cannot reach"):
        prelude.begin({"check_python": True}, [])


PODMAN = {"BuildahVersion": "1.39", "DefaultRuntime": "crun", "Runtimes": {"crun": {}, "runsc": {}}}


@pytest.mark.parametrize(
    ("info", "runtime", "words"),
    [(PODMAN, "runsc", "cannot choose the runtime runsc"), (PODMAN | {"DefaultRuntime": "runsc"}, None, "be measured")],
)
def test_podman_refuses_a_runtime_that_it_would_ignore_or_that_cannot_be_measured(info, runtime, words):
    profile = Profile(image="x", runtime=runtime)
    with pytest.raises(SandboxFailure, match=words):
        podman.require_usable_runtime(info, runtimes.traits_of(info, profile), "p", profile)


@pytest.mark.parametrize(
    ("cgroup", "seen", "weak"),
    [
        ({"pids.max": "9"}, {"mounts": ["/", "/proc/sys", "/tmp"], "host_names": ["localhost", "its_name"]}, []),
        ({"pids.max": "max", "cpu.max": "max 100000"}, {}, ["cpu", "processes"]),
        ({"pids.max": "9"}, {"mounts": ["/", "/mnt/volume"]}, ["host_files"]),
        ({"pids.max": "9"}, {"host_names": ["localhost", "db.internal.example"]}, ["host_files"]),
    ],
)
def test_podman_has_only_the_isolation_controls_that_are_measured(cgroup, seen, weak):
    found = Findings(**SOUND | {"cgroup": V2 | cgroup} | seen)
    description, config = {"Name": "/its_name", "HostConfig": {}}, {"HostConfig": {"Tmpfs": {"/tmp": ""}}}
    assert podman.traits_of(found, description, config, PROFILE).weak == weak


@pytest.fixture
def unified(tmp_path):
    """Lay out plain files like a version 2 cgroup tree."""
    (scope := tmp_path / "scope").mkdir()
    for folder in (tmp_path, scope):
        (folder / "cgroup.controllers").write_text("cpu io memory pids\n")
    (scope / "cgroup.procs").write_text("41\n")
    (tmp_path / "own").write_text("0::/scope\n")
    return scope


def test_a_cgroup_that_is_not_delegated_is_left_alone(unified):
    delegation = Delegation(unified.parent, unified.parent / "own")
    assert (str(delegation), delegation.make("a", PROFILE).limited) == (
        "cgroup v2, not delegated to this process",
        set(),
    )
    assert sorted(os.listdir(unified)) == ["cgroup.controllers", "cgroup.procs"]


def test_a_delegated_cgroup_is_divided_and_limited(unified, monkeypatch):
    monkeypatch.setattr(os, "listxattr", lambda path: ["user.delegate"])
    cgroup = Delegation(unified.parent, unified.parent / "own").make("a", PROFILE)
    assert (unified / "controller/cgroup.procs").read_text() == "41"
    assert (unified / "cgroup.subtree_control").read_text() == "+memory +cpu +pids"

    wanted = {"memory.max": "67108864", "cpu.max": "50000 100000", "pids.max": "9"}
    for name in wanted:
        (unified / "a" / name).touch()
    cgroup.limit(PROFILE)
    assert {name: (unified / "a" / name).read_text() for name in wanted} == wanted
    assert cgroup.limited == {"memory", "cpu", "pids"}


V2 = {"memory.max": "67108864", "memory.swap.max": "0", "cpu.max": "50000 100000", "memory.oom.group": "1"}
SOUND = {"cgroup": V2, "has_filter": True, "has_token": False, "reached_canary": False}
DENY = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
CANARY = {"podSelector": {"matchLabels": CANARY_LABELS}, "policyTypes": ["Ingress"], "ingress": [{}]}


@pytest.mark.parametrize(
    ("change", "weak"),
    [
        ({}, []),
        ({"cgroup": V2 | {"memory.swap.max": "max", "cpu.max": "max 100000"}}, ["swap", "cpu"]),
        ({"cgroup": {"memory/memory.limit_in_bytes": "9223372036854771712"}}, ["memory", "swap", "cpu"]),
        ({"has_filter": False}, ["syscalls", "processes"]),
        ({"has_token": True}, ["host_files"]),
        ({"reached_canary": True}, ["network"]),
    ],
)
def test_a_pod_has_only_the_isolation_controls_that_it_finds(change, weak):
    found = Findings(**SOUND | change)
    traits = traits_of(found, PROFILE, [{"spec": DENY}, {"spec": CANARY}])
    assert (traits.weak, traits.survives_out_of_memory) == (weak, "memory.oom.group" not in found.cgroup)


@pytest.mark.parametrize(
    ("opening", "is_open"),
    [
        ({}, True),
        ({"ingress": [{"from": [{"podSelector": {}}]}]}, True),
        ({"ingress": []}, False),
        ({"ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "other"}}}]}]}, False),
        ({"ingress": [{"ports": [{"port": 80}]}]}, False),
        ({"policyTypes": ["Egress"]}, False),
    ],
)
def test_the_network_counts_as_tested_only_if_the_canary_is_open_to_every_pod(opening, is_open):
    traits = traits_of(Findings(**SOUND), PROFILE, [{"spec": DENY}, {"spec": CANARY | opening}])
    assert (traits.weak, "open-canary" in str(traits)) == ([] if is_open else ["network"], not is_open)


@pytest.mark.parametrize(
    ("specs", "denies"),
    [
        ([DENY], True),
        ([DENY | {"policyTypes": [kind]} for kind in DENY["policyTypes"]], True),
        ([], False),
        ([DENY | {"policyTypes": ["Ingress"]}], False),
        ([DENY | {"podSelector": {"matchLabels": {"app": "other"}}}], False),
        ([DENY, DENY | {"egress": [{}]}], False),
        ([DENY, CANARY], True),
        ([CANARY], False),
        ([DENY, CANARY | {"egress": [{}]}], False),
        ([DENY, CANARY | {"podSelector": {}}], False),
    ],
)
def test_policies_count_only_if_together_they_deny_everything(specs, denies):
    assert denies_all([{"spec": spec} for spec in specs]) == denies


async def refusal_by(folder, server, user):
    content = {
        "clusters": [{"name": "it", "cluster": {"server": server}}],
        "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "current-context": "it",
    }
    (folder / "kubeconfig").write_text(json.dumps(content))
    api = cluster.Cluster(EngineSettings(kind="kubernetes", kubeconfig="kubeconfig"), folder)
    try:
        with pytest.raises(SandboxFailure) as caught:
            await api.call("GET", "/version")
    finally:
        await api.close()
    assert caught.value.code == "engine_unavailable"
    return caught.value.message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b'{"kind": ', "malformed JSON"),
        (b"\xff", "malformed JSON"),
        *((it, "not of the") for it in (b"", b"[]", b"{}")),
    ],
)
async def test_an_answer_that_is_not_a_clusters_is_named(tmp_path, body, words):
    async def answer(request):
        return web.Response(body=body, content_type="application/json")

    async with RawTestServer(answer) as server:
        url = f"http://127.0.0.1:{server.port}"
        message = await refusal_by(tmp_path, url, {"token": "any"})
    assert (f"{url} (it answered 200 OK" in message, words in message) == (True, True), message


async def test_a_credential_plugin_that_never_answers_is_given_up_and_killed(tmp_path, monkeypatch):
    pid_path = tmp_path / "pid"
    hang = f"import os, signal; os.symlink(str(os.getpid()), {str(pid_path)!r}); signal.pause()"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", hang]}
    deadline = asyncio.timeout(None)
    monkeypatch.setattr(cluster, "asyncio", SimpleNamespace(**vars(asyncio) | {"timeout": lambda _: deadline}))
    refusing = asyncio.create_task(refusal_by(tmp_path, "http://127.0.0.1:0", {"exec": plugin}))
    await eventually(pid_path.is_symlink, 120)
    deadline.reschedule(0)
    assert "its `exec` plugin may be waiting" in await refusing
    await eventually(lambda: not psutil.pid_exists(int(os.readlink(pid_path))))
