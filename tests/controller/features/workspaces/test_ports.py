"""Forwarded ports, and what grants and ends both a forward and a preview."""

import asyncio
import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import psutil
import pytest
from websockets.exceptions import ConnectionClosed

from reachd._stream_protocol import StreamProtocol
from reachd._tokens import digest_of, id_of
from reachd.v1 import reach_pb2 as pb
from reachd_cli.connection import read_env_file
from reachd_cli.tokens import issue
from tests.support.installation import REACH, Installation, clean_environment, failure, rule
from tests.support.previews import PORT, requests_to, start_dev_server, visitor, websocket
from tests.support.waiting import until

OPENING = ["workspace.forward", "workspace.preview"]
MASKED = {"python": {"mask": {"detect": ["email"]}}}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    profiles = {"python": {"warm": 1}, "data": False, "node": False}
    with Installation(tmp_path_factory.mktemp("ports"), profiles=profiles) as made:
        yield made


@pytest.fixture(scope="module")
def server(kept):
    return start_dev_server(kept, checks_host=False)


@pytest.fixture
def changed(site):
    """The installation, for a test that changes its policy or its masks or halts it."""
    policy = site.policy_path.read_text()
    yield site
    if site.policy_path.read_text() != policy:
        site.set_rules(site.starting_rules)
    if site.config.get("targets"):
        site.configure(targets={})
    with site.client("operator") as operator:
        operator.call("controller.resume")


def connect(forward):
    return socket.create_connection((forward.host, forward.port), 30)


def begin_endless(forward):
    client = connect(forward)
    client.sendall(b"GET /endless HTTP/1.0\r\n\r\n")
    assert client.recv(100).endswith(b"begun")
    return client


