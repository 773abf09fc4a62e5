"""Starts the deployments in `deploy/`, as guides/deploy and guides/backup describe."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import docker
import pytest
from ruamel.yaml import YAML

from tests.support.certificates import Authority
from tests.support.cluster import Cluster
from tests.support.cluster_node import API_PORT, NODE
from tests.support.engines import IMAGE
from tests.support.images import debian_12
from tests.support.installation import ROOT, reach
from tests.support.manual import ManualRunner, blocks
from tests.support.packaging import committed_copy, run
from tests.support.ports import free_port
from tests.support.waiting import until
from tests.support.web import packages_on_loopback

COMPOSE = os.environ.get("DOCKER_COMPOSE", "docker-compose")
SERVICES = YAML(typ="safe").load(ROOT / "deploy/compose/compose.yaml")["services"]


@pytest.fixture(scope="module")
def image_of(tmp_path_factory):
    """Builds a service's image as the Compose file says, from packages that are served on loopback."""
    folder, client = tmp_path_factory.mktemp("images"), docker.from_env(timeout=900)
    source = committed_copy(folder / "source")
    base = debian_12()

    @cache
    def build(service):
        recipe, tag = dict(SERVICES[service]["build"]), SERVICES[service]["image"].replace("-", "-test-") + ":1"
        context = str((source / "deploy/compose" / recipe.pop("context")).resolve())
        steps = client.api.build(
            context, tag, buildargs=arguments, network_mode="host", forcerm=True, decode=True, **recipe
        )
        printed = list(steps)
        assert "error" not in printed[-1], "".join(step.get("stream", "") for step in printed[-30:])
        return tag

    # Redis needs the second under Debian's Python, which may be older than this one.
    wanted = ["hatchling", "async-timeout", f"{source}[kubernetes,mysql,postgres,redis,s3]"]
    with packages_on_loopback(folder / "wheels", *wanted) as options:
        arguments = {"BASE": base, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": options.rpartition("=")[2]}
        yield build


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


def as_a_lone_node_can_run_it(template):
    """Return the template as a pod that the test cluster can run.

    That cluster has no controller-manager, storage or service proxy, so this does what they would.
    """
    spec = template["spec"]
    (container,), volumes = spec["containers"], {volume["name"]: volume for volume in spec["volumes"]}
    sources = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "cluster-ca"}}]
    volumes |= {"state": {"name": "state", "emptyDir": {}}, "own": {"name": "own", "projected": {"sources": sources}}}
    spec["volumes"] = list(volumes.values())
    container["volumeMounts"].append({"name": "own", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"})
    api = {"KUBERNETES_SERVICE_HOST": NODE, "KUBERNETES_SERVICE_PORT": str(API_PORT)}
    container["env"] += [{"name": name, "value": value} for name, value in api.items()]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | {"name": "one"}, "spec": spec}


@pytest.mark.heavy
@pytest.mark.timeout(1200)
def test_the_manifests_are_accepted_and_their_pod_runs_sandboxes_with_its_own_account(image_of, tmp_path):
    image, manifests = image_of("first-start"), ROOT / "deploy/kubernetes"
    config = YAML(typ="safe").load(manifests / "site/reach.yaml")
    del config["cluster"]  # No PostgreSQL can be reached from there.
    config["store"], config["profiles"]["python"] = "/var/lib/reach/reach.db", {"image": IMAGE, "warm": 0}
    (tmp_path / "reach.yaml").write_text(json.dumps(config))
    shutil.copy(ROOT / "cli/reachd_cli/templates/policy.yaml", tmp_path)
    authority = Authority(tmp_path)
    pair = authority.issue("localhost")

    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(IMAGE, image))
        kubectl = partial(cluster.kubectl, "--namespace", "reach")
        kubectl("apply", "--warnings-as-errors", "-f", manifests / "controller.yaml")
        kubectl("create", "secret", "generic", "store", "--from-literal=password=unused")
        kubectl("create", "secret", "tls", "tls", "--cert", pair["certificate"], "--key", pair["key"])
        kubectl("create", "configmap", "cluster-ca", f"--from-file=ca.crt={cluster.ca}")
        files = [tmp_path / "reach.yaml", tmp_path / "policy.yaml", f"ca.pem={authority.path}"]
        kubectl("create", "configmap", "config", *(f"--from-file={each}" for each in files))
        pod = as_a_lone_node_can_run_it(
            json.loads(kubectl("get", "deployment/controller", "-ojson"))["spec"]["template"]
        )
        pod["spec"]["containers"][0]["image"] = image
        kubectl("create", "-f", "-", stdin=json.dumps(pod))
        stack.callback(lambda: print(kubectl("describe", "pod/one"), kubectl("logs", "one")))
        kubectl("wait", "--for=condition=Ready", "--timeout=180s", "pod/one")

        token = kubectl("exec", "one", "--", "reach", "tokens", "create", "agent", "-c", "reach.yaml").strip()
        login = ["env", "REACH_ADDRESS=localhost:7420", "REACH_CA=ca.pem", f"REACH_TOKEN={token}"]
        assert kubectl("exec", "one", "--", *login, "reach", "run", "-c", "print(6 * 7)") == "42\n"
        assert "chain intact" in kubectl("exec", "one", "--", "reach", "backup", "/var/lib/reach/backup.db")
        kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f", manifests / "restore.yaml")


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
