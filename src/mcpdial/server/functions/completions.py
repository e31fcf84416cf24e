"""The values that are suggested for an argument."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from ..._wire.codec import Json, encode, plain
from .function import Function, Read

Completer: TypeAlias = Callable[..., Any] | Iterable[str]
MAX_COMPLETIONS = 100


class CompletingFunction(Function):
    """What it returns may be lazy, as a generator or a query is, so that is read in its thread too."""

    def _call(self, arguments: Json, read: Read, contexts: Json, is_over: list[bool]) -> Any:
        found = super()._call(arguments, read, contexts, is_over)
        return found if hasattr(found, "__await__") else as_texts(found)


def choices_in(schema: Json) -> list[str]:
    listed = [*schema.get("enum", ()), *([schema["const"]] if "const" in schema else ())]
    own = as_texts(each for each in listed if each is not None)
    return own + [each for branch in schema.get("anyOf", ()) for each in choices_in(branch)]


def as_texts(values: Iterable[Any] | None) -> list[str]:
    found = map(plain, [values] if isinstance(values, str) else values or ())
    return [each if isinstance(each, str) else encode(each).decode() for each in found]


def completion_result(found: Iterable[Any] | None) -> Json:
    values = as_texts(found)
    return {
        "completion": {
            "values": values[:MAX_COMPLETIONS],
            "total": len(values),
            "hasMore": len(values) > MAX_COMPLETIONS,
        }
    }
