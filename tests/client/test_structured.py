"""Output schemas, `into`, and arguments that are not plain JSON."""

import datetime
import enum
import json
import uuid
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from types import MappingProxyType
from typing import Any, TypedDict

import msgspec
import pydantic
import pytest

from mcpdial import ConfigError, OutputValidationError, ToolError
from mcpdial.client.features import output
from mcpdial.schemas import SchemaError, Validator, follow
from tests.support.scripted import text, tool

WIRE = {"id": 1, "day": "2027-01-02"}
DAY = datetime.date(2027, 1, 2)


@dataclass
class AsDataclass:
    id: int
    day: datetime.date


class AsTypedDict(TypedDict):
    id: int
    day: datetime.date


class AsStruct(msgspec.Struct):
    id: int
    day: datetime.date


class AsModel(pydantic.BaseModel):
    id: int
    day: datetime.date


class Loose(pydantic.BaseModel):
    value: Any = None
    number: float = 0


KINDS = [AsDataclass, AsTypedDict, AsStruct, AsModel]


def echo_structured(request):
    return {"structuredContent": request.params["arguments"].get("value")}


def test_into(connect, script):
    script.on("tools/call", echo_structured)
    client = connect(script)
    for kind in KINDS:
        assert client.call_tool("echo", {"value": WIRE}, into=kind) == kind(id=1, day=DAY)
        assert client.call_tool("echo", {"value": [WIRE]}, into=list[kind]) == [kind(id=1, day=DAY)]
        with pytest.raises(OutputValidationError, match=kind.__name__) as caught:
            client.call_tool("echo", {"value": {"id": "x"}}, into=kind)
        assert caught.value.result.structured_content == {"id": "x"}
    assert client.call_tool("echo", {"value": {"1": "/a"}}, into=dict[int, Path]) == {1: Path("/a")}
    with pytest.raises(OutputValidationError, match="no structuredContent"):
        client.call_tool("echo", into=AsModel)
    script.on("tools/call", text("broken") | {"isError": True})
    with pytest.raises(ToolError, match="broken"):
        client.call_tool("echo", into=AsModel)


def test_arguments_may_hold_the_users_types(connect, script):
    client, colour = connect(script), enum.Enum("Colour", {"RED": "red"})
    others = [DAY, uuid.UUID(int=1), PurePosixPath("/a"), colour.RED, (1,), MappingProxyType({"a": None}), "\ud83d"]
    client.call_tool("echo", {"typed": [kind(id=1, day=DAY) for kind in KINDS], "others": others})
    assert script.seen("tools/call")[0].params["arguments"] == {
        "typed": [WIRE] * 4,
        "others": ["2027-01-02", "00000000-0000-0000-0000-000000000001", "/a", "red", [1], {"a": None}, "\ud83d"],
    }
    for kind in KINDS:
        client.call_tool("echo", kind(id=1, day=DAY))
        assert script.seen("tools/call")[-1].params["arguments"] == WIRE


def test_what_json_cannot_carry_is_refused(connect, script):
    client, nan, circular = connect(script), float("nan"), []
    circular.append(circular)
    for value in (nan, [{"a": -float("inf")}], AsDataclass(nan, DAY), Loose(number=nan), Loose(value=[nan])):
        with pytest.raises(ConfigError, match="NaN or infinity"):
            client.call_tool("echo", {"value": value})
    for value, cause in ((object(), "no JSON form"), (circular, "contains itself")):
        with pytest.raises(ConfigError, match=cause):
            client.call_tool("echo", {"value": value})
    assert not script.seen("tools/call")


def test_results_are_checked_against_the_schema(connect, script):
    schema = {"type": "object", "properties": {"rows": {"items": {"type": "integer"}}}}
    script.tools = [tool("echo", outputSchema=schema)]
    script.on("tools/call", echo_structured)
    client = connect(script)
    assert client.call_tool("echo", {"value": {"rows": [1]}}).structured_content == {"rows": [1]}
    with pytest.raises(OutputValidationError, match=r"at \$\.rows\.1: .x. is not of type"):
        client.call_tool("echo", {"value": {"rows": [1, "x"]}})
    script.once("tools/call", text("words alone"), text("failed") | {"isError": True})
    with pytest.raises(OutputValidationError, match="no structuredContent"):
        client.call_tool("echo")
    assert client.call_tool("echo").is_error
    assert connect(script, validate_output=False).call_tool("echo", {"value": 5}).structured_content == 5


