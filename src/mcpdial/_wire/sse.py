"""An incremental parser for the event-stream format of the HTML standard."""

from collections.abc import Iterator
from typing import NamedTuple

from .codec import Frame
from .lines import LineSplitter, Overlong

_BOM = b"\xef\xbb\xbf"


class SseEvent(NamedTuple):
    """One event of a stream."""

    kind: bytes
    data: Frame


class EventTooLargeError(ValueError):
    """An event is past the parser's limit."""


class EventParser:
    """`last_id` and `retry` outlive a connection: call `restart()` when the stream is resumed."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.last_id = ""
        self.retry: float | None = None
        """Seconds that the server asked the client to wait before it reconnects."""
        self.restart()

    def restart(self) -> None:
        self._lines = LineSplitter(self._limit + len(_BOM + b"data: "))
        self._at_start = True
        self._after_cr = False
        self._kind = b""
        self._data: Frame | None = None
        self._id = self.last_id

    def feed(self, chunk: bytes) -> Iterator[SseEvent]:
        """The events that this chunk completes. Those with no data are left out."""
        for line in self._lines.feed(self._unify_line_ends(chunk)):
            if type(line) is Overlong:
                raise EventTooLargeError
            if self._at_start:
                self._at_start = False
                if line.startswith(_BOM):
                    line = line[len(_BOM) :]
            if line:
                self._read_field(line)
                continue
            kind, data = self._kind, self._data
            self._kind, self._data, self.last_id = b"", None, self._id
            if data:
                yield SseEvent(kind or b"message", data)
        if self._lines.overflowing:
            raise EventTooLargeError

    def _unify_line_ends(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        split_pair = self._after_cr and chunk[0] == 0x0A
        self._after_cr = chunk[-1] == 0x0D
        if split_pair:
            chunk = chunk[1:]
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk

    def _read_field(self, line: Frame) -> None:
        colon = line.find(b":")
        if colon < 0:
            colon = len(line)
        name = line[:colon]
        start = colon + 2 if line.startswith(b" ", colon + 1) else colon + 1
        if isinstance(line, bytearray):  # a long line, which must not be copied
            del line[:start]
        else:
            line = line[start:]
        if name == b"data":
            self._add_data(line)
        elif name == b"event":
            self._kind = bytes(line)
        elif name == b"id" and b"\0" not in line:
            self._id = line.decode(errors="replace")
        elif name == b"retry" and line.isdigit():
            self.retry = float(line) / 1000

    def _add_data(self, line: Frame) -> None:
        if self._data is None:
            self._data = line
        else:
            if not isinstance(self._data, bytearray):
                self._data = bytearray(self._data)
            self._data += b"\n" + line
        if len(self._data) > self._limit:
            raise EventTooLargeError
