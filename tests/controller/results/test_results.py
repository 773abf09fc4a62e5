"""Summaries, pages and masking."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachd import Denied, TaskFailed
from reachd_controller.config.guards import Mask, Summary
from reachd_controller.results.detectors import Scanner
from reachd_controller.results.masking import Masker
from reachd_controller.results.summary import encode, summarise
from tests.support.counter import COUNT, effects
from tests.support.installation import rule

pytestmark = pytest.mark.heavy
ALL = ["phone", "email", "card", "identity"]
# Invented, or reserved for examples.
FOUND = {
    "phone": [
        "+44 20 7946 0958",
        "+1 (202) 555-0143",
        "(202) 555-0143",
        "202.555.0143",
        "13800138000",
        "020 7946 0958",
    ],
    "email": ["ann@example.com", "a.b+c@mail.example.co.uk"],
    "card": ["4111111111111111", "4111 1111 1111 1111", "5500-0000-0000-0004", "3782 822463 10005"],
    "identity": ["900-12-3456", "11010519491231002X"],
}
LEFT = [
    "4111111111111112",
    "2027-01-04 12:00:00",
    "1798226412",
    "1798226412000",
    "3.14159265358979",
    "192.0.2.100",
    "a@b",
]
json_values = st.recursive(
    st.none() | st.integers() | st.text(max_size=2000) | st.text().map(lambda text: text * 300),
    lambda inner: st.lists(inner, max_size=40) | st.dictionaries(st.text(), inner, max_size=10),
    max_leaves=60,
)


def summary_of(result, **settings):
    return summarise(result, encode(result), Summary(**settings))


def masked(text):
    return Scanner(ALL).feed(text.encode(), last=True).decode()


def test_a_summary_has_chosen_fields_the_first_rows_with_the_total_and_both_ends_of_text():
    result = {"rows": list(range(500)), "log": "start" + "x" * 9000 + "end", "meta": {"id": 7, "noise": 1}}
    summary = json.loads(summary_of(result, fields=["rows", "log", "meta.id"]))
    assert (summary["rows"], summary["meta.id"]) == ({"total": 500, "first": list(range(20))}, 7)
    assert (summary["log"][:5], summary["log"][-3:], "more ...]" in summary["log"]) == ("start", "end", True)


@given(st.dictionaries(st.text(), json_values), st.integers(200, 5000))
def test_a_summary_is_json_within_its_budget(result, characters):
    summary = summary_of(result, characters=characters)
    assert len(summary) <= characters
    json.loads(summary)


def test_a_summary_does_not_cut_a_text_into_a_longer_one():
    names = [f"{number:045}" for number in range(500)]
    assert json.loads(summary_of({"names": names}, characters=600))["names"] == {"total": 500, "first": names[:10]}


def test_a_model_can_take_the_summary_and_read_the_rest_in_pages(counting):
    rows = [{"n": number} for number in range(250)]
    with counting() as site, site.client() as agent:
        task = agent.call("count.add", "a", {"anything": rows}, summary_only=True)
        assert (task.result, json.loads(task.summary)["args"]["anything"]["total"]) == (None, 250)
        for path, whole in (("args.anything", rows), ("", encode(agent.task(task.id).result))):
            pages = [agent.result(task.id, path, limit=100)]
            while pages[-1].next_offset:
                pages.append(agent.result(task.id, path, offset=pages[-1].next_offset, limit=100))
            assert ([part for page in pages for part in page.value], pages[0].total) == (list(whole), len(whole))
        assert "--offset 2" in site.reach("tasks", "result", task.id, "args.anything", "-n", 2).err
        with pytest.raises(Denied, match="nothing at 'rows'"):
            agent.result(task.id, "rows")


@pytest.mark.parametrize(("kind", "text"), [(kind, text) for kind, texts in FOUND.items() for text in texts])
def test_each_detector_finds_its_kind(kind, text):
    assert masked(f"是{text}, see {text}.") == f"是[{kind}], see [{kind}]."


def test_ordinary_numbers_are_left_alone_and_a_neighbour_hides_nothing():
    assert [masked(text) for text in LEFT] == LEFT
    assert masked("2024 4111 1111 1111 1111 123") == "2024 [card] 123"


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from([*(text for texts in FOUND.values() for text in texts), *LEFT, *" \n-.1a@", "x" * 500])),
    st.data(),
)
def test_a_stream_is_masked_as_the_whole_would_be_wherever_it_is_cut(words, data):
    whole, scanner = "".join(words).encode(), Scanner(ALL)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)))))
    pieces = [scanner.feed(whole[start:end]) for start, end in zip([0, *cuts], [*cuts, len(whole)], strict=True)]
    assert b"".join(pieces) + scanner.feed(b"", last=True) == Scanner(ALL).feed(whole, last=True)


def test_fields_are_masked_at_any_depth_and_detectors_read_keys_numbers_and_bytes():
    masker = Masker(Mask(fields=["salary", "user.name"], detect=ALL), verbatim_fields=["file"])
    result = {"rows": [{"Salary": 1, "name": "kept", "user": {"name": "x"}}], "file": "ann@example.com"}
    result |= {"by": {"a@example.com": 13800138000, "b@example.com": {"base64": "/2FAZXhhbXBsZS5jb20="}}}
    assert masker.result(result) == {
        "rows": [{"Salary": "[masked]", "name": "kept", "user": {"name": "[masked]"}}],
        "file": "ann@example.com",
        "by": {"[email]": "[phone]", "[email] 1": {"base64": "/1tlbWFpbF0="}},
    }


def test_masking_covers_results_summaries_streams_errors_and_children(counting):
    masks = {
        "targets": {"r": {"mask": {"fields": ["key"], "detect": ["card"]}}},
        "routes": {"r": {"choices": [{"target": "a"}]}},
    }
    with counting(**masks) as site, site.client() as agent:
        pieces, args = (
            [],
            {
                "key": "secret",
                "emit": ["card 4111 11", "11 1111 1111 ok"],
                "anything": "4111111111111111",
                "sleep_s": 0.3,
            },
        )
        task = agent.call("count.add", "r", args, on_output=pieces.append)
        assert b"".join(piece.data for piece in pieces) == b"card [card] ok"
        child = agent.wait(agent.task(task.id).child_ids[0])
        for shown in (task.summary, str(task.result), str(child.result), agent.result(task.id).value):
            assert ("secret" in shown, "4111111111111111" in shown, "[card]" in shown) == (False, False, True)
        with pytest.raises(TaskFailed, match=r"refused \[masked\]"):
            agent.call("count.add", "a", {"key": "secret", "fail": "before"})
        assert agent.call("count.add", "b", args).result["args"]["key"] == "secret"


@pytest.mark.parametrize("source", ["a", "r"])
@pytest.mark.parametrize("mask", [{"detect": ["email"]}, {"fields": ["anything"]}])
@pytest.mark.parametrize("sending", [{}, {"fail": "before"}], ids=["succeeds", "fails"])
def test_a_later_step_gets_the_real_value_and_the_caller_never_does(counting, tmp_path, source, mask, sending):
    passed = {"key": {"$from": "steps.look.args.anything"}, **sending}
    steps = [
        {"id": "look", "action": "count.noop", "target": source, "args": {"anything": "ann@example.com"}},
        {"id": "send", "action": "count.add", "target": "b", "args": passed},
    ]
    settings = {
        "workflows": {"flow": {"description": "Look and send.", "steps": steps}},
        "routes": {"r": {"choices": [{"target": "a"}]}},
        "targets": {"a": {"mask": mask}},
    }
    with counting([COUNT, rule("flow", ["flow"])], **settings) as site, site.client() as agent:
        task = agent.task(agent.wait(agent.call("flow", wait=False).id).id)
        seen = [task, agent.task(task.child_ids[1])]
        assert effects(tmp_path) == ([] if sending else ["ann@example.com"])
        seen += [] if sending else [agent.undo(task.child_ids[1])]
    assert "ann@" not in str(seen)


def test_what_was_masked_cannot_be_passed_to_a_schedule_whose_list_would_show_it(counting):
    later = {"action": "count.add", "target": "b", "every_s": 3600, "args": {"key": {"$from": "steps.look.args.key"}}}
    steps = [
        {"id": "look", "action": "count.noop", "target": "a", "args": {"key": "ann@example.com", "anything": 1}},
        {"id": "keep", "action": "schedules.create", "target": "controller", "args": later},
    ]
    settings = {
        "workflows": {"flow": {"description": "Look and keep.", "steps": steps}},
        "targets": {"a": {"mask": {"detect": ["email"]}}},
    }
    with counting([COUNT, rule("flow", ["flow"])], **settings) as site, site.client() as agent:
        with pytest.raises(TaskFailed, match="takes nothing that was masked"):
            agent.call("flow")
        assert agent.call("schedules.list").result["schedules"] == []


@given(st.integers(1, 40))
def test_a_value_is_found_in_a_file_wherever_the_file_is_cut(size):
    def finds(masker, text):
        return masker.finds_in(text[start : start + size] for start in range(0, len(text), size))

    for masker in (Masker(Mask(detect=ALL)), Masker(Mask(), hidden=["ann@example.com"])):
        assert finds(masker, b"one\nto ann@example.com")
        assert finds(masker, b"ann@example.com\n" + b"x " * 400)
        assert not finds(masker, b"one\nto [email] ann@ example.com" * 30)


@pytest.mark.parametrize("count", [3, 100, 101, 5000])
def test_every_masked_value_that_a_step_was_given_is_removed_however_many_there_are(count):
    values = [f"é-{number}" for number in range(count)]
    text, masked = " ".join(values), " ".join(["[masked]"] * count)
    assert Masker(Mask(), hidden=[values]).result({"stdout": text}) == {"stdout": masked}
    assert Masker(Mask(fields=["ssn"])).message(text, {"ssn": values}) == masked
