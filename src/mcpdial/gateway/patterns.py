"""Warns of an `allow` or `deny` pattern that matches no tool, since a misspelt one would pass for a working filter."""

import asyncio
from collections.abc import Mapping, Sequence
from time import monotonic

from .._logs import logger
from ..hub.engine import HubEngine
from ..hub.names import SEPARATOR, suggestion
from ..hub.options import Rules

POLL_INTERVAL = 0.2


async def warn_of_unmatched(engine: HubEngine, allow: Sequence[str], deny: Sequence[str]) -> None:
    """It starts no server, and so waits for their lists: for all, or for the hub's patience after the first."""
    while not any(each.lists.tool_names for each in engine.upstreams):
        await asyncio.sleep(POLL_INTERVAL)
    deadline = monotonic() + engine.patience
    while any(each.lists.tool_names is None for each in engine.upstreams) and monotonic() < deadline:
        await asyncio.sleep(POLL_INTERVAL)
    tools = {each.name: names for each in engine.upstreams if (names := each.lists.tool_names) is not None}
    missing = ", ".join(each.name for each in engine.upstreams if each.name not in tools)
    caveat = missing and f" The tools of {missing} are not known yet."
    for option, patterns in (("allow", allow), ("deny", deny)):
        for pattern in dict.fromkeys(patterns):
            if not any(_matches(option, pattern, server, names) for server, names in tools.items()):
                logger.warning("The %s pattern %r matches no tool.%s%s", option, pattern, _hint(pattern, tools), caveat)


def _matches(option: str, pattern: str, server: str, names: Sequence[str]) -> bool:
    if option == "allow":
        return any(map(Rules(server, [], (pattern,), ()).allows, names))
    return not all(map(Rules(server, [], None, (pattern,)).allows, names))


def _hint(pattern: str, tools: Mapping[str, Sequence[str]]) -> str:
    has_server = SEPARATOR in pattern
    names = (server + SEPARATOR + name if has_server else name for server in tools for name in tools[server])
    return suggestion(pattern, dict.fromkeys(names))
