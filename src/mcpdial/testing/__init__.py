"""A compact MCP server for tests. See docs/testing.md."""

from .context import Context
from .server import Server

__all__ = ["Context", "Server"]
