import os
import threading
from contextlib import ExitStack

import pytest

from mcpdial import AsyncHub, Hub
from tests.support import eventually
from tests.support.runtimes import Driven


@pytest.fixture
def hub_type(runtime):
    return AsyncHub if runtime.is_async else Hub


@pytest.fixture
def open_hub(runtime, hub_type, servers):
    """Connects a hub of each runtime, and checks that its thread is gone after the test."""
    before = set(threading.enumerate())
    with ExitStack() as hubs:

        def opened(given, **options):
            make = hub_type if isinstance(given, dict) else hub_type.from_config
            return hubs.enter_context(Driven(runtime, make(given, **options)))

        yield opened
    eventually(lambda: not [each for each in set(threading.enumerate()) - before if each.name == "mcpdial"])


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home folder, with API_TOKEN set."""
    folder = tmp_path / "home"
    folder.mkdir()
    for name in list(os.environ):
        if name.startswith("XDG_") or name in ("CODEX_HOME", "CLAUDE_CONFIG_DIR", "API_URL", "EXTRA"):
            monkeypatch.delenv(name)
    for name, value in {"HOME": folder, "USERPROFILE": folder, "API_TOKEN": "t"}.items():
        monkeypatch.setenv(name, str(value))
    return folder
