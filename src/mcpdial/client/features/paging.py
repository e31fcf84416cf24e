"""Collects every page of a list. A list is whole or it is an error, never cut short."""

from typing import Any, Generic, NamedTuple, TypeVar

from ..._logs import logger
from ..._wire import methods
from ..._wire.codec import Json
from ..._wire.methods import Method
from ...errors import ProtocolError, ServerError
from ...types import Prompt, Resource, ResourceTemplate, Tool, Value
from ..call import Call
from ..context import ClientContext
from .cache import Cache
from .requests import Requests

V = TypeVar("V", bound=Value)

MAX_PAGES = 5000
# All pages together may be this many times max_message_size.
MAX_LIST_MESSAGES = 2
MAX_PASSES = 5


class Listing(NamedTuple, Generic[V]):
    method: Method
    member: str
    item_type: type[V]
    identity: str


TOOLS = Listing(methods.LIST_TOOLS, "tools", Tool, "name")
RESOURCES = Listing(methods.LIST_RESOURCES, "resources", Resource, "uri")
TEMPLATES = Listing(methods.LIST_TEMPLATES, "resourceTemplates", ResourceTemplate, "uriTemplate")
PROMPTS = Listing(methods.LIST_PROMPTS, "prompts", Prompt, "name")


class Pages(NamedTuple, Generic[V]):
    """One pass over a list."""

    items: list[V]
    is_paged: bool
    is_public: bool


class Paginator:
    def __init__(self, context: ClientContext, requests: Requests, cache: Cache) -> None:
        self._context = context
        self._requests = requests
        self._cache = cache

    async def collect(self, listing: Listing[V], call: Call, params: Json | None = None) -> list[V]:
        return (await self.pages(listing, call, params)).items

    async def pages(self, listing: Listing[V], call: Call, params: Json | None = None) -> Pages[V]:
        """Pages from before and after a change may lack an item that was there throughout, so a change starts over."""
        last = None
        for _ in range(MAX_PASSES):
            changes = self._cache.changes_of(listing.method)
            pages = await self._pass_over(listing, call, params)
            # Some servers announce a change whenever they are asked.
            if (
                not pages.is_paged
                or changes == self._cache.changes_of(listing.method)
                or (pages.items and pages == last)
            ):
                return pages
            last = pages
        raise ProtocolError(
            f"{self._context.name}: {listing.method.name} changed during each of {MAX_PASSES} listings."
        )

    async def _pass_over(self, listing: Listing[V], call: Call, params: Json | None) -> Pages[V]:
        method, where = listing.method, f"{self._context.name}: {listing.method.name}"
        items: list[V] = []
        known: set[str] = set()
        followed: set[str | None] = set()
        is_public, changes = True, self._cache.changes_of(method)
        cursor, room = None, MAX_LIST_MESSAGES * self._context.settings.max_message_size
        for _ in range(MAX_PAGES):
            is_repeat = cursor in followed
            followed.add(cursor)
            if is_repeat:
                self._cache.drop(method.name)  # this server's cursors do not identify their pages
            try:
                page, size = await self._requests.cached(
                    method, params if cursor is None else (params or {}) | {"cursor": cursor}, call
                )
            except ServerError:
                if cursor is not None and changes != self._cache.changes_of(method):
                    return Pages([], True, False)  # the change has voided the cursor
                if cursor is None or call.fresh or not self._cache.has(method.name):
                    raise
                call.fresh = True  # the cursor came from a cached page, and may have expired
                return await self._pass_over(listing, call, params)
            new = self._read(listing, page)
            if known:
                new = [item for item in new if item._wire[listing.identity] not in known]
            items += new
            cursor, room = page.get("nextCursor"), room - size
            is_public &= page.get("cacheScope") == "public"
            if cursor is None or (is_repeat and not new):
                return Pages(items, len(followed) > 1, is_public)
            if not isinstance(cursor, str | int):
                raise ProtocolError(f"{where} has a nextCursor that is not a string.")
            if room < 0:
                raise ProtocolError(f"{where} is over {MAX_LIST_MESSAGES} times max_message_size, and goes on.")
            known.update(item._wire[listing.identity] for item in new)
        raise ProtocolError(f"{where} has more than {MAX_PAGES:,} pages. The server's cursors may never end.")

    def _read(self, listing: Listing[V], page: Any) -> list[V]:
        raw = page.get(listing.member)
        if raw is not None and not isinstance(raw, list):
            raise ProtocolError(f"{self._context.name}: {listing.method.name} has no list of {listing.member}.")
        items, from_dict = [], listing.item_type.from_dict
        for each in raw or ():
            try:
                items.append(from_dict(each))
            except ValueError as error:
                label = each.get(listing.identity, each) if isinstance(each, dict) else each
                self.warn_dropped(listing, label, error)
        return items

    def warn_dropped(self, listing: Listing[V], label: Any, reason: Exception) -> None:
        quote = self._context.secrets.quote
        what = f"{quote(repr(label), 130)} from {listing.method.name}: {quote(str(reason))}"
        logger.warning("%s: dropping %s", self._context.name, what)
