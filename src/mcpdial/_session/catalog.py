"""Remembers what a call needs from each tool's definition, whatever `ttlMs` says, so a call is one request."""

import asyncio
from contextlib import suppress
from time import monotonic

from msgspec import Struct

from .._wire import headers, methods
from .._wire.codec import Json, decode, dump
from ..errors import McpError
from ..schemas import Validator
from ..transports.channel import logger
from ..types import Tool
from . import output, paging
from .link import Link
from .options import Call
from .scope import Scope

# A call waits this long for the listing, or half of its timeout if that is less, and then goes without.
LISTING_PATIENCE = 10.0
# A tool that is missing or unusable is looked up again, but not more often than this.
RELIST_INTERVAL = 5.0
MAX_DOUBTS = 1000


class Definition(Struct):
    mirrors: headers.Mirrors | None = None
    schema: Validator | None = None
    unusable: str | None = None
    """Why the output schema cannot be used."""
    task_support: str | None = None


UNLISTED = Definition()


class Catalog:
    def __init__(self, scope: Scope, link: Link, pager: paging.Pager) -> None:
        self._scope = scope
        self._link = link
        self._pager = pager
        self.known: dict[str, Definition] = {}
        # As bytes until needed: callers may change the tools that they were given.
        self._listed: bytes | dict[str, Json] = {}
        self._is_current = False
        self._generation = 0
        self._doubts: dict[str, float] = {}
        self._listing: asyncio.Task[None] | None = None

    def forget(self) -> None:
        self._generation += 1
        self._is_current = False
        self._listing = None
        self.known.clear()
        self._doubts.clear()

    async def list_tools(self, call: Call) -> list[Tool]:
        generation = self._generation
        tools = await self._pager.collect(paging.TOOLS, call)
        snapshot = dump([tool._wire for tool in tools])
        era = self._link.last_era
        if era and era.mirrors_headers and headers.ANNOTATION.encode() in snapshot:
            tools = [tool for tool in tools if self._has_valid_mirrors(tool)]
        if generation == self._generation or not self._is_current:
            self._listed, self._is_current = snapshot, generation == self._generation
            self.known.clear()
        return tools

    def _has_valid_mirrors(self, tool: Tool) -> bool:
        try:
            headers.find_mirrors(tool.input_schema)
        except ValueError as error:
            self._pager.warn_dropped(paging.TOOLS, tool.name, error)
            return False
        return True

    async def find(self, name: str, call: Call) -> Definition:
        """Never fails for want of a listing: the server is the judge of what can be called."""
        era = await self._link.ready(call)
        era.check(methods.CALL_TOOL)
        if not (self._scope.settings.validate_output or era.mirrors_headers or "tasks" in era.declared):
            return UNLISTED
        definition = self._read(name)
        is_doubtful = not self._is_current or definition is UNLISTED or definition.unusable
        if is_doubtful and monotonic() >= self._doubts.get(name, 0):
            generation = self._generation
            await self._wait_for_listing(call)
            definition = self._read(name)
            if generation == self._generation:
                if len(self._doubts) >= MAX_DOUBTS:
                    self._doubts.clear()
                self._doubts[name] = monotonic() + RELIST_INTERVAL
        if self._is_current and definition is not UNLISTED and not definition.unusable:
            self.known[name] = definition
        return definition

    async def find_for_result(self, name: str, call: Call) -> Definition:
        """As `find`, but nothing that goes wrong now may cost the caller a result that it already has."""
        try:
            return await self.find(name, call.aside(monotonic()))
        except McpError:
            return self._read(name)

    async def fetch(self, name: str, call: Call) -> Definition | None:
        """The definition as the server gives it now, to this very caller. None if the listing fails."""
        self.forget()
        own = call.aside(monotonic())
        own.meta = call.meta
        try:
            tools = await self.list_tools(own)
        except McpError:
            return None
        return self._define(next((tool._wire for tool in tools if tool.name == name), None))

    async def _wait_for_listing(self, call: Call) -> None:
        if self._listing is None or self._listing.done():
            self._listing = self._scope.spawn(self._list_quietly(call.aside(monotonic(), self._scope.settings.timeout)))
        await self._scope.wait([self._listing], min(LISTING_PATIENCE, call.timeout / 2, call.max_time / 2))

    async def _list_quietly(self, call: Call) -> None:
        try:
            await self.list_tools(call)
        except McpError as error:
            logger.info("Calling without the tool's definition: %s", error)

    def _read(self, name: str) -> Definition:
        if isinstance(self._listed, bytes):
            self._listed = {tool["name"]: tool for tool in decode(self._listed)}
        return self._define(self._listed.get(name))

    def _define(self, tool: Json | None) -> Definition:
        era = self._link.last_era
        if tool is None:
            return UNLISTED
        definition = Definition(task_support=(tool.get("execution") or {}).get("taskSupport"))
        if era and era.mirrors_headers:
            with suppress(ValueError):
                definition.mirrors = headers.find_mirrors(tool["inputSchema"])
        if self._scope.settings.validate_output and tool.get("outputSchema") is not None:
            schema = output.compiled(dump(tool["outputSchema"]))
            if isinstance(schema, str):
                definition.unusable = schema
            else:
                definition.schema = schema
        return definition
