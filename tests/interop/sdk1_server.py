"""A server on version 1 of the official SDK: HTTP if PORT is set, and otherwise stdio."""

import os

from mcp.server.fastmcp import FastMCP

server = FastMCP("sdk1", host="127.0.0.1", port=int(os.environ.get("PORT", 0)), log_level="WARNING")


@server.tool(name="get-sum")
def add(a: int, b: int) -> int:
    return a + b


server.run("streamable-http" if "PORT" in os.environ else "stdio")
