"""The forms that types give."""

from dataclasses import dataclass, field
from datetime import date
from typing import Literal
from uuid import UUID

import pydantic
import pytest

from mcpdial import Client, ServerError
from mcpdial.server import Context, Server


@dataclass
class Booking:
    day: date
    note: str | None
    extras: list[Literal["cot", "view"]]
    guests: int = 1
    code: UUID | None = None
    is_paid: bool = field(default=False, init=False)


class Guest(pydantic.BaseModel):
    age: int = pydantic.Field(ge=18, description="In years.")


def ask(version, into, content):
    server, forms = Server("test"), []

    @server.tool
    async def book(context: Context):
        return repr(await context.elicit("Well?", into=into))

    def answer(request):
        forms.append(request.requested_schema)
        return {"action": "accept", "content": content}

    with Client(server, protocol_version=version, on_elicitation=answer) as client:
        return client.call_tool("book"), forms


def test_a_dataclass(version):
    result, (form,) = ask(version, Booking, {"day": "2026-01-02", "extras": ["cot"], "is_paid": True})
    assert result.text == repr(Booking(date(2026, 1, 2), None, ["cot"]))
    assert form["required"] == ["day", "extras"]
    assert form["properties"] == {
        "day": {"type": "string", "format": "date"},
        "note": {"type": "string"},
        "extras": {"type": "array", "items": {"type": "string", "enum": ["cot", "view"]}},
        "guests": {"type": "integer", "default": 1},
        "code": {"type": "string"},
    }


def test_a_model_checks_its_answer(version):
    result, (form,) = ask(version, Guest, {"age": 18})
    assert (result.text, form["properties"]["age"]["description"]) == ("Guest(age=18)", "In years.")
    with pytest.raises(ServerError, match="does not fit"):
        ask(version, Guest, {"age": 17})


class Review(pydantic.BaseModel):
    stars: Literal[1, 2, 3] = 3
    floors: list[Literal[1, 2]] = [1]
    word: Literal["send"]
    nights: int = pydantic.Field(gt=0, lt=30)


def test_choices_and_bounds_are_in_the_words_that_forms_have(version):
    result, (form,) = ask(version, Review, {"stars": "2", "floors": ["2"], "word": "send", "nights": 1})
    assert result.text == "Review(stars=2, floors=[2], word='send', nights=1)"
    choices = {"type": "string", "enum": ["1", "2"]}
    assert form["properties"] == {
        "stars": {"title": "Stars", "type": "string", "enum": ["1", "2", "3"], "default": "3"},
        "floors": {"title": "Floors", "type": "array", "items": choices, "default": ["1"]},
        "word": {"title": "Word", "type": "string", "enum": ["send"]},
        "nights": {"title": "Nights", "type": "integer", "minimum": 1, "maximum": 29},
    }
    assert ask(version, Literal[1, 2], {"value": "2"})[0].text == "2"


def test_a_single_value(version):
    result, (form,) = ask(version, bool, {"value": False})
    assert (result.text, form["properties"]) == ("False", {"value": {"type": "boolean"}})


@pytest.mark.parametrize("into", [list[Guest], tuple[int, int], dict[str, int]], ids=str)
def test_what_no_form_can_hold_is_never_asked(version, into, caplog):
    result, forms = ask(version, into, {})
    assert (result.is_error, forms) == (True, [])
    assert "cannot be" in caplog.text
