"""Matches URIs to RFC 6570 templates, in time linear in the URI's length.

The RFC defines only expansion. Where several sets of values give one URI, each variable in turn takes the least it can.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias
from urllib.parse import quote, unquote

Value: TypeAlias = str | list[str] | dict[str, str]

_EXPRESSION = re.compile(r"\{([^{}]*)\}")
_NAME = r"(?:[\w-]|%[0-9A-Fa-f]{2})++"  # the RFC has no hyphen here, but servers do
_WITH_HOST = re.compile(r"(https?|file)://((?:[^/?#]*@)?)([^/?#]*)/?", re.IGNORECASE)
_VARIABLE = re.compile(rf"({_NAME}(?:\.{_NAME})*+)(?::([1-9][0-9]{{0,3}})|(\*))?", re.ASCII)
# An escaped delimiter is data. It is held as a lone surrogate, so that it is one character, and not the delimiter.
_STAND_INS = {f"%{ord(each):02X}": chr(0xD800 + ord(each)) for each in ":/?#[]@!$&'()*+,;="}
_RESTORED = {ord(stand_in): unquote(escape) for escape, stand_in in _STAND_INS.items()}
_SURROGATE = re.compile("[\ud800-\udfff]")
_LEAVES_FOLDER = re.compile(r"\0|(?:^|[/\\])\.\.(?:[/\\]|\Z)")
_ABSOLUTE = re.compile(r"(?:[A-Za-z]:)?[/\\]")


class _Operator(NamedTuple):
    """How one kind of expression is written."""

    first: str
    separator: str
    stops: str
    """What a value cannot hold unescaped. The RFC has more, but people do not escape the @ of an address."""
    is_named: bool = False


_OPERATORS = {
    "": _Operator("", ",", "/?#"),
    "+": _Operator("", ",", ""),
    "#": _Operator("#", ",", ""),
    ".": _Operator(".", ".", "/?#"),
    "/": _Operator("/", "/", "/?#"),
    ";": _Operator(";", ";", "/?#", is_named=True),
    "?": _Operator("?", "&", "#", is_named=True),
    "&": _Operator("&", "&", "#", is_named=True),
}


class _Variable(NamedTuple):
    """A name in an expression, with its modifier."""

    name: str
    prefix: int | None
    is_exploded: bool


class _Step(NamedTuple):
    """A fixed `lead`, and then at least `least` characters of what `run` matches."""

    lead: str
    run: re.Pattern[str] = re.compile("")
    least: int = 0
    skip: int = 0
    """How many steps are left out if this one is. 0 if it must be there."""
    operator: _Operator = _OPERATORS[""]
    variables: Sequence[_Variable] = ()


class UriTemplate:
    """Raises ValueError, with the cause, if the template is malformed."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._steps: list[_Step] = []
        for number, part in enumerate(_EXPRESSION.split(text)):
            if number % 2:
                self._add(*_parse(part))
            elif brace := re.search("[{}]", part):
                raise ValueError(f"the URI template has a {brace[0]!r} with no partner")
            elif part:
                self._steps.append(_Step(_normalize(part)))
        self.variables = tuple(dict.fromkeys(each.name for step in self._steps for each in step.variables))

    def __repr__(self) -> str:
        return f"UriTemplate({self.text!r})"

    def _add(self, operator: _Operator, variables: list[_Variable]) -> None:
        if operator.is_named:  # one step for all of `{?a,b}{&c}`, since named values may come in any order
            lead = operator.first
            if self._steps and self._steps[-1].operator.is_named and self._steps[-1].operator.separator == lead:
                before = self._steps.pop()
                lead, variables = before.lead, [*before.variables, *variables]
            self._steps.append(_Step(lead, _run_of(operator.stops), 0, 1, operator, variables))
            return
        for number, variable in enumerate(variables):
            lead = operator.separator if number else operator.first
            stops = operator.stops.replace(operator.separator, "") if variable.is_exploded else operator.stops
            skip = 0 if not lead else 1 if operator.first == operator.separator else len(variables) - number
            self._steps.append(_Step(lead, _run_of(stops, variable.prefix), int(not lead), skip, operator, [variable]))

    def match(self, uri: str) -> dict[str, Value] | None:
        """The decoded values of the variables that the URI has, or None if it does not fit.

        An exploded variable gives a list, or a dict of the named values that no other variable takes. `{a}` and `{+a}`
        cannot be empty. A URI does not fit if a value could lead out of a folder: one with NUL or a `..` segment, an
        absolute path (except straight after `file://`), or outside the query a backslash or an escaped slash.
        """
        text = _normalize(uri)
        if _SURROGATE.search(uri) or (
            self._steps and not self._steps[0].skip and not text.startswith(self._steps[0].lead)
        ):
            return None
        found: list[tuple[_Variable, Value]] = []
        is_in_query = False
        try:
            for step, start, end in _split(self._steps, text):
                is_in_query |= "?" in step.lead or step.operator.separator == "&"
                if not is_in_query and ("\\" in text[start:end] or _STAND_INS["%2F"] in text[start:end]):
                    return None
                may_be_absolute = start == len("file://") and text.startswith("file://")
                found += _read(step, text[start:end], may_be_absolute)
            return _reconcile(found)
        except _Mismatch:
            return None


def could_match(template: str, uri: str) -> bool:
    """Whether the URI has the template's fixed parts, in order, with any text for each expression.

    It is for choosing a server, which then judges for itself. People write `file:///{path}` for paths with slashes,
    and `{path:path}` too, so no template is refused.
    """
    first, *rest = map(_normalize, _EXPRESSION.split(template)[::2])
    text, at = _normalize(uri), len(first)
    for part in rest:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text.startswith(first) and (text.endswith(rest[-1]) if rest else text == first)


