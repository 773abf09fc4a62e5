"""What a model sees of the demo: a short list of tools, no needless target, whole files, and errors marked as such."""

import json
from types import SimpleNamespace

import jsonschema_rs
import pytest

from reachd import Client
from reachd_cli.connection import read_env_file
from reachd_cli.demo import controller_process, write_demo
from tests.controller.api.conftest import RULES
from tests.support.api_clients import mcp_client, use
from tests.support.installation import Installation, failure, rule
from tests.support.ports import free_port
from tests.support.waiting import until

MAX_LIST_CHARACTERS = 16_000


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo(folder, free_port())
    env = read_env_file(folder / "agent.env")
    with controller_process(folder / "reach.yaml"), Client(env["REACH_ADDRESS"], token=env["REACH_TOKEN"]) as reach:
        until(lambda: "rover.drive" in {action.name for action in reach.actions()})
        yield SimpleNamespace(folder=folder, reach=reach)


def answer(toolbox, tool, /, **arguments):
    result = toolbox.call(tool, arguments)
    return json.loads(result.text) | {"is_error": result.is_error}


@pytest.mark.parametrize("shares_a_folder", [False, True])
async def test_the_demos_list_is_short_and_names_every_other_tool(demo, tmp_path, shares_a_folder):
    options = {"folder": tmp_path} if shares_a_folder else {}
    async with mcp_client(demo, "stdio", **options) as client:
        listing = await client.list_tools()
        assert len(listing.model_dump_json(by_alias=True, exclude_none=True)) < MAX_LIST_CHARACTERS
        tools, toolbox = {tool.name: tool for tool in listing.tools}, demo.reach.tools(**options)
        assert list(tools) == [tool["name"] for tool in toolbox.definitions("anthropic")]
        assert {"sandbox_run", "files_read", "sql_query", "rover_drive", "device_stop"} < tools.keys()
        for tool in toolbox.list():
            assert tool.name in tools or tool.name in tools["reach_find_tools"].description.split()
            (found,) = (await use(client, "reach_find_tools", query=tool.name))["tools"]
            assert (found["description"], found["schema"]) == (tool.description, tool.schema)
        assert (await use(client, "reach_call_tool", name="schedules_list", arguments="{}"))["state"] == "succeeded"


async def test_a_tool_says_whether_it_reads_adds_or_destroys(site):
    async with mcp_client(site, "http", action="*") as client:
        hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
    for names, expected in (
        ("files_read files_list files_stat files_glob files_search processes_logs task_wait", (True, False)),
        ("files_mkdir files_append workspace_create sandbox_run", (False, False)),
        ("files_delete files_write files_move workspace_exec workspace_close processes_kill", (False, True)),
    ):
        assert {(hints[name].read_only_hint, hints[name].destructive_hint) for name in names.split()} == {expected}


def test_the_tool_that_can_call_any_other_is_destructive(demo):
    (call,) = (tool for tool in demo.reach.tools().offered() if tool.name == "reach_call_tool")
    assert (call.read_only, call.destructive) == (False, True)


def test_a_call_with_a_target_or_a_rare_argument_still_fits_the_list_and_runs(reach):
    toolbox = reach.tools()
    schemas = {tool.name: tool.schema for tool in toolbox.offered()}
    with reach.workspace() as box:
        assert "target" not in schemas["workspace_exec"]["properties"]
        given = {"target": "python", "workspace": box.id, "argv": ["cat"], "stdin": {"base64": "aGk="}}
        assert jsonschema_rs.is_valid(schemas["workspace_exec"], given)
        assert answer(toolbox, "workspace_exec", **given)["result"]["stdout"] == "hi"


@pytest.mark.heavy
def test_a_description_says_what_the_sandbox_has_and_where_it_may_connect(site, reach):
    def described(client):
        (tool,) = (tool for tool in client.tools().offered() if tool.name == "workspace_create")
        return tool.description, tool.schema["properties"]

    description, properties = described(reach)
    assert "seaborn, openpyxl and IPython. 1024 MB RAM, 256 MB disk." in properties["target"]["description"]
    assert ("no network" in description, "network" in properties) == (True, False)
    connecting = [rule("out", ["network.connect"], args={"host": {"hosts": ["packages.example.org"]}})]
    profiles = {"python": {"warm": 0, "description": ""}, "data": False, "node": False}
    with (
        Installation(site.folder.with_name("connecting"), connecting, profiles=profiles) as other,
        other.client() as it,
    ):
        description, properties = described(it)
    assert ("packages.example.org" in description, "network" in properties) == (True, True)
    assert "Runs python, bash, with collections, datetime" in description


