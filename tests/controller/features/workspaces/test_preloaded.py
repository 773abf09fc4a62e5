"""A workspace's scripts use the preloaded modules only while the result is that of a new `python3`."""

import re
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

SCRIPTS = tomllib.loads((Path(__file__).parents[3] / "adapters/sandbox/ordinary_scripts.toml").read_text())["python"]
HOW = "print('fork' if open('/proc/self/cmdline').read().split('\\0')[1] == '-c' else 'new')\n"
SITE = "$(python3 -m site --user-site)"
# For each: what has happened in the workspace, a script that a fork would get wrong, and the run's options.
CHANGES = {
    "pip": (f"mkdir -p {SITE}; echo 'import sys; sys.x = 1' > {SITE}/a.pth", "import sys; print(sys.x)", {}),
    "shadow": ("echo 'x = 1' > json.py", "import json; print(json.x)", {}),
    "indirect-shadow": ("echo 'print(1); import os; os._exit(0)' > keyword.py", "import collections", {}),
    "package": ("mkdir random; echo 'x = 1' > random/__init__.py", "import random; print(random.x)", {}),
    "env": ("", "import sys; print(sys.flags.optimize)", {"env": {"PYTHONOPTIMIZE": "1"}}),
    "cwd": ("mkdir a; echo 'x = 1' > a/json.py", "import json; print(json.x)", {"cwd": "a"}),
    "path": ("mkdir a; echo 'x = 1' > a/re.py", "import sys; sys.path.insert(0, 'a'); import re; print(re.x)", {}),
    "written": ("", "print('x = 1', file=open('json.py', 'w'), flush=True); import json; print(json.x)", {}),
    "by-a-module": (
        "mkdir a; echo 'x = 1' > a/json.py; echo 'import sys; sys.path[0] += \"/a\"' > paths.py",
        "import paths, json; print(json.x)",
        {},
    ),
}


@pytest.mark.parametrize(("change", "code", "options"), CHANGES.values(), ids=CHANGES)
def test_a_change_that_a_fork_would_miss_leads_to_a_new_interpreter(box, change, code, options):
    assert box.run(HOW).stdout == "fork\n"
    assert box.run(change, language="bash").exit_code == 0
    result = box.run(HOW + code, **options)
    assert (result.stdout, result.stderr) == ("new\n1\n", "")


def test_pandas_is_preloaded_until_its_settings_or_optional_modules_appear(reach):
    with reach.workspace("data") as box:
        draw = f"{HOW}import numpy as np, pandas; print(np.random.rand())"
        first, second = box.run(draw).stdout.split(), box.run(draw).stdout.split()
        assert (first[0], second[0], first[1] != second[1]) == ("fork", "fork", True)
        assert "no attribute 'etree'" in box.run("import xml; xml.etree").stderr
        for path in ("matplotlibrc", "~/.config/matplotlib/matplotlibrc", "numexpr.py"):
            box.run(f"mkdir -p $(dirname {path}); touch {path}", language="bash")
            assert box.run(HOW).stdout == "new\n"
            box.run(f"rm {path}", language="bash")
            assert box.run(HOW).stdout == "fork\n"


def test_a_fork_has_the_same_surroundings_as_a_new_interpreter(box):
    code = """
import os, signal, sys
print(sorted(getattr(os, 'envir' 'on').items()), getattr(sys, 'path'), sys.argv[1:], sys.dont_write_bytecode)
print(vars(getattr(sys, 'modules')['si' 'te'])['USER_SITE'], os.listdir('/proc/self/fd'), input())
print(os.getpgrp() == os.getpid(), signal.pthread_sigmask(0, []), open('/proc/self/oom_score_adj').read())
"""
    forked, new = (box.run(HOW + code + end, args=["a"], stdin="in") for end in ("", "# sys.path"))
    assert (forked.stdout.replace("fork", "new", 1), forked.stderr) == (new.stdout, "")
    assert forked.stdout.startswith("fork\n")


@pytest.mark.heavy
def test_ordinary_scripts_behave_as_in_a_new_interpreter(box):
    def behaviour(code):
        result = box.run(code, args=["--flag", "a b"], stdin="one\ntwo\n")
        files = box.run("find . -type f ! -name '.reach-*' -printf '%p %s\n' | sort; rm -rf ./*", language="bash")
        return re.sub(r"\.reach-\w+", "", result.stdout + result.stderr), result.exit_code, files.stdout

    differing = [name for name, code in SCRIPTS.items() if behaviour(code) != behaviour(f"{code}\n# sys.path")]
    assert differing == []


def test_forks_run_at_once_end_with_their_children_and_survive_a_timeout(box):
    meet = "import os, sys, time\nopen(sys.argv[1], 'w')\nwhile not os.path.exists(sys.argv[2]): time.sleep(0.01)"
    with ThreadPoolExecutor() as pool:
        both = pool.map(lambda names: box.run(HOW + meet, args=list(names)).stdout, ["ab", "ba"])
        assert list(both) == ["fork\n"] * 2
    stopped = box.run(f"{HOW}import os; os.system('setsid sleep 3000 & sleep 3000')", timeout_s=0.5)
    assert (stopped.stdout, stopped.ended, box.exec(["pgrep", "sleep"]).stdout) == ("fork\n", "timeout", "")
    assert box.run(HOW).stdout == "fork\n"


def test_what_a_fork_leaves_running_becomes_a_background_process(box):
    assert box.run(f"{HOW}import subprocess; subprocess.Popen(['sleep', '3000'])").stdout == "fork\n"
    assert ([each.running for each in box.processes()][-1], box.run(HOW).stdout) == (True, "fork\n")


@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_scripts_still_run_when_a_job_has_killed_or_stopped_the_template(small, signal):
    small.run(f"kill -{signal} $(pgrep -P 1 | grep -vx $PPID)", language="bash")
    assert [small.run(HOW).stdout for _ in range(2)] == ["new\n"] * 2


def test_a_profile_that_asks_for_exec_never_forks(reach):
    with reach.workspace("exec") as box:
        assert box.run(HOW).stdout == "new\n"
