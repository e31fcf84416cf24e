"""From an annotation to its JSON Schema, and to the checks of values that come in and go out.

msgspec does the work, or Pydantic where the annotation has any of its types or constraints.
"""

import dataclasses
import inspect
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import copy
from datetime import datetime
from decimal import Decimal
from enum import Flag
from functools import cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, NotRequired, Required, Union, get_args, get_origin, get_type_hints

import msgspec

from .._wire.codec import Json, decode, dump, encode, refuse_nan
from ..schemas import Validator
from ..schemas.coercion import coerce
from ..schemas.inlining import inline, subschemas

# Apart, since a pattern that starts with a literal is searched for four times as fast.
_LARGE_FLOATS = re.compile(rb"\.(?<=\d{16}\.)"), re.compile(rb"e\+?\d\d(?:[,\]}]|$)")
_NAMES_OBJECT = re.compile(rb'"properties"|"\$ref"')
# Python allows more than these do, such as a time with no zone, a `|` in a URL and an umlaut in an address.
_STRICT_FORMATS = ("date-time", "time", "duration", "uri", "email", "ipv6", "regex")


class Shape(ABC):
    """The JSON form of one type."""

    schema: Json

    @abstractmethod
    def read(self, value: Any) -> Any:
        """From JSON's own types to this one. Raises ValueError, with a text for the caller, if it does not fit."""

    @abstractmethod
    def write(self, value: Any) -> bytes:
        """As JSON. Raises ValueError if it does not fit."""

    def read_leniently(self, value: Any) -> Any:
        """As `read`, after `coerce`. That is many times slower than asking first whether it is needed."""
        if type(value) in (list, dict) and self._accepts(value):
            with suppress(ValueError):
                return self.read(value)
        return self.read(coerce(value, self.schema, self.schema))

    def _accepts(self, value: Any) -> bool:
        try:
            return self._validator is not None and self._validator.accepts(value)
        except ValueError:
            return False

    def _held_to_schema(self, frame: bytes) -> bytes:
        if self._validator is not None and (faults := self._validator.faults(decode(frame))):
            raise ValueError(f"its result does not fit its annotation {faults[0]}")
        return frame

    @cached_property
    def _validator(self) -> Validator | None:
        with suppress(ValueError):  # such as a pattern that only Python knows
            return Validator(self.schema)
        return None


def shape_of(hint: Any, *, is_output: bool = False) -> Shape:
    """Raises TypeError if the annotation has no JSON form."""
    parts = _parts(hint, {}).values()
    for each in parts:  # of which all, or some, of the members would be lost
        if each is msgspec.Struct or (getattr(each, "__name__", "") == "BaseModel" and each.__bases__ == (object,)):
            raise TypeError(f"{each.__name__} has no fields. Name a subclass, or Any")
        if "NoExtraItems" not in repr(getattr(each, "__extra_items__", "NoExtraItems")):
            raise TypeError(f"{each.__name__} has extra_items. Use a dict")
    # Each library would pass over a constraint of the other's, and so never check it.
    if not any(map(_is_pydantic, parts)):
        shape = _plain_shape(_unaliased(hint), parts, is_output)
    elif any(isinstance(each, msgspec.Meta) for each in parts):
        raise TypeError("it mixes msgspec.Meta with Pydantic. Use Pydantic's Field instead")
    else:
        shape = _PydanticShape(hint, parts, is_output)
    _describe(shape.schema, hint)
    for each in subschemas(shape.schema) if is_output else ():
        _loosen(each)
    return shape


def _loosen(schema: Json) -> None:
    """Drop what a client judges otherwise than Python does, since it would refuse a good result."""
    if schema.get("format") in _STRICT_FORMATS:
        del schema["format"]
    if isinstance(schema.get("multipleOf"), float):  # by division, 19.99 is no multiple of 0.01
        del schema["multipleOf"]
    # For one that JavaScript cannot compile, as with `\-` in it, the TypeScript client fails the whole list of tools.
    schema.pop("pattern", None)
    for each in schema.pop("patternProperties", {}).values():
        schema["additionalProperties"] = each


