from hypothesis import example, given
from hypothesis import strategies as st

from mcpdial._wire.lines import LineSplitter, Overlong
from tests.support.parsers import check_lines

PIECES = st.binary(max_size=20) | st.sampled_from([b"\n", b"\r\n", b"x" * 700, bytes(range(11, 256)) * 3])


@given(st.lists(PIECES).map(b"".join), st.lists(st.integers(0, 1500)), st.integers(1, 2000))
@example(b"abc\nabcd\n", [], 3)
@example(b"abc\nabcd\n", [1] * 9, 3)
def test_any_bytes_in_any_chunks_give_the_same_lines(data, sizes, limit):
    check_lines(data, sizes, limit)


def test_an_endless_line_is_not_kept():
    splitter = LineSplitter(10_000)
    for _ in range(1000):
        assert splitter.feed(b"x" * 1000) == []
    assert splitter.overflowing
    cut, following = splitter.feed(b"end\nnext\n")
    assert (type(cut), len(cut), cut[-4:], following) == (Overlong, 1024, b"xend", b"next")
