"""Builds an installation that holds one of each kind of data that a backup must keep."""

import hashlib
import os
import shutil
import sys
import time

from reachd_adapters import Caller
from reachd_adapters.knowledge.notebook import Notes
from reachd_adapters.knowledge.settings import Notebook
from reachd_controller.base.keys import KeyFile
from tests.support.installation import NO_SANDBOXES, Installation, reach, rule

KEYS = ("controller.key", "secrets.key", "audit.key")
_KILLED = """
import os, runpy, signal, sys
event, subject = sys.argv.pop(1), sys.argv.pop(1)
def kill(name, args):
    if name == event and subject in repr(args):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
if event == "archive.copy":  # Copying into PostgreSQL causes no event of its own.
    from reachd_controller.app.backups import archive
    archive.copy = lambda *args: sys.audit(event)
runpy.run_module("reachd_cli", run_name="__main__")
"""


def killed_at(event, subject):
    """Return a `reach` that gets SIGKILL just before it causes that audit event with `subject` in its arguments."""
    return [sys.executable, "-Pc", _KILLED, event, subject]


def files_under(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class PopulatedInstallation(Installation):
    """An installation with a snapshot, all three keys and two notebooks, of which `diary` is outside the `state`
    folder.
    """

    def __init__(self, folder, **settings):
        notebooks = {"memory": {}, "diary": {"store": "../diaries"}}
        settings = {"profiles": NO_SANDBOXES, "adapters": {"notes": notebooks}} | settings
        super().__init__(folder / "site", [rule("notes", ["notes.store", "notes.recall", "notes.forget"])], **settings)
        self.state, self.backup = self.folder / "state", folder / "backups/backup.db"
        self.backup.parent.mkdir()
        self.keys = {name: KeyFile(name, self.state / name, may_create=True).load().secret for name in KEYS}
        for notebook in notebooks:
            self.add_note(notebook, f"Kept in {notebook}.")
        self.snapshot = self.add_snapshot("monday", os.urandom(2_500_000))

    def _notes(self, notebook, user):
        settings = Notebook(**self.config["adapters"]["notes"].get(notebook, {}))
        return Notes(notebook, settings, self.state, Caller("agent", user), None)

    def add_note(self, notebook, text, user=""):
        self._notes(notebook, user).store(os.urandom(8).hex(), text, time.time())

    def notes(self, notebook, user=""):
        return [note["text"] for note in self._notes(notebook, user).recall(None, 10_000, time.time())]

    def add_snapshot(self, name, content):
        path = self.state / f"snapshots/snap-0{name}.tar"  # Its id sorts before any that a controller makes.
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        row = path.stem, "agent", "", name, "python", len(content), hashlib.sha256(content).hexdigest(), 0, 2**55
        self.sql("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)
        return path

    def local(self, *words, **options):
        return reach(*words, "-c", self.config_path, **options)

    def back_up(self):
        done = self.local("backup", self.backup)
        assert done.returncode == 0, done.err
        return done

    def lose_everything(self, *, keys=KEYS):
        """Delete the `state` folder and the notes outside it, and then put these keys back."""
        shutil.rmtree(self.state)
        shutil.rmtree(self.folder / "diaries")
        self.state.mkdir()
        for name in keys:
            (self.state / name).write_text(self.keys[name])
