"""What a hub returns: a client's values, each with the name of the server that it came from."""

from typing import Literal, NamedTuple, TypeAlias

from ..errors import McpError
from ..types import Prompt, Resource, ResourceTemplate, Task, Tool
from ..types._value import member
from ..types.skills import Skill

SERVER, OWN_NAME = "mcpdial/server", "mcpdial/ownName"

State: TypeAlias = Literal["idle", "connecting", "ready", "failed", "misconfigured", "disabled", "closed"]


class HubTool(Tool):
    """`name` is what the hub calls the tool, and `own_name` is what its server does."""

    server: str = member(key=SERVER)
    own_name: str = member(key=OWN_NAME)


class HubPrompt(Prompt):
    """`name` is what the hub calls the prompt, and `own_name` is what its server does."""

    server: str = member(key=SERVER)
    own_name: str = member(key=OWN_NAME)


class HubResource(Resource):
    """`server` is the one that lists it."""

    server: str = member(key=SERVER)


class HubResourceTemplate(ResourceTemplate):
    """`server` is the one that lists it."""

    server: str = member(key=SERVER)


class HubSkill(Skill):
    """`server` is the one that lists it, and `hub[skill.server]` reads it."""

    server: str = member(key=SERVER)


class HubTask(Task):
    """`server` is the one that runs it."""

    server: str = member(key=SERVER)


class HubEvent(NamedTuple):
    """A change on one server. One that is `missed` stands for any number of that server's events."""

    server: str
    method: str
    uri: str | None = None
    missed: bool = False


class ServerStatus(NamedTuple):
    """How one server is. `error` says why it is not ready, and `tools` counts those that are on offer."""

    state: State
    error: McpError | None = None
    protocol_version: str | None = None
    tools: int = 0
