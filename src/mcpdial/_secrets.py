"""Keeps a target's secrets out of errors, logs and traces."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, TypeAlias
from urllib.parse import quote, unquote_plus

from ._wire.codec import Frame
from .errors import printable

MASK = "***"
# Tokens rotate, sessions expire and per-call headers vary, so only the latest of each kind are remembered.
MAX_PER_CLIENT, MAX_PER_USER = 2048, 64
# How the name of a flag, a variable or a member ends if its value is a secret. PWD alone is a folder.
SECRET_NAME = (
    r"(?i:key|token|secret|passw(?:or)?d|passphrase|cookie|credentials?|auth(?:orization)?"
    r"|(?:api|access|auth|secret)[-_]?(?:keys|tokens)|(?<![a-z])pa(?:t|ss)|(?<=[-_;])pwd)"
)

Kind: TypeAlias = Literal["configured", "token", "session", "header"]


class _Secret:
    """One value, spelled out only when something has to be masked."""

    def __init__(self, value: str) -> None:
        self.value = value

    @cached_property
    def spellings(self) -> set[str]:
        """Of the value and its pieces, like the token after `Bearer`, but not of plain ones like `1` or `debug`."""
        return {form for piece in _pieces(self.value) if not is_plain(piece) for form in spellings(piece)}


class Secrets:
    """A client's secrets, or with a `parent` one user's, which no number of other users can push out."""

    def __init__(self, configured: Iterable[str] = (), parent: "Secrets | None" = None) -> None:
        self._parent = parent
        self._limit = MAX_PER_USER if parent else MAX_PER_CLIENT
        self._kinds: dict[Kind, dict[str, _Secret]] = {"configured": {value: _Secret(value) for value in configured}}

    def __iter__(self) -> Iterator[str]:
        return (value for values in self._kinds.values() for value in values)

    def add(self, value: str, kind: Kind = "token") -> None:
        latest = self._kinds.setdefault(kind, {})
        latest[value] = latest.pop(value) if value in latest else _Secret(value)
        if len(latest) > self._limit and kind != "configured":
            del latest[next(iter(latest))]
        if self._parent is not None:
            self._parent.add(value, kind)

    def _all(self) -> list[_Secret]:
        """Made of copies, since any thread may mask while the engine adds."""
        own = [secret for values in list(self._kinds.values()) for secret in list(values.values())]
        return own + self._parent._all() if self._parent else own

    def spellings(self) -> set[str]:
        return {spelling for secret in self._all() for spelling in secret.spellings}

    def mask(self, text: str) -> str:
        return self.mask_json(text)  # type: ignore[no-any-return]

    def mask_json(self, value: Any) -> Any:
        """A masked copy."""
        return _masked(value, self.spellings())

    def quote(self, text: str | Frame, limit: int = 2000) -> str:
        """A server's text, made fit for an error or a log."""
        if not isinstance(text, str):
            # Masking comes before the cut, which could otherwise leave half of a secret.
            text = text[: limit + 65536].decode(errors="replace")
        return printable(self.mask(text).strip(), limit)


def _masked(value: Any, secrets: set[str]) -> Any:
    if isinstance(value, dict):
        return {_masked(key, secrets): _masked(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, secrets) for item in value]
    if isinstance(value, str):
        for secret in sorted([secret for secret in secrets if secret in value], key=len, reverse=True):
            value = value.replace(secret, MASK)
    return value


def _pieces(value: str) -> set[str]:
    """Its words, and the values in a URL, in JSON, or in `name=value; ...` as cookies and connection strings have."""
    pieces = {value.strip(), *value.split(), *_ASSIGNED.findall(value), *(url_secrets(value) if "://" in value else ())}
    for string in _JSON_VALUE.findall(value):
        with suppress(ValueError):
            pieces |= _pieces(json.loads(string or '""', strict=False))
    return pieces


_ASSIGNED = re.compile(r"""=\s*["']?([^\s;,&"']+)""")
# The first branch passes over the names of members.
_JSON_VALUE = re.compile(r'"(?:[^"\\]|\\.)*"\s*:|("(?:[^"\\]|\\.)*")')


def spellings(secret: str) -> tuple[str, ...]:
    """As it is, and as a server would write it in JSON or in a URL."""
    in_json = json.dumps(secret)[1:-1]
    return secret, in_json, in_json.replace("/", "\\/"), quote(secret, safe="", errors="replace")


# A date may be a protocol version, which has to be read from an error's data.
_PLAIN = re.compile(r"(?s).{0,4}|[A-Za-z_-]{5,7}|[0-9.]{5,7}|(?i:utf-?8)|[0-9]{4}-[0-9]{2}-[0-9]{2}")


def is_plain(text: str) -> bool:
    """Too common to be masked wherever it stands."""
    return _PLAIN.fullmatch(text) is not None


def url_secrets(url: str) -> list[str]:
    """The user info and the query of a URL, as written and decoded."""
    written = [part for _, info in re.findall(user_info(), url) for part in (info, *info.split(":", 1))]
    query = url.partition("#")[0].partition("?")[2]
    written += [query, *(pair.partition("=")[2] for pair in query.split("&"))]
    return [form for value in written if value for form in (value, unquote_plus(value))]


def public_url(url: str) -> str:
    """A URL, or text that holds some, with the user info and the query masked."""
    return re.sub(r"\?\S+", f"?{MASK}", re.sub(user_info(), rf"\1{MASK}", url))


def user_info(char: str = r"\S") -> str:
    """A pattern for what precedes a URL's user info, and the info.

    People leave a `/`, `?` or `#` in a password unescaped. What a parser then takes for the host is never hidden.
    """
    regular, name = rf"(?:(?![/?#\\]){char})*", rf"(?:(?![/?#:[]){char})*+"
    lead = rf"//(?={regular}@)|//{name}:(?!\d*[/?#\\])|//{regular}#"
    return rf"({lead})((?<=//){regular}|{char}{{0,256}})(?=@)"
