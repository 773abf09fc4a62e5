"""What is asked of one controller holds at the others."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from reachd import Client, Output, Worker, WorkFailed
from tests.support.controllers import Controllers
from tests.support.counter import COUNT, effects, release
from tests.support.edge_deployment import frozen
from tests.support.installation import NO_SANDBOXES, Installation, failure, reach, rule
from tests.support.previews import PORT, start_dev_server, visitor
from tests.support.waiting import until

pytestmark = pytest.mark.heavy


def at_once(calls):
    with ThreadPoolExecutor(len(calls)) as threads:
        return [future.exception() or future.result() for future in [threads.submit(call) for call in calls]]


def test_a_request_id_a_rate_a_budget_and_a_halt_hold_across_controllers(several, tmp_path):
    rules = [COUNT, rule("few", ["count.set"], rate="3/h")]
    with several(rules, budgets={"short": {"per": "job", "steps": 2}}) as controllers:
        agents = [controllers.client(0), controllers.client(1)] * 4
        same = at_once([lambda it=it: it.call("count.add", "a", {"key": "once"}, request_id="r").id for it in agents])
        assert (len(set(same)), effects(tmp_path)) == (1, ["once"])

        at_once([lambda it=it: it.call("count.set", "a", {"key": "rated"}) for it in agents])
        at_once([lambda it=it: it.for_job("j").call("count.add", "a", {"key": "budgeted"}) for it in agents])
        assert effects(tmp_path) == ["once", *["rated"] * 3, *["budgeted"] * 2]

        controllers.client(0, who="operator").call("controller.halt")
        assert failure(agents[1].call, "count.add", "a").code == "halted"


def test_a_task_is_watched_cancelled_and_approved_at_another_controller(several, tmp_path):
    asking = rule("ask", ["count.add"], "approve", approvers={"roles": ["operator"]})
    with several([COUNT, asking]) as controllers:
        here, there = controllers.client(0), controllers.client(1)
        task = here.call("count.noop", "a", {"emit": ["so far"], "hold": "never"}, wait=False)
        assert next(event for event in there.watch(task.id) if isinstance(event, Output)).data == b"so far"
        assert (there.cancel(task.id).id, here.wait(task.id).state) == (task.id, "cancelled")

        task = here.call("count.add", "a", wait=False)
        operators = [controllers.client(index, who="operator") for index in (0, 1)]
        at_once([lambda it=it: it.call("approvals.approve", args={"task_id": task.id}) for it in operators])
        assert (here.wait(task.id).state, effects(tmp_path)) == ("succeeded", ["x"])


def test_a_targets_concurrency_holds_across_controllers(several, tmp_path):
    with several(targets={"a": {"concurrency": 1}}) as controllers:
        here, there = controllers.client(0), controllers.client(1)
        here.call("count.add", "a", {"hold": "go"}, wait=False)
        second = there.call("count.add", "a", wait=False)
        assert second.state == "queued"
        release(tmp_path, "go")
        assert there.wait(second.id).result["at_once"] == 1


def test_a_schedule_fires_once_each_time_it_is_due(several, tmp_path):
    with several([COUNT, rule("plan", ["schedules.create"])], count=3) as controllers:
        agent = controllers.client(1)
        made = agent.call("schedules.create", args={"action": "count.add", "target": "a", "every_s": 1})
        until(lambda: len(effects(tmp_path)) >= 4)
        for each in controllers:
            each.stop()
        ((made_us,),) = controllers.site.sql("SELECT created_us FROM tasks WHERE id = ?", made.id)
        fired = controllers.site.sql(
            "SELECT id, request_id, created_us, state FROM tasks WHERE action = 'count.add' ORDER BY first_seq"
        )
        ids, request_ids, times_us, states = zip(*fired, strict=True)
        assert request_ids == tuple(f"@{made.id}/after-{earlier}" for earlier in ("creation", *ids[:-1]))
        assert all(at_us >= made_us + number * 10**6 for number, at_us in enumerate(times_us, 1))
        assert states.count("succeeded") == len(effects(tmp_path))


def test_a_worker_and_its_caller_need_not_be_at_the_leader(several):
    def shout(text: str):
        """Shout."""
        if not text:
            raise WorkFailed("no_text", "There is nothing to shout.", may_have_happened=False)
        return {"text": text.upper()}

    controllers = several([rule("work", ["workers.register"], roles=["worker"]), rule("ask", ["text.shout"])], count=3)
    controllers.site.add_principal("crier", "worker")
    controllers.site.configure(workers={"crier": {"principal": "crier"}})
    with controllers:
        worker, agent = Worker(controllers.client(1, who="crier"), "crier"), controllers.client(2)
        worker.action("text.shout")(shout)
        (thread := threading.Thread(target=worker.run)).start()
        try:
            until(lambda: "text.shout" in {action.name for action in agent.actions()})
            assert agent.call("text.shout", args={"text": "hi"}).result == {"text": "HI"}
            assert failure(agent.call, "text.shout", args={"text": ""}).code == "no_text"
        finally:
            worker.stop()
            thread.join()


def test_a_workspace_is_reached_through_its_owner_and_is_lost_with_it(store_server, tmp_path):
    site = Installation(tmp_path, store=store_server.new_store(), profiles=NO_SANDBOXES | {"python": {"warm": 0}})
    with Controllers(site, store_server) as controllers:
        here, there, content = controllers.client(1), controllers.client(0), os.urandom(3_000_000)
        here.workspace(name="mine").eval("x = 5")
        box = there.attach("mine")
        box.files.write("a", content)
        assert (box.eval("x").value, box.files.read("a")) == ("5", content)
        assert there.call("files.stat", args={"workspace": "mine", "path": "a"}).target == "python"
        with box.terminal(["sh", "-c", "read line; stty size"]) as terminal:
            terminal.resize(40, 100)
            terminal.write(b"\n")
            assert terminal.wait().stdout.split() == ["40", "100"]
        assert failure(there.workspace, name="mine").code == "name_taken"
        start_dev_server(box, checks_host=False)
        with box.forward(PORT) as forward, visitor(box.preview(PORT)) as client:
            for url in ("/echo", f"http://127.0.0.1:{forward.port}/echo"):
                assert client.post(url, content=content).content == content

        there.as_user("ann").workspace()
        operator = controllers.client(1, who="operator")
        assert sorted(each["user"] for each in operator.call("workspaces.survey").result["workspaces"]) == ["", "ann"]
        operator.call("users.purge", args={"user": "ann"})
        assert there.as_user("ann").workspaces() == []

        snapshot = box.snapshot()
        controllers[1].stop()
        assert failure(box.eval, "x").code == "workspace_lost"
        assert there.workspace(snapshot=snapshot.id).files.read("a") == content


def test_status_lists_them_and_the_cli_takes_several_addresses(several):
    with several() as controllers:
        controllers[1].stop()
        env = {"REACH_ADDRESS": f"{controllers[1].address}, {controllers[0].address}"}
        done = reach("status", env=env | {"REACH_TOKEN": controllers.site.token("operator")})
        assert (done.returncode, done.out.count("which leads")) == (0, 1)
        controllers[0].stop()
        with Client(env["REACH_ADDRESS"], token="x") as client:
            assert f"{controllers[1].address} or {controllers[0].address}" in failure(client.actions).message


def test_an_outside_controller_can_neither_join_nor_call(several):
    with several(count=1) as controllers:
        stranger = controllers.site.another("stranger", state="elsewhere")
        assert "that they all share" in reach("serve", "-c", stranger.config_path).err

        ((address,),) = controllers.site.sql("SELECT address FROM owners")
        authority = (controllers.site.folder / "state/cluster.pem").read_bytes()
        options = [("grpc.ssl_target_name_override", "reachd-cluster")]
        without_a_key = grpc.secure_channel(address, grpc.ssl_channel_credentials(authority), options)
        for channel in (grpc.insecure_channel(address), without_a_key):
            with channel, pytest.raises(grpc.RpcError) as refusal:
                list(channel.unary_stream("/reachd.cluster.v1/SurveyWorkspaces")(b'["lead"]'))
            assert refusal.value.code() is grpc.StatusCode.UNAVAILABLE


def test_controllers_know_each_other_again_once_their_certificate_is_replaced(several):
    with several(targets={"a": {"concurrency": 1}}) as controllers:
        path = controllers.site.folder / "state/cluster.pem"
        old = path.read_bytes()
        for each in controllers:
            each.stop()
        path.unlink()
        for each in controllers:
            each.start()
        controllers.await_all()
        assert [controllers.client(index).call("count.add", "a").state for index in (0, 1)] == ["succeeded"] * 2
        assert path.read_bytes() != old


def test_a_burst_from_another_controller_during_a_stall_is_answered_and_not_dropped(several):
    with several(count=1) as controllers:
        ((address,),) = controllers.site.sql("SELECT address FROM owners")
        pem = (controllers.site.folder / "state/cluster.pem").read_bytes()
        options = [("grpc.ssl_target_name_override", "reachd-cluster")]
        with grpc.secure_channel(address, grpc.ssl_channel_credentials(pem, pem, pem), options) as channel:
            ask = channel.unary_unary("/reachd.cluster.v1/Nothing")
            grpc.channel_ready_future(channel).result(30)
            with frozen(controllers[0].process):
                calls = [ask.future(b"") for _ in range(3000)]
            assert {call.code() for call in calls} == {grpc.StatusCode.UNIMPLEMENTED}
