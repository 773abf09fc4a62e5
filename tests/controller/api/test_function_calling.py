"""Tool definitions and tool calls, in each vendor's form."""

import json
from dataclasses import replace
from unittest import mock

import anthropic.types
import jsonschema_rs
import openai.types.chat
import openai.types.responses
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from reachd import Action, Client, Denied, Grant
from reachd._client_protocol import ClientProtocol
from reachd._retries import ConnectionState
from reachd._tool_lists import offered
from reachd._tool_protocol import ToolProtocol
from reachd._tool_schemas import build_tools
from reachd._values import ToolHints
from reachd_controller.policy.constraint import Constraint
from tests.support.counter import release
from tests.support.pictures import png
from tests.support.upstream import tool_call

PICTURE = f"open('a.png', 'wb').write({png()!r}); print(42)"


def catalog_entry(name="a.b", target="t", properties=None, *bounds, waits=False):
    grants = [
        Grant(rule="r", needs_approval=waits, bounds=each, rate=None, priority="normal") for each in bounds or [{}]
    ]
    facts = {
        "description": "Do.",
        "target_description": "",
        "labels": {},
        "risk": "low",
        "idempotent": False,
        "expected_s": 1,
    }
    schema = {"type": "object", "properties": properties or {}, "additionalProperties": False}
    return Action(name=name, target=target, schema=schema, example={}, grants=grants, **facts)


NUMBERS = st.integers(-3, 3)
BOUNDS = st.fixed_dictionaries(
    {}, optional={"min": st.integers(-3, 0), "max": st.integers(0, 3), "one_of": st.lists(NUMBERS, min_size=1)}
).filter(bool)


@given(st.lists(st.lists(BOUNDS, min_size=1, max_size=3), min_size=1, max_size=3), NUMBERS, NUMBERS)
def test_a_schema_admits_all_that_a_rule_grants_and_for_one_rule_no_more(by_target, default, value):
    number = {"n": {"type": "integer", "default": default}}
    entries = [
        catalog_entry("a.b", f"t{index}", number, *({"n": it} for it in bounds))
        for index, bounds in enumerate(by_target)
    ]
    (tool,) = build_tools(entries, [])
    every = [Constraint.model_validate(bound) for bounds in by_target for bound in bounds]
    for args, meant in (({"n": value}, value), ({}, default)):
        admitted, granted = (
            jsonschema_rs.is_valid(tool.schema, {"target": "t0"} | args),
            any(it.test(meant) for it in every),
        )
        assert admitted >= granted
        assert admitted == granted or len(every) > 1


def test_names_fit_every_vendor_and_never_collide():
    names = [
        tool.name
        for tool in build_tools(
            [catalog_entry(name) for name in ("a.b", "a_b", "task.wait", "x" * 200, "c:d")], ["task_wait"]
        )
    ]
    assert (len(set(names)), names[-1], "task_wait" in names) == (5, "c_d", False)
    assert all(len(name) <= 64 and name.replace("_", "").isalnum() for name in names)


def test_a_stop_keeps_its_place_among_too_many_tools():
    stop = replace(catalog_entry("z.stop"), tool=ToolHints(listing="first"))
    tools = build_tools([*(catalog_entry(f"a{number}.b") for number in range(900)), stop], [])
    *listed, find, _ = offered(tools, were_chosen=False)
    assert (len(listed), listed[-1].name) == (126, "z_stop")
    assert (len(find.description) < 1024, find.description.endswith("and others")) == (True, True)


def test_a_tool_gets_as_much_of_its_actions_documentation_as_fits():
    details = f"At most 5 rows.\n\nThe exceptions are:\n\n- {'long ' * 300}\n\nThis comes too late."
    (tool,) = build_tools([replace(catalog_entry(), returns="The `rows`.", details=details)], [])
    assert tool.description == "Do.\n\nResult: The `rows`.\n\nAt most 5 rows."


def test_a_limit_from_the_reference_reaches_the_model_and_the_command_line(site, reach):
    limit = "`args` and `env` together may be 120 KiB"
    assert limit in reach.tools(["sandbox.run"]).definitions("anthropic")[0]["description"]
    assert site.reach("actions", "sandbox.run").out.count(limit) == 1


def test_what_a_schema_cannot_say_is_said_in_words():
    paths = {"path": {"paths": ["out/**"]}}
    (tool,) = build_tools(
        [catalog_entry("a.b", "t1", {"target": {}}, paths), catalog_entry("a.b", "t2", {"target": {}}, waits=True)], []
    )
    assert tool.description == 'Do. Allowed on t1 with {"path": {"paths": ["out/**"]}}. Waits for approval on t2.'
    assert tool.schema["required"] == ["on_target"]


