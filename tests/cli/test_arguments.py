"""The typing of values and the reading of schemas, which need no server."""

import json
from contextlib import suppress

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpdial import ConfigError
from mcpdial.cli.arguments import GivenArguments
from mcpdial.cli.examples import example_words
from mcpdial.cli.output import as_json, escape_controls
from mcpdial.cli.schemas import Schema, signature

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
KEYWORDS = "type properties items required anyOf allOf oneOf enum const $ref default examples minimum format k".split()  # noqa: SIM905
WORDS = st.sampled_from(["string", "array", "object", "integer", "k", "#", "#/properties/k", "#/anyOf/0"])
SCHEMAS = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=4),
)


def of(member):
    return Schema({"properties": {"k": member}, "$defs": {"a/b": INTEGER, "size": STRING | {"enum": ["1", "2"]}}})


@pytest.mark.parametrize(
    ("member", "text", "value", "label"),
    [
        (STRING, "true", "true", "string"),
        ({}, "3", "3", "any"),
        ({"anyOf": [{}, NULL]}, "3", "3", "any"),
        (NULL, "null", None, "null"),
        (INTEGER, "12345678901234567890123", 12345678901234567890123, "integer"),
        ({"type": "number"}, "-1.5e3", -1500.0, "number"),
        ({"type": "boolean"}, "false", False, "boolean"),
        ({"type": ["integer", "string"]}, "3", "3", "integer | string"),
        ({"anyOf": [STRING, NULL]}, "null", "null", "string | null"),
        ({"anyOf": [INTEGER, NULL]}, "null", None, "integer | null"),
        ({"anyOf": [INTEGER, STRING | {"const": "auto"}]}, "3", 3, '"auto" | integer'),
        ({"anyOf": [INTEGER, STRING | {"const": "auto"}]}, "auto", "auto", '"auto" | integer'),
        ({"enum": [1, 2]}, "2", 2, "1 | 2"),
        (STRING | {"oneOf": [{"const": "1"}]}, "1", "1", '"1"'),
        ({"$ref": "#/$defs/a~1b"}, "3", 3, "integer"),
        ({"anyOf": [{"$ref": "#/$defs/size"}, NULL]}, "1", "1", '"1" | "2" | null'),
        ({"type": "array", "items": INTEGER}, "3", [3], "integer[]"),
        ({"type": "array", "items": INTEGER}, "[3, 4]", [3, 4], "integer[]"),
        ({"anyOf": [{"type": "array", "items": STRING}, NULL]}, "3", ["3"], "string[] | null"),
        ({"type": "object"}, '{"a": 1}', {"a": 1}, "object"),
    ],
)
def test_typing(member, text, value, label):
    assert json.dumps(GivenArguments([f"k={text}"]).fit("tool", of(member))) == json.dumps({"k": value})
    assert of(member).member("k").label() == label


@pytest.mark.parametrize(
    ("member", "text", "message"),
    [
        (INTEGER, "007", "k must be of type integer"),
        (INTEGER, "1.5", "k must be of type integer"),
        ({"type": "number"}, "1e999", "k must be of type number"),
        (INTEGER | {"maximum": 5}, "6", "k: the value is greater than the maximum of 5"),
        ({"enum": ["a", "b"]}, "c", 'k must be "a" | "b"'),
        ({"type": "array", "items": STRING}, '["a",', "starts like a JSON array"),
        ({"type": "array", "items": INTEGER}, '[1, "a"]', "k.1 must be of type integer"),
    ],
)
def test_faults(member, text, message):
    with pytest.raises(ConfigError) as caught:
        GivenArguments([f"k={text}"]).fit("tool", of(member))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("schema", "value"), [({"type": "object"}, "1"), ({"properties": {}, "additionalProperties": INTEGER}, 1)]
)
def test_a_schema_may_take_names_that_it_does_not_list(schema, value):
    assert GivenArguments(["k=1"]).fit("tool", Schema(schema)) == {"k": value}


