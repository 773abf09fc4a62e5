"""Tests of what `reach` does before it calls a controller: reading input, and showing help."""

import subprocess

import pytest

from tests.support.installation import REACH, clean_environment, reach

NO_CONTROLLER = {"REACH_ADDRESS": "127.0.0.1:17443"}


@pytest.mark.parametrize("words", [["-c", "print(1)", "--stdin", "-"], ["-"]], ids=["input", "script"])
def test_run_gives_up_on_an_open_pipe_at_its_timeout(words):
    command, env = [*REACH, "run", "--timeout", "0.2", *words], clean_environment() | NO_CONTROLLER
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=env) as process:
        process.stdin.write(b"begun")
        process.stdin.flush()
        assert process.wait(60) == 125
        assert b"still open after 0.2 s, so nothing ran" in process.stderr.read()


def test_run_does_not_read_an_endless_input_into_memory():
    done = reach("run", "-c", "print(1)", "--stdin", "/dev/zero", env=NO_CONTROLLER)
    assert (done.returncode, "over the 32 MiB" in done.err) == (125, True)


@pytest.mark.parametrize("words", [[], ["run"], ["audit", "list"]], ids=str)
def test_help_shows_no_value_after_a_switch(words):
    shown = reach(*words, "--help").out
    assert ("--help" in shown, "bool" in shown) == (True, False)


def test_an_env_file_to_which_powershell_has_added_utf_16_is_refused(tmp_path):
    (tmp_path / "a.env").write_bytes(b"REACH_TOKEN=abc\n" + "REACH_TLS=1\r\n".encode("utf-16-le"))
    done = reach("actions", "-E", tmp_path / "a.env")
    assert (done.returncode, "Save it as UTF-8" in done.err) == (1, True)
