"""Many servers as one. `hub` has the two interfaces, and `engine` finds the server for each operation."""

from .base import HubOptions as HubOptions
from .base import ServerOptions as ServerOptions
from .events import AsyncHubSubscription as AsyncHubSubscription
from .events import HubSubscription as HubSubscription
from .hub import AsyncHub as AsyncHub
from .hub import Hub as Hub
from .users import HubUserOptions as HubUserOptions
from .values import HubEvent as HubEvent
from .values import HubPrompt as HubPrompt
from .values import HubResource as HubResource
from .values import HubResourceTemplate as HubResourceTemplate
from .values import HubTool as HubTool
from .values import ServerStatus as ServerStatus
