"""Runs a real one-node Kubernetes cluster in its own Linux namespaces, with `deploy/kubernetes/sandboxes.yaml` applied.

Its network plugin enforces no policy. A routing rule that keeps pods apart stands in for one that does.
"""

import io
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import docker

from tests.support.certificates import Authority
from tests.support.cluster_node import API_PORT, API_SERVICE, NODE, PAUSE_IMAGE, PODS
from tests.support.installation import ROOT, clean_environment
from tests.support.machine import AS_ROOT
from tests.support.relay import Relay

NAMESPACE = "reach-sandboxes"
_USERS = {"admin": "admin,1,system:masters", "controller": "system:serviceaccount:reach:controller,2"}


class Cluster(ExitStack):
    """A Kubernetes cluster with these images loaded.

    The controller reaches its API through `relay`, which a test can cut. With `has_manager` it also runs
    deployments and service accounts.
    """

    def __init__(self, image, *more_images, has_manager=False):
        super().__init__()
        self._images = [image, *more_images]
        self._options = ["manager"] if has_manager else []
        self._path = os.pathsep.join(filter(None, [os.environ.get("KUBERNETES_BIN"), os.environ["PATH"]]))

    def __enter__(self):
        with ExitStack() as stack:
            self._folder = Path(tempfile.mkdtemp(prefix="cluster-"))
            stack.callback(subprocess.run, [*AS_ROOT, "rm", "-rf", "--one-file-system", self._folder])
            self.relay = stack.enter_context(Relay.to_path(self._folder / "api.socket"))
            self._admin_relay = stack.enter_context(Relay.to_path(self._folder / "api.socket"))
            self._write_credentials()
            self._save_images()
            self._start(stack)
            self.kubectl("apply", "-f", ROOT / "deploy/kubernetes/sandboxes.yaml")
            self.enforce_policies()
            self.push(stack.pop_all())
        return self

    @property
    def settings(self):
        return {"kind": "kubernetes", "kubeconfig": str(self._folder / "controller.kubeconfig")}

    def _write_credentials(self):
        authority, tokens = Authority(self._folder), {user: secrets.token_hex() for user in _USERS}
        authority.issue("localhost", NODE, API_SERVICE)
        self.ca = authority.path
        (self._folder / "tokens").write_text("".join(f"{tokens[user]},{rest}\n" for user, rest in _USERS.items()))
        for name, user, port in (
            ("node", "admin", API_PORT),
            ("admin", "admin", self._admin_relay.port),
            ("controller", "controller", self.relay.port),
        ):
            place = {"server": f"https://127.0.0.1:{port}", "tls-server-name": "localhost"}
            content = {
                "clusters": [{"name": "it", "cluster": place | {"certificate-authority": authority.path}}],
                "users": [{"name": "it", "user": {"token": tokens[user]}}],
                "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
                "current-context": "it",
            }
            (self._folder / f"{name}.kubeconfig").write_text(json.dumps(content))

    def _save_images(self):
        recipe = f'FROM {self._images[0]}\nENTRYPOINT ["sleep", "infinity"]\n'
        docker.from_env().images.build(fileobj=io.BytesIO(recipe.encode()), tag=PAUSE_IMAGE, rm=True)
        subprocess.run(["docker", "save", "-o", self._folder / "images.tar", *self._images, PAUSE_IMAGE], check=True)

    def _start(self, stack):
        apart = ["unshare", "--mount", "--net", "--uts", "--pid", "--kill-child", "--mount-proc"]
        node = ["env", f"PATH={self._path}:/usr/sbin", f"PYTHONPATH={ROOT}", sys.executable, "-m"]
        with (self._folder / "node.log").open("w") as log:
            self._node = subprocess.Popen(
                [*AS_ROOT, *apart, *node, "tests.support.cluster_node", self._folder, *self._options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=clean_environment(),
                text=True,
            )
        stack.enter_context(self._node)
        assert self._node.stdout.readline() == "ready\n", self.logs()

    def logs(self):
        return "\n".join(f"{path.name}:\n{path.read_text()[-3000:]}" for path in self._folder.glob("*.log"))

    def enforce_policies(self, enforce=True):
        rule = f"priority 20 from {PODS} to {PODS} prohibit"
        self.on_node(f"ip rule {'add' if enforce else 'del'} {rule}")

    def open_between_pods(self, port):
        for end in ("sport", "dport"):
            self.on_node(f"ip rule add priority 15 ipproto tcp {end} {port} lookup main")

    def on_node(self, command):
        print(command, file=self._node.stdin, flush=True)
        assert self._node.stdout.readline() == "done\n", self.logs()

    def offer(self, port):
        """Let pods reach this loopback port of the test's machine, and return the address that they use."""
        listener = socket.create_server(str(path := self._folder / f"{port}.socket"), family=socket.AF_UNIX)
        self.enter_context(Relay.to_port(port, listener))
        self.on_node(f"listen {NODE} {port} {path}")
        return f"{NODE}:{port}"

    def reach(self, pod, port):
        """Return an address on loopback that leads to this port of a pod."""
        path = self._folder / f"{secrets.token_hex(4)}.socket"
        self.on_node(f"connect {path} {pod['status']['podIP']} {port}")
        return f"localhost:{self.enter_context(Relay.to_path(path)).port}"

    def kubectl(self, *words, stdin=""):
        program = [shutil.which("kubectl", path=self._path), f"--cache-dir={self._folder / 'cache'}"]
        command = [*program, f"--kubeconfig={self._folder / 'admin.kubeconfig'}", *map(str, words)]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def logs_of(self, pod):
        """Return the bytes of the log file that the node keeps for each of the pod's containers, by name."""
        # Under sudo, the node's mounts are those of sudo's child.
        newest = ["pgrep", "--newest", "--full", f"tests.support.cluster_node {self._folder}"]
        pid = int(subprocess.run(newest, capture_output=True, check=True).stdout)
        logs = f"/proc/{pid}/root/var/log/pods/*_{pod['metadata']['name']}_*"
        names = [container["name"] for container in pod["spec"]["containers"]]
        return {name: subprocess.check_output([*AS_ROOT, "sh", "-c", f"cat {logs}/{name}/*.log"]) for name in names}

    def pods(self, profile=None):
        found = json.loads(self.kubectl("get", "--raw", f"/api/v1/namespaces/{NAMESPACE}/pods"))["items"]
        return [pod for pod in found if profile in (None, pod["metadata"]["annotations"]["reachd.profile"])]
