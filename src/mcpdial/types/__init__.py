"""Typed values, with snake_case fields. `to_dict()` gives the wire form back with nothing lost."""

# ruff: noqa: F403, F405

from ._value import Value
from .content import *
from .events import *
from .inputs import *
from .results import *
from .server import *

__all__ = [
    "Annotations",
    "AudioContent",
    "CallToolResult",
    "Capability",
    "CompleteResult",
    "Completion",
    "Content",
    "CreateMessageParams",
    "CreateMessageResult",
    "DiscoverResult",
    "ElicitParams",
    "ElicitResult",
    "EmbeddedResource",
    "Event",
    "GetPromptResult",
    "Icon",
    "ImageContent",
    "Implementation",
    "InputKind",
    "InputParams",
    "LogLevel",
    "LogMessage",
    "Notification",
    "OutputValidationError",
    "PendingInput",
    "Progress",
    "Prompt",
    "PromptArgument",
    "PromptMessage",
    "ReadResourceResult",
    "Resource",
    "ResourceContents",
    "ResourceLink",
    "ResourceTemplate",
    "Result",
    "Root",
    "SamplingContent",
    "SamplingMessage",
    "ServerCapabilities",
    "SubscriptionFilter",
    "Task",
    "TextContent",
    "Tool",
    "ToolAnnotations",
    "ToolError",
    "ToolResultContent",
    "ToolUseContent",
    "UnknownContent",
    "Value",
    "WireMessage",
]
