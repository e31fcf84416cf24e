"""Values in Pydantic, and so in FastAPI. Only Pydantic's own hooks load this."""

from functools import partial
from typing import Any

import msgspec
from pydantic_core import PydanticSerializationUnexpectedValue, SchemaSerializer, core_schema

from .._wire.codec import Json


def _validate(kind: Any, given: Any) -> Any:
    if isinstance(given, kind):
        return given
    if not isinstance(given, dict):
        raise ValueError(f"expected a {kind.__name__} or its wire form")
    # An image and an audio block differ in nothing else, and a union has to tell them apart.
    tag = kind._fields.get("type")
    if tag is not None and isinstance(tag.default, str) and given.get("type", tag.default) != tag.default:
        raise ValueError(f"the type of a {kind.__name__} is {tag.default!r}")
    return kind.from_dict(given)


def _serialize(value: Any, serialize_dict: Any) -> Any:
    if not hasattr(value, "__wire__"):  # a union then tries its next choice
        raise PydanticSerializationUnexpectedValue(f"expected a value of mcpdial, not a {type(value).__name__}")
    return serialize_dict(value.to_dict())  # which applies `include` and `exclude`


_SERIALIZATION = core_schema.wrap_serializer_function_ser_schema(_serialize, schema=core_schema.dict_schema())
SERIALIZER = SchemaSerializer(core_schema.any_schema(serialization=_SERIALIZATION))


def schema_of(kind: type) -> core_schema.CoreSchema:
    return core_schema.no_info_plain_validator_function(partial(_validate, kind), serialization=_SERIALIZATION)


def json_schema_of(shape: Any) -> Json:
    """With references written out, since Pydantic refuses those that it did not make. No value contains itself."""
    (root,), definitions = msgspec.json.schema_components([shape], ref_template="{name}")

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(inline, node))
        if not isinstance(node, dict):
            return node
        return (
            inline(definitions[node["$ref"]]) if "$ref" in node else {key: inline(each) for key, each in node.items()}
        )

    return inline(root)  # type: ignore[no-any-return]
