"""The test server over Streamable HTTP, on loopback."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web

from .._wire import envelope, headers, methods, names, versions
from .._wire.codec import Json, dump
from .._wire.envelope import error_response, meta_of, params_of
from ..errors import ConfigError
from ..transports.http.client import is_loopback
from .conversation import Conversation, is_stateless, read
from .offerings import Offerings

_BAD_REQUEST = (names.PARSE_ERROR, names.INVALID_REQUEST)


@contextmanager
def serving(server: Offerings, port: int) -> Iterator[str]:
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    except OSError as error:
        raise ConfigError(f"Cannot listen on port {port}: {error}") from None
    stop: Future[None] = Future()
    # The loop is made in that thread. In the main one, on Windows, it would take the signal wake-up descriptor.
    thread = threading.Thread(target=asyncio.run, args=[_Endpoint(server).serve(listener, stop)], daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    finally:
        stop.set_result(None)
        thread.join(5)


class _Session:
    """A legacy session, with its GET streams."""

    def __init__(self, server: Offerings) -> None:
        self.streams: list[asyncio.Queue[Json | None]] = []
        self.conversation = Conversation(server, self._push)

    def _push(self, message: Json) -> None:
        if self.streams:
            self.streams[-1].put_nowait(message)

    def end(self) -> None:
        self.conversation.close()
        for stream in self.streams:
            stream.put_nowait(None)


class _Endpoint:
    """The handler of `/mcp`."""

    def __init__(self, server: Offerings) -> None:
        self._server = server
        self._sessions: dict[str, _Session] = {}
        self._has_legacy = not all(map(versions.is_stateless, server.versions))
        self._has_stateless = any(map(versions.is_stateless, server.versions))

    async def serve(self, listener: socket.socket, stop: Future[None]) -> None:
        app = web.Application(client_max_size=1 << 28)
        app.router.add_route("*", "/mcp", self._route)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=1024).start()
        await asyncio.wrap_future(stop)
        for session in self._sessions.values():
            session.end()
        await runner.cleanup()

    async def _route(self, request: web.Request) -> web.StreamResponse:
        if self._server.records:
            self._server.received_headers.append({name.lower(): text for name, text in request.headers.items()})
        if "Origin" in request.headers and not is_loopback(urlsplit(request.headers["Origin"]).hostname or ""):
            raise web.HTTPForbidden(text="This origin is not allowed")
        if request.method == "POST":
            return await self._post(request)
        if request.method not in ("GET", "DELETE") or not self._has_legacy or headers.SESSION not in request.headers:
            raise web.HTTPMethodNotAllowed(request.method, ["POST"])
        session = self._session_of(request)
        if request.method == "DELETE":
            self._sessions.pop(request.headers[headers.SESSION]).end()
            return web.Response(status=204)
        outbox: asyncio.Queue[Json | None] = asyncio.Queue()
        session.streams.append(outbox)
        try:
            return await _stream(request, outbox)
        finally:
            session.streams.remove(outbox)

    def _session_of(self, request: web.Request) -> _Session:
        if headers.SESSION not in request.headers:
            raise web.HTTPBadRequest(text=f"{headers.SESSION} is required")
        if request.headers[headers.SESSION] not in self._sessions:
            raise web.HTTPNotFound(text="Unknown session")
        if request.headers.get(headers.VERSION, self._server.versions[0]) not in self._server.versions:
            raise web.HTTPBadRequest(text="Unsupported protocol version")
        return self._sessions[request.headers[headers.SESSION]]

    async def _post(self, request: web.Request) -> web.StreamResponse:
        message = read(self._server, await request.read())
        is_valid = envelope.fault(message) is None
        is_handshake = is_valid and message.get("method") == methods.INITIALIZE.name
        claims_stateless = is_stateless(message) or versions.is_stateless(request.headers.get(headers.VERSION, ""))
        stands_alone = not self._has_legacy or (self._has_stateless and claims_stateless)
        if not stands_alone and not is_handshake and (is_valid or headers.SESSION in request.headers):
            return await _converse(request, self._session_of(request).conversation, message, {}, _legacy_status)
        if is_handshake and not stands_alone:
            session_id = secrets.token_hex(16)
            session = self._sessions[session_id] = _Session(self._server)
            return await _converse(
                request, session.conversation, message, {headers.SESSION: session_id}, _legacy_status
            )
        is_request = is_valid and not is_handshake and "id" in message and "method" in message
        if is_request and (mismatch := self._mismatch(request, message)):
            return _json(error_response(message["id"], names.HEADER_MISMATCH, mismatch), 400, {})
        conversation = Conversation(self._server, lambda _: None)
        try:
            return await _converse(request, conversation, message, {}, _stateless_status)
        finally:
            conversation.close()  # so a disconnect cancels the request

    def _mismatch(self, request: web.Request, message: Json) -> str | None:
        params = params_of(message)
        expected = headers.routing_headers(methods.named(message["method"]), params)
        if isinstance(version := meta_of(params).get(names.PROTOCOL_VERSION), str):
            expected[headers.VERSION] = version
        if message["method"] == methods.CALL_TOOL.name and (tool := self._server.tools.get(str(params.get("name")))):
            with suppress(ValueError):  # a test may offer a tool with invalid annotations on purpose
                mirrors = headers.find_mirrors(tool.definition["inputSchema"])
                expected |= headers.mirrored_headers(mirrors, params.get("arguments"))
        for name, value in expected.items():
            with suppress(KeyError, ValueError):
                if headers.decode_value(request.headers[name]) == headers.decode_value(value):
                    continue
            return f"The {name} header is missing, or does not match the body"
        return None


def _legacy_status(error: Json) -> int:
    return 400 if error["code"] in _BAD_REQUEST else 200


def _stateless_status(error: Json) -> int:
    if error["code"] == names.METHOD_NOT_FOUND:
        return 404
    return 400 if error["code"] in (*_BAD_REQUEST, *names.STATELESS_ERRORS, names.INVALID_PARAMS) else 200


async def _converse(
    request: web.Request, conversation: Conversation, message: Any, extra: dict[str, str], status_of: Any
) -> web.StreamResponse:
    """A JSON body, unless something has to go before the response."""
    outbox: asyncio.Queue[Any] = asyncio.Queue()
    work = asyncio.Task(conversation.handle(message, outbox.put_nowait))

    def finish(_: object) -> None:
        if not work.cancelled() and work.result() is not None:
            outbox.put_nowait(work.result())
        outbox.put_nowait(None)

    work.add_done_callback(finish)
    first: Any = await outbox.get()
    if first is None:
        return web.Response(status=202)
    if "method" not in first:
        return _json(first, status_of(first["error"]) if "error" in first else 200, extra)
    return await _stream(request, outbox, first)


def _json(body: Any, status: int, extra: dict[str, str]) -> web.Response:
    return web.Response(body=dump(body), status=status, headers=extra, content_type="application/json")


async def _stream(request: web.Request, outbox: asyncio.Queue[Any], first: Any = None) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
    with suppress(ConnectionError):
        await response.prepare(request)
        message = first or await outbox.get()
        while message is not None:
            await response.write(b"event: message\ndata: " + dump(message) + b"\n\n")
            message = await outbox.get()
    return response