def as_sent(uri: str) -> str:
    """As a client's URL parser leaves it: with escapes where they are needed, and a web or file host in one form."""
    escaped = quote(uri, safe="%:/?#[]@!$&()*+,;=", errors="surrogatepass")
    if found := _WITH_HOST.match(escaped):
        scheme = found[1].lower()
        host = found[3].lower().removesuffix({"http": ":80", "https": ":443"}.get(scheme, ""))
        return f"{scheme}://{found[2]}{host}/{escaped[found.end() :]}"
    return escaped


class _Mismatch(Exception):
    """The URI has the template's form, but a value that it may not have."""


def _parse(expression: str) -> tuple[_Operator, list[_Variable]]:
    symbol = expression[:1] if expression[:1] in _OPERATORS else ""
    variables = []
    for each in expression[len(symbol) :].split(","):
        if not (found := _VARIABLE.fullmatch(each)):
            raise ValueError(
                f"the URI template has {each[:40]!r} where a variable belongs: a name, then perhaps * or :1 to :9999"
            )
        variables.append(_Variable(found[1], int(found[2]) if found[2] else None, bool(found[3])))
    return _OPERATORS[symbol], variables


def _run_of(stops: str, most: int | None = None) -> re.Pattern[str]:
    return re.compile(f"{f'[^{stops}]' if stops else '.'}{{0,{most or ''}}}", re.DOTALL)


def _normalize(text: str) -> str:
    """One spelling for `é`, `%C3%A9` and `%c3%a9`."""
    held = re.sub("%[2-5][0-9A-Fa-f]", lambda found: _STAND_INS.get(found[0].upper(), found[0]), text)
    return unquote(held, errors="surrogateescape")


def _split(steps: list[_Step], text: str) -> Iterator[tuple[_Step, int, int]]:
    """Where each step's run is. A pass from the back marks where the rest can match, so nothing is tried twice."""
    viable, backwards = [bytearray(len(text) + 1) for _ in range(len(steps) + 1)], text[::-1]
    viable[-1][-1] = True
    for number, step in reversed(list(enumerate(steps))):
        runs = _run_starts(step, backwards, viable[number + 1]) if step.variables else viable[number + 1]
        if not step.lead:
            viable[number] = runs
            continue
        if step.skip:
            viable[number][:] = viable[number + step.skip]
        at = -1
        while (at := text.find(step.lead, at + 1)) >= 0:
            viable[number][at] |= runs[at + len(step.lead)]
    if not viable[0][0]:
        raise _Mismatch
    at = number = 0
    while number < len(steps):
        step, ends = steps[number], viable[number + 1]
        start = at + len(step.lead)
        is_prefix = not step.operator.is_named and any(each.prefix for each in step.variables)
        find = ends.rfind if is_prefix else ends.find  # a prefix is as long as it can be
        end = find(True, start + step.least, _reach(step, text, start) + 1) if text.startswith(step.lead, at) else -1
        if end >= 0:
            yield step, start, end
            at, number = end, number + 1
        else:
            number += step.skip


def _reach(step: _Step, text: str, start: int) -> int:
    """The end of the step's longest run from here."""
    return step.run.match(text, start).end()  # type: ignore[union-attr]


def _run_starts(step: _Step, backwards: str, ends: bytearray) -> bytearray:
    """Marks the places from which the step's run reaches one of `ends`."""
    starts, end, size = bytearray(len(ends)), ends.rfind(True), len(backwards)
    while end >= 0:
        first, stop = size - _reach(step, backwards, size - end), end + 1 - step.least
        starts[first:stop] = b"\1" * (stop - first)
        # Of the other ends in this run, only the first may be reached from further back.
        inside = ends.find(True, first, end)
        end = inside if inside >= 0 else ends.rfind(True, 0, first)
    return starts


def _read(step: _Step, run: str, may_be_absolute: bool) -> Iterator[tuple[_Variable, Value]]:
    separator = step.operator.separator
    if step.operator.is_named:
        yield from _read_named(step.variables, [each.partition("=")[::2] for each in run.split(separator) if each])
        return
    for variable in step.variables:
        whole = _decode(run, may_be_absolute)
        yield variable, [_decode(each) for each in run.split(separator)] if variable.is_exploded else whole


def _read_named(variables: Sequence[_Variable], pairs: list[tuple[str, str]]) -> Iterator[tuple[_Variable, Value]]:
    given: dict[str, list[str]] = {}
    for name, value in pairs:
        given.setdefault(_decode(name), []).append(_decode(value))
    unfilled = []
    for variable in {each.name: each for each in variables}.values():
        if values := given.pop(unquote(variable.name), None):
            yield variable, values if variable.is_exploded else _only(values)
        elif variable.is_exploded:
            unfilled.append(variable)
    if given:
        if not unfilled:
            raise _Mismatch
        yield unfilled[0], {name: _only(values) for name, values in given.items()}


def _only(values: list[str]) -> str:
    if len(values) > 1:
        raise _Mismatch
    return values[0]


def _decode(run: str, may_be_absolute: bool = False) -> str:
    value = run.translate(_RESTORED)
    # A surrogate that is left is a byte that was not UTF-8.
    if _SURROGATE.search(value) or _LEAVES_FOLDER.search(value) or (_ABSOLUTE.match(value) and not may_be_absolute):
        raise _Mismatch
    return value


def _reconcile(found: list[tuple[_Variable, Value]]) -> dict[str, Value]:
    """A variable that is there twice, as in `{id:2}/{id}`, has one value."""
    values = {each.name: value for each, value in sorted(found, key=lambda pair: pair[0].prefix or math.inf)}
    for variable, value in found:
        whole = values[variable.name]
        if value != (whole[: variable.prefix] if isinstance(whole, str) else whole):
            raise _Mismatch
    return values
