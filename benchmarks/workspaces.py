"""Measures workspace operations against `docker exec`, a gRPC call and a run, and the cost of idle workspaces."""

import filecmp
import os
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import docker
import grpc
import psutil

from benchmarks.measure import Times, memory_mb, running_module, time_interleaved, wait_until_quiet
from reachd.v1 import reach_pb2, reach_pb2_grpc
from reachd_adapters.sandbox.docker import confinement
from reachd_adapters.sandbox.profile import Profile
from tests.support.installation import NO_SANDBOXES, Installation

LARGE = {"image": "reachd-python:latest", "memory_mb": 2048, "warm": 0}
PROFILES = NO_SANDBOXES | {"python": {}, "data": {}, "large": LARGE}
SIZE_BYTES, IDLE = 200_000_000, 100


def measure(folder, table):
    with (
        Installation(folder, serve_http=True, profiles=PROFILES, workspaces={"per_caller": IDLE}) as site,
        site.client() as reach,
    ):
        with reach.workspace("large") as box, plain_container() as container:
            wait_until_quiet()
            small_operations(box, container, table)
            transfers(site, box, container, table)
        preloaded_scripts(reach, table)
        idle(site, reach, table)


@contextmanager
def plain_container():
    """Yield a Docker container with the same isolation controls as the workspace."""
    api = docker.from_env().api
    config = confinement.container(Profile(**LARGE), {}) | {"Entrypoint": ["sleep", "3000"], "OpenStdin": False}
    container = api.create_container_from_config(config)["Id"]
    api.start(container)
    try:
        yield container
    finally:
        api.remove_container(container, force=True)


def docker_exec(container, *argv, **streams):
    return subprocess.run(["docker", "exec", *["-i"] * ("stdin" in streams), container, *argv], **streams).returncode


def small_operations(box, container, table):
    ours, theirs = time_interleaved(
        0, (lambda: box.exec(["true"]).exit_code, 1000), (partial(docker_exec, container, "true"), 100)
    )
    table.faster('`exec(["true"])` in a workspace', ours, "`docker exec`", theirs, 8)

    box.files.write("small", content := "x" * 1000)
    with running_module("benchmarks.empty_server") as address, grpc.insecure_channel(address) as channel:
        stub = reach_pb2_grpc.ReachServiceStub(channel)
        *both, empty = time_interleaved(
            True,
            (lambda: box.files.read_text("small") == content, 2000),
            (lambda: box.eval("6 * 7").value == "42", 2000),
            (lambda: stub.Call(reach_pb2.CallRequest()) is not None, 2000),
            rounds=20,
        )
    for work, ours in zip(("reading 1 kB", "`eval`"), both, strict=True):
        times = ours.median / empty.median
        table.row(work, ours, f"an empty gRPC call {empty}", f"{times:.1f}", "at most 6", times <= 6)


def preloaded_scripts(reach, table):
    code = "import pandas; print(pandas.Series([1, 2]).sum())"
    with reach.workspace("data") as box:
        ours, once = time_interleaved(
            "3\n", (lambda: box.run(code).stdout, 200), (lambda: reach.run(code, profile="data").stdout, 200)
        )
    times = ours.median / once.median
    table.row("a pandas one-liner with `box.run`", ours, f"`reach.run` {once}", f"{times:.1f}", "at most 2", times <= 2)


def transfers(site, box, container, table):
    source, back = site.folder / "source", site.folder / "back"
    source.write_bytes(os.urandom(SIZE_BYTES))

    def cat_in():
        with source.open("rb") as file:
            return docker_exec(container, "sh", "-c", "cat > /sandbox/big", stdin=file) == 0

    def cat_out():
        with back.with_name("theirs").open("wb") as file:
            return docker_exec(container, "cat", "/sandbox/big", stdout=file) == 0

    ways = {
        "upload": (lambda: box.files.upload(source, "big").size_bytes == SIZE_BYTES, cat_in),
        "download": (lambda: box.files.download("big", back).size_bytes == SIZE_BYTES, cat_out),
    }
    first_mb = memory_mb(site.process)
    for name, (our_way, their_way) in ways.items():
        with memory_samples(site.process) as samples_mb:
            ours, theirs = time_interleaved(True, (our_way, 7), (their_way, 7), rounds=7)
        share, growth_mb = theirs.median / ours.median, max(samples_mb) - first_mb
        table.row(
            f"a 200 MB {name}",
            f"{SIZE_BYTES / ours.median / 1000:.0f} MB/s (n=7); the controller grows by {growth_mb:.0f} MB",
            f"`docker exec cat` {SIZE_BYTES / theirs.median / 1000:.0f} MB/s",
            f"{share:.2f}",
            "at least 0.5, under 50 MB",
            share >= 0.5 and growth_mb < 50,
        )
    assert filecmp.cmp(source, back, shallow=False)


@contextmanager
def memory_samples(process):
    samples_mb, done = [], threading.Event()

    def sample():
        while not done.wait(0.02):
            samples_mb.append(memory_mb(process))

    threading.Thread(target=sample).start()
    try:
        yield samples_mb
    finally:
        done.set()


def idle(site, reach, table):
    """Measure idle workspaces by host memory, which counts the runner, Docker's shim and daemon, and the kernel."""

    def runs_beside_a_bare_process():
        wait_until_quiet()
        bare = partial(subprocess.check_output, ["/usr/bin/python3", "-c", "print(1)"], text=True, env={})
        return time_interleaved("1\n", (lambda: reach.run("print(1)").stdout, 1000), (bare, 300))

    before = runs_beside_a_bare_process()
    with ExitStack() as stack:
        first_bytes = psutil.virtual_memory().available
        for _ in range(IDLE):
            stack.enter_context(reach.workspace()).exec(["true"])
        among, bare_among = runs_beside_a_bare_process()
        each_mb = (first_bytes - psutil.virtual_memory().available) / IDLE / 1e6
    after = runs_beside_a_bare_process()
    alone, bare_alone = (Times(first.ms + last.ms) for first, last in zip(before, after, strict=True))
    slowing = (among.median / bare_among.median) / (alone.median / bare_alone.median)
    table.row(
        f"{IDLE} idle workspaces",
        f"{each_mb:.1f} MB each; `print(1)` {among}, bare python3 {bare_among.median:.2f} ms",
        f"with none {alone}, bare python3 {bare_alone.median:.2f} ms",
        f"{slowing:.2f}",
        "under 25 MB, at most 1.1",
        each_mb < 25 and slowing <= 1.1,
    )
