"""The values of `env` reach the script and its approvers, and no store, listing or export."""

import asyncio
import json
import re

import pytest
from ruamel.yaml import YAML

from reachd_controller.base.arguments import canonical
from reachd_controller.base.keys import SECRETS, KeyFile
from reachd_controller.core.env_values import EnvValues
from tests.support.counter import COUNT
from tests.support.embedded import EmbeddedController
from tests.support.installation import Installation, failure, reach, rule
from tests.support.waiting import until

SECRET = "sk-live-Zq81xw"
ENV = {"API_KEY": SECRET}
HIDDEN = {"API_KEY": "[hidden]"}
CHECKS = {"code": "import os; print(os.environ['API_KEY'][::-1])"}
PRINTED = SECRET[::-1] + "\n"
ASKS = rule("ask", ["sandbox.run"], "approve", approvers={"roles": ["operator"]}, args={"timeout_s": {"min": 61}})
RULES = [
    ASKS,
    rule(
        "not-that-key", ["sandbox.run"], "deny", args={"env.API_KEY": {"max_length": 99}, "stdin": {"one_of": ["no"]}}
    ),
    rule("flows", ["deploy", "release"]),
]
WORKFLOWS = {
    "deploy": {
        "description": "Run a script with a key.",
        "input": {"key": {"type": "string"}},
        "steps": [
            {"id": "run", "action": "sandbox.run", "args": CHECKS | {"env": {"API_KEY": {"$from": "input.key"}}}}
        ],
    },
    "release": {
        "description": "Call the other workflow.",
        "input": {"token": {"type": "string"}},
        "steps": [{"id": "inner", "action": "deploy", "args": {"key": {"$from": "input.token"}}}],
    },
}


@pytest.fixture
def site(tmp_path):
    profiles = {"data": False, "node": False}
    with Installation(tmp_path / "site", RULES, profiles=profiles, workflows=WORKFLOWS) as installation:
        yield installation


def everything_shown(site, task_ids):
    commands = [
        *(("tasks", "show", task_id, "--json") for task_id in task_ids),
        ("audit", "requests"),
        ("audit", "export", "--payloads"),
        ("schedules", "--everyone", "--json"),
        ("policy", "suggest", site.policy_path, "agent"),
    ]
    done = [site.reach(*words, who="auditor") for words in commands]
    assert [each.returncode for each in done] == [0] * len(done), [each.err for each in done]
    return "".join(each.out + each.err for each in done)


