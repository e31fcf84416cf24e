"""Puts the engine's parts together for one connected client."""

from typing import Any

from .._bridge import Home
from .._wire import methods, names
from .._wire.codec import Json, plain
from .._wire.methods import Method
from ..errors import ConfigError, ProtocolError
from ..transports import Target
from ..types import (
    CallToolResult,
    DiscoverResult,
    GetPromptResult,
    InputKind,
    PendingInput,
    ReadResourceResult,
    Task,
    Value,
)
from ..types.inputs import INPUTS
from . import inputs
from .cache import Cache, key_of
from .catalog import Catalog
from .eras import Era
from .link import Link
from .options import Call, Settings
from .paging import Pager
from .requests import Deferred, Requests
from .scope import Scope
from .subscriptions import Subscriptions
from .tasks import Tasks, created_task
from .tools import Tools

_RESUMABLE: dict[str, tuple[Method, type[Value]]] = {
    methods.CALL_TOOL.name: (methods.CALL_TOOL, CallToolResult),
    methods.READ_RESOURCE.name: (methods.READ_RESOURCE, ReadResourceResult),
    methods.GET_PROMPT.name: (methods.GET_PROMPT, GetPromptResult),
}


class Session:
    def __init__(self, target: Target, settings: Settings, home: Home) -> None:
        self.scope = scope = Scope(target, settings, home)
        self.link = link = Link(scope, self, home)
        self.cache = Cache(settings.cache_size)
        self.requests = requests = Requests(scope, link, self.cache)
        self.pager = Pager(scope, requests, self.cache)
        self.catalog = Catalog(scope, link, self.pager)
        self.tasks = Tasks(scope, link, requests)
        self.tools = Tools(scope, link, requests, self.catalog, self.tasks)
        self.subscriptions = Subscriptions(scope, link, requests, self.cache, self.on_end)

    def on_open(self, era: Era) -> None:
        if era.opening is not None:
            self.cache.put(key_of(methods.DISCOVER, None, era.opening.call), era.opening)

    def on_end(self) -> None:
        """Whatever was remembered may have changed unseen."""
        self.cache.drop()
        self.catalog.forget()

    def on_change(self, method: str, params: Json) -> None:
        self.cache.on_change(method, params)
        if method == names.TOOLS_CHANGED:
            self.catalog.forget()
        self.subscriptions.on_change(method, params)

    def on_gap(self) -> None:
        self.on_end()
        self.subscriptions.on_gap()

    async def discover(self, call: Call) -> DiscoverResult:
        era = await self.link.ready(call)
        if era.opening is None:  # a legacy server says it once, in the handshake
            return DiscoverResult.from_dict(plain(era.server))
        return era.learn(await self.requests.result(methods.DISCOVER, None, call))

    async def request(self, name: str, params: Json | None, call: Call) -> Any:
        result = await self.requests.result(methods.unguarded(name), params, call)
        if (created := created_task({}, result)) is None:
            return result
        return await self.tasks.see_through(self.requests.typed(Task, methods.CALL_TOOL, created), call)

    async def deferring(self, name: str, params: Json, defer: list[InputKind], call: Call) -> Any:
        """A result, or the input that is pending if it is of the deferred kinds."""
        kinds = [kind for kind, _ in INPUTS.values()]
        if name not in _RESUMABLE or not defer or any(kind not in kinds for kind in defer):
            raise ConfigError(f"defer must name some of {kinds}, for one of {list(_RESUMABLE)}.")
        era = await self.link.ready(call)
        if era.takes_requests:
            raise ProtocolError(
                f"{self.scope.name}: input cannot be deferred in protocol version {era.version}, where the "
                "server waits for it. Use a handler such as on_elicitation instead."
            )
        call.defer = tuple(defer)
        method, kind = _RESUMABLE[name]
        try:
            if method is methods.CALL_TOOL:
                return await self.tools.call(params, call)
            return self.requests.typed(kind, method, await self.requests.result(method, params, call))
        except Deferred as deferred:
            return deferred.pending

    async def resume(self, pending: PendingInput, answers: Json, call: Call) -> Any:
        try:
            asked = pending.requests
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ConfigError(
                "resume() needs a PendingInput as a call gave it. See PendingInput.from_dict()."
            ) from None
        if set(answers) != set(asked):
            raise ConfigError(f"resume() needs an answer for each of {list(asked)}, but got {list(answers)}.")
        given = {key: inputs.wire_answer(asked[key], answer) for key, answer in answers.items()}
        params = pending.params | {"inputResponses": pending.params.get("inputResponses", {}) | given}
        return await self.deferring(pending.method, params, pending.defer, call)
