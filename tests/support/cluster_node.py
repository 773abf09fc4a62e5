"""This script is PID 1 of the test cluster's namespaces.

It prints `ready`, runs each line of its input as a command, and shuts the cluster down when the input closes. The
commands `listen` and `connect` relay between the node's network and a Unix socket, which the tests can reach.
"""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.relay import Relay
from tests.support.waiting import until

API_PORT, NODE, PODS = 6443, "192.0.2.1", "198.51.100.0/24"
API_SERVICE = "203.0.113.1"
PAUSE_IMAGE = "reachd-test-pause:latest"
# The kubelet would change these for the whole machine.
_SYSCTLS = ["vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops"]
_SYSCTLS += ["kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"]
_CONTAINERD = f"""\
version = 2
root = "{{folder}}/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/{PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{{{ bin_dir = "/usr/lib/cni", conf_dir = "{{folder}}/cni" }}}}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": NODE,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "oomScoreAdj": int(Path("/proc/self/oom_score_adj").read_text()),
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "failSwapOn": False,
    "failCgroupV1": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "imageGCLowThresholdPercent": 99,
}
_IPAM = {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}
_NETWORK = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": _IPAM}]}
_started = []


def run(line):
    subprocess.run(line.split(), check=True, stdout=sys.stderr)


def start(line):
    with open(f"{line.split()[0]}.log", "w") as log:
        _started.append(subprocess.Popen(line.split(), stdin=subprocess.DEVNULL, stdout=log, stderr=log))


def succeeds(line, words=""):
    """Return whether the command succeeds and prints `words`. It fails if one of the cluster's processes has exited."""
    assert [each.args for each in _started if each.poll() is not None] == []
    done = subprocess.run(line.split(), capture_output=True, text=True)
    return done.returncode == 0 and words in done.stdout


def isolate_node():
    """Give the node its own state folders, sysctls, host name and network."""
    for place in ("/run", "/var/lib", "/var/log"):
        run(f"mount -t tmpfs tmpfs {place}")
    for name in _SYSCTLS:
        (copy := Path("/run", name.replace("/", "."))).write_text(Path("/proc/sys", name).read_text())
        run(f"mount --bind {copy} /proc/sys/{name}")
    socket.sethostname("node")
    for line in ("link set lo up", "link add node type bridge", f"address add {NODE}/32 dev node", "link set node up"):
        run(f"ip {line}")
    run(f"ip address add {API_SERVICE}/32 dev node")
    run("ip rule add priority 10 iif lo lookup main")  # No policy keeps the kubelet's probes from a pod.


def start_all(folder, has_manager):
    Path("cni").mkdir()
    Path("cni/pods.conflist").write_text(json.dumps(_NETWORK))
    Path("containerd.toml").write_text(_CONTAINERD.format(folder=folder))
    Path("kubelet.json").write_text(json.dumps(_KUBELET))
    start("etcd --data-dir /run/etcd --unsafe-no-fsync")
    start("containerd --config containerd.toml")
    start(
        f"kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address {NODE} --secure-port {API_PORT}"
        " --tls-cert-file localhost.certificate --tls-private-key-file localhost.key --token-auth-file tokens"
        " --authorization-mode RBAC --kubelet-preferred-address-types InternalIP --service-account-issuer node"
        " --service-account-key-file localhost.certificate --service-account-signing-key-file localhost.key"
        " --service-cluster-ip-range 203.0.113.0/24 --disable-admission-plugins TaintNodesByCondition"
        + ("" if has_manager else ",ServiceAccount")
    )
    until(lambda: os.path.exists("/run/containerd/containerd.sock"))
    run("ctr -n k8s.io images import images.tar")
    kubectl = "kubectl --kubeconfig node.kubeconfig --cache-dir /run/cache"
    until(lambda: succeeds(f"{kubectl} get --raw /readyz"), 120)
    start("kube-scheduler --kubeconfig node.kubeconfig --leader-elect=false --secure-port 0")
    if has_manager:
        start(
            "kube-controller-manager --kubeconfig node.kubeconfig --leader-elect=false --secure-port 0"
            " --root-ca-file authority.certificate"
            " --controllers deployment,replicaset,serviceaccount,root-ca-cert-publisher"
        )
    start(f"kubelet --config kubelet.json --kubeconfig node.kubeconfig --node-ip {NODE}")
    until(lambda: succeeds(f"{kubectl} get nodes", " Ready"), 120)


def remove_containers():
    """Delete the containers, whose cgroups would otherwise outlast these namespaces."""
    _started[-1].kill()
    if tasks := subprocess.check_output(["ctr", "-n", "k8s.io", "tasks", "list", "-q"], text=True):
        subprocess.run(["ctr", "-n", "k8s.io", "tasks", "delete", "--force", *tasks.split()], stdout=sys.stderr)


def listen(address, port, path):
    """Return a relay from an address of the node to a Unix socket."""
    return Relay.to_path(path, socket.create_server((address, int(port))))


def connect(path, address, port):
    """Return a relay from a new Unix socket to an address in the cluster."""
    listener = socket.create_server(path, family=socket.AF_UNIX)
    os.chmod(path, 0o666)

    def to_address():
        (far := socket.create_connection((address, int(port)), 5)).settimeout(None)
        return far

    return Relay(to_address, listener)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    isolate_node()
    start_all(sys.argv[1], "manager" in sys.argv[2:])
    with ExitStack() as relays:
        relays.enter_context(connect("api.socket", "127.0.0.1", API_PORT))
        relays.enter_context(listen(API_SERVICE, 443, "api.socket"))  # There is no service proxy.
        print("ready", flush=True)
        for command in sys.stdin:
            name, *words = command.split()
            if relay := {"listen": listen, "connect": connect}.get(name):
                relays.enter_context(relay(*words))
            else:
                run(command)
            print("done", flush=True)
    remove_containers()
