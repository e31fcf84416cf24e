"""Rules for what every result has to hold."""

from typing import Any, NotRequired, Required, TypedDict

import msgspec

from ..._wire import methods, names
from ..._wire.codec import Json
from ..._wire.envelope import meta_of
from ..rule import JUNE_2025, STATELESS, Faults, must, rule, should
from ..server import ServerUnderTest
from .lists import LISTINGS

# The members that all versions share. The library's own types will not do: they take null for absent.


class _Named(TypedDict, total=False):
    name: Required[str]
    title: str
    description: str


class Implementation(_Named):
    version: str


class Tool(_Named, total=False):
    inputSchema: Required[Json]
    outputSchema: Json
    annotations: Json


class Resource(_Named):
    uri: str
    mimeType: NotRequired[str]


class ResourceTemplate(_Named):
    uriTemplate: str
    mimeType: NotRequired[str]


class _Argument(_Named, total=False):
    required: bool


class Prompt(_Named, total=False):
    arguments: list[_Argument]


class _Capability(TypedDict, total=False):
    listChanged: bool
    subscribe: bool


class _Capabilities(TypedDict, total=False):
    tools: _Capability
    resources: _Capability
    prompts: _Capability
    completions: Json
    logging: Json
    experimental: Json


class _Introduction(TypedDict):
    capabilities: _Capabilities
    instructions: NotRequired[str]


class InitializeResult(_Introduction):
    serverInfo: Implementation


class DiscoverResult(_Introduction):
    supportedVersions: list[str]


class _Contents(TypedDict, total=False):
    uri: Required[str]
    mimeType: str
    text: str
    blob: bytes


class ReadResourceResult(TypedDict):
    contents: list[_Contents]


class _Completion(TypedDict, total=False):
    values: Required[list[str]]
    total: int
    hasMore: bool


class CompleteResult(TypedDict):
    completion: _Completion


class PaginatedResult(TypedDict, total=False):
    nextCursor: str


_RESULTS: dict[str, Any] = {
    methods.INITIALIZE.name: InitializeResult,
    methods.DISCOVER.name: DiscoverResult,
    methods.READ_RESOURCE.name: ReadResourceResult,
    methods.COMPLETE.name: CompleteResult,
    **{listing.method.name: PaginatedResult for listing in LISTINGS},
}
_ITEMS = {
    listing.method.name: (listing, shape)
    for listing, shape in zip(LISTINGS, (Tool, Resource, ResourceTemplate, Prompt), strict=True)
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
async def result_shape(server: ServerUnderTest) -> Faults:
    def place(name: str) -> str:
        return f"schema#{name.lower()}" if server.version >= JUNE_2025 else "basic#schema"

    for probe in server.transcript.probes:
        if probe.response and "result" in probe.response and probe.value is None and not probe.refusal:
            yield must(place("Result"), f"The result of {probe.method.name} is not an object.", probe)
    for probe, result in server.transcript.results():
        method = probe.method.name
        if method in _RESULTS and _is_complete(result) and (problem := _misfit(result, _RESULTS[method])):
            name = "Cursor" if method in _ITEMS else _RESULTS[method].__name__
            yield must(place(name), f"The result of {method} does not fit the schema: {problem}.", probe)
        if method in _ITEMS:
            listing, shape = _ITEMS[method]
            if not isinstance(items := result.get(listing.member), list):
                text = f'The result of {method} has no array "{listing.member}".'
                yield must(place(f"List{listing.member}Result"), text, probe)
                continue
            for item in items:
                if problem := _misfit(item, shape):
                    label = item.get("name") if isinstance(item, dict) else None
                    text = f"{repr(label) if label else 'An item'} in {method} does not fit the schema: {problem}."
                    yield must(place(shape.__name__), text, probe, item)


@rule(since=STATELESS)
async def result_type(server: ServerUnderTest) -> Faults:
    for probe, result in server.transcript.results():
        allowed = ("complete", "input_required") if probe.method.interactive else ("complete",)
        if "resultType" not in result:
            yield must("basic#result-responses", f"The result of {probe.method.name} has no resultType.", probe)
        elif (kind := result["resultType"]) not in allowed:
            yield must(
                "basic#resulttype", f"The result of {probe.method.name} cannot have the resultType {kind!r}.", probe
            )


@rule(since=STATELESS)
async def cache_hints(server: ServerUnderTest) -> Faults:
    page = "server/utilities/caching"
    first_scopes: dict[str, Any] = {}
    for probe, result in server.transcript.results():
        if not (probe.method.cacheable and _is_complete(result)):
            continue
        method, ttl, context = probe.method.name, result.get("ttlMs"), result.get("cacheScope")
        lacks = []
        if type(ttl) not in (int, float) or not ttl >= 0 or ttl % 1:  # type: ignore[operator]
            lacks.append("a ttlMs that is a whole number from 0 up")
        if context not in ("public", "private"):
            lacks.append('a cacheScope of "public" or "private"')
        if lacks:
            yield must(f"{page}#cacheable-results", f"The result of {method} lacks {' and '.join(lacks)}.", probe)
        elif first_scopes.setdefault(method, context) != context and "cursor" in probe.message["params"]:
            yield must(f"{page}#interaction-with-pagination", f"The pages of {method} differ in cacheScope.", probe)


@rule(since=STATELESS)
async def server_info(server: ServerUnderTest) -> Faults:
    for probe, result in server.transcript.results():
        if (info := meta_of(result).get(names.SERVER_INFO)) is None:
            yield should("basic#meta", f"A result does not have {names.SERVER_INFO} in its _meta.", probe)
        elif problem := _misfit(info, Implementation):
            yield must("schema#implementation", f"{names.SERVER_INFO} does not fit the schema: {problem}.", probe)
