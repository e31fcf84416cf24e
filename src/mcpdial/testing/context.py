"""What a function of the test server can do besides returning."""

from collections.abc import Awaitable, Callable
from typing import Any

from .._wire import methods, names
from .._wire.codec import Json
from .._wire.envelope import notification
from ..errors import ServerError
from ..types import CreateMessageResult, ElicitResult, LogLevel, Root


class Context:
    """Given to a parameter that is annotated with it.

    On the stateless wire a request for input ends the round, and the function runs again from its start
    once the answer has come. So ask before doing anything that must happen only once.
    """

    def __init__(
        self,
        meta: Json,
        client_capabilities: Json,
        log_level: str | None,
        emit: Callable[[Json], None],
        ask: Callable[[str, Json], Awaitable[Json]],
    ) -> None:
        self.meta = meta
        self.client_capabilities = client_capabilities
        self._log_level = log_level
        self._emit = emit
        self._ask = ask

    def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        if (token := self.meta.get("progressToken")) is not None:
            params = {"progressToken": token, "progress": progress, "total": total, "message": message}
            self._emit(notification(methods.PROGRESS.name, {k: v for k, v in params.items() if v is not None}))

    def log(self, level: LogLevel, data: Any) -> None:
        order = list(names.LOG_LEVELS)
        if self._log_level is not None and order.index(level) >= order.index(self._log_level):
            self._emit(notification(methods.LOG.name, {"level": level, "data": data}))

    async def ask(self, method: str, params: Json) -> Json:
        """Any request for input, in its wire form."""
        kind = str(methods.INPUTS[method].capability)
        if kind not in self.client_capabilities:
            data: Json = {"requiredCapabilities": {kind: {}}}
            raise ServerError(names.MISSING_CLIENT_CAPABILITY, f"This needs the {kind} capability", data)
        return await self._ask(method, params)

    async def elicit(self, message: str, properties: Json | None = None) -> ElicitResult:
        """Ask the user to fill in a form, given as the JSON Schema of each field."""
        params = {"message": message, "requestedSchema": {"type": "object", "properties": properties or {}}}
        return ElicitResult.from_dict(await self.ask(methods.ELICIT.name, params))

    async def sample(self, text: str, max_tokens: int = 100) -> CreateMessageResult:
        params = {"messages": [{"role": "user", "content": {"type": "text", "text": text}}], "maxTokens": max_tokens}
        return CreateMessageResult.from_dict(await self.ask(methods.SAMPLE.name, params))

    async def roots(self) -> list[Root]:
        return [Root.from_dict(root) for root in (await self.ask(methods.LIST_ROOTS.name, {}))["roots"]]
