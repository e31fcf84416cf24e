"""The server's end of one connection, session or stateless POST. This is the only place that decides the era."""

import asyncio
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec import Struct

from .._logs import logger
from .._rpc import Peer, PendingRequest, Received
from .._runtime.cancellation import cancel_all
from .._wire import envelope, methods, names, versions
from .._wire.codec import Frame, Json, NotJsonError, decode, dump, encode
from .._wire.envelope import error_response, meta_of, params_of
from ..errors import printable
from . import request_log
from .engine import ServerEngine
from .eras import Legacy, Stateless, unsupported
from .errors import RpcError, ToolFailure, UnavailableError, failed_result, report_crash
from .request import Output, Request
from .tasks.protocol import METHODS as TASK_METHODS
from .users import User

MAX_BATCH = 1000
_GONE = {"error": {"message": "it has gone"}}


class Delivery(Struct, eq=False):
    """One line or body: where it came from, and the responses that it is owed."""

    output: Output
    size: int = 0
    address: Hashable = None
    headers: Mapping[str, str] = {}
    user: User | None = None
    claims_stateless: bool = False
    """Its transport says so, whatever the message does."""
    owed: int = 1
    responses: list[bytes] = []
    is_batch: bool = False
    error_code: int | None = None
    request: Request | None = None
    """The last that it held."""

    def settle(self, frame: bytes | None = None, error_code: int | None = None) -> None:
        self.owed -= 1
        if frame is not None:
            self.responses.append(frame)
            self.error_code = error_code
        if self.owed:
            return
        if self.is_batch and self.responses:
            self.output.finish(b"[%b]" % b",".join(self.responses))
        else:
            self.output.finish(self.responses[0] if self.responses else None, self.error_code)

    def refuse(self, request_id: Any, code: int, message: str, data: Any = None) -> None:
        request_log.log_refusal(code, self.user, self.address)
        self.owed += 1
        self.settle(dump(error_response(request_id, code, message, data)), code)


class _Tapped:
    """An output whose frames are also shown to the server's `tap`."""

    def __init__(self, output: Output, tap: Callable[[str, Frame], None]) -> None:
        self._output, self._tap = output, tap

    def send(self, frame: bytes, *, is_optional: bool = False) -> None:
        self._tap("sent", frame)
        self._output.send(frame, is_optional=is_optional)

    def finish(self, frame: bytes | None, error_code: int | None = None) -> None:
        if frame is not None:
            self._tap("sent", frame)
        self._output.finish(frame, error_code)

    def disconnect(self) -> None:
        self._output.disconnect()


def read(engine: ServerEngine, frame: Frame, user_id: str | None = None) -> Any:
    """A frame's value, or the error that says why it has none."""
    if engine.settings.tap is not None:
        engine.settings.tap(user_id)("received", frame)
    try:
        value = decode(frame)
    except NotJsonError as error:
        return error
    if engine.settings.on_message is not None:
        try:
            engine.settings.on_message(decode(frame))
        except Exception:  # or this message, and any that were read with it, would never be answered
            logger.exception("on_message failed")
    return value


def says_stateless(message: Any) -> bool:
    if type(message) is not dict:
        return False
    return names.PROTOCOL_VERSION in meta_of(params_of(message)) or message.get("method") == methods.DISCOVER.name


