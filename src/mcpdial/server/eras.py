"""The two eras, as a server speaks them. `ServerPeer` picks one for each request."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from .._wire import methods, names, versions
from .._wire.codec import Json, dump, plain
from .._wire.envelope import meta_of, notification
from .._wire.templates import as_sent
from .engine import ServerEngine
from .errors import RpcError, invalid_params, method_not_found
from .request import Client, Request

# Of what a client makes the server remember.
MAX_SUBSCRIBED, MAX_SUBSCRIBED_URI, MAX_HANDSHAKE = 1000, 8192, 16 << 10
_TOO_MANY = f"A client may subscribe to {MAX_SUBSCRIBED} resources"
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


def unsupported(engine: ServerEngine, requested: Any) -> RpcError:
    data = {"supported": engine.settings.versions, "requested": str(requested)[:100]}
    return RpcError(
        names.UNSUPPORTED_VERSION, f"Unsupported protocol version. Use {', '.join(data['supported'])}.", data
    )


def _introduction(engine: ServerEngine) -> Json:
    instructions = engine.settings.instructions
    return {"capabilities": engine.offerings.capabilities()} | ({"instructions": instructions} if instructions else {})


def _checked_level(level: Any) -> str:
    if not isinstance(level, str) or level not in names.LOG_LEVELS:
        raise invalid_params("Invalid log level")
    return level


def _checked_uris(uris: Any) -> dict[str, str]:
    """Each as the client spelt it, by a form that other spellings share."""
    if not (isinstance(uris, list) and all(isinstance(uri, str) and len(uri) <= MAX_SUBSCRIBED_URI for uri in uris)):
        raise invalid_params(f"A resource to subscribe to is a URI of at most {MAX_SUBSCRIBED_URI} characters")
    if len(uris) > MAX_SUBSCRIBED:
        raise invalid_params(_TOO_MANY)
    return {as_sent(uri): uri for uri in uris}


def _as_subscribed(params: Json, uris: dict[str, str]) -> Json | None:
    """An update's parameters for a subscriber to these, or None if it is about another resource."""
    uri = uris.get(as_sent(params["uri"])) if uris and "uri" in params else None
    return None if uri is None else params | {"uri": uri}


class Stateless:
    """Each request says who the client is."""

    def __init__(self, engine: ServerEngine) -> None:
        self._engine = engine

    def client_of(self, method: str, meta: Json) -> Client:
        version, capabilities = meta.get(names.PROTOCOL_VERSION), meta.get(names.CLIENT_CAPABILITIES)
        if not isinstance(version, str) or not isinstance(capabilities, dict):
            raise invalid_params("_meta must have the protocol version and the client's capabilities")
        if version not in self._engine.settings.versions or not versions.is_stateless(version):
            raise unsupported(self._engine, version)
        level = _checked_level(meta[names.LOG_LEVEL]) if names.LOG_LEVEL in meta else None
        return Client(version, capabilities, meta.get(names.CLIENT_INFO), level)

    def answer(self, request: Request) -> Awaitable[Json]:
        if request.method == methods.DISCOVER.name:
            return self._discover()
        if request.method == methods.LISTEN.name:
            return self._listen(request)
        return self._engine.offerings.answer(request, self._engine.services)

    async def _discover(self) -> Json:
        return _introduction(self._engine) | {"supportedVersions": list(self._engine.settings.versions)}

    def finish(self, request: Request, result: Json) -> Json:
        """Add what every result has, also one that middleware has made."""
        settings = self._engine.settings
        result = {"resultType": "complete", **result, "_meta": meta_of(result) | {names.SERVER_INFO: settings.info}}
        if result["resultType"] == "complete" and methods.named(request.method).cacheable:
            # What depends on one user's answers is no good to another call.
            has_input = "requestState" in request.params or "inputResponses" in request.params
            return result | _UNCACHED if has_input else settings.cache_hints | result
        return result

    async def _listen(self, request: Request) -> Json:
        engine, wanted = self._engine, request.params.get("notifications")
        if not isinstance(wanted, dict):
            raise invalid_params("notifications is required")
        engine.check_room_for_stream()
        declared = engine.offerings.capabilities()
        changes = [each for each in methods.LIST_CHANGES.values() if each.outdates[0].capability in declared]
        agreed: Json = {each.filter_key: True for each in changes if wanted.get(each.filter_key) is True}
        uris = _checked_uris(wanted.get("resourceSubscriptions") or [])
        if "resources" not in declared:
            uris.clear()
        if uris:
            agreed["resourceSubscriptions"] = wanted["resourceSubscriptions"]
        tag = {"_meta": {names.SUBSCRIPTION_ID: request.id}}

        def on_change(method: str, params: Json) -> None:
            told = params if methods.named(method).filter_key in agreed else _as_subscribed(params, uris)
            if told is not None:
                request.output.send(dump(notification(method, told | tag)))

        ended = asyncio.Event()
        engine.listeners.add(on_change)
        engine.on_closing.add(ended.set)
        engine.streams += 1
        try:
            request.output.send(dump(notification(methods.ACKNOWLEDGED.name, {"notifications": agreed} | tag)))
            await ended.wait()
            return tag
        finally:
            engine.listeners.discard(on_change)
            engine.on_closing.discard(ended.set)
            engine.streams -= 1


