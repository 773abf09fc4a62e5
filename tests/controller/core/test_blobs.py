"""Large values are kept as blobs, and every API gives them back whole."""

import asyncio
import base64
import hashlib
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.request import Request, urlopen

import grpc
import pytest

from reachd._blobs import INLINE_BYTES, Upload
from reachd.v1 import reach_pb2 as pb
from reachd.v1.reach_pb2_grpc import ReachServiceStub
from reachd_adapters import Caller
from reachd_controller.core.blobs import repository
from tests.support.counter import COUNT, effects, release
from tests.support.embedded import EmbeddedController
from tests.support.installation import Installation, failure, reach, rule
from tests.support.waiting import until

pytestmark = pytest.mark.heavy

MIB = 1024 * 1024
BYTES = random.Random(1).randbytes(3 * MIB + 1)
TEXT = 'a "line" \\ \N{EURO SIGN}\x01\n' * 150_000
ASK = rule("ask", ["count.set"], "approve", approvers={"roles": ["operator"]})
COPY = "import shutil, sys; shutil.copy('in', 'out'); open('echo', 'wb').write(sys.stdin.buffer.read())"
LOOK_ALIKE = {"$blob": "0" * 64, "form": "text", "size_bytes": 5}
VALUES = {
    "text": TEXT,
    "bytes": {"base64": base64.b64encode(BYTES).decode()},
    "base64 with stray bits": {"base64": "A" * 400_000 + "AB=="},
    "not base64": {"base64": "?" * 400_000},
    "many small values": [{"row": number, "name": f"row {number}"} for number in range(15_000)],
    "small and large values": {"rows": ["x" * 100] * 5000, "file": TEXT},
}


def files_of(site):
    return sorted(path for path in (site.folder / "state" / "blobs").rglob("*") if path.is_file())


def largest_row(site):
    return site.sql("SELECT max(coalesce(length(args), 0) + coalesce(length(result), 0)) FROM payloads")[0][0]


def plain_grpc(site, method, request, who="agent"):
    """Call as a client does that knows nothing of blobs."""
    with grpc.insecure_channel(site.address, [("grpc.max_receive_message_length", -1)]) as channel:
        return getattr(ReachServiceStub(channel), method)(request, metadata=[("authorization", site.token(who))])


def http(site, path, body=None, headers=()):
    headers = {"Authorization": site.token(), **dict(headers)}
    request = Request(site.url + path, body and json.dumps(body).encode(), headers)
    with urlopen(request) as reply:
        return reply.read()


def upload(site, data, action="count.add", who="agent", **first):
    messages = Upload(pb.WriteBlobRequest(**{"action": action, "target": "a", "size_bytes": len(data)} | first), data)
    return json.loads(plain_grpc(site, "WriteBlob", iter(messages), who).reference_json)


@pytest.fixture(scope="module")
def sandboxes(tmp_path_factory):
    profiles = {"data": False, "node": False}
    with Installation(tmp_path_factory.mktemp("blobs"), profiles=profiles, serve_http=True) as site:
        yield site


def test_a_runs_files_go_in_and_come_out_and_each_is_stored_once(sandboxes):
    before = len(files_of(sandboxes))
    with sandboxes.client() as agent:
        for number in range(3):
            result = agent.run(f"{COPY} # {number}", files={"in": BYTES}, stdin=TEXT, collect=["out", "echo"])
            assert result.files == {"out": BYTES, "echo": TEXT.encode()}
        assert len(files_of(sandboxes)) == before + 2
        assert agent.task(result.task_id).args["stdin"] == TEXT
        assert agent.result(result.task_id, "files.echo", offset=2, limit=6).value == '"line"'

        agent.as_user("other").run("", files={"in": BYTES})
        assert len(files_of(sandboxes)) == before + 3
    assert largest_row(sandboxes) < 4096


async def test_the_async_client_moves_them_too(sandboxes):
    async with sandboxes.async_client() as agent:
        task = await agent.run(COPY, files={"in": BYTES}, collect=["out"], wait=False)
        assert base64.b64decode((await agent.wait(task.id)).result["files"]["out"]["base64"]) == BYTES


