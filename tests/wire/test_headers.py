"""The headers that mirror a request's body."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpdial._wire.headers import decode_value, encode_value, find_mirrors

HEADER = {"type": "string", "x-mcp-header": "Name"}


@given(st.text() | st.text().map("=?base64?{}?=".format))
def test_any_text_survives_a_header(text):
    encoded = encode_value(text)
    assert all(0x20 <= ord(character) <= 0x7E for character in encoded)
    assert decode_value(encoded.strip()) == text


def test_plain_text_stays_plain():
    assert encode_value("file:///a b?c=1") == "file:///a b?c=1"


@pytest.mark.parametrize(
    "schema",
    [
        HEADER,
        *({"properties": {"a": HEADER | {"x-mcp-header": name}}} for name in ("", "a b", "a:", "é", "a\n", 5)),
        *({"properties": {"a": HEADER | {"type": kind}}} for kind in ("number", "object", None, ["string", "array"])),
        {"properties": {"a": HEADER, "b": HEADER | {"x-mcp-header": "NAME"}}},
        {"properties": {"a": {"items": HEADER}}},
        {"properties": {"a": {"anyOf": [HEADER]}}},
        {"allOf": [{"properties": {"a": HEADER}}]},
        {"$defs": {"a": HEADER}, "properties": {"a": {"$ref": "#/$defs/a"}}},
    ],
    ids=str,
)
def test_invalid_annotations(schema):
    with pytest.raises(ValueError, match="x-mcp-header"):
        find_mirrors(schema)


def test_names_and_examples_are_not_annotations():
    inner = {"properties": {"default": HEADER | {"type": ["string", "null"]}}, "default": {"x-mcp-header": 5}}
    assert find_mirrors({"properties": {"x-mcp-header": inner}}) == {"Mcp-Param-Name": ("x-mcp-header", "default")}
