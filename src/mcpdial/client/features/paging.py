"""Collects every page of a list. A list is whole or it is an error, never cut short."""

from typing import Any, NamedTuple

from ..._logs import logger
from ..._wire.codec import Json
from ..._wire.methods import Method
from ...errors import ProtocolError, ServerError
from ...types._value import TYPES, Value
from ..call import Call
from .requests import Feature

MAX_PAGES = 5000
# All pages together may be this many times max_message_size.
MAX_LIST_MESSAGES = 2
MAX_PASSES = 5


class ListPass(NamedTuple):
    """One pass over a list."""

    items: list[Any]
    is_paged: bool
    is_public: bool


class Paginator(Feature):
    """Follows a list's cursors."""

    async def collect(self, listing: Method, call: Call, params: Json | None = None) -> list[Any]:
        return (await self.pages(listing, call, params)).items

    async def pages(self, listing: Method, call: Call, params: Json | None = None) -> ListPass:
        """Pages from before and after a change may lack an item that was there throughout, so a change starts over."""
        last = None
        for _ in range(MAX_PASSES):
            changes = self._cache.changes_of(listing)
            pages = await self._pass_over(listing, call, params)
            # Some servers announce a change whenever they are asked.
            if not pages.is_paged or changes == self._cache.changes_of(listing) or (pages.items and pages == last):
                return pages
            last = pages
        raise ProtocolError(f"{self._context.name}: {listing.name} changed during each of {MAX_PASSES} listings.")

    async def _pass_over(self, listing: Method, call: Call, params: Json | None) -> ListPass:
        where = f"{self._context.name}: {listing.name}"
        items: list[Any] = []
        known: set[str] = set()
        followed: set[str | None] = set()
        is_public, changes = True, self._cache.changes_of(listing)
        cursor, room = None, MAX_LIST_MESSAGES * self._context.settings.max_message_size
        for _ in range(MAX_PAGES):
            is_repeat = cursor in followed
            followed.add(cursor)
            if is_repeat:
                self._cache.drop(listing)  # this server's cursors do not identify their pages
            try:
                page, size = await self._requests.cached(
                    listing, params if cursor is None else (params or {}) | {"cursor": cursor}, call
                )
            except ServerError:
                if cursor is not None and changes != self._cache.changes_of(listing):
                    return ListPass([], True, False)  # the change has voided the cursor
                if cursor is None or call.fresh or not self._cache.has(listing):
                    raise
                call.fresh = True  # the cursor came from a cached page, and may have expired
                return await self._pass_over(listing, call, params)
            new = self._read(listing, page)
            if known:
                new = [item for item in new if item._wire[listing.item_key] not in known]
            items += new
            cursor, room = page.get("nextCursor"), room - size
            is_public &= page.get("cacheScope") == "public"
            if cursor is None or (is_repeat and not new):
                return ListPass(items, len(followed) > 1, is_public)
            if not isinstance(cursor, str | int):
                raise ProtocolError(f"{where} has a nextCursor that is not a string.")
            if room < 0:
                raise ProtocolError(f"{where} is over {MAX_LIST_MESSAGES} times max_message_size, and goes on.")
            known.update(item._wire[listing.item_key] for item in new)
        raise ProtocolError(f"{where} has more than {MAX_PAGES:,} pages. The server's cursors may never end.")

    def _read(self, listing: Method, page: Any) -> list[Any]:
        raw = page.get(listing.items)
        if raw is not None and not isinstance(raw, list):
            raise ProtocolError(f"{self._context.name}: {listing.name} has no list of {listing.items}.")
        kind: type[Value] = TYPES[listing.type]
        try:
            return kind._from_dicts(raw or [])
        except ValueError:
            return kind._from_dicts([each for each in raw or () if self._is_valid(listing, each)])

    def _is_valid(self, listing: Method, item: Any) -> bool:
        try:
            TYPES[listing.type].from_dict(item)
        except ValueError as error:
            self.warn_dropped(listing, item.get(listing.item_key, item) if isinstance(item, dict) else item, error)
            return False
        return True

    def warn_dropped(self, listing: Method, label: Any, reason: Exception) -> None:
        quote = self._context.secrets.quote
        what = f"{quote(repr(label), 130)} from {listing.name}: {quote(str(reason))}"
        logger.warning("%s: dropping %s", self._context.name, what)