def doubling(levels):
    parts = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return {"$defs": parts | {f"d{levels}": {"type": "string"}}, "$ref": "#/$defs/d0"}


def test_an_unusable_schema_refuses_that_tool_alone(connect, script, scripted, tmp_path):
    canary, file = scripted("json"), tmp_path / "schema.json"
    file.write_text("{}")
    schemas = {
        "remote": {"$ref": canary.target},
        "file": {"$ref": file.as_uri()},
        "dialect": {"$schema": canary.target},
        "invalid": {"type": 5},
        "expensive": doubling(60),
    }
    script.tools = [tool("echo"), *(tool(name, outputSchema=schema) for name, schema in schemas.items())]
    client = connect(script)
    for name in schemas:
        with pytest.raises(OutputValidationError, match="validate_output=False") as caught:
            client.call_tool(name)
        assert caught.value.result is None
    assert (script.seen("tools/call"), canary.requests) == ([], [])
    assert client.call_tool("echo").text == "ok"
    assert connect(script, validate_output=False).call_tool("remote").text == "ok"


def compiled(schema):
    return output.compiled(json.dumps(schema).encode())


def test_each_schema_is_compiled_once():
    assert compiled({"minimum": 1}) is compiled({"minimum": 1})


def test_an_older_dialect_is_honoured():
    pair = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "items": [{"type": "string"}],
        "additionalItems": False,
    }
    assert (compiled(pair).faults(["a"]), len(compiled(pair).faults(["a", "b"]))) == ([], 1)
    above = {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1, "exclusiveMinimum": True}
    assert (compiled(above).faults(2), len(compiled(above).faults(1))) == ([], 1)


def nested(depth, wrap=lambda value: [value]):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


def test_schemas_built_to_be_expensive_end():
    """Each of these would otherwise run for years."""
    again = {"$ref": "#"}
    branching = compiled({"type": "array", "anyOf": [{"items": again}, {"items": again, "minItems": 0}]})
    assert "none of the schema's alternatives" in branching.faults(nested(80), 10)[0].message
    twice = compiled({"type": "array", "allOf": [{"items": again}, {"items": again, "minItems": 0}]})
    assert len(twice.faults(nested(80), 10)) == 1
    unevaluated = {"anyOf": [{"properties": {"a": again}}] * 2, "unevaluatedProperties": False}
    assert compiled(unevaluated).faults(nested(80, lambda value: {"a": value})) == []
    anchors = {f"d{n}": {"$anchor": f"a{n}", "allOf": [{"$ref": f"#a{n + 1}"}] * 2} for n in range(60)}
    assert "parts" in compiled({"$defs": anchors | {"end": {"$anchor": "a60"}}, "$ref": "#a0"})
    assert "patterns" in compiled({"allOf": [{"pattern": rf"\p{{L}}{{100}}{n}"} for n in range(20_000)]})
    assert compiled({"pattern": r"^(a|aa)+\1(?=b)$"}).faults("a" * 200)


def test_large_and_recursive_schemas_of_real_use_work():
    kinds = {
        f"Kind{n}": {"properties": {"kind": {"const": n}, "next": {"$ref": "#/$defs/Node"}}, "required": ["kind"]}
        for n in range(100)
    }
    node = {"oneOf": [{"$ref": f"#/$defs/{name}"} for name in kinds]}
    schema = compiled({"$defs": kinds | {"Node": node}, "$ref": "#/$defs/Node"})
    assert schema.faults({"kind": 1, "next": {"kind": 99, "next": {"kind": 0}}}) == []
    assert schema.faults({"kind": 1, "next": {"kind": 100}})


