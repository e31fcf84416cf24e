"""Rules for headers, statuses and sessions."""

import base64
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from ..._wire import headers, methods, names
from ..._wire.codec import Json
from ..._wire.methods import Method
from ..._wire.versions import NEWEST_LEGACY, STATELESS
from ..opening import agreed_version
from ..rule import JUNE_2025, OLDEST, STREAMABLE, Violations, must, refused, rule, should, transport_place
from ..server import ServerUnderTest, SkipError
from .requests import NO_SUCH_PROMPT, NO_SUCH_RESOURCE
from .versions import LEGACY_UNKNOWN, STATELESS_UNKNOWN

FOREIGN_HOST = "mcpdial-check.invalid"
FOREIGN_ORIGIN = f"http://{FOREIGN_HOST}"
_STREAM = "text/event-stream"


def _named_request(server: ServerUnderTest) -> tuple[Method, Json] | None:
    """A request that has an Mcp-Name, and is not a call."""
    if server.declares("prompts"):
        return methods.GET_PROMPT, {"name": NO_SUCH_PROMPT}
    return (methods.READ_RESOURCE, {"uri": NO_SUCH_RESOURCE}) if server.declares("resources") else None


def _spoiled_headers(server: ServerUnderTest) -> Iterator[tuple[Method, Json | None, str, str | None]]:
    yield methods.DISCOVER, None, headers.METHOD, None
    yield methods.DISCOVER, None, headers.METHOD, methods.LIST_TOOLS.name
    if named := _named_request(server):
        yield *named, headers.NAME, None
        yield *named, headers.NAME, "another-name"


@rule(since=STATELESS, over="Streamable HTTP")
async def header_validation(server: ServerUnderTest) -> Violations:
    place = "basic/transports/streamable-http#server-validation"
    for method, params, name, value in _spoiled_headers(server):
        probe = await server.ask(method, params, headers={name: value}, is_wrong=True)
        if problem := refused(probe, names.HEADER_MISMATCH, 400):
            what = f"with no {name} header" if value is None else f"whose {name} header differs from its body"
            yield must(place, f"A request {what} {problem}", probe)
    if named := _named_request(server):
        encoded = base64.b64encode(next(iter(named[1].values())).encode()).decode()
        probe = await server.ask(*named, headers={headers.NAME: f"=?base64?{encoded}?="})
        if probe.code == names.HEADER_MISMATCH:
            yield must(place, f"The server does not decode an {headers.NAME} header in the Base64 form.", probe)


@rule(since=JUNE_2025, over="Streamable HTTP")
async def version_header(server: ServerUnderTest) -> Violations:
    place = transport_place(server, "streamable-http#protocol-version-header", "protocol-version-header")
    if not server.is_stateless:
        probe = await server.ask(methods.PING, headers={headers.VERSION: LEGACY_UNKNOWN}, is_wrong=True)
        if probe.status != 400:
            yield must(place, f"An unknown version in {headers.VERSION} got {probe.outcome()}, not HTTP 400.", probe)
        return
    # The header is the one that is right, or a server of both eras could take the request for a legacy one.
    probe = await server.draft(methods.DISCOVER, version=STATELESS_UNKNOWN)
    probe.header_overrides = {headers.VERSION: server.version}
    if problem := refused(await server.provoke(probe, is_wrong=True), names.HEADER_MISMATCH, 400):
        yield must(place, f"A request whose {headers.VERSION} header differs from its body {problem}", probe)
    probe = await server.ask(methods.DISCOVER, headers={headers.VERSION: None}, is_wrong=True)
    problem = refused(probe, names.HEADER_MISMATCH, 400)
    if problem and not await server.accepts_handshake_before(JUNE_2025):  # those clients send no such header
        yield must(place, f"A request with no {headers.VERSION} header {problem}", probe)


