"""Creates a real installation in a folder: the files that `reach init` writes, and `reach serve` as a process."""

import copy
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import docker
import psycopg
import pytest
from ruamel.yaml import YAML

from reachd import AsyncClient, Client, ReachError
from reachd_cli.connection import read_env_file
from reachd_cli.install import write_installation
from reachd_cli.tokens import issue
from tests.support.ports import free_port
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
REACH = [sys.executable, "-Pm", "reachd_cli"]
SQLITE = "state/reach.db"
NO_SANDBOXES = {"python": False, "data": False, "node": False}
UNDO_MIGRATION = {
    "0002": [f"DROP TABLE {table}" for table in ("latches", "restores", "outputs")],
    "0003": ["ALTER TABLE tokens DROP COLUMN issuers"],
    "0004": [f"DROP TABLE {table}" for table in ("access_tokens", "oauth_grants")],
    "0005": [f"DROP TABLE {table}" for table in ("blobs", "blob_uses", "large_payloads", "disk_usage")],
    "0006": [f"DROP TABLE {table}" for table in ("facts", "notes")],
}


def clean_environment():
    kept = {name: value for name, value in os.environ.items() if not name.startswith("REACH_")}
    return kept | {"PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))}


def reach(*words, stdin=b"", env=None, cwd=None, program=REACH):
    """Run the `reach` command."""
    command = [*program, *map(str, words)]
    done = subprocess.run(command, input=stdin, capture_output=True, cwd=cwd, env=clean_environment() | (env or {}))
    done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
    return done


def rule(name, actions, effect="allow", roles=("agent",), **more):
    """Return a policy rule as a dictionary."""
    return {"id": name, "effect": effect, "roles": list(roles), "actions": list(actions), **more}


class Installation:
    """An installation's files and its controller process, which runs inside `with`.

    `rules` are added to the starting policy, and `settings` replace those of the starting configuration. The HTTP API
    is served only with `serve_http`, since its libraries slow each start.
    """

    program = REACH
    new_store = staticmethod(lambda: SQLITE)

    def __init__(self, folder, rules=(), env=None, serve_http=False, store=None, **settings):
        self.folder = Path(folder)
        self.address = f"127.0.0.1:{free_port()}"
        self.config_path, self.policy_path = self.folder / "reach.yaml", self.folder / "policy.yaml"
        self.log_path = self.folder / "controller.log"
        self.env = env or {}
        self.process = None
        write_installation(self.folder, int(self.address.rpartition(":")[2]), free_port(), store or self.new_store())
        self.config = YAML(typ="safe").load(self.config_path)
        self.url = f"http://{self.config['http']['listen']}"
        if not serve_http:
            del self.config["http"]
        self.starting_rules = YAML(typ="safe").load(self.policy_path)["rules"]
        self.configure(**settings)
        self.set_rules([*self.starting_rules, *rules])

    def another(self, name, **settings):
        """Return another controller on the same store and policy, not yet started."""
        other = copy.copy(self)
        other.process, other.address, other.config = None, f"127.0.0.1:{free_port()}", dict(self.config)
        other.config_path, other.log_path = self.folder / f"{name}.yaml", self.folder / f"{name}.log"
        if "http" in other.config:
            other.config["http"] = {"listen": f"127.0.0.1:{free_port()}"}
            other.url = f"http://{other.config['http']['listen']}"
        other.configure(listen=other.address, **settings)
        return other

    def configure(self, **settings):
        self.config |= settings
        self._replace(self.config_path, self.config)

    def set_rules(self, rules):
        self._replace(self.policy_path, {"version": 1, "rules": rules})

    def _replace(self, path, content):
        """Replace a file, and wait until a running controller has reloaded it."""
        loads = self.log().count("reloaded")
        draft = path.with_suffix(".new")
        draft.write_text(json.dumps(content, indent=1))
        draft.replace(path)
        if self.process:
            until(lambda: self.log().count("reloaded") > loads)

    def start(self):
        with self.log_path.open("a") as log:
            command = [*self.program, "serve", "-c", self.config_path]
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, env=clean_environment() | self.env
            )
        with self.process.stdout:
            assert self.process.stdout.readline() == b"ready\n", self.log()
        return self

    def stop(self):
        process, self.process = self.process, None
        if process:
            process.terminate()
            assert process.wait(60) == 0, self.log()

    def kill(self):
        process, self.process = self.process, None
        process.kill()
        process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()
        assert "Traceback" not in self.log(), self.log()

    def log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    def add_principal(self, name, *roles, **more):
        self.configure(principals=self.config["principals"] | {name: {"roles": list(roles), **more}})
        token = issue(None, self.config_path, name)["token"]
        (self.folder / f"{name}.env").write_text(f"REACH_ADDRESS={self.address}\nREACH_TOKEN={token}\n")

    def token(self, principal="agent"):
        return read_env_file(self.folder / f"{principal}.env")["REACH_TOKEN"]

    def client(self, principal="agent", **options):
        return Client(self.address, **{"token": self.token(principal), **options})

    def async_client(self, principal="agent", **options):
        return AsyncClient(self.address, token=self.token(principal), **options)

    def reach(self, *words, who="agent", **options):
        return reach(*words, env=self.env | read_env_file(self.folder / f"{who}.env"), **options)

    def doctor(self):
        done = reach("doctor", "--json", "-c", self.config_path, env=self.env, program=self.program)
        return {check["subject"]: check for check in json.loads(done.out)}

    @property
    def store_path(self):
        return self.folder / self.config["store"]

    def state_files(self):
        return [path for path in (self.folder / "state").rglob("*") if path.is_file()]

    def sql(self, statement, *parameters):
        if "://" in self.config["store"]:
            with psycopg.connect(self.config["store"], autocommit=True) as connection:
                cursor = connection.execute(statement.replace("?", "%s"), parameters or None)
                return cursor.fetchall() if cursor.description else []
        with closing(sqlite3.connect(self.store_path, timeout=30)) as connection, connection:
            return connection.execute(statement, parameters).fetchall()

    def rewind_schema(self, revision):
        """Undo the migrations after that one, so that the store looks like an older version's."""
        for later, statements in UNDO_MIGRATION.items():
            for statement in statements if later > revision else ():
                self.sql(statement)
        self.sql(f"UPDATE alembic_version SET version_num = '{revision}'")

    def containers(self, profile=None, **filters):
        labels = [f"reachd.store={self.sql('SELECT store_id FROM head')[0][0]}"]
        labels += [f"reachd.profile={profile}"] if profile else []
        with closing(docker.from_env(environment=os.environ | self.env)) as engine:
            return engine.api.containers(all=True, filters={"label": labels, **filters})


def failure(call, *args, **options):
    """Make a call that must raise `ReachError`, and return the error."""
    with pytest.raises(ReachError) as caught:
        call(*args, **options)
    return caught.value
