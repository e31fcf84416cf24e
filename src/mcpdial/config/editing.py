"""Adds and removes servers in mcpdial's own file, and leaves its comments, layout and encoding as they are."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from .._files import replace_file
from ..errors import ConfigError
from .dialects import PLAIN, by_path
from .files import _servers
from .folders import expand_path
from .json_edits import put_member, remove_member
from .text import parse, read_bytes

LOCK_WAIT = 10.0


def own_file() -> Path:
    return expand_path(PLAIN.user_files[0])


def put_server(path: Path, name: str, entry: dict[str, Any], *, may_replace: bool) -> bool:
    """Says whether it has replaced one."""
    with _editing(path) as file:
        if (is_there := name in file.servers) and not may_replace:
            raise ConfigError(f"{path} has a server {name!r} already. To replace it, pass --force.")
        file.save(put_member(file.text, file.holder, name, entry), file.servers | {name: entry})
    return is_there


def remove_server(path: Path, name: str) -> bool:
    """Says whether it was there."""
    if not os.path.lexists(path):
        return False
    with _editing(path) as file:
        if is_there := name in file.servers:
            others = {key: each for key, each in file.servers.items() if key != name}
            file.save(remove_member(file.text, file.holder, name), others)
    return is_there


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
