"""Sends a controller and its local edge the signals that systemd or a container runtime would.

Neither of those is run here. `tests/vm/test_units.py` runs the units under systemd.
"""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from configparser import ConfigParser
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.bench import Bench, bench, marks
from tests.support.edge_deployment import OPERATE
from tests.support.installation import NO_SANDBOXES, REACH, ROOT, Installation, clean_environment
from tests.support.waiting import until

UNIT = ConfigParser(interpolation=None)
UNIT.read(ROOT / "deploy/systemd/reachd.service")
SERVICE = UNIT["Service"]


class Talkative(Bench):
    """A driver that prints before it acts, as many drivers do."""

    def execute(self, action, args):
        print(action, flush=True)
        print(args, file=sys.stderr)
        return super().execute(action, args)


@pytest.fixture
def site(tmp_path):
    site = Installation(tmp_path, [OPERATE], profiles=NO_SANDBOXES)
    devices = {"supply": bench(driver=f"{__name__}:Talkative")}
    (tmp_path / "edge.yaml").write_text(json.dumps({"devices": devices}))
    yield site
    if site.process:
        site.process.terminate()
        site.process.wait()


def children(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for thread in threads for child in (thread / "children").read_text().split()]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def switch_on(site):
    with site.client() as agent:
        agent.call("bench.heat", "supply", {"on": True})
    assert marks(site.folder, "supply") == ["on"]


def test_when_the_controller_is_killed_under_its_unit_the_local_edge_drives_its_devices_safe(site):
    switch_on(site.start())
    others = children(site.process.pid)

    site.kill()
    # systemd skips ExecStop= after a crash. With `mixed` it has no main process to wait for, and kills the rest.
    for pid in others:
        with suppress(ProcessLookupError):
            os.kill(pid, {"mixed": signal.SIGKILL, "control-group": signal.SIGTERM}[SERVICE["KillMode"]])

    until(lambda: not any(map(is_running, others)))
    assert marks(site.folder, "supply") == ["on", "off"]


def test_the_units_stop_command_returns_only_when_the_controller_has_drained_and_ended(site):
    switch_on(site.start())
    others, command = children(site.process.pid), shlex.split(SERVICE["ExecStop"].replace("$$", "$"))
    with site.client() as agent:
        task = agent.call("bench.fill", "supply", {"hold": "full"}, wait=False)
        until(lambda: "filling" in marks(site.folder, "supply"))

        with subprocess.Popen(command, env=os.environ | {"MAINPID": str(site.process.pid)}) as stopping:
            with pytest.raises(subprocess.TimeoutExpired):
                stopping.wait(0.5)
            (site.folder / "full").touch()
            assert site.process.wait(30) == 0

    assert (stopping.returncode, any(map(is_running, others))) == (0, False)
    assert marks(site.folder, "supply") == ["on", "filling", "off"]
    assert site.sql("SELECT state FROM tasks WHERE id = ?", task.id) == [("succeeded",)]
    assert subprocess.run(command, env={}).returncode == 0  # As when the controller has ended by itself.


def test_a_container_outlives_its_killed_controller_until_the_local_edge_has_ended(site):
    site.program = [sys.executable, ROOT / "deploy/supervise.py", *REACH]
    switch_on(site.start())
    [controller] = children(site.process.pid)
    others = children(controller)

    os.kill(controller, signal.SIGKILL)

    assert site.process.wait(30) == 128 + signal.SIGKILL
    assert (marks(site.folder, "supply"), any(map(is_running, others))) == (["on", "off"], False)


def test_a_container_passes_on_a_reload_and_an_orderly_stop(site):
    site.program = [sys.executable, ROOT / "deploy/supervise.py", *REACH]
    with site:
        site.process.send_signal(signal.SIGHUP)
        until(lambda: "asked to reload" in site.log())


def test_a_reload_during_start_up_is_carried_out_afterwards_and_systemd_is_told_of_readiness(site):
    # The signal is sent when the command first imports a library, long before it has an event loop.
    hook = "lambda event, args: event == 'import' and args[0] == 'typer' and os.kill(os.getpid(), signal.SIGHUP)"
    program = f"import os, signal, sys; sys.addaudithook({hook}); from reachd_cli.main import main; main()"
    site.program, site.env = [sys.executable, "-c", program], {"NOTIFY_SOCKET": str(site.folder / "notify")}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(site.env["NOTIFY_SOCKET"])
        manager.settimeout(30)
        with site:
            until(lambda: "asked to reload" in site.log())
            assert (SERVICE["Type"], manager.recv(100)) == ("notify", b"READY=1")


def test_other_commands_still_end_when_their_terminal_hangs_up():
    program = "import os, signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)"  # Under nohup it is ignored.
    program += "; import reachd_cli.main; os.kill(os.getpid(), signal.SIGHUP)"
    ended = subprocess.run([sys.executable, "-c", program, "status"], env=clean_environment())
    assert ended.returncode == -signal.SIGHUP
