"""Tables and paragraphs on stdout: wrapped to a terminal's width, and otherwise one line for each row.

rich measures and wraps the text. Its own table is several times slower, which shows on thousands of rows.
"""

import shutil
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import zip_longest
from typing import TYPE_CHECKING

from .output import Styled, is_terminal, painted, show, show_safe, spans

if TYPE_CHECKING:
    from rich.console import Console

Rows = Sequence[Sequence[Styled]]

GAP = "  "
# In a pipe, a cell that is wider than this sticks out, rather than widen its column for all.
MAX_PADDING = 40


def heading(text: str) -> None:
    show([("\n", ""), (text, "bold")])


def paragraph(text: Styled, indent: int = 0) -> None:
    if is_terminal(sys.stdout):
        _show(_wrapped(text, _columns() - indent), indent)
    else:
        _show(painted(text, None).split("\n"), indent)


def table(rows: Rows, titles: Sequence[str] = (), indent: int = 0) -> None:
    """Only a terminal gets the titles."""
    if not rows:
        return
    if not is_terminal(sys.stdout):
        _show(_aligned(rows), indent)
        return
    rows = [[[(title, "dim")] for title in titles], *rows] if titles else rows
    wanted = [max(1, *map(_width, column)) for column in zip(*rows, strict=True)]
    widths = _column_widths(wanted, _columns() - indent - len(GAP) * (len(wanted) - 1))
    blanks = [" " * width for width in widths]
    lines = (parts for row in rows for parts in zip_longest(*map(_wrapped, row, widths)))
    _show((GAP.join(part or blank for part, blank in zip(parts, blanks, strict=True)) for parts in lines), indent)


def catalogue(rows: Rows, titles: Sequence[str]) -> None:
    """A table, unless its first column would have to be wrapped. Then the rest of each row goes under that."""
    columns = _columns()
    if not is_terminal(sys.stdout) or all(_width(row[0]) <= columns // len(titles) - len(GAP) for row in rows):
        table(rows, titles)
        return
    lines = []
    for name, *middle, last in rows:
        first, *rest = _wrapped(name, columns if _width(name) <= columns else columns - 8)
        lines += [first, *(" " * 8 + line for line in rest)]
        about = [*spans(last), *((f" ({painted(each, None)})", "dim") for each in middle if each != "-")]
        lines += [" " * 4 + line for line in _wrapped(about, columns - 4) if line.strip()]
    _show(lines)


def _show(lines: Iterable[str], indent: int = 0) -> None:
    show_safe("\n".join((" " * indent + line).rstrip() for line in lines))


def _aligned(rows: Rows) -> list[str]:
    cells = [[" ".join(painted(cell, None).split()) for cell in row] for row in rows]
    widths = [max((n for n in map(len, each) if n <= MAX_PADDING), default=0) for each in zip(*cells, strict=True)]
    return [GAP.join(map(str.ljust, row, widths)) for row in cells]


def _columns() -> int:
    return max(20, shutil.get_terminal_size().columns)


@cache
def _console() -> "Console":
    from rich.console import Console

    return Console()


def _width(text: Styled) -> int:
    from rich.cells import cell_len

    return max(map(cell_len, painted(text, None).expandtabs().split("\n")))


def _wrapped(text: Styled, width: int) -> list[str]:
    """Painted lines, each padded to the width."""
    from rich.text import Text

    lines = []
    for line in Text.assemble(*spans(text)).wrap(_console(), width, overflow="fold"):
        line.rstrip()
        parts, at = [], 0
        for start, end, style in line.spans:
            parts += [(line.plain[at:start], ""), (line.plain[start:end], str(style))]
            at = end
        lines.append(painted([*parts, (line.plain[at:], "")], sys.stdout) + " " * (width - line.cell_len))
    return lines


def _column_widths(wanted: list[int], room: int) -> list[int]:
    """Narrow columns get what they want, and the wide ones share the rest."""
    widths = list(wanted)
    for done, column in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        widths[column] = min(wanted[column], max(2, room // (len(wanted) - done)))
        room -= widths[column]
    return widths
