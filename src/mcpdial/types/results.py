"""What the operations return."""

from contextlib import suppress
from typing import Any, Literal, Self

from .._wire.codec import Json
from .._wire.envelope import meta_of
from .._wire.names import SERVER_INFO
from ..errors import McpError, ProtocolError, printable
from ._value import Value, member
from .content import Content, ResourceContents, Role
from .server import Implementation, ServerCapabilities


class Result(Value):
    """What every result has."""

    meta: Json | None = None


class _Cacheable(Result):
    """A result that says for how long, and for whom, it may be kept."""

    ttl_ms: int | float = 0
    cache_scope: Literal["public", "private"] = "private"


class DiscoverResult(_Cacheable):
    """A server's account of itself."""

    supported_versions: list[str]
    capabilities: ServerCapabilities
    instructions: str | None = None

    @property
    def server_info(self) -> Implementation | None:
        for info in (meta_of(self._wire).get(SERVER_INFO), self._wire.get("serverInfo")):
            with suppress(ValueError):
                return Implementation.from_dict(info)
        return None


class CallToolResult(Result):
    """A failed tool is a result too, because a model needs to read it."""

    __slots__ = ("_quote",)  # the client's way to quote a server, which masks its secrets

    content: list[Content] = member(default=[], tolerant=True)
    structured_content: Any = None
    is_error: bool = False

    @property
    def text(self) -> str:
        """The text blocks, joined with line feeds."""
        # Read from the wire form, which is quicker than making a value of each block.
        blocks = (self.to_dict() if self.__dict__ else self._wire).get("content") or ()
        texts = [each.get("text") for each in blocks if isinstance(each, dict) and each.get("type") == "text"]
        return "\n".join([text for text in texts if type(text) is str])

    def raise_for_error(self) -> Self:
        """Raise `ToolError` if the tool failed. Otherwise return this result."""
        if self.is_error:
            reason = getattr(self, "_quote", printable)(self.text)
            raise ToolError(f"The tool failed: {reason or 'it gave no reason'}", self)
        return self


class OutputValidationError(ProtocolError):
    """A tool's structured result is not what was promised. `result` is None if the call was never sent."""

    def __init__(self, text: str, result: CallToolResult | None = None) -> None:
        super().__init__(text)
        self.result = result


class ToolError(McpError):
    """A tool reported failure, and the caller asked for that to be raised."""

    def __init__(self, text: str, result: CallToolResult) -> None:
        super().__init__(text)
        self.result = result


class ReadResourceResult(_Cacheable):
    """The parts of a resource."""

    contents: list[ResourceContents] = member(default=[], tolerant=True)

    @property
    def text(self) -> str:
        """The text parts, joined with line feeds."""
        return "\n".join(part.text for part in self.contents if part.text is not None)


class PromptMessage(Value):
    """One turn of a prompt."""

    role: Role
    content: Content = member(tolerant=True)


class GetPromptResult(Result):
    """A prompt with its arguments filled in."""

    description: str | None = None
    messages: list[PromptMessage] = member(default=[], tolerant=True)


class Completion(Value):
    """Suggested values, of `total` in all."""

    values: list[str] = member(default=[])
    total: int | None = None
    has_more: bool = False


class CompleteResult(Result):
    """Suggestions for an argument."""

    completion: Completion

    @property
    def values(self) -> list[str]:
        return self.completion.values


class Task(Result):
    """A tool call that the server carries on with in the background."""

    task_id: str
    status: Literal["working", "input_required", "completed", "failed", "cancelled"]
    status_message: str | None = None
    created_at: str | None = None
    last_updated_at: str | None = None
    tool: str | None = member(default=None, key="mcpdial/tool")
    """Set by `start_task()`, so that `task_result()` knows which schema to check."""
