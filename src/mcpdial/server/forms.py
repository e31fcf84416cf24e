"""The forms that `Context.elicit` sends, and the checks of their answers."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from .._wire.codec import Json, decode, encode, plain
from ..errors import ConfigError
from ..schemas import Validator
from ..schemas.inlining import without_null
from .shapes.building import shape_of


class Form(NamedTuple):
    """`read` raises ValueError if an answer does not fit."""

    cached_schema: Json
    read: Callable[[Json], Any]

    @property
    def schema(self) -> Json:
        """A copy, since middleware may change it for one caller."""
        return plain(self.cached_schema)  # type: ignore[no-any-return]


def from_schema(given: Json) -> Form:
    is_whole = given.get("type") == "object"
    return _compiled(encode(given if is_whole else {"type": "object", "properties": given}))


@lru_cache(maxsize=256)
def _compiled(text: bytes) -> Form:
    validator = Validator(schema := decode(text))

    def read(content: Json) -> Json:
        if faults := validator.faults(content):
            raise ValueError(str(faults[0]))
        return content

    return Form(schema, read)


@lru_cache(maxsize=256)
def from_type(into: Any) -> Form:
    """A type that is not an object, such as `bool`, is a form with the one field `value`."""
    try:
        shape = shape_of(into)
    except TypeError as error:
        raise ConfigError(f"{into!r} cannot be a form: {error}.") from None
    if "properties" not in shape.schema:
        schema = {"type": "object", "properties": {"value": _field("value", shape.schema)}, "required": ["value"]}
        return Form(schema, lambda content: shape.read_leniently(content.get("value")))
    properties, required = shape.schema["properties"], shape.schema.get("required", [])
    # A form has no null, so a field that may be None may be left out.
    nulls = dict.fromkeys(name for name in required if {"type": "null"} in properties[name].get("anyOf", ()))
    fields = {name: _field(name, each) for name, each in properties.items()}
    schema = {"type": "object", "properties": fields, "required": [name for name in required if name not in nulls]}
    # Another member could set a field that is not the caller's to give.
    return Form(
        schema, lambda given: shape.read_leniently(nulls | {name: given[name] for name in fields if name in given})
    )


def _field(name: str, schema: Json) -> Json:
    field = _as_choice(without_null(schema))
    if items := field.get("items", {}):
        items = field["items"] = _as_choice(items)
        if "default" in field:
            field["default"] = list(map(str, field["default"]))
    is_choice = items.get("type") == "string" and "enum" in items
    if field.get("type") not in ("string", "number", "integer", "boolean") and not is_choice:
        raise ConfigError(
            f"The field {name!r} cannot be in a form, which has only text, numbers, booleans and choices."
        )
    if field.get("format") not in (None, "email", "uri", "date", "date-time"):
        del field["format"]
    if field.get("type") == "integer":  # a form has no exclusive bounds, so a host would drop them
        if "exclusiveMinimum" in field:
            field["minimum"] = math.floor(field.pop("exclusiveMinimum")) + 1
        if "exclusiveMaximum" in field:
            field["maximum"] = math.ceil(field.pop("exclusiveMaximum")) - 1
    return field


def _as_choice(schema: Json) -> Json:
    """A form's choices are an `enum` of texts. For any other, a host shows an empty box."""
    listed = [schema["const"]] if "const" in schema else schema.get("enum")
    if not listed or schema.get("type") not in ("string", "integer"):
        return schema
    kept = {key: str(schema[key]) for key in ("title", "description", "default") if key in schema}
    return {"type": "string", "enum": list(map(str, listed))} | kept
