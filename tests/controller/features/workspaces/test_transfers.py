"""Uploads and downloads, of files, folders and archives."""

import hashlib
import io
import os
import tarfile
import zipfile

import pytest

from reachd import _local_files
from reachd._stream_protocol import StreamProtocol
from tests.support.installation import failure


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def tar(*members, mode="w"):
    """Each member is a name, and its content or its fields."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, more in members:
            info = tarfile.TarInfo(name)
            for field, value in ({"size": len(more)} if isinstance(more, bytes) else more).items():
                setattr(info, field, value)
            archive.addfile(info, io.BytesIO(more) if isinstance(more, bytes) else None)
    return packed.getvalue()


def zipped(**contents):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return packed.getvalue()


def link(to, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": to}


def test_a_large_file_goes_there_and_back_with_progress_and_its_digest_is_recorded(box, reach, tmp_path):
    content, progress = os.urandom(50_000_001), []
    (tmp_path / "big").write_bytes(content)
    up = box.files.upload(tmp_path / "big", "in/big", on_progress=lambda *counts: progress.append(counts))
    down = box.files.download("in/big", tmp_path / "new/back", on_progress=lambda *counts: progress.append(counts))
    assert (tmp_path / "new/back").read_bytes() == content
    assert (progress.count((len(content), len(content))), len(progress) > 90) == (2, True)
    account = {"size_bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    assert reach.task(up.task_id).result["input"] == reach.task(down.task_id).result["output"] == account


def test_a_folder_goes_there_and_back_and_is_merged_with_what_is_there(box, tmp_path):
    source = tmp_path / "project"
    for name, content in {
        "a": b"",
        "日本/📈" + "x" * 200: os.urandom(3_000_000),
        "bin/run": b"#!/bin/sh\necho ran",
    }.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)
    (source / "empty").mkdir()
    (source / "bin/run").chmod(0o755)
    box.files.write("project/a", "old")
    box.files.write("project/bin/kept", "kept")
    assert box.files.upload(source).files == 3
    assert box.exec(["project/bin/run"]).stdout == "ran\n"

    box.run("ln -s /etc/passwd project/link; mkfifo project/pipe", language="bash")
    down = box.files.download("project", tmp_path / "back")
    assert tree(tmp_path / "back") == tree(source) | {"bin/kept": b"kept"}
    assert [each.path for each in down.skipped] == ["project/pipe", "project/link"]
    assert os.access(tmp_path / "back/bin/run", os.X_OK)
    box.files.download("project/a", tmp_path)
    assert (tmp_path / "a").read_bytes() == b""


@pytest.mark.parametrize("archive", [tar(("./d/a", b"1"), mode="w:gz"), zipped(**{"d\\a": "1"})], ids=["tar", "zip"])
def test_an_archive_is_unpacked(box, tmp_path, archive):
    (tmp_path / "archive").write_bytes(archive)
    box.files.upload(tmp_path / "archive", "out", unpack=True)
    assert box.files.read("out/d/a") == b"1"


BOMB = bytes(30_000_000)
BAD_ARCHIVES = {
    "climbs": (tar(("a", b"new"), ("../b", b"")), "climbs out"),
    "is absolute": (tar(("a", b"new"), ("/tmp/b", b"")), "climbs out"),
    "zip climbs": (zipped(**{"a": "new", "..\\b": ""}), "climbs out"),
    "goes through its own link out": (tar(("a", b"new"), ("l", link("/tmp")), ("l/b", b"")), "is a link"),
    "hard links out": (tar(("a", b"new"), ("l", link("/etc/passwd", tarfile.LNKTYPE))), "leads out"),
    "goes through its own link": (tar(("a", b"new"), ("l", link(".")), ("l/b", b"")), "is a link"),
    "has a device": (tar(("a", b"new"), ("null", {"type": tarfile.CHRTYPE})), "pipe, socket or device"),
    "has a bad name": (tar(("a", b"new"), ("caf\udce9", b"")), "not UTF-8"),
    "expands": (tar(("a", b"new"), ("b", BOMB), mode="w:gz"), "bytes, and the workspace has"),
    "zip expands": (zipped(a="new", b=BOMB), "bytes, and the workspace has"),
    "has endless files": (tar(("a", b"new"), *((f"f{n}", b"") for n in range(4000)), mode="w:gz"), "no room"),
    "is cut short": (tar(("a", b"new"), ("b", os.urandom(50_000)))[:20_000], "not a whole"),
    "is none": (b"a,b\n1,2\n", "not a whole"),
    "puts a file on a folder": (tar(("a", b"new"), ("folder", b"")), "is a folder"),
}


def test_a_bad_archive_changes_nothing(small, tmp_path):
    small.files.write("a", "old")
    small.files.mkdir("folder")
    for name, (archive, said) in BAD_ARCHIVES.items():
        (tmp_path / "archive").write_bytes(archive)
        assert said in failure(small.files.upload, tmp_path / "archive", unpack=True).message, name
        assert small.run("find . /tmp/b; cat a", language="bash").stdout.split() in (
            [".", *names, "old"] for names in (["./a", "./folder"], ["./folder", "./a"])
        ), name


def test_a_local_pipe_or_what_a_link_leads_to_is_not_uploaded(box, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert failure(box.files.upload, tmp_path / "pipe").code == "bad_file"
    (tmp_path / "key").symlink_to("/etc/hostname")
    assert [each.path for each in box.files.upload(tmp_path, ".").skipped] == ["pipe"]
    assert [(each.path, each.link_target) for each in box.files.list()] == [("key", "/etc/hostname")]


def test_an_upload_that_is_cut_halfway_leaves_the_old_file(box, reach, tmp_path):
    box.files.write("a", "old")
    (tmp_path / "a").write_bytes(bytes(5_000_000))

    def interrupt(done_bytes, total_bytes):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        box.files.upload(tmp_path / "a", on_progress=interrupt)
    assert reach.tasks(limit=1)[0].state == "cancelled"

    task = reach.call("files.upload", "python", {"workspace": box.id, "path": "a", "size_bytes": 6}, wait=False)
    reach._perform(StreamProtocol(reach._protocol, task.id).send_all([b"new"]))
    assert "3 of its 6 bytes" in reach.wait(task.id).error.message
    assert box.files.read("a") == b"old"


def test_a_piece_that_is_sent_again_has_no_second_effect_and_nobody_else_can_send_one(box, reach):
    task = reach.call("files.upload", "python", {"workspace": box.id, "path": "a", "size_bytes": 4}, wait=False)

    def write(offset, data, client=reach):
        stream = StreamProtocol(client._protocol, task.id)
        stream.sent_bytes = offset
        return client._perform(stream.write(data))

    assert failure(write, 0, b"evil", reach.as_user("other")).code == "not_found"
    assert [write(0, b"ab"), write(0, b"ab"), write(1, b"bc")] == [True] * 3
    assert failure(write, 3, b"de").code == "invalid_arguments"
    write(3, b"d")
    reach._perform(StreamProtocol(reach._protocol, task.id).end())
    assert (reach.wait(task.id).state, box.files.read("a")) == ("succeeded", b"abcd")


def test_a_download_that_fails_leaves_the_local_file(box, tmp_path):
    box.files.write("a", bytes(20_000_000))
    (tmp_path / "a").write_text("old")
    shrink = lambda *_: box.exec(["truncate", "-s", "0", "a"])  # noqa: E731
    assert failure(box.files.download, "a", tmp_path / "a", on_progress=shrink).code == "file_changed"
    assert failure(box.files.download, "missing", tmp_path / "a").code == "no_such_file"
    assert tree(tmp_path) == {"a": b"old"}


@pytest.mark.parametrize(
    "members",
    [
        [("../outside/x", b"")],
        [("OUTSIDE/x", b"")],
        [("local-link/x", b"")],
        [("l", link("../outside")), ("l/x", b"")],
        [("l", link("../outside/file", tarfile.LNKTYPE))],
        [("pipe", {"type": tarfile.FIFOTYPE})],
    ],
)
def test_whatever_a_sandbox_sends_a_download_writes_nothing_outside_its_folder(tmp_path, members):
    for name in ("outside", "named"):
        (tmp_path / name).mkdir()
    (tmp_path / "named/local-link").symlink_to("../outside")
    archive = tar(
        ("fine", b""), *((name.replace("OUTSIDE", str(tmp_path / "outside")), more) for name, more in members)
    )
    assert failure(_local_files.unpack, io.BytesIO(archive), tmp_path / "named").code == "bad_file"
    assert (os.listdir(tmp_path / "outside"), os.listdir(tmp_path / "named")) == ([], ["local-link"])


def test_a_download_replaces_a_local_link_and_not_what_it_leads_to(box, tmp_path):
    (tmp_path / "precious").write_text("kept")
    (tmp_path / "named").mkdir()
    (tmp_path / "named/a").symlink_to("../precious")
    box.files.write("a", "new")
    box.files.download(".", tmp_path / "named")
    assert tree(tmp_path) == {"precious": b"kept", "named": False, "named/a": b"new"}


def test_a_download_that_does_not_fit_what_is_there_changes_nothing(box, tmp_path):
    for name in "az":
        box.files.write(name, "new")
    (tmp_path / "a").write_text("old")
    os.mkfifo(tmp_path / "z")
    for path, to in ((".", tmp_path), ("z", tmp_path / "z"), (".", tmp_path / "a")):
        assert failure(box.files.download, path, to).code == "bad_file"
    assert tree(tmp_path) == {"a": b"old", "z": False}


@pytest.mark.parametrize(("count", "more"), [(100, False), (101, True)])
def test_a_download_says_when_it_left_out_more_than_it_names(box, tmp_path, count, more):
    box.run(f"mkdir pipes; cd pipes; mkfifo $(seq {count})", language="bash")
    skipped = box.files.download("pipes", tmp_path / "back").skipped
    assert (len(skipped), skipped.more) == (100, more)
