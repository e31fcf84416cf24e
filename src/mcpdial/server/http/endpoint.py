"""Routes each HTTP request: to a peer of its own if it is stateless, and otherwise to its session."""

from collections.abc import Hashable
from contextlib import nullcontext
from typing import Any
from urllib.parse import unquote, urlsplit

from ..._wire import envelope, headers, methods, names, versions
from ..._wire.codec import dump
from ..._wire.envelope import meta_of, params_of
from .. import request_log
from ..engine import ServerEngine
from ..errors import RpcError
from ..peer import Delivery, ServerPeer, read, says_stateless
from .answers import Answers
from .asgi import Bodies, HttpError, Receive, Scope, Send, adding_headers, headers_of, respond
from .bearer import WELL_KNOWN, BearerAuth
from .exchange import HUNG_UP, Exchange, status_of
from .guard import Guard
from .legacy import SESSION, VERSION, LegacyEndpoint
from .streams import Stream

_UNCOUNTED = nullcontext()
_HEALTH = "/health"


class Endpoint:
    """The ASGI application of one engine."""

    def __init__(self, engine: ServerEngine) -> None:
        self._engine, settings = engine, engine.settings
        self._guard = Guard(settings)
        self._auth = None if settings.auth is None else BearerAuth(engine, settings.auth)
        self._answers = Answers(engine, self._auth)
        self._legacy = LegacyEndpoint(engine, self._answers)
        self._bodies = Bodies(engine.limits, engine.services.timeouts)
        own = {"", "/mcp", unquote(urlsplit(settings.url or "").path).rstrip("/")}
        # What each path is for.
        self._paths = {each + suffix: suffix for each in own for suffix in (_HEALTH, WELL_KNOWN)}
        self._paths |= {WELL_KNOWN + each: WELL_KNOWN for each in own} | dict.fromkeys(own, "")

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        given, path, address = headers_of(scope), scope["path"].rstrip("/"), _address_of(scope)
        exchange = Exchange(scope, receive, send, given, address)
        # Where it is mounted, the path still begins with that place.
        if (place := self._paths.get(path)) is None:
            place = self._paths.get(path.removeprefix(scope.get("root_path", "").rstrip("/")))
        try:
            if not self._engine.relay.has_started:  # the store may have the secret
                await self._engine.relay.start()
            if place == _HEALTH and scope["method"] in ("GET", "HEAD"):  # a probe knows the server by its address
                return await self._health(send)
            self._guard.check(scope, given)
            if "origin" in given and (granted := self._guard.cors_headers(scope["method"], given)):
                exchange.send = send = adding_headers(send, granted)
                if scope["method"] == "OPTIONS":
                    return await respond(send, 204)
            if place == WELL_KNOWN and self._auth is not None and scope["method"] in ("GET", "HEAD"):
                return await respond(send, 200, self._auth.metadata())
            if place != "":
                raise HttpError(404, "There is nothing here. The endpoint is at /mcp.")
            if self._auth is not None:
                exchange.user = await self._auth.user_of(given, address)
            if scope["method"] == "POST":
                await self._post(exchange)
            elif scope["method"] not in ("GET", "DELETE") or not self._engine.has_legacy or SESSION not in given:
                raise HttpError(405, "Send requests with POST", headers=[(b"allow", b"POST")])
            else:
                await (self._legacy.get if scope["method"] == "GET" else self._legacy.delete)(exchange)
        except (HttpError, RpcError) as error:
            if isinstance(error, RpcError):  # of the store or the relay
                status, extra = status_of(error.code, error, is_legacy=True)
                error = HttpError(502 if status == 200 else status, error.message, error.code, headers=extra)
            request_log.log_refusal(error.code, exchange.user, address, error.status, error.message)
            if self._engine.settings.tap is not None:
                self._engine.settings.tap(exchange.user_id)("sent", error.body)
            await respond(send, error.status, error.body, error.headers)

    async def _health(self, send: Send) -> None:
        """Without its store a replica still serves, so a balancer must not take them all out."""
        engine = self._engine
        status = "stopping" if engine.is_closing else "ok" if engine.relay.store.is_up else "degraded"
        body = dump({"status": status, "store": "up" if engine.relay.store.is_up else "down"})
        await respond(send, 503 if engine.is_closing else 200, body, [(b"cache-control", b"no-store")])

    async def _post(self, exchange: Exchange) -> None:
        engine, given = self._engine, exchange.headers
        if (body := await self._bodies.read(exchange.receive, given, exchange.caller)) is None:
            return await respond(exchange.send, HUNG_UP)
        message, stream = read(engine, body, exchange.user_id), Stream(engine.limits)
        delivery = Delivery(stream, len(body), exchange.address, given, exchange.user)
        is_valid = envelope.fault(message) is None
        is_handshake = is_valid and message.get("method") == methods.INITIALIZE.name
        is_claimed = versions.is_stateless(given.get(VERSION, "")) or says_stateless(message)
        is_request = is_valid and "id" in message and "method" in message
        if engine.has_legacy and not (engine.has_stateless and is_claimed) and (is_valid or SESSION in given):
            return await self._legacy.post(
                exchange, message, delivery, stream, is_request=is_request, opens=is_handshake
            )
        if is_request and (is_claimed or not is_handshake):
            _check_mirrors(message, given)
        is_listening, answers = is_request and message["method"] == methods.LISTEN.name, self._answers
        with answers.counted_stream(exchange.caller, message["id"]) if is_listening else _UNCOUNTED:
            peer, delivery.claims_stateless = ServerPeer(engine), is_claimed
            peer.take(message, delivery)
            try:
                if not await answers.has_streamed(exchange, delivery, stream, None):
                    await answers.respond(exchange, delivery, stream, is_legacy=False)
            finally:
                peer.cancel_all()  # so a caller who hangs up cancels the call


def _address_of(scope: Scope) -> Hashable:
    return str(client[0]) if (client := scope.get("client")) else None


def _check_mirrors(request: Any, given: dict[str, str]) -> None:
    params = params_of(request)
    expected = headers.routing_headers(methods.named(request["method"]), params)
    if isinstance(version := meta_of(params).get(names.PROTOCOL_VERSION), str):
        expected[headers.VERSION] = version
    for name, value in expected.items():
        if (said := given.get(name.lower())) != value and not headers.agrees(said, value):
            text = f"The {name} header is missing, or does not match the body"
            raise HttpError(400, text, names.HEADER_MISMATCH, request["id"])
