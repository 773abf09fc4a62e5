"""A mask holds on every path out of a sandbox, and never alters a file."""

import json

import pytest

from reachd import Output, TaskFailed
from reachd_controller.app import doctor
from reachd_controller.app.features import loader
from reachd_controller.base.errors import SetupError
from reachd_controller.config.guards import Mask
from reachd_controller.results.masking import Masker
from tests.support.engines import IMAGE
from tests.support.installation import NO_SANDBOXES, Installation, failure, rule

pytestmark = pytest.mark.heavy
MASK = {"detect": ["email", "card"], "fields": ["salary"]}
PRINT = "printf 'ann@%s.com\\n' example"  # The address is in no argument, so the store has no reason to hold it.
NOTE = {"code": f"{PRINT} > note", "language": "bash", "collect": ["note"]}
FLOW = {"description": "Run.", "steps": [{"id": "s", "action": "sandbox.run", "target": "python", "args": NOTE}]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Installation(
        tmp_path_factory.mktemp("masks"),
        profiles=NO_SANDBOXES | {"python": {"output_kb": 2}, "data": {"warm": 0}, "open": {"image": IMAGE, "warm": 0}},
        targets={"*": {"mask": MASK | {"exempt": ["open"]}}},
        workflows={"flow": FLOW},
        routes={"either": {"choices": [{"target": "python"}, {"target": "open"}]}},
        rules=[rule("flow", ["flow"]), rule("open", ["sandbox.run"], targets=["open", "either"])],
    ) as site:
        yield site


@pytest.fixture(scope="module")
def agent(site):
    with site.client() as agent:
        yield agent


@pytest.fixture(scope="module")
def box(agent):
    with agent.workspace() as box:
        box.exec(["sh", "-c", f"(echo café; {PRINT}; echo last) > note; gzip -k note"])
        yield box


def assert_withheld(error, code="masked_content"):
    assert (error.code, '`exempt` in targets."*".mask' in error.message) == (code, True)


def test_a_wildcard_masks_a_run_and_its_live_output(agent):
    code, pieces = r"printf '\377ann@exa'; sleep 0.1; echo mple.com", []
    result = agent.run(code, language="bash", on_output=pieces.append)
    assert (result.stdout_bytes, pieces) == (b"\xff[email]\n", [Output("stdout", b"\xff[email]\n")])
    summary = json.loads(agent.task(result.task_id).summary)
    assert (summary["exit_code"], "wall_ms" in summary) == (0, False)


def test_a_collected_file_that_is_withheld_is_never_stored(site, agent):
    code = f"seq 100000 | tee a c > b; {PRINT} >> b; {PRINT} | gzip > d; echo hi > $({PRINT}); echo done"
    with pytest.raises(TaskFailed) as caught:
        agent.run(code, language="bash", collect=["?", "*.com"])
    assert_withheld(caught.value)
    result, numbers = agent.task(caught.value.task_id).result, "".join(f"{n}\n" for n in range(1, 100001))
    assert result["stdout"] == "done\n"
    assert result["files"] == {"a": numbers, "b": "[masked]", "c": numbers, "d": "[masked]"}
    assert not [path for path in site.folder.rglob("*") if path.is_file() and b"ann@example.com" in path.read_bytes()]
    assert agent.run("seq 100000 > a", language="bash", collect=["a"]).files == {"a": numbers.encode()}


def test_no_search_gets_a_value_past_the_mask_in_another_encoding(box):
    assert_withheld(failure(box.files.search, ".", regex=True, encoding="cp037"))


def test_no_tool_gets_a_file_past_the_mask(agent, box, tmp_path):
    saved = agent.tools(folder=tmp_path).call("files_download", {"workspace": box.id, "path": "note"})
    assert (json.loads(saved.text)["error"]["code"], list(tmp_path.iterdir())) == ("masked_content", [])
    assert "ann@" not in agent.tools().call("files_read", {"workspace": box.id, "path": "note"}).text


def test_a_collected_file_is_never_altered_or_renamed_for_its_name(agent):
    files = {"salary": b"1", "out/march.salary": b"2"}
    assert agent.run("pass", files=files, collect=["**"]).files == files
    assert_withheld(failure(agent.run, f"touch $({PRINT})", language="bash", collect=["*.com"]))


def test_a_card_number_is_masked_when_a_table_has_made_it_a_float(agent):
    assert agent.run("print(float(4111111111111100 + 11), 1.05)").stdout == "[card].0 1.05\n"
    assert Masker(Mask(detect=["card"])).result({"rows": [[4111111111111111.0, 1.05]]}) == {
        "rows": [["[card].0", 1.05]]
    }


def test_no_workflow_or_route_gets_a_file_past_the_mask(agent):
    assert_withheld(failure(agent.call, "sandbox.run", "either", NOTE))
    assert 'targets."*".mask' in failure(agent.call, "flow").message


def test_a_wildcard_masks_all_the_text_of_a_workspace(box):
    assert box.exec(["cat", "note"]).stdout == "café\n[email]\nlast\n"
    assert box.eval("open('note').read().split()[1]").value == "'[email]'"
    assert [match.text for match in box.files.search("example", "note")] == ["[email]"]
    box.files.write("long", "4111 1111 1111 1111" + " word" * 37 + " needle" + " word" * 100)
    (match,) = box.files.search("needle", "long")
    assert ("needle" in match.text, "1111" in match.text) == (True, False)


def test_no_limit_leaves_half_a_value(agent, box):
    text = "'#' * {0} + ' 4111 1111 1111 1111 ' * 9 + '#' * {0}"
    for run in (agent.run, box.run):
        pieces = []
        result = run(f"print({text.format(1010)})", on_output=pieces.append)
        assert result.stdout == "#" * 1010 + "[masked][masked]" + "#" * 1010 + "\n"
        assert b"".join(piece.data for piece in pieces) == result.stdout_bytes
    assert box.run("print('word ' * 400)").stdout == "word " * 400 + "\n"
    assert box.eval(text.format(4985)).value.strip("'#") == "[masked] ... [masked]"


def test_a_masked_log_never_begins_inside_a_value(agent, box):
    process = box.start(["cat", "note"])
    process.wait()
    args = {"workspace": box.id, "process": process.id}
    logs = [agent.call("processes.logs", "python", args | {"stdout_offset": at}).result for at in (0, 6, 10, 27)]
    assert [(log["stdout"], log["truncated"]) for log in logs] == [
        ("café\n[email]\nlast\n", False),
        ("[email]\nlast\n", False),
        ("last\n", True),
        ("", False),
    ]


def test_a_file_is_read_exactly_or_not_at_all(box):
    for path, span in [("note", {}), ("note.gz", {}), ("note", {"length": 11}), ("note", {"offset": 10})]:
        assert_withheld(failure(box.files.read, path, **span))
    assert box.files.read("note", lines=1) + box.files.read("note", line=3) == "café\nlast\n".encode()
    assert box.files.read("note", offset=4, length=1) == "é".encode()[1:]


def test_what_cannot_be_masked_is_refused(agent, box, tmp_path):
    box.exec(["truncate", "-s", "9M", "large"])
    assert "in ranges" in failure(box.files.read, "large").message
    assert_withheld(failure(box.files.download, "note", tmp_path))
    assert_withheld(failure(box.snapshot))
    assert_withheld(failure(agent.call, "workspace.terminal", "python", {"workspace": box.id}), "policy_denied")
    assert not list(tmp_path.iterdir())


def test_a_cell_shows_no_figure_and_no_masked_column(agent):
    box = agent.workspace(profile="data")
    cell = box.eval("import pandas; pandas.DataFrame({'salary': [98765]})")
    assert (cell.value, "98765" in json.dumps(agent.task(cell.task_id).result)) == ("[masked]", False)
    error = failure(box.eval, "import matplotlib.pyplot as plt; plt.figure(); plt.plot([1]); print('drawn')")
    assert_withheld(error)
    result = agent.task(error.task_id).result
    assert (result["figures"], result["stdout"]) == ([], "drawn\n")


def test_a_display_keeps_only_its_masked_text(box):
    cell = box.eval("display({'text/plain': 'ann@' 'example.com', 'text/html': 'ann&#64;example.com'}, raw=True)")
    assert (cell.displays, cell.displays_truncated) == ([{"text/plain": "[email]"}], True)


def test_an_exempt_target_is_not_masked_and_the_doctor_says_so(site, agent):
    assert agent.call("sandbox.run", "open", NOTE).result["files"] == {"note": "ann@example.com\n"}
    (check,) = doctor._exemptions(loader.load(site.config_path))
    assert check.detail == 'targets."*".mask does not apply to open'


def test_an_exemption_covers_only_its_own_name_in_its_own_mask(tmp_path):
    def masks_of(action, exempt):
        targets = {"*": {"mask": MASK | {"exempt": exempt}}}
        actions = {"files.*": {"mask": {"fields": ["ssn"]}}}
        site = Installation(tmp_path / action, profiles=NO_SANDBOXES | {"python": {}}, targets=targets, actions=actions)
        return list(loader.load(site.config_path).catalog.look_up(action, "python").masks)

    assert masks_of("files.download", ["files.download"]) == ['actions."files.*".mask']
    assert masks_of("files.read", ["files.download"]) == ['actions."files.*".mask', 'targets."*".mask']
    with pytest.raises(SetupError, match=r"Did you mean files\.download"):
        masks_of("files.stat", ["files.downlaod"])
