"""Values in Pydantic and FastAPI."""

from typing import Annotated, Any

import pytest
from fastapi import Body, FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel, TypeAdapter, ValidationError

import mcpdial
from mcpdial import AudioContent, CallToolResult, Content, ElicitResult, Tool, UnknownContent
from mcpdial.types._value import Value
from tests.support.processes import run_program

TOOL = {"name": "add", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}, "x-cost": None}
RESULT = {"content": [{"type": "text", "text": "5"}, None], "structuredContent": {"sum": 5}, "_meta": {"a": 1}}
KINDS = [
    each for name in mcpdial.__all__ if isinstance(each := getattr(mcpdial, name), type) and issubclass(each, Value)
]


class Page(BaseModel):
    tools: list[Tool]
    last: CallToolResult | str | None = None
    extra: Any = None


def served(value, annotation=None, **route):
    def endpoint():
        return value

    if annotation is not None:
        endpoint.__annotations__["return"] = annotation
    app = FastAPI()
    app.get("/", **route)(endpoint)
    with TestClient(app) as web:
        assert web.get("/openapi.json").status_code == 200
        return web.get("/").json()


@pytest.mark.parametrize(("kind", "wire"), [(Tool, TOOL), (CallToolResult, RESULT)])
def test_fastapi_sends_the_wire_form(kind, wire):
    value = kind.from_dict(wire)
    for annotation in (None, kind, kind | None, Any):
        assert served(value, annotation) == wire
    for annotation in (None, list, list[kind]):
        assert served([value], annotation) == [wire]
    for annotation in (None, dict, dict[str, Any], dict[str, list[kind]]):
        assert served({"all": [value]}, annotation) == {"all": [wire]}
    assert served(value, response_model=kind) == served(wire, response_model=kind) == wire


def test_fastapi_leaves_out_what_a_route_excludes():
    sent = served(CallToolResult.from_dict(RESULT), CallToolResult, response_model_exclude={"_meta", "content"})
    assert sent == {"structuredContent": {"sum": 5}}


def test_fastapi_takes_a_value_as_a_body():
    app = FastAPI()

    @app.post("/")
    def answer(given: Annotated[ElicitResult, Body()]) -> str:
        return given.action

    with TestClient(app) as web:
        assert web.post("/", json={"action": "decline"}).json() == "decline"
        assert web.post("/", json={"action": 1}).status_code == 422


def test_a_model_holds_values_and_reads_them_back():
    tool, result = Tool.from_dict(TOOL), CallToolResult.from_dict(RESULT)
    page = Page(tools=[tool, TOOL], last=result, extra=[tool])
    assert page.tools[0] is tool and page.tools[1] == tool
    assert page.model_dump() == {"tools": [TOOL, TOOL], "last": RESULT, "extra": [TOOL]}
    again = Page.model_validate_json(page.model_dump_json())
    assert (again.tools, again.last) == (page.tools, result)
    assert Page(tools=[], last="none").model_dump_json() == '{"tools":[],"last":"none","extra":null}'
    for wrong in ({"name": "add"}, result, "add"):
        with pytest.raises(ValidationError, match=r"tools\.0"):
            Page(tools=[wrong])


def test_blocks_are_told_apart():
    blocks = [{"type": "audio", "data": "", "mimeType": "audio/wav"}, {"type": "hologram", "text": "a"}]
    adapter = TypeAdapter(list[Content])
    read = adapter.validate_python(blocks)
    assert (list(map(type, read)), adapter.dump_python(read)) == ([AudioContent, UnknownContent], blocks)


@pytest.mark.parametrize("mode", ["validation", "serialization"])
def test_the_json_schema_has_the_wire_names(mode):
    schemas = {kind: TypeAdapter(kind).json_schema(mode=mode) for kind in KINDS}
    assert {kind.__name__ for kind in KINDS} == {schema["title"] for schema in schemas.values()}
    assert sorted(schemas[Tool]["required"]) == ["inputSchema", "name"]
    assert "readOnlyHint" in str(schemas[Tool]["properties"]["annotations"])


def test_values_do_not_load_pydantic():
    source = """
        import inspect, sys, mcpdial
        inspect.getmembers(tool := mcpdial.Tool(name="a", input_schema={}))
        print(dict(tool), [name for name in sys.modules if "pydantic" in name])
    """
    assert run_program(source) == "{'name': 'a', 'inputSchema': {}} []\n"