@pytest.mark.parametrize(
    ("schema", "facts"),
    [
        ({"properties": {"a": {"type": "text"}}}, ("invalid", ("properties", "a", "type"), None)),
        ({"properties": {"a": {"pattern": "("}}}, ("invalid", ("properties", "a", "pattern"), None)),
        ({"$ref": "#/$defs/missing"}, ("invalid", (), None)),
        ({"$schema": "urn:example:dialect"}, ("dialect", (), None)),
        ({"$ref": "urn:example:other"}, ("remote", (), "urn:example:other")),
        (nested(5000, lambda value: {"not": value}), ("expensive", (), None)),
        (nested(300, lambda value: {"not": value}), ("expensive", (), None)),
    ],
)
def test_an_unusable_schema_has_a_reason(schema, facts):
    with pytest.raises(SchemaError) as caught:
        Validator(schema)
    assert (caught.value.reason, caught.value.path, caught.value.uri) == facts


def test_a_local_reference_is_followed():
    schema = {"$defs": {"a/b c": {"anyOf": [{"type": "null"}]}}}
    assert follow(schema, "#") is schema
    assert follow(schema, "#/$defs/a~1b%20c/anyOf/0") == {"type": "null"}
    for lost in ("#/$defs/a~1b c/anyOf/1", "#/$defs/a~1b c/anyOf/²", "#/none/0", "#anchor", "other.json#/$defs", None):
        assert follow(schema, lost) is None


def test_an_example_may_have_a_member_named_pattern():
    assert Validator({"examples": [{"pattern": "*.py"}]}).faults({"pattern": "*.py"}) == []


def test_several_faults_with_formats_and_a_mask():
    schema, days = {"items": {"format": "date"}}, ["secret", "2027-01-02", "b", "c"]
    assert Validator(schema).faults(days) == []
    faults = Validator(schema, formats=True, mask="it").faults(days, 2)
    assert [(each.path, each.value) for each in faults] == [((0,), "secret"), ((2,), "b")]
    assert str(faults[0]) == 'at $.0: it is not a "date"'


def test_schemas_that_real_servers_write_are_not_refused():
    lax = compiled({"properties": {"a": {"pattern": r"^[\w-.]{1,3}$"}}, "patternProperties": {r"^\{{.*}}$": False}})
    assert [bool(lax.faults(each)) for each in ({"a": "a-."}, {"a": "a b"}, {"{{x}}": 1})] == [False, True, True]
    any_node = {"anyOf": [{"$ref": f"#/$defs/Node{n}"} for n in range(30)]}
    nodes = {f"Node{n}": {"properties": {"kind": {"const": n}, "left": any_node, "right": any_node}} for n in range(30)}
    tree = compiled({"$defs": nodes, "$ref": "#/$defs/Node0"})
    assert [bool(tree.faults({"left": {"right": {"kind": kind}}})) for kind in (29, 30)] == [False, True]


def test_an_expensive_schema_cannot_hide_behind_an_id():
    assert "parts" in compiled({"allOf": [{"$id": "urn:example:inner"} | doubling(60)]})


@dataclass
class Wrapper:
    result: list[int]


@dataclass
class Lenient:
    n: int = 0


@pytest.mark.parametrize("validate_output", [True, False])
@pytest.mark.parametrize(
    ("value", "into", "expected"),
    [
        (5, int, 5),
        (None, int | None, None),
        ([{"n": 1}], list[Lenient], [Lenient(1)]),
        ({"n": 1}, Lenient, Lenient(1)),
        ([1], Wrapper, Wrapper([1])),
        ([1], dict, {"result": [1]}),
    ],
)
def test_into_takes_a_value_out_of_its_wrapper(connect, stateless, validate_output, value, into, expected):
    wrapper = {"type": "object", "properties": {"result": {}}, "required": ["result"]}
    stateless.tools = [tool("echo", outputSchema=wrapper), tool("bare")]
    stateless.on("tools/call", {"structuredContent": {"result": value}})
    client = connect(stateless, validate_output=validate_output)
    assert client.call_tool("echo", into=into) == expected
    with pytest.raises(OutputValidationError):
        client.call_tool("bare", into=int)
