import os

import pytest


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home folder, with API_TOKEN set."""
    folder = tmp_path / "home"
    folder.mkdir()
    for name in list(os.environ):
        if name.startswith("XDG_") or name in ("CODEX_HOME", "CLAUDE_CONFIG_DIR", "API_URL", "EXTRA"):
            monkeypatch.delenv(name)
    for name, value in {"HOME": folder, "USERPROFILE": folder, "APPDATA": folder / "AppData", "API_TOKEN": "t"}.items():
        monkeypatch.setenv(name, str(value))
    return folder
