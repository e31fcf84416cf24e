"""What the tests share: one interface to the three runtimes, and servers to point them at."""

import socket
import time

STATELESS, LEGACY = "2026-07-28", "2025-11-25"


def eventually(condition, seconds=10):
    """Wait for a condition to hold, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def save(file, text):
    """In one step: on a busy disk, a gateway that polls quickly would find the file empty for a while."""
    (draft := file.with_name(f"{file.name}.draft")).write_text(text)
    return draft.replace(file)


def free_port():
    """A port that is left in TIME_WAIT, so that for a minute only a server that asks for it by number can get it."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def has_subscribers(server):
    return any(engine.streams for engine in server._host.engines)
