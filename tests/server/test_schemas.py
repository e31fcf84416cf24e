"""The definitions that annotations, docstrings and options give."""

import enum
import functools
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, make_dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict, Union
from uuid import UUID

import jsonschema_rs
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typing_extensions import TypeAliasType

from mcpdial import Client, ConfigError
from mcpdial.server import Context, Server
from mcpdial.types import Icon, ImageContent, ToolAnnotations


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


@dataclass
class Point:
    x: int
    y: Annotated[int, "Upwards."] = 0


@dataclass
class Label:
    x: str
    colour: Colour | None = None


class Row(TypedDict):
    x: list[int]
    y: NotRequired[bool]


class Cat(msgspec.Struct, tag="cat"):
    x: Annotated[int, msgspec.Meta(ge=1, le=9)] = 9


class Dog(msgspec.Struct, tag="dog"):
    y: Point | None = None


class Pair(NamedTuple):
    left: int
    right: str


class Model(pydantic.BaseModel):
    x: int = pydantic.Field(gt=0)
    y: list[Point] = []


@dataclass
class Tree:
    x: "list[Tree]" = field(default_factory=list)


class Node(pydantic.BaseModel):
    x: "Node | None" = None


EXACT = [
    *(int, float, str, bool, Colour, Literal["red", 1], int | None, int | str, Any),
    *(list, dict, list[int], tuple[int, str], tuple[int, ...], dict[str, int], list[int] | list[str]),
    *(Point, Row, Cat | Dog, Point | Label, list[Point | Label], Model, Tree, Node, Tree | None),
    Annotated[str, msgspec.Meta(min_length=2)],
    Annotated[int, pydantic.Field(lt=2)],
    Annotated[int | None, msgspec.Meta(gt=0)],
]
FORMATTED = [date, datetime, UUID, Path, set[int], Pair, dict[Colour, list[Model]], Annotated[Point | Label, "Either."]]


def taking(hint, returns=None):
    def take(it):
        return repr(it)

    take.__annotations__ = {"it": hint} | ({"return": returns} if returns else {})
    return take


def definition(function, version="auto", **options):
    server = Server("test")
    server.tool(function, **options)
    with Client(server, protocol_version=version) as client:
        return client.list_tools()[0].to_dict()


def objects_in(node):
    if isinstance(node, dict):
        yield node
    for each in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from objects_in(each)


@pytest.mark.parametrize("hint", EXACT + FORMATTED, ids=str)
def test_schemas_are_valid_and_written_out(hint, version):
    tool = definition(taking(hint, returns=hint), version)
    for schema in filter(None, [tool["inputSchema"], tool.get("outputSchema")]):
        jsonschema_rs.Draft202012Validator(schema, offline=True)
        assert ("$ref" in json.dumps(schema)) == (hint in (Tree, Node, Tree | None))
        assert all("items" in each for each in objects_in(schema) if each.get("type") == "array")


NAMES = st.sampled_from(["x", "y", "type", "colour"])
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 2.0, 2.5, 10, "", "a", "red", "cat", "dog"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)


def test_a_function_accepts_what_its_schema_does():
    server = Server("test")
    for number, hint in enumerate(EXACT):
        server.tool(taking(hint), name=f"t{number}")
    with Client(server) as client:
        validators = {tool.name: jsonschema_rs.validator_for(tool.input_schema) for tool in client.list_tools()}

        @settings(max_examples=80)
        @given(VALUES)
        def agree(value):
            for hint, (name, validator) in zip(EXACT, validators.items(), strict=True):
                result = client.call_tool(name, {"it": value})
                assert validator.is_valid({"it": value}) != result.is_error, (hint, result.text)

        agree()


def test_types_that_all_refer_to_each_other_stay_small(monkeypatch):
    names = [f"Step{number}" for number in range(12)]
    for name in names:
        kind = make_dataclass(name, [(each.lower(), f"{each} | None", None) for each in names])
        kind.__module__ = __name__
        monkeypatch.setitem(globals(), name, kind)
    assert len(json.dumps(definition(taking(kind)))) < 20_000


def test_defaults_descriptions_and_formats():
    def find(
        at: Point,
        since: datetime | None = None,
        colour: Annotated[Colour, "Of the dots."] = Colour.RED,
        note: Annotated[str, "Free text."] | None = None,
        page: Annotated[int, pydantic.Field(default=1, ge=1)] = 1,
        context: Context | None = None,
    ): ...

    schema = definition(find)["inputSchema"]
    found = schema["properties"]
    assert (list(found), schema["required"]) == (["at", "since", "colour", "note", "page"], ["at"])
    assert found["at"]["properties"]["y"] == {"type": "integer", "default": 0, "description": "Upwards."}
    assert found["since"]["anyOf"][0] == {"type": "string", "format": "date-time"}
    assert (found["colour"]["default"], found["colour"]["description"]) == ("red", "Of the dots.")
    assert (found["note"]["description"], found["page"]["minimum"]) == ("Free text.", 1)


@pytest.mark.parametrize(
    ("section", "rest"),
    [
        ("Args:\n    it: What to\n        take.\n", "Ask first.\n\nCaution:\n    It is final."),
        ("Args:\n    it (int): What to take.\n", "Returns:\n    The rest."),
        ("Parameters\n----------\nit : int\n    What to take.\n", "Returns\n-------\nint\n    The rest."),
        (":param it: What to\n    take.\n:type it: int", ":returns: The rest."),
    ],
)
def test_a_docstring_describes_parameters_and_loses_nothing_else(section, rest):
    take = taking(int)
    take.__doc__ = f"Take it.\n\n{section}\n{rest}"
    tool = definition(take)
    assert tool["description"] == f"Take it.\n\n{rest}"
    assert tool["inputSchema"]["properties"]["it"]["description"].split() == ["What", "to", "take."]
    assert definition(take, inputSchema={"type": "object"})["description"] == take.__doc__


