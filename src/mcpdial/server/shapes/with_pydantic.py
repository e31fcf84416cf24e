"""The shapes that Pydantic reads and writes."""

import inspect
import re
from collections.abc import Collection
from contextlib import suppress
from types import NoneType
from typing import Any, get_origin

from ..._wire.codec import Json, dump, refuse_nan
from ...schemas.coercion import coerce
from ...schemas.inlining import inline, subschemas
from .hints import alternatives
from .schemas import allow_combinations
from .shape import Shape

# Apart, since a pattern that starts with a literal is searched for four times as fast.
_LARGE_FLOATS = re.compile(rb"\.(?<=\d{16}\.)"), re.compile(rb"e\+?\d\d(?:[,\]}]|$)")
_NAMES_OBJECT = re.compile(rb'"properties"|"\$ref"')


class PydanticShape(Shape):
    """Runs a model's own validators and serializers."""

    def __init__(self, hint: Any, parts: Collection[Any], is_output: bool) -> None:
        import pydantic.json_schema

        class Generator(pydantic.json_schema.GenerateJsonSchema):
            def enum_schema(self, schema: Any) -> Json:
                return allow_combinations(schema["cls"], super().enum_schema(schema))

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
