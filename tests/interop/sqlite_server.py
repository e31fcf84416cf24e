"""An in-memory database, served by the official SDK 1."""

import json
import sqlite3

from mcp.server.fastmcp import FastMCP

server = FastMCP("sqlite")
database = sqlite3.connect(":memory:", check_same_thread=False)


@server.tool()
def query(sql: str) -> str:
    """Run one statement, and give its rows as JSON."""
    return json.dumps(database.execute(sql).fetchall())


server.run()
