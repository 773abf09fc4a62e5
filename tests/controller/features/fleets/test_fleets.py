"""Fleet calls, on a real controller, broker and edge. What each device did is read from the files that it leaves."""

import json
import os

import pytest

from reachd import ApprovalPending
from tests.support.bench import CART, bench, marks
from tests.support.edge_deployment import OPERATE, EdgeDeployment
from tests.support.installation import failure, rule
from tests.support.waiting import until

pytestmark = pytest.mark.heavy
ROW = [f"row-{number}" for number in range(1, 7)]
RULES = [
    OPERATE,
    rule("not-the-vault", ["bench.mark"], "deny", targets=["vault"]),
    rule("ask", ["bench.unlock"], "approve", targets=["row-2"], approvers={"roles": ["operator"]}),
    rule("drive", ["cart.go"]),
]


def devices():
    found = {name: bench(labels={"hall": "a", "kind_of": "row"}) for name in ROW}
    cart = {"driver": "tests.support.bench:Cart", "profile": CART, "labels": {"hall": "a"}}
    return found | {"vault": bench(labels={"hall": "a"}), "cart": cart}


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with EdgeDeployment(tmp_path_factory.mktemp("fleet"), devices(), rules=RULES) as running:
        yield running


@pytest.fixture
def key():
    """Return a unique word. It starts with a letter, or a command line would sometimes read it as a number."""
    return f"k{os.urandom(4).hex()}"


def start(deployment, action, args, **terms):
    terms = terms if terms.keys() & {"labels", "devices"} else {"match": "row-*", **terms}
    return deployment.agent.call("fleet.call", "fleets", {"action": action, "args": args, **terms}, wait=False)


def run(deployment, action, args, **terms):
    return deployment.agent.wait(start(deployment, action, args, **terms).id)


def status(deployment, task):
    return deployment.agent.call("fleet.status", args={"task_id": task.id}).result


def states(result):
    return {each["device"]: each["state"] for each in result["devices"]}


def marked(deployment, key):
    """Return the devices that were marked with this key, once for each time."""
    return [name for name in (*ROW, "vault") for mark in marks(deployment.edge.folder, name) if mark == key]


@pytest.fixture
def switch_off(deployment):
    gone = []

    def do(name):
        gone.append(name)
        (deployment.edge.folder / f"{name}.dead").touch()
        deployment.await_status("silent", name)

    yield do
    for name in gone:
        (deployment.edge.folder / f"{name}.dead").unlink(missing_ok=True)
    deployment.await_status("online", *gone)


def test_each_chosen_device_is_called_once_through_the_gate(deployment, key):
    task = run(deployment, "bench.mark", {"key": key}, labels={"hall": "a"})

    assert marked(deployment, key) == ROW
    assert (task.state, task.error.code) == ("failed", "fleet_incomplete")
    assert task.result["counts"] == {"succeeded": 6, "denied": 1}
    first, *_, vault = task.result["devices"]
    assert (first["result"], first["truncated"]) == ({"confirmed": True, "key": key}, False)
    assert "not-the-vault" in vault["error"]["message"]
    assert deployment.agent.task(first["task_id"]).parent_id == task.id


def test_a_dry_run_shows_the_order_and_each_decision_and_runs_nothing(deployment, key, switch_off):
    switch_off("row-1")
    terms = {"action": "bench.mark", "args": {"key": key}, "labels": {"hall": "a"}, "canary": 1, "batch": 3}

    plan = deployment.agent.call("fleet.plan", args=terms).result

    assert [(each["device"], each["batch"], each["decision"], each["online"]) for each in plan["devices"]] == [
        ("row-2", 0, "allow", True),
        *((name, 1, "allow", True) for name in ("row-3", "row-4", "row-5")),
        ("row-6", 2, "allow", True),
        ("vault", 2, "deny", None),
        ("row-1", 2, "allow", False),
    ]
    assert marked(deployment, key) == []


