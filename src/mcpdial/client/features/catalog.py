"""Remembers one user's tool definitions, whatever `ttlMs` says, so that a call is one request."""

import asyncio
import math
from time import monotonic
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from ..._logs import logger
from ..._wire import headers, methods
from ..._wire.codec import dump
from ...errors import AuthError, McpError, RequestTimeoutError, TransportError
from ...types import Tool
from ..call import Call, Headers, remember
from . import paging
from .definitions import UNLISTED, Definition, ToolSet
from .requests import Feature, Requests

# A call waits this long for the listing, or half of its timeout if that is less. Then it is sent, and its result waits.
LISTING_WAIT = 10.0
# The listing outlasts a call with a short timeout, for the sake of the next one.
MIN_LISTING_TIMEOUT = 120.0
# A tool that is missing or unusable is looked up again, but not more often than this.
RELIST_INTERVAL = 5.0
MAX_MISSING = 1000


class SharedTools:
    """What the catalogs of a client's users have in common."""

    def __init__(self) -> None:
        self.has_warned = False
        self._by_size: WeakValueDictionary[int, ToolSet] = WeakValueDictionary()

    def one_copy_of(self, tools: ToolSet) -> ToolSet:
        """Most servers give everyone the same list, although they call it private."""
        known = self._by_size.get(len(tools.frame))
        if known is not None and (known.frame, known.mirrors_headers) == (tools.frame, tools.mirrors_headers):
            return known
        self._by_size[len(tools.frame)] = tools
        return tools


class _Listed(Struct):
    """What is known of the tools that calls with certain headers are shown."""

    tools: ToolSet | None = None
    generation: int = -1
    """The catalog's when the list was asked for. The list is up to date while they are equal."""
    asked_at: float = -math.inf
    listing: asyncio.Task[McpError | None] | None = None
    failure: McpError | None = None
    """Of the latest listing that a call needed."""
    relist_at: dict[str, float] = {}
    """For the tools that the latest listing did not settle."""


