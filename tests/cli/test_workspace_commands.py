"""Tests `reach workspace`, through pipes and on a terminal."""

import csv
import fcntl
import json
import os
import struct
import subprocess
import sys
import termios

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reachd_cli.connection import read_env_file
from reachd_cli.escape_filter import EscapeFilter
from tests.support import terminals
from tests.support.installation import REACH, ROOT, clean_environment


@pytest.fixture
def workspace(site, reach, tmp_path):
    """Runs a subcommand. The workspace `box` exists."""
    with reach.workspace(name="box"):
        yield lambda *words, **options: site.reach("workspace", *words, cwd=tmp_path, **options)


def as_agent(site):
    return clean_environment() | read_env_file(site.folder / "agent.env")


def on_a_terminal(site, *words):
    return terminals.on_a_terminal([*REACH, "workspace", *words], as_agent(site))


def test_exec_passes_on_output_and_exit_code_and_streams_input(workspace):
    done = workspace("exec", "box", "-e", "A=1", "--", "sh", "-c", "echo $A; echo no >&2; exit 3")
    assert (done.out, done.err, done.returncode) == ("1\n", "no\n", 3)
    content = os.urandom(3_000_000)
    assert workspace("exec", "-i", "box", "cat", stdin=content).stdout == content
    assert workspace("exec", "--cwd", ".", "box", "--timeout", "9", "ls", "-d", "--", ".").out == ".\n"
    missing = workspace("exec", "bax", "true")
    assert (missing.returncode, "Did you mean box" in missing.err) == (125, True)


def test_cp_goes_both_ways_as_cp_would(workspace, tmp_path):
    (tmp_path / "src/deep").mkdir(parents=True)
    (tmp_path / "src/deep/a").write_text("1")
    for words in (["src", "box:"], ["src/.", "box:flat"], ["src/deep/a", "box:flat"], ["box:", "back"]):
        assert workspace("cp", *words).returncode == 0
    back = tmp_path / "back"
    assert {str(path.relative_to(back)) for path in back.rglob("a")} == {"src/deep/a", "flat/deep/a", "flat/a"}
    for words, message in (
        (["a", "b"], "WORKSPACE:PATH"),
        (["no", "box:"], "does not exist"),
        (["box:../a", "."], "'..'"),
    ):
        done = workspace("cp", *words)
        assert (done.returncode, message in done.err, "Traceback" in done.err) == (1, True, False), done.err


def test_cp_shows_progress_on_a_terminal(site, workspace, tmp_path):
    (tmp_path / "big").write_bytes(bytes(9_000_000))
    with on_a_terminal(site, "cp", tmp_path / "big", "box:") as (_, _, expect):
        assert b"9.0/9.0 MB" in expect(b"Copied 1 file.")


def test_a_background_process_and_a_snapshot(workspace):
    process = workspace("exec", "--background", "box", "--", "sh", "-c", "echo up | tee a; sleep 3000").out.strip()
    assert "running" in workspace("ps", "box").out
    assert (workspace("logs", "box", process).out, workspace("kill", "box", process).returncode) == ("up\n", 0)
    assert workspace("snapshot", "box", "cli").out.startswith("snap-")
    workspace("create", "copy", "--snapshot", "cli")
    assert workspace("exec", "copy", "cat", "a").out == "up\n"
    assert [workspace("close", "copy").returncode for _ in range(2)] == [0, 0]
    assert "its caller closed it" in workspace("list", "--ended").out
    assert workspace("delete-snapshot", "cli").out == "cli is deleted.\n"
    assert "cli" not in [each["name"] for each in json.loads(workspace("snapshots", "--json").out)]


def test_shell_is_a_terminal_that_follows_ours_and_cannot_set_its_clipboard(site, workspace):
    assert "needs a terminal" in workspace("shell", "box").err
    with on_a_terminal(site, "shell", "box") as (process, master, expect):
        expect(b"$ ")
        os.write(master, b"stty size; printf '\\e]52;c;aGk=\\a\\e[31m%s\\n' red\n")
        screen = expect(b"\x1b[31mred")
        assert (b"31 101" in screen, b"\x1b]" in screen) == (True, False)
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
        os.write(master, b"until stty size | grep 120; do sleep 0.01; done; exit 7\n")
        expect(b"40 120")
        assert process.wait(30) == 7


PIECES = [b"\x1b", b"[", b"]", b"6n", b"31m", b"52;c;", b"\x07", b"\\", b"P", b"c", b"\xc2", b"\x9b", b"?1004h", b"a"]


@given(st.lists(st.lists(st.sampled_from(PIECES)).map(b"".join)))
def test_only_drawing_sequences_pass_the_filter_however_the_output_is_split(pieces):
    screen = EscapeFilter()
    shown = b"".join(map(screen.filter, pieces))
    assert b"\xc2\x9b" not in shown
    assert all(rest.startswith((b"[31m", b"[a", b"[P")) for rest in shown.split(b"\x1b")[1:]), shown


def test_the_example_cleans_its_spreadsheet_and_draws_a_chart(site, tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "examples/tidy_spreadsheet.py"], cwd=tmp_path, env=as_agent(site), check=True
    )
    rows = list(csv.DictReader((tmp_path / "tidy/sales.csv").read_text().splitlines()))
    assert (len(rows), {row["city"] for row in rows}) == (9, {"Oslo", "Lima", "Kyoto"})
    assert sum(float(row["amount"]) for row in rows) == 9035.75 - 980
    assert (tmp_path / "tidy/sales.png").read_bytes().startswith(b"\x89PNG")
