"""Keeps a target's secrets out of errors, logs and traces."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote_plus, urlsplit

from ._wire.codec import Frame
from .errors import printable

MASK = "***"
# Tokens rotate and per-call headers vary, so only the latest of those are remembered.
_MAX_PASSING = 256


class Secrets:
    def __init__(self, configured: Iterable[str] = ()) -> None:
        self._configured = {part for value in configured for part in _parts(value)}
        self._passing: dict[str, None] = {}

    def add(self, value: str) -> None:
        for part in _parts(value):
            self._passing.pop(part, None)
            self._passing[part] = None
        while len(self._passing) > _MAX_PASSING:
            del self._passing[next(iter(self._passing))]

    def mask(self, text: str) -> str:
        present = [secret for secret in (*self._configured, *self._passing) if secret in text]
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


def _parts(value: str) -> list[str]:
    """The value and its words, like the token after `Bearer`, but not plain ones like `1` or `debug`."""
    parts = {value.strip(), *value.split(), *(url_secrets(value) if "://" in value else ())}
    return [part for part in parts if len(part) >= 8 or (len(part) >= 5 and not _PLAIN.fullmatch(part))]


_PLAIN = re.compile(r"[A-Za-z_-]+|[0-9.]+|(?i:utf-?8)")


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
