"""Tests the queue's caps, bounds, priorities and fairness, without a controller."""

import pytest

from reachd_adapters import Caller
from reachd_controller.base.errors import Refusal
from reachd_controller.config.config import Limits
from reachd_controller.core.tasks.queue import Queue, Ticket

MIB = 2**20


class QueueRig:
    """A queue with the given limits, and a host whose free memory the test sets."""

    def __init__(self, free_mb=10**6, **limits):
        self.free_mb = free_mb
        self.queue = Queue(lambda: Limits(**limits), lambda: self.free_mb * MIB)

    def join(self, principal, user="", memory_mb=0, size_mb=0, **more):
        ticket = Ticket(Caller(principal, user), "t", memory_mb * MIB, size_mb * MIB, **more)
        self.queue.enter(ticket)
        return ticket

    def serve_all(self, running):
        served = []
        while running:
            self.queue.leave(running)
            running = next(self.queue.advance(), None)
            served += [running] if running else []
        return served


def test_caps_hold_for_each_caller_and_in_all():
    harness = QueueRig(running=3, running_per_caller=2)
    assert [harness.join(name).running for name in "aaabb"] == [True, True, False, True, False]


def test_callers_take_turns_however_much_one_has_queued():
    harness = QueueRig(running=1)
    first, *_ = [harness.join(name) for name in "aaaaabbc"]
    assert "".join(ticket.caller.principal for ticket in harness.serve_all(first)) == "bcabaaa"


def test_naming_many_users_wins_no_larger_share():
    harness = QueueRig(running=1)
    first, *_ = [harness.join("a", user) for user in "1123"] + [harness.join("b") for _ in range(3)]
    assert ["".join(ticket.caller) for ticket in harness.serve_all(first)] == ["b", "a2", "b", "a3", "b", "a1"]


def test_past_its_bound_the_queue_is_busy_but_keeps_room_for_a_quiet_principal():
    harness = QueueRig(running=1, queued=20)
    for user in range(16):
        harness.join("loud", str(user))
    with pytest.raises(Refusal, match="queue is full") as refusal:
        harness.join("loud", "one more")
    assert refusal.value.retry_after_s
    assert not harness.join("quiet").running


def test_higher_priorities_pass_waiting_work_and_nothing_starves():
    harness = QueueRig(running=1, reserved=0)
    first, *_ = [harness.join("a", priority=priority) for priority in [0, 0, 0, 1, 1, *[2] * 10]]
    assert "".join(str(ticket.priority) for ticket in harness.serve_all(first)) == "22220122202122"


def test_each_higher_priority_has_slots_of_its_own():
    harness = QueueRig(running=1, reserved=1)
    tickets = [harness.join("a", priority=priority) for priority in (0, 0, 1, 1, 2, 2)]
    assert [ticket.running for ticket in tickets] == [True, False, True, False, True, False]


def test_one_principal_cannot_hold_all_the_bytes():
    harness = QueueRig(held_mb=100)
    held = [harness.join("a", size_mb=30) for _ in range(2)]
    with pytest.raises(Refusal, match="bytes of arguments"):
        harness.join("a", size_mb=30)
    assert harness.join("b", size_mb=30).running
    harness.queue.leave(held[0])
    assert harness.join("a", size_mb=30).running


def test_runs_wait_for_memory_that_is_promised_and_are_refused_when_there_is_none():
    harness = QueueRig(free_mb=1000, min_free_memory_mb=200)
    assert [harness.join("a", memory_mb=500).running for _ in range(3)] == [True, True, False]
    harness.free_mb = 1200
    assert len(list(harness.queue.advance())) == 1
    harness.free_mb = 199
    with pytest.raises(Refusal, match="less than 200 MiB"):
        harness.join("b", memory_mb=1)
    assert harness.join("b").running


def test_an_engine_with_memory_of_its_own_is_counted_apart_from_the_host():
    engine_mb = {"python": 1000, "data": 1000}
    queue = Queue(
        lambda: Limits(min_free_memory_mb=200),
        lambda: 300 * MIB,
        engine_free_bytes=lambda target: engine_mb[target] * MIB if target in engine_mb else None,
    )
    tickets = [Ticket(Caller("a", ""), target, 500 * MIB, 0) for target in ("python", "data", "python", "own", "own")]
    for ticket in tickets:
        queue.enter(ticket)
    assert [ticket.running for ticket in tickets] == [True, True, False, True, False]
    engine_mb["data"] = 199
    with pytest.raises(Refusal, match="engine's machine has less than 200 MiB"):
        queue.enter(Ticket(Caller("b", ""), "data", MIB, 0))
