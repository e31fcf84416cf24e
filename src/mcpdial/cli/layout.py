"""Tables and paragraphs on stdout: wrapped to a terminal's width, and otherwise one line for each row."""

import shutil
import sys
from collections.abc import Sequence
from itertools import zip_longest

from .output import Span, Styled, is_terminal, painted, show, show_safe, spans

GAP = 2
# In a pipe, a cell that is wider than this sticks out, rather than widen its column for all.
MAX_PADDING = 40


def heading(text: str) -> None:
    show([("\n", ""), (text, "bold")])


def paragraph(text: Styled, indent: int = 0) -> None:
    if is_terminal(sys.stdout):
        table([[text]], indent=indent)
    else:
        show_safe("\n".join((" " * indent + line).rstrip() for line in painted(text, None).split("\n")))


def table(rows: Sequence[Sequence[Styled]], titles: Sequence[str] = (), indent: int = 0) -> None:
    """Only a terminal gets the titles."""
    if not rows:
        return
    if is_terminal(sys.stdout):
        lines = _wrapped([[[(title, "dim")] for title in titles], *rows] if titles else rows, indent)
    else:
        lines = _aligned(rows)
    show_safe("\n".join((" " * indent + line).rstrip() for line in lines))


def _aligned(rows: Sequence[Sequence[Styled]]) -> list[str]:
    cells = [[" ".join(painted(cell, None).split()) for cell in row] for row in rows]
    widths = [max((n for n in map(len, each) if n <= MAX_PADDING), default=0) for each in zip(*cells, strict=True)]
    return [(" " * GAP).join(map(str.ljust, row, widths)) for row in cells]


def _wrapped(rows: Sequence[Sequence[Styled]], indent: int) -> list[str]:
    """rich measures and wraps. Its own table takes several times as long, which shows on thousands of rows."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.text import Text

    console = Console()

    def size(cell: list[Span]) -> int:
        return max(map(cell_len, "".join(part for part, _ in cell).expandtabs().split("\n")))

    def lines_of(cell: list[Span], width: int) -> list[str]:
        lines = []
        for line in Text.assemble(*cell).wrap(console, width, overflow="fold"):
            line.rstrip()
            parts, at = [], 0
            for start, end, style in line.spans:
                parts += [(line.plain[at:start], ""), (line.plain[start:end], str(style))]
                at = end
            lines.append(painted([*parts, (line.plain[at:], "")], sys.stdout) + " " * (width - line.cell_len))
        return lines

    cells = [list(map(spans, row)) for row in rows]
    wanted = [max(1, *map(size, column)) for column in zip(*cells, strict=True)]
    widths = _shares(wanted, shutil.get_terminal_size().columns - indent - GAP * (len(wanted) - 1))
    return [
        (" " * GAP).join(part or " " * width for part, width in zip(parts, widths, strict=True))
        for row in cells
        for parts in zip_longest(*map(lines_of, row, widths))
    ]


def _shares(wanted: list[int], room: int) -> list[int]:
    """Narrow columns get what they want, and the wide ones share the rest."""
    widths = list(wanted)
    for done, column in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        widths[column] = min(wanted[column], max(2, room // (len(wanted) - done)))
        room -= widths[column]
    return widths
