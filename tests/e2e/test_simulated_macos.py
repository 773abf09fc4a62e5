"""Runs the product on a SIMULATION of macOS: Linux, with the calls that a Mac lacks taken from every process."""

import json
import subprocess
import textwrap

import psutil
import pytest

from tests.support import simulated_macos
from tests.support.installation import NO_SANDBOXES, Installation, clean_environment, failure, reach, rule
from tests.support.waiting import until


@pytest.fixture(scope="module")
def mac(tmp_path_factory):
    return tmp_path_factory.mktemp("mac")


@pytest.fixture(scope="module")
def python(mac):
    return simulated_macos.interpreter(mac)


@pytest.fixture(scope="module")
def program(python):
    return [python, "-Pm", "reachd_cli"]


def run(python, code, *words):
    command = [python, "-c", textwrap.dedent(code), *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=clean_environment())
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_demo_takes_its_whole_tour(program, mac, tmp_path):
    done = reach("demo", "--dir", tmp_path, program=program)
    assert done.returncode == 0, done.err
    for line in ("> 42", "Read-only file system", "it reads on = True", "speed 0.2 m/s", "chain intact"):
        assert line in done.out
    assert "Traceback" not in (tmp_path / "controller.log").read_text()
    assert f"F_FULLFSYNC {tmp_path}/state" in (mac / "calls.log").read_text()


