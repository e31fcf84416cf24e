"""The same tools on either framework, with its defaults: python tools.py mcpdial|mcp [PORT]"""

import sys
import time
from dataclasses import dataclass

framework, port = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else None
if framework == "mcpdial":
    from mcpdial.server import Server

    server = Server("tools")
else:
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("tools", log_level="WARNING")


@dataclass
class Row:
    id: int
    title: str
    price: float
    tags: list[str]


@dataclass
class Table:
    rows: list[Row]


@server.tool()
async def double(n: int) -> int:
    return 2 * n


@server.tool()
def double_in_thread(n: int) -> int:
    return 2 * n


@server.tool()
async def table(size: int) -> Table:
    return Table([Row(n, f'The "{n}th"\nrow', n / 8, ["new", "café"]) for n in range(size)])


@server.tool()
async def echo(text: str) -> str:
    return text


@server.tool()
async def cpu_seconds() -> str:
    return str(time.process_time())


if port is None:
    server.run()
elif framework == "mcpdial":
    server.run(port=port)
else:
    server.run("streamable-http", host="127.0.0.1", port=port)
