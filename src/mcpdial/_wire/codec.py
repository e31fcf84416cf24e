"""JSON in both directions. msgspec does the work; this adds the places where it departs from JSON."""

import gc
import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec

from . import memory

Json: TypeAlias = dict[str, Any]
Frame: TypeAlias = bytes | bytearray

# Whatever walks a decoded value by recursion can rely on this, whichever Python it runs on.
MAX_DEPTH = 200
_TOO_DEEP = f"it is nested too deeply (more than {MAX_DEPTH} levels)"

# The server gets these back, so they must stay exactly as it wrote them.
_OPAQUE = ("nextCursor", "requestState")
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class NotJsonError(ValueError):
    """The text names the cause."""


def refuse_nan(value: Any) -> None:
    try:
        json.dumps(value, allow_nan=False, skipkeys=True, default=str)
    except ValueError:
        raise NotJsonError("it holds NaN or infinity, which JSON cannot carry") from None


def _convert(value: Any) -> Any:
    if hasattr(value, "__wire__"):
        return value.__wire__()
    if hasattr(value, "model_dump"):
        refuse_nan(value.model_dump())  # Pydantic too writes some as null
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, msgspec.Raw):
        return decode(bytes(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    for base in (str, int, float):
        if isinstance(value, base):
            return base(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


_encode = msgspec.json.Encoder(enc_hook=_convert).encode
_decode = msgspec.json.Decoder().decode


def plain(value: Any) -> Any:
    """A deep copy made of JSON's own types."""
    return msgspec.to_builtins(value, enc_hook=_convert, str_keys=True)


def dump(value: Any, *, mends: bool = False) -> bytes:
    """Encode a value that is known to hold no NaN, such as one that was decoded.

    `mends` replaces half characters, as in a file's name, for which some clients drop the whole message.
    """
    try:
        return _encode(value)
    except UnicodeEncodeError:  # half a character, which only an escape can carry
        return json.dumps(_mend(plain(value)) if mends else plain(value), separators=(",", ":")).encode()


def encode(value: Any, *, is_mostly_text: bool = False, mends: bool = False) -> bytes:
    """Encode a user's value as one line."""
    try:
        if len(frame := dump(value, mends=mends)) > memory.LARGE:
            memory.expect(len(frame))
        # msgspec writes NaN and infinity as null, so only a frame with a null can hide one. In a long text,
        # looking for that takes longer than encoding it, and than looking for the NaN itself.
        if ((is_mostly_text and len(frame) > memory.LARGE) or b"null" in frame) and _may_hold_nan(value):
            refuse_nan(plain(value))
    except RecursionError:
        raise NotJsonError("it is nested too deeply, or contains itself") from None
    except (TypeError, ValueError) as error:
        raise NotJsonError(str(error)) from None
    return frame


def _may_hold_nan(value: Any) -> bool:
    """Searches the value's MessagePack form, which keeps a float's bits, so that `refuse_nan` seldom has to run.

    Without this, the benchmark's call with 10,000 rows of arguments takes four times as long.
    """
    try:
        packed = msgspec.msgpack.encode(value, enc_hook=_convert)
    except (OverflowError, UnicodeEncodeError):  # a huge integer or half a character, which only JSON can carry
        return True
    return b"\xcb" in packed and _NOT_FINITE.search(packed) is not None


def decode(frame: Frame) -> Any:
    try:
        value = _decode(frame)
    except RecursionError:
        raise NotJsonError(_TOO_DEEP) from None
    except ValueError:
        value = _decode_slowly(frame)
    if len(frame) > 2 * MAX_DEPTH:
        if len(frame) > memory.LARGE:
            memory.expect(len(frame))
        if _is_too_deep(value):
            raise NotJsonError(_TOO_DEEP)
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        # The members of all the arrays and objects of one level. With a comprehension instead, the benchmark's
        # listing of 500 tools and its call for 1,000 rows take 1.5 times as long.
        if not (level := gc.get_referents(*level)):
            return False
    return any(isinstance(each, dict | list) for each in level)


def _decode_slowly(frame: Frame) -> Any:
    """msgspec refuses half a character, which is valid JSON, and its errors do not name the cause."""
    try:
        text = frame.decode("utf-8-sig")
        return _mend(json.loads(text, parse_constant=_finite, parse_float=_finite))
    except UnicodeDecodeError as error:
        raise NotJsonError(f"it is not UTF-8 (byte {error.start})") from None
    except RecursionError:
        raise NotJsonError(_TOO_DEEP) from None
    except ValueError as error:
        raise NotJsonError(f"it is not JSON ({error})") from None


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError(f"{literal[:20]} is not a finite number")
    return number


def _mend(value: Any, depth: int = 0) -> Any:
    """Replace half characters with U+FFFD, so that the text can be printed and encoded."""
    if isinstance(value, str):
        return _HALF_CHARACTER.sub("\ufffd", value)
    if isinstance(value, list):
        return [_mend(item, depth) for item in value]
    if isinstance(value, dict):
        kept = _OPAQUE if depth <= 1 else ()  # a result's own members, with or without the envelope
        return {_mend(key): item if key in kept else _mend(item, depth + 1) for key, item in value.items()}
    return value
