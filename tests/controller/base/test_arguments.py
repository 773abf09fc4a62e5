"""Arguments are parsed strictly, keep their exact values, and cannot be changed afterwards."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reachd._arguments import MAX_VALUES
from reachd_controller.base.arguments import Arguments, parse
from reachd_controller.base.errors import Refusal


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"a": NaN}', "NaN or an infinite number at 'a'"),
        ('{"a": [1e999]}', "NaN or an infinite number at 'a.0'"),
        ('{"a": 1, "b": {"c": 1, "c": 1}}', "the key 'c' twice"),
        ('{"a": "\\u0000"}', "NUL"),
        ('{"\\u0000": 1}', "NUL"),
        ('{"a": "\\ud800"}', "surrogate"),
        ('{"a": 18446744073709551616}', "beyond 64 bits"),
        ('{"a": ' + "9" * 5000 + "}", "not JSON"),
        ('{"a": ' + "[" * 40 + "]" * 40 + "}", "nested more than 32"),
        ("[" * 90_000, "nested more than 32"),
        ('{"a": [' + "[]," * MAX_VALUES + "1]}", "more than 100000 values"),
        ('{"a": [' + '"",' * 3 * MAX_VALUES + "1]}", "more than 100000 values"),
        ('{"a": "' + '\\"' * 1_000_000, "not JSON"),
        ("[1]", "must be a JSON object"),
        ("{} {}", "not JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_what_json_parsers_disagree_on_is_refused(text, complaint):
    with pytest.raises(Refusal, match=complaint):
        parse(text)


def test_numbers_keep_their_kind_and_every_digit():
    assert (
        Arguments.freeze(parse('{"b": 3, "a": [3.0, 9007199254740993]}')).text == '{"a":[3.0,9007199254740993],"b":3}'
    )


def test_punctuation_inside_text_counts_for_nothing():
    assert len(parse(json.dumps({"a": '",[{' * MAX_VALUES}))["a"]) == 4 * MAX_VALUES


def test_frozen_arguments_cannot_be_changed_at_any_depth():
    value = Arguments.freeze({"a": [{"b": 1}]}).value
    for container, key in ((value, "a"), (value["a"], 0), (value["a"][0], "b")):
        with pytest.raises(TypeError):
            container[key] = 2


@given(st.text('{}[]":,0123456789.eE-\\u abNnul'))
def test_any_text_is_refused_or_survives_storage_unchanged(text):
    try:
        stored = Arguments.freeze(parse('{"a":' + text + "}"))
    except Refusal:
        return
    assert Arguments.freeze(parse(stored.text)) == stored
