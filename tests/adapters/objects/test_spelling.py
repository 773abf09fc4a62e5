"""Tests keys on a SIMULATED file system that ignores case and Unicode normalization, as a Mac's does."""

import os
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest

from reachd_adapters import Failure
from reachd_adapters.objects.folder import FolderStore


def folded(name):
    return unicodedata.normalize("NFD", name).casefold()


@pytest.fixture
def store(tmp_path, monkeypatch):
    def ignoring_spelling(call):
        def wrapped(name, *more, dir_fd=None):
            if dir_fd is not None:
                name = next((each for each in os.listdir(dir_fd) if folded(each) == folded(name)), name)
            return call(name, *more, dir_fd=dir_fd)

        return wrapped

    (tmp_path / "private").mkdir()
    (tmp_path / "private/caf\xe9").write_text("pay")
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as threads:
        for name in ("open", "lstat", "mkdir", "unlink"):
            patch.setattr(os, name, ignoring_spelling(getattr(os, name)))
        yield FolderStore("files", tmp_path, 60, threads)


@pytest.mark.parametrize("key", ["Private/caf\xe9", "private/CAF\xc9", "private/cafe\u0301"])
async def test_another_spelling_of_a_key_does_not_reach_its_object(store, key):
    with pytest.raises(Failure) as caught:
        await store.get(key, 0, 9)
    assert caught.value.code == "not_found"
    with pytest.raises(Failure, match="only in case or in Unicode form"):
        await store.put(key, b"new", overwrite=True)
    await store.delete(key)
    assert (await store.get("private/caf\xe9", 0, 9))[1] == b"pay"


async def test_a_folder_is_listed_and_written_only_under_its_own_spelling(store):
    await store.put("private/New", b"", overwrite=False)
    assert [len((await store.list(folder, "", 9)).objects) for folder in ("private/", "PRIVATE/")] == [2, 0]
