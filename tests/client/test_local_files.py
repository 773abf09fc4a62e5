"""Names from a sandbox are saved as they are or not at all. tests/e2e/test_windows.py tries them under Wine."""

import os
from types import SimpleNamespace

import pytest

from reachd import _local_files, _local_names
from reachd._endpoint import _read_pem
from tests.support.installation import failure

ONLY_ON_LINUX = ["..\\a", "C:a", "a:b", "con", "d/NUL.tar.gz", "aux /a", "LPT²", "CONOUT$", "a.", "a ", "a*", "a\n"]


@pytest.fixture
def simulated_windows(monkeypatch):
    monkeypatch.setattr(_local_names, "sys", SimpleNamespace(platform="win32"))


@pytest.mark.parametrize("name", ONLY_ON_LINUX)
def test_simulated_windows_refuses_a_name_that_leads_elsewhere(simulated_windows, tmp_path, name):
    error = failure(_local_files.check_destinations, tmp_path, {"fine": False, name: False})
    assert (error.code, "not a name that Windows allows" in error.message) == ("bad_file", True)


def test_simulated_windows_takes_names_that_only_resemble_those(simulated_windows, tmp_path):
    _local_files.check_destinations(tmp_path, dict.fromkeys(["console", "a.con", "COM10", ".git/a b", "日本"], False))
    assert os.listdir(tmp_path) == []


def test_linux_takes_them_all_and_the_check_leaves_nothing_behind(tmp_path):
    _local_files.check_destinations(tmp_path / "new", dict.fromkeys([*ONLY_ON_LINUX, "A", "a"], False))
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("names", "reason"),
    [(["a", "a/b"], "cannot be created"), (["a/b", "a"], "both a file and a folder"), (["a", "x" * 300], "too long")],
)
def test_names_that_cannot_all_exist_are_refused_before_any_is_saved(tmp_path, names, reason):
    assert reason in failure(_local_files.check_destinations, tmp_path / "new", dict.fromkeys(names, False)).message
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_certificate_may_have_a_byte_order_mark(tmp_path, encoding):
    (tmp_path / "ca.pem").write_text("-----BEGIN CERTIFICATE-----\n", encoding)
    assert _read_pem(tmp_path / "ca.pem", "REACH_CA") == b"-----BEGIN CERTIFICATE-----\n"
