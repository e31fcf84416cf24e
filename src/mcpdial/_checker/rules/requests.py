"""Rules for how the server answers a request that it cannot serve."""

from ..._wire import methods, names
from ..._wire.methods import Method
from ..rule import NEWEST_LEGACY, STATELESS, Violations, messages_place, must, refused, rule, should
from ..server import ServerUnderTest, SkipError

NO_SUCH_METHOD = Method("mcpdial/no-such-method")
NO_SUCH_PROMPT = "mcpdial-no-such-prompt"
NO_SUCH_RESOURCE = "mcpdial://no-such-resource"


@rule(until=NEWEST_LEGACY)
async def ping(server: ServerUnderTest) -> Violations:
    probe = await server.ask(methods.PING)
    if probe.value is None or probe.value.keys() - {"_meta"}:
        got = "a result that is not empty" if probe.value else f"{probe.outcome()}, not an empty object"
        yield must("basic/utilities/ping#behavior-requirements", f"ping got {got}.", probe)


@rule()
async def invalid_request(server: ServerUnderTest) -> Violations:
    probe = await server.draft(server.harmless)
    probe.message["jsonrpc"] = "1.0"
    if problem := refused(await server.provoke(probe, is_owed_time=False, is_wrong=True), names.INVALID_REQUEST):
        is_served = "result" in (probe.response or {}) and not probe.refusal
        severity = must if is_served or probe.has_killed_server else should
        yield severity(messages_place(server), f'A request with "jsonrpc": "1.0" {problem}', probe)


@rule()
async def unknown_method(server: ServerUnderTest) -> Violations:
    probe = await server.provoke(await server.draft(NO_SUCH_METHOD))
    status = 404 if server.is_stateless and probe.status else None
    if problem := refused(probe, names.METHOD_NOT_FOUND, status):
        place = "basic/transports/streamable-http#protocol-version-header" if status else messages_place(server)
        yield must(place, f"An unknown method {problem}", probe)


@rule(since=STATELESS)
async def required_meta(server: ServerUnderTest) -> Violations:
    probe = await server.draft(methods.LIST_TOOLS if server.declares("tools") else methods.DISCOVER)
    del probe.message["params"]["_meta"][names.CLIENT_CAPABILITIES]
    if problem := refused(await server.provoke(probe, is_wrong=True), names.INVALID_PARAMS, 400):
        yield must("basic#meta", f"A request with no {names.CLIENT_CAPABILITIES} {problem}", probe)


@rule()
async def unknown_resource(server: ServerUnderTest) -> Violations:
    server.need("resources")
    probe = await server.ask(methods.READ_RESOURCE, {"uri": NO_SUCH_RESOURCE}, is_wrong=True)
    if probe.value is not None and probe.value.get("contents") != []:
        raise SkipError("the server has something for a made-up URI")
    severity, code = (must, names.INVALID_PARAMS) if server.is_stateless else (should, names.LEGACY_RESOURCE_NOT_FOUND)
    if problem := refused(probe, code):
        yield severity("server/resources#error-handling", f"Reading a resource that does not exist {problem}", probe)


@rule()
async def unknown_prompt(server: ServerUnderTest) -> Violations:
    server.need("prompts")
    probe = await server.ask(methods.GET_PROMPT, {"name": NO_SUCH_PROMPT}, is_wrong=True)
    if problem := refused(probe, names.INVALID_PARAMS):
        yield should("server/prompts#error-handling", f"Getting a prompt that does not exist {problem}", probe)
