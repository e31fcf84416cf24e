"""Which upstream a URI belongs to.

A URI stays as it is while it leads to its own server and no other. Otherwise that server's prefix goes after its
scheme, as in `ui://crm__/app`. That form always works, so no URI ever comes to mean another server's resource.
"""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from .._wire import methods
from .._wire.codec import Json, decode
from .._wire.templates import as_sent, could_match
from ..hub.names import prefix_of

LISTINGS = methods.LIST_RESOURCES, methods.LIST_TEMPLATES, methods.LIST_SKILLS, methods.LIST_TOOLS, methods.DISCOVER
_SCHEME = r"(?:[A-Za-z][A-Za-z0-9+.-]*:(?://)?)?"
_PREFIXED = re.compile(rf"({_SCHEME})([A-Za-z][\w-]*?__)/(.*)", re.DOTALL | re.ASCII)


class Place(NamedTuple):
    """A server, and its own URI."""

    server: str
    uri: str


def prefixed(server: str, uri: str) -> str:
    return re.sub(f"^{_SCHEME}", lambda scheme: f"{scheme[0]}{prefix_of(server)}/", uri, count=1)


def app_of(tool: Json) -> list[tuple[Json, str]]:
    """Each object and member in which a tool names the resource of its MCP App."""
    meta = tool.get("_meta")
    places = [(meta.get("ui"), "resourceUri"), (meta, "ui/resourceUri")] if isinstance(meta, dict) else []
    return [(holder, key) for holder, key in places if isinstance(holder, dict) and isinstance(holder.get(key), str)]


class Uris:
    """For one user's lists. `frames` has, by server, those of `LISTINGS`."""

    def __init__(self, frames: dict[str, tuple[bytes, ...]], servers: Iterable[str]) -> None:
        self._servers = {prefix_of(name): name for name in servers}
        self._listed: dict[str, set[str]] = {}
        self._templates: list[Place] = []
        self._folders: list[Place] = []
        # One that has never answered may have resources too.
        self._may_have_any = [name for name in self._servers.values() if name not in frames]
        for server, lists in frames.items():
            resources, templates, skills, tools, described = map(decode, lists)
            self._templates += [Place(server, each["uriTemplate"]) for each in templates]
            self._folders += [Place(server, each["uri"].removesuffix("SKILL.md")) for each in skills]
            apps = [holder[key] for tool in tools for holder, key in app_of(tool)]
            for uri in [*(each["uri"] for each in resources), *(each["uriTemplate"] for each in templates), *apps]:
                self._listed.setdefault(as_sent(uri), set()).add(server)
            if not described or "resources" in described[0].get("capabilities", ()):
                self._may_have_any.append(server)

    def places(self, uri: str) -> list[Place]:
        """Where a caller's URI may lead."""
        if (found := _PREFIXED.fullmatch(uri)) and found[2] in self._servers:
            return [Place(self._servers[found[2]], found[1] + found[3])]
        return [Place(server, uri) for server in sorted(self._holders(uri) or self._only_one())]

    def _holders(self, uri: str) -> Collection[str]:
        return (
            self._listed.get(as_sent(uri))
            or {server for server, folder in self._folders if f"{uri}/".startswith(folder)}
            or {server for server, template in self._templates if could_match(template, uri)}
        )

    def _only_one(self) -> Collection[str]:
        return self._may_have_any if len(self._may_have_any) == 1 else ()

    def public(self, server: str, uri: str, *, has_contents: bool = False) -> str:
        """What callers know a server's URI as."""
        places = self.places(uri)
        needs_no_place = not places and (has_contents or uri.startswith(("https://", "http://")))
        return uri if needs_no_place or places == [Place(server, uri)] else prefixed(server, uri)