def test_a_controller_serves_its_adapters_and_is_backed_up(program, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/leave.md").write_text("Everybody has thirty days of holiday.")
    (tmp_path / "empty.db").touch()
    adapters = {
        "sql": {"db": {"sqlite": "empty.db", "memory_mb": 128}},
        "objects": {"files": {"folder": "docs", "writable": True}},
        "knowledge": {"docs": {"path": "docs", "allow_unconfined_parser": True}},
    }
    rules = [rule("services", ["sql.query", "objects.put", "objects.get", "knowledge.search"])]
    site = Installation(tmp_path, rules, profiles=NO_SANDBOXES, adapters=adapters)
    site.program = program
    with site, site.client() as agent:
        assert agent.call("sql.query", "db", {"sql": "SELECT 6 * 7"}).result["rows"] == [[42]]
        huge = "SELECT length(randomblob(400000000)), length(randomblob(400000000))"
        assert failure(agent.call, "sql.query", "db", {"sql": huge}).code == "reply_too_large"
        agent.call("objects.put", "files", {"key": "a/b", "content": "kept"})
        assert agent.call("objects.get", "files", {"key": "a/b"}).result["content"] == "kept"
        assert "thirty days" in json.dumps(agent.call("knowledge.search", "docs", {"query": "holiday"}).result)
        site.set_rules(site.starting_rules)
        assert failure(agent.call, "sql.query", "db", {"sql": "SELECT 1"}).code == "policy_denied"
        done = reach("backup", "-c", site.config_path, tmp_path / "backup", program=program)
        assert done.returncode == 0, done.err
    done = reach("restore", "-c", site.config_path, tmp_path / "backup", "--replace", program=program)
    assert done.returncode == 0, done.err
    assert list(tmp_path.rglob("*.partial")) == []


@pytest.mark.heavy
def test_sandboxes_are_admitted_by_the_engines_memory_and_not_the_hosts(python, tmp_path):
    host_is_full = """if True:
        import psutil, reachd_cli.main
        memory = psutil.virtual_memory()._replace(available=0)
        psutil.virtual_memory = lambda: memory
        reachd_cli.main.main()
    """
    site = Installation(tmp_path, profiles=NO_SANDBOXES | {"python": {"warm": 1}})
    site.program = [python, "-c", host_is_full]
    with site, site.client() as agent:
        until(site.containers)  # None is kept warm while memory is short.
        assert agent.run("print(6 * 7)").stdout == "42\n"
    site.configure(limits={"min_free_memory_mb": psutil.virtual_memory().total // 2**20})
    with site, site.client() as agent:
        until(lambda: "The sandbox engine's machine has less than" in failure(agent.run, "pass").message)
        memory = site.doctor()["memory"]
        assert (memory["ok"], "on Docker's machine" in memory["detail"]) == (False, True)


def test_a_parser_that_seatbelt_does_not_confine_is_given_no_document(python):
    code = """
        from reachd_adapters.parsing.process import Limits, ParserProcess
        limits = Limits(cpu_s=9, memory_bytes=2**26, answer_bytes=999)
        print(ParserProcess("tests.adapters.parsing.probe", limits).examine("docs")[0].detail)
    """
    assert "Nothing can be read: its parser cannot be confined, because this system has no" in run(python, code)


def test_a_busy_parser_dies_with_its_parent(python):
    code = """if True:
        from pydantic import TypeAdapter
        from reachd_adapters.parsing.process import Limits, ParserProcess
        limits = Limits(cpu_s=9, memory_bytes=2**26, answer_bytes=999)
        parser = ParserProcess("tests.adapters.parsing.probe", limits, allow_unconfined=True)
        print(parser.parse(b'''send(b'+"%d"' % os.getpid()), sum(range(10**10))''', TypeAdapter(str)), flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([python, "-c", code], env=clean_environment(), **pipes) as parent:
        parser = psutil.Process(int(parent.stdout.readline()))
        family = [parser, *parser.children()]
        parent.kill()
    until(lambda: not any(map(is_alive, family)), 20)


def test_a_new_connection_does_not_inherit_the_standing_of_the_last_one_with_its_descriptor(python):
    code = """
        import asyncio, socket
        from reachd_controller.api.connections import Connections

        listener = socket.create_server(("127.0.0.1", 0))
        connections = Connections([f"127.0.0.1:{listener.getsockname()[1]}"])
        first, second = (socket.create_connection(listener.getsockname(), timeout=20) for _ in range(2))
        with listener.accept()[0] as accepted:
            descriptor = accepted.fileno()
            connections.note_caller("%s:%d" % first.getsockname(), "agent")
            connections.disconnect("127.0.0.1:1")  # This looks through the descriptors.
        with listener.accept()[0] as accepted:
            assert accepted.fileno() == descriptor
            second.sendall(bytes(2000))
            asyncio.run(connections.limit_unauthenticated("%s:%d" % second.getsockname(), 1000))
            print(second.recv(1))
    """
    assert run(python, code) == "b''"


def test_setting_space_aside_keeps_the_stops_that_a_spool_holds(python, tmp_path):
    code = """
        import sys, pathlib
        from reachd_controller.features.devices.stop_spool import SPOOL_BYTES, StopSpool
        path = pathlib.Path(sys.argv[1])
        path.write_text('"stop"\\n')
        print(StopSpool(path).read(), path.stat().st_blocks * 512 >= SPOOL_BYTES)
    """
    assert run(python, code, tmp_path / "stops.spool") == "['stop'] True"


@pytest.mark.parametrize("model", ["scpi-meter", "modbus-meter"])
def test_a_simulated_device_on_a_pty_can_be_probed(python, tmp_path, model):
    edge, port = [python, "-Pm", "reachd_edge"], tmp_path / "port"
    with subprocess.Popen([*edge, "simulate", model, port], stdout=subprocess.PIPE) as simulator:
        try:
            simulator.stdout.readline()
            done = reach("probe", "--profile", model, "--port", port, "-n1", "--json", program=edge)
        finally:
            simulator.terminate()
    assert done.returncode == 0, done.err
    assert any(value is not None for value in json.loads(done.out).values())


def test_what_needs_linux_says_so(python, program, tmp_path):
    done = reach("demo", env={"DOCKER_HOST": f"unix://{tmp_path}/nothing"}, program=program)
    assert (done.returncode, "Traceback" in done.err) == (1, False)
    assert "The bubblewrap engine needs a controller on Linux" in done.err
    done = reach("unit", program=[python, "-Pm", "reachd_edge"])
    assert (done.returncode, done.err.startswith("reach-edge: macOS has no systemd")) == (1, True)
