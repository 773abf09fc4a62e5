"""A Git repository goes into a workspace and comes back as it was."""

import io
import os
import stat
import subprocess
import venv

import pytest

from reachd import _local_files
from tests.controller.features.workspaces.test_transfers import link, tar


def git(folder, *words):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@test", "-C", folder, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def described(folder):
    """Return the mode, the content and the time of everything under a folder, or a link's text."""

    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return stat.S_IMODE(path.stat().st_mode), path.is_file() and path.read_bytes(), path.stat().st_mtime_ns

    return {str(path.relative_to(folder)): describe(path) for path in folder.rglob("*")}


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "repository"
    for name, mode in {
        "src/app.py": 0o644,
        "run": 0o755,
        ".env": 0o600,
        "private/key": 0o400,
        "src/a.log": 0o644,
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
        (folder / name).chmod(mode)
    (folder / "private").chmod(0o700)
    (folder / "src/run").symlink_to("../run")
    (folder / "lib").symlink_to("src")
    (folder / ".gitignore").write_text(".venv\n")
    venv.create(folder / ".venv", symlinks=True)
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(folder, *words)
    return folder


def test_a_repository_comes_back_as_it_was_also_through_a_snapshot(box, reach, repository, tmp_path):
    for _ in range(2):  # The second time, Git's read-only objects are there already.
        assert box.files.upload(repository).skipped == []
    snapshot = box.snapshot()
    with reach.workspace(snapshot=snapshot.id) as later:
        assert later.files.download("repository", tmp_path / "back", outside_links=True).skipped == []
    reach.delete_snapshot(snapshot.id)
    assert described(tmp_path / "back") == described(repository)
    assert git(tmp_path / "back", "status", "--porcelain") == ""


def test_by_default_a_link_out_of_the_folder_is_left_out_unless_it_is_there_already(box, repository, tmp_path):
    box.files.upload(repository)
    skipped = box.files.download("repository", tmp_path / "back").skipped
    assert [(each.path.rpartition("/")[0], each.why) for each in skipped] == [
        ("repository/.venv/bin", "it is a link that leads out of the folder")
    ]
    assert git(tmp_path / "back", "status", "--porcelain") == ""
    assert box.files.download("repository", repository).skipped == []


@pytest.mark.parametrize(
    ("exclude", "gone"),
    [
        (["*.log", "private/"], {"src/a.log", "private", "private/key"}),
        (["/run", "src/app.*"], {"run", "src/app.py"}),
        (["**/run"], {"run", "src/run"}),
        (["private/**"], {"private/key"}),
    ],
)
def test_exclude_leaves_out_the_same_on_the_way_in_and_on_the_way_out(box, repository, tmp_path, exclude, gone):
    exclude = [".git", ".venv", *exclude]
    expected = {name for name in described(repository) if name.partition("/")[0] not in (".git", ".venv")} - gone
    box.files.upload(repository, "part", exclude=exclude)
    box.files.upload(repository, "whole")
    box.files.download("whole", tmp_path / "back", exclude=exclude)
    assert {each.path.removeprefix("part/") for each in box.files.list("part", recursive=True)} == expected
    assert set(described(tmp_path / "back")) == expected


def test_no_link_leads_out_through_one_that_was_in_the_folder_before(tmp_path):
    (folder := tmp_path / "named").mkdir()
    (folder / "data").symlink_to(tmp_path)
    archive = tar(("report", link("here/data/secret")), ("here", link(".")))
    assert [each.path for each in _local_files.unpack(io.BytesIO(archive), folder)] == ["report"]
    assert sorted(os.listdir(folder)) == ["data", "here"]


def test_a_link_replaces_no_file_or_folder_and_none_outside_is_removed(tmp_path):
    for name in ("outside", "named/d", "named/packages"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("outside/x", "named/file"):
        (tmp_path / name).write_text("kept")
    for name, to in {"data": "../outside", "a": "c", "c": "d"}.items():
        (tmp_path / "named" / name).symlink_to(to)
    links = {"a/x": "../file", "c": "data", "file": "d", "packages": "/opt/packages"}
    skipped = _local_files.unpack(
        io.BytesIO(tar(*((name, link(to)) for name, to in links.items()))), tmp_path / "named"
    )
    assert [each.path for each in skipped] == ["c", "file", "packages"]
    assert [(tmp_path / name).read_text() for name in ("outside/x", "named/file")] == ["kept", "kept"]


def test_a_file_is_private_until_it_is_whole_and_keeps_its_mode_if_none_comes_with_it(tmp_path):
    (tmp_path / "script").touch()
    (tmp_path / "script").chmod(0o775)
    with _local_files.replacing(tmp_path / "script") as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "script").stat().st_mode) == 0o775


def test_one_private_file_stays_private_both_ways(box, tmp_path):
    (tmp_path / "key").write_text("private")
    (tmp_path / "key").chmod(0o600)
    box.files.upload(tmp_path / "key")
    box.files.download("key", tmp_path / "back")
    box.files.write("open", "")
    box.files.download("open", tmp_path / "key")
    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("back", "key")]
    assert [box.files.stat("key").mode, *modes] == [0o600] * 3


@pytest.mark.parametrize(
    "links",
    [{"l": "/etc"}, {"l": ".."}, {"d/l": "../../x"}, {"d/up": "..", "l": "d/up/.."}, {"inner/l": "../x"}],
    ids=["absolute", "up", "too far up", "up from another link", "up from under a local link"],
)
def test_no_link_that_a_sandbox_sends_leads_out_of_the_folder(tmp_path, links):
    (folder := tmp_path / "named").mkdir()
    (folder / "inner").symlink_to(".")
    skipped = _local_files.unpack(io.BytesIO(tar(*((name, link(to)) for name, to in links.items()))), folder)
    assert [each.path for each in skipped] == list(links)[-1:]
    assert all(path.resolve().is_relative_to(folder) for path in folder.rglob("*"))