def test_the_workspace_implies_the_target_and_policy_decides_on_that_target(site, reach):
    toolbox, other = reach.tools(), reach.as_user("someone-else")
    with reach.workspace("data", name="implied"):
        written = toolbox.call("files_write", {"workspace": "implied", "path": "a", "content": "x" * 300_000})
        assert (written.task.state, written.task.target) == ("succeeded", "data")
        unknown = other.tools().call("files_list", {"workspace": "implied"})
        assert unknown.task.error.code == "no_such_workspace"
    assert answer(toolbox, "files_list", workspace="implied")["error"]["code"] == "workspace_closed"
    with reach.workspace("python", name="implied"):
        assert reach.call("files.list", args={"workspace": "implied"}).target == "python"
        site.set_rules([*site.starting_rules, *RULES, rule("not-there", ["files.list"], "deny", targets=["python"])])
        try:
            assert failure(reach.call, "files.list", args={"workspace": "implied"}).code == "policy_denied"
            assert answer(toolbox, "files_list", workspace="nowhere")["error"]["code"] == "no_such_workspace"
        finally:
            site.set_rules([*site.starting_rules, *RULES])


@pytest.mark.parametrize("reference", [None, 7, "", "\0", "\ud800", "x" * 5000, ["a"]], ids=lambda it: ascii(it)[:9])
def test_a_workspace_that_cannot_be_one_is_refused_as_an_argument(reach, reference):
    assert answer(reach.tools(), "files_list", workspace=reference)["error"]["code"] == "invalid_arguments"


def test_a_source_file_of_400_lines_and_a_folder_of_100_files_come_back_whole(reach):
    source = "".join(f'    print("[... {line:03} more ...]", "{"é" * 84}")\n' for line in range(400))
    toolbox = reach.tools()
    with reach.workspace() as box:
        box.files.write("long.py", source)
        read = answer(toolbox, "files_read", workspace=box.id, path="long.py")
        assert (len(source), read["result"]["content"], "advice" in read) == (400 * 120, source, False)
        box.files.write("long.py", source * 2)
        assert "task_result" in answer(toolbox, "files_read", workspace=box.id, path="long.py")["advice"]
        box.run("for number in range(99): open(f'{number}.txt', 'w')")
        assert len(answer(toolbox, "files_list", workspace=box.id)["result"]["entries"]) == 100


def test_an_operators_limit_on_summaries_holds_for_a_file_too(site, reach):
    site.configure(actions={"files.*": {"summary": {"characters": 500}}})
    try:
        with reach.workspace() as box:
            box.files.write("a", "x" * 1000)
            assert len(answer(reach.tools(), "files_read", workspace=box.id, path="a")["result"]["content"]) < 500
    finally:
        site.configure(actions={})


def test_code_that_fails_is_an_error_however_it_is_run_or_awaited(reach):
    toolbox = reach.tools()
    with reach.workspace() as box:
        raised = answer(toolbox, "workspace_eval", workspace=box.id, code="x = 1\n1 / 0")
        assert (raised["is_error"], raised["result"]["error"]["type"]) == (True, "ZeroDivisionError")
        assert answer(reach.tools(["sql.*"]), "task_wait", task_id=raised["task_id"])["is_error"]
        assert not answer(toolbox, "workspace_eval", workspace=box.id, code="x")["is_error"]
        assert answer(toolbox, "workspace_eval", workspace=box.id, code="while x: pass", timeout_s=0.1)["is_error"]
        assert answer(toolbox, "workspace_exec", workspace=box.id, argv=["false"])["is_error"]
    assert [answer(toolbox, "sandbox_run", code=code)["is_error"] for code in ("1 / 0", "1")] == [True, False]
