"""Rules for tool definitions. No tool is called, and no `$ref` is fetched."""

import re
from collections import Counter
from collections.abc import AsyncIterator
from functools import lru_cache
from time import monotonic

from ..._wire import headers, methods
from ..._wire.codec import Json, decode, dump
from ...schemas import SchemaError, Validator
from ..rule import JUNE_2025, NEWEST_LEGACY, STATELESS, Violations, must, rule, should
from ..server import ServerUnderTest, SkipError

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_OLDER_DIALECTS = ("http://json-schema.org/draft-07/schema#", "http://json-schema.org/draft-04/schema#")


async def tools_of(server: ServerUnderTest) -> list[Json]:
    server.need("tools")
    if not (tools := await server.items(methods.LIST_TOOLS)):
        raise SkipError("the server listed no tool")
    return tools


async def schemas_of(server: ServerUnderTest, *, outputs: bool = True) -> AsyncIterator[tuple[Json, str, Json]]:
    """Each schema, with its tool and its member."""
    members = ("inputSchema", "outputSchema") if outputs and server.version >= JUNE_2025 else ("inputSchema",)
    tools = await tools_of(server)
    deadline = monotonic() + server.context.settings.timeout
    for tool in tools:
        if monotonic() > deadline:
            raise SkipError("the schemas take too long to compile")
        for member in members:
            if isinstance(tool.get(member), dict):
                yield tool, member, tool[member]


@lru_cache(maxsize=512)
def _refusal(schema: bytes) -> SchemaError | None:
    try:
        Validator(decode(schema))
    except SchemaError as error:
        return error.with_traceback(None)
    return None


def _flaw(schema: Json, reason: str) -> SchemaError | None:
    error = _refusal(dump(schema))
    return error if error and error.reason == reason else None


def invalidity(schema: Json, version: str) -> str | None:
    """Where and why a schema is not valid, if it is not."""
    # Earlier versions name no default dialect, so a schema is invalid only if it is so in the older ones too.
    others = () if version >= NEWEST_LEGACY else ({"$schema": dialect} | schema for dialect in _OLDER_DIALECTS)
    if (flaw := _flaw(schema, "invalid")) and all(_flaw(other, "invalid") for other in others):
        return f"at /{'/'.join(map(str, flaw.path))}, {flaw}" if flaw.path else str(flaw)
    return None


def label(tool: Json, member: str) -> str:
    return f"The {member} of {tool.get('name')!r}"


@rule(since=NEWEST_LEGACY)
async def tool_name(server: ServerUnderTest) -> Violations:
    place = "server/tools#tool-names"
    named = [tool for tool in await tools_of(server) if isinstance(tool.get("name"), str)]
    counts = Counter(tool["name"] for tool in named)
    for tool in named:
        name = tool["name"]
        if not _NAME.fullmatch(name):
            text = f"The tool name {name!r} is not 1 to 128 ASCII letters, digits, '_', '-' and '.'."
            yield should(place, text, message=tool)
        if counts[name] > 1:
            yield should(place, f"{counts[name]} tools are named {name!r}.", message=tool)


@rule()
async def tool_schema(server: ServerUnderTest) -> Violations:
    place_of_validity = "basic#schema-validation" if server.version >= NEWEST_LEGACY else "server/tools#tool"
    async for tool, member, schema in schemas_of(server):
        if schema.get("type") != "object" and not (server.is_stateless and member == "outputSchema"):
            place = "schema#tool" if server.version >= JUNE_2025 else "basic#schema"
            yield must(place, f'{label(tool, member)} does not have "type": "object".', message=tool)
        if flaw := invalidity(schema, server.version):
            text = f"{label(tool, member)} is not a valid JSON Schema: {flaw}."
            yield must(place_of_validity, text, message=tool)


@rule(since=NEWEST_LEGACY)
async def schema_dialect(server: ServerUnderTest) -> Violations:
    async for tool, member, schema in schemas_of(server):
        if _flaw(schema, "dialect"):
            text = f"{label(tool, member)} is in a dialect that is no published JSON Schema draft. Use 2020-12."
            yield should("basic#schema-dialect", text, message=tool)


@rule(since=STATELESS)
async def remote_ref(server: ServerUnderTest) -> Violations:
    async for tool, member, schema in schemas_of(server):
        if flaw := _flaw(schema, "remote"):
            text = f"{label(tool, member)} has a $ref to {flaw.uri}. Clients do not fetch that, and should reject it."
            yield should("basic#ref-resolution", text, message=tool)


@rule(since=STATELESS)
async def x_mcp_header(server: ServerUnderTest) -> Violations:
    async for tool, member, schema in schemas_of(server, outputs=False):
        try:
            headers.find_mirrors(schema)
        except ValueError as error:
            text = f"{label(tool, member)} makes HTTP clients drop the tool: {error}."
            yield must("server/tools#x-mcp-header", text, message=tool)
