"""Rules for everything that the server wrote, whatever it was asked."""

from ..._wire import methods, names
from ...transports.stdio.reaper import EXIT_GRACE
from ..rule import (
    JUNE_2025,
    STATELESS,
    Violations,
    messages_place,
    must,
    must_if_json_rpc,
    rule,
    should,
    transport_place,
)
from ..server import ServerUnderTest, SkipError
from ..transcript import MAX_KEPT

_RESERVED_CODES = range(-32099, -32019)


@rule()
async def json_rpc(server: ServerUnderTest) -> Violations:
    for reason, frame in server.transcript.invalid:
        yield must(messages_place(server), f"A message is not JSON-RPC 2.0: {reason}.", message=frame)


@rule(over="stdio")
async def stdout_noise(server: ServerUnderTest) -> Violations:
    if noise := server.transcript.noise:
        count = "a line" if len(noise) == 1 else f"{len(noise)}{' or more' * (len(noise) == MAX_KEPT)} lines"
        text = f"The server wrote {count} of something other than MCP messages to stdout. Log to stderr."
        shown = b"\n".join(noise[:5])
        yield must(transport_place(server, "stdio", "stdio"), text, message=shown if shown.strip() else "(blank)")


@rule()
async def response_id(server: ServerUnderTest) -> Violations:
    place = messages_place(server, "responses")
    for frame in server.transcript.strays:
        yield must(place, "A response answers a notification, or no request that was waiting.", message=frame)
    for probe in server.transcript.probes:
        if probe.response is None or probe.method.is_notification:
            continue
        echoed = probe.response.get("id")
        if echoed is None and probe.refusal and (not probe.is_json_rpc or (probe.status or 0) >= 400):
            continue  # it was turned away unread
        if type(echoed) not in (int, float) or echoed != probe.key:
            kind = "no id" if echoed is None else "an id that is not its request's"
            yield must_if_json_rpc(place, f"A response has {kind}.", probe)


@rule()
async def server_request(server: ServerUnderTest) -> Violations:
    for method, message in server.transcript.started.items():
        if "id" not in message:
            continue
        if server.is_stateless:
            page = "stdio" if server.connection.channel.is_process else "streamable-http"
            text = f"The server sent the request {method}. In this version it asks for input in a result."
            yield must(f"basic/transports/{page}#receiving-messages", text, message=message)
        elif method in methods.INPUTS:
            text = f"The server sent {method} to a client that declared no capabilities."
            yield (must if server.version >= JUNE_2025 else should)("basic/lifecycle#operation", text, message=message)


@rule()
async def log_message(server: ServerUnderTest) -> Violations:
    if message := server.transcript.started.get(methods.LOG.name):
        cause = server.transcript.causes.get(methods.LOG.name)
        if not server.declares("logging"):
            text = "The server sent a log message, and does not declare the logging capability."
            yield must_if_json_rpc("server/utilities/logging#capabilities", text, cause, message)
        if server.is_stateless:
            text = "The server sent a log message, and no request had asked for a log level."
            yield must_if_json_rpc("server/utilities/logging#per-request-log-level", text, cause, message)


@rule(since=STATELESS)
async def error_code(server: ServerUnderTest) -> Violations:
    for probe in server.transcript.probes:
        if probe.code in (names.LEGACY_RESOURCE_NOT_FOUND, names.URL_ELICITATION_REQUIRED):
            yield must("basic#error-codes", f"The error code {probe.code} belongs to earlier versions.", probe)
        elif probe.code in _RESERVED_CODES and probe.code not in names.STATELESS_ERRORS:
            yield must("basic#error-codes", f"The error code {probe.code} is reserved, and has no meaning yet.", probe)


@rule(since=STATELESS, over="stdio")
async def stdin_close(server: ServerUnderTest) -> Violations:
    if server.transcript.exits_when_stdin_closes is None:
        raise SkipError("the process had already ended")
    if not server.transcript.exits_when_stdin_closes:
        text = f"The process was still running {EXIT_GRACE:g} s after its stdin closed, and had to be terminated."
        yield should("basic/transports/stdio#shutdown", text)
