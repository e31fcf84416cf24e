"""Many servers as one: configuration files, the hub, and tools in the form that a model takes."""

from .base import HubOptions
from .config.approvals import Approvals
from .config.entries import ConfigEntry
from .config.files import ConfigFile, read_config
from .config.places import find_configs
from .config.variables import ConfigInput
from .events import AsyncHubSubscription, HubSubscription
from .hub import AsyncHub, Hub
from .models.toolbox import AsyncToolbox, Toolbox
from .setup import ServerOptions, ServerSetup
from .users import HubUserOptions
from .values import HubEvent, HubPrompt, HubResource, HubResourceTemplate, HubTool, ServerStatus

__all__ = [
    "Approvals",
    "AsyncHub",
    "AsyncHubSubscription",
    "AsyncToolbox",
    "ConfigEntry",
    "ConfigFile",
    "ConfigInput",
    "Hub",
    "HubEvent",
    "HubOptions",
    "HubPrompt",
    "HubResource",
    "HubResourceTemplate",
    "HubSubscription",
    "HubTool",
    "HubUserOptions",
    "ServerOptions",
    "ServerSetup",
    "ServerStatus",
    "Toolbox",
    "find_configs",
    "read_config",
]
