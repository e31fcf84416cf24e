"""What the tests share: one interface to the three runtimes, and servers to point them at."""

import socket
import time
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared"
STATELESS, LEGACY = "2026-07-28", "2025-11-25"


def shared(path):
    """A file or folder of other people's data, which is not part of the project."""
    if not (SHARED / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return SHARED / path


def eventually(condition, seconds=10):
    """Wait for a condition to hold, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def has_subscribers(server):
    return any(engine.streams for engine in server._host.engines)