def test_a_forward_carries_many_connections_exactly_and_is_one_task(reach, kept, server):
    bodies = [os.urandom(size) for size in (0, 1, 5_000_000, *[100_000] * 9)]
    with kept.forward(PORT) as forward, ThreadPoolExecutor(len(bodies)) as pool:
        listening = [each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"]
        assert [each.ip for each in listening if each.port == forward.port] == ["127.0.0.1"]
        with httpx2.Client(base_url=f"http://127.0.0.1:{forward.port}", trust_env=False, timeout=60) as client:
            assert list(pool.map(lambda body: client.post("/echo", content=body).content, bodies)) == bodies
    task = reach.wait(forward.task_id)
    assert (task.state, reach.task(task.id).args["port"], task.result["ended"]) == ("succeeded", PORT, "closed")
    assert [task.result[f"{way}_bytes"] // 100_000 for way in ("sent", "received")] == [59, 59]
    with pytest.raises(ConnectionRefusedError):
        connect(forward)


def test_a_client_that_has_no_more_to_send_still_gets_the_answer(kept, server):
    with kept.forward(PORT) as forward, begin_endless(forward) as client:
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""


async def test_a_forward_works_with_asyncio(site, kept, server):
    errors, body = [], os.urandom(1_000_000)
    async with site.async_client() as reach, httpx2.AsyncClient(trust_env=False, timeout=60) as client:
        box = await reach.attach(kept.id)
        async with box.forward(PORT) as forward, box.forward(1, on_error=errors.append) as nowhere:
            posts = [client.post(f"http://127.0.0.1:{forward.port}/echo", content=body) for _ in range(3)]
            assert [each.content for each in await asyncio.gather(*posts)] == [body] * 3
            with pytest.raises(httpx2.TransportError):
                await client.get(f"http://127.0.0.1:{nowhere.port}")
            reader, writer = await asyncio.open_connection(forward.host, forward.port)
            writer.write(b"GET /endless HTTP/1.0\r\n\r\n")
            await reader.readuntil(b"begun")
        with pytest.raises(ConnectionResetError):
            await reader.read()
        writer.close()
        assert [each.code for each in errors] == ["port_unreachable"]
        await (await box.forward(PORT, lifetime_s=0.1)).wait()


def test_a_forward_outlasts_refused_connections_and_says_why_they_were(reach, kept):
    errors = []
    with reach.for_job("wait").attach(kept.id).forward(8001, on_error=errors.append) as forward:
        for _ in range(7):
            with pytest.raises(ConnectionResetError), connect(forward) as client:
                client.recv(1)
        assert {(each.code, "connection refused" in each.message) for each in errors} == {("port_unreachable", True)}
        start_dev_server(kept, port=8001, checks_host=False)
        begin_endless(forward).close()
        assert "Choose another local port" in failure(kept.forward, 8001, local_port=forward.port).message


def test_the_sandboxs_own_proxy_is_not_forwarded(reach):
    with reach.workspace(network=True) as box:
        port = int(box.exec(["printenv", "http_proxy"]).stdout.rpartition(":")[2])
        with visitor(box.preview(port)) as client:
            assert "own proxy" in client.get("/").text


def test_a_cookie_of_ours_does_not_pass_a_forward_even_in_pieces(site, reach, kept, server):
    name = f"reach_{site.sql('SELECT store_id FROM head')[0][0]}"
    request = f"GET /console/ HTTP/1.0\r\nCookie: {name}=session\r\n\r\n".encode()
    with kept.forward(PORT) as forward:
        for number, cut in enumerate((1, request.index(b"reach_") + 3, request.index(b"=")), 1):
            connection = reach._perform(forward._protocol.connect(number))
            assert reach._perform(connection.write(request[:cut]))
            assert failure(reach._perform, connection.write(request[cut:])).code == "policy_denied"
            assert failure(reach._perform, connection.read()).code == "stream_cut"
    assert "session" not in json.dumps(requests_to(server))


def test_a_forward_is_its_callers_alone_and_a_resend_has_no_second_effect(reach, kept, server):
    with kept.forward(PORT) as forward:
        other = StreamProtocol(reach.as_user("ann")._protocol, forward.task_id, 1)
        assert failure(reach._perform, other.change(pb.CONNECTION_CHANGE_OPEN)).code == "not_found"
        assert failure(reach.as_user("ann").attach, kept.id).code == "no_such_workspace"
        copies = [reach._perform(forward._protocol.connect(1)) for _ in range(2)]
        for connection in copies:
            reach._perform(connection.write(b"GET /endless HTTP/1.0\r\n\r\n"))
            assert reach._perform(connection.read()).endswith(b"begun")
    totals = {"ended": "closed", "connections": 1, "received_bytes": 25, "sent_bytes": 24}
    assert reach.wait(forward.task_id).result == totals


def test_forwards_and_previews_share_a_limit_on_connections(reach):
    with reach.workspace() as box, box.forward(9000) as forward, visitor(box.preview(9000)) as client:
        code = (
            "import socket, time; s = socket.create_server(('', 9000), backlog=256); print(flush=True); time.sleep(999)"
        )
        listener = box.start(["python3", "-c", code])
        until(lambda: listener.logs().stdout)
        held = [reach._perform(forward._protocol.connect(number)) for number in range(1, 129)]
        assert failure(reach._perform, forward._protocol.connect(129)).code == "port_limit"
        assert client.get("/").status_code == 503
        reach._perform(forward._protocol.reset(held[0]))
        reach._perform(forward._protocol.connect(129))
        for _ in range(15):
            box.preview(9000)
        assert failure(box.preview, 9000).code == "port_limit"


def test_no_wildcard_opens_a_port_and_a_rule_can_bound_it(changed, kept):
    everything = rule("all", ["*", "workspace.*"])
    changed.set_rules([everything])
    assert [failure(call, PORT).code for call in (kept.forward, kept.preview)] == ["policy_denied"] * 2
    changed.set_rules([everything, rule("one", OPENING, args={"port": {"one_of": [PORT]}})])
    assert [failure(call, 22).code for call in (kept.forward, kept.preview)] == ["policy_denied"] * 2
    kept.forward(PORT).close()
    assert kept.close_preview(made := kept.preview(PORT).id) == [made]


def test_one_approval_covers_all_the_connections(changed, kept, server):
    changed.set_rules([*changed.starting_rules, rule("ask", OPENING, "approve", approvers={"roles": ["operator"]})])

    def approve(task):
        approved.append(operator.call("approvals.approve", args={"task_id": task.id}))

    with changed.client("operator") as operator:
        approved = []
        forward, preview = kept.forward(PORT, on_pending=approve), kept.preview(PORT, on_pending=approve)
    assert len(approved) == 2
    with forward, visitor(preview) as client:
        for _ in range(2):
            begin_endless(forward).close()
            assert client.get("/").status_code == 200


def test_a_mask_refuses_both(changed, kept):
    changed.configure(targets=MASKED)
    for call in (kept.forward, kept.preview):
        assert "cannot be masked" in failure(call, PORT).message


@pytest.mark.parametrize(
    ("cause", "code", "ended"),
    [
        ("halt", "cancelled", "revoked"),
        ("token", None, "revoked"),
        ("policy", "cancelled", "revoked"),
        ("mask", "cancelled", "revoked"),
        ("expiry", None, "expired"),
        ("close", "workspace_closed", "workspace_ended"),
    ],
)
def test_open_connections_are_cut_by(changed, reach, cause, code, ended):
    token = issue(None, changed.config_path, "agent")["token"]
    with ExitStack() as stack:
        operator, own = map(stack.enter_context, (changed.client("operator"), changed.client(token=token)))
        start_dev_server(box := stack.enter_context(reach.workspace()), checks_host=False)
        lifetime = {"lifetime_s": 3 if cause == "expiry" else None}
        forward = stack.enter_context(own.attach(box.id).forward(PORT, **lifetime))
        client = stack.enter_context(begin_endless(forward))
        preview = own.attach(box.id).preview(PORT, **lifetime)
        (socket_ := stack.enter_context(websocket(preview))).send("a")
        assert socket_.recv(30) == "A"
        task_id = next(task.id for task in reach.tasks() if task.action == "workspace.preview")

        {
            "halt": lambda: operator.call("controller.halt", args={"action": "workspace.*"}),
            "token": lambda: operator.call("tokens.revoke", args={"token_id": id_of(digest_of(token))}),
            "policy": lambda: changed.set_rules([*changed.starting_rules, rule("no", OPENING, "deny")]),
            "mask": lambda: changed.configure(targets=MASKED),
            "expiry": lambda: None,
            "close": box.close,
        }[cause]()

        with pytest.raises(ConnectionResetError):
            client.recv(1)
        with pytest.raises(ConnectionClosed):
            socket_.recv(30)
        assert stack.enter_context(visitor(preview)).get("/").status_code == 404
        assert reach.wait(forward.task_id).result["ended"] == ended
        if code:
            assert failure(forward.wait).code == code
        last = until(lambda: (event := reach.task(task_id).timeline[-1]).name == "stream.closed" and event)
        assert (last.detail["ended"], last.detail["connections"]) == (ended, 1)


def test_a_controller_that_is_stopped_ends_its_ports(site, tmp_path):
    with Installation(tmp_path, profiles=site.config["profiles"]) as own, own.client(reconnect_s=1) as reach:
        start_dev_server(box := reach.workspace(), checks_host=False)
        with box.forward(PORT) as forward, begin_endless(forward) as client, websocket(box.preview(PORT)) as socket_:
            own.stop()
            with pytest.raises(ConnectionResetError):
                client.recv(1)
            with pytest.raises(ConnectionClosed):
                socket_.recv(30)
            failure(forward.wait)
    assert own.sql("SELECT error_code FROM tasks WHERE action = 'workspace.forward'") == [("shut_down",)]


def test_the_commands_forward_preview_and_close(site, reach, kept, server):
    environment = clean_environment() | read_env_file(site.folder / "agent.env")
    command = [*REACH, "workspace", "forward", kept.id, str(PORT), "--local-port", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as forwarding:
        try:
            address = forwarding.stdout.readline().strip()
            assert "<title>App" in httpx2.get(f"http://{address}", trust_env=False).text
        finally:
            forwarding.send_signal(signal.SIGINT)
    assert forwarding.returncode == 0
    assert reach.wait(next(task.id for task in reach.tasks() if task.action == OPENING[0])).result["ended"] == "closed"

    made = json.loads(site.reach("workspace", "preview", kept.id, PORT, "--json").out)
    assert made["url"] == f"{made['origin']}/.reach/enter#{made['secret']}"
    assert site.reach("workspace", "close-preview", kept.id, made["id"]).out == f"{made['id']} is closed.\n"
