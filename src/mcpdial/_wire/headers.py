"""HTTP headers: those that mirror a stateless request's body, and what a user's own stand for."""

import binascii
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from .codec import Json, plain
from .methods import Method

VERSION = "MCP-Protocol-Version"
METHOD = "Mcp-Method"
NAME = "Mcp-Name"
SESSION = "Mcp-Session-Id"
ANNOTATION = "x-mcp-header"

# Header name to the path of the argument that it mirrors.
Mirrors: TypeAlias = dict[str, tuple[str, ...]]

TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_PREFIX, _SUFFIX = "=?base64?", "?="
_NUMBER = re.compile(r"-?[0-9]+(\.0+)?")
_PRIMITIVES = ("string", "integer", "boolean")
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_INSTANCES = ("const", "default", "enum", "examples")

_PER_REQUEST = re.compile(
    r"traceparent|tracestate|baggage|b3|newrelic|(x-b3|x-datadog|ot-tracer)-.*|.*-trace(-id|-context|-bin)?"
    r"|(.*-)?((request|correlation|trace|span)-?id|idempotency-key|[cx]srf-?token)"
)
_CREDENTIAL = re.compile(r"(.*-)?(auth|authorization|authentication|cookie|jwt|\w*(key|token|secret|password))(-.*)?")


@lru_cache(maxsize=256)
def purpose(name: str) -> Literal["tracing", "credential", "other"]:
    """Whether a header only labels one request, says who the user is, or may shape the answer in some other way."""
    name = name.lower().replace("_", "-")
    return "tracing" if _PER_REQUEST.fullmatch(name) else "credential" if _CREDENTIAL.fullmatch(name) else "other"


def encode_value(text: str) -> str:
    is_safe = text.isascii() and text.isprintable() and text == text.strip()
    if is_safe and not (text.startswith(_PREFIX) and text.endswith(_SUFFIX)):
        return text
    encoded = binascii.b2a_base64(text.encode(errors="surrogatepass"), newline=False)
    return _PREFIX + encoded.decode() + _SUFFIX


def decode_value(text: str) -> str:
    """Raises ValueError if the Base64 form is damaged."""
    if not (text.startswith(_PREFIX) and text.endswith(_SUFFIX)):
        return text
    return binascii.a2b_base64(text[len(_PREFIX) : -len(_SUFFIX)], strict_mode=True).decode()


def agrees(received: str | None, expected: str | None) -> bool:
    """Whether a header says what the body does. `expected` is as a client would write it."""
    if received is None or expected is None or received == expected:
        return received == expected
    try:
        said, meant = decode_value(received.strip()), decode_value(expected)
    except ValueError:
        return False
    return received.isascii() and (
        said == meant or (_NUMBER.fullmatch(said) is not None and _whole(said) == _whole(meant))
    )


def _whole(number: str) -> str:
    return re.sub(r"\.0+\Z", "", number)


def routing_headers(method: Method, params: Json) -> dict[str, str]:
    headers = {METHOD: encode_value(method.name)}
    if method.named_by and isinstance(name := params.get(method.named_by), str):
        headers[NAME] = encode_value(name)
    return headers


def find_mirrors(input_schema: Json) -> Mirrors:
    """Read a tool's `x-mcp-header` annotations. Raises ValueError, with the reason, if one is invalid."""
    mirrors: Mirrors = {}
    taken = set()
    for schema, path in _annotated(input_schema):
        name, declared = schema[ANNOTATION], schema.get("type")
        kinds = [kind for kind in declared if kind != "null"] if isinstance(declared, list) else [declared]
        if not isinstance(name, str) or not TOKEN.fullmatch(name):
            raise ValueError(f"{ANNOTATION} {name!r} is not a valid header name")
        if not path:
            raise ValueError(f"{ANNOTATION} {name!r} is not on a property reached through `properties` alone")
        if not kinds or any(kind not in _PRIMITIVES for kind in kinds):
            raise ValueError(f"{ANNOTATION} {name!r} is not on a string, an integer or a boolean")
        if name.lower() in taken:
            raise ValueError(f"{ANNOTATION} {name!r} is used twice")
        taken.add(name.lower())
        mirrors[f"Mcp-Param-{name}"] = path
    return mirrors


def _annotated(root: Json) -> Iterator[tuple[Json, tuple[str, ...] | None]]:
    """Each annotated subschema, with its path if only `properties` lead to it."""
    stack: list[tuple[Any, tuple[str, ...] | None]] = [(root, ())]
    while stack:
        schema, path = stack.pop()
        if isinstance(schema, list):
            stack += ((item, None) for item in schema)
        elif isinstance(schema, dict):
            for keyword, value in schema.items():
                if keyword == ANNOTATION:
                    yield schema, path
                elif keyword in _NAMED_SUBSCHEMAS and isinstance(value, dict):
                    parent = path if keyword == "properties" else None
                    stack += ((sub, None if parent is None else (*parent, key)) for key, sub in value.items())
                elif keyword not in _INSTANCES and isinstance(value, dict | list):
                    stack.append((value, None))


def mirrored_headers(mirrors: Mirrors, arguments: Any) -> dict[str, str]:
    headers = {}
    for header, path in mirrors.items():
        value = arguments
        for key in path:
            holder = value if isinstance(value, Mapping) else plain(value)
            value = holder.get(key) if isinstance(holder, Mapping) else None
        value = plain(value)
        if isinstance(value, bool):
            headers[header] = "true" if value else "false"
        elif isinstance(value, str | int | float):
            headers[header] = encode_value(str(value))
    return headers
