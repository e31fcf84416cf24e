"""One line of JSON for each request. docs/server/deploying.md lists its members."""

import json
import logging
from collections.abc import Hashable
from time import monotonic
from typing import Any

from .._logs import request_logger
from .._wire import methods
from .._wire.codec import Json
from .request import Request
from .users import User

MAX_TEXT = 200


def is_on() -> bool:
    return request_logger.isEnabledFor(logging.INFO)


def log_request(request: Request, result: Json | None, code: int | None, *, has_arguments: bool) -> None:
    params, method, name = request.params, methods.named(request.method), request.params.get("name")
    outcome = "cancelled" if request.is_over else "error" if result is None else "ok"
    if outcome == "ok" and result is not None:
        kind = "task" if request.is_announced else result.get("resultType", "complete")
        outcome = "tool_error" if result.get("isError") else "ok" if kind == "complete" else kind
    line = {
        "method": request.method[:MAX_TEXT],
        # A URI holds a template's arguments, and a task's id gives access to it.
        "name": name[:MAX_TEXT] if method.named_by == "name" and isinstance(name, str) else None,
        "outcome": outcome,
        "code": code,
        "ms": round((monotonic() - request.started_at) * 1000, 2),
        "version": request.protocol_version,
    }
    if has_arguments:
        line |= {"uri": params.get("uri"), "arguments": params.get("arguments")}
    _write(line, request.user, request.address)


def log_refusal(code: int, user: User | None, address: Hashable, status: int | None = None, reason: str = "") -> None:
    """Of what was refused before it became a request."""
    if is_on():
        _write(
            {"outcome": "refused", "code": code, "status": status, "reason": reason[:MAX_TEXT] or None}, user, address
        )


def _write(line: Json, user: Any, address: Hashable) -> None:
    line |= {"user": getattr(user, "id", None), "address": address if isinstance(address, str) else None}
    members = {name: value for name, value in line.items() if value is not None}
    # In ASCII, so that no caller's text can start a line or steer a terminal.
    request_logger.info("%s", json.dumps(members, default=repr, skipkeys=True), extra={"mcp": members})
