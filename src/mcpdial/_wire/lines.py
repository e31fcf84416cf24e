"""Splits a byte stream into lines, in linear time and bounded memory."""

import re

from .codec import Frame
from .envelope import EDGE

_MESSAGE_START = re.compile(rb'\{\s*"(?:jsonrpc|id|result|error)"')
_TERMINAL_CODE = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")
# A log sets its label apart from what it quotes, as in `sent: {` or `reply={`. A banner runs into the message, or
# ends as a prompt does, or trails off in dots or a carriage return.
_BANNER_END = re.compile(rb"(?:\A|[A-Za-z0-9.!%]|\w> ?|(?:\.\.\.|\xe2\x80\xa6|\r) *)\Z")


class Overlong(bytes):
    """Stands for a line past the limit. Only its two ends were kept."""


class LineSplitter:
    """Keeps the unfinished line between chunks."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = bytearray()
        self.overflowing = False
        """The unfinished line is past the limit, and its middle is being thrown away."""

    def feed(self, chunk: bytes) -> list[Frame]:
        """The lines that this chunk completes, without their line feeds."""
        # `in` is memchr, and much faster than `split` on the middle of a long line.
        if b"\n" not in chunk:
            self._extend(chunk)
            return []
        lines: list[Frame] = list(chunk.split(b"\n"))
        rest = lines.pop()
        if len(chunk) > self._limit:
            lines[1:] = [Overlong(_ends(line)) if len(line) > self._limit else line for line in lines[1:]]
        if self._partial or len(lines[0]) > self._limit:
            self._extend(lines[0])
            lines[0] = self.flush()
        if rest:
            self._extend(rest)
        return lines

    @property
    def unfinished(self) -> Frame:
        return Overlong(self._partial) if self.overflowing else self._partial

    def flush(self) -> Frame:
        """Take the unfinished line."""
        line = self.unfinished
        self._partial = bytearray()
        self.overflowing = False
        return line

    def _extend(self, piece: Frame) -> None:
        self._partial += piece
        if self.overflowing or len(self._partial) > self._limit:
            self.overflowing = True
            self._partial = bytearray(_ends(self._partial))


def split_banner(line: Frame) -> tuple[Frame, Frame] | None:
    """Text that lacked its line feed, and the message after it. None if the text may be the label of a log."""
    found = _MESSAGE_START.search(line)
    if found is None or found.start() == 0 or type(line) is Overlong:
        return None
    text = line[: found.start()]
    return (text, line[found.start() :]) if _BANNER_END.search(_TERMINAL_CODE.sub(b"", text[-EDGE:])) else None


def _ends(line: Frame) -> Frame:
    return line[:EDGE] + line[max(EDGE, len(line) - EDGE) :]
