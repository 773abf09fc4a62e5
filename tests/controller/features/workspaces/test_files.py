"""Operations on a workspace's files, with ordinary input and with bad."""

import os

import pytest

from reachd import Denied, TaskFailed
from tests.support.installation import failure

OPERATIONS = {
    "read": lambda files, path: files.read(path),
    "write": lambda files, path: files.write(path, "new"),
    "append": lambda files, path: files.append(path, "new"),
    "replace": lambda files, path: files.replace(path, "old", "new"),
    "search": lambda files, path: files.search("old", path),
    "copy": lambda files, path: files.copy(path, "copied"),
}


def shell(box, code):
    result = box.run(code, language="bash")
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def paths(found):
    return [each.path for each in found]


def test_a_file_is_read_whole_or_by_bytes_or_lines(box):
    box.files.write("notes/a.txt", "one\r\ntwo\n\nfour")
    read = box.files.read
    assert read("notes/a.txt") == read("./notes//a.txt") == b"one\r\ntwo\n\nfour"
    assert [read("notes/a.txt", offset=5, length=3), read("notes/a.txt", offset=99)] == [b"two", b""]
    assert [read("notes/a.txt", line=2, lines=2), read("notes/a.txt", line=4), read("notes/a.txt", lines=1)] == [
        b"two\n\n",
        b"four",
        b"one\r\n",
    ]
    assert failure(read, "notes/a.txt", offset=1, line=1).code == "invalid_arguments"


@pytest.mark.parametrize("name", ["表計算 📈.csv", "-rf", "a\nb", "$(x) `y`\\", "x" * 255])
def test_any_name_and_any_bytes_make_the_round_trip(box, name):
    box.files.write(f"日本/{name}", bytes(range(256)))
    assert (box.files.read(f"日本/{name}"), box.files.list("日本")[0].name) == (bytes(range(256)), name)
    assert box.exec(["cat", f"日本/{name}"]).stdout_bytes == bytes(range(256))


def test_what_is_too_large_for_one_message_is_streamed(box):
    content = os.urandom(40_000_000)
    box.files.write("big", content)
    assert box.files.read("big") == content
    assert failure(box.files.read, "big", offset=1).code == "too_large"


def test_a_write_is_atomic_and_keeps_the_mode(box):
    box.files.write("a", "0" * 500_000, executable=True)
    reader = box.start(
        ["python3", "-c", "while len(set(text := open('a').read())) == 1 and len(text) == 500_000: pass"]
    )
    for digit in "1234567890" * 2:
        box.files.write("a", digit * 500_000)
    assert (reader.status().running, box.files.stat("a").executable) == (True, True)


def test_a_passage_is_replaced_only_if_it_is_there_once(box):
    box.files.write("a.py", "x = 1\r\ny = 1\r\né")
    assert failure(box.files.replace, "a.py", "z", "").code == "no_match"
    assert "on lines 1 and 2" in failure(box.files.replace, "a.py", "= 1", "= 2").message
    assert box.files.replace("a.py", "x = 1\ny", "x = 3\nz") == 1
    assert box.files.replace("a.py", " = ", "=", every=True) == 2
    assert box.files.read("a.py") == "x=3\r\nz=1\r\né".encode()


