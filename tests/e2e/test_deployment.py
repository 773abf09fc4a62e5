"""Starts the deployments in `deploy/`, as guides/deploy and guides/backup describe."""

import base64
import itertools
import json
import os
import re
import secrets
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import docker
import pytest
from ruamel.yaml import YAML

from reachd import Client, ReachError, RunResult
from tests.support.certificates import Authority
from tests.support.cluster import Cluster
from tests.support.databases import PASSWORD, S3_LOGIN, Minio
from tests.support.engines import IMAGE
from tests.support.images import debian_12
from tests.support.installation import ROOT, reach, rule
from tests.support.manual import ManualRunner, blocks
from tests.support.packaging import committed_copy, run
from tests.support.ports import free_port
from tests.support.waiting import until
from tests.support.web import packages_on_loopback

COMPOSE = os.environ.get("DOCKER_COMPOSE", "docker-compose")
MANIFESTS = ROOT / "deploy/kubernetes"
SERVICES = YAML(typ="safe").load(ROOT / "deploy/compose/compose.yaml")["services"]


def build(service, source, arguments):
    """Build a service's image as the Compose file says, and return its tag.

    This uses BuildKit, as Compose does. The older builder compares the whole file system after every instruction, even
    after an `ENV`, which takes up to a minute each time where Docker stores its layers through FUSE.
    """
    recipe, tag = dict(SERVICES[service]["build"]), SERVICES[service]["image"].replace("-", "-test-") + ":1"
    context = str((source / "deploy/compose" / recipe.pop("context")).resolve())
    with closing(docker.from_env(timeout=900).api) as api:
        api.params = {"version": "2"}  # The SDK has no argument for this, and the `docker` command needs a plug-in.
        # BuildKit does not recognise the SDK's archive unless it is compressed.
        steps = list(
            api.build(context, tag, buildargs=arguments, network_mode="host", gzip=True, decode=True, **recipe)
        )
    printed = b"".join(base64.b64decode(step["aux"]) for step in steps[-30:] if step.get("id") == "moby.buildkit.trace")
    assert "error" not in steps[-1], f"{steps[-1]}\n{printed.decode(errors='replace')}"
    return tag


@pytest.fixture(scope="module")
def image_of(tmp_path_factory):
    """Builds all the services' images at once, from packages on loopback. Gives a function that waits for one's tag."""
    folder = tmp_path_factory.mktemp("images")
    source, arguments, builds = committed_copy(folder / "source"), {"BASE": debian_12()}, {}
    # Redis needs the second under Debian's Python, which may be older than this one.
    wanted = ["hatchling", "async-timeout", f"{source}[kubernetes,mysql,postgres,redis,s3]"]
    with ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        builds |= {name: threads.submit(build, name, source, arguments) for name in ("store", "broker")}
        options = stack.enter_context(packages_on_loopback(folder / "wheels", *wanted))
        arguments = arguments | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": options.rpartition("=")[2]}
        builds |= {name: threads.submit(build, name, source, arguments) for name in ("first-start", "shed")}
        yield lambda service: builds[service].result()


def steps_with(word):
    return [code for _, code in blocks(["guides/deploy", "guides/backup"], "sh") if word in code]


@pytest.mark.heavy
@pytest.mark.timeout(1200)
def test_the_compose_file_serves_a_run_and_a_command_and_keeps_its_store_across_a_restart(image_of, tmp_path):
    folder = committed_copy(tmp_path / "source") / "deploy/compose"
    here = {each["image"]: image_of(name) for name, each in SERVICES.items() if "build" in each}
    here |= {"7420": str(free_port()), "7421": str(free_port())}
    for path in (folder / name for name in ("compose.yaml", "first-start.sh", "site/reach.yaml")):
        path.write_text(re.sub("|".join(here), lambda found: here[found[0]], path.read_text()))
    project = {"COMPOSE_PROJECT_NAME": f"reachd-test-{secrets.token_hex(4)}"}
    compose = partial(run, COMPOSE, cwd=folder, env=project)
    as_agent = partial(reach, env={"REACH_ADDRESS": f"127.0.0.1:{here['7420']}"}, cwd=folder)

    with ManualRunner(folder.parents[1]) as runner:
        runner.env |= project
        runner.callback(compose, "--profile", "simulated", "down", "--volumes")
        runner.callback(lambda: print(compose("--profile", "simulated", "logs")))
        (code,) = steps_with("compose up")
        runner.run("sh", code.replace("docker compose", COMPOSE))
        policy, tokens = (folder / "site/policy.yaml").read_text(), (folder / "site/agent.env").read_text()
        assert (folder / "site/mosquitto.acl").read_text() == as_agent("edges", "acl", "-E", "site/operator.env").out

        compose("--profile", "simulated", "down")
        compose("--profile", "simulated", "up", "--detach", "--wait")
        assert ((folder / "site/policy.yaml").read_text(), (folder / "site/agent.env").read_text()) == (policy, tokens)
        tasks = json.loads(as_agent("tasks", "--json", "-E", "site/agent.env").out)
        assert {"sandbox.run", "relay.set"} <= {task["action"] for task in tasks if task["state"] == "succeeded"}
        until(lambda: as_agent("call", "relay.set", "lamp", "on=false", "-E", "site/agent.env").returncode == 0, 60)
        (code,) = re.findall(r"^# +(docker compose exec .*)", (folder / "compose.yaml").read_text(), re.M)
        runner.run("sh", f"cd deploy/compose\n{code}".replace("docker compose", COMPOSE))
        (code,) = steps_with("compose cp")
        runner.run("sh", code.replace("docker compose", COMPOSE))
        assert (folder / "backup.db").read_bytes().startswith(b"SQLite")

        (code,) = steps_with("controller restore")
        runner.run("sh", code.replace("docker compose", COMPOSE))
        until(lambda: "restored from a backup" in as_agent("halts", "-E", "site/operator.env").out, 60)
        assert as_agent("tasks", "show", tasks[0]["id"], "-E", "site/agent.env").returncode == 0


