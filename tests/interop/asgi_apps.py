"""ASGI applications on the official SDK and on fastmcp. This runs in their environments, with mcpdial's appended."""

import asyncio
from contextlib import asynccontextmanager
from typing import Annotated

from pydantic import BaseModel


class Person(BaseModel):
    name: str


def mcp2(lifespan):
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.resolve import Elicit, Resolve

    server = MCPServer("peer", log_level="WARNING", lifespan=lifespan)

    def ask():
        return Elicit("Who are you?", Person)

    @server.tool()
    def greet(person: Annotated[Person, Resolve(ask)]) -> str:
        return person.name

    return server, Context, server.streamable_http_app


def mcp1(lifespan):
    from mcp.server.fastmcp import Context, FastMCP

    server = FastMCP("peer", log_level="WARNING", lifespan=lifespan)

    @server.tool()
    async def greet(context: Context) -> str:
        return (await context.elicit("Who are you?", Person)).data.name

    return server, Context, server.streamable_http_app


def fastmcp(lifespan):
    from fastmcp import Context, FastMCP
    from mcp.types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

    server = FastMCP("peer", lifespan=lifespan)

    @server.tool
    async def greet(context: Context) -> str | InputRequiredResult:
        if context.request_context.protocol_version < "2026":
            return (await context.elicit("Who are you?", Person)).data.name
        if context.input_responses:
            return context.input_responses["who"].content["name"]
        form = ElicitRequestFormParams(message="Who are you?", requested_schema=Person.model_json_schema())
        return InputRequiredResult(input_requests={"who": ElicitRequest(params=form)})

    return server, Context, server.http_app


LIBRARIES = {"mcp2": mcp2, "mcp1.30": mcp1, "fastmcp": fastmcp}


def build(library, events):
    """The server, and the function that makes its application. Its tool `work` waits for "seen" in `events`."""

    @asynccontextmanager
    async def lifespan(server):
        events.append("up")
        try:
            yield
        finally:
            events.append("down")

    server, Context, make_app = LIBRARIES[library](lifespan)

    @server.tool()
    async def add(a: int, b: int) -> int:
        return a + b

    @server.tool()
    async def work(context: Context) -> str:
        await context.report_progress(1, 2)
        while "seen" not in events:  # so it would never end if the response were buffered
            await asyncio.sleep(0.005)
        return "done"

    @server.tool()
    async def whoami(context: Context) -> str:
        return context.request_context.request.headers["authorization"]

    return server, make_app
