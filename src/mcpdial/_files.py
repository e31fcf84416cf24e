"""The files that mcpdial keeps for its user: logins and approvals."""

import os
from pathlib import Path


def data_folder() -> Path:
    from platformdirs import user_data_path

    return user_data_path("mcpdial", appauthor=False)


def draft_of(path: Path) -> Path:
    """Writes are made under a lock, so one name will do, and what killed processes leave does not pile up."""
    return path.with_suffix(".new")


def write_whole(path: Path, text: str) -> None:
    """Replace a file, whole or not at all, with one that only the user can read. The caller holds its lock."""
    draft = draft_of(path)
    draft.unlink(missing_ok=True)
    with open(draft, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
