"""The two eras, as a server speaks them. `ServerPeer` picks one for each request."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct

from .._wire import methods, names, versions
from .._wire.codec import Json, dump, plain
from .._wire.envelope import meta_of, notification
from .._wire.methods import Method
from .._wire.templates import as_sent
from .engine import MISSED, ServerEngine
from .errors import RpcError, UnknownSessionError, invalid_params, method_not_found, report_crash
from .questions import digest_of
from .request import Client, Request
from .services import Watch
from .tasks import protocol as tasks
from .tasks.jobs import tool_of
from .users import User, has_scopes

# Of what a client makes the server remember.
MAX_SUBSCRIBED, MAX_SUBSCRIBED_URI, MAX_HANDSHAKE = 1000, 8192, 16 << 10
_TOO_MANY = f"A client may subscribe to {MAX_SUBSCRIBED} resources"
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


def unsupported(engine: ServerEngine, requested: Any) -> RpcError:
    data = {"supported": engine.settings.versions, "requested": str(requested)[:100]}
    return RpcError(
        names.UNSUPPORTED_VERSION, f"Unsupported protocol version. Use {', '.join(data['supported'])}.", data
    )


async def _introduction(engine: ServerEngine, request: Request) -> Json:
    own = {"instructions": engine.settings.instructions, "serverInfo": engine.settings.info}
    said = own | await engine.offerings.introduce(request, engine.services)
    return {name: plain(value) for name, value in said.items() if value is not None}  # a copy, for middleware to change


def _has_tasks(engine: ServerEngine) -> bool:
    return names.TASKS_EXTENSION in engine.offerings.capabilities().get("extensions", ())


def _answer_for_task(engine: ServerEngine, request: Request) -> Awaitable[Json]:
    return engine.offerings.around_tool(tool_of(request), partial(tasks.answer, engine.tasks), request, engine.services)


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


def _check_access(engine: ServerEngine, request: Request, uris: Iterable[str]) -> None:
    """One that is hidden from the user is taken as an unknown one is, and its updates are never told."""
    shown = [each for each in map(engine.offerings.access_to, uris) if each.shows(request.user)]
    request.authorize(sorted({scope for each in shown for scope in each.scopes}))


def _may_hear(engine: ServerEngine, user: User | None, uri: str) -> bool:
    access = engine.offerings.access_to(uri)
    try:
        return has_scopes(user, access.scopes) and access.shows(user)
    except Exception as error:  # the other listeners must still be told
        report_crash(error, "visible", None)
        return False


def _news(
    engine: ServerEngine, user: User | None, lists: Collection[str], uris: dict[str, str], method: str, params: Json
) -> list[tuple[str, Json]]:
    """What a change means to a user who follows these lists and resources."""
    if method in methods.LIST_CHANGES:
        return [(method, params)] if method in lists else []
    if method == methods.LOG.name:
        return []
    updated = methods.RESOURCE_UPDATED.name
    if method == MISSED:  # which says nothing of any one resource
        return [(each, params) for each in lists] + [(updated, params | {"uri": uri}) for uri in uris.values()]
    if not uris or (spelt := uris.get(as_sent(params["uri"]))) is None:
        return []
    # Either spelling may be the one that names a guarded resource.
    may_hear = all(_may_hear(engine, user, each) for each in {params["uri"], spelt})
    return [(updated, params | {"uri": spelt})] if may_hear else []


def _changing_lists(engine: ServerEngine) -> list[Method]:
    declared = engine.offerings.capabilities()
    return [each for each in methods.LIST_CHANGES.values() if each.outdates[0].capability in declared]


def seconds_left(user: User | None) -> float | None:
    """Until a user's token expires, and with it their stream of changes."""
    return None if user is None or user.expires_at is None else min(max(user.expires_at - time.time(), 0), 1e9)


