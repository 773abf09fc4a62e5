"""Whoever issues a token counts as a requester of all that is asked with it."""

import json

import pytest

from reachd._tokens import digest_of, new_secret
from tests.support.console import ConsoleClient, link
from tests.support.counter import effects
from tests.support.installation import failure, rule
from tests.support.waiting import until

pytestmark = pytest.mark.heavy
ISSUE = rule("issue", ["tokens.create"], roles=["operator"])


def asking(count=1):
    return rule("ask", ["count.add"], "approve", approvers={"roles": ["operator"], "count": count})


def issued(site, token, principal):
    secret = new_secret()
    with site.client(token=token) as issuer:
        issuer.call("tokens.create", args={"principal": principal, "digest": digest_of(secret)})
    return secret


def ask(site, token):
    with site.client(token=token) as agent:
        return failure(agent.call, "count.add", "a").task_id


def approve(site, token, task_id):
    with site.client(token=token) as approver:
        return approver.call("approvals.approve", args={"task_id": task_id}).result


def test_the_issuer_of_a_token_cannot_decide_on_what_is_asked_with_it(counting, tmp_path):
    site = counting([asking()], serve_http=True)
    site.add_principal("second", "operator")
    with site:
        made = site.reach("tokens", "create", "agent", who="operator")
        assert "(operator) counts as a requester" in made.err
        task_id = ask(site, made.out.strip())
        assert "their own request" in site.reach("approve", task_id, who="operator").err
        with ConsoleClient(site, "operator") as console_client:
            console_client.do("approve", task_id=task_id)
        assert site.sql("SELECT state FROM tasks WHERE id = ?", task_id) == [("awaiting_approval",)]
        assert site.sql("SELECT error_code FROM tasks WHERE action = 'approvals.approve'") == [("not_an_approver",)] * 2
        recorded = site.sql("SELECT event, detail FROM audit ORDER BY seq")
        assert [(event, json.loads(detail)["issued_by"]) for event, detail in recorded if "issued_by" in detail] == [
            ("token.created", ["operator"]),
            ("task.awaiting_approval", ["operator"]),
        ]
        assert approve(site, site.token("second"), task_id)["state"] == "queued"
        assert approve(site, site.token("operator"), ask(site, site.token("agent")))["state"] == "queued"
        until(lambda: len(effects(tmp_path)) == 2)


def test_issuers_count_through_a_chain_and_behind_approvers(counting):
    site = counting([asking(count=2), ISSUE], serve_http=True)
    site.add_principal("second", "operator")
    with site:
        operator = site.token("operator")
        as_second = issued(site, operator, "second")
        through_chain = ask(site, issued(site, as_second, "agent"))
        assert "their own request" in failure(approve, site, operator, through_chain).message

        direct = ask(site, issued(site, operator, "agent"))
        assert "their own request" in failure(approve, site, as_second, direct).message
        with ConsoleClient(site) as console_client:
            console_client.get(link(site, token=as_second))
            console_client.do("approve", task_id=direct)
        assert site.sql("SELECT error_code FROM tasks WHERE action = 'approvals.approve'") == [("not_an_approver",)] * 3

        anothers = ask(site, site.token("agent"))
        assert approve(site, operator, anothers)["lacking"] == {"ask": 1}
        assert "needs another person" in failure(approve, site, as_second, anothers).message
        assert approve(site, site.token("second"), anothers)["state"] == "queued"


def test_the_issuer_of_a_token_cannot_answer_its_question(counting):
    with counting([rule("ask", ["person.ask"])], people={"oncall": {"roles": ["operator"]}}) as site:
        token = issued(site, site.token("operator"), "agent")
        with site.client(token=token) as agent, site.client("operator") as operator:
            task = agent.call("person.ask", args={"question": "Ship it?"}, wait=False)
            until(lambda: agent.task(task.id).error)
            assert operator.call("questions.list").result["questions"] == []
            refused = failure(operator.call, "questions.answer", args={"task_id": task.id, "answer": "yes"})
    assert refused.code == "not_found"


def test_the_migration_finds_the_issuers_of_existing_tokens(counting):
    site = counting([ISSUE])
    site.add_principal("second", "operator")
    with site:
        issued(site, issued(site, site.token("operator"), "second"), "agent")
    site.rewind_schema("0002")
    listed = json.loads(site.reach("tokens", "list", "--json", "-c", site.config_path).out)
    assert [(each["principal"], each["issued_by"]) for each in listed if each["issued_by"]] == [
        ("second", ["operator"]),
        ("agent", ["second", "operator"]),
    ]
