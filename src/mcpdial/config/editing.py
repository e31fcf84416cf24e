"""Adds and removes servers in mcpdial's own file, and leaves its comments, layout and encoding as they are."""

import codecs
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from .._files import when_free
from ..errors import ConfigError
from .dialects import PLAIN, by_path
from .files import _servers
from .folders import expand_path
from .text import parse, read_bytes

LOCK_WAIT = 10.0
_TOKEN = re.compile(r'//[^\r\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*+"|[][{}:,]|[^][{}:,\s"/\ufeff]+)', re.DOTALL)


def own_file() -> Path:
    return expand_path(PLAIN.user_files[0])


def put_server(path: Path, name: str, entry: dict[str, Any], *, may_replace: bool) -> bool:
    """Says whether it has replaced one."""
    with _editing(path) as file:
        if (is_there := name in file.servers) and not may_replace:
            raise ConfigError(f"{path} has a server {name!r} already. To replace it, pass --force.")
        file.save(_put(file.text, file.holder, name, entry), file.servers | {name: entry})
    return is_there


def remove_server(path: Path, name: str) -> bool:
    """Says whether it was there."""
    if not os.path.lexists(path):
        return False
    with _editing(path) as file:
        if is_there := name in file.servers:
            others = {key: each for key, each in file.servers.items() if key != name}
            file.save(_remove(file.text, file.holder, name), others)
    return is_there


def replace_file(path: Path, data: bytes, *, mode: int) -> None:
    """Whole or not at all. A link stays a link, and `mode` is for a file that is new."""
    path = Path(os.path.realpath(path))
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(0, "it is read-only", str(path))
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".mcpdial-") as folder:
        draft = Path(folder, path.name)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        when_free(draft.replace, path)


class _OpenFile:
    """The file as it is under the lock."""

    def __init__(self, path: Path) -> None:
        self._path = path
        data = read_bytes(path) if path.exists() else b""
        document = parse(data, path)
        self.servers = _servers(document, PLAIN, path, is_expected=False) if document else {}
        # With its byte order, so that the mark stays in the text and goes back as it came.
        order = "-be" if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le"
        self._encoding = re.sub(r"(16|32)$", rf"\1{order}", json.detect_encoding(data).removesuffix("-sig"))
        self.text = data.decode(self._encoding)
        wrapper = next((key for key in ("mcpServers", "servers") if document.get(key) is not None), None)
        self.holder = wrapper or (None if self.servers and "powers" not in document else "mcpServers")
        """The key that the servers are under. None if they are at the top."""

    def save(self, text: str, servers: dict[str, Any]) -> None:
        """Only if it reads back as was meant."""
        data = text.encode(self._encoding)
        with suppress(ConfigError):
            if _servers(parse(data, self._path), PLAIN, self._path, is_expected=False) == _as_read(servers):
                replace_file(self._path, data, mode=0o600)
                return
        raise ConfigError(f"{self._path} is laid out in a way that mcpdial cannot edit. It was left as it is.")


def _as_read(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_read(each) for key, each in value.items()}
    return Decimal(str(value)) if isinstance(value, float) else value


@contextmanager
def _editing(path: Path) -> Iterator[_OpenFile]:
    from filelock import FileLock

    real = Path(os.path.realpath(path))
    if host := by_path(real):
        raise ConfigError(f"{path} is a link to {real}. That is {host[0].name}'s file, and mcpdial writes no host's.")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(f"{path}.lock", timeout=LOCK_WAIT, mode=0o600):
            yield _OpenFile(path)
    except OSError as error:  # the lock's timeout is one too
        raise ConfigError(f"{path} cannot be written: {error.strerror or 'another program has it locked'}.") from None


class _Member(NamedTuple):
    """Where one member of an object is in the text."""

    name: str
    start: int
    value: int
    end: int
    comma: int | None


def _tokens(text: str, start: int) -> Iterator[re.Match[str]]:
    return (each for each in _TOKEN.finditer(text, start) if each[1])


def _members(text: str, start: int) -> tuple[list[_Member], int]:
    """Of the object that opens at `start`, in text that is known to be valid; and where it closes."""
    members, tokens = [], _tokens(text, start + 1)
    token = next(tokens)
    while token[0] not in ("}", ","):
        key, _, value = token, next(tokens), next(tokens)
        token, depth = value, int(value[0] in ("{", "["))
        while depth:
            token = next(tokens)
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        end, token = token.end(), next(tokens)
        comma = token.start() if token[0] == "," else None
        members.append(_Member(json.loads(key[0]), key.start(), value.start(), end, comma))
        token = token if comma is None else next(tokens)
    return members, token.start()


def _find(text: str, start: int, name: str) -> list[_Member]:
    """The last one counts."""
    return [each for each in _members(text, start)[0] if each.name == name]


def _put(text: str, holder: str | None, name: str, entry: Any) -> str:
    newline = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
    if not any(_tokens(text, 0)):
        text += (newline if text.strip("\ufeff")[-1:].strip() else "") + "{}" + newline
    start = next(_tokens(text, 0)).start()
    if holder is not None:
        wrappers = _find(text, start, holder)
        if wrappers and text[wrappers[-1].value] == "{":
            start = wrappers[-1].value
        else:
            name, entry = holder, {name: entry}
    members, close = _members(text, start)
    unit = found[1] if (found := re.search(r'[\r\n]([ \t]+)"', text)) else "  "
    outer = _indent_at(text, start)
    indent = _indent_at(text, members[-1].start) if members else outer
    indent = indent if len(indent) > len(outer) else outer + unit
    written = json.dumps(entry, indent=unit, ensure_ascii=False).replace("\n", newline + indent)
    if same := _find(text, start, name):
        return text[: same[-1].value] + written + text[same[-1].end :]
    before = text[:close].rstrip()
    gap = text[len(before) : close]
    gap = gap if gap.strip(" \t") else newline + outer
    if members and members[-1].comma is None:
        before = before[: members[-1].end] + "," + before[members[-1].end :]
    trailing = "," if members and members[-1].comma is not None else ""
    return f"{before}{newline}{indent}{json.dumps(name, ensure_ascii=False)}: {written}{trailing}{gap}{text[close:]}"


def _indent_at(text: str, place: int) -> str:
    line = text[max(text.rfind("\n", 0, place), text.rfind("\r", 0, place)) + 1 : place]
    return line.removesuffix(line.lstrip(" \t"))


def _remove(text: str, holder: str | None, name: str) -> str:
    start = next(_tokens(text, 0)).start()
    if holder is not None and (wrappers := _find(text, start, holder)) and text[wrappers[-1].value] == "{":
        start = wrappers[-1].value
    while same := _find(text, start, name):
        gone, members = same[-1], _members(text, start)[0]
        before = text[: gone.start]
        after = text[gone.end :] if gone.comma is None else text[gone.end : gone.comma] + text[gone.comma + 1 :]
        if gone.comma is None and len(members) > 1 and (comma := members[-2].comma) is not None:
            before = before[:comma] + before[comma + 1 :]
        if re.match(r"[ \t]*[\r\n]", after):  # its line goes with it, unless something else is on it
            before = before.rstrip(" \t").removesuffix("\n").removesuffix("\r")
        text = before + after
    return text
