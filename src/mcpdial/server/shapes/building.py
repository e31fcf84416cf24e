"""Builds an annotation's shape, on msgspec unless it has any of Pydantic's types or constraints."""

from collections.abc import Collection
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

from ..._wire.codec import encode
from ...schemas.coercion import coerce
from ...schemas.inlining import subschemas
from .hints import alternatives, computed_fields, constrained_alternatives, fields_of, is_pydantic, parts_of, unaliased
from .schemas import describe, hoist_definitions, loosen
from .shape import Shape
from .with_msgspec import ComputedShape, MsgspecShape
from .with_pydantic import PydanticShape


def shape_of(hint: Any, *, is_output: bool = False) -> Shape:
    """Raises TypeError if the annotation has no JSON form."""
    parts = parts_of(hint, {}).values()
    for each in parts:  # of which all, or some, of the members would be lost
        if each is msgspec.Struct or (getattr(each, "__name__", "") == "BaseModel" and each.__bases__ == (object,)):
            raise TypeError(f"{each.__name__} has no fields. Name a subclass, or Any")
        if "NoExtraItems" not in repr(getattr(each, "__extra_items__", "NoExtraItems")):
            raise TypeError(f"{each.__name__} has extra_items. Use a dict")
    # Each library would pass over a constraint of the other's, and so never check it.
    if not any(map(is_pydantic, parts)):
        shape = _plain_shape(unaliased(hint), parts, is_output)
    elif any(isinstance(each, msgspec.Meta) for each in parts):
        raise TypeError("it mixes msgspec.Meta with Pydantic. Use Pydantic's Field instead")
    else:
        shape = PydanticShape(hint, parts, is_output)
    describe(shape.schema, hint)
    for each in subschemas(shape.schema) if is_output else ():
        loosen(each)
    return shape


def _plain_shape(hint: Any, parts: Collection[Any], is_output: bool) -> Shape:
    try:
        return MsgspecShape(hint, parts, is_output)
    except RecursionError:
        raise TypeError("an alias in it contains itself. Use Any, or a dataclass that does") from None
    except TypeError:
        origin, inner = get_origin(hint), get_args(hint)
        if origin in (Union, UnionType):
            return _UnionShape(inner, is_output)
        if not is_output and computed_fields(hint):
            return ComputedShape(hint)
        if origin is list:
            return _ListShape(shape_of(inner[0], is_output=is_output))
        if origin is Annotated and not any(isinstance(each, msgspec.Meta) for each in inner):
            return shape_of(inner[0], is_output=is_output)
        if origin is Annotated and len(choices := alternatives(hint)) == 2 and NoneType in choices:
            constrained = next(whole for each, whole in constrained_alternatives(hint) if each is not NoneType)
            return MsgspecShape(constrained | None, parts, is_output)  # msgspec has no constraints on `X | None`
        raise


class _UnionShape(Shape):
    """A union that msgspec refuses, as of two dataclasses. Of those that fit, the one that loses least wins."""

    def __init__(self, hints: tuple[Any, ...], is_output: bool) -> None:
        self._choices = choices = [shape_of(each, is_output=is_output) for each in hints]
        classes = [set(filter(fields_of, parts_of(each, {}).values())) for each in hints]
        self._classes = dict(zip(choices, classes, strict=True))
        self.schema = {"anyOf": [dict(each.schema) for each in choices]}
        hoist_definitions(self.schema, self.schema["anyOf"])

    def read(self, value: Any) -> Any:
        faults = []
        for choice in [each for each in self._choices if each.accepts(value)] or self._choices:
            try:
                if not choice.accepts(value):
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
