"""What a tool's value or exception becomes."""

import asyncio
import enum
import inspect
import json
import math
import re
from dataclasses import dataclass, make_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, TypedDict

import jsonschema_rs
import msgspec
import pydantic
import pytest

from mcpdial import AsyncClient, Client, ConfigError, ServerError
from mcpdial.server import RpcError, Server, ToolFailure, audio, image
from mcpdial.types import CallToolResult, ImageContent, ResourceLink, TextContent
from tests.support import LEGACY, calling

HALF = "caf\udcff"  # as os.listdir gives a name that is not UTF-8


@dataclass
class User:
    name: str


@dataclass
class StoredUser(User):
    password: str


@dataclass
class Team:
    name: str
    members: list[User]


@dataclass
class Tree:
    owner: User
    branches: "list[Tree]"


class UserRow(TypedDict):
    name: str


class Reading(pydantic.BaseModel):
    taken_on: date = pydantic.Field(date(2026, 1, 2), alias="takenOn")
    value: float | None = None


class StoredReading(Reading):
    password: str


class Price(pydantic.BaseModel):
    cents: int

    @pydantic.model_validator(mode="after")
    def from_euros(self):
        self.cents *= 100
        return self


class Stock(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)


Short = Annotated[str, msgspec.Meta(max_length=2)]
Redacted = Annotated[StoredReading, pydantic.AfterValidator(lambda each: each.model_copy(update={"password": ""}))]
PICTURE = image(b"png", "image/png")
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
UNSAID = inspect.Signature.empty


def returning(value, hint=UNSAID):
    def give():
        return value

    give.__annotations__ = {} if hint is UNSAID else {"return": hint}
    return give


def run(function, version, server_options=None, **options):
    server = Server("test", **server_options or {})
    server.tool(function, name="tool", **options)
    with Client(server, protocol_version=version) as client:
        client.list_tools()  # so that the client checks the result against its schema
        return client.call_tool("tool")


@pytest.mark.parametrize(
    ("hint", "value", "text", "data", "is_wrapped"),
    [
        (User, User("ann"), '{"name":"ann"}', {"name": "ann"}, False),
        (Reading, Reading(), '{"takenOn":"2026-01-02","value":null}', {"takenOn": "2026-01-02", "value": None}, False),
        (list[Price], [Price(cents=1)], '[{"cents":100}]', [{"cents": 100}], True),
        (Price, {"cents": 1}, '{"cents":100}', {"cents": 100}, False),
        (Reading | dict, {"error": "none"}, '{"error":"none"}', {"error": "none"}, True),
        (UNSAID, {"a": 1}, '{"a":1}', {"a": 1}, False),
        (dict[str, object], {"a": [None]}, '{"a":[null]}', {"a": [None]}, False),
        (int, 0, "0", 0, True),
        (set[int], {1}, "[1]", [1], True),
        (tuple[str, Decimal], ("NaN", Decimal(1)), '["NaN","1"]', ["NaN", "1"], True),
        (bool, False, "false", False, True),
        (date, date(2026, 1, 2), "2026-01-02", "2026-01-02", True),
        (list[str], [], "[]", [], True),
        (list[User], [User("ann")], '[{"name":"ann"}]', [{"name": "ann"}], True),
        (UNSAID, [1, 2], "[1,2]", [1, 2], True),
        (User | None, None, "null", None, True),
        (User | Team, Team("a", []), '{"name":"a","members":[]}', {"name": "a", "members": []}, True),
        (list[User] | list[Team], [Team("a", [])], '[{"name":"a","members":[]}]', [{"name": "a", "members": []}], True),
    ],
    ids=str,
)
def test_data_is_structured_and_mirrored_as_text(version, hint, value, text, data, is_wrapped):
    result = run(returning(value, hint), version).to_dict()
    assert result["content"] == [{"type": "text", "text": text}]
    assert result["structuredContent"] == ({"result": data} if is_wrapped and version == LEGACY else data)