def test_clients_that_know_no_blobs_send_and_get_whole_values(sandboxes):
    args = {"code": COPY, "files": {"in": VALUES["bytes"]}, "stdin": TEXT, "collect": ["out", "echo"]}
    collected = {"out": VALUES["bytes"], "echo": TEXT}
    task = plain_grpc(sandboxes, "Call", pb.CallRequest(action="sandbox.run", args_json=json.dumps(args))).task
    assert (task.state, json.loads(task.result_json)["files"]) == (pb.TASK_STATE_SUCCEEDED, collected)
    task = plain_grpc(sandboxes, "GetTask", pb.GetTaskRequest(task_id=task.id), "auditor").task
    assert (json.loads(task.args_json)["stdin"], json.loads(task.result_json)["files"]) == (TEXT, collected)

    answer = json.loads(http(sandboxes, "/v1/dispatch", {"action": "sandbox.run", "args": args}))
    assert answer["result"]["files"] == collected
    assert json.loads(http(sandboxes, f"/v1/tasks/{answer['id']}"))["args"]["files"] == args["files"]
    event = http(sandboxes, f"/v1/tasks/{answer['id']}/events").decode().strip().rpartition("\ndata: ")[2]
    assert json.loads(event)["result"]["files"] == collected
    assert largest_row(sandboxes) < 4096


def test_many_small_files_are_collected_beside_a_large_one(sandboxes):
    code = "for n in range(300): open(f'f{n}', 'w').write(str(n) * 1000)\nopen('f', 'wb').write(bytes(900_000))"
    with sandboxes.client() as agent:
        files = agent.run(code, collect=["f*"]).files
    assert files == {f"f{n}": str(n).encode() * 1000 for n in range(300)} | {"f": bytes(900_000)}
    assert largest_row(sandboxes) <= INLINE_BYTES


def test_a_large_file_of_control_bytes_is_not_given_as_text(sandboxes):
    with sandboxes.client() as agent:
        task = agent.call("sandbox.run", args={"code": "open('f', 'w').write('\\1' * 300_000)", "collect": ["f"]})
    assert task.result["files"] == {"f": {"base64": "AQEB" * 100_000}}


def test_a_rule_sees_a_large_input_as_it_sees_a_small_one(tmp_path):
    bound = rule("short-input", ["sandbox.run"], "deny", args={"stdin": {"not": {"max_length": MIB}}})
    with Installation(tmp_path, [bound], profiles={"data": False, "node": False}) as site, site.client() as agent:
        assert agent.run("print(len(input()))", stdin="x" * MIB).stdout == f"{MIB}\n"
        assert failure(agent.run, "", stdin="x" * (MIB + 1)).code == "policy_denied"


def test_any_actions_large_arguments_and_result_come_back_exactly(counting):
    with counting() as site, site.client() as agent, site.client("auditor") as auditor:
        for name, value in VALUES.items():
            task = agent.call("count.add", "a", {"anything": value}, request_id=name)
            assert task.result["args"]["anything"] == value, name
            assert agent.call("count.add", "a", {"anything": value}, request_id=name).id == task.id
            other = {"anything": [value]}
            assert failure(agent.call, "count.add", "a", other, request_id=name).code == "request_id_reused"
            assert auditor.task(task.id).args["anything"] == value
            assert auditor.call("tasks.read", args={"task_id": task.id}).result["result"] == task.result
        asked = map(json.loads, site.reach("audit", "requests", "--principal", "agent", who="auditor").out.splitlines())
        assert [each["args"]["anything"] for each in asked] == list(VALUES.values())
        exported = site.reach("audit", "export", "--payloads", "--action", "count.add", who="auditor").out
        assert json.loads(exported.splitlines()[1])["payload"]["result"]["args"]["anything"] == TEXT
    assert largest_row(site) <= INLINE_BYTES


def test_large_arguments_wait_for_approval_and_for_their_turn_across_a_crash(counting, tmp_path):
    site = counting([COUNT, ASK], targets={"a": {"concurrency": 1}}, owner_ttl_s=1)
    with site.start().client() as agent:
        agent.call("count.add", "a", {"hold": "go"}, wait=False)
        queued = agent.call("count.add", "a", {"key": "queued", "anything": TEXT}, wait=False)
        waiting = agent.call("count.set", "a", {"key": "waiting", "anything": TEXT}, wait=False)
        until(lambda: effects(tmp_path))
        site.kill()
        release(tmp_path, "go")
    with site, site.client() as agent, site.client("operator") as operator:
        assert operator.call("approvals.read", args={"task_id": waiting.id}).result["args"]["anything"] == TEXT
        operator.call("approvals.approve", args={"task_id": waiting.id})
        assert [agent.wait(task.id).result["args"]["anything"] for task in (queued, waiting)] == [TEXT, TEXT]


