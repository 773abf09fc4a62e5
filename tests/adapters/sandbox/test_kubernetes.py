"""What can go wrong in a cluster, on a real one."""

import json

import pytest

from tests.support.cluster import NAMESPACE, Cluster
from tests.support.engines import IMAGE, on_cluster
from tests.support.installation import ROOT, failure
from tests.support.waiting import until

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def cluster():
    with Cluster(IMAGE) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def no_pod_is_left(cluster):
    yield
    until(lambda: not cluster.pods(), 60)


def test_a_warm_pod_is_restricted_has_no_token_and_serves_one_caller_again(cluster, tmp_path):
    with on_cluster(cluster).installation(tmp_path, warm=1) as site, site.client() as reach:
        (pod,) = until(lambda: cluster.pods("python"))
        assert (pod["spec"]["automountServiceAccountToken"], pod["spec"]["restartPolicy"]) == (False, "Never")
        code = "import os; print(os.getuid(), os.path.exists('/var/run/secrets'))"
        first, again, anothers = (each.run(code).stdout for each in (reach, reach, reach.as_user("other")))
        assert first == again != anothers
        assert first.endswith(" False\n")

    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "loose"}, "spec": pod["spec"] | {"hostPID": True}}
    with pytest.raises(AssertionError, match='violates PodSecurity "restricted'):
        cluster.kubectl("create", "-n", NAMESPACE, "-f", "-", stdin=json.dumps(pod))


def test_the_nodes_log_of_a_pod_holds_no_result(cluster, tmp_path):
    with on_cluster(cluster).installation(tmp_path, warm=0) as site, site.client() as reach:
        result = reach.run("print('payroll ' * 9999); open('a', 'w').write('payroll ' * 99999)", collect=["a"])
        assert (result.stdout, result.files["a"]) == ("payroll " * 9999 + "\n", b"payroll " * 99999)
        (pod,) = cluster.pods("python")
        assert reach.run("import sys; sys.exit('payroll')").stderr == "payroll\n"

        # What the container does print is logged, after anything that it had printed before.
        marker = "open('/proc/1/fd/1', 'w').write('marker\\n')"
        cluster.kubectl("exec", "-n", NAMESPACE, pod["metadata"]["name"], "-c", "relay", "--", "python3", "-c", marker)
        logs = until(lambda: (found := cluster.logs_of(pod))["relay"] and found)
        assert (logs["sandbox"], logs["relay"].partition(b" ")[2]) == (b"", b"stdout F marker\n")


def test_a_policy_that_nothing_enforces_is_found_and_nothing_runs_until_that_is_waived(cluster, tmp_path):
    cluster.enforce_policies(False)
    try:
        with on_cluster(cluster).installation(tmp_path, warm=0) as site, site.client() as reach:
            refusal = failure(reach.run, "print(1)")
            assert (refusal.code, "policies are not enforced" in refusal.message) == ("lock_missing", True)
            site.configure(profiles=site.config["profiles"] | {"python": {"warm": 0, "waive": ["network"]}})
            assert reach.run("print(1)").stdout == "1\n"
            assert "network absent" in site.doctor()["profile python"]["detail"]
    finally:
        cluster.enforce_policies()


def test_the_canary_alone_is_open_so_that_a_pod_is_stopped_by_its_own_egress_rule(cluster, tmp_path):
    policy = json.loads(cluster.kubectl("get", "networkpolicy", "open-canary", "-n", NAMESPACE, "-o", "json"))
    opened = policy["spec"]["podSelector"]["matchLabels"].items()
    with on_cluster(cluster).installation(tmp_path, warm=0) as site, site.client() as reach, reach.workspace():
        for profile, is_open in (("canary", True), ("python", False)):
            assert {opened <= pod["metadata"]["labels"].items() for pod in cluster.pods(profile)} == {is_open}


@pytest.mark.parametrize(("policy", "words"), [("deny-all", "do not deny all traffic"), ("open-canary", "open-canary")])
def test_a_missing_policy_is_found(cluster, tmp_path, policy, words):
    cluster.kubectl("delete", "networkpolicy", policy, "-n", NAMESPACE)
    try:
        check = on_cluster(cluster).installation(tmp_path).doctor()["profile python"]
        assert (check["ok"], words in check["detail"]) == (False, True)
    finally:
        cluster.kubectl("apply", "-f", ROOT / "deploy/kubernetes/sandboxes.yaml")


@pytest.mark.parametrize(
    ("settings", "profile", "code", "words"),
    [
        ({"node_selector": {"has": "nothing"}, "schedule_s": 5}, {}, "engine_refused", "did not start within 5 s"),
        ({"namespace": "default"}, {}, "engine_refused", "cannot list"),
        ({"kubeconfig": "absent"}, {}, "engine_unavailable", "Check engine.kubeconfig"),
        ({}, {"image": "localhost:1/absent"}, "image_missing", "Push it to a registry"),
        ({}, {"runtime": "absent"}, "engine_refused", 'RuntimeClass "absent" not found'),
    ],
    ids=["never scheduled", "no rights", "no credentials", "no image", "no runtime class"],
)
def test_a_pod_that_cannot_start_says_why(cluster, tmp_path, settings, profile, code, words):
    with on_cluster(cluster, **settings).installation(tmp_path, warm=0, **profile) as site, site.client() as reach:
        refusal = failure(reach.run, "print(1)")
        assert (refusal.code, words in refusal.message) == (code, True), refusal.message


def test_a_runtime_class_is_used_and_trusted_with_nothing_that_cannot_be_seen(cluster, tmp_path):
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "other"}, "handler": "runc"}
    cluster.kubectl("apply", "-f", "-", stdin=json.dumps(kind))
    waive = ["syscalls", "memory", "swap", "cpu", "processes"]
    site = on_cluster(cluster).installation(tmp_path, warm=0, runtime="other", waive=waive)
    assert site.doctor()["profile python"]["detail"].count("best effort") == len(waive)
    with site, site.client() as reach, reach.workspace():
        assert {pod["spec"]["runtimeClassName"] for pod in cluster.pods("python")} == {"other"}


def test_an_evicted_pod_loses_its_workspace_by_name_and_the_next_run_has_another(cluster, tmp_path):
    with on_cluster(cluster).installation(tmp_path, warm=0) as site, site.client() as reach:
        box = reach.workspace()
        (name,) = [pod["metadata"]["name"] for pod in cluster.pods("python")]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction"
        cluster.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))
        loss = failure(box.exec, ["sleep", "50"], timeout_s=60)
        assert (loss.code, "evicted" in loss.message) == ("workspace_lost", True), loss.message
        assert reach.run("print(1)").stdout == "1\n"


def test_a_cluster_out_of_reach_is_named_and_used_again_when_it_is_back(cluster, tmp_path):
    with on_cluster(cluster).installation(tmp_path, warm=0) as site, site.client() as reach:
        reach.run("print(1)")
        cluster.relay.cut()
        try:
            refusal = failure(reach.as_user("other").run, "print(1)")
        finally:
            cluster.relay.reconnect()
        assert (refusal.code, "Cannot reach the cluster" in refusal.message) == ("engine_unavailable", True)
        assert reach.run("print(1)").stdout == "1\n"