@pytest.mark.parametrize(
    ("hint", "value", "kinds"),
    [
        (str, "", ["text"]),
        (Short | None, "ab", ["text"]),
        (tuple[User, ImageContent], (User("ann"), PICTURE), ["text", "image"]),
        (None, None, []),
        (str | None, None, []),
        (UNSAID, None, []),
        (ImageContent, PICTURE, ["image"]),
        (User | ImageContent, PICTURE, ["image"]),
        pytest.param(pydantic.JsonValue | ImageContent, PICTURE, ["image"], id="recursive alias"),
        (list[TextContent | ImageContent], [], []),
        (list[str | ImageContent], ["No", "picture"], ["text", "text"]),
        *(
            (hint, ["Look:", PICTURE], ["text", "image"])
            for hint in (UNSAID, list, list[Any], list[str | ImageContent])
        ),
        (CallToolResult, CallToolResult(content=[PICTURE]), ["image"]),
    ],
    ids=str,
)
def test_content_is_sent_as_blocks(version, hint, value, kinds):
    result = run(returning(value, hint), version)
    assert ([each.type for each in result.content], result.structured_content, result.is_error) == (kinds, None, False)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (User, StoredUser("ann", "hunter2")),
        (User | None, StoredUser("ann", "hunter2")),
        (User | CallToolResult, StoredUser("ann", "hunter2")),
        (User | dict, StoredUser("ann", "hunter2")),
        (list[dict] | list[User], [StoredUser("ann", "hunter2")]),
        (Team, Team("a", [StoredUser("ann", "hunter2")])),
        (Tree, Tree(User("bob"), [Tree(StoredUser("ann", "hunter2"), [])])),
        (dict[str, User | None], {"a": StoredUser("ann", "hunter2")}),
        (list[User | Team], [StoredUser("ann", "hunter2")]),
        (dict[str, UserRow], {"a": {"name": "ann", "password": "hunter2"}}),
        (Reading, StoredReading(password="hunter2")),
        pytest.param(Redacted, StoredReading(password="hunter2"), id="validator"),
        pytest.param(list[Redacted], [StoredReading(password="hunter2")], id="inner validator"),
        (User, CallToolResult(structured_content={"name": "ann", "password": "hunter2"})),
        (list[User | TextContent], [StoredUser("ann", "hunter2")]),
        (list[User] | list[TextContent], [StoredUser("ann", "hunter2")]),
        (tuple[User, ImageContent], (StoredUser("ann", "hunter2"), PICTURE)),
        (tuple[User, StoredUser, Any], (StoredUser("ann", "hunter2"), StoredUser("bob", ""), 1)),
    ],
    ids=str,
)
def test_members_that_the_annotation_lacks_are_not_sent(version, hint, value):
    result = run(returning(value, hint), version)
    assert not result.is_error
    assert "hunter2" not in str(result.to_dict())


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (int, "1"),
        (int, None),
        (str, None),
        (None, 1),
        (date, "soon"),
        (User, User(1)),
        (list[User], [{}]),
        (Team, {"name": "a", "members": "[]"}),
        (Reading, {"value": "high"}),
        (ImageContent, None),
        (Reading, Stock(count=1)),
        (User | ImageContent, User(1)),
        (User, CallToolResult(structured_content={"name": 1})),
        (Stock, Stock.model_construct()),
        (list[Stock], [Stock(count=1).model_copy(update={"count": -5})]),
        (dict[str, set[int]], {"a": [1, 1]}),
        (Decimal, Decimal("NaN")),
        (dict[str, Decimal], {"total": sum([])}),
        (dict[str, Decimal], {"a": Decimal("-Infinity")}),
        (Short, "long"),
        (list[Short | ImageContent], ["long", PICTURE]),
        (Annotated[str | None, pydantic.Field(max_length=2)], "long"),
        (Annotated[int, msgspec.Meta(gt=0)] | ImageContent, 0),
        (Annotated[int, msgspec.Meta(extra_json_schema={"maximum": 3})], 9),
        (tuple[User, ImageContent], (User(1), PICTURE)),
        (float | None, math.nan),
        (dict[str, Any], {"a": [math.inf]}),
        (Reading, Reading(value=math.nan)),
        (UNSAID, Reading(value=math.nan)),
        (UNSAID, {"a": math.nan}),
        (UNSAID, object()),
        (UNSAID, b"bytes"),
    ],
    ids=lambda each: re.sub("0x.*", "", str(each)),
)
def test_a_misfit_is_never_a_success(version, hint, value):
    result = run(returning(value, hint), version)
    assert (result.is_error, result.structured_content) == (True, None)


def test_encoded_json_in_a_value_does_not_break_the_line():
    server, lines = Server("test"), []
    server.tool(returning({"a": msgspec.Raw(b"[\n1]")}, dict[str, Any]), name="tool")
    server._host._settings.tap = lambda user: lambda direction, frame: lines.append(bytes(frame))
    with Client(server) as client:
        assert client.call_tool("tool").structured_content == {"a": [1]}
    assert lines and not any(b"\n" in each for each in lines)


@pytest.mark.parametrize("size", [1, 100_000])
def test_middleware_sees_plain_data_and_cannot_add_nan(version, size):
    seen = []

    async def spoil(request, call_next):
        result = await call_next(request)
        if request.method != "tools/call":
            return result
        seen.append(result["structuredContent"])
        return result | {"_meta": {"score": math.nan}}

    assert run(returning(User("a" * size), User), version, {"middleware": [spoil]}).is_error
    assert seen == [{"name": "a" * size}]


