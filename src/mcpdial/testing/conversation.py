"""The test server's side of one connection or session: the envelope, both lifecycles, and requests for input."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from .._rpc import Peer, PendingRequest, Received
from .._wire import envelope, methods, names, versions
from .._wire.codec import Frame, Json, NotJsonError, decode, dump
from .._wire.envelope import error_response, meta_of, notification, params_of
from ..errors import ServerError
from .context import Context
from .offerings import CAPABILITIES, Offerings

Emit: TypeAlias = Callable[[Json], None]


class _InputNeeded(BaseException):
    """Not an Exception, so that a function's own `except` lets it through."""


def read(server: Offerings, frame: Frame) -> Any:
    """A frame's message, recorded, or the error that says why it has none."""
    try:
        message = decode(frame)
    except NotJsonError as error:
        return error
    if server.records:
        server.received.append(message)
    return message


class _Reply(NamedTuple):
    """Where what is due for one frame goes: messages at once, and then responses."""

    emit: Emit
    responses: list[Json | asyncio.Task[Json]]


def is_stateless(message: Any) -> bool:
    if not isinstance(message, dict):
        return False
    return names.PROTOCOL_VERSION in meta_of(params_of(message)) or message.get("method") == methods.DISCOVER.name


class Conversation(Peer[PendingRequest]):
    """The server's peer."""

    def __init__(self, server: Offerings, push: Emit) -> None:
        """`push` sends a legacy session what belongs to no request."""
        super().__init__()
        self._server = server
        self._loop = asyncio.get_running_loop()
        self._push = self._from_any_thread(push)
        self.version: str | None = None
        """Set by a handshake."""
        self._capabilities: Json = {}
        self._log_level: str | None = None
        self._subscribed: set[Any] = set()
        self._running: dict[Any, asyncio.Task[Json]] = {}

    def close(self) -> None:
        self._server.listeners.discard(self._on_change)
        for task in self._running.values():
            task.cancel()

    def _from_any_thread(self, emit: Emit) -> Emit:
        def send(message: Json) -> None:
            if asyncio._get_running_loop() is self._loop:
                emit(message)
            else:
                with suppress(RuntimeError):  # the loop has closed
                    self._loop.call_soon_threadsafe(emit, message)

        return send

    async def handle(self, message: Any, emit: Emit) -> Json | list[Any] | None:
        """The response, if one is due. What goes before it is emitted."""
        if isinstance(message, NotJsonError):
            return error_response(None, names.PARSE_ERROR, f"Parse error: {message}")
        self.accepts_batches, reply = self.version == versions.WITH_BATCHES, _Reply(emit, [])
        self.dispatch(message, b"", reply)
        if tasks := [each for each in reply.responses if isinstance(each, asyncio.Task)]:
            await asyncio.wait(tasks)
        due = [
            each if isinstance(each, dict) else each.result()
            for each in reply.responses
            if isinstance(each, dict) or not each.cancelled()
        ]
        return (due if self.accepts_batches and isinstance(message, list) and message else due[0]) if due else None

    def on_invalid(self, received: Received) -> None:
        has_id = isinstance(received.message, dict) and (self.accepts_batches or not received.is_batched)
        request_id = received.message.get("id") if has_id else None
        request_id = request_id if type(request_id) in (int, float, str) else None
        text = f"Invalid request: {received.fault}"
        received.origin.responses.append(error_response(request_id, names.INVALID_REQUEST, text))

    def on_stray(self, received: Received) -> None:
        if received.fault:
            self.on_invalid(received)

    def on_response(self, received: Received, request: PendingRequest) -> None:
        if received.fault:
            self.on_invalid(received)
        else:
            request.succeed(received.message)

    def on_request(self, received: Received) -> None:
        request_id = received.message["id"]
        task = self._running[request_id] = asyncio.Task(self._respond(received.message, received.origin.emit))
        task.add_done_callback(lambda _: self._running.pop(request_id, None))
        received.origin.responses.append(task)

    def on_notification(self, received: Received) -> None:
        if received.message["method"] == methods.CANCELLED.name:
            with suppress(KeyError, TypeError):
                self._running[params_of(received.message)["requestId"]].cancel()

    async def _respond(self, request: Json, emit: Emit) -> Json:
        speaks_stateless = any(map(versions.is_stateless, self._server.versions))
        speaks_legacy = not all(map(versions.is_stateless, self._server.versions))
        is_handshake = request["method"] == methods.INITIALIZE.name
        try:
            if is_handshake and not speaks_legacy:
                raise self._unsupported(params_of(request).get("protocolVersion"))
            serve = (
                self._stateless if speaks_stateless and (is_stateless(request) or not speaks_legacy) else self._legacy
            )
            return envelope.response(request["id"], await serve(request, self._from_any_thread(emit)))
        except ServerError as error:
            return error_response(request["id"], error.code, error.message, error.data)
        except Exception as error:
            return error_response(request["id"], names.INTERNAL_ERROR, f"{type(error).__name__}: {error}")

    def _unsupported(self, requested: Any) -> ServerError:
        data = {"supported": self._server.versions, "requested": str(requested)}
        return ServerError(names.UNSUPPORTED_VERSION, "Unsupported protocol version", data)

    def _introduction(self) -> Json:
        instructions = self._server.instructions
        return {"capabilities": CAPABILITIES} | ({"instructions": instructions} if instructions else {})

    async def _stateless(self, request: Json, emit: Emit) -> Json:
        server, method, params = self._server, request["method"], params_of(request)
        meta = meta_of(params)
        version, capabilities = meta.get(names.PROTOCOL_VERSION), meta.get(names.CLIENT_CAPABILITIES)
        if not isinstance(version, str) or not isinstance(capabilities, dict):
            raise ServerError(names.INVALID_PARAMS, "_meta must have the protocol version and the capabilities")
        if version not in server.versions or not versions.is_stateless(version):
            raise self._unsupported(version)
        level = _checked_level(meta[names.LOG_LEVEL]) if names.LOG_LEVEL in meta else None
        rounds = _Rounds(params)
        try:
            if method == methods.DISCOVER.name:
                result = self._introduction() | {"supportedVersions": server.versions}
            elif method == methods.LISTEN.name:
                result = await self._listen(request, emit)
            else:
                result = await server.answer(method, params, Context(meta, capabilities, level, emit, rounds.ask))
        except _InputNeeded as needed:
            result = needed.args[0]
        else:
            result["resultType"] = "complete"
            if methods.named(method).cacheable:
                result |= {"ttlMs": server.ttl_ms, "cacheScope": "private"}
        return result | {"_meta": meta_of(result) | {names.SERVER_INFO: server.info}}

    async def _listen(self, request: Json, emit: Emit) -> Json:
        wanted = params_of(request).get("notifications")
        if not isinstance(wanted, dict):
            raise ServerError(names.INVALID_PARAMS, "notifications is required")
        keys = [*(each.filter_key for each in methods.LIST_CHANGES.values()), "resourceSubscriptions"]
        agreed = {key: wanted[key] for key in keys if wanted.get(key)}
        tag = {"_meta": {names.SUBSCRIPTION_ID: request["id"]}}

        def on_change(method: str, params: Json) -> None:
            if methods.named(method).filter_key in agreed or params.get("uri") in agreed.get(
                "resourceSubscriptions", ()
            ):
                emit(notification(method, params | tag))

        self._server.listeners.add(on_change)
        try:
            emit(notification(methods.ACKNOWLEDGED.name, {"notifications": agreed} | tag))
            return await self._loop.create_future()  # type: ignore[no-any-return]
        finally:
            self._server.listeners.discard(on_change)

    async def _legacy(self, request: Json, emit: Emit) -> Json:
        method, params = request["method"], params_of(request)
        if method == methods.INITIALIZE.name:
            return self._handshake(params)
        if self.version is None and method != methods.PING.name:
            code = names.METHOD_NOT_FOUND if method == methods.DISCOVER.name else names.INVALID_REQUEST
            raise ServerError(code, "Send initialize first")
        match method:
            case methods.PING.name:
                pass
            case methods.SET_LEVEL.name:
                self._log_level = _checked_level(params.get("level"))
            case methods.SUBSCRIBE.name:
                self._subscribed.add(params.get("uri"))
            case methods.UNSUBSCRIBE.name:
                self._subscribed.discard(params.get("uri"))
            case _:
                context = Context(
                    meta_of(params), self._capabilities, self._log_level, emit, lambda *ask: self._ask(emit, *ask)
                )
                return await self._server.answer(method, params, context)
        return {}

    def _handshake(self, params: Json) -> Json:
        spoken = [each for each in self._server.versions if not versions.is_stateless(each)]
        self.version = params["protocolVersion"] if params.get("protocolVersion") in spoken else spoken[0]
        self._capabilities = params.get("capabilities") or {}
        self._server.listeners.add(self._on_change)
        return self._introduction() | {"protocolVersion": self.version, "serverInfo": self._server.info}

    def _on_change(self, method: str, params: Json) -> None:
        if method in methods.LIST_CHANGES or params["uri"] in self._subscribed:
            self._push(notification(method, params))

    async def _ask(self, emit: Emit, method: str, params: Json) -> Json:
        message = envelope.request(key := next(self.ids), method, params)
        request = self.pending[key] = PendingRequest(key, methods.named(method), message, sent=True)
        request.waiter = self._loop.create_future()
        emit(message)
        try:
            await request.waiter
        finally:
            del self.pending[key]
        if "error" in request.result:
            raise RuntimeError(f"The client refused {method}: {request.result['error']['message']}")
        return request.result["result"]  # type: ignore[no-any-return]


class _Rounds:
    """Replays the answers so far. They travel in `requestState`, so any replica can serve any round."""

    def __init__(self, params: Json) -> None:
        self._count = itertools.count(1)
        try:
            self._answers = decode(params.get("requestState", "{}").encode()) | params.get("inputResponses", {})
        except (ValueError, TypeError, AttributeError):
            raise ServerError(names.INVALID_PARAMS, "Invalid requestState or inputResponses") from None

    async def ask(self, method: str, params: Json) -> Json:
        key = f"input-{next(self._count)}"
        if key in self._answers:
            return self._answers[key]  # type: ignore[no-any-return]
        asked = {key: {"method": method, "params": params}}
        state = dump(self._answers).decode()
        raise _InputNeeded({"resultType": "input_required", "inputRequests": asked, "requestState": state})


def _checked_level(level: Any) -> str:
    if not isinstance(level, str) or level not in names.LOG_LEVELS:
        raise ServerError(names.INVALID_PARAMS, "Invalid log level")
    return level
