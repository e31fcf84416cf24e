"""A server on version 2 of the official SDK: HTTP if PORT is set, and otherwise stdio.

Its tools have the names of server-everything's, so that the same tests run against both.
"""

import os
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.resolve import Elicit, ListRoots, Resolve, Sample
from mcp.server.request_state import RequestStateSecurity
from mcp.types import CreateMessageResult, ListRootsResult, SamplingMessage, TextContent
from pydantic import BaseModel, Field

DOCUMENT = "demo://resource/static/document/architecture.md"
# Replicas share the key that seals requestState.
server = MCPServer("sdk2", log_level="WARNING", request_state_security=RequestStateSecurity(keys=[b"k" * 32]))


class Person(BaseModel):
    name: str


class Weather(BaseModel):
    temperature: float
    conditions: str
    humidity: float


def ask_person():
    return Elicit("Who are you?", Person)


def ask_model(prompt: str):
    return Sample([SamplingMessage(role="user", content=TextContent(type="text", text=prompt))], max_tokens=10)


def ask_model_about(person: Annotated[Person, Resolve(ask_person)]):
    return ask_model(person.name)


def ask_roots():
    return ListRoots()


@server.tool(name="get-sum")
def add(a: int, b: int) -> int:
    return a + b


@server.tool(name="get-structured-content")
def weather(location: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Location"})]) -> Weather:
    return Weather(temperature=36, conditions=f"Dry in {location}", humidity=82)


@server.tool(name="trigger-long-running-operation")
async def work(duration: float, steps: int, context: Context) -> str:
    for step in range(1, steps + 1):
        await anyio.sleep(duration / steps)
        await context.report_progress(step, steps)
    return "completed"


@server.tool(name="toggle-simulated-logging")
async def log(context: Context) -> str:
    await context.info("Info-level message")
    return "logged"


@server.tool(name="trigger-elicitation-request")
def elicit(person: Annotated[Person, Resolve(ask_person)]) -> str:
    return person.name


@server.tool(name="trigger-sampling-request")
def sample(prompt: str, answer: Annotated[CreateMessageResult, Resolve(ask_model)]) -> str:
    return answer.content.text


@server.tool(name="get-roots-list")
def roots(listed: Annotated[ListRootsResult, Resolve(ask_roots)]) -> str:
    return " ".join(str(root.uri) for root in listed.roots)


@server.tool(name="toggle-subscriber-updates")
async def update(context: Context) -> str:
    await context.notify_resource_updated(DOCUMENT)
    return "updated"


@server.tool()
def interview(answer: Annotated[CreateMessageResult, Resolve(ask_model_about)]) -> str:
    return answer.content.text


@server.resource(DOCUMENT)
def document() -> str:
    return "# Architecture"


if "PORT" in os.environ:
    server.run("streamable-http", host="127.0.0.1", port=int(os.environ["PORT"]))
else:
    server.run()
