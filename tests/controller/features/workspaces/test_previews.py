"""Previews, as an HTTP client sees them. `test_ports.py` has what grants and ends them."""

import json
import os
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx2
import pytest
from pydantic import ValidationError
from websockets.exceptions import InvalidStatus

from reachd_controller.config.config import Config
from reachd_controller.features.workspaces.ports.preview_server import MAX_IDLE_CONNECTIONS
from tests.support.previews import PORT, requests_to, start_dev_server, visitor, websocket
from tests.support.waiting import until


@pytest.fixture(scope="module")
def server(kept):
    return start_dev_server(kept)


@pytest.fixture
def preview(kept, server):
    yield kept.preview(PORT)
    kept.close_preview()


@pytest.fixture
def client(preview):
    with visitor(preview) as client:
        yield client


def connect(preview):
    return socket.create_connection(("127.0.0.1", urlsplit(preview.origin).port), 30)


def head(preview, line="GET / HTTP/1.1", *more):
    lines = [line, f"Host: {urlsplit(preview.origin).netloc}", f"X-Reach-Preview: {preview.secret}", *more, "", ""]
    return "\r\n".join(lines).encode()


def test_it_serves_a_server_that_checks_host_and_origin(site, preview, client):
    assert urlsplit(preview.origin).hostname == f"{preview.id}.localhost"
    assert urlsplit(preview.origin).port != urlsplit(site.url).port
    body = os.urandom(5_000_000)
    assert client.post("/echo", content=body, headers={"Origin": preview.origin}).content == body
    assert "<title>App" in client.get("/console/").text
    with websocket(preview, origin=preview.origin) as connection:
        connection.send("hi")
        assert connection.recv(30) == "HI"


def test_a_connection_is_kept_for_the_next_request_and_a_body_can_wait_for_continue(preview):
    with connect(preview) as raw, raw.makefile("rb") as replies:
        for _ in range(2):
            raw.sendall(head(preview, "POST /echo HTTP/1.1", "Content-Length: 3", "Expect: 100-continue"))
            assert replies.readline() == b"HTTP/1.1 100 Continue\r\n"
            raw.sendall(b"ok\n")
            assert b"HTTP/1.1 200 OK\r\n" in list(iter(replies.readline, b"ok\n"))


def test_nothing_reaches_the_server_without_this_previews_own_secret(site, kept, server, preview, client):
    before = len(requests_to(server))
    for secret in ("", "wrong", kept.preview(PORT).secret, site.token()):
        with visitor(preview, secret) as stranger:
            assert [stranger.get("/").status_code, stranger.post("/.reach/enter").status_code] == [401, 401]
    for host in ("localhost", f"{preview.id}.example.org", f"{preview.id}.localhost:1@x", urlsplit(site.url).netloc):
        assert client.get("/", headers={"Host": host}).status_code == 404
    for headers in (
        {"Origin": site.url},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"},
        {"Service-Worker": "script"},
    ):
        assert client.get("/", headers=headers).status_code == 403
    with pytest.raises(InvalidStatus, match="403"):
        websocket(preview, origin=site.url)
    assert len(requests_to(server)) == before


def test_no_credential_reaches_the_server_a_log_or_the_store(site, reach, server, preview, client):
    cookie, *attributes = client.post("/.reach/enter").headers["Set-Cookie"].split("; ")
    assert attributes == ["Path=/", "HttpOnly", "SameSite=Strict"]
    session = f"reach_{site.sql('SELECT store_id FROM head')[0][0]}=session"
    headers = {"Cookie": f"a=1; {session}; {cookie}; b=2", "Authorization": f"Bearer {site.token()}"}
    with visitor(preview, "") as browser:
        assert browser.get("/", headers=headers | {"Referer": f"{preview.origin}/from"}).status_code == 200
    seen = dict(requests_to(server)[-1]["headers"])
    assert (seen["Cookie"], seen["Referer"]) == ("a=1; b=2", f"http://localhost:{PORT}/from")
    assert "Authorization" not in seen
    client.get("/", headers={"Authorization": "Bearer the-apps-own"})
    assert dict(requests_to(server)[-1]["headers"])["Authorization"] == "Bearer the-apps-own"

    task = reach.task(next(task.id for task in reach.tasks() if task.action == "workspace.preview"))
    assert task.result["origin"] == preview.origin
    assert preview.secret not in f"{json.dumps(requests_to(server))} {site.log()} {task.args} {task.result} {preview}"
    assert not [
        path for path in site.state_files() if ".db" in path.name and preview.secret.encode() in path.read_bytes()
    ]


