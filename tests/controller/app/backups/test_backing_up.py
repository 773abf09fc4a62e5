"""What a backup holds, what it leaves out, and what it leaves behind when it is killed."""

import os
import signal
import sqlite3
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from reachd_controller.app.backups import creating, unnamed_files
from reachd_controller.app.backups.restoring import restore
from tests.support.counter import counter_settings
from tests.support.installation import REACH
from tests.support.populated_site import files_under, killed_at

pytestmark = pytest.mark.heavy


def held(backup):
    with closing(sqlite3.connect(backup)) as file:
        return file.execute("SELECT area, path FROM backup_files ORDER BY area, path").fetchall()


def test_a_backup_names_each_key_to_keep_apart_and_holds_none(populated):
    (populated.state / "secrets.key").rename(populated.folder / "elsewhere.key")
    populated.configure(secrets_key="elsewhere.key")
    done = populated.back_up()
    assert all(name in done.out for name in ("controller.key", "elsewhere.key", "audit.key", "the `env` of runs"))
    assert ("notes/memory: 1 file" in done.out, "snapshots: 1 file" in done.out, done.err) == (True, True, "")
    content = populated.backup.read_bytes()
    assert not any(key.encode() in content or bytes.fromhex(key) in content for key in populated.keys.values())
    assert (os.listdir(populated.backup.parent), populated.backup.stat().st_mode & 0o777) == (["backup.db"], 0o600)


def test_a_backup_taken_while_notes_are_stored_has_every_note_whose_task_succeeded(populated):
    stop, has_begun = threading.Event(), threading.Event()
    with populated, populated.client() as agent, ThreadPoolExecutor() as threads:

        def keep_storing():
            for number in range(900):
                agent.call("notes.store", "memory", {"text": f"Note {number}."})
                has_begun.set()
                if stop.is_set():
                    return

        load = threads.submit(keep_storing)
        try:
            assert has_begun.wait(30)
            populated.back_up()
        finally:
            stop.set()
        load.result()
    populated.lose_everything()
    assert populated.local("restore", populated.backup).returncode == 0
    succeeded = populated.sql("SELECT id FROM tasks WHERE action = 'notes.store' AND state = 'succeeded'")
    (path,) = populated.state.glob("notes/*/*.db")
    with closing(sqlite3.connect(path)) as notes:
        assert notes.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert set() < set(succeeded) <= set(notes.execute("SELECT id FROM notes"))


def test_a_snapshot_that_is_replaced_during_a_backup_is_held_in_its_new_form(populated, monkeypatch):
    populated.add_snapshot("tuesday", b"This is read first, and deleted afterwards.")
    add_object = creating._add_object

    def replace_first(copy, storage, wanted):
        if wanted.name == populated.snapshot.name:
            populated.sql("DELETE FROM snapshots")
            populated.snapshot.unlink()
            populated.add_snapshot("newer", b"newer")
        return add_object(copy, storage, wanted)

    monkeypatch.setattr(creating, "_add_object", replace_first)
    assert creating.back_up(populated.config_path, populated.backup)["left_out"] == []
    assert [path for area, path in held(populated.backup) if area == "snapshots"] == ["snap-0newer.tar"]
    assert b"deleted afterwards" not in populated.backup.read_bytes()


def test_a_backup_says_what_it_cannot_hold(populated):
    populated.snapshot.write_bytes(b"damaged")
    (populated.state / "stray").write_text("Nothing in the configuration accounts for this.")
    err = populated.back_up().err
    assert ("snap-0monday, whose file is missing or damaged" in err, "state/stray" in err) == (True, True)
    assert [area for area, _ in held(populated.backup)] == ["notes/diary", "notes/memory"]


def test_the_notes_of_a_notebook_that_is_no_longer_configured_are_held(populated):
    populated.add_note("retired", "Still wanted.")
    populated.back_up()
    populated.lose_everything()
    assert (populated.local("restore", populated.backup).returncode, populated.notes("retired")) == (
        0,
        ["Still wanted."],
    )


