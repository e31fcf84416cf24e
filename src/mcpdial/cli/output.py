"""Everything that the command line writes. Results go to stdout, and all else to stderr.

Only `write` passes text on as it is, and only into a pipe or a file. The rest spell out control characters.
"""

import json
import os
import re
import sys
import threading
from typing import Any, TextIO, TypeAlias

import click

Span: TypeAlias = tuple[str, str]
"""Text and its style: "bold", "dim", a colour, or nothing."""
Styled: TypeAlias = str | list[Span]

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CLEAR_LINE = "\r\x1b[K"
_stderr_lock = threading.Lock()
_last_written = b""
_status_is_shown = False  # not an Event, whose lock Ctrl-C can leave held


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def is_screen(stream: TextIO | None) -> bool:
    """Whether it is a terminal that understands control sequences."""
    return is_terminal(stream) and os.environ.get("TERM") != "dumb"


def can_ask() -> bool:
    return is_terminal(sys.stdin) and is_terminal(sys.stderr)


def escape_controls(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 3].rstrip() + "..."


def first_sentence(text: str) -> str:
    """Of the first paragraph."""
    opening = " ".join(text.strip().partition("\n\n")[0].split())
    sentence, stop, _ = opening[20:].partition(". ")
    return one_line(opening[:20] + sentence + stop)


def spans(text: Styled) -> list[Span]:
    return [(escape_controls(part), style) for part, style in ([(text, "")] if isinstance(text, str) else text)]


def painted(text: Styled, stream: TextIO | None) -> str:
    is_coloured = is_screen(stream) and not os.environ.get("NO_COLOR")
    return "".join(_paint(part, style) if part and style and is_coloured else part for part, style in spans(text))


def _paint(text: str, style: str) -> str:
    how: dict[str, Any] = {style: True} if style in ("bold", "dim") else {"fg": style}
    return click.style(text, **how)


def as_json(value: Any, indent: int | None = None) -> str:
    """With control characters escaped, so that it is the same value in a pipe and on a terminal."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, separators=None if indent else (",", ":"))
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def write(data: str | bytes) -> None:
    global _last_written
    encoded = data.encode() if isinstance(data, str) else data
    _last_written = encoded[-1:] or _last_written or b" "
    # A buffer of its own writes everything or raises, and leaves nothing to fail again at exit.
    with open(1, "wb", closefd=False) as stdout:
        stdout.write(encoded)


def end_line() -> bool:
    """Keeps one command's output apart from the next one's. Says whether there was any since the last time."""
    global _last_written
    if _last_written not in (b"", b"\n"):
        write("\n")
    last, _last_written = _last_written, b""
    return bool(last)


def show(text: Styled = "") -> None:
    """A line on stdout."""
    show_safe(painted(text, sys.stdout))


def show_safe(text: str) -> None:
    """Lines whose only control sequences are our own."""
    if is_terminal(sys.stdout):
        click.echo(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
    else:
        write(text + "\n")


def show_json(value: Any) -> None:
    show_safe(as_json(value, 2 if is_terminal(sys.stdout) else None))


def show_either(value: Any, text: Styled, *, is_json: bool) -> None:
    if is_json:
        show_json(value)
    else:
        show(text)


def eprint(text: Styled = "", end: str = "\n") -> None:
    """A line on stderr, in place of the status."""
    _to_stderr(painted(text, sys.stderr) + end)


def status(text: Styled = "") -> None:
    """A line on stderr that the next one replaces. Only a screen shows it."""
    if is_screen(sys.stderr):
        _to_stderr(painted(text, sys.stderr), is_status=bool(text))


def _to_stderr(text: str, *, is_status: bool = False) -> None:
    global _status_is_shown
    with _stderr_lock:
        # Noted first, so that Ctrl-C right after the write still clears the line.
        was_shown, _status_is_shown = _status_is_shown, is_status
        click.echo(_CLEAR_LINE + text if was_shown else text, nl=False, err=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
