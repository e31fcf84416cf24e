"""Splits a byte stream into lines, in linear time and bounded memory."""

from .codec import Frame
from .envelope import EDGE


class Overlong(bytes):
    """Stands for a line past the limit. Only its two ends were kept."""


class LineSplitter:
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


def _ends(line: Frame) -> Frame:
    return line[:EDGE] + line[max(EDGE, len(line) - EDGE) :]