def test_files_are_found_by_name_and_by_content(box):
    for path in ("a.csv", "data/b.csv", "data/deep/c.csv", "data/d.txt"):
        box.files.write(path, f"\ufeffhead\r\nTotal of {path}\r\n")
    box.files.write("data/e.bin", b"\0Total")
    assert paths(box.files.list()) == ["a.csv", "data"]
    assert paths(box.files.glob("data/*.csv")) == ["data/b.csv"]
    assert paths(box.files.glob("**/*.csv")) == ["a.csv", "data/b.csv", "data/deep/c.csv"]
    some = box.files.list(recursive=True, limit=2)
    assert (len(some), some.truncated, box.files.list(recursive=True).truncated) == (2, True, False)

    found = box.files.search("total OF", "data", ignore_case=True, pattern="*.csv")
    assert [(each.path, each.line, each.text) for each in found] == [
        (path, 2, f"Total of {path}") for path in ("data/b.csv", "data/deep/c.csv")
    ]
    assert (len(box.files.search("^head$", regex=True)), box.files.search("^head$")) == (4, [])
    assert failure(box.files.search, "(", regex=True).code == "bad_pattern"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_is_read_and_searched_in_the_encoding_of_its_byte_order_mark(box, encoding):
    lines = ["上海\r\n", "Total of Zürich\r\n", "end"]  # In UTF-16, one byte of 上 is that of a line feed.
    box.files.write("a.txt", "".join(["\ufeff", *lines]).encode(encoding))
    assert box.files.read_text("a.txt") == "".join(lines)
    assert [box.files.read_text("a.txt", line=number, lines=1) for number in (1, 2, 3, 4)] == [*lines, ""]
    assert [(each.line, each.text) for each in box.files.search("Zürich")] == [(2, "Total of Zürich")]


def test_a_search_that_would_take_for_ever_can_be_cancelled_and_holds_nothing_up(box, reach):
    box.files.write("a", "a" * 100 + "!")
    task = reach.call("files.search", "python", {"workspace": box.id, "text": "(a+)+$", "regex": True}, wait=False)
    assert box.files.stat("a").size_bytes == 101
    assert reach.cancel(task.id).state == "cancelled"


@pytest.mark.parametrize(
    "path", ["../x", "a/../../x", "/etc/passwd", "/sandbox/../tmp/a", "", "a\0b", "\udcff", "x" * 256]
)
@pytest.mark.parametrize("operation", ["read", "write", "copy"])
def test_a_path_that_climbs_or_is_no_path_is_refused_at_the_gate(box, operation, path):
    refusal = failure(OPERATIONS[operation], box.files, path)
    assert (type(refusal), refusal.code) == (Denied, "invalid_arguments")