class Deployment(ExitStack):
    """The manifests on a real cluster, with PostgreSQL and MinIO. Only the name of their image is changed."""

    def __init__(self, image, store_server, folder):
        super().__init__()
        self._image, self._server, self._folder = image, store_server, folder

    def __enter__(self):
        with ExitStack() as stack:
            minio = stack.enter_context(Minio())
            self.cluster = stack.enter_context(Cluster(IMAGE, self._image, has_manager=True))
            self.kubectl = partial(self.cluster.kubectl, "--namespace", "reach")
            self.cluster.open_between_pods(7422)  # As the manifest's network policy does.
            self._configure(minio)
            self.apply("controller.yaml")
            stack.callback(lambda: print(self.kubectl("describe", "pods"), *map(self.log_of, self.pods())))
            self.await_both()
            self.push(stack.pop_all())
        return self

    def _configure(self, minio):
        folder, kubectl, self.url = self._folder, self.kubectl, self._server.new_store()
        config = YAML(typ="safe").load(MANIFESTS / "site/reach.yaml")
        config["store"] = f"postgresql://owner@{self.cluster.offer(self._server.port)}{urlsplit(self.url).path}"
        bucket = {"url": f"http://{self.cluster.offer(minio.port)}", "bucket": "shop", "allow_plaintext": True}
        config["storage"]["s3"] |= bucket | {"access_key": S3_LOGIN["access_key"]}
        config["profiles"]["python"] = {"image": IMAGE, "warm": 0}
        config["adapters"] = {"notes": {"memory": {}}}
        policy = YAML(typ="safe").load(ROOT / "cli/reachd_cli/templates/policy.yaml")
        policy["rules"].append(rule("notes", ["notes.store", "notes.recall"]))
        for name, content in (("reach.yaml", config), ("policy.yaml", policy)):
            (folder / name).write_text(json.dumps(content))
        self.authority = Authority(folder)
        pair = self.authority.issue("localhost")
        assert reach("keys", "create", folder / "keys").returncode == 0
        kubectl("create", "secret", "generic", "keys", f"--from-file={folder / 'keys'}")
        kubectl("create", "secret", "generic", "store", f"--from-literal=password={PASSWORD}")
        kubectl("create", "secret", "generic", "storage", f"--from-literal=secret-key={S3_LOGIN['secret_key']}")
        kubectl("create", "secret", "tls", "tls", "--cert", pair["certificate"], "--key", pair["key"])
        kubectl("create", "configmap", "config", *(f"--from-file={folder / it}.yaml" for it in ("reach", "policy")))

    def apply(self, name, *options):
        text = (MANIFESTS / name).read_text().replace("registry.example/reachd-controller:0.1.0", self._image)
        self.kubectl("apply", "--warnings-as-errors", *options, "-f", "-", stdin=text)

    def await_both(self):
        until(lambda: len(self.pods()) == 2, 60)
        self.kubectl("wait", "--for=condition=Ready", "--timeout=180s", "pods", "-l", "app=reach-controller")

    def pods(self):
        return json.loads(self.kubectl("get", "pods", "-l", "app=reach-controller", "-ojson"))["items"]

    def log_of(self, pod):
        return self.cluster.logs_of(pod)["controller"].decode()

    def run(self, *words):
        return self.kubectl("exec", "deployment/controller", "--", *words)

    def client(self, token, *pods):
        addresses = [self.cluster.reach(pod, 7420) for pod in pods]
        return Client(addresses, token=token, ca=self.authority.path)

    def sql(self, statement):
        return self._server.sql(statement, urlsplit(self.url).path[1:])

    def destroy(self, pod):
        """Kill a pod's processes with no warning, and delete the pod with its disk."""
        container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        self.cluster.on_node(f"ctr -n k8s.io tasks kill --all --signal SIGKILL {container}")
        self.kubectl("delete", "pod", pod["metadata"]["name"], "--force", "--grace-period=0")


