"""What reaches a function. Every annotation here is text, as the import below makes it."""

from __future__ import annotations

import enum
import functools
import queue
import threading
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypedDict, TypeVar
from uuid import UUID

import fastapi
import msgspec
import pydantic
import pytest

from mcpdial import Client
from mcpdial.server import Context, Server

T = TypeVar("T")
CRASHES = {"key": KeyError, "exit": SystemExit, "stop": StopIteration}


class Size(enum.IntEnum):
    SMALL = 1


@dataclass
class Filter:
    owner: str
    limit: int = 10
    is_admin: bool = field(default=False, init=False)
    grants: list[str] = field(default_factory=lambda: ["read"], init=False)


@dataclass
class Order:
    count: int
    total: int = field(init=False)
    price: int = 2

    def __post_init__(self):
        self.total = self.count * self.price


@dataclass
class ByNumber:
    id: int


@dataclass
class ByVersion:
    id: int
    version: int


@dataclass
class ByName:
    id: str


class Row(TypedDict):
    day: date


class Box(msgspec.Struct, rename="camel"):
    side_length: float


class Account(pydantic.BaseModel):
    user_name: str = pydantic.Field(alias="userName")
    credit: float = 0
    tags: list[str] = []

    @pydantic.field_validator("user_name")
    @classmethod
    def lower(cls, name):
        if name == "root":
            raise ValueError("that name is taken")
        if name in CRASHES:
            raise CRASHES[name]("hunter2")
        return name.lower()

    @pydantic.field_validator("tags", mode="before")
    @classmethod
    def split(cls, tags):
        return tags.split(",") if isinstance(tags, str) else tags


class Everyone(pydantic.BaseModel):
    credit: float


class Tagged(pydantic.BaseModel, extra="allow"):
    tag: str


@dataclass
class Page(Generic[T]):
    item: T
    size: Annotated[int, pydantic.Field(le=5)] = 1


@dataclass
class Grant(Generic[T]):
    to: T
    is_admin: bool = field(default=False, init=False)


@pytest.fixture
def call(version):
    def called(function, arguments, **options):
        server = Server("test")
        server.tool(function, name="tool", **options)
        with Client(server, protocol_version=version) as client:
            return client.call_tool("tool", arguments)

    return called


def taking(hint, received):
    def take(it):
        received.append(it)

    take.__annotations__ = {"it": hint}
    return take


