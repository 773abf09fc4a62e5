"""Secrets: their sources, their rotation, OAuth 2, and their removal from replies."""

import base64
import html
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, quote_plus

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reachd import TaskFailed
from reachd_controller.features.secrets.redaction import Redactor
from tests.support.installation import failure, reach, rule
from tests.support.token_server import TokenServer
from tests.support.upstream import upstream
from tests.support.waiting import until

pytestmark = pytest.mark.heavy
ACTIONS = {name: {"description": "A test.", "request": "POST /x", "risk": "write"} for name in ("api.call", "api.ask")}
RULES = [rule("call", ["api.call"]), rule("ask", ["api.ask"], "approve", approvers={"roles": ["operator"]})]


@pytest.fixture
def using(counting, service):
    def make(source, **others):
        api = {"url": service.url, "headers": {"X-Key": "${secret:key}"}, "actions": ACTIONS}
        secrets = {"key": source | {"targets": ["api"]}, **others}
        return counting(RULES, secrets=secrets, adapters={"http": {"api": api}}, actions={"api.*": {"backoff_s": 0.01}})

    return make


def keys(service):
    return [seen.headers["X-Key"] for seen in service.seen]


def everything_stored(site):
    return b"".join(path.read_bytes() for path in [site.log_path, *site.state_files()])


@given(st.text(st.characters(codec="utf-8", categories=["L", "N", "P", "S"]), min_size=12), st.binary(max_size=5))
def test_a_secret_is_found_in_each_usual_spelling(secret, before):
    packed = before + secret.encode() + b"!"
    spelt = [secret, json.dumps(secret), quote(secret, safe=""), quote_plus(secret), html.escape(secret)]
    spelt += [base64.b64encode(packed).decode(), base64.urlsafe_b64encode(packed).decode()]
    redacted = Redactor([secret]).result({"a": [{text: text} for text in spelt], "b": {"base64": spelt[-2]}})
    assert all("[secret]" in key and "[secret]" in text for pair in redacted["a"] for key, text in pair.items())
    assert secret.encode() not in base64.b64decode(redacted["b"]["base64"])


def test_a_file_is_read_at_dispatch_so_an_approval_cannot_outlast_it(using, service):
    site = using({"file": "key.txt"})
    (path := site.folder / "key.txt").write_bytes(b"\xef\xbb\xbffirst-key\r\n\r\n")
    with site, site.client() as agent:
        agent.call("api.call")
        waiting = agent.call("api.ask", wait=False)
        path.write_text("second-key")
        service.answer = lambda seen: (200, "it was first-key, and is second-key")
        assert site.reach("approve", waiting.id, who="operator").returncode == 0
        assert agent.wait(waiting.id).result["body"] == "it was [secret], and is [secret]"
        for content, code in (
            ("two\nlines", "secret_unusable"),
            ("", "secret_unavailable"),
            (None, "secret_unavailable"),
        ):
            path.unlink() if content is None else path.write_text(content)
            error = failure(agent.call, "api.call")
            assert (type(error), error.code, "lines" in error.message) == (TaskFailed, code, False)
    assert keys(service) == ["first-key", "second-key"]


def test_a_stored_secret_is_set_through_the_gate_and_is_nowhere_in_the_clear(using, service):
    with using({"stored": True}, other={"stored": True}) as site, site.client() as agent:
        assert "reach secrets set key" in failure(agent.call, "api.call").message
        assert site.reach("secrets", "set", "key", stdin=b"the-agents-key").returncode == 1
        for value in (b"first-stored\n", b"second-stored"):
            assert site.reach("secrets", "set", "key", who="operator", stdin=value).returncode == 0
            agent.call("api.call")
        assert keys(service) == ["first-stored", "second-stored"]
        assert "Did you mean key?" in site.reach("secrets", "set", "kay", who="operator", stdin=b"value").err
        listed = json.loads(site.reach("secrets", "--json", who="auditor").out)
        assert [(each["name"], bool(each["set_at"])) for each in listed] == [("key", True), ("other", False)]

        ((sealed,),) = site.sql("SELECT sealed FROM secrets")
        with site.client("operator") as operator:
            assert (
                "not sealed" in failure(operator.call, "secrets.set", args={"name": "other", "sealed": sealed}).message
            )
        site.store_path.with_name("secrets.key").rename(site.folder / "moved.key")
        assert "secrets.key is missing" in failure(agent.call, "api.call").message
        site.configure(secrets_key="moved.key")
        agent.call("api.call")
        assert reach("secrets", "delete", "key", "-c", site.config_path).returncode == 0
        assert failure(agent.call, "api.call").code == "secret_unavailable"
    assert b"-stored" not in everything_stored(site)


@pytest.mark.parametrize("replacement", [None, "ab" * 32], ids=["lost", "another"])
def test_a_key_that_is_lost_or_swapped_encrypts_nothing_and_works_again_once_it_is_back(using, service, replacement):
    with using({"stored": True}) as site, site.client() as agent:
        site.reach("secrets", "set", "key", who="operator", stdin=b"under-the-old")
        kept = (path := site.folder / "state/secrets.key").rename(site.folder / "kept.key")
        if replacement:
            path.write_text(replacement)
        for _ in range(2):
            refused = site.reach("secrets", "set", "key", who="operator", stdin=b"under-the-new")
            assert (refused.returncode, "reach keys accept secrets.key" in refused.err) == (1, True)
            assert failure(agent.call, "api.call").code == "secret_unavailable"
            assert "Stop it" in reach("keys", "accept", "secrets.key", "-c", site.config_path).err
            assert path.exists() == bool(replacement)
            site.stop()
            site.start()
        assert ("cannot be used" in site.log(), site.doctor()["secrets.key"]["ok"]) == (True, False)
        kept.replace(path)
        agent.call("api.call")
    assert keys(service) == ["under-the-old"]


