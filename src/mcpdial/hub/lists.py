"""A server's lists under the hub's names."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from .._wire import methods
from .._wire.codec import Json, decode, dump
from .._wire.methods import Method
from .names import prefix_of, public_names
from .values import OWN_NAME, SERVER

# Besides the tools, and the server's account of itself, which is kept as a list of one under `server/discover`.
OTHER_LISTS = methods.LIST_PROMPTS, methods.LIST_RESOURCES, methods.LIST_TEMPLATES, methods.LIST_SKILLS


@dataclass
class HubList:
    """One list of one server."""

    frame: bytes
    """As bytes, so that each caller gets its own copy."""
    length: int
    routes: dict[str, str]
    """The server's own name for each public one, of the tools that are not allowed too."""

    @cached_property
    def shared(self) -> list[Json]:
        """The items, which must not be changed."""
        return decode(self.frame)  # type: ignore[no-any-return]

    @cached_property
    def by_name(self) -> dict[str, Json]:
        """The tools or prompts that are on offer. They are shared, and must not be changed."""
        return {wire["name"]: wire for wire in self.shared}


EMPTY = HubList(b"[]", 0, {})


class Lists:
    """Makes one server's lists. Users who are given the same one share it."""

    def __init__(self, server: str, allows: Callable[[str], bool]) -> None:
        self._server, self._prefix = server, prefix_of(server)
        self._allows = allows
        self._latest: dict[str, HubList] = {}

    @property
    def tool_names(self) -> list[str] | None:
        """The server's own, allowed or not, as it last listed them to anyone. None if it never has."""
        latest = self._latest.get(methods.LIST_TOOLS.name)
        return None if latest is None else list(latest.routes.values())

    def relabel(self, listing: Method, wires: list[Json]) -> tuple[list[Json], HubList]:
        """In place, since a session keeps no part of a list that it returns."""
        latest = self._latest.get(listing.name, EMPTY)
        routes = latest.routes
        if listing in (methods.LIST_TOOLS, methods.LIST_PROMPTS):
            by_name = {wire["name"]: wire for wire in wires}
            if list(by_name) != list(routes.values()):
                routes = {name: own for own, name in public_names(self._prefix, by_name).items()}
            wires = []
            for name, own in routes.items():
                if listing is not methods.LIST_TOOLS or self._allows(own):
                    wires.append(wire := by_name[own])
                    wire["name"], wire[OWN_NAME] = name, own
        for wire in wires:
            wire[SERVER] = self._server
        made = HubList(dump(wires), len(wires), routes)
        self._latest[listing.name] = made = latest if latest == made else made
        return wires, made
