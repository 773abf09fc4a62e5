"""Restoring a backup to either kind of store, by command and by the steps that version 0.1.0 described."""

import json
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from reachd_controller.app.backups import lock
from tests.support.installation import SQLITE, failure
from tests.support.populated_site import files_under, killed_at

pytestmark = pytest.mark.heavy

on_both_stores = pytest.mark.parametrize(
    "new_store", ["sqlite", pytest.param("postgres", marks=pytest.mark.heavy)], indirect=True
)


def users_files(site):
    found = files_under(site.state) | files_under(site.folder / "diaries")
    return {name: content for name, content in found.items() if not name.startswith(("reach.db", lock.LOCK_NAME))}


def assert_is_as_backed_up(site):
    with site, site.client() as agent:
        assert "restored from a backup" in failure(agent.call, "notes.recall", "memory").message
        assert site.reach("resume", who="operator").returncode == 0
        for notebook in ("memory", "diary"):
            notes = agent.call("notes.recall", notebook, {"query": "kept"}).result["notes"]
            assert [note["text"] for note in notes] == [f"Kept in {notebook}."]
        assert [each.name for each in agent.snapshots()] == ["monday"]
    assert "restore is incomplete" not in site.log()


@on_both_stores
def test_a_lost_installation_is_restored_with_its_notes_and_usable_snapshots(populated, new_store):
    populated.configure(profiles={"python": {"warm": 0}, "data": False, "node": False})
    with populated, populated.client() as agent:
        with agent.workspace() as box:
            box.files.write("kept.txt", b"kept")
            box.snapshot("monday")
        populated.back_up()
    populated.lose_everything()
    populated.configure(store=new_store())
    before = populated.backup.read_bytes()

    done = populated.local("restore", "-", stdin=before)
    assert (done.returncode, done.err, "chain intact" in done.out) == (0, "", True)
    assert populated.notes("diary") == ["Kept in diary."]
    assert_is_as_backed_up(populated)
    with populated, populated.client() as agent, agent.workspace(snapshot="monday") as box:
        assert box.files.read("kept.txt") == b"kept"
    assert {path.stat().st_mode & 0o777 for path in populated.state.glob("notes/*/*")} == {0o600}


@on_both_stores
def test_nothing_is_replaced_without_the_replace_flag_nor_while_a_controller_runs(populated):
    populated.back_up()
    populated.add_note("memory", "Kept later.")
    populated.add_note("memory", "A later caller's.", user="ann")
    later = populated.add_snapshot("tuesday", b"later")
    before = users_files(populated)

    refused = populated.local("restore", populated.backup)
    assert (refused.returncode, "--replace" in refused.err, users_files(populated)) == (1, True, before)
    with populated:
        assert "A controller is using" in populated.local("restore", populated.backup, "--replace").err
    populated.sql("INSERT INTO owners VALUES ('of 0.1.0, which takes no lock', ?, '', '')", 2**60)
    assert "A controller is using" in populated.local("restore", populated.backup, "--replace").err
    assert (len(populated.sql("SELECT * FROM snapshots")), len(populated.notes("memory"))) == (2, 2)

    populated.sql("DELETE FROM owners")
    assert populated.local("restore", populated.backup, "--replace").returncode == 0
    assert (later.exists(), populated.notes("memory", "ann")) == (False, [])
    assert_is_as_backed_up(populated)


def test_no_controller_starts_during_a_restore(populated):
    with lock.for_restoring(populated.state):
        assert "A restore is writing" in populated.local("serve").err


def test_a_damaged_store_is_replaced_only_with_the_replace_flag(populated):
    populated.back_up()
    populated.store_path.write_bytes(b"no database" * 1000)
    assert "--replace" in populated.local("restore", populated.backup).err
    assert populated.local("restore", populated.backup, "--replace").returncode == 0
    assert_is_as_backed_up(populated)


def test_when_only_the_store_is_lost_newer_notes_are_kept(populated):
    populated.back_up()
    populated.add_note("memory", "Later.")
    populated.store_path.unlink()
    done = populated.local("restore", populated.backup)
    assert (done.returncode, "were kept" in done.err, "diary" in done.err) == (0, True, False)
    assert populated.notes("memory") == ["Later.", "Kept in memory."]


def test_a_key_that_has_never_encrypted_anything_is_not_needed(populated):
    populated.back_up()
    populated.lose_everything(keys=["audit.key", "controller.key"])
    assert populated.local("restore", populated.backup).returncode == 0


def test_each_key_that_is_missing_or_another_is_named_and_again_at_the_first_start(populated):
    populated.sql("INSERT INTO secrets VALUES ('any', 'sealed', 0)")
    populated.back_up()
    populated.lose_everything(keys=["audit.key"])
    (populated.state / "controller.key").write_text("ab" * 32)
    done = populated.local("restore", populated.backup, "--json")
    statuses = {key["name"]: key["status"] for key in json.loads(done.out)["keys"]}
    assert statuses == {"controller.key": "different", "secrets.key": "missing", "audit.key": "present"}
    assert (done.returncode, "secrets.key is missing" in done.err, "is not the key" in done.err) == (1, True, True)

    (populated.state / "secrets.key").write_text(populated.keys["secrets.key"])
    with populated, populated.client() as agent:
        assert "were not restored" in failure(agent.call, "notes.recall", "memory").message
    assert ("controller.key" in populated.log(), "secrets.key" in populated.log()) == (True, False)


