"""The file of `log=`: each message on either side, as a line of JSON, written at the moment when it passes."""

import itertools
import os
import re
import stat
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from .._files import when_free
from .._logs import logger
from .._secrets import MASK, Secrets, spellings
from .._wire.codec import Frame, Json, NotJsonError, decode, dump
from .._wire.envelope import meta_of, params_of
from .._wire.headers import purpose
from ..errors import ConfigError
from ..hub.upstream import Upstream
from ..server.auth.verifier import MIN_KEY
from ..server.http.asgi import Scope, Send, headers_of
from ..testing.credentials import credentials_in
from ..testing.masking import Masker, blob_texts

FORMAT_VERSION = 1
# Past this a file becomes FILE.1, so the two hold twice as much at most.
MAX_FILE = 64 << 20
MAX_MESSAGE = 4 << 20
# Of the credentials that messages and headers have shown, in case a later one repeats them without their names.
MAX_REMEMBERED, MAX_REMEMBERED_LENGTH = 1024, 16 << 10

_START = b'{"format":%d,' % FORMAT_VERSION
# Any other header may be a credential, under whatever name.
_SHOWN_HEADERS = re.compile(r"accept|content-(type|length)|host|origin|user-agent|mcp-(method|name|protocol-version)")
# A host that can send no header may have been given its key as a part of the path.
_LONG_SEGMENT = re.compile(rf"(?<!/\.well-known)/[^/]{{{MIN_KEY},}}")
_exchange: ContextVar[int | None] = ContextVar("exchange", default=None)


class _Masker(Masker):
    def _placeholder(self, secret: str, *, is_number: bool = False) -> str:
        return MASK


class MessageLog:
    """Several threads and processes may share its file."""

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        self._lock = threading.Lock()
        self._exchanges = itertools.count(1)
        self._of_upstreams: dict[str, list[Secrets]] = {}
        """Also of the upstream that had the name before, whose calls may still be under way."""
        self._remembered: dict[str, None] = {}
        self._is_failing = False
        try:
            if self._path.exists() and not (self._path.is_file() and _is_log(self._path)):
                raise ConfigError(
                    f"{path} is there already, and is not a log of this format. Give the log another name."
                )
            self._append(b"")
            self._path.chmod(stat.S_IRUSR | stat.S_IWUSR)
        except OSError as error:
            raise ConfigError(f"Cannot write the log {path}: {error.strerror or error}.") from None

    def of_caller(self, user: str | None) -> Callable[[str, Frame], None]:
        """A server's `tap`."""
        return partial(self._on_frame, {"user": user, "exchange": _exchange.get()})

    def _on_frame(self, about: Json, direction: str, frame: Frame) -> None:
        try:
            key, value = "message", decode(frame)
        except NotJsonError:
            key, value = "text", bytes(frame[: MAX_MESSAGE + 1]).decode(errors="replace")
        self._write({_side(direction): "caller", **about}, key, value)

    def follow(self, upstream: Upstream) -> None:
        def on_message(direction: str, message: Json, user: str | None) -> None:
            self._write({_side(direction): "upstream", "name": upstream.name, "user": user}, "message", message)

        with self._lock:
            earlier = self._of_upstreams.get(upstream.name, [])
            self._of_upstreams[upstream.name] = [*earlier[-3:], upstream.engine._context.secrets]
        upstream.engine._context.taps.append(on_message)

    def on_exchange(self, scope: Scope, send: Send) -> Send:
        """Numbers an HTTP request, and logs its head and the status of its answer."""
        _exchange.set(number := next(self._exchanges))
        given = headers_of(scope)
        with self._lock:
            self._remember(Secrets(given[name] for name in given if purpose(name) == "credential").spellings())
        shown = {name: value if _SHOWN_HEADERS.fullmatch(name) else MASK for name, value in given.items()}
        head = {"method": scope["method"], "path": _LONG_SEGMENT.sub(f"/{MASK}", scope["path"]), "headers": shown}
        self._write({"from": "caller", "exchange": number}, "http", head)

        def logged(event: Any) -> Any:
            if event["type"] == "http.response.start":
                self._write({"to": "caller", "exchange": number}, "http", {"status": event["status"]})
            return send(event)

        return logged

    def _write(self, about: Json, key: str, value: Any) -> None:
        """A call never fails for its log."""
        with self._lock:
            line = {"format": FORMAT_VERSION, "time": datetime.now().astimezone().isoformat(timespec="microseconds")}
            line |= {"pid": os.getpid()} | {name: each for name, each in about.items() if each is not None}
            try:
                self._append(dump(line | self._shown(key, value)) + b"\n")
                self._is_failing = False
            except Exception as error:
                if not self._is_failing:
                    logger.warning(
                        "The log %s misses messages: %s", self._path, getattr(error, "strerror", type(error))
                    )
                self._is_failing = True

    def _shown(self, key: str, value: Any) -> Json:
        if len(frame := dump(value)) <= MAX_MESSAGE:
            return {key: self._masked(value, frame)}
        start = {name: value[name] for name in ("id", "method") if isinstance(value, dict) and name in value}
        return {"bytes": len(frame)} | (self._shown(key, start) if start and len(dump(start)) < 1000 else {})

    def _masked(self, value: Any, frame: bytes) -> Any:
        """The two sides share their secrets, since a message crosses from one to the other."""
        blobs = blob_texts(value) if b'"blob"' in frame else []
        params = params_of(value) if isinstance(value, dict) else {}
        keep = [
            each for each in (params.get("progressToken"), meta_of(params).get("progressToken")) if type(each) is str
        ]
        found = [form for each in {*credentials_in([value, blobs])} - {*keep} for form in spellings(each)]
        self._remember(found)
        known = set(self._remembered)
        known = known.union(*(each.spellings() for listed in self._of_upstreams.values() for each in listed))
        text = frame + dump(blobs)
        present = found + [each for each in known if dump(each)[1:-1] in text]
        return _Masker([value], (), present, keep).mask(value) if present else value

    def _remember(self, secrets: Iterable[str]) -> None:
        for each in secrets:
            if len(each) <= MAX_REMEMBERED_LENGTH:
                self._remembered[each] = self._remembered.pop(each, None)
        while len(self._remembered) > MAX_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]

    def _append(self, line: bytes) -> None:
        """It is opened for each line, so that it can be moved or deleted meanwhile."""
        with suppress(FileNotFoundError):
            if self._path.stat().st_size + len(line) > MAX_FILE:
                when_free(self._path.replace, f"{self._path}.1")
        with open(self._path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(line)


def _is_log(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) in (b"", _START)


def _side(direction: str) -> str:
    return "to" if direction == "sent" else "from"
