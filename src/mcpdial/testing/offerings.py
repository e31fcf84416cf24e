"""What the test server offers, and the methods that are the same in both eras."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

import msgspec

from .._wire import methods, names, versions
from .._wire.codec import Json
from ..errors import ConfigError, ServerError
from .context import Context
from .functions import Function, PromptFunction, ResourceFunction, ToolFunction

F = TypeVar("F", bound=Callable[..., Any])

CAPABILITIES: Json = {
    "tools": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "prompts": {"listChanged": True},
    "completions": {},
    "logging": {},
}


class Offerings:
    """The registered functions, the settings and the record of a test server."""

    def __init__(
        self,
        name: str = "test",
        version: str = "1.0",
        *,
        versions: Iterable[str] = versions.SUPPORTED,
        instructions: str | None = None,
        page_size: int = 1000,
        ttl_ms: int = 0,
        records: bool = True,
    ) -> None:
        self.info = {"name": name, "version": version}
        self.versions = [versions] if isinstance(versions, str) else sorted(versions, reverse=True)
        self.instructions = instructions
        self.page_size = page_size
        self.ttl_ms = ttl_ms
        self.records = records
        self.received: list[Any] = []
        self.received_headers: list[dict[str, str]] = []
        self.tools: dict[str, ToolFunction] = {}
        self.resources: dict[str, ResourceFunction] = {}
        self.prompts: dict[str, PromptFunction] = {}
        self.listeners: set[Callable[[str, Json], None]] = set()

    @overload
    def tool(self, function: F, /, *, name: str | None = None, **members: Any) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, **members: Any) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, **members: Any) -> Any:
        """Offer a function as a tool. `members` go into its definition under their wire names."""
        if function is None:
            return lambda function: self.tool(function, name=name, **members)
        tool = ToolFunction(function, name, members)
        self.tools[tool.definition["name"]] = tool
        self.changed("tools")
        return function

    @overload
    def prompt(self, function: F, /, *, name: str | None = None, **members: Any) -> F: ...
    @overload
    def prompt(self, /, *, name: str | None = None, **members: Any) -> Callable[[F], F]: ...
    def prompt(self, function: Any = None, /, *, name: str | None = None, **members: Any) -> Any:
        """Offer a function as a prompt. An argument typed as a Literal gets completions."""
        if function is None:
            return lambda function: self.prompt(function, name=name, **members)
        prompt = PromptFunction(function, name, members)
        self.prompts[prompt.definition["name"]] = prompt
        self.changed("prompts")
        return function

    def resource(self, uri: str, *, name: str | None = None, **members: Any) -> Callable[[F], F]:
        """Offer a function as a resource, or as a template if the URI has `{parameters}`."""

        def register(function: F) -> F:
            self.resources[uri] = ResourceFunction(function, uri, name, members)
            self.changed("resources")
            return function

        return register

    def changed(self, kind: str) -> None:
        """Tell subscribers that the list of "tools", "resources" or "prompts" has changed. From any thread."""
        if kind not in ("tools", "resources", "prompts"):
            raise ConfigError(f"{kind!r} is not 'tools', 'resources' or 'prompts'.")
        self._announce(f"notifications/{kind}/list_changed", {})

    def updated(self, uri: str) -> None:
        """Tell subscribers that a resource has changed. From any thread."""
        self._announce(methods.RESOURCE_UPDATED.name, {"uri": uri})

    def _announce(self, method: str, params: Json) -> None:
        for listener in list(self.listeners):
            listener(method, params)

    async def answer(self, method: str, params: Json, context: Context) -> Json:
        resources = list(self.resources.values())
        match method:
            case methods.LIST_TOOLS.name:
                return self._page("tools", self.tools.values(), params)
            case methods.LIST_PROMPTS.name:
                return self._page("prompts", self.prompts.values(), params)
            case methods.LIST_RESOURCES.name:
                return self._page("resources", (each for each in resources if not each.is_template), params)
            case methods.LIST_TEMPLATES.name:
                return self._page("resourceTemplates", (each for each in resources if each.is_template), params)
            case methods.CALL_TOOL.name:
                tool = _named(self.tools, "tool", params.get("name"))
                return await tool.call(params.get("arguments") or {}, context)
            case methods.GET_PROMPT.name:
                prompt = _named(self.prompts, "prompt", params.get("name"))
                return await prompt.get(params.get("arguments") or {}, context)
            case methods.READ_RESOURCE.name:
                uri = str(params.get("uri"))
                for resource in sorted(resources, key=lambda each: each.is_template):
                    if resource.match(uri) is not None:
                        return await resource.read(uri, context)
                code = (
                    names.INVALID_PARAMS if names.PROTOCOL_VERSION in context.meta else names.LEGACY_RESOURCE_NOT_FOUND
                )
                raise ServerError(code, f"Unknown resource: {uri}", {"uri": uri})
            case methods.COMPLETE.name:
                return self._complete(params)
        raise ServerError(names.METHOD_NOT_FOUND, f"Method not found: {method}")

    def _page(self, member: str, functions: Iterable[Function], params: Json) -> Json:
        cursor = params.get("cursor", "0")
        if not (isinstance(cursor, str) and cursor.isdecimal()):
            raise ServerError(names.INVALID_PARAMS, "Invalid cursor")
        definitions, end = [each.definition for each in functions], int(cursor) + self.page_size
        return {member: definitions[int(cursor) : end]} | ({"nextCursor": str(end)} if end < len(definitions) else {})

    def _complete(self, params: Json) -> Json:
        match params:
            case {"ref": dict(ref), "argument": {"name": str(name), "value": str(start)}}:
                function: Function = (
                    _named(self.prompts, "prompt", ref.get("name"))
                    if ref.get("type") == "ref/prompt"
                    else _named(self.resources, "resource", ref.get("uri"))
                )
            case _:
                raise ServerError(names.INVALID_PARAMS, "ref and argument are required")
        kind = msgspec.inspect.type_info(function.hints.get(name, Any))
        choices = kind.values if isinstance(kind, msgspec.inspect.LiteralType) else ()
        values = [str(choice) for choice in choices if str(choice).startswith(start)]
        return {"completion": {"values": values[:100], "total": len(values), "hasMore": len(values) > 100}}


N = TypeVar("N", bound=Function)


def _named(functions: dict[str, N], kind: str, name: Any) -> N:
    if not isinstance(name, str) or name not in functions:
        raise ServerError(names.INVALID_PARAMS, f"Unknown {kind}: {name}")
    return functions[name]