def _plain_shape(hint: Any, parts: Collection[Any], is_output: bool) -> Shape:
    try:
        return _MsgspecShape(hint, parts, is_output)
    except RecursionError:
        raise TypeError("an alias in it contains itself. Use Any, or a dataclass that does") from None
    except TypeError:
        origin, inner = get_origin(hint), get_args(hint)
        if origin in (Union, UnionType):
            return _UnionShape(inner, is_output)
        if not is_output and _computed_fields(hint):
            return _ComputedShape(hint)
        if origin is list:
            return _ListShape(shape_of(inner[0], is_output=is_output))
        if origin is Annotated and not any(isinstance(each, msgspec.Meta) for each in inner):
            return shape_of(inner[0], is_output=is_output)
        if origin is Annotated and len(choices := alternatives(hint)) == 2 and NoneType in choices:
            constrained = next(whole for each, whole in constrained_alternatives(hint) if each is not NoneType)
            return _MsgspecShape(constrained | None, parts, is_output)  # msgspec has no constraints on `X | None`
        raise


def alternatives(hint: Any) -> list[Any]:
    """The types of a union, or the one type, without `Annotated`."""
    return [each for each, _ in constrained_alternatives(hint)]


def constrained_alternatives(hint: Any, constraints: tuple[Any, ...] = ()) -> list[tuple[Any, Any]]:
    """Each alternative by itself, and with the constraints that are around it."""
    if get_origin(hint := _unaliased(hint)) is Annotated:
        inner, *notes = get_args(hint)
        return constrained_alternatives(inner, (*(each for each in notes if not isinstance(each, str)), *constraints))
    if get_origin(hint) in (Union, UnionType):
        return [each for choice in get_args(hint) for each in constrained_alternatives(choice, constraints)]
    return [(hint, Annotated[hint, *constraints] if constraints else hint)]


def _unaliased(hint: Any) -> Any:
    """What `type Name = ...` stands for, unless that has parameters or contains itself."""
    if get_args(hint) or not hasattr(hint, "__value__"):
        return hint
    is_recursive = any(each in (hint, hint.__name__) for each in _parts(hint.__value__, {}).values())
    return hint if is_recursive else _unaliased(hint.__value__)


def _parts(hint: Any, found: dict[int, Any]) -> dict[int, Any]:
    """Adds the types and constraints that an annotation is made of. They go by id, since not all have a hash."""
    if hint is not None and id(hint) not in found:
        found[id(hint)] = hint
        behind = [getattr(hint, name, None) for name in ("__value__", "__supertype__")]  # an alias, a NewType
        for part in [*get_args(hint), get_origin(hint), *behind, *_fields(hint).values()]:
            _parts(part, found)
    return found


def _fields(hint: Any) -> dict[str, Any]:
    if not isinstance(hint, type) or _is_pydantic(hint):
        return {}
    has_fields = any(hasattr(hint, name) for name in ("__dataclass_fields__", "__attrs_attrs__"))
    has_fields |= issubclass(hint, dict | tuple | msgspec.Struct)
    return get_type_hints(hint, include_extras=True) if has_fields else {}


def _computed_fields(hint: Any) -> list[str]:
    """Those that a dataclass sets by itself and that have no default, which msgspec would ask of the caller."""
    fields = dataclasses.fields(hint) if isinstance(hint, type) and dataclasses.is_dataclass(hint) else ()
    return [each.name for each in fields if not each.init and each.default is each.default_factory]


def _is_pydantic(part: Any) -> bool:
    if isinstance(part, type) and dataclasses.is_dataclass(part):
        return hasattr(part, "__pydantic_validator__") or any(
            _is_pydantic(each.default) for each in dataclasses.fields(part)
        )
    kinds = getattr(part, "__mro__", None) or type(part).__mro__
    return any(kind.__module__.startswith(("pydantic", "annotated_types")) for kind in kinds)


def _describe(schema: Json, hint: Any) -> None:
    """Add what the libraries leave out: a description that is plain text in `Annotated`, and a datetime's format."""
    if get_origin(hint) in (Required, NotRequired):
        hint = get_args(hint)[0]
    if get_origin(hint := _unaliased(hint)) is list and get_args(hint) and "items" in schema:
        _describe(schema["items"], get_args(hint)[0])
    for each in [*(get_args(hint) if get_origin(hint) in (Union, UnionType) else ()), hint]:
        for text in get_args(each)[1:] if get_origin(each) is Annotated else ():
            if isinstance(text, str):
                schema["description"] = text
    if [each for each in alternatives(hint) if each is not NoneType] == [datetime]:
        schema.get("anyOf", [schema])[0].setdefault("format", "date-time")


