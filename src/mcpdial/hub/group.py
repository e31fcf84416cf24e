"""The engine of a connected hub: its members, on one loop, and the way from a name to one of them."""

import asyncio
import re
from copy import copy
from typing import TypeVar

from .._bridge import Home, Tenant
from .._cancelling import cancel_all
from .._session import paging
from .._wire.codec import Json
from ..errors import ConfigError, McpError, TransportError, printable
from ..transports.channel import logger
from ..types import Value
from .member import Listing, Member
from .names import SEPARATOR, prefix_of
from .values import ServerStatus

V = TypeVar("V", bound=Value)


class Group(Tenant):
    def __init__(self, home: Home, servers: dict[str, Member | ServerStatus]) -> None:
        super().__init__(home, asyncio.Event())
        self._servers = servers
        self.members = [each for each in servers.values() if isinstance(each, Member)]
        self._by_prefix = {prefix_of(name): name for name in servers}
        self._minders: list[asyncio.Task[None]] = []

    def status(self) -> dict[str, ServerStatus]:
        return {name: each.status() if isinstance(each, Member) else each for name, each in self._servers.items()}

    def member(self, name: str) -> Member:
        server = self._servers.get(name)
        if server is None:
            known = printable(", ".join(self._servers)) or "none"
            raise ConfigError(f"The hub has no server called {name!r}. It has: {known}.")
        if not isinstance(server, Member):
            raise _again(server.error)
        return server

    async def _connect(self) -> None:
        if not self._minders:
            self._minders = [asyncio.Task(member.keep_connected()) for member in self.members]
        await self.home.side_by_side([member.settle() for member in self.members])
        self._check_open()
        for member in self.members:
            if member.state == "connecting":
                logger.warning("%s is still connecting, and will join the hub when it is ready.", member.client._name)

    def _check_open(self) -> None:
        if self.closing.is_set():
            raise TransportError("The hub is closed.")

    async def _wind_up(self) -> None:
        for member in self.members:  # before any wait, which the end of the loop could cut short
            member.enter("closed")
            member.session.link.close_soon()
        await cancel_all(self._minders)
        for member in self.members:
            await member.session.link.close()

    async def _lists(self, members: list[Member], listing: Listing, fresh: bool = False) -> dict[Member, list[Json]]:
        self._check_open()
        lists = await self.home.side_by_side([member.refresh(listing, fresh=fresh) for member in members])
        self._check_open()
        return {
            each: wires or each.listed(listing) for each, wires in zip(members, lists, strict=True) if each.is_ready
        }

    async def collect(self, listing: Listing, kind: type[V], fresh: bool) -> list[V]:
        lists = await self._lists(self.members, listing, fresh)
        return [value for wires in lists.values() for value in map(kind.from_dict, wires)]

    async def find(self, listing: Listing, name: str) -> tuple[Member, str]:
        """The server that a public name belongs to, and its own name there."""
        if not isinstance(name, str):
            raise ConfigError(f"The name must be text, not {type(name).__name__}.")
        for member in self.members:
            if (own := member.routes[listing.member].get(name)) is not None:
                return member, own
        # It may be new. The prefix only says whose table to bring up to date.
        if (server := self._by_prefix.get(name.partition(SEPARATOR)[0] + SEPARATOR)) is not None:
            member = self.member(server)
            await self._lists([member], listing, fresh=True)
            if (own := member.routes[listing.member].get(name)) is not None:
                return member, own
            if not member.is_ready:
                raise _again(member.error or TransportError(f"{member.client._name} is still connecting."))
        kind = listing.member.removesuffix("s")
        raise ConfigError(f"There is no {kind} called {printable(name, 200)!r}. Use a name from the list of {kind}s.")

    async def holder_of(self, uri: str) -> Member:
        """The one server that lists a resource, or else the one with a template that it fits."""
        lists = await self._lists(self.members, paging.RESOURCES)
        found = [member for member, wires in lists.items() if any(each["uri"] == uri for each in wires)]
        if not found:
            lists = await self._lists(self.members, paging.TEMPLATES)
            found = [member for member, wires in lists.items() if any(_fits(uri, t["uriTemplate"]) for t in wires)]
        if len(found) != 1:
            who = " and ".join(repr(each.name) for each in found)
            problem = f"is offered by {who}" if found else "is not listed by any server that is ready"
            raise ConfigError(f"The resource {printable(uri, 200)!r} {problem}. Say which to ask, with server=.")
        return found[0]


def _fits(uri: str, template: str) -> bool:
    """Whether the URI has the template's fixed parts, in order."""
    first, *rest = re.split(r"\{[^{}]*\}", template)
    at = len(first)
    for part in rest:
        if (at := uri.find(part, at)) < 0:
            return False
        at += len(part)
    return uri.startswith(first) and (uri.endswith(rest[-1]) if rest else uri == first)


def _again(error: McpError | None) -> McpError:
    """A stored error is raised as a copy, or its traceback would grow each time."""
    assert error is not None
    return copy(error)
