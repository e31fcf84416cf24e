"""A server for testing programs that use a client. See docs/testing.md."""

from ..server import Context
from .server import Server

__all__ = ["Context", "Server"]