class _MsgspecShape(Shape):
    """Any type that msgspec knows, and paths and `object`."""

    def __init__(self, hint: Any, parts: Collection[Any], is_output: bool) -> None:
        self._hint = hint
        self._decoder = msgspec.json.Decoder(hint, dec_hook=_read_other)
        schema = msgspec.json.schema(hint, schema_hook=_schema_of_other)
        for part, definition in _with_definitions(parts, schema):
            _allow_combinations(part, definition)
            properties = definition.get("properties", {})
            is_struct = isinstance(part, type) and issubclass(part, msgspec.Struct)
            renamed = {each.name: each.encode_name for each in msgspec.structs.fields(part)} if is_struct else {}
            for name, field in _fields(part).items():
                _describe(properties.get(renamed.get(name, name), {}), field)
            for name, field in getattr(part, "__dataclass_fields__", {}).items() if not is_output else ():
                if name in _computed_fields(part):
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


def _allow_combinations(kind: Any, schema: Json) -> Json:
    """Both libraries list only a flag's single members."""
    if isinstance(kind, type) and issubclass(kind, Flag) and schema.pop("enum", None):
        schema["type"] = "integer"
    return schema


def _as_structs(hint: Any, within: tuple[type, ...] = ()) -> Any:
    """The same type, with Structs for dataclasses that have no checks of their own. It is read in half the time."""
    origin: Any = Union if get_origin(hint) is UnionType else get_origin(hint)
    if origin in (list, dict, Union) and get_args(hint):
        return origin[tuple(_as_structs(each, within) for each in get_args(hint))]
    is_plain = isinstance(hint, type) and dataclasses.is_dataclass(hint) and not issubclass(hint, Generic)
    if not is_plain or hint in within or hasattr(hint, "__post_init__"):
        return hint
    hints = _fields(hint)
    fields = [(each.name, _as_structs(hints[each.name], (*within, hint))) for each in dataclasses.fields(hint)]
    return msgspec.defstruct(hint.__name__, fields, gc=False)


class _ComputedShape(_MsgspecShape):
    """A dataclass with computed fields, read by way of one that lacks them."""

    def __init__(self, kind: type) -> None:
        self._kind, hints = kind, _fields(kind)
        given = [(each.name, hints[each.name], copy(each)) for each in dataclasses.fields(kind) if each.init]
        hint = dataclasses.make_dataclass(kind.__name__, given, namespace={"__doc__": kind.__doc__})
        super().__init__(hint, _parts(hint, {}).values(), False)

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


class _UnionShape(Shape):
    """A union that msgspec refuses, as of two dataclasses. Of those that fit, the one that loses least wins."""

    def __init__(self, hints: tuple[Any, ...], is_output: bool) -> None:
        self._choices = choices = [shape_of(each, is_output=is_output) for each in hints]
        classes = [set(filter(_fields, _parts(each, {}).values())) for each in hints]
        self._classes = dict(zip(choices, classes, strict=True))
        self.schema = {"anyOf": [dict(each.schema) for each in choices]}
        hoist_definitions(self.schema, self.schema["anyOf"])

    def read(self, value: Any) -> Any:
        faults = []
        for choice in [each for each in self._choices if each._accepts(value)] or self._choices:
            try:
                if not choice._accepts(value):
                    coerce(value, choice.schema, choice.schema)  # which refuses a member that would be lost
                return choice.read(value)
            except ValueError as error:
                faults.append(str(error))
        raise _fits_none(faults)

    def write(self, value: Any) -> bytes:
        size, first = len(encode(value)), value
        while type(first) in (list, tuple) and first:
            first = first[0]
        # Those that name its class come first, or a `dict` would take all of a subclass's members.
        own = [choice for choice, classes in self._classes.items() if not classes.isdisjoint(type(first).__mro__)]
        for choices in (own, self._choices):
            best, faults = b"", []
            for choice in choices:
                try:
                    if len(best := max(best, choice.write(value), key=len)) >= size:
                        break
                except ValueError as error:
                    faults.append(str(error))
            if best:
                return best
        raise _fits_none(faults)


def _fits_none(faults: list[str]) -> ValueError:
    return ValueError(f"it fits none of the alternatives ({'; '.join(faults)})")


