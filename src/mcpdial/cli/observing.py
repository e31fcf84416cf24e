"""What stderr shows while a command runs: warnings, the server's logs, the trace and progress.

All but progress are log records, which the engine makes as things happen. That keeps them in order.
"""

import logging
import shutil
from contextlib import suppress
from time import monotonic
from typing import Any

from .. import Progress
from .output import Span, as_json, eprint, escape_controls, one_line, status

MAX_TRACED = 10_000
BAR_WIDTH = 24
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "notice": logging.INFO, "warning": logging.WARNING}
_SOURCES = {"mcpdial.server": "server", "mcpdial.stderr": "stderr", "mcpdial.stdout": "stdout"}
_ARROWS = {"sent": ("> ", "cyan"), "received": ("< ", "green")}


class _StderrHandler(logging.Handler):
    """Writes log records to stderr, as text or as JSON. In a trace each has the time since the start."""

    def __init__(self) -> None:
        super().__init__()
        self.is_json = self.is_trace = False
        self._start = monotonic()
        self._asked: dict[tuple[str, bool, str], float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        at = monotonic() - self._start
        if record.name == "mcpdial.wire":
            key, entry, text = self._message(record, at)
        else:
            key, entry, text = _head(record) if record.name == "mcpdial.http" else _log(record)
        with suppress(OSError):
            if self.is_json:
                eprint(as_json({key: ({"seconds": round(at, 6)} if self.is_trace else {}) | entry}))
            else:
                eprint([(f"{at:.3f} " if self.is_trace else "", "dim"), *text])

    def _message(self, record: Any, at: float) -> tuple[str, dict[str, Any], list[Span]]:
        took = self._round_trip(record.args[0], record.direction == "sent", record.wire, at)
        entry = {"direction": record.direction} | ({} if took is None else {"tookSeconds": round(took, 6)})
        text = as_json(record.wire)
        more = f"... ({len(text):,} characters; --json shows all)" if len(text) > MAX_TRACED else ""
        timing = "" if took is None else f"({took * 1000:.1f} ms) "
        spans = [_ARROWS[record.direction], (timing, "dim"), (text[:MAX_TRACED], ""), (more, "dim")]
        return "trace", entry | {"message": record.wire}, spans

    def _round_trip(self, server: str, is_sent: bool, message: dict[str, Any], at: float) -> float | None:
        if "id" not in message:
            return None
        if "method" in message:
            self._asked[server, is_sent, str(message["id"])] = at
            return None
        asked = self._asked.pop((server, not is_sent, str(message["id"])), None)
        return None if asked is None else at - asked


def _head(record: Any) -> tuple[str, dict[str, Any], list[Span]]:
    head = record.head
    start = f"{head['method']} {head['url']}" if "url" in head else f"HTTP {head['status']} to {head['method']}"
    headers = "".join(f" [{name}: {one_line(value, 500)}]" for name, value in head["headers"].items())
    return "http", {"direction": record.direction} | head, [_ARROWS[record.direction], (start, ""), (headers, "dim")]


def _log(record: logging.LogRecord) -> tuple[str, dict[str, Any], list[Span]]:
    source, level, message = _SOURCES.get(record.name, "mcpdial"), record.levelname.lower(), record.getMessage()
    label = source if source in ("stderr", "stdout") else f"{source} {level}"
    style = "yellow" if record.levelno >= logging.WARNING else "dim"
    return "log", {"source": source, "level": level, "message": message}, [(f"{label}: ", style), (message, "")]


_handler = _StderrHandler()


def show_logs(level: str | None, *, trace: bool, is_json: bool) -> None:
    _handler.is_json, _handler.is_trace = is_json, trace
    logging.getLogger("mcpdial").addHandler(_handler)
    logging.getLogger("mcpdial.server").setLevel(_LEVELS.get(level or "warning", logging.ERROR))
    # What a server writes while it starts is logged as debug, and may be where to log in.
    for name, is_shown in {"stderr": level or trace, "stdout": level or trace, "wire": trace, "http": trace}.items():
        logging.getLogger(f"mcpdial.{name}").setLevel(logging.DEBUG if is_shown else logging.WARNING)


def show_progress(step: Progress) -> None:
    filled, rest, amount = "", "", f"{step.progress:,} "
    if step.total and step.total > 0:
        share = min(max(step.progress, 0), step.total) / step.total
        filled = "#" * round(share * BAR_WIDTH)
        rest, amount = "-" * (BAR_WIDTH - len(filled)) + " ", f"{share:4.0%} "
    # A line that wraps cannot be replaced, and a character may be two cells wide.
    room = max(0, shutil.get_terminal_size().columns - len(filled + rest + amount) - 1)
    message = escape_controls(one_line(step.message or ""))
    status([(filled, "green"), (rest, "dim"), (amount, ""), (message[: room if message.isascii() else room // 2], "")])
