"""The shapes that msgspec reads and writes."""

import dataclasses
import os
import re
from collections.abc import Collection, Iterator
from copy import copy
from decimal import Decimal
from functools import cached_property
from types import UnionType
from typing import Any, Generic, Union, get_args, get_origin

import msgspec

from ..._wire.codec import Json, decode, dump, encode
from ...schemas.coercion import coerce
from ...schemas.inlining import inline
from .hints import computed_fields, fields_of, parts_of
from .schemas import allow_combinations, describe
from .shape import Shape


class MsgspecShape(Shape):
    """Any type that msgspec knows, and paths and `object`."""

    def __init__(self, hint: Any, parts: Collection[Any], is_output: bool) -> None:
        self._hint = hint
        self._decoder = msgspec.json.Decoder(hint, dec_hook=_read_other)
        schema = msgspec.json.schema(hint, schema_hook=_schema_of_other)
        for part, definition in _with_definitions(parts, schema):
            allow_combinations(part, definition)
            properties = definition.get("properties", {})
            is_struct = isinstance(part, type) and issubclass(part, msgspec.Struct)
            renamed = {each.name: each.encode_name for each in msgspec.structs.fields(part)} if is_struct else {}
            for name, field in fields_of(part).items():
                describe(properties.get(renamed.get(name, name), {}), field)
            for name, field in getattr(part, "__dataclass_fields__", {}).items() if not is_output else ():
                if name in computed_fields(part):
                    raise TypeError(f"{part.__name__}.{name} has init=False, so here it needs a default")
                if not field.init:  # not a caller's to set
                    properties.pop(name, None)
        self.schema = inline(schema, closes=not is_output, keeps_titles=False)
        self._names_members = b'"properties"' in dump(self.schema)
        self._has_decimals = any(each is Decimal for each in parts)
        # What the schema says and the decoder does not check. It takes a number for a decimal, which is text.
        self._has_extras = any(isinstance(each, msgspec.Meta) and each.extra_json_schema for each in parts)
        self._says_more = self._has_extras or self._has_decimals or b'"uniqueItems"' in dump(self.schema)

    def read(self, value: Any) -> Any:
        if self._has_extras and self._validator is not None and (faults := self._validator.faults(value)):
            raise ValueError(str(faults[0]))
        value = msgspec.convert(value, self._hint, str_keys=True, dec_hook=_read_other)
        return _with_finite_decimals(value) if self._has_decimals else value

    def write(self, value: Any) -> bytes:
        frame = self._pruned(encode(value, mends=True))
        if self._has_decimals and re.search(b"nan|inf", frame.lower()):
            _with_finite_decimals(self._decoder.decode(frame))
        return self._held_to_schema(frame) if self._says_more else frame

    @cached_property
    def _checker(self) -> msgspec.json.Decoder[Any]:
        return msgspec.json.Decoder(_as_structs(self._hint), dec_hook=_read_other)

    def _pruned(self, frame: bytes) -> bytes:
        try:
            read_back = self._checker.decode(frame)  # encoding alone checks nothing
            if not self._names_members or dump(read_back) == frame:
                return frame
        except ValueError:
            pass
        # A subclass or a dict may have more members than the type, such as a password.
        frame = dump(coerce(decode(frame), self.schema, self.schema, prunes=True))
        self._decoder.decode(frame)
        return frame


def _with_definitions(parts: Collection[Any], schema: Json) -> Iterator[tuple[Any, Json]]:
    """Each class, with each of its definitions. A generic one has a definition for each use."""
    for part in parts:
        name = getattr(part, "__name__", None)
        # As msgspec tells two classes of one name apart.
        full_name = re.sub(r"[^-.\w]", "_", f"{getattr(part, '__module__', '')}.{getattr(part, '__qualname__', '')}")
        for key, each in schema.get("$defs", {}).items():
            if key in (name, full_name) or each.get("title", "").startswith(f"{name}["):
                yield part, each


def _as_structs(hint: Any, within: tuple[type, ...] = ()) -> Any:
    """The same type, with Structs for dataclasses that have no checks of their own. It is read in half the time."""
    origin: Any = Union if get_origin(hint) is UnionType else get_origin(hint)
    if origin in (list, dict, Union) and get_args(hint):
        return origin[tuple(_as_structs(each, within) for each in get_args(hint))]
    is_plain = isinstance(hint, type) and dataclasses.is_dataclass(hint) and not issubclass(hint, Generic)
    if not is_plain or hint in within or hasattr(hint, "__post_init__"):
        return hint
    hints = fields_of(hint)
    fields = [(each.name, _as_structs(hints[each.name], (*within, hint))) for each in dataclasses.fields(hint)]
    return msgspec.defstruct(hint.__name__, fields, gc=False)


class ComputedShape(MsgspecShape):
    """A dataclass with computed fields, read by way of one that lacks them."""

    def __init__(self, kind: type) -> None:
        self._kind, hints = kind, fields_of(kind)
        given = [(each.name, hints[each.name], copy(each)) for each in dataclasses.fields(kind) if each.init]
        hint = dataclasses.make_dataclass(kind.__name__, given, namespace={"__doc__": kind.__doc__})
        super().__init__(hint, parts_of(hint, {}).values(), False)

    def read(self, value: Any) -> Any:
        return self._kind(**vars(super().read(value)))


def _with_finite_decimals(value: Any) -> Any:
    parts = [msgspec.to_builtins(value, builtin_types=[Decimal], enc_hook=id)]
    for each in parts:  # which grows meanwhile
        if type(each) is Decimal and not each.is_finite():
            raise ValueError("Expected a finite number")
        if type(each) in (dict, list, tuple):
            parts += each.items() if type(each) is dict else each
    return value


def _schema_of_other(kind: Any) -> Json:
    if kind is object:
        return {"title": "Any"}  # which is dropped later, since msgspec refuses an empty schema
    if not (isinstance(kind, type) and issubclass(kind, os.PathLike)):
        raise TypeError(f"{getattr(kind, '__name__', kind)} has no JSON form")
    return {"type": "string"}


def _read_other(kind: Any, value: Any) -> Any:
    if kind is object:
        return value
    if not isinstance(value, str):
        raise TypeError("Expected a path, as text")
    return kind(value)
