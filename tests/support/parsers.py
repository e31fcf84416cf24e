"""What must hold of each parser for any bytes in any chunks. The property tests and the fuzzer both ask here.

Each is compared with a plain model that sees the whole input at once.
"""

import json
import math
import re

from mcpdial._wire import envelope
from mcpdial._wire.codec import MAX_DEPTH, NotJsonError, decode, dump
from mcpdial._wire.lines import LineSplitter, Overlong
from mcpdial._wire.sse import EventParser, EventTooLargeError

BOM = b"\xef\xbb\xbf"


def chunked(data, sizes):
    """The data in pieces of these sizes, and then the rest."""
    for size in sizes:
        yield data[:size]
        data = data[size:]
    yield data


def check_lines(data, sizes, limit):
    splitter = LineSplitter(limit)
    lines = [line for chunk in chunked(data, sizes) for line in splitter.feed(chunk)]
    for line, whole in zip([*lines, splitter.flush()], data.split(b"\n"), strict=True):
        assert isinstance(line, Overlong) == (len(whole) > limit)
        is_cut = len(whole) > max(limit, 2 * envelope.EDGE)
        assert line == (whole[: envelope.EDGE] + whole[-envelope.EDGE :] if is_cut else whole)


def _model_events(data, limit):
    """The events, the last id and the retry time, or the events before the limit was met and None."""
    events, kind, parts, next_id, last_id, retry = [], b"", [], "", "", None
    *lines, unfinished = re.split(rb"\r\n|\r|\n", data)
    line_limit = limit + len(BOM + b"data: ")
    for number, line in enumerate(lines):
        if len(line) > line_limit:
            return events, None
        line = line if number else line.removeprefix(BOM)
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if not line:
            if joined := b"\n".join(parts):
                events.append((kind or b"message", joined))
            kind, parts, last_id = b"", [], next_id
        elif name == b"data":
            parts.append(value)
            if len(b"\n".join(parts)) > limit:
                return events, None
        elif name == b"event":
            kind = value
        elif name == b"id" and 0 not in value:
            next_id = value.decode(errors="replace")
        elif name == b"retry" and re.fullmatch(rb"[0-9]+", value):
            retry = float(value) / 1000
    return events, None if len(unfinished) > line_limit else (last_id, retry)


def check_events(data, sizes, limit):
    parser, events = EventParser(limit), []
    try:
        for chunk in chunked(data, sizes):
            for event in parser.feed(chunk):
                events.append(event)
        state = parser.last_id, parser.retry
    except EventTooLargeError:
        state = None
    assert (events, state) == _model_events(data, limit)


def _finite(literal):
    if not math.isfinite(number := float(literal)):
        raise ValueError(literal)
    return number


def _depth(value):
    members = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_depth, members), default=0) if isinstance(value, dict | list) else 0


def _is_json_rpc(message):
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return False
    match "result" in message, "error" in message, message:
        case True, False, {"id": _}:
            return True
        case False, True, {"error": {"code": int(code), "message": str()}}:
            return not isinstance(code, bool)
        case False, False, {"method": str()}:
            request_id = message.get("id", 0)
            has_fit_id = isinstance(request_id, int | float | str) and not isinstance(request_id, bool)
            return has_fit_id and isinstance(message.get("params"), dict | list | None)
    return False


def check_envelope(frame):
    salvaged = envelope.salvage_id(frame)
    assert salvaged is None or str(salvaged).encode() in frame
    try:
        expected = json.loads(frame.decode("utf-8-sig"), parse_constant=_finite, parse_float=_finite)
        is_readable = _depth(expected) <= MAX_DEPTH
    except (ValueError, RecursionError):
        is_readable = False
    try:
        message = decode(frame)
    except NotJsonError:
        assert not is_readable
        return
    assert is_readable
    if not re.search(rb"\\u[dD][89a-fA-F]", frame):  # half a character is mended
        assert message == expected
    assert decode(dump(message)) == message
    assert (envelope.fault(message) is None) == _is_json_rpc(message)
    if envelope.is_response(message):
        assert type(envelope.own_id(message.get("id"))) in (int, type(None))
