"""Typed views of wire objects.

A value keeps the dict that it came from and reads its fields out of it on demand. So nothing that a server
sent is ever lost, and a long list costs little until it is used. Types are checked up front, by msgspec.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Self, Union, dataclass_transform, get_args, get_origin, get_type_hints

import msgspec

from .._logs import logger
from .._wire.codec import Json, plain

_REQUIRED: Any = object()
TYPES: dict[str, Any] = {}
"""Each type of value, by the name that the method table has for it."""
_NOT_AN_OBJECT: Any = list | str | float | bool | None


def member(*, default: Any = _REQUIRED, key: str | None = None, tolerant: bool = False) -> Any:
    """Declare a field whose default is mutable, or whose wire name is not its name in camelCase.

    Where a `tolerant` field should hold objects, a server may send other things without losing the whole value.
    """
    return _Field(default, key, tolerant)


class _Field:
    """Reads one member from the wire form, on demand."""

    def __init__(self, default: Any, key: str | None, is_tolerant: bool = False) -> None:
        self.default = default
        self.key = key or ""
        self.is_tolerant = is_tolerant
        self.read: Callable[[Any], Any] | None = None

    def __get__(self, value: "Value | None", owner: type | None = None) -> Any:
        if value is None:
            return self
        raw = value._wire.get(self.key)
        if raw is not None and self.read is None:
            return raw
        if raw is None and not isinstance(self.default, list | dict):
            return self.read(None) if self.is_tolerant and self.read else self.default
        # Kept, so that the caller's changes to it last.
        if self.key not in value.__dict__:
            value.__dict__[self.key] = self.default.copy() if raw is None or not self.read else self.read(raw)
        return value.__dict__[self.key]

    def __set__(self, value: "Value", new: Any) -> None:
        value.__dict__.pop(self.key, None)
        if new is None:
            value._wire.pop(self.key, None)
        else:
            value._wire[self.key] = plain(new)


@dataclass_transform(kw_only_default=True, field_specifiers=(member,))
class Value:
    """The base of all typed values. Subclasses declare their fields as a dataclass would."""

    __slots__ = ("__dict__", "_wire")
    _fields: ClassVar[dict[str, _Field]] = {}
    _shape: ClassVar[Any] = None

    def __init_subclass__(cls) -> None:
        cls._shape = None
        TYPES.setdefault(cls.__name__, cls)
        cls._fields = dict(cls._fields)
        for name in cls.__annotations__:
            declared = cls.__dict__.get(name, _REQUIRED)
            field = declared if isinstance(declared, _Field) else _Field(declared, None)
            first, *rest = name.split("_")
            field.key = field.key or ("_meta" if name == "meta" else first + "".join(map(str.title, rest)))
            cls._fields[name] = field
            setattr(cls, name, field)

    def __init__(self, **fields: Any) -> None:
        self._wire: Json = {}
        for name, field in self._fields.items():
            given = fields.pop(name, field.default)
            if given is _REQUIRED:
                raise TypeError(f"{type(self).__name__}() needs {name}")
            setattr(self, name, given)
            if field.is_tolerant:  # of a server, but a caller's mistake is better refused
                _require_objects(name, (given or ()) if isinstance(field.default, list) else [given])
        if fields:
            raise TypeError(f"{type(self).__name__}() has no field {next(iter(fields))}")
        self.from_dict(self._wire)

    @classmethod
    def from_dict(cls, wire: Any) -> Self:
        """View a wire object, without copying it. Raises ValueError if a member is missing or mistyped."""
        msgspec.convert(wire, cls._shape or cls._compile())
        value = cls.__new__(cls)
        value._wire = wire
        return value

    @classmethod
    def _from_dicts(cls, wires: list[Any]) -> list[Self]:
        """As `from_dict` on each, with one call of msgspec for all."""
        msgspec.convert(wires, list[cls._shape or cls._compile()])  # type: ignore[misc]
        values = [cls.__new__(cls) for _ in wires]
        for value, wire in zip(values, wires, strict=True):
            value._wire = wire
        return values

    def to_wire(self) -> Json:
        """As `to_dict`, without the members that mcpdial has added, so that it can be passed on to a peer."""
        return {key: each for key, each in self.to_dict().items() if not key.startswith("mcpdial/")}

    def to_dict(self) -> Json:
        """A copy of the wire form with nothing lost, unknown members included."""
        return plain(self)  # type: ignore[no-any-return]

    def __wire__(self) -> Json:
        # An empty default that was only looked at is not part of the wire form.
        return self._wire | {
            key: kept.whole() if type(kept) is _Objects else kept
            for key, kept in self.__dict__.items()
            if kept or self._wire.get(key)
        }

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """Makes `dict(value)` the wire form, which is how FastAPI encodes an object that it does not know."""
        return iter(self.to_dict().items())

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from ._pydantic import schema_of

        return schema_of(cls)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Json:
        from ._pydantic import json_schema_of

        return json_schema_of(cls._shape or cls._compile())

    @property
    def __pydantic_serializer__(self) -> Any:
        """What Pydantic looks for where the declared type is `Any`, as in a plain `dict`."""
        if "pydantic_core" not in sys.modules:  # someone is only looking through the attributes
            raise AttributeError("__pydantic_serializer__")
        from ._pydantic import SERIALIZER

        return SERIALIZER

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.to_dict() == other.to_dict()

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_dict, (self.to_dict(),)

    def __repr__(self) -> str:
        shown = (name for name, field in self._fields.items() if self._wire.get(field.key) is not None)
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    @classmethod
    def _compile(cls) -> Any:
        """Build, on first use, the Struct that checks this type and the readers of its nested values."""
        hints = get_type_hints(cls)
        columns: list[Any] = []
        for name, field in cls._fields.items():
            shape, field.read = _plan(hints[name], field.is_tolerant)
            columns.append((name, shape) if field.default is _REQUIRED else (name, shape | None, None))
        keys = {name: field.key for name, field in cls._fields.items()}
        cls._shape = msgspec.defstruct(cls.__name__, columns, rename=keys, kw_only=True, gc=False)
        return cls._shape


class _Objects(list[Any]):
    """The objects of an array that holds other things too, which stay in the wire form."""

    others: Mapping[int, Any] = {}

    def whole(self) -> list[Any]:
        items = list(self)
        for index, other in self.others.items():
            items.insert(index, other)
        return items


def _read_objects(kind: type[Value], raw: list[Any]) -> list[Any]:
    items = [kind.from_dict(each) for each in raw if isinstance(each, Mapping)]
    if len(items) == len(raw):
        return items
    objects = _Objects(items)
    objects.others = {index: each for index, each in enumerate(raw) if not isinstance(each, Mapping)}
    logger.warning("Skipping %d of %d items that should be %s objects.", len(objects.others), len(raw), kind.__name__)
    return objects


def _require_objects(name: str, items: Any) -> None:
    for each in items:
        if not (isinstance(each, Value) or isinstance(plain(each), dict)):
            raise ValueError(f"Expected `object`, got `{type(each).__name__}` - at `$.{name}`")


def _plan(hint: Any, is_tolerant: bool = False) -> tuple[Any, Callable[[Any], Any] | None]:
    """The type that msgspec checks for a field, and the function that wraps its raw value, if any."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Literal:
        return str, None  # a later version may add a choice
    if origin in (Union, UnionType):
        choices = [arg for arg in args if arg is not NoneType]
        if len(choices) == 1:
            return _plan(choices[0])
        if not any(map(_is_value, choices)):
            shapes, readers = zip(*map(_plan, choices), strict=True)
            of_list = next(filter(None, readers), None)
            return reduce(or_, shapes), of_list and (lambda raw: of_list(raw) if type(raw) is list else raw)
        read = partial(_first_that_fits, [choice for choice in choices if _is_value(choice)])
        if any(get_origin(choice) is list for choice in choices):
            return dict | list[Json], lambda raw: list(map(read, raw)) if type(raw) is list else read(raw)
        return Any if is_tolerant else dict, read
    if origin is list:
        shape, item = _plan(args[0], is_tolerant)
        if is_tolerant and _is_value(args[0]):
            return list[shape | _NOT_AN_OBJECT], partial(_read_objects, args[0])  # type: ignore[valid-type]
        return list[shape], item and (lambda raw: list(map(item, raw)))  # type: ignore[valid-type]
    if _is_value(hint):
        return hint._shape or hint._compile(), hint.from_dict
    return hint, None


def _is_value(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, Value)


def _first_that_fits(choices: list[type[Value]], raw: Any) -> Value:
    """Tell a union's members apart by their `type` and their shape. The last choice takes the rest."""
    for choice in choices[:-1] if isinstance(raw, Mapping) else ():
        tag = choice._fields.get("type")
        if tag is None or tag.default == raw.get("type"):
            try:
                return choice.from_dict(raw)
            except ValueError:
                pass
    return choices[-1].from_dict(raw)
