"""The server that `mcpdial` calls `demo`."""

import asyncio
from dataclasses import dataclass
from typing import Literal

from .._version import __version__
from . import Context, Server

demo = Server("mcpdial-demo", __version__, instructions="A few small things to try a client on.", records=False)


@demo.tool(annotations={"readOnlyHint": True})
async def add(a: int | float, b: int | float) -> int | float:
    """Add two numbers."""
    return a + b


@demo.tool(annotations={"readOnlyHint": True})
async def echo(text: str) -> str:
    """Say the text back."""
    return text


@dataclass
class Counts:
    """What the tool `count` returns."""

    words: int
    characters: int


@demo.tool(annotations={"readOnlyHint": True})
async def count(text: str) -> Counts:
    """Count the words and characters in a text."""
    return Counts(len(text.split()), len(text))


@demo.tool
async def wait(context: Context, seconds: float = 2) -> str:
    """Take some time, and report progress."""
    context.log("info", f"Waiting for {seconds:g} s")
    for step in range(1, 11):
        await asyncio.sleep(seconds / 10)
        context.progress(step, 10)
    return "Done."


@demo.tool
async def greet(context: Context) -> str:
    """Ask for your name, and greet you."""
    answer = await context.elicit("Who is there?", {"name": {"type": "string", "default": "stranger"}})
    return f"Hello, {answer.content.get('name')}!" if answer.content else "Goodbye."


@demo.resource("demo://readme", mimeType="text/plain")
async def readme() -> str:
    """What this server is."""
    return "This is mcpdial's demo server."


@demo.resource("demo://squares/{n}", mimeType="text/plain")
async def square(n: int) -> int:
    """The square of a whole number."""
    return n * n


@demo.prompt
async def review(code: str, language: Literal["python", "perl", "rust"] = "python") -> str:
    """Ask for a code review."""
    return f"Please review this {language} code:\n\n{code}"
