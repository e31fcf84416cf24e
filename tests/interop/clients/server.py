"""What the clients in this folder use: the demo, and tools that ask and announce. python server.py [PORT]"""

import asyncio
import sys
from pathlib import Path

from mcpdial.server import Context, Server
from mcpdial.testing.demo import demo

server = Server("interop")
server.include(demo)
server.skills(Path(__file__).parents[2] / "conformance/skills")
runs = []


@server.tool
async def interview(context: Context) -> str:
    """Ask three things together, and then one more. The result starts with how often it has run."""
    runs.append(1)
    form = {"name": {"type": "string"}}
    person, reply, roots = await asyncio.gather(context.elicit("Who?", form), context.sample("Hi"), context.roots())
    again = await context.elicit("Who, again?", form)
    return f"{len(runs)} {person.content['name']} {reply.content.text} {roots[0].uri} {again.content['name']}"


@server.tool(task=True)
async def report(context: Context, seconds: float = 0) -> dict[str, str]:
    """Ask for a name, as a task."""
    context.progress(1, 2, "Begun")
    await asyncio.sleep(seconds)
    return (await context.elicit("Who?", {"name": {"type": "string"}})).content


@server.tool
def numbers() -> list[int]:
    return [1, 2]


@server.tool
def change() -> None:
    server.tool(lambda: "new", name="new")
    server.updated("demo://readme")


server.run(port=int(sys.argv[1]) if sys.argv[1:] else None)
