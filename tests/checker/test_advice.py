"""The rules about models and hosts find a fault wherever it is in a schema, and leave sound schemas alone."""

import re

import pytest

from mcpdial._checker import check
from mcpdial._checker.rules import ADVICE
from tests.checker.correct import tool
from tests.support import STATELESS

DRAFT_7, DRAFT_4 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (7, 4))
TEXT, COLOUR = {"type": "string"}, {"type": "string", "enum": ["red"]}


def root(keywords=(), /, **properties):
    return {"type": "object", "properties": properties, **dict(keywords)}


def ref(name, **siblings):
    return {"$ref": f"#/$defs/{name}", **siblings}


def defs(**named):
    return {"$defs": named}


# fmt: off
# By rule: a schema, and the places where it has that fault.
SCHEMAS = {
    "required-property": [
        (root(a={"type": "array", "items": {"required": ["x"]}}), ["/properties/a/items"]),
        (root(defs(D=root({"required": ["x"]})), a=ref("D"), b=ref("D")), ["/$defs/D"]),
        (root(x=TEXT, a={"required": ["x"]}), ["/properties/a"]),
        (root({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, a=TEXT), ["/anyOf/1"]),
        (root({"allOf": [root(x=TEXT)], "required": ["x"]}), []),
        (root(defs(D=root(x=TEXT)), a=ref("D", required=["x"])), []),
        (root(defs(Needs={"required": ["a"]}) | {"allOf": [ref("Needs")]}, a=TEXT), []),
        (root(defs(D=root({"$anchor": "d"}, x=TEXT)), a={"$ref": "#d", "required": ["x"]}), []),
        (root({"patternProperties": {"^x": TEXT}, "required": ["x"]}), []),
        (root({"not": {"required": ["retired"]}}), []),
        (root(required=TEXT, a={"default": {"required": ["x"]}}), []),
    ],
    "enum-type": [
        (root(a={"anyOf": [{"type": "string", "enum": ["a", None]}]}), ["/properties/a/anyOf/0"]),
        (root(a={"type": "integer", "enum": [True]}), ["/properties/a"]),
        (root(a={"type": "integer", "const": "1"}), ["/properties/a"]),
        (root(a={"type": "integer", "enum": [1.0]}, b={"type": ["string", "null"], "enum": [None]}), []),
        (root(a={"enum": [1, "a"]}), []),
    ],
    "default-value": [
        (root(a=TEXT | {"default": None}, b=COLOUR | {"default": "blue"}), ["/properties/a", "/properties/b"]),
        (root(a={"type": "integer", "minimum": 1, "default": 0}), ["/properties/a"]),
        (root(defs(C=COLOUR), a=ref("C", default="blue"), b=ref("C", default="red")), ["/properties/a"]),
        (root({"$schema": DRAFT_7}, a=COLOUR, b={"allOf": [{"$ref": "#/properties/a"}], "default": 1}),
         ["/properties/b"]),
        (root({"$schema": DRAFT_4}, a={"minimum": 0, "exclusiveMinimum": True, "default": 0}), ["/properties/a"]),
        (root({"$id": "https://example.com/s", **defs(C=COLOUR)}, a=ref("C", default=1)), ["/properties/a"]),
        (root(**{"km/h~100%": TEXT | {"default": 1}}), ["/properties/km/h~100%"]),
        (root(a={"$ref": "#", "default": {"a": {"a": 1}}}, b={"$ref": "#", "default": {"a": {}}}), ["/properties/a"]),
        (root(a={"anyOf": [TEXT, {"type": "null"}], "default": None}), []),
        (root({"required": ["a"]}, a=TEXT | {"format": "date", "default": ""}, default=TEXT), []),
    ],
    "array-items": [
        (root(a={"type": "array", "items": {"type": "array"}}), ["/properties/a/items"]),
        (root(a={"type": "array", "prefixItems": [TEXT]}), ["/properties/a"]),
        (root(defs(Unused={"type": "array"})), ["/$defs/Unused"]),
        (root(a={"type": "array", "items": {}}, b={"examples": [{"type": "array"}]}), []),
    ],
    "boolean-schema": [
        (root(a={"items": True}, b={"anyOf": [True]}), ["/properties/a/items", "/properties/b/anyOf/0"]),
        (root(defs(Any=True), a=ref("Any")), ["/$defs/Any"]),
        (root({"additionalProperties": True}, a={"prefixItems": [TEXT], "items": False, "default": True}), []),
    ],
    "provider-openai": [
        (root(a={"patternProperties": {r"\P{Lu}": TEXT}}), ["/properties/a"]),
        (root(a={"pattern": r"^\\p{2}\d$"}), []),
    ],
    "provider-gemini": [
        (root(a={"const": 1}, b={"const": 2}), ["/properties/a"]),
        (root({"$schema": DRAFT_7}, const=TEXT | {"default": "a", "minLength": 1, "x-mcp-header": "A"}), []),
    ],
}
# fmt: on


@pytest.mark.parametrize("rule", SCHEMAS)
def test_where_a_rule_finds_its_fault(correct, rule):
    server, named = correct("json", STATELESS), {f"t{at}": case for at, case in enumerate(SCHEMAS[rule])}
    server.tools = [tool(name, inputSchema=schema) for name, (schema, _) in named.items()]
    report = check(server.target, protocol_version=STATELESS)
    assert report.errors == []
    found = [
        re.search(r"'(t\d+)'.* at (/[^ ,.]*)", each.text).groups() for each in report.warnings if each.rule == rule
    ]
    assert found == [(name, place) for name, (_, places) in named.items() for place in places]


def test_an_invalid_schema_stops_no_rule(correct):
    server = correct("json", STATELESS)
    odd = {"type": 1, "enum": 2, "required": [{}], "items": 3, "pattern": [], "$ref": 4, "anyOf": {}, "default": 5}
    server.tools = [tool("odd", inputSchema=root(a=odd)), tool("php", inputSchema=root() | {"properties": []})]
    report = check(server.target, protocol_version=STATELESS)
    assert {each.rule for each in report.findings} == {"tool-schema"}
    assert {each.status for each in report.rules if each.rule in {rule.name for rule in ADVICE}} == {"passed"}
