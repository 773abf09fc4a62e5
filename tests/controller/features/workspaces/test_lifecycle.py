"""A workspace's life, its snapshots, and the policy that bounds it."""

from contextlib import closing, suppress

import docker
import pytest

from reachd import Denied
from tests.support.installation import Installation, failure, rule
from tests.support.waiting import until

PROFILES = {"python": {"warm": 1, "max_lifetime_s": 1000}, "data": False, "node": False}
LIMITS = {"per_caller": 3, "snapshots_per_caller": 2, "snapshot_mb_per_caller": 2}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("own"), profiles=PROFILES, workspaces=LIMITS) as site:
        site.add_principal("rival", "agent")
        yield site


@pytest.fixture
def ann(own, request):
    with own.client() as client:
        user = client.as_user(request.node.name[-60:].strip())
        yield user
        own.set_rules([*own.starting_rules, rule(f"r{len(own.log())}", ["sandbox.run"])])
        for each in user.workspaces():
            user.attach(each.id).close()


def test_a_workspace_is_found_by_id_or_name_until_it_is_closed(ann):
    box = ann.workspace(name="sales")
    box.files.write("a", "1")
    assert ann.attach("sales").files.read("a") == ann.attach(box.id).files.read("a") == b"1"
    assert failure(ann.workspace, name="sales").code == "name_taken"
    assert "Did you mean sales" in failure(ann.attach, "sale").message
    box.close()
    box.close()
    assert failure(box.files.read, "a").code == failure(ann.attach, "sales").code == "workspace_closed"
    assert (ann.workspaces(), [each.state for each in ann.workspaces(ended=True)]) == ([], ["closed"])

    assert ann.workspace(name="sales").files.list() == []
    assert failure(box.files.list).code == "workspace_closed"


def test_nobody_else_can_use_it_or_learn_that_it_exists(ann, own):
    box = ann.workspace(name="secret")
    snapshot = box.snapshot("saved")
    with own.client() as agent, own.client("rival") as rival:
        for other in (agent, agent.as_user("bob"), rival):
            assert other.workspaces(ended=True) == other.snapshots() == []
            for real in (box.id, "secret", snapshot.id, "saved"):
                for ask in (
                    lambda name, other=other: other.call("workspace.close", "python", {"workspace": name}),
                    lambda name, other=other: other.call("files.list", "python", {"workspace": name}),
                    lambda name, other=other: other.workspace(snapshot=name),
                    other.attach,
                    other.delete_snapshot,
                ):
                    assert failure(ask, real).message.replace(real, "x") == failure(ask, "x").message
    assert box.files.list() == []


def test_a_caller_has_only_so_many(ann, own):
    boxes = [ann.workspace() for _ in range(3)]
    assert failure(ann.workspace).code == "too_many_workspaces"
    boxes[0].close()
    assert ann.workspace().id not in {box.id for box in boxes}


def test_it_expires_when_idle_or_old_and_says_which_but_a_process_keeps_it_from_idling(ann):
    busy = ann.workspace(idle_s=1)
    busy.start(["sleep", "3000"])
    idle, old = ann.workspace(idle_s=1), ann.workspace(lifetime_s=500)
    assert (old.extend(1000).expires_at - ann.workspaces()[-1].created_at).total_seconds() == 1000
    old.extend(0.5)
    assert "its lifetime was over" in failure(old.exec, ["sleep", "3000"]).message
    until(lambda: [each.id for each in ann.workspaces()] == [busy.id])
    assert "nothing had happened in it for 1 s" in failure(idle.files.list).message


def test_a_workspace_whose_container_is_removed_is_lost_and_says_so(ann, own):
    box = ann.workspace(name="doomed")
    box.start(["sleep", "3003"])
    with closing(docker.from_env()) as engine:
        for each in own.containers(status="running"):
            with suppress(docker.errors.APIError):  # One of an earlier test is on its way out.
                if "sleep 3003" in str(engine.api.top(each["Id"])):
                    engine.api.remove_container(each["Id"], force=True)
    for ask in (box.files.list, lambda: ann.attach("doomed")):
        loss = failure(ask)
        assert (loss.code, "its container was stopped" in loss.message) == ("workspace_lost", True)