@pytest.mark.parametrize(
    ("hint", "sent", "expected"),
    [
        (Filter, {"owner": "ann"}, Filter("ann")),
        (Row, {"day": "2026-01-02"}, {"day": date(2026, 1, 2)}),
        (Box, {"sideLength": 2}, Box(2.0)),
        (Account, {"userName": "ANN", "tags": "a,b"}, Account(userName="ann", tags=["a", "b"])),
        (Everyone | Account, {"credit": 1, "userName": "a"}, Account(userName="a", credit=1)),
        (Everyone | Tagged, {"tag": "a", "more": 1}, Tagged(tag="a", more=1)),
        (Size, 1, Size.SMALL),
        (datetime, "2026-01-02T03:04:05Z", datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (Path | None, "a/b", Path("a/b")),
        (dict[int, set[str]], {"1": ["a"]}, {1: {"a"}}),
        (list[ByNumber | ByName], [{"id": 5}, {"id": "5"}], [ByNumber(5), ByName("5")]),
        (list[ByNumber] | list[ByVersion], [{"id": 5, "version": 1}], [ByVersion(5, 1)]),
        (list[int | None], [2.0, None], [2, None]),
        (list[Order | None], [{"count": 3}], [Order(3)]),
        (int, 2**70, 2**70),
        (tuple[str, Decimal], ["NaN", "1.5"], ("NaN", Decimal("1.5"))),
        (Decimal, 1e23, Decimal("1e23")),
        (Account, {"userName": "a", "credit": 1e23}, Account(userName="a", credit=1e23)),
        # JSON as text.
        (int, "3", 3),
        (bool, "false", False),
        (int | None, "null", None),
        (list[str], '["1"]', ["1"]),
        (list[Filter], ['{"owner": "7", "limit": "7"}'], [Filter("7", 7)]),
        (Account, '{"userName": "a"}', Account(userName="a")),
        # Text where text is allowed.
        (str, '{"a": 1}', '{"a": 1}'),
        (str | None, "null", "null"),
        (int | str, "3", "3"),
        (Any, "[1]", "[1]"),
        (Literal["1", 1], "1", "1"),
        (list[int] | list[str], ["1"], ["1"]),
        (dict[str, Any], {"a": "1"}, {"a": "1"}),
        (dict[str, object], {"a": "1", "b": [None]}, {"a": "1", "b": [None]}),
        (object, "1", "1"),
    ],
    ids=str,
)
def test_values_arrive_as_their_types(call, hint, sent, expected):
    result = call(taking(hint, received := []), {"it": sent})
    assert repr(received) == repr([expected]), result.text


@pytest.mark.parametrize(
    ("hint", "sent", "text"),
    [
        (int, True, "it: Expected"),
        (int, 1.5, "it: Expected"),
        (int, 1e23, "in full"),
        (int, "9007199254740993.0", "in full"),
        (list[pydantic.PositiveInt], [9007199254740993.0], "in full"),
        (list[pydantic.PositiveInt], [1e17], "in full"),
        (Decimal, "NaN", "finite"),
        (dict[str, list[Decimal]], {"a": ["-inf"]}, "finite"),
        (Order, {"count": 1, "total": 0}, "no 'total'"),
        (Filter, {"owner": "a", "grants": ["all"]}, "no 'grants'"),
        (list[ByNumber] | list[ByVersion], [{"id": 5, "version": "new"}], "none of the alternatives"),
        (str, 1, "it: Expected"),
        (date, "soon", "date"),
        (Annotated[int, msgspec.Meta(gt=0)], 0, ">= 1"),
        (Annotated[Annotated[int, msgspec.Meta(gt=0)] | None, msgspec.Meta(le=5)], 0, ">= 1"),
        (Annotated[int, pydantic.Field(gt=0)], 0, "greater than 0"),
        (Annotated[int, pydantic.Field(gt=0)], True, "a number"),
        (Page[int], {"item": 1, "size": 6}, "less than or equal to 5"),
        (Account, {"userName": "root"}, "that name is taken"),
        (Everyone | Account, {"credit": 1, "userName": "root"}, "that name is taken"),
        (list[Everyone] | list[Account], [{"credit": 1, "userName": 7}], "valid string"),
        (Account, {"userName": "a", "credit": "NaN"}, "a number"),
        (Account, {"userName": "a", "credits": 1}, "did you mean 'credit'"),
        (list[Filter], [{"owner": "a", "limt": 1}], "did you mean 'limit'"),
        (Filter | None, {"owner": "a", "is_admin": True}, "no 'is_admin'"),
        (Grant[int], {"to": 1, "is_admin": True}, "no 'is_admin'"),
        (Size, "x" * 100_000, "Expected"),
        (Literal["a"], "x" * 100_000, "Invalid"),
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_misfit_is_a_tool_error_and_nothing_runs(call, hint, sent, text):
    result = call(taking(hint, received := []), {"it": sent})
    assert (result.is_error, received) == (True, [])
    assert text in result.text
    assert len(result.text) < 2000


@pytest.mark.parametrize("name", CRASHES)
def test_a_validator_that_crashes_shows_nothing(call, name):
    result = call(taking(Account, []), {"it": {"userName": name}})
    assert result.is_error
    assert "hunter2" not in result.text


def test_arguments_are_read_in_a_plain_functions_thread_and_large_ones_off_the_loop(call):
    def plain(it):
        return it is threading.current_thread()

    async def waiting(it):
        return it is threading.current_thread()

    hint = Annotated[list[int], pydantic.AfterValidator(lambda _: threading.current_thread())]
    plain.__annotations__ = waiting.__annotations__ = {"it": hint}
    assert call(plain, {"it": ["1"]}).text == call(waiting, {"it": ["1"]}).text == "true"
    assert call(waiting, {"it": ["1"] * 10_000}).text == call(waiting, {"it": str([1] * 10_000)}).text == "false"


def test_a_call_that_is_given_up_while_its_arguments_are_read_never_starts(call):
    may_go_on, threads = threading.Event(), queue.Queue()

    def wait(_):
        threads.put(threading.current_thread())
        may_go_on.wait(5)

    function = taking(Annotated[int, pydantic.AfterValidator(wait)], received := [])
    assert "given up" in call(function, {"it": 1}, timeout=0.5).text
    may_go_on.set()
    threads.get(timeout=10).join(10)
    assert received == []


def test_a_misspelt_argument_names_the_right_one(call):
    def delete(path: str, dry_run: bool = False): ...

    assert "did you mean 'dry_run'" in call(delete, {"path": "a", "dryRun": True}).text
    assert "path is missing" in call(delete, {}).text


def test_extras_go_to_kwargs_but_never_replace_what_is_bound(call):
    def tag(name: str, context: Context, owner: str, **counts: int):
        return {"owner": owner, **counts}

    bound = functools.partial(tag, owner="ann")
    assert call(bound, {"name": "a", "figs": "2"}).structured_content == {"owner": "ann", "figs": 2}
    for extra in ({"figs": "many"}, {"owner": 1}, {"context": 1}):
        assert "Invalid arguments" in call(bound, {"name": "a"} | extra).text


@pytest.mark.parametrize("described", [pydantic.Field, fastapi.Query])
def test_defaults(call, described):
    def find(
        size: Annotated[int, pydantic.Field(default=3)],
        tags: list[str] = pydantic.Field(default_factory=list),  # noqa: B008
        page: int = described(1, gt=0),
        after: int = None,  # noqa: RUF013
    ):
        return repr([size, tags, page, after])

    assert call(find, {}).text == call(find, {"after": None}).text == "[3, [], 1, None]"
    assert call(find, {"page": 0}).is_error


def passed_through(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Shop:
    def plain(self, day: date) -> int:
        return day.year

    async def waiting(self, day: date) -> int:
        return day.year

    @classmethod
    def of_class(cls, day: date) -> int:
        return day.year

    @passed_through
    async def decorated(self, day: date) -> int:
        return day.year

    async def __call__(self, day: date) -> int:
        return day.year


@pytest.mark.parametrize(
    "function",
    [
        *(Shop().plain, Shop().waiting, Shop.of_class, Shop().decorated, Shop()),
        functools.partial(Shop.waiting, Shop()),
        functools.partial(Shop()),
        functools.cache(Shop().plain),
        functools.update_wrapper(functools.partial(lambda run, **named: run(**named), Shop().plain), Shop().plain),
        passed_through(functools.partial(Shop.plain, Shop())),
    ],
)
def test_any_callable_can_be_a_tool(call, function):
    assert call(function, {"day": "2026-01-02"}).text == "2026"


def test_a_raw_schema_is_validated(call):
    schema = {
        "type": "object",
        "properties": {"count": {"$ref": "#/$defs/Count"}, "name": {"type": ["string", "null"]}, "any": True},
        "required": ["count"],
        "additionalProperties": False,
        "$defs": {"Count": {"type": "integer", "minimum": 1}},
    }

    def echo(**arguments):
        return arguments

    sent = {"count": "2", "name": "null", "any": "3"}
    assert call(echo, sent, inputSchema=schema).structured_content == sent | {"count": 2}
    assert "minimum" in call(echo, {"count": 0}, inputSchema=schema).text
    assert "required" in call(echo, {}, inputSchema=schema).text
    assert "did you mean 'name'" in call(echo, {"count": 1, "nmae": "a"}, inputSchema=schema).text


def test_a_deep_value_in_a_recursive_union(call):
    step = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Step"}}}
    steps = {"anyOf": [step, step | {"title": "Another"}, {"type": "integer"}]}
    schema = step | {"$defs": {"Step": steps}}
    sent = functools.reduce(lambda inner, _: {"next": inner}, range(150), "1")
    assert ":1}" in call(lambda **arguments: arguments, sent, inputSchema=schema).text


def test_what_only_the_schema_says_is_checked_too(call):
    def pick(colour: Annotated[str, msgspec.Meta(extra_json_schema={"enum": ["red"]})]) -> str:
        return colour

    assert call(pick, {"colour": "red"}).text == "red"
    assert call(pick, {"colour": "blue"}).is_error
