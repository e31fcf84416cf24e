"""Schemas as generators really write them."""

import pytest

from mcpdial.cli.schemas import Schema
from mcpdial.schemas import SchemaError, Validator
from mcpdial.toolbox.schemas import adapt

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


def fits(schema, *values):
    validator = Validator(schema)
    return [not validator.faults(each) for each in values]


@pytest.mark.parametrize("dialect", [{}, DRAFT_7])
@pytest.mark.parametrize("name", ["first name", "größe", "100%", "a%20b", "km/h", "a~1b", "#tag", 'a["b"]', "a\\b", ""])
def test_a_reference_may_have_a_name_unescaped(name, dialect):
    inner = {"type": "array", "items": {"type": "integer"}}
    properties = {"km": {"type": "null"}, name: inner, "again": {"$ref": f"#/properties/{name}/items"}}
    schema = dialect | {"type": "object", "properties": properties}
    assert fits(schema, {"again": 1}, {"again": "1"}) == [True, False]
    assert adapt(schema)["properties"]["again"] == {"type": "integer"}
    assert Schema(schema).member("again").label() == "integer"
    assert properties["again"] == {"$ref": f"#/properties/{name}/items"}


def test_the_proper_reading_of_a_reference_comes_first():
    schema = {"$defs": {"a b": {"type": "integer"}, "a%20b": {"type": "string"}}, "$ref": "#/$defs/a%20b"}
    assert fits(schema, 1, "1") == [True, False]


def test_an_unescaped_reference_inside_a_resource_of_its_own():
    inner = {"$id": "urn:example:inner", "$defs": {"a b": {"type": "integer"}}, "items": {"$ref": "#/$defs/a b"}}
    assert fits({"$defs": {"a b": {"type": "string"}}, "allOf": [inner]}, [1], ["1"]) == [True, False]


def test_unescaped_references_count_towards_the_cost():
    parts = {f"d/{n}": {"allOf": [{"$ref": f"#/$defs/d/{n + 1}"}] * 2} for n in range(60)}
    with pytest.raises(SchemaError, match="parts"):
        Validator({"$defs": parts | {"d/60": {}}, "$ref": "#/$defs/d/0"})


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"[^\<\>]+", "ab", "a<"),
        (r"\<a\>", "<a>", "a"),
        (r"[.-\w]+", "a-.", "/"),
        (r"[\d-x-z]+", "1-xz", "y"),
        (r"[+--]", ",", "."),
        (r"\a\e\é\:\ ", "aeé: ", "\a\x1bé: "),
        (r"\x4\u1\c\k<n>", r"x4u1\ck<n>", "\x04"),
        (r"\101\8[\1\c1]", "A8\x11", "A81"),
        (r"(a)\1\2", "aa\x02", "aa2"),
        (r"(?<n>a)\k<n>\_", "aa_", "ak<n>_"),
        (r"a{,2}]{1,2}", "a{,2}]]", "a]"),
        (r"(?=b)*a(?=b)+b", "ab", "a"),
        (r"\A\p{Lu}\pL\x{41}\u{42}[\<]\z", "ÉéAB<", "ééAB<"),
        (r"(?P<n>a)\Z", "a", "aZ"),
    ],
)
def test_patterns_are_read_as_their_authors_meant(pattern, good, bad):
    assert fits({"pattern": f"^{pattern}$"}, good, bad) == [True, False]
    assert fits({"patternProperties": {f"^{pattern}$": False}}, {good: 1}, {bad: 1}) == [False, True]


def test_content_is_not_checked_under_draft_7_either():
    schema = DRAFT_7 | {"type": "string", "contentEncoding": "base64", "contentMediaType": "application/json"}
    assert fits(schema, "e30g\r\nICAg\n", 1) == [True, False]


def test_data_and_names_that_look_like_keywords_are_left_alone():
    data = {"pattern": r"\<", "$ref": "#/properties/a b", "contentEncoding": "base64"}
    properties = {"a b": {"const": data}, "contentEncoding": {"enum": [data]}, "default": {"pattern": r"[\<]"}}
    good = {"a b": data, "contentEncoding": data, "default": "<"}
    assert fits({"properties": properties}, good, {"contentEncoding": 1}, {"default": "a"}) == [True, False, False]
