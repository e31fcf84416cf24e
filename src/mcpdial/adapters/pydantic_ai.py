"""For Pydantic AI: `Agent(model, toolsets=[McpToolset(hub)])`."""

import base64
import re
from typing import Any, Unpack, get_args

from pydantic_ai import BinaryContent, RunContext, ToolDefinition, ToolFailed, ToolReturn
from pydantic_ai.messages import AudioMediaType, InstructionPart, VideoMediaType
from pydantic_ai.tools import ToolAnnotations
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from .._wire.codec import Json, dump
from ..toolbox.outcomes import CallOutcome, Image
from ..types import CallToolResult, EmbeddedResource, Tool, UnknownContent
from ._common import AdapterOptions, Source, model_tools, parameters

__all__ = ["McpToolset"]

_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())  # the server is the judge of the arguments
_MEDIA_TYPES = ("application/pdf", *get_args(AudioMediaType), *get_args(VideoMediaType))
_NO_HINTS = dict.fromkeys(("title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"))
_RESERVED = re.compile(r"[^./]+\.(modelcontextprotocol|mcp)(\.[^/]*)?/|fastmcp$")  # keys of `_meta`


class McpToolset(AbstractToolset[Any]):
    """The tools that a client or a hub offers at each step of a run. It neither connects nor closes its source."""

    def __init__(
        self, source: Source, *, id: str = "mcp", include_instructions: bool = False, **options: Unpack[AdapterOptions]
    ) -> None:
        self._tools, self._options = model_tools(source, options, *_MEDIA_TYPES)
        self._id, self._include_instructions = id, include_instructions

    @property
    def id(self) -> str:
        return self._id

    async def get_instructions(self, ctx: RunContext[Any]) -> InstructionPart | None:
        if not self._include_instructions:
            return None
        # Appended when a server comes or goes, so that the provider's cache of the prompt stays good.
        return InstructionPart(await self._tools.instructions(), on_change="append")

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            tool.name: ToolsetTool(
                toolset=self, tool_def=_definition(tool), max_retries=ctx.max_retries, args_validator=_ANY_OBJECT
            )
            for tool in await self._tools.list_tools()
        }

    async def call_tool(self, name: str, tool_args: Json, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
        outcome = await self._tools.call_tool(name, tool_args, ctx.tool_call_id, **self._options)
        if outcome.is_error:
            # ModelRetry would tell the model to try again, even when the tool may have run.
            raise ToolFailed(outcome.text)
        value, metadata = _value(outcome), dict[str, Any]()
        if (result := outcome.result) is not None:
            if unseen := _unseen(result):
                metadata["mcp_result"] = dump(unseen).decode()
            if uri := _app_uri(tool.tool_def):
                app = {"resource_uri": uri, "tool_input": tool_args, "result": result.to_dict(), "toolset_id": self.id}
                metadata["mcp_app"] = app
            if result.structured_content is not None and value is not _unwrapped(result.structured_content):
                metadata["structured_content"] = result.structured_content
        return ToolReturn(value, metadata=metadata) if metadata else value


def _definition(tool: Tool) -> ToolDefinition:
    annotations, wire = None, None
    if (hints := tool.annotations) is not None:
        wire = _NO_HINTS | hints.to_dict()
        annotations = ToolAnnotations(
            read_only=hints.read_only_hint,
            destructive=hints.destructive_hint,
            idempotent=hints.idempotent_hint,
            open_world=hints.open_world_hint,
        )
    return ToolDefinition(
        name=tool.name,
        description=tool.description or tool.title,
        parameters_json_schema=parameters(tool),
        return_schema=_return_schema(tool.output_schema) if tool.output_schema else None,
        annotations=annotations,
        metadata={"meta": tool.meta, "annotations": wire},
    )


def _unwrapped(data: Any) -> Any:
    """Servers put a value that is not an object under `result`, and Pydantic AI takes it out."""
    return data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data


def _return_schema(schema: Json) -> Json:
    properties = schema.get("properties")
    inner = _unwrapped(properties)
    if inner is properties or not isinstance(inner, dict) or b'"#/properties/' in dump(schema):
        return schema
    return inner | {key: schema[key] for key in ("$defs", "definitions") if key in schema}


def _value(outcome: CallOutcome) -> Any:
    """The structured result itself where the parts say just that, in full. Otherwise the parts."""
    if (result := outcome.result) is not None and result.structured_content is not None and not outcome.images:
        data = _unwrapped(result.structured_content)
        is_alone = len(outcome.parts) == 1 or (isinstance(data, list) and len(outcome.parts) == len(data))
        if is_alone and outcome.text == (result.text or dump(result.structured_content).decode()):
            return data
    values = list(map(_content, outcome.parts))
    return values[0] if len(values) == 1 else values


def _content(part: str | Image) -> str | BinaryContent:
    if isinstance(part, str):
        return part
    return BinaryContent.narrow_type(BinaryContent(base64.b64decode(part.data), media_type=part.mime_type))


def _unseen(result: CallToolResult) -> Json:
    """What is for the application and the user, in the form that `get_mcp_tool_result_metadata` reads."""
    for_user: list[Json] = []
    block_meta: list[Json] = []
    shown = 0
    for index, block in enumerate(result.content):
        if isinstance(block, UnknownContent):
            continue
        audience = block.annotations and block.annotations.audience
        if not audience or "assistant" in audience:
            about = {"meta": _own(block.meta)}
            if isinstance(block, EmbeddedResource):
                about["resource_meta"] = _own(block.resource.meta)
            if about := {key: meta for key, meta in about.items() if meta}:
                uri = getattr(getattr(block, "resource", block), "uri", None)
                place = {"index": index, "assistant_index": shown, "type": block.type}
                block_meta.append(place | about | ({"uri": uri} if uri else {}))
            shown += 1
        elif "user" in audience:
            for_user.append({"index": index, "block": block.to_dict()})
    unseen = {"meta": _own(result.meta), "content_meta": block_meta, "user_content": for_user}
    return {key: value for key, value in unseen.items() if value}


def _own(meta: Json | None) -> Json:
    return {key: value for key, value in (meta or {}).items() if not _RESERVED.match(key)}


def _app_uri(definition: ToolDefinition) -> str | None:
    match (definition.metadata or {}).get("meta"):
        case {"ui": {"resourceUri": str(uri)}} | {"ui/resourceUri": str(uri)}:
            return uri
    return None
