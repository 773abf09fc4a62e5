"""Whatever is done to a workspace's files, they are as those of a local folder to which the same is done."""

import shutil
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from reachd import ReachError

NAMES = st.sampled_from(["a", "b", "é.txt"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
CONTENTS = st.lists(st.sampled_from([b"x", b"yy", b"\n", b"\xff"]), max_size=6).map(b"".join)
# The link `here` leads to the folder that holds it.
PREFIXES = ["", "", "/sandbox/", "//sandbox/./", "../sandbox/", "here/", "/sandbox/here/here/"]
FAILED = object()


def outcome(work):
    try:
        return work()
    except (OSError, ValueError, ReachError):
        return FAILED


class Twins(RuleBasedStateMachine):
    def __init__(self, box):
        super().__init__()
        self.files, self.root = box.files, Path(tempfile.mkdtemp())
        box.exec(["ln", "-s", ".", "here"])

    def teardown(self):
        shutil.rmtree(self.root)
        for entry in self.files.list():
            self.files.delete(entry.path, recursive=True)

    def both(self, remote, local):
        assert outcome(remote) == outcome(local)

    def pick(self, data):
        """More often than not, a path that exists."""
        present = sorted(str(path.relative_to(self.root)) for path in self.root.rglob("*"))
        return data.draw(st.one_of(*[st.sampled_from(present)] * 3, PATHS) if present else PATHS)

    def spell(self, data, path):
        """Return one of the ways in which a shell could name a path."""
        return data.draw(st.sampled_from(PREFIXES)) + path

    def place(self, path):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        return self.root / path

    @rule(data=st.data(), path=PATHS, content=CONTENTS, mode=st.sampled_from(["wb", "ab"]))
    def write_or_append(self, data, path, content, mode):
        def local():
            with self.place(path).open(mode) as file:
                file.write(content)

        self.both(
            lambda: (self.files.write if mode == "wb" else self.files.append)(self.spell(data, path), content), local
        )

    @rule(path=PATHS)
    def mkdir(self, path):
        self.both(lambda: self.files.mkdir(path), lambda: (self.root / path).mkdir(parents=True, exist_ok=True))

    @rule(data=st.data(), start=st.integers(0, 4), count=st.integers(1, 4))
    def read(self, data, start, count):
        def lines():
            with (self.root / path).open("rb") as file:
                return b"".join(file.readlines()[start : start + count])

        path = self.pick(data)
        self.both(lambda: self.files.read(self.spell(data, path), line=start + 1, lines=count), lines)
        self.both(
            lambda: self.files.read(path, offset=start, length=count),
            lambda: (self.root / path).read_bytes()[start : start + count],
        )

    @rule(data=st.data(), old=st.sampled_from(["x", "yy"]))
    def replace(self, data, old):
        def local():
            content = (self.root / path).read_bytes()
            content.decode().index(old)
            (self.root / path).write_bytes(content.replace(old.encode(), b"z"))
            return content.count(old.encode())

        path = self.pick(data)
        self.both(lambda: self.files.replace(self.spell(data, path), old, "z", every=True), local)

    @rule(data=st.data(), to=PATHS, overwrite=st.booleans(), verb=st.sampled_from(["move", "copy"]))
    def move_or_copy(self, data, to, overwrite, verb):
        def local():
            source, new = self.root / path, self.root / to
            source.stat()
            if new.is_relative_to(source) or (new.exists() and not (overwrite and new.is_file() and source.is_file())):
                raise ValueError
            (shutil.move if verb == "move" else shutil.copytree if source.is_dir() else shutil.copy)(
                source, self.place(to)
            )

        path = self.pick(data)
        self.both(
            lambda: (
                getattr(self.files, verb)(self.spell(data, path), self.spell(data, to), overwrite=overwrite) or None
            ),
            local,
        )

    @rule(data=st.data(), recursive=st.booleans())
    def delete(self, data, recursive):
        path = self.pick(data)
        local = self.root / path
        remove = local.unlink if not local.is_dir() else (lambda: shutil.rmtree(local)) if recursive else local.rmdir
        self.both(lambda: self.files.delete(self.spell(data, path), recursive=recursive), remove)

    @rule(pattern=st.sampled_from(["*", "*/*", "**/*.txt", "**/[ab]", "?/**/a"]))
    def glob(self, pattern):
        assert {each.path for each in self.files.glob(pattern)} - {"here"} == {
            str(path.relative_to(self.root)) for path in self.root.glob(pattern)
        }

    @invariant()
    def hold_the_same(self):
        listed = [each for each in self.files.list(recursive=True) if each.kind != "link"]
        assert {each.path: each.kind == "file" and self.files.read(each.path) for each in listed} == {
            str(path.relative_to(self.root)): path.is_file() and path.read_bytes() for path in self.root.rglob("*")
        }


def test_a_workspace_behaves_as_a_local_folder(box):
    examples = max(15, settings().max_examples // 10)
    run_state_machine_as_test(lambda: Twins(box), settings=settings(max_examples=examples, stateful_step_count=30))