def test_the_servers_headers_have_no_effect_beyond_its_own_host(preview, client):
    sent = [
        ("Set-Cookie", "a=1; Path=/;  dOmain = localhost; HttpOnly"),
        ("Set-Cookie", f"reach_{preview.id} =other"),
        ("Clear-Site-Data", '"cookies"'),
        ("Cache-Control", "public, max-age=9999"),
        ("Origin-Agent-Cluster", "?0"),
        ("Location", f"http://localhost:{PORT}/next?a"),
    ]
    got = client.get("/headers", params=sent).headers
    assert (got.get_list("Set-Cookie"), got.get("Clear-Site-Data")) == (["a=1; Path=/; HttpOnly"], None)
    assert (got["Cache-Control"], got["Origin-Agent-Cluster"]) == ("private, no-cache", "?1")
    assert got["Location"] == f"{preview.origin}/next?a"
    elsewhere = f"http://localhost:{PORT}0/"
    assert client.get("/headers", params={"Location": elsewhere}).headers["Location"] == elsewhere


def test_what_is_too_large_or_is_not_http_is_refused_in_both_directions(kept, preview, client):
    assert client.get("/", headers={"Large": "x" * 66_000}).status_code == 431
    assert [client.get(path).status_code for path in ("/headers?Large=BIG", "/garbage")] == [502, 502]
    for request in (b"nonsense\r\n\r\n", head(preview, f"CONNECT localhost:{PORT} HTTP/1.1")):
        with connect(preview) as raw:
            raw.sendall(request)
            assert raw.recv(12) == b"HTTP/1.1 400"
    with visitor(kept.preview(1)) as nowhere:
        assert "connection refused" in nowhere.get("/").text


def test_a_response_is_streamed_and_one_that_is_cut_does_not_look_whole(kept, preview, client):
    with client.stream("GET", "/endless") as response:
        pieces = response.iter_bytes()
        assert next(pieces) == b"begun"
        assert kept.close_preview(preview.id) == [preview.id]
        with pytest.raises(httpx2.TransportError):
            next(pieces)
    assert kept.close_preview(preview.id) == []


def test_a_browser_that_hangs_up_frees_its_connection_to_the_server(kept, preview, client):
    def established():
        table = kept.exec(["cat", "/proc/net/tcp"]).stdout
        return [row for row in map(str.split, table.splitlines()) if row[3] == "01"]

    with client.stream("GET", "/endless"):
        assert established()
    until(lambda: not established())


def test_idle_connections_give_way_to_new_ones_and_not_at_the_cost_of_busy_ones(preview, client):
    with ExitStack() as stack:
        busy = stack.enter_context(websocket(preview))
        idle = [stack.enter_context(connect(preview)) for _ in range(MAX_IDLE_CONNECTIONS + 1)]
        assert (idle[0].recv(1), client.get("/").status_code) == (b"", 200)
        busy.send("a")
        assert busy.recv(30) == "A"


@pytest.mark.parametrize(
    ("previews", "console", "complaint"),
    [
        ({"url": "https://*.previews.example.org"}, "reach.example.org", "another registered domain"),
        ({"url": "https://*.example.co.uk"}, "example.co.uk", "another registered domain"),
        ({"url": "https://*.previews.co.uk"}, "example.co.uk", None),
        ({"url": "https://*.example.net:8443"}, "reach.example.org", None),
        ({"url": "http://*.localhost:9000"}, "localhost", None),
        ({"url": "http://*.example.net"}, "localhost", "write https"),
        ({"url": "https://previews.example.net"}, "localhost", "write https"),
        ({"listen": "0.0.0.0:7422"}, "localhost", "plain text"),
        ({"listen": "127.0.0.1:7421"}, "localhost", "a port of their own"),
    ],
)
def test_the_configuration_keeps_previews_apart_from_the_console(previews, console, complaint):
    http = {"listen": "127.0.0.1:7421", "url": f"https://{console}"}
    settings = {"http": http, "previews": {"listen": "127.0.0.1:7422"} | previews}
    if complaint:
        with pytest.raises(ValidationError, match=complaint):
            Config.model_validate(settings)
    else:
        assert Config.model_validate(settings).previews.url == previews["url"]