@pytest.mark.sqlite
def test_a_value_reaches_its_script_and_no_file_listing_or_export(site):
    with site.client() as agent:
        run = CHECKS | {"env": ENV}
        done = agent.for_job("counted").call("sandbox.run", "python", run, request_id="once")
        assert (done.result["stdout"], agent.task(done.id).args["env"]) == (PRINTED, HIDDEN)
        assert agent.for_job("counted").call("sandbox.run", "python", run, request_id="once").id == done.id
        other = run | {"env": {"API_KEY": "other"}}
        assert failure(agent.call, "sandbox.run", "python", other, request_id="once").code == "request_id_reused"

        mistakes = [{"stdin": "no"}, {"env": [f"API_KEY={SECRET}"]}, {"env": f"K={SECRET}"}, {"env": {"K": [SECRET]}}]
        refusals = [failure(agent.call, "sandbox.run", "python", run | each) for each in mistakes]
        for action, args in [
            ("sandbox.rnu", run),
            ("deploy", {"kee": SECRET}),
            ("sandbox.run", CHECKS | {"Env": ENV}),
            ("sandbox.run", CHECKS | {"env": {f"K={SECRET}": ""}}),
            ("schedules.create", {"action": "sandbox.run", "args": json.dumps(run), "every_s": 9}),
            ("sandbox.run", {"code": [{"env": ENV}]}),
            ("tokens.list", {"$encrypted": 1}),
        ]:
            refusals.append(failure(agent.call, action, args=args))
        assert "env.API_KEY is [hidden]" in str(refusals[0])
        assert not any(SECRET in str(each) for each in refusals)

        flow = agent.call("release", args={"token": SECRET})
        assert flow.result["steps"]["inner"]["steps"]["run"]["stdout"] == PRINTED
        with agent.workspace() as workspace:
            assert workspace.exec(["printenv", "API_KEY", "NONE"], env={"NONE": SECRET[::-1], "UNUSED": SECRET}).stdout

        ids = [done.id, flow.id, *(each.task_id for each in refusals)]
        for action, args in (("sandbox.run", run), ("deploy", {"key": SECRET})):
            ids.append(agent.call("schedules.create", args={"action": action, "args": args, "every_s": 1}).id)
        for number in (0, 1):
            fired = until(lambda n=number: agent.call("schedules.list").result["schedules"][n]["last_task_id"])
            assert SECRET[::-1] in json.dumps(agent.wait(fired).result)

    shown = everything_shown(site, ids)
    assert ("API_KEY" in shown, SECRET in shown, set(re.findall(r'"\$encrypted": ("[^"]*")', shown))) == (
        True,
        False,
        {'"[hidden]"'},
    )
    assert reach("backup", site.folder / "backup.db", "-c", site.config_path).returncode == 0
    assert not [path for path in site.folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    assert reach("audit", "verify", "-c", site.config_path).returncode == 0


def test_only_an_approver_sees_the_values_and_they_run_after_a_restart(site):
    with site.client() as agent:
        waiting = agent.call("sandbox.run", "python", CHECKS | {"env": ENV, "timeout_s": 61}, wait=False)
    site.kill()
    site.start()
    assert SECRET in site.reach("approvals", waiting.id, who="operator").out
    seen_by_auditor = site.reach("approvals", waiting.id, who="auditor").out
    assert ("API_KEY" in seen_by_auditor, SECRET in seen_by_auditor) == (True, False)
    with site.client("operator") as operator:
        operator.wait(operator.call("approvals.read", args={"task_id": waiting.id}, wait=False).id)
    assert SECRET not in str(site.sql("SELECT result FROM payloads"))
    assert site.reach("approve", waiting.id, who="operator").returncode == 0
    with site.client() as agent:
        assert agent.wait(waiting.id).result["stdout"] == PRINTED


def test_without_its_key_a_stored_call_is_refused_and_says_why(counting):
    async def scenario(embedded):
        async with embedded.running():
            terms = {"action": "count.add", "target": "a", "args": {"anything": {"env": ENV}}, "every_s": 60}
            await embedded.submit("schedules.create", "controller", terms)
            (embedded.site.folder / "state" / "secrets.key").unlink()
            await embedded.pass_time(61)

    site = counting()
    asyncio.run(scenario(EmbeddedController(site)))
    assert site.sql("SELECT state, error_code FROM tasks WHERE action = 'count.add'") == [
        ("denied", "secret_unavailable")
    ]
    assert "secrets.key is missing" in reach("backup", site.folder / "backup.db", "-c", site.config_path).err
    assert any("secrets.key" in text for (text,) in site.sql("SELECT message FROM payloads WHERE message IS NOT NULL"))


def test_a_schedule_that_was_stored_in_the_clear_is_encrypted_at_the_next_start(counting):
    terms = {"action": "count.noop", "target": "a", "args": {"anything": {"env": ENV}}, "every_s": 60}

    async def create(embedded):
        async with embedded.running():
            await embedded.submit("schedules.create", "controller", terms)

    async def fire(embedded):
        async with embedded.running():
            await embedded.pass_time(61)
            ((task_id,),) = site.sql("SELECT last_task_id FROM schedules")
            return await embedded.core.queries.wait_for_end(task_id, 30)

    site = counting()
    asyncio.run(create(EmbeddedController(site)))
    ((spec,),) = site.sql("SELECT spec FROM schedules")
    site.sql("UPDATE schedules SET spec = ?", canonical(json.loads(spec) | terms))
    assert SECRET in asyncio.run(fire(EmbeddedController(site))).payload.result
    assert SECRET not in site.sql("SELECT spec FROM schedules")[0][0]


def test_a_stolen_ciphertext_is_not_decrypted_for_the_thief(tmp_path):
    values = EnvValues(KeyFile(SECRETS, tmp_path / SECRETS, may_create=True), {})
    stolen = json.loads(values.encrypt("sandbox.run", canonical({"env": ENV})))["env"]["API_KEY"]
    for args in ({"env": {"K": stolen}}, {"env": stolen}, {"action": "x", "args": {"stdin": [stolen]}}):
        assert values.decrypt(values.encrypt("schedules.create", canonical(args))) == canonical(args)


def test_a_triggers_reference_stays_readable_and_an_ordinary_argument_stays_visible(tmp_path):
    values = EnvValues(KeyFile(SECRETS, tmp_path / SECRETS, may_create=True), {})
    trigger = canonical({"action": "sandbox.run", "args": {"env": {"LEVEL": {"$from": "event.value"}}}})
    assert values.encrypt("triggers.create", trigger) == trigger
    assert values.hide("app.deploy", {"env": "production"}) == {"env": "production"}


def test_replay_does_not_judge_by_a_hidden_value_and_suggest_copies_no_free_text(counting, tmp_path):
    with counting() as site, site.client() as agent:
        agent.call("count.noop", "a", {"key": "Dear Ann", "anything": {"env": ENV}, "fail": "before", "times": 0})
        suggested = site.reach("policy", "suggest", site.policy_path, "agent", who="auditor").out
        (narrowed,) = YAML(typ="safe").load(suggested)["rules"]
        assert (narrowed["args"]["key"], narrowed["args"]["fail"]) == ({"max_length": 8}, {"one_of": ["before"]})

        bounded = COUNT | {"args": {"anything.env.API_KEY": {"one_of": [SECRET]}}}
        (tmp_path / "new.yaml").write_text(json.dumps({"rules": [*site.starting_rules, bounded]}))
        replayed = json.loads(site.reach("policy", "replay", tmp_path / "new.yaml", "--json", who="auditor").out)
        assert (replayed["changed"], replayed["erased"]) == (0, 1)