def test_notes_go_where_the_configuration_now_keeps_them(populated):
    populated.back_up()
    populated.lose_everything()
    populated.configure(adapters={"notes": {"memory": {}}})
    refused = populated.local("restore", populated.backup)
    assert ("notes/diary" in refused.err, populated.store_path.exists()) == (True, False)
    populated.configure(adapters={"notes": {"memory": {"store": "moved"}, "diary": {}}})
    assert populated.local("restore", populated.backup).returncode == 0
    assert_is_as_backed_up(populated)


def test_a_backup_that_is_copied_into_the_stores_place_is_restored_whole(populated):
    populated.back_up()
    content = populated.snapshot.read_bytes()
    populated.lose_everything()
    shutil.copy(populated.backup, populated.store_path)
    assert_is_as_backed_up(populated)
    assert (populated.snapshot.read_bytes(), populated.store_path.stat().st_size < len(content)) == (content, True)
    assert populated.sql("SELECT name FROM sqlite_master WHERE name LIKE 'backup%'") == []


def test_a_purge_before_the_first_start_reaches_the_notes_in_such_a_backup(populated):
    populated.add_note("memory", "private-to-ann", user="ann")
    populated.back_up()
    populated.lose_everything()
    shutil.copy(populated.backup, populated.store_path)
    assert populated.local("purge", "ann").returncode == 0
    assert not any(b"private-to-ann" in content for content in files_under(populated.state).values())
    assert populated.notes("memory") == ["Kept in memory."]


@pytest.mark.heavy
def test_move_store_restores_the_files_too(populated, store_server):
    populated.back_up()
    populated.lose_everything()
    done = populated.local("move-store", store_server.new_store(), "--from", populated.backup)
    assert done.returncode == 0, done.err
    assert_is_as_backed_up(populated)


@pytest.mark.heavy
def test_the_file_that_a_move_leaves_behind_is_a_backup_of_the_store_alone(populated, store_server):
    assert populated.local("move-store", store_server.new_store()).returncode == 0
    done = populated.local("move-store", store_server.new_store(), "--from", populated.store_path)
    assert (done.returncode, "holds only the store" in done.err) == (0, True), done.err


def test_a_store_that_was_only_halted_or_that_has_served_since_its_restore_is_no_backup(populated):
    def refusals():
        copy = shutil.copy(populated.store_path, populated.folder / "copy.db")
        commands = ["restore", copy, "--replace"], ["move-store", "postgresql:///unused?host=/nowhere", "--from", copy]
        return ["is not a backup" in populated.local(*words).err for words in commands]

    populated.back_up()
    assert (populated.local("halt").returncode, refusals()) == (0, [True, True])
    assert populated.local("restore", populated.backup, "--replace").returncode == 0
    with populated:
        pass
    assert refusals() == [True, True]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("DELETE FROM backup_pieces WHERE number = 1", "does not match its checksum"),
        ("UPDATE audit SET event = 'other' WHERE seq = 1", "audit chain is broken"),
        ("UPDATE backup_manifest SET content = '{\"format\": 2}'", "newer version"),
        ("UPDATE alembic_version SET version_num = '9999'", "newer version"),
        (
            "UPDATE backup_files SET path = '../audit.key' WHERE area = 'snapshots';"
            "UPDATE backup_pieces SET path = '../audit.key' WHERE area = 'snapshots'",
            "it would write",
        ),
        ("cut short", "is not a backup, or is damaged"),
    ],
)
def test_a_damaged_backup_changes_nothing(populated, change, words):
    populated.back_up()
    if change == "cut short":
        populated.backup.write_bytes(populated.backup.read_bytes()[:-100_000])
    else:
        with closing(sqlite3.connect(populated.backup)) as backup:
            backup.executescript(change)
    before = users_files(populated), populated.store_path.read_bytes()
    done = populated.local("restore", populated.backup, "--replace")
    assert (done.returncode, words in done.err, "Traceback" in done.err) == (1, True, False), done.err
    assert (users_files(populated), populated.store_path.read_bytes()) == before


@on_both_stores
def test_a_killed_restore_has_changed_nothing_or_is_completed_by_the_controller(populated):
    populated.back_up()
    content = populated.snapshot.read_bytes()
    populated.snapshot.unlink()
    populated.add_note("memory", "Kept later.")
    before = users_files(populated), populated.sql("SELECT * FROM head")

    is_on_sqlite = populated.config["store"] == SQLITE
    early = killed_at("os.link", "") if is_on_sqlite else killed_at("archive.copy", "")
    assert populated.local("restore", populated.backup, "--replace", program=early).returncode == -signal.SIGKILL
    assert (users_files(populated), populated.sql("SELECT * FROM head")) == before

    late = killed_at("os.link", populated.snapshot.name)
    assert populated.local("restore", populated.backup, "--replace", program=late).returncode == -signal.SIGKILL
    assert users_files(populated).keys() == before[0].keys()
    assert_is_as_backed_up(populated)
    assert populated.snapshot.read_bytes() == content
