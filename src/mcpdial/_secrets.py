"""Keeps a target's secrets out of errors, logs and traces."""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote_plus, urlsplit

from ._wire.codec import Frame
from .errors import printable

MASK = "***"
# Tokens rotate and per-call headers vary, so only the latest of each are remembered.
MAX_PASSING = 4096


class Secrets:
    def __init__(self, configured: Iterable[str] = ()) -> None:
        self._configured = {part for value in configured for part in _parts(value)}
        self._learnt: dict[str, None] = {}
        self._of_calls: dict[str, None] = {}

    def add(self, value: str, *, of_call: bool = False) -> None:
        """Those of single calls are kept apart, so that no number of them can push a token out."""
        latest = self._of_calls if of_call else self._learnt
        for part in _parts(value):
            latest.pop(part, None)
            latest[part] = None
        while len(latest) > MAX_PASSING:
            del latest[next(iter(latest))]

    def mask(self, text: str) -> str:
        present = [secret for secret in (*self._configured, *self._learnt, *self._of_calls) if secret in text]
        for secret in sorted(present, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text

    def mask_json(self, value: Any) -> Any:
        """A masked copy."""
        if isinstance(value, dict):
            return {self.mask(key): self.mask_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask_json(item) for item in value]
        return self.mask(value) if isinstance(value, str) else value

    def quote(self, text: str | Frame, limit: int = 2000) -> str:
        """A server's text, made fit for an error or a log."""
        if not isinstance(text, str):
            # Masking comes before the cut, which could otherwise leave half of a secret.
            text = text[: limit + 65536].decode(errors="replace")
        return printable(self.mask(text).strip(), limit)


def _parts(value: str) -> set[str]:
    """The value and its words, like the token after `Bearer`, but not plain ones like `1` or `debug`."""
    parts = {value.strip(), *value.split(), *(url_secrets(value) if "://" in value else ())}
    return {form for part in parts if not _PLAIN.fullmatch(part) for form in _spellings(part)}


def _spellings(secret: str) -> tuple[str, ...]:
    """As it is, and as a server would write it in JSON or in a URL."""
    in_json = json.dumps(secret)[1:-1]
    return secret, in_json, in_json.replace("/", "\\/"), quote(secret, safe="", errors="replace")


# A date may be a protocol version, which has to be read from an error's data.
_PLAIN = re.compile(r"(?s).{0,4}|[A-Za-z_-]{5,7}|[0-9.]{5,7}|(?i:utf-?8)|[0-9]{4}-[0-9]{2}-[0-9]{2}")


def url_secrets(url: str) -> list[str]:
    """The user info and the query of a URL, as written and decoded."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return []
    values = (pair.partition("=")[2] for pair in parts.query.split("&"))
    written = [parts.netloc.rpartition("@")[0], parts.username, parts.password, parts.query, *values]
    return [form for value in written if value for form in (value, unquote_plus(value))]


def public_url(url: str) -> str:
    """A URL, or text that holds some, with the user info and the query masked."""
    return re.sub(r"\?\S+", f"?{MASK}", re.sub(r"//[^/\s]*@", f"//{MASK}@", url))
