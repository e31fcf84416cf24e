"""Many servers as one. `hub` has the two interfaces, and `engine` finds the server for each operation."""

from .events import AsyncHubSubscription as AsyncHubSubscription
from .events import HubSubscription as HubSubscription
from .hub import AsyncHub as AsyncHub
from .hub import Hub as Hub
from .options import HubOptions as HubOptions
from .options import ServerOptions as ServerOptions
from .users import HubUserOptions as HubUserOptions
from .values import HubEvent as HubEvent
from .values import HubPrompt as HubPrompt
from .values import HubResource as HubResource
from .values import HubResourceTemplate as HubResourceTemplate
from .values import HubSkill as HubSkill
from .values import HubTask as HubTask
from .values import HubTool as HubTool
from .values import ServerStatus as ServerStatus
