"""Rules for what every result has to hold."""

from typing import Any, NotRequired, TypedDict, cast

import msgspec

from ..._wire import methods, names
from ..._wire.codec import Json
from ..._wire.envelope import meta_of
from ..rule import JUNE_2025, STATELESS, Violations, must, rule, should
from ..server import ServerUnderTest
from .lists import LISTINGS


def _shape(required: Json, /, **optional: Any) -> Any:
    """The members that all versions share. The library's own types will not do: they take null for absent."""
    return cast(Any, TypedDict)("Shape", required | {name: NotRequired[kind] for name, kind in optional.items()})


def _named(required: Json, /, **optional: Any) -> Any:
    return _shape({"name": str} | required, title=str, description=str, **optional)


def _list_of(shape: Any) -> Any:
    return list[shape]


_IMPLEMENTATION = _named({"version": str})
_LIST = _shape({}, listChanged=bool, subscribe=bool)
_CAPABILITIES = _shape(
    {}, tools=_LIST, resources=_LIST, prompts=_LIST, completions=Json, logging=Json, experimental=Json
)
_CONTENTS = _shape({"uri": str}, mimeType=str, text=str, blob=bytes)
# By method: the name of its result in the specification's schema, and the shape.
_RESULTS = {
    methods.INITIALIZE.name: (
        "InitializeResult",
        _shape({"capabilities": _CAPABILITIES, "serverInfo": _IMPLEMENTATION}, instructions=str),
    ),
    methods.DISCOVER.name: (
        "DiscoverResult",
        _shape({"capabilities": _CAPABILITIES, "supportedVersions": list[str]}, instructions=str),
    ),
    methods.READ_RESOURCE.name: ("ReadResourceResult", _shape({"contents": _list_of(_CONTENTS)})),
    methods.COMPLETE.name: (
        "CompleteResult",
        _shape({"completion": _shape({"values": list[str]}, total=int, hasMore=bool)}),
    ),
    **{listing.name: ("Cursor", _shape({}, nextCursor=str)) for listing in LISTINGS},
}
_ITEMS = {
    methods.LIST_TOOLS.name: _named({"inputSchema": Json}, outputSchema=Json, annotations=Json),
    methods.LIST_RESOURCES.name: _named({"uri": str}, mimeType=str),
    methods.LIST_TEMPLATES.name: _named({"uriTemplate": str}, mimeType=str),
    methods.LIST_PROMPTS.name: _named({}, arguments=_list_of(_named({}, required=bool))),
}


def _misfit(value: Any, shape: Any) -> str | None:
    try:
        msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        return str(error)
    return None


def _is_complete(result: Json) -> bool:
    return result.get("resultType") != "input_required"


@rule()
async def result_shape(server: ServerUnderTest) -> Violations:
    def place(name: str) -> str:
        return f"schema#{name.lower()}" if server.version >= JUNE_2025 else "basic#schema"

    for probe in server.transcript.probes:
        if probe.response and "result" in probe.response and probe.value is None and not probe.refusal:
            yield must(place("Result"), f"The result of {probe.method.name} is not an object.", probe)
    for probe, result in server.transcript.results():
        method = probe.method.name
        if method in _RESULTS and _is_complete(result) and (problem := _misfit(result, _RESULTS[method][1])):
            yield must(place(_RESULTS[method][0]), f"The result of {method} does not fit the schema: {problem}.", probe)
        if method in _ITEMS:
            listing, shape = probe.method, _ITEMS[method]
            if not isinstance(items := result.get(listing.items), list):
                text = f'The result of {method} has no array "{listing.items}".'
                yield must(place(f"List{listing.items}Result"), text, probe)
                continue
            for item in items:
                if problem := _misfit(item, shape):
                    label = item.get("name") if isinstance(item, dict) else None
                    text = f"{repr(label) if label else 'An item'} in {method} does not fit the schema: {problem}."
                    yield must(place(listing.type), text, probe, item)


@rule(since=STATELESS)
async def result_type(server: ServerUnderTest) -> Violations:
    for probe, result in server.transcript.results():
        allowed = ("complete", "input_required") if probe.method.interactive else ("complete",)
        if "resultType" not in result:
            yield must("basic#result-responses", f"The result of {probe.method.name} has no resultType.", probe)
        elif (kind := result["resultType"]) not in allowed:
            yield must(
                "basic#resulttype", f"The result of {probe.method.name} cannot have the resultType {kind!r}.", probe
            )


@rule(since=STATELESS)
async def cache_hints(server: ServerUnderTest) -> Violations:
    page = "server/utilities/caching"
    first_scopes: dict[str, Any] = {}
    for probe, result in server.transcript.results():
        if not (probe.method.cacheable and _is_complete(result)):
            continue
        method, ttl, scope = probe.method.name, result.get("ttlMs"), result.get("cacheScope")
        lacks = []
        if type(ttl) not in (int, float) or not ttl >= 0 or ttl % 1:  # type: ignore[operator]
            lacks.append("a ttlMs that is a whole number from 0 up")
        if scope not in ("public", "private"):
            lacks.append('a cacheScope of "public" or "private"')
        if lacks:
            yield must(f"{page}#cacheable-results", f"The result of {method} lacks {' and '.join(lacks)}.", probe)
        elif first_scopes.setdefault(method, scope) != scope and "cursor" in probe.message["params"]:
            yield must(f"{page}#interaction-with-pagination", f"The pages of {method} differ in cacheScope.", probe)


@rule(since=STATELESS)
async def server_info(server: ServerUnderTest) -> Violations:
    for probe, result in server.transcript.results():
        if (info := meta_of(result).get(names.SERVER_INFO)) is None:
            yield should("basic#meta", f"A result does not have {names.SERVER_INFO} in its _meta.", probe)
        elif problem := _misfit(info, _IMPLEMENTATION):
            yield must("schema#implementation", f"{names.SERVER_INFO} does not fit the schema: {problem}.", probe)
