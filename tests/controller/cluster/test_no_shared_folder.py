"""Controllers that have only PostgreSQL, a bucket and their keys in common, and the way there from a `state` folder."""

import json
import os
import shutil

import pytest

from tests.support.bench import bench
from tests.support.controllers import Controllers
from tests.support.counter import COUNT, counter_settings
from tests.support.databases import S3_LOGIN, Minio
from tests.support.edge_deployment import OPERATE, EdgeDeployment
from tests.support.installation import NO_SANDBOXES, Installation, failure, reach, rule
from tests.support.populated_site import PopulatedInstallation, files_under
from tests.support.waiting import until

pytestmark = pytest.mark.heavy
NOTES = rule("notes", ["notes.store", "notes.recall", "notes.forget"])
TEXT = os.urandom(300_000).hex()


@pytest.fixture(scope="module")
def minio():
    with Minio() as server:
        yield server


@pytest.fixture
def unshared(minio, tmp_path):
    """The settings with which controllers share no folder. The `keys` folder does not exist yet."""
    (tmp_path / "s3.password").write_text(S3_LOGIN["secret_key"])
    secrets = {"s3": {"file": str(tmp_path / "s3.password"), "targets": ["controller"]}}
    storage = {"s3": minio.settings, "prefix": f"{os.urandom(4).hex()}/", "timeout_s": 3}
    return {"keys": str(tmp_path / "keys"), "storage": storage, "secrets": secrets}


@pytest.fixture
def keys(unshared, tmp_path):
    assert reach("keys", "create", unshared["keys"]).returncode == 0
    return tmp_path / "keys"


def counter_without_files(folder):
    return {"tests.support.counter:CounterWithoutFiles": {"folder": str(folder)}}


def recalled(client, notebook="memory", **args):
    return [note["text"] for note in client.call("notes.recall", notebook, args).result["notes"]]


def refusal(site, **settings):
    done = reach("serve", "-c", site.another("stranger", **{"state": "state-stranger"} | settings).config_path)
    assert (done.returncode, "Traceback" in done.err) == (1, False), done.err
    return done.err


def test_blobs_notes_secrets_and_signatures_outlast_a_controller_and_its_disk(unshared, keys, store_server, tmp_path):
    unshared["secrets"]["crm"] = {"stored": True, "targets": ["a"]}
    adapters = counter_without_files(tmp_path) | {"notes": {"memory": {"max_notes": 3, "max_callers": 2}}}
    settings = {"store": store_server.new_store(), "profiles": NO_SANDBOXES, "adapters": adapters, "owner_ttl_s": 5}
    site, before = Installation(tmp_path / "site", [COUNT, NOTES], **settings | unshared), files_under(keys)
    with Controllers(site, store_server) as controllers:
        first, second = controllers.client(0).as_user("ann"), controllers.client(1).as_user("ann")
        large = first.call("count.add", "a", {"anything": TEXT})
        texts = ["Reports are due on Fridays.", "The gate is green.", "The shed is locked."]
        ids = [first.call("notes.store", "memory", {"text": text}).result["id"] for text in texts]
        assert failure(first.call, "notes.store", "memory", {"text": "More."}).code == "notes_full"
        bob = controllers.client(1).as_user("bob")
        bob.call("notes.store", "memory", {"text": "The gate is red."})
        assert "more callers" in failure(controllers.client().call, "notes.store", "memory", {"text": "Mine."}).message
        at_first = {"REACH_ADDRESS": controllers[0].address, "REACH_TOKEN": site.token("operator")}
        assert reach("secrets", "set", "crm", env=at_first, stdin=b"a-secret").returncode == 0
        signer = controllers.client(0, who="auditor").call("audit.checkpoint").result["detail"]["key"]
        assert not any(b"Fridays" in content for content in files_under(site.folder / "state-0").values())

        controllers[0].kill()
        shutil.rmtree(site.folder / "state-0")
        assert (recalled(second), recalled(second, query="When is a report due?")) == (texts[::-1], texts[:1])
        assert second.task(large.id).args["anything"] == TEXT
        checks = controllers[1].doctor()
        assert (checks["secret crm"]["ok"], checks["notes memory"]["detail"]) == (True, "kept in the store")
        assert controllers.client(1, who="auditor").call("audit.checkpoint").result["detail"]["key"] == signer

        forgotten = [each.call("notes.forget", "memory", {"id": ids[1]}).result["forgotten"] for each in (bob, second)]
        assert (forgotten, recalled(second, query="gate")) == ([False, True], [])
        assert reach("purge", "ann", "-c", controllers[1].config_path).returncode == 0
        assert (site.sql("SELECT text FROM notes"), files_under(keys)) == ([("The gate is red.",)], before)


