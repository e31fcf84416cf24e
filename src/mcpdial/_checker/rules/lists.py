"""Rules for pagination."""

from ..._wire import methods, names
from ..._wire.codec import dump
from ..._wire.methods import Method
from ..rule import STATELESS, Violations, refused, rule, should
from ..server import ServerUnderTest, SkipError
from ..transcript import Probe

LISTINGS: tuple[Method, ...] = (
    methods.LIST_TOOLS,
    methods.LIST_RESOURCES,
    methods.LIST_TEMPLATES,
    methods.LIST_PROMPTS,
)
# A list that has brought nothing new for this many pages is taken to be endless.
FRUITLESS_PAGES = 100
_GUIDELINES = "server/utilities/pagination#implementation-guidelines"


async def _working(server: ServerUnderTest) -> list[Method]:
    declared = [each for each in LISTINGS if server.declares(str(each.capability))]
    working = [each for each in declared if (await server.pages(each)).probes[0].value is not None]
    if not working:
        raise SkipError("the server has no list")
    return working


def _items(listing: Method, probes: list[Probe]) -> set[bytes]:
    pages = ((probe.value or {}).get(listing.items) for probe in probes)
    return {dump(item) for page in pages if isinstance(page, list) for item in page}


@rule()
async def pagination(server: ServerUnderTest) -> Violations:
    unfinished = []
    for listing in await _working(server):
        (probes, _, is_cut_short), method = await server.pages(listing), listing.name
        last, earlier = probes[-1], probes[:-FRUITLESS_PAGES]
        if last.value is None:
            yield should(_GUIDELINES, f"{method} with the server's own cursor got {last.outcome()}.", last)
        elif is_cut_short and earlier and _items(listing, earlier) == _items(listing, probes):
            text = f"{method} still has a nextCursor after {FRUITLESS_PAGES} pages with nothing new."
            yield should("server/utilities/pagination#response-format", text, last)
        elif is_cut_short:
            unfinished.append(f"{method} was followed for {len(probes)} pages, and goes on")
        elif isinstance(last.value.get("nextCursor"), str):
            yield should(_GUIDELINES, f"{method} repeats a cursor, so a client may follow it for ever.", last)
    if unfinished:
        raise SkipError("; ".join(unfinished))


@rule()
async def invalid_cursor(server: ServerUnderTest) -> Violations:
    listings = await _working(server)
    paged = [each for each in listings if len((await server.pages(each)).probes) > 1]
    if not paged:  # then no client has a cursor to send
        raise SkipError("the server gave out no cursor")
    for listing in paged:
        probe = await server.ask(listing, {"cursor": "mcpdial: no such cursor"}, is_wrong=True)
        if problem := refused(probe, names.INVALID_PARAMS):
            text = f"{listing.name} with an invalid cursor {problem}"
            yield should("server/utilities/pagination#error-handling", text, probe)


@rule(since=STATELESS)
async def tool_order(server: ServerUnderTest) -> Violations:
    server.need("tools")
    first, again = (await server.pages(methods.LIST_TOOLS)).probes[0], await server.ask(methods.LIST_TOOLS)
    before, after = _names(first), _names(again)
    if before != after and sorted(before) == sorted(after):
        yield should("server/tools#capabilities", "tools/list gave the same tools in another order.", again)


def _names(probe: Probe) -> list[str]:
    tools = (probe.value or {}).get("tools")
    return [str(tool.get("name")) for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