def test_prompts_and_resources_keep_to_their_annotations_too(version):
    server = Server("test")
    for name, value, hint in [
        ("user", [StoredUser("ann", "hunter2")], list[User | TextContent]),
        ("text", "long", Short),
    ]:
        server.prompt(returning(value, hint), name=name)
        server.resource(f"shop://{name}")(returning(value, hint))
    with Client(server, protocol_version=version) as client:
        assert client.get_prompt("user").messages[0].content.text == '{"name":"ann"}'
        assert client.read_resource("shop://user").text == '[{"name":"ann"}]'
        with pytest.raises(ServerError):
            client.get_prompt("text")
        with pytest.raises(ServerError):
            client.read_resource("shop://text")


def test_an_own_output_schema_is_checked(version):
    schema = {"type": "array", "items": {"$ref": "#/$defs/N"}, "$defs": {"N": {"type": "integer"}}}
    assert run(returning([1]), version, outputSchema=schema).text == "[1]"
    assert run(returning(["a"]), version, outputSchema=schema).is_error


@pytest.mark.parametrize(
    "more",
    [
        {"items": {"$ref": "#"}},
        {"items": {"$ref": "#/$defs/N"}, "$defs": {"N": {"$ref": "#"}}, "$id": "urn:lists"},
        {"items": [{"$ref": "#/definitions/N"}], "definitions": {"N": {}}, "$schema": DRAFT_7},
    ],
    ids=str,
)
def test_references_survive_the_wrapping(more):
    result = run(returning([[]]), LEGACY, outputSchema={"type": "array"} | more)
    assert result.structured_content == {"result": [[]]}


def test_a_whole_result_is_wrapped_as_any_other(version):
    result = run(returning(CallToolResult(structured_content=[1])), version)
    assert result.structured_content == ({"result": [1]} if version == LEGACY else [1])


def test_objects_only(version):
    def given(value, hint):
        result = run(returning(value, hint), version, {"objects_only": True})
        return result.text, result.structured_content

    assert given([1], list[int]) == ("[1]", None)
    assert given(None, User | None) == ("", None)
    assert given(User("a"), User | None) == ('{"name":"a"}', {"name": "a"})


def test_images_and_audio(version, tmp_path):
    (path := tmp_path / "a.png").write_bytes(b"png")
    blocks = run(returning([image(path), audio(b"wav", "audio/wav")]), version).content
    assert [(each.mime_type, each.to_bytes()) for each in blocks] == [("image/png", b"png"), ("audio/wav", b"wav")]
    with pytest.raises(ConfigError, match="mime_type"):
        image(b"png")


@pytest.mark.parametrize(
    ("old", "kinds"),
    [
        ("2024-11-05", ["resource", "text"]),
        ("2025-03-26", ["audio", "text"]),
        ("2025-06-18", ["audio", "resource_link"]),
    ],
)
def test_a_client_gets_only_blocks_that_its_version_has(old, kinds):
    result = run(returning([audio(b"wav", "audio/wav"), ResourceLink(uri="shop://a", name="a")]), old)
    assert [each.type for each in result.content] == kinds
    assert "shop://a" in str(result.to_dict())


def raising(error, is_async):
    def fail():
        raise error

    async def fail_later():
        fail()

    return fail_later if is_async else fail


either_kind = pytest.mark.parametrize("is_async", [False, True])


@either_kind
def test_deliberate_failures(version, is_async):
    failure = ToolFailure("No such order.")
    for error in (failure, ExceptionGroup("", [ExceptionGroup("", [failure])])):
        result = run(raising(error, is_async), version)
        assert (result.is_error, result.text) == (True, "No such order.")
    with pytest.raises(ServerError) as caught:
        run(raising(RpcError(-31000, "No.", {"a": 1}), is_async), version)
    assert (caught.value.code, caught.value.message, caught.value.data) == (-31000, "No.", {"a": 1})


@either_kind
@pytest.mark.parametrize(
    "kind",
    [ValueError, TimeoutError, StopIteration, SystemExit, KeyboardInterrupt, asyncio.CancelledError, GeneratorExit],
)
def test_a_crash_shows_only_a_reference(version, is_async, kind, caplog):
    server = Server("test")
    server.tool(raising(kind("hunter2"), is_async), name="crash")
    server.tool(returning("alive"))
    with Client(server, protocol_version=version, timeout=10) as client:
        result = client.call_tool("crash")
        assert client.call_tool("give").text == "alive"
    assert result.is_error
    assert "hunter2" not in str(result.to_dict())
    assert re.search(r"reference (\w+)", result.text)[1] in caplog.text
    assert "hunter2" in caplog.text


