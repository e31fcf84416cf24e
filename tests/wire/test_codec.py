"""JSON in both directions."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpdial._wire.codec import NotJsonError, decode, encode

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=15)
HALF_CHARACTERS = st.text(st.characters(min_codepoint=0xD800, max_codepoint=0xDBFF), min_size=1)


@given(VALUES)
def test_values_agree_with_the_standard_library(value):
    assert b"\n" not in encode(value)
    assert json.loads(encode(value)) == value == decode(json.dumps(value).encode())


@given(VALUES, HALF_CHARACTERS)
def test_half_characters_are_mended_except_where_they_go_back(value, halves):
    decoded = decode(json.dumps({"text": halves, "requestState": halves, "rest": value}).encode())
    assert decoded == {"text": "\ufffd" * len(halves), "requestState": halves, "rest": value}
    assert json.loads(encode(decoded)) == decoded


@given(VALUES, st.sampled_from(["nan", "inf", "-inf"]))
def test_numbers_that_json_lacks_are_refused_both_ways(value, literal):
    with pytest.raises(NotJsonError, match="NaN or infinity"):
        encode([value, float(literal)])
    with pytest.raises(NotJsonError, match="not a finite number"):
        decode(json.dumps([value, float(literal)]).encode())