class Stateless(Struct, eq=False):
    """Each request says who the client is."""

    _engine: ServerEngine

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
            return self._discover(request)
        if request.method == methods.LISTEN.name:
            return self._listen(request)
        if request.method in tasks.METHODS and _has_tasks(self._engine):
            return _answer_for_task(self._engine, request)
        return self._engine.offerings.answer(request, self._engine.services)

    async def _discover(self, request: Request) -> Json:
        said = await _introduction(self._engine, request)
        meta = {names.SERVER_INFO: said.pop("serverInfo")}
        return said | {"supportedVersions": list(self._engine.settings.versions), "_meta": meta}

    def finish(self, request: Request, result: Json) -> Json:
        """Add what every result has, also one that middleware has made."""
        settings = self._engine.settings
        result = {"resultType": "complete", **result, "_meta": {names.SERVER_INFO: settings.info} | meta_of(result)}
        if result["resultType"] == "complete" and methods.named(request.method).cacheable:
            # What depends on one user's answers is no good to another call.
            has_input = "requestState" in request.params or "inputResponses" in request.params
            result = result | _UNCACHED if has_input else settings.cache_hints | result
            if request.is_personal:
                result["cacheScope"] = "private"
        return result

    async def _listen(self, request: Request) -> Json:
        engine, wanted = self._engine, request.params.get("notifications")
        if not isinstance(wanted, dict):
            raise invalid_params("notifications is required")
        engine.check_room_for_stream()
        if wanted.get("taskIds") and _has_tasks(engine):
            tasks.require_extension(request)
        lists = {each.name: each.filter_key for each in _changing_lists(engine) if wanted.get(each.filter_key) is True}
        agreed: Json = dict.fromkeys(lists.values(), True)
        uris = _checked_uris(wanted.get("resourceSubscriptions") or [])
        if "resources" not in engine.offerings.capabilities():
            uris.clear()
        if uris:
            agreed["resourceSubscriptions"] = wanted["resourceSubscriptions"]
        _check_access(engine, request, uris.values())
        tag = {"_meta": {names.SUBSCRIPTION_ID: request.id}}

        def on_change(method: str, params: Json) -> None:
            for name, told in _news(engine, request.user, lists, uris, method, params) if is_acknowledged else ():
                request.output.send(dump(notification(name, told | tag)))

        ended, is_acknowledged = asyncio.Event(), False
        engine.on_closing.add(ended.set)
        engine.streams += 1
        watch = engine.offerings.watch(on_change, engine.services)
        try:
            if watch is not None:
                watch.follow(request.user, uris.values())
                await watch.wait()
            engine.listeners.add(on_change)
            is_acknowledged = True
            request.output.send(dump(notification(methods.ACKNOWLEDGED.name, {"notifications": agreed} | tag)))
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds_left(request.user)):
                    await ended.wait()
            return tag
        finally:
            if watch is not None:
                watch.close()
            engine.listeners.discard(on_change)
            engine.on_closing.discard(ended.set)
            engine.streams -= 1


