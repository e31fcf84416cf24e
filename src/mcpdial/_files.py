"""Reading and writing the files that mcpdial keeps for its user, such as logins and approvals."""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

SHARING_WAIT = 2.0


def when_free(action: Callable[..., T], *args: Any, **options: Any) -> T:
    """Windows refuses to replace or delete a file that another process has open, and to open one in mid-replacement."""
    deadline = time.monotonic() + SHARING_WAIT
    while True:
        try:
            return action(*args, **options)
        except PermissionError:
            if sys.platform != "win32" or time.monotonic() > deadline:
                raise
        time.sleep(0.002)


def data_folder() -> Path:
    from platformdirs import user_data_path

    return user_data_path("mcpdial", appauthor=False)


def decode_stored(text: str | bytes, version: int, kind: type[T], member: str | None = None) -> T:
    """A JSON object that has a format version, or one member of it. Raises ValueError, with a clause on the file."""
    try:
        stored = json.loads(text)
        if stored["version"] == version:
            return msgspec.convert(stored[member] if member else stored, kind)
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ValueError("is damaged") from None
    raise ValueError(f"has format version {stored['version']!r}, which this mcpdial does not know")


def draft_of(path: Path) -> Path:
    """Writes are made under a lock, so one name will do, and what killed processes leave does not pile up."""
    return path.with_suffix(".new")


def write_whole(path: Path, text: str) -> None:
    """Replace a file, whole or not at all, with one that only the user can read. The caller holds its lock."""
    draft = draft_of(path)
    when_free(draft.unlink, missing_ok=True)
    with when_free(open, draft, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    when_free(draft.replace, path)


def replace_file(path: Path, data: bytes, *, mode: int) -> None:
    """As `write_whole`, for a file that people edit too. Its link and its mode stay, so `mode` is for a new one."""
    import shutil
    import tempfile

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
