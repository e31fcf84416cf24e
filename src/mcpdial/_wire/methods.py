"""The table of methods that a client sends, and what the rest of the code needs to know about each."""

from msgspec import Struct


class Method(Struct, frozen=True):
    name: str
    capability: str | None = None
    """What the server must have declared, as a dotted path into its capabilities."""
    repeatable: bool = False
    """Sending it twice does no harm."""
    cacheable: bool = False
    interactive: bool = False
    """The server may report progress or ask for input while it works on this."""
    needs_result: bool = True
    instead: str | None = None
    """Set on legacy-only methods: what to use on the stateless wire."""
    is_notification: bool = False


def _read(name: str, capability: str | None, *, interactive: bool = False) -> Method:
    return Method(name, capability, repeatable=True, cacheable=True, interactive=interactive)


def _command(name: str, capability: str | None = None, *, instead: str | None = None) -> Method:
    return Method(name, capability, repeatable=True, needs_result=False, instead=instead)


def notification(name: str, *, instead: str | None = None) -> Method:
    return Method(name, needs_result=False, instead=instead, is_notification=True)


INITIALIZE = Method("initialize")
DISCOVER = _read("server/discover", None)
LIST_TOOLS = _read("tools/list", "tools")
LIST_RESOURCES = _read("resources/list", "resources")
LIST_TEMPLATES = _read("resources/templates/list", "resources")
LIST_PROMPTS = _read("prompts/list", "prompts")
READ_RESOURCE = _read("resources/read", "resources", interactive=True)
CALL_TOOL = Method("tools/call", "tools", interactive=True)
GET_PROMPT = Method("prompts/get", "prompts", repeatable=True, interactive=True)
COMPLETE = Method("completion/complete", "completions", repeatable=True)
LISTEN = Method("subscriptions/listen", repeatable=True, needs_result=False)

GET_TASK = Method("tasks/get", repeatable=True)
TASK_RESULT = Method("tasks/result", repeatable=True, interactive=True)
UPDATE_TASK = _command("tasks/update")
CANCEL_TASK = _command("tasks/cancel")

PING = _command("ping", instead="discover(fresh=True)")
SET_LEVEL = _command("logging/setLevel", "logging", instead="the client's log_level option")
SUBSCRIBE = _command("resources/subscribe", "resources.subscribe", instead="listen(resources=[uri])")
UNSUBSCRIBE = _command("resources/unsubscribe", "resources.subscribe", instead="listen(), and leave its block")

INITIALIZED = notification("notifications/initialized")
CANCELLED = notification("notifications/cancelled")
PROGRESS = notification("notifications/progress", instead="the handler's return value alone")
ROOTS_CHANGED = notification(
    "notifications/roots/list_changed", instead="a function for roots, which is asked each time"
)

_BY_NAME = {row.name: row for row in list(globals().values()) if isinstance(row, Method)}


def named(name: str) -> Method:
    return _BY_NAME.get(name) or Method(name, interactive=True)


def unguarded(name: str) -> Method:
    """The row for `request()`: no checks and no cache, and repeatable only if the table says so."""
    known = named(name)
    return Method(name, repeatable=known.repeatable, interactive=known.interactive, needs_result=False)
