"""Turns plain typed functions into tools, resources and prompts."""

import asyncio
import base64
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, get_type_hints

import msgspec

from .._wire import names
from .._wire.codec import Json, encode, plain
from .._wire.templates import UriTemplate
from ..errors import ServerError
from ..types import CallToolResult, GetPromptResult, PromptMessage, Value
from .context import Context


class Function:
    """A registered function, and its definition."""

    def __init__(self, function: Callable[..., Any], name: str | None, extra: Json) -> None:
        self._function = function
        self.hints = hints = get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters.values()
        self._context_names = [each.name for each in parameters if hints.get(each.name) is Context]
        columns: list[Any] = [
            (each.name, hints.get(each.name, Any), *([] if each.default is each.empty else [each.default]))
            for each in parameters
            if each.name not in self._context_names
        ]
        self.arguments = msgspec.defstruct("Arguments", columns, kw_only=True, forbid_unknown_fields=True)
        description = inspect.getdoc(function)
        self.definition: Json = {"name": name or function.__name__}
        self.definition |= ({"description": description} if description else {}) | plain(extra)

    async def run(self, arguments: Any, context: Context, *, from_text: bool = False) -> Any:
        try:
            typed = msgspec.convert(arguments, self.arguments, strict=not from_text)
        except msgspec.ValidationError as error:
            raise BadArgumentsError(f"Invalid arguments: {error}") from None
        named = msgspec.structs.asdict(typed) | dict.fromkeys(self._context_names, context)
        if inspect.iscoroutinefunction(self._function):
            return await self._function(**named)
        # A daemon thread: a function that sleeps must stall neither the loop nor the server's exit.
        outcome: Future[Any] = Future()

        def work() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(self._function(**named))
                except Exception as error:
                    outcome.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return await asyncio.wrap_future(outcome)


class BadArgumentsError(ServerError):
    """The arguments do not fit the function."""

    def __init__(self, message: str) -> None:
        super().__init__(names.INVALID_PARAMS, message)


def _schema(kind: Any) -> Json:
    """With a named root written out, since `type` must stand at the top."""
    schema = msgspec.json.schema(kind)
    if "$ref" not in schema:
        return schema
    parts, reference = schema["$defs"], schema["$ref"]
    name = reference.rpartition("/")[2]
    root = parts[name] if f'"{reference}"'.encode() in encode(parts) else parts.pop(name)
    return {key: value for key, value in root.items() if key != "title"} | ({"$defs": parts} if parts else {})


def _text(value: Any) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def _block(value: Any) -> Json:
    return value.to_dict() if isinstance(value, Value) else {"type": "text", "text": _text(value)}


class ToolFunction(Function):
    """Offered as a tool."""

    def __init__(self, function: Callable[..., Any], name: str | None, extra: Json) -> None:
        super().__init__(function, name, extra)
        self.definition.setdefault("inputSchema", _schema(self.arguments))
        try:
            returned = _schema(self.hints.get("return", Any))
        except TypeError:  # content blocks and results are not data
            return
        if returned.get("type") == "object":
            self.definition.setdefault("outputSchema", returned)

    async def call(self, arguments: Any, context: Context) -> Json:
        try:
            value = await self.run(arguments, context)
        except Exception as error:
            if type(error) is ServerError:
                raise
            text = error.message if isinstance(error, BadArgumentsError) else str(error) or type(error).__name__
            return {"content": [_block(text)], "isError": True}
        if isinstance(value, CallToolResult):
            return value.to_dict()
        if isinstance(value, list) and value and all(isinstance(each, Value) for each in value):
            return {"content": [_block(each) for each in value]}
        result: Json = {"content": [] if value is None else [_block(value)]}
        if not isinstance(value, Value) and isinstance(data := plain(value), dict):
            result["structuredContent"] = data
        return result


class ResourceFunction(Function):
    """Offered as a resource or a template."""

    def __init__(self, function: Callable[..., Any], uri: str, name: str | None, extra: Json) -> None:
        super().__init__(function, name, extra)
        self.is_template = "{" in uri
        self.definition["uriTemplate" if self.is_template else "uri"] = uri
        self.match = UriTemplate(uri).match

    async def read(self, uri: str, context: Context) -> Json:
        value = await self.run(self.match(uri), context, from_text=True)
        body = {"blob": base64.b64encode(value).decode()} if isinstance(value, bytes) else {"text": _text(value)}
        kind = {"mimeType": self.definition["mimeType"]} if "mimeType" in self.definition else {}
        return {"contents": [{"uri": uri, **kind, **body}]}


class PromptFunction(Function):
    """Offered as a prompt."""

    def __init__(self, function: Callable[..., Any], name: str | None, extra: Json) -> None:
        super().__init__(function, name, extra)
        fields = msgspec.structs.fields(self.arguments)
        self.definition.setdefault("arguments", [{"name": each.name, "required": each.required} for each in fields])

    async def get(self, arguments: Any, context: Context) -> Json:
        value = await self.run(arguments, context, from_text=True)
        if isinstance(value, GetPromptResult):
            return value.to_dict()
        messages = [
            each.to_dict() if isinstance(each, PromptMessage) else {"role": "user", "content": _block(each)}
            for each in (value if isinstance(value, list) else [value])
        ]
        return {"messages": messages}
