"""A server for testing programs that use a client, and recordings of real ones. See docs/testing.md."""

from ..server import Context
from .matching import NotRecordedError
from .player import replay
from .recorder import record
from .server import Server

__all__ = ["Context", "NotRecordedError", "Server", "record", "replay"]
