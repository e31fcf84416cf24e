"""The files that mcpdial keeps for its user: logins and approvals."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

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
