import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpdial._wire.codec import MAX_DEPTH, NotJsonError, decode
from mcpdial._wire.envelope import salvage_id
from mcpdial._wire.lines import LineSplitter
from tests.support.parsers import check_envelope, chunked

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner), max_leaves=4
)
ERRORS = st.fixed_dictionaries({"code": st.integers() | SCALARS, "message": st.text(max_size=3) | SCALARS})
MEMBERS = {"id": SCALARS, "method": st.just("ping") | SCALARS, "params": VALUES, "result": VALUES, "error": ERRORS}
MESSAGES = st.fixed_dictionaries({"jsonrpc": st.sampled_from(["2.0", "2.0", "2.0", "1.0", 2.0])}, optional=MEMBERS)
FRAMES = MESSAGES.map(lambda message: json.dumps(message).encode())


@given(st.binary() | FRAMES)
def test_any_frame_is_read_as_json_says_or_refused(frame):
    check_envelope(frame)


@given(FRAMES, st.integers(0, 80), st.integers(0, 4), st.binary(max_size=4), st.lists(st.integers(0, 30)))
def test_a_damaged_frame_in_any_chunks_is_read_as_json_says_or_refused(frame, at, dropped, added, sizes):
    splitter = LineSplitter(1 << 20)
    for chunk in chunked(frame[:at] + added + frame[at + dropped :] + b"\n", sizes):
        for line in splitter.feed(chunk):
            check_envelope(line)


@given(st.integers(1, 10**17), st.permutations(["jsonrpc", "id", "result"]), st.integers(0, 2000))
def test_the_id_of_an_unreadable_answer_is_found_and_not_one_inside_it(number, order, padding):
    members = {"jsonrpc": "2.0", "id": number, "result": {"id": 0, "a": float("nan"), "b": "x" * padding}}
    assert salvage_id(json.dumps({name: members[name] for name in order}).encode()) == number


@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
@pytest.mark.parametrize("core", [b"1", b'"\\ud83d"'])
def test_nesting_has_one_limit_on_every_python(opening, closing, core):
    assert decode(opening * MAX_DEPTH + core + closing * MAX_DEPTH)
    for depth in (MAX_DEPTH + 1, 900, 5000, 1_000_000):
        with pytest.raises(NotJsonError, match="nested too deeply"):
            decode(opening * depth + core + closing * depth)