def test_a_workflow_and_an_undo_pass_on_whole_values(counting):
    steps = [
        {"id": "one", "action": "count.add", "target": "a", "args": {"anything": {"$from": "input.text"}}},
        {"id": "two", "action": "count.add", "target": "b", "args": {"key": {"$from": "steps.one.args.anything"}}},
    ]
    flow = {"description": "Pass a text on.", "input": {"text": {"type": "string"}}, "steps": steps}
    with counting([COUNT, rule("flow", ["pass"])], workflows={"pass": flow}) as site, site.client() as agent:
        task = agent.call("pass", args={"text": TEXT})
        assert task.result["steps"]["two"]["args"]["key"] == TEXT
        assert agent.undo(agent.task(task.id).child_ids[1]).result["args"]["anything"] == TEXT


def test_a_blob_serves_only_its_owner_and_only_as_what_it_is(counting):
    site = counting()
    site.add_principal("thief", "agent")
    with site, site.client() as agent, site.client("thief") as thief:
        reference = upload(site, BYTES)
        assert agent.call("count.add", "a", {"anything": reference}).result["args"]["anything"] == VALUES["bytes"]
        task = agent.call("count.add", "a", {"anything": reference})

        lies = [reference | {"size_bytes": 1}, reference | {"form": "text"}, reference | {"form": "json"}, LOOK_ALIKE]
        for caller, value in [(thief, reference), (agent.as_user("ann"), reference), *((agent, it) for it in lies)]:
            assert failure(caller.call, "count.add", "a", {"anything": value}).code == "invalid_arguments"
        disguised = json.dumps({"anything": reference}).replace("$", "\\u0024")
        with pytest.raises(grpc.RpcError, match="have not uploaded"):
            plain_grpc(site, "Call", pb.CallRequest(action="count.add", target="a", args_json=disguised), "thief")

        own = thief.call("count.add", "a")
        for task_id in (task.id, own.id):
            request = pb.ReadBlobRequest(task_id=task_id, blob_id=reference["$blob"])
            with grpc.insecure_channel(site.address) as channel, pytest.raises(grpc.RpcError, match="NOT_FOUND"):
                list(ReachServiceStub(channel).ReadBlob(request, metadata=[("authorization", site.token("thief"))]))


def test_an_upload_needs_a_grant_and_its_stated_size(counting):
    with counting() as site:
        for words, terms in [
            ("No rule allows", {"who": "auditor"}),
            ("does not have the 5 bytes", {"size_bytes": 5}),
            ("does not have the 9999999 bytes", {"size_bytes": 9_999_999}),
            ("at most", {"size_bytes": 33 * MIB}),
        ]:
            with pytest.raises(grpc.RpcError, match=words):
                upload(site, BYTES, **terms)
    assert files_of(site) == []


def test_a_result_that_only_looks_like_a_reference_stays_what_it_is(counting):
    async def scenario(embedded):
        async def execute(assignment):
            return {"value": LOOK_ALIKE, "padding": assignment.attempt.args["key"]}

        async with embedded.running():
            embedded.replace_adapters(execute)
            views = [await embedded.submit("count.add", args={"key": key}) for key in ("", TEXT)]
            return [json.loads((await embedded.core.documents.expand_view(it)).payload.result) for it in views]

    assert asyncio.run(scenario(EmbeddedController(counting()))) == [
        {"value": LOOK_ALIKE, "padding": key} for key in ("", TEXT)
    ]


def test_a_blob_is_erased_with_its_last_payload_and_by_a_purge(counting):
    async def scenario(embedded):
        async with embedded.running():
            counts = []
            await embedded.submit("count.add", args={"anything": TEXT})
            await embedded.submit("count.add", args={"anything": TEXT}, user="ann")
            await embedded.pass_time(20 * 86400)
            await embedded.submit("count.add", args={"anything": TEXT, "key": "again"})
            counts.append(len(files_of(site)))
            await embedded.submit("users.purge", "controller", {"user": "ann"}, who="operator")
            counts.append(len(files_of(site)))
            for _ in range(2):
                await embedded.pass_time(20 * 86400)
                await embedded.controller.expire()
                counts.append(len(files_of(site)))
            return counts

    site = counting()
    assert asyncio.run(scenario(EmbeddedController(site))) == [2, 1, 1, 0]
    assert site.sql("SELECT * FROM blobs") == site.sql("SELECT * FROM blob_uses") == []
    assert reach("audit", "verify", "-c", site.config_path).returncode == 0