def test_a_snapshot_outlives_the_controller_and_workspaces_say_that_they_did_not(ann, own):
    setup = "mkdir -p d/e; echo 1 >d/a; chmod 750 d/*; ln -s /usr/bin/python3 link; ln d/a hard; touch $'\\xe9'"
    look = "find . -mindepth 1 -printf '%p %y %m %l %n\\n' | sort; stat -c '%a %Y' d/a; cat hard"
    box = ann.workspace(name="first")
    before = box.run(f"{setup}; {look}; mkfifo pipe", language="bash").stdout_bytes
    assert [each.path for each in box.snapshot("saved").skipped] == ["pipe"]
    own.stop()
    own.start()
    assert "its controller was shut down" in failure(box.files.list).message

    restored = ann.workspace(snapshot="saved", name="second")
    assert restored.run(look, language="bash").stdout_bytes == before
    own.kill()
    own.start()
    loss = failure(ann.attach, "second")
    assert (loss.code, "the controller that held it stopped" in loss.message) == ("workspace_lost", True)


def test_snapshots_have_a_quota_and_a_damaged_one_gives_no_workspace(ann, own):
    box, folder = ann.workspace(), own.folder / "state/snapshots"
    first, _, second = box.snapshot("a"), box.snapshot("b"), box.snapshot("b")
    files = set(folder.iterdir())
    assert ([each.id for each in ann.snapshots()], failure(box.snapshot).code) == (
        [second.id, first.id],
        "snapshot_quota",
    )
    box.files.write("big", bytes(3_000_000))
    assert (failure(box.snapshot, "b").code, set(folder.iterdir())) == ("snapshot_quota", files)

    (folder / f"{first.id}.tar").write_bytes(bytes(first.size_bytes - 1) + b"x")
    assert "missing or damaged" in failure(ann.workspace, snapshot="a").message
    ann.delete_snapshot("a")
    assert (len(ann.workspaces()), (folder / f"{first.id}.tar").exists()) == (1, False)


def test_snapshots_count_against_the_disk_quota_until_the_principal_is_purged(tmp_path):
    settings = {"profiles": {"data": False, "node": False}, "disk": {"principals": {"agent": 3}}}
    with Installation(tmp_path, **settings) as site, site.client() as agent, agent.workspace() as box:
        box.run("open('big', 'wb').write(bytes(2_000_000))")
        box.snapshot()
        assert failure(box.snapshot).code == "disk_full"
        purged = site.reach("purge", "--principal", "agent", "--all", who="operator")
        assert "Snapshots deleted: 1." in purged.out
        assert not list((site.folder / "state/snapshots").iterdir())
        assert box.snapshot().size_bytes > 2_000_000


def test_a_snapshot_expires_and_a_purge_takes_a_users_workspaces_and_snapshots(ann, own):
    box, folder = ann.workspace(name="purged"), own.folder / "state/snapshots"
    old, new = box.snapshot(), box.snapshot()
    own.sql("UPDATE snapshots SET expires_us = 0 WHERE id = ?", old.id)
    assert "expired" in failure(ann.workspace, snapshot=old.id).message
    assert own.reach("purge", ann.tasks()[0].user, who="operator").returncode == 0
    assert (ann.workspaces(ended=True), ann.snapshots()) == ([], [])
    assert not {old.id, new.id} & {path.stem for path in folder.iterdir()}


def test_a_halt_ends_all_that_runs_and_leaves_the_files(ann, own):
    box = ann.workspace()
    box.files.write("a", "kept")
    process = box.start(["sleep", "3000"])
    with own.client("operator") as operator:
        operator.call("controller.halt")
        assert failure(box.files.read, "a").code == "halted"
        operator.call("controller.resume")
    assert (process.wait(10).ended, box.files.read("a")) == ("cancelled", b"kept")


