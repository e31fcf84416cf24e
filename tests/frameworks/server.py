"""A stdio server on the official SDK, with a tool for each kind of result. It notes its runs in the file RUNS."""

import base64
import os
from typing import Annotated, Any

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ToolAnnotations
from pydantic import BaseModel

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
WAV = base64.b64encode(b"RIFF\x24\0\0\0WAVEfmt ").decode()
PDF = base64.b64encode(b"%PDF-1.4\n%%EOF\n").decode()

server = MCPServer("shop", version="1.2", instructions="Prices are in euros.", log_level="CRITICAL")


class Weather(BaseModel):
    city: str
    degrees: int


def text(words, **members):
    return {"type": "text", "text": words, **members}


def result(*content, **members):
    return CallToolResult.model_validate({"content": content, **members})


def note(run):
    with open(os.environ["RUNS"], "a") as runs:
        print(run, file=runs)


@server.tool(title="Add", annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False), meta={"shop/a": 1})
def add(a: int, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def weather(city: str, extra: dict[str, Any] | None = None) -> Weather:
    return Weather(city=city, degrees=21)


@server.tool()
def numbers() -> list[int]:
    return [1, 2, 3]


@server.tool()
def summary() -> Annotated[CallToolResult, Weather]:
    return result(text("It is mild."), structuredContent={"city": "Oslo", "degrees": 12})


@server.tool(structured_output=False)
def echo(config: str, run_manager: str, callbacks: str, self: str):
    """Its parameters have names that LangChain uses for its own."""
    return " ".join([config, run_manager, callbacks, self])


@server.tool()
def picture():
    return result(text("A dot."), {"type": "image", "mimeType": "image/png", "data": PNG})


@server.tool()
def sound():
    return result({"type": "audio", "mimeType": "audio/wav", "data": WAV})


@server.tool()
def document():
    return result({"type": "resource", "resource": {"uri": "shop://a.pdf", "mimeType": "application/pdf", "blob": PDF}})


@server.tool()
def references():
    embedded = {"type": "resource", "resource": {"uri": "shop://terms", "text": "No refunds."}}
    return result(embedded, {"type": "resource_link", "uri": "shop://prices", "name": "prices"})


@server.tool()
def receipt():
    private = text("Card 4242", annotations={"audience": ["user"]})
    return result(private, text("Paid.", _meta={"shop/line": 1}), _meta={"shop/order": 7})


@server.tool(meta={"ui": {"resourceUri": "ui://chart"}})
def chart(points: int):
    return result(text("Drawn."))


@server.tool(meta={"ui": {"visibility": ["app"]}})
def press():
    note("press")


@server.tool()
def long() -> str:
    return "word " * 100_000


@server.tool(structured_output=False)
def request_meta(context: Context):
    return context.request_context.meta["shop/user"]


@server.tool(structured_output=False)
def buy(item: str):
    note(item)
    return f"Bought {item}."


@server.tool()
def fail():
    note("fail")
    raise ToolError("Out of stock.")


@server.tool()
def crash():
    note("crash")
    os._exit(3)


@server.tool(structured_output=False)
async def work(seconds: float, context: Context):
    note("work")
    await context.report_progress(1, 2)
    await anyio.sleep(seconds)
    return "Done."


@server.tool(structured_output=False)
async def grow(context: Context):
    server.add_tool(lambda: "New!", name="new", structured_output=False)
    await context.notify_tools_changed()
    return "Grown."


@server.prompt()
def greet(name: str):
    return f"Greet {name}."


@server.resource("shop://terms")
def terms():
    return "No refunds."


@server.resource("shop://items/{name}")
def item(name: str):
    return name


if __name__ == "__main__":
    server.run()
