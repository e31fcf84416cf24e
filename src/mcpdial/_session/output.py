"""Checks a tool's structured result against its schema, and turns it into the user's type."""

import os
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from .._wire.codec import decode, dump
from ..schemas import SchemaError, Validator

T = TypeVar("T")


@lru_cache(maxsize=512)
def compiled(schema: bytes) -> Validator | str:
    """The schema, or why it cannot be used."""
    try:
        return Validator(decode(schema))
    except SchemaError as error:
        return str(error)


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