@rule(over="HTTP")
async def origin(server: ServerUnderTest) -> Violations:
    from ...transports.http.client import is_loopback  # here, since it loads aiohttp

    url = urlsplit(getattr(server.context.target, "url", ""))
    if not is_loopback(url.hostname or ""):
        raise SkipError("a server that is not on this machine may allow any origin")
    probe = await server.ask(server.harmless, headers={"Origin": FOREIGN_ORIGIN}, is_wrong=True)
    place = transport_place(server, "streamable-http", "security-warning")
    is_old_sse = not server.connection.channel.has_request_streams
    if is_old_sse:
        place = f"../{OLDEST}/basic/transports#security-warning"
    if not probe.is_answered:
        raise SkipError(f"the request got {probe.outcome()}")
    # A page whose name has been pointed at this machine has that name in both headers.
    host = FOREIGN_HOST + (f":{url.port}" if url.port else "")
    rebound = await server.draft(server.harmless)
    rebound.header_overrides, rebound.is_wrong = {"Host": host, "Origin": f"{url.scheme}://{host}"}, True
    await server.connection.ask(rebound)
    if rebound.is_answered and (rebound.status or 0) < 400:
        text = f"The server serves {FOREIGN_HOST} as Host and Origin, which opens it to DNS rebinding."
        yield must(place, text, rebound)
    elif (probe.status or 0) < 400:
        text = f"The server serves the Origin {FOREIGN_ORIGIN}, so it relies on browsers to keep other sites out."
        yield must(place, f"{text} With a foreign Host too, the request got {rebound.outcome()}.", probe)
    if (probe.status or 0) >= 400 and probe.status != 403 and server.version >= NEWEST_LEGACY and not is_old_sse:
        yield must(place, f"A foreign Origin got HTTP {probe.status}, not 403.", probe)


@rule(since=STREAMABLE, until=NEWEST_LEGACY, over="Streamable HTTP")
async def session(server: ServerUnderTest) -> Violations:
    place = "basic/transports#session-management"
    probe = await server.ask(methods.PING, headers={headers.SESSION: None}, is_wrong=True)
    handshake = next(each for each in reversed(server.transcript.probes) if agreed_version(each))
    if handshake.head is None or not (session_id := handshake.head.session):
        raise SkipError("the server has no sessions")
    if not re.fullmatch(r"[!-~]+", session_id):
        yield must(place, "The session id has characters other than visible ASCII.", handshake)
    if probe.value is None and probe.status != 400:
        yield should(place, f"A request with no session id got {probe.outcome()}, not HTTP 400.", probe)
    ending = await server.head_of("DELETE", {headers.SESSION: session_id, headers.VERSION: server.version})
    if 200 <= ending.status < 300:
        probe = await server.connection.ask(server.connection.draft(methods.PING))
        server.connection.give_up()
        if probe.status != 404:
            yield must(place, f"A request in a session that was deleted got {probe.outcome()}, not HTTP 404.", probe)


@rule(since=STREAMABLE, until=NEWEST_LEGACY, over="Streamable HTTP")
async def get_endpoint(server: ServerUnderTest) -> Violations:
    if not server.transcript.streams:
        raise SkipError("the server has not answered the GET")
    status, media_type, _ = server.transcript.streams[0]
    if status != 405 and (status, media_type) != (200, _STREAM):
        text = f"GET got HTTP {status} with {media_type or 'no content type'}, not an event stream or HTTP 405."
        yield must("basic/transports#listening-for-messages-from-the-server", text)


@rule(since=STREAMABLE, over="Streamable HTTP")
async def http_response(server: ServerUnderTest) -> Violations:
    place = transport_place(server, "streamable-http#sending-messages", "sending-messages-to-the-server")
    for probe in server.transcript.probes:
        if probe.head is None or probe.head.status >= 300:
            continue
        status, media_type, _ = probe.head
        if probe.method.is_notification:
            if status != 202:
                yield must(place, f"A notification was accepted with HTTP {status}, not 202.", probe)
        elif media_type not in ("application/json", _STREAM) and not probe.may_lose_id:
            text = f"A request got HTTP {status} with {media_type or 'no content type'}, not JSON or an event stream."
            yield must(place, text, probe)
