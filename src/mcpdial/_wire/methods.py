"""The table of methods. Each row has all that the rest of the code needs to know about one."""

from msgspec import Struct
from msgspec.structs import replace


class Method(Struct, frozen=True):
    """A request or a notification. Types are given by their names in `mcpdial.types`, which imports this."""

    name: str
    capability: str | None = None
    """What the receiver must have declared, as a dotted path into its capabilities."""
    type: str = ""
    """Of the result, of a list's items, or of the parameters of a request for input."""
    from_server: bool = False
    is_notification: bool = False
    instead: str | None = None
    """Set on legacy-only methods: what to use on the stateless wire."""
    repeatable: bool = False
    """Sending it twice does no harm."""
    cacheable: bool = False
    interactive: bool = False
    """The server may report progress or ask for input while it works on this."""
    needs_result: bool = True
    named_by: str | None = None
    """The parameter that the Mcp-Name header mirrors."""
    span_attribute: str | None = None
    """The OpenTelemetry attribute that has that parameter."""
    items: str = ""
    """The member of a page that has a list's items."""
    item_key: str = ""
    """The member that tells those apart."""
    filter_key: str = ""
    """The member of a subscription's filter that asks for this notification."""
    outdates: tuple["Method", ...] = ()


def _list(name: str, capability: str, type: str, items: str, item_key: str, *, cacheable: bool = True) -> Method:
    return Method(name, capability, type, repeatable=True, cacheable=cacheable, items=items, item_key=item_key)


def _command(
    name: str, capability: str | None = None, instead: str | None = None, named_by: str | None = None
) -> Method:
    return Method(name, capability, instead=instead, repeatable=True, needs_result=False, named_by=named_by)


def notification(name: str, instead: str | None = None) -> Method:
    return Method(name, is_notification=True, instead=instead, needs_result=False)


def _event(name: str, filter_key: str = "", *outdates: Method) -> Method:
    return Method(name, from_server=True, is_notification=True, filter_key=filter_key, outdates=outdates)


# fmt: off
INITIALIZE = Method("initialize")
DISCOVER = Method("server/discover", repeatable=True, cacheable=True)
LIST_TOOLS = _list("tools/list", "tools", "Tool", "tools", "name")
LIST_RESOURCES = _list("resources/list", "resources", "Resource", "resources", "uri")
LIST_TEMPLATES = _list("resources/templates/list", "resources", "ResourceTemplate", "resourceTemplates", "uriTemplate")
LIST_PROMPTS = _list("prompts/list", "prompts", "Prompt", "prompts", "name")
CALL_TOOL = Method("tools/call", "tools", "CallToolResult",
                   interactive=True, named_by="name", span_attribute="gen_ai.tool.name")
READ_RESOURCE = Method("resources/read", "resources", "ReadResourceResult",
                       repeatable=True, cacheable=True, interactive=True, named_by="uri")
GET_PROMPT = Method("prompts/get", "prompts", "GetPromptResult",
                    repeatable=True, interactive=True, named_by="name", span_attribute="gen_ai.prompt.name")
COMPLETE = Method("completion/complete", "completions", "CompleteResult", repeatable=True)
LISTEN = _command("subscriptions/listen")
# fmt: on

GET_TASK = Method("tasks/get", type="Task", repeatable=True, named_by="taskId")
TASK_RESULT = Method("tasks/result", repeatable=True, interactive=True)
UPDATE_TASK = _command("tasks/update", named_by="taskId")
CANCEL_TASK = _command("tasks/cancel", named_by="taskId")

_SKILLS = "extensions.io.modelcontextprotocol/skills"
LIST_SKILLS = _list("skills/list", _SKILLS, "Skill", "skills", "uri")
GET_SKILL = Method("skills/get", _SKILLS, "Skill", repeatable=True, cacheable=True)
READ_DIRECTORY = _list(
    "resources/directory/read", f"{_SKILLS}.directoryRead", "Resource", "resources", "uri", cacheable=False
)

PING = _command("ping", instead="discover(fresh=True)")
SET_LEVEL = _command("logging/setLevel", "logging", "the client's log_level option")
SUBSCRIBE = _command("resources/subscribe", "resources.subscribe", "listen(resources=[uri])")
UNSUBSCRIBE = _command("resources/unsubscribe", "resources.subscribe", "listen(), and leave its block")

INITIALIZED = notification("notifications/initialized")
CANCELLED = notification("notifications/cancelled")
PROGRESS = notification("notifications/progress", "the handler's return value alone")
ROOTS_CHANGED = notification("notifications/roots/list_changed", "a function for roots, which is asked each time")

ELICIT = Method("elicitation/create", "elicitation", "ElicitParams", from_server=True)
SAMPLE = Method("sampling/createMessage", "sampling", "CreateMessageParams", from_server=True)
LIST_ROOTS = Method("roots/list", "roots", "InputParams", from_server=True)

LOG = _event("notifications/message")
ACKNOWLEDGED = _event("notifications/subscriptions/acknowledged")
RESOURCE_UPDATED = _event("notifications/resources/updated")
TOOLS_CHANGED = _event("notifications/tools/list_changed", "toolsListChanged", LIST_TOOLS)
PROMPTS_CHANGED = _event("notifications/prompts/list_changed", "promptsListChanged", LIST_PROMPTS)
RESOURCES_CHANGED = _event(
    "notifications/resources/list_changed", "resourcesListChanged", LIST_RESOURCES, LIST_TEMPLATES
)

BY_NAME = {row.name: row for row in list(globals().values()) if isinstance(row, Method)}
INPUTS = {name: row for name, row in BY_NAME.items() if row.from_server and not row.is_notification}
LIST_CHANGES = {name: row for name, row in BY_NAME.items() if row.outdates}
RESUMABLE = {name: row for name, row in BY_NAME.items() if row.interactive and row.named_by}
# It has no name, and is sent as a notification is: nothing comes back for it.
RESPONSE = notification("a response")


def named(name: str) -> Method:
    return BY_NAME.get(name) or Method(name, interactive=True)


def unguarded(name: str) -> Method:
    """The row for `request()`: no checks and no cache, and repeatable only if the table says so."""
    known = named(name)
    return replace(known, capability=None, is_notification=False, instead=None, cacheable=False, needs_result=False)
