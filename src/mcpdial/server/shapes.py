"""From an annotation to its JSON Schema, and to the checks of values that come in and go out.

msgspec does the work, or Pydantic where the annotation has any of its types or constraints.
"""

import dataclasses
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import msgspec

from .._wire.codec import Json, dump, encode, refuse_nan
from ..schemas.inlining import inline


class Shape(ABC):
    """The JSON form of one type."""

    schema: Json

    @abstractmethod
    def read(self, value: Any) -> Any:
        """From JSON's own types to this one. Raises ValueError, with a text for the caller, if it does not fit."""

    @abstractmethod
    def write(self, value: Any) -> bytes:
        """As JSON. Raises ValueError if it does not fit."""


def shape_of(hint: Any, *, is_output: bool = False) -> Shape:
    """Raises TypeError if the annotation has no JSON form."""
    described = [each for each in get_args(hint)[1:] if isinstance(each, str)] if get_origin(hint) is Annotated else []
    shape = _shape_of(hint, is_output)
    if described:
        shape.schema["description"] = described[-1]
    return shape


def _shape_of(hint: Any, is_output: bool) -> Shape:
    if _needs_pydantic(hint, set()):
        return _PydanticShape(hint, is_output)
    try:
        return _MsgspecShape(hint)
    except TypeError:
        if get_origin(hint) not in (Union, UnionType):
            raise
    return _UnionShape([_shape_of(each, is_output) for each in get_args(hint)])


def _needs_pydantic(hint: Any, seen: set[int]) -> bool:
    """msgspec would pass over a constraint that is not its own, and so never check it."""
    if id(hint) in seen:
        return False
    seen.add(id(hint))
    kinds = getattr(hint, "__mro__", None) or type(hint).__mro__
    if any(kind.__module__.startswith(("pydantic", "annotated_types")) for kind in kinds):
        return True
    parts = list(get_args(hint)) or [getattr(hint, name, None) for name in ("__value__", "__supertype__")]
    if isinstance(hint, type) and (dataclasses.is_dataclass(hint) or issubclass(hint, dict | tuple | msgspec.Struct)):
        parts += get_type_hints(hint, include_extras=True).values()
    return any(_needs_pydantic(part, seen) for part in parts if part is not None)


class _MsgspecShape(Shape):
    """Any type that msgspec knows, and paths."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint
        self._decoder = msgspec.json.Decoder(hint, dec_hook=_read_path)
        self.schema = inline(msgspec.json.schema(hint, schema_hook=_schema_of_path), keeps_titles=False)

    def read(self, value: Any) -> Any:
        return msgspec.convert(value, self._hint, str_keys=True, dec_hook=_read_path)

    def write(self, value: Any) -> bytes:
        self._decoder.decode(frame := encode(value))  # encoding alone checks nothing
        return frame


def _schema_of_path(kind: Any) -> Json:
    if not (isinstance(kind, type) and issubclass(kind, os.PathLike)):
        raise TypeError(f"{getattr(kind, '__name__', kind)} has no JSON form")
    return {"type": "string"}


def _read_path(kind: Any, value: Any) -> Any:
    if not isinstance(value, str):
        raise TypeError("Expected a path, as text")
    return kind(value)


class _UnionShape(Shape):
    """A union that msgspec cannot tell apart by itself, such as two dataclasses. The first choice that fits wins."""

    def __init__(self, choices: list[Shape]) -> None:
        self._choices = choices
        self.schema = {"anyOf": [each.schema for each in choices]}
        hoist_definitions(self.schema, self.schema["anyOf"])

    def read(self, value: Any) -> Any:
        # One that has all of an object's members goes before one that would drop some.
        def loses(choice: Shape) -> bool:
            return isinstance(value, dict) and not value.keys() <= choice.schema.get("properties", value).keys()

        for choice in sorted(self._choices, key=loses):
            with suppress(ValueError):
                return choice.read(value)
        raise ValueError("it fits none of the alternatives")

    def write(self, value: Any) -> bytes:
        for choice in self._choices:
            with suppress(ValueError):
                return choice.write(value)
        raise ValueError("it fits none of the alternatives")


class _PydanticShape(Shape):
    """Runs a model's own validators and serializers."""

    def __init__(self, hint: Any, is_output: bool) -> None:
        import pydantic

        self._error = pydantic.ValidationError
        try:
            self._adapter = pydantic.TypeAdapter(hint)
            self.schema = inline(self._adapter.json_schema(mode="serialization" if is_output else "validation"))
        except pydantic.PydanticUserError as error:
            raise TypeError(error.message) from None

    def read(self, value: Any) -> Any:
        try:
            return self._adapter.validate_json(dump(value))
        except self._error as error:
            faults = [
                ": ".join(filter(None, [".".join(map(str, each["loc"])), each["msg"]])) for each in error.errors()
            ]
            raise ValueError("; ".join(faults[:10])) from None

    def write(self, value: Any) -> bytes:
        value = self._adapter.validate_python(value)
        frame: bytes = self._adapter.dump_json(value, by_alias=True, warnings="error")
        if b"null" in frame or b"NaN" in frame or b"Infinity" in frame:  # how a model may write those
            refuse_nan(self._adapter.dump_python(value))
        return frame


def hoist_definitions(root: Json, parts: list[Json]) -> None:
    """Move the parts' recursive definitions to the root, where their references lead."""
    for part in parts:
        for name, definition in part.pop("$defs", {}).items():
            if root.setdefault("$defs", {}).setdefault(name, definition) != definition:
                raise TypeError(f"two different recursive types are called {name}")
