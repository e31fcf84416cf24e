"""What counts as a JSON-RPC 2.0 message. Every bundled transport and the test server ask here."""

import re
from typing import Any

from .codec import Frame, Json

_KINDS = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


def fault(message: Any) -> str | None:
    """Why this is not a JSON-RPC 2.0 message, or None if it is one."""
    if type(message) is not dict:
        return f"it is {_KINDS.get(type(message), 'a number')}, not an object"
    if message.get("jsonrpc") != "2.0":
        if "jsonrpc" not in message:
            return 'it has no "jsonrpc" member'
        return f'its "jsonrpc" member is {message["jsonrpc"]!r:.40}, not the string "2.0"'
    if "result" in message:
        if "error" in message:
            return 'it has both "result" and "error"'
        return None if "id" in message else 'it has a "result" but no "id"'
    if "error" in message:
        return error_fault(message["error"])
    if type(message.get("method")) is not str:
        return 'it has no "result", no "error" and no "method" that is a string'
    if type(message.get("id", 0)) not in (int, float, str):
        return 'its "id" is neither a string nor a number'
    if type(message.get("params")) not in (dict, list, type(None)):
        return 'its "params" is neither an object nor an array'
    return None


def error_fault(error: Any) -> str | None:
    if type(error) is dict and type(error.get("code")) is int and type(error.get("message")) is str:
        return None
    return 'its "error" is not an object with an integer "code" and a string "message"'


def is_response(message: Any) -> bool:
    """Whether this is shaped like a response, valid or not."""
    return type(message) is dict and (
        "result" in message or "error" in message or ("id" in message and "method" not in message)
    )


def own_id(echoed: Any) -> int | None:
    """The client's id, always an integer, that a server echoed. `"7"` is 7, but `true` is not 1."""
    kind = type(echoed)
    if kind is int:
        return echoed  # type: ignore[no-any-return]
    if kind is str and _DIGITS.fullmatch(echoed):
        return int(echoed)
    return int(echoed) if kind is float and echoed.is_integer() else None


def params_of(message: Json) -> Json:
    params = message.get("params")
    return params if type(params) is dict else {}


def meta_of(holder: Json) -> Json:
    meta = holder.get("_meta")
    return meta if type(meta) is dict else {}


def request(request_id: Any, method: str, params: Json | None = None) -> Json:
    """A notification, if the id is None."""
    message: Json = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
    if request_id is None:
        del message["id"]
    if params is None:
        del message["params"]
    return message


def notification(method: str, params: Json | None = None) -> Json:
    return request(None, method, params or None)


def response(request_id: Any, result: Any) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def error_response(request_id: Any, code: int, message: str, data: Any = None) -> Json:
    error = {"code": code, "message": message} | ({} if data is None else {"data": data})
    return {"jsonrpc": "2.0", "id": request_id, "error": error}


_DIGITS = re.compile(r"0|[1-9][0-9]{0,17}")
_SCALAR_MEMBER = rb'\s*"[^"]*"\s*:\s*(?:"[^"]*"|[-\w.+]+)\s*'
_LEADING = rb"(?:\xef\xbb\xbf)?\s*\[?\s*\{(?:" + _SCALAR_MEMBER + rb",)*"
_TRAILING = rb"(?:," + _SCALAR_MEMBER + rb")+\}\s*\]?\s*\Z"
EDGE = 512


def salvage_id(frame: Frame) -> int | None:
    """The id that an unreadable response answers.

    A response has one large member, so the id stands among the scalars before or after it, within `EDGE`
    bytes of either end.
    """
    leading = re.match(_LEADING, frame[:EDGE])
    if leading is None:
        return None
    trailing = re.search(_TRAILING, frame[-EDGE:])
    members = leading[0] + (trailing[0] if trailing else b"")
    found = re.search(rb'"id"\s*:\s*"?([0-9]{1,18})"?\s*[,}]', members)
    return int(found[1]) if found and b'"method"' not in members else None
