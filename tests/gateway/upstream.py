"""The server behind the gateway in its tests. Run as a program, it serves on stdio."""

import asyncio
import os
from collections import defaultdict

from mcpdial.server import Context, Server, ToolFailure


def make(kind=Server, name="shop", **options):
    server = kind(name, version="3", instructions=f"Ask {name}.", **options)
    server.events, gates = [], defaultdict(asyncio.Event)

    @server.tool(annotations={"readOnlyHint": True})
    async def whose() -> str:
        """Say which server this is."""
        return name

    @server.tool
    async def pid() -> str:
        return str(os.getpid())

    @server.tool
    async def header(name: str, context: Context) -> str:
        return context.headers.get(name, "none")

    @server.tool
    async def numbers() -> list[int]:
        return [1, 2]

    @server.tool
    async def steps(context: Context) -> str:
        for step in (1, 2):
            context.progress(step, 2, f"step {step}")
        context.log("debug", "small")
        context.log("error", "large")
        return "done"

    @server.tool(task=True)
    async def job(context: Context, gate: str | None = None, asks: bool = False) -> str:
        context.progress(1, message="begun")
        return await (hold(gate, context) if gate else ask(context) if asks else whose())

    @server.tool
    async def hold(gate: str, context: Context, then_asks: bool = False) -> str:
        server.events.append(f"{gate} started")
        try:
            await gates[gate].wait()
        except asyncio.CancelledError:
            server.events.append(f"{gate} cancelled")
            raise
        return await ask(context, gate) if then_asks else gate

    @server.tool
    async def release(gate: str) -> None:
        gates[gate].set()

    @server.tool
    async def ask(context: Context, message: str = "Who?") -> str:
        server.events.append("asked")
        return str(await context.elicit(message, into=str))

    @server.tool
    async def ask_all(context: Context) -> str:
        who, said, roots = await asyncio.gather(ask(context), context.sample("Say it"), context.roots())
        return f"{who} {said.to_dict()['content']['text']} {roots[0].uri}"

    @server.tool
    async def sample_or_not(context: Context) -> str:
        try:
            return (await context.sample("Say it")).model
        except ToolFailure:
            return "went without"

    @server.tool
    async def visit(context: Context) -> bool:
        return await context.visit("Log in", "https://example.com/login")

    @server.prompt(complete={"who": ["ann", "bob"]})
    async def greet(who: str) -> str:
        return f"{name} greets {who}"

    @server.resource("note://top")
    async def top() -> str:
        return f"{name} top"

    @server.resource(f"{name}://items/{{item}}", complete={"item": ["pen"]})
    async def item(item: str, context: Context) -> str:
        return await ask(context) if item == "asked" else f"{name} {item}"

    return server


if __name__ == "__main__":
    make().run()
