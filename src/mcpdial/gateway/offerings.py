"""Answers a gateway's requests: from its own functions if it has the item, and otherwise from an upstream."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from .._wire import headers, methods, names
from .._wire.codec import Json, dump, plain
from .._wire.methods import Method
from ..client.options import CallOptions
from ..errors import ConfigError, McpError, printable
from ..hub import AsyncHub
from ..hub.engine import SEARCH_MAX_AGE
from ..hub.values import OWN_NAME, SERVER
from ..server import Request, ToolFailure, User
from ..server.errors import invalid_params, method_not_found
from ..server.functions.entries import check_mirrors, no_such_resource
from ..server.functions.registry import Registry, is_for_prompt
from ..server.questions import Call
from ..server.request import Handler, wrap
from ..server.services import Lifespan, Offerings, Services, Watch
from ..server.tasks import protocol as tasks
from ..server.users import Access
from ..toolbox import search
from ..transports.targets import checked_headers
from ..types import CallToolResult
from . import translation
from .catalog import ANY, Catalog, UpstreamError
from .events import Events, GatewayWatch
from .forwarding import Forwarding
from .upstreams import EVERYTHING, GatewaySettings, Upstreams
from .uris import Place, Uris

_LISTS = methods.LIST_TOOLS, methods.LIST_PROMPTS, methods.LIST_RESOURCES, methods.LIST_TEMPLATES, methods.LIST_SKILLS
_BY_URI = methods.READ_RESOURCE, methods.GET_SKILL, methods.READ_DIRECTORY


class Running:
    """What a gateway has on one loop."""

    def __init__(self, settings: GatewaySettings, services: Services) -> None:
        self.upstreams, self.events = Upstreams(settings), Events(self._locate)
        self.info: Json | None = None
        """The identity of the server that is passed through, as its owner last saw it."""
        self._services = services
        self._tables: OrderedDict[Any, Uris] = OrderedDict()

    async def catalog(self, user: User | None, options: CallOptions) -> Catalog:
        return Catalog(self.upstreams, await self.upstreams.view(user, self._services), options, self._tables)

    async def _locate(self, user: User | None, uri: str | None) -> tuple[AsyncHub, Place | None]:
        catalog = await self.catalog(user, {})
        if uri is not None and (place := await catalog.place(uri)) is None:
            raise LookupError
        return catalog.hub, None if uri is None else place


class GatewayOfferings(Offerings):
    """`own` has the functions that the author has added."""

    def __init__(self, settings: GatewaySettings, own: Registry, on_start: Callable[[], None]) -> None:
        self._settings, self._own, self._on_start = settings, own, on_start
        self.running: dict[asyncio.AbstractEventLoop, Running] = {}

    def capabilities(self) -> Json:
        return ANY | {"extensions": {names.TASKS_EXTENSION: {}}}

    def scopes(self) -> set[str]:
        return self._own.scopes()

    def access_to(self, uri: str) -> Access:
        return self._own.access_to(uri)

    async def around_tool(self, name: str, handler: Handler, request: Request, services: Services) -> Json:
        return await self._own.around_tool(name, handler, request, services)

    def lifespans(self) -> list[Lifespan]:
        return [*self._own.lifespans(), self._lifespan]

    @asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        try:
            self._on_start()
            yield
        finally:
            if (running := self.running.pop(loop, None)) is not None:
                await running.events.close()
                await running.upstreams.close()

    def running_with(self, services: Services) -> Running:
        if (running := self.running.get(loop := asyncio.get_running_loop())) is None:
            running = self.running[loop] = Running(self._settings, services)
        return running

    def watch(self, on_change: Callable[[str, Json], None], services: Services) -> Watch:
        return GatewayWatch(self.running_with(services).events, on_change, self._own.has_uri)

    def _catalog(self, request: Request, services: Services) -> Awaitable[Catalog]:
        running, request.is_personal = self.running_with(services), True
        running.upstreams.open(request.client.capabilities if self._settings.has_one_client else EVERYTHING)
        passed = {name: request.headers[name] for name in self._settings.forward_headers if name in request.headers}
        try:
            return running.catalog(request.user, {"headers": checked_headers(passed)} if passed else {})
        except ConfigError as error:
            raise invalid_params(str(error)) from None

    async def introduce(self, request: Request, services: Services) -> Json:
        said = await (await self._catalog(request, services)).introduction()
        if not self._settings.keeps_identity:
            said.pop("serverInfo", None)
        self.running_with(services).info = said.get("serverInfo") if translation.is_owner(request) else None
        declared, own = said["capabilities"], self._own.capabilities()
        extensions = declared.get("extensions", {}) | own.get("extensions", {})
        if self._settings.search:
            own.setdefault("tools", {})
        return said | {"capabilities": declared | own | ({"extensions": extensions} if extensions else {})}

    async def answer(self, request: Request, services: Services) -> Json:
        method = methods.named(request.method)
        if method not in _LISTS and request.method in methods.BY_NAME and self._own.has(request):
            return await self._own.answer(request, services)
        request.authorize(())
        try:
            result = await self._answer(method, request, services)
        except UpstreamError as failed:
            raise translation.unavailable(request, failed.error, failed.server) from None
        if request.is_stateless and (info := self.running_with(services).info) is not None:
            result["_meta"] = result.get("_meta", {}) | {names.SERVER_INFO: info}
        return result

    async def _answer(self, method: Method, request: Request, services: Services) -> Json:
        catalog = await self._catalog(request, services)
        if method in _LISTS:
            return await self._page(method, request, catalog, services)
        work = partial(self._forward, method, catalog, services)
        if method is methods.CALL_TOOL:
            if not self._settings.search and (name := await catalog.app_tool(request.params.get("name"))):
                request.params = request.params | {"name": name}  # which middleware has yet to see
                return await wrap(partial(self.answer, services=services), self._own._middleware)(request)
            request.may_be_task = tasks.takes_task(request, is_required=False)
        can_wait = request.may_be_task or not EVERYTHING.keys().isdisjoint(request.client.capabilities)
        if method.name in methods.RESUMABLE and (can_wait or "requestState" in request.params):
            return await services.rounds.run(request, work, replay=False)
        return await work(Call(request, None))

    async def _page(self, listing: Method, request: Request, catalog: Catalog, services: Services) -> Json:
        cursor, purpose = request.params.get("cursor"), listing.name.encode()
        after: Any = [] if cursor is None else services.signer.verify(purpose, cursor)
        if after is None:
            raise invalid_params("Invalid cursor")
        own, is_search = self._own.listed(listing, request), listing is methods.LIST_TOOLS and self._settings.search
        if is_search:
            theirs = [each.to_wire() for each in search.definitions()]
        else:
            try:
                theirs = await catalog.items(listing, max_age=0 if cursor is None else SEARCH_MAX_AGE)
            except McpError as error:
                if catalog.only is None:
                    raise
                raise translation.error_for(request, error, catalog.only) from None
        items, key = own + theirs, listing.item_key
        start = _position_after(items, key, *after) if after else 0
        end = start + self._settings.page_size
        page = items[max(start, len(own)) : end]
        page = page if is_search else await catalog.as_public(listing, page)
        if listing is methods.LIST_TOOLS and not request.is_stateless:
            page = list(map(translation.legacy_tool, page))
        taken = {each[key] for each in own}
        page = plain(own[start:end]) + [each for each in page if each[key] not in taken]
        result: Json = {listing.items: request.member_of(dump(page))}
        if end < len(items):
            last = items[end - 1]
            result["nextCursor"] = services.signer.sign(purpose, [last.get(SERVER), last[key], end])
        return result

    async def _forward(self, method: Method, catalog: Catalog, services: Services, call: Call) -> Json:
        request, server, has_returned = call.request, catalog.only or "", False
        try:
            routed = await self._route(method, request, catalog)
            if isinstance(routed, CallToolResult):
                return routed.to_wire()
            server, params, tool = routed
            if not request.is_stateless:  # then it has asked for a task, if it takes one
                await call.become_task()
            engine, events = catalog.hub._engine, self.running_with(services).events
            upstream = engine.upstream(server)
            forwarding = Forwarding(call, None if upstream.engine.is_shared else partial(events.log, request.user_id))
            work = partial(forwarding.send, method=method, params=params)
            result = await engine.send(catalog.hub._user, upstream, catalog.options, work)
            parts = translation.objects_in(result.get("contents")) if method is methods.READ_RESOURCE else ()
            asked_for = [each for each in parts if each.get("uri") == params["uri"]]
            with suppress(McpError):  # the gateway is stopping, and the result must not be lost to that
                await catalog.respell(server, method, result)
            for part in asked_for:
                part["uri"] = request.params["uri"]
            has_returned = True
            return translation.result_for(call.request, result, tool)
        except UpstreamError as failed:
            raise translation.unavailable(request, failed.error, failed.server) from None
        except McpError as error:
            answer = translation.error_for if call.has_begun else translation.unavailable
            raise answer(request, error, server) from None
        finally:
            call.end(is_cancelled=not has_returned)

    async def _route(
        self, method: Method, request: Request, catalog: Catalog
    ) -> tuple[str, Json, Json | None] | CallToolResult:
        """The server, the parameters in its names, and the tool's definition. Or the gateway's own answer."""
        params = translation.params_to_pass(request.params)
        if method is methods.CALL_TOOL:
            if not isinstance(arguments := params.get("arguments"), dict | None):
                raise invalid_params("arguments must be an object")
            arguments = arguments or {}
            if self._settings.search:
                return await _search(catalog, self._own, str(params.get("name")), arguments)
            server, name, tool = await catalog.named(methods.LIST_TOOLS, params.get("name"))
            if tool is not None and headers.ANNOTATION.encode() in dump(tool["inputSchema"]):  # quicker than a walk
                with suppress(ValueError):  # no client would have sent headers for such a schema
                    check_mirrors(headers.find_mirrors(tool["inputSchema"]), request, arguments)
            return server, params | {"name": name, "arguments": arguments}, tool
        ref = params.get("ref") if method is methods.COMPLETE else params
        if not isinstance(ref, dict):
            raise invalid_params("ref and argument are required")
        if is_for_prompt(request):
            server, name, _ = await catalog.named(methods.LIST_PROMPTS, ref.get("name"))
            own = {"name": name}
        elif method in _BY_URI or method is methods.COMPLETE:
            if (place := await catalog.place(ref.get("uri"))) is None:
                if method is methods.READ_RESOURCE:
                    raise no_such_resource(request)
                raise invalid_params(f"Unknown resource: {printable(ref['uri'], 200)}")
            server, own = place.server, {"uri": place.uri}
        elif catalog.only is not None and catalog.is_unrestricted and _is_a_servers_own(method):
            server, own = catalog.only, {}
        else:
            raise method_not_found(method.name)
        return server, params | ({"ref": ref | own} if method is methods.COMPLETE else own), None


def _position_after(items: list[Json], key: str, server: str | None, last: str, position: int) -> int:
    """After the last item that was given, so that a change before it makes no other repeat or go missing."""
    for distance in range(max(position, len(items))):
        for number in (position - distance, position + distance):
            if 0 < number <= len(items) and (items[number - 1][key], items[number - 1].get(SERVER)) == (last, server):
                return number
    return position - 1


def _is_a_servers_own(method: Method) -> bool:
    """One about tasks could list those of other users."""
    return not (method.name in methods.BY_NAME or method.name.startswith(("tasks/", "notifications/")))


async def _search(
    catalog: Catalog, own: Registry, name: str, arguments: Json
) -> tuple[str, Json, Json | None] | CallToolResult:
    tools = catalog.searchable(partial(own.has_name, methods.LIST_TOOLS))
    try:
        answer = await search.answer(tools, name, arguments, catalog.options)
    except ConfigError as error:
        raise ToolFailure(str(error)) from None
    if isinstance(answer, CallToolResult):
        return answer
    return answer.tool[SERVER], {"name": answer.tool[OWN_NAME], "arguments": answer.arguments}, answer.tool