def test_a_controller_with_other_keys_or_other_storage_says_so_and_does_not_start(
    unshared, keys, store_server, tmp_path
):
    site = Installation(tmp_path / "site", store=store_server.new_store(), profiles=NO_SANDBOXES, **unshared)
    assert reach("keys", "create", tmp_path / "others").returncode == 0
    with site:
        for name in ("controller.key", "secrets.key", "audit.key", "cluster.pem"):
            mixed = shutil.copytree(keys, tmp_path / f"with-{name}")
            shutil.copy(tmp_path / "others" / name, mixed)
            assert name in refusal(site, keys=str(mixed))
        del site.config["keys"]
        assert "controller.key is missing" in refusal(site)
        site.config["keys"] = str(keys)
        assert "`storage` is http" in refusal(site, storage=unshared["storage"] | {"prefix": "other/"})
        assert "and the `state` folder here" in refusal(site, storage={})
        assert "`stored_paths`" in refusal(site, adapters=counter_settings(tmp_path))
    assert "reach keys accept controller.key" in refusal(site, keys=str(tmp_path / "with-controller.key"))

    (keys / "audit.key").unlink()
    assert ("audit.key is missing" in refusal(site), site.doctor()["audit.key"]["ok"]) == (True, False)
    assert reach("keys", "accept", "audit.key", "-c", site.config_path).returncode == 0
    with site:
        assert len(site.sql("SELECT 1 FROM audit WHERE event = 'key.accepted'")) == 1


def test_a_copy_of_the_state_folder_is_not_taken_for_a_shared_one(several):
    with several(count=1) as controllers:
        site = controllers.site
        controllers[0].stop()
        shutil.copytree(site.folder / "state", site.folder / "state-stranger")
        controllers[0].start()
        assert "has another folder" in refusal(site)


@pytest.mark.parametrize("way", ["move-state", "restore"])
def test_an_installation_leaves_its_state_folder(way, unshared, store_server, tmp_path):
    adapters = counter_without_files(tmp_path) | {"notes": {"memory": {}, "diary": {"store": "../diaries"}}}
    site = PopulatedInstallation(tmp_path, store=store_server.new_store(), adapters=adapters)
    site.set_rules([*site.starting_rules, COUNT, NOTES])
    with site, site.client() as agent:
        large = agent.call("count.add", "a", {"anything": TEXT, "key": "large"})
    if way == "restore":
        site.back_up()
    site.configure(**unshared)
    assert "reach move-state" in refusal(site)

    if way == "restore":
        shutil.copytree(site.state, unshared["keys"], ignore=lambda _, names: [it for it in names if "key" not in it])
        assert reach("keys", "create", unshared["keys"]).returncode == 0
        site.lose_everything(keys=[])
        done = site.local("restore", site.backup, "--replace")
        assert (done.returncode, site.local("resume").returncode) == (0, 0), done.err
    else:
        elsewhere = site.another("elsewhere", state="empty").config_path
        assert "No controller has served from" in reach("move-state", "-c", elsewhere).err
        (tmp_path / "s3.password").write_text("another-secret-key")
        assert ("and repeat" in site.local("move-state").err, site.snapshot.exists()) == (True, True)
        (tmp_path / "s3.password").write_text(S3_LOGIN["secret_key"])
        moves = [json.loads(site.local("move-state", "--json").out) for _ in range(2)]
        assert [(each["objects"], each["note_files"], each["missing"]) for each in moves] == [(2, 2, []), (0, 0, [])]
    left = (files_under(site.state) | files_under(site.folder / "diaries")).values()
    assert not any(b"Kept in" in content or TEXT[:99].encode() in content for content in left)
    assert {name: (tmp_path / "keys" / name).read_text().strip() for name in site.keys} == site.keys
    shutil.rmtree(site.state)

    with Controllers(site, store_server) as controllers:
        agent = controllers.client(1)
        assert (recalled(agent), recalled(agent, "diary", query="diary")) == (["Kept in memory."], ["Kept in diary."])
        assert (agent.task(large.id).args["anything"], [each.name for each in agent.snapshots()]) == (TEXT, ["monday"])
        assert reach("backup", tmp_path / "later.db", "-c", controllers[0].config_path).returncode == 0

    alone = site.another("alone", store="alone/reach.db", storage={})
    assert reach("restore", tmp_path / "later.db", "-c", alone.config_path).returncode == 0
    assert reach("resume", "-c", alone.config_path).returncode == 0
    with alone, alone.client() as agent:
        assert recalled(agent) == ["Kept in memory."]


def test_a_stop_that_reached_no_edge_store_or_leader_outlasts_its_controller_and_its_disk(
    unshared, keys, minio, store_server, tmp_path
):
    def spooled():
        prefix = f"{unshared['storage']['prefix']}stops/"
        return minio.client.list_objects_v2(Bucket="shop", Prefix=prefix).get("Contents", [])

    devices = {"bench-1": bench(), "bench-2": bench()}
    with (
        EdgeDeployment(tmp_path, devices, rules=[OPERATE], store=store_server.new_store(), **unshared) as deployment,
        Controllers(deployment.site, store_server, count=1, beside=1) as others,
    ):
        follower, agent, sql = others[0], others.client(), deployment.site.sql
        agent.stop("bench-2")
        deployment.edge.kill()
        follower.store_relay.cut()
        deployment.site.kill()
        until(lambda: "the store cannot write" in follower.log())
        (task,) = agent.stop("bench-1")
        (copy,) = until(spooled)
        follower.kill()
        shutil.rmtree(follower.folder / "state-0")
        minio.client.put_object(Bucket="shop", Key=copy["Key"] + "-forged", Body=b"[]" * 100)
        deployment.site.start()
        until(lambda: sql("SELECT 1 FROM tasks WHERE id = ?", task.id), 60)
        deployment.replace_edge()
        until(lambda: sql("SELECT 1 FROM tasks WHERE id = ? AND state = 'succeeded'", task.id), 60)
        assert failure(deployment.agent.call, "bench.mark", "bench-1").code == "latched"
        until(lambda: not spooled())
        assert "no controller with this key wrote" in deployment.site.log()