@pytest.mark.parametrize("path", ["out/old", "file-out", "inner/old", "file-in"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_no_link_is_followed_out_of_the_workspace(box, operation, path):
    shell(box, "mkdir -p /tmp/out; echo old > /tmp/out/old")
    shell(box, "ln -s /tmp/out out; ln -s /tmp/out/old file-out; ln -s ../tmp/out inner; ln -s file-out file-in")
    assert failure(OPERATIONS[operation], box.files, path).code == "is_a_link"
    assert shell(box, "cat /tmp/out/old") == "old\n"


def test_a_link_itself_is_listed_moved_and_deleted_and_a_tree_is_never_left_through_one(box):
    shell(box, "mkdir -p /tmp/out d; echo old > /tmp/out/old; ln -s /tmp/out d/out")
    assert [(each.path, each.kind) for each in box.files.list(recursive=True)] == [("d", "folder"), ("d/out", "link")]
    assert box.files.search("old") == []
    box.files.copy("d", "e")
    box.files.move("e/out", "moved")
    box.files.delete("moved", recursive=True)
    box.files.delete("d", recursive=True)
    assert (paths(box.files.list(recursive=True)), shell(box, "cat /tmp/out/old")) == (["e"], "old\n")


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_pipe_is_refused_at_once(box, operation):
    shell(box, "mkfifo pipe")
    refusal = failure(OPERATIONS[operation], box.files, "pipe")
    assert (refusal.code, "pipe, socket or device" in refusal.message) == ("not_a_file", True)
    assert box.files.stat("pipe").kind == "special"


def test_a_name_that_is_not_utf8_is_reported_and_can_be_deleted_with_its_folder(box):
    shell(box, "mkdir d; touch d/ok d/$'caf\\xe9'")
    listed = box.files.list("d")
    assert (paths(listed), paths(listed.skipped)) == (["d/ok"], ["d/caf\\xe9"])
    box.files.delete("d", recursive=True)
    assert box.files.list() == []


def test_a_tree_of_any_depth_and_mode_is_listed_within_bounds_and_deleted(box):
    box.run("import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')\nos.chmod('.', 0); os.chmod('..', 0o500)")
    listed = box.files.list(recursive=True)
    assert (len(listed), "64 folders deep" in listed.skipped[0].why) == (64, True)
    assert failure(box.files.delete, "d").code == "folder_not_empty"
    box.files.delete("d", recursive=True)
    assert box.files.list() == []


def test_in_a_full_workspace_the_old_file_stays_and_work_goes_on(small, tmp_path):
    small.files.write("a", "old")
    assert small.exec(["dd", "if=/dev/zero", "of=filler", "bs=1M"]).ended == "disk_full"
    (tmp_path / "a").write_bytes(bytes(100_000))
    for change in (
        lambda: small.files.write("a", "new"),
        lambda: small.files.append("a", bytes(5000)),
        lambda: small.files.replace("a", "old", "new"),
        lambda: small.files.copy("filler", "a", overwrite=True),
        lambda: small.files.upload(tmp_path / "a"),
        lambda: small.files.upload(tmp_path, "."),
    ):
        assert failure(change).code == "workspace_full"
    assert small.run("import os; print(open('a').read(), *sorted(os.listdir()))").stdout == "old a filler\n"
    small.files.delete("filler")
    small.files.write("a", "new")


def test_a_file_that_is_mostly_holes_is_neither_copied_nor_sent(box, tmp_path):
    shell(box, "truncate -s 1T holes")
    assert failure(box.files.copy, "holes", "more").code == "workspace_full"
    assert failure(box.files.read, "holes").code == failure(box.files.read, "holes", line=2).code == "too_large"
    assert failure(box.files.download, ".", tmp_path).code == "too_large"


SWAPPER = """
import ctypes, os
os.symlink("/tmp/outside", "spare")
open("swapping", "w").close()
while True:
    ctypes.CDLL(None).renameat2(-100, b"top/d", -100, b"spare", 2)
"""


def test_a_job_that_swaps_a_folder_for_a_link_never_diverts_an_operation(box, tmp_path):
    shell(box, "mkdir -p /tmp/outside/sub top/d; echo SECRET | tee /tmp/outside/f > /tmp/outside/sub/g")
    look = "cd /tmp/outside; find . -printf '%p %m %s %T@\\n' | sort"
    before, files, seen, codes = shell(box, look), box.files, [], set()
    (tmp_path / "up").mkdir()
    (tmp_path / "up/f").write_text("own")
    swapper = box.start(["python3", "-c", SWAPPER])
    shell(box, "until [ -e swapping ]; do sleep 0.01; done")
    attempts = [
        lambda: files.write("top/d/f", "own"),
        lambda: files.append("top/d/f", "own"),
        lambda: files.read("top/d/f"),
        lambda: files.replace("top/d/f", "SECRET", "x"),
        lambda: [each.size_bytes == 7 and "SECRET" for each in files.list("top", recursive=True)],
        lambda: files.move("top/d/f", "taken", overwrite=True) or files.read("taken"),
        lambda: files.mkdir("top/d/sub/new"),
        lambda: files.delete("top/d/sub", recursive=True),
    ] * 8 + [
        lambda: files.search("SECRET", "top"),
        lambda: files.copy("top/d/f", "copied", overwrite=True) or files.read("copied"),
        lambda: files.upload(tmp_path / "up", "top/d").files,
        lambda: files.download("top", tmp_path / f"down-{len(seen)}").files,
    ]
    for attempt in attempts * 5:
        try:
            seen.append(attempt())
        except TaskFailed as error:
            codes.add(error.code)
    assert swapper.kill().ended == "cancelled"
    seen += [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert (shell(box, look), "SECRET" in repr(seen)) == (before, False)
    assert ("is_a_link" in codes, len(seen) > 20) == (True, True)  # Both sides of the race were met.


def test_replace_keeps_a_files_line_endings(box):
    box.files.write("a", b"a\r\nb\r\nc\r\n")
    box.files.replace("a", "b", "b1\nb2")
    box.files.replace("a", "\nc", "")
    assert box.files.read("a") == b"a\r\nb1\r\nb2\r\n"