def test_the_canary_ends_before_a_batch_begins_and_concurrency_bounds_a_batch(deployment, key):
    task = start(deployment, "bench.mark", {"key": key, "hold": key}, canary=1, batch=4, concurrency=2)
    until(lambda: marked(deployment, key))
    assert states(status(deployment, task)) == {"row-1": "running"} | dict.fromkeys(ROW[1:], "pending")
    (deployment.edge.folder / key).touch()

    assert deployment.agent.wait(task.id).state == "succeeded"
    children = deployment.site.sql(
        "SELECT target, first_seq, last_seq FROM tasks WHERE request_id LIKE ?", f"@{task.id}/%"
    )
    spans = {name: span for name, *span in children}
    at_once = [sum(begun <= moment < ended for begun, ended in spans.values()) for moment, _ in spans.values()]
    assert max(at_once) == 2
    assert spans["row-1"][1] <= spans["row-2"][0]
    assert max(spans[name][1] for name in ROW[1:5]) <= spans["row-6"][0]


def test_a_canary_that_fails_ends_the_call_whatever_failures_are_allowed(deployment):
    task = run(deployment, "bench.fail", {"how": "politely"}, canary=1, max_failures=100)

    assert (task.error.code, task.result["counts"]) == ("fleet_aborted", {"failed": 1, "not_run": 5})
    assert "canary row-1" in task.error.message


def test_more_failures_than_allowed_end_the_call(deployment):
    task = run(deployment, "bench.fail", {"how": "politely"}, concurrency=1, max_failures=2)

    assert (task.error.code, task.result["counts"]) == ("fleet_aborted", {"failed": 3, "not_run": 3})


def test_an_unknown_outcome_is_reported_and_never_retried(deployment):
    task = run(deployment, "bench.fail", {"how": "badly"}, devices=["row-5", "row-4"], concurrency=1)

    assert (task.state, states(task.result)) == ("unknown", {"row-5": "unknown", "row-4": "not_run"})
    assert status(deployment, task)["retry"]["devices"] == ["row-4"]


def test_a_retry_reaches_only_those_that_failed_and_only_once(deployment, key, switch_off):
    switch_off("row-3")
    first = deployment.site.reach("fleet", "call", "bench.mark", f"key={key}", "--match", "row-*", "--json")
    assert (first.returncode, json.loads(first.out)["counts"]) == (1, {"succeeded": 5, "failed": 1})
    (deployment.edge.folder / "row-3.dead").unlink()
    deployment.await_status("online", "row-3")

    for _ in range(2):
        again = deployment.site.reach("fleet", "retry", json.loads(first.out)["id"])
        assert (again.returncode, "succeeded: 1 succeeded." in again.out) == (0, True), again.err

    assert marked(deployment, key) == ROW


def test_a_retry_leaves_out_a_device_that_has_been_deleted_and_is_made_only_once(deployment):
    deployment.add_edge("brief", {"guest": bench()})
    deployment.await_status("online", "guest")
    task = run(deployment, "bench.fail", {"how": "politely"}, devices=["row-1", "guest"], concurrency=1)
    deployment.operator.call("edges.delete", args={"name": "brief"})

    assert "more failures than max_failures allows" in deployment.site.reach("fleet", "status", task.id).out
    assert "has failed: 1 failed." in deployment.site.reach("fleet", "retry", task.id).out
    assert "has been retried already" in deployment.site.reach("fleet", "retry", task.id, "--max-failures", 5).err


