"""Paths as a shell writes them, links, and the rules that bound both."""

import pytest

from tests.support.installation import NO_SANDBOXES, Installation, failure, rule

FILES = ["files.*"]


def shell(box, code):
    assert box.run(code, language="bash").exit_code == 0


def test_the_path_that_a_traceback_prints_can_be_read_and_the_task_has_its_one_spelling(box, reach):
    box.files.write("app/bad.py", "1 / 0")
    printed = box.exec(["python3", "bad.py"], cwd="/sandbox/app").stderr.split('"')[1]
    assert (printed, box.files.read(printed)) == ("/sandbox/app/bad.py", b"1 / 0")
    assert box.files.read("//sandbox/app/../app/./bad.py") == box.files.read("../sandbox/app/bad.py") == b"1 / 0"
    assert [each.path for each in box.files.glob("/sandbox/*/*.py")] == ["app/bad.py"]
    assert [each.path for each in box.files.list("/sandbox")] == ["app"]
    assert "is not under the workspace's root" in failure(box.files.read, "/sandboxed/a").message


def test_a_link_within_the_workspace_is_followed_as_a_shell_follows_it(box, reach, tmp_path):
    shell(
        box, "mkdir real; echo old > real/a; ln -s real folder; ln -s /sandbox/folder/a file; ln -s real/new dangling"
    )
    box.files.replace("file", "old", "new")
    box.files.write("dangling", "made")
    assert [box.files.read(path) for path in ("folder/a", "real/new")] == [b"new\n", b"made"]
    assert box.exec(["pwd", "-P"], cwd="folder").stdout == "/sandbox/real\n"
    assert [each.path for each in box.files.search("made", "folder")] == ["real/new"]
    box.files.download("folder", tmp_path / "back")
    assert box.files.upload(tmp_path / "back/a", "folder/b").files == 1
    assert reach.call("files.read", "python", {"workspace": box.id, "path": "file"}).result["resolved_path"] == "real/a"

    about = box.files.stat("file")
    assert (about.kind, about.link_target, box.files.stat("folder/a").mode) == ("link", "/sandbox/folder/a", 0o644)
    box.files.delete("file")
    box.files.delete("folder", recursive=True)
    assert box.files.read("real/b") == b"new\n"


def test_a_link_that_loops_or_leads_back_into_the_source_is_refused(box):
    shell(box, "mkdir d; ln -s loop loop; ln -s d into; ln -s . root; ln -s .reach-x reserved")
    assert failure(box.files.read, "loop").code == failure(box.files.write, "reserved", "").code == "is_a_link"
    assert "lies inside it" in failure(box.files.copy, "d", "into/e").message
    assert "the workspace's root" in failure(box.files.write, "root", "").message


def test_a_read_only_file_is_not_overwritten(box, tmp_path):
    shell(box, "echo old > a; echo other > b; chmod 444 a")
    (tmp_path / "a").write_text("new")
    for change in (
        lambda: box.files.write("a", "new"),
        lambda: box.files.append("a", "new"),
        lambda: box.files.replace("a", "old", "new"),
        lambda: box.files.copy("b", "a", overwrite=True),
        lambda: box.files.move("b", "a", overwrite=True),
        lambda: box.files.upload(tmp_path / "a"),
        lambda: box.files.upload(tmp_path, "."),
    ):
        assert failure(change).code == "permission_denied"
    assert (box.files.read("a"), box.files.stat("a").mode) == (b"old\n", 0o444)


@pytest.fixture(scope="module")
def bounded(tmp_path_factory):
    """A workspace whose caller may touch only `open/`, apart from `open/secret*`, and may work only there."""
    site = Installation(tmp_path_factory.mktemp("site"), profiles=NO_SANDBOXES | {"python": {"warm": 0}})
    site.set_rules(
        [
            rule("manage", ["workspace.create", "workspace.close", "workspace.run"]),
            rule("work", ["workspace.exec"], args={"cwd": {"paths": ["open/**"]}}),
            rule("open", FILES, args={"path": {"paths": ["open/**"]}}),
            rule("secret", FILES, "deny", args={"path": {"paths": ["open/secret*"]}}),
        ]
    )
    with site, site.client() as reach, reach.workspace() as box:
        shell(box, "mkdir open closed; echo SECRET | tee closed/a > open/secret; echo fine > open/a")
        shell(box, "cd open; ln -s ../closed out; ln -s secret alias; ln -s .. up; ln -s a same; ln -s /sandbox root")
        yield box


SPELLINGS = ["/sandbox/closed/a", "open/../closed/a", "/sandbox/open/../open/secret", "open/out/a", "open/alias"]
SPELLINGS += ["open/up/closed/a", "open/root/open/secret", "/tmp/../sandbox/closed/a", "open/up/open/alias"]


@pytest.mark.parametrize("path", SPELLINGS)
def test_no_spelling_gets_past_a_rule(bounded, path, tmp_path):
    (tmp_path / "new").write_text("new")
    files = bounded.files
    for attempt in (
        lambda: files.read(path),
        lambda: files.write(path, "new"),
        lambda: files.replace(path, "SECRET", "new"),
        lambda: files.search("SECRET", path),
        lambda: files.copy(path, "open/copy"),
        lambda: files.copy("open/a", path, overwrite=True),
        lambda: files.download(path, tmp_path / "back"),
        lambda: files.upload(tmp_path / "new", path),
    ):
        assert failure(attempt).code == "policy_denied"
    assert bounded.run("cat closed/a open/secret", language="bash").stdout == "SECRET\nSECRET\n"


def test_a_rule_grants_each_spelling_of_what_it_grants_and_bounds_a_working_folder(bounded):
    assert {bounded.files.read(path) for path in ("/sandbox/open/a", "open/same", "open/up/open/a")} == {b"fine\n"}
    assert bounded.files.search("SECRET", "open/up/open") == []
    assert bounded.exec(["cat", "a"], cwd="/sandbox/open").stdout == "fine\n"
    for attempt in (lambda: bounded.exec(["cat", "a"], cwd="open/out"), lambda: bounded.files.delete("open/out/a")):
        assert failure(attempt).code == "policy_denied"