def test_what_a_docstring_says_of_a_member_is_kept():
    def take(options: dict):
        """Take it.

        Args:
            options: How.
            options.depth: How deep.
        """

    assert "options.depth: How deep." in definition(take)["description"]


def test_two_classes_of_one_name_keep_their_own_fields():
    def user(module, init):
        fields = [("role", Annotated[str, module], field(default="guest", init=init))]
        (kind := make_dataclass("User", fields)).__module__ = module
        return kind

    pair = definition(taking(tuple[user("shop", True), user("bank", False)]))["inputSchema"]["properties"]["it"]
    shop, bank = (each["properties"] for each in pair["prefixItems"])
    assert (shop["role"]["description"], bank) == ("shop", {})


class Opaque:
    pass


@pytest.mark.parametrize(
    "hint",
    [
        Opaque,
        list[Opaque],
        Callable[[], int],
        "Missing",
        "not python",
        Annotated[Opaque, pydantic.Field(description="?")],
        Annotated[list[Model], msgspec.Meta(max_length=1)],
        Union[Opaque, int],  # noqa: UP007
    ],
    ids=str,
)
def test_an_unusable_annotation_names_its_parameter(hint):
    with pytest.raises(ConfigError, match="parameter 'it' of take"):
        Server("test").tool(taking(hint))


def test_an_alias_is_what_it_stands_for():
    def defined(named):
        def draw(
            shapes: list[named("Shape", Point | Label)],
            size: named("Size", Annotated[int, "In dots."]),
            context: named("Call", Context),
        ) -> named("Drawing", str | ImageContent): ...

        return definition(draw)

    assert defined(TypeAliasType) == defined(lambda name, hint: hint)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the type statement")
def test_an_alias_that_contains_itself_needs_pydantic():
    exec("type Numbers = int | list[Numbers]; type Models = Model | list[Models]", names := {"Model": Model})
    models = names["Models"]

    def give() -> models: ...

    assert "$defs" in definition(give)["outputSchema"]
    with pytest.raises(ConfigError, match=r"parameter 'it' of take.*contains itself"):
        Server("test").tool(taking(names["Numbers"]))


def test_unusable_functions_are_refused():
    def spread(*names: str): ...
    def stream():
        yield

    class Shop:
        def buy(self): ...

    for function, text in [
        (spread, "'names'"),
        (stream, "generator"),
        (Shop.buy, "instance"),
        (taking(int, returns=Opaque), "return type"),
        (taking(int, returns=list[pydantic.BaseModel]), "no fields"),
        (taking(int, returns=bytes), r"image\(\)"),
    ]:
        with pytest.raises(ConfigError, match=text):
            Server("test").tool(function)


@pytest.mark.parametrize("name", [lambda bound, _: bound, functools.update_wrapper], ids=["bare", "named"])
def test_a_partial_hides_what_it_has_bound(name):
    def query(table: str, sql: str, *, password: str):
        """Run a query."""

    tool = definition(
        name(functools.partial(name(functools.partial(query, password="hunter2"), query), "users"), query)
    )
    assert (tool["name"], tool["description"]) == ("query", "Run a query.")
    assert list(tool["inputSchema"]["properties"]) == ["sql"]
    assert "hunter2" not in json.dumps(tool)


def test_a_renamed_field_keeps_its_description():
    class Box(msgspec.Struct, rename="camel"):
        side_length: Annotated[int, "In cm."]

    assert "In cm." in json.dumps(definition(taking(Box)))


def test_declared_members(version):
    tool = definition(
        taking(int),
        version,
        title="Take",
        description=None,
        annotations=ToolAnnotations(read_only_hint=True),
        icons=[Icon(src="https://example.com/a.png")],
        _meta={"example.com/team": "a"},
    )
    assert (tool["title"], tool["annotations"]["readOnlyHint"]) == ("Take", True)
    assert (tool["icons"], tool["_meta"]) == ([{"src": "https://example.com/a.png"}], {"example.com/team": "a"})
    assert "description" not in tool


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"timout": 5}, "'timeout'"),
        ({"meta": {}}, "'_meta'"),
        ({"input_schema": {}}, "'inputSchema'"),
        ({"readOnlyHint": True}, "annotations"),
        ({"annotations": {"read_only_hint": True}}, "wire name"),
        ({"title": 3}, "malformed"),
        ({"inputSchema": {"type": "array"}}, "inputSchema"),
        ({"inputSchema": {"type": "object", "required": 3}}, "inputSchema"),
        ({"timeout": 0}, "positive"),
        ({"run_on": "moon"}, "run_on"),
    ],
)
def test_a_slip_in_the_options_is_refused(options, text):
    with pytest.raises(ConfigError, match=text):
        Server("test").tool(taking(int), **options)


HEADER = {"x-mcp-header": "Region"}


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[str, msgspec.Meta(extra_json_schema=HEADER)],
        Annotated[str, msgspec.Meta(extra_json_schema=HEADER)] | None,
        Annotated[str | None, pydantic.Field(json_schema_extra=HEADER)],
    ],
)
def test_a_parameter_can_be_mirrored_in_a_header(hint):
    assert definition(taking(hint))["inputSchema"]["properties"]["it"] == {"type": "string"} | HEADER


def test_only_simple_values_can_be_mirrored():
    with pytest.raises(ConfigError, match="x-mcp-header"):
        Server("test").tool(taking(Annotated[list[str], msgspec.Meta(extra_json_schema=HEADER)]))