def test_each_vendors_own_types_take_the_definitions_the_calls_and_the_answers(reach):
    toolbox, args = reach.tools(), {"code": PICTURE, "collect": ["*.png"]}
    chat, responses = openai.types.chat, openai.types.responses
    forms = {
        "openai": (
            chat.ChatCompletionFunctionToolParam,
            chat.ChatCompletionMessageFunctionToolCall(**tool_call("sandbox_run", args, "c1")),
            chat.ChatCompletionToolMessageParam,
        ),
        "openai-responses": (
            responses.FunctionToolParam,
            responses.ResponseFunctionToolCall(
                type="function_call", call_id="c1", name="sandbox_run", arguments=json.dumps(args)
            ),
            responses.response_input_param.FunctionCallOutput,
        ),
        "anthropic": (
            anthropic.types.ToolParam,
            anthropic.types.ToolUseBlock(type="tool_use", id="c1", name="sandbox_run", input=args),
            anthropic.types.ToolResultBlockParam,
        ),
    }
    for form, (definition, call, answer) in forms.items():
        definitions = toolbox.definitions(form)
        assert TypeAdapter(list[definition]).validate_python(definitions) == definitions
        tool_message = toolbox.execute(call)
        assert TypeAdapter(answer).validate_python(tool_message).keys() == tool_message.keys()
        assert ("c1" in tool_message.values(), "42" in str(tool_message), "image/png" in str(tool_message)) == (
            True,
            True,
            form != "openai",
        )
        assert ("pictures_left_out" in str(tool_message)) == (form == "openai")
    for tool in toolbox.list():
        assert not tool.schema.keys() & {"anyOf", "oneOf", "allOf"}
        assert jsonschema_rs.meta.is_valid(tool.schema)


@pytest.mark.parametrize(
    ("name", "arguments", "code"),
    [
        ("count_set", '{"key": "a"', "invalid_arguments"),
        ("count_set", "```json\n{}\n```", "invalid_arguments"),
        ("count_set", '{"key": "a", "key": "b"}', "invalid_arguments"),
        ("count_set", '{"amount": NaN}', "invalid_arguments"),
        ("count_set", '{"key": "\\ud800"}', "invalid_arguments"),
        ("count_set", '"{}"', "invalid_arguments"),
        ("count_set", "[" * 100_000, "invalid_arguments"),
        ("count_set", '{"target": 7}', "invalid_arguments"),
        ("task_wait", "{}", "invalid_arguments"),
        ("task_wait", '{"task_id": "x", "timeout_s": 1e9}', "invalid_arguments"),
        ("task_result", '{"task_id": "x", "offset": "1"}', "invalid_arguments"),
        ("task_cancel", '{"task_id": "x"}', "not_found"),
        ("sandbox_run", '{"code": "1"}', "unknown_action"),
        ("sandbox.run", '{"code": "1"}', "unknown_action"),
        (None, None, "unknown_action"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_models_mistake_is_an_answer_and_never_an_exception(reach, name, arguments, code):
    result = reach.tools(["count.*"]).call(name, arguments)
    assert (result.is_error, json.loads(result.text)["error"]["code"]) == (True, code)
    assert ("Nothing ran" in result.text) != str(name).startswith("task_")


async def test_slow_work_gives_a_task_id_to_wait_on_or_cancel(site):
    async with site.async_client() as reach:
        toolbox = reach.tools(wait_s=0.05)
        slow, endless = [await toolbox.call("count_noop", {"target": "a", "hold": name}) for name in ("slow", "never")]
        assert (slow.is_error, json.loads(slow.text)["state"]) == (False, "running")
        release(site.folder, "slow")
        assert (await toolbox.call("task_wait", {"task_id": slow.task.id, "timeout_s": 30})).task.state == "succeeded"
        assert (await toolbox.call("task_cancel", {"task_id": endless.task.id})).task.state == "cancelled"


def test_motion_is_not_sent_long_after_it_was_asked_for():
    protocol = ToolProtocol(ClientProtocol(ConnectionState(["nowhere"], 30)))
    with mock.patch("reachd._client_protocol.Retrier") as retrier:
        next(protocol.call("rover_drive", '{"speed": 0.1, "for_s": 1}', None))
    assert retrier.call_args.kwargs["max_s"] == 2


def test_a_bad_token_is_the_programs_to_handle(site):
    with Client(site.address, token="reach_wrong") as anonymous, pytest.raises(Denied):
        anonymous.tools().call("count_set")