def test_a_notebook_that_was_removed_with_its_own_store_is_held_and_can_still_be_purged(populated):
    notebooks = populated.config["adapters"]["notes"]
    with_it = {"notes": notebooks | {"retired": {"store": "own"}}}
    populated.configure(adapters=with_it)
    with populated, populated.client() as agent:
        agent.as_user("ann").call("notes.store", "retired", {"text": "Still wanted."})
    populated.configure(adapters={"notes": notebooks})
    assert populated.back_up().err == ""
    populated.lose_everything()
    assert (populated.local("restore", populated.backup).returncode, len(files_under(populated.state / "own"))) == (
        0,
        1,
    )
    assert (populated.local("purge", "ann").returncode, files_under(populated.state / "own")) == (0, {})


def test_what_a_plug_in_keeps_in_the_state_folder_is_held_but_no_secret_index_target_or_backup(populated, tmp_path):
    populated.local("backup", populated.state / "earlier.db")
    for name in ("plug/a.json", "knowledge/index.db", "shop.db", "api-token", ".pgpass", "audit.key.old"):
        (populated.state / name).parent.mkdir(exist_ok=True)
        (populated.state / name).write_text(name)
    others = {"knowledge": {"handbook": {"path": "."}}, "sql": {"shop": {"sqlite": "state/shop.db"}}}
    populated.configure(
        adapters=populated.config["adapters"] | counter_settings(tmp_path) | others,
        secrets={"api": {"file": "state/api-token", "targets": ["*"]}},
    )
    with closing(sqlite3.connect(populated.state / "plug/open.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE kept AS SELECT zeroblob(9000000) AS content")
        database.executescript("BEGIN; DELETE FROM kept")
        populated.back_up()
    assert [path for area, path in held(populated.backup) if area == "other files"] == ["plug/a.json", "plug/open.db"]

    populated.lose_everything()
    assert populated.local("restore", populated.backup).returncode == 0
    with closing(sqlite3.connect(populated.state / "plug/open.db")) as database:
        assert database.execute("SELECT length(content) FROM kept").fetchall() == [(9_000_000,)]


def test_a_state_folder_that_holds_the_configuration_is_not_swept_into_a_backup(populated, tmp_path):
    populated.configure(state=".", adapters=counter_settings(tmp_path))
    assert "Give `state` a folder of its own" in populated.back_up().err
    assert held(populated.backup) == []


def test_a_large_file_is_never_in_memory_whole(populated):
    populated.add_snapshot("large", bytes(80_000_000))
    tracemalloc.start()
    try:
        creating.back_up(populated.config_path, populated.backup)
        populated.lose_everything()
        restore(populated.config_path, populated.backup)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (peak_bytes < 40_000_000, (populated.state / "snapshots/snap-0large.tar").stat().st_size) == (
        True,
        80_000_000,
    )
    assert populated.store_path.stat().st_size < 1_000_000


@pytest.mark.parametrize(("event", "subject"), [("sqlite3.connect", ":memory:"), ("os.link", "")])
def test_a_killed_backup_leaves_no_files(populated, event, subject):
    before = files_under(populated.state).keys()
    done = populated.local("backup", populated.backup, program=killed_at(event, subject))
    assert (done.returncode, os.listdir(populated.backup.parent)) == (-signal.SIGKILL, [])
    assert {name for name in files_under(populated.state).keys() - before if not name.startswith("reach.db-")} == set()


def test_a_backup_that_runs_out_of_room_says_so_and_leaves_no_files(populated):
    done = populated.local("backup", populated.backup, program=["prlimit", "--fsize=1500000", *REACH])
    assert (done.returncode, "Cannot make the backup" in done.err, "Traceback" in done.err) == (1, True, False)
    assert os.listdir(populated.backup.parent) == []


def test_without_unnamed_files_a_backup_removes_what_a_killed_one_left_and_spares_a_live_ones(populated, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE")
    (abandoned, _), (live, live_path) = (unnamed_files.create_named(populated.backup.parent) for _ in range(2))
    abandoned.close()
    with live:
        creating.back_up(populated.config_path, populated.backup)
    assert set(populated.backup.parent.iterdir()) == {populated.backup, live_path}
    populated.add_note("memory", "Later.")
    assert (
        restore(populated.config_path, populated.backup, replacing=True)["missing"],
        len(populated.notes("memory")),
    ) == (
        [],
        1,
    )
    assert list(populated.folder.rglob("*.partial")) == []
