"""Tools in front of a model. `tools` decides what it sees and may do, and `toolbox` puts that in a provider's form."""

from .calls import CallProgress, ToolCall
from .toolbox import AsyncToolbox, Toolbox
from .tools import ModelTools, ToolOptions

__all__ = ["AsyncToolbox", "CallProgress", "ModelTools", "ToolCall", "ToolOptions", "Toolbox"]
