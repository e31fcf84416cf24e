import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpdial._wire.sse import EventParser, EventTooLargeError
from tests.support.parsers import BOM, check_events

WORDS = [b"data", b"data:", b"data: ", b"event: ", b"id:", b"retry: ", b"25", b":", b" ", b"\0", BOM, b"x" * 30]
PIECES = st.sampled_from(WORDS) | st.sampled_from([b"\n", b"\r", b"\r\n", b"\n\n"]) | st.binary(max_size=4)


@given(st.lists(PIECES, min_size=10).map(b"".join), st.lists(st.integers(0, 12), min_size=5), st.integers(1, 200))
def test_any_bytes_in_any_chunks_give_the_events_of_the_standard(data, sizes, limit):
    check_events(data, sizes, limit)


@pytest.mark.parametrize(
    ("stream", "events"),
    [
        (BOM + b"data: a\r\n\r\ndata:b\r\r", [(b"message", b"a"), (b"message", b"b")]),
        (b"event: x\ndata: a\ndata\ndata:  b\n\n", [(b"x", b"a\n\n b")]),
        (b": beat\n\nevent: x\n\ndata:\n\ndata: a\n\n", [(b"message", b"a")]),
        ("data: a\u2028b\x85c\n\n".encode(), [(b"message", "a\u2028b\x85c".encode())]),
        (b"data: unfinished\n", []),
    ],
)
def test_the_forms_of_the_standard_byte_by_byte(stream, events):
    parser = EventParser(100)
    assert [event for byte in stream for event in parser.feed(bytes([byte]))] == events


def test_the_id_of_an_unfinished_event_is_not_resumed_from():
    parser = EventParser(100)
    list(parser.feed(b"id: 1\nretry: 1500\ndata: a\n\nid: 2\ndata: half"))
    parser.restart()
    assert list(parser.feed(b"data: b\n\n")) == [(b"message", b"b")]
    assert (parser.last_id, parser.retry) == ("1", 1.5)


@pytest.mark.parametrize("piece", [b"x", b"data: x\n"])
def test_an_endless_line_or_event_is_refused(piece):
    with pytest.raises(EventTooLargeError):
        list(EventParser(100).feed(piece * 200))
