"""For LangChain and LangGraph: `create_agent(model, middleware=[McpMiddleware(hub)])`, or `load_tools(hub)`."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphBubbleUp

from .._logs import logger
from .._wire.codec import Json
from ..client.base import BaseClient
from ..errors import ConfigError, TransportError
from ..hub.values import HubTool
from ..toolbox.drafts import types_of
from ..toolbox.outcomes import CallOutcome, Image
from ..types import Tool
from ._common import AdapterOptions, Source, check_blocking, model_tools, parameters

__all__ = ["McpMiddleware", "aload_tools", "load_tools"]

_ANNOTATIONS = ("title", "read_only_hint", "destructive_hint", "idempotent_hint", "open_world_hint")
_UNKNOWN_TOOL = re.compile(r"(.* try one of \[)(.*)\]\.")


def load_tools(source: Source, **options: Unpack[AdapterOptions]) -> list[BaseTool]:
    """The tools that a blocking client or hub offers now."""
    check_blocking(source, "aload_tools()")
    return source._engine_loop.run(aload_tools(source, **options))


async def aload_tools(source: Source, **options: Unpack[AdapterOptions]) -> list[BaseTool]:
    """The tools that any client or hub offers now."""
    return await _Adapter(source, options).load()


class McpMiddleware(AgentMiddleware[Any, Any, Any]):
    """Adds the tools that are on offer at each turn to an agent's own, and runs them."""

    def __init__(
        self,
        source: Source,
        *,
        name: str = "mcp",
        include_instructions: bool = False,
        **options: Unpack[AdapterOptions],
    ) -> None:
        self._source, self._adapter = source, _Adapter(source, options)
        self._name, self._include_instructions = name, include_instructions
        self._offered: dict[str, BaseTool] = {}

    @property
    def name(self) -> str:
        """Each middleware of an agent needs its own."""
        return self._name

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        check_blocking(self._source, "ainvoke() or astream()")
        return handler(self._source._engine_loop.run(self._with_tools(request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return await handler(await self._with_tools(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        check_blocking(self._source, "ainvoke() or astream()")
        request, names = self._source._engine_loop.run(self._routed(request))
        return _with_names(handler(request), names)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        request, names = await self._routed(request)
        return _with_names(await handler(request), names)

    async def _list(self) -> dict[str, BaseTool]:
        self._offered = offered = {tool.name: tool for tool in await self._adapter.load()}
        return offered

    async def _with_tools(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        offered = await self._list()
        for tool in request.tools:
            if isinstance(tool, BaseTool) and tool.name in offered:
                raise ConfigError(f"The agent already has a tool called {tool.name!r}. Rename it, or pass deny.")
        request = request.override(tools=[*request.tools, *offered.values()])
        if self._include_instructions and (instructions := await self._adapter.tools.instructions()):
            request = request.override(system_message=_with_text(request.system_message, instructions))
        return request

    async def _routed(self, request: ToolCallRequest) -> tuple[ToolCallRequest, list[str]]:
        """For a wrong name, also the caller's own tools. With `Bearer(function)`, `_offered` may be another user's."""
        if request.tool is not None:
            return request, []
        name, offered = request.tool_call["name"], self._offered
        if name not in offered:  # a run that resumes from a checkpoint has had no turn here yet
            offered = await self._list()
        return (request.override(tool=offered[name]), []) if name in offered else (request, list(offered))


def _with_names(result: Any, names: list[str]) -> Any:
    """For a wrong name LangChain lists only the agent's own tools, so the model would read that it has none."""
    is_error = names and isinstance(result, ToolMessage) and result.status == "error"
    if is_error and (said := _UNKNOWN_TOOL.fullmatch(result.text)):
        result.content = f"{said[1]}{', '.join(filter(None, [said[2], *names]))}]."
    return result


def _with_text(message: SystemMessage | None, text: str) -> SystemMessage:
    if message is None:
        return SystemMessage(text)
    old = message.content
    content = f"{old}\n\n{text}" if isinstance(old, str) else [*old, {"type": "text", "text": text}]
    return message.model_copy(update={"content": content})


class _Adapter:
    """Makes a source's tools, and runs their calls."""

    def __init__(self, source: Source, options: AdapterOptions) -> None:
        self.source = source
        self.tools, self._options = model_tools(source, options, "application/pdf")

    async def load(self) -> list[BaseTool]:
        tools = await self.tools.list_tools()
        return [
            _McpTool(
                name=tool.name,
                description=tool.description or tool.title or "",
                args_schema=_with_open_objects(parameters(tool)),
                metadata={"mcp": _metadata(tool, server)},
                response_format="content_and_artifact",
                handle_tool_error=_as_blocks,
                adapter=self,
            )
            for tool, server in zip(tools, self._servers(tools), strict=True)
        ]

    def _servers(self, tools: list[Tool]) -> list[Json | None]:
        if not isinstance(self.source, BaseClient):
            return [{"name": tool.server} if isinstance(tool, HubTool) else None for tool in tools]
        info = None
        with suppress(TransportError):  # it may not have described itself to this user
            info = self.source.server_info
        return [info.to_dict() if info else None] * len(tools)

    async def call(self, name: str, arguments: Json, call_id: str | None) -> CallOutcome:
        return await self.tools.call_tool(name, arguments, call_id, **self._options)


def _metadata(tool: Tool, server: Json | None) -> Json:
    """In the form of `langchain.mcp`, which LangChain's middleware reads."""
    about: Json = {} if tool.meta is None else {"_meta": tool.meta}
    if tool.annotations is not None:
        hints = {name: getattr(tool.annotations, name) for name in _ANNOTATIONS}
        about["annotations"] = {name: hint for name, hint in hints.items() if hint is not None}
    return {key: value for key, value in (("tool", about), ("server", server)) if value}


class _McpTool(BaseTool):
    """One tool, for `invoke` and `ainvoke`."""

    adapter: _Adapter

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], Json]:
        # As keywords, arguments called `config`, `run_manager` or `self` would clash with LangChain's own.
        return (self._parse_input(tool_input, tool_call_id), tool_call_id), {}

    def _run(self, arguments: Json, call_id: str | None) -> tuple[list[Json], Json | None]:
        check_blocking(self.adapter.source, "ainvoke()")
        with _not_retried(self.name):
            outcome = self.adapter.source._engine_loop.run(self.adapter.call(self.name, arguments, call_id))
        return _content_and_artifact(outcome)

    async def _arun(self, arguments: Json, call_id: str | None) -> tuple[list[Json], Json | None]:
        with _not_retried(self.name):
            outcome = await self.adapter.call(self.name, arguments, call_id)
        return _content_and_artifact(outcome)


@contextmanager
def _not_retried(name: str) -> Iterator[None]:
    """LangChain's retries repeat a tool that raises, and a handler may raise after the server has acted."""
    try:
        yield
    except GraphBubbleUp:  # an interrupt
        raise
    except Exception as error:
        logger.exception("A handler failed during a call of %s.", name)
        raise ToolException("The application failed during the call. The tool may have run.") from error


def _as_blocks(error: ToolException) -> list[Json]:
    return [_block(str(error))]


def _content_and_artifact(outcome: CallOutcome) -> tuple[list[Json], Json | None]:
    if outcome.is_error:
        raise ToolException(outcome.text)
    data = outcome.result and outcome.result.structured_content
    return list(map(_block, outcome.parts)), None if data is None else {"structured_content": data}


def _block(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind = "image" if part.mime_type.startswith("image/") else "file"
    return {"type": kind, "base64": part.data, "mime_type": part.mime_type}


def _with_open_objects(schema: Json) -> Json:
    """LangChain's strict mode closes an object that does not say that it is open, and it could then hold nothing."""
    opened = {
        name: {"additionalProperties": True} | each
        for name, each in schema["properties"].items()
        if isinstance(each, dict) and "object" in types_of(each) and not each.get("properties")
    }
    return schema | {"properties": schema["properties"] | opened}
