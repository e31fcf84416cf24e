"""Takes one request to its final result: through retries, rounds of input, and the cache."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any

from ..._runtime import telemetry
from ..._runtime.backoff import Backoff
from ..._wire import methods, names
from ..._wire.codec import Json, plain
from ..._wire.envelope import params_of
from ..._wire.methods import Method
from ...errors import ProtocolError, RequestTimeoutError, ServerError, TransportError
from ...types import PendingInput
from ...types._value import TYPES
from .. import inputs
from ..call import Call
from ..connection.connector import Connector
from ..connection.description import Description
from ..connection.request import ClientRequest, result_type
from ..context import ClientContext, HandlerError
from .cache import Cache
from .retries import Retries

MAX_INPUT_ROUNDS = 16
ROUND_BACKOFF = Backoff(0.01, 0.25)
_ROUND_MEMBERS = ("inputResponses", "requestState")


class Deferred(Exception):
    """Ends a call whose caller answers the pending input itself."""

    def __init__(self, pending: PendingInput) -> None:
        self.pending = pending


@contextmanager
def _between_rounds(has_begun: bool) -> Iterator[None]:
    """A tool that has asked for input may have done part of its work."""
    try:
        yield
    except (TransportError, RequestTimeoutError) as error:
        error.may_have_run |= has_begun
        raise


class Requests:
    """Sends a session's requests."""

    def __init__(self, context: ClientContext, connector: Connector, cache: Cache) -> None:
        self._context = context
        self._connector = connector
        self._cache = cache
        self.server_name = context.name

    async def result(self, method: Method, params: Json | None, call: Call) -> Any:
        """The result as it is on the wire: a dict, or None if the method needs none and the answer was empty."""
        if not method.cacheable or (params and any(member in params for member in _ROUND_MEMBERS)):
            return (await self.send(method, params, call)).result
        return (await self.cached(method, params, call))[0]

    async def cached(self, method: Method, params: Json | None, call: Call) -> tuple[Json, int]:
        """A cacheable result and its size."""
        await self._connector.ready(call)
        read = self._cache.read_of(method, params, call)
        if not call.fresh and (hit := await self._cache.get(read, call, self._context)):
            return hit
        with self._cache.under_way(read):
            request = await self.send(method, params, call)
            if not any(member in params_of(request.message) for member in _ROUND_MEMBERS):
                self._cache.put(read, request)
        return request.result, request.size

    async def discover(self, call: Call) -> Description:
        era = await self._connector.ready(call)
        return await era.discover(call, partial(self.result, methods.DISCOVER, None, call))

    async def description(self, call: Call) -> Description:
        """What the server says of itself to this caller, which is asked only once."""
        era = await self._connector.ready(call)
        if (server := era.description(call.caller)) is not None:
            return server
        asking = call.background_copy(max_time=max(call.deadline - monotonic(), 1e-9))

        async def ask() -> Any:
            with suppress(ServerError):  # then the call itself is to be judged
                return await self.result(methods.DISCOVER, None, asking)
            return era.server.wire

        try:
            return await era.discover(asking, ask)
        except (TransportError, RequestTimeoutError) as error:
            error.may_have_run = call.round is not None
            raise

    async def check(self, method: Method, call: Call) -> Description:
        """Raises unless the server has declared the method to this caller."""
        server = await self.description(call)
        (await self._connector.ready(call)).check(method, call)
        return server

    async def value(self, method: Method, params: Json, call: Call) -> Any:
        """The result, as the method's type."""
        return self.typed(method, await self.result(method, params, call))

    def typed(self, method: Method, result: Any, kind: Any = None) -> Any:
        try:
            return (kind or TYPES[method.type]).from_dict(result)
        except ValueError as error:
            raise ProtocolError(f"{self._context.name}: the result of {method.name} is malformed: {error}") from None

    async def send(self, method: Method, params: Json | None, call: Call, *, is_traced: bool = False) -> ClientRequest:
        """The request that brought the final answer."""
        if not is_traced and telemetry.is_set_up():
            return await self._send_in_span(method, params, call)
        connector, retries, rounds = self._connector, None, 0
        while True:
            era = connector.era
            if era is None or connector.lost_state is not None:
                with _between_rounds(call.round is not None):
                    era = await connector.ready(call)
            if method.capability and era.description(call.caller) is None:
                await self.description(call)
                continue
            era.check(method, call)
            if method.interactive or not method.repeatable:
                connector.has_state = True
            request = await era.connection.finish(era.connection.start(era, method, params, call))
            if request.error is None:
                if not call.is_background:
                    connector.crashes = 0
                if result_type(request, self._context) != "input_required":
                    return request
                params, retries = (await self._answer_round(method, params or {}, request.result, call, rounds), None)
            elif not await self._visit_urls(request, rounds):
                retries = retries or Retries(self._context, connector)
                await retries.prepare(era, request)
                continue
            call.round, rounds = params, rounds + 1

    async def _send_in_span(self, method: Method, params: Json | None, call: Call) -> ClientRequest:
        era = self._connector.last_era
        with telemetry.span(method, params, era.version if era else None) as span:
            call.trace_context = span.carrier
            try:
                request = await self.send(method, params, call, is_traced=True)
            except Deferred:  # not a failure
                raise
            except Exception as raised:
                error = raised.error if isinstance(raised, HandlerError) else raised
                span.fail(str(error.code) if isinstance(error, ServerError) else type(error).__name__)
                raise
            if request.result and request.result.get("isError") is True:
                span.fail("tool_error")
            return request

    async def _answer_round(self, method: Method, params: Json, result: Json, call: Call, rounds: int) -> Json:
        """The parameters for the next round."""
        where = f"{self._context.name}: {method.name}"
        asked, state = result.get("inputRequests") or {}, result.get("requestState")
        if rounds >= MAX_INPUT_ROUNDS:
            raise ProtocolError(f"{where} still asks for input after {MAX_INPUT_ROUNDS} rounds.")
        if not asked:
            if state is None:
                raise ProtocolError(f"{where} says that it needs input, but asks for none.")
            with _between_rounds(True):
                await self._context.sleep(min(ROUND_BACKOFF.delay(rounds), max(call.deadline - monotonic(), 0)))
        answers, deferred = await self.answer(asked, call)
        params = {key: value for key, value in params.items() if key not in _ROUND_MEMBERS}
        if answers:
            params["inputResponses"] = answers
        if state is not None:
            params["requestState"] = state
        if deferred:
            defer = list(call.defer)
            raise Deferred(PendingInput(method=method.name, params=plain(params), defer=defer, input_requests=deferred))
        return params

    async def answer(self, asked: Any, call: Call) -> tuple[Json, Json]:
        """The handlers' answers to a map of input requests, and the requests that the caller has deferred."""
        context, era = self._context, self._connector.last_era
        if not (isinstance(asked, dict) and all(isinstance(request, dict) for request in asked.values())):
            raise ProtocolError(f"{context.name}: the server's inputRequests are malformed.")
        # All are checked first, so that nobody fills in a form for a call that must fail.
        info = (era.description(call.caller) or era.server).info if era else None
        read = {
            key: inputs.read_request(context, each.get("method"), params_of(each), info, call)
            for key, each in asked.items()
        }
        if call.answer_inputs is not None:
            return await context.run_handlers([(call.answer_inputs, (asked,))], call), {}
        answers, deferred = {}, {}
        for key, (kind, params) in read.items():
            if kind in call.defer:
                deferred[key] = {"method": asked[key]["method"], "params": params.to_dict()}
            else:
                answers[key] = await inputs.ask_handler(context, kind, params, call)
        return answers, deferred

    async def _visit_urls(self, request: ClientRequest, rounds: int) -> bool:
        """2025-11-25 refuses a request until the user has been to a URL. Says whether they now have."""
        error = request.error
        if not (isinstance(error, ServerError) and error.code == names.URL_ELICITATION_REQUIRED):
            return False
        data = (request.response or {}).get("error", {}).get("data")  # as it came: in the error it is masked
        listed = data.get("elicitations") if isinstance(data, dict) else None
        if not (isinstance(listed, list) and listed) or rounds >= MAX_INPUT_ROUNDS:
            return False
        if not {"elicitation", "elicitation.url"} <= request.call.caller.offers:
            return False
        asked = {str(n): {"method": methods.ELICIT.name, "params": each} for n, each in enumerate(listed)}
        answers, _ = await self.answer(asked, request.call)
        return all(answer["action"] == "accept" for answer in answers.values())


class Feature:
    """A part of a session that is built on its requests."""

    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._context, self._connector, self._cache = requests._context, requests._connector, requests._cache