def test_verify_finds_a_blob_that_was_changed_or_removed(counting):
    with counting() as site, site.client() as agent:
        task = agent.call("count.add", "a", {"anything": TEXT})
        (path,) = files_of(site)
        path.write_bytes(path.read_bytes().replace(b"line", b"lime", 1))
        assert "has a large value that" in reach("audit", "verify", "-c", site.config_path).err
        path.unlink()
        assert "has a large value that" in reach("audit", "verify", "-c", site.config_path).err
        assert failure(agent.task, task.id).code == "result_gone"


@pytest.mark.parametrize("position", [0, len(BYTES) - 1])
def test_a_damaged_blob_is_never_served_and_sending_its_bytes_again_repairs_it(counting, position):
    with counting() as site, site.client() as agent:
        task = agent.call("count.noop", "a", {"anything": VALUES["bytes"]})
        (path,) = files_of(site)
        damaged = bytearray(BYTES)
        damaged[position] ^= 1
        path.write_bytes(damaged)
        assert failure(agent.task, task.id).code == "result_gone"
        assert "does not match its digest" in site.log()

        again = agent.call("count.noop", "a", {"anything": VALUES["bytes"]})
        assert again.result == agent.task(task.id).result == task.result
        assert path.read_bytes() == BYTES


def test_a_resend_finds_its_run_although_the_quota_has_no_room_for_its_file(tmp_path):
    args = {"code": "import os; print(os.path.getsize('in'))", "files": {"in": VALUES["bytes"]}}
    with Installation(tmp_path, serve_http=True, disk={"principals": {"agent": 5}}) as site, site.client() as agent:
        run = partial(agent.run, args["code"], files={"in": BYTES})
        first = run(request_id="once")
        assert failure(run, request_id="another").code == "disk_full"
        assert run(request_id="once").task_id == first.task_id
        body = {"action": "sandbox.run", "target": "python", "args": args}
        assert first.task_id in http(site, "/v1/dispatch", body, {"Idempotency-Key": "once"}).decode()


@pytest.mark.parametrize("table", ["blob_uses", "blobs"])
def test_verify_finds_a_changed_blob_whose_row_was_removed_to_hide_it(counting, table):
    with counting() as site, site.client() as agent:
        agent.call("count.add", "a", {"anything": TEXT})
        (path,) = files_of(site)
        path.write_bytes(path.read_bytes().replace(b"line", b"lime", 1))
        site.sql(f"DELETE FROM {table}")
        assert "has a large value that" in reach("audit", "verify", "-c", site.config_path).err


def test_a_large_result_reaches_its_caller_while_the_controller_shuts_down(counting):
    with counting() as site, site.client(reconnect_s=0) as agent, ThreadPoolExecutor() as pool:
        calling = pool.submit(agent.call, "count.noop", "a", {"anything": TEXT, "sleep_s": 2})
        until(lambda: site.sql("SELECT state FROM tasks WHERE action = 'count.noop'") == [("running",)])
        site.stop()
        assert calling.result().result["args"]["anything"] == TEXT


def test_a_kill_between_a_blob_and_its_record_loses_nothing_acknowledged_and_leaves_no_orphan(counting):
    async def restart_later(embedded):
        embedded.ahead_us = (repository.RESERVED_S + 1) * 10**6
        async with embedded.running():
            await embedded.controller.expire()
            blobs = embedded.core.documents.blobs
            return (await blobs.first_damaged(), await embedded.core.documents.expand(Caller("agent"), stored))

    def stalled():
        yield pb.WriteBlobRequest(action="count.add", target="a", size_bytes=2 * MIB, data=os.urandom(MIB))
        until(lambda: site.process is None)

    site = counting()
    with site.start().client() as agent, grpc.insecure_channel(site.address) as channel:
        agent.call("count.add", "a", {"anything": TEXT})
        upload(site, BYTES)  # It has its object and its row, and no request refers to it yet.
        half = ReachServiceStub(channel).WriteBlob.future(stalled(), metadata=[("authorization", site.token())])
        until(lambda: len(files_of(site)) == 3)
        site.kill()
        assert half.exception() is not None
    for path in files_of(site):
        os.utime(path, (0, 0))
    ((stored,),) = site.sql("SELECT args FROM payloads WHERE args IS NOT NULL")

    damaged, whole = asyncio.run(restart_later(EmbeddedController(site)))
    assert (damaged, json.loads(whole)["anything"]) == (None, TEXT)
    assert [hashlib.sha256(path.read_bytes()).digest() for path in files_of(site)] == [
        hashlib.sha256(TEXT.encode()).digest()
    ]


