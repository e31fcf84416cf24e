"""Typed views of wire objects.

A value keeps the dict that it came from and reads its fields out of it on demand. So nothing that a server
sent is ever lost, and a long list costs little until it is used. Types are checked up front, by msgspec.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import or_
from types import NoneType, UnionType
from typing import (
    Any,
    ClassVar,
    Literal,
    Self,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec

from .._wire.codec import Json, plain

_REQUIRED: Any = object()


def member(*, default: Any = _REQUIRED, key: str | None = None) -> Any:
    """Declare a field whose default is mutable, or whose wire name is not its name in camelCase."""
    return _Field(default, key)


class _Field:
    def __init__(self, default: Any, key: str | None) -> None:
        self.default = default
        self.key = key or ""
        self.read: Callable[[Any], Any] | None = None

    def __get__(self, value: "Value | None", owner: type | None = None) -> Any:
        if value is None:
            return self
        raw = value._wire.get(self.key)
        if raw is not None and self.read is None:
            return raw
        if raw is None and not isinstance(self.default, list | dict):
            return self.default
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

    def to_dict(self) -> Json:
        """A copy of the wire form with nothing lost, unknown members included."""
        return plain(self)  # type: ignore[no-any-return]

    def __wire__(self) -> Json:
        # An empty default that was only looked at is not part of the wire form.
        return self._wire | {key: kept for key, kept in self.__dict__.items() if kept or self._wire.get(key)}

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
            shape, field.read = _plan(hints[name])
            columns.append((name, shape) if field.default is _REQUIRED else (name, shape | None, None))
        keys = {name: field.key for name, field in cls._fields.items()}
        cls._shape = msgspec.defstruct(cls.__name__, columns, rename=keys, kw_only=True, gc=False)
        return cls._shape


def _plan(hint: Any) -> tuple[Any, Callable[[Any], Any] | None]:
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
        return dict, read
    if origin is list:
        shape, item = _plan(args[0])
        return list[shape], item and (lambda raw: list(map(item, raw)))  # type: ignore[valid-type]
    if _is_value(hint):
        return hint._shape or hint._compile(), hint.from_dict
    return hint, None


def _is_value(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, Value)


def _first_that_fits(choices: list[type[Value]], raw: Json) -> Value:
    """Tell a union's members apart by their `type` and their shape. The last choice takes the rest."""
    for choice in choices[:-1]:
        tag = choice._fields.get("type")
        if tag is None or tag.default == raw.get("type"):
            try:
                return choice.from_dict(raw)
            except ValueError:
                pass
    return choices[-1].from_dict(raw)