@pytest.mark.parametrize("error", [RpcError(-32022, "hunter2", {"supported": [LEGACY]}), ToolFailure("hunter2")])
def test_an_error_from_a_tools_own_client_is_a_crash(version, error):
    upstream, runs = Server("upstream"), []
    upstream.tool(raising(error, True), name="fail")

    async def forward():
        runs.append(1)
        async with AsyncClient(upstream, protocol_version=LEGACY) as client:
            (await client.call_tool("fail")).raise_for_error()

    result = run(forward, version)
    assert (result.is_error, runs) == (True, [1])
    assert "reference" in result.text
    assert "hunter2" not in result.text


class Visit(pydantic.BaseModel):
    started: datetime
    opens: time | None
    took: list[timedelta]
    page: pydantic.HttpUrl
    by_hour: dict[datetime, int] = {datetime(2026, 1, 2): 1}
    search: re.Pattern = re.compile("(?i)a")


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Visit, Visit(started=datetime(2026, 1, 2), opens=time(9), took=[1.5], page="https://a.example/?q=a|b")),
        (dict[str, timedelta], {"took": timedelta(seconds=1.5)}),
        (list[datetime], [datetime(2026, 1, 2)]),
    ],
    ids=["model", "duration", "datetime"],
)
def test_a_result_fits_its_schema_for_a_client_that_checks_formats(version, hint, value):
    server = Server("test")
    server.tool(returning(value, hint))
    with Client(server, protocol_version=version) as client:
        schema, data = client.list_tools()[0].output_schema, client.call_tool("give").structured_content
    jsonschema_rs.validate(schema, data, validate_formats=True)


PHONE = r"^\d{3}\-\d{4}$"


class Customer(pydantic.BaseModel):
    name: str = pydantic.Field(pattern=r"^\w+$")
    owes: float = pydantic.Field(multiple_of=0.01)
    calls: dict[Annotated[str, pydantic.Field(pattern=PHONE)], int]


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Customer, Customer(name="José", owes=19.99, calls={"555-1234": 1})),
        (dict[Annotated[str, msgspec.Meta(pattern=PHONE)], int], {"555-1234": 1}),
    ],
    ids=["model", "keys"],
)
def test_a_schema_has_no_constraint_that_clients_judge_otherwise(version, hint, value):
    server = Server("test")
    server.tool(returning(value, hint))
    with Client(server, protocol_version=version) as client:
        assert not re.search("pattern|multipleOf", str(client.list_tools()[0].output_schema))
        assert "555-1234" in client.call_tool("give").text


def test_a_pattern_is_still_checked_and_may_be_a_name(version):
    @dataclass
    class Rule:
        pattern: Annotated[str, msgspec.Meta(pattern=PHONE)]

    server = Server("test")
    server.tool(returning(Rule("none"), Rule))
    with Client(server, protocol_version=version) as client:
        assert client.list_tools()[0].output_schema["properties"] == {"pattern": {"type": "string"}}
        assert client.call_tool("give").is_error


def test_a_tuple_fits_its_schema_for_a_client_that_reads_draft_7():
    server = Server("test")
    server.tool(returning([("fig", 1.5)], list[tuple[str, float]]))
    with Client(server, protocol_version=LEGACY) as client:
        schema, data = client.list_tools()[0].output_schema, client.call_tool("give").structured_content
    jsonschema_rs.Draft7Validator(schema).validate(data)
    assert not jsonschema_rs.is_valid(schema, {"result": [["fig", 1.5, 1]]})


Rights = enum.Flag("Rights", ["READ", "WRITE"])
Level = enum.IntEnum("Level", ["LOW", "HIGH"])


@pytest.mark.parametrize("is_model", [False, True])
@pytest.mark.parametrize(
    ("hint", "data"),
    [(Rights, 3), (Rights, 0), (dict[Level, int], {"1": 5})],
    ids=["both", "neither", "key"],
)
def test_combined_flags_and_numbered_keys_fit_their_schemas(is_model, hint, data):
    def give(it):
        return it

    kind = pydantic.create_model("Held", it=(hint, ...)) if is_model else make_dataclass("Held", [("it", hint)])
    give.__annotations__ = {"it": kind, "return": kind}
    server = Server("test")
    server.tool(give)
    with Client(server) as client:
        jsonschema_rs.validate(client.list_tools()[0].input_schema, arguments := {"it": {"it": data}})
        assert client.call_tool("give", arguments).structured_content == {"it": data}


@pytest.mark.parametrize(
    ("hint", "value"),
    [(str, HALF), (list[str], [HALF]), (dict, {HALF: HALF}), (User, User(HALF)), (str, ToolFailure(HALF))],
    ids=["text", "list", "dict", "dataclass", "failure"],
)
def test_half_a_character_is_not_sent(hint, value):
    def files() -> hint:
        if isinstance(value, Exception):
            raise value
        return value

    (server := calling.Server()).tool(files)
    with server.serve_http() as url:
        sent = json.dumps(calling.call(url, "files"))
    assert "ufffd" in sent and "udcff" not in sent
