"""Tests the product as a user gets it: installed outside the checkout, whole or as a slim wheel."""

import asyncio
import subprocess
import tomllib
import zipfile

import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters
from packaging.requirements import Requirement

from reachd_cli.controller_commands import COMMANDS
from reachd_edge.protocol.signing import Code
from tests.support.edge_deployment import EdgeDeployment
from tests.support.installation import ROOT
from tests.support.installation import reach as run_program
from tests.support.packaging import Environment, committed_copy, run, wheel_of

TOUR = ["> 42", "Read-only file system", "(timeout,", "policy_denied", "ran out", "chain intact"]
# The modules of the SDK that are left out need the extra `cli`.
IMPORT_ALL = """
import importlib, pkgutil, sys
for module in pkgutil.walk_packages(importlib.import_module(sys.argv[1]).__path__, sys.argv[1] + "."):
    module.name.endswith(("__main__", "reachd._mcp", "reachd._secrets")) or importlib.import_module(module.name)
"""


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_the_demo_runs_from_a_wheel_and_from_a_git_url_with_docker_and_without(tmp_path):
    source, environment = committed_copy(tmp_path / "source"), Environment(tmp_path / "venv")
    for origin in (wheel_of(source, tmp_path / "dist"), f"git+{source.as_uri()}"):
        environment.install(origin)
        for env, own_line in (({}, "sales.png, "), ({"DOCKER_HOST": f"unix://{tmp_path}/nothing"}, "['lo']")):
            tour = run(environment.bin / "reach", "demo", cwd=tmp_path, env=env)
            assert [line for line in [*TOUR, own_line] if line not in tour] == []
        environment.pip("uninstall", "--yes", "reachd")


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_the_slim_client_commands_a_device_on_the_slim_edge(tmp_path):
    source, slim = committed_copy(tmp_path / "source"), {}
    for folder, package, *beside in (("client", "reachd", "reachd_cli"), ("edge_agent", "reachd_edge")):
        wheel = wheel_of(source / folder, tmp_path / f"{folder}-dist")
        names = zipfile.ZipFile(wheel).namelist()
        assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {package, *beside}
        assert any(name.endswith("/LICENSE") for name in names)
        slim[package] = Environment(tmp_path / package).install(wheel).bin
        run(slim[package] / "python", "-Pc", IMPORT_ALL, package, cwd=tmp_path)

    lamp = {"driver": "simulator", "settings": {"model": "relay"}, "profile": "relay"}
    switch = "import reachd; print(reachd.Client().call('relay.set', 'lamp', {'on': True}).state)"
    with EdgeDeployment(tmp_path / "setup") as deployment:
        box, reach_edge = deployment.box("shed", devices={"lamp": lamp}), slim["reachd_edge"] / "reach-edge"
        run(reach_edge, "enroll", str(deployment.invite("shed")), cwd=box.folder)
        box.process = subprocess.Popen([reach_edge, "run"], cwd=box.folder, env={})
        deployment.await_status("online", "lamp")
        login = {"REACH_ADDRESS": deployment.site.address, "REACH_TOKEN": deployment.site.token()}
        assert run(slim["reachd"] / "python", "-Pc", switch, cwd=tmp_path, env=login) == "succeeded\n"


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_the_slim_client_has_the_client_commands_and_names_what_the_others_need(tmp_path):
    wheel = wheel_of(ROOT / "client", tmp_path / "dist")
    slim = Environment(tmp_path / "venv").install(wheel)

    def reach(*words, **options):
        return run_program(*words, program=[slim.bin / "reach"], env={"PYTHONPATH": ""}, cwd=tmp_path, **options)

    bare = reach("status")
    assert (bare.returncode, bare.err.count("\n"), "[cli]" in bare.err) == (1, 1, True)
    slim.install(f"{wheel}[cli]")
    assert COMMANDS.keys() <= set(reach("--help").out.split())
    for words, exit_code in (
        (["serve", "-c", "reach.yaml"], 1),
        (["policy", "check"], 2),
        (["tokens", "list", "-c", "reach.yaml"], 1),
        (["audit", "verify", "export.jsonl", "--key", "key"], 2),
    ):
        done = reach(*words)
        assert (done.returncode, done.err.count("\n"), "needs the package `reachd`" in done.err) == (exit_code, 1, True)

    stored = {"password": {"stored": True, "targets": ["*"]}}
    with EdgeDeployment(tmp_path / "setup") as deployment:
        site = deployment.site
        site.configure(secrets=stored)
        operator = ["-E", site.folder / "operator.env"]
        assert reach("--version").out == run_program("--version").out
        assert reach("tokens", "create", "agent", *operator).out.startswith("reach_")
        assert reach("secrets", "set", "password", *operator, stdin=b"hunter2").out.startswith("Set password.")
        assert Code.parse(reach("edges", "add", "shed", *operator).out).edge == "shed"
        assert "chain is intact" in reach("audit", "verify", "-E", site.folder / "auditor.env").out
        server = StdioServerParameters(command=str(slim.bin / "reach"), args=["mcp", *map(str, operator)])
        assert not asyncio.run(call_tool(server, "controller_status")).is_error


async def call_tool(server, name):
    async with McpClient(server) as client:
        return await client.call_tool(name, {})


@pytest.mark.parametrize("folder", ["client", "edge_agent"])
def test_a_slim_wheel_has_the_version_and_the_bounds_of_the_whole(folder):
    whole, slim = (tomllib.loads((each / "pyproject.toml").read_text())["project"] for each in (ROOT, ROOT / folder))
    assert (slim["version"], slim["requires-python"]) == (whole["version"], whole["requires-python"])
    extras = slim.get("optional-dependencies", {}).values()
    assert set(slim["dependencies"]).union(*extras) < set(whole["dependencies"])


@pytest.mark.parametrize(("system", "absent"), [("win32", {"pyseccomp", "uvloop"}), ("linux", set())])
def test_the_whole_package_leaves_out_only_what_cannot_be_installed(system, absent):
    needed = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    assert {
        each.name for each in needed if each.marker and not each.marker.evaluate({"sys_platform": system})
    } == absent