class Legacy(Struct, eq=False):
    """A session, from its handshake on."""

    _engine: ServerEngine
    client: Client | None = None
    owner: str | None = None
    """Stands for the user of the handshake, if that came over HTTP, where anyone can send a session's id."""
    subscriber: User | None = None
    """As of the latest request for changes, which decides what the client may hear of."""
    save: Callable[[Json, User | None], Awaitable[None]] | None = None
    """Over HTTP, makes room for a change of the state, and gives it to the other replicas, with any new subscriber."""
    _subscribed: dict[str, str] = {}
    _watch: Watch | None = None

    __repr__ = object.__repr__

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
        if self.owner is not None and digest_of(request.user_id) != self.owner:
            raise UnknownSessionError
        if method is methods.INITIALIZE:
            self.owner = digest_of(request.user_id) if request.headers and request.user else None
            return await self._handshake(request)
        if method.name in tasks.METHODS and _has_tasks(engine):
            return await _answer_for_task(engine, request)
        if method.instead is None or method.is_notification:
            return await engine.offerings.answer(request, engine.services)
        if method.capability and method.capability.partition(".")[0] not in engine.offerings.capabilities():
            raise method_not_found(method.name)
        change: Json = {}
        if method is methods.SET_LEVEL:
            change = {"log_level": _checked_level(params.get("level"))}
        elif method is methods.SUBSCRIBE:
            added = _checked_uris([params.get("uri")])
            if len(self._subscribed.keys() | added) > MAX_SUBSCRIBED:
                raise invalid_params(_TOO_MANY)
            _check_access(engine, request, added.values())
            change, self.subscriber = _as_state(added), request.user
        elif method is methods.UNSUBSCRIBE:
            change = dict.fromkeys(_as_state(_checked_uris([params.get("uri")])))
        if change and self.save is not None:
            await self.save(change, request.user if method is methods.SUBSCRIBE else None)
        self.update(change)
        if method is methods.SUBSCRIBE and self._watch is not None:
            await self._watch.wait()
        return {}

    @property
    def state(self) -> Json:
        """What the client has set since its handshake."""
        level = self.client and self.client.log_level
        return _as_state(self._subscribed) | ({"log_level": level} if level else {})

    def update(self, change: Json) -> None:
        """Takes members of `state`, and None for those that are gone."""
        for name, value in change.items():
            if name == "log_level" and self.client is not None:
                self.client.log_level = value
            elif name.startswith("uri:") and value is None:
                self._subscribed.pop(name.removeprefix("uri:"), None)
            elif name.startswith("uri:"):
                self._subscribed[name.removeprefix("uri:")] = value
        if change:
            self._follow()

    def _follow(self) -> None:
        if self._watch is not None and self.client is not None:
            self._watch.follow(self.subscriber, self._subscribed.values())

    def finish(self, request: Request, result: Json) -> Json:
        return result

    async def _handshake(self, request: Request) -> Json:
        params = request.params
        spoken = [each for each in self._engine.settings.versions if not versions.is_stateless(each)]
        wanted, capabilities = params.get("protocolVersion"), params.get("capabilities") or {}
        if not isinstance(wanted, str) or not isinstance(capabilities, dict):
            raise invalid_params("initialize needs a protocolVersion and the client's capabilities")
        info = params.get("clientInfo")
        if len(dump([capabilities, info])) > MAX_HANDSHAKE:  # icons may be large
            info = {key: str(info.get(key))[:200] for key in ("name", "version")} if isinstance(info, dict) else None
            if len(dump(capabilities)) > MAX_HANDSHAKE:
                raise invalid_params(f"The client's capabilities may be {MAX_HANDSHAKE} bytes")
        client = request.client = Client(wanted if wanted in spoken else spoken[0], capabilities, info)
        introduction = await _introduction(self._engine, request)
        self.client, self.subscriber = client, request.user
        self._follow()
        declared = introduction["capabilities"]
        extensions = dict(declared.pop("extensions", {}))
        if extensions.pop(names.TASKS_EXTENSION, None) is not None and tasks.has_legacy_form(self.client.version):
            declared["tasks"] = plain(tasks.LEGACY_CAPABILITY)
        if extensions:
            declared["extensions"] = extensions
        return introduction | {"protocolVersion": client.version}

    def listen(self, send: Callable[[bytes], None]) -> Callable[[str, Json], None]:
        """Tell the client of changes, until what this returns is given to `stop_listening`."""
        tap = self._engine.settings.tap and self._engine.settings.tap(self.subscriber.id if self.subscriber else None)

        def tell(frame: bytes) -> None:
            if tap is not None:
                tap("sent", frame)
            send(frame)

        def on_change(method: str, params: Json) -> None:
            if self.client is None:
                return
            if method == methods.LOG.name and self.client.takes_log(params["level"]):
                tell(dump(notification(method, params)))
            lists = [each.name for each in _changing_lists(self._engine)] if method == MISSED else [method]
            for name, told in _news(self._engine, self.subscriber, lists, self._subscribed, method, params):
                tell(dump(notification(name, told)))

        self._engine.listeners.add(on_change)
        self._watch = self._engine.offerings.watch(on_change, self._engine.services)
        self._follow()
        return on_change

    def stop_listening(self, listener: Callable[[str, Json], None]) -> None:
        self._engine.listeners.discard(listener)
        if self._watch is not None:
            self._watch.close()
            self._watch = None


def _as_state(uris: dict[str, str]) -> Json:
    return {f"uri:{key}": uri for key, uri in uris.items()}
