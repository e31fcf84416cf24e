"""Rules for tools that the specification allows, and that mislead a model or break a host."""

from functools import cache

from ...schemas import Validator
from ...toolbox.drafts import types_of
from ...toolbox.schemas import ONE_SCHEMA
from ..rule import Violations, advise, rule
from ..server import ServerUnderTest
from ..subschemas import objects, property_names, refused_defaults, subschemas
from .tools import label, schemas_of, tools_of

# Under these, `true` and `false` are the usual way to write it.
_SWITCHES = (ONE_SCHEMA - {"items"}) | {"additionalItems"}


@rule()
async def required_property(server: ServerUnderTest) -> Violations:
    async for tool, member, schema in schemas_of(server, outputs=False):
        described: dict[int, set[str] | None] = {}
        for part, node in objects(schema):
            if not isinstance(required := node.get("required"), list) or "not" in part.path:
                continue
            if id(part.outermost) not in described:
                described[id(part.outermost)] = property_names(part.outermost, schema)
            known = described[id(part.outermost)]
            if known is not None and (names := [name for name in required if type(name) is str and name not in known]):
                text = f"{label(tool, member)} requires {', '.join(map(repr, names))} at {part.place}"
                yield advise(f"{text}, and has no such property. A model cannot tell what to send.", node)


@cache
def _of_types(kinds: frozenset[str]) -> Validator:
    return Validator({"type": list(kinds)})


@rule()
async def enum_type(server: ServerUnderTest) -> Violations:
    async for tool, member, schema in schemas_of(server):
        for part, node in objects(schema):
            keyword, values = ("const", [node["const"]]) if "const" in node else ("enum", node.get("enum"))
            kinds = frozenset(types_of(node))
            if kinds and isinstance(values, list) and not all(map(_of_types(kinds).accepts, values)):
                text = f"{label(tool, member)} has a value in the {keyword} at {part.place} that its own type refuses."
                yield advise(f"{text} It is on offer, and can never be valid.", node)


@rule()
async def default_value(server: ServerUnderTest) -> Violations:
    async for tool, member, schema in schemas_of(server, outputs=False):
        for part in refused_defaults(schema):
            text = f"{label(tool, member)} has a default at {part.place} that its own schema refuses."
            yield advise(f"{text} A model or a host that fills it in sends an invalid call.", part.node)


@rule()
async def array_items(server: ServerUnderTest) -> Violations:
    async for tool, member, schema in schemas_of(server, outputs=False):
        for part, node in objects(schema):
            if "array" in types_of(node) and not node.keys() & {"items", "$ref"}:
                text = f"{label(tool, member)} has an array with no items at {part.place}, which some hosts refuse."
                yield advise(f'{text} For any value, write "items": {{}}.', node)


@rule()
async def boolean_schema(server: ServerUnderTest) -> Violations:
    async for tool, member, schema in schemas_of(server):
        for part in subschemas(schema):
            is_bare_true = part.node is True and part.keyword not in _SWITCHES
            if is_bare_true or (part.node is False and part.keyword == "properties"):
                value, remedy = ("true", "For any value, write {}") if part.node else ("false", "Leave it out")
                text = f"{label(tool, member)} has a bare {value} at {part.place}, where some hosts need an object."
                yield advise(f"{text} {remedy}.", schema)


@rule()
async def tool_description(server: ServerUnderTest) -> Violations:
    for tool in await tools_of(server):
        if isinstance(text := tool.get("description", ""), str) and not text.strip():
            yield advise(f"The tool {tool.get('name')!r} has no description, so a model must guess its use.", tool)