def test_one_approval_covers_the_devices_that_were_shown_and_no_later_one(tmp_path):
    with EdgeDeployment(tmp_path, {name: bench() for name in ROW[:3]}, rules=RULES) as deployment:
        terms = {"action": "bench.unlock", "match": "row-*"}
        with pytest.raises(ApprovalPending) as pending:
            deployment.agent.call("fleet.call", "fleets", terms, request_id="once")
        task_id = pending.value.task_id
        late = deployment.add_edge("late", {"row-9": bench()})
        deployment.await_status("online", "row-9")

        shown = deployment.operator.call("approvals.read", args={"task_id": task_id}).result
        assert shown["args"]["devices"] == [each["target"] for each in shown["covers"]] == ROW[:3]
        assert [each["id"] for each in shown["rules"]] == ["ask"]
        assert "each of those 3 devices" in deployment.site.reach("approvals", task_id, who="operator").out
        assert marked(deployment, "unlock") == []
        assert failure(deployment.agent.call, "fleet.call", "fleets", terms, request_id="once").task_id == task_id
        deployment.operator.call("approvals.approve", args={"task_id": task_id})

        assert deployment.agent.wait(task_id).state == "succeeded"
        assert (marked(deployment, "unlock"), marks(late.folder, "row-9")) == (ROW[:3], [])
        with deployment.site.client("auditor") as auditor:
            decided = auditor.call("audit.requests", args={"principal": "agent"}).result["requests"]
        assert {each["target"]: each["decision"] for each in decided} == {
            "fleets": "allow",
            "row-1": "allow",
            "row-2": "approve",
            "row-3": "allow",
        }


def test_after_a_crash_a_fleet_call_goes_on_and_repeats_nothing(tmp_path, key):
    with EdgeDeployment(tmp_path, {name: bench() for name in ROW}, rules=RULES, owner_ttl_s=1) as deployment:
        task = start(deployment, "bench.mark", {"key": key, "hold": key}, concurrency=2, max_failures=2)
        until(lambda: len(marked(deployment, key)) == 2)

        deployment.site.kill()
        (deployment.edge.folder / key).touch()
        deployment.site.start()

        assert deployment.agent.wait(task.id).result["counts"] == {"succeeded": 6}
        assert marked(deployment, key) == ROW


def test_a_cancelled_fleet_call_begins_no_further_device(deployment, key):
    task = start(deployment, "bench.fill", {"hold": key}, labels={"kind_of": "row"}, concurrency=1)
    until(lambda: marked(deployment, "filling"))

    deployment.agent.cancel(task.id)

    assert deployment.agent.wait(task.id).result["counts"]["not_run"] == 5
    assert marked(deployment, "filling") == ["row-1"]


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"action": "bench.mark"}, "say which devices"),
        ({"action": "bench.mark", "labels": {}}, "labels"),
        ({"action": "bench.mark", "labels": {"hall": "aa"}}, "hall=a"),
        ({"action": "bench.mark", "devices": ["row-1", "row-11"]}, "no device 'row-11'"),
        ({"action": "bench.mark", "devices": ["row-1", "row-1"]}, "named twice"),
        ({"action": "bench.mark", "devices": ["cart"]}, "cart does not have an action"),
        ({"action": "bench.mark", "match": "*", "args": {"kye": "x"}}, "no argument 'kye'"),
        ({"action": "sandbox.run", "match": "*"}, "None of those devices has"),
        ({"action": "cart.go", "match": "*", "args": {"ahead": 1, "for_s": 1}}, "one device at a time"),
        ({"action": "device.stop", "match": "*"}, "reach stop --label"),
    ],
)
def test_an_invalid_fleet_call_is_refused_as_a_whole(deployment, terms, said):
    assert said in failure(deployment.agent.call, "fleet.call", "fleets", terms).message


def test_only_its_caller_and_those_who_oversee_see_its_status(deployment):
    task = run(deployment, "device.read", {"names": ["level"]})
    asked = {"task_id": task.id}

    assert task.result["devices"][0]["result"]["readings"]["level"]["value"] == 20
    assert failure(deployment.operator.call, "fleet.status", args=asked).code == "not_found"
    assert deployment.operator.call("fleet.status", args=asked | {"everyone": True}).result["counts"] == {
        "succeeded": 6
    }


def test_a_result_that_is_too_long_for_the_report_is_marked(deployment):
    until(lambda: len(deployment.agent.device(ROW[0]).history()) > 15)
    entry = run(deployment, "device.history", {}, devices=[ROW[0]]).result["devices"][0]
    assert (entry["state"], entry["result"], entry["truncated"]) == ("succeeded", None, True)
