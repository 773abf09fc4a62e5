"""The demo's tour. Everything that it prints comes from a real controller, through the SDK."""

import statistics
import textwrap
import time
from collections.abc import Callable
from pathlib import Path

from reachd import Client, Denied, RunResult
from reachd_cli.connection import read_env_file

_PLOT = """\
import pandas as pd
sales = pd.read_csv("sales.csv").groupby("city").amount.sum()
sales.plot.bar().figure.savefig("sales.png")
print(sales.to_dict())"""
_ISOLATION_PROBE = """\
import os, socket
print("uid", os.getuid(), "with interfaces", [name for _, name in socket.if_nameindex()])
print("left by earlier runs:", [name for name in os.listdir() if name != "main.py"])
open("/etc/motd", "w")"""
_TIMED_RUNS = 200


def run_tour(folder: Path, build_image: Callable[[str], None]) -> None:
    """Run the tour against the demo controller whose env files are in `folder`.

    The step that needs the `data` image comes late, because `build_image` can take a minute the first time.
    """
    with _client(folder, "agent") as agent, _client(folder, "auditor") as auditor:
        _step("An agent runs a script.", "print(6 * 7)")
        _show(agent.run("print(6 * 7)"))

        _step("The sandbox has no privileges, no network, no past and a read-only root.", _ISOLATION_PROBE)
        _show(agent.run(_ISOLATION_PROBE))

        _step("A script that overruns is killed, and its output is kept.", "echo working; sleep 60")
        _show(agent.run("echo working; sleep 60", language="bash", timeout_s=0.5))

        _step("Policy refuses a ten-minute timeout, and says why.")
        try:
            agent.run("print(1)", timeout_s=600)
        except Denied as denial:
            _print_result(f"{denial.code}: {denial.message}")

        _step(f"{_TIMED_RUNS} more runs, each checked, recorded on disk and scrubbed.")
        _print_result(f"median {statistics.median(_time_run(agent) for _ in range(_TIMED_RUNS)):.1f} ms a run")

        _workspace(agent)
        with _client(folder, "operator") as operator:
            _devices(agent, operator)

        _step("The agent sends a table, and collects a chart.", _PLOT)
        table = b"city,amount\nOslo,12\nLima,30\nOslo,9\n"
        if any(action.target == "data" for action in agent.actions()):
            build_image("data")
            _show(agent.run(_PLOT, profile="data", files={"sales.csv": table}, collect=["*.png"]))
        else:
            _print_result("Not here: this machine's python3 lacks pandas or matplotlib.")

        _step("An auditor verifies the log of all this.")
        verdict = auditor.call("audit.verify").result or {}
        _print_result(f"{verdict['records']} records, chain intact" if verdict["ok"] else verdict["problem"])
    print("\nTo keep one running and try it yourself: reach demo --serve --dir my-demo")


def _workspace(agent: Client) -> None:
    _step("A workspace keeps its files and variables from one call to the next.")
    with agent.workspace() as box:
        box.files.write("words.txt", "one gate for every agent")
        for code in ("words = open('words.txt').read().split()", "max(words, key=len), len(words)"):
            print(f"  | {code}")
            if value := box.eval(code).value:
                _print_result(value)


def _devices(agent: Client, operator: Client) -> None:
    rover = agent.device("rover-1")
    _step("Three simulated devices stand behind the same gate. The agent reads the sensor.")
    for name, reading in agent.device("sensor-1").readings().items():
        _print_result(f"{name} {reading.value} {reading.unit} ({reading.quality}, {reading.age_s or 0:.1f} s old)")

    _step("It switches a relay on, and off again.")
    for on in (True, False):
        task = agent.call("relay.set", "relay-1", {"on": on})
        _print_result(f"{task.state}, {task.result}; it reads on = {agent.device('relay-1').readings()['on'].value}")

    _step("It may not ask the rover for more than the rover can do.")
    try:
        rover.call("rover.drive", {"speed": 5}, for_s=1)
    except Denied as denial:
        _print_result(f"{denial.code}: {denial.message}")

    _step("Driving fast needs a person.")
    task = rover.call("rover.drive", {"speed": 0.8}, for_s=0.5, wait=False)
    _print_result(f"{task.state}: {task.error and task.error.message}")
    operator.call("approvals.approve", args={"task_id": task.id})
    _print_result(f"The operator approves, and it has {agent.wait(task.id).state}.")

    _step("The agent leases the rover, drives, and then goes silent.")
    rover.lease().call("rover.drive", {"speed": 0.2})
    last_call_at = time.monotonic()
    _print_result(f"speed {rover.readings()['speed'].value} m/s")
    state = next(state for state in rover.watch() if not state.readings["speed"].value)
    _print_result(
        f"speed {state.readings['speed'].value} m/s after {time.monotonic() - last_call_at:.1f} s. {state.last_safe}"
    )


def _client(folder: Path, principal: str) -> Client:
    settings = read_env_file(folder / f"{principal}.env")
    return Client(settings["REACH_ADDRESS"], token=settings["REACH_TOKEN"])


def _step(title: str, code: str = "") -> None:
    print(f"\n{title}", flush=True)
    if code:
        print(textwrap.indent(code, "  | "), flush=True)


def _print_result(text: str) -> None:
    print(f"  > {text}", flush=True)


def _show(result: RunResult) -> None:
    for line in [*result.stdout.splitlines(), *result.stderr.splitlines()[-1:]]:
        _print_result(line)
    for name, content in result.files.items():
        _print_result(f"{name}, {len(content)} bytes")
    _print_result(f"({result.ended}, exit code {result.exit_code}, {result.wall_ms:.0f} ms)")


def _time_run(agent: Client) -> float:
    started_at = time.perf_counter()
    agent.run("print(1)")
    return (time.perf_counter() - started_at) * 1000
