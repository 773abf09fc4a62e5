"""Files go in and out of a model's workspace through a shared folder and MCP resources, and never through the model."""

import base64
import json
import os
import threading

import pytest
from mcp.shared.exceptions import MCPError

from reachd import ReachError
from reachd._shared_folder import SharedFolder
from tests.controller.api.conftest import RULES
from tests.support.api_clients import mcp_client, use
from tests.support.installation import failure, rule
from tests.support.waiting import until

BYTES = bytes(range(256)) * 40


@pytest.fixture
def shared(tmp_path):
    """A folder with a file, and with links to a folder and a file beside it."""
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret.txt").write_text("secret")
    (folder := tmp_path / "shared").mkdir()
    (folder / "mine.txt").write_text("mine")
    (folder / "door").symlink_to(outside)
    (folder / "alias.txt").symlink_to(outside / "secret.txt")
    (folder / "dangling").symlink_to(outside / "new.txt")
    return folder


@pytest.fixture(scope="module")
def box(site):
    with site.client() as reach, reach.workspace() as made:
        made.files.write("out/a.bin", BYTES)
        yield made


def everything_in(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def answer(toolbox, tool, /, **arguments):
    result = toolbox.call(tool, arguments)
    return json.loads(result.text) | {"is_error": result.is_error}


async def test_files_go_in_and_come_out_through_the_folder(site, tmp_path):
    large = os.urandom(9 * 1024 * 1024)
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "größe.bin").write_bytes(large)
    async with mcp_client(site, "stdio", folder=tmp_path) as client:
        await use(client, "workspace_create", name="folder")
        assert (await use(client, "folder_list"))["entries"] == [{"name": "in", "kind": "folder"}]
        assert (await use(client, "files_upload", workspace="folder", local_path="in"))["result"]["files"] == 1
        await use(client, "workspace_exec", workspace="folder", argv=["cp", "in/größe.bin", "copy.bin"])
        saved = await use(client, "files_download", workspace="folder", path="copy.bin")
        assert saved["result"] == {"local_path": "copy.bin", "files": 1, "size_bytes": len(large)}
        await use(client, "files_download", workspace="folder", path="in", local_path="new/back")
        await use(client, "workspace_close", workspace="folder")
    assert (tmp_path / "copy.bin").read_bytes() == (tmp_path / "new/back/größe.bin").read_bytes() == large
    assert sorted(os.listdir(tmp_path)) == ["copy.bin", "in", "new"]


@pytest.mark.parametrize(
    "name", ["../outside/secret.txt", "{outside}/secret.txt", "door/secret.txt", "door", "alias.txt", "a\0", "x" * 300]
)
def test_nothing_outside_the_folder_is_read(reach, box, shared, name):
    toolbox, name = reach.tools(folder=shared), name.format(outside=shared.with_name("outside"))
    for refused in (
        answer(toolbox, "files_upload", workspace=box.id, local_path=name, path="got"),
        answer(toolbox, "folder_list", local_path=name),
    ):
        assert (refused["is_error"], refused["error"]["code"]) == (True, "bad_file")
    assert not box.files.glob("got")


def test_a_link_in_an_uploaded_folder_brings_nothing_from_outside(reach, box, shared):
    answer(reach.tools(folder=shared), "files_upload", workspace=box.id, local_path=".", path="all")
    assert box.exec(["grep", "-r", "secret", "."]).stdout == ""


@pytest.mark.parametrize("path", ["out", "out/a.bin"])
@pytest.mark.parametrize(
    "name",
    ["../outside/x", "{outside}/x", "door/x", "alias.txt", "dangling", "mine.txt", "mine.txt/x", ".", ".git/hooks/x"],
)
def test_nothing_outside_the_folder_is_written_and_nothing_in_it_is_replaced(reach, box, shared, path, name):
    before, name = everything_in(shared.parent), name.format(outside=shared.with_name("outside"))
    refused = answer(reach.tools(folder=shared), "files_download", workspace=box.id, path=path, local_path=name)
    assert (refused["is_error"], refused["error"]["code"], everything_in(shared.parent)) == (True, "bad_file", before)


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_name_that_is_taken_at_the_last_moment_is_not_replaced(shared, monkeypatch, is_folder):
    folder = SharedFolder(shared)
    monkeypatch.setattr(folder, "require_free", lambda name: None)
    before = everything_in(shared.parent)
    for name in ("mine.txt", "dangling", "door", "door/x"):
        with folder.draft() as draft:
            draft.mkdir() if is_folder else draft.write_text("theirs")
            assert failure(folder.save, draft, name).code == "bad_file"
    assert everything_in(shared.parent) == before


