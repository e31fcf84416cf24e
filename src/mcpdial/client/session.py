"""One user's dealings with one server: the connection, what is remembered, and the operations."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from .._wire import methods
from .._wire.codec import Json
from ..errors import ConfigError, printable
from ..types import CallToolResult, Event, InputKind, PendingInput, SubscriptionFilter, Task, Tool
from . import inputs
from .call import Call, UserKey
from .connection.connector import Connector
from .connection.eras import Era
from .connection.negotiation import Opening
from .context import ClientContext
from .features.cache import Cache
from .features.catalog import SharedTools, ToolCatalog
from .features.paging import Paginator
from .features.requests import Deferred, Requests
from .features.subscriptions import Feed, Subscriptions
from .features.tasks import Tasks, created_task, id_of
from .features.tools import Tools

MAX_OPEN_TASKS = 1000


class Session:
    """One user's connection and features. Calls `on_idle` when nothing holds it. `allows` filters the tools."""

    def __init__(
        self,
        user: UserKey,
        context: ClientContext,
        cache: Cache,
        shared_tools: SharedTools,
        allows: Callable[[str], bool] | None,
        on_idle: Callable[["Session"], None],
    ) -> None:
        self.user = user
        self.context = context
        self.cache = cache
        self.connector = Connector(context, self)
        self.requests = requests = Requests(context, self.connector, cache)
        self.paginator = Paginator(requests)
        self.catalog = ToolCatalog(requests, self.paginator, shared_tools)
        self.tasks = Tasks(requests)
        self.tools = Tools(requests, self.catalog, self.tasks)
        self.subscriptions = Subscriptions(requests, self._forget)
        self.holds = 0
        self.calls = 0
        """Operations under way."""
        self.used_at: float | None = None
        """When a user's operation last ended."""
        self._allows = allows
        self._on_idle = on_idle
        self._open_tasks: dict[str, None] = {}
        self._task_timer: asyncio.TimerHandle | None = None

    def release(self) -> None:
        self.holds -= 1
        if not (self.holds or self.connector.subscribed):
            self._on_idle(self)

    @property
    def is_busy(self) -> bool:
        """Whether its end would cut something short."""
        has_feeds = not all(feed.is_passive for feed in self.subscriptions.feeds)
        return bool(self.calls or self._task_timer or self.connector.subscribed or has_feeds)

    # What the connector reports.

    def public_opening(self) -> Opening | None:
        return self.cache.public.remembered.get(methods.DISCOVER.name)

    def on_open(self, era: Era) -> None:
        if era.opening is not None:
            self.cache.put(self.cache.read_of(methods.DISCOVER, None, era.opening.call), era.opening)
            if era.server.is_public:
                self.cache.public.remembered[methods.DISCOVER.name] = Opening(era.version, era.server)

    def on_end(self) -> None:
        self._release_tasks()
        self.subscriptions.interrupt()
        if not self.context.closing.is_set():
            self._forget()

    def on_change(self, method: str, params: Json) -> None:
        self.cache.on_change(method, params)
        if method == methods.TOOLS_CHANGED.name:
            self.catalog.forget()
        self.subscriptions.on_change(method, params)

    def on_gap(self) -> None:
        """The server may have restarted with its sessions' ids and without their subscriptions."""
        self._forget()
        self.subscriptions.interrupt()
        self.connector.restore_session()

    def on_stream_refused(self) -> None:
        self.subscriptions.interrupt()

    def _forget(self) -> None:
        """Whatever was remembered may have changed unseen."""
        self.cache.on_missed()
        self.catalog.forget()

    # Operations.

    async def list_tools(self, call: Call) -> list[Tool]:
        tools: list[Tool] = (await self.catalog.list_tools(call)).items
        return tools if self._allows is None else [tool for tool in tools if self._allows(tool.name)]

    def call_tool(self, params: Json, call: Call, into: Any = None) -> Awaitable[Any]:
        if self._allows is not None:
            self.check_allowed(methods.CALL_TOOL.name, params)
        return self.tools.call(params, call) if into is None else self._call_into(params, call, into)

    async def _call_into(self, params: Json, call: Call, into: Any) -> Any:
        return await self.tools.convert(params["name"], await self.tools.call(params, call), into, call)

    def check_allowed(self, method_name: str, params: Json | None) -> None:
        tool = params.get("name") if params and method_name == methods.CALL_TOOL.name else None
        if self._allows is not None and isinstance(tool, str) and not self._allows(tool):
            shown = printable(tool, 200)
            raise ConfigError(f"{self.context.name}: the tool {shown!r} is not allowed, so it was not called.")

    async def request(self, name: str, params: Json | None, call: Call) -> Any:
        self.check_allowed(name, params)
        result = await self.requests.result(methods.unguarded(name), params, call)
        if (created := created_task({}, result)) is None:
            return result
        return await self.tasks.wait_or_cancel(self.requests.typed(methods.CALL_TOOL, created, Task), call)

    async def listen(self, wanted: SubscriptionFilter, call: Call, on_event: Callable[[Event], None]) -> Feed:
        """A feed that is starting. The user is not idle until it ends."""
        await self.connector.ready(call)
        feed = Feed(self.subscriptions, wanted, call, on_event)
        self.holds += 1
        feed.runner.add_done_callback(lambda _: self.release())
        return feed

    async def subscribe(self, uri: str, call: Call) -> None:
        await self.requests.result(methods.SUBSCRIBE, {"uri": uri}, call)
        self.connector.subscribed.setdefault(uri, {})[call.user_key] = call.caller.settings

    async def unsubscribe(self, uri: str, call: Call) -> None:
        """The server's subscription stays while another user or a feed needs it."""
        subscribers = self.connector.subscribed.get(uri, {})
        subscribers.pop(call.user_key, None)
        if not subscribers:
            self.connector.subscribed.pop(uri, None)
            if uri not in self.subscriptions.holders:
                await self.requests.result(methods.UNSUBSCRIBE, {"uri": uri}, call)

    # Tasks. One that has not been collected holds the session, whose end would be the task's too.

    async def start_task(self, params: Json, call: Call) -> Task | CallToolResult:
        self.check_allowed(methods.CALL_TOOL.name, params)
        outcome: Task | CallToolResult = await self.tools.call(params, call, waits=False)
        era = self.connector.era
        if isinstance(outcome, Task) and era and era.holds_tasks:
            if self._task_timer is None:
                self.holds += 1
            else:
                self._task_timer.cancel()
            self._task_timer = self.context.loop.call_later(min(call.max_time, 1e9), self._release_tasks)
            if len(self._open_tasks) < MAX_OPEN_TASKS:
                self._open_tasks[outcome.task_id] = None
        return outcome

    async def task_result(self, task: Task | str, call: Call) -> CallToolResult:
        result = await self.tools.result_of(task, call)
        self.on_task_end(task)
        return result

    async def cancel_task(self, task: Task | str, call: Call) -> None:
        await self.requests.result(methods.CANCEL_TASK, {"taskId": id_of(task)}, call)
        self.on_task_end(task)

    def on_task_end(self, task: Task | str) -> None:
        self._open_tasks.pop(id_of(task), None)
        if not self._open_tasks:
            self._release_tasks()

    def _release_tasks(self) -> None:
        if self._task_timer is not None:
            self._task_timer.cancel()
            self._task_timer, self._open_tasks = None, {}
            self.release()

    # Input that the caller answers later.

    async def call_deferring(self, name: str, params: Json, defer: list[InputKind], call: Call) -> Any:
        """A result, or the input that is pending if it is of the deferred kinds."""
        self.check_allowed(name, params)
        kinds = [each.capability for each in methods.INPUTS.values()]
        if name not in methods.RESUMABLE or not defer or any(kind not in kinds for kind in defer):
            raise ConfigError(f"defer must name some of {kinds}, for one of {list(methods.RESUMABLE)}.")
        (await self.connector.ready(call)).check_deferring()
        call.defer = tuple(defer)
        method = methods.RESUMABLE[name]
        try:
            if method is methods.CALL_TOOL:
                return await self.tools.call(params, call)
            return await self.requests.value(method, params, call)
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
        return await self.call_deferring(pending.method, params, pending.defer, call)