class ToolCatalog(Feature):
    """Lists the tools when a call needs its definition."""

    def __init__(self, requests: Requests, paginator: paging.Paginator, shared: SharedTools) -> None:
        super().__init__(requests)
        self._paginator = paginator
        self._public = self._cache.public
        self._shared = shared
        self._variants: dict[Headers, _Listed] = {}
        self.generation = 0
        """Grows whenever there is a sign that the tools have changed."""

    def forget(self) -> None:
        self.generation += 1
        self._public.remembered.pop(methods.LIST_TOOLS.name, None)
        for listed in self._variants.values():
            listed.listing, listed.relist_at = None, {}

    def known(self, name: str, call: Call) -> Definition | None:
        """The definition, if no more is to be asked or checked before calling."""
        listed = self._variants.get(call.caller.variant)
        return (
            listed.tools.usable.get(name) if listed and listed.tools and listed.generation == self.generation else None
        )

    @property
    def _mirrors_headers(self) -> bool:
        return self._connector.last_era is not None and self._connector.last_era.mirrors_headers

    def _listed(self, call: Call) -> _Listed:
        listed = self._variants.get(call.caller.variant) or remember(self._variants, call.caller.variant, _Listed())
        if listed.tools is None and (public := self._public.remembered.get(methods.LIST_TOOLS.name)):
            listed.tools, listed.generation = public, self.generation
        return listed

    async def list_tools(self, call: Call) -> paging.ListPass:
        return (await self._list(call))[0]

    async def _list(self, call: Call) -> tuple[paging.ListPass, ToolSet]:
        await self._connector.ready(call)
        generation, public_generation, asked_at = self.generation, self._public.generation, monotonic()
        tools, is_paged, is_public = await self._paginator.pages(methods.LIST_TOOLS, call)
        mirrors = self._mirrors_headers
        frame = dump([tool._wire for tool in tools])
        if mirrors and headers.ANNOTATION.encode() in frame:
            tools = [tool for tool in tools if self._has_valid_mirrors(tool)]
        tool_set = ToolSet(frame, mirrors_headers=mirrors, validates=self._context.settings.validate_output)
        tool_set, listed = self._shared.one_copy_of(tool_set), self._listed(call)
        if asked_at >= listed.asked_at and not call.meta:  # which may have shaped the list for this call alone
            listed.tools, listed.generation, listed.asked_at, listed.failure = tool_set, generation, asked_at, None
            if is_public and (generation, public_generation) == (self.generation, self._public.generation):
                self._public.remembered[methods.LIST_TOOLS.name] = tool_set
        return paging.ListPass(tools, is_paged, is_public), tool_set

    def _has_valid_mirrors(self, tool: Tool) -> bool:
        try:
            headers.find_mirrors(tool.input_schema)
        except ValueError as error:
            self._paginator.warn_dropped(methods.LIST_TOOLS, tool.name, error)
            return False
        return True

    async def tools(self, call: Call, *, fresh: bool, max_age: float = math.inf) -> ToolSet:
        """The list as it was last seen, unless it may have changed."""
        listed = self._listed(call)
        is_old = fresh or monotonic() - listed.asked_at > max_age
        if listed.tools is not None and listed.generation == self.generation and not is_old:
            return listed.tools
        listing = call.background_copy()
        listing.fresh = fresh
        return (await self._list(listing))[1]

    async def before_call(self, name: str, call: Call) -> Definition:
        """Never fails for want of a listing: the server is the judge of what can be called."""
        declared = (await self._requests.check(methods.CALL_TOOL, call)).declared
        if not (self._context.settings.validate_output or self._mirrors_headers or "tasks" in declared):
            return UNLISTED
        listed = self._listed(call)
        await self._settle(listed, name, call, min(LISTING_WAIT, call.timeout / 2, call.max_time / 2))
        return self._define(listed, name)

    async def for_result(self, name: str, call: Call) -> Definition | None:
        """None if the listing does not come within the call's time. No other failure costs the caller a result."""
        listed = self._listed(call)
        if not await self._settle(listed, name, call, call.timeout, is_last_chance=True):
            return None
        if listed.failure is not None and listed.tools is None and not self._shared.has_warned:
            self._shared.has_warned = True
            logger.warning("Results are not checked against their schemas, for want of the tools: %s", listed.failure)
        return self._define(listed, name)

    async def fetch(self, name: str, call: Call) -> Definition | None:
        """The definition as the server gives it now, to this very caller. None if the listing fails."""
        self.forget()
        own = call.background_copy()
        own.meta, own.fresh = call.meta, True
        try:
            return (await self._list(own))[1].define(name)
        except McpError:
            return None

    def _define(self, listed: _Listed, name: str) -> Definition:
        definition = listed.tools.define(name) if listed.tools else UNLISTED
        return definition if listed.generation == self.generation else replace(definition, is_certain=False)

    async def _settle(
        self, listed: _Listed, name: str, call: Call, seconds: float, *, is_last_chance: bool = False
    ) -> bool:
        """List the tools if that might tell more about this one. Returns False if the server is too slow."""
        definition, generation = self._define(listed, name), self.generation
        if (definition.is_certain and not definition.unusable) or monotonic() < listed.relist_at.get(name, 0):
            return True
        if listed.listing is None or listed.listing.done():
            timeout = max(MIN_LISTING_TIMEOUT, self._context.settings.timeout, call.timeout)
            listed.listing = self._context.spawn(self._list_quietly(call.background_copy(timeout, math.inf)))
        listing = listed.listing
        if not await self._context.wait([listing], seconds, call.deadline):
            return False
        listed.failure = failure = None if listing.cancelled() else listing.result()
        if isinstance(failure, RequestTimeoutError):
            return False
        may_pass = isinstance(failure, TransportError | AuthError) and not is_last_chance
        if generation == self.generation and not may_pass:
            if len(listed.relist_at) >= MAX_MISSING:
                listed.relist_at.clear()
            listed.relist_at[name] = monotonic() + RELIST_INTERVAL
        return True

    async def _list_quietly(self, call: Call) -> McpError | None:
        call.fresh = True
        try:
            await self._list(call)
        except McpError as error:
            return error.with_traceback(None)
        return None