def test_a_downloaded_folder_brings_no_hidden_name(reach, box, tmp_path):
    for name in ("project/a", "project/.git/config", "project/sub/.envrc"):
        box.files.write(name, "")
    saved = reach.tools(folder=tmp_path).call("files_download", {"workspace": box.id, "path": "project"})
    assert [each["path"] for each in json.loads(saved.text)["result"]["skipped"]] == [
        "project/.git",
        "project/sub/.envrc",
    ]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "project", "sub"]


def test_a_download_that_fails_or_is_too_large_leaves_nothing(reach, box, tmp_path, monkeypatch):
    toolbox = reach.tools(folder=tmp_path)
    assert answer(toolbox, "files_download", workspace=box.id, path="missing")["state"] == "failed"
    monkeypatch.setattr("reachd._folder_tools.MAX_DOWNLOAD_BYTES", 1000)
    for path in ("out", "out/a.bin"):
        assert answer(toolbox, "files_download", workspace=box.id, path=path)["error"]["code"] == "too_large"
    assert os.listdir(tmp_path) == []


def test_policy_decides_on_a_transfer_and_may_ask_a_person(site, reach, box, shared):
    toolbox, answers = reach.tools(folder=shared), []
    rules = [
        rule("private", ["files.download"], "deny", args={"path": {"paths": ["out/**"]}}),
        rule("ask", ["files.upload"], "approve", approvers={"roles": ["operator"]}),
    ]
    site.set_rules([*site.starting_rules, *RULES, *rules])
    try:
        assert answer(toolbox, "files_download", workspace=box.id, path="out/a.bin")["state"] == "denied"
        given = {"workspace": box.id, "local_path": "mine.txt", "path": "approved.txt"}
        uploading = threading.Thread(target=lambda: answers.append(answer(toolbox, "files_upload", **given)))
        uploading.start()
        (task,) = until(lambda: reach.tasks(state="awaiting_approval"))
        site.reach("approve", task.id, who="operator")
        uploading.join()
    finally:
        site.set_rules([*site.starting_rules, *RULES])
    assert (answers[0]["state"], box.files.read("approved.txt")) == ("succeeded", b"mine")


def test_without_a_folder_the_model_is_told_how_to_get_one(reach, box, tmp_path):
    assert "--folder" in answer(reach.tools(), "files_upload", workspace=box.id, local_path="a")["error"]["message"]
    with pytest.raises(ReachError, match="not a folder"):
        reach.tools(folder=tmp_path / "missing")


def test_a_folder_that_holds_the_credential_is_not_shared(site):
    refused = site.reach("mcp", "-E", site.folder / "agent.env", "--folder", site.folder.parent)
    assert (refused.returncode, "could read that credential" in refused.err) == (1, True)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_runs_files_and_a_workspaces_files_are_resources_of_their_owner_alone(site, box, mode):
    code = "open('a b#.bin', 'wb').write(bytes(range(256)) * 40); open('t.csv', 'w').write('a,b')"
    async with mcp_client(site, "http", mode=mode) as client, mcp_client(site, "http", user="other") as other:
        ran = await use(client, "sandbox_run", code=code, collect=["*.bin", "*.csv"])
        links = {link.name: link for link in ran["links"]}
        (text,) = (await client.read_resource(links["t.csv"].uri)).contents
        assert (text.text, text.mime_type) == ("a,b", "text/csv")
        (template,) = (await client.list_resource_templates()).resource_templates
        in_workspace = template.uri_template.replace("{+path}", "out/a.bin").format(workspace=box.id)
        (read,) = (await use(client, "files_read", workspace=box.id, path="out/a.bin"))["links"]
        for uri in (links["a b#.bin"].uri, in_workspace, read.uri):
            assert base64.b64decode((await client.read_resource(uri)).contents[0].blob) == BYTES
            with pytest.raises(MCPError):
                await other.read_resource(uri)
        for uri in ("file:///etc/hostname", f"{read.uri}s", f"{in_workspace}s"):
            with pytest.raises(MCPError):
                await client.read_resource(uri)
