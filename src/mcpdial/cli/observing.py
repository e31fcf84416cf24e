"""What stderr shows while a command runs: warnings, the server's logs, the trace and progress."""

import logging
import shutil
from contextlib import suppress
from time import monotonic
from typing import Any

from .. import Progress, WireMessage
from .output import as_json, eprint, escape_controls, one_line, status

MAX_TRACED = 10_000
BAR_WIDTH = 24
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "notice": logging.INFO, "warning": logging.WARNING}
_SOURCES = {"mcpdial.server": "server", "mcpdial.stderr": "stderr"}


class _StderrHandler(logging.Handler):
    """Writes log records to stderr, as text or as JSON."""

    def __init__(self, is_json: bool) -> None:
        super().__init__()
        self._is_json = is_json

    def emit(self, record: logging.LogRecord) -> None:
        source, level = _SOURCES.get(record.name, "mcpdial"), record.levelname.lower()
        label = source if source == "stderr" else f"{source} {level}"
        style = "yellow" if record.levelno >= logging.WARNING else "dim"
        with suppress(OSError):
            if self._is_json:
                eprint(as_json({"log": {"source": source, "level": level, "message": record.getMessage()}}))
            else:
                eprint([(f"{label}: ", style), (record.getMessage(), "")])


def show_logs(level: str | None, *, trace: bool, is_json: bool) -> None:
    logging.getLogger("mcpdial").addHandler(_StderrHandler(is_json))
    logging.getLogger("mcpdial.server").setLevel(_LEVELS.get(level or "warning", logging.ERROR))
    if level or trace:
        logging.getLogger("mcpdial.stderr").setLevel(logging.DEBUG if level == "debug" else logging.INFO)


class Tracer:
    """Shows each message with the time since the start, and each response with the time since its request."""

    def __init__(self, *, is_json: bool) -> None:
        self._is_json = is_json
        self._start = monotonic()
        self._asked: dict[tuple[bool, str], float] = {}

    def __call__(self, seen: WireMessage) -> None:
        is_sent, at, took = seen.direction == "sent", seen.time - self._start, self._round_trip(seen)
        if self._is_json:
            entry: dict[str, Any] = {"direction": seen.direction, "seconds": round(at, 6)}
            entry |= {} if took is None else {"tookSeconds": round(took, 6)}
            eprint(as_json({"trace": entry | {"message": seen.message}}))
            return
        text = as_json(seen.message)
        more = f"... ({len(text):,} characters; --json shows all)" if len(text) > MAX_TRACED else ""
        timing = "" if took is None else f"({took * 1000:.1f} ms) "
        arrow = ("> ", "cyan") if is_sent else ("< ", "green")
        eprint([(f"{at:.3f} ", "dim"), arrow, (timing, "dim"), (text[:MAX_TRACED], ""), (more, "dim")])

    def _round_trip(self, seen: WireMessage) -> float | None:
        message, is_sent = seen.message, seen.direction == "sent"
        if not isinstance(message, dict) or "id" not in message:
            return None
        if "method" in message:
            self._asked[is_sent, str(message["id"])] = seen.time
            return None
        asked = self._asked.pop((not is_sent, str(message["id"])), None)
        return None if asked is None else seen.time - asked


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
