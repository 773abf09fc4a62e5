"""`ReachAgent` and the examples, with a scripted model."""

import os
import subprocess
import sys

import httpx2
import pytest

from reachd import AgentRun, ReachAgent
from reachd_cli.connection import read_env_file
from tests.support.counter import effects, release
from tests.support.helpdesk import EXAMPLE, helpdesk
from tests.support.installation import NO_SANDBOXES, ROOT
from tests.support.upstream import scripted_model, tool_call, tool_results, upstream


def agent(reach, model, **limits):
    return ReachAgent(reach, "scripted", base_url=model.url, api_key="sk-model-key", actions=["count.*"], **limits)


def test_it_corrects_a_mistake_pauses_and_resumes_from_any_copy_without_a_second_effect(site, reach):
    def script(messages):
        add = [tool_call("count_add", {"key": f"resumed-{amount}", "amount": amount}) for amount in (1, 9, 2)]
        return {0: [tool_call("count_add", '{"amount": ')], 1: add}.get(len(tool_results(messages)), "All done.")

    with scripted_model(script) as model:
        run = agent(reach, model).run("Count.")
        assert (run.status, agent(reach, model).resume(run).status, len(model.seen)) == ("paused", "paused", 2)
        assert [key for key in effects(site.folder) if "resumed" in key] == ["resumed-1"]
        saved = run.to_json()
        site.reach("approve", run.task_id, who="operator")
        for _ in range(2):
            run = agent(reach, model).resume(AgentRun.from_json(saved))
            assert (run.status, run.text, run.steps) == ("done", "All done.", 3)
    assert [each["state"] for each in tool_results(run.messages)] == ["denied", "succeeded", "succeeded", "succeeded"]
    assert [key for key in effects(site.folder) if "resumed" in key] == ["resumed-1", "resumed-9", "resumed-2"]
    assert (model.seen[0].path, model.seen[0].headers["Authorization"]) == ("/chat/completions", "Bearer sk-model-key")
    assert reach.task(tool_results(run.messages)[1]["task_id"]).job == run.id


@pytest.mark.parametrize(
    ("args", "limits", "status", "steps"),
    [({}, {"max_steps": 4}, "step_limit", 4), ({"fail": "mistake"}, {"max_failures": 3}, "failure_limit", 3)],
)
def test_a_model_that_never_stops_is_stopped(reach, args, limits, status, steps):
    with scripted_model(lambda messages: [tool_call("count_set", args)]) as model:
        run = agent(reach, model, **limits).run("Go.")
    assert (run.status, run.steps, len(tool_results(run.messages))) == (status, steps, steps)


def test_scripts_that_fail_do_not_count_as_failed_calls(reach):
    with scripted_model(lambda messages: [tool_call("sandbox_run", {"code": "1 / 0"})]) as model:
        run = ReachAgent(reach, "scripted", base_url=model.url, max_steps=3, max_failures=2).run("Go.")
    assert run.status == "step_limit"
    assert all("failed" in each["advice"] for each in tool_results(run.messages))


def test_the_time_limit_holds_for_a_slow_tool_and_a_silent_model(site, reach):
    with scripted_model(
        lambda messages: "Done." if tool_results(messages) else [tool_call("count_set", {"hold": "slow"})]
    ) as model:
        run = agent(reach, model, time_limit_s=3).run("Go.")
        assert (run.status, reach.task(run.task_id).state) == ("time_limit", "running")
        release(site.folder, "slow")
        assert agent(reach, model).resume(run).status == "done"
        model.answer = lambda seen: model.ending.wait(60) and None
        assert agent(reach, model, time_limit_s=0.5).run("Go.").status == "time_limit"


@pytest.mark.parametrize(
    ("answer", "said", "times"),
    [
        ((401, {"error": "sk-model-key is wrong"}), "[secret] is wrong", 1),
        ((429, "", {"Retry-After": "0"}), "429", 3),
        ((200, {"choices": [{"finish_reason": "length", "message": {"content": "Half a sen"}}]}), "cut short", 1),
        ((200, {"choices": [{"message": {"content": None}}]}), "said nothing", 1),
        ((200, "<html>"), "not a chat completion", 1),
        ((200, {"choices": [{"message": {"tool_calls": [7]}}]}), "not a chat completion", 1),
    ],
)
def test_an_endpoint_that_fails_ends_the_run_which_can_go_on_later(reach, answer, said, times):
    with upstream() as model:
        model.answers(answer)
        run = agent(reach, model).run("Go.")
        assert (run.status, said in run.text, len(model.seen)) == ("error", True, times)
        model.answers((200, {"choices": [{"message": {"content": [{"type": "text", "text": "Back."}]}}]}))
        assert agent(reach, model).resume(run).text == "Back."


def example(site, model, *words):
    env = os.environ | read_env_file(site.folder / "agent.env") | {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "k"}
    return subprocess.Popen([sys.executable, *words], env=env, stdout=subprocess.PIPE, text=True)


def at_the_helpdesk(messages):
    match tool_results(messages):
        case []:
            return [tool_call("order_get", {"order": "A-1001"})]
        case [{"result": {"body": {"status": "delayed", "customer": customer, "due": due}}}]:
            return [tool_call("customer_notify", {"customer": customer, "text": f"Your order comes {due}."})]
        case [_, {"state": "succeeded"}]:
            return "The customer has been told."
        case [_, {"state": "rejected", "error": {"message": reason}}]:
            return [tool_call("ticket_create", {"title": reason})]
        case [_, _, {"result": {"body": {"id": number}}}]:
            return f"I opened ticket {number} instead."


def test_the_helpdesk_example_waits_for_a_person_and_takes_another_course_when_rejected(tmp_path):
    def decided(*decision):
        with example(site, model, EXAMPLE / "late_order.py", "scripted") as process:
            task_id = process.stdout.readline().split()[-1]
            assert kept("notices") == []
            site.reach(decision[0], task_id, *decision[1:], who="operator")
            return process.stdout.read(), process.wait()

    def kept(what):
        return httpx2.get(f"{site.helpdesk_url}/{what}", headers={"Authorization": "Bearer example-key"}).json()

    with helpdesk(tmp_path, profiles=NO_SANDBOXES) as site, scripted_model(at_the_helpdesk) as model:
        assert decided("reject", "--reason", "Phone her instead") == ("I opened ticket 1 instead.\n", 0)
        assert "Phone her instead" in kept("tickets")["tickets"][0]["title"]
        assert decided("approve") == ("The customer has been told.\n", 0)
        assert kept("notices") == [{"customer": "c-17", "text": "Your order comes in five days."}]


def test_the_langchain_example_runs_a_script(site):
    def script(messages):
        return (
            tool_results(messages)[0]["result"]["stdout"]
            if tool_results(messages)
            else [tool_call("sandbox_run", {"code": "print(6 * 7)"})]
        )

    with (
        scripted_model(script) as model,
        example(site, model, ROOT / "examples/langchain_agent.py", "scripted", "6 * 7?") as process,
    ):
        assert (process.stdout.read().strip(), process.wait()) == ("42", 0)
    assert model.seen[0].json["tools"][0]["function"]["parameters"]["properties"]["timeout_s"]["maximum"] == 60