def test_a_purge_erases_what_a_crash_left_of_its_owners_uploads_and_snapshots(counting):
    def stalled(user):
        yield pb.WriteBlobRequest(action="count.add", target="a", user=user, size_bytes=2 * MIB, data=os.urandom(MIB))
        until(lambda: site.process is None)

    site = counting()
    with site.start().client() as agent, grpc.insecure_channel(site.address) as channel:
        tasks = [agent.as_user(user).call("count.add", "a") for user in ("ann", "bob")]
        write = partial(ReachServiceStub(channel).WriteBlob.future, metadata=[("authorization", site.token())])
        halves = [write(stalled(user)) for user in ("ann", "bob")]
        until(lambda: len(files_of(site)) == 2)
        site.kill()
        assert all(half.exception() for half in halves)
    (snapshots := site.folder / "state" / "snapshots").mkdir(exist_ok=True)
    archives = [snapshots / f"snap-{task.id}.tar" for task in tasks]
    for archive in archives:  # This simulates the file of a snapshot that its task never recorded.
        archive.write_bytes(b"half")

    def left_after(action, **args):
        operator.call(action, args=args)
        return len(files_of(site)), [archive.exists() for archive in archives]

    with site, site.client("operator") as operator:
        assert left_after("users.purge", user="ann", principal="operator") == (2, [True, True])
        assert left_after("users.purge", user="ann") == (1, [False, True])
        assert left_after("principals.purge", principal="agent") == (0, [False, False])


def test_a_reference_cannot_be_made_out_of_another(counting):
    with counting() as site, site.client() as agent:
        victims = upload(site, BYTES)
        inner = upload(site, victims["$blob"].encode(), user="thief")
        forged = {"anything": victims | {"$blob": inner}}
        assert failure(agent.as_user("thief").call, "count.add", "a", forged).code == "invalid_arguments"


def test_a_task_whose_blob_is_gone_does_not_run(counting, tmp_path):
    with counting([COUNT, ASK], targets={"a": {"concurrency": 1}}) as site, site.client() as agent:
        agent.call("count.add", "a", {"hold": "go"}, wait=False)
        task = agent.call("count.set", "a", {"key": "large", "anything": TEXT}, wait=False)
        assert site.reach("approve", task.id, who="operator").returncode == 0
        files_of(site)[0].unlink()
        release(tmp_path, "go")
        assert (agent.wait(task.id).state, effects(tmp_path)) == ("denied", ["x"])
        assert site.reach("audit", "export", "--payloads", who="auditor").returncode == 0


def test_a_request_id_tells_large_arguments_apart_as_it_does_small_ones(counting, tmp_path):
    rows = VALUES["many small values"]
    kinds = [TEXT, "small", {"env": {"K": "v"}, "rows": rows}, {"env": {"K": "w"}, "rows": rows}, {"env": {"K": TEXT}}]
    with counting() as site, site.client() as agent:
        for number, first in enumerate(kinds):
            task = agent.call("count.add", "a", {"anything": first}, request_id=str(number))
            assert "$encrypted" not in json.dumps(agent.task(task.id).args)
            assert agent.call("count.add", "a", {"anything": first}, request_id=str(number)).id == task.id
            other = {"anything": kinds[(number + 1) % len(kinds)]}
            assert failure(agent.call, "count.add", "a", other, request_id=str(number)).code == "request_id_reused"
    assert len(effects(tmp_path)) == len(kinds)


def test_a_resend_finds_its_run_during_a_halt_and_a_file_may_be_called_env(tmp_path):
    with Installation(tmp_path, profiles={"data": False, "node": False}) as site, site.client() as agent:
        options = {"files": {"env": BYTES, "in": TEXT}, "collect": ["env"], "request_id": "once"}
        first = agent.run("", **options)
        assert first.files == {"env": BYTES}
        assert site.reach("halt", who="operator").returncode == 0
        assert agent.run("", **options).task_id == first.task_id
        assert failure(agent.run, "", files={"in": BYTES}).code == "halted"


def test_an_export_with_large_values_verifies_and_shows_tampering(counting, tmp_path):
    def verify(text):
        (tmp_path / "log.jsonl").write_text(text)
        return reach("audit", "verify", tmp_path / "log.jsonl", "--key", key)

    with counting() as site, site.client() as agent:
        for value in VALUES.values():
            agent.call("count.add", "a", {"anything": value})
        key = site.reach("audit", "key", who="auditor").out.strip()
        whole = site.reach("audit", "export", "--payloads", who="auditor").out
    assert (verify(whole).returncode, verify(whole).err) == (0, "")
    for old, new in (("line", "lime"), ("row 14000", "row 0")):
        assert "does not match its digest" in verify(whole.replace(old, new, 1)).err