class Legacy:
    """A session, from its handshake on."""

    __slots__ = ("_engine", "_subscribed", "_user", "client")

    def __init__(self, engine: ServerEngine) -> None:
        self._engine = engine
        self.client: Client | None = None
        self._subscribed: dict[str, str] = {}
        self._user: str | None = None
        """Whom middleware named at the handshake, if that came over HTTP, where anyone can send a session's id."""

    def client_of(self, method: str, meta: Json) -> Client:
        if self.client is not None:
            return self.client
        if method == methods.DISCOVER.name:
            raise method_not_found(method)
        if method not in (methods.INITIALIZE.name, methods.PING.name):
            raise RpcError(names.INVALID_REQUEST, "Send initialize first")
        return Client(versions.NEWEST_LEGACY, {})

    async def answer(self, request: Request) -> Json:
        engine, method, params = self._engine, methods.named(request.method), request.params
        if self._user is not None and request.user != self._user:
            raise RpcError(names.INVALID_REQUEST, "The session is another user's")
        if method is methods.INITIALIZE:
            self._user = request.user if request.headers else None
            return self._handshake(params)
        if method.instead is None or method.is_notification:
            return await engine.offerings.answer(request, engine.services)
        if method.capability and method.capability.partition(".")[0] not in engine.offerings.capabilities():
            raise method_not_found(method.name)
        if method is methods.SET_LEVEL:
            request.client.log_level = _checked_level(params.get("level"))
        elif method is methods.SUBSCRIBE:
            added = _checked_uris([params.get("uri")])
            if len(self._subscribed.keys() | added) > MAX_SUBSCRIBED:
                raise invalid_params(_TOO_MANY)
            self._subscribed |= added
        elif method is methods.UNSUBSCRIBE:
            for key in _checked_uris([params.get("uri")]):
                self._subscribed.pop(key, None)
        return {}

    def finish(self, request: Request, result: Json) -> Json:
        return result

    def _handshake(self, params: Json) -> Json:
        spoken = [each for each in self._engine.settings.versions if not versions.is_stateless(each)]
        wanted, capabilities = params.get("protocolVersion"), params.get("capabilities") or {}
        if not isinstance(wanted, str) or not isinstance(capabilities, dict):
            raise invalid_params("initialize needs a protocolVersion and the client's capabilities")
        info = params.get("clientInfo")
        if len(dump([capabilities, info])) > MAX_HANDSHAKE:  # icons may be large
            info = {key: str(info.get(key))[:200] for key in ("name", "version")} if isinstance(info, dict) else None
            if len(dump(capabilities)) > MAX_HANDSHAKE:
                raise invalid_params(f"The client's capabilities may be {MAX_HANDSHAKE} bytes")
        self.client = Client(wanted if wanted in spoken else spoken[0], capabilities, info)
        return _introduction(self._engine) | {
            "protocolVersion": self.client.version,
            "serverInfo": plain(self._engine.settings.info),  # a copy, for middleware to change
        }

    def listener(self, send: Callable[[bytes], None]) -> Callable[[str, Json], None]:
        """For the engine to tell of changes."""

        def on_change(method: str, params: Json) -> None:
            told = params if method in methods.LIST_CHANGES else _as_subscribed(params, self._subscribed)
            if self.client is not None and told is not None:
                send(dump(notification(method, told)))

        return on_change
