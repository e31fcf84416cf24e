"""Turns the user's arguments into a request's parameters."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from .._wire.codec import Json, NotJsonError, decode, encode
from ..errors import ConfigError
from ..types import InputKind, Prompt, ResourceTemplate

# A mapping, or an object that stands for one: a dataclass, a Struct or a Pydantic model.
Arguments: TypeAlias = Mapping[str, Any] | Any


def named_params(name: str, arguments: Arguments) -> Json:
    if not isinstance(name, str):
        raise ConfigError(f"The name must be text, not {type(name).__name__}.")
    return {"name": name, "arguments": arguments if type(arguments) is dict else as_object(arguments)}


def prompt_params(name: str, arguments: Mapping[str, str] | None) -> Json:
    params = named_params(name, arguments)
    for key, value in params["arguments"].items():
        if not isinstance(value, str):
            raise ConfigError(f"A prompt's arguments are text, but {key!r} is a {type(value).__name__}.")
    return params


def as_object(arguments: Arguments) -> Json:
    try:
        converted = {} if arguments is None else decode(encode(arguments))
    except NotJsonError as error:
        raise ConfigError(f"The arguments cannot be sent: {error}.") from None
    if not isinstance(converted, dict):
        raise ConfigError(f"The arguments must be a mapping of names to values, not {type(arguments).__name__}.")
    return converted


def completion_params(ref: Json, argument: str, value: str, context: Mapping[str, str] | None) -> Json:
    params: Json = {"ref": ref, "argument": {"name": argument, "value": value}}
    return params | {"context": {"arguments": context}} if context else params


def input_kinds(defer: Iterable[InputKind]) -> list[Any]:
    return [defer] if isinstance(defer, str) else list(defer)


def reference(ref: str | Prompt | ResourceTemplate | Json) -> Json:
    if isinstance(ref, Prompt):
        return {"type": "ref/prompt", "name": ref.name}
    if isinstance(ref, ResourceTemplate):
        return {"type": "ref/resource", "uri": ref.uri_template}
    if isinstance(ref, str):
        return (
            {"type": "ref/resource", "uri": ref} if "{" in ref or "://" in ref else {"type": "ref/prompt", "name": ref}
        )
    return ref
