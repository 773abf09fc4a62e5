"""What OpenAI and Anthropic refuse a whole request for: some schemas, too many tools, and bad pictures.

`assert_accepted` holds the rules that their error messages state. No hosted model is called.
"""

import base64
import json
import re
import sys

import jsonschema_rs
import pytest

from reachd._images import image_type, size_if_intact
from tests.adapters.mcp.test_mcp_servers import pinned
from tests.support.api_clients import mcp_client, use
from tests.support.installation import NO_SANDBOXES
from tests.support.pictures import gif, jpeg, png, webp
from tests.support.upstream import tool_call

TEXT, LONG_KEY = {"type": "string"}, "k" * 70
SCHEMAS = {
    "either": {
        "type": "object",
        "anyOf": [
            {"properties": {"by": {"const": "id"}, "id": {"type": "integer"}}, "required": ["by", "id"]},
            {"properties": {"by": {"const": "name"}, "name": TEXT}, "required": ["by", "name"]},
        ],
    },
    "odata": {
        "type": "object",
        "properties": {
            "$filter": TEXT,
            "filter": TEXT,
            LONG_KEY: TEXT,
            "tags": {"type": ["array", "null"]},
            "rows": {"type": "array", "items": {"type": "object", "properties": {"@id": TEXT}}},
            "free": {"type": "object"},
        },
        "required": ["$filter"],
    },
    "show": {"type": "object", "properties": {"pictures": {"type": "array"}}},
} | {f"z{number:03}": {"type": "object"} for number in range(130)}
SERVER = """
import json, sys

tools = [{"name": name, "description": "A test.", "inputSchema": it} for name, it in json.loads(sys.argv[1]).items()]
for request in map(json.loads, sys.stdin):
    params = request.get("params", {})
    args = params.get("arguments", {})
    pictures = [{"type": "image", "mimeType": "image/png", "data": data} for data in args.pop("pictures", [])]
    result = {
        "initialize": {
            "protocolVersion": params.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "test", "version": "1"},
        },
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": json.dumps(args)}, *pictures]},
    }.get(request["method"])
    if "id" in request:
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown method."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    server = {"command": sys.executable, "args": ["-c", SERVER, json.dumps(SCHEMAS)], "trusted": True}
    with pinned(tmp_path_factory.mktemp("site"), {"s": server}, profiles=NO_SANDBOXES, serve_http=True) as made:
        yield made


@pytest.fixture(scope="module")
def toolbox(site):
    with site.client() as reach:
        yield reach.tools(["s.*"])


def assert_accepted(schema):
    def check(value):
        if isinstance(value, dict):
            assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in value.get("properties", ()))
            assert "array" not in value.get("type", ()) or isinstance(value.get("items"), dict)
        for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            check(member)

    assert (schema["type"], schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}) == ("object", set())
    assert jsonschema_rs.meta.is_valid(schema)
    check(schema)


def received(result):
    """The arguments that the server was given."""
    assert not result.is_error, result.text
    return json.loads(result.task.result["text"])


def test_every_schema_is_one_that_the_vendors_accept(toolbox):
    for tool in toolbox.definitions("anthropic"):
        assert_accepted(tool["input_schema"])
    for tool in toolbox.definitions("openai"):
        assert_accepted(tool["function"]["parameters"])


def test_branches_become_one_object_and_the_gate_keeps_the_exact_schema(toolbox):
    (tool,) = (tool for tool in toolbox.list() if tool.name == "s_either")
    assert (tool.schema["properties"]["by"], tool.schema["required"]) == ({"enum": ["id", "name"]}, ["by"])
    assert ({"id", "name"} < tool.schema["properties"].keys(), "anyOf" in tool.description) == (True, True)
    assert received(toolbox.call("s_either", {"by": "id", "id": 7})) == {"by": "id", "id": 7}
    assert "invalid_arguments" in toolbox.call("s_either", {"by": "id", "name": "x"}).text


def test_an_alias_reaches_the_service_as_the_real_key_and_free_data_is_untouched(toolbox):
    given = {"filter_2": "a", "filter": "b", "k" * 56: "c", "rows": [{"id": "d"}], "free": {"id": 1}}
    (tool,) = (tool for tool in toolbox.list() if tool.name == "s_odata")
    assert jsonschema_rs.is_valid(tool.schema, given)
    real = {"$filter": "a", "filter": "b", LONG_KEY: "c", "rows": [{"@id": "d"}], "free": {"id": 1}}
    assert received(toolbox.call("s_odata", given)) == received(toolbox.call("s_odata", real)) == real
    assert "twice" in toolbox.call("s_odata", {"filter_2": "a", "$filter": "b"}).text


def test_tools_past_the_limit_are_found_and_called_through_two_others(toolbox):
    def ask(name, /, **arguments):
        return json.loads(toolbox.execute(tool_call(name, arguments))["content"])

    names = [tool["name"] for tool in toolbox.definitions("openai-responses")]
    assert (len(names), len(toolbox.definitions("openai")), len(toolbox.definitions("anthropic"))) == (128, 128, 128)
    assert len(toolbox.list()) == 136
    assert ({"task_wait", "reach_find_tools", "reach_call_tool"} < set(names), "s_z129" in names) == (True, False)
    assert [tool["name"] for tool in ask("reach_find_tools", query="z129")["tools"]] == ["s_z129"]
    page = ask("reach_find_tools", query="")
    assert (len(page["tools"]), page["total"], page["next_offset"]) == (5, 136, 5)
    assert ask("reach_call_tool", name="s_z129", arguments="{}")["state"] == "succeeded"
    assert ask("reach_call_tool", name="actions_search", arguments="{}")["error"]["code"] == "unknown_action"


@pytest.mark.parametrize("options", [{}, {"action": "*"}])
async def test_an_mcp_client_gets_no_more_than_the_limit_and_can_call_the_rest(site, options):
    async with mcp_client(site, "http", **options) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert (len(tools), "s_z129" in tools, "s_z129" in tools["reach_find_tools"].description) == (128, False, True)
        assert (await use(client, "reach_call_tool", name="s_z129", arguments="{}"))["state"] == "succeeded"
        for tool in tools.values():
            assert_accepted(tool.input_schema)


def test_a_cut_or_oversized_picture_is_left_out_and_the_model_is_told(toolbox):
    pictures = [png(8000, 1), png()[:-5], jpeg()[:-2], png(1, 8001), gif(8001, 1), webp()]
    result = toolbox.call("s_show", {"pictures": [base64.b64encode(each).decode() for each in pictures]})
    assert [base64.b64decode(image.base64) for image in result.images] == [pictures[0], pictures[-1]]
    assert json.loads(result.text)["pictures_left_out"] == ["2 cut short or damaged", "2 over 8000 pixels wide or high"]


@pytest.mark.parametrize("make", [png, jpeg, gif, webp])
def test_a_picture_is_measured_and_no_part_of_it_passes_for_the_whole(make):
    whole = make(300, 200)
    assert size_if_intact(whole, image_type(whole)) == (300, 200)
    assert not any(size_if_intact(whole[:length], image_type(whole)) for length in range(len(whole)))
