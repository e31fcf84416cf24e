"""Prompts, and the completion of their arguments."""

import enum
import sqlite3
from contextlib import closing
from typing import Literal

import pytest

from mcpdial import Client, ConfigError, ServerError
from mcpdial.server import Server, image
from mcpdial.types import GetPromptResult, PromptMessage, TextContent

REPLY = PromptMessage(role="assistant", content=TextContent(text="Yes?"))


class Tone(enum.Enum):
    KIND = "kind"
    CURT = "curt"


def review(code: str, lines: int = 5, tone: Tone | None = None, language: Literal["go", "c"] = "c"):
    """Review some code.

    Args:
        code: What to review.
    """
    return repr([code, lines, tone and tone.name])


def connected(version, function, **options):
    server = Server("test")
    server.prompt(function, name="it", **options)
    return Client(server, protocol_version=version)


def test_arguments(version):
    def text(**arguments):
        return client.get_prompt("it", arguments).messages[0].content.text

    with connected(version, review, title="Review") as client:
        (prompt,) = client.list_prompts()
        assert (prompt.title, prompt.description) == ("Review", "Review some code.")
        assert [each.to_dict() for each in prompt.arguments[:2]] == [
            {"name": "code", "required": True, "description": "What to review."},
            {"name": "lines", "required": False},
        ]
        assert text(code="1", lines="2", tone="kind") == "['1', 2, 'KIND']"
        assert text(code="", lines="", tone="") == "['', 5, None]"
        for wrong, told in [({}, "code is missing"), ({"code": "", "line": "1"}, "did you mean 'lines'")]:
            with pytest.raises(ServerError, match=told) as caught:
                text(**wrong)
            assert caught.value.code == -32602


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Hi", ["user text"]),
        (["Hi", REPLY, image(b"png", "image/png")], ["user text", "assistant text", "user image"]),
        ({"role": "assistant", "content": "Hi"}, ["assistant text"]),
        ({"role": "user", "content": ["Hi", image(b"png", "image/png").to_dict()]}, ["user text", "user image"]),
        (GetPromptResult(messages=[REPLY]), ["assistant text"]),
    ],
)
def test_messages(version, value, expected):
    with connected(version, lambda: value) as client:
        assert [f"{each.role} {each.content.type}" for each in client.get_prompt("it").messages] == expected


@pytest.mark.parametrize("value", [None, b"bytes", {"role": "system", "content": "hunter2"}])
def test_what_is_no_message_is_an_internal_error(version, value):
    with connected(version, lambda: value) as client, pytest.raises(ServerError, match="reference") as caught:
        client.get_prompt("it")
    assert caught.value.code == -32603


def test_choices_complete_themselves(version):
    with connected(version, review) as client:
        assert client.complete("it", "tone", "K").values == ["kind"]
        assert sorted(client.complete("it", "language").values) == ["c", "go"]
        assert client.complete("it", "code").values == client.complete("it", "unknown").values == []


def test_a_function_completes(version):
    async def code(start, chosen):
        return [f"{chosen['language']}:{start}"]

    completers = {
        "code": code,
        "lines": lambda: range(150),
        "tone": lambda start: [Tone.CURT],
        "language": lambda: "go",
    }
    with connected(version, review, complete=completers) as client:
        assert client.complete("it", "code", "x", context={"language": "go"}).values == ["go:x"]
        assert (client.complete("it", "tone").values, client.complete("it", "language").values) == (["curt"], ["go"])
        many = client.complete("it", "lines").completion
        assert (many.values[-1], many.total, many.has_more) == ("99", 150, True)
    with pytest.raises(ConfigError, match="'cod'"):
        connected(version, review, complete={"cod": code})


def test_a_lazy_completion_is_read_in_its_functions_thread(version):
    def names(start):
        def rows():
            with closing(database):
                yield from database.execute("select 'fig'").fetchone()

        database = sqlite3.connect(":memory:")  # which only this thread may use
        return rows()

    server = Server("test")
    server.prompt(lambda item: item, name="advert", complete={"item": names})
    with Client(server, protocol_version=version) as client:
        assert client.complete("advert", "item", "f").values == ["fig"]
