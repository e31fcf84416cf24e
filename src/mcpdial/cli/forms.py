"""Questions for the person at the terminal: a server's forms, and a configuration file's inputs."""

import os
import select
import sys
import threading
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .. import ElicitParams, ElicitResult
from .arguments import faults_in, typed
from .output import Styled, as_json, eprint, escape_controls, one_line
from .schemas import Schema

if TYPE_CHECKING:
    from .. import ConfigInput

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_terminal_lock = threading.Lock()


def ask(question: Styled) -> str:
    """Raises EOFError on Ctrl-D."""
    eprint(question, end="")
    # In short waits, since Ctrl-C does not end a wait that begins just after it strikes.
    while sys.platform != "win32" and not select.select([0], [], [], 0.1)[0]:
        pass
    # Not sys.stdin, whose lock would stop the program from ending while a worker thread waits here.
    if not (line := os.read(0, 1 << 16)):
        eprint()
        raise EOFError
    return line.decode(os.device_encoding(0) or "utf-8", "replace").rstrip("\r\n")


def choose(question: str, *answers: str) -> str:
    """One of the answers, by its start. Enter takes the first."""
    while True:
        start = ask([(question, "bold"), (f" [{'/'.join([answers[0].title(), *answers[1:]])}] ", "")]).strip().lower()
        if fitting := [each for each in answers if each.startswith(start)]:
            return fitting[0]


def elicit(params: ElicitParams) -> ElicitResult:
    with _terminal_lock:
        eprint([(f"{one_line(params.server.name, 60)} asks: ", "bold"), (params.message, "")])
        try:
            return _visit(params.url or "") if params.mode == "url" else _fill_in(Schema(params.requested_schema))
        except EOFError:
            return ElicitResult(action="cancel")


def _visit(url: str) -> ElicitResult:
    try:
        host = (urlsplit(url.replace("\\", "/")).hostname or "").encode("idna").decode()
    except ValueError:
        host = "a host that is not valid"
    eprint([("It wants you to open this page, at ", ""), (host, "bold"), (":\n  ", ""), (one_line(url, 8000), "cyan")])
    return ElicitResult(action="accept" if choose("Have you been there?", "no", "yes") == "yes" else "decline")


def _fill_in(form: Schema) -> ElicitResult:
    if not form.properties:
        is_agreed = choose("Agree?", "no", "yes") == "yes"
        return ElicitResult(action="accept", content={}) if is_agreed else ElicitResult(action="decline")
    eprint([("Ctrl-D cancels.", "dim")])
    content = {name: field.get("default") for name, field in form.properties.items()}
    while True:
        for name, field in form.properties.items():
            eprint()
            content[name] = _field(name, field, content[name], is_required=name in form.required)
        eprint()
        match choose("Send?", "yes", "no", "edit"):
            case "yes":
                return ElicitResult(action="accept", content={k: v for k, v in content.items() if v is not None})
            case "no":
                return ElicitResult(action="decline")


def _field(name: str, field: Schema, default: Any, *, is_required: bool) -> Any:
    is_many = "array" in field.types
    item = field.items if is_many else field
    if description := field.node.get("description"):
        eprint([(f"  {one_line(str(description), 500)}", "dim")])
    titles = {as_json(part["const"]): part.get("title") for part in item.parts if "const" in part}
    if isinstance(names := item.get("enumNames"), list):
        titles = dict(zip(map(as_json, item.choices), names, strict=False))

    def shown(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(map(shown, value))
        return one_line(str(titles.get(as_json(value)) or (value if isinstance(value, str) else as_json(value))))

    for number, choice in enumerate(item.choices, 1):
        eprint([(f"    {number}. ", "cyan"), (shown(choice), "")])
    kind = "y/n" if field.types == ["boolean"] else field.text("format") or field.label()
    notes = ["several, with commas"] if is_many else [] if item.choices or kind == "string" else [kind]
    notes += [] if is_required or default is not None else ["optional"]
    hint = f" ({', '.join(notes)})" if notes else ""
    hint += "" if default is None else f" [{shown(default)}]"
    while True:
        text = ask([(f"  {one_line(str(field.node.get('title') or name))}", "cyan"), (f"{hint}: ", "")])
        if not text and (default is not None or not is_required):
            return default
        value = [_value(each.strip(), item) for each in text.split(",")] if is_many else _value(text, item)
        alone = Schema({"properties": {name: field.node}})
        faults = faults_in({name: value}, alone, formats=True) if text else ["It is required."]
        if not faults:
            return value
        eprint([(f"  {faults[0]}", "red")])


def _value(text: str, schema: Schema) -> Any:
    if schema.types == ["boolean"]:
        return _BOOLEANS.get(text.strip().lower(), text)
    # The numbers are what was shown, so they win over a choice that is itself a number.
    numbered = {str(number): choice for number, choice in enumerate(schema.choices, 1)}
    return numbered.get(text.strip(), typed(text, schema))


def ask_for_secret(question: str) -> str:
    """Empty on Ctrl-D."""
    from getpass import getpass

    try:
        return getpass(f"{escape_controls(question)}: ")
    except EOFError:
        eprint()
        return ""


def ask_for_input(wanted: "ConfigInput") -> str | None:
    question = one_line(wanted.description or wanted.id)
    if wanted.is_secret:
        return ask_for_secret(question) or wanted.default
    field = Schema({"type": "string", "title": question} | ({"enum": [*wanted.options]} if wanted.options else {}))
    try:
        return str(_field(wanted.id, field, wanted.default, is_required=True))
    except EOFError:
        return None
