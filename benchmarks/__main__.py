"""Runs the benchmarks and prints a Markdown table. Exits 1 if a target is missed."""

import argparse
import platform
import sys
import tempfile
from functools import partial
from pathlib import Path

import docker
import psutil

from benchmarks import (
    console,
    data,
    devices,
    doors,
    fleet,
    gate,
    humaneval,
    knowledge,
    platforms,
    policy,
    sandbox,
    workspaces,
)
from benchmarks.measure import Table

SUITES = {
    "sandbox": sandbox.measure,
    "platforms": platforms.measure,
    "workspaces": workspaces.measure,
    "gate": gate.measure,
    "doors": doors.measure,
    "data": data.measure,
    "knowledge": knowledge.measure,
    "devices": devices.measure,
    "fleet": fleet.measure,
    "console": console.measure,
    "policy": policy.measure,
}

parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
parser.add_argument("--only", choices=[*SUITES, "humaneval"], action="append")
parser.add_argument("--humaneval", type=Path, metavar="FILE", help="HumanEval.jsonl.gz, from openai/human-eval")
options = parser.parse_args()
suites = SUITES | ({"humaneval": partial(humaneval.measure, path=options.humaneval)} if options.humaneval else {})
if set(options.only or ()) - set(suites):
    parser.error("humaneval needs --humaneval FILE")

engine = docker.from_env().info()
print(
    f"{psutil.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}, "
    f"Docker {engine['ServerVersion']} on {engine['Driver']}, cgroup v{engine['CgroupVersion']}\n"
)
table = Table()
for name in options.only or suites:
    # Not /tmp, which may be in memory: the store's commits must reach a disk.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        suites[name](Path(folder), table)
sys.exit(bool(table.missed))
