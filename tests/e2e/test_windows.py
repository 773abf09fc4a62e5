"""Tests the slim client package on Windows' Python under Wine, against a real controller."""

import json
import os
import subprocess
import sys
import termios

import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters

from reachd import TaskState
from reachd_cli.connection import read_env_file
from tests.support.installation import ROOT, clean_environment
from tests.support.installation import reach as run_program
from tests.support.packaging import run
from tests.support.terminals import on_a_terminal
from tests.support.waiting import until
from tests.support.wine import Windows, windows_path

pytestmark = pytest.mark.heavy
EVERY_BYTE = bytes(range(256)) + b"\r\n\x1a\n"
ENDLESS = "import time\nwhile True: print('tick', flush=True); time.sleep(0.05)"


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    with Windows(folder) as machine:
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT / "client", cwd=folder)
        machine.install(f"{next(folder.glob('*.whl'))}[cli]")
        yield machine


@pytest.fixture
def env(windows, site):
    return clean_environment() | windows.env | read_env_file(site.folder / "agent.env")


@pytest.fixture
def reach_exe(windows, env, tmp_path):
    return lambda *words, **more: run_program(*words, program=["wine", windows.reach], env=env, cwd=tmp_path, **more)


@pytest.fixture
def python_exe(windows, env, tmp_path):
    def run_code(code):
        (tmp_path / "program.py").write_text(code)
        done = run_program("program.py", program=["wine", windows.python], env=env, cwd=tmp_path)
        assert done.returncode == 0, done.err
        return done.out

    return run_code


@pytest.fixture
def box(reach):
    with reach.workspace(name="box") as workspace:
        yield workspace


def test_serve_points_to_wsl(reach_exe):
    done = reach_exe("serve", "-c", "reach.yaml")
    sentence = "reach: `reach serve` does not run on Windows, so install `reachd` in WSL 2 and run it there.\n"
    assert (done.returncode, done.err) == (1, sentence)


def test_a_run_passes_bytes_patterns_and_its_exit_code_unchanged(reach_exe, tmp_path):
    script = 'printf "%s " "$@" >&2\ncat | tee copy.bin\nexit 3\n'
    (tmp_path / "script.sh").write_text(script, "utf-16", newline="\r\n")
    words = ["script.sh", "--stdin", "-", "--collect", "*.bin", "--", "*.sh", "~", "%OS%", "日本"]
    done = reach_exe("run", *words, stdin=EVERY_BYTE)
    assert (done.returncode, done.stdout) == (3, EVERY_BYTE), done.err
    assert done.err.startswith("*.sh ~ %OS% 日本 ")
    assert (tmp_path / "collected/copy.bin").read_bytes() == EVERY_BYTE


def test_an_env_file_from_powershell_works_and_output_is_utf_8(reach_exe, site, tmp_path):
    (tmp_path / "operator.env").write_text((site.folder / "operator.env").read_text(), "utf-16", newline="\r\n")
    token = reach_exe("tokens", "create", "agent", "--note", "日本 é", "-E", "operator.env").out
    assert (token[:6], "\r" in token) == ("reach_", False)
    assert "日本 é\n" in reach_exe("tokens", "revoke", token.strip(), "-E", "operator.env").out


def test_quoted_paths_and_early_dates_are_read_as_they_are_meant(python_exe, tmp_path):
    (tmp_path / "a.env").write_text("REACH_CA=\"C:\\new\\a.pem\"\nREACH_KEY='\\\\host\\b'\nREACH_X=C:\\temp\n")
    program = """
import json, pathlib
from reachd_cli import audit, connection
print(json.dumps([*connection.read_env_file(pathlib.Path("a.env")).values(), audit._parse_time("1970-01-01")[:10]]))
"""
    assert json.loads(python_exe(program)) == ["C:\\new\\a.pem", "\\\\host\\b", "C:\\temp", "1970-01-01"]


