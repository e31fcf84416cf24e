"""Rules for what model providers refuse from a host that passes tools on as they are. The toolbox has the limits."""

import re
from collections.abc import Iterator

from ..._wire import headers, versions
from ..._wire.codec import Json
from ...hub.names import MAX_NAME, public_names
from ...toolbox.providers import Anthropic, Gemini, OpenAIChat, ProviderFormat
from ...toolbox.schemas import NOT_AT_ROOT, STRUCTURAL
from ..rule import Violations, advise, rule
from ..server import ServerUnderTest
from ..subschemas import objects
from .tools import invalidity, label, schemas_of, tools_of

_DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
_UNICODE_PROPERTY = re.compile(r"(?<!\\)(?:\\\\)*+\\[pP]\{")
# The toolbox keeps to what Gemini lists for `parameters_json_schema`. Its `parameters` lists these as well.
_GEMINI_OPENAPI = ("default", "example", "nullable", "pattern", "propertyOrdering")
_GEMINI_OPENAPI_BOUNDS = ("minLength", "maxLength", "minProperties", "maxProperties")
# What an SDK or the protocol puts in every schema is for hosts to take out.
_GEMINI_TAKES = {*Gemini.keywords, *_GEMINI_OPENAPI, *_GEMINI_OPENAPI_BOUNDS, *STRUCTURAL, headers.ANNOTATION}


async def _too_many(server: ServerUnderTest, provider: type[ProviderFormat], api: str) -> Violations:
    if (count := len(await tools_of(server))) > provider.max_tools:
        yield advise(f"The server has {count} tools, and a request to {api} takes {provider.max_tools}.", None)


@rule()
async def provider_name(server: ServerUnderTest) -> Violations:
    for tool in await tools_of(server):
        if isinstance(name := tool.get("name"), str) and public_names("", [name])[name] != name:
            wanted = f"Use up to {MAX_NAME} ASCII letters, digits, '_' and '-', and start with a letter or '_'"
            yield advise(f"Some providers refuse the tool name {name!r}. {wanted}.", tool)


@rule()
async def provider_schema(server: ServerUnderTest) -> Violations:
    async for tool, member, schema in schemas_of(server, outputs=False):
        if found := [keyword for keyword in NOT_AT_ROOT if keyword in schema]:
            text = f"{label(tool, member)} has {' and '.join(found)} at its root, where providers want a plain object."
            yield advise(f"{text} Say in the description which arguments go together.", schema)
        flaw = invalidity(schema | {"$schema": _DRAFT_2020}, versions.STATELESS)
        if flaw and not invalidity(schema, server.version):
            yield advise(f"{label(tool, member)} is not valid in 2020-12, the dialect of providers: {flaw}.", schema)


def _patterns(node: Json) -> Iterator[str]:
    if isinstance(pattern := node.get("pattern"), str):
        yield pattern
    if isinstance(by_pattern := node.get("patternProperties"), dict):
        yield from by_pattern


@rule()
async def provider_openai(server: ServerUnderTest) -> Violations:
    async for fault in _too_many(server, OpenAIChat, "OpenAI's Chat Completions"):
        yield fault
    async for tool, member, schema in schemas_of(server, outputs=False):
        if schema.get("type") == "object" and "properties" not in schema:
            text = f"{label(tool, member)} has no properties, which OpenAI refuses."
            yield advise(f'{text} For no arguments, write "properties": {{}}.', schema)
        for part, node in objects(schema):
            if any(map(_UNICODE_PROPERTY.search, _patterns(node))):
                text = f"{label(tool, member)} has a Unicode property in a pattern at {part.place}"
                yield advise(f"{text}, which OpenAI refuses.", node)


@rule()
async def provider_anthropic(server: ServerUnderTest) -> Violations:
    valid = Anthropic.argument_names
    async for tool, member, schema in schemas_of(server, outputs=False):
        properties = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
        if names := [name for name in properties if not valid.fullmatch(name)]:
            text = f"{label(tool, member)} has {', '.join(map(repr, names))}, which Anthropic refuses as a name."
            yield advise(f"{text} An argument's name has to match {valid.pattern} in ASCII.", schema)


@rule()
async def provider_gemini(server: ServerUnderTest) -> Violations:
    async for fault in _too_many(server, Gemini, "Gemini"):
        yield fault
    # One finding for each keyword, since a generator that writes one writes it everywhere.
    uses: dict[str, list[tuple[str, Json]]] = {}
    async for tool, member, schema in schemas_of(server, outputs=False):
        for part, node in objects(schema):
            unlisted = sorted(node.keys() - _GEMINI_TAKES - set(() if part.path else NOT_AT_ROOT))
            for keyword in unlisted:
                uses.setdefault(keyword, []).append((f"{label(tool, member)} has {keyword!r} at {part.place}", node))
    for keyword, ((first, node), *others) in uses.items():
        text = f"{first}. Gemini does not list that keyword, and may refuse the whole request."
        yield advise(text + (f" The server's tools have {keyword!r} {len(others) + 1} times." if others else ""), node)