class ServerPeer(Peer[PendingRequest]):
    """Runs each request in a task of its own."""

    _has_gone = False
    _handshake: Request | None = None
    """While it is under way."""

    def __init__(self, engine: ServerEngine, ids: Iterator[Any] | None = None) -> None:
        super().__init__(ids)
        self._engine = engine
        self.session = Legacy(engine)
        self.running: dict[Any, Request] = {}

    def take(self, value: Any, delivery: Delivery) -> None:
        """`value` is from `read`. The delivery's output is finished once all that it holds is answered."""
        if (tap := self._engine.settings.tap) is not None:
            delivery.output = _Tapped(delivery.output, tap(delivery.user.id if delivery.user else None))
        client = self.session.client
        self.accepts_batches = client is not None and client.version == versions.WITH_BATCHES
        if isinstance(value, NotJsonError):
            delivery.refuse(None, names.PARSE_ERROR, f"Parse error: {value}")
        elif type(value) is list and not (self.accepts_batches and 0 < len(value) <= MAX_BATCH):
            delivery.refuse(None, names.INVALID_REQUEST, "Invalid request: it is an array, not an object")
        else:
            delivery.is_batch = type(value) is list
            self.dispatch(value, b"", delivery)
        delivery.settle()

    def awaiting(self, echoed_id: Any) -> PendingRequest | None:
        return (type(echoed_id) is str and self.pending.get(echoed_id)) or super().awaiting(echoed_id)  # type: ignore[call-overload]

    def on_invalid(self, received: Received) -> None:
        request_id = received.message.get("id") if type(received.message) is dict else None
        request_id = request_id if type(request_id) in (int, float, str) else None
        received.origin.refuse(request_id, names.INVALID_REQUEST, f"Invalid request: {received.fault}")

    def on_stray(self, received: Received) -> None:
        if received.fault:
            self.on_invalid(received)

    def on_response(self, received: Received, request: PendingRequest) -> None:
        self.on_stray(received)
        request.succeed(
            {"error": {"message": "its answer is not JSON-RPC 2.0"}} if received.fault else received.message
        )

    def on_notification(self, received: Received) -> None:
        if received.message["method"] == methods.CANCELLED.name:
            self.cancel(params_of(received.message).get("requestId"))

    def on_request(self, received: Received) -> None:
        message, delivery = received.message, received.origin
        request_id, method, params = message["id"], message["method"], params_of(message)
        try:
            if request_id in self.running:
                raise RpcError(names.INVALID_REQUEST, "Invalid request: its id is that of one under way")
            if type(message.get("params")) is list:
                raise RpcError(names.INVALID_PARAMS, "params must be an object")
            era, meta = self._era_of(message, delivery), meta_of(params)
            # A script may write its requests right behind `initialize`. They wait for that.
            has_room = len(self.running) < self._engine.limits.calls_per_caller
            handshake = self._handshake if era is self.session and has_room else None
            client = era.client_of(method, meta) if handshake is None else handshake.client
        except RpcError as error:
            delivery.refuse(request_id, error.code, error.message, error.data)
            return
        delivery.request = request = Request(
            request_id, method, params, meta, client, delivery.headers, delivery.address, delivery.output, delivery.user
        )
        request.new_timeout = self._engine.new_timeout
        request.size = len(dump(message)) if delivery.is_batch else delivery.size
        if era is self.session:
            request.ask_client = partial(self._ask, delivery.output)
            if method == methods.INITIALIZE.name and handshake is None:
                self._handshake = request
        if method == methods.CALL_TOOL.name:
            request.announce = partial(self._announce, era, request, delivery)
        delivery.owed += 1
        self.running[request_id] = request
        request.task = asyncio.Task(self._serve(era, request, delivery, handshake))
        request.on_end = partial(self._on_end, request, delivery)
        request.task.add_done_callback(request.on_end)

    def _era_of(self, message: Json, delivery: Delivery) -> Stateless | Legacy:
        engine = self._engine
        is_claimed = delivery.claims_stateless or says_stateless(message)
        if not engine.has_legacy and not is_claimed and message["method"] == methods.INITIALIZE.name:
            raise unsupported(engine, params_of(message).get("protocolVersion"))
        return Stateless(engine) if engine.has_stateless and (is_claimed or not engine.has_legacy) else self.session

    async def _serve(
        self, era: Stateless | Legacy, request: Request, delivery: Delivery, handshake: Request | None
    ) -> Json | None:
        """Answers the request. If a task has done that, it returns or raises the task's outcome instead."""
        result: Json | None
        try:
            if handshake is not None:
                if handshake.task is not None:
                    await asyncio.wait([handshake.task])
                request.client = era.client_of(request.method, request.meta)
            result = await self._engine.serve(request, era.answer)
            if request.is_announced:
                return {**result}
            result = era.finish(request, result)
            frame, code = encode(envelope.response(request.id, {**result}), is_mostly_text=True, mends=True), None
        except (Exception, SystemExit) as error:
            if request.is_announced:
                raise self._told(request, error) from None
            result, frame, code = self._failure(era, request, error)
        if request.task is not None:
            request.task.remove_done_callback(request.on_end)
        self._answer(request, delivery, frame, code, result)
        return None

    def _announce(self, era: Stateless | Legacy, request: Request, delivery: Delivery, task: Json) -> asyncio.Task[Any]:
        if request.is_over or (running := request.task) is None:  # nobody could collect it
            raise asyncio.CancelledError
        running.remove_done_callback(request.on_end)
        running.add_done_callback(lambda _: running.cancelled() or running.exception())  # so asyncio does not log it
        request.is_announced, task = True, era.finish(request, task)
        self._engine.release(request)
        self._answer(request, delivery, dump(envelope.response(request.id, task)), None, task)
        return running

    def _told(self, request: Request, error: BaseException) -> RpcError | ToolFailure:
        if isinstance(error, RpcError | ToolFailure):
            return error
        return report_crash(error, request.method, self._engine.settings.on_crash, request.headers)

    def _failure(
        self, era: Stateless | Legacy, request: Request, error: BaseException
    ) -> tuple[Json | None, bytes, int | None]:
        error = self._told(request, error)
        if isinstance(error, ToolFailure) and request.method == methods.CALL_TOOL.name:
            result = era.finish(request, failed_result(error))
            return result, dump(envelope.response(request.id, result), mends=True), None
        if not isinstance(error, RpcError):
            error = RpcError(names.INTERNAL_ERROR, str(error))
        request.error = error.with_traceback(None)
        try:
            response = error_response(request.id, int(error.code), str(error.message), error.data)
            return None, encode(response, mends=True), error.code
        except (TypeError, ValueError) as second:
            return self._failure(era, request, report_crash(second, request.method, None))

    def _answer(
        self, request: Request, delivery: Delivery, frame: bytes | None, code: int | None, result: Json | None = None
    ) -> None:
        if self.running.get(request.id) is request:
            if request_log.is_on():
                request_log.log_request(request, result, code, has_arguments=self._engine.settings.log_arguments)
            del self.running[request.id]
            if request is self._handshake:
                self._handshake = None
            is_wanted, request.is_over = not request.is_over, True
            request.task = request.on_end = request.announce = None
            delivery.settle(frame if is_wanted else None, code)

    def _on_end(self, request: Request, delivery: Delivery, task: asyncio.Task[Any]) -> None:
        """A task that was cancelled, or met a BaseException, has not answered. A caller who still waits is told."""
        if not task.cancelled() and (error := task.exception()) is not None:
            report_crash(error, request.method, None, request.headers)
        if request.task is not None:
            text = "The server stopped before the request had finished. It may have done part of its work."
            told = RpcError(names.INTERNAL_ERROR, text)
            if request.method in TASK_METHODS and self._engine.settings.is_shared:
                told = request.error = UnavailableError("This replica has stopped. Ask about the task again.")
            self._answer(request, delivery, dump(error_response(request.id, told.code, told.message)), told.code)

    async def _ask(self, output: Output, method: str, params: Json) -> Json:
        message = envelope.request(key := next(self.ids), method, params)
        question = self.pending[key] = PendingRequest(key, methods.named(method), message, sent=True)
        question.waiter = self._engine.loop.create_future()
        output.send(dump(message))
        if self._has_gone:
            question.succeed(_GONE)
        try:
            async with asyncio.timeout(seconds := min(self._engine.limits.answer_time, 1e9)):
                await question.waiter
        except TimeoutError:
            raise ToolFailure(f"No answer to {method} came within {seconds:g} s.") from None
        finally:
            del self.pending[key]
            if not question.done:
                output.send(dump(envelope.notification(methods.CANCELLED.name, {"requestId": key})), is_optional=True)
        if not isinstance(result := question.result.get("result"), dict):
            reason = question.result.get("error", {}).get("message", "its result is not an object")
            raise ToolFailure(f"The client refused {method}: {printable(reason, 300)}")
        return result

    async def finish(self) -> None:
        """The client will send no more. Its calls have `shutdown_time` to be answered, and the rest ends now."""
        self._has_gone = True
        for question in self.pending.values():
            question.succeed(_GONE)
        for request in self.running.values():
            if request.method == methods.LISTEN.name:
                _cancel(request)
        if tasks := [request.task for request in self.running.values() if request.task is not None]:
            await asyncio.wait(tasks, timeout=min(self._engine.limits.shutdown_time, 1e9))
            await cancel_all(tasks)

    def cancel(self, request_id: Any) -> None:
        if type(request_id) in (int, float, str) and (request := self.running.get(request_id)):
            _cancel(request)

    def cancel_all(self) -> None:
        for request in self.running.values():
            _cancel(request)


def _cancel(request: Request) -> None:
    """Only once, since a second cancellation would break into the function's clean-up."""
    if request.task is not None and not request.is_over:
        request.task.cancel()
    request.is_over = True
