"""The fixed tools with which a model finds, reads and calls any number of others. They are plain MCP tools."""

from typing import Any, NamedTuple

from .._wire.codec import Json, dump, plain
from ..client.options import CallOptions
from ..errors import ConfigError, printable
from ..hub.values import HubTool
from ..schemas.coercion import unknown
from ..types import CallToolResult, Tool
from .calls import coerced, is_read_only, read_arguments
from .sources import ToolSource

SEARCH, DESCRIBE, READ, CALL = "search_tools", "describe_tool", "call_read_only_tool", "call_tool"
DEFAULT_RESULTS, MAX_RESULTS, MAX_SUMMARY = 5, 50, 300

_NAME = {"type": "string", "description": f"The tool's name, as {SEARCH} gave it."}
_ARGUMENTS = {"type": "object", "description": "As the tool's inputSchema says.", "additionalProperties": True}


def _tool(name: str, description: str, properties: Json, *, reads: bool, is_local: bool) -> Json:
    schema = {"type": "object", "properties": properties, "required": [next(iter(properties))]}
    hints = {"readOnlyHint": reads, "destructiveHint": not reads, "openWorldHint": not is_local}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}


_TOOLS = {
    tool["name"]: tool
    for tool in [
        _tool(
            SEARCH,
            "Find tools for a task. Many more tools are available than are listed here, so search before you decide "
            f"that something cannot be done. Gives the best matches first. Read one with {DESCRIBE} before calling it.",
            {
                "query": {"type": "string", "description": "A few words on what the tool should do."},
                "limit": {"type": "integer", "minimum": 1, "maximum": MAX_RESULTS, "default": DEFAULT_RESULTS},
            },
            reads=True,
            is_local=True,
        ),
        _tool(
            DESCRIBE,
            "Read a tool's whole definition, with the schema of its arguments.",
            {"name": _NAME},
            reads=True,
            is_local=True,
        ),
        _tool(
            READ,
            f"Call a tool that {SEARCH} marks as read-only. It refuses any other.",
            {"name": _NAME, "arguments": _ARGUMENTS},
            reads=True,
            is_local=False,
        ),
        _tool(
            CALL,
            f"Call a tool that may change or delete something. For a read-only tool, use {READ}.",
            {"name": _NAME, "arguments": _ARGUMENTS},
            reads=False,
            is_local=False,
        ),
    ]
}


class InnerCall(NamedTuple):
    """The call of a real tool that a call of a fixed one stands for."""

    tool: Json
    arguments: Json


def definitions() -> list[Tool]:
    return [Tool.from_dict(plain(tool)) for tool in _TOOLS.values()]


async def answer(source: ToolSource, name: str, arguments: Json, options: CallOptions) -> CallToolResult | InnerCall:
    """The result of a fixed tool, or the call to make for it. A ConfigError is for the model to read."""
    if name not in _TOOLS:
        advice = f"Find tools with {SEARCH}, and call them with {READ} or {CALL}."
        raise ConfigError(f"{printable(name, 200)!r} cannot be called directly. {advice}")
    arguments = _checked(arguments, _TOOLS[name]["inputSchema"])
    if name == SEARCH:
        limit = arguments.get("limit", DEFAULT_RESULTS)
        found = await source.search(arguments["query"], min(limit, MAX_RESULTS) if type(limit) is int else limit)
        return _result([_summary(HubTool.from_dict(each)) for each in found] or "No tool matches. Try other words.")
    tool = await source.find(arguments["name"], options, live=name != DESCRIBE)
    if name == DESCRIBE:
        shown = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")
        return _result({key: tool[key] for key in shown if key in tool})
    if name == READ and not is_read_only(Tool.from_dict(tool)):
        raise ConfigError(f"{tool['name']!r} is not read-only, so it was not called. Use {CALL}.")
    return InnerCall(tool, read_arguments(arguments.get("arguments")))


def _checked(given: Json, schema: Json) -> Json:
    """An argument that belongs inside `arguments` is refused, or the tool would run without it."""
    known, [required] = schema["properties"], schema["required"]
    if stray := [name for name in given if name not in known]:
        raise ConfigError(f"Invalid arguments: {unknown(stray[0], known, given)}.")
    if not isinstance(given.get(required), str):
        raise ConfigError(f"Invalid arguments: {required!r} is required, as text.")
    return {name: value for name, value in coerced(given, schema).items() if value is not None}


def _summary(tool: HubTool) -> Json:
    text = " ".join((tool.description or tool.title or "").split())
    text = text if len(text) <= MAX_SUMMARY else text[:MAX_SUMMARY] + "…"
    return {"name": tool.name, "description": text, "readOnly": is_read_only(tool)}


def _result(value: Any) -> CallToolResult:
    text = value if isinstance(value, str) else dump(value).decode()
    return CallToolResult.from_dict({"content": [{"type": "text", "text": text}]})
