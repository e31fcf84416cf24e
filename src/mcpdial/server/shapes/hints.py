"""Takes annotations apart."""

import dataclasses
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import msgspec


def alternatives(hint: Any) -> list[Any]:
    """The types of a union, or the one type, without `Annotated`."""
    return [each for each, _ in constrained_alternatives(hint)]


def constrained_alternatives(hint: Any, constraints: tuple[Any, ...] = ()) -> list[tuple[Any, Any]]:
    """Each alternative by itself, and with the constraints that are around it."""
    if get_origin(hint := unaliased(hint)) is Annotated:
        inner, *notes = get_args(hint)
        return constrained_alternatives(inner, (*(each for each in notes if not isinstance(each, str)), *constraints))
    if get_origin(hint) in (Union, UnionType):
        return [each for choice in get_args(hint) for each in constrained_alternatives(choice, constraints)]
    return [(hint, Annotated[hint, *constraints] if constraints else hint)]


def unaliased(hint: Any) -> Any:
    """What `type Name = ...` stands for, unless that has parameters or contains itself."""
    if get_args(hint) or not hasattr(hint, "__value__"):
        return hint
    is_recursive = any(each in (hint, hint.__name__) for each in parts_of(hint.__value__, {}).values())
    return hint if is_recursive else unaliased(hint.__value__)


def parts_of(hint: Any, found: dict[int, Any]) -> dict[int, Any]:
    """Adds the types and constraints that an annotation is made of. They go by id, since not all have a hash."""
    if hint is not None and id(hint) not in found:
        found[id(hint)] = hint
        behind = [getattr(hint, name, None) for name in ("__value__", "__supertype__")]  # an alias, a NewType
        for part in [*get_args(hint), get_origin(hint), *behind, *fields_of(hint).values()]:
            parts_of(part, found)
    return found


def fields_of(hint: Any) -> dict[str, Any]:
    if not isinstance(hint, type) or is_pydantic(hint):
        return {}
    has_fields = any(hasattr(hint, name) for name in ("__dataclass_fields__", "__attrs_attrs__"))
    has_fields |= issubclass(hint, dict | tuple | msgspec.Struct)
    return get_type_hints(hint, include_extras=True) if has_fields else {}


def computed_fields(hint: Any) -> list[str]:
    """Those that a dataclass sets by itself and that have no default, which msgspec would ask of the caller."""
    fields = dataclasses.fields(hint) if isinstance(hint, type) and dataclasses.is_dataclass(hint) else ()
    return [each.name for each in fields if not each.init and each.default is each.default_factory]


def is_pydantic(part: Any) -> bool:
    if isinstance(part, type) and dataclasses.is_dataclass(part):
        return hasattr(part, "__pydantic_validator__") or any(
            is_pydantic(each.default) for each in dataclasses.fields(part)
        )
    kinds = getattr(part, "__mro__", None) or type(part).__mro__
    return any(kind.__module__.startswith(("pydantic", "annotated_types")) for kind in kinds)