def test_cp_and_exec_take_windows_paths_and_binary_input(reach_exe, box, tmp_path):
    (tmp_path / "src/deep").mkdir(parents=True)
    (tmp_path / "src/deep/é.bin").write_bytes(EVERY_BYTE)
    assert reach_exe("workspace", "cp", windows_path(tmp_path / "src") + "\\", "box:").out == "Copied 1 file.\n"
    assert reach_exe("workspace", "cp", "box:src", windows_path(tmp_path / "back") + "\\").out == "Copied 1 file.\n"
    assert (tmp_path / "back/src/deep/é.bin").read_bytes() == EVERY_BYTE
    done = reach_exe("workspace", "exec", "-i", "box", "cat", "-", "src/deep/é.bin", stdin=EVERY_BYTE)
    assert done.stdout == 2 * EVERY_BYTE


def test_a_name_that_windows_cannot_keep_saves_nothing(python_exe, reach_exe, box, tmp_path):
    alone = ["..\\out", "C:out", "C:\\out", "a:stream", "CON", "nul.txt", "COM1 .log", "dot.", "space ", "what?"]
    trees = [[name] for name in alone] + [["aux/a"], ["Name", "name"], ["Dir/a", "dir/b"], ["KEPT"]]
    for number, names in enumerate(trees):
        for name in ("fine", *names):
            box.files.write(f"{number}/{name}", "new")
    (tmp_path / "to").mkdir()
    (tmp_path / "to/kept").write_text("old")
    paths = [*map(str, range(len(trees))), *(f"{number}/{name}" for number, name in enumerate(alone))]
    program = f"""
import reachd
files = reachd.Client().attach("box").files
for path in {paths!r}:
    try:
        files.download(path, "to")
    except reachd.ReachError as error:
        print(error.code)
"""
    assert python_exe(program).split() == ["bad_file"] * len(paths)
    assert "not a name that Windows allows" in reach_exe("workspace", "cp", "box:0/..\\out", "to").err
    done = reach_exe("run", "-l", "bash", "-c", "touch a A", "--collect", "*", "-o", "to")
    assert (done.returncode, "same name as another" in done.err) == (125, True)
    assert {path.name for path in tmp_path.rglob("*")} == {"program.py", "to", "kept"}
    assert (tmp_path / "to/kept").read_text() == "old"


def test_a_run_gives_up_on_an_open_pipe_and_a_closed_one_cancels_it(windows, env):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(["wine", windows.reach, "run", "-t", "0.3"], env=env, **pipes) as process:
        assert (process.wait(60), b"still open" in process.stderr.read()) == (125, True)
    with subprocess.Popen(["wine", windows.reach, "run", "-c", ENDLESS], env=env, **pipes) as process:
        assert process.stdout.readline() == b"tick\n"
        process.stdout.close()
        assert process.wait(20) == 130, process.stderr.read()


def test_ctrl_c_cancels_a_run(windows, env, reach):
    with on_a_terminal(["wine", windows.reach, "run", "-c", ENDLESS], env) as (process, master, expect):
        expect(b"tick")
        (task,) = reach.tasks(state="running")
        os.write(master, b"\x03")
        until(lambda: reach.task(task.id).state is TaskState.CANCELLED)
        assert process.wait(30) == 130


def test_a_shell_gets_the_consoles_size_and_each_key(windows, env, box):
    """Wine's console keeps Ctrl-C, Ctrl-Z and the arrow keys to itself, so those are not tested."""
    program = "stty size raw; echo ready; head -c 4 > keys; exit 7"
    command = ["wine", windows.reach, "workspace", "shell", "box", "sh", "-c", program]
    with on_a_terminal(command, env) as (process, master, expect):
        assert b"101" in expect(b"ready")
        until(lambda: not termios.tcgetattr(master)[3] & termios.ICANON)  # Wine takes over the terminal late.
        os.write(master, "\x04é\r".encode())
        assert process.wait(30) == 7
    assert box.files.read("keys") == "\x04é\r".encode()


async def test_mcp_serves_tools(windows, env):
    # Under Wine, Python cannot start with the file in which pytest captures standard error.
    server = StdioServerParameters(
        command="sh", args=["-c", 'exec wine "$0" mcp 2>/dev/null', str(windows.reach)], env=env
    )
    async with McpClient(server) as client:
        result = await client.call_tool("sandbox_run", {"target": "python", "code": "print('日本', 6 * 7)"})
    assert "日本 42" in result.content[0].text
