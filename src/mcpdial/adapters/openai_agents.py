"""For the OpenAI Agents SDK: `Agent(name="Assistant", mcp_servers=[McpServer(hub)])`."""

import inspect
from typing import Any

from agents.mcp import MCPServer
from mcp import types as sdk  # the framework's own dependency, in whichever version it has chosen

from .._wire.codec import Json, plain
from ..client.async_client import AsyncClient
from ..hub.base import BaseHub
from ..hub.hub import AsyncHub
from ..toolbox.outcomes import Image
from ..types import Tool
from ._common import Source, model_tools, parameters

__all__ = ["McpServer"]

# With `use_structured_content` the SDK would send the data uncut. The model gets it without that.
_SDK_OPTIONS = inspect.signature(MCPServer).parameters.keys() - {"use_structured_content"}


class McpServer(MCPServer):
    """A client or a hub as one of an agent's `mcp_servers`. It neither connects nor closes its source.

    It takes an adapter's options, and `MCPServer`'s, such as `require_approval`.
    """

    def __init__(self, source: Source, *, name: str = "mcp", **options: Any) -> None:
        super().__init__(**{key: options.pop(key) for key in _SDK_OPTIONS & options.keys()})
        self._tools, self._options = model_tools(source, options)
        self._source, self._name = source, name
        # An async operation runs on a blocking source too, without blocking the caller's loop.
        self._operations: Any = AsyncHub if isinstance(source, BaseHub) else AsyncClient

    @property
    def name(self) -> str:
        return self._name

    async def connect(self) -> None:
        """Does nothing."""

    async def cleanup(self) -> None:
        """Does nothing."""

    async def instructions(self, context: object = None, agent: object = None) -> str:
        """The servers' instructions. The method itself can be an agent's `instructions`."""
        return await self._tools.instructions()

    async def list_tools(self, run_context: object = None, agent: object = None) -> list[sdk.Tool]:
        return [_tool(tool) for tool in await self._tools.list_tools()]

    async def call_tool(self, tool_name: str, arguments: Json | None, meta: Json | None = None) -> sdk.CallToolResult:
        outcome = await self._tools.call_tool(tool_name, arguments or {}, **(self._options | {"meta": meta}))
        # OpenAI's results have no member that says that the tool failed.
        parts = [f"Error: {outcome.text}"] if outcome.is_error else outcome.parts
        wire = {"content": list(map(_block, parts)), "isError": outcome.is_error}
        if (result := outcome.result) is not None:
            data = result.structured_content  # for `custom_data_extractor`, which takes only an object
            wire |= {"structuredContent": data if isinstance(data, dict) else None, "_meta": result.meta}
        return sdk.CallToolResult.model_validate(wire)

    async def list_prompts(self) -> sdk.ListPromptsResult:
        prompts = await self._operations.list_prompts(self._source)
        return sdk.ListPromptsResult.model_validate({"prompts": plain(prompts)})

    async def get_prompt(self, name: str, arguments: Json | None = None) -> sdk.GetPromptResult:
        prompt = await self._operations.get_prompt(self._source, name, arguments)
        return sdk.GetPromptResult.model_validate(prompt.to_dict())

    async def list_resources(self, cursor: str | None = None) -> sdk.ListResourcesResult:
        resources = await self._operations.list_resources(self._source)
        return sdk.ListResourcesResult.model_validate({"resources": plain(resources)})

    async def list_resource_templates(self, cursor: str | None = None) -> sdk.ListResourceTemplatesResult:
        templates = await self._operations.list_resource_templates(self._source)
        return sdk.ListResourceTemplatesResult.model_validate({"resourceTemplates": plain(templates)})

    async def read_resource(self, uri: str) -> sdk.ReadResourceResult:
        resource = await self._operations.read_resource(self._source, uri)
        return sdk.ReadResourceResult.model_validate(resource.to_dict())


def _tool(tool: Tool) -> sdk.Tool:
    """Only members that mcpdial has checked: one that the SDK refused would cost the agent all its tools."""
    return sdk.Tool.model_validate(
        {
            "name": tool.name,
            "title": tool.title,
            "description": tool.description,
            "inputSchema": parameters(tool),
            "outputSchema": tool.output_schema,
            "annotations": tool.annotations and tool.annotations.to_dict(),
            "_meta": tool.meta,
        }
    )


def _block(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "mimeType": part.mime_type, "data": part.data}