def needing(**properties):
    return {"type": "object", "properties": properties, "required": [*properties]}


def many(items, **more):
    return {"type": "array", "items": items, **more}


@pytest.mark.parametrize(
    "schema",
    [
        needing(files=many(needing(patches=many(needing(text=STRING))))),
        needing(a=many(STRING, minItems=3), b=many(INTEGER, minItems=2, uniqueItems=True), c=many(STRING, maxItems=0)),
        needing(long=STRING | {"minLength": 12}, country=STRING | {"maxLength": 2}),
        needing(a=STRING | {"pattern": "^[a-z]+$"}, b=STRING | {"pattern": r"^\d{5}$"}, c={"pattern": "^cus_[a-z]+$"}),
        needing(a=INTEGER | {"exclusiveMinimum": 1}, b=INTEGER | {"multipleOf": 5, "minimum": 7}),
        needing(a={"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}),
        needing(a=INTEGER | {"examples": ["ten"], "default": "ten"}, b=STRING | {"enum": [1, "x"]}),
        needing(pair={"type": "array", "prefixItems": [INTEGER, STRING], "minItems": 2}),
        needing(one={"oneOf": [needing(kind={"const": "a"}, n=INTEGER), needing(kind={"const": "b"})]}),
        needing(tags={"type": "object", "minProperties": 1}),
        needing(**{"a=b": STRING, "c:": INTEGER, "": STRING}),
        needing(text={"enum": ["two\nlines\x1b"]}),
        {"properties": {"a": STRING, "b": INTEGER}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    ],
)
def test_an_example_is_one_that_call_takes(schema):
    _, *words = example_words("tool", Schema(schema))
    given = GivenArguments((), whole=words[1]) if words[0] == "--args" else GivenArguments(words)
    assert jsonschema_rs.is_valid(schema, given.fit("tool", Schema(schema)))
    assert all(word.isprintable() for word in words)


@pytest.mark.parametrize("schema", [needing(a=STRING | {"pattern": "^x-[b-d]q$"}), needing(a={"$ref": "#"})])
def test_no_example_is_better_than_a_wrong_one(schema):
    with pytest.raises(ConfigError):
        example_words("tool", Schema(schema))


def test_a_required_property_gets_its_default_at_any_depth():
    scale = needing(scale=STRING | {"default": "css"}, note={"default": None})
    cases = [needing(kind={"const": kind}, n=INTEGER | {"default": n}) for n, kind in enumerate("ab")]
    schema = needing(
        top=INTEGER | {"default": 1}, each=many(scale), maybe={"anyOf": [scale, NULL]}, case={"oneOf": cases}
    )
    schema["properties"]["optional"] = INTEGER | {"default": 2}
    given = GivenArguments(['each=[{}, {"scale": "x"}]', "maybe={}", 'case={"kind": "b"}'])
    filled = {"scale": "css", "note": None}
    expected = {"top": 1, "each": [filled, filled | {"scale": "x"}], "maybe": filled, "case": {"kind": "b", "n": 1}}
    assert given.fit("tool", Schema(schema)) == expected


@given(st.text())
def test_a_string_is_sent_as_it_was_typed(text):
    assert GivenArguments([f"k={text}"]).fit("tool", of(STRING)) == {"k": text}


@given(SCHEMAS, st.sampled_from(["1", "a", "[1]", "{}", "null"]))
def test_any_schema_gives_a_signature_and_a_value_or_a_clear_error(member, text):
    for schema in (of(member), Schema(member)):
        assert signature("tool", schema)[0][0] == "tool"
        with suppress(ConfigError):
            assert "tool" in example_words("tool", schema)
        with suppress(ConfigError):
            assert list(GivenArguments([f"k={text}"]).fit("tool", schema)) == ["k"]


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_no_control_character_is_left(text):
    assert json.loads(as_json(text)) == text
    for shown in (escape_controls(text), as_json(text)):
        assert not any((each < " " and each not in "\n\t") or "\x7f" <= each <= "\x9f" for each in shown)