def test_after_the_key_is_replaced_doctor_names_each_stored_secret_until_it_is_set_again(using, service):
    with using({"stored": True}) as site, site.client() as agent:
        site.reach("secrets", "set", "key", who="operator", stdin=b"under-the-old")
        agent.call("api.call")
        site.stop()
        (site.folder / "state/secrets.key").unlink()
        assert reach("keys", "accept", "secrets.key", "-c", site.config_path).returncode == 0
        site.start()
        assert failure(agent.call, "api.call").code == "secret_unavailable"
        assert "sealed to" in json.dumps(site.doctor())
        site.reach("secrets", "set", "key", who="operator", stdin=b"under-the-new")
        agent.call("api.call")
        assert "sealed to" not in json.dumps(site.doctor())
    assert keys(service) == ["under-the-old", "under-the-new"]


@pytest.fixture
def oauth(using):
    def make(expires_in=3600, **grant):
        source = {"oauth2": {"url": server.url, "client_id": "the client", **(grant or {"client_secret": "password"})}}
        site = using(source, password={"env": "PASSWORD"}, refresh={"stored": True})
        site.env = {"PASSWORD": "pass:word"}
        return site, TokenServer(server, expires_in)

    with upstream() as server:
        yield make


def test_many_calls_share_one_refresh_and_a_refused_token_is_replaced(oauth, service):
    site, issuer = oauth(client_secret="password", scopes=["read", "write"])
    issuer.may_answer.clear()
    with site, site.client() as agent, ThreadPoolExecutor(20) as threads:
        calls = [threads.submit(agent.call, "api.call") for _ in range(20)]
        until(lambda: len(agent.tasks(state="running")) == 20)
        issuer.may_answer.set()
        assert {call.result().state for call in calls} == {"succeeded"}
        (asked,) = issuer.server.seen
        assert asked.body == b"grant_type=client_credentials&scope=read+write"
        assert base64.b64decode(asked.headers["Authorization"].split()[1]) == b"the+client:pass%3Aword"

        service.answers((401, "access-1 has expired"), (200, "access-2 is good"))
        assert agent.call("api.call").result["body"] == "[secret] is good"
        assert keys(service) == ["access-1", "access-2"]
    assert b"access-" not in everything_stored(site)


def test_a_token_in_use_is_refreshed_before_it_expires_and_a_rotated_grant_survives_a_restart(oauth, service):
    site, issuer = oauth("4", refresh_token="refresh")
    reach("secrets", "set", "refresh", "-c", site.config_path, stdin=b"refresh-0")
    with site, site.client() as agent:
        agent.call("api.call")
        issuer.expires_in = 3600
        until(lambda: issuer.count == 2)
    assert keys(service) == ["access-1"]
    service.answers((401, ""), (200, ""))
    with site, site.client() as agent:
        agent.call("api.call")
    assert keys(service) == ["access-2", "access-3"]
    assert b"refresh-" not in everything_stored(site)


def test_a_stored_access_token_is_not_used_once_the_client_has_changed(oauth, service):
    site, _ = oauth()
    for password in ("first-client", "first-client", "second-client"):
        site.env = {"PASSWORD": password}
        with site, site.client() as agent:
            agent.call("api.call")
    assert keys(service) == ["access-1", "access-1", "access-2"]


def test_an_access_token_is_removed_from_a_hooks_report_after_a_restart(oauth, service):
    site, _ = oauth()
    body = {"report_to": "${hook:url}", "token": "${hook:token}"}
    api = site.config["adapters"]["http"]["api"] | {
        "actions": {"api.call": ACTIONS["api.call"] | {"body": body, "hook_s": 600}}
    }
    site.configure(http={"listen": site.url.removeprefix("http://")}, adapters={"http": {"api": api}})
    with site, site.client() as agent:
        task = agent.call("api.call", wait=False)
        until(lambda: agent.task(task.id).error)
    with site, site.client() as agent:
        hook, report = service.seen[0].json, {"state": "succeeded", "result": {"echo": "access-1"}}
        httpx2.post(hook["report_to"], json=report, headers={"Authorization": f"Bearer {hook['token']}"})
        assert agent.wait(task.id).result == {"echo": "[secret]"}


@pytest.mark.parametrize(
    ("answer", "said"),
    [(None, "invalid_grant: [secret] is spent"), ((200, {}), "no access_token"), ((200, "<html>"), "no access_token")],
)
def test_a_refresh_that_fails_is_an_error_and_nothing_is_sent(oauth, service, answer, said):
    site, issuer = oauth(refresh_token="refresh")
    reach("secrets", "set", "refresh", "-c", site.config_path, stdin=b"refresh-9")
    if answer:
        issuer.server.answers(answer)
    with site, site.client() as agent:
        error = failure(agent.call, "api.call")
    assert (type(error), error.code, said in error.message, service.seen) == (TaskFailed, "credential_failed", True, [])
    assert "cannot be refreshed" in site.log()
    assert b"refresh-9" not in everything_stored(site)


def test_the_doctor_names_a_secret_that_cannot_be_had(using):
    site = using({"stored": True}, other={"file": "none"})
    faults = {
        check["subject"]: check["detail"]
        for check in json.loads(reach("doctor", "--json", "-c", site.config_path).out)
        if not check["ok"]
    }
    assert ("reach secrets set key" in faults["secret key"], "No such file" in faults["secret other"]) == (True, True)
