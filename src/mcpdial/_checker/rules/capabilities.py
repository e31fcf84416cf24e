"""Rules that hold what the server declares against what it does."""

from collections.abc import AsyncIterator

from ..._wire import methods, names
from ..._wire.codec import Json
from ..._wire.envelope import meta_of, params_of
from ..._wire.methods import Method
from ..rule import STATELESS, Violations, must, rule, should
from ..server import ServerUnderTest, SkipError

_LISTS = (methods.LIST_TOOLS, methods.LIST_RESOURCES, methods.LIST_PROMPTS)


@rule()
async def declared_capability(server: ServerUnderTest) -> Violations:
    # Only for the lists, and only in the stateless era, is this a MUST. But JSON-RPC wants some answer in any case.
    place = "architecture#capability-negotiation"
    for listing in _LISTS:
        if server.declares(listing.items) and (probe := (await server.pages(listing)).probes[0]).value is None:
            text = f"The server declares {listing.items}, but {listing.name} got {probe.outcome()}."
            if server.is_stateless:
                yield must(f"server/{listing.items}#capabilities", text, probe)
            else:
                yield (should if probe.is_answered else must)(place, text, probe)
    async for method, params in _uses(server):
        probe = await server.ask(method, params)
        # Any other error may be about the example, and not about the method.
        if probe.code == names.METHOD_NOT_FOUND or not probe.is_answered:
            text = f"The server declares {method.capability}, but {method.name} got {probe.outcome()}."
            yield (must if probe.has_killed_server else should)(place, text, probe)


async def _uses(server: ServerUnderTest) -> AsyncIterator[tuple[Method, Json]]:
    """A harmless request for each thing that is declared, beyond the lists."""
    uri = next(
        (each["uri"] for each in await server.items(methods.LIST_RESOURCES) if isinstance(each.get("uri"), str)), None
    )
    if uri is not None:
        yield methods.READ_RESOURCE, {"uri": uri}
        if server.declares("resources.subscribe") and not server.is_stateless:
            yield methods.SUBSCRIBE, {"uri": uri}
            yield methods.UNSUBSCRIBE, {"uri": uri}
    if server.declares("completions") and (completable := await _completable(server)):
        yield methods.COMPLETE, {"ref": completable[0], "argument": {"name": completable[1], "value": ""}}
    if server.declares("logging") and not server.is_stateless:
        yield methods.SET_LEVEL, {"level": "error"}


async def _completable(server: ServerUnderTest) -> tuple[Json, str] | None:
    for prompt in await server.items(methods.LIST_PROMPTS):
        match prompt:
            case {"name": str(name), "arguments": [{"name": str(argument)}, *_]}:
                return {"type": "ref/prompt", "name": name}, argument
    for template in await server.items(methods.LIST_TEMPLATES):
        if isinstance(uri := template.get("uriTemplate"), str) and "{" in uri:
            return {"type": "ref/resource", "uri": uri}, uri.partition("{")[2].partition("}")[0].strip("+#./;?&*")
    return None


@rule()
async def undeclared_capability(server: ServerUnderTest) -> Violations:
    for listing in _LISTS:
        if not server.declares(listing.items):
            probe = await server.provoke(await server.draft(listing), is_owed_time=False)
            if (probe.value or {}).get(listing.items):
                text = f"The server lists {listing.items} but does not declare them, so clients will not ask."
                yield must(f"server/{listing.items}#capabilities", text, probe)


@rule(since=STATELESS)
async def subscription(server: ServerUnderTest) -> Violations:
    kinds = (each.items for each in _LISTS if server.declares(f"{each.items}.listChanged"))
    wanted = {methods.LIST_CHANGES[f"notifications/{kind}/list_changed"].filter_key: True for kind in kinds}
    if not wanted and not server.declares("resources.subscribe"):
        raise SkipError("the server declares neither listChanged nor subscribe")
    place = "basic/patterns/subscriptions#acknowledgment"
    probe = await server.ask(methods.LISTEN, {"notifications": wanted})
    if probe.result is None:
        text = f"The server declares change notifications, but subscriptions/listen got {probe.outcome()}"
        yield must(place, f"{text} in place of an acknowledgment.", probe)
    elif meta_of(params_of(probe.result)).get(names.SUBSCRIPTION_ID) != probe.key:
        yield must(place, f"The acknowledgment's {names.SUBSCRIPTION_ID} is not the request's id.", probe, probe.result)
    if probe.response is None and server.connection.channel.is_process:
        await server.ask(methods.CANCELLED, {"requestId": probe.key})
