"""Edits under a running controller: those that are rejected, half-written, or swapped in."""

import asyncio
import json
import os
import signal
import time

import pytest

from reachd_controller.base import file_writers
from reachd_controller.base.errors import Refusal
from tests.support.counter import COUNT
from tests.support.embedded import EmbeddedController
from tests.support.installation import failure, reach, rule
from tests.support.waiting import until

pytestmark = pytest.mark.heavy
STATUS = rule("status", ["controller.status"], roles=["operator"])
NOT_B = rule("not-b", ["count.add"], "deny", targets=["b"])
NOT_A = rule("not-a", ["count.add"], "deny", targets=["a"])


def lines(*rules):
    return "".join(f"  - {json.dumps(each)}\n" for each in rules)


def policy(*rules):
    return "rules:\n" + lines(STATUS, *rules)


def outages(operator):
    found = operator.call("controller.status").result["outages"]
    return [each["name"] for each in found if each["kind"] == "config"]


def test_a_rejected_edit_is_an_outage_until_it_is_fixed_or_reverted(counting):
    with counting() as site, site.client("operator") as operator:
        good = site.policy_path.read_text()
        for mended in (good, policy(COUNT, NOT_B)):
            site.policy_path.write_text(policy(COUNT, NOT_B).replace("deny", "denny"))
            assert until(lambda: outages(operator)) == ["policy.yaml"]
            if mended == good:
                status = site.reach("status", "--check", who="operator")
                assert (status.returncode, "edit to policy.yaml is not in force" in status.out) == (1, True)
                assert 'reach_outages{kind="config"} 1' in operator.call("controller.metrics").result["text"]
            site.policy_path.write_text(mended)
            until(lambda: not outages(operator))


def test_a_deny_that_names_a_misspelt_action_is_an_outage(counting):
    with counting(needs={}) as site:
        for name, code in (("count.ad", 1), ("count.add", 0), ("rover.drive", 0)):
            site.set_rules([*site.starting_rules, COUNT, {"id": "urgent", "effect": "deny", "actions": [name]}])
            until(lambda code=code: site.reach("status", "--check", who="operator").returncode == code)
            assert ("deny rule urgent" in site.reach("status", who="operator").out) == bool(code)


def test_a_policy_takes_effect_only_once_its_writer_has_closed_it(counting):
    with counting([COUNT, NOT_B]) as site, site.client() as agent, site.client("operator") as operator:
        with site.policy_path.open("w") as file:
            print(policy(COUNT), end="", file=file, flush=True)
            assert until(lambda: outages(operator)) == ["policy.yaml"]
            site.process.send_signal(signal.SIGHUP)
            until(lambda: site.log().count("waits for its writer") == 2)
            assert failure(agent.call, "count.add", "b").code == "policy_denied"
            file.write(lines(NOT_B, NOT_A))
        until(lambda: not outages(operator))
        assert {failure(agent.call, "count.add", target).code for target in "ab"} == {"policy_denied"}


def test_a_file_that_is_only_held_open_holds_up_neither_a_deny_nor_a_start(counting):
    site = counting()
    (sheet := site.folder / "labels.csv").write_text("device,zone\n")
    os.utime(sheet, (0, 0))
    site.configure(devices={"label_files": [sheet.name]})
    with sheet.open("a"), site, site.client() as agent:
        site.set_rules([COUNT, NOT_B])
        assert failure(agent.call, "count.add", "b").code == "policy_denied"


def test_a_controller_does_not_start_on_a_file_that_is_being_written(counting):
    site = counting()
    with site.policy_path.open("a"):
        done = reach("serve", "-c", site.config_path)
    assert (done.returncode, "policy.yaml is still being written" in done.err) == (1, True)


@pytest.fixture
def without_leases(monkeypatch):
    """The controller is not the owner of its files."""
    monkeypatch.setattr(file_writers, "ask_by_lease", lambda path: file_writers.Writer.UNKNOWN)


@pytest.fixture
def without_inotify(monkeypatch, without_leases):
    monkeypatch.setattr(file_writers, "_has_inotify", lambda: False)


async def allowed(harness):
    """Return the targets on which the agent may call count.add."""
    found = ""
    for target in "ab":
        try:
            await harness.submit("count.add", target)
            found += target
        except Refusal:
            pass
    return found