def keep_asking(client, name, is_over, answered):
    """Store notes or run code until `is_over`, and note the id of each task that was answered, by its request id."""
    for number in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count()):
        key = f"{name}-{number}"
        try:
            if name.startswith("note"):
                answered[key] = client.call("notes.store", "memory", {"text": key}, request_id=key).id
            else:
                answered[key] = (result := client.run(f"print('payroll {key}')", request_id=key)).task_id
                assert result.stdout == f"payroll {key}\n"
        except ReachError:
            pass
        is_over.wait(0.1)


@pytest.mark.heavy
@pytest.mark.timeout(1200)
def test_two_controllers_on_kubernetes_share_no_volume_and_lose_nothing_with_the_leaders_pod(
    image_of, store_server, tmp_path
):
    with Deployment(image_of("first-start"), store_server, tmp_path) as deployment, ExitStack() as stack:
        sql, content = deployment.sql, os.urandom(1_000_000)
        token = deployment.run("reach", "tokens", "create", "agent", "-c", "reach.yaml").strip()
        ((address,),) = sql("SELECT address FROM owners JOIN posts ON owner = id WHERE name = 'lead'")
        leader, other = sorted(deployment.pods(), key=lambda pod: address != f"{pod['status']['podIP']}:7422")
        first = stack.enter_context(deployment.client(token, leader))
        large = first.run("import shutil; shutil.copy('in', 'out')", files={"in": content}, collect=["out"])
        with first.workspace() as box:
            box.files.write("kept", content)
            box.snapshot("kept")

        is_over, answered = threading.Event(), {}
        orders = {"note-a": (leader, other), "note-b": (other, leader), "run-a": (leader, other), "run-b": (other,)}
        clients = {name: stack.enter_context(deployment.client(token, *pods)) for name, pods in orders.items()}

        def await_more_from_each():
            before = set(answered)
            until(lambda: all(sum(name in key for key in set(answered) - before) >= 5 for name in clients), 120)

        with ThreadPoolExecutor(4) as threads:
            callers = [threads.submit(keep_asking, client, name, is_over, answered) for name, client in clients.items()]
            try:
                await_more_from_each()
                logs = deployment.log_of(leader)
                deployment.destroy(leader)
                until(lambda: sql("SELECT 1 FROM audit WHERE event = 'controller.lost'"), 60)
                await_more_from_each()
            finally:
                is_over.set()
        assert [caller.result() for caller in callers] == [None] * 4

        deployment.await_both()
        (new,) = [pod for pod in deployment.pods() if pod["metadata"]["name"] != other["metadata"]["name"]]
        last = stack.enter_context(deployment.client(token, new))
        until(lambda: not sql("SELECT 1 FROM tasks WHERE state IN ('queued', 'running')"), 60)
        assert answered.items() <= set(sql("SELECT request_id, id FROM tasks WHERE state = 'succeeded'"))
        notes = Counter(text for (text,) in sql("SELECT text FROM notes"))
        assert ({key for key in answered if key.startswith("note")} <= notes.keys(), set(notes.values())) == (True, {1})
        assert last.call("notes.recall", "memory").result["notes"][0]["text"] in notes
        assert RunResult.from_task(last.task(large.task_id)).files["out"] == content
        with last.workspace(snapshot="kept") as box:
            assert box.files.read("kept") == content
        # The leader's sandboxes have ended by themselves, and their pods are still there.
        ended = until(
            lambda: [pod for pod in deployment.cluster.pods("python") if pod["status"]["phase"] == "Succeeded"], 60
        )
        assert [deployment.cluster.logs_of(pod) for pod in ended] == [{"sandbox": b"", "relay": b""}] * len(ended)
        logs += "".join(map(deployment.log_of, deployment.pods()))
        assert ("this controller leads" in logs, "payroll" in logs, "Traceback" in logs) == (True, False, False)
        assert "chain intact" in deployment.run("reach", "backup", "/tmp/backup.db")
        deployment.apply("restore.yaml", "--dry-run=server")


def test_the_pod_for_a_restore_has_the_controllers_image_account_and_volumes():
    deployment, *_ = YAML(typ="safe").load_all(ROOT / "deploy/kubernetes/controller.yaml")
    theirs = deployment["spec"]["template"]["spec"]
    own = YAML(typ="safe").load(ROOT / "deploy/kubernetes/restore.yaml")["spec"]
    (controller,), (restore,) = theirs["containers"], own["containers"]
    assert own["securityContext"] == theirs["securityContext"]
    assert all(restore[key] == controller[key] for key in ("image", "env", "securityContext"))
    assert own["volumes"] == [each for each in theirs["volumes"] if each["name"] != "tls"]
    assert restore["volumeMounts"] == [each for each in controller["volumeMounts"] if each["name"] != "tls"]


def test_the_controllers_unit_is_valid(tmp_path):
    unit = tmp_path / "reachd.service"
    text = (ROOT / "deploy/systemd/reachd.service").read_text()
    unit.write_text(text.replace("/opt/reach/bin", str(Path(sys.executable).parent)))
    checked = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    assert (checked.returncode, f"{unit}:" in checked.stderr) == (0, False), checked.stderr