@pytest.fixture
def guarded(ann, own):
    """Where policy hides secrets, and allows no code."""
    box = ann.workspace()
    for path in ("top/open", "top/secrets/key", "other/secrets/key"):
        box.files.write(path, "word")
    files = [f"files.{verb}" for verb in ("read", "write", "list", "glob", "search", "move", "copy", "delete")]
    hidden = rule(
        "secrets", [*files, "files.upload", "files.download"], "deny", args={"path": {"paths": ["top/secrets/**"]}}
    )
    own.set_rules([*own.starting_rules, hidden, rule("no-code", ["workspace.exec", "workspace.run"], "deny")])
    return box


def test_policys_paths_bound_both_ends_of_an_operation_however_they_are_spelt(guarded):
    for ask in (
        lambda: guarded.files.read("./top//secrets/key"),
        lambda: guarded.files.copy("top/secrets/key", "mine"),
        lambda: guarded.files.move("top/open", "top/secrets/key", overwrite=True),
        lambda: guarded.exec(["cat", "top/secrets/key"]),
    ):
        assert (type(failure(ask)), failure(ask).code) == (Denied, "policy_denied")


def test_policys_paths_bound_all_that_lies_under_a_folder(guarded, tmp_path):
    files = guarded.files
    assert [each.path for each in files.list("top", recursive=True)] == ["top/open"]
    assert [each.path for each in files.search("word")] == ["other/secrets/key", "top/open"]
    files.download("top", tmp_path / "down")
    assert [path.name for path in (tmp_path / "down").rglob("*")] == ["open"]

    files.download("other", tmp_path / "up")
    for ask in (
        lambda: files.move("top", "elsewhere"),
        lambda: files.copy("top", "elsewhere"),
        lambda: files.delete("top", recursive=True),
        lambda: files.upload(tmp_path / "up", "top"),
    ):
        assert failure(ask).code == "policy_denied"
    files.move("other", "elsewhere")
    assert files.stat("top/secrets/key").size_bytes == 4


def test_a_workspace_cannot_be_reached_by_way_of_another_profiles_rules(reach):
    with reach.workspace("bare") as box:
        assert "target is bare" in failure(reach.call, "files.list", "python", {"workspace": box.id}).message


def test_files_that_are_too_large_with_their_holes_give_no_snapshot(reach):
    with reach.workspace("small") as box:
        box.exec(["truncate", "-s", "15M", "a", "b"])
        assert failure(box.snapshot).code == "too_large"


def test_a_new_policy_ends_a_terminal_that_it_would_refuse(ann, own):
    with ann.workspace().terminal() as terminal:
        terminal.read()
        own.set_rules([*own.starting_rules, rule("no-people", ["workspace.terminal"], "deny")])
        assert ann.wait(terminal.task_id).state == "cancelled"


def test_a_call_is_no_loop_once_the_workspace_has_changed(ann):
    box = ann.for_job("mend").workspace()
    for attempt in range(7):
        box.files.write("try", str(attempt))
        assert (box.exec(["ls", "out"]).exit_code, failure(box.files.stat, "out").code) == (2, "no_such_file")
    for _ in range(4):
        box.exec(["ls", "out"])
    assert failure(box.exec, ["ls", "out"]).code == "budget_exhausted"


def test_background_cpu_time_is_charged_and_a_masked_log_comes_in_whole_lines(tmp_path):
    settings = {"budgets": {"cpu": {"per": "job", "cpu_s": 0.5}}, "targets": {"python": {"mask": {"detect": ["card"]}}}}
    with Installation(tmp_path, profiles=PROFILES, **settings) as site, site.client() as reach:
        halves = "printf 'a\\n4111 1111 '; until [ -e go ]; do sleep 0.01; done; echo 1111 1111"
        process = (box := reach.workspace()).start(["sh", "-c", halves])
        first = until(lambda: (logs := process.logs()).stdout and logs)
        box.files.write("go", "")
        process.wait()
        assert "4111" not in first.stdout + process.logs(after=first).stdout

        busy = reach.for_job("spin")
        busy.workspace().start(["sh", "-c", "while :; do :; done"])
        until(lambda: failure(busy.call, "sandbox.run", "python").code == "budget_exhausted")