async def settled(harness, targets, waiting=()):
    """Wait until the agent has these targets, and the edits to these files are not in force."""
    async with asyncio.timeout(30):
        while True:
            view = await harness.submit("controller.status", "controller", who="operator")
            names = [each["name"] for each in json.loads(view.payload.result)["outages"]]
            if names == list(waiting) and await allowed(harness) == targets:
                return
            await asyncio.sleep(0.05)


@pytest.mark.parametrize("is_deleted_first", [False, True])
async def test_a_controller_that_does_not_own_its_files_waits_for_the_close(counting, without_leases, is_deleted_first):
    site = await asyncio.to_thread(counting, [COUNT, NOT_B])
    async with EmbeddedController(site).running() as harness:
        if is_deleted_first:
            site.policy_path.unlink()
        with site.policy_path.open("w") as file:
            print(policy(COUNT), end="", file=file, flush=True)
            await settled(harness, "a", ["policy.yaml"])
            file.write(lines(NOT_A))
        await settled(harness, "b")


async def test_a_half_written_included_file_holds_back_the_whole_edit(counting, tmp_path):
    site = await asyncio.to_thread(
        counting, [COUNT, NOT_B], adapters={"tests.support.counter:Counter": {"include": ["part.yaml"]}}
    )
    (part := site.folder / "part.yaml").write_text(text := json.dumps({"folder": str(tmp_path)}))
    async with EmbeddedController(site).running() as harness:
        with part.open("w") as file:
            print(text, file=file, flush=True)
            site.policy_path.write_text(policy(COUNT))
            await settled(harness, "a", ["part.yaml", "policy.yaml"])
        await settled(harness, "ab")


async def test_where_writers_cannot_be_seen_a_widening_waits_for_a_rename_or_a_reload(counting, without_inotify):
    site = await asyncio.to_thread(counting)
    site.policy_path.write_text(policy(COUNT))
    async with EmbeddedController(site).running() as harness:
        site.policy_path.write_text(policy(COUNT, NOT_B))
        await settled(harness, "a")
        site.policy_path.write_text(policy(COUNT))
        await settled(harness, "a", ["policy.yaml"])
        await harness.controller.reloader.reload()
        await settled(harness, "ab")

        site.policy_path.write_text(policy(COUNT, NOT_A))
        await settled(harness, "b")
        # The draft is written first, so that it cannot be given the inode that the deleted file frees.
        (draft := site.folder / "draft").write_text(policy(COUNT))
        site.policy_path.unlink()
        site.policy_path.write_text(policy(COUNT))
        await settled(harness, "b", ["policy.yaml"])
        os.utime(draft, (time.time() - 1,) * 2)
        draft.replace(site.policy_path)
        await settled(harness, "ab")


async def test_the_swap_of_a_config_map_counts_as_a_rename(counting, without_inotify):
    site = await asyncio.to_thread(counting)

    def publish(version, *rules):
        (site.folder / version).mkdir()
        (site.folder / version / "policy.yaml").write_text(policy(*rules))
        (site.folder / "..data_tmp").symlink_to(version)
        (site.folder / "..data_tmp").replace(site.folder / "..data")

    publish("..1", COUNT, NOT_B)
    site.policy_path.unlink()
    site.policy_path.symlink_to("..data/policy.yaml")
    async with EmbeddedController(site).running() as harness:
        await settled(harness, "a")
        publish("..2", COUNT)
        await settled(harness, "ab")


async def test_an_edit_to_the_policy_alone_keeps_the_catalog_and_any_other_edit_builds_it(counting):
    site = await asyncio.to_thread(counting)
    async with EmbeddedController(site).running() as embedded:
        controller = embedded.controller

        async def catalog_after(rules):
            site.set_rules(rules)
            await controller.reloader.reload()
            assert [each.id for each in controller.core.rulebook.policy.rules] == [each["id"] for each in rules]
            return controller.core.rulebook.catalog

        first = await catalog_after([COUNT])
        assert await catalog_after([COUNT, NOT_A]) is first

        site.configure(principals=site.config["principals"] | {"newcomer": {"roles": ["agent"]}})
        second = await catalog_after([COUNT, NOT_B])
        assert "newcomer" in second.names()["principal"]
        assert await catalog_after([COUNT]) is second