class _ListShape(Shape):
    """A list of such a union."""

    def __init__(self, item: Shape) -> None:
        self._item = item
        self.schema = {"type": "array", "items": dict(item.schema)}
        hoist_definitions(self.schema, [self.schema["items"]])

    def read(self, value: Any) -> Any:
        return list(map(self._item.read, msgspec.convert(value, list)))

    def write(self, value: Any) -> bytes:
        return b"[%b]" % b",".join(map(self._item.write, msgspec.convert(value, list)))


class _PydanticShape(Shape):
    """Runs a model's own validators and serializers."""

    def __init__(self, hint: Any, parts: Collection[Any], is_output: bool) -> None:
        import pydantic.json_schema

        class Generator(pydantic.json_schema.GenerateJsonSchema):
            def enum_schema(self, schema: Any) -> Json:
                return _allow_combinations(schema["cls"], super().enum_schema(schema))

        self._error = pydantic.ValidationError
        self._models = tuple(
            each for each in parts if isinstance(each, type) and hasattr(each, "__pydantic_validator__")
        )
        choices = [get_origin(each) or each for each in alternatives(hint) if each is not NoneType]
        self._allows_dict = len(choices) > 1 and dict in choices
        self._has_own_validators = any(type(each).__module__ == "pydantic.functional_validators" for each in parts)
        try:
            self._adapter = pydantic.TypeAdapter(hint)
            schema = self._adapter.json_schema(
                mode="serialization" if is_output else "validation", schema_generator=Generator
            )
        except pydantic.PydanticUserError as error:
            raise TypeError(error.message.rstrip(".")) from None
        self.schema = inline(schema, closes=not is_output)
        # What one model of a union refuses, a smaller one would take, without the members that it lacks.
        can_forbid = "extra" in inspect.signature(self._adapter.validate_json).parameters  # since Pydantic 2.12
        self._options: Json = {"extra": "forbid"} if can_forbid and _has_closed_union(self.schema) else {}

    def read(self, value: Any) -> Any:
        frame = dump(value)
        if any(each.search(frame) for each in _LARGE_FLOATS):
            coerce(value, self.schema, self.schema)  # which refuses one as an integer, unlike Pydantic
        try:
            return self._adapter.validate_json(frame, **self._options)
        except self._error as error:
            faults = [
                ": ".join(filter(None, [".".join(map(str, each["loc"])), each["msg"]])) for each in error.errors()
            ]
            raise ValueError("; ".join(faults[:10])) from None

    def write(self, value: Any) -> bytes:
        # Validating would run an instance's validators again, and may take a dict for a model that has less.
        is_ready = _holds_only(value, self._models) or (self._allows_dict and type(value) is dict)
        if is_ready and not self._has_own_validators:
            with suppress(ValueError):
                return self._write_as_it_is(value)
        return self._write_as_it_is(self._adapter.validate_python(value))

    def _write_as_it_is(self, value: Any) -> bytes:
        frame: bytes = self._adapter.dump_json(value, by_alias=True, warnings="error")
        if b"null" in frame or b"NaN" in frame or b"Infinity" in frame:  # how a model may write those
            refuse_nan(self._adapter.dump_python(value))
        return self._held_to_schema(frame)  # Pydantic trusts an instance, however it was made or changed


def _has_closed_union(schema: Json) -> bool:
    """Whether it has a choice between objects, and no object that takes members beyond its own."""
    parts = list(subschemas(schema))
    counts = (sum(bool(_NAMES_OBJECT.search(dump(each))) for each in part.get("anyOf", ())) for part in parts)
    return max(counts) > 1 and not any("properties" in each and each.get("additionalProperties") for each in parts)


def _holds_only(value: Any, kinds: tuple[type, ...]) -> bool:
    if type(value) in (list, tuple, dict) and value:
        return all(_holds_only(each, kinds) for each in (value.values() if type(value) is dict else value))
    return value is None or isinstance(value, kinds)


def hoist_definitions(root: Json, parts: list[Json]) -> None:
    """Move the parts' recursive definitions to the root, where their references lead."""
    for part in parts:
        for name, definition in part.pop("$defs", {}).items():
            if root.setdefault("$defs", {}).setdefault(name, definition) != definition:
                raise TypeError(f"two different recursive types are called {name}")
