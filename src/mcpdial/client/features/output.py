"""Checks a tool's structured result against its schema, and turns it into the user's type."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar, get_origin

import msgspec

from ..._wire.codec import Json, decode, dump
from ...schemas import SchemaError, Validator

T = TypeVar("T")


@lru_cache(maxsize=512)
def compiled(schema: bytes) -> Validator | str:
    """The schema, or why it cannot be used."""
    try:
        return Validator(decode(schema))
    except SchemaError as error:
        return str(error)


def shows_wrapper(schema: Json) -> bool:
    """Whether an output schema is that of `{"result": ...}`, in which Python servers put what is not an object."""
    properties = schema.get("properties")
    return isinstance(properties, dict) and list(properties) == schema.get("required") == ["result"]


def convert_wrapped(wrapper: Json, into: type[T]) -> T:
    """The value inside, unless the type asks for the wrapper itself."""
    kind = get_origin(into) or into
    names_it = any("result" in getattr(each, "__annotations__", ()) for each in getattr(kind, "__mro__", ()))
    is_for_wrapper = names_it or kind in (dict, Mapping, Any, object)
    first, second = (wrapper, wrapper["result"]) if is_for_wrapper else (wrapper["result"], wrapper)
    try:
        return convert(first, into)
    except (TypeError, ValueError) as error:
        try:
            return convert(second, into)
        except (TypeError, ValueError):
            raise error from None


def convert(value: Any, into: type[T]) -> T:
    """Raises ValueError or TypeError if the value does not fit."""
    if hasattr(into, "model_validate_json"):
        return _build(into, value)  # type: ignore[no-any-return]
    return msgspec.convert(value, into, str_keys=True, dec_hook=_build)


def _build(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(dump(value))
    if isinstance(kind, type) and issubclass(kind, os.PathLike):
        return kind(value)  # type: ignore[call-arg]
    raise TypeError(f"mcpdial cannot build a {kind!r}")
