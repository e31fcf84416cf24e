"""Many servers as one. `hub` has the two interfaces, and `engine` finds the server for each operation."""

from .base import HubOptions
from .events import AsyncHubSubscription, HubSubscription
from .hub import AsyncHub, Hub
from .setup import ServerOptions
from .users import HubUserOptions
from .values import HubEvent, HubPrompt, HubResource, HubResourceTemplate, HubTool, ServerStatus

__all__ = [
    "AsyncHub",
    "AsyncHubSubscription",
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
    "ServerStatus",
]
