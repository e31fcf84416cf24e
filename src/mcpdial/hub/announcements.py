"""Knows when a server would have announced a change to a list, so that the list need not be asked for again."""

import asyncio
import math
from contextlib import suppress
from time import monotonic

from .._wire import methods
from .._wire.methods import Method
from ..client.call import Call
from ..client.features.subscriptions import Feed
from ..client.session import Session
from ..errors import McpError
from ..types import SubscriptionFilter

# A connection can die without a sign, and a server may declare announcements that it never makes.
TRUSTED_FOR = 300.0
# A tool that changes a list may be answered before the change is announced.
ANNOUNCEMENT_LAG = 0.25
ACKNOWLEDGEMENT_WAIT = 0.5
# Over all of a hub's servers. Each holds a socket.
MAX_USER_STREAMS = 100


class Announcements:
    """For one monitor. `user_streams` are those that count against the hub's limit, if this one does."""

    def __init__(self, session: Session, user_streams: set[Feed] | None) -> None:
        self._session = session
        self._user_streams = user_streams
        self._feed: Feed | None = None
        self._retry_at = -math.inf

    async def start(self, call: Call) -> None:
        """Subscribe where that is needed, and wait briefly for the server to agree."""
        era, streams = self._session.connector.era, self._user_streams
        if era is None or era.has_session or self._feed is not None or monotonic() < self._retry_at:
            return
        declared = (era.description(call.caller) or era.server).declared
        tools, prompts, resources = (f"{each}.listChanged" in declared for each in ("tools", "prompts", "resources"))
        if not (tools or prompts or resources) or len(streams or ()) >= MAX_USER_STREAMS:
            return
        wanted = SubscriptionFilter(tools=tools, prompts=prompts, resource_list=resources)
        self._feed = feed = Feed(self._session.subscriptions, wanted, call.background_copy(), lambda event: None)
        feed.is_passive = True
        feed.runner.add_done_callback(lambda _: self.stop() if feed is self._feed else None)
        if streams is not None:
            streams.add(feed)
        with suppress(McpError, TimeoutError):  # then the lists are asked for, as if it announced nothing
            async with asyncio.timeout(ACKNOWLEDGEMENT_WAIT):
                await feed.wait_until_live()

    def stop(self) -> None:
        feed, self._feed = self._feed, None
        if feed is not None:
            if feed.agreed is None:  # the request may be what the server died of
                self._retry_at = monotonic() + TRUSTED_FOR
            feed.stop()
            if self._user_streams is not None:
                self._user_streams.discard(feed)

    def mark(self, listing: Method) -> object:
        """None unless a change would be heard of now. Two are equal only if none can have been missed in between."""
        session, feed, era = self._session, self._feed, self._session.connector.era
        change = next((each for each in methods.LIST_CHANGES.values() if listing in each.outdates), None)
        if era is None or change is None:
            return None
        if era.has_session:
            is_heard = (
                f"{listing.capability}.listChanged" in era.server.declared and era.connection.channel.is_listening
            )
        else:
            is_heard = bool(feed and feed.is_live and feed.agreed and feed.agreed._wire.get(change.filter_key))
        # Each gap and each new connection counts as a change, and a call to an unknown tool as one to the tools.
        generation = session.catalog.generation if listing is methods.LIST_TOOLS else 0
        return (feed, session.cache.changes_of(listing), generation) if is_heard else None

    def is_unchanged(self, listing: Method, mark: object, asked_at: float) -> bool:
        """Whether a list that was asked for under that mark is still the server's."""
        now, answered_at = monotonic(), self._session.tools.answered_at
        if mark is None or now > asked_at + TRUSTED_FOR or (asked_at <= answered_at > now - ANNOUNCEMENT_LAG):
            return False
        return mark == self.mark(listing)
