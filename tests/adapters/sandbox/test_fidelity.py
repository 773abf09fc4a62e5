"""A forked job against the real thing: the same script under `python3 main.py`, in the same image."""

import tomllib
from pathlib import Path

import pytest

SCRIPTS = tomllib.loads(Path(__file__).with_name("ordinary_scripts.toml").read_text())
INPUTS = {"stdin": "one\ntwo\n", "args": ["--flag", "a b"], "files": {"helper.py": "VALUE = 1"}, "collect": ["**"]}
CASES = [
    *((forked, "exec", name, code) for forked in ("python", "bare") for name, code in SCRIPTS["python"].items()),
    *(("data", "data-exec", name, code) for name, code in SCRIPTS["data"].items()),
]


def behaviour(reach, code, profile, **options):
    result = reach.run(code, profile=profile, **(INPUTS | options))
    files = {name: content for name, content in result.files.items() if "__pycache__" not in name}
    return result.stdout, result.stderr, result.exit_code, result.ended, files


def test_the_two_sides_really_are_a_fork_and_a_real_interpreter(reach):
    code = "print(open('/proc/self/cmdline').read().split('\\0')[:2])"
    assert reach.run(code, profile="exec").stdout == "['/usr/bin/python3', 'main.py']\n"
    assert reach.run(code, profile="python").stdout == "['/usr/bin/python3', '-c']\n"


@pytest.mark.parametrize(("forked", "real", "name", "code"), CASES, ids=[f"{case[0]}-{case[2]}" for case in CASES])
def test_an_ordinary_script_behaves_as_under_python3(reach, forked, real, name, code):
    assert behaviour(reach, code, forked) == behaviour(reach, code, real)


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("print(hash('a'))", {"env": {"PYTHONHASHSEED": "1"}}),
        ("import time; print(time.tzname)", {"env": {"TZ": "Asia/Tokyo"}}),
        ("import json; print(json.MINE)", {"files": {"json.py": "MINE = 1"}}),
        ("import os; print(os.environ['PATH'])", {"env": {"PATH": "/nowhere"}}),
    ],
)
def test_what_is_read_at_start_up_still_takes_effect(reach, code, options):
    forked = behaviour(reach, code, "python", **options)
    assert forked == behaviour(reach, code, "exec", **options)
    assert forked[2] == 0


def test_a_job_shares_the_runners_atexit_as_python_3_9_needs(reach):
    assert reach.run("import sys; print('atexit' in sys.modules, 'ctypes' in sys.modules)").stdout == "True False\n"


def test_each_fork_draws_its_own_random_numbers(reach):
    code = "import random, numpy, tempfile; print(random.random(), numpy.random.rand(), tempfile.mktemp())"
    draws = [reach.run(code, profile="data").stdout.split() for _ in range(3)]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [3] * 3
