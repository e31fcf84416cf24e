"""Typed values."""

import copy
import pickle

import pytest

from mcpdial import CallToolResult, ElicitParams, ElicitResult, HubTool, TextContent, Tool
from mcpdial._wire import methods
from mcpdial.types._value import TYPES

WIRE = {"content": [{"type": "text", "text": "a", "annotations": {"priority": 1, "x": None}}], "extra": {"a": [1]}}


def test_to_dict_is_a_copy():
    result = CallToolResult.from_dict(copy.deepcopy(WIRE))
    assert result.content[0].annotations.priority == 1
    result.to_dict()["extra"]["a"].clear()
    assert result.to_dict() == WIRE
    assert pickle.loads(pickle.dumps(result)) == copy.deepcopy(result) == result


def test_changes_show_in_the_wire_form_and_the_text():
    result = CallToolResult.from_dict(copy.deepcopy(WIRE))
    result.content[0].text = "changed"
    result.content.append(TextContent(text="added"))
    result.is_error = True
    assert result.text == "changed\nadded"
    assert (result.to_dict()["content"][1], result.to_dict()["isError"]) == ({"type": "text", "text": "added"}, True)


def test_a_list_that_the_server_left_out_can_be_added_to():
    result = CallToolResult.from_dict({})
    assert (result.content, result.to_dict()) == ([], {})
    result.content.append(TextContent(text="added"))
    assert (result.text, CallToolResult.from_dict({}).content) == ("added", [])


def test_building_a_value_checks_it():
    assert ElicitResult(action="cancel").to_dict() == {"action": "cancel"}
    assert repr(Tool(name="a", input_schema={})) == "Tool(name='a', input_schema={})"
    with pytest.raises(TypeError, match="needs input_schema"):
        Tool(name="a")
    with pytest.raises(TypeError, match="no field inputSchema"):
        Tool(name="a", input_schema={}, inputSchema={})
    with pytest.raises(ValueError, match="Expected `str`"):
        Tool(name=1, input_schema={})


def test_a_request_for_input_is_read_as_it_is_on_the_wire():
    assert ElicitParams.from_dict({"message": "Who?"}).message == "Who?"


def test_to_wire_leaves_out_what_mcpdial_added():
    wire = {"name": "s__add", "inputSchema": {}, "x-cost": 3}
    assert HubTool.from_dict(wire | {"mcpdial/server": "s", "mcpdial/ownName": "add"}).to_wire() == wire


def test_every_type_in_the_method_table_exists():
    assert {row.type for row in methods.BY_NAME.values()} - {""} <= set(TYPES)
